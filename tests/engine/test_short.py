"""The shortcut for short batches gives what the general path gives, or leaves the job to it."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastmetrics as fm
from fastmetrics._engine.validation import Validator
from tests.helpers import METRICS, SEARCHES, pair
from tests.helpers.oracle import assert_exact

FOUR = ["rmse", "mae", "r2", "explained_variance"]
ONE_READ = [name for name in METRICS if not name.startswith(SEARCHES[2:])]
general = np.ma.array  # the shortcut takes only plain arrays


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "u1"])
@pytest.mark.parametrize("shape", [(2,), (64,), (64, 1), (64, 8), (5, 64), (4100, 2)])
def test_it_gives_the_same_bits(dtype, shape, passes):
    random = np.random.default_rng(0)
    y, p = (1 + 20 * np.arange(shape[0]) % 7 + random.integers(0, 99, (2, *shape[::-1]))).astype(
        dtype
    )
    w = random.choice([0, 1, 3], len(y.T)).astype(dtype)
    w[:2] = 1, 2
    for true in (y.T, np.ascontiguousarray(y.T), y.T[::-1]):
        for options in ({}, {"sample_weight": w}):
            passes.clear()
            short = fm.evaluate(true, p.T, ONE_READ, multioutput="raw_values", **options)
            mean = fm.evaluate(true, p.T, ONE_READ, **options)
            assert not passes
            long = fm.evaluate(general(true), p.T, ONE_READ, multioutput="raw_values", **options)
            assert (short, short.n, short.n_omitted) == (long, long.n, long.n_omitted)
            assert mean == pytest.approx(
                {k: v.mean() for k, v in long.items()}, rel=1e-14, abs=1e-15
            )
            assert {type(value) for value in mean.values()} == {float}


Y, P = pair(6, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"y_pred": P[:5]},
        {"y_pred": P[:, 0]},
        {"y_pred": P[:, :, None]},
        {"y_true": Y[:1], "y_pred": P[:1]},
        {"y_true": Y[:0], "y_pred": P[:0]},
        {"y_true": Y[:, :0], "y_pred": P[:, :0]},
        {"y_true": np.array(1.0), "y_pred": np.array(1.0)},
        {"y_pred": P.astype(complex)},
        {"y_pred": P * [1, np.nan]},
        {"y_pred": P * [1, np.inf]},
        {"y_pred": P * 1e200},
        {"y_pred": P - 9},
        {"sample_weight": np.zeros(6)},
        {"sample_weight": np.ones((6, 1))},
        {"sample_weight": np.ones(5)},
        {"sample_weight": np.arange(6.0) - 1},
        {"sample_weight": np.full(6, np.nan)},
        {"sample_weight": np.full(6, 1e308)},
    ],
)
@pytest.mark.parametrize("metrics", [None, "medae", "max_error", "r2"])
def test_trouble_is_told_as_the_general_path_tells_it(change, metrics):
    def outcomes(hold):
        given = {"y_true": Y, "y_pred": P, **change}
        given["y_true"] = hold(given["y_true"])
        for call in (
            lambda: fm.evaluate(**given, metrics=metrics),
            lambda: fm.Accumulator(metrics).update(Y, P).update(**given).result(),
        ):
            try:
                yield (
                    pytest.approx(dict(call()), rel=1e-14, nan_ok=True)
                    if hold is general
                    else dict(call())
                )
            except (ValueError, TypeError, Warning) as error:
                yield type(error), str(error).replace("MaskedArray", "ndarray")

    assert list(outcomes(np.asarray)) == list(outcomes(general))


@pytest.mark.parametrize("rtol", [0, 0.01])
@pytest.mark.parametrize("outputs", [(), (3,)])
def test_many_short_updates(rtol, outputs, passes):
    y, p = (each.astype("f4") for each in pair(200 * 16, *outputs))
    w = np.random.default_rng(1).integers(1, 4, len(y))
    w[16 * 50] = 0  # which is not kept, and so takes the general path
    short, long = (fm.Accumulator(quantile_rtol=rtol, multioutput="raw_values") for _ in range(2))
    for hold, scores in ((general, long), (np.asarray, short)):
        passes.clear()
        for number, rows in enumerate(np.split(np.arange(len(y)), 200)):
            scores.update(
                hold(y[rows]), p[rows], sample_weight=w[rows] if number % 5 == 0 else None
            )
    assert len(passes) == 2
    for report in (short.result(), pickle.loads(pickle.dumps(short)).result()):
        assert report.n == len(y)
        for name, expected in long.result().items():
            np.testing.assert_allclose(report[name], expected, rtol=0 if name == "medae" else 1e-13)


def test_series(passes):
    y, p = (pd.Series(each[:, 0], index=list("abcdef"), dtype="f4") for each in (Y, P))
    assert fm.evaluate(y, p, sample_weight=p) == fm.evaluate(
        y.values, p.values, sample_weight=p.values
    )
    assert not passes
    with pytest.warns(UserWarning, match="in another order"):
        fm.r2_score(y, p[::-1])
    with pytest.raises(ValueError, match="in another order"):
        fm.Accumulator().update(y, p).update(y.values, p, sample_weight=p[::-1])


def test_a_single_value_is_no_batch():
    with pytest.raises(TypeError, match="at least 1 dimension"):
        fm.Accumulator().update(Y[:, 0], P[:, 0]).update(np.array(1.0), np.array(1.0))


def test_a_dtype_from_elsewhere_is_not_taken_for_one_of_numpys():
    assert fm.mean_absolute_error(np.zeros(4, "L"), np.ones(4)) == 1
    for kind in (ml_dtypes.float8_e4m3b11fnuz, ml_dtypes.bfloat16):  # the first is spelt "L" too
        assert fm.mean_absolute_error(np.full(16, 3).astype(kind)[:4], np.ones(4)) == 2


@pytest.fixture
def validated(monkeypatch):
    """A list that gains an item for each chunk that takes the general path."""
    calls, to_chunk = [], Validator.to_chunk
    monkeypatch.setattr(Validator, "to_chunk", lambda *given: calls.append(1) or to_chunk(*given))
    return calls


def assert_same_report(got, expected):
    assert got.groups == expected.groups
    for count in ("n", "n_omitted", "n_pairs"):
        np.testing.assert_array_equal(getattr(got, count), getattr(expected, count), strict=True)
    for name, scores in expected.items():
        assert type(got[name]) is type(scores)
        np.testing.assert_allclose(got[name], scores, rtol=1e-11, atol=1e-13, strict=True)


def with_gaps(values, share=0.1):
    return np.where(np.random.default_rng(2).random(values.shape) < share, np.nan, values)


AXES = [None, 0, 1, -1, (0, 1), (2, 1), (0, 2), (1, 0, 2)]


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("extra", ["", "gaps", "weights", "groups", "weights groups medae"])
def test_updates_of_a_grid(axis, extra, validated):
    random = np.random.default_rng(0)
    y, p = random.lognormal(size=(2, 6, 16, 9, 4)).astype("f4")
    reduced = (0, 1, 2) if axis is None else np.atleast_1d(axis)
    metrics, options = [*FOUR, "medae"] if "medae" in extra else FOUR, {}
    if "gaps" in extra:
        y = with_gaps(y)
    if "weights" in extra:
        options["sample_weight"] = random.integers(1, 4, [y.shape[1:][k] for k in reduced])
    if "groups" in extra:
        options["by"] = np.arange(y.shape[1:][reduced[0]]) % 3
    short, long = (fm.Accumulator(metrics, axis=axis, nan_policy="omit") for _ in range(2))
    for hold, scores in ((general, long), (np.asarray, short)):
        validated.clear()
        for number in range(len(y)):
            scores.update(hold(y[number]), np.asfortranarray(p[number]), **options)
    assert len(validated) == 1
    assert_same_report(short.result(), long.result())
    assert repr(short) == repr(long)


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("multioutput", [None, "uniform_average"])
@pytest.mark.parametrize("weight", [None, np.full((1, 1, 1), 2.0)])
def test_evaluate_of_a_grid(axis, multioutput, weight, validated):
    y, p = np.random.default_rng(0).lognormal(size=(2, 8, 5, 3))
    options = {"axis": axis, "multioutput": multioutput, "sample_weight": weight}
    short = fm.evaluate(y, p, **options)
    assert not validated
    long = fm.evaluate(general(y), p, **options)
    assert_same_report(short, long)
    assert repr(short) == repr(long)
    pd.testing.assert_frame_equal(short.to_pandas(), long.to_pandas())


@pytest.mark.parametrize("rows", [12, 2048, 2049, 4100])
def test_evaluate_omits_gaps(rows, validated):
    y, p = pair(rows)
    y[1] = p[-1] = np.nan
    short = fm.evaluate(y, p, FOUR, nan_policy="omit")
    assert not validated
    long = fm.evaluate(general(y), p, FOUR, nan_policy="omit")
    assert_same_report(short, long)
    assert (short, short.to_dict()) == (long, long.to_dict())


@pytest.mark.parametrize("left", [0, 1])
def test_evaluate_warns_if_gaps_leave_too_little(left):
    y = np.where(np.arange(4) < left, 1.0, np.nan)
    with pytest.warns(Warning, match="NaN|not well-defined"):
        report = fm.evaluate(y, np.ones(4), "r2" if left else "max_error", nan_policy="omit")
    assert np.isnan(*report.values())


@pytest.mark.parametrize("outputs", [1, 8, 9, 17])
@pytest.mark.parametrize("rows", [40, 2048, 2049, 3500])
@pytest.mark.parametrize("weighted", [False, True])
def test_groups_with_gaps_match_the_oracle(outputs, rows, weighted, validated):
    random = np.random.default_rng(rows)
    y, p = (each.astype("f4") for each in pair(30 + rows, outputs))
    y, w = with_gaps(y), random.integers(1, 4, len(y)) if weighted else None
    y[33], by = np.nan, random.choice([7, -2, 300], len(y), p=[0.8, 0.1, 0.1])
    by[:30] = np.repeat([300, -2, 7], 10)
    by[30:][by[30:] == 300] = 7  # a group that the later chunk lacks
    scores = fm.Accumulator(FOUR, nan_policy="omit", multioutput="raw_values")
    for cut in (slice(30), slice(30, None)):
        scores.update(y[cut], p[cut], sample_weight=w[cut] if weighted else None, by={"k": by[cut]})
    assert len(validated) == 1
    report, gaps = scores.result(), np.isnan(y)
    for group, label in enumerate(report.groups):
        assert report.n[group] == (~gaps[by == label]).any(axis=1).sum()
        assert report.n_omitted[group] == gaps[by == label].any(axis=1).sum()
        for name, k in itertools.product(FOUR, {0, outputs - 1}):
            kept = (by == label) & ~gaps[:, k]
            weights = w[kept] if weighted else None
            assert_exact(name, report[name][group, k], y[kept, k], p[kept, k], weights)


@pytest.mark.parametrize("rtol", [0, 0.01])
def test_medians_of_groups_after_a_saved_state(rtol, validated):
    (y, p), by = pair(300, 2), np.random.default_rng(0).choice([9, 3, 5], 300)
    saved = fm.Accumulator(quantile_rtol=rtol).update(y[:20], p[:20], by=by[:20]).to_bytes()
    short, long = (fm.Accumulator.from_bytes(saved) for _ in range(2))
    for hold, scores in ((general, long), (np.asarray, short)):
        validated.clear()
        for rows in np.split(np.arange(20, 300), 70):
            scores.update(hold(y[rows]), p[rows], by=by[rows])
    assert not validated
    assert_same_report(short.result(), long.result())


@pytest.mark.parametrize(
    ("groups", "outputs", "is_short"),
    [
        (255, 1, True),
        (256, 1, True),
        (2048, 1, True),
        (2049, 1, False),
        (2, 1024, True),
        (1, 1025, False),
    ],
)
def test_the_most_groups_and_outputs(groups, outputs, is_short, validated):
    (y, p), by = pair(2 * groups, outputs), np.tile(np.arange(groups), 2)
    scores = fm.Accumulator("mae", multioutput="raw_values").update(y, y, by=by).update(y, p, by=by)
    assert len(validated) == 2 - is_short
    expected = np.abs(y - p).reshape(2, groups, outputs).sum(axis=0) / 4
    np.testing.assert_allclose(scores.result()["mae"], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("first", "later", "is_short"),
    [
        ([0, 1], np.array([1, 0], "u1"), True),
        ([0, 1], pd.Series([1, 0], name="shop"), True),
        ([0, 1], pl.Series([1, 0]), True),
        ([0, 1], {"group": np.array([1, 0])}, True),
        ([0, 2**16 - 1], np.array([2**16 - 1, 0]), True),
        ([0, 2**16], np.array([2**16, 0]), False),
        ([0, 2], np.array([1, 0]), False),
        ([0, 1], np.array([2, 0]), False),
        ([0, 1], np.array([-1, 0]), False),
        ([5, 6], np.array([-(2**63), 2**63 - 1]), False),
        ([-(2**63), 1 - 2**63], np.array([-(2**63)] * 2), False),
        ([-1, 0], np.array([2**64 - 1, 0], "u8"), False),
        ([0, 1], np.array([0.5, 1.0]), False),
        ([0, 1], pl.Series([1, None]), False),
        ([0, None], np.array([0, 0]), False),
    ],
)
def test_labels_that_the_short_path_takes(first, later, is_short, validated):
    y, p = pair(2)
    long, short = (fm.Accumulator("mae").update(y, 2 * p, by=first) for _ in range(2))
    long.update(general(y), p, by=later)
    validated.clear()
    short.update(y, p, by=later)
    assert bool(validated) != is_short
    assert_same_report(short.result(), long.result())
    assert short._progress.naming == long._progress.naming


GRID, BY = np.arange(24.0).reshape(4, 3, 2), np.array([0, 1, 0, 1])


@pytest.mark.parametrize("axis", [None, 0, (0, 1)])
@pytest.mark.parametrize(
    "change",
    [
        {"y_pred": GRID.reshape(4, 2, 3)},
        {"y_pred": np.where(GRID == 23, np.inf, GRID)},
        {"y_pred": -2 - GRID},
        {"y_pred": GRID.astype(complex)},
        {"sample_weight": np.ones(5)},
        {"sample_weight": np.full((4, 1, 1), np.inf)},
        {"by": None},
        {"by": BY[:1]},
        {"by": BY[:, None]},
        {"by": BY.astype(str)},
        {"by": {"other": BY}},
        {"by": {"group": BY, "other": BY}},
    ],
)
def test_a_refused_update_leaves_the_state(axis, change):
    scores = fm.Accumulator(["mse", "msle"], axis=axis, nan_policy="omit")
    saved, messages = scores.update(GRID, GRID + 1, by=BY).to_bytes(), set()
    for hold in (np.asarray, general):
        with pytest.raises((ValueError, TypeError)) as error:
            scores.update(hold(GRID), **{"y_pred": GRID, "by": BY, **change})
        messages.add(str(error.value))
        assert scores.to_bytes() == saved
    assert len(messages) == 1


def test_a_grid_must_suit_the_earlier_chunks_and_the_options():
    with pytest.raises(ValueError, match="shape"):
        fm.Accumulator("mae", axis=0).update(GRID, GRID).update(*[GRID.reshape(4, 2, 3)] * 2)
    with pytest.raises(ValueError, match="all pooled"):
        fm.Accumulator("mae", multioutput="raw_values").update(BY, BY).update(GRID, GRID)
    with pytest.raises(ValueError, match="out of bounds"):
        fm.Accumulator("mae", axis=(0, 1, 2)).update(GRID, GRID).update(BY, BY)


def test_weights_for_each_output_are_not_taken_for_those_of_rows():
    weights = 1 + GRID[:1]
    scores = fm.Accumulator("mae", axis=(0, 1))
    for _ in range(2):
        scores.update(GRID, 0 * GRID, sample_weight=weights)
    expected = np.average(GRID, (0, 1), np.broadcast_to(weights, GRID.shape))
    np.testing.assert_allclose(scores.result()["mae"], expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int16, pl.UInt64])
def test_polars_series(dtype, validated):
    y, p = pl.Series([3, 8, 1], dtype=dtype), pl.Series([4, None, 6], dtype=dtype)
    in_chunks = pl.concat([y[2:], y[:2]], rechunk=False)
    assert fm.mean_absolute_error(y, in_chunks, sample_weight=y) == (3 * 2 + 8 * 5 + 7) / 12
    report = fm.evaluate(y, p, "mae", nan_policy="omit")
    assert (report["mae"], report.n, report.n_omitted, validated) == (3, 2, 1, [])
    with pytest.raises(ValueError, match="row 1"):
        fm.mean_absolute_error(y, p)
