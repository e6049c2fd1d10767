"""Floyd and Rivest's bracket: weigh the terms outside two bounds, and gather those between.

A sample suggests bounds that hold the quantile and a few per cent of the values, and the quantile
is selected from those. A bracket knows when it has missed, so the sample decides only the time.

Values equal to either edge are weighed and not gathered, so ties cost no memory.
Each writer takes pages from one shared store, where unused slots hold NaN of no weight. The
order of its contents varies from run to run; the quantile that is selected from them does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, fetch_add, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._quantiles.quickselect import close_in, extremes, keep_between, least_above, select
from fastmetrics._quantiles.ranks import Pair, midpoint, plus, reached, tie_width
from fastmetrics._quantiles.search import PartialResult, Range, not_found
from fastmetrics._quantiles.weighing import Weights, count, weigh
from fastmetrics._statistics.arithmetic import Floats, Numbers, add_sum
from fastmetrics._statistics.marks import ROOM, all_marked, list_marked
from fastmetrics._statistics.statistic import (
    CELL,
    MATRIX,
    RowFunction,
    Statistic,
    merge_kernel,
    update_kernel,
)

LOW, HIGH, SLOT, PAGE_END, OVERFLOWED, TOTAL, _, BELOW, _, AT_LOW, _, AT_HIGH, _ = range(13)
WIDTH = AT_HIGH + 2

_SELECTING = 4  # takes so many times as long as summing

# A store holds an int64 count of slots taken, then values, then weights.
_HEADER = 1
_PAGE = 256  # taking slots block by block, threads would fight over the count


def sample_size(values: int) -> int:
    """This balances the cost of sampling against that of selecting."""
    return int(max(2048, values ** (2 / 3) / 4))


def store_width(capacity: int, writers: int, weighted: bool) -> int:
    """Room for so many values, and for the page that each writer may leave unfilled."""
    return _HEADER + (capacity + _PAGE * writers) * (1 + weighted)


def unbounded(weight: float = 0.0) -> Floats:
    """The fields of a bracket that has all values inside."""
    fields = np.zeros(WIDTH)
    fields[LOW], fields[HIGH], fields[TOTAL] = -np.inf, np.inf, weight
    return fields


@dataclass(frozen=True, eq=False)
class Bracket(Statistic):
    """A bracket for each cell, with a store of some width for each."""

    row_function: RowFunction
    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    weighted: bool = False
    store_width: int = 0

    width = WIDTH
    cost = 2

    @property
    def starts_alike(self) -> bool:
        return not np.ndim(self.low)

    def start(self, cells: Floats) -> None:
        cells[:, LOW], cells[:, HIGH] = self.low, self.high

    def start_stores(self, stores: Floats) -> None:
        stores[..., 0] = 0

    def update(self, weighted: bool) -> Kernel:
        return _update(self.row_function, weighted)

    def merge(self) -> Kernel:
        return _merge

    def reading(self, cells: Floats, stores: Floats) -> "Gathered":
        return Gathered(np.ascontiguousarray(cells), stores[0], self.weighted)


class Gathered(NamedTuple):
    """What a pass left in a bracket. Selecting uses it up."""

    cells: Floats  # (outputs, fields)
    stores: Floats  # (outputs, store width)
    weighted: bool

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "Gathered":
        """All the values of one cell. Without weights, that array is empty."""
        fields = unbounded(weights.sum() if len(weights) else len(values))
        taken = np.array([len(values)], np.int64).view(np.float64)
        return cls(fields[None], np.concatenate([taken, values, weights])[None], len(weights) > 0)

    def in_order(self, rows: int) -> tuple[Floats, Floats | None]:
        """Each output's values in turn, and any weights, if it gathered all of so many rows."""
        values = self.stores[:, _HEADER : _HEADER + rows].flatten()
        if not self.weighted:
            return values, None
        return values, np.tile(halves(self.stores[0], True)[1][:rows], len(self.stores))

    def copy(self) -> "Gathered":
        return self._replace(stores=self.stores.copy())

    def quantiles(self, levels: Any) -> Floats:
        """At a level, or one for each output; NaN where the bracket has missed."""
        found, run = np.empty(len(self.cells)), _select(self.weighted).run
        found[:] = levels
        if len(found) == 1 or (tasks := threads.worth(_SELECTING * self.stores.size)) == 1:
            run(self.cells, self.stores, found)
        else:
            cuts = threads.cuts(len(found), min(4 * tasks, len(found)))
            threads.each(lambda k: run(*(x[cuts[k]] for x in (*self[:2], found))), len(cuts))
        return found

    def narrow(self, level: Numbers) -> PartialResult:
        """If any output has missed, all are left to a further read."""
        found = self.quantiles(level)
        if not np.isnan(found).any() or not self.cells[np.isnan(found), TOTAL].any():
            return PartialResult(found)
        if not np.isfinite(self.cells[:, TOTAL]).all():
            raise not_found()
        return PartialResult(found, Range.unbounded(np.arange(len(found), dtype=np.int64)))

    def around(self, level: float, margin: Any) -> tuple[Floats, Floats]:
        """The quantiles at a margin to either side of a level; infinite where there is none."""
        bounds = []
        for side in (-1, 1):
            levels = level + side * margin
            found = self.copy().quantiles(levels)
            usable = (levels > 0) & (levels < 1) & ~np.isnan(found)
            bounds.append(np.where(usable, found, side * np.inf))
        return bounds[0], bounds[1]


