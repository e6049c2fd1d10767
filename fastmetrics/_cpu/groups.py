"""Running a layout's statistics over each group of a chunk's rows.

The usual kernels run on each *run*, a stretch of rows of one group. So no statistic needs a grouped
form, and most routes only bring a group's rows together:

| rows | route |
|---|---|
| in runs already | are read where they lie; by the tiles of `reduction` if they are row-major |
| many to a group, unweighted, for moments alone | go straight to their groups, in `group_sums` |
| very many, in a few groups of one output | go to a small buffer for each group, in `scattering` |
| any others | are sorted by `sorting`, a row batch at a time |

With few groups, each thread takes some rows and has cells of its own, which merge in order. With
many, each thread takes some groups.
"""

from functools import partial

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, group_sums, scan, scattering
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._cpu.codes import SHORTEST_RUNS, Codes
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    NonFiniteError,
    assemble,
    copy_floats,
    merge_into,
    update_block,
    update_kernels,
)
from fastmetrics._cpu.reduction import reduce_segments
from fastmetrics._cpu.row_major import is_row_major
from fastmetrics._cpu.segments import Segments
from fastmetrics._cpu.sorting import ONE_LEVEL_GROUPS, Grouped, Sorter, can_gather, gather_rows
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, SEGMENT_ROWS, Layout
from fastmetrics._statistics.sums import row_count
from fastmetrics._views.chunk import Chunk

_SORTED_VALUES = 2**20  # sorted at a time, by all threads together
_ROWS_PER_GROUP = 40  # a sort takes more where groups are many, so that each run repays its call
_STRETCH_VALUES = 2**17  # in a task that takes some groups
_TASK_VALUES = 2**19  # in a task that takes some rows
# Tasks grow until a group has so many rows in each, but they stay enough for so many threads.
_AMPLE_ROWS_PER_GROUP, _ROUND_TASKS = 1024, 16
# Beyond a few groups, rows are added straight to them only where that beats a sort on many threads.
_MOST_SUMMED_GROUPS, _FEWEST_SUMMING_TASKS = 2**16, 4
_SUMMED_ROWS_PER_GROUP = 128  # in each task, to repay its cells

