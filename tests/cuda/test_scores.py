"""Scores of arrays on a GPU, against the oracle and the CPU."""

import pickle
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._cuda.arrays import of_interface
from fastmetrics._engine.validation import Arguments, Validator
from fastmetrics._metrics.dropin import DROP_INS
from fastmetrics._quantiles.search import CellQuantiles, Search
from fastmetrics._sources.arrays import open_arrays
from fastmetrics._statistics.statistic import first_argument
from fastmetrics._views.chunk import UNKNOWN_STREAM, Chunk
from tests.helpers import (
    ANY_SIGN,
    METRICS_AND_ENDS,
    RAW,
    SEARCHES,
    SUMS,
    assert_exact,
    check_grid,
    check_report,
    check_source,
    cut,
    example,
    moved,
    pair,
)

QUANTILES = [name for name in METRICS_AND_ENDS if name.startswith(SEARCHES)]


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric(to_gpu, weighted, missing):
    data = example(weighted, grouped=False, rows=150)
    if not missing:
        data = {name: np.nan_to_num(values, nan=2.5) for name, values in data.items()}
    report = fm.evaluate(
        **moved(to_gpu, data), metrics=SUMS if weighted else METRICS_AND_ENDS, **RAW
    )
    check_report(report, data)


@pytest.mark.parametrize("name", DROP_INS)
def test_every_drop_in(to_gpu, name):
    y, p = pair(70)
    function = getattr(fm, name)
    assert function(to_gpu(y), to_gpu(p)) == pytest.approx(function(y, p), rel=1e-12)


HARD = {
    "offset": lambda y, p: (1e9 + y, 1e9 + p),
    "first is an outlier": lambda y, p: (np.append(1e15, y), np.append(1e15, p)),
    "constant": lambda y, p: (np.full_like(y, 0.1), p),
    "perfect": lambda y, p: (y, y),
    "sorted": lambda y, p: (np.sort(y), 0 * p),
    "tied": lambda y, p: (y.round(), p.round()),
    "two values": lambda y, p: (np.arange(len(y)) % 2 - 1.0, 0 * p),
    "period of the sample": lambda y, p: (y + 100.0 * (np.arange(len(y)) % 5 == 0), p),
    "last bits": lambda y, p: (1 + np.arange(len(y)) % 7 * 2.0**-52, 0 * p),
    "wide range": lambda y, p: (np.log(y) * 10.0 ** (np.arange(len(y)) % 200 - 100), 0 * p),
}


@pytest.mark.filterwarnings("ignore:.*is not finite")
@pytest.mark.parametrize("case", HARD)
def test_hard_data(to_gpu, case):
    y, p = HARD[case](*pair(400))
    for metric, value in fm.evaluate(to_gpu(y), to_gpu(p), ANY_SIGN).items():
        assert_exact(metric, value, y, p)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "?"])
def test_dtypes_are_widened_before_they_are_subtracted(to_gpu, dtype):
    y, p = ((each * 9 % 120 - 3 * (dtype[0] != "u")).round().astype(dtype) for each in pair(50))
    for metric, value in fm.evaluate(to_gpu(y), to_gpu(p), ["mse", "medae"]).items():
        assert_exact(metric, value, y, p)


def test_bfloat16_beside_other_dtypes(to_gpu):
    y, p = pair(50)
    words = (p.astype("f4").view("u4") >> 16).astype("u2")
    prediction, w = to_gpu(words, typestr="<V2"), np.arange(50, dtype="i4")
    prediction.dtype = "bfloat16"
    got = fm.r2_score(to_gpu(y), prediction, sample_weight=to_gpu(w))
    assert_exact("r2", got, y, (words.astype("u4") << 16).view("f4"), w.tolist())


