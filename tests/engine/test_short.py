"""The shortcut for short batches gives what the general path gives, or leaves the job to it."""

import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from tests.helpers import METRICS, SEARCHES, pair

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
