"""Periods such as "28d": their spelling, and their arithmetic on the calendar.

Times are counted in microseconds from 1970. A *wall time* is what a zone's clock shows, counted as
if that zone were UTC.
"""

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._statistics.arithmetic import Integers

EXAMPLES = '"15min", "6h", "1d", "1w", "1mo", "1q" or "1y"'  # for messages
SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86400 * 10**6
MICROSECOND = datetime.timedelta(microseconds=1)
EPOCH = datetime.datetime(1970, 1, 1)
FIRST_INSTANT = (datetime.datetime.min - EPOCH) // MICROSECOND
LAST_INSTANT = (datetime.datetime.max - EPOCH) // MICROSECOND

_NANOSECONDS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_UNITS = {"min": "m", "d": "D", "w": "W"}  # NumPy's names, where they differ
_SPELLING = re.compile(
    rf"([1-9]\d{{0,8}})({'|'.join([*_NANOSECONDS, *_MONTHS, *_UNITS])}|D|W)", re.ASCII
)
_MOST_DAYS = 3_652_059  # from the year 1 to the year 9999
_LEAST_OFFSET = -12 * HOUR  # of any zone from UTC
_FIRST_MONDAY = 4  # in days from 1970


class Period(NamedTuple):
    """A length of time. Days, weeks and months are the calendar's, and the other units are fixed.

    Two spellings of one period, such as "60min" and "1h", or "3mo" and "1q", are equal. A day is
    not 24 hours, because the clocks may change. A week is not 7 days, because it starts on Monday.
    """

    size: int
    unit: str  # as NumPy names it, so "m" is a minute and "M" a month

    def __str__(self) -> str:
        if self.unit == "M":
            unit = next(unit for unit, months in _MONTHS.items() if not self.size % months)
            return f"{self.size // _MONTHS[unit]}{unit}"
        return f"{self.size}{'min' if self.unit == 'm' else self.unit.lower()}"

    @property
    def on_calendar(self) -> bool:
        """Whether it is a number of days, weeks or months."""
        return self.unit in ("D", "W", "M")

    @property
    def nanoseconds(self) -> int:
        """The length, with a day as 24 hours. It is 0 for months, which have no one length."""
        days = {"D": 1, "W": 7, "M": 0}
        return self.size * (_NANOSECONDS.get(self.unit) or days[self.unit] * DAY * 1000)

    @property
    def within_hour(self) -> bool:
        """Whether an hour is a whole number of it, so that a change of the clocks splits no bin."""
        return Period(1, "h").is_multiple_of(self)

    def as_timedelta(self) -> np.timedelta64:
        """Return the period as NumPy's timedelta, in its own unit."""
        unit: Any = self.unit
        return np.timedelta64(self.size, unit)

    def is_multiple_of(self, other: "Period") -> bool:
        """Return whether this period always holds a whole number of the other."""
        if self.unit == other.unit:
            return not self.size % other.size
        if other.unit == "M":
            return False
        return not (self.nanoseconds or DAY * 1000) % other.nanoseconds

    def first_days(self, days: Integers) -> Integers:
        """Return the first day of the calendar period that each day is in. Both count from 1970.

        Days and weeks are counted off from the first in 1970. Months are counted off from the
        year 0, so that "10y" gives decades and "2q" half years.
        """
        if self.unit == "M":
            months = days.view("M8[D]").astype("M8[M]").view(np.int64)
            firsts = months - (months + 1970 * 12) % self.size
            return firsts.view("M8[M]").astype("M8[D]").view(np.int64)
        origin, length = (_FIRST_MONDAY, 7 * self.size) if self.unit == "W" else (0, self.size)
        return days - (days - origin) % length


