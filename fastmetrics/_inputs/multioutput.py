"""The ``multioutput`` argument: how the scores of several outputs are to be averaged."""

from typing import TypeAlias

import numpy as np

from fastmetrics._backends import backend_of
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.arguments import to_operand
from fastmetrics._recognition import AnyArray, is_array_like
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.grid import KeptAxes

RAW = "raw_values"
UNIFORM = "uniform_average"
BY_VARIANCE = "variance_weighted"

Averaging: TypeAlias = str | Floats


def check_kind(function: str, multioutput: AnyArray, allow_variance: bool) -> None:
    """Refuse a `multioutput` that is neither an allowed name nor an array."""
    names = (RAW, UNIFORM, BY_VARIANCE) if allow_variance else (RAW, UNIFORM)
    if not (multioutput in names if isinstance(multioutput, str) else is_array_like(multioutput)):
        expected = f"one of {', '.join(map(repr, names))} or a weight for each output"
        if isinstance(multioutput, str) and multioutput == BY_VARIANCE:
            expected += f" ({BY_VARIANCE!r} is only for r2 and explained_variance)"
        raise invalid_parameter("multioutput", function, expected, multioutput)


def to_averaging(function: str, multioutput: AnyArray, any_rank: bool = False) -> Averaging:
    """Return a name as it is, or the outputs' weights as finite floats that do not sum to 0.

    The weights must be a vector, unless `any_rank` allows the shape of a grid's kept axes.
    """
    if isinstance(multioutput, str):
        return str(multioutput)
    operand = to_operand(function, "multioutput", multioutput)
    if not operand.shape[0]:
        raise ValueError("There are no weights in multioutput.")
    if len(operand.shape) > 1 and any_rank:
        flat = to_averaging(function, np.asanyarray(multioutput).ravel())
        return np.reshape(flat, operand.shape)
    if len(operand.shape) > 1:
        raise TypeError(f"The weights in multioutput must be 1-D, not {operand.shape}.")
    weights = backend_of(operand).read_whole(operand)[:, 0]
    for flags, what in ((np.isnan(weights), "NaN"), (np.isinf(weights), "infinity")):
        if flags.any():
            raise ValueError(f"Input multioutput contains {what} at index {flags.argmax()}.")
    if weights.sum() == 0:
        raise ZeroDivisionError("Weights sum to zero in multioutput.")
    return weights


def check_outputs(averaging: Averaging, outputs: int, kept: KeptAxes | None = None) -> None:
    """Refuse weights in `multioutput` unless there are several outputs, and one for each."""
    if isinstance(averaging, str):
        return
    if kept and averaging.shape not in (kept.shape, (outputs,)):
        raise ValueError(
            f"The weights in multioutput have shape {averaging.shape}, and the axes that are "
            f"kept have {kept.shape}."
        )
    if outputs == 1:
        raise ValueError(
            "Custom weights are useful only in multi-output cases: y_true has one "
            "output. To weigh rows, use sample_weight."
        )
    if averaging.size != outputs:
        raise ValueError(
            f"There must be equally many custom weights ({averaging.size}) in "
            f"multioutput as outputs ({outputs})."
        )
