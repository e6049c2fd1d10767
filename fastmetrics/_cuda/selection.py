"""Exact quantiles of values that stay on a GPU. Only counts come back to the host.

The CPU's histogram is filled on the device, and narrowed until the quantile's bin holds one
value. Counts are whole numbers, so the order of the atomic additions does not matter. A sample
sets the first range, which leaves few rows to add atomically: a thread counts those outside
the range, and a run of those in one bin, in its registers.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu.program import pool
from fastmetrics._cuda import backend, device
from fastmetrics._cuda.lanes import (
    FLOATS,
    GRID,
    INTEGERS,
    LANE_ROWS,
    Column,
    Grid,
    Pointer,
    Reader,
    View,
    block_size,
    lane_of,
)
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel
from fastmetrics._quantiles import radix
from fastmetrics._quantiles.radix import BINS, Bin, Counted, bin_of, binning
from fastmetrics._quantiles.ranks import key_of, sampling_margin
from fastmetrics._quantiles.search import PartialResult, Quantile, Range, RefinementRequest
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Layout, Reduced, RowFunction, as_it_is
from fastmetrics._views.chunk import Chunk, GpuArray

_SAMPLE_ROWS = 2**16
_SAMPLED_FROM_ROWS = 2**21
_MOST_OUTPUTS = 64  # at a time; each has 48 KiB of bins

# Some rows: their count, and the keys of their least and greatest values.
_Count = tuple[int, int, int]
_Counts = tuple[_Count, _Count, _Count, int]  # below, above, and a run with its bin
_NO_ROWS = (0, 2**63 - 1, -(2**63) + 1)


def _counted(rows: _Count, key: int) -> _Count:
    return rows[0] + 1, min(rows[1], key), max(rows[2], key)


def _deposit(bins: Any, index: int, rows: _Count) -> None:
    if rows[0]:
        cuda.atomic.add(bins, (index, 0), rows[0])
        if rows[1] < bins[index, 1]:  # a stale read costs only a needless update
            cuda.atomic.min(bins, (index, 1), rows[1])
        if rows[2] > bins[index, 2]:
            cuda.atomic.max(bins, (index, 2), rows[2])


@cache
def _count(row_function: RowFunction, readers: tuple[Reader, ...]) -> GpuKernel:
    (one_y, fill_y), (one_p, fill_p) = ((each.value, each.fill) for each in readers)

    def take(counts: _Counts, y: float, p: float, scale: Any, bins: Any) -> _Counts:
        below, above, run, run_index = counts
        if y == y and p == p:
            value = row_function(y, p, 0.0)
            index, key = bin_of(value, scale), key_of(value)
            if index == 0:
                below = _counted(below, key)
            elif index == BINS - 1:
                above = _counted(above, key)
            else:
                if index != run_index:
                    _deposit(bins, run_index, run)
                    run_index, run = index, _NO_ROWS
                run = _counted(run, key)
        return below, above, run, run_index

    @gpu_kernel(*(each.column for each in readers), GRID, FLOATS, INTEGERS)
    def count(truth: Column, guess: Column, grid: Grid, ranges: Pointer, table: Pointer) -> None:
        rows, lanes, outputs, _ = grid
        lane, output = lane_of(cuda.grid(1), grid)
        bins = carray(table, (outputs, BINS, 3))[output]
        scale = binning(ranges[2 * output], ranges[2 * output + 1])
        y, p = cuda.local.array(LANE_ROWS, np.float64), cuda.local.array(LANE_ROWS, np.float64)
        counts = _NO_ROWS, _NO_ROWS, _NO_ROWS, 0
        for first in range(lane, rows, LANE_ROWS * lanes):
            if block_size(first, grid) == LANE_ROWS:
                fill_y(y, truth, output, first, lanes)
                fill_p(p, guess, output, first, lanes)
                for i in range(LANE_ROWS):
                    counts = take(counts, y[i], p[i], scale, bins)
            else:
                for row in range(first, rows, lanes):
                    a, b = one_y(truth, output, row), one_p(guess, output, row)
                    counts = take(counts, a, b, scale, bins)
        below, above, run, run_index = counts
        _deposit(bins, 0, below)
        _deposit(bins, BINS - 1, above)
        _deposit(bins, run_index, run)

    return count


def _histograms(
    row_function: RowFunction, views: Sequence[View], low: Floats, high: Floats
) -> Counted:
    """A store for each GPU, of the pairs that have nothing missing."""
    ranges, stores = np.stack([low, high], axis=1), []
    for _, group in itertools.groupby(views, key=lambda view: view.arrays[0].gpu):
        own = list(group)
        table = np.tile(np.array(_NO_ROWS, dtype=np.int64), (len(ranges), BINS, 1))
        with device.holding(each for view in own for each in view.arrays) as gpu:
            at_table = gpu.workspace(table.size + ranges.size)
            at_ranges = at_table + table.nbytes
            gpu.upload(at_table, table)
            gpu.upload(at_ranges, ranges)
            for view in own:
                grid = view.grid(2 * gpu.threads)  # this kernel takes half the registers
                arguments = (*view.columns[:2], grid, at_ranges, at_table)
                gpu.launch(_count(row_function, view.readers[:2]), grid[1] * grid[2], *arguments)
            gpu.download(at_table, table)
        stores.append(radix.from_counts(table))
    return Counted(np.stack(stores))


def _part(view: View, step: int, outputs: range) -> View:
    def part(array: GpuArray) -> GpuArray:
        return array.part(range(0, array.shape[0], step), outputs)

    return View(tuple(map(part, view.arrays)))


def _guess(row_function: RowFunction, views: Sequence[View], level: float) -> tuple[Floats, Floats]:
    """A range that very probably holds the quantile."""
    rows, outputs = sum(view.arrays[0].shape[0] for view in views), views[0].arrays[0].shape[1]
    low, high = np.full(outputs, -np.inf), np.full(outputs, np.inf)
    if rows >= _SAMPLED_FROM_ROWS:
        sample = [_part(view, rows // _SAMPLE_ROWS | 1, range(outputs)) for view in views]
        margin = float(sampling_margin(level, _SAMPLE_ROWS))
        for _ in range(2):  # the first finds the octaves
            counted = _histograms(row_function, sample, low, high)
            low = counted.bin_at(max(level - margin, 0)).low
            high = counted.bin_at(min(level + margin, 1)).high
    return low, high


class OnGpu(NamedTuple):
    """A term of chunks on GPUs, whose rows have been checked. It is `Searchable`."""

    row_function: RowFunction
    chunks: list[Chunk]

    @classmethod
    def of_kept(cls, kept: Iterable[GpuArray]) -> "OnGpu":
        """The values stand for both y_true and y_pred. NaN marks those that were omitted."""
        return cls(as_it_is, [Chunk.of([each, each], omit_missing=True) for each in kept])

    def first(self, aggregate: Quantile) -> PartialResult:
        return self._narrow(aggregate.level, None)

    def further(self, request: RefinementRequest) -> PartialResult:
        if isinstance(request.target, Range):
            return self._narrow(request.aggregate.level, request.target)
        layout = Layout([request.target])
        cells = np.stack([backend.reduce(layout, chunk).cells for chunk in self.chunks])
        return request.partial_result(Reduced(layout, pool(layout, cells)[0], {}))

    def _narrow(self, level: float, within: Range | None) -> PartialResult:
        views = sorted(map(View.of, self.chunks), key=lambda view: view.arrays[0].gpu)
        outputs, bins = range(len(self.chunks[0].outputs)), []
        for first in outputs[::_MOST_OUTPUTS]:
            band = slice(first, first + _MOST_OUTPUTS)
            own = [_part(view, 1, outputs[band]) for view in views]
            low, high = (
                (within.low[band], within.high[band])
                if within
                else _guess(self.row_function, own, level)
            )
            bins.append(_histograms(self.row_function, own, low, high).bin_at(level))
        return Bin(*np.concatenate(bins, axis=1)).partial_result(capacity=0)
