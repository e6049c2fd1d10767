"""The Floyd-Rivest bracket: gather the values between two bounds, and only weigh the others.

A sample suggests bounds that hold the quantile and a few per cent of the values, and the quantile
is selected from those. A bracket knows when it has missed, so the sample affects only the time.

Values equal to either bound are weighed and not gathered, so ties cost no memory. Each writer
takes pages from one shared store, whose unused slots hold NaN with no weight. The order of the
store's contents varies from run to run; the quantile that is selected from them does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, fetch_add, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._quantiles.quickselect import (
    WeightSplit,
    compact_between,
    count,
    discard_far_values,
    extremes,
    least_above,
    quickselect,
    weigh,
)
from fastmetrics._quantiles.ranks import (
    Compensated,
    add_compensated,
    is_reached,
    midpoint,
    sampling_margin,
    tie_tolerance,
    weight_at,
)
from fastmetrics._quantiles.search import PartialResult, Range, not_found_error
from fastmetrics._statistics.arithmetic import Floats, Numbers, add_sum
from fastmetrics._statistics.marks import (
    PREFETCHED_LINES,
    ROOM,
    all_marked,
    list_candidates,
    list_marked,
    prefetch_next_block,
)
from fastmetrics._statistics.moments import Moments, compose_update
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    CELL,
    MATRIX,
    RowFunction,
    Statistic,
    merge_kernel,
    update_kernel,
    watch,
)

# The fields of a cell. SLOT is the writer's next free slot in the store, and PAGE_END the end of
# its page. The last four are weights, each a compensated sum of two fields.
LOW, HIGH, SLOT, PAGE_END, OVERFLOWED, TOTAL, _, BELOW, _, AT_LOW, _, AT_HIGH, _ = range(13)
_WIDTH = AT_HIGH + 2

_SELECTION_COST = 4  # selecting from values takes this many times as long as summing them

# A store holds an int64 count of the slots taken, then the values, then any weights.
_HEADER = 1
_PAGE = 256  # slots; taking them block by block, threads would contend for the count

_FEWEST_SCREENED = 256  # rows in a block
_RARE_TIES = 1 / 256  # a greater share of rows on the bounds is weighed faster as vectors


def sample_size(n_values: int) -> int:
    """Return how many values to sample, to balance the costs of sampling and of selecting."""
    return int(max(2048, n_values ** (2 / 3) / 4))


def store_width(capacity: int, writers: int, weighted: bool) -> int:
    """Return the number of floats in a store for `capacity` values and any weights.

    This includes the page that each writer may leave unfilled.
    """
    return _HEADER + (capacity + _PAGE * writers) * (1 + weighted)


def unbounded_fields(total_weight: float = 0.0) -> Floats:
    """Return the fields of a bracket whose bounds are infinite, so that all values are inside."""
    fields = np.zeros(_WIDTH)
    fields[LOW], fields[HIGH], fields[TOTAL] = -np.inf, np.inf, total_weight
    return fields


@dataclass(frozen=True, eq=False)
class Bracket(Statistic):
    """The statistic that gathers a row function's values between two bounds, and weighs the rest.

    Each bound is one float for all cells, or an array with one for each.
    """

    row_function: RowFunction
    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    weighted: bool = False
    store_width: int = 0

    width = _WIDTH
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

    def update_with(self, following: Statistic, omits: bool) -> Kernel | None:
        if not isinstance(following, Moments):
            return None
        return _update(self.row_function, False, following)

    def merge(self) -> Kernel:
        return _merge

    def reading(self, cells: Floats, stores: Floats) -> "FilledBracket":
        return FilledBracket(np.ascontiguousarray(cells), stores[0], self.weighted)


class FilledBracket(NamedTuple):
    """The weights and the gathered values that a pass has left in each output's bracket.

    Selecting a quantile overwrites the values, so select from a `copy` to keep them.
    """

    cells: Floats  # (outputs, fields)
    stores: Floats  # (outputs, store width)
    weighted: bool

    @classmethod
    def of_values(cls, values: Floats, weights: Floats) -> "FilledBracket":
        """Return an unbounded bracket that holds one cell's values. `weights` may be empty."""
        fields = unbounded_fields(weights.sum() if len(weights) else len(values))
        header = np.array([len(values)], np.int64).view(np.float64)
        return cls(fields[None], np.concatenate([header, values, weights])[None], len(weights) > 0)

    def in_order(self, rows: int) -> tuple[Floats, Floats | None]:
        """Return the gathered values, output after output, and their weights or None.

        One writer must have gathered every one of the `rows` rows.
        """
        values = self.stores[:, _HEADER : _HEADER + rows].flatten()
        if not self.weighted:
            return values, None
        return values, np.tile(split_store(self.stores[0], True)[1][:rows], len(self.stores))

    def copy(self) -> "FilledBracket":
        return self._replace(stores=self.stores.copy())

    def quantiles(self, levels: Numbers) -> Floats:
        """Return each output's quantile, or NaN where its bracket has missed or overflowed.

        `levels` is one level for all outputs, or an array with one for each.
        """
        results, select = np.empty(len(self.cells)), _selection_kernel(self.weighted).run
        results[:] = levels
        if (
            len(results) == 1
            or (tasks := threads.threads_for(_SELECTION_COST * self.stores.size)) == 1
        ):
            select(self.cells, self.stores, results)
        else:
            cuts = threads.even_slices(len(results), min(4 * tasks, len(results)))
            threads.run_tasks(
                lambda k: select(self.cells[cuts[k]], self.stores[cuts[k]], results[cuts[k]]),
                len(cuts),
            )
        return results

    def narrow(self, levels: Numbers) -> PartialResult:
        """Return the quantiles. If any output's bracket has missed, leave all to a further read."""
        quantiles = self.quantiles(levels)
        missed = np.isnan(quantiles)
        if not missed.any() or not self.cells[missed, TOTAL].any():
            return PartialResult(quantiles)
        if not np.isfinite(self.cells[:, TOTAL]).all():
            raise not_found_error()
        return PartialResult(quantiles, Range.unbounded(np.arange(len(quantiles), dtype=np.int64)))

    def likely_bounds(self, levels: Numbers, effective_size: Numbers) -> tuple[Floats, Floats]:
        """Return bounds that very probably hold the quantiles of the data that was sampled.

        This bracket holds the sample, and `effective_size` is the `effective_count` of its weights.
        A bound is infinite where the sample cannot give one.
        """
        with np.errstate(all="ignore"):
            margin = sampling_margin(levels, effective_size)
        bounds = []
        for side in (-1, 1):
            shifted = levels + side * margin
            quantiles = self.copy().quantiles(shifted)
            usable = (shifted > 0) & (shifted < 1) & ~np.isnan(quantiles)
            bounds.append(np.where(usable, quantiles, side * np.inf))
        return bounds[0], bounds[1]


