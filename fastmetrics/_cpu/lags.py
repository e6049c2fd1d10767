"""Kernels that relate each row of a time series to earlier ones: by its lag, and by its interval.

The series may be interleaved and chunked.
Each series keeps its last season in a ring buffer, so memory grows with the number of series and
not with the number of rows.
"""

import itertools
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, Table, fetch_from
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._cpu.program import copy_floats
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, MATRIX
from fastmetrics._views.chunk import Operand

ABSENT = np.empty(0, np.int64)  # for a kernel, in place of an optional array


@jitable
def run_bounds(edges: Integers, run: int) -> tuple[int, int]:
    """Return the first row of a run and the row after it. Without edges, each row is a run."""
    return (edges[run], edges[run + 1]) if len(edges) else (run, run + 1)


@jitable
def _shift_through_ring(y: Floats, ring: Floats, seen: int, season: int, lagged: Floats) -> None:
    """Write to `lagged` the value a season before each of `y`; keep the last season in `ring`.

    `seen` counts the series' earlier rows. A row with less than a season before it gets NaN.
    """
    from_ring, slot = min(season, len(y)), seen % season
    copy_floats(y[: len(y) - from_ring], lagged[from_ring:])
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
def _lag_runs(
    table: Table,
    settings: tuple[int, ...],
    edges: Integers,
    series_ids: Words,
    skips: Integers,
    seen: Table,
    last_observed: Table,
    rings: Floats,
    lagged: Floats,
) -> None:
    """Write each row's value of a season before to `lagged`, for some outputs of some runs of rows.

    It updates each series' ring, its count of steps `seen`, and its last row that is not NaN. With
    `trim_zeros`, a series starts at its first value that is neither 0 nor NaN.
    """
    fetch, first_row, first_output, end_output, season, trim_zeros = settings
    scratch = stack_array(BLOCK_ROWS, np.float64)
    for output in range(first_output, end_output):
        for run in range(len(series_ids)):
            (start, end), series = run_bounds(edges, run), series_ids[run]
            if len(skips) and seen[series, output]:
                for step in range(min(skips[start], season)):
                    rings[series, output, (seen[series, output] + step) % season] = np.nan
                seen[series, output] += skips[start]
            for row in range(start, end, BLOCK_ROWS):
                out = lagged[output, row : min(row + BLOCK_ROWS, end)]
                (y,) = fetch_from(fetch, table, output, first_row + row, scratch[: len(out)])
                count, skipped = seen[series, output], 0
                while trim_zeros and not count and skipped < len(y) and not abs(y[skipped]) > 0:
                    out[skipped], skipped = np.nan, skipped + 1
                _shift_through_ring(
                    y[skipped:], rings[series, output], count, season, out[skipped:]
                )
                seen[series, output] = count + len(y) - skipped
                last = len(y) - 1
                while last >= 0 and y[last] != y[last]:
                    last -= 1
                if last >= 0:
                    last_observed[series, output] = row + last


def split_runs(series_ids: Words, edges: Integers | None) -> list[tuple[Integers, Words]]:
    """Divide runs of rows among threads, and return the edges and the series ids of each share.

    No two threads may have the same series, so there is only one share unless the ids ascend.
    """
    if edges is None or not (series_ids[1:] > series_ids[:-1]).all():
        return [(ABSENT if edges is None else edges, series_ids)]
    cuts = threads.even_slices(
        len(series_ids), min(len(series_ids), threads.threads_for(int(edges[-1])))
    )
    return [(edges[cut.start : cut.stop + 1], series_ids[cut]) for cut in cuts]


