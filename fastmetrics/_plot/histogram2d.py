"""Counting every row into the cells of two grids, for a picture."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows, is_weighted
from fastmetrics._jit import types
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, MATRIX
from fastmetrics._views.chunk import Chunk

MOST_EDGES = 255
_SIDE = MOST_EDGES + 1
_TASK_ROWS = 2**20


class Grids(NamedTuple):
    """Along each side, cell k lies below edge k; so the first and the last are outside."""

    weights: Floats  # (2, prediction, truth or residual)
    outside: Integers  # the rows outside the first grid, the second, and the residuals' edges


@jitable
def _cell(edges: Floats, value: float) -> int:
    """A binary search with no branches, among edges padded with NaN."""
    cell, step = np.uint64(0), np.uint64(_SIDE // 2)
    for _ in range(8):
        cell += step * np.uint64(value >= edges[cell + step - np.uint64(1)])
        step >>= np.uint64(1)
    return int(np.int64(cell))


@kernel(
    types.void(
        TABLES,
        types.UniTuple(types.int64, 6),
        *[MATRIX] * 2,
        types.Array(types.float64, 3),
        INDEX,
    )
)
def _bin(
    tables: Tables,
    job: tuple[int, int, int, int, int, int],
    edges: Floats,
    scratch: Floats,
    weights: Floats,
    outside: Integers,
) -> None:
    fetch, first, end, last_prediction, last_truth, last_residual = job
    weighted = is_weighted(tables)
    for row in range(first, end, BLOCK_ROWS):
        size = min(BLOCK_ROWS, end - row)
        y, p, w = fetch_rows(fetch, tables, 0, row, size, scratch)
        for i in range(size):
            residual, share = y[i] - p[i], w[i] if weighted else 1.0
            if residual == residual and share > 0:
                across, up = _cell(edges[0], p[i]), _cell(edges[1], y[i])
                off = _cell(edges[2], residual)
                weights[0, across, up] += share
                weights[1, across, off] += share
                wide = (across == 0) | (across == last_prediction)
                far = (off == 0) | (off == last_residual)
                outside[0] += wide | (up == 0) | (up == last_truth)
                outside[1] += wide | far
                outside[2] += far


def bin_rows(chunk: Chunk, sides: list[Floats]) -> Grids:
    """Weigh the complete rows of one output between edges of predictions, truth and residuals."""
    edges = np.full((3, MOST_EDGES), np.nan)
    for padded, own in zip(edges, sides, strict=True):
        padded[: len(own)] = own
    tables, run, fetch = blocks.describe_chunk(chunk), _bin.run, blocks.fetch.address

    def task(span: range) -> Grids:
        own = Grids(np.zeros((2, _SIDE, _SIDE)), np.zeros(3, dtype=np.int64))
        job = fetch, span.start, span.stop, *map(len, sides)
        run(tables, job, edges, np.empty((3, BLOCK_ROWS)), *own)
        return own

    total = task(chunk.span[:0])
    spans = [chunk.span[at : at + _TASK_ROWS] for at in range(0, chunk.rows, _TASK_ROWS)]
    for at in range(0, len(spans), 16):
        for part in threads.in_order(partial(task, span) for span in spans[at : at + 16]):
            total = added(total, part)
    return total


def added(first: Grids, second: Grids) -> Grids:
    return Grids(first.weights + second.weights, first.outside + second.outside)
