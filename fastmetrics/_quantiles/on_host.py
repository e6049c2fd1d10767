"""Searching the values that a stream has kept.

A small cell's values are copied and selected from at once. A large one is left to a further read,
through the bracket that a sample suggests; so is every cell of a sketch, through the bin that holds
its quantile. Such a read puts the values through a `RangeFilter`, which runs a statistic over them.
"""

import threading
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import program
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._quantiles import bracket
from fastmetrics._quantiles.bracket import (
    HIGH,
    PAGE_END,
    SLOT,
    TOTAL,
    Bracket,
    Gathered,
    resolve,
    sample_size,
)
from fastmetrics._quantiles.buffer import Budget, QuantileBuffer
from fastmetrics._quantiles.ranks import effective_count, midpoint, sampling_margin
from fastmetrics._quantiles.runs import (
    LENGTH,
    LONGEST,
    VALUES,
    WEIGHTS,
    Index,
    Runs,
    concatenate,
    entry,
    without_empty,
)
from fastmetrics._quantiles.search import (
    MANTISSA_BITS,
    PartialResult,
    Quantile,
    Range,
    RefinementRequest,
)
from fastmetrics._quantiles.sketch import bin_tops
from fastmetrics._quantiles.weighing import count, weigh
from fastmetrics._statistics import sums
from fastmetrics._statistics.arithmetic import Floats, Integers, Numbers
from fastmetrics._statistics.statistic import (
    BLOCK,
    BLOCK_ROWS,
    CELL,
    INDEX,
    MATRIX,
    UPDATE,
    Layout,
    Statistic,
    as_it_is,
)
from fastmetrics._statistics.sums import Sum

_LARGE_CELL = 2**19  # beyond this a copy leaves the cache, and a bracket is quicker
_ONES = np.ones(BLOCK_ROWS)
_update = caller(UPDATE)


class OnHost(NamedTuple):
    """All the values of so many cells, or a sketch of them. It is `Searchable`."""

    kept: QuantileBuffer
    n_cells: int

    def first(self, aggregate: Quantile) -> PartialResult:
        if self.kept.is_coarse:
            return _narrow_sketch(self.kept, self.n_cells, None, aggregate.levels())
        index = Index(self.kept.batches, self.n_cells)
        large = np.flatnonzero(index.sizes > _LARGE_CELL)
        found = _select(index, None, aggregate.levels(), skip=large)[0]
        if not len(large):
            return PartialResult(found)
        levels = np.broadcast_to(aggregate.levels(large), len(large)).tolist()
        low, high = np.array(list(map(partial(_guess, index), large.tolist(), levels))).T
        return PartialResult(found, Range(large, low, high))

    def further(self, request: RefinementRequest) -> PartialResult:
        # The values may fill their own budget. A quarter more holds any ordinary bracket.
        whole = Budget.of_memory()
        budget = whole._replace(nbytes=max(whole.nbytes, self.kept.nbytes)).shared(4)
        return request.partial_result(RangeFilter(request.target, budget).take(self))


