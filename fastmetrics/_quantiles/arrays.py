"""Quantiles of rows in memory, from statistics that join the pass over them.

The first pass has a bracket that a sample suggests. If that misses or overflows, histograms narrow
the range, in at most seven passes, until a bracket can finish.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._cpu import scan
from fastmetrics._cpu.shortcut import update_short
from fastmetrics._quantiles.bracket import Bracket, Gathered, sample_size, store_width
from fastmetrics._quantiles.radix import STORE_WIDTH, Histogram
from fastmetrics._quantiles.ranks import SIGMAS, effective_count, sampling_margin
from fastmetrics._quantiles.search import Quantile, Range, RefinementRequest
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import SEGMENT_ROWS, Layout, RowFunction, Statistic
from fastmetrics._threads import get_num_threads
from fastmetrics._views.chunk import Chunk

_GATHER_ALL = 2**15  # up to this many rows, sampling costs more than it saves
_SLACK = 1.3
_UNEVEN_SLACK = 8  # uneven weights widen the bracket; room that is not used is never touched


class SampleBudget(NamedTuple):
    """How much one search samples and gathers for each output."""

    sample: int
    capacity: int
    nbytes: int

    @classmethod
    def of(cls, budget: int, searches: int, chunk: Chunk) -> "SampleBudget":
        rows, row_bytes = chunk.rows, 16 if chunk.weight else 8
        room = budget // searches // row_bytes
        if rows <= min(_GATHER_ALL, room):
            return cls(0, rows, rows * row_bytes)
        # Where room is short, a larger sample narrows the bracket.
        sample_bytes = 32 + 2 * row_bytes
        enough = min((_SLACK * rows * SIGMAS / max(room, 1)) ** 2, rows, budget / sample_bytes)
        sample = max(sample_size(rows), int(enough))
        expected = rows * SIGMAS / math.sqrt(sample)
        capacity = min(int((_UNEVEN_SLACK if chunk.weight else _SLACK) * expected), room)
        narrowing = 8 * STORE_WIDTH * get_num_threads()
        return cls(sample, capacity, max(capacity * row_bytes, sample * sample_bytes, narrowing))

    def first(self, aggregates: list[Quantile], chunk: Chunk) -> list[Statistic]:
        guesses = (
            _guesses(aggregates, chunk, self.sample) if self.sample else [() for _ in aggregates]
        )
        pairs = zip(aggregates, guesses, strict=True)
        return [
            _bracket(aggregate.row_function, chunk, self.capacity, *bounds)
            for aggregate, bounds in pairs
        ]

    def further(self, request: RefinementRequest, chunk: Chunk) -> Statistic:
        row_function, target = request.aggregate.row_function, request.target
        if not isinstance(target, Range):
            return target
        if target.few:
            return _bracket(row_function, chunk, self.capacity, target.low, target.high)
        return Histogram(row_function, target.low, target.high, self.capacity)


NO_SAMPLE_BUDGET = SampleBudget(0, 0, 0)


def _bracket(
    row_function: RowFunction, chunk: Chunk, capacity: int, low: Any = -np.inf, high: Any = np.inf
) -> Bracket:
    segments = 1 + chunk.rows // SEGMENT_ROWS if chunk.rows > SEGMENT_ROWS else 0
    weighted = chunk.weight is not None
    return Bracket(row_function, low, high, weighted, store_width(capacity, segments, weighted))


def _guesses(aggregates: list[Quantile], chunk: Chunk, size: int) -> list[tuple[Floats, ...]]:
    """Bounds that very probably hold each quantile, from one sample."""
    values = scan.sample(chunk, size)
    with np.errstate(all="ignore"):
        weights = np.where(scan.complete(values), values[2] if chunk.weight else 1.0, 0.0)
        effective = effective_count(weights)
    sample = Chunk.of(values, chunk.omit_missing)
    everything = {
        aggregate.row_function: _bracket(aggregate.row_function, sample, size)
        for aggregate in aggregates
    }
    reduced = cpu.reduce(Layout(everything.values()), sample)
    return [
        _guess(reduced.reading(everything[each.row_function]), each.level, effective)
        for each in aggregates
    ]


def _guess(sample: Gathered, level: float, effective: Floats) -> tuple[Floats, ...]:
    with np.errstate(all="ignore"):
        margin = sampling_margin(level, effective)
    return sample.around(level, margin)


@lru_cache(maxsize=64)
def _everything(row_function: RowFunction, outputs: int) -> tuple[Layout, Floats]:
    layout = Layout([Bracket(row_function)])
    return layout, layout.identity(outputs)


def gather_short(
    row_function: RowFunction, y: Any, p: Any, w: Any, outputs: int
) -> tuple[int, Gathered]:
    """What the shortcut gives for a bracket with no bounds, and the bracket."""
    (layout, identity), weighted = _everything(row_function, outputs), w is not None
    cells, stores = identity.copy(), np.zeros((outputs, store_width(len(y), weighted, weighted)))
    return update_short(layout, cells, y, p, w, stores), Gathered(cells, stores, weighted)