@jitable
def split_store(store: Floats, weighted: bool) -> tuple[Floats, Floats]:
    """Return views of the part of a bracket's store for values, and of the part for weights."""
    capacity = (len(store) - _HEADER) // (1 + weighted)
    return store[_HEADER : _HEADER + capacity], store[_HEADER + capacity :]


@jitable
def _add_weight(cell: Floats, field: int, weight: Compensated) -> None:
    cell[field], cell[field + 1] = add_compensated(weight_at(cell, field), weight)


@jitable
def _is_worth_screening(cell: Floats, rows: int) -> bool:
    """Return whether a block's rounded values are likely to show that most rows are outside."""
    is_bounded = cell[LOW] <= cell[HIGH] and (cell[LOW] > -np.inf or cell[HIGH] < np.inf)
    has_few_ties = cell[AT_LOW] + cell[AT_HIGH] <= _RARE_TIES * cell[TOTAL]
    return bool(rows >= _FEWEST_SCREENED and is_bounded and has_few_ties and not cell[OVERFLOWED])


@jitable
def _take_page(cell: Floats, store: Floats, weighted: bool) -> tuple[int, int]:
    """Take an empty page from the store, and return its first slot and its end.

    If none is left, mark the cell as overflowed. The first slot is then not before the end.
    """
    values, weights = split_store(store, weighted)
    slot = fetch_add(np.int64(store.ctypes.data), _PAGE)
    page_end = min(slot + _PAGE, len(values))
    cell[OVERFLOWED] = slot >= page_end
    for unused in range(page_end - slot):
        values[np.uint64(slot + unused)] = np.nan
        if weighted:
            weights[np.uint64(slot + unused)] = 0
    return slot, page_end


