"""`Plan`: the aggregates that a read of the rows must compute."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from fastmetrics._quantiles.search import Quantile
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.columns import Column, SumOf
from fastmetrics._statistics.statistic import Layout, Summary
from fastmetrics._statistics.sums import Domain, negative_weights, row_count, total_weight

if TYPE_CHECKING:
    from fastmetrics._groups.index import GroupIndex

# A number that a metric needs for each cell: one that a single pass gives, or a quantile.
Aggregate: TypeAlias = Summary | Quantile

COUNTS = (total_weight, row_count, negative_weights)  # which every plan computes


def derived_column_of(aggregate: Aggregate) -> Column | None:
    """Return the column that an aggregate derives from quantiles or an ensemble, such as the CRPS.

    Return None if the aggregate takes a point prediction.
    """
    statistic = aggregate.statistic if isinstance(aggregate, Summary) else None
    return statistic.column if isinstance(statistic, SumOf) else None


class Plan(Layout):
    """The distinct aggregates of some metrics, and the layout of their statistics in a cell.

    `domains` pairs a sum with the values that it accepts, where any other value must raise. With
    `sketch_bits`, a stream rounds its values for quantiles to so many bits. A plan pickles.
    """

    def __init__(
        self,
        aggregates: Iterable[Aggregate],
        domains: Iterable[tuple[Summary, Domain]] = (),
        sketch_bits: int = 0,
    ) -> None:
        distinct = dict.fromkeys((*COUNTS, *aggregates))
        self.summaries = [each for each in distinct if isinstance(each, Summary)]
        self.quantiles = [each for each in distinct if isinstance(each, Quantile)]
        # What a stream must buffer for each row. Quantiles at several levels share a buffer.
        self.buffered = list(dict.fromkeys(quantile.row_function for quantile in self.quantiles))
        self.domains, self.sketch_bits = list(domains), sketch_bits
        super().__init__(summary.statistic for summary in self.summaries)

    @property
    def aggregates(self) -> list[Aggregate]:
        return [*self.quantiles, *self.summaries]

    def initial_cells(self, index: "GroupIndex", model: int, outputs: int) -> Floats:
        """Return the empty cells that one model's rows update, shaped (outputs, fields).

        A subclass whose statistics have a parameter for each group adds a first axis of groups.
        """
        return self.identity(outputs)
