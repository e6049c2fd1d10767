"""Values kept for quantiles, as runs that each belong to one cell.

Here a cell is a number: group * outputs + output. Runs are never changed once made, so
states can share them.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.statistic import BLOCK, CELL
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, from_bits
from fastmetrics._jit.kernel import jitable, kernel

_SIGNIFICANT_BITS = sys.float_info.mant_dig
_LARGEST = sys.float_info.max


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


@jitable
def round_to(value: float, bits: int) -> float:
    """Round to so many significant bits: a relative error below 2**-bits, keeping the order."""
    scale = 2.0**64 if abs(value) < 1 else 1.0  # which makes a subnormal normal
    dropped = _SIGNIFICANT_BITS - bits
    word = bits_of(abs(value) * scale)
    odd = (word | 1 << (_SIGNIFICANT_BITS - 1)) >> dropped & 1
    size = from_bits((word + (1 << (dropped - 1)) - 1 + odd) >> dropped << dropped) / scale
    return math.copysign(min(size, max(abs(value), _LARGEST)), value)


def rounded(values: Floats, bits: int) -> Floats:
    found = np.empty(len(values))
    _round_all.run(values, bits, found)
    return found


@kernel(types.void(BLOCK, types.int64, CELL))
def _round_all(values: Floats, bits: int, found: Floats) -> None:
    for i in range(len(found)):
        found[i] = round_to(values[i], bits)
