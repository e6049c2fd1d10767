"""Predictions in a table of their own."""

import datetime
import json
import math
import tracemalloc
from decimal import Decimal
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._io import arrow, join
from tests.helpers import assert_same

RANDOM = np.random.default_rng(0)
ROWS = 200
WHOLE = pd.DataFrame(RANDOM.lognormal(size=(ROWS, 4)), columns=["y", "p", "q", "w"])
WHOLE = WHOLE.assign(id=np.arange(ROWS), shop=RANDOM.choice([*"abc"], ROWS))
TRUTH, PREDICTIONS = WHOLE[["id", "y", "w", "shop"]], WHOLE[["id", "p", "q"]]
SHUFFLED = PREDICTIONS.sample(frac=1, random_state=0)
OPTIONS = {"sample_weight": "w", "by": "shop"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arrow, "BATCH_VALUES", 100)
    monkeypatch.setattr(join, "_PART_ROWS", 60)


def saved(frame, path):
    {"csv": frame.to_csv, "parquet": frame.to_parquet}[path.partition(".")[2]](path, index=False)
    return path


SOURCES = {
    "pandas": lambda frame, _: frame,
    "an index": lambda frame, _: frame.set_index("id"),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "csv": lambda frame, name: saved(frame, f"{name}.csv"),
    "parquet": lambda frame, name: saved(frame, f"{name}.parquet"),
    "a stream": lambda frame, _: pa.Table.from_pandas(frame).to_reader(17),
    "dask": lambda frame, _: dd.from_pandas(frame.reset_index(drop=True), npartitions=3),
}
ORDERS = {
    "alike": PREDICTIONS,
    "shuffled": SHUFFLED,
    "parting late": pd.concat([PREDICTIONS[:150], PREDICTIONS[:149:-1]]),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("second", SOURCES)
@pytest.mark.parametrize("first", ["pandas", "csv", "parquet", "a stream", "dask"])
def test_any_two_sources(first, second, order):
    truth, predictions = SOURCES[first](TRUTH, "t"), SOURCES[second](ORDERS[order], "p")
    got = fm.evaluate_table(truth, "y", "p", predictions=predictions, on="id", **OPTIONS)
    assert_same(got, fm.evaluate_table(WHOLE, "y", "p", **OPTIONS))


@pytest.mark.filterwarnings("ignore:Scores are NaN")
@given(
    own=st.lists(st.integers(0, 40), min_size=1, max_size=12),
    others=st.lists(st.integers(0, 40), max_size=8),
    shared=st.lists(st.integers(20, 99), max_size=30, unique=True),
    ascending=st.booleans(),
    lazily=st.booleans(),
    as_text=st.booleans(),
)
def test_any_keys_against_a_dict(own, others, shared, ascending, lazily, as_text):
    shared = sorted(shared) if ascending else shared
    left, right = shared + own, shared + others + own[::2]
    tables = (
        pa.table({"id": list(map(str, keys)) if as_text else keys, name: keys})
        for keys, name in ((left, "y"), (right, "p"))
    )
    truth, predictions = (pl.from_arrow(k).lazy() if lazily else k.to_reader(5) for k in tables)

    def run():
        how = {"predictions": predictions, "on": "id", "nan_policy": "omit"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(arrow, "BATCH_VALUES", 10)
            patch.setattr(join, "no_truth", lambda side, key, count: spare.append(count))
            return fm.evaluate_table(truth, "y", "p", "max_error", **how)

    spare = []
    if len({*left}) < len(left) or len({*right}) < len(right):
        with pytest.raises(ValueError, match="is repeated"):
            run()
    else:
        report = run()
        assert (report["max_error"], report.n) == (0, len({*left} & {*right}))
        assert (report.n_omitted, sum(spare)) == (len({*left} - {*right}), len({*right} - {*left}))


def test_keys_that_agree_are_streamed(monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_VALUES", 2**15)
    rows = np.arange(2**21)
    parquet.write_table(pa.table({"id": rows, "y": rows * 1.0}), "t.parquet", row_group_size=2**14)
    Path("p.parquet").write_bytes(Path("t.parquet").read_bytes())
    pool, peaks = pa.default_memory_pool(), []
    monkeypatch.setattr(
        join,
        "matching_rows",
        lambda own, _: peaks.append(pool.bytes_allocated()) or np.zeros(len(own), int),
    )
    before = pool.bytes_allocated()
    tracemalloc.start()
    report = fm.evaluate_table("t.parquet", "y", "y", "mae", predictions="p.parquet", on="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.n, report["mae"]) == (len(rows), 0)
    assert max(peak, peaks[0] - before) < rows.nbytes / 4


DAYS = [datetime.date(2024, 1, day) for day in (1, 2)]
NOON = pd.to_datetime(["2024-01-01 12:00", "2024-01-02 12:00"])
KEYS = {
    "text and numbers": (["7", "8"], [7, 8]),
    "text and floats": (["7", "8.0"], [7.0, 8.0]),
    "large floats": ([1e15, 2e15], [str(10**15), str(2 * 10**15)]),
    "widths": (np.array([7, 8], "i1"), np.array([7, 8], "u8")),
    "integers and floats": ([7, 8], [7.0, 8.0]),
    "decimals": ([Decimal("7.00"), Decimal("8.00")], [7, 8]),
    "fractions and text": ([0.1, 2.5], ["0.10", "2,5"]),
    "decimals of three places": ([Decimal("1.000"), Decimal("2.000")], [1, 2]),
    "truth values": ([True, False], ["True", "False"]),
    "durations": (np.array([1, 1000], "m8[s]"), np.array([1000, 10**6], "m8[ms]")),
    "beyond floats": (np.uint64(2**60) + np.arange(2, dtype="u8"), [2**60, 2**60 + 1]),
    "times and text": (NOON, ["2024-01-01T12:00", "2024-01-02 12:00:00"]),
    "categories": (pd.Categorical(["a", "b"]), ["a", "b"]),
    "dates and text": (DAYS, ["2024-01-01", "2024-01-02"]),
    "dates and midnights": (DAYS, pd.to_datetime(DAYS)),
    "units": (NOON.as_unit("s"), NOON.as_unit("ns")),
    "zones": (NOON.tz_localize("UTC"), NOON.tz_localize("UTC").tz_convert("Asia/Tokyo")),
}


@pytest.mark.parametrize("source", ["pandas", "dask"])
@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_two_types(kind, source):
    truth = pd.DataFrame({"k": KEYS[kind][0], "y": [10, 20]})
    predictions = pd.DataFrame({"k": KEYS[kind][1], "y": [11, 23]})[::-1]
    with dask.config.set({"dataframe.convert-string": False}):  # which would make text of dates
        truth, predictions = map(SOURCES[source], (truth, predictions), "tp")
        report = fm.evaluate_table(truth, "y", "y", "mae", predictions=predictions, on="k")
    assert report["mae"] == 2


def test_several_keys_and_uncertain_predictions():
    keyed = WHOLE.assign(id=WHOLE.groupby("shop").cumcount())
    y_pred, predictions = fm.Ensemble(["p", "q"]), saved(keyed[::-1].drop(columns="y"), "p.csv")
    got = fm.evaluate_table(
        keyed[["id", "shop", "y"]], "y", y_pred, predictions=predictions, on=["shop", "id"]
    )
    assert dict(got) == pytest.approx(dict(fm.evaluate_table(WHOLE, "y", y_pred)))


def small(**columns):
    return pd.DataFrame(columns)


THREE = small(id=[1, 2, 3], y=[10, 20, 30])
REFUSALS = {
    "id=2 is repeated in the truth": (small(id=[1, 2, 2], y=[10, 20, 26]), THREE),
    "id=3 is repeated in the predictions": (THREE, small(id=[1, 2, 3, 3], y=0)),
    "id=9 is repeated in the predictions": (THREE, small(id=[9, 2, 3, 1, 9], y=0)),
    "id='a' is repeated in the truth": (small(id=[*"aba"], y=0),) * 2,
    "id=2 of the truth is not in the predictions. Such rows: 1.*omit": (THREE, THREE[::2]),
    "key ('id' )?of the truth is missing": (small(id=[1, math.nan], y=0), THREE),
    "key ('id' )?of the predictions is missing": (THREE, small(id=["1", None], y=0)),
    "no column 'id'": (THREE, small(key=[1], y=0)),
}


@pytest.mark.parametrize("source", ["pandas", "parquet", "dask"])
@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message, source):
    truth, predictions = map(SOURCES[source], REFUSALS[message], "tp")
    with pytest.raises(ValueError, match=message):
        fm.evaluate_table(truth, "y", "y", predictions=predictions, on="id")


def test_other_refusals():
    for options, message in (
        ({"predictions": THREE}, "go together"),
        ({"on": "id"}, "go together"),
        ({"predictions": {"a": THREE}, "on": "id"}, "compare_table takes several"),
        ({"predictions": THREE.assign(id=NOON[0]), "on": "id"}, "cannot be matched"),
        ({"predictions": THREE[:0], "on": "id"}, "no rows in the predictions"),
        ({"predictions": THREE.assign(y=[1, None, 3]), "on": "id"}, "id=2, column 'y' of the pred"),
    ):
        with pytest.raises(ValueError, match=message):
            fm.evaluate_table(THREE, "y", "y", **options)


@pytest.mark.parametrize("source", ["pandas", "parquet", "dask"])
def test_rows_on_one_side_only(source):
    truth, predictions = map(SOURCES[source], (THREE, small(id=["5", "3", "4", "1"], y=12)), "tp")
    with pytest.warns(UserWarning, match="no truth are left out: 2, such as id='[45]'") as caught:
        report = fm.evaluate_table(
            truth, "y", "y", "mae", predictions=predictions, on="id", nan_policy="omit"
        )
    assert (len(caught), report["mae"], report.n, report.n_omitted) == (1, 10, 2, 1)


def test_a_quantile_that_reads_again(tiny_budget):
    for predictions in ORDERS.values():
        sources = saved(TRUTH, "t.parquet"), saved(predictions, "p.parquet")
        got = fm.evaluate_table(sources[0], "y", "p", predictions=sources[1], on="id", **OPTIONS)
        assert_same(got, fm.evaluate_table(WHOLE, "y", "p", **OPTIONS))


def test_models_in_one_source_or_each_in_its_own():
    options = {"metrics": ["mae", "medae"], "block": 5}
    expected = fm.compare_table(WHOLE, "y", ["p", "q"], **options)
    assert (
        fm.compare_table(TRUTH, "y", ["p", "q"], predictions=SHUFFLED, on="id", **options)
        == expected
    )
    each = {"p": SHUFFLED, "q": PREDICTIONS[["id"]].assign(p=WHOLE["q"])}
    assert fm.compare_table(TRUTH, "y", "p", predictions=each, on="id", **options) == expected
    with pytest.raises(ValueError, match=r"named \['p', 'q'\], and the models \['a', 'b'\]"):
        fm.compare_table(TRUTH, "y", ["a", "b"], predictions=each, on="id")


def test_models_on_different_rows_are_scored_on_the_same():
    each = {"A": small(id=[1, 2, 3], y=[11, 21, 40]), "B": small(id=[1, 2], y=[12, 22])}
    result = fm.compare_table(THREE, "y", "y", "mae", predictions=each, on="id", nan_policy="omit")
    assert (result["A"]["mae"].value, result["B"]["mae"].value, result.n_omitted) == (1, 2, 1)
    with pytest.raises(ValueError, match="id=3 of the truth is not in the predictions 'B'"):
        fm.compare_table(THREE, "y", "y", predictions=each, on="id")


def test_the_command(capsys):
    (
        saved(TRUTH, "t.csv"),
        saved(SHUFFLED, "p.csv"),
        saved(PREDICTIONS.assign(p=WHOLE["q"]), "q.csv"),
    )
    shared = "t.csv --true y --pred p --on id --format json --metrics medae"
    assert main(f"score {shared} --predictions p.csv".split()) == 0
    assert (
        json.loads(capsys.readouterr().out) == fm.evaluate_table(WHOLE, "y", "p", "medae").to_dict()
    )
    assert main(f"compare {shared} --predictions p=p.csv --predictions q=q.csv".split()) == 0
    expected = fm.compare_table(saved(WHOLE, "all.csv"), "y", ["p", "q"], "medae")
    assert json.loads(capsys.readouterr().out) == expected.to_dict() | {
        "leaderboard": expected.leaderboard().to_dict()
    }
    for command, message in (
        (f"compare {shared} --predictions p.csv --predictions q.csv", "NAME=FILE"),
        (f"compare {shared} --predictions a=p.csv --predictions q.csv", "or none of them"),
        (f"compare {shared} --predictions a=p.csv --output p.csv", "also an input"),
        (
            f"score {shared} --predictions {Path('p.csv').absolute().as_uri()} --output p.csv",
            "also an",
        ),
        (f"score {shared}", "--predictions and --on go together"),
    ):
        assert main(command.split()) == 2
        assert message in capsys.readouterr().err


def test_text_keys_reach_arrows_join_with_short_offsets(monkeypatch):
    """With 64-bit offsets, its join is five times slower."""
    kinds, shorten = set(), join.join_keys.with_short_offsets

    def noting(*tables):
        kinds.update(*(table.schema.types for table in shorten(*tables)))
        return shorten(*tables)

    monkeypatch.setattr(join.join_keys, "with_short_offsets", noting)
    truth, entry = (frame.assign(id=frame.id.map("id {}".format)) for frame in (TRUTH, SHUFFLED))
    report = fm.evaluate_table(truth, "y", "p", predictions=entry, on="id")
    assert_same(report, fm.evaluate_table(WHOLE, "y", "p"))
    assert kinds == {pa.string()}
