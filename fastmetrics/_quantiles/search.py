"""A quantile as a need, and the search for it, which is the same for every source."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import Term
from fastmetrics._statistics.sums import Sum

_MOST_READS = 20  # each settles seven of a value's 64 bits or more, but for a guess that misses
MANTISSA_BITS = 52


class Range(NamedTuple):
    """The cells whose quantile is not known yet, and the bounds between which to look next."""

    cells: Integers
    low: Floats
    high: Floats
    open_bits: int = MANTISSA_BITS  # the low bits of a value that a sketch has still to settle
    few: bool = False  # whether a histogram has shown that the values there can be gathered

    @classmethod
    def unbounded(cls, cells: Integers) -> "Range":
        return cls(cells, np.full(len(cells), -np.inf), np.full(len(cells), np.inf))


class Finding(NamedTuple):
    """What a read made of one need. It numbers from 0 the cells that the read was asked about."""

    values: Floats  # a number for each, which means nothing for those of `rest`
    rest: Range | None = None


class Synopsis(Protocol):
    """What a read made of the values: `Gathered` by a bracket, `Counted` in bins, or a `Sieve`."""

    def narrow(self, level: float) -> Finding:
        """This may use it up."""


@dataclass(frozen=True)
class Quantile:
    """The weighted quantile of a term, at a level from 0 to 1.

    With a `loss`, the term is y_true, and the need is the summed loss of always predicting that
    quantile: the baseline of D² pinball. The loss's parameter is the level.
    """

    term: Term
    level: float
    loss: Term | None = None

    def baseline(self, quantiles: Floats) -> Sum:
        assert self.loss
        return Sum(self.loss, self.level, baselines=quantiles.tobytes())

    def finding(self, synopsis: Synopsis) -> Finding:
        """A subclass may keep the synopsis, as intervals do."""
        return synopsis.narrow(self.level)


class Probe(NamedTuple):
    """What a search asks of a further read: to look in a range, or to sum the baseline's loss."""

    need: Quantile
    target: Range | Sum

    def finding(self, result: Any) -> Finding:
        """From a `Synopsis` of the range, or from anything that has the sum's `cells`."""
        if isinstance(self.target, Range):
            return self.need.finding(result)
        return Finding(self.target.total.read(result.cells.T))


class Searchable(Protocol):
    """Values that stay where they are, and so can answer a search: `OnHost` and `OnGpu`."""

    def first(self, need: Quantile) -> Finding: ...

    def further(self, probe: Probe) -> Finding: ...


class Search:
    """Give it the finding of its `probe` until it has none. Then `values` meets the need."""

    def __init__(self, need: Quantile, first: Finding) -> None:
        self.need, self.values, self._reads = need, first.values, 1
        self.probe = self._next(first.rest)

    def take(self, finding: Finding) -> None:
        assert self.probe
        asked, rest = self.probe.target, finding.rest
        self._reads += 1
        if isinstance(asked, Range):
            self.values[asked.cells] = finding.values
            self.probe = self._next(rest and rest._replace(cells=asked.cells[rest.cells]))
        else:
            self.values, self.probe = finding.values, None

    def _next(self, rest: Range | None) -> Probe | None:
        if rest and self._reads == _MOST_READS:
            raise not_found()
        if rest:
            return Probe(self.need, rest)
        return Probe(self.need, self.need.baseline(self.values)) if self.need.loss else None


def not_found() -> ValueError:
    return ValueError(
        "The quantile was not found: the input changed while it was being "
        "scored, or twice the sum of sample_weight overflows float64."
    )
