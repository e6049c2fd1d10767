"""Measuring the intervals between the rows of time series that may be interleaved and chunked."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._cpu.lags import ABSENT, grown, run_bounds, split_runs
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import INDEX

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
            self.facts = grown(self.facts, (max(series, known + known // 2), LONGEST_END + 1), 0)
            self.facts[known:, LATEST] = -np.inf if times.dtype.kind == "f" else -(2**63)
        intervals = np.empty(0, times.dtype) if intervals is None else intervals
        run = partial(_make_advance(times.dtype.type).run, times, self.facts, intervals)
        early_rows = threads.in_order(partial(run, *share) for share in split_runs(*runs))
        if (row := next((row for row in early_rows if row >= 0), -1)) < 0:
            return None
        series_ids, edges = runs
        series_id = series_ids[row if edges is None else edges.searchsorted(row, "right") - 1]
        return row, bool(times[row] == self.facts[series_id, LATEST])

    def follow_weekdays(
        self, local: Integers, ticks_in_day: int, runs: tuple[Words, Integers | None]
    ) -> None:
        """Record whether each series still has a row on every weekday, and on no other day."""
        self._next_weekdays = grown(self._next_weekdays, (len(self.facts),), _ANY_DAY)
        series_ids, edges = runs
        edges = ABSENT if edges is None else edges
        _follow_weekdays.run(local, ticks_in_day, self._next_weekdays, edges, series_ids)

    @property
    def on_weekdays(self) -> NDArray[np.bool_]:
        """For each series, whether its rows so far fall on consecutive weekdays."""
        return np.not_equal(self._next_weekdays, _STRAYED)
