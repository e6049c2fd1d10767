"""A histogram on the bits of a term's values, which narrows the search for a quantile.

The bins cut a range of floats into equal runs of bit patterns, so each pass settles at
least ten of the 64 bits whatever the distribution. A bin knows its least and greatest
value, so ties end the search sooner.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._core.arithmetic import Floats, Integers, add
from fastmetrics._core.keys import from_keys, key_of
from fastmetrics._core.ranks import Pair, plus, reached, tie_width
from fastmetrics._core.statistic import (
    Statistic,
    Term,
    absorb_kernel,
    merge_kernel,
    watch,
)
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel

LOW, HIGH = range(2)  # a cell
WEIGHT, _, ROWS, LEAST, GREATEST, _BIN_FIELDS = range(6)  # a bin, in the store

_INNER_BINS = 2048
BINS = _INNER_BINS + 2  # the first and last take what is outside the range
STORE_WIDTH = BINS * _BIN_FIELDS

_Binning = tuple[float, float, np.uint64, np.uint64]


class Narrowed(NamedTuple):
    """For each output, the bin in which the quantile is reached."""

    low: Floats
    high: Floats
    following: Floats  # the next value with weight above `high`, or inf
    rows: Floats  # at least as many as lie above `low` and below `following`, ties aside
    tied: Floats  # 1 if the quantile is only just reached at `high`, and a value follows


@dataclass(frozen=True, eq=False)
class Histogram(Statistic):
    """A histogram for each output, from `low` to `high` inclusive."""

    term: Term
    low: Floats | float
    high: Floats | float

    width = HIGH + 1
    store_width = STORE_WIDTH
    shares_store = False

    def start(self, cells: Floats) -> None:
        cells[:, LOW], cells[:, HIGH] = self.low, self.high

    def start_stores(self, stores: Floats) -> None:
        stores[...] = 0
        stores[..., LEAST::_BIN_FIELDS] = np.inf
        stores[..., GREATEST::_BIN_FIELDS] = -np.inf

    def absorb(self, weighted: bool) -> Kernel:
        return _absorb(self.term, weighted)

    def merge(self) -> Kernel:
        return _merge


def narrow(stores: Floats, level: float) -> Narrowed:
    """Find the quantile's bin in a histogram's stores, which are overwritten."""
    found = np.empty((len(Narrowed._fields), stores.shape[1]))
    _narrow.run(stores, level, found)
    return Narrowed(*found)


def from_counts(table: Integers) -> Floats:
    """The store of unweighted bins, each given as its rows and its least and greatest key."""
    rows = table[..., 0]
    bins = np.zeros((*rows.shape, _BIN_FIELDS))
    bins[..., WEIGHT] = bins[..., ROWS] = rows
    bins[..., LEAST] = np.where(rows, from_keys(table[..., 1]), np.inf)
    bins[..., GREATEST] = np.where(rows, from_keys(table[..., 2]), -np.inf)
    return bins.reshape(len(table), STORE_WIDTH)


@jitable
def binning(low: float, high: float) -> _Binning:
    origin = np.uint64(np.int64(key_of(low)))
    span = np.uint64(np.int64(key_of(high))) - origin
    shift = np.uint64(0)
    while span >> shift >= np.uint64(_INNER_BINS):
        shift += np.uint64(1)
    return low, high, origin, shift


@jitable
def bin_of(value: float, scale: _Binning) -> int:
    low, high, origin, shift = scale
    inner = np.int64((np.uint64(np.int64(key_of(value))) - origin) >> shift)
    return int(0 if value < low else inner + 1 if value <= high else BINS - 1)


@cache
def _absorb(term: Term, weighted: bool) -> Kernel:
    @absorb_kernel
    def absorb(y: Floats, p: Floats, w: Floats, cell: Floats, bins: Floats, finite: bool) -> bool:
        alarm = 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
        if alarm != 0 and not finite:
            return False

        scale = binning(cell[LOW], cell[HIGH])
        for i in range(len(y)):
            weight = w[i] if weighted else 1.0
            if weight > 0:
                value = term(y[i], p[i], 0.0)
                at = bin_of(value, scale) * _BIN_FIELDS
                if weighted:
                    add(bins, at + WEIGHT, weight)
                else:
                    bins[at + WEIGHT] += 1
                bins[at + ROWS] += 1
                bins[at + LEAST] = min(bins[at + LEAST], value)
                bins[at + GREATEST] = max(bins[at + GREATEST], value)
        return True

    return absorb


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    """Cells hold only the range; `_narrow` merges the threads' stores."""


@jitable
def _weight(bins: Floats, at: int) -> Pair:
    return bins[at + WEIGHT], bins[at + WEIGHT + 1]


@kernel(types.void(types.Array(types.float64, 3), types.float64, types.Array(types.float64, 2)))
def _narrow(stores: Floats, level: float, found: Floats) -> None:
    for output in range(stores.shape[1]):
        bins = stores[0, output]
        total = (0.0, 0.0)
        for at in range(0, STORE_WIDTH, _BIN_FIELDS):
            for thread in range(1, len(stores)):
                other = stores[thread, output]
                pooled = plus(_weight(bins, at), _weight(other, at))
                bins[at + WEIGHT], bins[at + WEIGHT + 1] = pooled
                bins[at + ROWS] += other[at + ROWS]
                bins[at + LEAST] = min(bins[at + LEAST], other[at + LEAST])
                bins[at + GREATEST] = max(bins[at + GREATEST], other[at + GREATEST])
            total = plus(total, _weight(bins, at))

        low, high, following, rows, later = 0.0, 0.0, np.inf, 0.0, 0.0
        excess, tolerance = (-level * total[0], 0.0), tie_width(level, total[0])
        for at in range(0, STORE_WIDTH, _BIN_FIELDS):
            if rows:
                following = min(following, bins[at + LEAST])
                later += bins[at + ROWS]
                continue
            excess = plus(excess, _weight(bins, at))
            if reached(excess, _weight(bins, at), tolerance):
                low, high, rows = bins[at + LEAST], bins[at + GREATEST], bins[at + ROWS]
        found[0, output], found[1, output] = low, high
        found[2, output], found[3, output] = following, rows if high > low else 0.0
        found[4, output] = later > 0 and excess[0] <= tolerance