@cache
def _update(row_function: RowFunction, weighted: bool, moments: Moments | None = None) -> Kernel:
    """Return the kernel that weighs a block of rows against a bracket, and gathers those inside.

    Unweighted rows are first *screened* by their values rounded to float32, which leaves a few per
    cent to compare exactly. With `moments`, whose fields follow the bracket's, the loop that rounds
    the values is the one that sums those moments. The kernel also serves a `BracketSet`.
    """
    split_weight, moments_width = weigh if weighted else count, moments.width if moments else 0

    @jitable
    def round_row(rounded: NDArray[np.float32], row: int, y: float, p: float) -> None:
        rounded[row] = row_function(y, p, 0.0)

    @jitable
    def round_rows(
        y: Floats, p: Floats, w: Floats, _: Floats, rounded: NDArray[np.float32], finite: bool
    ) -> bool:
        alarm = 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], 1.0, False)
            round_row(rounded, i, y[i], p[i])
        return alarm == 0 or finite

    first_loop = compose_update(moments.u, moments.v, visit=round_row) if moments else round_rows

    @jitable
    def gather(
        y: Floats, p: Floats, w: Floats, cell: Floats, store: Floats, rows: NDArray[np.uint16]
    ) -> None:
        """Gather the listed rows that are inside the bracket, and count any that are not."""
        low, high = cell[LOW], cell[HIGH]
        values, weights = split_store(store, weighted)
        slot, page_end = int(cell[SLOT]), int(cell[PAGE_END])
        for k in range(len(rows)):
            if len(y) == BLOCK_ROWS:
                prefetch_next_block(y, p, PREFETCHED_LINES + k % PREFETCHED_LINES)
            row = rows[k]
            value = row_function(y[row], p[row], 0.0)
            if not weighted and not (value > low) & (value < high):
                if value <= low or value == high:
                    cell[BELOW if value < low else AT_LOW if value == low else AT_HIGH] += 1
                continue
            if slot >= page_end:
                slot, page_end = _take_page(cell, store, weighted)
                if slot >= page_end:
                    continue
            values[np.uint64(slot)] = value
            if weighted:
                weights[np.uint64(slot)] = w[row]
            slot += 1
        cell[SLOT], cell[PAGE_END] = slot, page_end

    @jitable
    def add_block(
        y: Floats,
        p: Floats,
        w: Floats,
        cell: Floats,
        store: Floats,
        rounded: NDArray[np.float32],
        finite: bool,
    ) -> bool:
        """Add a block to one bracket, as an `UPDATE` does. `rounded` may be empty."""
        low, high = cell[LOW], cell[HIGH]
        marks, rows = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
        if len(rounded) and _is_worth_screening(cell, len(y)):
            candidates, below = list_candidates(y, p, rounded, low, high, rows)
            if 2 * candidates < len(y):
                _add_weight(cell, TOTAL, (float(len(y)), 0.0))
                _add_weight(cell, BELOW, (float(below), 0.0))
                gather(y, p, w, cell, store, rows[:candidates])
                return True

        split = split_weight(row_function, y, p, w, low, high, marks)
        if split.alarm != 0 and not finite:
            return False
        _add_weight(cell, TOTAL, split.total)
        _add_weight(cell, BELOW, split.below)
        _add_weight(cell, AT_LOW, split.at_low)
        if not high > low:
            return True
        _add_weight(cell, AT_HIGH, split.at_high)
        if cell[OVERFLOWED]:
            return True

        # A block that lies wholly inside gets a page of its own size, which is filled as vectors.
        if cell[SLOT] == cell[PAGE_END] and all_marked(marks, len(y)):
            values, weights = split_store(store, weighted)
            slot = fetch_add(np.int64(store.ctypes.data), len(y))
            cell[OVERFLOWED] = slot + len(y) > len(values)
            for i in range(0 if cell[OVERFLOWED] else len(y)):
                values[np.uint64(slot + i)] = row_function(y[i], p[i], 0.0)
                if weighted:
                    weights[np.uint64(slot + i)] = w[i]
        else:
            gather(y, p, w, cell, store, rows[: list_marked(marks, len(y), rows)])
        return True

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, store: Floats, finite: bool) -> bool:
        end, rounded = len(cell) - moments_width, stack_array(ROOM, np.float32)
        rounds, width = moments_width > 0, len(store) // (end // _WIDTH)
        for first in range(0, end, _WIDTH):
            rounds |= not weighted and _is_worth_screening(cell[first:], len(y))
        if rounds and not first_loop(y, p, w, cell[end:], rounded, finite):
            return False
        for k in range(end // _WIDTH):
            fields, part = cell[k * _WIDTH :], store[k * width : (k + 1) * width]
            if not add_block(y, p, w, fields, part, rounded[: rounds * ROOM], finite or rounds):
                return False
            finite = True
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    """Add the weights of another bracket with the same bounds. The two share their store."""
    for first in range(0, len(cell), _WIDTH):  # a `BracketSet` has several
        cell[first + OVERFLOWED] += other[first + OVERFLOWED]
        for field in range(TOTAL, AT_HIGH + 1, 2):
            add_sum(cell, other, first + field)


@jitable
def select_in_bracket(
    cell: Floats,
    values: Floats,
    weights: Floats,
    split_weight: Callable[..., WeightSplit],
    level: float,
) -> tuple[float, float]:
    """Return the two values whose midpoint is the quantile, each NaN if the bracket missed it.

    `cell` has the bracket's fields. `values` are those between its bounds, perhaps with some NaN;
    they and their `weights` are overwritten.
    """
    low, high, tolerance = cell[LOW], cell[HIGH], tie_tolerance(level, cell[TOTAL])
    below, at_low, at_high = (
        weight_at(cell, BELOW),
        weight_at(cell, AT_LOW),
        weight_at(cell, AT_HIGH),
    )
    following = high if at_high[0] > 0 else np.nan
    if level == 1:
        values = values[: compact_between(values, weights, np.nan, np.nan)]
        last = extremes(values)[1] if len(values) else low if at_low[0] > 0 else np.nan
        last = np.nan if high < np.inf else high if at_high[0] > 0 else last
        return last, last

    excess = add_compensated((-level * cell[TOTAL], 0.0), below)
    if is_reached(excess, below, tolerance):
        return np.nan, np.nan
    excess = add_compensated(excess, at_low)
    if is_reached(excess, at_low, tolerance):
        lower, upper = low, least_above(values, low, following)
    else:
        size, excess = discard_far_values(values, weights, split_weight, low, excess, tolerance)
        values = values[:size]
        lower, upper, excess = quickselect(
            values, weights, split_weight, excess, tolerance, following
        )
        if np.isnan(lower):
            excess = add_compensated(excess, at_high)
            lower = high if is_reached(excess, at_high, tolerance) else np.nan

    # A bracket that is open above has seen every value that could follow a tie.
    if excess[0] > tolerance or (np.isnan(upper) and high == np.inf):
        return float(lower), float(lower)
    return float(lower), float(upper)


@variants(False, True)
def _selection_kernel(weighted: bool) -> Kernel:
    """Return the kernel that selects a quantile from each output's filled bracket."""
    split_weight = weigh if weighted else count

    @kernel(types.void(MATRIX, MATRIX, CELL))
    def select_outputs(cells: Floats, stores: Floats, levels: Floats) -> None:
        """Replace each output's level by its quantile, or by NaN if its bracket failed."""
        for k in range(len(levels)):
            lower = upper = np.nan
            if not cells[k, OVERFLOWED]:
                values, weights = split_store(stores[k], weighted)
                values = values[: bits_of(stores[k, 0])]
                lower, upper = select_in_bracket(cells[k], values, weights, split_weight, levels[k])
            levels[k] = midpoint(lower, upper)

    return select_outputs