def test_r2_of_float32_keeps_its_digits(to_gpu):
    y, p = np.tile(np.float32([[1000.25, 1001.25], [1000.75, 1000.25]]), 200)
    assert fm.r2_score(to_gpu(y), to_gpu(p)) == -1.5


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1],
    "stepped": lambda a: a[3::2, ::2],
    "column": lambda a: a[:, 1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "one row": lambda a: a[:1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(to_gpu, layout):
    y, p = map(LAYOUTS[layout], pair(60, 3))
    data = {"y_true": y, "y_pred": np.ascontiguousarray(p)}
    got = fm.evaluate(**moved(to_gpu, data), metrics=["mse", "medae"], **RAW)
    check_report(got, {name: values.reshape(len(y), -1) for name, values in data.items()})


def test_an_interface_without_strides_and_weights_for_the_outputs(to_gpu):
    y, p = pair(20, 3)
    arrays = to_gpu(y, strides=None), to_gpu(p, strides=None)
    got = fm.mean_squared_error(*arrays, multioutput=to_gpu([1, 0, 3]))
    assert got == pytest.approx(fm.mean_squared_error(y, p, multioutput=[1, 0, 3]), rel=1e-12)


def test_more_outputs_than_are_searched_at_once(to_gpu, monkeypatch):
    monkeypatch.setattr(import_module("fastmetrics._cuda.selection"), "_MOST_OUTPUTS", 4)
    y, p = pair(6, 9)
    y[:, 5] = np.nan
    with pytest.warns(RuntimeWarning, match="no rows"):
        got, want = (fm.evaluate(*a, "medae", **RAW) for a in ((to_gpu(y), to_gpu(p)), (y, p)))
    np.testing.assert_array_equal(got["medae"], want["medae"])


def test_each_output_may_have_its_own_level(to_gpu, monkeypatch):
    selection = import_module("fastmetrics._cuda.selection")
    monkeypatch.setattr(selection, "_MOST_OUTPUTS", 2)
    y, levels = pair(320, 3)[0], np.array([0.25, 1, 0.5])
    array = of_interface("y", to_gpu(y)).on_gpu
    values = selection.GpuSearchable(
        first_argument, [Chunk.of_arrays([array, array], omit_missing=False)]
    )
    quantiles = CellQuantiles(first_argument, 0.5, by_cell=levels)
    search = Search(quantiles, values.start(quantiles))
    while search.request:
        search.update(values.refine(search.request))
    expected = np.quantile(y, levels, axis=0, method="averaged_inverted_cdf").diagonal()
    np.testing.assert_allclose(search.values, expected, rtol=1e-15)


def test_millions_of_rows_agree_with_the_cpu_and_repeat(real):
    y, p = (each.astype("f4") for each in pair(3_000_001))
    got = fm.evaluate(real(y), real(p))
    assert got == fm.evaluate(real(y), real(p))
    assert dict(got) == pytest.approx(dict(fm.evaluate(y, p)), rel=1e-12)
    assert got["medae"] == fm.median_absolute_error(y, p)


def fed(chunks, metrics, **options):
    accumulator = fm.Accumulator(metrics, **RAW, **options)
    for chunk in chunks:
        accumulator.update(**chunk)
    return accumulator


@pytest.mark.parametrize("way", ["updates", "saved", "merged", "merged with the CPU", "chunks"])
def test_streams(to_gpu, way, monkeypatch):
    monkeypatch.setattr(import_module("fastmetrics._cuda.buffering"), "_MOST_SMALL_ARRAYS", 3)
    data = example(weighted=False, grouped=False)
    on_cpu = cut(data, [0, 1, 2, 2, 30, 31, 70])
    chunks = [moved(to_gpu, chunk) for chunk in on_cpu]
    report = {
        "updates": lambda: fed(chunks, METRICS_AND_ENDS).result(),
        "saved": lambda: pickle.loads(pickle.dumps(fed(chunks, METRICS_AND_ENDS))).result(),
        "merged": lambda: (
            fed(chunks[:5], METRICS_AND_ENDS).merge(fed(chunks[5:], METRICS_AND_ENDS)).result()
        ),
        "merged with the CPU": lambda: (
            fed(on_cpu[:5], METRICS_AND_ENDS).merge(fed(chunks[5:], METRICS_AND_ENDS)).result()
        ),
        "chunks": lambda: fm.evaluate_chunks(iter(chunks), METRICS_AND_ENDS, **RAW),
    }[way]()
    check_report(report, data)


def test_a_weighted_stream(to_gpu):
    data = example(weighted=True, grouped=False)
    check_report(fed([moved(to_gpu, c) for c in cut(data, [40])], SUMS).result(), data)


def test_a_stream_on_two_gpus(simulated):
    data = example(weighted=False, grouped=False)
    chunks = [moved(simulated, c, gpu=k % 2) for k, c in enumerate(cut(data, [20, 50]))]
    check_report(fed(chunks, QUANTILES).result(), data)


@pytest.mark.parametrize("rtol", [0.5, 0.1, 1e-4])  # the table grows, suffices, is not worth it
def test_a_sketch_is_the_one_that_the_cpu_makes(to_gpu, rtol):
    y, p = pair(1100, 2)
    y[:, 1], p[:, 1], y[7, 0] = 2.0 ** (np.arange(1100) % 150 - 1070), 0, np.nan
    data, metrics = {"y_true": y, "y_pred": p}, [f"quantile_ae@{k / 20}" for k in range(21)]
    on_gpu, on_cpu = (fed([d], metrics, quantile_rtol=rtol) for d in (moved(to_gpu, data), data))
    assert on_gpu.result() == on_cpu.result()
    assert len(on_gpu.to_bytes()) == len(on_cpu.to_bytes())


def test_rows_do_not_come_to_the_host(simulated):
    def downloaded(rows):
        (gpu, _), (y, p) = simulated.gpus, map(simulated, (np.arange(rows) % 3, np.zeros(rows)))
        before = gpu.downloaded
        fm.evaluate(y, p)
        fm.Accumulator().update(y, p).result()
        fm.Accumulator(quantile_rtol=0.5).update(y, p).result()
        return gpu.downloaded - before

    assert downloaded(300) == downloaded(900)


def test_work_follows_each_producers_stream(simulated):
    y, p = pair(5)
    fm.max_error(simulated(y, gpu=1, stream=70), simulated(p, gpu=1, stream=80))
    assert [set(gpu.streams) for gpu in simulated.gpus] == [set(), {70, 80}]


def test_an_interface_that_cannot_name_its_stream(to_gpu):
    y, waits = to_gpu([1.0, 2.0], version=2), []
    y.block_until_ready = lambda: waits.append(None)
    assert fm.max_error(y, to_gpu([1.0, 5.0])) == 3
    assert waits
    if hasattr(to_gpu, "gpus"):
        assert UNKNOWN_STREAM in to_gpu.gpus[0].streams


def test_values_that_are_still_being_written(cuda):
    y, p = pair(100_000)
    arrays = []
    for values in (y, p):
        stream, pinned = cuda.stream(), cuda.pinned_array(len(values))
        pinned[:] = values
        arrays += [cuda.to_device(pinned, stream=stream), pinned]
    assert fm.max_error(*arrays[::2]) == fm.max_error(y, p)


def test_the_source_keeps_to_the_protocol(to_gpu):
    y, p = pair(90, 2)
    p[::7, 1] = np.nan
    checks = Validator("a test", omit_missing=True)
    check_source(lambda _: open_arrays(checks, Arguments(to_gpu(y), to_gpu(p)), None)[0], y, p)


@pytest.mark.parametrize("axis", [(0,), (2,), (0, 1), (2, 1), (0, 1, 2)])
def test_grids(to_gpu, axis):
    y, p = pair(4, 3, 5)
    y[1, 2, 3] = np.nan
    for metrics, w in ((["rmse", "medae"], None), (["rmse", "r2"], p), (["rmse"], p[:1, :1, :1])):
        call = {"y_true": y, "y_pred": p} | ({} if w is None else {"sample_weight": w.copy()})
        score = partial(
            fm.evaluate, **moved(to_gpu, call), metrics=metrics, axis=axis, nan_policy="omit"
        )
        check_grid(score, **call, axis=axis)
    with pytest.raises(ValueError, match=r"index \(1, 2, 3\)"):
        fm.evaluate(to_gpu(y), to_gpu(p), axis=axis)
    with pytest.raises(ValueError, match=r"axes \(0, 2\) of y_true.* not supported on a GPU"):
        fm.evaluate(to_gpu(p), to_gpu(p), axis=(0, 2))