def enlarge(array: NDArray[Any], shape: tuple[int, ...], fill: float) -> NDArray[Any]:
    """Return an array enlarged to `shape`, with `fill` in any new places."""
    if array.shape == shape:
        return array
    larger = np.full(shape, fill, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Lags:
    """The last season of each series, from which later rows get their value of a season before."""

    def __init__(self, outputs: int, season: int, trim_zeros: bool) -> None:
        self._season, self._trim_zeros = int(season), bool(trim_zeros)
        self._seen, self._rings = np.empty((0, outputs), np.int64), np.empty((0, outputs, 0))

    def _reserve(self, series: int, series_ids: Words, steps: Integers | None) -> None:
        """Grow the state to hold so many series, and the steps that the next rows will add to them.

        A ring is no longer than the longest series, whatever the season.
        """
        (capacity, outputs, length), season = self._rings.shape, self._season
        capacity = capacity if series <= capacity else max(series, capacity + capacity // 2)
        self._seen = enlarge(self._seen, (capacity, outputs), 0)
        if length < season:
            most_steps = int(np.bincount(series_ids, steps).max())
            length = max(length, min(season, int(self._seen.max()) + most_steps))
        self._rings = enlarge(self._rings, (capacity, outputs, length), np.nan)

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
        series_ids, edges = runs
        if skips is not None and edges is not None:  # the kernel skips only at the start of a run
            cuts = np.union1d(edges, np.flatnonzero(skips)).astype(np.int64)
            series_ids, edges = series_ids[edges.searchsorted(cuts[:-1], "right") - 1], cuts
        steps = None if edges is None else np.diff(edges)
        if skips is not None:
            steps = 1 + skips if edges is None else np.diff(edges) + skips[edges[:-1]]
        self._reserve(series, series_ids, steps)

        table, lagged = blocks.describe(values), np.empty((values.outputs, len(span)))
        last_observed = np.full(self._seen.shape, -1, np.int64)
        output_cuts = threads.even_slices(
            len(lagged), min(len(lagged), threads.threads_for(lagged.size))
        )
        tasks = list(itertools.product(split_runs(series_ids, edges), output_cuts))
        state = ABSENT if skips is None else skips, self._seen, last_observed, self._rings
        options = self._season, self._trim_zeros

        def work(task: int) -> None:
            task_runs, outputs = tasks[task]
            settings = blocks.fetch.address, span.start, outputs.start, outputs.stop, *options
            _lag_runs.run(table, settings, *task_runs, *state, lagged)

        threads.run_tasks(work, len(tasks))
        return lagged.T, last_observed[:series].max(axis=1)


Times: TypeAlias = NDArray[Any]  # int64 or float64

# What is kept for each series: its latest time, its shortest and longest intervals, and the time
# at which the longest ends. The intervals are 0 until it has two rows.
LATEST, SHORTEST, LONGEST, LONGEST_END = range(4)
# In place of the day that a series must have next to be on weekdays: before its first row, and
# once it has had any other day.
_ANY_DAY, _STRAYED = -(2**63), 2**62
_FRIDAY, _EPOCH_WEEKDAY = 4, 3  # from Monday; 1970 began on a Thursday


@variants(np.int64, np.float64)
def _make_advance(word: type) -> Kernel:
    """Make the kernel that updates each series' latest time and shortest and longest intervals.

    `word` is the type of the times, int64 or float64.
    """
    time_type, before_all = (
        (types.int64, -(2**63)) if word is np.int64 else (types.float64, -np.inf)
    )
    signature = types.int64(
        types.Array(time_type, readonly=True),
        types.Array(time_type, 2),
        types.Array(time_type),
        INDEX,
        WORDS,
    )

    @kernel(signature)
    def advance(
        times: Times, facts: Times, intervals: Times, edges: Integers, series_ids: Words
    ) -> int:
        """Return the first row whose time is not after the previous one of its series, or -1."""
        for run in range(len(series_ids)):
            (start, end), state = run_bounds(edges, run), facts[series_ids[run]]
            latest, shortest, longest = state[LATEST], state[SHORTEST], state[LONGEST]
            for row in range(start, end):
                time = times[row]
                if time <= latest:
                    state[LATEST] = latest
                    return row
                interval = time - (latest if latest > before_all else time)
                if len(intervals):
                    intervals[row] = interval
                if interval != longest:
                    shortest = min(shortest, interval) if longest else interval
                    if interval > longest:
                        longest, state[LONGEST_END] = interval, time
                latest = time
            state[LATEST], state[SHORTEST], state[LONGEST] = latest, shortest, longest
        return -1

    return advance


@kernel(types.void(types.Array(types.int64, readonly=True), types.int64, INDEX, INDEX, WORDS))
def _follow_weekdays(
    times: Integers, ticks_in_day: int, expected: Integers, edges: Integers, series_ids: Words
) -> None:
    """Advance the weekday that each series should have next, or mark a series that misses it."""
    for run in range(len(series_ids)):
        (row, end), series = run_bounds(edges, run), series_ids[run]
        while row < end and expected[series] != _STRAYED:
            day = times[row] // ticks_in_day
            weekday = (day + _EPOCH_WEEKDAY) % 7
            is_expected = (expected[series] == _ANY_DAY) | (expected[series] == day)
            following = day + (3 if weekday == _FRIDAY else 1)
            expected[series] = following if is_expected and weekday <= _FRIDAY else _STRAYED
            row += 1


class Spacing:
    """The latest time of each series, and the shortest and longest intervals between its rows.

    Times are int64 or float64. Rows come as `runs`: the series id of each run of rows, and the
    edges of the runs, or None if each run is one row.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.facts: Times = np.empty((0, LONGEST_END + 1), dtype)
        self._next_weekdays = np.empty(0, np.int64)

    def advance(
        self,
        times: Times,
        series: int,
        runs: tuple[Words, Integers | None],
        intervals: Times | None = None,
    ) -> tuple[int, bool] | None:
        """Record the times of more rows, and check that each series moves forward in time.

        `series` is the number of series so far. `intervals`, if given, gets each row's time since
        the previous row of its series. Return None if all is in order, or else the first row that
        is not, and whether it repeats the previous time.
        """
        if (known := len(self.facts)) < series:
            self.facts = enlarge(self.facts, (max(series, known + known // 2), LONGEST_END + 1), 0)
            self.facts[known:, LATEST] = -np.inf if times.dtype.kind == "f" else -(2**63)
        intervals = np.empty(0, times.dtype) if intervals is None else intervals
        run = partial(_make_advance(times.dtype.type).run, times, self.facts, intervals)
        early_rows = threads.run_in_order(partial(run, *share) for share in split_runs(*runs))
        if (row := next((row for row in early_rows if row >= 0), -1)) < 0:
            return None
        series_ids, edges = runs
        series_id = series_ids[row if edges is None else edges.searchsorted(row, "right") - 1]
        return row, bool(times[row] == self.facts[series_id, LATEST])

    def follow_weekdays(
        self, local: Integers, ticks_in_day: int, runs: tuple[Words, Integers | None]
    ) -> None:
        """Record whether each series still has a row on every weekday, and on no other day."""
        self._next_weekdays = enlarge(self._next_weekdays, (len(self.facts),), _ANY_DAY)
        series_ids, edges = runs
        edges = ABSENT if edges is None else edges
        _follow_weekdays.run(local, ticks_in_day, self._next_weekdays, edges, series_ids)

    @property
    def on_weekdays(self) -> NDArray[np.bool_]:
        """For each series, whether its rows so far fall on consecutive weekdays."""
        return np.not_equal(self._next_weekdays, _STRAYED)
