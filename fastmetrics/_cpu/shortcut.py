"""A pass over short NumPy arrays, whose cost would otherwise be all Python overhead.

It runs the kernels that `reduce` runs, in a microsecond where that takes tens, because compiled
code inspects the arrays. It raises no errors: it declines anything unusual, and the caller then
takes the general path.
"""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu import loaders
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.gaps import CLEAN, cleaned_rows, cleaner, has_gap
from fastmetrics._cpu.program import (
    FIRST_FIELD,
    KERNEL,
    NO_CLEANER,
    assemble,
    run_statistic,
    update_kernels,
)
from fastmetrics._cpu.row_major import row_major_program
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
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    MATRIX,
    ROW_MAJOR_OUTPUTS,
    SEGMENT_ROWS,
    UPDATE_ROW_MAJOR,
    Layout,
)
from fastmetrics._views.chunk import Chunk, Piece

MOST_VALUES, MOST_OUTPUTS = SEGMENT_ROWS, ROW_MAJOR_OUTPUTS
# The outcomes of a pass. The last two are successes; SOME_ROWS means that some weight was 0.
_NO_LOADER, DECLINED, SOME_ROWS, ALL_ROWS = range(-1, 3)
ONE_GROUP = np.empty(0, np.int64)  # in place of the lengths of groups
NO_STORES = np.empty((MOST_OUTPUTS, 0))
NO_COUNTS = _NO_PROGRAM = np.empty((0, 0), np.int64)

Gaps: TypeAlias = NDArray[np.uint16]  # for each row of a block, the outputs in which it is omitted

# A line for each dtype's number, filled in when the dtype is first met: the addresses of its
# loaders for any stride and for contiguous values, and its item size.
_LOADERS = np.zeros((OTHER_DTYPE + 1, 3), np.int64)
_STRIDED, _CONTIGUOUS, _SIZE = range(3)
_FLOAT64 = np.dtype(np.float64).num
_call_loader = caller(loaders.LOAD)
_call_clean = caller(CLEAN)
_call_row_major = caller(UPDATE_ROW_MAJOR)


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


@jitable
def _rows_from(view: View, row: int) -> tuple[int, int]:
    """Return the address of a row of an array, and the stride to the next."""
    _, address, _, _, row_stride, _ = view
    return address + row * row_stride, row_stride


@jitable
def _count_gaps(block: tuple[Floats, Floats, Floats], gaps: Gaps, has_earlier: bool) -> None:
    """Count one more gap in each row that has one in this output's block."""
    y, p, w = block
    for i in range(len(y)):
        gaps[i] = (gaps[i] if has_earlier else 0) + has_gap(y[i], p[i], w[i])


@jitable
def _count_rows(gaps: Gaps, rows: int, outputs: int, counts: Integers) -> None:
    """Add a block to the counts of rows with any pair scored, with any omitted, and of all rows."""
    unscored = dropped = 0
    for i in range(len(gaps)):
        unscored += gaps[i] == outputs
        dropped += gaps[i] > 0
    for column, more in enumerate((rows - unscored, dropped, rows)):
        counts[column] += more


@jitable
def _update_output(
    program: Table,
    block: tuple[Floats, Floats, Floats],
    cell: Floats,
    store: Floats,
    finite: bool,
    clean: int,
    scratch: Floats,
) -> int:
    """Add a block of one output to its cell. Return the rows omitted, or -1 if it is not finite."""
    y, p, w = block
    rows = complete = len(y)
    if clean != NO_CLEANER:
        complete, finite = _call_clean(clean, (y, p, w, scratch)), True
        if complete <= 0:
            return complete or rows
        if complete < rows:
            y, p, w = cleaned_rows(y, w, scratch, complete)
    for line in range(len(program)):
        if not run_statistic(program[line], y, p, w, cell, store, finite or line > 0):
            return -1
    return rows - complete


