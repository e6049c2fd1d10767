"""The statistics that the interval of a quantile needs from each bucket."""

from dataclasses import dataclass
from functools import cache
from operator import itemgetter

from fastmetrics._jit.intrinsics import accumulate_product
from fastmetrics._jit.kernel import Kernel
from fastmetrics._quantiles.weighing import count, weigh
from fastmetrics._statistics.arithmetic import Floats, add, add_sum
from fastmetrics._statistics.statistic import (
    RowFunction,
    Statistic,
    Summary,
    merge_kernel,
    update_kernel,
)

BOUND, BELOW, _, AT, _ = range(5)


@dataclass(frozen=True, eq=False)
class Split(Statistic):
    """Sums the weight of the rows whose value is below a bound, and of those at it."""

    row_function: RowFunction
    bounds: Floats  # for each cell

    width = AT + 2

    def start(self, cells: Floats) -> None:
        cells[:, BOUND] = self.bounds

    def update(self, weighted: bool) -> Kernel:
        return _update(self.row_function, weighted)

    def merge(self) -> Kernel:
        return _merge

    def sides(self) -> tuple[Summary, Summary]:
        """Return the summaries for the weight below the bound, and the weight at or below it."""
        return Summary(self, lambda f: f[BELOW]), Summary(self, lambda f: f[BELOW] + f[AT])


@cache
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        split = split_up(row_function, y, p, w, cell[BOUND], cell[BOUND], None)
        if split.alarm != 0 and not finite:
            return False
        for field, weight in ((BELOW, split.below), (AT, split.at_low)):
            if weighted:
                cell[field + 1] += weight[1]
                add(cell, field, weight[0])
            else:
                cell[field] += weight[0]
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    add_sum(cell, other, BELOW)
    add_sum(cell, other, AT)


@dataclass(frozen=True)
class SquaredWeights(Statistic):
    """The sum of the squares of the weights, which tells how many equal rows they are worth."""

    width = 1
    cost = 0

    def update(self, weighted: bool) -> Kernel:
        return _update_squares(weighted)

    def merge(self) -> Kernel:
        return _merge_squares


squared_weights = Summary(SquaredWeights(), itemgetter(0))


@cache
def _update_squares(weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        total = 0.0 if weighted else float(len(y))
        for i in range(len(y) if weighted else 0):
            total = accumulate_product(total, w[i], w[i])
        cell[0] += total if finite else 0.0
        return finite

    return update


@merge_kernel
def _merge_squares(cell: Floats, other: Floats) -> None:
    cell[0] += other[0]
