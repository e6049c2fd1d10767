"""Reading dates and times that are written as text, without guessing the order of day and month."""

import datetime
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fastmetrics._errors import InputError, Option
from fastmetrics._groups.factorising import Column, factorise
from fastmetrics._groups.texts import unpack

TIME_FORMAT = Option("time_format", "--time-format")

_Batch = TypeVar("_Batch")

_MOST_ROWS_HELD = 2**24  # while waiting for a date that shows the order of day and month
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, None)
} | {"sept": 9}

_YEAR, _DAY = r"(?P<year>\d{4})", r"(?P<day>\d\d?)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"(?: ?(?P<half>[AP]M))?(?: ?(?P<offset>[-+]\d\d(?::?\d\d)?))?)?(?P<utc>Z| UTC| GMT)?"
)
_LAYOUTS = [
    re.compile(layout, re.ASCII | re.IGNORECASE)
    for layout in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}{_CLOCK}",  # 2026-01-30, 2026/1/30
        rf"{_DAY}[-/.](?P<month>\d\d?)[-/.]{_YEAR}{_CLOCK}",  # 30/01/2026, or else 01/30/2026
        rf"{_YEAR}-(?P<month>\d\d)",  # 2026-01
        rf"(?:{_DAY}[- ]?)?{_MONTH_NAME}[- ]?{_YEAR}{_CLOCK}",  # 30 Jan 2026, Jan 2026
        rf"{_MONTH_NAME} {_DAY},? {_YEAR}{_CLOCK}",  # January 30, 2026
        rf"{_YEAR}[- ]{_MONTH_NAME}(?:[- ]{_DAY}{_CLOCK})?",  # 2026 Jan, 2026-Jan-30
    )
]
_YEAR_LAST = _LAYOUTS[1]


class AmbiguousDateError(InputError):
    """A date whose day and month cannot be told apart."""