@kernel(
    types.int64(
        *[TABLE] * 3,
        *[types.view] * 3,
        *[types.int64] * 3,
        types.Array(types.int64, readonly=True),
        *[MATRIX] * 3,
        types.Array(types.int64, 2),
    )
)
def _update_views(
    known_loaders: Table,
    program: Table,
    row_major: Table,
    y: View,
    p: View,
    w: View,
    weighted: int,
    finite: int,
    clean: int,
    lengths: Integers,
    cells: Floats,
    stores: Floats,
    scratch: Floats,
    counts: Integers,
) -> int:
    """Check the shapes of y, p and w, add their rows to the cells, and return the outcome.

    It declines unequal shapes, rows or sums that are not finite, negative weights, and a total
    weight that is 0 or near overflow. `update_short` describes the arguments.
    """
    rows, groups = y[ROWS], max(len(lengths), 1)
    outputs = len(cells) // groups
    if not rows or p[ROWS] != rows or w[ROWS] != rows or (weighted and w[COLUMNS] != VECTOR):
        return DECLINED
    if abs(y[COLUMNS]) != outputs or abs(p[COLUMNS]) != outputs:
        return DECLINED
    for view in (y, p, w):
        if not (_is_plain(view) or known_loaders[view[DTYPE], _STRIDED]):
            return _NO_LOADER

    y_scratch, p_scratch = stack_array(BLOCK_ROWS, np.float64), stack_array(BLOCK_ROWS, np.float64)
    w_scratch, positive, negative, weight = stack_array(BLOCK_ROWS, np.float64), 0, 0, 0.0
    gaps, pending = stack_array(BLOCK_ROWS, np.uint16), stack_array(MOST_OUTPUTS, np.uint8)
    end = 0
    for group in range(groups):
        start, end = end, end + (lengths[group] if len(lengths) else rows)
        group_cells = cells[group * outputs : (group + 1) * outputs]
        for row in range(start, end, BLOCK_ROWS):
            size = min(BLOCK_ROWS, end - row)
            w_block = w_scratch[:size]
            if weighted:
                (w_block,) = _fetch_block(known_loaders, w, 0, row, w_block)
                for i in range(size):
                    positive += w_block[i] > 0
                    negative += w_block[i] < 0
                    weight = accumulate(weight, w_block[i])
            pending[:outputs] = 1
            for line in range(len(row_major)):
                block = (*_rows_from(y, row), *_rows_from(p, row))
                arguments = block, w_block, group_cells, row_major[line, FIRST_FIELD], pending
                _call_row_major(row_major[line, KERNEL], arguments)

            has_gaps = False  # until then, `gaps` is not set
            for k in range(outputs):
                if not pending[k]:
                    continue
                (y_block,) = _fetch_block(known_loaders, y, k, row, y_scratch[:size])
                (p_block,) = _fetch_block(known_loaders, p, k, row, p_scratch[:size])
                blocks = y_block, p_block, w_block if weighted else y_block
                omitted = _update_output(
                    program, blocks, group_cells[k], stores[k], finite != 0, clean, scratch
                )
                if omitted < 0:
                    return DECLINED
                if omitted:
                    _count_gaps(blocks, gaps, has_gaps)
                    has_gaps = True
            if len(counts):
                _count_rows(gaps[: size if has_gaps else 0], size, outputs, counts[group])

    alarm, fields = 0.0, floats_at(np.int64(cells.ctypes.data), cells.size)
    for field in range(0 if stores.size else len(fields)):  # a store's bounds may be infinite
        alarm = accumulate_product(alarm, fields[field], 0.0)
    if alarm != 0 or negative or (weighted and not 0 < 4 * weight < np.inf):
        return DECLINED
    return SOME_ROWS if weighted and positive < rows else ALL_ROWS


@lru_cache(maxsize=256)
def _cached_program(layout: Layout, weighted: bool) -> Table:
    """Return the table of a layout's update kernels, which is built only once."""
    return assemble(layout, update_kernels(layout, weighted))


@lru_cache(maxsize=256)
def _cached_row_major(layout: Layout, weighted: bool, *dtypes: np.dtype[Any]) -> Table:
    """Return a layout's program for row-major blocks of y and p, which is empty if it has none."""
    arrays = [np.empty((1, MOST_OUTPUTS), dtype) for dtype in dtypes]
    return row_major_program(layout, Chunk.of_arrays(arrays + [np.empty(1)] * weighted, False))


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
    stores: Floats = NO_STORES,
    finite: bool = False,
    omit_missing: bool = False,
    counts: Integers = NO_COUNTS,
    lengths: Integers = ONE_GROUP,
) -> int:
    """Add the rows of short NumPy arrays to cells shaped (outputs, fields), in one kernel call.

    Return ALL_ROWS, SOME_ROWS if some weight was 0, or DECLINED, after which the cells are spoilt.
    `outputs_of` must have accepted the arrays. `finite` skips the check for NaN and infinity.
    `counts` gains the rows, as `State.row_counts` has them. Rows that are sorted by group come with
    the `lengths` of the groups, and with the cells of each group in turn.
    """
    weighted, weights = w is not None, y if w is None else w
    program, row_major = _cached_program(layout, weighted), _NO_PROGRAM
    if len(cells) > loaders.MOST_INTERLEAVED and _is_row_major(y) and _is_row_major(p):
        row_major = _cached_row_major(layout, weighted, y.dtype, p.dtype)
    clean, scratch = NO_CLEANER, NO_STORES
    if omit_missing:
        clean, scratch = cleaner(True).address, np.empty((3, BLOCK_ROWS))
    status: int = _update_views.run(
        _LOADERS,
        program,
        row_major,
        y,
        p,
        weights,
        weighted,
        finite,
        clean,
        lengths,
        cells,
        stores,
        scratch,
        counts,
    )
    if status != _NO_LOADER:
        return status
    if not all(map(_register_loaders, (y.dtype, p.dtype, weights.dtype))):
        return DECLINED
    return update_short(layout, cells, y, p, w, stores, finite, omit_missing, counts, lengths)


def _is_row_major(array: NDArray[Any]) -> bool:
    """Return whether an array has many outputs, which lie side by side."""
    is_wide = array.ndim == 2 and array.shape[1] > loaders.MOST_INTERLEAVED
    return is_wide and array.strides[1] == array.itemsize
