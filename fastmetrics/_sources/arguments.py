"""Checking the kinds and shapes of truth, predictions and weights.

Their values are checked later, in the pass that scores them. Messages keep the phrases
that programs written for scikit-learn match.
"""

import sys
from typing import Any

import numpy as np

from fastmetrics._core.chunk import Chunk, Operand
from fastmetrics._core.errors import invalid_parameter
from fastmetrics._sources.containers import as_operand


def is_array_like(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return True
    sparse = sys.modules.get("scipy.sparse")
    if np.isscalar(data) or (sparse and sparse.issparse(data)):
        return False
    return any(hasattr(data, name) for name in ("__len__", "shape", "__array__"))


def to_operand(function: str, name: str, data: Any) -> Operand:
    if not is_array_like(data):
        raise invalid_parameter(name, function, "an array-like", data)
    operand = as_operand(name, data)
    if not operand.shape:
        raise TypeError(
            f"Input {name} should have at least 1 dimension, but NumPy reads this "
            f"{type(data).__name__} as a single value. Pass a list or an array."
        )
    return operand


def _check_targets(operand: Operand) -> None:
    name, shape = operand.name, operand.shape
    if len(shape) > 2:
        raise ValueError(
            f"Found array with dim {len(shape)}: {name} has shape {shape}. "
            "Reshape it to (rows,) or (rows, outputs)."
        )
    if 0 in shape:
        what = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(
            f"Found array with 0 {what}: {name} has shape {shape}, so there is nothing to score."
        )


def _in_one_unit(truth: Operand, prediction: Operand) -> tuple[Operand, Operand]:
    """Times are scored as counts of their unit, so seconds must not meet milliseconds."""
    pieces = (*truth.pieces, *prediction.pieces)
    units = {piece.values.dtype for piece in pieces if piece.values.dtype.kind in "mM"}
    if len(units) < 2:
        return truth, prediction
    if len({unit.kind for unit in units}) > 1:
        raise TypeError("y_true and y_pred mix dates with durations.")
    finest = np.result_type(*units)

    def convert(operand: Operand) -> Operand:
        pieces = [
            piece._replace(values=piece.values.astype(finest, copy=False))
            if piece.values.dtype in units
            else piece
            for piece in operand.pieces
        ]
        return operand._replace(pieces=pieces)

    return convert(truth), convert(prediction)


def to_chunk(
    function: str, y_true: Any, y_pred: Any, sample_weight: Any, omit_missing: bool = False
) -> Chunk:
    truth = to_operand(function, "y_true", y_true)
    prediction = to_operand(function, "y_pred", y_pred)
    operands = [truth, prediction]
    weight = None
    if sample_weight is not None:
        weight = to_operand(function, "sample_weight", sample_weight)
        operands.append(weight)

    lengths = [operand.shape[0] for operand in operands]
    if len(set(lengths)) > 1:
        names = ", ".join(operand.name for operand in operands)
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {lengths} ({names})."
        )
    _check_targets(truth)
    _check_targets(prediction)
    if weight is not None and len(weight.shape) > 1:
        raise ValueError(
            "Sample weights must be 1D array or scalar: sample_weight has shape "
            f"{weight.shape}. Pass one weight for each row."
        )
    if truth.outputs != prediction.outputs:
        raise ValueError(
            "y_true and y_pred have different number of output "
            f"({truth.outputs}!={prediction.outputs})."
        )
    truth, prediction = _in_one_unit(truth, prediction)
    return Chunk(truth, prediction, weight, range(truth.outputs), omit_missing)
