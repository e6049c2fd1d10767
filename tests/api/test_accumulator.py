import copy
import gc
import sys
import weakref

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._engine import update
from fastmetrics._groups.index import GroupIndex
from tests.helpers import ERRORS, LEVEL_NAMES, METRICS, assert_exact

Y, P, W = np.random.default_rng(0).lognormal(size=(3, 300))
ONE_PASS = [m for m in METRICS if not m.startswith(("medae", "quantile", "d2_pin", "d2_abs"))]


def test_batches_are_pooled_and_not_averaged():
    scores = fm.Accumulator("rmse").update([1, 1, 1], [0, 0, 0]).update([7], [0])
    assert scores.result()["rmse"] == 3.605551275463989


@pytest.mark.parametrize("metrics", [METRICS, ONE_PASS])
def test_dtypes_and_weights_may_change(metrics):
    y, p, w = Y.copy(), P.copy(), W.copy()
    y[:50], p[50:100], w[:100], w[200:] = np.ceil(y[:50]), p[50:100].astype("f4"), 1, 1
    scores = fm.Accumulator(metrics)
    scores.update(y[:50].astype("u1"), p[:50].tolist()).update(y[50:100], p[50:100].astype("f4"))
    scores.update(y[100:200], p[100:200], sample_weight=w[100:200])
    assert scores.result().n == 200
    scores.update(y[200:], p[200:]).update(Y, P, sample_weight=0 * W)
    assert scores.result() == scores.result()
    assert scores.result().n == 600
    for metric, value in scores.result().items():
        assert_exact(metric, value, y, p, w)


def test_many_tiny_updates_do_not_drift():
    y, p = 1e9 + np.arange(20_000) * 1e-3, np.full(20_000, 1e9 + 0.1)
    scores = fm.Accumulator(["mae", "r2", "explained_variance"])
    for start in range(0, len(y), 2):
        scores.update(y[start : start + 2], p[start : start + 2])
    for metric, value in scores.result().items():
        assert_exact(metric, value, y, p)


@pytest.mark.parametrize("chunks", [[], [([], [], None)], [([1, 2], [2, 1], [0, 0])]])
def test_nothing_to_score(chunks):
    scores = fm.Accumulator(METRICS)
    for y, p, w in chunks:
        scores.update(y, p, sample_weight=w)
    with pytest.warns(RuntimeWarning, match="no rows or no weight") as caught:
        assert np.isnan(list(scores.result().values())).all()
    assert [warning.filename for warning in caught] == [__file__]


def test_reset():
    scores = fm.Accumulator("medae").update([5], [0], by=["a"])
    scores.reset()
    assert scores.update([1], [0]).result() == {"medae": 1}


def test_by_default_msle_outside_its_domain_is_nan():
    scores = fm.Accumulator().update([-3, 1], [0, 1]).update([2], [4])
    with pytest.warns(RuntimeWarning, match="msle is NaN.*equal to -1"):
        report = scores.result()
    assert np.isnan(report["msle"])
    assert report["medae"] == 2


@pytest.mark.parametrize("by", [None, np.arange(300) % 3])
def test_the_callers_buffers_are_not_kept(by):
    y, p, w = Y.copy(), P.copy(), W.copy()
    scores = fm.Accumulator(METRICS).update(y, p, sample_weight=w, by=by)
    before = scores.result()
    y[:] = p[:] = w[:] = 0
    assert scores.result() == before
    references = [weakref.ref(each) for each in (y, p, w)]
    del y, p, w
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("metrics", [["mse", "msle"], ["medae", "msle"]])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"y_true": np.where(np.arange(300) == 250, np.nan, Y)},
            r"y_true contains NaN .* row 850\.",
        ),
        ({"y_pred": np.where(np.arange(300) == 250, -2, P)}, r"y_pred is -2\.0 at row 850\."),
        ({"y_pred": P[1:]}, "inconsistent numbers"),
        ({"y_true": np.c_[Y, Y], "y_pred": np.c_[P, P]}, r"have 1 output\(s\), and these have 2"),
        ({"by": Y > 1}, "are not grouped, and these are grouped by 'group'"),
    ],
)
def test_a_refused_update_changes_nothing(metrics, change, message, monkeypatch):
    monkeypatch.setattr(update, "_SLICE_VALUES", 64)
    scores = fm.Accumulator(metrics).update(Y, P).update(Y, P)
    before = scores.to_bytes()
    with pytest.raises(ValueError, match=message):
        scores.update(**{"y_true": Y, "y_pred": P, **change})
    assert scores.to_bytes() == before


