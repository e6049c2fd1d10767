"""Checks of the kinds and shapes of truth, predictions, weights and `multioutput`.

The first three make a `Chunk`, whose values are checked later, in the pass that scores them.
Messages keep the phrases that programs written for scikit-learn match.
"""

import contextlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fastmetrics._backends import backend_of
from fastmetrics._cpu.loaders import can_load
from fastmetrics._cuda.arrays import check_same_device
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.containers import as_operand
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._jit import guard
from fastmetrics._recognition import AnyArray, is_array_like
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Chunk, KeptAxes, Operand, Piece


def to_operand(function: str, name: str, data: AnyArray) -> Operand:
    """Return a view of one argument. Refuse anything but an array with at least one axis."""
    if type(data) is np.ndarray and data.ndim and can_load(data.dtype):
        return Operand(name, data.shape, [Piece(data)])
    if not is_array_like(data):
        is_uncertain = name == "y_pred" and isinstance(data, Uncertain)
        advice = "; fastmetrics.evaluate takes this" if is_uncertain else ""
        raise invalid_parameter(name, function, f"an array-like{advice}", data)
    operand = as_operand(name, data)
    if not operand.shape:
        raise TypeError(
            f"Input {name} should have at least 1 dimension, but NumPy reads this "
            f"{type(data).__name__} as a single value. Pass a list or an array."
        )
    return operand


def inconsistent_lengths(lengths: list[int], names: Sequence[str]) -> ValueError:
    """Return scikit-learn's error for arguments that have different numbers of rows."""
    return ValueError(
        "Found input variables with inconsistent numbers of samples: "
        f"{lengths} ({', '.join(names[: len(lengths)])})."
    )


def to_chunk(
    function: str,
    y_true: AnyArray,
    y_pred: AnyArray,
    sample_weight: AnyArray,
    omit_missing: bool = False,
    may_be_empty: bool = False,
    axes: Axes | None = None,
) -> Chunk:
    """Check the truth, a prediction and any weights, and return them as one chunk of views.

    Without `axes`, arrays of more than two axes are refused.
    """
    scored = [to_operand(function, "y_true", y_true), to_operand(function, "y_pred", y_pred)]
    return chunk_of_operands(function, scored, sample_weight, omit_missing, may_be_empty, axes)


def chunk_of_operands(
    function: str,
    scored: list[Operand],
    sample_weight: AnyArray,
    omit_missing: bool,
    may_be_empty: bool,
    axes: Axes | None,
) -> Chunk:
    """Check that operands and weights fit each other, and lay them out as rows by outputs.

    `scored` has the truth and then the prediction, or the truth alone for a chunk with none yet.
    """
    weight = None if sample_weight is None else to_operand(function, "sample_weight", sample_weight)
    operands = [*scored, weight] if weight else scored
    shapes, grid = [operand.shape for operand in scored], None
    if axes and (axes.are_given or max(map(len, shapes)) > 2):
        grid = axes.grid(shapes, may_be_empty)
    else:
        _check_rows(operands, scored, may_be_empty)
    if any(operand.on_gpu for operand in operands):
        check_same_device(operands)
    scored = in_one_unit(scored)
    if axes and grid:
        with guard.importing():
            from fastmetrics._inputs import flattening
        grid, scored, weight = flattening.flatten_all(grid, scored, weight, axes.order)
    truth, *predictions = scored
    span, outputs = range(truth.shape[0]), range(truth.outputs)
    return Chunk(truth, tuple(predictions), weight, span, outputs, omit_missing, grid=grid)


def _check_rows(operands: list[Operand], scored: list[Operand], may_be_empty: bool) -> None:
    """Refuse shapes that scikit-learn would. `operands` are the `scored` ones and any weights."""
    lengths = [operand.shape[0] for operand in operands]
    if len(set(lengths)) > 1:
        raise inconsistent_lengths(lengths, [operand.name for operand in operands])
    for operand in scored:
        name, shape = operand.name, operand.shape
        if len(shape) > 2:
            raise ValueError(
                f"Found array with dim {len(shape)}: {name} has shape {shape}. "
                "Reshape it to (rows,) or (rows, outputs). fastmetrics.evaluate takes any axes."
            )
        if 0 in shape and (shape[0] or not may_be_empty):
            what = "feature(s)" if shape[0] else "sample(s)"
            raise ValueError(
                f"Found array with 0 {what}: {name} has shape {shape}, so there is nothing to "
                "score."
            )
    if len(operands) > len(scored) and len(operands[-1].shape) > 1:
        raise ValueError(
            "Sample weights must be 1D array or scalar: sample_weight has shape "
            f"{operands[-1].shape}. Pass one weight for each row."
        )
    if lengths[0] and scored[0].outputs != scored[-1].outputs:
        raise ValueError(
            "y_true and y_pred have different number of output "
            f"({scored[0].outputs}!={scored[-1].outputs})."
        )


def in_one_unit(operands: list[Operand]) -> list[Operand]:
    """Return the operands with all their dates or durations in the finest unit among them.

    Times are scored as counts of their unit, so seconds must not meet milliseconds.
    """
    units = {
        piece.values.dtype
        for operand in operands
        for part in (operand.members.parts if operand.members else [operand])
        for piece in part.pieces
        if piece.values.dtype.kind in "mM"
    }
    if len(units) < 2:
        return operands
    if len({unit.kind for unit in units}) > 1:
        raise TypeError("y_true and y_pred mix dates with durations.")
    finest = np.result_type(*units)

    def convert_piece(name: str, piece: Piece) -> Piece:
        if piece.values.dtype not in units - {finest}:
            return piece
        with contextlib.suppress(OverflowError):
            values = piece.values.astype(finest)  # which may wrap round instead of raising
            if np.array_equal(values.astype(piece.values.dtype), piece.values, equal_nan=True):
                return piece._replace(values=values)
        raise ValueError(
            f"Input {name} holds a time that does not fit {finest}, the finest unit among "
            "y_true and y_pred. Convert both to a coarser unit."
        )

    def convert(operand: Operand) -> Operand:
        if members := operand.members:
            parts = tuple(map(convert, members.parts))
            return operand._replace(members=members._replace(parts=parts))
        return operand._replace(
            pieces=[convert_piece(operand.name, piece) for piece in operand.pieces]
        )

    return list(map(convert, operands))


def combine_predictions(chunks: list[Chunk]) -> Chunk:
    """Combine chunks that differ only in their predictions into one that has them all."""
    truth, *predictions = in_one_unit([chunks[0].truth, *(chunk.prediction for chunk in chunks)])
    return chunks[0]._replace(truth=truth, predictions=tuple(predictions))


DEFAULT_KEY = "group"  # the name of a key that is given as a bare array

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
