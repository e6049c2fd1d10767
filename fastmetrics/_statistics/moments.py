"""The weighted first and second moments of two row functions, u and v, from one loop.

A loop this light waits for memory, so the extra sums cost nothing, where a second loop over the
block would. That is why MSE, MAE, R² and explained variance share it.

Sums are taken about a *shift*. With d = u - shift, the sum of squares about the mean, M2, is
sum(w d²) - sum(w d)² / sum(w). The shift starts at the first value, or the mean of a few. It is
moved to the mean whenever that subtraction would lose more than two bits; the block is then summed
again while it is in cache. A constant has d = 0 in every row, so its M2 is exactly 0.

Moving a shift is an identity that never divides by a weight, so negative weights and parts of zero
weight are safe.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._jit.intrinsics import LINE, accumulate, accumulate_product, peek, stack_array
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import (
    Flags,
    Floats,
    Numbers,
    add,
    add_sum,
    are_all_above,
    unless_underflowed,
    where,
)
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    ROW_MAJOR_OUTPUTS,
    Fields,
    RowFunction,
    RowMajorBlock,
    Statistic,
    Storage,
    Summary,
    Update,
    merge_kernel,
    row_major_kernel,
    update_kernel,
    watch,
)
from fastmetrics._statistics.sums import ROWS, Count, add_counts, sum_weights

# The fields of a cell. U and V each begin the fields of one variable. The others after STARTED are
# compensated sums, which take two fields each.
STARTED, WEIGHT, PRODUCTS, ABSOLUTE_V, SQUARED_V, U, V, END = 0, 1, 3, 5, 7, 9, 14, 19
# The fields of a variable, counted from U or V.
SHIFT, SUM, SQUARES = 0, 1, 3
_SUM_FIELDS = (WEIGHT, PRODUCTS, ABSOLUTE_V, SQUARED_V, U + SUM, U + SQUARES, V + SUM, V + SQUARES)

# What one block adds to each of the sums after WEIGHT.
BlockSums: TypeAlias = tuple[float, float, float, float, float, float, float]
_NO_SUMS: BlockSums = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

_MOST_MOVES = 40  # each move of a shift gains about 16 digits, and float64 spans about 630
_TINY = 1e-130  # smaller values can differ by too little to square

# The scratch array of the row-major kernel has a section for each shift and each of `BlockSums`.
# A section has a lane for each output. At a power of two apart, they would share a few cache sets.
_LANES = ROW_MAJOR_OUTPUTS + LINE
_SHIFT_U, _SHIFT_V, _FIRST_SUM, _SCRATCH_SIZE = (i * _LANES for i in (0, 1, 2, 2 + len(_NO_SUMS)))
# Outputs that are summed together: their first lane, their first output, and their count.
LaneRange: TypeAlias = tuple[int, int, int]
_ROWS_AT_ONCE = 4
_SAMPLED_ROWS = 8  # for a first shift; with one, a sixth of all outputs would need theirs moved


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
        return _make_row_major_update(self.u, self.v, weighted, word)

    def update_with(self, following: Statistic, omits: bool) -> Kernel | None:
        return _make_omitting_update(self.u, self.v) if omits and following == Count() else None

    def merge(self) -> Kernel:
        return _merge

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
def _move_shift(cell: Floats, variable: int, shift: float) -> None:
    """Rewrite a cell's sums as if a variable's values had been taken about a different shift."""
    step = cell[variable + SHIFT] - shift
    moved = step * cell[WEIGHT]
    add(cell, PRODUCTS, step * cell[U + V - variable + SUM])
    add(cell, variable + SQUARES, step * (2 * cell[variable + SUM] + moved))
    add(cell, variable + SUM, moved)
    cell[variable + SHIFT] = shift


@jitable
def _recentre(cell: Floats, variable: int, weight: float, total: float, squares: float) -> bool:
    """Move a variable's shift to its mean if a new block's sums would leave it too far from there.

    Return whether it moved, in which case the block must be summed again.
    """
    total += cell[variable + SUM]
    squares = abs(squares + cell[variable + SQUARES])
    offset = total / (weight + cell[WEIGHT])
    # Only weights of mixed sign can pass the upper bound, and no shift helps them.
    if 0.75 * squares < abs(total * offset) < 1.25 * squares:
        _move_shift(cell, variable, cell[variable + SHIFT] + offset)
        return True
    return False


@jitable
def _recentre_both(cell: Floats, weight: float, sums: BlockSums) -> bool:
    """Move the shifts of u and v to their means where needed, and return whether either moved."""
    _, _, _, sum_u, sum_uu, sum_v, sum_vv = sums
    return _recentre(cell, U, weight, sum_u, sum_uu) | _recentre(cell, V, weight, sum_v, sum_vv)


@jitable
def _add_row(
    sums: BlockSums, u: float, v: float, shifts: tuple[float, float], w: float
) -> BlockSums:
    """Return a block's running sums after adding one row, with values u and v and weight w."""
    products, absolute, squared, sum_u, sum_uu, sum_v, sum_vv = sums
    du, dv = u - shifts[0], v - shifts[1]
    return (
        accumulate_product(products, w * du, dv),
        accumulate(absolute, w * abs(v)),
        accumulate_product(squared, w * v, v),
        accumulate(sum_u, w * du),
        accumulate_product(sum_uu, w * du, du),
        accumulate(sum_v, w * dv),
        accumulate_product(sum_vv, w * dv, dv),
    )


