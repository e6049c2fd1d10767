"""Measuring each series of a history up to each of its cutoffs, in one pass over its rows.

A *segment* is the rows of one series after one cutoff and up to the next. Each is measured as a
group, and then merged with those before it. Nothing is subtracted, so a huge value after a cutoff
leaves no trace in its scale.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.codes import SHORTEST_RUNS, WORDS, Codes, Words
from fastmetrics._cpu.lags import ABSENT, enlarge, run_bounds
from fastmetrics._cpu.program import merge_into
from fastmetrics._cpu.tiles import take
from fastmetrics._engine.batch import GroupIds
from fastmetrics._engine.state import State
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.selecting import codes_of, select_keys
from fastmetrics._groups.times import Times
from fastmetrics._history.cutoffs import Cutoffs, rounded_down
from fastmetrics._history.steps import Runs, as_numbers
from fastmetrics._jit import types
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import INDEX

MOST_SCALES = 20_000_000  # beyond one for each row of the cutoffs; each takes about 300 bytes

# What is kept for each series: where its cutoffs begin among the sorted ones, how many it has, and
# the number of its first segment. Its last segment has the rows after all its cutoffs.
_FIRST_CUTOFF, _CUTOFFS, _FIRST_SEGMENT = range(3)


@jitable
def _first_beyond(values: NDArray[Any], start: int, end: int, bound: Any, or_equal: bool) -> int:
    """Return the first place in an ascending range whose value is beyond a bound, or its end."""
    while start < end:
        middle = (start + end) // 2
        if values[middle] > bound or (or_equal and values[middle] == bound):
            end = middle
        else:
            start = middle + 1
    return start


@variants(np.int64, np.float64)
def _make_cut_runs(word: type) -> Kernel:
    """Make the kernel that cuts runs of rows at their series' cutoffs, for times of this type."""
    times_type = types.Array(types.int64 if word is np.int64 else types.float64, readonly=True)
    plans_type = types.Array(types.int64, 2)

    @kernel(types.int64(times_type, times_type, plans_type, WORDS, *[INDEX] * 3))
    def cut_runs(
        times: NDArray[Any],
        cutoffs: NDArray[Any],
        series: Integers,
        series_ids: Words,
        edges: Integers,
        segments: Integers,
        ends: Integers,
    ) -> int:
        """Write the segment and the end of each piece of a run. Return how many there are."""
        pieces = 0
        for run in range(len(series_ids)):
            (row, end), own = run_bounds(edges, run), series[series_ids[run]]
            first, last = own[_FIRST_CUTOFF], own[_FIRST_CUTOFF] + own[_CUTOFFS]
            while row < end:
                at = _first_beyond(cutoffs, first, last, times[row], True)
                row = _first_beyond(times, row + 1, end, cutoffs[at], False) if at < last else end
                segments[pieces], ends[pieces] = own[_FIRST_SEGMENT] + at - first, row
                pieces += 1
        return pieces

    return cut_runs


