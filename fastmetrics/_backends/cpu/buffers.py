"""A few groups of one output, with no sort: rows are scattered into a small buffer for each group.

A buffer that fills is absorbed as any block is. Each row is thus touched once, and the buffers stay
in cache.
"""

import numpy as np

from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._backends.cpu.codes import STORED, WORDS, Codes, Stored, Words, load_codes
from fastmetrics._backends.cpu.gaps import cleaner
from fastmetrics._backends.cpu.program import (
    NonFiniteError,
    absorb_block,
    absorb_kernels,
    assemble,
)
from fastmetrics._backends.cpu.sorting import AHEAD_BYTES
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, prefetch, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, MATRIX, Layout

_BUFFER_ROWS = 128
_BUFFER_STRIDE = _BUFFER_ROWS + 4  # at a power of two, all buffers would share a few cache sets
_CODED_ROWS = AHEAD_BYTES // 8  # so that reading these labels prefetches just the next

_FILL = types.int64(BLOCK, BLOCK, BLOCK, WORDS, types.int64, WORDS, CELL)
_fill = caller(_FILL)


@variants(2, 3)
def _filler(operands: int) -> Kernel:
    """A kernel of its own, so that this loop has the registers to itself."""

    @kernel(_FILL, internal=True)
    def fill(
        y: Floats, p: Floats, w: Floats, codes: Words, row: int, held: Words, buffers: Floats
    ) -> int:
        """Go on until a buffer is full, and give the next row. A row's values lie side by side."""
        while row < len(codes):
            i, row = np.uint64(row), row + 1
            prefetch(np.int64(y.ctypes.data) + 8 * row + AHEAD_BYTES)
            prefetch(np.int64(p.ctypes.data) + 8 * row + AHEAD_BYTES)
            group, a, b = codes[i], y[i], p[i]
            slot = np.int64(held[group])
            held[group] = slot + 1
            at = operands * (np.int64(group) * _BUFFER_STRIDE + slot)
            buffers[np.uint64(at)], buffers[np.uint64(at + 1)] = a, b
            if operands == 3:
                prefetch(np.int64(w.ctypes.data) + 8 * row + AHEAD_BYTES)
                buffers[np.uint64(at + 2)] = w[i]
            if slot == _BUFFER_ROWS - 1:
                break
        return row

    return fill


@variants(2, 3)
def _scatterer(operands: int) -> Kernel:
    @jitable
    def unpacked(buffer: Floats, size: int, scratch: Floats) -> tuple[Floats, Floats, Floats]:
        y, p, w = scratch[0, :size], scratch[1, :size], scratch[2, :size]
        for i in range(size):
            y[i], p[i] = buffer[np.uint64(operands * i)], buffer[np.uint64(operands * i + 1)]
            if operands == 3:
                w[i] = buffer[np.uint64(operands * i + 2)]
        return y, p, w if operands == 3 else y

    @kernel(
        types.boolean(
            TABLE,
            TABLES,
            types.UniTuple(types.int64, 6),
            STORED,
            *[WORDS] * 2,
            CELL,
            MATRIX,
            types.Array(types.int64, 2),
            types.Array(types.float64, 3),
        ),
        prefetch=True,
    )
    def scatter(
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
        room, block = stack_array(BLOCK_ROWS, np.int64), stack_array(BLOCK_ROWS, np.uint32)
        y = p = w = scratch[0, 0]
        codes, done, row, rest, gaps = block[:0], 0, 0, 0, 0
        while rest < len(cells):  # one loop, so that absorbing is compiled once
            if row == len(codes) and done < rows:
                codes = block[: min(_CODED_ROWS, rows - done)]
                load_codes(stored, ranks, done, room, codes)
                y, p, w = fetch_rows(
                    fetch, tables, output, first_row + done, len(codes), scratch[0]
                )
                done, row = done + len(codes), 0
            if row < len(codes):
                row = _fill(fill, (y, p, w, codes, row, held, buffers))
                group, least = np.int64(codes[row - 1]), _BUFFER_ROWS
            else:
                group, least, rest = np.int64(rest), 1, rest + 1
            size = int(np.int64(held[group]))
            if size >= least:
                a, b, c = unpacked(buffers[operands * _BUFFER_STRIDE * group :], size, scratch[1])
                gaps = absorb_block(program, a, b, c, cells[group], 0, scratch[1], clean, gaps > 0)
                if gaps < 0:
                    return False
                held[group] = 0
                counts[0, group] += size
                counts[1, group] += gaps
        return True

    return scatter


def absorb(layout: Layout, cells: Floats, chunk: Chunk, codes: Codes, rows: range) -> Integers:
    """Add some rows to cells of (groups, fields). Gives each group's rows, and those left out."""
    program = assemble(layout, absorb_kernels(layout, chunk.weight is not None))
    operands, counts = len(chunk.operands), np.zeros((2, codes.size), np.int64)
    helpers = blocks.fetch.address, _filler(operands).address, cleaner(chunk.omit_missing).address
    job = *helpers, chunk.outputs.start, chunk.span.start + rows.start, len(rows)
    source = blocks.describe_chunk(chunk), job, codes.stored(rows.start), codes.ranks
    buffers = np.zeros(codes.size, np.uint32), np.empty(codes.size * operands * _BUFFER_STRIDE)
    own = *buffers, cells, counts, np.empty((2, 3, BLOCK_ROWS))
    if not _scatterer(operands).run(program, *source, *own):
        raise NonFiniteError
    return counts