def parse_period(text: object) -> Period | None:
    """Return the period that a text such as "28d" spells, or None if it spells none."""
    if not (isinstance(text, str) and (match := _SPELLING.fullmatch(text))):
        return None
    size, unit = int(match[1]), _UNITS.get(match[2], match[2])
    if unit in _MONTHS:
        return Period(size * _MONTHS[unit], "M")
    if unit not in _NANOSECONDS:
        return Period(size, unit)
    length = size * _NANOSECONDS[unit]
    unit = next(unit for unit, each in _NANOSECONDS.items() if not length % each)
    return Period(length // _NANOSECONDS[unit], unit)


def to_microseconds(labels: Sequence[datetime.date]) -> Integers:
    """Count the microseconds from 1970 to each date or time. A date is its midnight."""
    offsets = [offset_of(label) for label in labels]
    return wall_times(labels) - np.array(offsets, np.int64)


def minus_period(
    labels: Sequence[datetime.date], period: Period, zones: frozenset[str] = frozenset()
) -> Integers:
    """Return each date or time less a period, counted as `to_microseconds` counts.

    Days and months are taken off the wall time, in the labels' zone if `zones` names just one,
    and otherwise at each label's own offset. A month before 31 March is the last of February.
    Hours are elapsed time.
    """
    if not period.on_calendar:
        return to_microseconds(labels) - _microseconds_in(period)
    zone = _only_zone(zones) if labels and getattr(labels[0], "tzinfo", None) else None
    if zone:
        labels = [_in_zone(label, zone) for label in labels]
    earlier = walls_minus(wall_times(labels), period)
    offsets = [offset_of(label) for label in labels]
    for position, label in enumerate(labels if zone else ()):
        with contextlib.suppress(OverflowError):  # before the year 1
            time = EPOCH + int(earlier[position]) * MICROSECOND
            offsets[position] = _offset_near(time.replace(tzinfo=zone), offset_of(label))
    return earlier - np.array(offsets, np.int64)


def walls_minus(walls: Integers, period: Period) -> Integers:
    """Return each wall time less a period."""
    if period.unit == "M":
        return _minus_months(walls, min(period.size, _MOST_DAYS // 30))
    return walls - _microseconds_in(period)


def bin_ends(
    starts: Sequence[datetime.date], period: Period, zones: frozenset[str] | None
) -> Integers:
    """Return the instant by which each bin of a period has ended, from the labels of their starts.

    The ends are in UTC, with `zones` as `LabelType` has them; or with None, they are wall times.
    Where the labels do not settle an end, this gives the latest that it can be.
    """
    walls = wall_times(starts)
    if period.unit == "M":
        ends = _minus_months(walls, -min(period.size, _MOST_DAYS // 30))
    else:
        ends = walls + _microseconds_in(period)
    ends = np.minimum(ends, LAST_INSTANT)
    if zones is None:
        return ends
    if period.within_hour and getattr(starts[0], "tzinfo", None):
        offsets = [offset_of(start) for start in starts]
    elif zone := _only_zone(zones):
        times = [time.replace(tzinfo=zone) for time in ends.view("M8[us]").tolist()]
        offsets = [offset_of(time) for time in times]
    else:
        offsets = [_LEAST_OFFSET] * len(starts)
    return ends - np.array(offsets, np.int64)


def _microseconds_in(period: Period) -> int:
    """Return a period's length, rounded up. One that is longer than the calendar is cut to it."""
    return min(-(-period.nanoseconds // 1000), _MOST_DAYS * DAY)


def _only_zone(names: frozenset[str]) -> datetime.tzinfo | None:
    with contextlib.suppress(ValueError, zoneinfo.ZoneInfoNotFoundError):
        return zoneinfo.ZoneInfo(*names) if len(names) == 1 else None
    return None


def _in_zone(time: Any, zone: datetime.tzinfo) -> Any:
    with contextlib.suppress(OverflowError):  # at the very ends of the calendar
        return time.astimezone(zone)
    return time


def offset_of(label: datetime.date) -> int:
    """Return how many microseconds a time's clock is ahead of UTC; 0 if it has no zone."""
    offset = label.utcoffset() if isinstance(label, datetime.datetime) else None
    return offset // MICROSECOND if offset else 0


def _offset_near(time: datetime.datetime, preferred: int) -> int:
    """Return the offset of a wall time in its zone. One that occurs twice has `preferred`."""
    first, second = offset_of(time), offset_of(time.replace(fold=1))
    return second if first > second == preferred else first


def wall_times(labels: Sequence[datetime.date]) -> Integers:
    """Return what the clock shows at each date or time."""
    walls = np.array([label.toordinal() for label in labels], np.int64) - EPOCH.toordinal()
    clocks = [
        ((label.hour * 60 + label.minute) * 60 + label.second) * SECOND + label.microsecond
        if isinstance(label, datetime.datetime)
        else 0
        for label in labels
    ]
    return walls * DAY + np.array(clocks, np.int64)


def _minus_months(walls: Integers, months: int) -> Integers:
    """Take months off wall times. A day that the earlier month lacks becomes its last."""

    def first_day(month: Integers) -> Integers:
        return month.view("M8[M]").astype("M8[D]").view(np.int64)

    days, clocks = np.divmod(walls, DAY)
    month = days.view("M8[D]").astype("M8[M]").view(np.int64)
    same_day = first_day(month - months) + (days - first_day(month))
    earlier: Integers = np.minimum(same_day, first_day(month - months + 1) - 1) * DAY + clocks
    return earlier
