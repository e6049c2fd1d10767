"""Searching the values that a stream has kept.

A small cell's values are copied and selected from at once. A large one is left to a further read,
through the bracket that a sample suggests; so is every cell of a sketch, through the bin that holds
its quantile. Such a read runs the same statistics as a pass over arrays does, but over runs.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.cpu import program
from fastmetrics._backends.cpu.blocks import TABLE, Table
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._quantiles import bracket
from fastmetrics._quantiles.bracket import HIGH, TOTAL, Bracket, Gathered, resolve, sample_size
from fastmetrics._quantiles.kept import Budget, Kept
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
from fastmetrics._quantiles.search import MANTISSA_BITS, Finding, Probe, Quantile, Range
from fastmetrics._quantiles.sketch import bin_tops
from fastmetrics._quantiles.weighing import count, weigh
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import (
    ABSORB,
    BLOCK,
    BLOCK_ROWS,
    CELL,
    INDEX,
    MATRIX,
    Layout,
    as_it_is,
)
from fastmetrics._statistics.sums import Sum

_LARGE_CELL = 2**19
_ONES = np.ones(BLOCK_ROWS)
_absorb = caller(ABSORB)


class Held(NamedTuple):
    """All the values of so many cells, or a sketch of them."""

    values: Kept
    cells: int

    @property
    def is_whole(self) -> bool:
        """Whether further reads can do without the rows."""
        return not self.values.shift

    def first(self, need: Quantile) -> Finding:
        if not self.is_whole:
            return _narrow_sketch(self.values, self.cells, None, need.level)
        index = Index(self.values.batches, self.cells)
        large = np.flatnonzero(index.sizes > _LARGE_CELL)
        found = _select(index, None, need.level, skip=large)[0]
        return Finding(
            found, Range(large, *guess(index, large, need.level)) if len(large) else None
        )

    def further(self, probe: Probe) -> Finding:
        sifted, whole = self.sift(probe), Budget.of_memory()
        budget = whole._replace(nbytes=max(whole.nbytes, self.values.nbytes)).shared(4)
        return probe.finding(sifted.within(budget, probe))

    def sift(self, probe: Probe) -> "Sifted":
        if not (within := probe.within):
            return sift(cast(Sum, probe.baseline), Index(self.values.batches, self.cells))
        index = Index(self.values.batches, self.cells, within.cells)
        return sift(Bracket(as_it_is, within.low, within.high), index)


class Sifted(NamedTuple):
    """What a statistic made of kept values: its cells, and any values that it gathered."""

    statistic: Bracket | Sum
    cells: Floats  # (cells, fields)
    inside: Kept

    def joined(self, other: "Sifted") -> "Sifted":
        cells = program.merged(Layout([self.statistic]), self.cells[None], other.cells[None])
        return Sifted(self.statistic, cells[0], self.inside.joined(other.inside))

    def within(self, budget: Budget, probe: Probe) -> "Sifted":
        if not probe.within:
            return self
        return self._replace(inside=self.inside.within(budget, len(self.cells), probe.within.shift))

    def narrow(self, level: float) -> Finding:
        if self.inside.shift:
            return _narrow_sketch(self.inside, len(self.cells), self.cells, level)
        found = _select(Index(self.inside.batches, len(self.cells)), self.cells, level)[0]
        missed = np.flatnonzero(_missed(found, self.cells))
        return Finding(found, Range.unbounded(missed) if len(missed) else None)


def _missed(found: Floats, brackets: Floats) -> Any:
    """A cell with no weight, or with more than float64 holds, has no quantile to miss."""
    return np.isnan(found) & (brackets[:, TOTAL] > 0) & (brackets[:, TOTAL] < np.inf)


def _narrow_sketch(values: Kept, cells: int, brackets: Floats | None, level: float) -> Finding:
    shift = values.shift
    found, low, high = _select(Index(values.pooled(shift).batches, cells), brackets, level)
    high = np.full(cells, np.inf) if level == 1 else bin_tops(high, shift)
    if brackets is not None:
        high, missed = np.minimum(high, brackets[:, HIGH]), _missed(low, brackets)
        if missed.any():
            low[missed], high[missed], shift = -np.inf, np.inf, MANTISSA_BITS
    rest = np.flatnonzero(low == low)
    return Finding(found, Range(rest, low[rest], high[rest], shift) if len(rest) else None)


def guess(
    index: Index, cells: Integers, level: float, margin: float = 0.0, brackets: Floats | None = None
) -> tuple[Floats, Floats]:
    """From a sample of each cell, bounds at a margin of level; by default, just wide enough.

    With `brackets`, the index has only the values between their bounds.
    """
    bounds = np.empty((2, len(cells)))
    for place, cell in enumerate(cells.tolist()):
        size = sample_size(int(index.sizes[cell]))
        values, weights = index.sample(cell, size)
        fields = _unbounded()[0] if brackets is None else brackets[cell].copy()
        with np.errstate(all="ignore"):
            fields[TOTAL:] *= size / index.sizes[cell]
            fields[TOTAL] = fields[TOTAL] or weights.sum()
            own = margin or sampling_margin(level, effective_count(weights))
        sample = Gathered.of(fields, values, weights[: size * index.weighted])
        bounds[:, place] = np.ravel(sample.around(level, own))
    return bounds[0], bounds[1]


def _unbounded() -> Floats:
    fields = np.zeros((1, bracket.WIDTH))
    fields[0, bracket.LOW], fields[0, HIGH] = -np.inf, np.inf
    return fields


@variants(False, True)
def _selector(weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @kernel(types.void(TABLE, INDEX, INDEX, MATRIX, types.float64, CELL, CELL, MATRIX, CELL))
    def select_each(
        table: Table,
        lines: Integers,
        sizes: Integers,
        brackets: Floats,
        level: float,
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
            lower, upper = resolve(fields, own, weights, split_up, level, False)
            found[cell, 0], found[cell, 1], found[cell, 2] = midpoint(lower, upper), lower, upper

    return select_each


def _select(index: Index, brackets: Floats | None, level: float, skip: Any = None) -> Floats:
    """Each cell's quantile, and the two values that it is the midpoint of; or NaN."""
    sizes, run = index.sizes, _selector(index.weighted).run
    if skip is not None and len(skip):
        sizes = sizes.copy()
        sizes[skip] = 0
    found = np.empty((len(sizes), 3))

    def work(first: int, end: int) -> None:
        own, size = slice(first, end), int(sizes[first:end].max())
        fields = np.empty((0, 0)) if brackets is None else brackets[own]
        room = np.empty(size), np.empty(size * index.weighted), found[own], _unbounded()[0]
        run(index.table, index.lines[first:], sizes[own], fields, level, *room)

    threads.each_run(work, np.append(0, (sizes + 1).cumsum()))
    return np.ascontiguousarray(found.T)


