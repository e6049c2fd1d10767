"""The Tweedie unit deviance, in forms that do not cancel, and that of y_true from its own mean.

The textbook formula subtracts large numbers when y is near p, and divides by almost
zero when the power is near 1 or 2. With a = 2 - power, b = 1 - power, r = y / p and
L = log(r), half the deviance is p**a * g, where

    g = ((r**a - 1) / a - (r - 1)) / b          sound near power 2
      = (r (r**b - 1) / b - (r - 1)) / a        sound near power 1
      = sum over k >= 2 of (1 + a + ... + a**(k - 2)) L**k / k!       for small L

The closed forms lose about 1e-16 / L, so the series takes over below L = 1e-3.

At the usual powers, 1.5 and 3, the deviance is a square and needs no logarithm.

`Dispersion`, the deviance from the mean, takes one pass and merges like a variance. A cell holds
sum(w (y - c)) and sum(w d(y, c)) about a centre c at the mean, and moves to another centre t by the
three-point identity

    d(y, t) = d(y, c) + d(c, t) + (y - c) (d(c, t) + d(t, c)) / (c - t).

Raw sums of powers would cancel. A constant is its own centre, and gives exactly 0.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastmetrics._jit.intrinsics import accumulate, bits_of, from_bits, multiply_add
from fastmetrics._jit.kernel import Kernel, jitable, subroutine
from fastmetrics._statistics.arithmetic import (
    SMALLEST_SUM,
    Floats,
    Numbers,
    add,
    unless_underflowed,
    where,
)
from fastmetrics._statistics.elementary import exp, expm1, log_ratio
from fastmetrics._statistics.statistic import (
    Fields,
    RowFunction,
    Statistic,
    Summary,
    long_update_kernel,
    merge_kernel,
    watch,
)

_NEAR = 1e-3  # below this abs(L), the series is used
# Beyond this a * L, r**a is about to overflow and the rest of g no longer counts.
_FAR = 700.0


@jitable
def _series(log: float, a: float) -> float:
    """Return half the deviance divided by p**a, from a Taylor series in a small log(y / p).

    `a` is 2 - power.
    """
    third = 1 + a
    fourth = 1 + a * third
    fifth = 1 + a * fourth
    tail = multiply_add(multiply_add(fifth / 120, log, fourth / 24), log, third / 6)
    return float(multiply_add(tail, log, 0.5) * (log * log))


@jitable
def poisson_deviance(y: float, p: float, _: float) -> float:
    """Return the Tweedie deviance of one row at power 1: 2 (y log(y / p) - y + p)."""
    log = log_ratio(y, p)  # meaningless at y = 0, but finite
    half = p * _series(log, 1.0) if abs(log) < _NEAR else multiply_add(y, log, p - y)
    return 2 * (half if y > 0 else p)


@jitable
def gamma_deviance(y: float, p: float, _: float) -> float:
    """Return the Tweedie deviance of one row at power 2: 2 (y / p - 1 - log(y / p))."""
    log = log_ratio(y, p)
    return 2 * (_series(log, 0.0) if abs(log) < _NEAR else (y - p) / p - log)


@jitable
def general_deviance(y: float, p: float, power: float) -> float:
    """Return the Tweedie deviance of one row at any power other than 0, 1 and 2."""
    a, b = 2 - power, 1 - power
    log = log_ratio(y, p)
    inverse = 1 / p
    ratio, excess = y * inverse, (y - p) * inverse

    near_gamma = a < 0.5
    inner, outer = (a, b) if near_gamma else (b, a)
    grown = expm1(inner * log) * (1 / inner)
    g = ((grown if near_gamma else ratio * grown) - excess) * (1 / outer)
    if abs(log) * max(abs(a), 1.0) < _NEAR:
        g = _series(log, a)
    log_scale = log_ratio(p, 1.0)
    if y <= 0:
        g = 1 / a - (ratio if y < 0 else 0.0) * (1 / b)  # 1 / p may have overflowed
    elif a * log > _FAR:
        g, log_scale = 1 / (a * b), log_scale + log

    root = exp(0.5 * a * log_scale)  # p**a itself may not fit where the product does
    return 2 * (root * g) * root


@jitable
def compound_deviance(y: float, p: float, _: float) -> float:
    """Return the Tweedie deviance of one row at power 1.5: 4 (√y - √p)² / √p.

    The difference of the roots is computed from y - p, so that it does not cancel.
    """
    root = math.sqrt(abs(p))
    gap = (y - p) / (math.sqrt(abs(y)) + root)
    return 4 * (gap / root) * gap


@jitable
def inverse_gaussian_deviance(y: float, p: float, _: float) -> float:
    """Return the Tweedie deviance of one row at power 3: (y - p)² / (y p²)."""
    excess = (y - p) / p
    return (excess / y) * excess


_SPECIAL = {
    1.0: poisson_deviance,
    1.5: compound_deviance,
    2.0: gamma_deviance,
    3.0: inverse_gaussian_deviance,
}


def unit_deviance(power: float) -> RowFunction:
    """Return the row function that computes the Tweedie deviance at a power other than 0."""
    return _SPECIAL.get(power, general_deviance)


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
