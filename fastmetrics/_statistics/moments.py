"""The weighted first and second moments of two row functions, u and v, from one loop.

A loop this light waits for memory, so the extra sums cost nothing, where a second loop over the
block would. That is why MSE, MAE, R² and explained variance share it.

`moment_sums` has the arithmetic. Two other loops use it, for many outputs and for many groups.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any

from fastmetrics._jit.intrinsics import accumulate
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import (
    Floats,
    Numbers,
    are_all_above,
    unless_underflowed,
    where,
)
from fastmetrics._statistics.moment_sums import (
    ABSOLUTE_V,
    END,
    NO_SUMS,
    PRODUCTS,
    SHIFT,
    SQUARED_V,
    SQUARES,
    STARTED,
    SUM,
    WEIGHT,
    U,
    V,
    add_block,
    add_row,
    merge_cells,
    recentre_both,
)
from fastmetrics._statistics.row_major_moments import make_row_major_update
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    Fields,
    RowFunction,
    Statistic,
    Storage,
    Summary,
    Update,
    update_kernel,
    watch,
)
from fastmetrics._statistics.sums import ROWS, Count, add_counts

_MOST_MOVES = 40  # each move of a shift gains about 16 digits, and float64 spans about 630
_TINY = 1e-130  # smaller values can differ by too little to square


@dataclass(frozen=True)
class Moments(Statistic):
    """The weighted sums, squares and products of two row functions, u and v.

    Each property is a `Summary` that reads one quantity from those sums.
    """

    u: RowFunction
    v: RowFunction

    width = END

    def update(self, weighted: bool) -> Kernel:
        return self.update_directly(weighted, Storage(_read_float64, 0))

    def update_directly(self, weighted: bool, storage: Storage) -> Kernel:
        return _make_update(self.u, self.v, weighted, storage)

    def update_across(self, weighted: bool, word: type) -> Kernel:
        return make_row_major_update(self.u, self.v, weighted, word)

    def update_with(self, following: Statistic, omits: bool) -> Kernel | None:
        return _make_omitting_update(self.u, self.v) if omits and following == Count() else None

    def merge(self) -> Kernel:
        return merge_cells

    @property
    def absolute_v(self) -> Summary:
        """The weighted sum of abs(v)."""
        return Summary(self, itemgetter(ABSOLUTE_V))

    @property
    def squared_v(self) -> Summary:
        """The weighted sum of v²."""
        return Summary(self, itemgetter(SQUARED_V))

    @property
    def squared_v_for_root(self) -> Summary:
        """The weighted sum of v², or infinity if it underflows, since its root may still matter."""
        return Summary(self, _squares_for_root)

    @property
    def total_u(self) -> Summary:
        """The weighted sum of u."""
        return Summary(self, partial(_total, U))

    @property
    def total_v(self) -> Summary:
        """The weighted sum of v."""
        return Summary(self, partial(_total, V))

    @property
    def m2_v(self) -> Summary:
        """The weighted sum of squares of v about its mean."""
        return Summary(self, partial(_m2, V, False))

    @property
    def divisor_u(self) -> Summary:
        """The weighted sum of (u - mean)² for use as a divisor: infinity if it underflows."""
        return Summary(self, partial(_m2, U, True))

    @property
    def divisor_v(self) -> Summary:
        """The weighted sum of (v - mean)² for use as a divisor: infinity if it underflows."""
        return Summary(self, partial(_m2, V, True))

    @property
    def comoment(self) -> Summary:
        """The weighted sum of (u - mean of u) (v - mean of v)."""
        return Summary(self, partial(_centred, PRODUCTS, U, V))


def _total(variable: int, fields: Fields) -> Numbers:
    """Return the weighted sum of a variable, adding back the shift that was subtracted from it."""
    return fields[variable + SHIFT] * fields[WEIGHT] + fields[variable + SUM]


def _centred(products: int, first: int, second: int, fields: Fields) -> Numbers:
    """Convert a sum of products of two variables about their shifts to one about their means."""
    return fields[products] - fields[first + SUM] * (fields[second + SUM] / fields[WEIGHT])


def _m2(variable: int, is_divisor: bool, fields: Fields) -> Numbers:
    """Return the sum of squares about the mean, or infinity where it has left float64's range."""
    squares = _centred(variable + SQUARES, variable, variable, fields)
    if are_all_above(squares, _TINY):
        return squares
    # Infinity less infinity is NaN.
    squares = where((squares != squares) & (fields[WEIGHT] != 0), math.inf, squares)
    if not is_divisor:
        return squares
    size = abs(fields[variable + SHIFT]) + abs(fields[variable + SUM] / fields[WEIGHT])
    return unless_underflowed(squares, fields[WEIGHT], (size > 0) & (size < _TINY))


