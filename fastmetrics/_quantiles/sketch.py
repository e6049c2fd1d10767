"""The sketch: values are rounded, and those that become equal pool their weight.

Rounding keeps their order, so the quantile of the rounded values is the rounded quantile. That is
the whole guarantee. As in DDSketch the bins are of one relative width, but here they are cut on the
floats' bits. For `quantile_rtol` a value goes to the nearest of so many significant bits. For an
exact search its low bits are cleared, so that bins nest, and can widen as a stream grows.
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
from fastmetrics._quantiles.ranks import from_key, key_of
from fastmetrics._quantiles.runs import LENGTH, Index, Runs, entry, from_pairs
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, add_pair
from fastmetrics._statistics.statistic import BLOCK, CELL, INDEX, MATRIX

_SIGNIFICANT_BITS = sys.float_info.mant_dig
_LARGEST = sys.float_info.max
_PART_VALUES = 2**19
_COUNTERS = 2**15  # 32 octaves of a first read's bins
_LEAST_COUNTED_SHIFT = 42


@jitable
def round_to(value: float, bits: int) -> float:
    """Round to so many significant bits: a relative error below 2**-bits, keeping the order."""
    scale = 2.0**64 if abs(value) < 1 else 1.0  # which makes a subnormal normal
    dropped = _SIGNIFICANT_BITS - bits
    word = bits_of(abs(value) * scale)
    odd = (word | 1 << (_SIGNIFICANT_BITS - 1)) >> dropped & 1
    size = from_bits((word + (1 << (dropped - 1)) - 1 + odd) >> dropped << dropped) / scale
    return math.copysign(min(size, max(abs(value), _LARGEST)), value)


def rounded(values: Floats, bits: int) -> Floats:
    """To so many significant bits; at 0, as they are."""
    if not bits:
        return values
    found = np.empty(len(values))
    _round_all.run(values, bits, found)
    return found


@kernel(types.void(BLOCK, types.int64, CELL))
def _round_all(values: Floats, bits: int, found: Floats) -> None:
    for i in range(len(found)):
        found[i] = round_to(values[i], bits)


def bin_tops(bottoms: Floats, shift: int) -> Floats:
    """The largest values that become these when `shift` low bits of their keys are cleared."""
    tops = np.empty(len(bottoms))
    _bin_tops.run(bottoms, shift, tops)
    return tops


@kernel(types.void(BLOCK, types.int64, CELL))
def _bin_tops(bottoms: Floats, shift: int, tops: Floats) -> None:
    for i in range(len(tops)):
        tops[i] = from_key(min(key_of(bottoms[i]) | ((1 << shift) - 1), key_of(math.inf)))


@jitable
def _bin_of(value: float, shift: int) -> int:
    return key_of(value) >> shift


@jitable
def _bin_bottom(number: int, shift: int) -> float:
    return from_key(max(number << shift, key_of(-np.inf)))


@kernel(types.int64(BLOCK, types.int64, types.float64, types.Array(types.int32), CELL, CELL))
def _count(
    values: Floats, shift: int, middle: float, counters: Integers, out: Floats, counts: Floats
) -> int:
    """Count the bins that lie round `middle`, and copy the other values as they are."""
    first, size = _bin_of(middle, shift) - _COUNTERS // 2, 0
    for i in range(len(values)):
        place = np.uint64(_bin_of(values[i], shift) - first)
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
    out, counts = np.empty((2, len(values)))
    middle = np.abs(values[:: len(values) // 64 + 1]).max() / 2**10
    size = _count.run(values, shift, middle, np.zeros(_COUNTERS, np.int32), out, counts)
    return Runs(cell, np.array([size], np.int64), out[:size].copy(), counts[:size].copy())


def _precounted(batches: Sequence[Runs], shift: int) -> list[Runs]:
    """The same weight in each bin, with most repeats in long unweighted runs counted up."""
    out = []
    for runs in batches:
        is_long = len(runs.values) >= 4 * _COUNTERS * len(runs.cells)
        if shift < _LEAST_COUNTED_SHIFT or runs.weights is not None or not is_long:
            out.append(runs)
            continue
        own = np.split(runs.values, runs.lengths.cumsum()[:-1])
        out += threads.in_order(
            partial(_count_run, runs.cells[k : k + 1], values[at : at + _PART_VALUES], shift)
            for k, values in enumerate(own)
            for at in range(0, len(values), _PART_VALUES)
        )
    return out


@kernel(types.int64(TABLE, INDEX, types.int64, types.Array(types.uint32), MATRIX, INDEX))
def _pool(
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
                value, weight = entry(table[line], i)
                number = _bin_of(value, shift)
                value = _bin_bottom(number, shift)
                # Sixteen neighbours share a cache line of slots.
                hashed = np.uint64((number >> 4) ^ (number >> 36)) * GOLDEN
                slot = (np.int64(hashed >> np.uint64(32)) + (number & 15)) & mask
                while slots[slot] > first and out[slots[slot] - 1, 0] != value:
                    slot = (slot + 17) & mask
                if slots[slot] > first:
                    own = out[slots[slot] - 1]
                    own[1], own[2] = add_pair(own[1], own[2], weight)
                else:
                    out[size, 0], out[size, 1], out[size, 2] = value, weight, 0.0
                    size += 1
                    slots[slot] = size
        lengths[cell], mask = size - first, len(slots) - 1
    return size


def pool_equal(batches: Sequence[Runs], shift: int = 0) -> list[Runs]:
    """Pool the weight of equal values, once `shift` low bits are cleared from each."""
    index = Index(_precounted(batches, shift))
    cells = np.flatnonzero(index.sizes)
    if not len(cells):
        return []
    slots = np.zeros(1 << int(1.25 * index.sizes.max() + 1).bit_length(), dtype=np.uint32)
    out, lengths = np.empty((index.edges[-1], 3)), np.empty_like(cells)
    lines = np.append(index.lines[cells], len(index.table))
    size = _pool.run(index.table, lines, shift, slots, out, lengths)
    return from_pairs(cells, lengths, *out[:size].T)