class Segments:
    """Gives the rows of a history their segments, and merges those up to each cutoff.

    The series that have equal labels for the keys of the cutoffs share a *set* of cutoffs.
    """

    _times: Times  # of each row of the cutoffs
    _order: Integers  # which sorts those rows by set, and then by time
    _sorted: NDArray[Any]  # their times in that order, as the kernel compares them

    def __init__(self, cutoffs: Cutoffs) -> None:
        self._cutoffs, self._has_times = cutoffs, False
        self._sets, self._set_of_rows = select_keys(cutoffs.rows, range(len(cutoffs.keys)))
        self._sizes = np.append(np.bincount(self._set_of_rows), 0)  # the last is for no set
        self._starts = self._sizes.cumsum() - self._sizes
        self._series = np.zeros((0, 3), np.int64)
        self._series_count = self._segment_count = 0

    def meet_times(self, times: Times, column: Any) -> None:
        """Convert and sort the cutoffs, given any of the history's times and their column."""
        if not self._has_times:
            self._times, self._has_times = self._cutoffs.as_times(times, column), True
            values = as_numbers(rounded_down(self._times.values, times.values.dtype))
            self._order = np.lexsort((values, self._set_of_rows))
            self._sorted = values[self._order]

    def meet_series(self, index: GroupIndex | None, numbers: Integers) -> None:
        """Look up the cutoffs of any new series. `numbers` has those of the groups of `index`."""
        known, count = self._series_count, int(numbers.max()) + 1
        if count <= known:
            return
        sets, is_new = np.zeros(count - known, np.int64), numbers >= known
        if index and self._sets:
            labels, ids = select_keys(index, self._cutoffs.keys)
            assert labels
            found = self._sets.find(labels, self._cutoffs.time_format)
            sets[numbers[is_new] - known] = found[ids[is_new]]
        if len(self._series) < count:
            self._series = enlarge(self._series, (max(count, known + known // 2), 3), 0)
        sizes = self._sizes[sets]
        ends = self._segment_count + (sizes + 1).cumsum()
        self._series[known:count] = np.column_stack([self._starts[sets], sizes, ends - sizes - 1])
        self._series_count, self._segment_count = count, int(ends[-1])
        if (scales := self._segment_count - count) > MOST_SCALES + len(self._cutoffs.rows):
            raise ValueError(
                f"{count:,} series with these cutoffs need {scales:,} scales, and the limit is "
                f"{MOST_SCALES:,}. Give the cutoffs a column for each key of the series, under "
                "the same name, so that each series has only its own."
            )

    def of_rows(self, times: Times, runs: Runs) -> GroupIds:
        """Return the segment of each of some rows, whose times ascend within each series."""
        (series_ids, edges), values = runs, as_numbers(times.values)
        most = len(values)
        if edges is not None:
            most = min(most, int(self._series[series_ids, _CUTOFFS].sum()) + len(series_ids))
        segments, new_edges = np.empty(most, np.int64), np.zeros(most + 1, np.int64)
        pieces = _make_cut_runs(values.dtype.type).run(
            values,
            self._sorted,
            self._series,
            series_ids,
            ABSENT if edges is None else edges,
            segments,
            new_edges[1:],
        )
        segments = segments[:pieces]
        codes, present = of_integers(segments)
        if edges is not None:
            codes = Codes(codes.per_row(), codes.size, edges=new_edges[: pieces + 1])
            if codes.size < pieces and SHORTEST_RUNS * pieces > len(values):
                codes = Codes(codes.per_row(), codes.size)
        return GroupIds(codes, GroupIndex.from_integers("segment", present))

    def up_to_cutoffs(self, state: State, series: GroupIndex | None) -> tuple[State, Times]:
        """Turn the state of the segments into that of each series up to each of its cutoffs.

        Also return the time of each group's cutoff.
        """
        assert state.index
        first_cutoffs, sizes, first_segments = self._series[: self._series_count].T
        if not sizes.any():
            assert series
            assert self._sets
            raise ValueError(
                f"No series of the history has a cutoff: its first is {series.label(0)!r}, and "
                f"that of the cutoffs {self._sets.label(0)!r}. Write the keys alike in both."
            )
        owners = np.arange(len(sizes), dtype=np.int64).repeat(sizes)
        ranks = np.arange(len(owners), dtype=np.int64) - (sizes.cumsum() - sizes)[owners]
        segments, rows = first_segments[owners] + ranks, self._order[first_cutoffs[owners] + ranks]

        every = GroupIndex.from_integers("segment", np.arange(self._segment_count, dtype=np.int64))
        if not np.array_equal(state.index.integers(), every.integers()):
            state = state.regroup(state.index.integers(), every)
        later = segments[ranks > 0]  # merges go in order, so each takes in all before it
        merge_into(state.layout, state.flat_cells, later, state.flat_cells, later - 1)

        index = self._cutoffs.rows
        has_all_keys = len(self._cutoffs.keys) == (len(series.names) if series else 0)
        if has_all_keys and len(rows) == len(index) and np.bincount(rows).all():
            # A call on the table of the cutoffs then finds its groups with no search.
            segments[rows], rows = segments.copy(), np.arange(len(rows), dtype=np.int64)
        else:
            assert series
            index = _side_by_side(series, owners, index, rows)
        state = state._replace(
            cells=take(state.cells, segments),
            row_counts=take(state.row_counts, segments),
            index=index,
        )
        values = self._times.values[rows]
        return state, Times(values, self._times.kind, values, np.zeros(len(rows), bool))


def _side_by_side(
    series: GroupIndex, owners: Integers, cutoffs: GroupIndex, rows: Integers
) -> GroupIndex:
    """Index pairs of a series and a row of the cutoffs, by the series' keys and the cutoff."""
    keys = [(series, key, owners) for key in range(len(series.names))] + [(cutoffs, -1, rows)]
    levels, codes = [], []
    for index, key, groups in keys:
        numbers, occurring = of_integers(codes_of(index, key)[groups])
        levels.append(index.stored(key)[0][occurring])
        codes.append(numbers.per_row().astype(np.int64))
    names, label_types = (*series.names, cutoffs.names[-1]), (*series.types, cutoffs.types[-1])
    return GroupIndex(names, label_types, levels, codes)
