"""Time zones: finding a column's, and the offsets from UTC that one has at many instants.

Instants and offsets are in microseconds. Python is asked only where the offset changes, which is
many times quicker than a library's conversion of each row.
"""

import bisect
import contextlib
import datetime
import zoneinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastmetrics._groups.factorising import Column
from fastmetrics._groups.periods import DAY, FIRST_INSTANT, LAST_INSTANT, SECOND, offset_of
from fastmetrics._inputs.arrow_columns import known_zone
from fastmetrics._statistics.arithmetic import Integers

_BLOCK = 256 * DAY  # the stretch of time whose changes of offset are found together
_FEW_BLOCKS = 64  # beyond which only those that hold some instant are searched
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Zulu", "Universal")


class Transitions(NamedTuple):
    """The offsets of a zone, each with the instant from which it holds."""

    starts: Integers
    offsets: Integers

    def place_of(self, instants: Integers) -> Integers:
        """Return the position of the offset that holds at each instant."""
        return self.starts[1:].searchsorted(instants, "right")

    def offsets_at(self, instants: Integers) -> Integers:
        """Return the offset at each instant, or just one if it holds for them all."""
        first, last = self.place_of(np.array([instants.min(), instants.max()]))
        return self.offsets[[first] if first == last else self.place_of(instants)]


def zone_of(column: Column) -> datetime.tzinfo | None:
    """Return the zone that the type of a column of times has, if any."""
    dtype, kind = getattr(column, "dtype", None), getattr(column, "type", None)
    kind = getattr(kind, "value_type", kind)  # of a dictionary
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    zone = zone or getattr(kind, "tz", None)
    if not isinstance(zone, str):
        return zone and standard_zone(zone)
    if (name := known_zone(zone))[0] in "+-":
        return datetime.time.fromisoformat(f"00:00{name}").tzinfo
    return standard_zone(zoneinfo.ZoneInfo(name))


def standard_zone(zone: datetime.tzinfo) -> datetime.tzinfo:
    """Return zoneinfo's zone of the same name, if there is one. UTC has one form for all names."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's or pytz's
    if name in _UTC_NAMES:
        return datetime.UTC
    with contextlib.suppress(ValueError, zoneinfo.ZoneInfoNotFoundError):
        return zoneinfo.ZoneInfo(name) if name else zone
    return zone


def zone_names(zone: datetime.tzinfo | None) -> frozenset[str]:
    """Return a zone as `LabelType.zones` has it: by its name, or not at all if it has none."""
    has_name = isinstance(zone, datetime.timezone) or getattr(zone, "key", None)
    return frozenset([str(zone)] if has_name else [])


def transitions(zone: datetime.tzinfo, instants: Integers) -> Transitions:
    """Return the offsets that a zone has at some instants, and just before and after them."""
    if isinstance(zone, datetime.timezone):
        return Transitions(np.zeros(1, np.int64), np.array([_offset_at(zone, 0)], np.int64))
    blocks = list(range(int(instants.min()) // _BLOCK, int(instants.max()) // _BLOCK + 1))
    if len(blocks) > _FEW_BLOCKS:
        blocks = np.unique(instants // _BLOCK).tolist()
    changes_in = _remembered_changes if isinstance(zone, zoneinfo.ZoneInfo) else _changes
    table = np.array([change for block in blocks for change in changes_in(zone, block)], np.int64)
    is_new = np.append(True, table[1:, 1] != table[:-1, 1])
    return Transitions(table[is_new, 0], table[is_new, 1])


def _offset_at(zone: datetime.tzinfo, instant: int) -> int:
    within = min(max(instant, FIRST_INSTANT + 2 * DAY), LAST_INSTANT - 2 * DAY)
    utc = datetime.datetime.fromtimestamp(0, datetime.UTC) + datetime.timedelta(0, within // SECOND)
    return offset_of(utc.astimezone(zone))


def _changes(zone: datetime.tzinfo, block: int) -> list[tuple[int, int]]:
    """List the instant and the offset at the start of a block, and at each change within it."""
    changes = [(block * _BLOCK, _offset_at(zone, block * _BLOCK))]
    for day in range(block * _BLOCK, (block + 1) * _BLOCK, DAY):
        if (offset := _offset_at(zone, day + DAY)) != changes[-1][1]:
            seconds = range(day, day + DAY + 1, SECOND)
            first = bisect.bisect(seconds, False, key=lambda at: _offset_at(zone, at) == offset)
            changes.append((seconds[first], offset))
    return changes


_remembered_changes = lru_cache(maxsize=4096)(_changes)  # other zones may have no hash
