"""The promised accuracy, on data that breaks textbook formulas."""

import math
from fractions import Fraction

import numpy as np
import pytest

import fastmetrics as fm
from tests.helpers import ANY_SIGN, METRICS, assert_exact

ROWS = 150


def scaled(scale):
    def make(random):
        y = random.lognormal(size=ROWS)
        return scale * y, scale * y * random.lognormal(sigma=0.3, size=ROWS)

    return make


def close(gap):
    def make(random):
        y = random.lognormal(size=ROWS)
        return y, y * (1 + gap * random.normal(size=ROWS))

    return make


def offset(random):
    y = 1e9 + 1e-3 * random.normal(size=ROWS)
    return y, y + 1e-4 * random.normal(size=ROWS)


def outlier_first(random):
    y, p = scaled(1)(random)
    y[0] = 1e12
    return y, p


def last_bit(random):
    steps = random.integers(0, 2, size=(2, ROWS))
    return 0.1 + steps * math.ulp(0.1)


def single_precision(random):
    y = random.normal(1000, 10, size=ROWS)
    return y.astype("f4"), (y + random.normal(0, 3, size=ROWS)).astype("f4")


DATA = {
    "ordinary": scaled(1),
    "small": scaled(1e-90),
    "large": scaled(1e90),
    **{f"within {gap}": close(gap) for gap in (1e-2, 1e-3, 1e-6, 1e-13)},
    "offset": offset,
    "outlier first": outlier_first,
    "last bit": last_bit,
    "float32": single_precision,
    "many magnitudes": lambda random: 10 ** random.uniform(-30, 30, size=(2, ROWS)),
    "biased": lambda random: random.random((2, ROWS)) + np.array([[1], [1e8]]),
    "ties": lambda random: random.integers(1, 5, size=(2, ROWS)),
}

WEIGHTS = {
    "none": lambda random: None,
    "uneven": lambda random: random.random(ROWS) * (random.random(ROWS) < 0.8),
    "wild": lambda random: np.append(1e-25, 10 ** random.uniform(-20, 20, size=ROWS - 1)),
}


def check(metrics, y, p, w=None):
    for metric, value in fm.evaluate(y, p, metrics, sample_weight=w).items():
        assert_exact(metric, value, y, p, w)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("data", DATA)
def test_every_metric(data, weights):
    random = np.random.default_rng(0)
    y, p = DATA[data](random)
    w = WEIGHTS[weights](random)
    if data == "large" and weights == "wild":
        w /= w.max()
    check(METRICS, y, p, w)


@pytest.mark.parametrize("scale", [1e-140, 1e140])
@pytest.mark.parametrize("weights", ["none", "uneven"])
def test_the_extreme_magnitudes(scale, weights):
    random = np.random.default_rng(1)
    y, p = scaled(scale)(random)
    w = WEIGHTS[weights](random)
    cubic = ("tweedie@-1", "d2_tweedie@-1")  # their terms do not fit float64 here
    check([metric for metric in METRICS if metric not in cubic], y, p, w)
    signs = random.choice([-1, 1], size=(2, ROWS))
    check(ANY_SIGN, signs[0] * y, signs[1] * p, w)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("data", ["ordinary", "offset", "outlier first", "last bit"])
def test_many_segments(data, weights, order):
    """Rows are repeated, so that the oracle can count each once with a larger weight."""
    random = np.random.default_rng(2)
    y, p = DATA[data](random)
    w = WEIGHTS[weights](random)
    rows = np.append(0, random.integers(1, ROWS, size=600_000))
    if order == "sorted":
        rows = rows[np.argsort(y[rows])]
    report = fm.evaluate(y[rows], p[rows], METRICS, sample_weight=None if w is None else w[rows])
    counts = np.bincount(rows, minlength=ROWS).tolist()
    pooled = counts if w is None else [c * Fraction(v) for c, v in zip(counts, w, strict=True)]
    for metric, value in report.items():
        assert_exact(metric, value, y, p, pooled)


POWERS = [-3, -0.5, -1e-9, 1, 1 + 1e-12, 1.0001, 1.4999, 1.5, 1.5001, 2 - 1e-12]
POWERS += [2, 2 + 1e-9, 2.5, 3, 4, 9]


@pytest.mark.parametrize("power", POWERS)
def test_each_unit_deviance(power):
    """One row at a time, so that no large term hides the error of a small one."""
    metric, checked = f"tweedie@{power}", 0
    logs = np.concatenate([10.0 ** np.arange(-15, 2.9, 0.37), [1e-3, 0.999e-3]])
    ratios = [*np.exp(logs), *np.exp(-logs), *([0] if power < 2 else []), *([-2] * (power < 0))]
    for p in (1e-140, 1e-20, 0.7, 3e30, 1e140):
        for y in (p * float(ratio) for ratio in ratios):
            sizes = [math.log10(abs(v)) for v in (y, p) if v]
            largest = max(sizes[0] + (1 - power) * sizes[-1], *((2 - power) * s for s in sizes))
            if (y or power < 2) and max(map(abs, sizes)) <= 140 and -250 < largest < 290:
                assert_exact(metric, fm.evaluate([y], [p], metric)[metric], [y], [p])
                checked += 1
    assert checked > 100


