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

POWER, CENTRE, WEIGHT, _, OFFSET, _, DEVIANCE, _, ABOUT_MEAN = range(9)


@dataclass(frozen=True)
class Dispersion(Statistic):
    """The weighted sum of deviances from the weighted mean, for a power other than 0."""

    power: float

    width = ABOUT_MEAN + 1

    def start(self, cells: Floats) -> None:
        cells[:, POWER] = self.power

    def update(self, weighted: bool) -> Kernel:
        return _update(unit_deviance(self.power), weighted)

    def merge(self) -> Kernel:
        return _merge(unit_deviance(self.power))

    @property
    def total(self) -> Summary:
        """The sum, or infinity if it overflows or underflows, since it is divided by."""
        return Summary(self, _total)


def _total(fields: Fields) -> Numbers:
    # Whether a deviance of one part in 1e16 from the centre would underflow.
    centre = fields[CENTRE]
    with np.errstate(all="ignore"):
        is_faint = (centre > 0) & (abs(centre) ** (2 - fields[POWER]) * 1e-32 < SMALLEST_SUM)
    total = unless_underflowed(fields[ABOUT_MEAN], fields[WEIGHT], is_faint)
    return where(abs(fields[OFFSET]) == np.inf, np.inf, total)


@jitable
def _deviance(row_function: RowFunction, y: float, centre: float, power: float) -> float:
    """d(y, centre), extended to a centre of 0, where only negative powers are finite."""
    if centre > 0:
        return row_function(y, centre, power)
    return row_function(0.0, y, power) / (1 - power) if y > 0 and power < 0 else 0.0


@subroutine
def _one_deviance(row_function: RowFunction, y: float, centre: float, power: float) -> float:
    """`_deviance` outside a loop, where five copies of it would only slow compiling."""
    return _deviance(row_function, y, centre, power)


@jitable
def _usable(mean: float, largest: float, power: float) -> float:
    """A centre inside the domain. Negative targets or weights can put the mean outside."""
    if mean > 0:
        return min(mean, max(largest, 0.0))
    return 0.0 if power < 0 else largest


@jitable
def _gain(
    row_function: RowFunction,
    centre: float,
    target: float,
    weight: float,
    offset: float,
    power: float,
) -> float:
    """How much a part's deviance grows when it moves from its centre to a target."""
    if centre == target or (weight == 0 and offset == 0):
        return 0.0
    there = _one_deviance(row_function, centre, target, power)
    back = _one_deviance(row_function, target, centre, power)
    return weight * there + offset * ((there + back) / (centre - target))


@jitable
def _pool(
    row_function: RowFunction,
    cell: Floats,
    centre: float,
    weight: float,
    offset: float,
    deviance: float,
) -> None:
    """Add a part, given by its own centre and sums, to a cell."""
    power, own = cell[POWER], cell[CENTRE]
    total, offsets = cell[WEIGHT] + weight, cell[OFFSET] + offset
    mean = 0.0
    for _ in range(2):  # the second round corrects the rounding of the first
        mean += (cell[WEIGHT] * (own - mean) + weight * (centre - mean) + offsets) / total
    target = _usable(mean, max(own, centre), power)

    for part in ((own, cell[WEIGHT], cell[OFFSET]), (centre, weight, offset)):
        add(cell, DEVIANCE, _gain(row_function, part[0], target, part[1], part[2], power))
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
        surplus = _one_deviance(row_function, mean, target, power)
    elif power < 0:  # as in scikit-learn, whose formula is real for whole powers
        surplus = 2 * mean ** (2 - power) / ((1 - power) * (2 - power))
    else:
        surplus = np.nan
    cell[ABOUT_MEAN] = cell[DEVIANCE] - cell[WEIGHT] * surplus


@cache
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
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
                share = w[i] if weighted else 1.0
                weight = accumulate(weight, share)
                offset = accumulate(offset, share * (y[i] - mean))
            mean += offset / weight
        power = cell[POWER]
        centre = _usable(mean, from_bits(largest), power)

        offset = deviance = 0.0
        for i in range(len(y)):
            share = w[i] if weighted else 1.0
            offset = accumulate(offset, share * (y[i] - centre))
            deviance = accumulate(deviance, share * _deviance(row_function, y[i], centre, power))
        _pool(row_function, cell, centre, weight, offset, deviance)
        return True

    return update


@cache
def _merge(row_function: RowFunction) -> Kernel:
    @merge_kernel
    def merge(cell: Floats, other: Floats) -> None:
        _pool(row_function, cell, other[CENTRE], other[WEIGHT], other[OFFSET], other[DEVIANCE])

    return merge
