"""The Tweedie deviance of y_true from its own mean, in one pass.

It merges like a variance. A cell holds sum(w (y - c)) and sum(w d(y, c)) about a centre
c at the mean, and moves to another centre t by the three-point identity

    d(y, t) = d(y, c) + d(c, t) + (y - c) (d(c, t) + d(t, c)) / (c - t).

Raw sums of powers would cancel. A constant is its own centre, and gives exactly 0.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fastmetrics._jit.intrinsics import accumulate, bits_of, from_bits
from fastmetrics._jit.kernel import Kernel, jitable, subroutine
from fastmetrics._statistics.arithmetic import (
    SMALLEST_SUM,
    Floats,
    Numbers,
    add,
    unless_underflowed,
    where,
)
from fastmetrics._statistics.statistic import (
    Fields,
    RowFunction,
    Statistic,
    Summary,
    long_update_kernel,
    merge_kernel,
    watch,
)
from fastmetrics._statistics.tweedie import unit_deviance

# The fields of a cell. OFFSET is sum(w (y - c)), DEVIANCE is sum(w d(y, c)), and ABOUT_MEAN is the
# same about the exact mean. Each `_` is the remainder of the compensated sum before it.
POWER, CENTRE, WEIGHT, _, OFFSET, _, DEVIANCE, _, ABOUT_MEAN = range(9)


@dataclass(frozen=True)
class Dispersion(Statistic):
    """The weighted sum of y_true's Tweedie deviances from its mean, at a power other than 0."""

    power: float

    width = ABOUT_MEAN + 1

    def start(self, cells: Floats) -> None:
        cells[:, POWER] = self.power

    def update(self, weighted: bool) -> Kernel:
        return _make_update(unit_deviance(self.power), weighted)

    def merge(self) -> Kernel:
        return _make_merge(unit_deviance(self.power))

    @property
    def total(self) -> Summary:
        """The sum of the deviances for use as a divisor: infinity if it overflows or underflows."""
        return Summary(self, _total)


def _total(fields: Fields) -> Numbers:
    """Return the sum of deviances from the mean, or infinity where it has left float64's range."""
    # Whether a deviance of one part in 1e16 from the centre would underflow.
    centre = fields[CENTRE]
    with np.errstate(all="ignore"):
        has_tiny_values = (centre > 0) & (abs(centre) ** (2 - fields[POWER]) * 1e-32 < SMALLEST_SUM)
    total = unless_underflowed(fields[ABOUT_MEAN], fields[WEIGHT], has_tiny_values)
    return where(abs(fields[OFFSET]) == np.inf, np.inf, total)


@jitable
def _deviance(deviance_of: RowFunction, y: float, centre: float, power: float) -> float:
    """Return the deviance of y from a centre, which here may also be 0.

    The deviance from a centre of 0 is finite only at negative powers.
    """
    if centre > 0:
        return deviance_of(y, centre, power)
    return deviance_of(0.0, y, power) / (1 - power) if y > 0 and power < 0 else 0.0


@subroutine
def _call_deviance(deviance_of: RowFunction, y: float, centre: float, power: float) -> float:
    """Return the deviance of y from a centre, without inlining the formula.

    It is for use outside loops, where five copies of the formula would only slow compiling.
    """
    return _deviance(deviance_of, y, centre, power)


@jitable
def _clamp_centre(mean: float, largest: float, power: float) -> float:
    """Return the mean if it is in the deviance's domain, or else a centre that is.

    Negative targets or weights can put the mean outside. `largest` is the largest target.
    """
    if mean > 0:
        return min(mean, max(largest, 0.0))
    return 0.0 if power < 0 else largest


@jitable
def _deviance_gain(
    deviance_of: RowFunction,
    centre: float,
    target: float,
    weight: float,
    offset: float,
    power: float,
) -> float:
    """Return how much the total deviance of some rows grows when their centre moves to `target`.

    The rows have the total `weight`, and `offset` is the weighted sum of y - centre.
    """
    if centre == target or (weight == 0 and offset == 0):
        return 0.0
    there = _call_deviance(deviance_of, centre, target, power)
    back = _call_deviance(deviance_of, target, centre, power)
    return weight * there + offset * ((there + back) / (centre - target))


@jitable
def _add_part(
    deviance_of: RowFunction,
    cell: Floats,
    centre: float,
    weight: float,
    offset: float,
    deviance: float,
) -> None:
    """Add some rows, given by their centre and their sums about it, to a `Dispersion` cell.

    The cell's centre moves to the mean of all the rows.
    """
    power, cell_centre = cell[POWER], cell[CENTRE]
    total, offsets = cell[WEIGHT] + weight, cell[OFFSET] + offset
    mean = 0.0
    for _ in range(2):  # the second round corrects the rounding of the first
        mean += (cell[WEIGHT] * (cell_centre - mean) + weight * (centre - mean) + offsets) / total
    target = _clamp_centre(mean, max(cell_centre, centre), power)

    for part in ((cell_centre, cell[WEIGHT], cell[OFFSET]), (centre, weight, offset)):
        add(cell, DEVIANCE, _deviance_gain(deviance_of, part[0], target, part[1], part[2], power))
        add(cell, OFFSET, part[1] * (part[0] - target))
    add(cell, DEVIANCE, deviance)
    add(cell, OFFSET, offset)
    add(cell, WEIGHT, weight)
    cell[CENTRE] = target

    # The centre is the mean as rounded to a float, or as kept inside the domain.
    gap = cell[OFFSET] / cell[WEIGHT]
    mean = target + gap
    if gap == 0:
        surplus = 0.0
    elif abs(gap) < 1e-6 * target:
        surplus = (gap / target) ** 2 * target ** (2 - power)
    elif mean > 0:
        surplus = _call_deviance(deviance_of, mean, target, power)
    elif power < 0:  # as in scikit-learn, whose formula is real for whole powers
        surplus = 2 * mean ** (2 - power) / ((1 - power) * (2 - power))
    else:
        surplus = np.nan
    cell[ABOUT_MEAN] = cell[DEVIANCE] - cell[WEIGHT] * surplus


@cache
def _make_update(deviance_of: RowFunction, weighted: bool) -> Kernel:
    """Make the kernel that sums a block's deviances about its own mean, and adds that to a cell."""

    @long_update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        largest, alarm = 0, 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
            largest = max(largest, 0 if weighted and w[i] == 0 else bits_of(y[i]))
        if alarm != 0 and not finite:
            return False

        mean = weight = 0.0
        for _round in range(2):
            weight = offset = 0.0
            for i in range(len(y)):
                w_i = w[i] if weighted else 1.0
                weight = accumulate(weight, w_i)
                offset = accumulate(offset, w_i * (y[i] - mean))
            mean += offset / weight
        power = cell[POWER]
        centre = _clamp_centre(mean, from_bits(largest), power)

        offset = deviance = 0.0
        for i in range(len(y)):
            w_i = w[i] if weighted else 1.0
            offset = accumulate(offset, w_i * (y[i] - centre))
            deviance = accumulate(deviance, w_i * _deviance(deviance_of, y[i], centre, power))
        _add_part(deviance_of, cell, centre, weight, offset, deviance)
        return True

    return update


@cache
def _make_merge(deviance_of: RowFunction) -> Kernel:
    """Make the kernel that merges two `Dispersion` cells about their common mean."""

    @merge_kernel
    def merge(cell: Floats, other: Floats) -> None:
        _add_part(deviance_of, cell, other[CENTRE], other[WEIGHT], other[OFFSET], other[DEVIANCE])

    return merge
