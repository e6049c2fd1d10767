"""The intervals between the times of each series, which may be interleaved and cut anywhere."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._cpu.lags import NONE, grown, run_of, shares_of
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, kernel, variants
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import INDEX

# What is kept for each series: its latest time, its shortest and longest intervals, and the time
# at which the longest ends. The intervals are 0 until it has two rows.
LATEST, SHORTEST, LONGEST, LONGEST_END = range(4)
# In place of the weekday that a series must have next: before its first row; once it has strayed.
_ANY_DAY, _STRAYED = -(2**63), 2**62
_FRIDAY, _EPOCH_WEEKDAY = 4, 3  # from Monday; 1970 began on a Thursday


@variants(np.int64, np.float64)
def _advancer(word: Any) -> Kernel:
    kind, never = (types.int64, -(2**63)) if word is np.int64 else (types.float64, -np.inf)
    signature = types.int64(
        types.Array(kind, readonly=True), types.Array(kind, 2), types.Array(kind), INDEX, WORDS
    )

    @kernel(signature)
    def advance(times: Any, facts: Any, intervals: Any, edges: Integers, owners: Words) -> int:
        """Return the first row that is no later than the last of its series, or -1."""
        for number in range(len(owners)):
            (start, end), own = run_of(edges, number), facts[owners[number]]
            latest, shortest, longest = own[LATEST], own[SHORTEST], own[LONGEST]
            for row in range(start, end):
                time = times[row]
                if time <= latest:
                    own[LATEST] = latest
                    return row
                interval = time - (latest if latest > never else time)
                if len(intervals):
                    intervals[row] = interval
                if interval != longest:
                    shortest = min(shortest, interval) if longest else interval
                    if interval > longest:
                        longest, own[LONGEST_END] = interval, time
                latest = time
            own[LATEST], own[SHORTEST], own[LONGEST] = latest, shortest, longest
        return -1

    return advance


@kernel(types.void(types.Array(types.int64, readonly=True), types.int64, INDEX, INDEX, WORDS))
def _follow_weekdays(
    times: Integers, ticks_in_day: int, expected: Integers, edges: Integers, owners: Words
) -> None:
    for number in range(len(owners)):
        (row, end), series = run_of(edges, number), owners[number]
        while row < end and expected[series] != _STRAYED:
            day = times[row] // ticks_in_day
            weekday = (day + _EPOCH_WEEKDAY) % 7
            in_turn = (expected[series] == _ANY_DAY) | (expected[series] == day)
            following = day + (3 if weekday == _FRIDAY else 1)
            expected[series] = following if in_turn and weekday <= _FRIDAY else _STRAYED
            row += 1


class Spacing:
    """Follows the times of each series, as int64 or as float64.

    Rows come in runs, as `Lags.lagged` takes them.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.facts: NDArray[Any] = np.empty((0, LONGEST_END + 1), dtype)
        self._next_weekdays = np.empty(0, np.int64)

    def advance(
        self,
        times: NDArray[Any],
        series: int,
        runs: tuple[Words, Integers | None],
        intervals: NDArray[Any] | None = None,
    ) -> tuple[int, bool] | None:
        """Take more rows, and fill any `intervals` with each one's time since its series' last.

        Return the first row that is no later than that, and whether it is just as late.
        """
        if (known := len(self.facts)) < series:
            self.facts = grown(self.facts, (max(series, known + known // 2), LONGEST_END + 1), 0)
            self.facts[known:, LATEST] = -np.inf if times.dtype.kind == "f" else -(2**63)
        intervals = np.empty(0, times.dtype) if intervals is None else intervals
        run = partial(_advancer(times.dtype.type).run, times, self.facts, intervals)
        found = threads.in_order(partial(run, *share) for share in shares_of(*runs))
        if (row := next((row for row in found if row >= 0), -1)) < 0:
            return None
        owners, edges = runs
        owner = owners[row if edges is None else edges.searchsorted(row, "right") - 1]
        return row, bool(times[row] == self.facts[owner, LATEST])

    def follow_weekdays(
        self, local: Integers, ticks_in_day: int, runs: tuple[Words, Integers | None]
    ) -> None:
        """Note which series still have a row on each day from Monday to Friday, and no other."""
        self._next_weekdays = grown(self._next_weekdays, (len(self.facts),), _ANY_DAY)
        owners, edges = runs
        edges = NONE if edges is None else edges
        _follow_weekdays.run(local, ticks_in_day, self._next_weekdays, edges, owners)

    @property
    def on_weekdays(self) -> NDArray[np.bool_]:
        return np.not_equal(self._next_weekdays, _STRAYED)
