"""Exact quantiles of values that stay on a GPU. Only counts come back to the host.

The CPU's histogram is filled on the device, and narrowed until the quantile's bin holds one
value. Counts are whole numbers, so the order of the atomic additions does not matter. A sample
sets the first range, which leaves few rows to add atomically: a thread counts those outside
the range, and a run of those in one bin, in its registers.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fastmetrics._core import histogram
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.chunk import GpuArray
from fastmetrics._core.histogram import BINS, Narrowed, bin_of, binning
from fastmetrics._core.keys import key_of
from fastmetrics._core.ranks import midpoints, negated, sampling_margin
from fastmetrics._core.statistic import Term
from fastmetrics._cuda import device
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

_SAMPLE_ROWS = 2**16
_SAMPLED_FROM_ROWS = 2**21
_MOST_OUTPUTS = 64  # at a time; each has 48 KiB of bins

# Some rows: their count, and the keys of their least and greatest values.
_Tally = tuple[int, int, int]
_Tallies = tuple[_Tally, _Tally, _Tally, int]  # below, above, and a run with its bin
_NO_ROWS = (0, 2**63 - 1, -(2**63) + 1)


def _counted(tally: _Tally, key: int) -> _Tally:
    return tally[0] + 1, min(tally[1], key), max(tally[2], key)


def _deposit(bins: Any, index: int, tally: _Tally) -> None:
    if tally[0]:
        cuda.atomic.add(bins, (index, 0), tally[0])
        if tally[1] < bins[index, 1]:  # a stale read costs only a needless update
            cuda.atomic.min(bins, (index, 1), tally[1])
        if tally[2] > bins[index, 2]:
            cuda.atomic.max(bins, (index, 2), tally[2])


@cache
def _count(term: Term, readers: tuple[Reader, ...]) -> GpuKernel:
    (one_y, fill_y), (one_p, fill_p) = ((each.value, each.fill) for each in readers)

    def take(tallies: _Tallies, y: float, p: float, scale: Any, bins: Any) -> _Tallies:
        below, above, run, run_index = tallies
        if y == y and p == p:
            value = term(y, p, 0.0)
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
        tallies = _NO_ROWS, _NO_ROWS, _NO_ROWS, 0
        for first in range(lane, rows, LANE_ROWS * lanes):
            if block_size(first, grid) == LANE_ROWS:
                fill_y(y, truth, output, first, lanes)
                fill_p(p, guess, output, first, lanes)
                for i in range(LANE_ROWS):
                    tallies = take(tallies, y[i], p[i], scale, bins)
            else:
                for row in range(first, rows, lanes):
                    a, b = one_y(truth, output, row), one_p(guess, output, row)
                    tallies = take(tallies, a, b, scale, bins)
        below, above, run, run_index = tallies
        _deposit(bins, 0, below)
        _deposit(bins, BINS - 1, above)
        _deposit(bins, run_index, run)

    return count


def _histograms(term: Term, views: Sequence[View], low: Floats, high: Floats) -> Floats:
    """Stores, as `histogram.narrow` takes them: one for each GPU."""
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
                gpu.launch(_count(term, view.readers[:2]), grid[1] * grid[2], *arguments)
            gpu.download(at_table, table)
        stores.append(histogram.from_counts(table))
    return np.stack(stores)


def _part(view: View, step: int, outputs: range) -> View:
    def part(array: GpuArray) -> GpuArray:
        return array.part(range(0, array.shape[0], step), outputs)

    return View(tuple(map(part, view.arrays)))


def _guess(term: Term, views: Sequence[View], level: float) -> tuple[Floats, Floats]:
    """A range that very probably holds the quantile."""
    rows, outputs = sum(view.arrays[0].shape[0] for view in views), views[0].arrays[0].shape[1]
    low, high = np.full(outputs, -np.inf), np.full(outputs, np.inf)
    if rows >= _SAMPLED_FROM_ROWS:
        sample = [_part(view, rows // _SAMPLE_ROWS | 1, range(outputs)) for view in views]
        margin = float(sampling_margin(level, _SAMPLE_ROWS))
        for _ in range(2):  # the first finds the octaves
            stores = _histograms(term, sample, low, high)
            low = histogram.narrow(stores.copy(), max(level - margin, 0)).low
            high = histogram.narrow(stores, min(level + margin, 1)).high
    return low, high


def _select(term: Term, views: Sequence[View], level: float) -> Floats:
    low, high = _guess(term, views, level)
    # Each pass after the first settles ten bits or more.
    for _ in range(1 + math.ceil(64 / 10)):
        found: Narrowed = histogram.narrow(_histograms(term, views, low, high), level)
        low, high = found.low, found.high
        if not found.rows.any():
            return np.where(found.tied != 0, midpoints(low, found.following), low)
    raise ValueError("The quantile was not found: the input changed while it was being scored.")


def quantiles(term: Term, views: Sequence[View], level: float) -> Floats:
    """Each output's quantile, over the pairs of all views that have nothing missing.

    Where there are none it is 0.
    """
    if level == 1:
        return 0 - quantiles(negated(term), views, 0.0)
    views = sorted(views, key=lambda view: view.arrays[0].gpu)
    outputs = range(views[0].arrays[0].shape[1])
    bands = (outputs[first : first + _MOST_OUTPUTS] for first in outputs[::_MOST_OUTPUTS])
    return np.concatenate(
        [_select(term, [_part(view, 1, band) for view in views], level) for band in bands]
    )
