"""Radix select: a histogram on the bits of the values narrows the range that holds a quantile.

The bins cut a range of floats into equal runs of bit patterns, so each pass determines at least
ten of the 64 bits whatever the distribution. A bin records its least and greatest value, so ties
end the search sooner.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._quantiles.ranks import (
    add_compensated,
    from_radix_key,
    is_reached,
    midpoint,
    radix_key,
    tie_tolerance,
    weight_at,
)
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

LOW, HIGH = range(2)  # the fields of a cell
# The fields of a bin, in the store. The weight comes first, so it lies at the bin's offset.
WEIGHT, _, ROWS, LEAST, GREATEST, _BIN_FIELDS = range(6)

_INNER_BINS = 2048
BINS = _INNER_BINS + 2  # the first and the last take the values outside the range
STORE_WIDTH = BINS * _BIN_FIELDS

# A range's two bounds, the radix key of the lower, and the log2 of the keys in one bin.
Binning: TypeAlias = tuple[float, float, np.uint64, np.uint64]


class QuantileBin(NamedTuple):
    """The histogram bin in which the quantile is reached. Each array has an entry per output."""

    low: Floats  # the least value in the bin
    high: Floats  # the greatest value in the bin
    following: Floats  # the next value with weight above `high`, or inf
    rows: Floats  # at least as many as lie above `low` and below `following`, ties aside
    quantile: Floats  # valid where `rows` is 0

    def partial_result(self, capacity: int) -> PartialResult:
        """Return the quantiles if every bin holds one distinct value, and else the next range.

        The range is marked for gathering if no bin has more than `capacity` rows.
        """
        if not self.rows.any():
            return PartialResult(self.quantile)
        fits, cells = bool(self.rows.max() <= capacity), np.arange(len(self.low), dtype=np.int64)
        high = self.following if fits else self.high
        return PartialResult(self.quantile, Range(cells, self.low, high, can_gather=fits))


class FilledHistogram(NamedTuple):
    """The bins that a pass has filled for each output, in a separate store for each thread."""

    stores: Floats  # (threads, outputs, fields of all bins)
    capacity: int = 0  # the values that a bracket could gather in the next pass

    @classmethod
    def of_counts(cls, counts: Integers) -> "FilledHistogram":
        """Return the histogram of unweighted values that were counted elsewhere, as on GPUs.

        `counts` is shaped (stores, outputs, BINS, 3): a bin's rows, least key and greatest key.
        """
        stores = np.zeros((*counts.shape[:2], STORE_WIDTH))
        _fill_from_counts.run(counts.reshape(-1, 3), stores.reshape(-1, _BIN_FIELDS))
        return cls(stores)

    def locate(self, levels: Numbers) -> QuantileBin:
        """Return the bin that holds each output's quantile, at one level or at one for each."""
        bins, at_level = np.empty((2, len(QuantileBin._fields), self.stores.shape[1]))
        for level in set(np.ravel(levels).tolist()):
            _locate_bins.run(self.stores, float(level), np.empty(STORE_WIDTH), at_level)
            np.copyto(bins, at_level, where=levels == level)
        return QuantileBin(*bins)

    def narrow(self, levels: Numbers) -> PartialResult:
        return self.locate(levels).partial_result(self.capacity)

    def copy(self) -> "FilledHistogram":
        return self  # it is never changed


@dataclass(frozen=True, eq=False)
class Histogram(Statistic):
    """The statistic that bins a row function's values from `low` to `high` inclusive."""

    row_function: RowFunction
    low: Floats | float
    high: Floats | float
    capacity: int = 0  # the values that a bracket could gather in the next pass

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

    def reading(self, cells: Floats, stores: Floats) -> FilledHistogram:
        return FilledHistogram(stores, self.capacity)


@kernel(types.void(types.Array(types.int64, 2), MATRIX))
def _fill_from_counts(counts: Integers, bins: Floats) -> None:
    """Fill each bin's fields from its number of rows and its least and greatest radix key."""
    for k in range(len(bins)):
        rows = bins[k, WEIGHT] = bins[k, ROWS] = counts[k, 0]
        bins[k, LEAST] = from_radix_key(counts[k, 1]) if rows else np.inf
        bins[k, GREATEST] = from_radix_key(counts[k, 2]) if rows else -np.inf


