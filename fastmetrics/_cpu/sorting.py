"""Copying rows so that each group's lie together: a stable counting sort.

It moves one column at a time, since each group keeps a cache line open. Where even those are too
many, rows go first to a partition by their code's high bits, and each partition is sorted in cache.
Being stable, it gives the same order however the threads share it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_from
from fastmetrics._cpu.codes import STORED, WORDS, Codes, Stored, Words, load_codes
from fastmetrics._cpu.program import copy_cells
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, prefetch, stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, INDEX, MATRIX
from fastmetrics._views.chunk import Chunk

MOST_AT_ONCE = 2048  # groups, in one level of the sort
_NEAR_ROWS = 2**17  # of one column, in the second cache
AHEAD_BYTES = 4096  # how far a loop that scatters rows prefetches them
_PADDING = 32  # keeps each thread's counts on cache lines of their own
_LOW = types.Array(types.uint16)


class Grouped(NamedTuple):
    """A chunk in runs, each of one group's rows."""

    chunk: Chunk
    edges: Integers  # where each run begins, and then where the last ends
    owners: Integers  # the group of each run


@jitable
def _tally(codes: Any, shift: int, counts: Words) -> None:
    for i in range(len(codes)):
        counts[codes[i] >> np.uint32(shift)] += np.uint32(1)


@jitable
def _place(codes: Any, cursors: Words, places: Words) -> None:
    """Give each row its place in the sorted order."""
    for i in range(len(codes)):
        code = codes[i]
        place = cursors[code]
        cursors[code], places[i] = place + np.uint32(1), place


@jitable
def _scatter(values: Floats, places: Words, target: Floats, far: bool) -> None:
    """Stores that miss the cache hold up the loads, which must therefore be asked for early.

    A target that is `far`, beyond the core's own cache, is asked for too.
    """
    source, end = np.int64(values.ctypes.data) + AHEAD_BYTES, len(places) - len(places) % LINE
    for first in range(0, end, LINE):
        prefetch(source + 8 * first)
        for step in range(LINE):
            i = np.uint64(first + step)
            if far:
                prefetch(np.int64(target.ctypes.data) + 8 * (places[i] + LINE))
            target[places[i]] = values[i]
    for rest in range(end, len(places)):
        target[places[rest]] = values[rest]


@kernel(types.void(STORED, WORDS, types.int64, WORDS, WORDS), prefetch=True)
def _count(stored: Stored, ranks: Words, shift: int, codes: Words, counts: Words) -> None:
    room = stack_array(BLOCK_ROWS, np.int64)
    counts[:] = 0
    for start in range(0, len(codes), BLOCK_ROWS):
        block = codes[start : start + BLOCK_ROWS]
        load_codes(stored, ranks, start, room, block)
        _tally(block, shift, counts)


