"""The ``multioutput`` argument: how the scores of several outputs become a result."""

from typing import Any, TypeAlias

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.errors import invalid_parameter
from fastmetrics._sources.arguments import to_operand
from fastmetrics._sources.gpu import read_whole
from fastmetrics._sources.recognition import is_array_like

RAW = "raw_values"
UNIFORM = "uniform_average"
BY_VARIANCE = "variance_weighted"

Averaging: TypeAlias = str | Floats


def check_kind(function: str, multioutput: Any, allow_variance: bool) -> None:
    names = (RAW, UNIFORM, BY_VARIANCE) if allow_variance else (RAW, UNIFORM)
    if not (multioutput in names if isinstance(multioutput, str) else is_array_like(multioutput)):
        expected = f"one of {', '.join(map(repr, names))} or a weight for each output"
        if isinstance(multioutput, str) and multioutput == BY_VARIANCE:
            expected += f" ({BY_VARIANCE!r} is only for r2 and explained_variance)"
        raise invalid_parameter("multioutput", function, expected, multioutput)


def to_averaging(function: str, multioutput: Any) -> Averaging:
    """A name as it is, or checked weights."""
    if isinstance(multioutput, str):
        return str(multioutput)
    operand = to_operand(function, "multioutput", multioutput)
    if not operand.shape[0]:
        raise ValueError("There are no weights in multioutput.")
    if len(operand.shape) > 1:
        raise TypeError(f"The weights in multioutput must be 1-D, not {operand.shape}.")
    weights = read_whole(operand)
    for flags, what in ((np.isnan(weights), "NaN"), (np.isinf(weights), "infinity")):
        if flags.any():
            raise ValueError(f"Input multioutput contains {what} at index {flags.argmax()}.")
    if weights.sum() == 0:
        raise ZeroDivisionError("Weights sum to zero in multioutput.")
    return weights


def check_outputs(averaging: Averaging, outputs: int) -> None:
    if isinstance(averaging, str):
        return
    if outputs == 1:
        raise ValueError(
            "Custom weights are useful only in multi-output cases: y_true has one "
            "output. To weigh rows, use sample_weight."
        )
    if len(averaging) != outputs:
        raise ValueError(
            f"There must be equally many custom weights ({len(averaging)}) in "
            f"multioutput as outputs ({outputs})."
        )


def output_weights(averaging: Averaging, variances: Floats | None, empty: Any) -> Floats | None:
    """The weights of the outputs in their average; None if they are equal."""
    if not isinstance(averaging, str):
        return averaging
    if averaging != BY_VARIANCE or variances is None:
        return None
    variances = np.where(empty, 0.0, variances)
    return np.where(variances.any(axis=-1, keepdims=True), variances, 1.0)


def average(scores: Floats, averaging: Averaging, weights: Floats | None) -> float | Floats:
    """Combine the last axis. What is left is a float, or has one score for each group."""
    if isinstance(averaging, str) and averaging == RAW:
        return scores
    if scores.shape[-1] == 1:
        mean = scores[..., 0]
    elif weights is not None:
        mean = _weighted_mean(scores, weights)
    else:
        mean = scores.mean(axis=-1)
    return mean if mean.ndim else float(mean)


def _weighted_mean(scores: Floats, weights: Floats) -> Any:
    weights = weights / np.abs(weights).max(axis=-1, keepdims=True)  # or products overflow
    return (scores * weights).sum(axis=-1) / weights.sum(axis=-1)
