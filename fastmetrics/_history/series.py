"""The errors of the seasonal naive forecast over a history, for each series.

That forecast is each row's value of a season before. With it the rows are pairs like any others,
and a pair with a missing end is omitted. Rows that are in time order within each series take one
read. At the first that is not, all are read again, held and sorted.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu import blocks, groups
from fastmetrics._cpu.codes import Codes, Words
from fastmetrics._cpu.lags import Lags, grown
from fastmetrics._cpu.program import merge_into
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.state import Plan, State
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.labels import Label, LabelType, by_group, by_key, together
from fastmetrics._groups.times import Times, to_times
from fastmetrics._history.steps import ROWS, Clock, Step
from fastmetrics._io.columns import setting
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import Chunk, Piece

_SLAB_VALUES = 2**22
_ROWS_PER_SERIES = 32  # a slab grows, to repay the time that its labels take


class Options(NamedTuple):
    season: int
    trim_zeros: bool
    step: Step | str | None


class Past(NamedTuple):
    rows: Batch  # whose prediction is their truth
    time: Any  # a sliceable column, or None
    where: Callable[[int], str]  # a row's place, for messages


class _Slab(NamedTuple):
    rows: Batch
    codes: Codes
    series: Words  # of each code
    times: Times | None
    where: Callable[[int], str]


class _OutOfOrder(Exception):
    """Its argument says where."""


class _Series:
    """Numbers the series as they first appear, and checks that all rows are of one kind."""

    def __init__(self) -> None:
        self.places: dict[Label, int] = {}
        self.keys: tuple[str, ...] = ()
        self.types: tuple[LabelType, ...] = ()
        self._kinds: dict[str, Any] = {}
        self.unit: str | None = None

    def slabs(self, parts: Iterable[Past]) -> Iterator[_Slab]:
        for whole, time, where in parts:
            self.unit, outputs, start = whole.chunk.unit, len(whole.chunk.outputs), 0
            self._same("values", f"{outputs} output(s) of {self.unit or 'numbers'}")
            while start < whole.chunk.rows:
                size = max(_SLAB_VALUES // outputs, _ROWS_PER_SERIES * len(self.places))
                rows = whole.slab(start, start + size)
                span = rows.chunk.span

                def place(row: int, start: int = start, where: Any = where) -> str:
                    return str(where(start + row))

                times = None if time is None else to_times(time[span.start : span.stop], place)
                if times and times.missing is not None:
                    raise ValueError(
                        f"The time is missing at {place(int(times.missing.argmax()))}."
                    )
                if times:
                    self._same("times", f"{times.kind} of {times.values.dtype}")
                yield _Slab(rows, *self._coded(rows), times, place)
                start += len(span)

    def _same(self, what: str, kind: str) -> None:
        if (earlier := self._kinds.setdefault(what, kind)) != kind:
            raise ValueError(f"The {what} of the history are {earlier}, and later {kind}.")

    def _coded(self, rows: Batch) -> tuple[Codes, Words]:
        labels: Sequence[Label] = [()]
        codes = Codes(np.zeros(1, np.uint32), 1, edges=np.array([0, rows.chunk.rows], np.int64))
        if rows.keys:
            factors, types = rows.keys.factorise(rows.chunk.span)
            codes, labels, self.keys = factors.codes, factors.labels(), rows.keys.names
            pairs = zip(self.types or types, types, strict=True)
            self.types = tuple(map(together, self.keys, pairs))
            if any(own.rules.widens for own in types):
                columns = zip(types, by_key(labels, len(types)), strict=True)
                labels = by_group([own.each("meaning", each) for own, each in columns])
        places = self.places
        numbers = (places.setdefault(label, len(places)) for label in labels)
        return codes, np.fromiter(numbers, np.uint32, len(labels))

    def named(self, number: int) -> str:
        label = next(itertools.islice(self.places, number, None))
        return f" in the series {label!r}" if self.keys else ""


def _summed(
    plan: Plan, slabs: Iterable[_Slab], known: _Series, options: Options
) -> tuple[Floats, Times | None]:
    """Return the cells of each series, and the time of its last value."""
    lags, clock, cells, ends = None, None, np.empty((0, 0, 0)), None
    off_step: ValueError | None = None  # it may only be that rows are out of order, and come later
    for rows, codes, series, times, where in slabs:
        chunk, count, skips = rows.chunk, len(known.places), None
        identity, runs = plan.identity(len(chunk.outputs)), (series[codes.listed()], codes.edges)

        def place(row: int, slab: tuple[Any, ...] = (where, series, codes)) -> str:
            where, series, codes = slab
            return f"{where(row)}{known.named(int(series[codes.of_rows()[row]]))}"

        if times:
            clock = clock or Clock(options.step, times)
            if early := clock.first_early(times, count, runs):
                row, repeated = early
                if not repeated:
                    raise _OutOfOrder(place(row))
                advice = "all the keys that tell them apart in" if known.keys else "their labels as"
                raise ValueError(
                    f"The time at {place(row)} is repeated. If there are several series, give "
                    f"{advice} `by`. To take the rows as they come, give no times, and "
                    f"{setting('step', ROWS)}."
                )
            try:
                skips = clock.absent_steps(times, count, runs, place)
            except ValueError as error:
                off_step = off_step or error

        lags = lags or Lags(len(identity), options.season, options.trim_zeros)
        lagged, last_rows = lags.lagged(chunk.truth, chunk.span, count, runs, skips)
        ends = times and _with_ends(ends, times, last_rows)
        naive = chunk.truth._replace(pieces=[Piece(lagged, row=chunk.span.start)])
        with rows.naming_bad_values():
            own, _ = groups.reduce(
                plan, identity, chunk._replace(predictions=(naive,)), codes
            ).finished()
        if count > len(cells):
            more = np.tile(identity, (max(count - len(cells), len(cells) // 2), 1, 1))
            cells = np.concatenate([cells, more]) if len(cells) else more
        merge_into(plan, cells, series.astype(np.int64), own)
    if off_step:
        raise off_step
    if clock:
        clock.refuse_uneven(len(known.places), known.named)
    return cells[: len(known.places)], ends


def _with_ends(ends: Times | None, times: Times, last_rows: Integers) -> Times:
    """Update the time of each series' last value, from its row in a slab, which may be -1."""
    shape, has_value = last_rows.shape, last_rows >= 0
    values = grown(ends.values if ends else times.values[:0], shape, times.values[0])
    missing = grown(ends.missing if ends else np.empty(0, bool), shape, True)  # type: ignore[arg-type]
    values[has_value], missing[has_value] = times.values[last_rows[has_value]], False
    return Times(values, times.kind, values, missing)


