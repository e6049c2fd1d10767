"""Quantiles of rows in memory, from statistics that join the pass over them.

The first pass has a bracket that a sample suggests. If that misses or overflows, histograms narrow
the range, in at most seven passes, until a bracket can finish.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._backends import cpu
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import scan
from fastmetrics._backends.cpu.shortcut import absorb_short
from fastmetrics._quantiles.bracket import Bracket, Gathered, sample_size, store_width
from fastmetrics._quantiles.radix import STORE_WIDTH, Histogram
from fastmetrics._quantiles.ranks import SIGMAS, effective_count, sampling_margin
from fastmetrics._quantiles.search import Probe, Quantile, Range
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import SEGMENT_ROWS, Layout, Statistic, Term
from fastmetrics._threads import get_num_threads

_GATHER_ALL = 2**15  # up to this many rows, sampling costs more than it saves
_SLACK = 1.3
_UNEVEN_SLACK = 8  # uneven weights widen the bracket; room that is not used is never touched


class Allowance(NamedTuple):
    """How much one search samples and gathers for each output."""

    sample: int
    capacity: int
    nbytes: int

    @classmethod
    def of(cls, budget: int, searches: int, chunk: Chunk) -> "Allowance":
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

    def first(self, needs: list[Quantile], chunk: Chunk) -> list[Statistic]:
        guesses = _guesses(needs, chunk, self.sample) if self.sample else [() for _ in needs]
        pairs = zip(needs, guesses, strict=True)
        return [_bracket(need.term, chunk, self.capacity, *bounds) for need, bounds in pairs]

    def further(self, probe: Probe, chunk: Chunk) -> Statistic:
        term, target = probe.need.term, probe.target
        if not isinstance(target, Range):
            return target
        if target.few:
            return _bracket(term, chunk, self.capacity, target.low, target.high)
        return Histogram(term, target.low, target.high, self.capacity)


NO_ALLOWANCE = Allowance(0, 0, 0)


def _bracket(
    term: Term, chunk: Chunk, capacity: int, low: Any = -np.inf, high: Any = np.inf
) -> Bracket:
    segments = 1 + chunk.rows // SEGMENT_ROWS if chunk.rows > SEGMENT_ROWS else 0
    weighted = chunk.weight is not None
    return Bracket(term, low, high, weighted, store_width(capacity, segments, weighted))


def _guesses(needs: list[Quantile], chunk: Chunk, size: int) -> list[tuple[Floats, ...]]:
    """Bounds that very probably hold each quantile, from one sample."""
    values = scan.sample(chunk, size)
    with np.errstate(all="ignore"):
        weights = np.where(scan.complete(values), values[2] if chunk.weight else 1.0, 0.0)
        effective = effective_count(weights)
    sample = Chunk.of(values, chunk.omit_missing)
    everything = {need.term: _bracket(need.term, sample, size) for need in needs}
    reduced = cpu.reduce(Layout(everything.values()), sample)
    return [_guess(reduced.reading(everything[each.term]), each.level, effective) for each in needs]


def _guess(sample: Gathered, level: float, effective: Floats) -> tuple[Floats, ...]:
    with np.errstate(all="ignore"):
        margin = sampling_margin(level, effective)
    return sample.around(level, margin)


@lru_cache(maxsize=64)
def _everything(term: Term, outputs: int) -> tuple[Layout, Floats]:
    layout = Layout([Bracket(term)])
    return layout, layout.identity(outputs)


def gather_short(term: Term, y: Any, p: Any, w: Any, outputs: int) -> tuple[int, Gathered]:
    """What the shortcut gives for a bracket with no bounds, and the bracket."""
    (layout, identity), weighted = _everything(term, outputs), w is not None
    cells, stores = identity.copy(), np.zeros((outputs, store_width(len(y), weighted, weighted)))
    return absorb_short(layout, cells, y, p, w, stores), Gathered(cells, stores, weighted)
