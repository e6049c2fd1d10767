"""Kernels over kept runs: select from them, sum over them, and combine them."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fastmetrics._backends import threads
from fastmetrics._backends.blocks import TABLE, Table
from fastmetrics._backends.thinning import bucket_bottom, bucket_of, precounted
from fastmetrics._core.arithmetic import GOLDEN, Floats, Integers, add_pair
from fastmetrics._core.ranks import tie_width
from fastmetrics._core.runs import Runs, from_pairs
from fastmetrics._core.selection import extremes, select
from fastmetrics._core.statistic import BLOCK, CELL, Term, as_it_is
from fastmetrics._core.weighing import count, weigh
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import floats_at
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants

VALUES, WEIGHTS, LENGTH = range(3)  # a line of the table of runs

_INDEX = types.Array(types.int64)
_MATRIX = types.Array(types.float64, 2)


class Index:
    """The runs of some batches, listed cell by cell, but for the cells to `skip`."""

    def __init__(self, batches: Sequence[Runs], skip: Sequence[int] = ()) -> None:
        self._batches = batches  # the table holds their addresses
        self.weighted = any(runs.weights is not None for runs in batches)
        cells = np.concatenate([np.empty(0, np.int64), *(runs.cells for runs in batches)])
        table = np.zeros((len(cells), 3), dtype=np.int64)
        line = 0
        for runs in batches:
            lines = table[line : line + len(runs.cells)]
            offsets = 8 * (runs.lengths.cumsum() - runs.lengths)
            lines[:, VALUES], lines[:, LENGTH] = runs.values.ctypes.data + offsets, runs.lengths
            if runs.weights is not None:
                lines[:, WEIGHTS] = runs.weights.ctypes.data + offsets
            line += len(lines)

        order = cells.argsort(kind="stable")
        if skip:
            order = order[~np.isin(cells[order], skip)]
        self.table = table.take(order, axis=0)
        cells = cells[order]
        # For each cell that has values: its first line, and how many values come before.
        self.lines = np.append(np.flatnonzero(np.diff(cells, prepend=-1)), len(cells))
        self.edges = np.append(0, self.table[:, LENGTH].cumsum())[self.lines]
        self.cells = cells[self.lines[:-1]]
        self.sizes = np.diff(self.edges)


@jitable
def _entry(run: Table, i: int) -> tuple[float, float]:
    """A run's value and its weight."""
    weight = floats_at(run[WEIGHTS], run[LENGTH])[i] if run[WEIGHTS] else 1.0
    return floats_at(run[VALUES], run[LENGTH])[i], weight


