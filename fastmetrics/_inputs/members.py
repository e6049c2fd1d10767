"""Pairing an uncertain prediction with the truth, and seeing it as a chunk's `Members`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmetrics._cuda.arrays import refuse_gpu
from fastmetrics._errors import suggestion
from fastmetrics._inputs import lists
from fastmetrics._inputs.alignment import column_labels, is_xarray, row_labels
from fastmetrics._inputs.arguments import in_one_unit, to_chunk, to_operand
from fastmetrics._inputs.flattening import fold
from fastmetrics._inputs.uncertain import Uncertain, check_levels, each_array
from fastmetrics._recognition import is_instance
from fastmetrics._views.chunk import Chunk, Members, Operand
from fastmetrics._views.grid import Grid


def _noun(y_pred: Uncertain) -> str:
    return "quantiles" if y_pred._levels else "members"


def _axis_among(y_pred: Uncertain, shape: tuple[int, ...], dims: Any = None) -> int:
    axis = y_pred._axis
    if isinstance(axis, str):
        if axis not in (dims or ()):
            has = f"it has {dims}.{suggestion(axis, map(str, dims))}" if dims else "give a number."
            raise ValueError(f"The {_noun(y_pred)} have no dimension {axis!r}: {has}")
        return int(dims.index(axis))
    if axis is None or not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of bounds: the {_noun(y_pred)} have shape {shape}.")
    return axis % len(shape)


def paired(y_true: Any, y_pred: Uncertain, pair: Callable[[Any], Any]) -> Uncertain:
    """`pair` checks a plain prediction's labels, and gives it with the dimensions of the truth."""
    if y_pred._axis is None:
        return each_array(pair, y_pred)  # type: ignore[no-any-return]
    (values,) = y_pred._parts
    if not (is_xarray(values) and values.size):
        one = values[0] if type(values) in (list, tuple) and values and not y_pred._axis else values
        if is_instance(values, "pandas", "DataFrame") and values.size:
            one = values.iloc[:, 0] if _axis_among(y_pred, values.shape) else values.iloc[0]
        if len(shape := getattr(values, "shape", ())) == 2:
            labels_of = column_labels if _axis_among(y_pred, shape) else row_labels
            check_levels(y_pred, labels_of(values))
        pair(one if is_instance(one, "pandas", "Series") else None)
        return y_pred
    along = values.dims[_axis_among(y_pred, values.shape, values.dims)]
    dims = y_true.dims if is_xarray(y_true) else ()
    if along in dims:
        other = next((name for name in values.dims if name not in dims), "member")
        raise ValueError(
            f"The {_noun(y_pred)} are taken to lie along {along!r}, which y_true has too. Name "
            f"their own dimension, as in axis={other!r}."
        )
    check_levels(y_pred, row_labels(values[along]))
    pair(values.isel({along: 0}, drop=True))
    order = [name for name in dims if name in values.dims]
    return y_pred._with([values.variable.transpose(*order, ..., along).data], -1)


def _operand(function: str, y_pred: Uncertain, part: Any) -> Operand:
    first = part[0] if type(part) in (list, tuple) and part else part
    if isinstance(first, str):
        raise TypeError(
            f"The {_noun(y_pred)} of {function} must be arrays, and {first!r} is text. "
            "evaluate_table and compare_table take the names of columns."
        )
    if lists.holds_lists(part):
        return lists.as_matrix("y_pred", part, least=len(y_pred._levels or [0]))
    operand = to_operand(function, "y_pred", part)
    refuse_gpu(operand, f"Scoring {_noun(y_pred)}")
    return operand


def _check_shape(y_pred: Uncertain, truth: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """As for plain predictions, a vector matches a column."""
    own, why = shape, "Each level needs y_true's shape."
    if y_pred._axis is not None:
        axis = _axis_among(y_pred, shape)
        own = shape[:axis] + shape[axis + 1 :]
        why = f"They need one axis more, which is axis={y_pred._axis}, and otherwise its shape."
    if own != truth and {own, truth} != {truth[:1], (*truth[:1], 1)}:
        raise ValueError(
            f"y_true has shape {truth}, and the {_noun(y_pred)} in y_pred have {shape}. {why}"
        )


def to_uncertain_chunk(function: str, y_true: Any, y_pred: Uncertain, *others: Any) -> Chunk:
    """`to_chunk` checks and folds the truth, and the members follow it."""
    truth = to_operand(function, "y_true", y_true)
    refuse_gpu(truth, f"Scoring {_noun(y_pred)}")
    truth, *parts = in_one_unit(truth, *(_operand(function, y_pred, p) for p in y_pred._parts))
    chunk = to_chunk(function, truth, truth._replace(name="y_pred"), *others)
    if not (chunk.rows or any(all(part.shape) for part in parts)):
        return chunk
    for part in parts:
        _check_shape(y_pred, truth.shape, part.shape)

    axis = None if y_pred._axis is None else _axis_among(y_pred, parts[0].shape)
    width = 1 if axis is None else parts[0].shape[axis]
    count, levels = width * len(parts), y_pred._levels
    if not count or (levels and count != len(levels)):
        wanted = f", for {len(levels)} levels" if levels else ""
        raise ValueError(f"y_pred has {count} {_noun(y_pred)} to each true value{wanted}.")

    def folded(part: Operand) -> Operand:
        """The members are one more axis that is kept, and the last."""
        grid = chunk.grid or Grid(truth.shape, (0,), (0,), 0, None)
        along = list(range(len(part.shape) - (axis is not None)))
        shape = (*grid.shape, 1)[: max(len(along), len(grid.shape))]
        if axis is not None:
            along.insert(axis, len(shape))
        return fold(part, grid._replace(shape=(*shape, width)), tuple(along))

    places = np.argsort(np.argsort(levels)).tolist() if levels else range(count)
    members = Members(y_pred._form, tuple(map(folded, parts)), places)
    return chunk._replace(predictions=(Operand("y_pred", chunk.truth.shape, [], None, members),))
