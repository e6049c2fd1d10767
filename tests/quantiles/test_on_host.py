"""Quantiles of the values that a stream has buffered."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastmetrics as fm
from fastmetrics._engine import update
from fastmetrics._quantiles import buffer, on_host, runs
from tests.helpers import ERROR_ROWS, ERRORS, LEVEL_NAMES, by_sorting


@pytest.fixture(params=["sampled", "too low", "too high", "too wide"])
def large_cells(request, monkeypatch):
    """These few rows are then searched as many millions are, with any luck in the sample."""
    monkeypatch.setattr(on_host, "_LARGE_CELL", 50_000)
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 0)
    for module in (runs, on_host):
        monkeypatch.setattr(module, "LONGEST_RUN", 30_000)
    guesses = {"too low": (-2.0, -1.0), "too high": (1e305, 1e306), "too wide": (-np.inf, np.inf)}
    if bounds := guesses.get(request.param):
        monkeypatch.setattr(on_host, "_sample_bounds", lambda *_: bounds)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.slow
def test_large_and_small_groups_together(kind, weighted, large_cells):
    random = np.random.default_rng(0)
    errors, by = ERRORS[kind](random), random.choice(3, ERROR_ROWS, p=[0.1, 0.5, 0.4])
    counts = np.ones(ERROR_ROWS, int)
    scores = fm.Accumulator(LEVEL_NAMES).update(errors[:70_000], np.zeros(70_000), by=by[:70_000])
    rest = slice(70_000, None)
    if weighted:  # so that a cell has runs of both kinds
        counts[rest] = random.integers(0, 4, ERROR_ROWS - 70_000)
    weights = counts[rest] if weighted else None
    report = scores.update(
        errors[rest], 0 * errors[rest], sample_weight=weights, by=by[rest]
    ).result()
    assert list(report.overall.values()) == by_sorting(errors, counts)
    for group in range(3):
        own = by == group
        assert [each[group] for each in report.values()] == by_sorting(errors[own], counts[own])


def test_errors_that_overflow_are_kept_in_their_place(large_cells):
    y = np.where(np.arange(60_001) % 3, np.arange(60_001.0), 1e308)
    scores = fm.Accumulator(["medae", "quantile_ae@0.9", "quantile_ae@1"]).update(y, -y)
    with pytest.warns(RuntimeWarning, match="overflowed"):
        assert list(scores.result().values()) == [2 * np.median(y), np.inf, np.inf]


@given(st.data())
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
def test_ties_and_near_ties_through_every_summary(tiny_budget, monkeypatch, tmp_path, data):
    monkeypatch.setattr(on_host, "_LARGE_CELL", 8)
    monkeypatch.setattr(update, "_SLICE_VALUES", 64)
    random = np.random.default_rng(data.draw(st.integers(0, 1000)))
    centres = data.draw(st.lists(st.floats(0, 1e6), min_size=1, max_size=3))
    widths = [0, 2.0 ** -data.draw(st.integers(0, 50))]
    errors = np.concatenate(
        [each * (1 + random.choice(widths) * random.random(120)) for each in centres]
    )
    errors = random.permutation(errors) if data.draw(st.booleans()) else errors
    counts = random.integers(0, 3, len(errors)) if data.draw(st.booleans()) else 1
    weights = np.broadcast_to(counts, len(errors)) * 0.1
    pq.write_table(pa.table({"y": errors, "p": 0 * errors, "w": weights}), tmp_path / "rows")
    chunks = [(errors, 0 * errors, weights)]
    for report in (
        fm.evaluate_chunks(chunks, LEVEL_NAMES),
        fm.evaluate_chunks(iter(chunks), LEVEL_NAMES),
        fm.evaluate_table(tmp_path / "rows", "y", "p", LEVEL_NAMES, sample_weight="w"),
    ):
        assert list(report.values()) == by_sorting(errors, counts)


@pytest.mark.parametrize("level", ["0.9999999999999999", "1"])
def test_the_greatest_value_has_no_tie_to_wait_for(level, tiny_budget):
    errors = np.random.default_rng(0).random(3000)
    report = fm.evaluate_chunks([(errors, 0 * errors)], f"quantile_ae@{level}")
    assert list(report.values()) == [errors.max()]


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_weights_that_widen_the_bracket_do_not_lift_the_bound_on_memory():
    random = np.random.default_rng(0)
    errors, weights = random.random(1_000_000), random.lognormal(0, 4, 1_000_000)
    chunks = [(errors, 0 * errors, weights)] * 10
    expected = fm.evaluate_chunks(chunks[:1], "medae")
    report, peak = peak_of(lambda: fm.evaluate_chunks(chunks, "medae"))
    assert report == expected
    assert peak < 256 * 2**20


@pytest.mark.slow
def test_a_further_read_takes_little_memory_for_each_group(monkeypatch):
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 0)
    errors = np.random.default_rng(0).random(50_000)
    chunks = [
        {"y_true": errors, "y_pred": 0 * errors, "by": by}
        for by in (np.full(50_000, -1), np.arange(50_000))
    ]
    fm.evaluate_chunks(chunks[:1], "medae")
    report, peak = peak_of(lambda: fm.evaluate_chunks(chunks, "medae"))
    assert report["medae"].tolist() == [np.median(errors), *errors]
    assert peak < 1500 * len(errors)
