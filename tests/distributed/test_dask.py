"""Dask gives what one machine gives. Its cluster has real worker processes, on loopback."""

import contextlib
import decimal
import os
import signal
import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastmetrics as fm
from fastmetrics import _cpu as cpu
from fastmetrics._distributed import cluster
from fastmetrics._distributed import dask as engine
from fastmetrics._engine import state
from fastmetrics._quantiles.buffer import Budget
from tests.helpers import EVERY_NAME, FUNCTIONS, assert_same

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
ROWS = 60_000
Y, P = RANDOM.lognormal(size=(2, ROWS, 2))
W = RANDOM.integers(4, size=ROWS) / 3
GAPS = np.where(RANDOM.random(P.shape) < 0.01, np.nan, P)
SHOP = np.where(np.arange(ROWS) > 59_000, "late", RANDOM.choice(["a", "b"], ROWS))
FRAME = pd.DataFrame({"y": Y[:, 0], "p": pd.array(GAPS[:, 0], "Float64"), "w": W, "shop": SHOP})
BUDGETS = {name: getattr(cluster, name) for name in ("FIRST_BUDGET", "LATER_BUDGET")}
OPTIONS = {"nan_policy": "omit", "metrics": EVERY_NAME}


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    """They travel with the job, so that workers too summarise these few rows."""
    monkeypatch.setattr(cluster, "FIRST_BUDGET", Budget(0, 0))
    monkeypatch.setattr(cluster, "LATER_BUDGET", Budget(0, 0))


@pytest.fixture
def traffic(monkeypatch):
    """The bytes that each pass brings to the driver."""
    sizes, run = [], engine._run

    def counting(*arguments, **options):
        sizes.append(len(result := run(*arguments, **options)))
        return result

    monkeypatch.setattr(engine, "_run", counting)
    return sizes


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def workers(client):
    with dask.config.set(scheduler="dask.distributed"), client.as_current():
        yield client


@pytest.fixture(params=["threads", "processes"])
def scheduler(request):
    if request.param == "processes":
        request.getfixturevalue("workers")


