"""Copying a term of each pair that is complete and has weight into runs, on the CPU."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._backends.cpu.groups import Grouped
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._quantiles.runs import INDEX, Runs, without_empty
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, Term

_MATRIX = types.Array(types.float64, 2)
_TASK_ROWS = 2**17


@cache
def _block_keeper(term: Term, weighted: bool) -> Callable[..., int]:
    @jitable
    def keep_block(y: Floats, p: Floats, w: Floats, values: Floats, weights: Floats) -> int:
        """Write all, which vectorises; then close up the gaps, if there are any."""
        whole = True
        for i in range(len(y)):
            values[i] = term(y[i], p[i], 0.0)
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

    return keep_block


@cache
def group_keeper(term: Term, weighted: bool) -> Kernel:
    keep_block = _block_keeper(term, weighted)

    @kernel(types.int64(BLOCK, BLOCK, BLOCK, INDEX, INDEX, CELL, CELL))
    def keep(
        y: Floats,
        p: Floats,
        w: Floats,
        edges: Integers,
        lengths: Integers,
        values: Floats,
        weights: Floats,
    ) -> int:
        kept = 0
        for group in range(len(lengths)):
            rows = slice(edges[group], edges[group + 1])
            lengths[group] = keep_block(y[rows], p[rows], w[rows], values[kept:], weights[kept:])
            kept += lengths[group]
        return kept

    return keep


@cache
def row_keeper(term: Term, weighted: bool) -> Kernel:
    keep_block = _block_keeper(term, weighted)

    @kernel(types.int64(TABLES, types.UniTuple(types.int64, 4), _MATRIX, CELL, CELL))
    def keep(
        tables: Tables,
        job: tuple[int, int, int, int],
        scratch: Floats,
        values: Floats,
        weights: Floats,
    ) -> int:
        fetch, output, first, end = job
        kept = 0
        for row in range(first, end, BLOCK_ROWS):
            size = min(BLOCK_ROWS, end - row)
            y, p, w = fetch_rows(fetch, tables, output, row, size, scratch)
            kept += keep_block(y, p, w, values[kept:], weights[kept:])
        return kept

    return keep


def _closed_up(values: Floats, spans: list[tuple[int, int]]) -> Floats:
    """The spans that were filled, each given as its start and its length."""
    if not len(values) or sum(length for _, length in spans) == len(values):
        return values
    return np.concatenate([values[start : start + length] for start, length in sorted(spans)])


def keep_rows(term: Term, chunk: Chunk) -> Runs:
    """A run for each output."""
    weighted, outputs, rows = chunk.weight is not None, len(chunk.outputs), chunk.rows
    values, weights = np.empty(outputs * rows), np.empty(outputs * rows * weighted)
    run, fetch, tables = (
        row_keeper(term, weighted).run,
        blocks.fetch.address,
        blocks.describe_chunk(chunk),
    )
    per_output = -(-rows // _TASK_ROWS)
    spans = [(0, 0)] * (outputs * per_output)

    def work(task: int) -> None:
        k, part = divmod(task, per_output)
        span = chunk.span[part * _TASK_ROWS : (part + 1) * _TASK_ROWS]
        job, at = (fetch, chunk.outputs[k], span.start, span.stop), k * rows + part * _TASK_ROWS
        spans[task] = at, run(tables, job, np.empty((3, BLOCK_ROWS)), values[at:], weights[at:])

    threads.each(work, len(spans), threads.worth(len(values)))
    lengths = np.array(spans, np.int64)[:, 1].reshape(outputs, -1).sum(axis=1)
    own_weights = _closed_up(weights, spans) if weighted else None
    return without_empty(
        np.arange(outputs, dtype=np.int64), lengths, _closed_up(values, spans), own_weights
    )


def keep_groups(term: Term, grouped: Grouped) -> Runs:
    """A run for each output and group."""
    y, p, w, edges = grouped
    outputs, groups, weighted = len(y), len(edges) - 1, len(w) > 0
    cells = np.add.outer(
        np.arange(outputs, dtype=np.int64), outputs * np.arange(groups, dtype=np.int64)
    )
    lengths = np.empty_like(cells)
    values, weights = np.empty(y.size), np.empty(y.size * weighted)
    run, spans = group_keeper(term, weighted).run, []

    def work(first: int, end: int) -> None:
        for k in range(outputs):
            at = k * y.shape[1] + int(edges[first])
            into = lengths[k, first:end], values[at:], weights[at:]
            shares = w[min(k, len(w) - 1)] if weighted else y[k]
            spans.append((at, run(y[k], p[k], shares, edges[first:], *into)))

    threads.each_run(work, edges)
    own_weights = _closed_up(weights, spans) if weighted else None
    return without_empty(cells.ravel(), lengths.ravel(), _closed_up(values, spans), own_weights)
