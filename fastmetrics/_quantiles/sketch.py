"""The quantile sketch: values are rounded, and those that become equal merge their weights.

Rounding keeps their order, so the quantile of the rounded values is the rounded quantile. That is
the whole guarantee. As in DDSketch the bins are of one relative width, but here they are cut on the
floats' bits. For `quantile_rtol`, a value is rounded to the nearest of a few significant bits. For
an exact search its low bits are cleared, so that bins nest, and can widen as a stream grows.
Throughout, `shift` is the number of low bits that are cleared from each value's radix key.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, from_bits
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._quantiles.ranks import from_radix_key, radix_key
from fastmetrics._quantiles.runs import LENGTH, RunIndex, Runs, read_entry, runs_of_compensated
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, add_pair
from fastmetrics._statistics.statistic import BLOCK, CELL, INDEX, MATRIX

_SIGNIFICANT_BITS = sys.float_info.mant_dig
_LARGEST = sys.float_info.max
_TASK_VALUES = 2**19
_COUNTERS = 2**15  # 32 octaves of a first read's bins
_LEAST_COUNTED_SHIFT = 42  # with finer bins, the counters would span too few octaves


@jitable
def round_to(value: float, bits: int) -> float:
    """Round a float to `bits` significant bits, with a relative error below 2**-bits.

    Rounding keeps the order of values, and never makes a finite value infinite.
    """
    scale = 2.0**64 if abs(value) < 1 else 1.0  # which makes a subnormal normal
    dropped = _SIGNIFICANT_BITS - bits
    word = bits_of(abs(value) * scale)
    odd = (word | 1 << (_SIGNIFICANT_BITS - 1)) >> dropped & 1
    size = from_bits((word + (1 << (dropped - 1)) - 1 + odd) >> dropped << dropped) / scale
    return math.copysign(min(size, max(abs(value), _LARGEST)), value)


def rounded(values: Floats, bits: int) -> Floats:
    """Return the values rounded to `bits` significant bits, or unchanged if `bits` is 0."""
    if not bits:
        return values
    results = np.empty(len(values))
    _round_all.run(values, bits, results)
    return results


@kernel(types.void(BLOCK, types.int64, CELL))
def _round_all(values: Floats, bits: int, results: Floats) -> None:
    for i in range(len(results)):
        results[i] = round_to(values[i], bits)


def bin_tops(bottoms: Floats, shift: int) -> Floats:
    """Return the greatest value of each bin of a sketch, given the least value of each."""
    tops = np.empty(len(bottoms))
    _fill_bin_tops.run(bottoms, shift, tops)
    return tops


@kernel(types.void(BLOCK, types.int64, CELL))
def _fill_bin_tops(bottoms: Floats, shift: int, tops: Floats) -> None:
    for i in range(len(tops)):
        tops[i] = from_radix_key(
            min(radix_key(bottoms[i]) | ((1 << shift) - 1), radix_key(math.inf))
        )


@jitable
def _bin_number(value: float, shift: int) -> int:
    return radix_key(value) >> shift


@jitable
def _bin_bottom(number: int, shift: int) -> float:
    """Return the least value of the bin with a given number, which stands for the whole bin."""
    return from_radix_key(max(number << shift, radix_key(-np.inf)))


@kernel(types.int64(BLOCK, types.int64, types.float64, types.Array(types.int32), CELL, CELL))
def _count_bins(
    values: Floats, shift: int, middle: float, counters: Integers, out: Floats, counts: Floats
) -> int:
    """Count the values in each of the bins round `middle`, and copy the other values as they are.

    Write the entries to `out` and `counts`, and return their number. `counters` must be zeros.
    """
    first, size = _bin_number(middle, shift) - _COUNTERS // 2, 0
    for i in range(len(values)):
        place = np.uint64(_bin_number(values[i], shift) - first)
        if place < np.uint64(_COUNTERS):
            counters[place] += 1
        elif size and out[size - 1] == values[i]:  # zeros, most likely
            counts[size - 1] += 1
        else:
            out[size], counts[size] = values[i], 1
            size += 1
    for counter in range(_COUNTERS):
        if counters[counter]:
            out[size], counts[size] = _bin_bottom(first + counter, shift), counters[counter]
            size += 1
    return size


def _count_run(cell: Integers, values: Floats, shift: int) -> Runs:
    """Return one cell's unweighted values as a shorter run, in which counts are the weights."""
    out, counts = np.empty((2, len(values)))
    middle = np.abs(values[:: len(values) // 64 + 1]).max() / 2**10
    size = _count_bins.run(values, shift, middle, np.zeros(_COUNTERS, np.int32), out, counts)
    return Runs(cell, np.array([size], np.int64), out[:size].copy(), counts[:size].copy())


def _count_long_runs(parts: Sequence[Runs], shift: int) -> list[Runs]:
    """Shorten long unweighted runs by counting their values into bins, on all threads.

    Each bin keeps its weight, and few entries are left for the hash table to merge.
    """
    shortened = []
    for runs in parts:
        is_long = len(runs.values) >= 4 * _COUNTERS * len(runs.cells)
        if shift < _LEAST_COUNTED_SHIFT or runs.weights is not None or not is_long:
            shortened.append(runs)
        else:
            shortened += threads.run_in_order(
                partial(_count_run, runs.cells[k : k + 1], run[start : start + _TASK_VALUES], shift)
                for k, run in enumerate(np.split(runs.values, runs.lengths.cumsum()[:-1]))
                for start in range(0, len(run), _TASK_VALUES)
            )
    return shortened


@kernel(types.int64(TABLE, INDEX, types.int64, types.Array(types.uint32), MATRIX, INDEX))
def _merge_bins(
    table: Table,
    first_runs: Integers,
    shift: int,
    slots: NDArray[np.uint32],
    out: Floats,
    lengths: Integers,
) -> int:
    """Sum the weight in each bin of each cell of a run index, and return the number of bins.

    Each bin takes a row of `out`: its least value, and its weight as a compensated sum. `lengths`
    gets each cell's number of bins. `slots` is a hash table of rows of `out`, counted from 1. It
    starts as zeros and is never cleared: a slot that points into an earlier cell counts as free.
    """
    size, mask = 0, len(slots) - 1
    for cell in range(len(lengths)):
        first, entries = size, 0
        for line in range(first_runs[cell], first_runs[cell + 1]):
            entries += table[line, LENGTH]
        while mask > 4 * entries:  # a small cell stays in cache
            mask >>= 1
        for line in range(first_runs[cell], first_runs[cell + 1]):
            for i in range(table[line, LENGTH]):
                value, weight = read_entry(table[line], i)
                number = _bin_number(value, shift)
                value = _bin_bottom(number, shift)
                # Sixteen neighbours share a cache line of slots.
                hashed = np.uint64((number >> 4) ^ (number >> 36)) * GOLDEN
                slot = (np.int64(hashed >> np.uint64(32)) + (number & 15)) & mask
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


def merge_equal_values(parts: Sequence[Runs], shift: int) -> list[Runs]:
    """Clear `shift` low bits of each value, and merge each cell's equal values, adding weights."""
    index = RunIndex(_count_long_runs(parts, shift))
    cells = np.flatnonzero(index.cell_sizes)
    if not len(cells):
        return []
    slots = np.zeros(1 << int(1.25 * index.cell_sizes.max() + 1).bit_length(), dtype=np.uint32)
    out, lengths = np.empty((index.value_offsets[-1], 3)), np.empty_like(cells)
    first_runs = np.append(index.first_runs[cells], len(index.table))
    size = _merge_bins.run(index.table, first_runs, shift, slots, out, lengths)
    return runs_of_compensated(cells, lengths, *out[:size].T)
