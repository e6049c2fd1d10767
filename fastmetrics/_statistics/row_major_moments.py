"""Adding the moments of many outputs that lie side by side, with an output in each vector lane."""

from functools import cache
from typing import TypeAlias

import numpy as np

from fastmetrics._jit.intrinsics import LINE, peek, stack_array
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import Flags, Floats
from fastmetrics._statistics.moment_sums import (
    NO_SUMS,
    SHIFT,
    STARTED,
    BlockSums,
    U,
    V,
    add_block,
    add_row,
    recentre_both,
)
from fastmetrics._statistics.statistic import (
    ROW_MAJOR_OUTPUTS,
    RowFunction,
    RowMajorBlock,
    row_major_kernel,
)
from fastmetrics._statistics.sums import sum_weights

# The scratch array of the row-major kernel has a section for each shift and each of `BlockSums`.
# A section has a lane for each output. At a power of two apart, they would share a few cache sets.
_LANES = ROW_MAJOR_OUTPUTS + LINE
_SHIFT_U, _SHIFT_V, _FIRST_SUM, _SCRATCH_SIZE = (i * _LANES for i in (0, 1, 2, 2 + len(NO_SUMS)))
# Outputs that are summed together: their first lane, their first output, and their count.
LaneRange: TypeAlias = tuple[int, int, int]
_ROWS_AT_ONCE = 4
_SAMPLED_ROWS = 8  # for a first shift; with one, a sixth of all outputs would need theirs moved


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
    if recentre_both(cell, weight, sums):
        return False
    add_block(cell, weight, sums)
    return True


@cache
def make_row_major_update(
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
            sums = NO_SUMS
            for i in range(rows):
                u, v = read_u_and_v(block, row + i, output + k)
                w_i = w[np.uint64(row + i)] if weighted else 1.0
                sums = add_row(sums, u, v, shifts, w_i)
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
