"""Grouped rows on the CPU: sort them by group, then run the usual kernels on each run.

So no statistic has a grouped form. The sort is a stable counting sort, which gives the
same order however the threads share it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLE, Table, fetch_from
from fastmetrics._backends.cpu.program import (
    NonFiniteError,
    absorb_block,
    absorb_kernels,
    assemble,
    cleaner,
    copy_cells,
    new_scratch,
)
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import prefetch
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, INDEX, MATRIX, Layout

Codes = NDArray[np.uint32]
_AHEAD = 32
_CODES = types.Array(types.uint32)


class Grouped(NamedTuple):
    """A chunk as float64, with each group's rows together."""

    y: Floats  # (outputs, rows)
    p: Floats
    w: Floats  # (outputs, or 1 for all, or 0 without weights; rows)
    edges: Integers  # where each group's rows begin, and then where the last end

    @property
    def chunk(self) -> Chunk:
        return Chunk.of([each.T for each in self[:3] if len(each)], omit_missing=True)


def shares(rows: int) -> list[slice]:
    """An equal stretch of rows for each thread that they repay."""
    tasks = threads.worth(rows)
    return [slice(rows * task // tasks, rows * (task + 1) // tasks) for task in range(tasks)]


@kernel(
    types.UniTuple(types.int64, 2)(types.Array(types.int64, readonly=True), _CODES), prefetch=True
)
def _narrow(labels: Integers, codes: Codes) -> tuple[int, int]:
    low = high = labels[0]
    for i in range(len(labels)):
        low, high = min(low, labels[i]), max(high, labels[i])
        codes[i] = labels[i]
    return low, high


def narrow(labels: NDArray[Any]) -> tuple[Codes, int, int]:
    """The low 32 bits of integers, their least and their greatest; int64 in one read."""
    if labels.dtype != np.int64 or not (labels.flags.c_contiguous and labels.flags.aligned):
        return labels.astype(np.uint32), int(labels.min()), int(labels.max())
    codes, cuts = np.empty(len(labels), dtype=np.uint32), shares(len(labels))
    ends: list[int] = []
    threads.each(lambda k: ends.extend(_narrow.run(labels[cuts[k]], codes[cuts[k]])), len(cuts))
    return codes, min(ends), max(ends)


@kernel(types.void(_CODES, _CODES))
def _count(codes: Codes, counts: Codes) -> None:
    for i in range(len(codes)):
        counts[codes[i]] += 1


@kernel(types.void(_CODES, _CODES))
def _place(codes: Codes, cursors: Codes) -> None:
    """Replace each code by its row's place in the sorted order."""
    for i in range(len(codes)):
        place = cursors[codes[i]]
        cursors[codes[i]] = place + 1
        codes[i] = place


@kernel(types.void(types.int64, TABLE, types.int64, types.int64, _CODES, MATRIX, CELL))
def _scatter(
    fetch: int, table: Table, output: int, row: int, places: Codes, out: Floats, scratch: Floats
) -> None:
    for k in range(len(out)):
        target = out[k]
        address = np.int64(target.ctypes.data)
        for start in range(0, len(places), BLOCK_ROWS):
            these = places[start : start + BLOCK_ROWS]
            (block,) = fetch_from(fetch, table, output + k, row + start, scratch[: len(these)])
            for i in range(len(these)):
                prefetch(address + 8 * these[min(i + _AHEAD, len(these) - 1)])
                target[these[i]] = block[i]


def sort(chunk: Chunk, codes: Codes, size: int) -> tuple[Grouped, Integers]:
    """Sort by codes below `size`, which are overwritten. Also gives those that occur."""
    rows = chunk.rows
    cuts = shares(rows)
    parts, tasks = [codes[cut] for cut in cuts], len(cuts)
    cursors = np.zeros((tasks, size + 32), dtype=np.uint32)  # each on its own cache lines
    threads.each(lambda task: _count.run(parts[task], cursors[task]), tasks)

    counts = cursors.sum(axis=0, dtype=np.int64)
    present = np.flatnonzero(counts)
    ends = counts.cumsum()
    starts = (ends - counts).astype(np.uint32)
    for task in range(tasks):
        starts, cursors[task] = starts + cursors[task], starts

    # One allocation, which the allocator hands back for the next chunk without page faults.
    outputs = len(chunk.outputs)
    weights = min(chunk.weight.outputs, outputs) if chunk.weight else 0
    columns = np.empty((2 * outputs + weights, rows))
    y, p, w = columns[:outputs], columns[outputs : 2 * outputs], columns[2 * outputs :]
    tables, first = blocks.describe_chunk(chunk), chunk.outputs.start

    def move(task: int) -> None:
        _place.run(parts[task], cursors[task])
        row, scratch = chunk.span.start + cuts[task].start, np.empty(BLOCK_ROWS)
        for table, out in zip(tables, (y, p, w), strict=True):
            _scatter.run(blocks.fetch.address, table, first, row, parts[task], out, scratch)

    threads.each(move, tasks)
    return Grouped(y, p, w, np.append(0, ends[present])), present


@kernel(
    types.boolean(
        TABLE,
        *[MATRIX] * 3,
        INDEX,
        MATRIX,
        types.Array(types.float64, 3),
        MATRIX,
        types.int64,
    )
)
def _reduce_groups(
    program: Table,
    y: Floats,
    p: Floats,
    w: Floats,
    edges: Integers,
    identity: Floats,
    cells: Floats,
    scratch: Floats,
    clean: int,
) -> bool:
    for group in range(len(cells)):
        for k in range(len(y)):
            own = cells[group, k]
            copy_cells(identity[k], own)
            for start in range(edges[group], edges[group + 1], BLOCK_ROWS):
                end = min(start + BLOCK_ROWS, edges[group + 1])
                a, b = y[k][start:end], p[k][start:end]
                c = w[min(k, len(w) - 1)][start:end] if len(w) else a
                if absorb_block(program, a, b, c, own, k, scratch, clean, False) < 0:
                    return False
    return True


def reduce(layout: Layout, grouped: Grouped, omit_missing: bool) -> Floats:
    """The cells of a layout without stores, shaped (groups, outputs, fields)."""
    y, p, w, edges = grouped
    program = assemble(layout, absorb_kernels(layout, len(w) > 0))
    identity = layout.identity(len(y))
    cells = np.empty((len(edges) - 1, *identity.shape))

    def work(first: int, end: int) -> None:
        own = (edges[first : end + 1], identity, cells[first:end], new_scratch())
        if not _reduce_groups.run(program, y, p, w, *own, cleaner(omit_missing).address):
            raise NonFiniteError

    threads.each_run(work, edges * len(y))
    return cells
