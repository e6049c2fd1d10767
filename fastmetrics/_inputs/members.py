"""Pairing of an uncertain prediction with the truth, and its view as a chunk's `Members`.

Here "members" stands for quantiles too: they are the values predicted for one true value.
"""

from collections.abc import Callable, Hashable

import numpy as np

from fastmetrics._cuda.arrays import refuse_gpu
from fastmetrics._errors import suggestion
from fastmetrics._inputs.alignment import axis_labels, is_data_array, row_labels
from fastmetrics._inputs.arguments import chunk_of_operands, in_one_unit, to_operand
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.containers import holds_lists, lists_as_matrix
from fastmetrics._inputs.flattening import flatten
from fastmetrics._inputs.uncertain import Uncertain, check_levels
from fastmetrics._recognition import AnyArray, is_instance
from fastmetrics._views.chunk import Chunk, Grid, Members, Operand

MOST_MEMBERS = 100_000  # Ctrl-C must wait while a row's members are sorted: about 0.2 s for so many


def _noun(y_pred: Uncertain) -> str:
    return "quantiles" if y_pred._levels else "members"


def _member_axis(y_pred: Uncertain, shape: tuple[int, ...], dims: tuple[Hashable, ...] = ()) -> int:
    """Return the axis of the members, counted from 0, in an array of this shape and `dims`."""
    axis = y_pred._axis
    if isinstance(axis, str):
        if axis not in dims:
            has = f"it has {dims}.{suggestion(axis, map(str, dims))}" if dims else "give a number."
            raise ValueError(f"The {_noun(y_pred)} have no dimension {axis!r}: {has}")
        return dims.index(axis)
    if axis is None or not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of bounds: the {_noun(y_pred)} have shape {shape}.")
    return axis % len(shape)


def pair_members(
    y_true: AnyArray, y_pred: Uncertain, pair: Callable[[AnyArray], AnyArray]
) -> Uncertain:
    """Check an uncertain prediction's labels, and return it with its dimensions in y_true's order.

    `pair` does that for a plain prediction. It is called for each part; or, where one array holds
    all the members, for the first member, or for None if that has no labels.
    """
    if y_pred._axis is None:
        return y_pred._with(map(pair, y_pred._parts), None)
    (values,) = y_pred._parts
    if not (is_data_array(values) and values.size):
        is_list_of_members = type(values) in (list, tuple) and values and y_pred._axis == 0
        member = values[0] if is_list_of_members else values
        if len(shape := getattr(values, "shape", ())) == 2:
            axis = _member_axis(y_pred, shape)
            check_levels(y_pred, axis_labels(values, axis))
            if is_instance(values, "pandas", "DataFrame") and values.size:
                member = values.iloc[:, 0] if axis else values.iloc[0]
        pair(member if is_instance(member, "pandas", "Series") else None)
        return y_pred
    along = values.dims[_member_axis(y_pred, values.shape, values.dims)]
    dims = y_true.dims if is_data_array(y_true) else ()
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


def _part_operand(function: str, y_pred: Uncertain, part: AnyArray) -> Operand:
    """Return a view of one part of an uncertain prediction, which may be a column of lists."""
    first = part[0] if type(part) in (list, tuple) and part else part
    if isinstance(first, str):
        raise TypeError(
            f"The {_noun(y_pred)} of {function} must be arrays, and {first!r} is text. "
            "evaluate_table and compare_table take the names of columns."
        )
    if holds_lists(part):
        return lists_as_matrix("y_pred", part, least=len(y_pred._levels) if y_pred._levels else 1)
    operand = to_operand(function, "y_pred", part)
    refuse_gpu(operand, f"Scoring {_noun(y_pred)}")
    return operand


def _check_shape(y_pred: Uncertain, truth: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Refuse a part whose shape, less any axis of members, is not that of the truth.

    As for plain predictions, a vector matches a column.
    """
    of_member, advice = shape, "Each level needs y_true's shape."
    if y_pred._axis is not None:
        axis = _member_axis(y_pred, shape)
        of_member = shape[:axis] + shape[axis + 1 :]
        advice = f"They need one axis more, which is axis={y_pred._axis}, and otherwise its shape."
    if of_member != truth and {of_member, truth} != {truth[:1], (*truth[:1], 1)}:
        raise ValueError(
            f"y_true has shape {truth}, and the {_noun(y_pred)} in y_pred have {shape}. {advice}"
        )


def to_uncertain_chunk(
    function: str,
    y_true: AnyArray,
    y_pred: Uncertain,
    sample_weight: AnyArray,
    omit_missing: bool = False,
    may_be_empty: bool = False,
    axes: Axes | None = None,
) -> Chunk:
    """Do as `to_chunk` does, for `Quantiles` or an `Ensemble`.

    The truth and the weights decide the order of the rows, and the members follow it.
    """
    truth = to_operand(function, "y_true", y_true)
    refuse_gpu(truth, f"Scoring {_noun(y_pred)}")
    parts = [_part_operand(function, y_pred, part) for part in y_pred._parts]
    truth, *parts = in_one_unit([truth, *parts])
    chunk = chunk_of_operands(function, [truth], sample_weight, omit_missing, may_be_empty, axes)
    prediction = Operand("y_pred", chunk.truth.shape, [])
    if chunk.rows or any(all(part.shape) for part in parts):  # empty arrays may have any shape
        prediction = prediction._replace(members=_to_members(y_pred, parts, truth, chunk.grid))
    return chunk._replace(predictions=(prediction,))


def _to_members(
    y_pred: Uncertain, parts: list[Operand], truth: Operand, grid: Grid | None
) -> Members:
    """Check the parts against the unflattened truth, and flatten them as its `grid` says."""
    for part in parts:
        _check_shape(y_pred, truth.shape, part.shape)
    axis = None if y_pred._axis is None else _member_axis(y_pred, parts[0].shape)
    width = 1 if axis is None else parts[0].shape[axis]
    count, levels = width * len(parts), y_pred._levels
    if not count or (levels and count != len(levels)):
        wanted = f", for {len(levels)} levels" if levels else ""
        raise ValueError(f"y_pred has {count} {_noun(y_pred)} to each true value{wanted}.")
    if not levels and count > MOST_MEMBERS:
        raise ValueError(
            f"y_pred has {count:,} members to each true value, and the limit is {MOST_MEMBERS:,}. "
            f"Score a sample of them, or check that they lie along axis={y_pred._axis}."
        )

    grid, flattened = grid or Grid(truth.shape, (0,), (0,), 0, None), []
    for part in parts:  # the members are one more axis that is kept, and the last
        along = list(range(len(part.shape) if axis is None else len(part.shape) - 1))
        shape = (*grid.shape, 1) if len(along) > len(grid.shape) else grid.shape
        if axis is not None:
            along.insert(axis, len(shape))
        flattened.append(flatten(part, grid._replace(shape=(*shape, width)), tuple(along)))
    places = np.argsort(np.argsort(levels)).tolist() if levels else range(count)
    return Members(y_pred._form, tuple(flattened), places)