@variants(False, True)
def _select(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @kernel(types.void(TABLE, _INDEX, types.float64, CELL, CELL, _MATRIX))
    def select_each(
        table: Table, lines: Integers, level: float, values: Floats, weights: Floats, found: Floats
    ) -> None:
        for cell in range(len(found)):
            size = np.uint64(0)
            for line in range(lines[cell], lines[cell + 1]):
                for i in range(table[line, LENGTH]):
                    values[size], weight = _entry(table[line], i)
                    if weighted:
                        weights[size] = weight
                    size += np.uint64(1)
            own = values[: np.int64(size)]
            if level == 1:
                found[cell, 0] = found[cell, 1] = extremes(own)[1]
                continue
            total = float(size)
            if weighted:
                coarse, fine = weigh(as_it_is, own, own, weights, 0.0, 0.0, None).total
                total = coarse + fine
            start = (-level * total, 0.0)
            lower, upper, _ = select(own, weights, split_up, start, tie_width(level, total), np.nan)
            found[cell, 0], found[cell, 1] = lower, lower if np.isnan(upper) else upper

    return select_each


def bounds(index: Index, level: float, cells: int) -> tuple[Floats, Floats]:
    """For each cell, the two values whose midpoint is the quantile; NaN if it has none."""
    found = np.empty((len(index.cells), 2))
    run = _select(index.weighted).run

    def work(first: int, end: int) -> None:
        size = int(index.sizes[first:end].max())
        scratch = np.empty(size), np.empty(size if index.weighted else 0)
        run(index.table, index.lines[first : end + 1], level, *scratch, found[first:end])

    threads.each_run(work, index.edges)
    lower, upper = np.full((2, cells), np.nan)
    lower[index.cells], upper[index.cells] = found.T
    return lower, upper


@cache
def loss_adder(loss: Term) -> Kernel:
    @kernel(types.void(TABLE, _INDEX, _INDEX, types.float64, BLOCK, _MATRIX))
    def add_each(
        table: Table,
        lines: Integers,
        cells: Integers,
        level: float,
        baselines: Floats,
        totals: Floats,
    ) -> None:
        for k in range(len(cells)):
            cell = cells[k]
            high, low = totals[cell, 0], totals[cell, 1]
            for line in range(lines[k], lines[k + 1]):
                for i in range(table[line, LENGTH]):
                    value, weight = _entry(table[line], i)
                    high, low = add_pair(high, low, weight * loss(value, baselines[cell], level))
            totals[cell, 0], totals[cell, 1] = high, low

    return add_each


def add_losses(index: Index, loss: Term, level: float, baselines: Floats, totals: Floats) -> None:
    """Add the loss of predicting each cell's baseline to its compensated total."""
    run = loss_adder(loss).run

    def work(first: int, end: int) -> None:
        own = index.lines[first : end + 1], index.cells[first:end]
        run(index.table, *own, level, baselines, totals)

    threads.each_run(work, index.edges)


@kernel(types.int64(TABLE, _INDEX, types.int64, types.Array(types.uint32), _MATRIX, _INDEX))
def _combine(
    table: Table,
    lines: Integers,
    shift: int,
    slots: NDArray[np.uint32],
    out: Floats,
    lengths: Integers,
) -> int:
    """`slots` is a hash table of places in `out`, counted from 1.

    It starts as zeros and is never cleared: places from earlier cells count as free.
    """
    size, mask = 0, len(slots) - 1
    for cell in range(len(lengths)):
        first, entries = size, 0
        for line in range(lines[cell], lines[cell + 1]):
            entries += table[line, LENGTH]
        while mask > 4 * entries:  # a small cell stays in cache
            mask >>= 1
        for line in range(lines[cell], lines[cell + 1]):
            for i in range(table[line, LENGTH]):
                value, weight = _entry(table[line], i)
                bucket = bucket_of(value, shift)
                value = bucket_bottom(bucket, shift)
                # Sixteen neighbours share a cache line of slots.
                hashed = np.uint64((bucket >> 4) ^ (bucket >> 36)) * GOLDEN
                slot = (np.int64(hashed >> np.uint64(32)) + (bucket & 15)) & mask
                while slots[slot] > first and out[slots[slot] - 1, 0] != value:
                    slot = (slot + 17) & mask
                if slots[slot] > first:
                    entry = out[slots[slot] - 1]
                    entry[1], entry[2] = add_pair(entry[1], entry[2], weight)
                else:
                    out[size, 0], out[size, 1], out[size, 2] = value, weight, 0.0
                    size += 1
                    slots[slot] = size
        lengths[cell], mask = size - first, len(slots) - 1
    return size


def combine(batches: Sequence[Runs], shift: int = 0) -> list[Runs]:
    """Pool the weight of equal values, once `shift` low bits are cleared from each."""
    index = Index(precounted(batches, shift))
    if not len(index.cells):
        return []
    slots = np.zeros(1 << int(1.25 * index.sizes.max() + 1).bit_length(), dtype=np.uint32)
    out, lengths = np.empty((index.edges[-1], 3)), np.empty_like(index.cells)
    size = _combine.run(index.table, index.lines, shift, slots, out, lengths)
    return from_pairs(index.cells, lengths, *out[:size].T)
