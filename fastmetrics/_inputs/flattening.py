"""Views of operands of any rank as rows by outputs, with no copy.

Neighbouring axes are merged where one stride reaches both. Those that remain, beyond one of rows
and one of outputs, become outer strides. Rows may come in any order, so they follow the memory of
y_true. Throughout, `along` gives the axis of the grid that each axis of an operand lies along.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fastmetrics import _cpu as cpu
from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._inputs.axes import weight_axes
from fastmetrics._views.chunk import Grid, Operand, OuterStride, Piece, Validity

_SHORT_RUN = 16  # rows; to fetch so few at a time takes longer than to go over memory again


class _MergedAxis(NamedTuple):
    """Neighbouring axes of a grid that one stride steps through, in each of several arrays."""

    axes: tuple[int, ...]
    size: int
    strides: tuple[int, ...]  # one for each array


def _merge_axes(grid: Grid, axes: Sequence[int], strides: list[list[int]]) -> list[_MergedAxis]:
    """Merge axes, listed outermost first, wherever the strides of every array allow it.

    Axes of length 1 are left out, but the result always has at least one axis.
    """
    merged: list[_MergedAxis] = []
    for axis in axes:
        size, steps = grid.shape[axis], tuple(of_array[axis] for of_array in strides)
        if merged and merged[-1].strides == tuple(size * step for step in steps):
            merged[-1] = _MergedAxis((*merged[-1].axes, axis), merged[-1].size * size, steps)
        elif size != 1:
            merged.append(_MergedAxis((axis,), size, steps))
    return merged or [_MergedAxis((), 1, (0,) * len(strides))]


def _strided_arrays(operand: Operand) -> list[Any]:
    """Return an operand's array and any mask; or nothing, if it lies in columns or chunks."""
    if operand.on_gpu:
        return [operand.on_gpu]
    piece, *others = operand.pieces
    if others or piece.values.shape != operand.shape or isinstance(piece.missing, Validity):
        return []
    return [piece.values] if piece.missing is None else [piece.values, piece.missing]


def is_strided(operand: Operand) -> bool:
    """Return whether an operand is one array, and not columns or chunks."""
    return bool(_strided_arrays(operand))


def _strides(operand: Operand, grid: Grid, along: Sequence[int]) -> list[list[int]]:
    """Return the strides of an operand's array and any mask, along each axis of the grid.

    A stride is 0 along an axis on which the operand is broadcast.
    """
    strides = []
    for array in _strided_arrays(operand):
        axes = zip(along, array.shape, array.strides, strict=True)
        steps = {axis: step for axis, size, step in axes if size > 1}
        strides.append([steps.get(axis, 0) for axis in range(len(grid.shape))])
    return strides


def flatten_all(
    grid: Grid, scored: list[Operand], weight: Operand | None, order: tuple[int, ...] | None
) -> tuple[Grid, list[Operand], Operand | None]:
    """Choose an order of rows that suits the operands' memory, and flatten each in that order.

    `scored` has the truth and any prediction. The grid that is returned holds the order, which
    is `order` if that is given.
    """
    every_axis = tuple(range(len(grid.shape)))
    weight_along = weight_axes(grid, weight.shape) if weight else ()
    if not grid.size(grid.reduced):
        empty = [Operand(operand.name, (0,), []) for operand in scored]
        return grid, empty, weight and Operand(weight.name, (0,), [])
    if order is not None:
        grid = grid._replace(order=order)
    elif all(map(is_strided, scored)):
        strides = [steps for operand in scored for steps in _strides(operand, grid, every_axis)]
        strides += _strides(weight, grid, weight_along) if weight else []
        grid = grid._replace(order=_best_order(grid, strides))
    else:  # a column at a time
        grid = grid._replace(order=grid.order[::-1])
    scored = [flatten(operand, grid, every_axis) for operand in scored]
    return grid, scored, weight and flatten(weight, grid, weight_along)


def _best_order(grid: Grid, strides: list[list[int]]) -> tuple[int, ...]:
    """Order the reduced axes as the first array lies in memory, outermost first.

    If the innermost merged axis is short, a longer one is moved inside it.
    """
    order = sorted(grid.order, key=lambda axis: -(abs(strides[0][axis]) or np.inf))
    merged = _merge_axes(grid, order, strides)
    inner = max(reversed(merged), key=lambda axis: min(axis.size, _SHORT_RUN)).axes
    return (*(axis for axis in order if axis not in inner), *inner)


