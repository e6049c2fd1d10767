"""Each row's value of a season before, in series that may be interleaved and cut anywhere.

A series keeps its last season in a ring, so memory follows the series and not the rows.
"""

import itertools
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, Table, fetch_from
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._cpu.program import copy_cells
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, MATRIX
from fastmetrics._views.chunk import Operand

NONE = np.empty(0, np.int64)  # for a kernel, in place of an optional array


@jitable
def run_of(edges: Integers, number: int) -> tuple[int, int]:
    """Return the first row of a run and the row after it. Without edges, each row is a run."""
    return (edges[number], edges[number + 1]) if len(edges) else (number, number + 1)


@jitable
def _pass_through(y: Floats, ring: Floats, seen: int, season: int, lagged: Floats) -> None:
    from_ring, slot = min(season, len(y)), seen % season
    copy_cells(y[: len(y) - from_ring], lagged[from_ring:])
    for i in range(from_ring):
        lagged[i] = ring[slot] if seen + i >= season else np.nan
        slot = slot + 1 if slot + 1 < season else 0
    slot = (seen + len(y) - from_ring) % season
    for i in range(len(y) - from_ring, len(y)):
        ring[slot] = y[i]
        slot = slot + 1 if slot + 1 < season else 0


@kernel(
    types.void(
        TABLE,
        types.UniTuple(types.int64, 6),
        INDEX,
        WORDS,
        INDEX,
        *[types.Array(types.int64, 2)] * 2,
        types.Array(types.float64, 3),
        MATRIX,
    ),
    prefetch=True,
)
def _lag(
    table: Table,
    job: tuple[int, ...],
    edges: Integers,
    owners: Words,
    skips: Integers,
    seen: Table,
    observed: Table,
    rings: Floats,
    lagged: Floats,
) -> None:
    fetch, first_row, first_output, end_output, season, trim_zeros = job
    room = stack_array(BLOCK_ROWS, np.float64)
    for output in range(first_output, end_output):
        for number in range(len(owners)):
            (start, end), series = run_of(edges, number), owners[number]
            if len(skips) and seen[series, output]:
                for step in range(min(skips[start], season)):
                    rings[series, output, (seen[series, output] + step) % season] = np.nan
                seen[series, output] += skips[start]
            for row in range(start, end, BLOCK_ROWS):
                out = lagged[output, row : min(row + BLOCK_ROWS, end)]
                (y,) = fetch_from(fetch, table, output, first_row + row, room[: len(out)])
                count, skipped = seen[series, output], 0
                while trim_zeros and not count and skipped < len(y) and not abs(y[skipped]) > 0:
                    out[skipped], skipped = np.nan, skipped + 1
                _pass_through(y[skipped:], rings[series, output], count, season, out[skipped:])
                seen[series, output] = count + len(y) - skipped
                last = len(y) - 1
                while last >= 0 and y[last] != y[last]:
                    last -= 1
                if last >= 0:
                    observed[series, output] = row + last


def shares_of(owners: Words, edges: Integers | None) -> list[tuple[Integers, Words]]:
    """Some runs for each thread, if no two can then have the same series."""
    if edges is None or not (owners[1:] > owners[:-1]).all():
        return [(NONE if edges is None else edges, owners)]
    cuts = threads.cuts(len(owners), min(len(owners), threads.worth(int(edges[-1]))))
    return [(edges[cut.start : cut.stop + 1], owners[cut]) for cut in cuts]


def grown(array: np.ndarray, shape: tuple[int, ...], fill: Any) -> np.ndarray:
    """Return an array of a shape that is no smaller, with `fill` in the new places."""
    if array.shape == shape:
        return array
    larger = np.full(shape, fill, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Lags:
    """The last season of each series, from which the next rows get their lagged values."""

    def __init__(self, outputs: int, season: int, trim_zeros: bool) -> None:
        self._season, self._trim_zeros = int(season), bool(trim_zeros)
        self._seen, self._rings = np.empty((0, outputs), np.int64), np.empty((0, outputs, 0))

    def _make_room(self, series: int, owners: Words, steps: Integers | None) -> None:
        """A ring is no longer than the longest series, whatever the season."""
        (room, outputs, length), season = self._rings.shape, self._season
        room = room if series <= room else max(series, room + room // 2)
        self._seen = grown(self._seen, (room, outputs), 0)
        if length < season:
            most = int(np.bincount(owners, steps).max())
            length = max(length, min(season, int(self._seen.max()) + most))
        self._rings = grown(self._rings, (room, outputs, length), np.nan)

    def lagged(
        self,
        values: Operand,
        span: range,
        series: int,
        runs: tuple[Words, Integers | None],
        skips: Integers | None,
    ) -> tuple[Floats, Integers]:
        """Return each row's value of a season before, and each series' last row that has a value.

        `runs` has the series of each run of rows and their edges, or None if each is one row.
        `skips` has the steps that are absent before each row. A value that is not known is NaN, and
        a series with no value here has the row -1.
        """
        owners, edges = runs
        if skips is not None and edges is not None:  # the kernel skips only at the start of a run
            cuts = np.union1d(edges, np.flatnonzero(skips)).astype(np.int64)
            owners, edges = owners[edges.searchsorted(cuts[:-1], "right") - 1], cuts
        steps = None if edges is None else np.diff(edges)
        if skips is not None:
            steps = 1 + skips if edges is None else np.diff(edges) + skips[edges[:-1]]
        self._make_room(series, owners, steps)

        table, lagged = blocks.describe(values), np.empty((values.outputs, len(span)))
        observed = np.full(self._seen.shape, -1, np.int64)
        parts = min(len(lagged), threads.worth(lagged.size))
        tasks = list(itertools.product(shares_of(owners, edges), threads.cuts(len(lagged), parts)))
        state = NONE if skips is None else skips, self._seen, observed, self._rings

        def work(task: int) -> None:
            share, outputs = tasks[task]
            how = outputs.start, outputs.stop, self._season, self._trim_zeros
            _lag.run(table, (blocks.fetch.address, span.start, *how), *share, *state, lagged)

        threads.each(work, len(tasks))
        return lagged.T, observed[:series].max(axis=1)
