"""Running a layout's statistics over each group of a chunk's rows.

The usual kernels run on each *run*, a stretch of rows of one group. So no statistic has a grouped
form, and the routes here only bring a group's rows together:

| rows | route |
|---|---|
| in runs already | are read where they lie |
| very many, in a few groups of one output | are scattered into a small buffer for each group |
| any others | are sorted by `sorting`, a row batch at a time |

A buffer that fills is added to its group's cell as any block is. Each row is thus touched once,
and the buffers stay in cache.

With few groups, each thread takes some rows and has cells of its own, which merge in order. With
many, each thread takes some groups.
"""

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, scan
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._cpu.codes import INTEGER_VIEW, WORDS, Codes, IntegerView, Words, fetch_ids
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    NonFiniteError,
    aligned_empty,
    assemble,
    copy_floats,
    merge_into,
    update_block,
    update_kernels,
)
from fastmetrics._cpu.sorting import AHEAD_BYTES, ONE_LEVEL_GROUPS, Grouped, Sorter
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, caller, floats_at, prefetch, stack_array
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, INDEX, MATRIX, Layout
from fastmetrics._views.chunk import Chunk

_SORTED_VALUES = 2**20  # sorted at a time, by all threads together
_ROWS_PER_GROUP = 40  # a sort takes more where groups are many, so that each run repays its call
_STRETCH_VALUES = 2**17  # in a task that takes some groups
_TASK_VALUES = 2**19  # in a task that takes some rows

_BUFFER_ROWS = 128
# From one operand's buffer to the next. At a power of two, all would share a few cache sets.
_BUFFER_STRIDE = _BUFFER_ROWS + LINE

# What is counted of each group's rows: those with no pair to score, with any dropped, and all.
_UNSCORED, _DROPPED, _SEEN = range(3)

_FILL = types.int64(BLOCK, BLOCK, BLOCK, INDEX, types.int64, types.int64, WORDS, CELL)
_call_fill = caller(_FILL)


