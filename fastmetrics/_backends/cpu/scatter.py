"""A few groups on the CPU, with no sort: rows are scattered into a small buffer for each group.

A buffer that fills is absorbed as any block is. The buffers stay in cache, so the rows are read
once, where a sort writes and reads them again.
"""

from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._backends.cpu.groups import Codes
from fastmetrics._backends.cpu.program import (
    NonFiniteError,
    absorb_block,
    absorb_kernels,
    assemble,
    cleaner,
    merge_into,
    new_scratch,
)
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, prefetch
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, INDEX, MATRIX, Layout

_BUFFER_ROWS = 128
_BUFFER_STRIDE = _BUFFER_ROWS + 4  # at a power of two, all buffers would share a few cache sets
_MOST_GROUPS = 2048
_TASK_ROWS = 2**19  # each task has its own cells, which merge in order


def suit(chunk: Chunk, groups: int) -> bool:
    """Whether buffers repay compiling, and are faster than sorting."""
    return len(chunk.outputs) == 1 and groups <= _MOST_GROUPS and chunk.rows >= _TASK_ROWS


_FILL = types.int64(BLOCK, BLOCK, BLOCK, types.Array(types.uint32), INDEX, CELL)
_fill = caller(_FILL)


@variants(2, 3)
def _filler(operands: int) -> Kernel:
    """A kernel of its own, so that this loop has the registers to itself."""

    @kernel(_FILL, internal=True)
    def fill(y: Floats, p: Floats, w: Floats, codes: Codes, seen: Integers, buffers: Floats) -> int:
        """Scatter rows until a buffer is full, and count them. A row's values lie side by side."""
        for i in range(len(codes)):
            group, a, b = codes[i], y[i], p[i]
            slot = seen[group] & (_BUFFER_ROWS - 1)
            seen[group] += 1
            at = operands * (group * _BUFFER_STRIDE + slot)
            prefetch(np.int64(buffers.ctypes.data) + 8 * at + 64)
            prefetch(np.int64(y.ctypes.data) + 8 * i + 512)
            prefetch(np.int64(p.ctypes.data) + 8 * i + 512)
            buffers[np.uint64(at)], buffers[np.uint64(at + 1)] = a, b
            if operands == 3:
                buffers[np.uint64(at + 2)] = w[i]
            if slot == _BUFFER_ROWS - 1:
                return i + 1
        return len(codes)

    return fill


@variants(2, 3)
def _scatterer(operands: int) -> Kernel:
    @jitable
    def empty(
        program: Table, rows: Floats, size: Any, cells: Floats, scratch: Floats, clean: int
    ) -> bool:
        y, p, w = scratch[0, :size], scratch[1, :size], scratch[2, :size]
        for i in range(size):
            y[i], p[i] = rows[np.uint64(operands * i)], rows[np.uint64(operands * i + 1)]
            if operands == 3:
                w[i] = rows[np.uint64(operands * i + 2)]
        return (
            absorb_block(program, y, p, w if operands == 3 else y, cells, 0, scratch, clean, False)
            >= 0
        )

    @kernel(
        types.boolean(
            TABLE,
            TABLES,
            types.UniTuple(types.int64, 4),
            types.Array(types.uint32),
            INDEX,
            CELL,
            *[MATRIX] * 3,
        )
    )
    def scatter(
        program: Table,
        tables: Tables,
        job: tuple[int, int, int, int],
        codes: Codes,
        seen: Integers,
        buffers: Floats,
        cells: Floats,
        fetched: Floats,
        scratch: Floats,
    ) -> bool:
        fetch, fill, clean, first_row = job
        stride = operands * _BUFFER_STRIDE
        for start in range(0, len(codes), BLOCK_ROWS):
            left, row = codes[start : start + BLOCK_ROWS], first_row + start
            y, p, w = fetch_rows(fetch, tables, 0, row, len(left), fetched)
            while len(left):
                taken = _fill(fill, (y, p, w, left, seen, buffers))
                group = left[taken - 1]
                if not seen[group] & (_BUFFER_ROWS - 1) and not empty(
                    program,
                    buffers[group * stride :],
                    np.int64(_BUFFER_ROWS),
                    cells[group],
                    scratch,
                    clean,
                ):
                    return False
                y, p, w, left = y[taken:], p[taken:], w[taken:], left[taken:]
        for rest in range(len(cells)):
            size = seen[rest] & (_BUFFER_ROWS - 1)
            if size and not empty(
                program, buffers[rest * stride :], size, cells[rest], scratch, clean
            ):
                return False
        return True

    return scatter


def reduce(
    layout: Layout, identity: Floats, chunk: Chunk, codes: Codes, groups: int
) -> tuple[Floats, Integers]:
    """The cells of each code, shaped (groups, 1, fields), and its rows."""
    program = assemble(layout, absorb_kernels(layout, chunk.weight is not None))
    tables = blocks.describe_chunk(chunk)
    tasks = -(-chunk.rows // _TASK_ROWS)
    cells = np.empty((tasks, groups, 1, layout.width))
    cells[:] = identity
    seen = np.zeros((tasks, groups + 8), dtype=np.int64)  # each on its own cache lines
    operands = len(chunk.operands)
    helpers = blocks.fetch.address, _filler(operands).address, cleaner(chunk.omit_missing).address

    def work(task: int) -> None:
        start = task * _TASK_ROWS
        rows = (*helpers, chunk.span.start + start), codes[start : start + _TASK_ROWS], seen[task]
        buffers = np.empty(groups * operands * _BUFFER_STRIDE)
        own = buffers, cells[task, :, 0], new_scratch(), new_scratch()
        if not _scatterer(operands).run(program, tables, *rows, *own):
            raise NonFiniteError

    threads.each(work, tasks)
    places = np.tile(np.arange(groups, dtype=np.int64), tasks - 1)
    merge_into(layout, cells[0], places, cells[1:].reshape(-1, 1, layout.width))
    return cells[0], seen[:, :groups].sum(axis=0)
