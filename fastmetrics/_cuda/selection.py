"""Radix select on a GPU: exact quantiles of values that stay there. Only counts reach the host.

The CPU's histogram is filled on the device, and narrowed until the quantile's bin holds one
value. Counts are whole numbers, so the order of the atomic additions does not matter. A sample
sets the first range, which leaves few rows to add atomically: a thread counts in its registers
the rows outside the range, and consecutive rows that fall in one bin.
"""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmetrics._cpu.program import pool
from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import (
    FLOATS,
    GEOMETRY,
    INTEGERS,
    LANE_ROWS,
    Geometry,
    GpuChunk,
    Loader,
    Pointer,
    Strided,
    block_size,
    lane_of,
)
from fastmetrics._cuda.reduction import reduce
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel
from fastmetrics._quantiles.radix import (
    BINS,
    Binning,
    FilledHistogram,
    QuantileBin,
    bin_of,
    make_binning,
)
from fastmetrics._quantiles.ranks import radix_key, sampling_margin
from fastmetrics._quantiles.search import PartialResult, Quantile, Range, RefinementRequest
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import Layout, Reduced, RowFunction
from fastmetrics._views.chunk import Chunk

_SAMPLE_ROWS = 2**16
_SAMPLED_FROM_ROWS = 2**21
_MOST_OUTPUTS = 64  # at a time; each has 48 KiB of bins

# A number of rows, and the radix keys of their least and greatest values.
_Tally: TypeAlias = tuple[int, int, int]
_NO_ROWS = (0, 2**63 - 1, -(2**63) + 1)
# A thread's tallies: below the range, above it, and in the latest inner bin, with that bin.
_Tallies: TypeAlias = tuple[_Tally, _Tally, _Tally, int]


def _add_key(tally: _Tally, key: int) -> _Tally:
    """Return a tally with one more row, whose value has the given radix key."""
    return tally[0] + 1, min(tally[1], key), max(tally[2], key)


def _flush(bins: Integers, index: int, tally: _Tally) -> None:
    """Add a thread's tally atomically to one bin of the histogram that all threads share."""
    if tally[0]:
        cuda.atomic.add(bins, (index, 0), tally[0])
        if tally[1] < bins[index, 1]:  # a stale read costs only a needless update
            cuda.atomic.min(bins, (index, 1), tally[1])
        if tally[2] > bins[index, 2]:
            cuda.atomic.max(bins, (index, 2), tally[2])


@cache
def _histogram_kernel(row_function: RowFunction, loaders: tuple[Loader, ...]) -> GpuKernel:
    """Return the kernel that counts a row function's values in a histogram for each output."""
    (load_y, load_y_block), (load_p, load_p_block) = (
        (loader.load_value, loader.load_block) for loader in loaders
    )

    def add_row(
        tallies: _Tallies, y: float, p: float, binning: Binning, bins: Integers
    ) -> _Tallies:
        """Return a thread's tallies with one more row, unless that has a missing value."""
        below, above, latest, latest_index = tallies
        if y == y and p == p:
            value = row_function(y, p, 0.0)
            index, key = bin_of(value, binning), radix_key(value)
            if index == 0:
                below = _add_key(below, key)
            elif index == BINS - 1:
                above = _add_key(above, key)
            else:
                if index != latest_index:
                    _flush(bins, latest_index, latest)
                    latest_index, latest = index, _NO_ROWS
                latest = _add_key(latest, key)
        return below, above, latest, latest_index

    @gpu_kernel(*(loader.argument_type for loader in loaders), GEOMETRY, FLOATS, INTEGERS)
    def fill_histogram(
        truth: Strided, prediction: Strided, geometry: Geometry, ranges: Pointer, table: Pointer
    ) -> None:
        rows, lanes, outputs, _ = geometry
        lane, output = lane_of(cuda.grid(1), geometry)
        bins = carray(table, (outputs, BINS, 3))[output]
        binning = make_binning(ranges[2 * output], ranges[2 * output + 1])
        y, p = cuda.local.array(LANE_ROWS, np.float64), cuda.local.array(LANE_ROWS, np.float64)
        tallies = _NO_ROWS, _NO_ROWS, _NO_ROWS, 0
        for first in range(lane, rows, LANE_ROWS * lanes):
            if block_size(first, geometry) == LANE_ROWS:
                load_y_block(y, truth, output, first, lanes)
                load_p_block(p, prediction, output, first, lanes)
                for i in range(LANE_ROWS):
                    tallies = add_row(tallies, y[i], p[i], binning, bins)
            else:
                for row in range(first, rows, lanes):
                    a, b = load_y(truth, output, row), load_p(prediction, output, row)
                    tallies = add_row(tallies, a, b, binning, bins)
        below, above, latest, latest_index = tallies
        _flush(bins, 0, below)
        _flush(bins, BINS - 1, above)
        _flush(bins, latest_index, latest)

    return fill_histogram


