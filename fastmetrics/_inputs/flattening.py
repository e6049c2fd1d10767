"""Operands of any rank as rows by outputs, with no copy.

Neighbouring axes join where one stride reaches both. Those that remain, beyond one of rows and one
of outputs, become folds. Rows may come in any order, so they follow the memory of y_true.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastmetrics import _cpu as cpu
from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._inputs.axes import weight_axes
from fastmetrics._views.chunk import Operand, OuterStride, Piece, Validity
from fastmetrics._views.grid import Grid

_SHORT_RUN = 16  # rows; to fetch so few at a time takes longer than to go over memory again


class _Run(NamedTuple):
    """Axes that have joined."""

    axes: tuple[int, ...]
    size: int
    strides: tuple[int, ...]  # in each of some arrays


def _joined(grid: Grid, axes: Sequence[int], strides: list[list[int]]) -> list[_Run]:
    runs: list[_Run] = []
    for axis in axes:
        size, own = grid.shape[axis], tuple(each[axis] for each in strides)
        if runs and runs[-1].strides == tuple(size * step for step in own):
            runs[-1] = _Run((*runs[-1].axes, axis), runs[-1].size * size, own)
        elif size != 1:
            runs.append(_Run((axis,), size, own))
    return runs or [_Run((), 1, (0,) * len(strides))]


def _arrays(operand: Operand) -> list[Any]:
    """Its values and any mask; nothing if it is in columns or chunks."""
    if operand.on_gpu:
        return [operand.on_gpu]
    piece, *others = operand.pieces
    if others or piece.values.shape != operand.shape or isinstance(piece.missing, Validity):
        return []
    return [each for each in piece[:2] if each is not None]


def _strides(operand: Operand, grid: Grid, along: Sequence[int]) -> list[list[int]]:
    """Those of each of its arrays, along each axis of the grid."""
    found = []
    for array in _arrays(operand):
        own = {
            k: step for k, n, step in zip(along, array.shape, array.strides, strict=True) if n > 1
        }
        found.append([own.get(axis, 0) for axis in range(len(grid.shape))])
    return found


def folded(grid: Grid, operands: list[Operand]) -> tuple[Grid, list[Operand]]:
    """The truth, the prediction and any weights; and their grid, with its order of rows."""
    along = [tuple(range(len(grid.shape)))] * 2 + [weight_axes(grid, w.shape) for w in operands[2:]]
    if not grid.size(grid.reduced):
        return grid, [Operand(each.name, (0,), []) for each in operands]
    strides = [_strides(each, grid, own) for each, own in zip(operands, along, strict=True)]
    if strides[0] and strides[1]:
        grid = grid._replace(order=_best_order(grid, [each for own in strides for each in own]))
    else:  # a column at a time
        grid = grid._replace(order=grid.order[::-1])
    return grid, [fold(each, grid, own) for each, own in zip(operands, along, strict=True)]


def _best_order(grid: Grid, strides: list[list[int]]) -> tuple[int, ...]:
    order = sorted(grid.order, key=lambda axis: -(abs(strides[0][axis]) or np.inf))
    runs = _joined(grid, order, strides)
    inner = max(reversed(runs), key=lambda run: min(run.size, _SHORT_RUN)).axes
    return (*(axis for axis in order if axis not in inner), *inner)


def fold(operand: Operand, grid: Grid, along: tuple[int, ...]) -> Operand:
    """`along` has the axis of the grid that each of the operand's lies along."""
    if not _arrays(operand):
        if columns := _of_columns(operand, grid, along):
            return columns
        copy = cpu.read_whole(operand).reshape(operand.shape)
        operand = operand._replace(pieces=[Piece(copy)])

    strides = _strides(operand, grid, along)
    varies = any(n > 1 and axis in grid.kept for axis, n in zip(along, operand.shape, strict=True))
    kept = grid.kept if varies else ()
    down, across = _joined(grid, grid.order, strides), _joined(grid, kept, strides)
    shape = (grid.size(grid.order), grid.size(kept))[: 1 + varies]
    outer_strides = (*_folds(down, across=False), *_folds(across, across=True))
    inner = [down[-1], across[-1]][: 2 if outer_strides else len(shape)]
    sizes, steps = (
        tuple(run.size for run in inner),
        list(zip(*(run.strides for run in inner), strict=True)),
    )
    if not operand.on_gpu:
        views = [as_strided(a, sizes, s) for a, s in zip(_arrays(operand), steps, strict=True)]
        values, mask, *_ = *views, None
        piece = operand.pieces[0]._replace(values=values, missing=mask, outer_strides=outer_strides)
        return Operand(operand.name, shape, [piece])
    if outer_strides:
        raise refused_on_gpu(
            f"Reducing the axes {grid.reduced} of {operand.name}, with shape {operand.shape} and "
            f"strides {operand.on_gpu.strides}, is",
            "There the reduced axes must be neighbours in memory, as must the others, and weights "
            "must fill or be broadcast along all of either. Permute or expand the arrays and make "
            "them contiguous, or copy them to the CPU",
        )
    return Operand(operand.name, shape, [], operand.on_gpu._replace(shape=sizes, strides=steps[0]))


def _folds(runs: list[_Run], across: bool) -> Iterator[OuterStride]:
    period = runs[-1].size
    for run in runs[-2::-1]:
        yield OuterStride(across, period, run.size, run.strides[0], run.strides[-1])
        period *= run.size


def _of_columns(operand: Operand, grid: Grid, along: tuple[int, ...]) -> Operand | None:
    """A frame, or a chunked vector. None for rare shapes, such as those of small weights."""
    name, shape, pieces = operand.name, operand.shape, operand.pieces
    if shape != tuple(grid.shape[axis] for axis in along):
        return None
    if grid.order == along[:1] and grid.kept[: len(along) - 1] == along[1:]:
        return operand
    if any(each.values.ndim > 1 for each in pieces):
        return None
    if grid.order == along[::-1]:
        stacked = [
            each._replace(row=each.output * shape[0] + each.row, output=0) for each in pieces
        ]
        return Operand(name, (grid.size(along),), stacked)
    if (grid.kept, grid.order) != (along[:1], along[1:]):
        return None
    edges = np.unique([shape[0], *(each.row for each in pieces)])
    turned = [part for each in pieces for part in _turned(each, edges)]
    return Operand(
        name, (*shape, 1)[1::-1], sorted(turned, key=lambda each: (each.output, each.row))
    )


def _turned(piece: Piece, edges: Any) -> Iterator[Piece]:
    """Part of a column as rows, cut wherever any column is."""
    own = edges[(edges >= piece.row) & (edges <= piece.row + len(piece.values))] - piece.row
    for start, end in itertools.pairwise(own.tolist()):
        missing = piece.missing
        if isinstance(missing, Validity):
            missing = missing._replace(first_bit=missing.first_bit + start)
        elif missing is not None:
            missing = missing[None, start:end]
        values = piece.values[None, start:end]
        yield Piece(values, missing, piece.encoding, piece.output, piece.row + start)
