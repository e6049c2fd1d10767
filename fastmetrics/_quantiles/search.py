"""A quantile as a need, and the search for it, which is the same for every source."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmetrics._statistics.arithmetic import Floats, Integers, Numbers
from fastmetrics._statistics.statistic import RowFunction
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


class PartialResult(NamedTuple):
    """What a read made of one need. It numbers from 0 the cells that the read was asked about."""

    values: Floats  # a number for each, which means nothing for those of `rest`
    rest: Range | None = None


class Synopsis(Protocol):
    """What a read made of the values: `Gathered` by a bracket, `Counted` in bins, or a `RangeFilter`."""

    def narrow(self, level: Numbers) -> PartialResult:
        """This may use it up."""


@dataclass(frozen=True)
class Quantile:
    """The weighted quantile of a term, at a level from 0 to 1.

    With a `loss`, the term is y_true, and the need is the summed loss of always predicting that
    quantile: the baseline of D² pinball. The loss's parameter is the level.
    """

    row_function: RowFunction
    level: float
    loss: RowFunction | None = None

    def baseline(self, quantiles: Floats) -> Sum:
        assert self.loss
        return Sum(self.loss, self.level, baselines=quantiles.tobytes())

    def levels(self, cells: Integers | slice = slice(None)) -> Numbers:
        """Return the level for some cells. A subclass may give each cell its own."""
        return self.level

    def for_model(self, model: int) -> "Quantile":
        """Return the quantile to find in ungrouped rows that have only that model."""
        return self

    def partial_result(
        self, synopsis: Synopsis, cells: Integers | slice = slice(None)
    ) -> PartialResult:
        """Narrow the search with a synopsis of some cells. A subclass may keep the synopsis."""
        return synopsis.narrow(self.levels(cells))


@dataclass(frozen=True)
class CellQuantiles(Quantile):
    """A quantile whose level differs from cell to cell. It compares by identity."""

    by_cell: Floats = field(kw_only=True)  # the levels, in the order of the cells

    __eq__, __hash__ = object.__eq__, object.__hash__

    def levels(self, cells: Integers | slice = slice(None)) -> Numbers:
        return self.by_cell[cells]

    def for_model(self, model: int) -> Quantile:
        return Quantile(self.row_function, self.by_cell.item(model))


class RefinementRequest(NamedTuple):
    """What a search asks of a further read: to look in a range, or to sum the baseline's loss."""

    aggregate: Quantile
    target: Range | Sum

    def partial_result(self, result: Any) -> PartialResult:
        """From a `Synopsis` of the range, or from anything that has the sum's `cells`."""
        if isinstance(self.target, Range):
            return self.aggregate.partial_result(result, self.target.cells)
        return PartialResult(self.target.total.read(result.cells.T))


class Searchable(Protocol):
    """Values that stay where they are, and so can answer a search: `OnHost` and `OnGpu`."""

    def first(self, aggregate: Quantile) -> PartialResult: ...

    def further(self, request: RefinementRequest) -> PartialResult: ...


class Search:
    """Give it the finding of its `request` until it has none. Then `values` meets the need."""

    def __init__(self, aggregate: Quantile, first: PartialResult) -> None:
        self.aggregate, self.values, self._reads = aggregate, first.values, 1
        self.request = self._next(first.rest)

    def take(self, partial_result: PartialResult) -> None:
        assert self.request
        asked, rest = self.request.target, partial_result.rest
        self._reads += 1
        if isinstance(asked, Range):
            self.values[asked.cells] = partial_result.values
            self.request = self._next(rest and rest._replace(cells=asked.cells[rest.cells]))
        else:
            self.values, self.request = partial_result.values, None

    def _next(self, rest: Range | None) -> RefinementRequest | None:
        if rest and self._reads == _MOST_READS:
            raise not_found()
        if rest:
            return RefinementRequest(self.aggregate, rest)
        return (
            RefinementRequest(self.aggregate, self.aggregate.baseline(self.values))
            if self.aggregate.loss
            else None
        )


def not_found() -> ValueError:
    return ValueError(
        "The quantile was not found: the input changed while it was being "
        "scored, or twice the sum of sample_weight overflows float64."
    )
