"""A pass by group: the usual kernels run on each run of a group's rows.

So no statistic has a grouped form, and a route only brings a group's rows together:

| rows | route |
|---|---|
| in runs already | are read where they lie |
| very many, in a few groups of one output | go through `buffers` |
| any others | go through `sorting`, a batch at a time |

With few groups, each thread takes some rows and has cells of its own, which merge in order. With
many, each takes some groups.
"""

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, buffers, scan
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_rows
from fastmetrics._cpu.codes import Codes
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    NonFiniteError,
    assemble,
    copy_cells,
    merge_into,
    update_block,
    update_kernels,
)
from fastmetrics._cpu.sorting import MOST_AT_ONCE, Grouped, Sorter
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, Layout
from fastmetrics._views.chunk import Chunk

_SORTED_VALUES = 2**20  # at a time, by all threads together
_ROWS_PER_GROUP = 40  # a sort takes more where groups are many, so that each run repays its call
_STRETCH_VALUES = 2**17  # in a task that takes some groups
_TASK_VALUES = 2**19  # in one that takes some rows

# What is counted of each group's rows: those with no pair to score, with any dropped, and all.
_UNSCORED, _DROPPED, _SEEN = range(3)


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
    job: tuple[int, int, int, int],
    runs: tuple[Integers, Integers, Integers],
    identity: Floats,
    cells: Floats,
    counts: Table,
    scratch: Floats,
) -> int:
    """Gives the pairs that were left out, or -1. It counts rows only as one output has them."""
    fetch, clean, first_row, first_output = job
    starts, ends, owners = runs
    left_out = gaps = 0
    for run in range(len(owners)):
        start, end, group = first_row + starts[run], first_row + ends[run], owners[run]
        for k in range(cells.shape[1] if end > start else 0):
            own = cells[group, k]
            if not counts[group, _SEEN]:
                copy_cells(identity[group if len(identity) > 1 else 0, k], own)
            for row in range(start, end, BLOCK_ROWS):
                size = min(BLOCK_ROWS, end - row)
                y, p, w = fetch_rows(fetch, tables, first_output + k, row, size, scratch[0])
                gaps = update_block(program, y, p, w, own, k, scratch[1], clean, gaps > 0)
                if gaps < 0:
                    return -1
                left_out += gaps
                if gaps and cells.shape[1] == 1:
                    counts[group, _UNSCORED] += gaps
                    counts[group, _DROPPED] += gaps
        counts[group, _SEEN] += end - start
    return left_out


