"""Copying rows so that each group's lie together: a stable counting sort.

It moves one column at a time, since each group keeps a cache line open. Where even those are too
many, rows go first to a *partition* by the high bits of their group id, and each partition is then
sorted in cache. Being stable, the sort gives the same order however the threads share it.
"""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_from
from fastmetrics._cpu.codes import INTEGER_VIEW, WORDS, Codes, IntegerView, Words, load_ids
from fastmetrics._cpu.program import copy_floats
from fastmetrics._cpu.row_major import is_row_major
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, prefetch, stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, INDEX, MATRIX
from fastmetrics._views.chunk import Chunk

ONE_LEVEL_GROUPS = 2048  # more groups are sorted in two levels
_NEAR_ROWS = 2**17  # so many rows of one column fit in the L2 cache
AHEAD_BYTES = 4096  # how far a loop that scatters rows prefetches them
_LONG_ROW = 128  # so many outputs are quicker to copy a row at a time than a column at a time
_PAGE_VALUES = 512  # the float64 values in a page of memory
_PADDING = 32  # keeps each thread's counts on cache lines of their own

LowBits: TypeAlias = NDArray[np.uint16]  # each row's group id within its partition
_LOW_BITS = types.Array(types.uint16)


class Grouped(NamedTuple):
    """A chunk whose rows are in runs, where all the rows of a run belong to one group."""

    chunk: Chunk
    edges: Integers  # where each run begins, and then where the last ends
    group_ids: Integers  # the group id of each run


@jitable
def _tally(ids: Words | LowBits, shift: int, counts: Words) -> None:
    """Add 1 to `counts[id >> shift]` for each group id."""
    for i in range(len(ids)):
        counts[ids[i] >> np.uint32(shift)] += np.uint32(1)


@jitable
def _assign_places(ids: Words | LowBits, cursors: Words, places: Words) -> None:
    """Write each row's index in the sorted order to `places`, advancing its group's cursor."""
    for i in range(len(ids)):
        group_id = ids[i]
        place = cursors[group_id]
        cursors[group_id], places[i] = place + np.uint32(1), place


@jitable
def _scatter(values: Floats, places: Words, target: Floats, far: bool) -> None:
    """Copy each `values[i]` to `target[places[i]]`.

    Stores that miss the cache hold up the loads, so the values are prefetched. So is a target that
    is `far`, which means too large for the core's own cache.
    """
    source, end = np.int64(values.ctypes.data) + AHEAD_BYTES, len(places) - len(places) % LINE
    for first in range(0, end, LINE):
        prefetch(source + 8 * first)
        for step in range(LINE):
            i = np.uint64(first + step)
            if far:
                prefetch(np.int64(target.ctypes.data) + 8 * (places[i] + LINE))
            target[places[i]] = values[i]
    for last in range(end, len(places)):
        target[places[last]] = values[last]


@kernel(types.void(INTEGER_VIEW, WORDS, types.int64, WORDS, WORDS), prefetch=True)
def _count_partitions(
    view: IntegerView, ranks: Words, shift: int, ids: Words, counts: Words
) -> None:
    """Write each row's group id to `ids`, and count the rows of each partition, `id >> shift`."""
    scratch = stack_array(BLOCK_ROWS, np.int64)
    counts[:] = 0
    for start in range(0, len(ids), BLOCK_ROWS):
        block = ids[start : start + BLOCK_ROWS]
        load_ids(view, ranks, start, scratch, block)
        _tally(block, shift, counts)


