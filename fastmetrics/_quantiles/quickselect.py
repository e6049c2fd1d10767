"""Weighted quickselect, in linear time whatever the data.

Each round weighs the values against a pivot and keeps one side. The pivot is a median
of three, except after a round that kept most values: then it halves the range of the
floats' bits, which can happen at most 64 times. Where the bounds of the values are
known, interpolation first discards most of them.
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

_FEW = 1024
_MARGIN = 1 / 32  # of the range, to either side of an interpolated guess
_WHOLE, _CEILING = 0, 1  # what `close_in` weighs first and next; last comes the floor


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


@jitable
def close_in(
    values: Floats,
    weights: Floats,
    split_up: Callable[..., Weights],
    bounds: tuple[float, float],
    excess: Pair,
    tolerance: float,
) -> tuple[int, Pair]:
    """Move to the front the values that `select` needs; give their count, and the new excess.

    Between close bounds values lie almost evenly, so interpolation nearly finds the
    quantile. Weighing checks that guess, and is much faster than moving values is.
    NaN, with no weight, is passed over.
    """
    low, high = bounds
    floor = ceiling = np.nan
    at_floor = excess
    if len(values) > _FEW and high - low < np.inf:
        bound = high
        for step in range(3):  # a loop, so that `split_up` is compiled once
            split = split_up(as_it_is, values, values, weights, bound, bound, None)
            if step == _WHOLE:  # with no weight the guess is inf or NaN, which keeps all
                bound = low + (high - low) * (_MARGIN - excess[0] / split.below[0])
            elif step == _CEILING:
                if plus(excess, split.below)[0] > tolerance:
                    ceiling = bound
                bound -= (high - low) * (2 * _MARGIN)
            else:
                passed = plus(plus(excess, split.below), split.at_low)
                if passed[0] < -tolerance:
                    floor, at_floor = bound, passed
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
        if reached(before, below, tolerance):
            low, high = np.nan, pivot
            following = pivot if at[0] + at[1] > 0 else least_above(values, pivot, following)
        else:
            low, high = pivot, np.nan
            excess = plus(before, at)
            if reached(excess, at, tolerance):
                if excess[0] > tolerance:
                    return pivot, pivot, excess
                return pivot, least_above(values, pivot, following), excess

        values = values[: keep_between(values, weights, low, high)]
        stalled = not stalled and len(values) > size - size // 8
    return np.nan, np.nan, excess
