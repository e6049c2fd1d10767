"""Every metric from its definition, in exact or 150-digit arithmetic. Slow and plain."""

import math
import operator

import gmpy2
import numpy as np
from gmpy2 import log, log1p, mpfr, mpq

# GMP's fractions and MPFR's reals, since Python's own would be most of the tests' time.
DIGITS_150 = {"precision": 500, "trap_invalid": True, "trap_divzero": True}

# One spelling of each kernel and each branch of it.
METRICS = [
    *["rmse", "mae", "medae", "msle", "r2", "explained_variance"],
    *["mse", "rmsle", "mape", "max_error", "poisson", "gamma", "d2_absolute_error"],
    *["pinball@0.9", "d2_pinball@0.3", "quantile_ae@0.9", "bias", "wape", "smape", "pearson"],
    *["tweedie@-1", "tweedie@1.3", "tweedie@1.8", "tweedie@3"],
    *["d2_tweedie@-1", "d2_tweedie@0", "d2_tweedie@1", "d2_tweedie@1.5", "d2_tweedie@2"],
    "d2_tweedie@1.3",
    *["huber@1.5", "log_cosh", "within@0.5", "nrmse", "concordance", "kge"],
    *["mean_true", "mean_pred", "nse"],
]
ANY_SIGN = [m for m in METRICS if not any(s in m for s in ("msle", "poisson", "gamma", "tweedie"))]


def mean(values, w):
    return sum(value * weight for value, weight in zip(values, w, strict=True)) / sum(w)


def covariance(a, b, w):
    mean_a, mean_b = mean(a, w), mean(b, w)
    return mean([(u - mean_a) * (v - mean_b) for u, v in zip(a, b, strict=True)], w)


def quantile(values, w, level):
    weights = {}
    for value, weight in zip(values, w, strict=True):
        if weight:
            weights[value] = weights.get(value, 0) + weight
    order, total, passed = sorted(weights), sum(w), 0
    if level in (0, 1):
        return order[-int(level)]
    target, tie = mpq(level * float(total)), 4 * mpq(2) ** -52 * total
    for value, following in zip(order, [*order[1:], order[-1]], strict=True):
        passed += weights[value]
        if passed >= target - tie:
            return value if passed > target + tie else (value + following) / 2
    raise AssertionError


def deviance(y, p, power):
    if y == p:
        return mpfr(0)
    y, p, power = mpfr(y), mpfr(p), mpfr(power)
    if power == 1:
        return 2 * ((y * log(y / p) if y else 0) - y + p)
    if power == 2:
        return 2 * (log(p / y) + y / p - 1)
    a, b = 2 - power, 1 - power
    return 2 * ((y**a / (a * b) if y > 0 else 0) - y * p**b / b + p**a / a)


def pinball(errors, w, alpha):
    return mean([e * (mpq(alpha) if e >= 0 else mpq(alpha) - 1) for e in errors], w)


def log_cosh(x):
    return x - log(mpfr(2)) if x > 1e4 else log1p(2 * gmpy2.sinh(x / 2) ** 2)


def cancellation(y_true, weights):
    """The standard deviation of the truth, in multiples of its mean."""
    y = [mpq(float(value)) for value in y_true]
    w = [mpq(1)] * len(y) if weights is None else [mpq(v) for v in np.asarray(weights).tolist()]
    return float(gmpy2.sqrt(mpfr(covariance(y, y, w))) / abs(mean(y, w))) if mean(y, w) else 0


def explained(loss, baseline, errors=None):
    perfect = not (loss if errors is None else any(errors))
    return 1 - loss / baseline if baseline else 1 if perfect else math.nan


def exact(metric, y_true, y_pred, weights=None):
    """A metric of one output. The inputs and their difference are as rounded to float64."""
    with gmpy2.context(**DIGITS_150):
        value = definition(metric, y_true, y_pred, weights)
        return value if value is math.nan else float(mpfr(value))


