"""A running bracket, after Munro and Paterson, which can spare a stream its second read.

When a first read's values outgrow their budget, those in a bracket round the quantile so far are
still kept, and the bracket narrows as it fills. If the quantile ends up inside, it is known
exactly. If the data drifts too far, nothing is lost but this effort.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastmetrics._quantiles.bracket import AT_HIGH, AT_LOW, BELOW, HIGH, LOW, TOTAL
from fastmetrics._quantiles.kept import Kept
from fastmetrics._quantiles.on_host import OnHost, Sieve
from fastmetrics._quantiles.runs import Runs, from_pairs
from fastmetrics._quantiles.search import Finding, Quantile, Range, Search
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import as_it_is

BUDGET_BYTES = 64 * 2**20  # beyond that of the kept values
_ENTRY_BYTES = 16


class RunningBracket:
    def __init__(self, whole: OnHost, level: float, searches: int) -> None:
        self._level, self._budget = level, BUDGET_BYTES // searches
        self._share = 1.0  # of the weight, that the bracket was last set to hold
        self._range = Range.unbounded(np.arange(whole.n_cells, dtype=np.int64))
        self._narrow(whole.kept, partial(_quantiles, whole))
        self._sieve = self._if_small(Sieve(self._range, None).take(whole))

    def take(self, values: OnHost) -> None:
        if (old := self._sieve) and old.take(values).inside.nbytes > self._budget:
            self._narrow(old.inside, lambda level: old.narrow(level).values)
            new = Sieve(self._range, None)
            for each in (old.inside, Kept().plus(_weighed(old.cells))):
                new.take(OnHost(each, values.n_cells))
            new.cells[:, TOTAL : TOTAL + 2] = old.cells[:, TOTAL : TOTAL + 2]
            self._sieve = self._if_small(new)

    def finding(self) -> Finding | None:
        """None unless every cell's quantile is in its bracket."""
        finding = self._sieve and self._sieve.narrow(self._level)
        return finding if finding and not finding.rest else None

    def _narrow(self, inside: Kept, quantiles: Callable[[float], Floats]) -> None:
        """The bounds are exact quantiles: the margin is often finer than a sample could tell."""
        self._share *= self._budget / 4 / (_ENTRY_BYTES * max(inside.entries, 1))
        cells, low, high, *_ = self._range
        below, above = self._level - self._share / 2, self._level + self._share / 2
        low = np.fmax(low, quantiles(below)) if below > 0 else low
        high = np.fmin(high, quantiles(above)) if above < 1 else high
        self._range = Range(cells, low, high)

    def _if_small(self, sieve: Sieve) -> Sieve | None:
        return sieve if sieve.inside.nbytes <= 0.75 * self._budget else None


def _quantiles(whole: OnHost, level: float) -> Floats:
    need = Quantile(as_it_is, level)
    search = Search(need, whole.first(need))
    while search.probe:
        search.take(whole.further(search.probe))
    return search.values


def _weighed(old: Floats) -> list[Runs]:
    """The weight that brackets found below them and at their bounds, as weighted values."""
    values = np.c_[np.full(len(old), -np.inf), old[:, [LOW, HIGH]]]
    weights = (old[:, np.add([BELOW, AT_LOW, AT_HIGH], part)].ravel() for part in range(2))
    cells = np.arange(len(old), dtype=np.int64)
    return from_pairs(cells, np.full(len(old), 3, np.int64), values.ravel(), *weights)
