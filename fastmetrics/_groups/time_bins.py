"""Bins of time, cut on the clock of the times' own zone. Each is labelled by its start.

Days, weeks and months are labelled by a date, and shorter periods by a time. An hour that the
clocks repeat is two bins, while a longer period that holds the change is one, of another length.
"""

import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.codes import Codes
from fastmetrics._cpu.tiles import for_each_tile
from fastmetrics._groups.dates import DateReader
from fastmetrics._groups.factorising import Column, factorise, object_array, of_integers
from fastmetrics._groups.labels import MISSING_WORDS, Label, LabelType
from fastmetrics._groups.levels import Level
from fastmetrics._groups.periods import (
    DAY,
    EPOCH,
    FIRST_INSTANT,
    LAST_INSTANT,
    MICROSECOND,
    Period,
    offset_of,
    wall_times,
)
from fastmetrics._groups.texts import unpack
from fastmetrics._groups.times import parse_time, stored_values
from fastmetrics._groups.zones import standard_zone, transitions, zone_names, zone_of
from fastmetrics._recognition import is_instance
from fastmetrics._statistics.arithmetic import Integers

_NAT = np.iinfo(np.int64).min
_MISSING = {word.lower() for word in (*MISSING_WORDS, "NaT")}


class Periods(NamedTuple):
    """Asks for bins of one period. `dates` reads the batches of a column that is text."""

    period: Period
    dates: DateReader | None = None  # None where the column comes whole

    def __str__(self) -> str:
        return f'"{self.period}"'


class _Instants(NamedTuple):
    """Some times, in microseconds from 1970. Those that have a zone or an offset are in UTC."""

    values: Integers  # with `_NAT` for those that are missing
    zone: datetime.tzinfo | None = None
    offsets: Integers | None = None  # of each from UTC, where that is all that is known of a zone


