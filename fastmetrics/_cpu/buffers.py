"""A few groups of one output, with no sort: rows are scattered into a small buffer for each group.

A buffer that fills is absorbed as any block is. Each row is thus touched once, and the buffers stay
in cache.
"""

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._cpu.codes import STORED, WORDS, Codes, Stored, Words, fetch_codes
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
_STRIDE = _BUFFER_ROWS + LINE

_FILL = types.int64(BLOCK, BLOCK, BLOCK, INDEX, types.int64, types.int64, WORDS, CELL)
_fill = caller(_FILL)


@variants(2, 3)
def _filler(operands: int) -> Kernel:
    """A kernel of its own, so that this loop has the registers to itself."""

    @kernel(_FILL, internal=True)
    def fill(
        y: Floats,
        p: Floats,
        w: Floats,
        numbers: Integers,
        least: int,
        row: int,
        held: Words,
        buffers: Floats,
    ) -> int:
        """Go on until a buffer is full, and give the next row."""
        while row < len(numbers):
            i, row = np.uint64(row), row + 1
            prefetch(np.int64(y.ctypes.data) + 8 * row + AHEAD_BYTES)
            prefetch(np.int64(p.ctypes.data) + 8 * row + AHEAD_BYTES)
            prefetch(np.int64(numbers.ctypes.data) + 8 * row + AHEAD_BYTES)
            group, a, b = numbers[i] - least, y[i], p[i]
            slot = np.int64(held[np.uint64(group)])
            held[np.uint64(group)] = slot + 1
            at = operands * _STRIDE * group + slot
            buffers[np.uint64(at)], buffers[np.uint64(at + _STRIDE)] = a, b
            if operands == 3:
                prefetch(np.int64(w.ctypes.data) + 8 * row + AHEAD_BYTES)
                buffers[np.uint64(at + 2 * _STRIDE)] = w[i]
            if slot == _BUFFER_ROWS - 1:
                break
        return row

    return fill


@kernel(
    types.boolean(
        TABLE,
        TABLES,
        types.UniTuple(types.int64, 6),
        STORED,
        *[WORDS] * 2,
        types.Array(types.float64, 3),
        MATRIX,
        types.Array(types.int64, 2),
        types.Array(types.float64, 3),
    ),
    prefetch=True,
)
def _scatter(
    program: Table,
    tables: Tables,
    job: tuple[int, ...],
    stored: Stored,
    ranks: Words,
    held: Words,
    buffers: Floats,
    cells: Floats,
    counts: Table,
    scratch: Floats,
) -> bool:
    fetch, fill, clean, output, first_row, rows = job
    room, flat = (
        stack_array(BLOCK_ROWS, np.int64),
        floats_at(np.int64(buffers.ctypes.data), buffers.size),
    )
    y = p = w = scratch[0, 0]
    numbers, least, done, row, rest, gaps = room[:0], 0, 0, 0, 0, 0
    while rest < len(cells):  # one loop, so that absorbing is compiled once
        if row == len(numbers) and done < rows:
            size = min(BLOCK_ROWS, rows - done)
            numbers, least = fetch_codes(stored, ranks, done, size, room)
            y, p, w = fetch_rows(fetch, tables, output, first_row + done, size, scratch[0])
            done, row = done + size, 0
        if row < len(numbers):
            row = _fill(fill, (y, p, w, numbers, least, row, held, flat))
            group, enough = numbers[row - 1] - least, _BUFFER_ROWS
        else:
            group, enough, rest = rest, 1, rest + 1
        size = int(np.int64(held[group]))
        if size >= enough:
            own = buffers[group]
            a, b, c = own[0, :size], own[1, :size], own[2 if len(own) == 3 else 0, :size]
            gaps = update_block(program, a, b, c, cells[group], 0, scratch[1], clean, gaps > 0)
            if gaps < 0:
                return False
            held[group] = 0
            counts[0, group] += size
            counts[1, group] += gaps
    return True


def update(layout: Layout, cells: Floats, chunk: Chunk, codes: Codes, rows: range) -> Integers:
    """Add some rows to cells of (groups, fields). Gives each group's rows, and those left out."""
    program = assemble(layout, update_kernels(layout, chunk.weight is not None))
    operands, counts = len(chunk.operands), np.zeros((2, codes.size), np.int64)
    helpers = blocks.fetch.address, _filler(operands).address, cleaner(chunk.omit_missing).address
    job = *helpers, chunk.outputs.start, chunk.span.start + rows.start, len(rows)
    source = blocks.describe_chunk(chunk), job, codes.stored(rows.start), codes.ranks
    buffers = np.zeros(codes.size, np.uint32), aligned_empty(codes.size, operands, _STRIDE)
    own = *buffers, cells, counts, np.empty((2, 3, BLOCK_ROWS))
    if not _scatter.run(program, *source, *own):
        raise NonFiniteError
    return counts