def definition(metric, y_true, y_pred, weights):
    name, _, text = metric.partition("@")
    parameter = float(text) if text else {"poisson": 1, "gamma": 2, "huber": 1}.get(name, 0.5)
    y = [mpq(float(value)) for value in y_true]
    p = [mpq(float(value)) for value in y_pred]
    w = [mpq(1)] * len(y) if weights is None else [mpq(v) for v in np.asarray(weights).tolist()]
    pairs = list(zip(y, p, strict=True))
    e = [mpq(float(a - b)) for a, b in pairs]
    size = [abs(value) for value in e]

    match name:
        case "mae":
            value = mean(size, w)
        case "mse":
            value = mean([v * v for v in e], w)
        case "msle":
            value = mean([(log1p(mpfr(a)) - log1p(mpfr(b))) ** 2 for a, b in pairs], w)
        case "rmse" | "rmsle":
            value = math.sqrt(exact(name[1:], y_true, y_pred, weights))
        case "medae" | "quantile_ae":
            value = quantile(size, w, parameter)
        case "max_error":
            value = max(v for v, weight in zip(size, w, strict=True) if weight)
        case "mape":
            counted = [(a, b, weight) for (a, b), weight in zip(pairs, w, strict=True) if weight]
            value = math.nan
            if all(a or not b for a, b, _ in counted):
                value = sum(mpfr(k * abs(a - b) / (abs(a) or 1)) for a, b, k in counted) / sum(w)
        case "smape":
            value = mean([mpfr(2 * abs(a - b) / (abs(a) + abs(b) or 1)) for a, b in pairs], w)
        case "wape":
            scale = mean([abs(v) for v in y], w)
            value = mean(size, w) / scale if scale else math.nan
        case "bias":
            value = -mean(e, w)
        case "mean_true":
            value = mean(y, w)
        case "mean_pred":
            value = mean(p, w)
        case "r2" | "nse":
            value = explained(mean([v * v for v in e], w), covariance(y, y, w))
        case "explained_variance":
            value = explained(covariance(e, e, w), covariance(y, y, w), map(operator.mul, e, w))
        case "pearson":
            scale = gmpy2.sqrt(mpfr(covariance(y, y, w) * covariance(p, p, w)))
            value = mpfr(covariance(y, p, w)) / scale if scale else math.nan
        case "huber":
            d = mpq(parameter)
            value = mean([v * v / 2 if v <= d else d * (v - d / 2) for v in size], w)
        case "log_cosh":
            value = mean([log_cosh(mpfr(v)) for v in size], w)
        case "within":
            value = mean([mpq(int(v <= parameter)) for v in size], w)
        case "nrmse":
            scale = abs(mean(y, w))
            value = gmpy2.sqrt(mpfr(mean([v * v for v in e], w))) / scale if scale else math.nan
        case "concordance":
            scale = covariance(y, y, w) + covariance(p, p, w) + (mean(y, w) - mean(p, w)) ** 2
            value = 2 * covariance(y, p, w) / scale if scale else math.nan
        case "kge":
            value = math.nan
            if mean(y, w) and covariance(y, y, w) and covariance(p, p, w):
                r = definition("pearson", y_true, y_pred, weights)
                spread = gmpy2.sqrt(mpfr(covariance(p, p, w) / covariance(y, y, w)))
                gaps = r - 1, spread - 1, mean(p, w) / mean(y, w) - 1
                value = 1 - gmpy2.sqrt(sum(gap**2 for gap in gaps))
        case "pinball":
            value = pinball(e, w, parameter)
        case "d2_pinball" | "d2_absolute_error":
            best = quantile(y, w, parameter)
            baseline = pinball([v - best for v in y], w, parameter)
            value = explained(pinball(e, w, parameter), baseline)
        case "tweedie" | "poisson" | "gamma":
            value = mean([deviance(a, b, parameter) for a, b in pairs], w)
        case "d2_tweedie" if parameter == 0:
            value = exact("r2", y_true, y_pred, weights)
        case "d2_tweedie":
            centre = mean(y, w)
            baseline = mean([deviance(v, centre, parameter) for v in y], w) if centre else 0
            value = explained(mean([deviance(a, b, parameter) for a, b in pairs], w), baseline)
    return value


def assert_exact(metric, got, y_true, y_pred, weights=None):
    """Hold a result to the accuracy that the documentation promises."""
    want = exact(metric, y_true, y_pred, weights)
    name = metric.partition("@")[0]
    scale = abs(want)
    if name == "bias":
        scale = exact("mae", y_true, y_pred, weights)
    elif name in ("mean_true", "mean_pred"):
        scale = exact(name, np.abs(y_true), np.abs(y_pred), weights)
    elif name.startswith(
        ("r2", "nse", "explained_variance", "pearson", "concordance", "kge", "d2")
    ):
        scale = max(scale, 1)
    if name in ("nrmse", "kge"):
        lost = cancellation(y_true, weights)
        if lost > 5e13 and math.isnan(got):
            return
        scale *= max(lost, 1)
    tolerance = 1e-12
    if name in ("poisson", "gamma", "tweedie", "d2_tweedie"):
        tolerance = 1e-9
    elif name in ("medae", "quantile_ae", "max_error"):
        tolerance = 0
    both_nan = math.isnan(want) and math.isnan(got)
    assert both_nan or got == want or abs(got - want) <= tolerance * scale, (metric, got, want)
