"""The weight that lies below a bound, and at it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fastmetrics._jit.kernel import Kernel
from fastmetrics._quantiles.weighing import count, weigh
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Statistic, Summary, Term, absorb_kernel, merge_kernel

BOUND, BELOW, AT = range(3)


@dataclass(frozen=True)
class Split(Statistic):
    """Its sums are not compensated: they serve intervals, and no score."""

    term: Term
    bounds: bytes  # float64, for each output

    width = AT + 1

    def start(self, cells: Floats) -> None:
        cells[:, BOUND] = np.frombuffer(self.bounds)

    def absorb(self, weighted: bool) -> Kernel:
        return _absorb(self.term, weighted)

    def merge(self) -> Kernel:
        return _merge

    def sides(self) -> tuple[Summary, Summary]:
        """The weight below the bound, and the weight at or below it."""
        return Summary(self, lambda f: f[BELOW]), Summary(self, lambda f: f[BELOW] + f[AT])


@cache
def _absorb(term: Term, weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @absorb_kernel
    def absorb(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        split = split_up(term, y, p, w, cell[BOUND], cell[BOUND], None)
        if split.alarm != 0 and not finite:
            return False
        cell[BELOW] += split.below[0] + split.below[1]
        cell[AT] += split.at_low[0] + split.at_low[1]
        return True

    return absorb


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    cell[BELOW] += other[BELOW]
    cell[AT] += other[AT]