def test_each_squared_log_error():
    values = [-1 + 2e-16, -0.999, -0.5, -1e-9, 0, 1e-140, 0.2, 0.41, 0.5, 1, 2, 1e15, 1.7e308]
    values += [math.nextafter(value, 9) for value in values if abs(value) > 1e-100]
    for y in values:
        for p in values:
            assert_exact("msle", fm.mean_squared_log_error([y], [p]), [y], [p])


def test_subnormal_predictions_have_the_right_logarithm():
    check(["poisson"], [3, 0], [1e-320, 5e-324])


@pytest.mark.parametrize("power", [1.2, 1.5, 1.8])
@pytest.mark.parametrize("tiny", [1e-310, 5e-324])
def test_a_zero_may_be_predicted_as_a_subnormal(power, tiny):
    """An exponential link gives such predictions."""
    check([f"tweedie@{power}"], [0], [tiny])
    check([f"tweedie@{power}", f"d2_tweedie@{power}"], [0, 1], [tiny, 2])


@pytest.mark.parametrize("power", [1, 1.5, -1])
def test_d2_tweedie_over_a_run_of_zeros(power):
    y, p, counts = np.array([0, 1e-9, 3e-9]), np.array([1e-10, 2e-9, 2e-9]), [140_000, 3, 70_000]
    got = fm.d2_tweedie_score(y.repeat(counts), p.repeat(counts), power=power)
    assert_exact(f"d2_tweedie@{power}", got, y, p, counts)


@pytest.mark.parametrize("rows", [3, 200_001])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_target_is_detected_exactly(rows, weighted):
    y, w = np.full(rows, 0.1), None
    if weighted:
        w = np.random.default_rng(3).random(rows)
        y[: rows // 2], w[: rows // 2] = 7, 0
    p = y.copy()
    metrics = [m for m in METRICS if m.startswith(("r2", "explained", "d2"))]
    assert set(fm.evaluate(y, p, metrics, sample_weight=w).values()) == {1}
    p[-1] = 0.2
    with pytest.warns(RuntimeWarning, match="y_true is constant"):
        assert np.isnan([*fm.evaluate(y, p, metrics, sample_weight=w).values()]).all()
    assert fm.r2_score(y, p, sample_weight=w) == 0
    assert fm.d2_tweedie_score(y, p, sample_weight=w, power=1.5) == 0


@pytest.mark.parametrize("power", [-1, -1.5, -2])
def test_a_constant_negative_target(power):
    assert fm.d2_tweedie_score([-1, -1], [1, 1], power=power) == 0


def test_negative_weights_that_cancel_within_a_segment():
    y, p = np.array([1.0, 4, 2, 9]), np.array([2.0, 3, 2.5, 7])
    w, counts = np.array([1.0, -1, 3, 1]), [2**16, 2**16, 5000, 70_000]
    rows = np.concatenate([np.tile([0, 1], 2**16), np.repeat([2, 3], counts[2:])])
    metrics = ["mse", "r2", "explained_variance", "pearson", "d2_tweedie@1", "d2_tweedie@3"]
    for metric, value in fm.evaluate(y[rows], p[rows], metrics, sample_weight=w[rows]).items():
        assert_exact(metric, value, y, p, (w * counts).tolist())


@pytest.mark.parametrize(("dtype", "outputs"), [("f4", 1), ("f4", 3), ("f8", 4)])
def test_large_arrays_that_are_read_as_stored(dtype, outputs):
    random = np.random.default_rng(4)
    y, p = (each.astype(dtype) for each in single_precision(random))
    rows = random.integers(0, ROWS, size=(2**20 + 5, outputs))
    metrics = ["mse", "mae", "r2", "explained_variance", "pearson"]
    truths = y[rows]
    for omitted in (0, 1):
        truths[len(rows) - omitted :] = np.nan
        report = fm.evaluate(truths, p[rows], metrics, multioutput="raw_values", nan_policy="omit")
        counts = np.bincount(rows[: len(rows) - omitted, -1]).tolist()
        for metric in metrics:
            assert_exact(metric, report[metric][-1], y, p, counts)
    with pytest.raises(ValueError, match=f"y_true contains NaN .* row {len(rows) - 1}"):
        fm.r2_score(truths, p[rows])


def test_overflow_is_reported_and_is_not_called_infinite_input():
    with pytest.warns(RuntimeWarning, match="overflowed float64"):
        assert fm.mean_squared_error([1e200, 0], [0, 0]) == math.inf
    with pytest.raises(ValueError, match="r2_score"):
        fm.r2_score(np.array([1e200, -1e200, 0]), np.array([1e200, -1e200, 1]))
    with pytest.raises(ValueError, match="too large or too small for float64"):
        fm.r2_score([0.1, 0.2, 0.4], [0.1, 0.2, 0.3], sample_weight=[1e308] * 3)
    assert fm.mean_absolute_error([1e200, 0], [0, 0]) == 5e199
    assert fm.median_absolute_error([1.7e308, 1, 3], [-1.7e308, 0, 0]) == 3