def _fill_histograms(
    row_function: RowFunction, views: Sequence[GpuChunk], low: Floats, high: Floats
) -> FilledHistogram:
    """Count the complete rows of some chunks in each output's histogram from `low` to `high`.

    The chunks must be sorted by their GPU. The result has a store for each GPU.
    """
    ranges, tables = np.stack([low, high], axis=1), []
    for _, group in itertools.groupby(views, key=lambda view: view.arrays[0].gpu):
        gpu_views = list(group)
        table = np.tile(np.array(_NO_ROWS, dtype=np.int64), (len(ranges), BINS, 1))
        with device.gpu_holding(array for view in gpu_views for array in view.arrays) as gpu:
            table_address = gpu.workspace(table.size + ranges.size)
            ranges_address = table_address + table.nbytes
            gpu.upload(table_address, table)
            gpu.upload(ranges_address, ranges)
            for view in gpu_views:
                # This kernel takes half the registers, so twice the threads are resident.
                _, lanes, outputs, _ = geometry = view.geometry(2 * gpu.threads)
                kernel = _histogram_kernel(row_function, view.loaders[:2])
                arguments = (*view.operands[:2], geometry, ranges_address, table_address)
                gpu.launch(kernel, lanes * outputs, *arguments)
            gpu.download(table_address, table)
        tables.append(table)
    return FilledHistogram.of_counts(np.stack(tables))


def _subset(view: GpuChunk, step: int, outputs: range) -> GpuChunk:
    """Return a view of every `step`-th row of some of a chunk's outputs."""
    rows = range(0, view.shape[0], step)
    return GpuChunk(tuple(array.part(rows, outputs) for array in view.arrays))


def _sample_bounds(
    row_function: RowFunction, views: Sequence[GpuChunk], levels: Floats
) -> tuple[Floats, Floats]:
    """Return bounds that very probably hold each output's quantile at its level.

    They come from an evenly spaced sample, and are infinite if the rows are too few to repay one.
    """
    rows, outputs = sum(view.shape[0] for view in views), len(levels)
    low, high = np.full(outputs, -np.inf), np.full(outputs, np.inf)
    if rows >= _SAMPLED_FROM_ROWS:
        sample = [_subset(view, rows // _SAMPLE_ROWS | 1, range(outputs)) for view in views]
        margin = sampling_margin(levels, _SAMPLE_ROWS)
        for _ in range(2):  # the first round finds only the octaves
            histograms = _fill_histograms(row_function, sample, low, high)
            low = histograms.locate(np.maximum(levels - margin, 0)).low
            high = histograms.locate(np.minimum(levels + margin, 1)).high
    return low, high


class GpuSearchable(NamedTuple):
    """A row function's values on some chunks that are on GPUs. It implements `Searchable`.

    The rows must have been checked already, and have no weights.
    """

    row_function: RowFunction
    chunks: list[Chunk]

    def start(self, aggregate: Quantile) -> PartialResult:
        """Start a search, with a histogram of the range that a sample suggests."""
        return self._narrow(aggregate, None)

    def refine(self, request: RefinementRequest) -> PartialResult:
        """Continue a search, with a histogram of the requested range or with the requested sum."""
        if isinstance(request.target, Range):
            return self._narrow(request.aggregate, request.target)
        layout = Layout([request.target])
        cells = np.stack([reduce(layout, chunk).cells for chunk in self.chunks])
        return request.partial_result(Reduced(layout, pool(layout, cells)[0], {}))

    def _narrow(self, aggregate: Quantile, within: Range | None) -> PartialResult:
        """Run one round of radix select on all outputs, in a given range or else a sampled one."""
        views = sorted(map(GpuChunk.of, self.chunks), key=lambda view: view.arrays[0].gpu)
        outputs, bins = range(len(self.chunks[0].outputs)), []
        levels = np.full(len(outputs), aggregate.levels(), np.float64)
        for first in outputs[::_MOST_OUTPUTS]:
            batch = slice(first, first + _MOST_OUTPUTS)
            subsets = [_subset(view, 1, outputs[batch]) for view in views]
            low, high = (
                (within.low[batch], within.high[batch])
                if within
                else _sample_bounds(self.row_function, subsets, levels[batch])
            )
            histograms = _fill_histograms(self.row_function, subsets, low, high)
            bins.append(histograms.locate(levels[batch]))
        return QuantileBin(*np.concatenate(bins, axis=1)).partial_result(capacity=0)
