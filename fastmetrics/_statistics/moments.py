"""The low moments of two terms, u and v, in one loop.

A loop this light waits for memory, so the extra sums cost nothing, where a second loop
over the block would. That is why MSE, MAE, R² and explained variance share it.
"""

import math
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter

from fastmetrics._jit.intrinsics import accumulate
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import (
    Floats,
    Numbers,
    add_sum,
    are_all_above,
    unless_underflowed,
    where,
)
from fastmetrics._statistics.moments_across import kernel_across
from fastmetrics._statistics.shifted_sums import (
    ABSOLUTE_V,
    END,
    NO_SUMS,
    PRODUCTS,
    SHIFT,
    SQUARED_V,
    SQUARES,
    STARTED,
    SUM,
    SUMS,
    WEIGHT,
    U,
    V,
    commit,
    either_drifted,
    move,
    with_row,
)
from fastmetrics._statistics.statistic import (
    Fields,
    RowFunction,
    Statistic,
    Storage,
    Summary,
    merge_kernel,
    update_kernel,
    watch,
)

# Each move gains about 16 digits, and float64 spans about 630.
_MOST_MOVES = 40
_FAINT = 1e-130  # smaller values can differ by too little to square


@dataclass(frozen=True)
class Moments(Statistic):
    """Weighted sums of u and v to the second order. Each property is a `Summary`."""

    u: RowFunction
    v: RowFunction

    width = END

    def update(self, weighted: bool) -> Kernel:
        return self.update_directly(weighted, Storage(_index, 0))

    def update_directly(self, weighted: bool, storage: Storage) -> Kernel:
        return _update(self.u, self.v, weighted, storage)

    def update_across(self, weighted: bool, word: type) -> Kernel:
        return kernel_across(self.u, self.v, weighted, word)

    def merge(self) -> Kernel:
        return _merge

    @property
    def absolute_v(self) -> Summary:
        """sum(w abs(v))"""
        return Summary(self, itemgetter(ABSOLUTE_V))

    @property
    def squared_v(self) -> Summary:
        """sum(w v²)"""
        return Summary(self, itemgetter(SQUARED_V))

    @property
    def squared_v_for_root(self) -> Summary:
        """sum(w v²), or infinity if it underflows, since its root may not be negligible."""
        return Summary(self, _squares_for_root)

    @property
    def total_u(self) -> Summary:
        """sum(w u)"""
        return Summary(self, partial(_total, U))

    @property
    def total_v(self) -> Summary:
        return Summary(self, partial(_total, V))

    @property
    def m2_v(self) -> Summary:
        """sum(w (v - mean)²)"""
        return Summary(self, partial(_m2, V, False))

    @property
    def divisor_u(self) -> Summary:
        """sum(w (u - mean)²), or infinity if it underflows, since it is divided by."""
        return Summary(self, partial(_m2, U, True))

    @property
    def divisor_v(self) -> Summary:
        return Summary(self, partial(_m2, V, True))

    @property
    def comoment(self) -> Summary:
        """sum(w (u - mean) (v - mean))"""
        return Summary(self, partial(_centred, PRODUCTS, U, V))


def _total(variable: int, fields: Fields) -> Numbers:
    return fields[variable + SHIFT] * fields[WEIGHT] + fields[variable + SUM]


def _centred(products: int, first: int, second: int, fields: Fields) -> Numbers:
    return fields[products] - fields[first + SUM] * (fields[second + SUM] / fields[WEIGHT])


def _m2(variable: int, is_divisor: bool, fields: Fields) -> Numbers:
    """Return the sum of squares about the mean, or infinity where it has left float64's range."""
    squares = _centred(variable + SQUARES, variable, variable, fields)
    if are_all_above(squares, _FAINT):
        return squares
    # Infinity less infinity is NaN.
    squares = where((squares != squares) & (fields[WEIGHT] != 0), math.inf, squares)
    if not is_divisor:
        return squares
    size = abs(fields[variable + SHIFT]) + abs(fields[variable + SUM] / fields[WEIGHT])
    return unless_underflowed(squares, fields[WEIGHT], (size > 0) & (size < _FAINT))


def _squares_for_root(fields: Fields) -> Numbers:
    if are_all_above(squares := fields[SQUARED_V], _FAINT):
        return squares
    mean = fields[ABSOLUTE_V] / fields[WEIGHT]
    return unless_underflowed(squares, fields[WEIGHT], (mean > 0) & (mean < _FAINT))


@jitable
def _index(block: Floats, row: int) -> float:
    return float(block[row])


@cache
def _update(term_u: RowFunction, term_v: RowFunction, weighted: bool, storage: Storage) -> Kernel:
    read = storage.read

    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        started = cell[STARTED] != 0
        if not started:
            row = 0
            while weighted and w[row] == 0 and row < len(y) - 1:
                row += 1
            started = not weighted or w[row] != 0
            cell[U + SHIFT] = term_u(read(y, row), read(p, row), 0.0)
            cell[V + SHIFT] = term_v(read(y, row), read(p, row), 0.0)

        for moves in range(_MOST_MOVES + 1):
            shifts = cell[U + SHIFT], cell[V + SHIFT]
            weight = 0.0 if weighted else float(len(y))
            sums, alarm = NO_SUMS, 0.0
            for i in range(len(y)):
                a, b = read(y, i), read(p, i)
                alarm = watch(alarm, a, b, w[i], weighted)
                share = w[i] if weighted else 1.0
                if weighted:
                    weight = accumulate(weight, share)
                sums = with_row(sums, term_u(a, b, 0.0), term_v(a, b, 0.0), shifts, share)
            if alarm != 0 and not finite:
                return False
            if moves == _MOST_MOVES or not either_drifted(cell, weight, sums):
                break

        if started:
            commit(cell, weight, sums)
        return True

    return update_kernel(update, constant=storage.stride)


@jitable
def _pooled_shift(cell: Floats, other: Floats, variable: int) -> float:
    """The weighted mean of two shifts, reached from the heavier to keep its digits."""
    heavy, light = cell[variable + SHIFT], other[variable + SHIFT]
    most, least = abs(cell[WEIGHT]), abs(other[WEIGHT])
    if most < least:
        heavy, light, most, least = light, heavy, least, most
    return float(heavy + (light - heavy) * (least / (most + least)) if least else heavy)


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    if not cell[STARTED]:
        for field in range(len(cell)):
            cell[field] = other[field]
    elif other[STARTED]:
        for variable in (U, V):
            shift = _pooled_shift(cell, other, variable)
            move(cell, variable, shift)
            move(other, variable, shift)
        for field in SUMS:
            add_sum(cell, other, field)
