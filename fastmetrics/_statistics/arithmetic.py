"""Array types, compensated sums and other arithmetic that statistics and metric formulas share."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.kernel import jitable

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.uint8]  # a byte for each row or output

# One number per output: an array, or a plain float on the short path. A formula serves both by
# using only operators, `where` and `sqrt`.
Numbers: TypeAlias = Any
# The result of comparing `Numbers`.
Condition: TypeAlias = bool | np.bool_ | NDArray[np.bool_]

ROUNDING = 1e-12  # the relative accuracy of a score; closer scores count as equal
SMALLEST_SUM = 1e-290  # a smaller sum may have lost its addends, or their digits, to underflow

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def where(condition: Condition, if_true: Numbers, otherwise: Numbers) -> Numbers:
    """Choose between two values as `np.where` does, but without NumPy for a plain bool."""
    if type(condition) is bool:
        return if_true if condition else otherwise
    return np.where(condition, if_true, otherwise)


def sqrt(value: Numbers) -> Numbers:
    """Return the square root of an array, or of a plain float without calling NumPy."""
    return math.sqrt(value) if type(value) is float else np.sqrt(value)


def are_all_above(values: Numbers, bound: float) -> bool:
    """Return whether every value is above a bound, which implies that none is NaN."""
    return bool((values if type(values) is float else values.min(initial=math.inf)) > bound)


def unless_underflowed(total: Numbers, weight: Numbers, has_tiny_values: Condition) -> Numbers:
    """Return a sum, or infinity where underflow has made it unreliable, as overflow would have.

    A sum of exactly 0 is unreliable only where `has_tiny_values` says that its addends were too
    small to be represented.
    """
    small = abs(total) < SMALLEST_SUM * (1 + abs(weight))
    return where(small & ((total != 0) | has_tiny_values), math.inf, total)


@jitable
def add_pair(high: float, low: float, addend: float) -> tuple[float, float]:
    """Add a number to a compensated sum, and return the new rounded total and its remainder.

    This is Knuth's two-sum followed by a renormalisation, good to about 32 digits.
    """
    total = high + addend
    if not abs(total) < np.inf:
        return total, 0.0
    part = total - high
    low += (high - (total - part)) + (addend - part)
    high = total + low
    return high, low - (high - total)


@jitable
def add(cell: Floats, field: int, addend: float) -> None:
    """Add a number to the compensated sum that a cell holds in `field` and the field after it."""
    cell[field], cell[field + 1] = add_pair(cell[field], cell[field + 1], addend)


@jitable
def add_sum(cell: Floats, other: Floats, field: int) -> None:
    """Add the compensated sum that starts at `field` in another cell to the same sum in `cell`."""
    cell[field + 1] += other[field + 1]
    add(cell, field, other[field])


@jitable
def random_bits(number: Any, salt: np.uint64, shift: np.uint64) -> Any:
    """Hash an integer, or an array of them, to 64 - `shift` pseudo-random bits with SplitMix64.

    The bits of consecutive numbers are independent.
    """
    state = np.uint64(number) * GOLDEN + salt
    state = (state ^ (state >> np.uint64(30))) * _FIRST_MIX
    return ((state ^ (state >> np.uint64(27))) * _SECOND_MIX) >> shift
