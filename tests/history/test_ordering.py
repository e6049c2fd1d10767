"""Histories that are sorted on threads, and the memory of their rings."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from fastmetrics import _threads as threads
from fastmetrics._cpu import lags
from fastmetrics._history import ordering, series
from tests.helpers.forecasts import naive_scales


@pytest.fixture
def small_tasks(monkeypatch):
    """Make some hundreds of rows take the routes of millions."""
    monkeypatch.setattr(ordering, "_LONG_SLICE", 100)
    monkeypatch.setattr(ordering, "_SORTED_ROWS", 64)
    monkeypatch.setattr(threads, "_VALUES_PER_THREAD", 32)
    monkeypatch.setattr(series, "_ROWS_PER_SERIES", 1)


def scales(history, labels, outputs=1):
    ones = np.ones((len(labels), outputs))
    options = {"by": labels, "multioutput": "raw_values", "history": history}
    report = fm.evaluate(ones, 0 * ones, ["mase", "rmsse"], **options)
    return np.stack([1 / report["mase"], report["rmsse"] ** -2], axis=-1)


TIMES = {
    "integers": (lambda steps: steps - 300, 1),  # as floats, their bits are NaN or subnormal
    "floats": (lambda steps: (steps - 300) / 4, 0.25),
    "zoned": (lambda steps: pd.date_range("1969", periods=700, tz="US/Eastern")[steps], "1d"),
}


@pytest.mark.parametrize("order", ["interleaved", "in runs", "shuffled"])
@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize(("count", "outputs"), [(1, 1), (3, 2), (6, 1)])
@pytest.mark.parametrize("slab", [99, 100, 260, 2**20])
def test_any_order_at_any_thread_count(
    order, kind, count, outputs, slab, small_tasks, set_threads, monkeypatch
):
    monkeypatch.setattr(series, "_SLICE_VALUES", slab * outputs)
    random, (to_time, step) = np.random.default_rng(0), TIMES[kind]
    y = random.choice([0, 1, 2.5, -4, 1e3, np.nan], (700, outputs)).astype("f4")
    by = random.integers(count, size=700)
    by = by[:35].repeat(20) if order == "in runs" else by
    rows = random.permutation(700) if order == "shuffled" else np.arange(700)
    labels, found = np.unique(by), []
    for number in (1, 5):
        set_threads(number)
        options = {"by": by[rows], "time": to_time(rows), "season": 2, "step": step}
        found.append(scales(fm.History(y[rows], **options, trim_zeros=True), labels, outputs))
    np.testing.assert_array_equal(*found)
    each = (np.where(by[:, None] == label, y.astype(float), np.nan) for label in labels)
    expected = [[naive_scales(own, 2, True) for own in past.T] for past in each]
    np.testing.assert_allclose(found[0], expected, rtol=1e-12)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_thousands_of_series_are_shared_among_threads(is_shuffled, set_threads, monkeypatch):
    random, shares, split_runs = np.random.default_rng(0), [], lags.split_runs
    monkeypatch.setattr(
        lags, "split_runs", lambda *runs: shares.append(split_runs(*runs)) or shares[-1]
    )
    y = random.normal(size=(180, 3000))
    rows = (random.permutation if is_shuffled else np.arange)(y.size)
    time, by = np.divmod(rows, 3000)
    set_threads(4)
    history = fm.History(y.ravel()[rows], by=by, time=time, season=7)
    assert {len(each) for each in shares} == {4}
    expected = np.abs(y[7:] - y[:-7]).mean(axis=0)
    np.testing.assert_allclose(scales(history, np.arange(3000))[:, 0, 0], expected, rtol=1e-12)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("shape", [(), (2,), (2, 2)])
@pytest.mark.parametrize("fault", ["infinity", "repeated", "whole number"])
def test_a_message_names_the_row_as_it_was_given(is_shuffled, shape, fault, request):
    rows = (np.random.default_rng(0).permutation if is_shuffled else np.arange)(300)
    y, (time, by) = np.ones((300, *shape)), np.divmod(rows, 3)
    time = 2 * time
    if fault == "infinity":
        y.reshape(300, -1)[200, -1] = np.inf
    else:
        time[rows == 200] -= 2 if fault == "repeated" else 1

    def message():
        with pytest.raises(ValueError, match=fault) as error:
            fm.History(y, by=by, time=time, step=2)
        return str(error.value)

    plain = message()
    request.getfixturevalue("small_tasks")
    assert message() == plain
    places = np.flatnonzero(np.isin(rows, [197, 200] if fault == "repeated" else [200]))
    assert str(200 if fault == "infinity" else places[-1]) in plain


@pytest.mark.parametrize("interval", [None, 700])
@pytest.mark.parametrize("slab", [2**12, 2**22])
def test_memory_follows_the_rows_and_not_the_longest_series(interval, slab, monkeypatch):
    monkeypatch.setattr(series, "_SLICE_VALUES", slab)
    by = np.r_[np.zeros(9000, int), 1 + np.arange(36_000) // 12]
    time = np.r_[np.arange(9000), np.arange(36_000) % 12 * (interval or 1)]
    y, options = time * 3.0, {"by": by, "time": time, "step": interval and 1, "season": 8760}
    fm.History(y[:9], by=by[:9], time=time[:9], step=options["step"])  # loads the kernels
    tracemalloc.start()
    history = fm.History(y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(y)
    assert scales(history, [0])[0, 0, 0] == pytest.approx(3 * 8760)