class RangeFilter:
    """A bracket or a sum, and what it has made of the values that it has taken.

    What a bracket gathers is held to any `budget`. With `pools`, its ties are pooled as they come.
    """

    def __init__(self, target: Range | Sum, budget: Budget | None, pools: bool = False) -> None:
        self._range, self._budget, self._pools = None, budget, pools
        self._statistic: Statistic
        if isinstance(target, Range):
            self._range, self._statistic = target, Bracket(as_it_is, target.low, target.high)
            n_cells, self._totals = len(target.cells), slice(SLOT, None)
        else:
            self._statistic = target
            n_cells, self._totals = len(target.baselines or b"") // 8, slice(sums.PARAMETER)
        self._layout = Layout([self._statistic])
        self.cells, self.inside = self._layout.identity(n_cells), QuantileBuffer()

    def take(self, values: OnHost) -> Self:
        """The values stand for both y_true and y_pred."""
        index = Index(values.kept.batches, values.n_cells, self._range and self._range.cells)
        update, weighted = self._statistic.update(index.weighted).address, index.weighted
        parts: dict[int, tuple[Integers, Floats]] = {}
        waiting: list[Runs] = []
        lock = threading.Lock()

        def work(first: int, end: int) -> None:
            owners, size = index.owners[first:end], int(index.edges[end] - index.edges[first])
            places = owners[np.concatenate(([True], owners[1:] != owners[:-1]))]
            parts[first] = places, (cells := self.cells[places])
            cells[:, self._totals] = 0
            store = np.empty(bracket.store_width(size, 0, weighted) if self._range else 0)
            _update_runs.run(update, index.table[first:end], owners, _ONES, cells, store)
            if self._range:
                hand_in([_gathered(places, cells, store, weighted)], LONGEST)

        def hand_in(more: list[Runs], least: int) -> None:
            """Once there are so many values. All the tasks' together might outgrow the budget."""
            with lock:
                waiting.extend(more)
                if sum([len(runs.values) for runs in waiting]) < least:
                    return
                more, waiting[:] = waiting[:], []
            new = QuantileBuffer().plus([concatenate(more)])
            if self._pools or self.inside.is_coarse:
                new = min(new, new.pooled(self.inside.shift), key=lambda each: each.nbytes)
            with lock:
                self._add(new)

        threads.each_run(work, index.edges, LONGEST)
        hand_in([], 1)
        if parts:
            places, cells = map(np.concatenate, zip(*map(parts.pop, sorted(parts)), strict=True))
            program.merge_into(self._layout, self.cells[:, None], places, cells[:, None])
        return self

    def merge(self, other: "RangeFilter") -> None:
        self.cells = program.merged(self._layout, self.cells[None], other.cells[None])[0]
        self._add(other.inside)

    def _add(self, more: QuantileBuffer) -> None:
        self.inside = self.inside.joined(more)
        if self._range and self._budget:
            self.inside = self.inside.fitted(self._budget, len(self.cells), self._range.open_bits)

    def narrow(self, level: Numbers) -> PartialResult:
        if self.inside.is_coarse:
            return _narrow_sketch(self.inside, len(self.cells), self.cells, level)
        found = _select(Index(self.inside.batches, len(self.cells)), self.cells, level)[0]
        missed = np.flatnonzero(_missed(found, self.cells))
        return PartialResult(found, Range.unbounded(missed) if len(missed) else None)


@kernel(types.void(types.int64, TABLE, INDEX, BLOCK, MATRIX, CELL))
def _update_runs(
    update: int, table: Table, owners: Integers, ones: Floats, cells: Floats, store: Floats
) -> None:
    """With a store the cells are brackets. Each is given the rest of it as its one page."""
    unweighted, place, slot = np.int64(ones.ctypes.data), 0, 0.0
    for line in range(len(table)):
        place += line > 0 and owners[line] != owners[line - 1]
        run, cell = table[line], cells[place]
        if len(store):
            cell[SLOT], cell[PAGE_END] = slot, len(store)
        for first in range(0, run[LENGTH], BLOCK_ROWS):
            size = min(BLOCK_ROWS, run[LENGTH] - first)
            y = floats_at(run[VALUES] + 8 * first, size)
            w = floats_at(run[WEIGHTS] + 8 * first if run[WEIGHTS] else unweighted, size)
            _update(update, (y, y, w, cell, store, True))
        slot = cell[SLOT] if len(store) else 0.0


def _gathered(places: Integers, cells: Floats, store: Floats, weighted: bool) -> Runs:
    (values, weights), lengths = bracket.halves(store, weighted), cells[:, SLOT].astype(np.int64)
    end = int(lengths[-1])
    lengths[1:] -= lengths[:-1].copy()
    own = values[:end].copy(), weights[:end].copy() if weighted else None
    return without_empty(places, lengths, *own)


