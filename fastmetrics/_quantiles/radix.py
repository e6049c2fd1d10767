"""Radix selection: a histogram on the bits of a term's values narrows the search for a quantile.

The bins cut a range of floats into equal runs of bit patterns, so each pass settles at
least ten of the 64 bits whatever the distribution. A bin knows its least and greatest
value, so ties end the search sooner.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._quantiles.ranks import Pair, from_key, key_of, midpoint, plus, reached, tie_width
from fastmetrics._quantiles.search import PartialResult, Range
from fastmetrics._statistics.arithmetic import Floats, Integers, Numbers, add
from fastmetrics._statistics.statistic import (
    CELL,
    MATRIX,
    RowFunction,
    Statistic,
    merge_kernel,
    update_kernel,
    watch,
)

LOW, HIGH = range(2)  # a cell
WEIGHT, _, ROWS, LEAST, GREATEST, _BIN_FIELDS = range(6)  # a bin, in the store

_INNER_BINS = 2048
BINS = _INNER_BINS + 2  # the first and last take what is outside the range
STORE_WIDTH = BINS * _BIN_FIELDS

_Binning = tuple[float, float, np.uint64, np.uint64]


class Bin(NamedTuple):
    """For each output, the bin in which the quantile is reached."""

    low: Floats
    high: Floats
    following: Floats  # the next value with weight above `high`, or inf
    rows: Floats  # at least as many as lie above `low` and below `following`, ties aside
    quantile: Floats  # where `rows` is 0

    def partial_result(self, capacity: int) -> PartialResult:
        """A next read that has room for so many values gathers them, if they fit."""
        if not self.rows.any():
            return PartialResult(self.quantile)
        few, cells = bool(self.rows.max() <= capacity), np.arange(len(self.low), dtype=np.int64)
        high = self.following if few else self.high
        return PartialResult(self.quantile, Range(cells, self.low, high, few=few))


class Counted(NamedTuple):
    """What a pass left in a histogram."""

    stores: Floats  # (threads, outputs, fields of all bins)
    capacity: int = 0

    def bin_at(self, level: float) -> Bin:
        found = np.empty((len(Bin._fields), self.stores.shape[1]))
        _locate.run(self.stores, level, np.empty(STORE_WIDTH), found)
        return Bin(*found)

    def narrow(self, level: Numbers) -> PartialResult:
        return self.bin_at(float(level)).partial_result(self.capacity)

    def copy(self) -> "Counted":
        return self  # it is never changed


@dataclass(frozen=True, eq=False)
class Histogram(Statistic):
    """A histogram for each output, from `low` to `high` inclusive."""

    row_function: RowFunction
    low: Floats | float
    high: Floats | float
    capacity: int = 0  # as in `Bin.partial_result`

    width = HIGH + 1
    store_width = STORE_WIDTH
    shares_store = False

    def start(self, cells: Floats) -> None:
        cells[:, LOW], cells[:, HIGH] = self.low, self.high

    def start_stores(self, stores: Floats) -> None:
        stores[...] = 0
        stores[..., LEAST::_BIN_FIELDS] = np.inf
        stores[..., GREATEST::_BIN_FIELDS] = -np.inf

    def update(self, weighted: bool) -> Kernel:
        return _update(self.row_function, weighted)

    def merge(self) -> Kernel:
        return _merge

    def reading(self, cells: Floats, stores: Floats) -> Counted:
        return Counted(stores, self.capacity)


def from_counts(table: Integers) -> Floats:
    """The stores of unweighted bins, each given as its rows and its least and greatest key."""
    stores = np.zeros((len(table), STORE_WIDTH))
    _from_counts.run(table.reshape(-1, 3), stores.reshape(-1, _BIN_FIELDS))
    return stores


@kernel(types.void(types.Array(types.int64, 2), MATRIX))
def _from_counts(table: Integers, bins: Floats) -> None:
    for k in range(len(bins)):
        rows = bins[k, WEIGHT] = bins[k, ROWS] = table[k, 0]
        bins[k, LEAST] = from_key(table[k, 1]) if rows else np.inf
        bins[k, GREATEST] = from_key(table[k, 2]) if rows else -np.inf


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
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, bins: Floats, finite: bool) -> bool:
        alarm = 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
        if alarm != 0 and not finite:
            return False

        scale = binning(cell[LOW], cell[HIGH])
        for i in range(len(y)):
            weight = w[i] if weighted else 1.0
            if weight > 0:
                value = row_function(y[i], p[i], 0.0)
                at = bin_of(value, scale) * _BIN_FIELDS
                if weighted:
                    add(bins, at + WEIGHT, weight)
                else:
                    bins[at + WEIGHT] += 1
                bins[at + ROWS] += 1
                bins[at + LEAST] = min(bins[at + LEAST], value)
                bins[at + GREATEST] = max(bins[at + GREATEST], value)
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    """Cells hold only the range; `_locate` merges the threads' stores."""


@jitable
def _weight(bins: Floats, at: int) -> Pair:
    return bins[at + WEIGHT], bins[at + WEIGHT + 1]


@kernel(types.void(types.Array(types.float64, 3), types.float64, CELL, MATRIX))
def _locate(stores: Floats, level: float, bins: Floats, found: Floats) -> None:
    for output in range(stores.shape[1]):
        for field in range(STORE_WIDTH):
            bins[field] = stores[0, output, field]
        total, greatest = (0.0, 0.0), -np.inf
        for at in range(0, STORE_WIDTH, _BIN_FIELDS):
            for thread in range(1, len(stores)):
                other = stores[thread, output]
                pooled = plus(_weight(bins, at), _weight(other, at))
                bins[at + WEIGHT], bins[at + WEIGHT + 1] = pooled
                bins[at + ROWS] += other[at + ROWS]
                bins[at + LEAST] = min(bins[at + LEAST], other[at + LEAST])
                bins[at + GREATEST] = max(bins[at + GREATEST], other[at + GREATEST])
            total, greatest = plus(total, _weight(bins, at)), max(greatest, bins[at + GREATEST])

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
        if level == 1 and total[0]:
            low, high, later = greatest, greatest, 0.0
        found[0, output], found[1, output] = low, high
        found[2, output], found[3, output] = following, rows if high > low else 0.0
        found[4, output] = midpoint(low, following) if later and excess[0] <= tolerance else low
