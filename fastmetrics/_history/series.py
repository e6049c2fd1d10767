"""The errors of the seasonal naive forecast over a history, for each series.

That forecast is each row's value of a season before. With it as their prediction, the rows are
batches like any others, in which a pair with a missing end is omitted. Rows that are in time order
within each series take one read. At the first that is not, all are read again, held and sorted.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu.codes import Codes, Words
from fastmetrics._cpu.lags import Lags, enlarge
from fastmetrics._engine.batch import Batch, GroupIds
from fastmetrics._engine.state import Plan, State
from fastmetrics._engine.stream import BatchStream
from fastmetrics._errors import InputError
from fastmetrics._groups.dates import DateReader
from fastmetrics._groups.index import GroupIndex, GroupNumbering
from fastmetrics._groups.times import Times, to_times
from fastmetrics._history.cutoffs import Cutoffs
from fastmetrics._history.ordering import Slice, by_series, by_series_and_time
from fastmetrics._history.scales import SERIES_KEYS
from fastmetrics._history.segments import Segments
from fastmetrics._history.steps import ROWS, Clock, Step
from fastmetrics._io.columns import setting
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._views.chunk import Piece

_SLICE_VALUES = 2**22
_ROWS_PER_SERIES = 32  # slices grow with the series, to repay the time that their labels take


class Options(NamedTuple):
    """The options of a `History` that say which two values make a difference."""

    season: int
    trim_zeros: bool
    step: Step | str | None
    time_format: str | None = None
    cutoffs: Cutoffs | None = None


class PastBatch(NamedTuple):
    """Some rows of a history, as the caller gave them."""

    batch: Batch  # its truth is the past values
    time: Any  # a column that can be sliced, or None
    where: Callable[[int], str]  # describes a row's place, for messages


class _OutOfOrderError(Exception):
    """A series goes back in time. `place` says where, which may take a sort to work out."""

    def __init__(self, place: Callable[[], str]) -> None:
        self.place = place


class _NaiveForecaster:
    """Turns the rows of a history into batches whose prediction is the seasonal naive forecast."""

    def __init__(self, options: Options) -> None:
        self._options, self._numbering = options, GroupNumbering()
        self._dates = DateReader(options.time_format)
        self._kinds: dict[str, str] = {}
        self.unit: str | None = None
        self.ends: Times | None = None  # the time of each series' last value
        self.segments = options.cutoffs and Segments(options.cutoffs)

    @property
    def index(self) -> GroupIndex | None:
        """The series so far, in the order of their numbers; None if the rows have no keys."""
        return self._numbering.index() if len(self._numbering) else None

    def slices(self, past: Iterable[PastBatch]) -> Iterator[Slice]:
        """Cut the rows into slices, and number the series as they first appear."""
        for whole, time, where in self._dates.read_ahead(past, lambda each: each.time):
            self.unit, outputs, start = whole.chunk.unit, len(whole.chunk.outputs), 0
            self._check_same("values", f"{outputs} output(s) of {self.unit or 'numbers'}")
            while start < whole.chunk.rows:
                size = max(_SLICE_VALUES // outputs, _ROWS_PER_SERIES * len(self._numbering))
                batch, place = whole.slice(start, start + size), partial(_place_from, where, start)
                span, times = batch.chunk.span, None
                if time is not None:
                    times = self._to_times(time[span.start : span.stop], place)
                yield Slice(batch, *self._encode(batch), times, place)
                start += len(span)

    def _to_times(self, column: Any, where: Callable[[int], str]) -> Times:
        times = to_times(column, where, self._dates)
        if times.missing is not None:
            raise ValueError(f"The time is missing at {where(int(times.missing.argmax()))}.")
        self._check_same("times", f"{times.kind} of {times.values.dtype}")
        if self.segments:
            self.segments.meet_times(times, column)
        return times

    def _check_same(self, what: str, kind: str) -> None:
        if (earlier := self._kinds.setdefault(what, kind)) != kind:
            raise ValueError(f"The {what} of the history are {earlier}, and later {kind}.")

    def _encode(self, batch: Batch) -> tuple[Codes, Words]:
        """Return a code for each row's series, and the series' numbers, which ascend."""
        if batch.keys:
            codes, index = batch.keys.encode(batch.chunk.span)
            series = self._numbering.add(index)
            if self.segments:
                self.segments.meet_series(index, series)
            if not (series[1:] > series[:-1]).all():  # two codes may also spell one label
                series, ids = np.unique(series, return_inverse=True)
                codes = codes.renumbered(ids, len(series))
            return codes, series.astype(np.uint32)
        if self.segments:
            self.segments.meet_series(None, np.zeros(1, np.int64))
        only, edges = np.zeros(1, np.uint32), np.array([0, batch.chunk.rows], np.int64)
        return Codes(only, 1, edges=edges), only

    def _in_series(self, number: int) -> str:
        """Name a series, to follow a place in a message."""
        return f" in the series {index.label(number)!r}" if (index := self.index) else ""

    def _place(self, rows: Slice, row: int) -> str:
        return f"{rows.where(row)}{self._in_series(int(rows.series[rows.codes.per_row()[row]]))}"

    def forecasts(self, slices: Iterable[Slice]) -> Iterator[Batch]:
        """Yield each slice with its naive forecast, grouped by its series or their segments."""
        season, trim_zeros, step, *_ = self._options
        lags, clock, self.ends = None, None, None
        off_step: ValueError | None = None  # which may only mean that a later row is out of order

        def forecast(rows: Slice) -> Batch:
            nonlocal lags, clock, off_step
            batch, codes, series, times, _ = rows
            chunk, count, skips = batch.chunk, max(len(self._numbering), 1), None
            runs = series[codes.to_array()], codes.edges
            if times:
                clock = clock or Clock(step, times)
                if early := clock.first_early(times, count, runs):
                    raise self._disorder(partial(self._place, rows, early[0]), is_repeated=early[1])
                try:
                    skips = clock.absent_steps(times, count, runs, partial(self._place, rows))
                except ValueError as error:
                    off_step = off_step or error
            lags = lags or Lags(len(chunk.outputs), season, trim_zeros, isinstance(step, Step))
            lagged, last_rows = lags.lagged(chunk.truth, chunk.span, count, runs, skips)
            self.ends = times and _update_ends(self.ends, times, last_rows)
            naive = chunk.truth._replace(pieces=[Piece(lagged, row=chunk.span.start)])
            if self.segments and times:
                group_ids = self.segments.of_rows(times, runs)
            else:
                numbers = GroupIndex.from_integers("series", series.astype(np.int64))
                group_ids = GroupIds(codes, numbers)
            return replace(batch, chunk=chunk._replace(predictions=(naive,)), group_ids=group_ids)

        for batch in map(forecast, slices):
            yield batch
            del batch.chunk  # or its reader would hold these copies while the next ones are made
        if off_step:
            raise off_step
        if clock:
            clock.refuse_uneven(max(len(self._numbering), 1), self._in_series)

    def _disorder(self, place: Callable[[], str], is_repeated: bool) -> Exception:
        """Return the error for a time that is no later than the one before it in its series."""
        if not is_repeated:
            return _OutOfOrderError(place)
        keys = "all the keys that tell them apart in" if self.index else "their labels as"
        return InputError(
            f"The time at {place()} is repeated. If there are several series, give {keys} ",
            SERIES_KEYS,
            f". To take the rows as they come, give no times, and {setting('step', ROWS)}.",
        )


def _place_from(where: Callable[[int], str], start: int, row: int) -> str:
    return where(start + row)


def _update_ends(ends: Times | None, times: Times, last_rows: Integers) -> Times:
    """Update the time of each series' last value, from its last row in a slice, or -1 for none."""
    shape, has_value = last_rows.shape, last_rows >= 0
    values = enlarge(ends.values if ends else times.values[:0], shape, times.values[0])
    missing = enlarge(ends.missing if ends else np.empty(0, bool), shape, True)  # type: ignore[arg-type]
    values[has_value], missing[has_value] = times.values[last_rows[has_value]], False
    return Times(values, times.kind, values, missing)