@jitable
def _add_block(cell: Floats, weight: float, sums: BlockSums) -> None:
    """Add a block's weight and sums to the compensated sums of a cell, and mark it as started."""
    if cell[STARTED]:
        add(cell, WEIGHT, weight)
        for k in range(len(sums)):
            add(cell, _SUM_FIELDS[k + 1], sums[k])
    else:
        cell[STARTED], cell[WEIGHT] = 1, weight
        for k in range(len(sums)):
            cell[_SUM_FIELDS[k + 1]] = sums[k]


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
            sums, weight, rows, alarm = _NO_SUMS, 0.0, 0, 0.0
            for i in range(len(y)):
                y_i, p_i, complete = read_pair(y, p, i)
                alarm = watch(alarm, y_i, p_i, w[i], weighted)
                visit(store, i, y_i, p_i)
                w_i = w[i] if weighted else 1.0
                if weighted:
                    weight = accumulate(weight, w_i)
                rows += complete
                u, v = u_of(y_i, p_i, 0.0), v_of(y_i, p_i, 0.0)
                sums = _add_row(
                    sums,
                    u if complete else 0.0,
                    v if complete else 0.0,
                    (shifts[0] if complete else 0.0, shifts[1] if complete else 0.0),
                    w_i,
                )
            if alarm != 0 and not finite:
                return False
            weight = weight if weighted else float(rows)
            if moves == _MOST_MOVES or not _recentre_both(cell, weight, sums):
                break

        if started:
            _add_block(cell, weight, sums)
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


@jitable
def _pooled_shift(cell: Floats, other: Floats, variable: int) -> float:
    """Return the weighted mean of two cells' shifts, as a step from the heavier to keep digits."""
    heavy, light = cell[variable + SHIFT], other[variable + SHIFT]
    most, least = abs(cell[WEIGHT]), abs(other[WEIGHT])
    if most < least:
        heavy, light, most, least = light, heavy, least, most
    return float(heavy + (light - heavy) * (least / (most + least)) if least else heavy)


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    """Add the moments of another cell to `cell`, after moving both to common shifts."""
    if not cell[STARTED]:
        for field in range(len(cell)):
            cell[field] = other[field]
    elif other[STARTED]:
        for variable in (U, V):
            shift = _pooled_shift(cell, other, variable)
            _move_shift(cell, variable, shift)
            _move_shift(other, variable, shift)
        for field in _SUM_FIELDS:
            add_sum(cell, other, field)


@jitable
def _lane_sums(scratch: Floats, lane: int) -> BlockSums:
    """Collect the sums of one output from its lane in each section of the scratch array."""
    at, step = scratch[_FIRST_SUM + lane :], _LANES
    return at[0], at[step], at[2 * step], at[3 * step], at[4 * step], at[5 * step], at[6 * step]


