"""Copying a term of each pair that is complete and has weight into runs, on the CPU."""

from functools import cache

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._quantiles.runs import Runs, without_empty
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, INDEX, MATRIX, RowFunction
from fastmetrics._views.chunk import Chunk

_TASK_ROWS = 2**17


@cache
def keeper(row_function: RowFunction, weighted: bool) -> Kernel:
    @jitable
    def keep_block(y: Floats, p: Floats, w: Floats, values: Floats, weights: Floats) -> int:
        """Write all, which vectorises; then close up the gaps, if there are any."""
        whole = True
        for i in range(len(y)):
            values[i] = row_function(y[i], p[i], 0.0)
            whole &= (y[i] == y[i]) & (p[i] == p[i])
            if weighted:
                weights[i] = w[i]
                whole &= w[i] > 0
        if whole:
            return len(y)
        kept = 0
        for i in range(len(y)):
            values[kept] = values[i]
            counts = (y[i] == y[i]) & (p[i] == p[i])
            if weighted:
                weights[kept] = w[i]
                counts &= w[i] > 0
            kept += counts
        return kept

    @kernel(types.void(TABLES, types.UniTuple(types.int64, 4), INDEX, INDEX, MATRIX, CELL, CELL))
    def keep(
        tables: Tables,
        job: tuple[int, int, int, int],
        edges: Integers,
        lengths: Integers,
        scratch: Floats,
        values: Floats,
        weights: Floats,
    ) -> None:
        """A run for each length: of one group after another, and then of the next output."""
        fetch, first_row, output, group = job
        kept = 0
        for run in range(len(lengths)):
            before, end = kept, edges[group + 1]
            for row in range(edges[group], end, BLOCK_ROWS):
                size = min(BLOCK_ROWS, end - row)
                y, p, w = fetch_rows(fetch, tables, output, first_row + row, size, scratch)
                kept += keep_block(y, p, w, values[kept:], weights[kept:])
            lengths[run], group = kept - before, group + 1
            if group == len(edges) - 1:
                output, group = output + 1, 0

    return keep


def keep_runs(row_function: RowFunction, chunk: Chunk, edges: Integers | None = None) -> Runs:
    """A run for each output and group. With groups, the rows are sorted, and cut at `edges`."""
    weighted, outputs, rows = chunk.weight is not None, len(chunk.outputs), chunk.rows
    # Without groups the rows are cut all the same, so that threads can share them.
    cuts = np.array([*range(0, rows, _TASK_ROWS), rows], np.int64) if edges is None else edges
    parts, each_output = len(cuts) - 1, np.arange(outputs, dtype=np.int64)[:, None]
    starts = np.append(each_output * rows + cuts[:-1], outputs * rows)
    lengths = np.empty(outputs * parts, np.int64)
    values, weights = np.empty(outputs * rows), np.empty(outputs * rows * weighted)
    tables, run, filled = blocks.describe_chunk(chunk), keeper(row_function, weighted).run, []

    def work(first: int, end: int) -> None:
        at, own = starts[first], lengths[first:end]
        job = blocks.fetch.address, chunk.span.start, chunk.outputs[first // parts], first % parts
        run(tables, job, cuts, own, np.empty((3, BLOCK_ROWS)), values[at:], weights[at:])
        filled.append(slice(at, at + own.sum()))

    threads.each_run(work, starts)
    if sum(span.stop - span.start for span in filled) < len(values):
        filled.sort(key=lambda span: span.start)
        values, weights = (np.concatenate([x[at] for at in filled]) for x in (values, weights))
    if edges is None:
        cells, lengths = each_output, lengths.reshape(outputs, parts).sum(axis=1)
    else:
        cells = each_output + outputs * np.arange(parts, dtype=np.int64)
    return without_empty(cells.ravel(), lengths, values, weights if weighted else None)
