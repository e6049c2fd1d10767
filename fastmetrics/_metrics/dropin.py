"""What the functions with scikit-learn's names have in common."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from fastmetrics._core.statistic import Summary
from fastmetrics._driver.passes import Shortcut
from fastmetrics._metrics.metric import Metric
from fastmetrics._metrics.outputs import UNIFORM, check_kind, to_averaging
from fastmetrics._metrics.scoring import score_source, warn
from fastmetrics._sources.arguments import to_chunk
from fastmetrics._sources.arrays import ArraySource

Function = TypeVar("Function", bound=Callable[..., Any])

MultiOutput: TypeAlias = str | ArrayLike
# A float, or for "raw_values" an array. A union would make every caller narrow it.
Score: TypeAlias = Any

# In place of `multioutput`, for a function that takes one output.
ONE_OUTPUT = object()

_PARAMETERS = {
    "y_true": "array-like of shape (n_samples,)\n    The true values.",
    "y_pred": "array-like of shape (n_samples,)\n    The predictions, paired by position.",
    "sample_weight": "array-like of shape (n_samples,), optional\n    A weight for each row.",
    "multioutput": (
        '"uniform_average", "raw_values" or array-like of shape (n_outputs,)\n'
        "    How to combine the scores of the outputs: their mean, an array of them, or\n"
        "    their mean under these weights."
    ),
    "force_finite": (
        "bool, default True\n"
        "    Where y_true is constant, give 1 for a perfect score and otherwise 0, in\n"
        "    place of NaN and -inf."
    ),
    "alpha": "float from 0 to 1, default 0.5\n    The quantile that is predicted.",
    "power": (
        "float, default 0\n"
        "    0 is normal, 1 Poisson and 2 gamma; none lies between 0 and 1. Any but 0\n"
        "    needs y_pred > 0. From 1 it needs y_true >= 0, and from 2 y_true > 0."
    ),
}


def documented(function: Function) -> Function:
    """Put the sections on parameters and result into a docstring, before its examples."""
    if function.__doc__:
        names = inspect.signature(function).parameters
        parameters = "\n".join(f"{name} : {_PARAMETERS[name]}" for name in names)
        returns = "float"
        if "multioutput" in names:
            shapes = "(n_samples,) or (n_samples, n_outputs)"
            parameters = parameters.replace("(n_samples,)\n", f"{shapes}\n")
            returns = 'float, or ndarray of shape (n_outputs,) for "raw_values"'
        sections = f"Parameters\n----------\n{parameters}\n\nReturns\n-------\n{returns}\n\n"
        function.__doc__ = inspect.cleandoc(function.__doc__).replace(
            "Examples\n", f"{sections}Examples\n"
        )
    return function


@lru_cache(maxsize=256)
def _shortcut(metric: Metric, weighted: bool) -> Shortcut | None:
    summaries = [need for need in metric.needs if isinstance(need, Summary)]
    return Shortcut(summaries, weighted) if len(summaries) == len(metric.needs) else None


def _score_short(metric: Metric, y_true: Any, y_pred: Any, weight: Any) -> float:
    """The score of short float64 vectors, or else something that is not finite."""
    weighted = weight is not None
    if Shortcut.fits(y_true, y_pred) and (not weighted or Shortcut.fits(y_true, weight)):
        shortcut = _shortcut(metric, weighted)
        try:
            values = shortcut and shortcut.measure(y_true, y_pred, weight if weighted else y_true)
            if values:
                return float(metric.finish(*values))
        except (ZeroDivisionError, ValueError):  # where arrays would give inf or NaN
            pass
    return math.nan


def score(
    function: str,
    metric: Metric,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    multioutput: Any = ONE_OUTPUT,
) -> Score:
    """Score one metric as scikit-learn's function of that name does."""
    one_output = multioutput is ONE_OUTPUT
    if one_output or (type(multioutput) is str and multioutput == UNIFORM):
        multioutput = UNIFORM
        value = _score_short(metric, y_true, y_pred, sample_weight)
        if math.isfinite(value):
            return value

    check_kind(function, multioutput, allow_variance=metric.variance is not None)
    source = ArraySource(to_chunk(function, y_true, y_pred, sample_weight))
    if one_output and source.outputs > 1:
        raise ValueError(
            f"Multioutput not supported in {function}: y_true has {source.outputs} "
            "columns. fastmetrics.evaluate scores several."
        )
    averaging = to_averaging(function, multioutput, source.outputs)
    scores = score_source({function: metric}, source, averaging)
    if not scores.weight.all():
        raise ZeroDivisionError("Weights sum to zero in sample_weight.")
    warn(scores.caveats, stacklevel=3)
    if any(caveat.too_few_rows for caveat in scores.caveats):
        return math.nan
    return scores.values[function]
