"""Binning every row into the two-dimensional histograms that a plot of errors shows."""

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
_BINS = MOST_EDGES + 1  # along each side
_TASK_ROWS = 2**20
_TASKS_AT_ONCE = 16  # each has histograms of its own


class ErrorHistograms(NamedTuple):
    """Two histograms of weight: the truth against the prediction, and the residual against it.

    Along each side, bin k lies just below edge k. So bin 0, and the bin after the last edge, hold
    the rows that are off the axis.
    """

    weights: Floats  # (2, the prediction's bin, the truth's or the residual's bin)
    outside: Integers  # the rows off the first histogram, off the second, and off the residual axis


@jitable
def _find_bin(edges: Floats, value: float) -> int:
    """Return how many edges are at or below a value, by a binary search with no branches.

    The edges must be padded with NaN to `MOST_EDGES`.
    """
    index, step = np.uint64(0), np.uint64(_BINS // 2)
    for _ in range(8):
        index += step * np.uint64(value >= edges[index + step - np.uint64(1)])
        step >>= np.uint64(1)
    return int(np.int64(index))


@kernel(
    types.void(
        TABLES, types.UniTuple(types.int64, 6), MATRIX, MATRIX, types.Array(types.float64, 3), INDEX
    )
)
def _bin_span(
    tables: Tables,
    parameters: tuple[int, int, int, int, int, int],
    edges: Floats,
    scratch: Floats,
    weights: Floats,
    outside: Integers,
) -> None:
    """Add a span of rows to the two arrays of an `ErrorHistograms`.

    `parameters` has the address of the fetch kernel, the span's start and end, and the number of
    edges of each axis, which is also the bin above that axis.
    """
    fetch, first, end, last_p_bin, last_y_bin, last_residual_bin = parameters
    weighted = is_weighted(tables)
    for row in range(first, end, BLOCK_ROWS):
        size = min(BLOCK_ROWS, end - row)
        y, p, w = fetch_rows(fetch, tables, 0, row, size, scratch)
        for i in range(size):
            residual, weight = y[i] - p[i], w[i] if weighted else 1.0
            if residual == residual and weight > 0:
                p_bin, y_bin = _find_bin(edges[0], p[i]), _find_bin(edges[1], y[i])
                residual_bin = _find_bin(edges[2], residual)
                weights[0, p_bin, y_bin] += weight
                weights[1, p_bin, residual_bin] += weight
                p_outside = (p_bin == 0) | (p_bin == last_p_bin)
                residual_outside = (residual_bin == 0) | (residual_bin == last_residual_bin)
                outside[0] += p_outside | (y_bin == 0) | (y_bin == last_y_bin)
                outside[1] += p_outside | residual_outside
                outside[2] += residual_outside


def bin_rows(chunk: Chunk, axis_edges: list[Floats]) -> ErrorHistograms:
    """Return the histograms of the complete rows of a chunk that has one output.

    `axis_edges` has the edges of the bins for the prediction, the truth and the residual.
    """
    padded = np.full((3, MOST_EDGES), np.nan)
    for axis, edges in enumerate(axis_edges):
        padded[axis, : len(edges)] = edges
    tables, bin_span, fetch = blocks.describe_chunk(chunk), _bin_span.run, blocks.fetch.address

    def task(span: range) -> ErrorHistograms:
        histograms = ErrorHistograms(np.zeros((2, _BINS, _BINS)), np.zeros(3, dtype=np.int64))
        parameters = fetch, span.start, span.stop, *map(len, axis_edges)
        bin_span(tables, parameters, padded, np.empty((3, BLOCK_ROWS)), *histograms)
        return histograms

    total = task(chunk.span[:0])
    spans = [chunk.span[start : start + _TASK_ROWS] for start in range(0, chunk.rows, _TASK_ROWS)]
    for first in range(0, len(spans), _TASKS_AT_ONCE):
        tasks = (partial(task, span) for span in spans[first : first + _TASKS_AT_ONCE])
        for part in threads.run_in_order(tasks):
            total = merge_histograms(total, part)
    return total


def merge_histograms(first: ErrorHistograms, second: ErrorHistograms) -> ErrorHistograms:
    """Merge the histograms of two sets of rows that were binned with the same edges."""
    return ErrorHistograms(first.weights + second.weights, first.outside + second.outside)
