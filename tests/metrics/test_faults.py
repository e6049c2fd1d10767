"""Inputs that metric libraries are known to get wrong."""

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm

TWO_COLUMNS = np.tile(np.float32([[1000.25], [1001.25]]), (100_000, 2))
TWO_PREDICTED = np.tile(np.float32([[1000.75], [1000.25]]), (100_000, 2))

# kind: (function, y_true, y_pred, options, the right value)
FAULTS = {
    "integers wrap": (
        fm.median_absolute_error,
        np.uint8([12, 40, 90]),
        np.uint8([10, 37, 86]),
        {},
        3,
    ),
    "integers wrap the other way": (
        fm.median_absolute_error,
        np.uint8([10, 37, 86]),
        np.uint8([12, 40, 90]),
        {},
        3,
    ),
    "integer squares wrap": (
        fm.mean_squared_error,
        np.uint8([5, 200]),
        np.uint8([45, 100]),
        {},
        5800,
    ),
    "float16 overflows": (
        fm.mean_squared_error,
        np.float16([300, 10]),
        np.float16([0, 10]),
        {},
        45000,
    ),
    "float32 overflows": (
        fm.root_mean_squared_error,
        np.float32([5e19, 0]),
        np.float32([0, 0]),
        {},
        3.535533976787939e19,
    ),
    "one argument narrows another": (
        fm.mean_absolute_error,
        np.int64([2**24 + 1, 2**24 + 5]),
        np.float32([2**24, 2**24 + 4]),
        {},
        1,
    ),
    "float32 sums drift": (fm.r2_score, TWO_COLUMNS, TWO_PREDICTED, {}, -1.5),
    "variance cancels": (
        fm.r2_score,
        1e9 + np.arange(4),
        1e9 + np.array([0.5, 1, 2, 2.5]),
        {},
        0.9,
    ),
    "constant target missed": (fm.r2_score, [0.1] * 3, [0.2, 0.1, 0.1], {}, 0),
    "constant target divides by zero": (fm.d2_tweedie_score, [4, 4, 4], [3, 4, 6], {}, 0),
    "median depends on the weights' scale": (
        fm.median_absolute_error,
        [1, 2, 3, 10, 20, 30],
        [0] * 6,
        {"sample_weight": [0.3] * 6},
        6.5,
    ),
    "logarithms cancel": (
        fm.mean_squared_log_error,
        np.float32([5e6, 8e6]),
        np.float32([5e6 + 1, 8e6 + 1]),
        {},
        2.781248507031888e-14,
    ),
    "deviances cancel": (
        fm.mean_poisson_deviance,
        [1e9, 3e9],
        [1e9 + 1, 3e9 + 2],
        {},
        1.166666666037037e-9,
    ),
    "power near 1": (
        fm.mean_tweedie_deviance,
        np.float32([20, 35, 50]),
        np.float32([21, 34, 52]),
        {"power": 1.0001},
        0.051798021458197875,
    ),
    "column broadcast against a vector": (
        fm.mean_squared_error,
        [[1], [4], [9]],
        [2, 4, 7],
        {},
        5 / 3,
    ),
    "root of a mean, not mean of roots": (
        fm.root_mean_squared_error,
        [1, 1, 1, 7],
        [0] * 4,
        {},
        3.605551275463989,
    ),
    "byte order": (
        fm.mean_absolute_error,
        np.array([1.5, 4], ">f8"),
        np.array([1, 6], ">f4"),
        {},
        1.25,
    ),
    "nullable columns": (
        fm.root_mean_squared_error,
        pd.Series([3, 8], dtype="Int64"),
        pd.Series([4, 1], dtype="Float64"),
        {},
        5,
    ),
    "root taken after averaging outputs": (
        fm.root_mean_squared_error,
        [[1, 9], [1, 9]],
        np.zeros((2, 2)),
        {},
        5,
    ),
    "domain of msle": (fm.mean_squared_log_error, [-0.5, 1], [0, 3], {}, 0.48045301391820144),
    "bias counted as unexplained": (
        fm.explained_variance_score,
        [1, 3, 8],
        [11, 14, 17],
        {},
        12 / 13,
    ),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_the_right_value(kind):
    function, y, p, options, right = FAULTS[kind]
    right = pytest.approx(right, rel=1e-12, abs=0)
    assert function(y, p, **options) == right
    name = function.__name__ + (f"@{options['power']}" if "power" in options else "")
    if not kind.startswith("constant target"):  # where only scikit-learn's functions give 0
        assert fm.evaluate(y, p, name, sample_weight=options.get("sample_weight"))[name] == right


def test_a_mask_is_not_dropped():
    y = np.ma.array([1, -9999, 3], mask=[0, 1, 0])
    with pytest.raises(ValueError, match=r"y_true contains NaN .* row 1\b"):
        fm.mean_absolute_error(y, [2, 5, 5])
    assert fm.evaluate(y, [2, 5, 5], "mae", nan_policy="omit")["mae"] == 1.5


def test_a_maximum_does_not_hide_nan():
    with pytest.raises(ValueError, match="contains NaN"):
        fm.max_error([1, np.nan, 3], [1, 2, 5])


def test_empty_input_is_refused():
    for score in (fm.mean_absolute_error, fm.evaluate):
        with pytest.raises(ValueError, match=r"0 sample\(s\)"):
            score([], [])


def test_segments_are_pooled_and_not_averaged():
    y = np.repeat([1.0, 7.0], [3 * 30_000, 30_000])
    assert fm.root_mean_squared_error(y, np.zeros_like(y)) == 3.605551275463989
