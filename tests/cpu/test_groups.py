"""Each way of bringing a group's rows together, around its thresholds."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from fastmetrics._cpu import codes, groups
from fastmetrics._cpu.codes import IntegerRange
from fastmetrics._cpu.segments import Segments
from fastmetrics._engine import state, update
from tests.helpers import RAW, assert_exact

SUMS = ["rmse", "mae", "r2", "explained_variance", "max_error"]
ORDERS = {
    "shuffled": lambda by, random: random.permutation(by),
    "sorted": lambda by, random: np.sort(by),
    "in runs": lambda by, random: random.permutation(np.sort(by).reshape(-1, 20)).ravel(),
    "skewed": lambda by, random: np.where(random.random(len(by)) < 0.5, by[0], by),
}


@pytest.fixture
def small_tasks(monkeypatch):
    """Make a hundred thousand rows take as many tasks, sorts and row batches as millions do."""
    for module, name, value in (
        (groups, "_TASK_VALUES", 9000),
        (groups, "_SORTED_VALUES", 7000),
        (groups, "_ROWS_PER_GROUP", 3),
        (groups, "_STRETCH_VALUES", 5000),
        (update, "_SLICE_VALUES", 2**15),
        (state, "_CELLS_PER_TASK", 500),
        (state, "_SUMMARISED_CELLS", 500),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.mark.filterwarnings("ignore:.*(no weight|two samples|is constant)")
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("count", "outputs"), [(60, 1), (2048, 1), (2049, 1), (4100, 1), (70, 3)])
@pytest.mark.parametrize("hard", [False, True])
def test_every_route_meets_the_oracle(order, count, outputs, hard, small_tasks, set_threads):
    random, rows = np.random.default_rng(count), 100_000 // outputs // 20 * 20
    by = 2 * ORDERS[order](np.arange(rows) % count, random) - 50
    y = random.normal(size=(rows, outputs)) * (by % 3 > 0)[:, None] + 10.0 ** (by % 11)[:, None]
    p, w = y + random.normal(size=y.shape), None
    if hard:
        w = random.choice([0, 0.1, 1e6], rows) * (by % 14 > 0)
        p[random.random(p.shape) < 0.03] = np.nan

    for metrics in (SUMS, [*SUMS, "medae"]):
        set_threads(1)
        report = fm.evaluate(y, p, metrics, by=by, sample_weight=w, **RAW)
        set_threads(3)
        again = fm.evaluate(y, p, metrics, by=by, sample_weight=w, **RAW)
        assert (again, again.overall) == (report, report.overall)
        labels, numbers = np.unique(by, return_inverse=True)
        assert report.groups == labels.tolist()
        assert report.n.tolist() == np.bincount(numbers, ~np.isnan(p).all(axis=1)).tolist()
        assert report.n_omitted.tolist() == np.bincount(numbers, np.isnan(p).any(axis=1)).tolist()
        whole = fm.evaluate(y, p, metrics, sample_weight=w, **RAW)
        for name in metrics:
            np.testing.assert_allclose(report.overall[name], whole[name], rtol=1e-12)

        shares = np.where(np.isnan(p[:, -1]), 0, 1 if w is None else w)
        errors = np.bincount(numbers, shares * np.nan_to_num(np.abs(y - p)[:, -1]))
        with np.errstate(invalid="ignore"):
            expected = errors / np.bincount(numbers, shares)
        np.testing.assert_allclose(report["mae"][:, -1], expected, rtol=1e-11)
        for group in (1, 2, 3, count // 2, count - 1):
            own = (numbers == group) & ~np.isnan(p[:, -1])
            for name in metrics if shares[own].any() else ():
                assert_exact(name, report[name][group, -1], y[own, -1], p[own, -1], shares[own])


@pytest.mark.parametrize("count", [5, 5000])
def test_a_sort_that_threads_share(count, set_threads):
    random = np.random.default_rng(0)
    y, by = random.integers(0, 1000, 400_000), random.integers(0, count, 400_000)
    for threads in (1, 3):
        set_threads(threads)
        report = fm.evaluate(y, 0 * y, "mae", by=by)
        np.testing.assert_array_equal(report["mae"], np.bincount(by, y) / np.bincount(by))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4"])
@pytest.mark.parametrize("end", ["min", "max"])
def test_codes_at_the_ends_of_each_dtype(dtype, end):
    edge = getattr(np.iinfo(dtype), end)
    steps = np.random.default_rng(0).choice([0, 1, 5, 200], 5000).tolist()
    values = np.array([edge + (step if end == "min" else -step) for step in steps], dtype)
    numbers, labels = IntegerRange(values).coded()
    assert labels.tolist() == sorted(set(values.tolist()))
    assert (labels[numbers.to_array()] == values).all()
    assert IntegerRange(values).runs() is None
    edges, firsts = IntegerRange(np.sort(values)).runs()
    assert (firsts.repeat(np.diff(edges)) == np.sort(values)).all()


def test_runs_that_end_at_the_edges_of_blocks_and_of_threads(set_threads):
    set_threads(3)
    edges = [0, 1, 2047, 2048, 2049, 4096, 2**17, 2**17 + 1, 2**18, 3 * 2**17 - 1, 3 * 2**17]
    values = np.array([9, 3, 9, 4, 5, 9, 1, 2, 7, 8])
    found = IntegerRange(values.repeat(np.diff(edges))).runs()
    assert (found[0].tolist(), found[1].tolist()) == (edges, values.tolist())


@pytest.mark.parametrize("hold", [np.asarray, pd.Categorical, pl.Series, pa.array])
def test_a_row_batch_is_long_only_while_its_labels_need_no_copy(hold, small_tasks, monkeypatch):
    def batch_rows(by):
        seen.clear()
        report = fm.evaluate(by, 0 * by, "mae", by=hold(by))
        assert report["mae"].tolist() == report.groups == np.unique(by).tolist()
        return list(seen)

    seen, reduce = [], groups.reduce
    monkeypatch.setattr(groups, "reduce", lambda *a: seen.append(a[2].rows) or reduce(*a))
    monkeypatch.setattr(codes, "_FEW_RUNS", 5000)
    rows = np.arange(400_000)
    assert batch_rows(rows % 100) == batch_rows(rows // 4) == [400_000]
    assert batch_rows(rows // 25 % 100) == [100_000] * 4
    if hold is not pd.Categorical:
        assert batch_rows(np.append(rows[1:] % 100, 2**40)) == [*[100_000] * 3, 2**16, 34_464]


@pytest.mark.filterwarnings("ignore:.*(no weight|two samples|is constant)")
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("outputs", "rows"), [(9, 9000), (127, 600), (128, 600), (1030, 4400)])
@pytest.mark.parametrize("hard", [False, True])
def test_many_outputs_side_by_side(order, outputs, rows, hard, small_tasks, set_threads):
    random = np.random.default_rng(outputs)
    by = ORDERS[order](np.minimum(np.arange(rows) % 10, 3), random)  # the last has most rows
    y = (random.normal(size=(rows, outputs)) + 10.0 ** by[:, None]).astype(np.float32)
    p, w = y + random.normal(size=y.shape).astype(np.float32), None
    if hard:
        w = random.choice([0, 0.1, 1e6], rows)
        p[random.random(p.shape) < 0.5 / outputs] = np.nan
        p[::50] = np.nan

    for metrics in (SUMS[:4], [*SUMS, "medae"]):
        set_threads(1)
        report = fm.evaluate(y, p, metrics, by=by, sample_weight=w, **RAW)
        set_threads(3)
        again = fm.evaluate(y, p, metrics, by=by, sample_weight=w, **RAW)
        assert (again, again.overall) == (report, report.overall)
        assert report.n.tolist() == np.bincount(by, ~np.isnan(p).all(axis=1)).tolist()
        assert report.n_omitted.tolist() == np.bincount(by, np.isnan(p).any(axis=1)).tolist()
        for group in (0, 3, None):
            own = by == group if group is not None else np.full(rows, True)
            weights = None if w is None else w[own]
            alone = fm.evaluate(y[own].T.copy().T, p[own], metrics, sample_weight=weights, **RAW)
            for name in metrics:
                scores = report.overall[name] if group is None else report[name][group]
                np.testing.assert_allclose(scores, alone[name], rtol=1e-12, atol=1e-12)
        own = (by == 1) & ~np.isnan(p[:, -1])
        for name in metrics:
            weights = None if w is None else w[own]
            assert_exact(name, report[name][1, -1], y[own, -1], p[own, -1], weights)


@pytest.mark.parametrize("seed", range(20))
def test_segments_hold_each_row_once_and_in_order(seed):
    random = np.random.default_rng(seed)
    lengths, ids = random.choice([0, 1, 7, 8, 9, 40], 12), random.integers(0, 5, 12)
    edges = np.append(0, lengths.cumsum())
    runs, bounds, further = Segments.by_group(edges, ids, 6, segment_rows=8)
    rows = [[] for _ in range(6)]
    for group, (first, end) in zip([*range(6), *further], bounds, strict=True):
        segment = [row for run in runs[first:end] for row in range(*run)]
        assert len(segment) < 16
        rows[group] += segment
    assert rows == [np.flatnonzero(ids.repeat(lengths) == group).tolist() for group in range(6)]