def flatten(operand: Operand, grid: Grid, along: tuple[int, ...]) -> Operand:
    """Return an operand as rows, in the grid's order, by outputs.

    One that is broadcast along all the kept axes becomes a vector.
    """
    if not is_strided(operand):
        if columns := _flatten_columns(operand, grid, along):
            return columns
        copy = cpu.read_whole(operand).reshape(operand.shape)
        operand = operand._replace(pieces=[Piece(copy)])

    strides = _strides(operand, grid, along)
    has_outputs = any(
        size > 1 and axis in grid.kept for axis, size in zip(along, operand.shape, strict=True)
    )
    rows = _merge_axes(grid, grid.order, strides)
    outputs = _merge_axes(grid, grid.kept if has_outputs else (), strides)
    shape = (grid.size(grid.order), grid.size(grid.kept))[: 2 if has_outputs else 1]
    outer_strides = (*_outer_strides(rows, across=False), *_outer_strides(outputs, across=True))
    inner = [rows[-1], outputs[-1]] if has_outputs or outer_strides else [rows[-1]]
    inner_shape = tuple(axis.size for axis in inner)
    inner_strides = list(zip(*(axis.strides for axis in inner), strict=True))
    if not operand.on_gpu:
        piece = operand.pieces[0]
        values, *mask = (
            as_strided(array, inner_shape, steps)
            for array, steps in zip(_strided_arrays(operand), inner_strides, strict=True)
        )
        piece = piece._replace(
            values=values, missing=mask[0] if mask else None, outer_strides=outer_strides
        )
        return Operand(operand.name, shape, [piece])
    if outer_strides:
        raise refused_on_gpu(
            f"Reducing the axes {grid.reduced} of {operand.name}, with shape {operand.shape} and "
            f"strides {operand.on_gpu.strides}, is",
            "There the reduced axes must be neighbours in memory, as must the others, and weights "
            "must fill or be broadcast along all of either. Permute or expand the arrays and make "
            "them contiguous, or copy them to the CPU",
        )
    on_gpu = operand.on_gpu._replace(shape=inner_shape, strides=inner_strides[0])
    return Operand(operand.name, shape, [], on_gpu)


def _outer_strides(merged: list[_MergedAxis], across: bool) -> Iterator[OuterStride]:
    """Yield an outer stride for each merged axis but the innermost, from the inside out."""
    period = merged[-1].size
    for axis in reversed(merged[:-1]):
        yield OuterStride(across, period, axis.size, axis.strides[0], axis.strides[-1])
        period *= axis.size


def _flatten_columns(operand: Operand, grid: Grid, along: tuple[int, ...]) -> Operand | None:
    """Flatten a frame or a chunked vector, by leaving, stacking or transposing its columns.

    Return None for rare shapes, such as those of small weights, which must be copied.
    """
    name, shape, pieces = operand.name, operand.shape, operand.pieces
    if shape != tuple(grid.shape[axis] for axis in along):
        return None
    if grid.order == along[:1] and grid.kept[: len(along) - 1] == along[1:]:
        return operand
    if any(piece.values.ndim > 1 for piece in pieces):
        return None
    if grid.order == along[::-1]:
        stacked = [
            piece._replace(row=piece.output * shape[0] + piece.row, output=0) for piece in pieces
        ]
        return Operand(name, (grid.size(along),), stacked)
    if (grid.kept, grid.order) != (along[:1], along[1:]):
        return None
    edges = np.unique([shape[0], *(piece.row for piece in pieces)])
    transposed = [part for piece in pieces for part in _transpose_piece(piece, edges)]
    transposed.sort(key=lambda piece: (piece.output, piece.row))
    return Operand(name, (operand.outputs, shape[0]), transposed)


def _transpose_piece(piece: Piece, edges: NDArray[np.int64]) -> Iterator[Piece]:
    """Yield a piece of a column as pieces of one row, cut at the `edges` of all columns' chunks."""
    cuts = edges[(edges >= piece.row) & (edges <= piece.row + len(piece.values))] - piece.row
    for start, end in itertools.pairwise(cuts.tolist()):
        missing = piece.missing
        if isinstance(missing, Validity):
            missing = missing._replace(first_bit=missing.first_bit + start)
        elif missing is not None:
            missing = missing[None, start:end]
        values = piece.values[None, start:end]
        yield Piece(values, missing, piece.encoding, piece.output, piece.row + start)
