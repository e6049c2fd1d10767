"""Rows into random buckets by their position, with no hash or sort for each row.

The stream is cut into stretches that stay in cache. One seeded partition of a stretch's rows serves
them all, and each stretch hands its parts to the buckets in another way. So within a stretch the
buckets are independent draws, and between stretches they are uncorrelated.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows, is_weighted
from fastmetrics._backends.cpu.gaps import cleaner
from fastmetrics._backends.cpu.program import (
    NonFiniteError,
    absorb_block,
    absorb_kernels,
    assemble,
    merge_into,
    new_scratch,
)
from fastmetrics._intervals.hashing import hashed
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import prefetch
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import INDEX, MATRIX, Layout

_STRETCH_ROWS = 2**15
_TASK_STRETCHES = 32  # each task has its own cells, which merge in order
_TASKS_AT_ONCE = 256


@lru_cache(maxsize=4)
def _partition(salt: np.uint64, bits: int) -> tuple[Any, Integers]:
    """A stretch's rows, part by part, and where each part begins. None is near a block's size."""
    codes = hashed(range(_STRETCH_ROWS), salt, bits).astype(np.uint16)
    edges = np.append(0, np.bincount(codes, minlength=2**bits).cumsum())
    return codes.argsort(kind="stable").astype(np.uint16), edges


@kernel(
    types.boolean(
        TABLE,
        TABLES,
        types.UniTuple(types.int64, 5),
        types.Array(types.uint16),
        INDEX,
        types.Array(types.uint32),
        *[MATRIX] * 3,
    )
)
def _reduce(
    program: Table,
    tables: Tables,
    job: tuple[int, int, int, int, int],
    order: Any,
    edges: Integers,
    turns: Any,
    cells: Floats,
    fetched: Floats,
    scratch: Floats,
) -> bool:
    """`origin` is the row of the chunk at which the first stretch would begin."""
    fetch, clean, origin, first_row, end_row = job
    weighted = is_weighted(tables)
    a, b, c = scratch[0], scratch[1], scratch[2]
    for stretch in range(len(turns)):
        start = origin + stretch * _STRETCH_ROWS
        row = max(start, first_row)
        size = min(start + _STRETCH_ROWS, end_row) - row
        y, p, w = fetch_rows(fetch, tables, 0, row, size, fetched)
        for part in range(len(cells)):
            own, kept = order[edges[part] : edges[part + 1]], 0
            if size == _STRETCH_ROWS:
                # Rows are taken out of order, so the next stretch must be asked for.
                for ahead in range(8 * (size + edges[part]), 8 * (size + edges[part + 1]), 64):
                    prefetch(np.int64(y.ctypes.data) + ahead)
                    prefetch(np.int64(p.ctypes.data) + ahead)
                kept = len(own)
                for i in range(kept):
                    a[i], b[i] = y[own[i]], p[own[i]]
                for i in range(kept if weighted else 0):
                    c[i] = w[own[i]]
            else:
                for i in range(len(own)):
                    at = own[i] + start - row
                    if 0 <= at < size:
                        a[kept], b[kept], c[kept] = y[at], p[at], w[at]
                        kept += 1
            shares = c[:kept] if weighted else a[:kept]
            cell = cells[part ^ turns[stretch]]
            rows = a[:kept], b[:kept], shares
            if kept and absorb_block(program, *rows, cell, 0, scratch, clean, False) < 0:
                return False
    return True


def reduce(
    layout: Layout, start: Floats, chunk: Chunk, first_row: int, salt: np.uint64, bits: int
) -> Floats:
    """The cells of 2**bits buckets, for a chunk of one output that begins at a row of a stream."""
    program = assemble(layout, absorb_kernels(layout, chunk.weight is not None))
    tables, partition, run = blocks.describe_chunk(chunk), _partition(salt, bits), _reduce.run
    helpers = blocks.fetch.address, cleaner(chunk.omit_missing).address
    identity = np.tile(start, (2**bits, 1))

    def task(stretches: range) -> Floats:
        origin = chunk.span.start + stretches.start * _STRETCH_ROWS - first_row
        job = *helpers, origin, chunk.span.start, chunk.span.stop
        turns = hashed(
            range(_STRETCH_ROWS + stretches.start, _STRETCH_ROWS + stretches.stop), salt, bits
        )
        cells, room = identity.copy(), (np.empty((3, _STRETCH_ROWS)), new_scratch())
        if not run(program, tables, job, *partition, turns, cells, *room):
            raise NonFiniteError
        return cells[:, None]

    stretches = range(first_row // _STRETCH_ROWS, -(-(first_row + chunk.rows) // _STRETCH_ROWS))
    tasks = [
        partial(task, stretches[at : at + _TASK_STRETCHES])
        for at in range(0, len(stretches), _TASK_STRETCHES)
    ]
    total = identity.copy()[:, None]
    for at in range(0, len(tasks), _TASKS_AT_ONCE):
        for cells in threads.in_order(tasks[at : at + _TASKS_AT_ONCE]):
            merge_into(layout, total, np.arange(len(total), dtype=np.int64), cells)
    return total
