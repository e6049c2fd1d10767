"""Where a score does not exist or does not fit float64, and where scikit-learn differs."""

import math

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import fastmetrics as fm
from tests.helpers import METRICS, assert_exact

Y, P = np.array([1.0, 2, 4, 7]), np.array([1.5, 2, 3, 9])
ENTRIES = {
    "evaluate": lambda y, p, name, **options: fm.evaluate(y, p, name, **options)[name],
    "stream": lambda y, p, name, **options: (
        fm.Accumulator(name).update(y, p, **options).result()[name]
    ),
    "groups": lambda y, p, name, **options: fm.evaluate(
        y, p, name, by=[0] * len(y), **options
    ).overall[name],
}


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-158, 1e-120, 1e120, 1e170, 1.5e307])
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.filterwarnings("ignore:.*(overflowed|not finite)")
def test_any_magnitude_is_scored_rightly_or_is_refused(scale, entry):
    """A mean may also be rounded to 0 or to infinity, and RMSLE has an absolute floor."""
    for name in METRICS:
        try:
            got = ENTRIES[entry](Y * scale, P * scale, name)
        except ValueError as error:
            assert "too large or too small for float64" in str(error), name  # noqa: PT017
            assert name.startswith("d2_tweedie") or not 1e-140 < scale < 1e140, name
            continue
        if name in ("mean_true", "mean_pred") and scale > 1e307:
            assert got == np.inf  # as their sum is
        elif not (
            got < (1e-150 if name == "rmsle" else 1e-300)
            and got >= 0
            and scale < 1
            and name in MEANS
        ):
            assert_exact(name, got, Y * scale, P * scale)


MEANS = ["mse", "msle", "rmsle", "huber@1.5", "log_cosh", "tweedie@-1"]


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize(
    "function", [fm.r2_score, fm.explained_variance_score, fm.root_mean_squared_error]
)
def test_the_functions_refuse_squares_beyond_float64(function, scale):
    for y, p in ((Y, P), (np.c_[Y, Y], np.c_[P, P]), (np.resize(Y, 99_999), np.resize(P, 99_999))):
        with pytest.raises(ValueError, match="too large or too small for float64"):
            function(y * scale, p * scale)


def test_what_is_in_range_is_still_scored():
    assert fm.evaluate([1.5e308], [0.5e308], "smape")["smape"] == 1
    assert fm.evaluate([1.5e308], [-1.5e308], "smape")["smape"] == 2
    assert fm.r2_score([0, 1, 0], [1e-200, 1, 0]) == 1
    with pytest.warns(RuntimeWarning, match="rmse has no score"):
        report = fm.evaluate(Y * 1e170, P * 1e170)
    assert (math.isnan(report["rmse"]), report["mae"]) == (True, pytest.approx(0.875e170))
    with pytest.raises(ValueError, match="too small for float64"):
        fm.mean_absolute_error(Y, P, sample_weight=[5e-324] * 4)
    with pytest.raises(ValueError, match="rmsse has no score"):
        fm.evaluate([1], [0], "rmsse", history=fm.History([0, 1e-170]))


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    "name", ["r2", "explained_variance", "d2_absolute_error", "d2_tweedie@1", "d2_tweedie@0"]
)
def test_a_constant_target_with_some_error_has_no_score(entry, name):
    y = np.full(3, 2.0)
    assert ENTRIES[entry](y, y, name) == 1
    for p in (y + 1, np.array([2.0, 2, 5])):
        with pytest.warns(RuntimeWarning, match="y_true is constant"):
            assert math.isnan(ENTRIES[entry](y, p, name))


def test_a_constant_output_that_has_no_weight_spoils_nothing():
    y, p = np.c_[Y, 0 * Y], np.c_[P, P]
    for multioutput in ("variance_weighted", [1, 0]):
        assert fm.evaluate(y, p, "r2", multioutput=multioutput)["r2"] == fm.r2_score(Y, P)


