"""Resampling the cells of one statistic in full, for a variance that first order does not suit.

Moments about one shift are plain sums, so a matrix product gives the cell of every resample. That
is 50 times as fast as merging, which is left for other statistics and for sums that cancel.
"""

import numpy as np

from fastmetrics._intervals import resampling
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.moment_sums import SHIFT, SQUARES, SUM, WEIGHT, U, V, move_shift
from fastmetrics._statistics.moments import Moments
from fastmetrics._statistics.statistic import MATRIX, Layout, Statistic

_LEAST_KEPT = 2**-10  # of a sum of squares about the shift, once it is taken about the mean


def resampled_cells(statistic: Statistic, cells: Floats, seed: int, resamples: int) -> Floats:
    """Return a statistic's cell in each resample, given that of each bucket as a row."""
    if isinstance(statistic, Moments):
        sums = _resampled_moments(cells.copy(), seed, resamples)
        if _keeps_digits(sums, U) and _keeps_digits(sums, V):
            return sums.T
    layout = Layout([statistic])
    return resampling.merged_resamples(layout, cells[:, None].copy(), seed, resamples)[:, 0]


def _resampled_moments(cells: Floats, seed: int, resamples: int) -> Floats:
    """Add up moments in each resample, as (fields, resamples). The cells are overwritten."""
    shifts = cells[:, [U + SHIFT, V + SHIFT]]
    typical = np.sort(shifts, axis=0)[len(cells) // 2]  # an outlier would drag the mean far off
    _move_shifts.run(cells, *typical.tolist())
    sums = resampling.resampled_sums(cells.T, seed, resamples)
    sums[[U + SHIFT, V + SHIFT]] = typical[:, None]
    return sums


def _keeps_digits(sums: Floats, variable: int) -> bool:
    """Return whether a variable's mean is near enough to its shift, in every resample."""
    total, squares = sums[variable + SUM], sums[variable + SQUARES]
    lost = np.abs(total * (total / sums[WEIGHT]))
    return bool((np.isfinite(squares) & (lost <= (1 - _LEAST_KEPT) * squares)).all())


@kernel(types.void(MATRIX, types.float64, types.float64))
def _move_shifts(cells: Floats, shift_u: float, shift_v: float) -> None:
    for bucket in range(len(cells)):
        move_shift(cells[bucket], U, shift_u)
        move_shift(cells[bucket], V, shift_v)