@pytest.mark.usefixtures("scheduler")
def test_arrays_with_unlike_chunks(traffic):
    options = {**OPTIONS, "multioutput": "raw_values"}
    y, p = da.from_array(Y, ((0, 25_000, 0, 1, 34_999), 1)), da.from_array(GAPS, (7_000, 2))
    by = {"shop": da.from_array(SHOP, 9_999), "half": pd.Series(np.arange(ROWS) // 50_000)}
    expected = fm.evaluate(Y, GAPS, sample_weight=W, by={**by, "shop": SHOP}, **options)
    assert_same(fm.evaluate(y, p, sample_weight=W.tolist(), by=by, **options), expected)
    assert len(traffic) > 1


@pytest.mark.usefixtures("workers")
@pytest.mark.parametrize("axis", [0, (1, 2)])
def test_a_grid_and_the_users_loss_on_other_processes(axis):
    rates = np.array([3.0, -1])
    cost = fm.metric(lambda y, p: rates[int(y < p)] * (y - p), name="cost", finish=lambda x: 2 * x)
    y, p = (np.resize(each, (40, 5, 6)) for each in (Y, Y[::-1]))
    expected = 2 * np.where(y < p, p - y, 3 * (y - p)).mean(axis)
    rates[:] = 0
    report = fm.evaluate(da.from_array(y, (10, 5, 6)), p, [cost, "medae"], axis=axis)
    np.testing.assert_allclose(report["cost"], expected, rtol=1e-12)
    np.testing.assert_array_equal(report["medae"], np.median(abs(y - p), axis))


@pytest.mark.usefixtures("scheduler")
def test_frames_with_empty_partitions_nulls_and_decimals():
    frame = FRAME.assign(w=[decimal.Decimal(round(3 * w)) for w in W]).set_index("shop", drop=False)
    options = {**OPTIONS, "sample_weight": "w", "by": "Shop"}
    parts = [dask.delayed(part) for part in (frame[:0], frame[:40_000], frame[:0], frame[40_000:])]
    with dask.config.set({"dataframe.convert-string": False}):
        spread = dd.from_delayed(parts, meta=frame[:0])
    expected = fm.evaluate_table(frame, "y", "p", **options)
    for source in (spread, spread.drop(columns="shop")):
        assert_same(fm.evaluate_table(source, "y", "p", **options), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_drop_ins(name):
    function, y, p = getattr(fm, name), Y[:, 0], P[:, 0]
    options = {"alpha": 0.8} if "pinball" in name else {"power": 1.5} if "tweedie" in name else {}
    options |= {} if name == "max_error" else {"sample_weight": W}
    got = function(da.from_array(y, 25_000), p, **options)
    assert type(got) is float
    assert got == pytest.approx(function(y, p, **options), rel=1e-11)


def test_unknown_chunk_sizes_and_series():
    y, p = da.from_array(Y[:, 0], 7_000), da.from_array(P[:, 0], 7_000)
    large, kept = y[y > 1], Y[:, 0] > 1
    assert_same(fm.evaluate(large, p[y > 1]), fm.evaluate(Y[kept, 0], P[kept, 0]))
    assert np.isnan(large.size)
    frame = dd.from_pandas(FRAME, 3)
    other = dd.from_pandas(pd.DataFrame(P), chunksize=25_000)  # as many partitions, cut elsewhere
    assert fm.r2_score(frame[["y", "w"]], other) == pytest.approx(fm.r2_score(FRAME[["y", "w"]], P))
    got = fm.evaluate(frame["y"], frame["p"], by=frame["shop"], nan_policy="omit")
    assert_same(got, fm.evaluate(Y[:, 0], GAPS[:, 0], by=SHOP, nan_policy="omit"))


@pytest.mark.parametrize("errors", ["spread", "ties", "sorted"])
def test_the_driver_gets_states_and_not_rows(errors, traffic, monkeypatch):
    for name, budget in BUDGETS.items():
        monkeypatch.setattr(cluster, name, budget)
    y = np.random.default_rng(1).lognormal(size=3_000_000)
    y = {"spread": y, "ties": y.round(), "sorted": np.sort(y)}[errors]
    spread = da.from_array(y, 60_000), da.zeros(len(y))
    assert fm.median_absolute_error(*spread) == np.median(y)
    assert len(traffic) == 2
    assert sum(traffic) < y.nbytes / 20
    sketched = fm.evaluate_table(
        dd.from_dask_array(da.stack(spread, 1), ["y", "p"]), "y", "p", quantile_rtol=0.01
    )
    assert sketched["medae"] == pytest.approx(np.median(y), rel=0.01)
    assert len(traffic) == 3


@pytest.mark.usefixtures("scheduler")
def test_bad_data_raises_on_the_driver():
    bad = np.where(np.isin(np.arange(ROWS), [31_234, 59_000]), np.nan, 1.0)
    y = da.from_array(bad, 2_000)
    with pytest.raises(ValueError, match=r"^Input y_true contains NaN .* at row 31234\. "):
        fm.r2_score(y, P[:, 0])
    with pytest.raises(ValueError, match=r"^Mean Squared Log.* -2.0 at row 0"):
        fm.evaluate(da.full(9, -2.0, chunks=4), np.ones(9), "msle")
    with pytest.raises(ValueError, match=r"partition 1, row 1234, column 'y'"):
        fm.evaluate_table(dd.from_pandas(pd.DataFrame({"y": bad, "p": 0}), 2), "y", "p")


def test_bad_arguments():
    y, frame = da.ones(9, chunks=4), dd.from_pandas(FRAME, 2)
    for call, message in (
        (lambda: fm.r2_score(y, y[1:]), "inconsistent numbers of samples"),
        (lambda: fm.r2_score(y[:0], y[:0]), "0 sample"),
        (lambda: fm.r2_score(y, y, sample_weight=0 * y), "non-zero"),
        (lambda: fm.evaluate(y, y, by=y[1:]), "8 labels"),
        (lambda: fm.evaluate_table(frame, "y", "q"), "no column 'q'"),
        (lambda: fm.evaluate_table(frame[frame["y"] < 0], "y", "p"), "no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_data_that_changes_between_passes():
    y = da.zeros(ROWS, chunks=30_000).map_blocks(
        lambda block: RANDOM.random(len(block)), dtype=float
    )
    with pytest.raises(ValueError, match="differed when they were read again"):
        fm.median_absolute_error(y, np.zeros(ROWS))


def test_a_task_uses_one_thread(monkeypatch, set_threads):
    set_threads(4)
    seen, reduce = set(), cpu.reduce
    monkeypatch.setattr(cpu, "reduce", lambda *a: seen.add(fm.get_num_threads()) or reduce(*a))
    with dask.config.set(scheduler="synchronous"):
        assert fm.mean_absolute_error(da.ones(2**20), da.zeros(2**20)) == 1
    assert (seen, fm.get_num_threads()) == ({1}, 4)


def test_a_worker_of_another_version(workers, monkeypatch):
    monkeypatch.setattr(state, "VERSION", 99)
    with pytest.raises(ImportError, match=r"A worker on .* driver has .*state version 99"):
        fm.evaluate_table(dd.from_pandas(FRAME.assign(zero=0), 3), "y", "zero")


def test_a_worker_without_fastmetrics(workers):
    hide = """
import sys
sys.hidden = {k: v for k, v in sys.modules.items() if k.startswith("fastmetrics")}
sys.modules.update(dict.fromkeys([*sys.hidden, "fastmetrics"]))
"""
    workers.run(exec, hide, {})
    try:
        with pytest.raises(ImportError, match=r"A worker on .* has no fastmetrics"):
            fm.evaluate_table(dd.from_pandas(FRAME.assign(zero=0), 3), "y", "zero")
    finally:
        restore = 'import sys; del sys.modules["fastmetrics"]; sys.modules.update(sys.hidden)'
        workers.run(exec, restore, {})


@pytest.mark.skipif(sys.platform != "linux", reason="uses a signal")
@pytest.mark.parametrize("fatal_read", [1, 2])
def test_a_worker_that_dies_in_a_pass(workers, tmp_path, fatal_read):
    def load(block, block_id):
        if block_id == (7,):
            with Path(tmp_path, "reads").open("a+") as file:
                file.write("x")
                reads = file.tell()
            if reads == fatal_read:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    workers.wait_for_workers(2, timeout=120)
    before = set(workers.run(os.getpid).values())
    y = da.from_array(Y[:, 0], 6_000).map_blocks(load, meta=Y[:0, 0])
    assert_same(fm.evaluate(y, P[:, 0]), fm.evaluate(Y[:, 0], P[:, 0]))
    workers.wait_for_workers(2, timeout=120)
    # The scheduler may still list the worker that has died, and fail to reach it.
    assert before - set(workers.run(os.getpid, on_error="ignore").values())


def test_series_of_a_joined_frame_stay_paired():
    day = pd.date_range("2020", periods=3, tz="Europe/Paris").repeat(1000)
    left = pd.DataFrame({"id": range(3000), "y": Y[:3000, 0], "day": day})
    right = pd.DataFrame({"id": range(3000), "p": Y[:3000, 0]})
    joined = dd.from_pandas(left, 4).merge(dd.from_pandas(right, 3), on="id")
    for _ in range(4):  # the order of a join's rows varies
        y, p = joined["y"], joined["p"]
        report = fm.evaluate(y, p, "max_error", by={"day": joined["day"]})
        assert (report.overall["max_error"], report.groups) == (0, list(day.unique()))
        assert fm.mean_absolute_error(y, p) == 0
        assert fm.Accumulator("mae").update(y, p).result()["mae"] == 0
        assert fm.compare(y, {"m": p}, "mae")["m"]["mae"].value == 0


@pytest.mark.parametrize(("widths", "files"), [((4, 2), 6), ((2, 9), 5)])
def test_series_of_two_datasets(widths, files, tmp_path):
    """Dask joins the files of each by how few of its columns are read."""
    columns = []
    for number, (values, width) in enumerate(zip((Y, P), widths, strict=True)):
        frame = pd.DataFrame({f"c{k}": values[:600, 0] + k for k in range(width)})
        dd.from_pandas(frame, files).to_parquet(tmp_path / str(number), write_index=False)
        columns.append(dd.read_parquet(tmp_path / str(number))["c0"])
    expected = fm.evaluate(Y[:600, 0], P[:600, 0], ["mae", "medae"])
    assert_same(fm.evaluate(*columns, ["mae", "medae"]), expected)


def test_ordered_categories_and_durations(tmp_path):
    order = ["low", "mid", "high"]
    frame = FRAME[["y", "w"]].assign(
        size=pd.qcut(FRAME["y"], 3, order), lead=pd.to_timedelta(np.arange(ROWS) % 2, "h")
    )
    dd.from_pandas(frame, 3).to_parquet(tmp_path)
    spread, keys = dd.read_parquet(tmp_path), ["size", "lead"]
    expected = [(size, pd.Timedelta(hours=hours)) for size in order for hours in (0, 1)]
    assert fm.evaluate_table(spread, "y", "w", "medae", by=keys).groups == expected
    by = {key: spread[key] for key in keys}
    assert fm.evaluate(spread["y"], spread["w"], "medae", by=by).groups == expected


def logged_frame(log):
    """Return 8 partitions, each of which adds a byte to a file whenever it is read."""

    def read(number):
        with log.open("ab") as file:
            file.write(b".")
        rows = np.arange(number * 50, number * 50 + 50)
        return pd.DataFrame({"y": rows**2.0, "p": rows * 1.0, "t": rows, "k": rows % 5})

    meta = read(0)[:0]
    log.write_bytes(b"")
    return dd.from_map(read, range(8), meta=meta)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize(
    "share",
    [lambda frame: frame.shuffle("t"), lambda frame: frame.assign(p=frame.p - frame.p.mean())],
    ids=["a shuffle", "a mean"],
)
def test_work_that_partitions_share_is_done_once(share, tmp_path, monkeypatch):
    frame = share(logged_frame(log := tmp_path / "log"))
    rows = frame.compute()
    once = log.stat().st_size
    (kept := tmp_path / "kept").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(kept))

    def compared(source):
        return fm.compare_table(source, "y", ["p", "t"], "medae")["p"]["medae"].value

    def scaled(source):
        history = fm.History.from_table(source, "y", by="k", time="t")
        return fm.evaluate([1, 2], [0, 0], "mase", by=[0, 1], history=history).overall["mase"]

    for call in (compared, scaled):
        log.write_bytes(b"")
        assert call(frame) == pytest.approx(call(rows), rel=1e-14)
        assert log.stat().st_size <= once
    assert not [path for path in kept.iterdir() if path.suffix != ".partd"]


def test_independent_partitions_are_computed_in_turn(tmp_path):
    frame = logged_frame(log := tmp_path / "log")
    frame.to_parquet(tmp_path / "saved")
    for other in (dd.read_parquet(tmp_path / "saved"), dd.from_pandas(FRAME, 4), frame.persist()):
        assert not engine._share_work(other[["y", "p"]].to_delayed())
    log.write_bytes(b"")
    with contextlib.ExitStack() as closing:
        reads = [log.stat().st_size for _ in engine.partition_fetcher(frame, closing)()]
    assert reads == [*range(1, 9)]
