"""Scattering rows in any order into a small buffer for each of a few groups.

A buffer that fills is added to its group's cell as any block is. Each row is thus touched once,
and the buffers stay in cache.
"""

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._cpu.codes import INTEGER_VIEW, WORDS, Codes, IntegerView, Words, fetch_ids
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    NonFiniteError,
    aligned_empty,
    assemble,
    update_block,
    update_kernels,
)
from fastmetrics._cpu.sorting import AHEAD_BYTES
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, caller, floats_at, prefetch, stack_array
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, INDEX, MATRIX, Layout
from fastmetrics._views.chunk import Chunk

_BUFFER_ROWS = 128
# From one operand's buffer to the next. At a power of two, all would share a few cache sets.
_BUFFER_STRIDE = _BUFFER_ROWS + LINE

_FILL = types.int64(BLOCK, BLOCK, BLOCK, INDEX, types.int64, types.int64, WORDS, CELL)
_call_fill = caller(_FILL)


def add_to_groups(
    layout: Layout, chunk: Chunk, group_ids: Codes, rows: range, cells: Floats
) -> Integers:
    """Add some rows of a chunk with one output to cells, which are shaped (groups, fields).

    Return each group's number of rows, and then its number of rows omitted.
    Raises NonFiniteError if a row cannot be scored.
    """
    operands, groups = len(chunk.operands), group_ids.size
    counts = np.zeros((2, groups), np.int64)
    if not _scatter_rows.run(
        assemble(layout, update_kernels(layout, chunk.weight is not None)),
        blocks.describe_chunk(chunk),
        (
            blocks.fetch.address,
            _make_filler(operands).address,
            cleaner(chunk.omit_missing).address,
            chunk.outputs.start,
            chunk.span.start + rows.start,
            len(rows),
        ),
        group_ids.view_from(rows.start),
        group_ids.ranks,
        np.zeros(groups, np.uint32),
        aligned_empty(groups, operands, _BUFFER_STRIDE),
        cells,
        counts,
        np.empty((2, 3, BLOCK_ROWS)),
    ):
        raise NonFiniteError
    return counts


@variants(2, 3)
def _make_filler(operands: int) -> Kernel:
    """Make the kernel that copies rows of 2 operands, or 3 with weights, to their groups' buffers.

    It is a kernel of its own so that its loop has the registers to itself.
    """

    @kernel(_FILL, internal=True)
    def fill(
        y: Floats,
        p: Floats,
        w: Floats,
        ids: Integers,
        offset: int,
        row: int,
        lengths: Words,
        buffers: Floats,
    ) -> int:
        """Copy rows from `row` on until a buffer is full or none is left; return the next row."""
        while row < len(ids):
            i, row = np.uint64(row), row + 1
            prefetch(np.int64(y.ctypes.data) + 8 * row + AHEAD_BYTES)
            prefetch(np.int64(p.ctypes.data) + 8 * row + AHEAD_BYTES)
            prefetch(np.int64(ids.ctypes.data) + 8 * row + AHEAD_BYTES)
            group, y_i, p_i = ids[i] - offset, y[i], p[i]
            slot = np.int64(lengths[np.uint64(group)])
            lengths[np.uint64(group)] = slot + 1
            at = operands * _BUFFER_STRIDE * group + slot
            buffers[np.uint64(at)], buffers[np.uint64(at + _BUFFER_STRIDE)] = y_i, p_i
            if operands == 3:
                prefetch(np.int64(w.ctypes.data) + 8 * row + AHEAD_BYTES)
                buffers[np.uint64(at + 2 * _BUFFER_STRIDE)] = w[i]
            if slot == _BUFFER_ROWS - 1:
                break
        return row

    return fill


@kernel(
    types.boolean(
        TABLE,
        TABLES,
        types.UniTuple(types.int64, 6),
        INTEGER_VIEW,
        *[WORDS] * 2,
        types.Array(types.float64, 3),
        MATRIX,
        types.Array(types.int64, 2),
        types.Array(types.float64, 3),
    ),
    prefetch=True,
)
def _scatter_rows(
    program: Table,
    tables: Tables,
    settings: tuple[int, ...],
    view: IntegerView,
    ranks: Words,
    lengths: Words,
    buffers: Floats,
    cells: Floats,
    counts: Integers,
    scratch: Floats,
) -> bool:
    """Copy rows to a buffer for each group, and add a buffer to its group's cell when it fills.

    The buffers are emptied at the end. `counts` gets each group's rows, and then those omitted.
    Return False if a row cannot be scored.
    """
    fetch, fill, clean, output, first_row, rows = settings
    id_scratch, flat = (
        stack_array(BLOCK_ROWS, np.int64),
        floats_at(np.int64(buffers.ctypes.data), buffers.size),
    )
    y = p = w = scratch[0, 0]
    ids, offset, fetched, row, flushed, gaps = id_scratch[:0], 0, 0, 0, 0, 0
    while flushed < len(cells):  # one loop, so that `update_block` is compiled once
        if row == len(ids) and fetched < rows:
            size = min(BLOCK_ROWS, rows - fetched)
            ids, offset = fetch_ids(view, ranks, fetched, size, id_scratch)
            y, p, w = fetch_rows(fetch, tables, output, first_row + fetched, size, scratch[0])
            fetched, row = fetched + size, 0
        if row < len(ids):
            row = _call_fill(fill, (y, p, w, ids, offset, row, lengths, flat))
            group, enough = ids[row - 1] - offset, _BUFFER_ROWS
        else:
            group, enough, flushed = flushed, 1, flushed + 1
        size = int(np.int64(lengths[group]))
        if size >= enough:
            buffer = buffers[group]
            ys, ps, ws = (
                buffer[0, :size],
                buffer[1, :size],
                buffer[2 if len(buffer) == 3 else 0, :size],
            )
            gaps = update_block(program, ys, ps, ws, cells[group], 0, scratch[1], clean, gaps > 0)
            if gaps < 0:
                return False
            lengths[group] = 0
            counts[0, group] += size
            counts[1, group] += gaps
    return True
