"""Weighted quickselect, in linear time whatever the data.

Each round weighs the values against a pivot and keeps one side. The pivot is a median
of three, except after a round that kept most values: then it halves the range of the
floats' bits, which can happen at most 64 times.
"""

from collections.abc import Callable

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.ranks import (
    Pair,
    Weights,
    from_key,
    key_of,
    plus,
    reached,
)
from fastmetrics._jit.kernel import jitable


@jitable
def as_it_is(value: float, _: float, __: float) -> float:
    """The term of values that are already terms."""
    return value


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


@jitable
def least_above(values: Floats, bound: float, otherwise: float) -> float:
    """The smallest value above a bound, if there is any."""
    none = key_of(np.inf) + 1
    least = none
    for i in range(len(values)):
        least = min(least, key_of(values[i]) if values[i] > bound else none)
    return otherwise if least == none else from_key(least)


@jitable
def keep_beyond(values: Floats, weights: Floats, side: float, bound: float) -> int:
    """Move to the front the values above (side 1) or below (-1) a bound, and count them."""
    kept = np.uint64(0)
    for i in range(len(values)):
        value = values[i]
        values[kept] = value
        if len(weights):
            weights[kept] = weights[i]
        kept += np.uint64(side * value > side * bound)
    return int(np.int64(kept))


@jitable
def select(
    values: Floats,
    weights: Floats,
    weigh: Callable[..., Weights],
    excess: Pair,
    tolerance: float,
    following: float,
) -> tuple[float, float, Pair]:
    """Find where the quantile is reached among values of positive weight.

    Gives that value, the one to average it with, and the excess there. `following` is
    the next value after all of these. If the quantile is not reached the values are
    NaN, and the excess counts all of the weights. Both arrays are overwritten;
    `weights` is empty where `weigh` only counts.
    """
    stalled = False
    while len(values):
        size = len(values)
        pivot = _middle_of_range(values) if stalled else _median_of_three(values)
        split = weigh(as_it_is, values, values, weights, pivot, pivot, None)
        below, at = split.below, split.at_low

        before = plus(excess, below)
        if reached(before, below, tolerance):
            side = -1.0
            following = pivot if at[0] + at[1] > 0 else least_above(values, pivot, following)
        else:
            side = 1.0
            excess = plus(before, at)
            if reached(excess, at, tolerance):
                if excess[0] > tolerance:
                    return pivot, pivot, excess
                return pivot, least_above(values, pivot, following), excess

        values = values[: keep_beyond(values, weights, side, pivot)]
        stalled = not stalled and len(values) > size - size // 8
    return np.nan, np.nan, excess