class TimeBins:
    """A column of dates or times, which is encoded by the period that each falls in."""

    def __init__(self, name: str, column: Column, rule: Periods) -> None:
        self._name, self._column, self._period = name, column, rule.period
        self._dates = rule.dates or DateReader()

    def encode(self, span: range) -> tuple[Codes, Level, LabelType]:
        """Return the code of each row in a span, the label of each code, and the labels' type."""
        column = self._column[span.start : span.stop]
        if (stored := stored_values(column)) is not None:
            return self._encode(_Instants(self._in_microseconds(stored), zone_of(column)))
        ids, level, label_type = self._encoded_by_value
        codes, occurring = of_integers(ids[span.start : span.stop])
        return codes, level[occurring], label_type

    @cached_property
    def _encoded_by_value(self) -> tuple[NDArray[Any], Level, LabelType]:
        """The bin of each row, for objects and text. Any row may show how dates are written."""
        rows, values = factorise(self._name, self._column)
        codes, level, label_type = self._encode(self._read(list(unpack(values))))
        return rows.renumbered(codes.per_row().astype(np.int64), 0).per_row(), level, label_type

    def _in_microseconds(self, stored: NDArray[Any]) -> Integers:
        """Convert NumPy's times of any unit, rounding down."""
        if stored.dtype.kind != "M":
            raise self._not_times("durations" if stored.dtype.kind == "m" else "numbers")
        ticks = stored.view(np.int64)
        if stored.dtype == "M8[ns]":  # NumPy's own cast is several times slower
            return np.where(ticks == _NAT, _NAT, ticks // 1000)
        if stored.dtype != "M8[us]" and np.can_cast(stored.dtype, "M8[us]"):  # which may overflow
            extremes = np.array([np.fmin.reduce(stored), np.fmax.reduce(stored)]).astype("M8[Y]")
            if (np.abs(extremes[~np.isnat(extremes)].view(np.int64)) > 10_000).any():
                raise self._beyond_calendar()
        return stored.astype("M8[us]", copy=False).view(np.int64)

    def _read(self, values: list[Any]) -> _Instants:
        """Convert distinct values that are objects or text."""
        values = [None if _is_missing(value) else value for value in values]
        self._dates.observe(values)
        times = [self._to_time(value) for value in values if value is not None]
        tzinfos: list[Any] = [getattr(time, "tzinfo", None) for time in times]
        distinct = {id(tzinfo): tzinfo for tzinfo in tzinfos}.values()
        if None in distinct and len(distinct) > 1:
            raise ValueError(f"The values of {self._name!r} mix times with a zone and without.")
        instants, offsets = np.full(len(values), _NAT), np.zeros(len(values), np.int64)
        is_present = np.array([value is not None for value in values])
        offsets[is_present] = list(map(offset_of, times))
        instants[is_present] = wall_times(times) - offsets[is_present]
        if None in distinct or not times:
            return _Instants(instants)
        if all(isinstance(tzinfo, datetime.timezone) for tzinfo in distinct):
            texts = (value.rstrip() for value in values if isinstance(value, str))
            if not (offsets.any() or any(text[-1].isdigit() for text in texts)):
                return _Instants(instants, datetime.UTC)  # whereas +00:00 may be London's winter
            if self._period.within_hour:
                return _Instants(instants, None, offsets)
            # Offsets do not tell when the clocks changed, and so at what instant such a bin began.
            return _Instants(instants + offsets)
        zone, *others = map(standard_zone, distinct)
        if other := next((each for each in others if each != zone), None):
            raise ValueError(
                f"The times of {self._name!r} are in several zones, such as {zone} and {other}, "
                "whose periods differ. Convert them to one."
            )
        return _Instants(instants, zone)

    def _to_time(self, value: Any) -> datetime.date:
        """Return one value as a date or a time, or raise ValueError."""
        time = value
        if isinstance(value, str) and (time := parse_time(value, self._dates)) is None:
            raise self._dates.refusal(f"A time of {self._name!r}", value)
        if isinstance(value, np.datetime64):
            instant = int(self._in_microseconds(np.array([value]))[0])
            self._check_range(instant, instant)
            time = EPOCH + instant * MICROSECOND
        if not isinstance(time, datetime.date):
            kind = "numbers" if isinstance(time, int | float | np.number) else "not times"
            raise self._not_times(f"{kind}, such as {value}")
        return time

    def _encode(self, times: _Instants) -> tuple[Codes, Level, LabelType]:
        """Encode times by their bins. Rows get a key first, so that few need any further work."""
        instants, period = times.values, self._period
        missing = instants == _NAT if instants.min() == _NAT else None
        if missing is not None:
            if missing.all():
                return of_integers(instants)[0], object_array([None]), LabelType(period=period)
            instants = np.where(missing, instants.max(), instants)
        self._check_range(instants.min(), instants.max())
        keys, offsets = self._keys(times._replace(values=instants))
        if missing is not None:
            keys[missing] = keys.max() + 1
        codes, keys = of_integers(keys)
        steps, places = np.divmod(keys if missing is None else keys[:-1], len(offsets))
        if period.on_calendar:
            starts, labels, kind = *self._dates_of(steps), "date"
        else:
            walls = steps * self._step
            starts, labels = self._times_of(walls, offsets[places], times)
            kind = "aware" if times.zone or times.offsets is not None else "naive"
        if missing is not None:
            starts, labels = np.append(starts, len(labels)), [*labels, None]
        if (starts != np.arange(len(starts))).any():
            codes = codes.renumbered(starts, len(labels))
        return (
            codes,
            object_array(labels),
            LabelType(kind, zones=zone_names(times.zone), period=period),
        )

    @property
    def _step(self) -> int:
        """The microseconds in which wall times are counted: the period, or a day of it."""
        return DAY if self._period.on_calendar else self._period.nanoseconds // 1000

    def _keys(self, times: _Instants) -> tuple[Integers, Integers]:
        """Return a key for each time, and the distinct offsets that the keys tell apart.

        A key pairs the whole steps in the wall time with the place of its offset among those.
        """
        instants, zone, own_offsets = times
        table = transitions(zone, instants) if zone else None
        all_offsets = table.offsets if table else own_offsets
        distinct = np.zeros(1, np.int64) if all_offsets is None else np.unique(all_offsets)
        told_apart = distinct[:1] if self._period.on_calendar else distinct
        keys = np.empty(len(instants), np.int64)

        def fill(cut: slice) -> None:
            offsets = distinct[0]
            if all_offsets is not None and len(distinct) > 1:
                offsets = all_offsets[table.place_of(instants[cut]) if table else cut]
            np.floor_divide(instants[cut] + offsets, self._step, out=keys[cut])
            if len(told_apart) > 1:
                keys[cut] = keys[cut] * len(distinct) + distinct.searchsorted(offsets)

        for_each_tile(fill, len(keys))
        return keys, told_apart

    def _dates_of(self, days: Integers) -> tuple[Integers, list[Label]]:
        """Return the bin that each day is in, and the first date of each bin."""
        firsts, numbers = np.unique(self._period.first_days(days), return_inverse=True)
        self._check_range(int(firsts[0]) * DAY, int(firsts[-1]) * DAY)
        return numbers, firsts.view("M8[D]").tolist()

    def _times_of(
        self, walls: Integers, offsets: Integers, times: _Instants
    ) -> tuple[Integers, list[Label]]:
        """Return the bin that starts at each wall time, for rows of some offset; and the labels."""
        starts = walls - offsets
        if times.zone:
            starts, offsets = _starts_in_zone(walls, offsets, times.zone)
        starts, firsts, numbers = np.unique(starts, return_index=True, return_inverse=True)
        walls = starts + offsets[firsts]
        self._check_range(walls.min(), walls.max())
        labels = walls.view("M8[us]").tolist()
        if times.zone or times.offsets is not None:
            fixed_zone = cache(lambda offset: datetime.timezone(offset * MICROSECOND))
            zones = map(fixed_zone, offsets[firsts].tolist())
            labels = [time.replace(tzinfo=zone) for time, zone in zip(labels, zones, strict=True)]
        return numbers, labels

    def _check_range(self, earliest: int, latest: int) -> None:
        if earliest < FIRST_INSTANT or latest > LAST_INSTANT:
            raise self._beyond_calendar()

    def _beyond_calendar(self) -> ValueError:
        return ValueError(
            f'Some bin of "{self._period}" of {self._name!r} starts outside the years 1 to 9999. '
            "Check the unit of its times, and make any that stand for no time missing."
        )

    def _not_times(self, held: str) -> ValueError:
        return ValueError(
            f'The period "{self._period}" is for dates and times, and the values of {self._name!r} '
            f"are {held}. Convert them to times; or to bin numbers, give a count or edges."
        )


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _MISSING
    return value is None or is_instance(value, "pandas.api.typing", "NAType") or value != value


def _starts_in_zone(
    walls: Integers, offsets: Integers, zone: datetime.tzinfo
) -> tuple[Integers, Integers]:
    """Return the instant at which the clock showed each wall time, and its offset then.

    `offsets` are those of the bins' rows, which may have come after a change of the clocks. A wall
    time that the change skipped gives the instant of the change.
    """
    guesses = walls - offsets
    table = transitions(zone, np.concatenate([guesses - DAY, guesses, guesses + DAY]))
    places = table.place_of(guesses)
    next_changes = np.append(table.starts, LAST_INSTANT + 2 * DAY)[places + 1]
    starts = np.minimum(walls - table.offsets[places], next_changes)
    return starts, table.offsets[table.place_of(starts)]
