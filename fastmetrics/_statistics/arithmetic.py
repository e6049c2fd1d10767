"""Arithmetic that statistics and finishing formulas share."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.kernel import jitable

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

# One number per output: an array, or a plain float on the shortcut for short vectors.
# Formulas serve both by using operators, `where` and `sqrt`.
Numbers: TypeAlias = Any

ROUNDING = 1e-12  # the relative accuracy of a score, within which nothing is a difference
SMALLEST_SUM = 1e-290  # a smaller one may have lost its terms, or their digits, to underflow

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def where(condition: Any, if_true: Numbers, otherwise: Numbers) -> Numbers:
    if type(condition) is bool:
        return if_true if condition else otherwise
    return np.where(condition, if_true, otherwise)


def sqrt(value: Numbers) -> Numbers:
    return math.sqrt(value) if type(value) is float else np.sqrt(value)


def are_all_above(values: Numbers, bound: float) -> bool:
    """Whether all are above a bound, and so none is NaN."""
    return bool((values if type(values) is float else values.min(initial=math.inf)) > bound)


def unless_underflowed(total: Numbers, weight: Numbers, is_faint: Any) -> Numbers:
    """Return a sum, or infinity where underflow has spoilt it, as overflow would have.

    A sum of exactly 0 is spoilt where `is_faint` says that its terms were too small to show.
    """
    small = abs(total) < SMALLEST_SUM * (1 + abs(weight))
    return where(small & ((total != 0) | is_faint), math.inf, total)


@jitable
def add_pair(high: float, low: float, row_function: float) -> tuple[float, float]:
    """Add to a compensated sum: `high` is the rounded total and `low` the remainder.

    This is Knuth's two-sum followed by a renormalisation, good to about 32 digits.
    """
    total = high + row_function
    if not abs(total) < np.inf:
        return total, 0.0
    part = total - high
    low += (high - (total - part)) + (row_function - part)
    high = total + low
    return high, low - (high - total)


@jitable
def add(cell: Floats, field: int, row_function: float) -> None:
    """Add to the compensated sum that starts at a field and takes up the next too."""
    cell[field], cell[field + 1] = add_pair(cell[field], cell[field + 1], row_function)


@jitable
def add_sum(cell: Floats, other: Floats, field: int) -> None:
    """Add one cell's compensated sum to another's."""
    cell[field + 1] += other[field + 1]
    add(cell, field, other[field])


@jitable
def random_bits(number: Any, salt: np.uint64, shift: np.uint64) -> Any:
    """64 - `shift` bits of SplitMix64, which are independent for consecutive numbers."""
    state = np.uint64(number) * GOLDEN + salt
    state = (state ^ (state >> np.uint64(30))) * _FIRST_MIX
    return ((state ^ (state >> np.uint64(27))) * _SECOND_MIX) >> shift
