"""The Tweedie unit deviance, in forms that do not cancel.

The textbook formula subtracts large numbers when y is near p, and divides by almost
zero when the power is near 1 or 2. With a = 2 - power, b = 1 - power, r = y / p and
L = log(r), half the deviance is p**a * g, where

    g = ((r**a - 1) / a - (r - 1)) / b          sound near power 2
      = (r (r**b - 1) / b - (r - 1)) / a        sound near power 1
      = sum over k >= 2 of (1 + a + ... + a**(k - 2)) L**k / k!       for small L

The closed forms lose about 1e-16 / L, so the series takes over below L = 1e-3.

At the usual powers, 1.5 and 3, the deviance is a square and needs no logarithm.
"""

import math

from fastmetrics._jit.intrinsics import multiply_add
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.elementary import exp, expm1, log_ratio
from fastmetrics._statistics.statistic import RowFunction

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
