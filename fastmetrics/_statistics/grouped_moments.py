"""Adding unweighted rows straight to the moments of their groups, in any order.

Each group has one cache line of plain sums, which is flushed to the group's cell when it has taken
its share of rows. A row cannot be summed again, so the shifts must be good beforehand: they are the
group's first row, and after each flush its means so far. If b rows follow a rows, their squares
about those shifts sum to at most 1 + b / a times the group's M2. The error that cancellation can
add to M2 is thus under 1.5 b (1 + b / a) units of rounding, which `_capacity` keeps below 1e-12.
"""

from functools import cache

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, add_to_line, floats_at, multiply_add, prefetch
from fastmetrics._jit.kernel import Kernel, jitable, kernel, subroutine
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.moment_sums import (
    END,
    NO_SUMS,
    SHIFT,
    SUM,
    WEIGHT,
    U,
    V,
    add_block,
    add_row,
    move_shift,
    recentre_both,
)
from fastmetrics._statistics.statistic import BLOCK, INDEX, MATRIX, RowFunction

# A line holds `BlockSums`, and then a countdown of rows that ends at 1. In an unused line it is 0.
_COUNTDOWN, _FULL = LINE - 1, 1

_AHEAD_BYTES = 2048  # how far the rows are prefetched
_AHEAD_ROWS = 32  # and how far the lines of their groups are
_NEAR_GROUPS = 4096  # unless they are so few that they stay in the L2 cache
_ROWS_AT_ONCE = 4

# add_rows(y, p, ids, offset, row, lines, shifts, cells) adds a block's rows from `row` on, each to
# the group `ids[i] - offset`. It stops at a row that is not finite and returns it, or else len(y).
ADD_ROWS = types.int64(BLOCK, BLOCK, INDEX, types.int64, types.int64, *[MATRIX] * 3)


@jitable
def _capacity(rows_before: float) -> int:
    """Return the number of rows that a line takes, once so many have been flushed from it."""
    return 64 if rows_before == 0 else 512 if rows_before <= 64 else 1024


@jitable
def flush(line: Floats, shifts: Floats, cell: Floats) -> None:
    """Add any sums in a group's line to its cell, whose shifts are moved if they are far off."""
    if line[_COUNTDOWN]:
        sums = line[0], line[1], line[2], line[3], line[4], line[5], line[6]
        cell[U + SHIFT], cell[V + SHIFT] = shifts[0], shifts[1]
        add_block(cell, _FULL + _capacity(cell[WEIGHT]) - line[_COUNTDOWN], sums)
        recentre_both(cell, 0.0, NO_SUMS)


@jitable
def _move_to_mean(cell: Floats, variable: int) -> float:
    """Move a variable's shift to its mean unless that has overflowed, and return the shift."""
    mean = cell[variable + SHIFT] + cell[variable + SUM] / cell[WEIGHT]
    if abs(mean) < np.inf:
        move_shift(cell, variable, mean)
    return float(cell[variable + SHIFT])


@subroutine
def _make_room(line_at: int, shifts_at: int, cell_at: int, u: float, v: float) -> None:
    """Prepare a group's line for a row with values u and v, which is its first or finds it full.

    The arguments are addresses, so that the loop that calls this keeps its registers.
    """
    line, shifts, cell = floats_at(line_at, LINE), floats_at(shifts_at, 2), floats_at(cell_at, END)
    if line[_COUNTDOWN]:
        flush(line, shifts, cell)
        line[:] = 0
        shifts[0], shifts[1] = _move_to_mean(cell, U), _move_to_mean(cell, V)
        line[_COUNTDOWN] = _FULL + _capacity(cell[WEIGHT])
    else:
        shifts[0], shifts[1], line[_COUNTDOWN] = u, v, _FULL + _capacity(0)


@cache
def make_row_adder(u_of: RowFunction, v_of: RowFunction) -> Kernel:
    """Make the kernel that adds each row of a block to its group's line. Lines must start as 0."""

    @jitable
    def add_finite_row(y: float, p: float, group: int, tables: tuple[int, int, int, int]) -> bool:
        """Add a row to its group's line, or return False if it is not finite."""
        lines, shifts, cells, cell_bytes = tables
        line_at, shifts_at = lines + 8 * LINE * group, shifts + 16 * group
        u, v = u_of(y, p, 0.0), v_of(y, p, 0.0)
        countdown = floats_at(line_at, LINE)[_COUNTDOWN]
        # One branch serves both rare cases, since a row that is not finite turns this to NaN.
        if not multiply_add(y - p, 0.0, countdown) > _FULL:
            if not (abs(y) < np.inf and abs(p) < np.inf):
                return False
            if countdown <= _FULL:
                _make_room(line_at, shifts_at, cells + cell_bytes * group, u, v)
        pair = floats_at(shifts_at, 2)
        add_to_line(line_at, add_row(NO_SUMS, u, v, (pair[0], pair[1]), 1.0), -1.0)
        return True

    @kernel(ADD_ROWS, internal=True)
    def add_rows(
        y: Floats,
        p: Floats,
        ids: Integers,
        offset: int,
        row: int,
        lines: Floats,
        shifts: Floats,
        cells: Floats,
    ) -> int:
        lines_at, shifts_at = int(np.int64(lines.ctypes.data)), int(np.int64(shifts.ctypes.data))
        tables = lines_at, shifts_at, int(np.int64(cells.ctypes.data)), cells.strides[0]
        prefetched_rows = len(y) - _AHEAD_ROWS - _ROWS_AT_ONCE if len(lines) > _NEAR_GROUPS else 0
        while row + _ROWS_AT_ONCE <= len(y):
            for block in (y.ctypes.data, p.ctypes.data, ids.ctypes.data):
                prefetch(np.int64(block) + 8 * row + _AHEAD_BYTES)
            if row < prefetched_rows:
                for step in range(_ROWS_AT_ONCE):
                    group = ids[np.uint64(row + _AHEAD_ROWS + step)] - offset
                    prefetch(lines_at + 8 * LINE * group)
                    prefetch(shifts_at + 16 * group)
            for step in range(_ROWS_AT_ONCE):
                i = np.uint64(row + step)
                if not add_finite_row(y[i], p[i], ids[i] - offset, tables):
                    return row + step
            row += _ROWS_AT_ONCE
        while row < len(y) and add_finite_row(y[row], p[row], ids[row] - offset, tables):
            row += 1
        return row

    return add_rows
