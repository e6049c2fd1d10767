"""Meeting many needs with few reads: all that can share a pass, does."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.plan import Plan
from fastmetrics._core.statistic import SEGMENT_ROWS, Summary
from fastmetrics._core.sums import anything, negative_weights, row_count, total_weight
from fastmetrics._driver import gpu
from fastmetrics._driver.quantiles import Room, Search
from fastmetrics._sources.arrays import ArraySource
from fastmetrics._sources.gpu import GpuSource

# Something that a metric must know: one number for each output.
Need: TypeAlias = Summary | Search

COUNTS = (total_weight, row_count, negative_weights)

# Working memory is held to this much, and this share of the input.
_BUDGET_BYTES = 8 * 2**20
_BUDGET_SHARE = 0.03


def measure(needs: Iterable[Need], source: ArraySource) -> dict[Need, Floats]:
    """Meet the needs, and count rows and weight."""
    distinct = dict.fromkeys((*COUNTS, *needs))
    summaries = [need for need in distinct if isinstance(need, Summary)]
    searches = [need for need in distinct if not isinstance(need, Summary)]
    if isinstance(source, GpuSource):
        return _measure_on_gpu(summaries, searches, source)
    if not searches and source.outputs == 1:
        return _measure_band(summaries, {}, source, source)

    budget = _BUDGET_BYTES + int(_BUDGET_SHARE * source.chunk.nbytes)
    rooms = {search: Room.within(budget, len(searches), source) for search in searches}
    cell_bytes = 8 * Plan(summary.statistic for summary in summaries).width
    cells = 2 + source.rows // SEGMENT_ROWS
    output_bytes = 2 * cells * cell_bytes + sum(room.nbytes for room in rooms.values())
    found = {need: np.empty(source.outputs) for need in distinct}
    for band in source.bands(max(1, budget // output_bytes)):
        for need, values in _measure_band(summaries, rooms, band, source).items():
            found[need][band.chunk.outputs.start : band.chunk.outputs.stop] = values
    return found


def refuse_negative_weights(counts: Floats, source: ArraySource) -> None:
    if counts.any():
        culprit = source.find(anything, anything, lambda weight: weight >= 0)
        raise ValueError(f"A median or quantile is not defined for negative weights: {culprit}.")


def _measure_on_gpu(
    summaries: list[Summary], searches: list[Search], source: GpuSource
) -> dict[Need, Floats]:
    if searches:
        gpu.refuse_weights(source)
    found = _measure_band(summaries, {}, source, source)
    return found | {search: gpu.answer(search, search.term, [source]) for search in searches}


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
    if asked:
        refuse_negative_weights(found[negative_weights], whole)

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