# What is counted of each group's rows: those with no pair to score, with any dropped, and all.
_UNSCORED, _DROPPED, _SEEN = range(3)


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
        if is_row_major(chunk) and len(self._identity) == 1:
            self._update_in_tiles(grouped)
            return self
        program = assemble(self._layout, update_kernels(self._layout, chunk.weight is not None))
        tables, clean = blocks.describe_chunk(chunk), cleaner(chunk.omit_missing).address
        settings = blocks.fetch.address, clean, chunk.span.start, chunk.outputs.start
        runs, first_runs, rows_before = (edges[:-1], edges[1:], group_ids), None, edges
        # No two threads may share a group, so runs that are out of order are dealt out by group.
        is_alone = threads.get_num_threads() == 1  # and so free to read the rows in their order
        if not (is_alone or (group_ids[1:] > group_ids[:-1]).all()):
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

        values = _TASK_VALUES if is_alone else _STRETCH_VALUES
        threads.run_ranges(work, rows_before, max(values // len(chunk.outputs), 1))
        if any(omitted) and len(chunk.outputs) > 1:
            self._count_omitted(grouped)
        return self

    def _update_in_tiles(self, grouped: Grouped) -> None:
        """Add runs of many outputs by the usual pass over tiles, with segments for each group."""
        chunk, edges, group_ids = grouped
        cut = partial(Segments.by_group, edges, group_ids, len(self._cells))
        cells, _ = reduce_segments(self._layout, self._identity[0], chunk, cut)
        counts = np.zeros_like(self._counts)
        np.add.at(counts[:, _SEEN], group_ids, np.diff(edges))
        pairs = self._layout.value_of(row_count, cells)
        has_gaps = chunk.omit_missing and (pairs < counts[:, _SEEN, None]).any()
        self._merge_cells(cells, counts)
        if has_gaps:
            self._count_omitted(grouped)

    def _count_omitted(self, grouped: Grouped) -> None:
        """Count each group's rows that have a missing value in all outputs, and in any."""
        scored, dropped = scan.count_in_runs(grouped.chunk, grouped.edges)
        np.add.at(self._counts[:, _UNSCORED], grouped.group_ids, np.diff(grouped.edges) - scored)
        np.add.at(self._counts[:, _DROPPED], grouped.group_ids, dropped)

    def add_unsorted(self, chunk: Chunk, group_ids: Codes, rows: range) -> "Totals":
        """Add some rows of one output, whose groups are in any order, on this thread.

        These totals must be empty, and are returned. `rows` count from the start of the chunk.
        Raises NonFiniteError if a row cannot be scored.
        """
        self._cells[:] = self._identity
        route = group_sums if group_sums.can_add(self._layout, chunk) else scattering
        seen, dropped = route.add_to_groups(self._layout, chunk, group_ids, rows, self._cells[:, 0])
        self._counts[:, _SEEN], self._counts[:, :_SEEN] = seen, dropped[:, None]
        return self

    def _reset(self, groups: Integers) -> None:
        """Set the cells of some groups to the state of no rows."""
        self._cells[groups] = self._identity[groups if len(self._identity) > 1 else 0]

    def merge(self, other: "Totals") -> None:
        """Add the cells and counts of other totals of the same groups, which are used up."""
        self._merge_cells(other._cells, other._counts)

    def _merge_cells(self, cells: Floats, counts: Integers) -> None:
        if not self._counts[:, _SEEN].any():
            self._cells, self._counts = cells, counts
            return
        seen = np.flatnonzero(counts[:, _SEEN]).astype(np.int64, copy=False)
        self._reset(seen[self._counts[seen, _SEEN] == 0])
        merge_into(self._layout, self._cells, seen, cells, seen)
        self._counts += counts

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
    if tasks := _row_tasks(layout, chunk, group_ids):
        return _reduce_by_rows(layout, identity, chunk, group_ids, runs, tasks)
    totals = Totals(layout, identity, groups)
    step = max(_SORTED_VALUES // outputs, _ROWS_PER_GROUP * groups)
    if can_gather(chunk) and not (runs and _repay_their_cells(runs, groups)):
        ids = group_ids.per_row()
        for start in range(0, chunk.rows, step):
            rows = chunk._replace(span=chunk.span[start : start + step])
            totals.update(gather_rows(rows, ids[start : start + step], groups))
        return totals
    if runs:
        return totals.update(runs)
    sorter = Sorter(chunk, group_ids, min(step, chunk.rows))
    for start in range(0, chunk.rows, step):
        totals.update(sorter.sort(start, min(start + step, chunk.rows)))
    return totals


def _repay_their_cells(runs: Grouped, groups: int) -> bool:
    """Return whether runs are so long, or so few, that copying them together would gain nothing."""
    return len(runs.group_ids) <= groups + runs.chunk.rows // SHORTEST_RUNS


def _row_tasks(layout: Layout, chunk: Chunk, group_ids: Codes) -> int:
    """Return how many tasks should each take a slice of the rows, or 0 if the groups are too many.

    The number does not depend on the threads, since the order of the merges affects the last bits.
    """
    if is_row_major(chunk):
        return 0  # its pass divides the rows
    outputs, groups, edges = len(chunk.outputs), group_ids.size, group_ids.edges
    has_runs = edges is not None
    if edges is not None and len(edges) == groups + 1 and np.diff(edges).max() <= SEGMENT_ROWS:
        return 0  # each group is one short run, which a task can take whole
    tasks = -(-chunk.rows * outputs // _TASK_VALUES)
    tasks += tasks % 2  # for two threads to end together
    if groups * outputs <= ONE_LEVEL_GROUPS:
        if not has_runs:  # each task then fills and merges the cells of every group
            rounds = chunk.rows // (_ROUND_TASKS * _AMPLE_ROWS_PER_GROUP * groups)
            tasks = min(tasks, _ROUND_TASKS * max(rounds, 1))
        return tasks if chunk.rows * outputs > _TASK_VALUES and (has_runs or outputs == 1) else 0
    if has_runs or groups > _MOST_SUMMED_GROUPS or not group_sums.can_add(layout, chunk):
        return 0
    tasks = min(tasks, chunk.rows // (2 * _SUMMED_ROWS_PER_GROUP * groups) * 2)
    return tasks if tasks >= _FEWEST_SUMMING_TASKS else 0


def _reduce_by_rows(
    layout: Layout,
    identity: Floats,
    chunk: Chunk,
    group_ids: Codes,
    runs: Grouped | None,
    tasks: int,
) -> Totals:
    """Give each task a slice of the rows and totals of its own, and merge those in order."""
    cuts = threads.even_slices(chunk.rows, tasks)

    def reduce_slice(task: int) -> Totals:
        part, rows = Totals(layout, identity, group_ids.size), range(chunk.rows)[cuts[task]]
        with threads.single_threaded():
            return (
                part.update(_slice_runs(runs, rows))
                if runs
                else part.add_unsorted(chunk, group_ids, rows)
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