class DateReader:
    """Reads the dates in one column of text, which may come in batches.

    Only a date such as 03/04/2026 has two readings. It is read once another date of the column,
    such as 31/01/2026, has shown which is right, and never before. So show each batch to `observe`
    before reading any of it.

    A `time_format` applies to the whole column if the first text fits it. Otherwise the column may
    hold only dates with one reading, so that one format can serve two tables of which one is ISO.
    """

    def __init__(self, time_format: str | None = None) -> None:
        self.time_format = time_format
        self.uses_format: bool | None = None if time_format else False  # None before any text
        self._day_first: str | None = None  # a date that only this order can explain
        self._month_first: str | None = None
        self._has_two_readings = False  # whether any date so far does

    def observe(self, labels: Iterable[object]) -> None:
        """Learn from some of the column's labels how its dates are written."""
        for text in (label.strip() for label in labels if isinstance(label, str)):
            if self.uses_format is None:
                self.uses_format = True
                self.uses_format = self.try_read(text) is not None
            if not self.time_format and (date := _YEAR_LAST.fullmatch(text)):
                first, second = int(date["day"]), int(date["month"])
                if first > 12 >= second:
                    self._day_first = self._day_first or text
                elif second > 12 >= first:
                    self._month_first = self._month_first or text
                elif first != second:
                    self._has_two_readings = True

    def needs_order(self, labels: Iterable[object]) -> bool:
        """Return whether any label is a date that only the rest of its column can explain."""
        texts = (label.strip() for label in labels if isinstance(label, str))
        return not self.time_format and any(map(_YEAR_LAST.fullmatch, texts))

    def read_ahead(
        self, batches: Iterable[_Batch], column_of: Callable[[_Batch], Column | None]
    ) -> Iterator[_Batch]:
        """Yield the same batches, but hold them back while their dates have two readings."""
        held, rows = [], 0
        for batch in batches:
            held.append(batch)
            column = column_of(batch)
            if column is not None and len(column) and not (self._day_first or self._month_first):
                rows += len(column)
                if self._is_waiting or self.needs_order(factorise("time", column[:1])[1]):
                    self.observe(unpack(factorise("time", column)[1]))
            if not self._is_waiting or rows > _MOST_ROWS_HELD:
                rows = 0
                while held:
                    yield held.pop(0)
        yield from held

    @property
    def _is_waiting(self) -> bool:
        return self._has_two_readings and not (self._day_first or self._month_first)

    def is_ambiguous(self, text: str) -> bool:
        """Return whether a text is a date whose day and month cannot be told apart."""
        is_settled = not (self._is_waiting or (self._day_first and self._month_first))
        can_tell = self.uses_format or (is_settled and not self.time_format)
        return not can_tell and bool(_YEAR_LAST.fullmatch(text.strip()))

    def try_read(self, text: str) -> tuple[datetime.datetime, int] | None:
        """Return the time that a text spells, and the nanoseconds past its microsecond; or None."""
        text = text.strip()
        try:
            if self.time_format and self.uses_format:
                time = datetime.datetime.strptime(text, self.time_format)
                names_utc = not time.tzinfo and text.endswith(("UTC", "GMT", "Z"))
                return time.replace(tzinfo=datetime.UTC) if names_utc else time, 0
            for layout in () if self.is_ambiguous(text) else _LAYOUTS:
                if date := layout.fullmatch(text):
                    fields = date.groupdict()
                    if layout is _YEAR_LAST and self._month_first:
                        fields["day"], fields["month"] = fields["month"], fields["day"]
                    return _time_from(**fields)
        except ValueError:  # such as 30 February
            pass
        return None

    def has_zone(self, text: str) -> bool | None:
        """Return whether a time has a zone, even if it is ambiguous. Return None if it is none."""
        self.observe([text])
        if self.is_ambiguous(text) and (date := _YEAR_LAST.fullmatch(text.strip())):
            return bool(date["offset"] or date["utc"])
        time = self.try_read(text)
        return time and bool(time[0].tzinfo)

    def refusal(self, subject: str, text: str) -> InputError:
        """Return the error for a text that cannot be read. `subject` says where it is."""
        error = AmbiguousDateError if self.is_ambiguous(text) else InputError
        start = f"{subject} is {text!r}, "
        if self.time_format:
            return error(start, "which does not fit ", TIME_FORMAT, f" {self.time_format!r}.")
        if error is InputError:
            why = "it is no date like 2024-03-31, 2024-03-31T12:00, 31 Mar 2024 or 2024-03"
        elif self._day_first:
            why = f"{self._day_first!r} has the day first, and {self._month_first!r} the month"
        else:
            why = "no date in the column shows whether the day or the month comes first"
        advice = "Convert the column to dates; or for a table, give "
        return error(
            f"{start}whose order is not certain: {why}. {advice}", TIME_FORMAT, " like '%d/%m/%Y'."
        )


def read_dates(texts: list[str | None]) -> list[datetime.datetime | None] | None:
    """Read a whole column's distinct texts as times, leaving any None as it is.

    Return None unless each has one reading, and all or none have a zone.
    """
    dates = DateReader()
    dates.observe(texts)
    read = {text: dates.try_read(text) for text in texts if text is not None}
    times = {text: found[0] for text, found in read.items() if found}
    if len(times) < len(read) or len({time.tzinfo is None for time in times.values()}) != 1:
        return None
    return [None if text is None else times[text] for text in texts]


def _time_from(
    year: str,
    month: str,
    day: str | None = None,
    hour: str | None = None,
    minute: str | None = None,
    second: str | None = None,
    fraction: str | None = None,
    half: str | None = None,
    offset: str | None = None,
    utc: str | None = None,
) -> tuple[datetime.datetime, int]:
    """Build a time, and its nanoseconds, from the fields of a layout. May raise ValueError."""
    hours = int(hour or 0)
    if half and hours <= 12:
        hours = hours % 12 + (12 if half.upper() == "PM" else 0)
    microseconds, nanoseconds = divmod(int((fraction or "").ljust(9, "0")), 1000)
    zone = datetime.time.fromisoformat(f"00:00{offset or 'Z'}").tzinfo if offset or utc else None
    date = int(year), _MONTHS.get(month.lower()) or int(month), int(day or 1)
    clock = hours, int(minute or 0), int(second or 0), microseconds
    return datetime.datetime(*date, *clock, zone), nanoseconds
