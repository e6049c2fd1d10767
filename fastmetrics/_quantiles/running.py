"""A running bracket, after Munro and Paterson, which can spare a stream its second read.

When a first read's values outgrow their budget, those in a bracket round the quantile so far are
still kept, and the bracket narrows as it fills. If the quantile ends up inside, it is known
exactly. If the data drifts too far, nothing is lost but this effort.
"""

import numpy as np

from fastmetrics._quantiles.bracket import AT_HIGH, AT_LOW, BELOW, HIGH, LOW, TOTAL, Bracket
from fastmetrics._quantiles.held import Sifted, guess, sift
from fastmetrics._quantiles.kept import Kept
from fastmetrics._quantiles.runs import Index, Runs, from_pairs
from fastmetrics._quantiles.search import Finding
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import as_it_is

BUDGET_BYTES = 64 * 2**20  # beyond that of the kept values
_ENTRY_BYTES = 16


class RunningBracket:
    def __init__(self, whole: Kept, level: float, cells: int, searches: int) -> None:
        self._level, self._cells, self._budget = level, cells, BUDGET_BYTES // searches
        self._share = 1.0  # of the weight, that the bracket was last set to hold
        self._sifted = self._narrowed(whole, None)

    def take(self, values: Kept) -> None:
        if old := self._sifted:
            new = old.joined(sift(old.statistic, Index(values.batches, self._cells)))
            fits = new.inside.nbytes <= self._budget
            self._sifted = new if fits else self._narrowed(new.inside, new.cells)

    def finding(self) -> Finding | None:
        """None unless every cell's quantile is in its bracket."""
        finding = self._sifted and self._sifted.narrow(self._level)
        return finding if finding and not finding.rest else None

    def _narrowed(self, inside: Kept, old: Floats | None) -> Sifted | None:
        self._share *= self._budget / 4 / (_ENTRY_BYTES * max(inside.entries, 1))
        index = Index(inside.batches, self._cells)
        low, high = np.tile([[-np.inf], [np.inf]], self._cells)
        some = np.flatnonzero(index.sizes)
        low[some], high[some] = guess(index, some, self._level, self._share / 2, old)
        if old is not None:
            low, high = np.maximum(low, old[:, LOW]), np.minimum(high, old[:, HIGH])
        new = sift(Bracket(as_it_is, low, high), index)
        if old is not None:
            new = new.joined(sift(new.statistic, Index(_weighed(old), self._cells)))
            new.cells[:, TOTAL : TOTAL + 2] = old[:, TOTAL : TOTAL + 2]
        return new if new.inside.nbytes <= 0.75 * self._budget else None


def _weighed(old: Floats) -> list[Runs]:
    """The weight that brackets found below them and at their bounds, as weighted values."""
    values = np.c_[np.full(len(old), -np.inf), old[:, [LOW, HIGH]]]
    weights = (old[:, np.add([BELOW, AT_LOW, AT_HIGH], part)].ravel() for part in range(2))
    cells = np.arange(len(old), dtype=np.int64)
    return from_pairs(cells, np.full(len(old), 3, np.int64), values.ravel(), *weights)
