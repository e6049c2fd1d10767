"""Exact quantiles, without sorting or copying the data.

A sample suggests a narrow window that holds the quantile. One pass weighs what lies
outside it and gathers the few per cent inside, and the quantile is selected from those.
If the window misses or overflows, histograms narrow the range instead, in at most seven
passes, and a last window finishes. So the sample decides the time, never the result.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._backends.threads import get_num_threads
from fastmetrics._core import histogram
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.histogram import Histogram
from fastmetrics._core.plan import Plan
from fastmetrics._core.ranks import SIGMAS, negated, sampling_margin
from fastmetrics._core.statistic import Reading, Statistic, Term
from fastmetrics._core.sums import Sum
from fastmetrics._core.window import Window, total_weight
from fastmetrics._sources.arrays import ArraySource

# Yields the statistic for each pass, is sent what the pass read, and returns the result.
Passes: TypeAlias = Generator[Statistic, Reading, Floats]

_GATHER_ALL = 2**15  # up to this many rows, sampling costs more than it saves
_SLACK = 1.3
_UNEVEN_SLACK = 8  # uneven weights widen the window; room that is not used is never touched


@dataclass(frozen=True)
class Room:
    """How much a search samples and gathers for each output."""

    sample: int
    capacity: int
    nbytes: int

    @classmethod
    def within(cls, budget: int, searches: int, source: ArraySource) -> "Room":
        rows, row_bytes = source.rows, 16 if source.weighted else 8
        room = budget // searches // row_bytes
        if rows <= min(_GATHER_ALL, room):
            return cls(0, rows, rows * row_bytes)
        # This size balances the cost of sampling against that of selecting. Where room is
        # short, a larger sample narrows the window.
        sample_bytes = 32 + 2 * row_bytes
        enough = min((_SLACK * rows * SIGMAS / max(room, 1)) ** 2, rows, budget / sample_bytes)
        sample = int(max(2048, rows ** (2 / 3) / 4, enough))
        expected = rows * SIGMAS / math.sqrt(sample)
        capacity = min(int((_UNEVEN_SLACK if source.weighted else _SLACK) * expected), room)
        sampling = sample * sample_bytes
        narrowing = 8 * histogram.STORE_WIDTH * get_num_threads()
        return cls(sample, capacity, max(capacity * row_bytes, sampling, narrowing))


def effective_count(weights: Floats) -> Any:
    """The number of equal weights that would be worth as much as these, along the first axis."""
    scaled = weights / np.abs(weights).max(axis=0)
    return scaled.sum(axis=0) ** 2 / np.square(scaled).sum(axis=0)


@dataclass(frozen=True)
class Quantile:
    """The weighted quantile of a term, at a level from 0 to 1."""

    term: Term
    level: float

    def passes(self, source: ArraySource, room: Room) -> Passes:
        if self.level == 1:
            return 0 - (yield from Quantile(negated(self.term), 0.0).passes(source, room))
        found, missed = yield from self._look(source, room, *self._guess(source, room))
        if not missed:
            return found

        bins = Histogram(self.term, -np.inf, np.inf)
        while True:
            narrowed = histogram.narrow((yield bins).stores, self.level)
            if (narrowed.rows <= room.capacity).all():
                break
            bins = Histogram(self.term, narrowed.low, narrowed.high)
        found, missed = yield from self._look(source, room, narrowed.low, narrowed.following)
        if missed:
            raise ValueError(
                "The quantile was not found: the input changed while it was being "
                "scored, or twice the sum of sample_weight overflows float64."
            )
        return found

    def _look(
        self, source: ArraySource, room: Room, low: Floats | float, high: Floats | float
    ) -> Generator[Statistic, Reading, tuple[Floats, bool]]:
        """The quantiles that a window finds, and whether it missed any."""
        window = Window(self.term, low, high, room.capacity, source.rows, source.weighted)
        reading = yield window
        found = self._resolve(window, reading)
        return found, bool((np.isnan(found) & (total_weight(reading) != 0)).any())

    def _resolve(self, window: Window, reading: Reading) -> Floats:
        return window.quantiles(reading, np.full(len(reading.cells), self.level))

    def _guess(self, source: ArraySource, room: Room) -> tuple[Floats | float, Floats | float]:
        """Bounds that very probably hold the quantile."""
        if not room.sample:
            return -np.inf, np.inf
        sample, weights = source.sample(room.sample)
        with np.errstate(all="ignore"):
            effective_size = effective_count(weights)
        margin = sampling_margin(self.level, effective_size)

        window = Window(self.term, -np.inf, np.inf, sample.rows, sample.rows, source.weighted)
        cells, stores = sample.reduce(Plan([window])).reading(window)
        bounds = []
        for side in (-1, 1):
            levels = self.level + side * margin
            found = window.quantiles(Reading(cells, stores.copy() if side < 0 else stores), levels)
            usable = (levels > 0) & (levels < 1) & ~np.isnan(found)
            bounds.append(np.where(usable, found, side * np.inf))
        return bounds[0], bounds[1]


@dataclass(frozen=True)
class Neighbourhood(Quantile):
    """A quantile of one output that keeps its window, which may hold those near it too."""

    kept: list[tuple[Window, Reading]] = field(default_factory=list, compare=False)

    def _resolve(self, window: Window, reading: Reading) -> Floats:
        self.kept[:] = [(window, reading)]
        return np.array([self.at(self.level)])

    def at(self, level: float) -> float:
        """Another quantile, without a pass; NaN if it is not in the window."""
        for window, (cells, stores) in self.kept:
            return float(window.quantiles(Reading(cells, stores.copy()), np.array([level]))[0])
        return math.nan


@dataclass(frozen=True)
class LossOfQuantile:
    """The summed loss of always predicting a quantile. Its parameter is the level."""

    term: Term
    level: float
    loss: Term

    def about(self, quantiles: Floats) -> Sum:
        return Sum(self.loss, self.level, baselines=tuple(quantiles.tolist()))

    def passes(self, source: ArraySource, room: Room) -> Passes:
        loss = self.about((yield from Quantile(self.term, self.level).passes(source, room)))
        total: Floats = loss.total.read((yield loss).cells.T)
        return total


Search: TypeAlias = Quantile | LossOfQuantile
