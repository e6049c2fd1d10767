"""The drop-in functions beside scikit-learn's: signatures, results, warnings and errors."""

import inspect
import itertools
import re
import warnings
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics
from sklearn.exceptions import UndefinedMetricWarning

import fastmetrics as fm
from tests.helpers import FUNCTIONS

every_function = pytest.mark.parametrize("name", FUNCTIONS)


def parameters(name, library=sklearn.metrics):
    return inspect.signature(getattr(library, name)).parameters


def outcome(library, name, y, p, options):
    """What a call gives or raises, and the kinds of warning that it emits."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = getattr(library, name)(y, p, **options)
        except Exception as error:
            result = error
    return result, {warning.category for warning in caught}


def assert_same(name, y, p, phrase=None, **options):
    theirs, their_warnings = outcome(sklearn.metrics, name, y, p, options)
    ours, our_warnings = outcome(fm, name, y, p, options)
    context = (name, options, ours, theirs)
    if isinstance(theirs, Exception):
        for kind in (ValueError, TypeError, ZeroDivisionError):
            assert isinstance(ours, kind) == isinstance(theirs, kind), context
        if phrase:
            assert re.search(phrase, str(theirs)), context
            assert re.search(phrase, str(ours)), context
    else:
        assert phrase is None, context
        assert type(ours) is type(theirs), context
        assert np.shape(ours) == np.shape(theirs), context
        assert np.result_type(ours) == np.result_type(theirs), context
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
        assert our_warnings <= their_warnings, context
        if not np.isfinite(ours).all():
            assert our_warnings == their_warnings, context


def combinations(name, **choices):
    choices = {key: values for key, values in choices.items() if key in parameters(name)}
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def test_there_are_seventeen():
    assert len(FUNCTIONS) == 17
    assert set(FUNCTIONS) <= set(fm.__all__)


@every_function
def test_signature(name):
    def outline(library):
        return [(p.name, p.kind, p.default) for p in parameters(name, library).values()]

    assert outline(fm) == outline(sklearn.metrics)


@every_function
@pytest.mark.parametrize("shape", [(2,), (41,), (40, 1), (40, 3), (1, 3), (1,), (3000, 2)])
def test_every_option(name, shape):
    random = np.random.default_rng(0)
    y, p = random.lognormal(size=(2, *shape))
    rows = len(y)
    for options in combinations(
        name,
        sample_weight=[None, random.random(rows), np.arange(1, rows + 1) % 3, [True] * rows],
        multioutput=["uniform_average", "raw_values", "variance_weighted", None, [0.2, -1, 3]],
        force_finite=[True, np.False_],
        alpha=[0, 0.1, 0.5, np.float32(0.75), 1],
        power=[-2.5, -1, 0, 1, 1.5, 2, 3.5],
    ):
        lone_root_weights = name == "root_mean_squared_error" and shape[1:] != (3,)
        if lone_root_weights and isinstance(options["multioutput"], list):
            continue  # scikit-learn skips its own checks there
        if name == "explained_variance_score" and rows == 1 and not options["force_finite"]:
            options["sample_weight"] = None  # it misses a constant under weights
        assert_same(name, y, p, **options)


@pytest.mark.parametrize(
    "name", [n for n in FUNCTIONS if not re.search("median|d2_pin|d2_abs|max_error", n)]
)
def test_negative_weights(name):
    y, p = np.random.default_rng(1).lognormal(size=(2, 30))
    for w in (np.linspace(-0.3, 2, 30), -np.linspace(1, 2, 30)):
        for options in combinations(name, power=[-1, 0, 1, 1.5, 3]):
            assert_same(name, y, p, sample_weight=w, **options)
    assert_same(name, y, p, "Weights sum to zero", sample_weight=[1, -1] * 15)


def test_a_negative_mean_square_has_no_root():
    assert_same("root_mean_squared_error", [0, 0], [5, 1], sample_weight=[-1, 2])


@pytest.mark.parametrize("power", [-1, -2, -0.5])
def test_d2_tweedie_of_negative_targets(power):
    assert_same("d2_tweedie_score", [-5, 1, -2], [1, 2, 1], power=power)
    assert_same("d2_tweedie_score", [-5, 9, -2], [1, 2, 1], power=power)


@pytest.mark.parametrize("name", ["r2_score", "explained_variance_score", "d2_pinball_score"])
def test_constant_targets(name):
    y = np.array([[2.0, 2, 1], [2, 2, 5], [2, 2, 3]])
    p = np.array([[2.0, 2, 2], [2, 3, 4], [2, 2, 3]])
    for columns in ([0], [1], [0, 1], [1, 2], [0, 1, 2]):
        for options in combinations(
            name,
            multioutput=["uniform_average", "raw_values", "variance_weighted"],
            force_finite=[True, False],
        ):
            assert_same(name, y[:, columns], p[:, columns], **options)


def test_one_row_warns_with_their_class_at_the_caller():
    with pytest.warns(UndefinedMetricWarning, match="less than two samples") as caught:
        assert np.isnan(fm.r2_score([1], [2]))
    assert [warning.filename for warning in caught] == [__file__]


GOOD = [1.0, 2.0, 4.0]
BAD_TARGETS = {
    "scalar": (3.0, "must be an array-like"),
    "text": ("abc", "must be an array-like"),
    "none": (None, "must be an array-like"),
    "generator": ((v for v in GOOD), "must be an array-like"),
    "sparse": (scipy.sparse.csr_array(np.ones((3, 1))), "must be an array-like"),
    "0-d": (np.array(3.0), "at least 1 dimension"),
    "matrix": (np.ones((3, 1)).view(np.matrix), r"np\.matrix is not supported"),
    "3-d": (np.ones((3, 1, 1)), "Found array with dim 3"),
    "no columns": (np.ones((3, 0)), r"0 feature\(s\)"),
    "too short": ([1.0, 2.0], r"inconsistent numbers of samples: \[\d, \d\]"),
    "more columns": (np.ones((3, 2)), r"different number of output \(\d!=\d\)"),
    "nan": ([1, np.nan, 2], "contains NaN"),
    "infinity": ([1, -np.inf, 2], "contains infinity"),
    "complex": (np.array([1, 2j, 3]), "Complex data not supported"),
    "ragged": ([[1, 2], [3], [4]], "inhomogeneous"),
}


@every_function
@pytest.mark.parametrize("kind", BAD_TARGETS)
def test_bad_targets(name, kind):
    bad, phrase = BAD_TARGETS[kind]
    assert_same(name, bad, GOOD, phrase)
    assert_same(name, GOOD, bad, phrase)


@every_function
def test_bad_options(name):
    wide = np.arange(1.0, 7).reshape(3, 2)
    cases = {
        "sample_weight": [
            (GOOD, 2.0, "'sample_weight' parameter"),
            (GOOD, [1, 2], r"inconsistent numbers of samples: \[3, 3, 2\]"),
            (GOOD, np.ones((3, 1)), "Sample weights must be 1D array or scalar"),
            (GOOD, [1, np.nan, 1], "Input sample_weight contains NaN"),
            (GOOD, [1, np.inf, 1], "Input sample_weight contains infinity"),
            (GOOD, [0, 0, 0], "at least one non-zero number"),
        ],
        "multioutput": [(wide, bad, "'multioutput' parameter") for bad in ("mean", 2)],
        "alpha": [(GOOD, bad, "'alpha' parameter") for bad in (-0.1, 1.1, np.nan, "a", None)],
        "power": [(GOOD, bad, "'power' parameter") for bad in (0.5, np.inf, np.nan, "a", None)],
        "force_finite": [(GOOD, bad, "'force_finite' parameter") for bad in (1, None, "yes")],
    }
    if name != "root_mean_squared_error":
        cases["multioutput"] += [
            (GOOD, [1], "Custom weights are useful only in multi-output cases"),
            (wide, [1, 2, 3], "equally many custom weights"),
            (wide, [1, -1], "Weights sum to zero"),
            (wide, [1, np.nan], "contains NaN"),
            (wide, [[1], [2]], "."),
        ]
    for option in cases.keys() & parameters(name):
        for y, value, phrase in cases[option]:
            assert_same(name, y, np.add(y, 1), phrase, **{option: value})
    assert_same(name, [], [], r"0 sample\(s\)")
    if "multioutput" not in parameters(name):
        assert_same(name, wide, wide, r"Multioutput not supported in (max_error|\w+_tweedie_)")


@pytest.mark.parametrize(
    ("name", "options", "y", "p", "phrase"),
    [
        (
            "mean_squared_log_error",
            {},
            -1,
            1,
            "^Mean Squared Logarithmic Error cannot be used when targets contain "
            "values less than or equal to -1.",
        ),
        ("root_mean_squared_log_error", {}, 1, -2, "^Root Mean Squared Logarithmic Error cannot"),
        (
            "mean_tweedie_deviance",
            {"power": -1},
            1,
            0,
            "power=-1 can only be used on strictly positive y_pred.",
        ),
        (
            "mean_poisson_deviance",
            {},
            -1,
            1,
            "power=1 can only be used on non-negative y and strictly positive y_pred.",
        ),
        ("d2_tweedie_score", {"power": 1.5}, 1, 0, "power=1.5 can only be used on non-negative y"),
        ("mean_gamma_deviance", {}, 0, 1, "can only be used on strictly positive y and y_pred."),
        (
            "d2_tweedie_score",
            {"power": 3},
            1,
            -1,
            "can only be used on strictly positive y and y_pred.",
        ),
    ],
)
def test_domains_hold_for_rows_without_weight_too(name, options, y, p, phrase):
    y, p = np.array([1.0, 2, y]), np.array([2.0, 2, p])
    assert_same(name, y, p, phrase, **options)
    assert_same(name, y, p, phrase, sample_weight=np.array([1.0, 1, 0]), **options)


@every_function
@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        lambda values: [str(value) for value in values],
        lambda values: np.array(values, dtype="U"),
        lambda values: np.array(values, dtype="S"),
        lambda values: np.array(values, dtype=object),
        lambda values: [Decimal(value) for value in values],
        lambda values: np.array(values, dtype="m8[s]"),
        lambda values: range(values[0], values[-1] + 1, values[1] - values[0]),
    ],
)
def test_what_most_of_theirs_accept_all_of_ours_do(name, convert):
    y, p = [1, 3, 5], [2, 3, 4]
    assert getattr(fm, name)(convert(y), convert(p)) == getattr(fm, name)(y, p)


def test_output_weights_of_rmse_are_checked():
    with pytest.raises(ValueError, match="only in multi-output cases"):
        fm.root_mean_squared_error(GOOD, GOOD, multioutput=[1])


@every_function
@pytest.mark.parametrize("rows", [2, 100, 5000, 2**16])
def test_the_shortcut_for_short_vectors_gives_the_same_bits(name, rows, passes):
    y, p, w = np.random.default_rng(2).lognormal(size=(3, rows))
    function = getattr(fm, name)
    for options in combinations(name, sample_weight=[None, w], power=[1.5]):
        passes.clear()
        short = function(y, p, **options)
        assert bool(passes) == bool(re.search("d2_pin|d2_abs", name))
        assert short == function(np.ma.array(y), p, **options)
        assert passes
