"""Kernels that relate each row of a time series to earlier ones: by its lag, and by its interval.

The series may be interleaved and chunked.

Each series keeps its last rows in a ring buffer, which grows with them until it holds a season.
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

# The fields of a series' cursor: its rows so far; and where steps may be absent, the step of its
# latest row, and the number of its first row that is less than a season before that.
_SEEN, _STEP, _OLDEST = range(3)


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


@jitable
def _search_ring(
    y: Floats,
    skips: Integers,
    ring: tuple[Floats, Integers],
    cursor: Integers,
    season: int,
    lagged: Floats,
) -> None:
    """Do as `_shift_through_ring` does, for rows that may each follow some `skips` absent steps.

    An absent step takes no room: the ring has the value and the step of each row. `cursor` has the
    fields of the series, of which this advances _STEP and _OLDEST.
    """
    (values, steps), seen, step, oldest = ring, cursor[_SEEN], cursor[_STEP], cursor[_OLDEST]
    slot, oldest_slot = seen % season, oldest % season
    for i in range(len(y)):
        step += 1 + (min(skips[i], season) if len(skips) else 0)
        lagged[i] = np.nan
        while oldest < seen + i and step - steps[oldest_slot] >= season:
            if step - steps[oldest_slot] == season:
                lagged[i] = values[oldest_slot]
            oldest, oldest_slot = oldest + 1, oldest_slot + 1 if oldest_slot + 1 < season else 0
        values[slot], steps[slot] = y[i], step
        slot = slot + 1 if slot + 1 < season else 0
    cursor[_STEP], cursor[_OLDEST] = step, oldest


@kernel(
    types.void(
        TABLE,
        types.UniTuple(types.int64, 6),
        INDEX,
        WORDS,
        *[INDEX] * 2,
        types.Array(types.int64, 3),
        types.Array(types.int64, 2),
        MATRIX,
        types.Array(types.int64, 2),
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
    starts: Integers,
    cursors: Table,
    last_observed: Table,
    rings: Floats,
    steps: Table,
    lagged: Floats,
) -> None:
    """Write each row's value of a season before to `lagged`, for some outputs of some runs of rows.

    It updates each series' ring, its cursor, and its last row that is not NaN. With `trim_zeros`,
    a series starts at its first value that is neither 0 nor NaN.
    """
    fetch, first_row, first_output, end_output, season, trim_zeros = settings
    scratch = stack_array(BLOCK_ROWS, np.float64)
    for output in range(first_output, end_output):
        for run in range(len(series_ids)):
            (start, end), series = run_bounds(edges, run), series_ids[run]
            cursor, ring = cursors[series, output], rings[output][starts[series] :]
            for row in range(start, end, BLOCK_ROWS):
                out = lagged[output, row : min(row + BLOCK_ROWS, end)]
                (y,) = fetch_from(fetch, table, output, first_row + row, scratch[: len(out)])
                seen, zeros = cursor[_SEEN], 0
                while trim_zeros and not seen and zeros < len(y) and not abs(y[zeros]) > 0:
                    out[zeros], zeros = np.nan, zeros + 1
                if len(steps):
                    both = ring, steps[output][starts[series] :]
                    _search_ring(y[zeros:], skips[row + zeros :], both, cursor, season, out[zeros:])
                else:
                    _shift_through_ring(y[zeros:], ring, seen, season, out[zeros:])
                cursor[_SEEN] = seen + len(y) - zeros
                last = len(y) - 1
                while last >= 0 and y[last] != y[last]:
                    last -= 1
                if last >= 0:
                    last_observed[series, output] = row + last


@kernel(types.void(MATRIX, INDEX, MATRIX, INDEX, INDEX))
def _move_rings(
    source: Floats, starts: Integers, target: Floats, new_starts: Integers, sizes: Integers
) -> None:
    """Copy rings of these sizes to their new places, in each line of two arrays."""
    for line in range(len(source)):
        for ring in range(len(sizes)):
            start = starts[ring]
            copy_floats(source[line][start : start + sizes[ring]], target[line][new_starts[ring] :])


def split_runs(series_ids: Words, edges: Integers | None) -> list[tuple[Integers, Words]]:
    """Divide runs of rows among threads, and return the edges and the series ids of each share.

    No two threads may have the same series, so there is only one share if any has several runs.
    """
    if edges is None:
        return [(ABSENT, series_ids)]
    cuts = threads.slices_for_threads(int(edges[-1]))
    can_share = len(cuts) == 1 or (series_ids[1:] > series_ids[:-1]).all()
    if not (can_share or np.bincount(series_ids).max() == 1):
        return [(edges, series_ids)]
    bounds = dict.fromkeys([0, *edges.searchsorted([cut.stop for cut in cuts]).tolist()])
    return [(edges[a : b + 1], series_ids[a:b]) for a, b in itertools.pairwise(bounds)]


def enlarge(array: NDArray[Any], shape: tuple[int, ...], fill: float) -> NDArray[Any]:
    """Return an array enlarged to `shape`, with `fill` in any new places."""
    if array.shape == shape:
        return array
    larger = np.full(shape, fill, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Lags:
    """The last season of each series, from which later rows get their value of a season before.

    With `has_steps`, rows may follow absent steps.
    """

    def __init__(self, outputs: int, season: int, trim_zeros: bool, has_steps: bool) -> None:
        self._season, self._trim_zeros = int(season), bool(trim_zeros)
        self._cursors = np.empty((0, outputs, _OLDEST + 1 if has_steps else 1), np.int64)
        # The rings lie side by side, in a line for each output's values, and then for its steps.
        self._rings, self._used = np.empty((outputs * (1 + has_steps), 0)), 0
        self._starts = self._sizes = np.empty(0, np.int64)

    def _reserve(self, series: int, series_ids: Words, edges: Integers | None) -> None:
        """Grow the state to hold so many series, and these runs of their rows.

        A ring that is too small doubles, up to a season, and moves to the end of the others.
        """
        if (known := len(self._sizes)) < series:
            room = max(series, known + known // 2)
            self._cursors = enlarge(self._cursors, (room, *self._cursors.shape[1:]), 0)
            self._starts, self._sizes = (
                enlarge(k, (room,), 0) for k in (self._starts, self._sizes)
            )
        old_sizes, source = self._sizes, self._rings
        if old_sizes[:series].min() == self._season:
            return
        rows = np.bincount(series_ids, None if edges is None else np.diff(edges), len(old_sizes))
        needed = rows.astype(np.int64) + self._cursors[..., _SEEN].max(axis=1)
        moved = np.flatnonzero(needed.clip(max=self._season) > old_sizes)
        self._sizes = sizes = old_sizes.copy()
        sizes[moved] = np.maximum(needed[moved], 2 * old_sizes[moved]).clip(max=self._season)
        if self._used + sizes[moved].sum() > source.shape[1]:  # this also closes up the holes
            self._rings = np.empty((len(source), sizes.sum() + old_sizes.sum() // 2))
            moved, self._used = np.arange(len(sizes)), 0
        starts = self._used + sizes[moved].cumsum() - sizes[moved]
        _move_rings.run(source, self._starts[moved], self._rings, starts, old_sizes[moved])
        self._starts[moved], self._used = starts, self._used + int(sizes[moved].sum())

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
        self._reserve(series, series_ids, edges)
        table, lagged = blocks.describe(values), np.empty((values.outputs, len(span)))
        last_observed = np.full(self._cursors.shape[:2], -1, np.int64)
        output_cuts = threads.even_slices(
            len(lagged), min(len(lagged), threads.threads_for(lagged.size))
        )
        tasks = list(itertools.product(split_runs(series_ids, edges), output_cuts))
        rings = self._rings[: len(lagged)], self._rings[len(lagged) :].view(np.int64)
        state = ABSENT if skips is None else skips, self._starts, self._cursors, last_observed
        options = self._season, self._trim_zeros

        def work(task: int) -> None:
            task_runs, outputs = tasks[task]
            settings = blocks.fetch.address, span.start, outputs.start, outputs.stop, *options
            _lag_runs.run(table, settings, *task_runs, *state, *rings, lagged)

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
        run = partial(_follow_weekdays.run, local, ticks_in_day, self._next_weekdays)
        threads.run_in_order(partial(run, *share) for share in split_runs(*runs))

    @property
    def on_weekdays(self) -> NDArray[np.bool_]:
        """For each series, whether its rows so far fall on consecutive weekdays."""
        return np.not_equal(self._next_weekdays, _STRAYED)
