"""A window on a term's values: weigh what lies outside it, and gather what lies inside.

Values equal to either edge are weighed and not gathered, so ties cost no memory.
Each segment takes pages from one shared store, where unused slots hold NaN of no weight. The
order of its contents varies from run to run; the quantile that is selected from them does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastmetrics._core.arithmetic import Floats, add_sum
from fastmetrics._core.marks import ROOM, list_marked
from fastmetrics._core.ranks import Pair, midpoint, plus, reached, tie_width
from fastmetrics._core.selection import close_in, least_above, select
from fastmetrics._core.statistic import (
    BLOCK,
    CELL,
    SEGMENT_ROWS,
    Reading,
    Statistic,
    Term,
    absorb_kernel,
    merge_kernel,
)
from fastmetrics._core.weighing import Weights, count, weigh
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, fetch_add, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants

LOW, HIGH, SLOT, PAGE_END, OVERFLOWED, TOTAL, _, BELOW, _, AT_LOW, _, AT_HIGH, _ = range(13)

# A store holds an int64 count of slots taken, then values, then weights.
_HEADER = 1
_PAGE = 256  # taking slots block by block, threads would fight over the count


@dataclass(frozen=True, eq=False)
class Window(Statistic):
    """A window for each output, with room to gather `capacity` values out of `rows`."""

    term: Term
    low: Floats | float
    high: Floats | float
    capacity: int
    rows: int
    weighted: bool

    width = AT_HIGH + 2
    cost = 2

    @property
    def store_width(self) -> int:
        unused = _PAGE * (1 + self.rows // SEGMENT_ROWS) if self.rows > SEGMENT_ROWS else 0
        return _HEADER + (self.capacity + unused) * (1 + self.weighted)

    def start(self, cells: Floats) -> None:
        cells[:, LOW], cells[:, HIGH] = self.low, self.high

    def start_stores(self, stores: Floats) -> None:
        stores[..., 0] = 0

    def absorb(self, weighted: bool) -> Kernel:
        return _absorb(self.term, weighted)

    def merge(self) -> Kernel:
        return _merge

    def quantiles(self, reading: Reading, levels: Floats) -> Floats:
        """Each output's quantile; NaN where the window missed it or overflowed.

        This uses up the gathered values.
        """
        found = np.empty(len(levels))
        cells = np.ascontiguousarray(reading.cells)
        _resolve(self.weighted).run(cells, reading.stores[0], levels, found)
        return found


def total_weight(reading: Reading) -> Floats:
    return reading.cells[:, TOTAL]


@jitable
def _room(store: Floats, weighted: bool) -> tuple[Floats, Floats]:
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
def _absorb(term: Term, weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @absorb_kernel
    def absorb(y: Floats, p: Floats, w: Floats, cell: Floats, store: Floats, finite: bool) -> bool:
        low, high = cell[LOW], cell[HIGH]
        marks, rows = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
        split = split_up(term, y, p, w, low, high, marks)
        if split.alarm != 0 and not finite:
            return False
        _add_field(cell, TOTAL, split.total)
        _add_field(cell, BELOW, split.below)
        _add_field(cell, AT_LOW, split.at_low)
        if high > low:
            _add_field(cell, AT_HIGH, split.at_high)
        if cell[OVERFLOWED]:
            return True

        values, weights = _room(store, weighted)
        slot, page_end = int(cell[SLOT]), int(cell[PAGE_END])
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
            values[np.uint64(slot)] = term(y[row], p[row], 0.0)
            if weighted:
                weights[np.uint64(slot)] = w[row]
            slot += 1
        cell[SLOT], cell[PAGE_END] = slot, page_end
        return True

    return absorb


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    cell[OVERFLOWED] += other[OVERFLOWED]
    for field in range(TOTAL, AT_HIGH + 1, 2):
        add_sum(cell, other, field)


@jitable
def _quantile(
    cell: Floats, store: Floats, weighted: bool, split_up: Callable[..., Weights], level: float
) -> float:
    if cell[OVERFLOWED]:
        return np.nan
    values, weights = _room(store, weighted)
    values = values[: bits_of(store[0])]
    low, high, tolerance = cell[LOW], cell[HIGH], tie_width(level, cell[TOTAL])
    below, at_low, at_high = _field(cell, BELOW), _field(cell, AT_LOW), _field(cell, AT_HIGH)
    following = high if at_high[0] > 0 else np.nan

    excess = plus((-level * cell[TOTAL], 0.0), below)
    if reached(excess, below, tolerance):
        return np.nan
    excess = plus(excess, at_low)
    if reached(excess, at_low, tolerance):
        lower, upper = low, least_above(values, low, following)
    else:
        size, excess = close_in(values, weights, split_up, (low, high), excess, tolerance)
        values = values[:size]
        lower, upper, excess = select(values, weights, split_up, excess, tolerance, following)
        if np.isnan(lower):
            excess = plus(excess, at_high)
            lower = high if reached(excess, at_high, tolerance) else np.nan

    # A window that is open above has seen every value that could follow a tie.
    if excess[0] > tolerance or (np.isnan(upper) and high == np.inf):
        return float(lower)
    return midpoint(lower, upper)


@variants(False, True)
def _resolve(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count
    table = types.Array(types.float64, 2)

    @kernel(types.void(table, table, BLOCK, CELL))
    def resolve(cells: Floats, stores: Floats, levels: Floats, found: Floats) -> None:
        for k in range(len(found)):
            found[k] = _quantile(cells[k], stores[k], weighted, split_up, levels[k])

    return resolve
