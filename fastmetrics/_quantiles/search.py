"""The request for a quantile, and the search that narrows it down read by read.

The search is the same for every source of rows. It hands the source a `RefinementRequest`, and
the source answers with a `PartialResult`, until no cell is left unresolved.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmetrics._statistics.arithmetic import Floats, Integers, Numbers
from fastmetrics._statistics.statistic import RowFunction
from fastmetrics._statistics.sums import Sum

# Each read determines at least seven of a value's 64 bits, unless its sampled bracket misses.
_MOST_READS = 20
MANTISSA_BITS = 52


class Range(NamedTuple):
    """The cells whose quantile is not known yet, and the bounds between which to look next."""

    cells: Integers
    low: Floats
    high: Floats
    unknown_bits: int = MANTISSA_BITS  # the low bits of the quantile that a sketch has left open
    can_gather: bool = False  # whether a histogram has shown that the values in it fit in memory

    @classmethod
    def unbounded(cls, cells: Integers) -> "Range":
        """Return the range from minus infinity to infinity for each of the given cells."""
        return cls(cells, np.full(len(cells), -np.inf), np.full(len(cells), np.inf))


class PartialResult(NamedTuple):
    """The quantiles that one read has found, and a range for the cells that it left unresolved.

    Cells are numbered from 0 among those that the read was asked about.
    """

    values: Floats  # one for each cell; meaningless for an unresolved cell
    unresolved: Range | None = None  # None once every cell is resolved


class Synopsis(Protocol):
    """The values of one read in condensed form, from which a quantile can be narrowed down.

    `FilledBracket`, `FilledHistogram` and `RangeFilter` implement it.
    """

    def narrow(self, levels: Numbers) -> PartialResult:
        """Return each cell's quantile at its level, or a range in which to look next.

        `levels` is one level for all cells, or an array. The call may overwrite the synopsis.
        """


@dataclass(frozen=True)
class Quantile:
    """An aggregate that asks for the weighted quantile of a row function, at a level from 0 to 1.

    With a `loss`, the row function is y_true, and the aggregate is instead the total loss of
    always predicting that quantile: the baseline of D² pinball. The loss's parameter is the level.
    """

    row_function: RowFunction
    level: float
    loss: RowFunction | None = None

    def baseline(self, quantiles: Floats) -> Sum:
        """Return the statistic that sums the loss of predicting each cell's given quantile."""
        assert self.loss
        return Sum(self.loss, self.level, baselines=quantiles.tobytes())

    def levels(self, cells: Integers | slice = slice(None)) -> Numbers:
        """Return the level of the given cells: one float, or from a subclass one for each cell."""
        return self.level

    def for_model(self, model: int, models: int) -> "Quantile":
        """Return the quantile to find where one of so many models is measured on its own."""
        return self

    def partial_result(
        self, synopsis: Synopsis, cells: Integers | slice = slice(None)
    ) -> PartialResult:
        """Narrow down this quantile with a synopsis of the values of the given cells.

        A subclass may override this to keep the synopsis for other levels.
        """
        return synopsis.narrow(self.levels(cells))


@dataclass(frozen=True)
class CellQuantiles(Quantile):
    """A quantile whose level differs from cell to cell. Instances compare by identity.

    `by_cell` has a level for every cell that is searched, in the order of the cells. The inherited
    `level` is not used, and there must be no `loss`.
    """

    by_cell: Floats = field(kw_only=True)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def levels(self, cells: Integers | slice = slice(None)) -> Numbers:
        return self.by_cell[cells]

    def for_model(self, model: int, models: int) -> Quantile:
        return replace(self, by_cell=self.by_cell[model::models])


class RefinementRequest(NamedTuple):
    """What a search asks of the next read: to look in a range, or to sum a baseline's loss."""

    aggregate: Quantile
    target: Range | Sum

    def partial_result(self, reading: Any) -> PartialResult:
        """Turn what a read produced into the answer to this request.

        For a range, `reading` is a `Synopsis` of the values in it. For a sum, it is any object
        whose `cells` holds that sum's fields.
        """
        if isinstance(self.target, Range):
            return self.aggregate.partial_result(reading, self.target.cells)
        return PartialResult(self.target.total.read(reading.cells.T))


class Searchable(Protocol):
    """Values that stay in memory, and so can answer a search without a read of the source.

    `HostSearchable` and `GpuSearchable` implement it.
    """

    def start(self, aggregate: Quantile) -> PartialResult:
        """Start a search: return the quantiles found at once, and a range for the other cells."""

    def refine(self, request: RefinementRequest) -> PartialResult:
        """Continue a search: answer its request with one pass over the values."""


class Search:
    """The progress of the search for one `Quantile` in all cells.

    While `request` is not None, have the source answer it and pass the answer to `update`. After
    that, `values` holds the aggregate of each cell.
    """

    def __init__(self, aggregate: Quantile, first: PartialResult) -> None:
        self.aggregate, self.values, self._reads = aggregate, first.values, 1
        self.request = self._next_request(first.unresolved)

    def update(self, answer: PartialResult) -> None:
        """Record the answer to the current request, and set the next request, if any."""
        assert self.request
        target, unresolved = self.request.target, answer.unresolved
        self._reads += 1
        if isinstance(target, Range):
            self.values[target.cells] = answer.values
            unresolved = unresolved and unresolved._replace(cells=target.cells[unresolved.cells])
            self.request = self._next_request(unresolved)
        else:
            self.values, self.request = answer.values, None

    def _next_request(self, unresolved: Range | None) -> RefinementRequest | None:
        """Ask for the unresolved range while there is one, and then for any baseline's loss."""
        if unresolved and self._reads == _MOST_READS:
            raise not_found_error()
        if unresolved or self.aggregate.loss:
            target = unresolved or self.aggregate.baseline(self.values)
            return RefinementRequest(self.aggregate, target)
        return None


def not_found_error() -> ValueError:
    """Return the error for a search that cannot converge."""
    return ValueError(
        "The quantile was not found: the input changed while it was being "
        "scored, or twice the sum of sample_weight overflows float64."
    )
