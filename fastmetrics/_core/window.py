"""A window on a term's values: weigh what lies outside it, and gather what lies inside.

Values equal to either edge are weighed and not gathered, so ties cost no memory.
Threads reserve room in one shared store. The order of its contents varies from run to
run; the quantile that is selected from them does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import types

from fastmetrics._core.arithmetic import Floats, add_sum
from fastmetrics._core.ranks import TIE, Pair, Weights, count, midpoint, plus, reached, weigh
from fastmetrics._core.selection import least_above, select
from fastmetrics._core.statistic import (
    BLOCK,
    BLOCK_ROWS,
    CELL,
    Reading,
    Statistic,
    Term,
    absorb_kernel,
    merge_kernel,
)
from fastmetrics._jit.intrinsics import bits_of, fetch_add, pack_flags, stack_bytes, trailing_zeros
from fastmetrics._jit.kernel import Kernel, array, jitable, kernel

LOW, HIGH, TOTAL, _, BELOW, _, AT_LOW, _, AT_HIGH, _ = range(10)

# A store holds an int64 count on a cache line of its own, then values, then weights.
_HEADER = 8
_WORD = 64


@dataclass(frozen=True, eq=False)
class Window(Statistic):
    """A window for each output, with room to gather `capacity` values."""

    term: Term
    low: Floats | float
    high: Floats | float
    capacity: int
    weighted: bool

    width = AT_HIGH + 2
    cost = 2

    @property
    def store_width(self) -> int:
        return _HEADER + self.capacity * (1 + self.weighted)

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
        marks = stack_bytes(BLOCK_ROWS)
        split = split_up(term, y, p, w, low, high, marks)
        if split.alarm != 0 and not finite:
            return False
        _add_field(cell, TOTAL, split.total)
        _add_field(cell, BELOW, split.below)
        _add_field(cell, AT_LOW, split.at_low)
        if high > low:
            _add_field(cell, AT_HIGH, split.at_high)
        if split.between == 0:
            return True

        values, weights = _room(store, weighted)
        slot = fetch_add(np.int64(store.ctypes.data), split.between)
        if slot + split.between > len(values):
            return True
        for row in range(len(y), BLOCK_ROWS):
            marks[row] = 0
        # Few rows are marked, so they are found a word of marks at a time.
        for first in range(0, len(y), _WORD):
            word = pack_flags(np.int64(marks.ctypes.data) + first)
            while word:
                marked = np.uint64(first + trailing_zeros(word))
                word &= word - 1
                values[slot] = term(y[marked], p[marked], 0.0)
                if weighted:
                    weights[slot] = w[marked]
                slot += 1
        return True

    return absorb


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    for field in range(TOTAL, AT_HIGH + 1, 2):
        add_sum(cell, other, field)


@jitable
def _quantile(
    cell: Floats, store: Floats, weighted: bool, split_up: Callable[..., Weights], level: float
) -> float:
    values, weights = _room(store, weighted)
    gathered = bits_of(store[0])
    if gathered > len(values):
        return np.nan
    values = values[:gathered]
    low, high, tolerance = cell[LOW], cell[HIGH], TIE * cell[TOTAL]
    below, at_low, at_high = _field(cell, BELOW), _field(cell, AT_LOW), _field(cell, AT_HIGH)
    following = high if at_high[0] > 0 else np.nan

    excess = plus((-level * cell[TOTAL], 0.0), below)
    if reached(excess, below, tolerance):
        return np.nan
    excess = plus(excess, at_low)
    if reached(excess, at_low, tolerance):
        lower, upper = low, least_above(values, low, following)
    else:
        lower, upper, excess = select(values, weights, split_up, excess, tolerance, following)
        if np.isnan(lower):
            excess = plus(excess, at_high)
            lower = high if reached(excess, at_high, tolerance) else np.nan

    # A window that is open above has seen every value that could follow a tie.
    if excess[0] > tolerance or (np.isnan(upper) and high == np.inf):
        return float(lower)
    return midpoint(lower, upper)


@cache
def _resolve(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count
    table = array(types.float64, 2)

    @kernel(types.void(table, table, BLOCK, CELL))
    def resolve(cells: Floats, stores: Floats, levels: Floats, found: Floats) -> None:
        for k in range(len(found)):
            found[k] = _quantile(cells[k], stores[k], weighted, split_up, levels[k])

    return resolve
