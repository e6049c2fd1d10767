import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fastmetrics as fm
from tests.helpers import ANY_SIGN, METRICS, assert_exact

positive = st.floats(1e-30, 1e30) | st.integers(1, 4).map(float)
signed = positive | positive.map(lambda value: -value) | st.just(0.0)
weight = st.floats(1e-10, 1e10) | st.sampled_from([0.0, 0.1, 0.3, 1.0])


def tables(value, weight=weight):
    rows = st.lists(st.tuples(value, value, weight), min_size=2, max_size=40)
    return rows.map(lambda rows: np.array(rows, dtype=float).T).filter(lambda t: t[2].any())


def evaluate(y, p, metrics, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\S+ is not finite: (y_true|a constant|the mean of y)")
        return fm.evaluate(y, p, metrics, **options)


@given(tables(positive), st.booleans())
def test_positive_values_match_the_oracle(table, weighted):
    y, p, w = table if weighted else (*table[:2], None)
    for metric, value in evaluate(y, p, METRICS, sample_weight=w).items():
        assert_exact(metric, value, y, p, w)


@given(tables(signed), st.booleans())
def test_signed_values_match_the_oracle(table, weighted):
    y, p, w = table if weighted else (*table[:2], None)
    for metric, value in evaluate(y, p, ANY_SIGN, sample_weight=w).items():
        assert_exact(metric, value, y, p, w)


@given(tables(signed, st.integers(0, 4)), st.floats(0, 1), st.floats(1e-20, 1e20))
def test_whole_weights_repeat_rows_at_any_scale(table, level, scale):
    y, p, w = table
    counts = w.astype(int)
    metrics = ["medae", f"quantile_ae@{round(level, 2)}"]
    repeated = fm.evaluate(y.repeat(counts), p.repeat(counts), metrics)
    assert fm.evaluate(y, p, metrics, sample_weight=w * scale) == repeated


@given(tables(positive), st.data())
def test_omitting_is_deleting(table, data):
    holes = data.draw(st.lists(st.integers(0, table.size - 1), max_size=6))
    table.flat[holes] = np.nan
    kept = table[:, ~np.isnan(table).any(axis=0)]
    assume(kept.shape[1] > 1 and kept[2].any())
    report = evaluate(*table[:2], METRICS, sample_weight=table[2], nan_policy="omit")
    np.testing.assert_equal(dict(report), dict(evaluate(*kept[:2], METRICS, sample_weight=kept[2])))
    assert (report.n, report.n_omitted) == (kept.shape[1], table.shape[1] - kept.shape[1])


@given(tables(positive))
def test_outputs_are_scored_apart(table):
    a, b, w = table
    both = evaluate(np.c_[a, b], np.c_[b, a], METRICS, sample_weight=w, multioutput="raw_values")
    alone = [evaluate(*pair, METRICS, sample_weight=w) for pair in ((a, b), (b, a))]
    for metric in METRICS:
        np.testing.assert_equal(both[metric], [report[metric] for report in alone])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(1_500_001,), (300_000, 11), (50, 30_000)])
@pytest.mark.slow
def test_the_same_bits_at_any_thread_count(set_threads, shape, weighted):
    random = np.random.default_rng(0)
    y, p = random.lognormal(size=(2, *shape))
    w = random.random(len(y)) if weighted else None
    reports = []
    for threads in (1, 2, 3, 8):
        set_threads(threads)
        reports.append(fm.evaluate(y, p, METRICS, sample_weight=w, multioutput="raw_values"))
    assert all(report == reports[0] for report in reports)
