"""Weighted quickselect, in linear time whatever the data.

Each round weighs the values against a pivot and keeps one side. The pivot is a median of three,
except after a round that kept most values: then it halves the range of the floats' bits, which
can happen at most 64 times. Where the values are many, `discard_far_values` first drops most.

Throughout, `weights` is empty for unweighted values, and `split_weight` is then `count` in place
of `weigh`. `ranks` defines the `excess` and the `tolerance` of a tie.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.intrinsics import accumulate, accumulate_product, stack_array
from fastmetrics._jit.kernel import jitable, subroutine
from fastmetrics._quantiles.ranks import (
    Compensated,
    add_compensated,
    from_radix_key,
    is_reached,
    radix_key,
)
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK_ROWS, RowFunction, first_argument, watch

_FEW_VALUES, _SAMPLED_PIVOTS = 512, 32
_MOST_GUESSES = 3  # of interpolated pivots, which may gain nothing where values lie unevenly
_OVERSHOOT = 1.05  # so that such pivots fall on each side of the quantile in turn


_Marks: TypeAlias = NDArray[np.uint8] | None


class WeightSplit(NamedTuple):
    """The total weight of some values, and the parts of it below and at two bounds."""

    total: Compensated
    below: Compensated  # below the low bound
    at_low: Compensated
    at_high: Compensated
    alarm: float  # from `watch`: not 0 if a row may not be finite


@jitable
def _add_if(total: Compensated, condition: bool, coarse: float, fine: float) -> Compensated:
    """Return the total, plus the two parts of a weight if the condition holds."""
    share = 1.0 if condition else 0.0  # a conditional addition would not vectorise
    return accumulate_product(total[0], share, coarse), accumulate_product(total[1], share, fine)


@jitable
def weigh(
    row_function: RowFunction,
    y: Floats,
    p: Floats,
    w: Floats,
    low: float,
    high: float,
    marks: _Marks,
) -> WeightSplit:
    """Sum the weights of the rows whose value is below `low`, at `low`, and at `high`.

    Unless `marks` is None, also flag in it the rows that have weight and lie strictly between.

    Plain sums would drift by more than the tolerance of a tie. So each weight is split into a
    coarse part, on a grid where sums are exact, and a remainder too small to drift.
    """
    grid = alarm = 0.0
    for i in range(len(y)):
        alarm = watch(alarm, y[i], p[i], w[i], True)
        grid = accumulate(grid, 2 * w[i])
    total = below = at_low = at_high = (0.0, 0.0)
    for i in range(len(y)):
        value = row_function(y[i], p[i], 0.0)
        weight = w[i] if w[i] > 0 else 0.0  # one may be negative by rounding
        coarse = (weight + grid) - grid
        fine = weight - coarse
        total = _add_if(total, True, coarse, fine)
        below = _add_if(below, value < low, coarse, fine)
        at_low = _add_if(at_low, value == low, coarse, fine)
        at_high = _add_if(at_high, value == high, coarse, fine)
        if marks is not None:
            marks[i] = (value > low) & (value < high) & (w[i] > 0)
    return WeightSplit(total, below, at_low, at_high, alarm)


@jitable
def count(
    row_function: RowFunction,
    y: Floats,
    p: Floats,
    _: Floats,
    low: float,
    high: float,
    marks: _Marks,
) -> WeightSplit:
    """Count the rows whose value is below `low`, at `low`, and at `high`.

    This is the faster form of `weigh` for rows without weights, and takes the same arguments.
    """
    below = at_low = at_high = 0
    alarm = 0.0
    for i in range(len(y)):
        alarm = watch(alarm, y[i], p[i], 1.0, False)
        value = row_function(y[i], p[i], 0.0)
        below += value < low
        at_low += value == low
        at_high += value == high
        if marks is not None:
            marks[i] = (value > low) & (value < high)
    return WeightSplit(
        (float(len(y)), 0.0),
        (float(below), 0.0),
        (float(at_low), 0.0),
        (float(at_high), 0.0),
        alarm,
    )


@jitable
def _median_of_three(values: Floats) -> float:
    """Return the median of the values a quarter, half and three quarters of the way along."""
    size = len(values)
    a, b, c = values[size // 4], values[size // 2], values[3 * size // 4]
    return float(max(min(a, b), min(max(a, b), c)))


@jitable
def extremes(values: Floats) -> tuple[float, float]:
    """Return the least and the greatest of one or more values, none of which is NaN."""
    least = greatest = radix_key(values[0])
    for i in range(len(values)):
        least = min(least, radix_key(values[i]))
        greatest = max(greatest, radix_key(values[i]))
    return from_radix_key(least), from_radix_key(greatest)


@jitable
def _middle_of_range(values: Floats) -> float:
    """Return the float whose radix key is halfway between those of the extreme values."""
    low, high = extremes(values)
    least, greatest = radix_key(low), radix_key(high)
    return from_radix_key((least >> 1) + (greatest >> 1) + (least & greatest & 1))


@subroutine
def least_above(values: Floats, bound: float, default: float) -> float:
    """Return the least value above a bound, or `default` if there is none."""
    absent = radix_key(np.inf) + 1
    least = absent
    for i in range(len(values)):
        least = min(least, radix_key(values[i]) if values[i] > bound else absent)
    return default if least == absent else from_radix_key(least)


@subroutine
def compact_between(values: Floats, weights: Floats, low: float, high: float) -> int:
    """Move the values strictly between two bounds to the front, and return their number.

    Their weights move with them. Values that are NaN are dropped. A bound that is NaN is no bound
    at all, so that an infinite value can be kept.
    """
    marks, rows = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
    size = 0
    for first in range(0, len(values), BLOCK_ROWS):
        block = values[first : first + BLOCK_ROWS]
        for i in range(len(block)):
            marks[i] = (not block[i] <= low) & (not block[i] >= high) & (block[i] == block[i])
        for k in range(list_marked(marks, len(block), rows)):
            values[np.uint64(size)] = block[rows[k]]
            if len(weights):
                weights[np.uint64(size)] = weights[np.uint64(first + rows[k])]
            size += 1
    return size


@subroutine
def _compact_side(values: Floats, weights: Floats, pivot: float, above: bool) -> int:
    """Move the values strictly above a pivot, or below it, to the front; return their number.

    About half of the values stay, so moving each is quicker than listing those that stay, as
    `compact_between` does.
    """
    size, sign = np.uint64(0), 1.0 if above else -1.0
    for i in range(len(values)):
        values[size] = value = values[i]
        if len(weights):
            weights[size] = weights[i]
        size += np.uint64(sign * value > sign * pivot)
    return int(np.int64(size))


@jitable
def discard_far_values(
    values: Floats,
    weights: Floats,
    split_weight: Callable[..., WeightSplit],
    low: float,
    excess: Compensated,
    tolerance: float,
) -> tuple[int, Compensated]:
    """Move the values near the quantile to the front, so that `quickselect` can ignore the rest.

    Return their number, and the excess once the values below them have been counted. `low` is a
    bound below all the values, which may be infinite.

    Weighing is much faster than moving. So only a small sample is cut down, until the pivots on
    either side leave none of it. A pivot comes from that sample, or from the line through the last
    two and their excesses. NaN, with no weight, is passed over.
    """
    floor = ceiling = guess = np.nan
    last_pivot, last_excess, guesses = low, excess[0], 0
    excess_at_floor, pivots = excess, stack_array(_SAMPLED_PIVOTS, np.float64)
    n_pivots = 0
    for k in range(_SAMPLED_PIVOTS if len(values) > _FEW_VALUES else 0):
        pivots[n_pivots] = value = values[len(values) * (2 * k + 1) // (2 * _SAMPLED_PIVOTS)]
        n_pivots += value == value
    while n_pivots:
        is_usable = abs(guess) < np.inf and not (guess <= floor or guess >= ceiling)
        guesses += is_usable
        pivot = guess if is_usable else _median_of_three(pivots[:n_pivots])
        split = split_weight(first_argument, values, values, weights, pivot, pivot, None)
        before = add_compensated(excess, split.below)
        after = add_compensated(before, split.at_low)
        above = after[0] < -tolerance
        if above:
            floor, excess_at_floor = pivot, after
        elif before[0] > tolerance:
            ceiling = pivot
        else:
            break
        n_pivots = _compact_side(pivots[:n_pivots], weights[:0], pivot, above)
        slope = (pivot - last_pivot) / (before[0] - last_excess)
        guess = pivot - _OVERSHOOT * before[0] * slope if guesses < _MOST_GUESSES else np.nan
        last_pivot, last_excess = pivot, before[0]
    return compact_between(values, weights, floor, ceiling), excess_at_floor


@jitable
def quickselect(
    values: Floats,
    weights: Floats,
    split_weight: Callable[..., WeightSplit],
    excess: Compensated,
    tolerance: float,
    following: float,
) -> tuple[float, float, Compensated]:
    """Find the value at which the quantile is reached, among values of positive weight.

    Return that value, the one to average it with, and the excess there. `following` is the next
    value above all of these. If the quantile is not reached, both values are NaN and the excess
    includes all of the weights. `values` and `weights` are overwritten.
    """
    stalled = False
    while len(values):
        size = len(values)
        pivot = _middle_of_range(values) if stalled else _median_of_three(values)
        split = split_weight(first_argument, values, values, weights, pivot, pivot, None)
        below, tied = split.below, split.at_low

        before = add_compensated(excess, below)
        above = not is_reached(before, below, tolerance)
        if not above:
            following = pivot if tied[0] + tied[1] > 0 else least_above(values, pivot, following)
        else:
            excess = add_compensated(before, tied)
            if is_reached(excess, tied, tolerance):
                if excess[0] > tolerance:
                    return pivot, pivot, excess
                return pivot, least_above(values, pivot, following), excess

        values = values[: _compact_side(values, weights, pivot, above)]
        stalled = not stalled and len(values) > size - size // 8
    return np.nan, np.nan, excess
