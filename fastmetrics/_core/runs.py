"""Values kept for quantiles, as runs that each belong to one cell.

Here a cell is a number: group * outputs + output. Runs are never changed once made, so
states can share them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics._core.arithmetic import Floats, Integers


class Runs(NamedTuple):
    """A cell may have any number of runs. No run is empty, and every weight is positive."""

    cells: Integers
    lengths: Integers
    values: Floats
    weights: Floats | None  # None where all are 1

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if each is not None)

    def moved(self, cells: Integers) -> "Runs":
        """The same values, with each run given to another cell."""
        firsts = np.flatnonzero(np.diff(cells, prepend=-1))
        if len(firsts) == len(cells):
            return self._replace(cells=cells)
        return self._replace(cells=cells[firsts], lengths=np.add.reduceat(self.lengths, firsts))


def without_empty(
    cells: Integers, lengths: Integers, values: Floats, weights: Floats | None
) -> Runs:
    return Runs(cells[lengths > 0], lengths[lengths > 0], values, weights)


def from_pairs(
    cells: Integers, lengths: Integers, values: Floats, high: Floats, low: Floats
) -> list[Runs]:
    """Runs whose weights are compensated sums.

    A weight that one float cannot hold exactly takes two entries, so that rounding cannot make
    or break a tie.
    """
    weights = np.where(low < 0, np.nextafter(high, 0), high)
    starts, batches = lengths.cumsum() - lengths, []
    for part in (weights, low + (high - weights)):
        if (some := part > 0).any():
            counts = np.add.reduceat(some, starts, dtype=np.int64)
            batches.append(without_empty(cells, counts, values[some], part[some]))
    return batches


def concatenate(batches: Sequence[Runs]) -> Runs:
    cells, lengths, values = (np.concatenate([runs[k] for runs in batches]) for k in range(3))
    weights = None
    if any(runs.weights is not None for runs in batches):
        weights = np.concatenate(
            [np.ones(len(r.values)) if r.weights is None else r.weights for r in batches]
        )
    return Runs(cells, lengths, values, weights).moved(cells)


def rounded(values: Floats, bits: int) -> Floats:
    """Round to so many significant bits: a relative error below 2**-bits, keeping the order."""
    mantissas, exponents = np.frexp(values)
    mantissas *= 2.0**bits
    np.rint(mantissas, out=mantissas)
    exponents -= bits
    with np.errstate(over="ignore"):
        np.ldexp(mantissas, exponents, out=mantissas)
    overflowed = np.isinf(mantissas) & np.isfinite(values)
    mantissas[overflowed] = np.copysign(np.finfo(np.float64).max, values[overflowed])
    return mantissas