def _squares_for_root(fields: Fields) -> Numbers:
    """Return the weighted sum of v², or infinity where underflow has made it unreliable."""
    if are_all_above(squares := fields[SQUARED_V], _TINY):
        return squares
    mean = fields[ABSOLUTE_V] / fields[WEIGHT]
    return unless_underflowed(squares, fields[WEIGHT], (mean > 0) & (mean < _TINY))


@jitable
def _read_float64(block: Floats, row: int) -> float:
    return float(block[row])


@jitable
def _visit_nothing(store: Any, row: int, y: float, p: float) -> None:
    pass


def compose_update(
    u_of: RowFunction,
    v_of: RowFunction,
    weighted: bool = False,
    read: Callable[[Floats, int], float] = _read_float64,
    omits: bool = False,
    visit: Callable[[Any, int, float, float], None] = _visit_nothing,
) -> Update:
    """Make the function that adds the moments of one output's block of rows to its cell.

    With `omits`, it passes over unweighted rows in which y or p is NaN. Its loop also calls
    `visit(store, row, y, p)` for each row, perhaps more than once, to serve another statistic.
    """

    @jitable
    def read_pair(y: Floats, p: Floats, row: int) -> tuple[float, float, bool]:
        """Return a row's y and p, with 0 for one that is omitted, and whether both are there."""
        y_i, p_i = read(y, row), read(p, row)
        has_y, has_p = not omits or y_i == y_i, not omits or p_i == p_i
        return y_i if has_y else 0.0, p_i if has_p else 0.0, has_y & has_p

    @jitable
    def has_weight(y: Floats, p: Floats, w: Floats, row: int) -> bool:
        return bool(w[row] != 0) if weighted else read_pair(y, p, row)[2]

    @jitable
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, store: Any, finite: bool) -> bool:
        started = cell[STARTED] != 0
        if not started:  # the first row that has weight gives the shifts
            row = 0
            while not has_weight(y, p, w, row) and row < len(y) - 1:
                row += 1
            started = has_weight(y, p, w, row)
            y_i, p_i, _ = read_pair(y, p, row)
            cell[U + SHIFT], cell[V + SHIFT] = u_of(y_i, p_i, 0.0), v_of(y_i, p_i, 0.0)

        for moves in range(_MOST_MOVES + 1):
            shifts = cell[U + SHIFT], cell[V + SHIFT]
            sums, weight, rows, alarm = NO_SUMS, 0.0, 0, 0.0
            for i in range(len(y)):
                y_i, p_i, complete = read_pair(y, p, i)
                alarm = watch(alarm, y_i, p_i, w[i], weighted)
                visit(store, i, y_i, p_i)
                w_i = w[i] if weighted else 1.0
                if weighted:
                    weight = accumulate(weight, w_i)
                rows += complete
                u, v = u_of(y_i, p_i, 0.0), v_of(y_i, p_i, 0.0)
                sums = add_row(
                    sums,
                    u if complete else 0.0,
                    v if complete else 0.0,
                    (shifts[0] if complete else 0.0, shifts[1] if complete else 0.0),
                    w_i,
                )
            if alarm != 0 and not finite:
                return False
            weight = weight if weighted else float(rows)
            if moves == _MOST_MOVES or not recentre_both(cell, weight, sums):
                break

        if started:
            add_block(cell, weight, sums)
        return True

    return update


@cache
def _make_update(u_of: RowFunction, v_of: RowFunction, weighted: bool, storage: Storage) -> Kernel:
    """Make the kernel that adds the moments of one output's block of rows to its cell."""
    update = compose_update(u_of, v_of, weighted, storage.read)
    return update_kernel(update, constant=storage.stride)


@cache
def _make_omitting_update(u_of: RowFunction, v_of: RowFunction) -> Kernel:
    """Make the kernel that adds a block's complete rows to the moments and the `Count` after."""
    add_all, add_complete = compose_update(u_of, v_of), compose_update(u_of, v_of, omits=True)

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, store: Floats, finite: bool) -> bool:
        counts, earlier_rows = cell[END:], cell[WEIGHT]
        # The plain loop is lighter, so it goes first while every block has been whole.
        is_whole = counts[ROWS] % BLOCK_ROWS == 0 and add_all(y, p, w, cell, store, finite)
        if not (is_whole or add_complete(y, p, w, cell, store, finite)):
            return False
        rows = cell[WEIGHT] - earlier_rows
        add_counts(counts, int(rows), rows, 0)
        return True

    return update
