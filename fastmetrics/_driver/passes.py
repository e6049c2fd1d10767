"""Meeting many needs with few reads: all that can share a pass, does."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._backends import cpu
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.plan import Plan
from fastmetrics._core.statistic import SEGMENT_ROWS, Summary
from fastmetrics._core.sums import anything, negative_weights, row_count, total_weight
from fastmetrics._driver.quantiles import Room, Search
from fastmetrics._sources.arrays import ArraySource

# Something that a metric must know: one number for each output.
Need: TypeAlias = Summary | Search

_COUNTS = (total_weight, row_count, negative_weights)

# Working memory is held to this much, and this share of the input.
_BUDGET_BYTES = 8 * 2**20
_BUDGET_SHARE = 0.03


def measure(needs: Iterable[Need], source: ArraySource) -> dict[Need, Floats]:
    """Meet the needs, and count rows and weight."""
    distinct = dict.fromkeys((*_COUNTS, *needs))
    summaries = [need for need in distinct if isinstance(need, Summary)]
    searches = [need for need in distinct if not isinstance(need, Summary)]
    if not searches and source.outputs == 1:
        return _measure_band(summaries, {}, source, source)

    budget = _BUDGET_BYTES + int(_BUDGET_SHARE * source.chunk.nbytes)
    rooms = {search: Room.within(budget // len(searches), source) for search in searches}
    cell_bytes = 8 * Plan(summary.statistic for summary in summaries).width
    cells = 2 + source.rows // SEGMENT_ROWS
    output_bytes = 2 * cells * cell_bytes + sum(room.nbytes for room in rooms.values())
    bands = [
        _measure_band(summaries, rooms, band, source)
        for band in source.bands(max(1, budget // output_bytes))
    ]
    return {need: np.concatenate([band[need] for band in bands]) for need in distinct}


def _measure_band(
    summaries: list[Summary], rooms: dict[Search, Room], band: ArraySource, whole: ArraySource
) -> dict[Need, Floats]:
    running = {search: search.passes(band, room) for search, room in rooms.items()}
    asked = {search: next(passes) for search, passes in running.items()}
    state = band.reduce(Plan([*(s.statistic for s in summaries), *asked.values()]))
    with np.errstate(all="ignore"):
        found: dict[Need, Floats] = {
            summary: summary.read(state.reading(summary.statistic).cells.T).copy()
            for summary in summaries
        }
    if asked and found[negative_weights].any():
        culprit = whole.find(anything, anything, lambda weight: weight >= 0)
        raise ValueError(f"A median or quantile is not defined for negative weights: {culprit}.")

    while True:
        for search in list(asked):
            try:
                asked[search] = running[search].send(state.reading(asked[search]))
            except StopIteration as finished:
                found[search] = finished.value
                del asked[search]
        if not asked:
            return found
        del state  # free its stores before the next are made
        state = band.reduce(Plan(asked.values()))


_FLOAT64 = np.dtype(np.float64)
_CONTIGUOUS = (_FLOAT64.itemsize,)


class Shortcut:
    """`measure` for short float64 vectors, whose cost would be all Python overhead.

    It judges nothing: on anything unusual it gives None, and `measure` must be used.
    """

    def __init__(self, summaries: Sequence[Summary], weighted: bool) -> None:
        plan = Plan(summary.statistic for summary in summaries)
        self._reduce = cpu.segment_reducer(plan, weighted)
        self._readers = [(s.read, plan.fields[s.statistic]) for s in summaries]

    @staticmethod
    def fits(first: Any, second: Any) -> bool:
        return (
            type(first) is np.ndarray
            and type(second) is np.ndarray
            and first.dtype is _FLOAT64
            and second.dtype is _FLOAT64
            and first.strides == _CONTIGUOUS == second.strides
            and 2 <= len(first) == len(second) <= SEGMENT_ROWS
        )

    def measure(self, y: Floats, p: Floats, w: Floats) -> list[float] | None:
        fields = self._reduce(y, p, w)
        if fields is None or not math.isfinite(sum(fields)):
            return None
        return [read(fields[span]) for read, span in self._readers]
