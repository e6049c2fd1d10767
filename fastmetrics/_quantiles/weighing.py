"""The loop of all selection: weigh a block's terms about two bounds, and mark those between."""

from typing import Any, NamedTuple

from fastmetrics._jit.intrinsics import accumulate, accumulate_product
from fastmetrics._jit.kernel import jitable
from fastmetrics._quantiles.ranks import Pair
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import RowFunction, watch


@jitable
def _add_if(total: Pair, counts: bool, coarse: float, fine: float) -> Pair:
    share = 1.0 if counts else 0.0  # a conditional addition would not vectorise
    return accumulate_product(total[0], share, coarse), accumulate_product(total[1], share, fine)


class Weights(NamedTuple):
    """How the weight of some values falls about two bounds."""

    total: Pair
    below: Pair
    at_low: Pair
    at_high: Pair
    alarm: float  # from `watch`


@jitable
def weigh(
    row_function: RowFunction, y: Floats, p: Floats, w: Floats, low: float, high: float, marks: Any
) -> Weights:
    """Weigh the terms, and in `marks`, unless it is None, flag those with weight between.

    Plain sums would drift by more than a tie is wide. So each weight is split into a
    coarse part, on a grid where sums are exact, and a remainder too small to drift.
    """
    grid = alarm = 0.0
    for i in range(len(y)):
        alarm = watch(alarm, y[i], p[i], w[i], True)
        grid = accumulate(grid, 2 * w[i])
    total = below = at_low = at_high = (0.0, 0.0)
    for i in range(len(y)):
        value = row_function(y[i], p[i], 0.0)
        coarse = (w[i] + grid) - grid
        fine = w[i] - coarse
        total = _add_if(total, True, coarse, fine)
        below = _add_if(below, value < low, coarse, fine)
        at_low = _add_if(at_low, value == low, coarse, fine)
        at_high = _add_if(at_high, value == high, coarse, fine)
        if marks is not None:
            marks[i] = (value > low) & (value < high) & (w[i] > 0)
    return Weights(total, below, at_low, at_high, alarm)


@jitable
def count(
    row_function: RowFunction, y: Floats, p: Floats, _: Floats, low: float, high: float, marks: Any
) -> Weights:
    """`weigh`, where every weight is 1."""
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
    return Weights(
        (float(len(y)), 0.0),
        (float(below), 0.0),
        (float(at_low), 0.0),
        (float(at_high), 0.0),
        alarm,
    )
