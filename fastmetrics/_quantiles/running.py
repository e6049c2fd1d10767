"""A running bracket, after Munro and Paterson, which can spare a stream its second read.

When a first read's values outgrow their budget, those in a bracket round the quantile so far are
still kept, and the bracket narrows as it fills. If the quantile ends up inside, it is known
exactly. If the data drifts too far, nothing is lost but this effort.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastmetrics._quantiles.bracket import AT_HIGH, AT_LOW, BELOW, HIGH, LOW, TOTAL
from fastmetrics._quantiles.buffer import QuantileBuffer
from fastmetrics._quantiles.on_host import OnHost, RangeFilter
from fastmetrics._quantiles.runs import Runs, from_pairs
from fastmetrics._quantiles.search import CellQuantiles, PartialResult, Range, Search
from fastmetrics._statistics.arithmetic import Floats, Numbers
from fastmetrics._statistics.statistic import as_it_is

BUDGET_BYTES = 64 * 2**20  # beyond that of the kept values
_ENTRY_BYTES = 16


class RunningBracket:
    def __init__(self, whole: OnHost, level: Numbers, searches: int) -> None:
        self._level, self._budget = level, BUDGET_BYTES // searches
        self._share = 1.0  # of the weight, that the bracket was last set to hold
        self._range = Range.unbounded(np.arange(whole.n_cells, dtype=np.int64))
        self._narrow(whole.kept, partial(_quantiles, whole))
        self._range_filter = self._if_small(RangeFilter(self._range, None).take(whole))

    def take(self, values: OnHost) -> None:
        if (old := self._range_filter) and old.take(values).inside.nbytes > self._budget:
            self._narrow(old.inside, lambda level: old.narrow(level).values)
            new = RangeFilter(self._range, None)
            for each in (old.inside, QuantileBuffer().plus(_weighed(old.cells))):
                new.take(OnHost(each, values.n_cells))
            new.cells[:, TOTAL : TOTAL + 2] = old.cells[:, TOTAL : TOTAL + 2]
            self._range_filter = self._if_small(new)

    def partial_result(self) -> PartialResult | None:
        """None unless every cell's quantile is in its bracket."""
        partial_result = self._range_filter and self._range_filter.narrow(self._level)
        return partial_result if partial_result and not partial_result.rest else None

    def _narrow(self, inside: QuantileBuffer, quantiles: Callable[[Numbers], Floats]) -> None:
        """The bounds are exact quantiles: the margin is often finer than a sample could tell."""
        self._share *= self._budget / 4 / (_ENTRY_BYTES * max(inside.entries, 1))
        cells, low, high, *_ = self._range
        below, above = self._level - self._share / 2, self._level + self._share / 2
        if np.any(below > 0):
            low = np.where(below > 0, np.fmax(low, quantiles(np.maximum(below, 0))), low)
        if np.any(above < 1):
            high = np.where(above < 1, np.fmin(high, quantiles(np.minimum(above, 1))), high)
        self._range = Range(cells, low, high)

    def _if_small(self, range_filter: RangeFilter) -> RangeFilter | None:
        return range_filter if range_filter.inside.nbytes <= 0.75 * self._budget else None


def _quantiles(whole: OnHost, level: Numbers) -> Floats:
    aggregate = CellQuantiles(as_it_is, 0.5, by_cell=np.full(whole.n_cells, level))
    search = Search(aggregate, whole.first(aggregate))
    while search.request:
        search.take(whole.further(search.request))
    return search.values


def _weighed(old: Floats) -> list[Runs]:
    """The weight that brackets found below them and at their bounds, as weighted values."""
    values = np.c_[np.full(len(old), -np.inf), old[:, [LOW, HIGH]]]
    weights = (old[:, np.add([BELOW, AT_LOW, AT_HIGH], part)].ravel() for part in range(2))
    cells = np.arange(len(old), dtype=np.int64)
    return from_pairs(cells, np.full(len(old), 3, np.int64), values.ravel(), *weights)
