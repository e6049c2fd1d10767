"""Weighted quickselect, in linear time whatever the data.

Each round weighs the values against a pivot and keeps one side. The pivot is a median
of three, except after a round that kept most values: then it halves the range of the
floats' bits, which can happen at most 64 times. Of many values, `close_in` first
discards most.
"""

from collections.abc import Callable

import numpy as np

from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import jitable, subroutine
from fastmetrics._quantiles.ranks import Pair, from_key, key_of, plus, reached
from fastmetrics._quantiles.weighing import Weights
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK_ROWS, as_it_is

_FEW, _PIVOTS = 512, 32


@jitable
def _median_of_three(values: Floats) -> float:
    size = len(values)
    a, b, c = values[size // 4], values[size // 2], values[3 * size // 4]
    return float(max(min(a, b), min(max(a, b), c)))


@jitable
def extremes(values: Floats) -> tuple[float, float]:
    least = most = key_of(values[0])
    for i in range(len(values)):
        least = min(least, key_of(values[i]))
        most = max(most, key_of(values[i]))
    return from_key(least), from_key(most)


@jitable
def _middle_of_range(values: Floats) -> float:
    low, high = extremes(values)
    least, most = key_of(low), key_of(high)
    return from_key((least >> 1) + (most >> 1) + (least & most & 1))


@subroutine
def least_above(values: Floats, bound: float, otherwise: float) -> float:
    """The smallest value above a bound, if there is any."""
    none = key_of(np.inf) + 1
    least = none
    for i in range(len(values)):
        least = min(least, key_of(values[i]) if values[i] > bound else none)
    return otherwise if least == none else from_key(least)


@subroutine
def keep_between(values: Floats, weights: Floats, low: float, high: float) -> int:
    """Move to the front the values strictly between two bounds, and count them.

    NaN is no bound at all, so that an infinite value can be kept.
    """
    marks, rows = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
    kept = 0
    for first in range(0, len(values), BLOCK_ROWS):
        block = values[first : first + BLOCK_ROWS]
        for i in range(len(block)):
            marks[i] = (not block[i] <= low) & (not block[i] >= high) & (block[i] == block[i])
        for k in range(list_marked(marks, len(block), rows)):
            values[np.uint64(kept)] = block[rows[k]]
            if len(weights):
                weights[np.uint64(kept)] = weights[np.uint64(first + rows[k])]
            kept += 1
    return kept


@subroutine
def _keep_side(values: Floats, weights: Floats, pivot: float, above: bool) -> int:
    """`keep_between` for about half of the values, which are quicker to move than to list."""
    kept, sign = np.uint64(0), 1.0 if above else -1.0
    for i in range(len(values)):
        values[kept] = value = values[i]
        if len(weights):
            weights[kept] = weights[i]
        kept += np.uint64(sign * value > sign * pivot)
    return int(np.int64(kept))


@jitable
def close_in(
    values: Floats,
    weights: Floats,
    split_up: Callable[..., Weights],
    excess: Pair,
    tolerance: float,
) -> tuple[int, Pair]:
    """Move to the front the values that `select` needs; give their count, and the new excess.

    Weighing is much faster than moving. So pivots come from a small sample, and only that is cut
    down, until two of its values lie close on either side. NaN, with no weight, is passed over.
    """
    floor = ceiling = np.nan
    at_floor, pivots = excess, stack_array(_PIVOTS, np.float64)
    left = 0
    for k in range(_PIVOTS if len(values) > _FEW else 0):
        pivots[left] = value = values[len(values) * (2 * k + 1) // (2 * _PIVOTS)]
        left += value == value
    while left:
        pivot = _median_of_three(pivots[:left])
        split = split_up(as_it_is, values, values, weights, pivot, pivot, None)
        before = plus(excess, split.below)
        passed = plus(before, split.at_low)
        above = passed[0] < -tolerance
        if above:
            floor, at_floor = pivot, passed
        elif before[0] > tolerance:
            ceiling = pivot
        else:
            break
        left = _keep_side(pivots[:left], weights[:0], pivot, above)
    return keep_between(values, weights, floor, ceiling), at_floor


@jitable
def select(
    values: Floats,
    weights: Floats,
    split_up: Callable[..., Weights],
    excess: Pair,
    tolerance: float,
    following: float,
) -> tuple[float, float, Pair]:
    """Find where the quantile is reached among values of positive weight.

    Gives that value, the one to average it with, and the excess there. `following` is
    the next value after all of these. If the quantile is not reached the values are
    NaN, and the excess counts all of the weights. Both arrays are overwritten;
    `weights` is empty where `split_up` only counts.
    """
    stalled = False
    while len(values):
        size = len(values)
        pivot = _middle_of_range(values) if stalled else _median_of_three(values)
        split = split_up(as_it_is, values, values, weights, pivot, pivot, None)
        below, at = split.below, split.at_low

        before = plus(excess, below)
        above = not reached(before, below, tolerance)
        if not above:
            following = pivot if at[0] + at[1] > 0 else least_above(values, pivot, following)
        else:
            excess = plus(before, at)
            if reached(excess, at, tolerance):
                if excess[0] > tolerance:
                    return pivot, pivot, excess
                return pivot, least_above(values, pivot, following), excess

        values = values[: _keep_side(values, weights, pivot, above)]
        stalled = not stalled and len(values) > size - size // 8
    return np.nan, np.nan, excess