def _in_order(slabs: Iterable[_Slab], locate: Callable[[int], str]) -> Iterator[_Slab]:
    """All rows as one slab, by series and time."""
    held = []
    for rows, codes, series, times, _ in slabs:
        values = blocks.read_span(rows.chunk.truth, rows.chunk.span)
        if np.isinf(values).any():
            raise rows.refusal()
        assert times
        kind, zoned = times.kind, times.local is not times.values
        clocks = np.array(times.values), np.array(times.local[: None if zoned else 0])
        held.append((values, series[codes.of_rows()], *clocks))
    values, owners, instants, local = map(np.concatenate, zip(*held, strict=True))
    del held
    order = np.lexsort((instants, owners))
    instants = instants[order]
    ordered = Times(instants, kind, local[order] if zoned else instants)
    codes, present = of_integers(owners[order])
    rows = Batch(Chunk.of([values[order]] * 2, omit_missing=True))
    yield _Slab(rows, codes, present, ordered, lambda row: locate(int(order[row])))


def naive_errors(
    plan: Plan, read: Callable[[], Iterable[Past]], rereadable: bool, options: Options
) -> tuple[State, Times | None]:
    """Return a state whose groups are the series, and the time of each one's last value."""

    def locate(row: int) -> str:
        for past in read():
            if row < past.rows.chunk.rows:
                break
            row -= past.rows.chunk.rows
        return past.where(row)

    known = _Series()
    try:
        cells, ends = _summed(plan, known.slabs(read()), known, options)
    except _OutOfOrder as error:
        if not rereadable:
            raise ValueError(
                f"The history goes back in time at {error}, and cannot be read again to be "
                "sorted. Sort it by time, or pass a file or a table in memory."
            ) from None
        cells, ends = _summed(plan, _in_order(known.slabs(read()), locate), known, options)
    state = State(plan, cells, np.empty((0, 3), np.int64), {}, known.unit, known.keys, known.types)
    return state._replace(labels=list(known.places)), ends