class Totals:
    """The cells of so many groups, and counts of their rows."""

    def __init__(self, layout: Layout, identity: Floats, groups: int) -> None:
        """`identity` has the cells of no rows: (outputs, fields), or those for each group."""
        self._layout, self._identity = layout, identity.reshape(-1, *identity.shape[-2:])
        self._cells = np.empty((groups, *identity.shape[-2:]))  # each is set when it first has rows
        # Not `np.zeros`, whose pages would fault when they are read and again when written.
        self._counts = np.full((groups, 3), 0, np.int64)

    def another(self) -> "Totals":
        return Totals(self._layout, self._identity, len(self._cells))

    def update(self, grouped: Grouped) -> "Totals":
        """Raises NonFiniteError if a row cannot be scored."""
        chunk, edges, owners = grouped
        program = assemble(self._layout, update_kernels(self._layout, chunk.weight is not None))
        tables, clean = blocks.describe_chunk(chunk), cleaner(chunk.omit_missing).address
        job = blocks.fetch.address, clean, chunk.span.start, chunk.outputs.start
        runs, firsts, before = (edges[:-1], edges[1:], owners), None, edges
        if not (owners[1:] > owners[:-1]).all():  # no two threads may share a group
            order = owners.argsort(kind="stable")
            runs = runs[0][order], runs[1][order], owners[order]
            firsts = np.flatnonzero(np.diff(runs[2], prepend=-1, append=-1))
            before = np.append(0, (runs[1] - runs[0]).cumsum())[firsts]
        left_out = []

        def work(first: int, end: int) -> None:
            own = slice(first, end) if firsts is None else slice(firsts[first], firsts[end])
            some, scratch = tuple(each[own] for each in runs), np.empty((2, 3, BLOCK_ROWS))
            totals = self._identity, self._cells, self._counts
            left_out.append(_update_runs.run(program, tables, job, some, *totals, scratch))
            if left_out[-1] < 0:
                raise NonFiniteError

        threads.each_run(work, before, max(_STRETCH_VALUES // len(chunk.outputs), 1))
        if any(left_out) and len(chunk.outputs) > 1:
            scored, dropped = scan.count_in_runs(chunk, edges)
            np.add.at(self._counts[:, _UNSCORED], owners, np.diff(edges) - scored)
            np.add.at(self._counts[:, _DROPPED], owners, dropped)
        return self

    def scatter(self, chunk: Chunk, codes: Codes, rows: range) -> "Totals":
        """The first rows that these totals are given, by way of buffers."""
        self._cells[:] = self._identity
        seen, dropped = buffers.update(self._layout, self._cells[:, 0], chunk, codes, rows)
        self._counts[:, _SEEN], self._counts[:, :_SEEN] = seen, dropped[:, None]
        return self

    def _start(self, groups: Integers) -> None:
        self._cells[groups] = self._identity[groups if len(self._identity) > 1 else 0]

    def merge(self, other: "Totals") -> None:
        seen = np.flatnonzero(other._counts[:, _SEEN]).astype(np.int64, copy=False)
        self._start(seen[self._counts[seen, _SEEN] == 0])
        merge_into(self._layout, self._cells, seen, other._cells, seen)
        self._counts += other._counts

    def finished(self) -> tuple[Floats, Integers]:
        """The cells, and the counts as a `State` has them. This uses the totals up."""
        counts = self._counts
        self._start(np.flatnonzero(counts[:, _SEEN] == 0))
        np.subtract(counts[:, _SEEN], counts[:, _UNSCORED], out=counts[:, _UNSCORED])
        return self._cells, counts


def in_runs(chunk: Chunk, codes: Codes) -> Grouped:
    """All of a chunk's rows at once."""
    if codes.edges is None:
        return Sorter(chunk, codes, chunk.rows).sort(0, chunk.rows)
    return Grouped(chunk, codes.edges, codes.listed().astype(np.int64))


def _within(whole: Grouped, rows: range) -> Grouped:
    first, last = whole.edges.searchsorted([rows.start, rows.stop - 1], side="right") - 1
    edges = whole.edges[first : last + 2].clip(rows.start, rows.stop) - rows.start
    chunk = whole.chunk._replace(span=whole.chunk.span[rows.start : rows.stop])
    return Grouped(chunk, edges, whole.owners[first : last + 1])


def reduce(layout: Layout, identity: Floats, chunk: Chunk, codes: Codes) -> Totals:
    """A pass for a layout without stores. Each output's cells start as in `identity`."""
    outputs, totals = len(chunk.outputs), Totals(layout, identity, codes.size)
    whole = None if codes.edges is None else in_runs(chunk, codes)
    few = codes.size * outputs <= MOST_AT_ONCE and chunk.rows * outputs > _TASK_VALUES
    if few and (whole or outputs == 1):
        return _by_rows(totals, chunk, codes, whole)
    if whole:
        return totals.update(whole)
    step = max(_SORTED_VALUES // outputs, _ROWS_PER_GROUP * codes.size)
    sorter = Sorter(chunk, codes, min(step, chunk.rows))
    for start in range(0, chunk.rows, step):
        totals.update(sorter.sort(start, min(start + step, chunk.rows)))
    return totals


def _by_rows(totals: Totals, chunk: Chunk, codes: Codes, whole: Grouped | None) -> Totals:
    """Tasks that each take some rows: of the runs, if there are any, or else through buffers."""
    parts = -(-chunk.rows * len(chunk.outputs) // _TASK_VALUES)
    # An even number, for two threads to end together.
    cuts = threads.cuts(chunk.rows, parts + parts % 2)

    def task(number: int) -> Totals:
        own, some = totals.another(), range(chunk.rows)[cuts[number]]
        with threads.alone():
            return own.update(_within(whole, some)) if whole else own.scatter(chunk, codes, some)

    threads.folded(task, len(cuts), totals.merge)
    return totals
