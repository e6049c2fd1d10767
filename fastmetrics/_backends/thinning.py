"""Quick ways to make kept runs shorter, on all threads, without changing a quantile's bucket."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fastmetrics._backends import threads
from fastmetrics._core.arithmetic import Floats, Integers, add_pair
from fastmetrics._core.keys import from_key, key_of
from fastmetrics._core.runs import Runs, concatenate, from_pairs, without_empty
from fastmetrics._core.statistic import BLOCK, CELL
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants

LARGEST = float(np.finfo(np.float64).max)

_INDEX = types.Array(types.int64)
_PART_VALUES = 2**18
_COUNTERS = 2**15  # 32 octaves of a first read's buckets
_LEAST_COUNTED_SHIFT = 42


def _parts(runs: Runs) -> Iterator[Runs]:
    """Views of a size that suits one task."""
    ends = runs.lengths.cumsum()
    for start in range(0, len(runs.values), _PART_VALUES):
        span = slice(start, min(start + _PART_VALUES, len(runs.values)))
        own = slice(ends.searchsorted(start, "right"), ends.searchsorted(span.stop) + 1)
        lengths = np.diff(np.minimum(ends[own], span.stop), prepend=start)
        weights = None if runs.weights is None else runs.weights[span]
        yield Runs(runs.cells[own], lengths, runs.values[span], weights)


@variants(False, True)
def _clamp(weighted: bool) -> Kernel:
    @kernel(
        types.int64(
            BLOCK,
            BLOCK,
            _INDEX,
            types.Array(types.float64, 2),
            CELL,
            CELL,
            types.Array(types.float64, 3),
        )
    )
    def clamp(
        values: Floats,
        weights: Floats,
        lengths: Integers,
        limits: Floats,
        inside: Floats,
        inside_weights: Floats,
        tails: Floats,
    ) -> int:
        """Leaves in `lengths` what is inside, and in `tails` four compensated weights a run."""
        start, kept = 0, np.uint64(0)
        for run in range(len(lengths)):
            own, w = values[start : start + lengths[run]], weights[start : start + lengths[run]]
            low, high, tail, before = limits[run, 0], limits[run, 1], tails[run], kept
            if not weighted:
                below = at_low = at_high = above = 0
                for i in range(len(own)):
                    below += own[i] < low
                    at_low += own[i] == low
                    at_high += (own[i] == high) & (high > low)
                    above += own[i] > high
                tail[0, 0], tail[1, 0], tail[2, 0], tail[3, 0] = below, at_low, at_high, above
            for i in range(len(own)):
                value = inside[kept] = own[i]
                within = (low < value) & (value < high)
                if weighted:
                    inside_weights[kept] = w[i]
                    side = int(value >= low) + int(value > low) + int(value > high)
                    tail[side, 0], tail[side, 1] = add_pair(
                        tail[side, 0], tail[side, 1], 0.0 if within else w[i]
                    )
                kept += np.uint64(within)
            start, lengths[run] = start + lengths[run], kept - before
        return int(np.int64(kept))

    return clamp


def _clamp_part(runs: Runs, limits: Floats) -> list[Runs]:
    weighted, own, lengths = runs.weights is not None, limits[runs.cells], runs.lengths.copy()
    weights = runs.values[:0] if runs.weights is None else runs.weights
    inside, inside_weights = np.empty(len(runs.values)), np.empty(len(weights))
    tails = np.zeros((len(own), 4, 2))
    kept = _clamp(weighted).run(runs.values, weights, lengths, own, inside, inside_weights, tails)
    ends = np.c_[np.minimum(own[:, 0], -LARGEST), own, np.maximum(own[:, 1], LARGEST)]
    return [
        without_empty(
            runs.cells, lengths, inside[:kept], inside_weights[:kept] if weighted else None
        ),
        *from_pairs(
            runs.cells, np.full(len(own), 4, np.int64), ends.ravel(), *tails.reshape(-1, 2).T
        ),
    ]


def clamp(batches: Sequence[Runs], limits: Floats) -> list[Runs]:
    """Keep the values between each cell's two limits, and only the weight of the others.

    What lies beyond a limit is moved to that end of the floats, and what equals it is pooled.
    """
    out = []
    for runs in batches:
        parts = threads.in_order(partial(_clamp_part, part, limits) for part in _parts(runs))
        for each in ([part[0] for part in parts], [tail for part in parts for tail in part[1:]]):
            if each := [runs for runs in each if len(runs.values)]:
                out.append(concatenate(each))
    return out


@jitable
def bucket_of(value: float, shift: int) -> int:
    return key_of(value) >> shift


@jitable
def bucket_bottom(bucket: int, shift: int) -> float:
    return from_key(max(bucket << shift, key_of(-np.inf)))


@kernel(types.int64(BLOCK, types.int64, types.float64, types.Array(types.int32), CELL, CELL))
def _count(
    values: Floats, shift: int, middle: float, counters: Integers, out: Floats, counts: Floats
) -> int:
    """Count the buckets that lie round `middle`, and copy the other values as they are."""
    first, size = bucket_of(middle, shift) - _COUNTERS // 2, 0
    for i in range(len(values)):
        place = np.uint64(bucket_of(values[i], shift) - first)
        if place < np.uint64(_COUNTERS):
            counters[place] += 1
        elif size and out[size - 1] == values[i]:  # zeros, most likely
            counts[size - 1] += 1
        else:
            out[size], counts[size] = values[i], 1
            size += 1
    for counter in range(_COUNTERS):
        if counters[counter]:
            out[size], counts[size] = bucket_bottom(first + counter, shift), counters[counter]
            size += 1
    return size


def _count_run(cell: Integers, values: Floats, shift: int) -> Runs:
    out, counts = np.empty((2, len(values)))
    middle = np.abs(values[:: len(values) // 64 + 1]).max() / 2**10
    size = _count.run(values, shift, middle, np.zeros(_COUNTERS, np.int32), out, counts)
    return Runs(cell, np.array([size], np.int64), out[:size].copy(), counts[:size].copy())


def precounted(batches: Sequence[Runs], shift: int) -> list[Runs]:
    """The same weight in each bucket, with most repeats in long unweighted runs counted up."""
    out = []
    for runs in batches:
        is_long = len(runs.values) >= 4 * _COUNTERS * len(runs.cells)
        if shift < _LEAST_COUNTED_SHIFT or runs.weights is not None or not is_long:
            out.append(runs)
            continue
        own = np.split(runs.values, runs.lengths.cumsum()[:-1])
        out += threads.in_order(
            partial(_count_run, runs.cells[k : k + 1], values[at : at + 2 * _PART_VALUES], shift)
            for k, values in enumerate(own)
            for at in range(0, len(values), 2 * _PART_VALUES)
        )
    return out
