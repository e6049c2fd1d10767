"""What a quantile is, and the exact bookkeeping that finding one needs.

A quantile follows the averaged inverted CDF. With C the weight at or below a value and
W the total, it is the first value whose C reaches q * W. If C only just reaches it, a
*tie*, it is the midpoint of that value and the next that has weight. A tie is judged
relative to W, so that rescaling the weights changes nothing. Level 1 is simply the
greatest value with weight: counted from below, a tiny last weight would be lost.

A search carries `excess`, the compensated difference C - q * W of all that it has
passed over.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._jit.intrinsics import bits_of, from_bits
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Floats, add_pair

Pair: TypeAlias = tuple[float, float]  # a compensated sum

_MAGNITUDE = 2**63 - 1
SIGMAS = 4  # a bracket from a sample misses less than once in 10,000 times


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


def effective_count(weights: Floats) -> Any:
    """Kish's: how many equal weights would be worth as much as these, along the first axis."""
    scaled = weights / np.abs(weights).max(axis=0)
    return scaled.sum(axis=0) ** 2 / np.square(scaled).sum(axis=0)


@jitable
def midpoint(lower: float, upper: float) -> float:
    middle = (lower + upper) / 2
    return lower / 2 + upper / 2 if abs(middle) == math.inf else middle


@jitable
def key_of(value: float) -> int:
    """An int64 that orders as the floats do, and is the same for both zeros.

    Ranges of keys can be halved and binned exactly.
    """
    bits = bits_of(value)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@jitable
def from_key(key: int) -> float:
    return float(-from_bits(-key) if key < 0 else from_bits(key))
