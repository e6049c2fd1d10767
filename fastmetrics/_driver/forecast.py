"""Sparing a second read, by keeping the values near where a quantile seems to be heading.

When a first read's values outgrow their budget, those within a bracket round the quantile so
far are still kept, and the bracket narrows as it fills. If the quantile ends up inside, it is
known exactly. If the data drifts too far, nothing is lost but this effort.
"""

import numpy as np

from fastmetrics._backends import ragged, thinning
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.ranks import midpoints
from fastmetrics._driver.kept import Kept

_ENTRY_BYTES = 16


class Forecast:
    def __init__(self, whole: Kept, level: float, cells: int, budget: int) -> None:
        self._level, self._cells, self._budget = level, cells, budget
        self._limits = np.tile([-np.inf, np.inf], (cells, 1))
        self._share = 1.0  # of the weight, that the bracket was last set to hold
        self._kept: Kept | None = None
        self._narrow(whole)

    def take(self, values: Kept) -> None:
        if self._kept:
            self._kept = self._kept.plus(thinning.clamp(values.batches, self._limits))
            if self._kept.nbytes > self._budget:
                self._narrow(self._kept)

    def _narrow(self, kept: Kept) -> None:
        self._share *= self._budget / 4 / (_ENTRY_BYTES * max(kept.entries, 1))
        old = self._limits.copy()
        for side, level in enumerate(self._level + self._share * np.array([-0.5, 0.5])):
            if 0 < level < 1:
                limit = kept.quantiles(float(level), self._cells)
                self._limits[:, side] = np.where(np.isnan(limit), old[:, side], limit.clip(*old.T))
        kept = Kept().plus(thinning.clamp(kept.batches, self._limits))
        self._kept = kept if kept.nbytes <= 0.75 * self._budget else None

    def quantiles(self) -> Floats | None:
        """None unless every cell's quantile is in its bracket."""
        if not self._kept:
            return None
        lower, upper = ragged.bounds(ragged.Index(self._kept.batches), self._level, self._cells)
        missed = (np.abs([lower, upper]) >= thinning.LARGEST).any()
        return None if missed else midpoints(lower, upper)
