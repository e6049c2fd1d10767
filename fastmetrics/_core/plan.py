"""The statistics of one pass, laid side by side, and the state that the pass leaves."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.statistic import Reading, Statistic


class Plan:
    """Distinct statistics, the costliest first, each with its own slice of a row of fields."""

    def __init__(self, statistics: Iterable[Statistic]) -> None:
        self.fields: dict[Statistic, slice] = {}
        self.width = 0
        for statistic in sorted(dict.fromkeys(statistics), key=lambda s: -s.cost):
            self.fields[statistic] = slice(self.width, self.width + statistic.width)
            self.width += statistic.width

    def identity(self, outputs: int) -> Floats:
        """The cells of no rows, shaped (outputs, fields)."""
        cells = np.zeros((outputs, self.width))
        for statistic, fields in self.fields.items():
            statistic.start(cells[:, fields])
        return cells


class State(NamedTuple):
    """What a back end makes of a plan and a chunk."""

    plan: Plan
    cells: Floats  # (outputs, fields)
    stores: dict[Statistic, Floats]

    def reading(self, statistic: Statistic) -> Reading:
        cells = self.cells[:, self.plan.fields[statistic]]
        return Reading(cells, self.stores.get(statistic, _NO_STORES))


_NO_STORES = np.empty((0, 0, 0))