class Totals:
    """The cells of each group while a pass adds rows to them, and counts of each group's rows."""

    def __init__(self, layout: Layout, identity: Floats, groups: int) -> None:
        """Allocate the cells of so many groups, which will start as copies of `identity`.

        `identity` is shaped (outputs, fields), or (groups, outputs, fields) if the groups differ.
        """
        self._layout, self._identity = layout, identity.reshape(-1, *identity.shape[-2:])
        self._cells = np.empty((groups, *identity.shape[-2:]))  # each is set when it first has rows
        # Not `np.zeros`, whose pages would fault when they are read and again when written.
        self._counts = np.full((groups, 3), 0, np.int64)

    def update(self, grouped: Grouped) -> "Totals":
        """Add rows that are in runs of one group each, on threads, and return these totals.

        Raises NonFiniteError if a row cannot be scored.
        """
        chunk, edges, group_ids = grouped
        program = assemble(self._layout, update_kernels(self._layout, chunk.weight is not None))
        tables, clean = blocks.describe_chunk(chunk), cleaner(chunk.omit_missing).address
        settings = blocks.fetch.address, clean, chunk.span.start, chunk.outputs.start
        runs, first_runs, rows_before = (edges[:-1], edges[1:], group_ids), None, edges
        # No two threads may share a group, so runs that are out of order are dealt out by group.
        if not (group_ids[1:] > group_ids[:-1]).all():
            order = group_ids.argsort(kind="stable")
            runs = runs[0][order], runs[1][order], group_ids[order]
            first_runs = np.flatnonzero(np.diff(runs[2], prepend=-1, append=-1))
            rows_before = np.append(0, (runs[1] - runs[0]).cumsum())[first_runs]
        totals, omitted = (self._identity, self._cells, self._counts), []

        def work(first: int, end: int) -> None:
            cut = slice(first, end) if first_runs is None else slice(*first_runs[[first, end]])
            task_runs, scratch = tuple(array[cut] for array in runs), np.empty((2, 3, BLOCK_ROWS))
            task_omitted = _update_runs.run(program, tables, settings, task_runs, *totals, scratch)
            omitted.append(task_omitted)
            if task_omitted < 0:
                raise NonFiniteError

        threads.run_ranges(work, rows_before, max(_STRETCH_VALUES // len(chunk.outputs), 1))
        if any(omitted) and len(chunk.outputs) > 1:
            scored, dropped = scan.count_in_runs(chunk, edges)
            np.add.at(self._counts[:, _UNSCORED], group_ids, np.diff(edges) - scored)
            np.add.at(self._counts[:, _DROPPED], group_ids, dropped)
        return self

    def scatter(self, chunk: Chunk, group_ids: Codes, rows: range) -> "Totals":
        """Add some rows of one output, in any order, through a buffer for each group.

        These totals must be empty, and are returned. `rows` count from the start of the chunk.
        Raises NonFiniteError if a row cannot be scored.
        """
        self._cells[:] = self._identity
        operands, groups = len(chunk.operands), group_ids.size
        counts = np.zeros((2, groups), np.int64)
        if not _scatter_rows.run(
            assemble(self._layout, update_kernels(self._layout, chunk.weight is not None)),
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
            self._cells[:, 0],
            counts,
            np.empty((2, 3, BLOCK_ROWS)),
        ):
            raise NonFiniteError
        seen, dropped = counts
        self._counts[:, _SEEN], self._counts[:, :_SEEN] = seen, dropped[:, None]
        return self

    def _reset(self, groups: Integers) -> None:
        """Set the cells of some groups to the state of no rows."""
        self._cells[groups] = self._identity[groups if len(self._identity) > 1 else 0]

    def merge(self, other: "Totals") -> None:
        """Add the cells and counts of other totals of the same groups to these."""
        seen = np.flatnonzero(other._counts[:, _SEEN]).astype(np.int64, copy=False)
        self._reset(seen[self._counts[seen, _SEEN] == 0])
        merge_into(self._layout, self._cells, seen, other._cells, seen)
        self._counts += other._counts

    def finish(self) -> tuple[Floats, Integers]:
        """Return the cells, and each group's counts of rows scored, with a dropped pair, and seen.

        The totals cannot be used afterwards.
        """
        counts = self._counts
        self._reset(np.flatnonzero(counts[:, _SEEN] == 0))
        np.subtract(counts[:, _SEEN], counts[:, _UNSCORED], out=counts[:, _UNSCORED])
        return self._cells, counts


def in_runs(chunk: Chunk, group_ids: Codes) -> Grouped:
    """Return all of a chunk's rows as runs of one group each, sorting a copy if they are not."""
    if group_ids.edges is None:
        return Sorter(chunk, group_ids, chunk.rows).sort(0, chunk.rows)
    return Grouped(chunk, group_ids.edges, group_ids.to_array().astype(np.int64))


def _slice_runs(runs: Grouped, rows: range) -> Grouped:
    """Return the runs that overlap a range of rows, with the first and the last cut to fit it."""
    first, last = runs.edges.searchsorted([rows.start, rows.stop - 1], side="right") - 1
    edges = runs.edges[first : last + 2].clip(rows.start, rows.stop) - rows.start
    chunk = runs.chunk._replace(span=runs.chunk.span[rows.start : rows.stop])
    return Grouped(chunk, edges, runs.group_ids[first : last + 1])


def reduce(layout: Layout, identity: Floats, chunk: Chunk, group_ids: Codes) -> Totals:
    """Run a layout's statistics over each group of a chunk's rows, by the fastest route.

    The statistics must have no stores. Each group's cells start as a copy of `identity`.
    """
    outputs, groups = len(chunk.outputs), group_ids.size
    runs = None if group_ids.edges is None else in_runs(chunk, group_ids)
    few_groups = groups * outputs <= ONE_LEVEL_GROUPS and chunk.rows * outputs > _TASK_VALUES
    if few_groups and (runs or outputs == 1):
        return _reduce_by_rows(layout, identity, chunk, group_ids, runs)
    totals = Totals(layout, identity, groups)
    if runs:
        return totals.update(runs)
    step = max(_SORTED_VALUES // outputs, _ROWS_PER_GROUP * groups)
    sorter = Sorter(chunk, group_ids, min(step, chunk.rows))
    for start in range(0, chunk.rows, step):
        totals.update(sorter.sort(start, min(start + step, chunk.rows)))
    return totals


def _reduce_by_rows(
    layout: Layout, identity: Floats, chunk: Chunk, group_ids: Codes, runs: Grouped | None
) -> Totals:
    """Reduce a few groups by giving each task a slice of the rows, and merging their totals.

    A task reads `runs` where they lie if there are any, and otherwise scatters rows into buffers.
    """
    tasks = -(-chunk.rows * len(chunk.outputs) // _TASK_VALUES)
    # An even number, for two threads to end together.
    cuts = threads.even_slices(chunk.rows, tasks + tasks % 2)

    def reduce_slice(task: int) -> Totals:
        part, rows = Totals(layout, identity, group_ids.size), range(chunk.rows)[cuts[task]]
        with threads.single_threaded():
            return (
                part.update(_slice_runs(runs, rows))
                if runs
                else part.scatter(chunk, group_ids, rows)
            )

    totals = Totals(layout, identity, group_ids.size)
    threads.run_and_merge(reduce_slice, len(cuts), totals.merge)
    return totals


@kernel(
    types.int64(
        TABLE,
        TABLES,
        types.UniTuple(types.int64, 4),
        types.UniTuple(INDEX, 3),
        types.Array(types.float64, 3),
        types.Array(types.float64, 3),
        types.Array(types.int64, 2),
        types.Array(types.float64, 3),
    )
)
def _update_runs(
    program: Table,
    tables: Tables,
    settings: tuple[int, int, int, int],
    runs: tuple[Integers, Integers, Integers],
    identity: Floats,
    cells: Floats,
    counts: Integers,
    scratch: Floats,
) -> int:
    """Add each run of rows to the cells of its group, and return the number of pairs omitted.

    Return -1 if a row cannot be scored. Omitted rows go into `counts` only if there is one output.
    """
    fetch, clean, first_row, first_output = settings
    starts, ends, group_ids = runs
    omitted = gaps = 0
    for run in range(len(group_ids)):
        start, end, group = first_row + starts[run], first_row + ends[run], group_ids[run]
        for k in range(cells.shape[1] if end > start else 0):
            cell = cells[group, k]
            if not counts[group, _SEEN]:
                copy_floats(identity[group if len(identity) > 1 else 0, k], cell)
            for row in range(start, end, BLOCK_ROWS):
                size = min(BLOCK_ROWS, end - row)
                y, p, w = fetch_rows(fetch, tables, first_output + k, row, size, scratch[0])
                gaps = update_block(program, y, p, w, cell, k, scratch[1], clean, gaps > 0)
                if gaps < 0:
                    return -1
                omitted += gaps
                if gaps and cells.shape[1] == 1:
                    counts[group, _UNSCORED] += gaps
                    counts[group, _DROPPED] += gaps
        counts[group, _SEEN] += end - start
    return omitted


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