@kernel(types.void(types.int64, TABLE, INDEX, BLOCK, MATRIX, CELL))
def _absorb_runs(
    absorb: int, table: Table, owners: Integers, ones: Floats, cells: Floats, store: Floats
) -> None:
    unweighted = np.int64(ones.ctypes.data)
    for line in range(len(table)):
        run, cell = table[line], cells[owners[line] - owners[0]]
        for first in range(0, run[LENGTH], BLOCK_ROWS):
            size = min(BLOCK_ROWS, run[LENGTH] - first)
            y = floats_at(run[VALUES] + 8 * first, size)
            w = floats_at(run[WEIGHTS] + 8 * first if run[WEIGHTS] else unweighted, size)
            _absorb(absorb, (y, y, w, cell, store, True))


def sift(statistic: Bracket | Sum, index: Index) -> Sifted:
    """Run a statistic over each cell's values, which stand for both y_true and y_pred."""
    layout, weighted = Layout([statistic]), index.weighted
    cells, absorb = layout.identity(len(index.sizes)), statistic.absorb(weighted).address
    gathers = isinstance(statistic, Bracket)
    parts: dict[int, tuple[Integers, Floats, Runs | None]] = {}

    def work(first: int, end: int) -> None:
        places = np.arange(index.owners[first], index.owners[end - 1] + 1, dtype=np.int64)
        own, size, inside = cells[places], int(index.edges[end] - index.edges[first]), None
        store = np.empty(bracket.store_width(size, len(own), weighted) if gathers else 1)
        store[0] = 0
        _absorb_runs.run(absorb, index.table[first:end], index.owners[first:], _ONES, own, store)
        if gathers:
            lengths, values, weights = bracket.unpacked(own, store, weighted)
            inside = without_empty(places, lengths, values, weights if weighted else None)
        parts[first] = places, own, inside

    threads.each_run(work, index.edges, LONGEST)
    if not parts:
        return Sifted(statistic, cells, Kept())
    places, own, inside = zip(*(parts[first] for first in sorted(parts)), strict=True)
    program.merge_into(layout, cells[:, None], np.concatenate(places), np.concatenate(own)[:, None])
    return Sifted(statistic, cells, Kept().plus([concatenate(inside)] if gathers else []))
