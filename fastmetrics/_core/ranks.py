"""What a quantile is, and the exact bookkeeping that finding one needs.

A quantile follows the averaged inverted CDF. With C the weight at or below a value and
W the total, it is the first value whose C reaches q * W. If C only just reaches it, a
*tie*, it is the midpoint of that value and the next that has weight. A tie is judged
relative to W, so that rescaling the weights changes nothing.

A search carries `excess`, the compensated difference C - q * W of all that it has
passed over.
"""

import math
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types

from fastmetrics._core.arithmetic import Floats, Integers, add_pair
from fastmetrics._core.statistic import BLOCK, CELL, Term, watch
from fastmetrics._jit.intrinsics import accumulate, accumulate_product, bits_of, from_bits
from fastmetrics._jit.kernel import array, jitable, kernel

Pair: TypeAlias = tuple[float, float]  # a compensated sum

SIGMAS = 4  # a bracket from a sample misses less than once in 10,000 times
_MAGNITUDE = 2**63 - 1


@jitable
def plus(total: Pair, weight: Pair) -> Pair:
    return add_pair(total[0], total[1] + weight[1], weight[0])


@jitable
def tie_width(level: float, total: float) -> float:
    """How near C must come to q * W for a tie. Level 0 is the least value, with no tie."""
    return 4 * 2.0**-52 * total if level else 0.0


@jitable
def reached(excess: Pair, weight: Pair, tolerance: float) -> bool:
    """Whether the quantile has been reached, once `weight` is counted in `excess`."""
    return weight[0] + weight[1] > 0 and excess[0] >= -tolerance


def sampling_margin(level: float, size: Any) -> Any:
    """How far in level to either side a sample's quantiles must be, to bracket the true one."""
    # The second term covers levels near 0 and 1, where few samples lie beyond.
    return SIGMAS * np.sqrt(level * (1 - level) / size) + SIGMAS**2 / 2 / size


@cache
def negated(term: Term) -> Term:
    """Level 1 is level 0 of this. Counted from below, a tiny last weight would be lost."""

    @jitable
    def opposite(y: float, p: float, parameter: float) -> float:
        return -term(y, p, parameter)

    return opposite


@jitable
def midpoint(lower: float, upper: float) -> float:
    middle = (lower + upper) / 2
    return lower / 2 + upper / 2 if abs(middle) == math.inf else middle


def midpoints(lower: Floats, upper: Floats) -> Floats:
    found = np.empty(len(lower))
    _midpoints.run(lower, upper, found)
    return found


@kernel(types.void(BLOCK, BLOCK, CELL))
def _midpoints(lower: Floats, upper: Floats, found: Floats) -> None:
    for i in range(len(found)):
        found[i] = midpoint(lower[i], upper[i])


@jitable
def key_of(value: float) -> int:
    """An int64 that orders as the floats do, and is the same for both zeros."""
    bits = bits_of(value)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@jitable
def from_key(key: int) -> float:
    return float(-from_bits(-key) if key < 0 else from_bits(key))


def from_keys(keys: Integers) -> Floats:
    values = np.empty(keys.shape)
    _from_keys.run(keys.ravel(), values.ravel())
    return values


@kernel(types.void(array(types.int64, readonly=True), CELL))
def _from_keys(keys: Integers, values: Floats) -> None:
    for i in range(len(values)):
        values[i] = from_key(keys[i])


def bucket_tops(bottoms: Floats, shift: int) -> Floats:
    """The largest values that become these when `shift` low bits of their keys are cleared."""
    tops = np.empty(len(bottoms))
    _bucket_tops.run(bottoms, shift, tops)
    return tops


@kernel(types.void(BLOCK, types.int64, CELL))
def _bucket_tops(bottoms: Floats, shift: int, tops: Floats) -> None:
    for i in range(len(tops)):
        tops[i] = from_key(min(key_of(bottoms[i]) | ((1 << shift) - 1), key_of(math.inf)))


@jitable
def _tally(total: Pair, counts: bool, coarse: float, fine: float) -> Pair:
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
    term: Term, y: Floats, p: Floats, w: Floats, low: float, high: float, marks: Any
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
        value = term(y[i], p[i], 0.0)
        coarse = (w[i] + grid) - grid
        fine = w[i] - coarse
        total = _tally(total, True, coarse, fine)
        below = _tally(below, value < low, coarse, fine)
        at_low = _tally(at_low, value == low, coarse, fine)
        at_high = _tally(at_high, value == high, coarse, fine)
        if marks is not None:
            marks[i] = (value > low) & (value < high) & (w[i] > 0)
    return Weights(total, below, at_low, at_high, alarm)


@jitable
def count(
    term: Term, y: Floats, p: Floats, _: Floats, low: float, high: float, marks: Any
) -> Weights:
    """`weigh`, where every weight is 1."""
    below = at_low = at_high = 0
    alarm = 0.0
    for i in range(len(y)):
        alarm = watch(alarm, y[i], p[i], 1.0, False)
        value = term(y[i], p[i], 0.0)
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