def measure_naive_errors(
    plan: Plan, read: Callable[[], Iterable[PastBatch]], rereadable: bool, options: Options
) -> tuple[State, Times | None]:
    """Measure the naive forecast by series. Also return the time of each series' last value.

    With cutoffs, each group is a series up to one of them, whose time is returned. Without those
    or keys the rows are one group, and the state then has no index.
    """
    forecaster = _NaiveForecaster(options)

    def where(row: int) -> str:
        for past in read():
            if row < past.batch.chunk.rows:
                break
            row -= past.batch.chunk.rows
        return past.where(row)

    def measure_slices(slices: Iterable[Slice]) -> State:
        return BatchStream(partial(forecaster.forecasts, slices), rereadable=False).read(plan)[0]

    state = None
    try:
        state = measure_slices(map(by_series, forecaster.slices(read())))
    except _OutOfOrderError as error:
        if not rereadable:
            raise ValueError(
                f"The history goes back in time at {error.place()}, and cannot be read again to be "
                "sorted. Sort it by time, or pass a file or a table in memory."
            ) from None
    if not state:  # the error has now let go of its slice
        state = measure_slices([by_series_and_time(forecaster.slices(read()), where)])
    if forecaster.segments and state.index:
        state = state._replace(unit=forecaster.unit)
        return forecaster.segments.up_to_cutoffs(state, forecaster.index)
    # The series were numbered as they first appeared, which is also the order of the groups.
    return state._replace(index=forecaster.index, unit=forecaster.unit), forecaster.ends