def _missed(found: Floats, brackets: Floats) -> Any:
    """A cell with no weight, or with more than float64 holds, has no quantile to miss."""
    return np.isnan(found) & (brackets[:, TOTAL] > 0) & (brackets[:, TOTAL] < np.inf)


def _narrow_sketch(
    sketch: QuantileBuffer, n_cells: int, brackets: Floats | None, level: Numbers
) -> PartialResult:
    open_bits = sketch.shift
    index = Index(sketch.pooled(sketch.shift).batches, n_cells)
    found, low, upper = _select(index, brackets, level)
    # Only a bracket that is open above can tell that nothing follows the last value.
    is_last = upper == _select(index, brackets, 1.0)[0]
    high = np.where(is_last, np.inf, bin_tops(upper, sketch.shift))
    if brackets is not None:
        high, missed = np.minimum(high, brackets[:, HIGH]), _missed(low, brackets)
        if missed.any():
            low[missed], high[missed], open_bits = -np.inf, np.inf, MANTISSA_BITS
    rest = np.flatnonzero(low == low)
    return PartialResult(
        found, Range(rest, low[rest], high[rest], open_bits) if len(rest) else None
    )


def _guess(index: Index, cell: int, level: float) -> tuple[float, float]:
    """Bounds that very probably hold a cell's quantile."""
    values, weights = index.sample(cell, sample_size(int(index.sizes[cell])))
    with np.errstate(all="ignore"):
        margin = sampling_margin(level, effective_count(weights))
        sample = Gathered.of(values, weights if index.weighted else weights[:0])
    low, high = sample.around(level, margin)
    return low[0], high[0]


@variants(False, True)
def _selector(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @kernel(types.void(TABLE, INDEX, INDEX, MATRIX, CELL, CELL, CELL, MATRIX, CELL))
    def select_each(
        table: Table,
        lines: Integers,
        sizes: Integers,
        brackets: Floats,
        levels: Floats,
        values: Floats,
        weights: Floats,
        found: Floats,
        unbounded: Floats,
    ) -> None:
        for cell in range(len(sizes)):
            own, size = values[: sizes[cell]], np.uint64(0)
            for line in range(lines[cell], lines[cell + 1] if len(own) else 0):
                for i in range(table[line, LENGTH]):
                    own[size], weight = entry(table[line], i)
                    if weighted:
                        weights[size] = weight
                    size += np.uint64(1)
            unbounded[TOTAL] = len(own)
            if weighted and not len(brackets):
                coarse, fine = weigh(as_it_is, own, own, weights, 0.0, 0.0, None).total
                unbounded[TOTAL] = coarse + fine
            fields = brackets[cell] if len(brackets) else unbounded
            lower, upper = resolve(fields, own, weights, split_up, levels[cell])
            found[cell, 0], found[cell, 1], found[cell, 2] = midpoint(lower, upper), lower, upper

    return select_each


def _select(index: Index, brackets: Floats | None, level: Numbers, skip: Any = None) -> Floats:
    """Each cell's quantile, and the two values that it is the midpoint of; or NaN."""
    sizes, run = index.sizes, _selector(index.weighted).run
    if skip is not None and len(skip):
        sizes = sizes.copy()
        sizes[skip] = 0
    found, levels = np.empty((len(sizes), 3)), np.full(len(sizes), level, np.float64)

    def work(first: int, end: int) -> None:
        own, size = slice(first, end), int(sizes[first:end].max())
        fields = np.empty((0, 0)) if brackets is None else brackets[own]
        room = np.empty(size), np.empty(size * index.weighted), found[own], bracket.unbounded()
        run(index.table, index.lines[first:], sizes[own], fields, levels[own], *room)

    threads.each_run(work, np.append(0, (sizes + 1).cumsum()))
    return np.ascontiguousarray(found.T)
