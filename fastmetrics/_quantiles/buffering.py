"""Copying a row function's values from a chunk on the CPU into runs, for later selection."""

from functools import cache

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._quantiles.runs import Runs, nonempty_runs
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, INDEX, MATRIX, RowFunction
from fastmetrics._views.chunk import Chunk

_TASK_ROWS = 2**17


@cache
def keeper(row_function: RowFunction, weighted: bool) -> Kernel:
    """Return the kernel that copies a row function's values, and any weights, into runs."""

    @jitable
    def copy_block(y: Floats, p: Floats, w: Floats, values: Floats, weights: Floats) -> int:
        """Copy the values of a block's complete rows that have weight, and return their number.

        It writes every row, which vectorises, and then closes up the gaps if there are any.
        """
        all_scored = True
        for i in range(len(y)):
            values[i] = row_function(y[i], p[i], 0.0)
            all_scored &= (y[i] == y[i]) & (p[i] == p[i])
            if weighted:
                weights[i] = w[i]
                all_scored &= w[i] > 0
        if all_scored:
            return len(y)
        size = 0
        for i in range(len(y)):
            values[size] = values[i]
            scored = (y[i] == y[i]) & (p[i] == p[i])
            if weighted:
                weights[size] = w[i]
                scored &= w[i] > 0
            size += scored
        return size

    @kernel(types.void(TABLES, types.UniTuple(types.int64, 4), INDEX, INDEX, MATRIX, CELL, CELL))
    def copy_runs(
        tables: Tables,
        origin: tuple[int, int, int, int],
        edges: Integers,
        lengths: Integers,
        scratch: Floats,
        values: Floats,
        weights: Floats,
    ) -> None:
        """Write one run for each entry of `lengths`, and record its length there.

        The runs go through the groups of one output, and then of the next. `origin` has the
        address of the fetch kernel, the chunk's first row, and the first run's output and group.
        """
        fetch, first_row, output, group = origin
        written = 0
        for run in range(len(lengths)):
            before, end = written, edges[group + 1]
            for row in range(edges[group], end, BLOCK_ROWS):
                size = min(BLOCK_ROWS, end - row)
                y, p, w = fetch_rows(fetch, tables, output, first_row + row, size, scratch)
                written += copy_block(y, p, w, values[written:], weights[written:])
            lengths[run], group = written - before, group + 1
            if group == len(edges) - 1:
                output, group = output + 1, 0

    return copy_runs


def keep_runs(row_function: RowFunction, chunk: Chunk, edges: Integers | None = None) -> Runs:
    """Copy a row function's values from a chunk, as one run for each group and output.

    Rows that have a missing value or no weight are left out. With groups, the rows must be sorted
    by group, and group g has those from `edges[g]` to `edges[g + 1]`.
    """
    weighted, outputs, rows = chunk.weight is not None, len(chunk.outputs), chunk.rows
    # Without groups the rows are cut all the same, so that threads can share them.
    cuts = np.array([*range(0, rows, _TASK_ROWS), rows], np.int64) if edges is None else edges
    n_slices, output_ids = len(cuts) - 1, np.arange(outputs, dtype=np.int64)[:, None]
    starts = np.append(output_ids * rows + cuts[:-1], outputs * rows)
    lengths = np.empty(outputs * n_slices, np.int64)
    values, weights = np.empty(outputs * rows), np.empty(outputs * rows if weighted else 0)
    tables, copy_runs, filled = blocks.describe_chunk(chunk), keeper(row_function, weighted).run, []

    def copy_task(first: int, end: int) -> None:
        start, task_lengths, scratch = starts[first], lengths[first:end], np.empty((3, BLOCK_ROWS))
        output, group = chunk.outputs[first // n_slices], first % n_slices
        origin = blocks.fetch.address, chunk.span.start, output, group
        copy_runs(tables, origin, cuts, task_lengths, scratch, values[start:], weights[start:])
        filled.append(slice(start, start + task_lengths.sum()))

    threads.each_run(copy_task, starts)
    if lengths.sum() < len(values):  # close up the gaps that the tasks have left between them
        filled.sort(key=lambda span: span.start)
        values, weights = (
            np.concatenate([array[span] for span in filled]) for array in (values, weights)
        )
    if edges is None:
        cells, lengths = output_ids, lengths.reshape(outputs, n_slices).sum(axis=1)
    else:
        cells = output_ids + outputs * np.arange(n_slices, dtype=np.int64)
    return nonempty_runs(cells.ravel(), lengths, values, weights if weighted else None)
