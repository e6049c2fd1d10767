"""Metrics that scikit-learn lacks, beside the libraries that have them, and at their edges."""

import math

import numpy as np
import pytest
import scipy.special

import fastmetrics as fm
from tests.helpers import assert_exact, pair

Y, P = pair(500)


@pytest.mark.parametrize(("name", "delta"), [("huber", 1), ("huber@0.2", 0.2)])
def test_huber_is_scipys(name, delta):
    expected = scipy.special.huber(delta, Y - P).mean()
    assert fm.evaluate(Y, P, name)[name] == pytest.approx(expected, rel=1e-13)


def test_each_log_cosh():
    errors = np.concatenate([10.0 ** np.arange(-140, 301, 10), np.linspace(-45, 45, 721)])
    report = fm.evaluate([errors], [0 * errors], "log_cosh", multioutput="raw_values")
    for error, value in zip(errors, report["log_cosh"], strict=True):
        assert_exact("log_cosh", value, [error], [0])


def test_an_error_on_the_bound_is_within_it():
    report = fm.evaluate([1, 2, 3, 4], [1.5, 1.5, 3, 4.75], ["within@0.5", "within@0"])
    assert dict(report) == {"within@0.5": 0.75, "within@0": 0.25}


@pytest.mark.parametrize("name", ["within", "within@-1", "within@inf", "huber@0", "huber@nan"])
def test_bad_parameters(name):
    with pytest.raises(ValueError, match=r"needs its (tolerance|delta) after an '@'"):
        fm.evaluate(Y, P, name)


@pytest.mark.parametrize(
    ("name", "y", "p", "why"),
    [
        ("nrmse", [-1, 1], [0, 0], "the mean of y_true is 0"),
        ("nrmse", [0.1, 0.2, 0.7, -0.1, -0.2, -0.7], range(6), "the mean of y_true is 0"),
        ("kge", [0.1, 0.2, 0.7, -0.1, -0.2, -0.7], range(6), "the mean of y_true is 0"),
        ("kge", [2, 2], [1, 3], "constant"),
        ("kge", [1, 3], [2, 2], "constant"),
        ("concordance", [0.1, 0.1], [0.1, 0.1], "the same constant"),
    ],
)
def test_a_zero_denominator(name, y, p, why):
    with pytest.warns(RuntimeWarning, match=f"{name} is not finite: .*{why}"):
        assert math.isnan(fm.evaluate(np.array(y), np.array(p), name)[name])


def test_beside_torchmetrics():
    torch = pytest.importorskip("torch")
    theirs = pytest.importorskip("torchmetrics.functional")
    p, y = map(torch.from_numpy, (P, Y))
    report = fm.evaluate(Y, P, ["log_cosh", "nrmse", "bias"])
    assert report["log_cosh"] == pytest.approx(theirs.log_cosh_error(p, y).item(), rel=1e-9)
    normalised = theirs.normalized_root_mean_squared_error(-p, -y, "mean").item()
    assert report["nrmse"] == pytest.approx(-normalised, rel=1e-9)

    # Its variances are those of a sample, which only matters beside a bias.
    unbiased = fm.evaluate(Y, P - report["bias"], "concordance")["concordance"]
    assert unbiased == pytest.approx(theirs.concordance_corrcoef(p - report["bias"], y).item())
    (var_y, cov), (_, var_p) = np.cov(Y, P + 1)
    of_a_sample = 2 * cov / (var_y + var_p + (report["bias"] + 1) ** 2)
    assert theirs.concordance_corrcoef(p + 1, y).item() == pytest.approx(of_a_sample)


MEANS = ["mean_true", "mean_pred"]


def test_the_means_of_uncertain_predictions():
    members = P[:, None] * [0.5, 1, 3]
    of_ensemble = fm.evaluate(Y, fm.Ensemble(members), MEANS)
    assert list(of_ensemble.values()) == pytest.approx([Y.mean(), 1.5 * P.mean()])
    of_quantiles = fm.evaluate(Y, fm.Quantiles(members, [0.1, 0.5, 0.9]), MEANS)
    assert list(of_quantiles.values()) == pytest.approx([Y.mean(), P.mean()])

    no_median = fm.Quantiles(members, [0.1, 0.6, 0.9])
    assert fm.evaluate(Y, no_median, "mean_true")["mean_true"] == pytest.approx(Y.mean())
    with pytest.raises(ValueError, match=r"mean_pred needs the level 0\.5"):
        fm.evaluate(Y, no_median, MEANS)


def test_the_means_of_times_are_counts_of_the_finer_unit():
    y, p = np.array(["1970-01-02", "1970-01-04"], "M8[D]"), np.array([1, 2], "M8[h]")
    assert dict(fm.evaluate(y, p, MEANS)) == {"mean_true": 48, "mean_pred": 1.5}


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_has_no_verdict_and_is_no_scorer(name):
    comparison = fm.compare(Y, {"old": P, "new": P + 5}, name)
    assert "better" not in str(comparison)
    assert "worse" not in str(comparison)
    for scoring in (name, f"neg_{name}"):
        with pytest.raises(ValueError, match="cannot be a scorer"):
            fm.get_scorer(scoring)