@jitable
def halves(store: Floats, weighted: bool) -> tuple[Floats, Floats]:
    """The store's room for values, and for weights."""
    capacity = (len(store) - _HEADER) // (1 + weighted)
    return store[_HEADER : _HEADER + capacity], store[_HEADER + capacity :]


@jitable
def _field(cell: Floats, field: int) -> Pair:
    return cell[field], cell[field + 1]


@jitable
def _add_field(cell: Floats, field: int, weight: Pair) -> None:
    cell[field], cell[field + 1] = plus(_field(cell, field), weight)


@cache
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, store: Floats, finite: bool) -> bool:
        low, high = cell[LOW], cell[HIGH]
        marks, rows = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
        split = split_up(row_function, y, p, w, low, high, marks)
        if split.alarm != 0 and not finite:
            return False
        _add_field(cell, TOTAL, split.total)
        _add_field(cell, BELOW, split.below)
        _add_field(cell, AT_LOW, split.at_low)
        if not high > low:
            return True
        _add_field(cell, AT_HIGH, split.at_high)
        if cell[OVERFLOWED]:
            return True

        values, weights = halves(store, weighted)
        slot, page_end = int(cell[SLOT]), int(cell[PAGE_END])
        if slot == page_end and all_marked(marks, len(y)):  # a page of its own, filled as vectors
            slot = fetch_add(np.int64(store.ctypes.data), len(y))
            cell[OVERFLOWED] = slot + len(y) > len(values)
            for i in range(0 if cell[OVERFLOWED] else len(y)):
                values[np.uint64(slot + i)] = row_function(y[i], p[i], 0.0)
                if weighted:
                    weights[np.uint64(slot + i)] = w[i]
            return True
        for k in range(list_marked(marks, len(y), rows)):
            if slot == page_end:
                slot = fetch_add(np.int64(store.ctypes.data), _PAGE)
                page_end = min(slot + _PAGE, len(values))
                if slot >= page_end:
                    cell[OVERFLOWED] = 1
                    return True
                for unused in range(page_end - slot):
                    values[np.uint64(slot + unused)] = np.nan
                    if weighted:
                        weights[np.uint64(slot + unused)] = 0
            row = rows[k]
            values[np.uint64(slot)] = row_function(y[row], p[row], 0.0)
            if weighted:
                weights[np.uint64(slot)] = w[row]
            slot += 1
        cell[SLOT], cell[PAGE_END] = slot, page_end
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    cell[OVERFLOWED] += other[OVERFLOWED]
    for field in range(TOTAL, AT_HIGH + 1, 2):
        add_sum(cell, other, field)


@jitable
def resolve(
    cell: Floats,
    values: Floats,
    weights: Floats,
    split_up: Callable[..., Weights],
    level: float,
) -> tuple[float, float]:
    """The two values whose midpoint is the quantile, each NaN if it lies outside the bracket.

    The values are those between its bounds, and perhaps some NaN. They are overwritten.
    """
    low, high, tolerance = cell[LOW], cell[HIGH], tie_width(level, cell[TOTAL])
    below, at_low, at_high = _field(cell, BELOW), _field(cell, AT_LOW), _field(cell, AT_HIGH)
    following = high if at_high[0] > 0 else np.nan
    if level == 1:
        values = values[: keep_between(values, weights, np.nan, np.nan)]
        last = extremes(values)[1] if len(values) else low if at_low[0] > 0 else np.nan
        last = np.nan if high < np.inf else high if at_high[0] > 0 else last
        return last, last

    excess = plus((-level * cell[TOTAL], 0.0), below)
    if reached(excess, below, tolerance):
        return np.nan, np.nan
    excess = plus(excess, at_low)
    if reached(excess, at_low, tolerance):
        lower, upper = low, least_above(values, low, following)
    else:
        size, excess = close_in(values, weights, split_up, excess, tolerance)
        values = values[:size]
        lower, upper, excess = select(values, weights, split_up, excess, tolerance, following)
        if np.isnan(lower):
            excess = plus(excess, at_high)
            lower = high if reached(excess, at_high, tolerance) else np.nan

    # A bracket that is open above has seen every value that could follow a tie.
    if excess[0] > tolerance or (np.isnan(upper) and high == np.inf):
        return float(lower), float(lower)
    return float(lower), float(upper)


@variants(False, True)
def _select(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @kernel(types.void(MATRIX, MATRIX, CELL))
    def select_each(cells: Floats, stores: Floats, levels: Floats) -> None:
        """Replace each level by its quantile, or by NaN."""
        for k in range(len(levels)):
            lower = upper = np.nan
            if not cells[k, OVERFLOWED]:
                values, weights = halves(stores[k], weighted)
                values = values[: bits_of(stores[k, 0])]
                lower, upper = resolve(cells[k], values, weights, split_up, levels[k])
            levels[k] = midpoint(lower, upper)

    return select_each
