"""A pass over short NumPy arrays, whose cost would otherwise be all Python overhead.

It runs the kernels that `reduce` runs, in a microsecond where that takes tens, because compiled
code inspects the arrays. It raises no errors: it declines anything unusual, and the caller then
takes the general path.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
# The outcomes of a pass. The last two are successes; SOME_ROWS means that some weight was 0.
_NO_LOADER, DECLINED, SOME_ROWS, ALL_ROWS = range(-1, 3)
_NO_STORES = np.empty((MOST_OUTPUTS, 0))

# A line for each dtype's number, filled in when the dtype is first met: the addresses of its
# loaders for any stride and for contiguous values, and its item size.
_LOADERS = np.zeros((OTHER_DTYPE + 1, 3), np.int64)
_STRIDED, _CONTIGUOUS, _SIZE = range(3)
_FLOAT64 = np.dtype(np.float64).num
_call_loader = caller(loaders.LOAD)


@jitable
def _is_plain(view: View) -> bool:
    """Return whether each output of an array is already aligned, contiguous float64."""
    dtype, address, _, _, row_stride, output_stride = view
    return dtype == _FLOAT64 and row_stride == 8 and (address | output_stride) % 8 == 0


@jitable
def _fetch_block(
    known_loaders: Table, view: View, output: int, row: int, scratch: Floats
) -> tuple[Floats]:
    """Return len(scratch) rows of one output of an array as float64, copying them only if need be.

    The block comes in a tuple of one, since only so may a kernel return a new view.
    """
    dtype, address, _, _, row_stride, output_stride = view
    address += row * row_stride + output * output_stride
    if _is_plain(view):
        return (floats_at(address, len(scratch)),)
    loader = known_loaders[
        dtype, _CONTIGUOUS if row_stride == known_loaders[dtype, _SIZE] else _STRIDED
    ]
    _call_loader(loader, (address, row_stride, scratch))
    return (scratch,)


@kernel(types.int64(TABLE, TABLE, *[types.view] * 3, *[types.int64] * 2, MATRIX, MATRIX))
def _update_views(
    known_loaders: Table,
    program: Table,
    y: View,
    p: View,
    w: View,
    weighted: int,
    finite: int,
    cells: Floats,
    stores: Floats,
) -> int:
    """Check the shapes of y, p and w, add their rows to the cells, and return the outcome.

    It declines unequal shapes, rows or sums that are not finite, negative weights, and a total
    weight that is 0 or near overflow.
    """
    rows, outputs = y[ROWS], len(cells)
    if not rows or p[ROWS] != rows or w[ROWS] != rows or (weighted and w[COLUMNS] != VECTOR):
        return DECLINED
    if abs(y[COLUMNS]) != outputs or abs(p[COLUMNS]) != outputs:
        return DECLINED
    for view in (y, p, w):
        if not (_is_plain(view) or known_loaders[view[DTYPE], _STRIDED]):
            return _NO_LOADER

    y_scratch, p_scratch = stack_array(BLOCK_ROWS, np.float64), stack_array(BLOCK_ROWS, np.float64)
    w_scratch, positive, negative, weight = stack_array(BLOCK_ROWS, np.float64), 0, 0, 0.0
    for row in range(0, rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, rows - row)
        (w_block,) = (
            _fetch_block(known_loaders, w, 0, row, w_scratch[:size])
            if weighted
            else (w_scratch[:0],)
        )
        for i in range(len(w_block)):
            positive += w_block[i] > 0
            negative += w_block[i] < 0
            weight = accumulate(weight, w_block[i])
        for k in range(outputs):
            (y_block,) = _fetch_block(known_loaders, y, k, row, y_scratch[:size])
            (p_block,) = _fetch_block(known_loaders, p, k, row, p_scratch[:size])
            for line in range(len(program)):
                arguments = y_block, p_block, w_block if weighted else y_block, cells[k], stores[k]
                if not run_statistic(program[line], *arguments, finite + line > 0):
                    return DECLINED

    alarm = 0.0  # a store's bounds may be infinite
    for k in range(0 if stores.size else outputs):
        for field in range(cells.shape[1]):
            alarm = accumulate_product(alarm, cells[k, field], 0.0)
    if alarm != 0 or negative or (weighted and not 0 < 4 * weight < np.inf):
        return DECLINED
    return SOME_ROWS if weighted and positive < rows else ALL_ROWS


@lru_cache(maxsize=256)
def _cached_program(layout: Layout, weighted: bool) -> Table:
    """Return the table of a layout's update kernels, which is built only once."""
    return assemble(layout, update_kernels(layout, weighted))


def _register_loaders(dtype: np.dtype[Any]) -> bool:
    """Record the loaders of a dtype for the short pass, or return False if it cannot read that."""
    if (
        dtype.num >= OTHER_DTYPE
        or dtype.kind not in "biuf"
        or dtype.itemsize > 8
        or not dtype.isnative
    ):
        return False
    values, line = np.empty(2, dtype), _LOADERS[dtype.num]
    line[_SIZE], line[_CONTIGUOUS] = dtype.itemsize, loaders.loader(Piece(values)).address
    line[_STRIDED] = loaders.loader(Piece(values[::-1])).address  # last: it marks the line as ready
    return True


def outputs_of(y: object, p: object, w: object) -> int:
    """Return the number of outputs if the arguments are arrays fit for the short pass, or 0."""
    if type(y) is not np.ndarray or type(p) is not np.ndarray or y.size > MOST_VALUES:
        return 0
    outputs: int = y.shape[1] if y.ndim == 2 else int(y.ndim == 1)
    return outputs if outputs <= MOST_OUTPUTS and (w is None or type(w) is np.ndarray) else 0


def update_short(
    layout: Layout,
    cells: Floats,
    y: NDArray[Any],
    p: NDArray[Any],
    w: NDArray[Any] | None,
    stores: Floats = _NO_STORES,
    finite: bool = False,
) -> int:
    """Add the rows of short NumPy arrays to cells shaped (outputs, fields), in one kernel call.

    Return ALL_ROWS, SOME_ROWS if some weight was 0, or DECLINED, after which the cells are spoilt.
    `outputs_of` must have accepted the arrays. `finite` skips the check for NaN and infinity.
    """
    weighted, weights = w is not None, y if w is None else w
    program = _cached_program(layout, weighted)
    status: int = _update_views.run(
        _LOADERS, program, y, p, weights, weighted, finite, cells, stores
    )
    if status != _NO_LOADER:
        return status
    if not all(map(_register_loaders, (y.dtype, p.dtype, weights.dtype))):
        return DECLINED
    return update_short(layout, cells, y, p, w, stores, finite)