@jitable
def make_binning(low: float, high: float) -> Binning:
    """Return the finest cut of a range into bins of 2**n radix keys that fits the histogram."""
    origin = np.uint64(np.int64(radix_key(low)))
    span = np.uint64(np.int64(radix_key(high))) - origin
    shift = np.uint64(0)
    while span >> shift >= np.uint64(_INNER_BINS):
        shift += np.uint64(1)
    return low, high, origin, shift


@jitable
def bin_of(value: float, binning: Binning) -> int:
    """Return the number of a value's bin: 0 below the range, and the last above it."""
    low, high, origin, shift = binning
    inner = np.int64((np.uint64(np.int64(radix_key(value))) - origin) >> shift)
    return int(0 if value < low else inner + 1 if value <= high else BINS - 1)


@cache
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
    """Return the kernel that adds a block of rows to a histogram."""

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, bins: Floats, finite: bool) -> bool:
        alarm = 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
        if alarm != 0 and not finite:
            return False

        binning = make_binning(cell[LOW], cell[HIGH])
        for i in range(len(y)):
            weight = w[i] if weighted else 1.0
            if weight > 0:
                value = row_function(y[i], p[i], 0.0)
                offset = bin_of(value, binning) * _BIN_FIELDS
                if weighted:
                    add(bins, offset + WEIGHT, weight)
                else:
                    bins[offset + WEIGHT] += 1
                bins[offset + ROWS] += 1
                bins[offset + LEAST] = min(bins[offset + LEAST], value)
                bins[offset + GREATEST] = max(bins[offset + GREATEST], value)
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    """Do nothing: a cell holds only the range, and `_locate_bins` merges the threads' stores."""


@kernel(types.void(types.Array(types.float64, 3), types.float64, CELL, MATRIX))
def _locate_bins(stores: Floats, level: float, bins: Floats, results: Floats) -> None:
    """Merge the threads' histograms, and find the bin in which each output reaches its quantile.

    `bins` is scratch space for one histogram. `results` gets the fields of a `QuantileBin`.
    """
    for output in range(stores.shape[1]):
        for field in range(STORE_WIDTH):
            bins[field] = stores[0, output, field]
        total, greatest = (0.0, 0.0), -np.inf
        for offset in range(0, STORE_WIDTH, _BIN_FIELDS):
            for thread in range(1, len(stores)):
                other = stores[thread, output]
                merged = add_compensated(weight_at(bins, offset), weight_at(other, offset))
                bins[offset + WEIGHT], bins[offset + WEIGHT + 1] = merged
                bins[offset + ROWS] += other[offset + ROWS]
                bins[offset + LEAST] = min(bins[offset + LEAST], other[offset + LEAST])
                bins[offset + GREATEST] = max(bins[offset + GREATEST], other[offset + GREATEST])
            total, greatest = (
                add_compensated(total, weight_at(bins, offset)),
                max(greatest, bins[offset + GREATEST]),
            )

        low, high, following, rows, rows_above = 0.0, 0.0, np.inf, 0.0, 0.0
        excess, tolerance = (-level * total[0], 0.0), tie_tolerance(level, total[0])
        for offset in range(0, STORE_WIDTH, _BIN_FIELDS):
            if rows:  # the quantile's bin has been passed
                following = min(following, bins[offset + LEAST])
                rows_above += bins[offset + ROWS]
                continue
            excess = add_compensated(excess, weight_at(bins, offset))
            if is_reached(excess, weight_at(bins, offset), tolerance):
                low, high, rows = bins[offset + LEAST], bins[offset + GREATEST], bins[offset + ROWS]
        if level == 1 and total[0]:
            low, high, rows_above = greatest, greatest, 0.0
        results[0, output], results[1, output] = low, high
        results[2, output], results[3, output] = following, rows if high > low else 0.0
        results[4, output] = (
            midpoint(low, following) if rows_above and excess[0] <= tolerance else low
        )