def test_negative_weights_are_refused_for_quantiles_at_once():
    with pytest.raises(ValueError, match=r"sample_weight is -1\.0 at row 301\."):
        fm.Accumulator("medae").update(Y, P).update([1, 2], [1, 2], sample_weight=[1, -1])


@pytest.mark.parametrize("options", [{}, {"quantile_rtol": 0.1}, {"metrics": "r2"}])
@pytest.mark.parametrize("by", [None, np.arange(300) % 7])
def test_an_update_interrupted_at_any_call_changes_nothing(options, by):
    scores = fm.Accumulator(**options).update(Y, P, by=by).update(Y, P, by=by)
    before, calls_left = scores.to_bytes(), 0

    def interrupt(frame, event, _):
        nonlocal calls_left
        if (
            frame.f_globals["__name__"].startswith("fastmetrics.")
            and frame.f_code.co_name != "<genexpr>"
        ):
            calls_left -= 1
            if calls_left == 0:
                raise KeyboardInterrupt

    for calls in range(1, 10_000):
        calls_left, tracer = calls, sys.gettrace()
        sys.settrace(interrupt)
        try:
            scores.update(P, Y, by=by)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert scores.to_bytes() == before
    assert calls > 3
    assert scores.result().overall.n == 900


def test_merging_leaves_the_other_alone():
    first, second = fm.Accumulator().update(Y, P), fm.Accumulator().update(P, Y)
    before, twin = second.to_bytes(), copy.copy(first)
    assert first.merge(second).merge(first).update(Y, P).result().n == 1500
    assert second.to_bytes() == before
    assert twin.result().n == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "mae"}, r"metrics is None here and \['mae'\] in the other"),
        ({"multioutput": [1, 2]}, r"multioutput is 'uniform_average' here and \[1.0, 2.0\]"),
        ({"nan_policy": "omit", "quantile_rtol": 0.01}, "nan_policy is .*; quantile_rtol is 0.0"),
    ],
)
def test_unlike_accumulators_say_how_they_differ(options, message):
    with pytest.raises(ValueError, match=message):
        fm.Accumulator().merge(fm.Accumulator(**options))


def test_unlike_rows_do_not_merge():
    numbered, named = (fm.Accumulator().update([1], [1], by=[label]) for label in (7, "7"))
    with pytest.raises(ValueError, match="labels of 'group' are numbers, and these are text"):
        numbered.merge(named)
    with pytest.raises(TypeError, match="not Report"):
        numbered.merge(fm.evaluate(Y, P))


def test_size_follows_the_rows_only_for_exact_quantiles():
    def growth(metrics):
        scores = fm.Accumulator(metrics).update(Y, P)
        size = len(scores.to_bytes())
        return len(scores.update(np.tile(Y, 1000), np.tile(P, 1000)).to_bytes()) - size

    assert growth(ONE_PASS) == 0
    assert growth(["medae", "quantile_ae@0.9"]) == pytest.approx(8 * 300_000, abs=100)


def test_large_groups_are_searched_where_they_lie():
    errors = np.random.default_rng(1).random(1_300_000)
    by = (errors > 0.9).astype(int)
    scores = fm.Accumulator("medae").update(
        errors[:9], 0 * errors[:9], sample_weight=[1] * 9, by=by[:9]
    )
    report = scores.update(errors[9:], 0 * errors[9:], by=by[9:]).result()
    assert report["medae"].tolist() == [np.median(errors[by == label]) for label in (0, 1)]
    assert report.overall["medae"] == np.median(errors)


