"""The definition of a weighted quantile, and the exact arithmetic on ranks that finds one.

A quantile follows the averaged inverted CDF. Let q be the level, W the total weight, and C the
weight at or below a value. The quantile is the first value whose C reaches q * W. If C only just
reaches it, which is a *tie*, the quantile is the midpoint of that value and the next that has
weight. A tie is judged relative to W, so that rescaling the weights changes nothing. Level 1 is
simply the greatest value with weight: counted from below, a tiny last weight would be lost.

A selection carries the *excess*, which is C - q * W for all the values that it has passed over, as
a compensated sum. The quantile lies where the excess stops being negative.
"""

import math
from typing import TypeAlias

import numpy as np

from fastmetrics._jit.intrinsics import bits_of, from_bits
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Floats, Numbers, add_pair

Compensated: TypeAlias = tuple[float, float]  # a sum, and the rounding error that it has lost

_MAGNITUDE = 2**63 - 1  # all the bits of a float but its sign
SIGMAS = 4  # a bracket with this margin misses less than once in 10,000 times


@jitable
def weight_at(fields: Floats, index: int) -> Compensated:
    """Return the compensated sum that is stored in two adjacent fields, from `index` on."""
    return fields[index], fields[index + 1]


@jitable
def add_compensated(total: Compensated, weight: Compensated) -> Compensated:
    """Return the sum of two compensated sums."""
    return add_pair(total[0], total[1] + weight[1], weight[0])


@jitable
def tie_tolerance(level: float, total: float) -> float:
    """Return how near the cumulative weight must come to `level * total` to count as a tie.

    Level 0 is simply the least value, so it has no tolerance.
    """
    return 4 * 2.0**-52 * total if level else 0.0


@jitable
def is_reached(excess: Compensated, weight: Compensated, tolerance: float) -> bool:
    """Return whether the quantile lies among or below some values that together have `weight`.

    `excess` must already include that weight. Values of no weight never reach a quantile.
    """
    return weight[0] + weight[1] > 0 and excess[0] >= -tolerance


def sampling_margin(level: Numbers, sample_size: Numbers) -> Numbers:
    """Return the margin m by which a sample brackets the population's quantile at a level.

    The sample's quantiles at `level - m` and `level + m` very probably lie on either side of it.
    """
    # The second term covers levels near 0 and 1, where few samples lie beyond.
    return SIGMAS * np.sqrt(level * (1 - level) / sample_size) + SIGMAS**2 / 2 / sample_size


def effective_count(weights: Floats) -> Numbers:
    """Return Kish's effective sample size of the weights along the first axis.

    That is the number of equal weights that would give as precise a mean.
    """
    scaled = weights / np.abs(weights).max(axis=0)
    return scaled.sum(axis=0) ** 2 / np.square(scaled).sum(axis=0)


@jitable
def midpoint(lower: float, upper: float) -> float:
    """Return the mean of two floats, even where their sum overflows."""
    middle = (lower + upper) / 2
    return lower / 2 + upper / 2 if abs(middle) == math.inf else middle


@jitable
def radix_key(value: float) -> int:
    """Return an int64 that sorts as the float does, and is the same for both zeros.

    Unlike a range of floats, a range of these keys can be halved and binned exactly.
    """
    bits = bits_of(value)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@jitable
def from_radix_key(key: int) -> float:
    """Return the float whose `radix_key` is given."""
    return float(-from_bits(-key) if key < 0 else from_bits(key))
