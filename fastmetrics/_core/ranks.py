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
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._core.arithmetic import Floats, add_pair
from fastmetrics._core.statistic import BLOCK, CELL, Term
from fastmetrics._jit import types
from fastmetrics._jit.kernel import jitable, kernel

Pair: TypeAlias = tuple[float, float]  # a compensated sum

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