@jitable
def _add_lane(cell: Floats, weight: float, scratch: Floats, lane: int) -> bool:
    """Add the sums of one output of a row-major block to its cell, and return whether it could.

    It cannot if the block has no weight, a sum is not finite, or a shift is too far from the mean.
    """
    sums, alarm = _lane_sums(scratch, lane), 0 / weight
    for total in sums:
        alarm += 0 * total
    if alarm != 0:
        return False
    cell[U + SHIFT], cell[V + SHIFT] = scratch[_SHIFT_U + lane], scratch[_SHIFT_V + lane]
    if _recentre_both(cell, weight, sums):
        return False
    _add_block(cell, weight, sums)
    return True


@cache
def _make_row_major_update(
    u_of: RowFunction, v_of: RowFunction, weighted: bool, word: type
) -> Kernel:
    """Make the kernel that adds the moments of a row-major block, with an output in each lane.

    It checks only the sums, so u or v must be NaN or infinite wherever y or p is.
    """
    size = np.dtype(word).itemsize

    @jitable
    def read_u_and_v(block: RowMajorBlock, row: int, output: int) -> tuple[float, float]:
        y = np.float64(peek(block[0], row * block[1] + output * size, word, False))
        p = np.float64(peek(block[2], row * block[3] + output * size, word, False))
        return u_of(y, p, 0.0), v_of(y, p, 0.0)

    @jitable
    def sample_shifts(block: RowMajorBlock, rows: int, scratch: Floats, lanes: LaneRange) -> None:
        """Set each output's shifts to the running mean of a few rows; a constant stays exact."""
        lane, output, count = lanes
        for i in range(_SAMPLED_ROWS):
            row, fraction = (2 * i + 1) * rows // (2 * _SAMPLED_ROWS), 1 / (i + 1)
            for k in range(count):
                u, v = read_u_and_v(block, row, output + k)
                at_u, at_v = np.uint64(_SHIFT_U + lane + k), np.uint64(_SHIFT_V + lane + k)
                scratch[at_u] += (u - scratch[at_u]) * fraction
                scratch[at_v] += (v - scratch[at_v]) * fraction

    @jitable
    def add_rows(
        block: RowMajorBlock, w: Floats, row: int, rows: int, scratch: Floats, lanes: LaneRange
    ) -> None:
        """Add `rows` rows of the block, from `row` on, to the sums in a range of lanes."""
        lane, output, count = lanes
        for k in range(count):
            shifts = (
                scratch[np.uint64(_SHIFT_U + lane + k)],
                scratch[np.uint64(_SHIFT_V + lane + k)],
            )
            sums = _NO_SUMS
            for i in range(rows):
                u, v = read_u_and_v(block, row + i, output + k)
                w_i = w[np.uint64(row + i)] if weighted else 1.0
                sums = _add_row(sums, u, v, shifts, w_i)
            for section in range(len(sums)):
                scratch[np.uint64(_FIRST_SUM + section * _LANES + lane + k)] += sums[section]

    @row_major_kernel
    def update(block: RowMajorBlock, w: Floats, cells: Floats, field: int, pending: Flags) -> None:
        rows, outputs, scratch = len(w), len(cells), stack_array(_SCRATCH_SIZE, np.float64)
        # The outputs from `tail` on do not fill a vector. They get one that overlaps the last.
        tail = outputs - outputs % LINE
        lane_ranges = (0, 0, tail), (tail, outputs - LINE, LINE * (tail < outputs))
        for start in range(0, _SCRATCH_SIZE, _LANES):
            scratch[start : start + tail + LINE] = 0
        for lanes in lane_ranges:
            sample_shifts(block, rows, scratch, lanes)
        for k in range(outputs):
            lane, cell = k if k < tail else k + tail + LINE - outputs, cells[k][field:]
            if cell[STARTED]:
                scratch[_SHIFT_U + lane], scratch[_SHIFT_V + lane] = (
                    cell[U + SHIFT],
                    cell[V + SHIFT],
                )

        for row in range(0, rows - _ROWS_AT_ONCE + 1, _ROWS_AT_ONCE):
            for lanes in lane_ranges:
                add_rows(block, w, row, _ROWS_AT_ONCE, scratch, lanes)
        for row in range(rows - rows % _ROWS_AT_ONCE, rows):
            for lanes in lane_ranges:
                add_rows(block, w, row, 1, scratch, lanes)

        weight = sum_weights(w, weighted)[0]
        for k in range(outputs):
            lane = k if k < tail else k + tail + LINE - outputs
            pending[k] = not _add_lane(cells[k][field:], weight, scratch, lane)

    return update
