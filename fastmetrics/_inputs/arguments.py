"""Checking the kinds and shapes of truth, predictions and weights.

Their values are checked later, in the pass that scores them. Messages keep the phrases
that programs written for scikit-learn match.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmetrics._cuda.arrays import check_one_place
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.containers import as_operand
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._jit import guard
from fastmetrics._recognition import is_array_like
from fastmetrics._views.chunk import Chunk, Operand, Piece


def to_operand(function: str, name: str, data: Any) -> Operand:
    if not is_array_like(data):
        elsewhere = name == "y_pred" and isinstance(data, Uncertain)
        expected = "an array-like" + "; fastmetrics.evaluate takes this" * elsewhere
        raise invalid_parameter(name, function, expected, data)
    operand = as_operand(name, data)
    if not operand.shape:
        raise TypeError(
            f"Input {name} should have at least 1 dimension, but NumPy reads this "
            f"{type(data).__name__} as a single value. Pass a list or an array."
        )
    return operand


def inconsistent_lengths(lengths: list[int], names: Sequence[str]) -> ValueError:
    return ValueError(
        "Found input variables with inconsistent numbers of samples: "
        f"{lengths} ({', '.join(names[: len(lengths)])})."
    )


def _check_targets(operand: Operand, may_be_empty: bool) -> None:
    name, shape = operand.name, operand.shape
    if len(shape) > 2:
        raise ValueError(
            f"Found array with dim {len(shape)}: {name} has shape {shape}. "
            "Reshape it to (rows,) or (rows, outputs). fastmetrics.evaluate takes any axes."
        )
    if 0 in shape and (shape[0] or not may_be_empty):
        what = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(
            f"Found array with 0 {what}: {name} has shape {shape}, so there is nothing to score."
        )


def in_one_unit(*operands: Operand) -> tuple[Operand, ...]:
    """Times are scored as counts of their unit, so seconds must not meet milliseconds."""
    parts = (part for k in operands for part in (k.members.parts if k.members else [k]))
    pieces = (piece for part in parts for piece in part.pieces)
    units = {piece.values.dtype for piece in pieces if piece.values.dtype.kind in "mM"}
    if len(units) < 2:
        return operands
    if len({unit.kind for unit in units}) > 1:
        raise TypeError("y_true and y_pred mix dates with durations.")
    finest = np.result_type(*units)

    def convert(name: str, piece: Piece) -> Piece:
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

    def converted(operand: Operand) -> Operand:
        if members := operand.members:
            parts = tuple(map(converted, members.parts))
            return operand._replace(members=members._replace(parts=parts))
        return operand._replace(pieces=[convert(operand.name, piece) for piece in operand.pieces])

    return tuple(map(converted, operands))


def to_chunk(
    function: str,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    omit_missing: bool = False,
    may_be_empty: bool = False,
    axes: Axes | None = None,
) -> Chunk:
    """Without `axes`, grids are refused."""
    operands = [to_operand(function, "y_true", y_true), to_operand(function, "y_pred", y_pred)]
    if sample_weight is not None:
        operands.append(to_operand(function, "sample_weight", sample_weight))
    shapes, grid = (operands[0].shape, operands[1].shape), None
    if axes and (axes.are_given or max(map(len, shapes)) > 2):
        grid = axes.grid(*shapes, may_be_empty)
    else:
        _check_rows(operands, may_be_empty)
    check_one_place(operands)
    operands[:2] = in_one_unit(*operands[:2])
    if grid:
        with guard.importing():
            from fastmetrics._inputs import flattening
        grid, operands = flattening.folded(grid, operands)
    truth, prediction, *weight = operands
    span, outputs = range(truth.shape[0]), range(truth.outputs)
    return Chunk(
        truth, (prediction,), next(iter(weight), None), span, outputs, omit_missing, 0, grid
    )


def _check_rows(operands: list[Operand], may_be_empty: bool) -> None:
    truth, prediction, *weight = operands
    lengths = [operand.shape[0] for operand in operands]
    if len(set(lengths)) > 1:
        raise inconsistent_lengths(lengths, [operand.name for operand in operands])
    _check_targets(truth, may_be_empty)
    _check_targets(prediction, may_be_empty)
    if weight and len(weight[0].shape) > 1:
        raise ValueError(
            "Sample weights must be 1D array or scalar: sample_weight has shape "
            f"{weight[0].shape}. Pass one weight for each row."
        )
    if lengths[0] and truth.outputs != prediction.outputs:
        raise ValueError(
            "y_true and y_pred have different number of output "
            f"({truth.outputs}!={prediction.outputs})."
        )


def with_each_prediction(chunks: list[Chunk]) -> Chunk:
    """One chunk from several that differ only in their predictions."""
    truth, *predictions = in_one_unit(chunks[0].truth, *(each.prediction for each in chunks))
    return chunks[0]._replace(truth=truth, predictions=tuple(predictions))