@pytest.mark.parametrize("rtol", [1e-4, 0.01, 0.5])
@pytest.mark.parametrize("weights", ["none", "equal", "wild"])
@pytest.mark.parametrize("kind", ERRORS)
def test_the_sketch_keeps_its_guarantee(kind, weights, rtol):
    random = np.random.default_rng(2)
    errors = ERRORS[kind](random)
    w = {"none": None, "equal": np.full(len(errors), 0.3)}.get(
        weights, 10 ** random.uniform(-9, 9, len(errors))
    )
    halves = [fm.Accumulator(LEVEL_NAMES, quantile_rtol=rtol) for _ in range(2)]
    for number, rows in enumerate(np.array_split(np.arange(len(errors)), 7)):
        halves[number % 2].update(
            errors[rows], 0 * rows, sample_weight=None if w is None else w[rows]
        )
    sketched = halves[0].merge(fm.Accumulator.from_bytes(halves[1].to_bytes())).result()
    exact = fm.evaluate(errors, 0 * errors, LEVEL_NAMES, sample_weight=w)
    np.testing.assert_allclose(list(sketched.values()), list(exact.values()), rtol=rtol, atol=0)


def test_the_sketch_is_bounded_for_each_group():
    random, scores = np.random.default_rng(3), fm.Accumulator("medae", quantile_rtol=0.01)
    for _ in range(20):
        by = random.integers(0, 3, 100_000)
        scores.update(random.uniform(1, 2, len(by)) * 2.0**by, 0 * by, by=by)
        assert sum(kept.entries for kept in scores._progress.states[0].buffers.values()) < 70_000
    assert len(scores.to_bytes()) < 5000
    np.testing.assert_allclose(scores.result()["medae"], [1.5, 3, 6], rtol=0.012)


@pytest.mark.parametrize("rtol", [-1, 1e-5, 0.6, np.nan, "0.1", None])
def test_bad_tolerances(rtol):
    with pytest.raises(ValueError, match="'quantile_rtol' parameter"):
        fm.Accumulator(quantile_rtol=rtol)


def test_d2_pinball_has_no_sketch():
    with pytest.raises(ValueError, match="d2_absolute_error needs quantile_rtol=0"):
        fm.Accumulator(["medae", "d2_absolute_error"], quantile_rtol=0.01)


def test_the_unit_of_times_may_not_change():
    def minute(unit):
        return np.array([1], "m8[m]").astype(f"m8[{unit}]"), np.zeros(1, f"m8[{unit}]")

    scores = fm.Accumulator.from_bytes(fm.Accumulator("mae").update(*minute("s")).to_bytes())
    for chunk in (minute("ms"), (np.ones(1), np.zeros(1))):
        with pytest.raises(ValueError, match=r"earlier rows are timedelta64\[s\]"):
            scores.update(*chunk)
    assert scores.update(*minute("s")).result() == {"mae": 60}


def test_every_error_is_placed_in_the_stream():
    scores = fm.Accumulator("mae").update([1] * 4, [1] * 4)
    for y, message in (
        ([1, "x"], "'x' at row 5"),
        ([1, None], "row 5. To leave such rows out, use nan_policy"),
        ([1], "begins at row 4"),
    ):
        with pytest.raises(ValueError, match=message):
            scores.update(y, [1, 1])


@pytest.mark.parametrize("into_the_new", [False, True])
@pytest.mark.parametrize("kind", [int, str])
def test_the_groups_that_are_merged_follow_those_that_come(into_the_new, kind, monkeypatch):
    merged, union = [], GroupIndex.union
    counted = staticmethod(lambda indexes: merged.extend(indexes) or union(indexes))
    monkeypatch.setattr(GroupIndex, "union", counted)
    total, labels = fm.Accumulator(["mae", "medae"]), np.arange(200_000)[::-1].astype(kind)
    for own in np.split(labels, 80):
        new = fm.Accumulator(["mae", "medae"]).update(own.astype(float), np.zeros(len(own)), by=own)
        total = new.merge(total) if into_the_new else total.merge(new)
    report = total.result()
    assert report.groups == np.sort(labels).tolist()
    assert report["mae"].tolist() == report["medae"].tolist() == list(map(float, report.groups))
    assert sum(map(len, merged)) < 4 * len(labels)


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_short_chunk_must_have_the_axes_too(kind):
    scores = fm.Accumulator("mae", axis=(0, 1)).update(np.ones((2, 2)), np.ones((2, 2)))
    with pytest.raises(ValueError, match="axis"):
        scores.update(kind([1.0, 2.0]), kind([1.0, 2.0]))
