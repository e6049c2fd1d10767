"""The inner loop of all selection: sum the weight below and at two bounds, in one block of rows."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.intrinsics import accumulate, accumulate_product
from fastmetrics._jit.kernel import jitable
from fastmetrics._quantiles.ranks import Compensated
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import RowFunction, watch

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