@pytest.mark.parametrize("entry", ENTRIES)
def test_mape_where_the_truth_is_zero(entry):
    score, y = ENTRIES[entry], np.array([0.0, 2])
    with pytest.warns(RuntimeWarning, match="y_true is 0 in a row that has an error"):
        assert math.isnan(score(y, y + 1, "mape"))
    assert score(y, y * 2, "mape") == 0.5
    assert score(y, y + 1, "mape", sample_weight=np.array([0.0, 1])) == 0.5
    assert score(y * 1e-30, y * 2e-30, "mape") == 0.5


def test_scikit_learns_names_keep_its_conventions():
    X, y = [[0], [1]], [0, 0]
    model, huge = DummyRegressor().fit(X, [1, 1]), 2.0**52
    assert (fm.r2_score(y, [1, 1]), fm.mean_absolute_percentage_error(y, [1, 1])) == (0, huge)
    names = ["r2", "neg_mean_absolute_percentage_error", "d2_absolute_error_score"]
    assert [fm.get_scorer(name)(model, X, y) for name in names] == [0, -huge, 0]
    with pytest.warns(RuntimeWarning, match="mape is not finite"):
        scores = fm.multi_scorer([*names, "neg_mape"])(model, X, y)
    np.testing.assert_equal(list(scores.values()), [0, -huge, 0, math.nan])


@pytest.mark.parametrize("rows", [7, 1000, 300_001])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_median_pinball_loss_is_exactly_half_the_mae(rows, dtype):
    y, p, w = np.random.default_rng(rows).lognormal(size=(3, rows)).astype(dtype)
    for weight in (None, w):
        mae = fm.mean_absolute_error(y, p, sample_weight=weight)
        assert mae == 2 * fm.mean_pinball_loss(y, p, sample_weight=weight)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_pinball_metric_scores_its_own_level(level):
    name, values = f"d2_pinball@{level}", {0.1: P - 1, 0.9: P + 2}
    expected = pytest.approx(fm.d2_pinball_score(Y, values[level], alpha=level))
    for forecast in (fm.Quantiles(values), fm.Quantiles(values | {0.5: P})):
        assert [score(Y, forecast, name) for score in ENTRIES.values()] == [expected] * 3
        assert fm.compare(Y, {"q": forecast, "p": P}, name)["q"][name].value == expected
    with pytest.raises(ValueError, match=r"needs the level 0\.7"):
        fm.evaluate(Y, forecast, "d2_pinball@0.7")
    for metric in (name, f"pinball@{level}", "pinball"):
        with pytest.raises(ValueError, match="Take that quantile of the members"):
            fm.evaluate(Y, fm.Ensemble(np.c_[P, Y]), metric)


@pytest.mark.parametrize("multioutput", ["raw_values", "variance_weighted", [1, 2, 3]])
def test_outputs_of_three_axes_need_an_axis(multioutput):
    y = np.arange(8 * 24 * 3.0).reshape(8, 24, 3)
    with pytest.raises(ValueError, match="as in axis=0"):
        fm.evaluate(y, y + 1, "r2", multioutput=multioutput)
    with pytest.raises(ValueError, match="as in axis=0"):
        fm.Accumulator("r2", multioutput=multioutput).update(y, y + 1)
    assert np.all(fm.evaluate(y, y, "r2", multioutput=multioutput, axis=(0, 1))["r2"] == 1)


@pytest.mark.filterwarnings("ignore:.*no rows")
def test_each_cell_of_a_table_has_its_own_counts():
    y = np.array([[1, 1, np.nan], [1, np.nan, np.nan], [1, 1, np.nan]])
    for options in ({"axis": 0}, {"multioutput": "raw_values"}):
        report = fm.evaluate(y, 0 * y, "mae", nan_policy="omit", **options)
        assert report.to_pandas()[["n", "n_omitted"]].T.values.tolist() == [[3, 2, 0], [0, 1, 3]]
    report = fm.evaluate(y, 0 * y, "mae", axis=0, by=[*"aab"], nan_policy="omit")
    assert report.to_arrow()["n_omitted"].to_pylist() == [0, 1, 2, 0, 0, 1]
    assert repr(report).splitlines()[-1].split() == ["(overall)", "2", "0", "3", "nan"]
