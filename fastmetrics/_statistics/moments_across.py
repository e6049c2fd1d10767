"""`Moments` of many outputs that lie side by side, with a lane of each vector for each."""

from functools import cache
from typing import Any

import numpy as np

from fastmetrics._jit.intrinsics import LINE, peek, stack_array
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.shifted_sums import (
    NO_SUMS,
    SHIFT,
    STARTED,
    Sums,
    U,
    V,
    commit,
    either_drifted,
    with_row,
)
from fastmetrics._statistics.statistic import (
    SHEET_OUTPUTS,
    RowFunction,
    RowMajorBlock,
    across_kernel,
)
from fastmetrics._statistics.sums import weighed

# There is a line of lanes for each shift, and each of `Sums`.
_LANES = SHEET_OUTPUTS + LINE  # at a power of two apart, the lines would share a few cache sets
_SHIFT_U, _SHIFT_V, _FIRST_SUM, _ROOM = (line * _LANES for line in (0, 1, 2, 2 + len(NO_SUMS)))
_ROWS_AT_ONCE = 4
_SAMPLED = 8  # rows for a first shift; with one, a sixth of all outputs would drift


@jitable
def _sums_of(room: Floats, lane: int) -> Sums:
    at, step = room[_FIRST_SUM + lane :], _LANES
    return at[0], at[step], at[2 * step], at[3 * step], at[4 * step], at[5 * step], at[6 * step]


@jitable
def _settled(cell: Floats, weight: float, room: Floats, lane: int) -> bool:
    """Add a lane to its cell, unless it has no weight, is not finite, or has drifted."""
    sums, alarm = _sums_of(room, lane), 0 / weight
    for each in sums:
        alarm += 0 * each
    if alarm != 0:
        return False
    cell[U + SHIFT], cell[V + SHIFT] = room[_SHIFT_U + lane], room[_SHIFT_V + lane]
    if either_drifted(cell, weight, sums):
        return False
    commit(cell, weight, sums)
    return True


@cache
def kernel_across(term_u: RowFunction, term_v: RowFunction, weighted: bool, word: type) -> Kernel:
    """Between them, the two terms must be NaN or infinite wherever y or p is."""
    size = np.dtype(word).itemsize

    @jitable
    def row_functions(sheet: RowMajorBlock, row: int, output: int) -> tuple[float, float]:
        y = np.float64(peek(sheet[0], row * sheet[1] + output * size, word, False))
        p = np.float64(peek(sheet[2], row * sheet[3] + output * size, word, False))
        return term_u(y, p, 0.0), term_v(y, p, 0.0)

    @jitable
    def sample(sheet: RowMajorBlock, rows: int, room: Floats, part: tuple[int, int, int]) -> None:
        """Shifts are running means, which keep a constant exact."""
        lane, output, count = part
        for i in range(_SAMPLED):
            row, share = (2 * i + 1) * rows // (2 * _SAMPLED), 1 / (i + 1)
            for k in range(count):
                u, v = row_functions(sheet, row, output + k)
                at_u, at_v = np.uint64(_SHIFT_U + lane + k), np.uint64(_SHIFT_V + lane + k)
                room[at_u] += (u - room[at_u]) * share
                room[at_v] += (v - room[at_v]) * share

    @jitable
    def add_rows(
        sheet: RowMajorBlock,
        w: Floats,
        row: int,
        rows: int,
        room: Floats,
        part: tuple[int, int, int],
    ) -> None:
        lane, output, count = part
        for k in range(count):
            shifts = room[np.uint64(_SHIFT_U + lane + k)], room[np.uint64(_SHIFT_V + lane + k)]
            sums = NO_SUMS
            for i in range(rows):
                u, v = row_functions(sheet, row + i, output + k)
                share = w[np.uint64(row + i)] if weighted else 1.0
                sums = with_row(sums, u, v, shifts, share)
            for line in range(len(sums)):
                room[np.uint64(_FIRST_SUM + line * _LANES + lane + k)] += sums[line]

    @across_kernel
    def update(sheet: RowMajorBlock, w: Floats, cells: Floats, field: int, left: Any) -> None:
        """The outputs that do not fill a vector have one more, which overlaps the last."""
        rows, outputs, room = len(w), len(cells), stack_array(_ROOM, np.float64)
        whole = outputs - outputs % LINE
        parts = (0, 0, whole), (whole, outputs - LINE, LINE * (whole < outputs))
        for line in range(0, _ROOM, _LANES):
            room[line : line + whole + LINE] = 0
        for part in parts:
            sample(sheet, rows, room, part)
        for k in range(outputs):
            lane, cell = k if k < whole else k + whole + LINE - outputs, cells[k][field:]
            if cell[STARTED]:
                room[_SHIFT_U + lane], room[_SHIFT_V + lane] = cell[U + SHIFT], cell[V + SHIFT]

        for row in range(0, rows - _ROWS_AT_ONCE + 1, _ROWS_AT_ONCE):
            for part in parts:
                add_rows(sheet, w, row, _ROWS_AT_ONCE, room, part)
        for row in range(rows - rows % _ROWS_AT_ONCE, rows):
            for part in parts:
                add_rows(sheet, w, row, 1, room, part)

        weight = weighed(w, weighted)[0]
        for k in range(outputs):
            lane = k if k < whole else k + whole + LINE - outputs
            left[k] = not _settled(cells[k][field:], weight, room, lane)

    return update