@kernel(types.void(TABLES, types.UniTuple(types.int64, 5), WORDS, WORDS, _LOW, MATRIX))
def _move(
    tables: Tables, job: tuple[int, ...], codes: Words, cursors: Words, low: Any, columns: Floats
) -> None:
    """With a shift, the low bits of each code move too."""
    fetch, row, first_output, outputs, shift = job
    scratch = stack_array(BLOCK_ROWS, np.float64)
    if shift:
        for i in range(len(codes)):
            code = codes[i]
            part = code >> np.uint32(shift)
            place = cursors[part]
            cursors[part], codes[i] = place + np.uint32(1), place
            prefetch(np.int64(low.ctypes.data) + 2 * place + 64)
            low[place] = code & ((1 << shift) - 1)
    else:
        _place(codes, cursors, codes)
    for column in range(len(columns)):
        table, output = tables[column // outputs], first_output + column % outputs
        for start in range(0, len(codes), BLOCK_ROWS):
            places = codes[start : start + BLOCK_ROWS]
            (block,) = fetch_from(fetch, table, output, row + start, scratch[: len(places)])
            _scatter(block, places, columns[column], columns.shape[1] > _NEAR_ROWS)


@kernel(types.void(INDEX, _LOW, MATRIX, INDEX, WORDS, WORDS, CELL))
def _sort_each(
    parts: Integers,
    low: Any,
    columns: Floats,
    edges: Integers,
    cursors: Words,
    places: Words,
    spare: Floats,
) -> None:
    """Sort partitions where they lie, and write where each of their groups begins."""
    for part in range(len(parts) - 1):
        start, end, taken = parts[part], parts[part + 1], 0
        codes = low[start:end]
        cursors[:] = 0
        _tally(codes, 0, cursors)
        for code in range(len(cursors)):
            edges[part * len(cursors) + code] = start + taken
            cursors[code], taken = taken, taken + cursors[code]
        _place(codes, cursors, places)
        for column in range(len(columns)):
            own = columns[column][start:end]
            _scatter(own, places[: len(own)], spare, False)
            copy_cells(spare[: len(own)], own)


class Sorter:
    """Room for so many rows of a chunk. Each sort overwrites the last."""

    def __init__(self, chunk: Chunk, codes: Codes, rows: int) -> None:
        self._chunk, self._codes, self._tables = chunk, codes, blocks.describe_chunk(chunk)
        self._shift = codes.size.bit_length() // 2 if codes.size > MOST_AT_ONCE else 0
        self._parts = ((codes.size - 1) >> self._shift) + 1
        self._owners = np.arange(codes.size, dtype=np.int64)
        outputs = len(chunk.outputs)
        weights = min(chunk.weight.outputs, outputs) if chunk.weight else 0
        # One allocation, which the allocator hands back for the next chunk without page faults.
        width = 2 * outputs + weights
        room = np.empty((8 * width + (6 if self._shift else 4)) * rows, np.uint8)
        columns, places, low = np.split(room, [8 * width * rows, (8 * width + 4) * rows])
        self._columns = columns.view(np.float64).reshape(width, rows)
        self._places, self._low = places.view(np.uint32), low.view(np.uint16)
        y, p, w = (
            self._columns[first : first + outputs] for first in range(0, 3 * outputs, outputs)
        )
        self._copy = Chunk.of([each.T for each in (y, p, w) if len(each)], chunk.omit_missing)

    def sort(self, start: int, end: int) -> Grouped:
        """Rows count from the start of the chunk. Each group has a run, which may be empty."""
        chunk, codes, shift = self._chunk, self._codes, self._shift
        cuts = threads.shares(end - start)
        cursors = np.empty((len(cuts), self._parts + _PADDING), np.uint32)

        def count(task: int) -> None:
            stored, own = codes.stored(start + cuts[task].start), self._places[cuts[task]]
            _count.run(stored, codes.ranks, shift, own, cursors[task])

        def move(task: int) -> None:
            row = chunk.span.start + start + cuts[task].start
            job = blocks.fetch.address, row, chunk.outputs.start, len(chunk.outputs), shift
            own = self._places[cuts[task]], cursors[task]
            _move.run(self._tables, job, *own, self._low, self._columns)

        threads.each(count, len(cuts))
        counts = cursors.T.ravel()
        cursors[:] = (counts.cumsum(dtype=np.uint32) - counts).reshape(-1, len(cuts)).T
        edges = cursors[0, : self._parts + 1].astype(np.int64)
        threads.each(move, len(cuts))
        copy = self._copy._replace(span=range(end - start))
        return Grouped(copy, self._within(edges) if shift else edges, self._owners)

    def _within(self, parts: Integers) -> Integers:
        shift = self._shift
        edges = np.full((self._parts << shift) + 1, parts[-1], np.int64)

        def work(first: int, end: int) -> None:
            own, cursors = parts[first : end + 1], np.empty(1 << shift, np.uint32)
            room = cursors, self._places[own[0] :], np.empty(np.diff(own).max())
            _sort_each.run(own, self._low, self._columns, edges[first << shift :], *room)

        threads.each_run(work, parts)
        return edges[: self._codes.size + 1]