@kernel(types.void(TABLES, types.UniTuple(types.int64, 5), WORDS, WORDS, _LOW_BITS, MATRIX))
def _move_rows(
    tables: Tables,
    settings: tuple[int, ...],
    ids: Words,
    cursors: Words,
    low_bits: LowBits,
    columns: Floats,
) -> None:
    """Copy rows of each operand into `columns`, each at the cursor of its group or partition.

    `ids` is overwritten with each row's new place. With a shift, rows go to partitions, and the low
    bits of their ids are moved to `low_bits` for the second level of the sort.
    """
    fetch, row, first_output, outputs, shift = settings
    scratch = stack_array(BLOCK_ROWS, np.float64)
    if shift:
        for i in range(len(ids)):
            group_id = ids[i]
            partition = group_id >> np.uint32(shift)
            place = cursors[partition]
            cursors[partition], ids[i] = place + np.uint32(1), place
            prefetch(np.int64(low_bits.ctypes.data) + 2 * place + 64)
            low_bits[place] = group_id & ((1 << shift) - 1)
    else:
        _assign_places(ids, cursors, ids)
    for column in range(len(columns)):
        table, output = tables[column // outputs], first_output + column % outputs
        for start in range(0, len(ids), BLOCK_ROWS):
            places = ids[start : start + BLOCK_ROWS]
            (block,) = fetch_from(fetch, table, output, row + start, scratch[: len(places)])
            _scatter(block, places, columns[column], columns.shape[1] > _NEAR_ROWS)


@kernel(types.void(INDEX, _LOW_BITS, MATRIX, INDEX, WORDS, WORDS, CELL))
def _sort_partitions(
    partition_edges: Integers,
    low_bits: LowBits,
    columns: Floats,
    edges: Integers,
    cursors: Words,
    places: Words,
    scratch: Floats,
) -> None:
    """Sort each partition's rows in place by group, and put each group's first row in `edges`."""
    for partition in range(len(partition_edges) - 1):
        start, end, before = partition_edges[partition], partition_edges[partition + 1], 0
        ids = low_bits[start:end]
        cursors[:] = 0
        _tally(ids, 0, cursors)
        for group_id in range(len(cursors)):
            edges[partition * len(cursors) + group_id] = start + before
            cursors[group_id], before = before, before + cursors[group_id]
        _assign_places(ids, cursors, places)
        for column in range(len(columns)):
            values = columns[column][start:end]
            _scatter(values, places[: len(values)], scratch, False)
            copy_floats(scratch[: len(values)], values)


def can_gather(chunk: Chunk) -> bool:
    """Return whether a chunk's rows are long, and each lies in one plain array of each operand."""
    pieces = [piece for operand in chunk.operands for piece in operand.pieces]
    is_plain = all(
        piece.missing is None and not piece.encoding and not piece.outer_strides for piece in pieces
    )
    is_whole = len(pieces) == len(chunk.operands) and len(chunk.outputs) == chunk.truth.outputs
    return is_plain and is_whole and is_row_major(chunk) and len(chunk.outputs) >= _LONG_ROW


def gather_rows(chunk: Chunk, ids: Words, groups: int) -> Grouped:
    """Return a copy of a chunk with one run for each group, given the group id of each row.

    Each row is copied whole, so the copy is row-major too. The chunk must pass `can_gather`.
    """
    order = ids.argsort(kind="stable") + chunk.span.start
    arrays = [operand.pieces[0].values for operand in chunk.operands]

    copies = threads.run_in_order(partial(array.__getitem__, order) for array in arrays)
    edges = np.append(0, np.bincount(ids, minlength=groups).cumsum())
    copy = Chunk.of_arrays(copies, chunk.omit_missing)
    return Grouped(copy, edges, np.arange(groups, dtype=np.int64))


class Sorter:
    """Sorts a chunk's rows by group, up to `rows` at a time, into memory that each sort reuses."""

    def __init__(self, chunk: Chunk, group_ids: Codes, rows: int) -> None:
        self._chunk, self._group_ids, self._tables = chunk, group_ids, blocks.describe_chunk(chunk)
        groups, outputs = group_ids.size, len(chunk.outputs)
        self._shift = groups.bit_length() // 2 if groups > ONE_LEVEL_GROUPS else 0
        self._partitions = ((groups - 1) >> self._shift) + 1
        self._all_ids = np.arange(groups, dtype=np.int64)
        width = 2 * outputs + (min(chunk.weight.outputs, outputs) if chunk.weight else 0)
        # One allocation, which the allocator hands back for the next chunk without page faults.
        memory = np.empty((8 * width + (6 if self._shift else 4)) * rows, np.uint8)
        columns, places, low_bits = np.split(memory, [8 * width * rows, (8 * width + 4) * rows])
        self._columns = columns.view(np.float64).reshape(width, rows)
        self._places, self._low_bits = places.view(np.uint32), low_bits.view(np.uint16)
        operands = [self._columns[first : first + outputs].T for first in range(0, width, outputs)]
        self._copy = Chunk.of_arrays(operands, chunk.omit_missing)

    def sort(self, start: int, end: int) -> Grouped:
        """Return a copy of the chunk's rows from `start` to `end`, with one run for each group.

        A run may be empty. The next sort overwrites the copy.
        """
        chunk, group_ids, shift = self._chunk, self._group_ids, self._shift
        cuts = threads.slices_for_threads(end - start)
        cursors = np.empty((len(cuts), self._partitions + _PADDING), np.uint32)

        def count(task: int) -> None:
            view, ids = group_ids.view_from(start + cuts[task].start), self._places[cuts[task]]
            _count_partitions.run(view, group_ids.ranks, shift, ids, cursors[task])
            # Each task of the move writes all over the copy, so all would fault on the same pages.
            self._columns[:, cuts[task]][:, ::_PAGE_VALUES] = 0

        def move(task: int) -> None:
            row, ids = chunk.span.start + start + cuts[task].start, self._places[cuts[task]]
            settings = blocks.fetch.address, row, chunk.outputs.start, len(chunk.outputs), shift
            _move_rows.run(
                self._tables, settings, ids, cursors[task], self._low_bits, self._columns
            )

        threads.run_tasks(count, len(cuts))
        # Each task's rows of a partition go after those of the tasks before it.
        counts = cursors.T.ravel()
        cursors[:] = (counts.cumsum(dtype=np.uint32) - counts).reshape(-1, len(cuts)).T
        edges = cursors[0, : self._partitions + 1].astype(np.int64)
        threads.run_tasks(move, len(cuts))
        copy = self._copy._replace(span=range(end - start))
        return Grouped(copy, self._sort_second_level(edges) if shift else edges, self._all_ids)

    def _sort_second_level(self, partition_edges: Integers) -> Integers:
        """Sort each partition of the copy by group, and return the edges of the groups' runs."""
        shift = self._shift
        edges = np.full((self._partitions << shift) + 1, partition_edges[-1], np.int64)

        def work(first: int, end: int) -> None:
            task_edges = partition_edges[first : end + 1]
            _sort_partitions.run(
                task_edges,
                self._low_bits,
                self._columns,
                edges[first << shift :],
                np.empty(1 << shift, np.uint32),
                self._places[task_edges[0] :],
                np.empty(np.diff(task_edges).max()),
            )

        threads.run_ranges(work, partition_edges)
        return edges[: self._group_ids.size + 1]
