"""A pass over short NumPy arrays, whose cost would otherwise be all Python overhead.

It runs the kernels that `reduce` runs, in a microsecond where that takes tens, because compiled
code looks at the arrays. It judges nothing: it declines anything unusual, for the general path.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics._cpu import loaders
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.program import assemble, run_statistic, update_kernels
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import (
    accumulate,
    accumulate_product,
    caller,
    floats_at,
    stack_array,
)
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._jit.types import COLUMNS, DTYPE, OTHER_DTYPE, ROWS, VECTOR, View
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX, SEGMENT_ROWS, Layout
from fastmetrics._views.chunk import Piece

MOST_VALUES, MOST_OUTPUTS = SEGMENT_ROWS, 64
# What a pass gives. The last two are successes, of which the first had some weight of 0.
_NO_LOADER, DECLINED, SOME_ROWS, ALL_ROWS = range(-1, 3)
_NO_STORES = np.empty((MOST_OUTPUTS, 0))

# For each dtype's number, once it has been met: its loader at any stride, and when contiguous.
_LOADERS = np.zeros((OTHER_DTYPE + 1, 3), np.int64)
_STRIDED, _CONTIGUOUS, _SIZE = range(3)
_FLOAT64 = np.dtype(np.float64).num
_load = caller(loaders.LOAD)


@jitable
def _is_plain(view: View) -> bool:
    dtype, address, _, _, down, across = view
    return dtype == _FLOAT64 and down == 8 and (address | across) % 8 == 0


@jitable
def _block(known: Table, view: View, output: int, row: int, scratch: Floats) -> tuple[Floats]:
    dtype, address, _, _, down, across = view
    address += row * down + output * across
    if _is_plain(view):
        return (floats_at(address, len(scratch)),)
    loader = known[dtype, _CONTIGUOUS if down == known[dtype, _SIZE] else _STRIDED]
    _load(loader, (address, down, scratch))
    return (scratch,)


@kernel(types.int64(TABLE, TABLE, *[types.view] * 3, *[types.int64] * 2, MATRIX, MATRIX))
def _update(
    known: Table,
    program: Table,
    y: View,
    p: View,
    w: View,
    weighted: int,
    finite: int,
    cells: Floats,
    stores: Floats,
) -> int:
    rows, outputs = y[ROWS], len(cells)
    if not rows or p[ROWS] != rows or w[ROWS] != rows or (weighted and w[COLUMNS] != VECTOR):
        return DECLINED
    if abs(y[COLUMNS]) != outputs or abs(p[COLUMNS]) != outputs:
        return DECLINED
    for view in (y, p, w):
        if not (_is_plain(view) or known[view[DTYPE], _STRIDED]):
            return _NO_LOADER

    first, second = stack_array(BLOCK_ROWS, np.float64), stack_array(BLOCK_ROWS, np.float64)
    third, positive, negative, weight = stack_array(BLOCK_ROWS, np.float64), 0, 0, 0.0
    for row in range(0, rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, rows - row)
        (c,) = _block(known, w, 0, row, third[:size]) if weighted else (third[:0],)
        for i in range(len(c)):
            positive += c[i] > 0
            negative += c[i] < 0
            weight = accumulate(weight, c[i])
        for k in range(outputs):
            (a,) = _block(known, y, k, row, first[:size])
            (b,) = _block(known, p, k, row, second[:size])
            for line in range(len(program)):
                own = a, b, c if weighted else a, cells[k], stores[k]
                if not run_statistic(program[line], *own, finite + line > 0):
                    return DECLINED

    alarm = 0.0  # a store's bounds may be infinite
    for k in range(0 if stores.size else outputs):
        for field in range(cells.shape[1]):
            alarm = accumulate_product(alarm, cells[k, field], 0.0)
    if alarm != 0 or negative or (weighted and not 0 < 4 * weight < np.inf):
        return DECLINED
    return SOME_ROWS if weighted and positive < rows else ALL_ROWS


@lru_cache(maxsize=256)
def _program(layout: Layout, weighted: bool) -> Table:
    return assemble(layout, update_kernels(layout, weighted))


def _learn(dtype: np.dtype[Any]) -> bool:
    if (
        dtype.num >= OTHER_DTYPE
        or dtype.kind not in "biuf"
        or dtype.itemsize > 8
        or not dtype.isnative
    ):
        return False
    values, line = np.empty(2, dtype), _LOADERS[dtype.num]
    line[_SIZE], line[_CONTIGUOUS] = dtype.itemsize, loaders.loader(Piece(values)).address
    line[_STRIDED] = loaders.loader(Piece(values[::-1])).address  # last, for other threads
    return True


def outputs_of(y: Any, p: Any, w: Any) -> int:
    """How many the shortcut would take of these arguments; 0 if they are not for it."""
    if type(y) is not np.ndarray or type(p) is not np.ndarray or y.size > MOST_VALUES:
        return 0
    outputs: int = y.shape[1] if y.ndim == 2 else int(y.ndim == 1)
    return outputs if outputs <= MOST_OUTPUTS and (w is None or type(w) is np.ndarray) else 0


def update_short(
    layout: Layout,
    cells: Floats,
    y: Any,
    p: Any,
    w: Any,
    stores: Floats = _NO_STORES,
    finite: bool = False,
) -> int:
    """Add rows to the cells of `outputs_of` them, which are spoilt if it declines."""
    weighted = w is not None
    w = w if weighted else y
    program = _program(layout, weighted)
    done: int = _update.run(_LOADERS, program, y, p, w, weighted, finite, cells, stores)
    if done != _NO_LOADER:
        return done
    if not (_learn(y.dtype) and _learn(p.dtype) and _learn(w.dtype)):
        return DECLINED
    return update_short(layout, cells, y, p, w if weighted else None, stores, finite)
