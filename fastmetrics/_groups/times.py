"""A column of times, in any library or as text, as a NumPy array that is in the same order."""

import contextlib
import datetime
import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._groups.factorising import factorise
from fastmetrics._groups.keys import declared_orders
from fastmetrics._groups.label_order import NUMERAL
from fastmetrics._groups.labels import Label, made_plain
from fastmetrics._inputs.containers import as_operand
from fastmetrics._recognition import is_instance

NUMBERS, TIMES, ZONED, DURATIONS = "numbers", "times", "times with a zone", "durations"

_MONTH_OR_QUARTER = re.compile(r"(\d{4})(?:-(\d\d)|[- ]?Q([1-4]))", re.ASCII)


class Times(NamedTuple):
    values: NDArray[Any]  # int64, float64, timedelta64, or datetime64, which for a zone is UTC
    kind: str  # values of one kind can be compared
    local: NDArray[Any]  # the same on the clock of their zone, if they have one
    missing: NDArray[np.bool_] | None = None

    @property
    def are_dates(self) -> bool:
        return self.kind in (TIMES, ZONED)

    @property
    def are_categories(self) -> bool:
        return self.kind not in (NUMBERS, TIMES, ZONED, DURATIONS)

    def shown(self, value: Any) -> str:
        """Write a time like these, or an interval between two, for a message."""
        if isinstance(value, np.datetime64):
            return f"{np.datetime_as_string(value, 'auto')}{' UTC' * (self.kind == ZONED)}"
        if isinstance(value, np.timedelta64):
            return str(value.astype("m8[us]").item() or value).removesuffix(", 0:00:00")
        return f"{value:.15g}" if isinstance(value, float) else str(value)


def _without_zone(column: Any) -> Any:
    """Return a column of zoned times as its own clock shows them; None for any other column."""
    if getattr(getattr(column, "dtype", None), "time_zone", None):
        return column.dt.replace_time_zone(None)
    if getattr(getattr(column, "dtype", None), "tz", None):
        return column.tz_localize(None)
    if getattr(getattr(column, "type", None), "tz", None):
        from pyarrow import compute

        return compute.local_timestamp(column)
    return None


def _stored(column: Any) -> NDArray[Any] | None:
    """Return the values with no visit to each, if they are whole numbers or NumPy's times."""
    if is_instance(getattr(column, "dtype", None), "polars", "Time"):
        column = column.to_physical()
    with contextlib.suppress(TypeError, ValueError):  # as for text
        dtype = as_operand("time", column[:1]).pieces[0].values.dtype
        of_time = dtype.kind in "mM" and dtype.isnative
        pieces = as_operand("time", column).pieces if of_time or np.can_cast(dtype, "i8") else []
        if pieces and all(each.missing is None and each.values.dtype == dtype for each in pieces):
            values = np.concatenate([k.values for k in pieces]) if pieces[1:] else pieces[0].values
            if dtype.kind == "M" and np.datetime_data(dtype)[0] in ("Y", "M", "W"):
                dtype = np.dtype("M8[D]")
            return np.require(values, dtype if of_time else np.int64, ["C", "A"])
    return None


def _of_stored(column: Any) -> Times | None:
    if (values := _stored(column)) is None:
        return None
    if values.dtype.kind == "i":
        return Times(values, NUMBERS, values)
    has_gaps = values.view(np.int64).min() == np.iinfo(np.int64).min  # which is NaT
    missing = np.isnat(values) if has_gaps else None
    if (naive := _without_zone(column)) is not None and (local := _stored(naive)) is not None:
        return Times(values, ZONED, local, missing)
    return Times(values, TIMES if values.dtype.kind == "M" else DURATIONS, values, missing)


def _parsed(text: str) -> Any:
    text = text.strip()
    if NUMERAL.fullmatch(text) and "," not in text:  # which may set off thousands
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    if period := _MONTH_OR_QUARTER.fullmatch(text):
        return datetime.date(int(period[1]), int(period[2] or 3 * int(period[3])), 1)
    return datetime.datetime.fromisoformat(text.partition("/")[0])  # pandas writes a week as a span


def _time_of(label: Label) -> tuple[Any, str, Any]:
    """Return a label's value, kind and local value, as `Times` has them."""
    value = _parsed(label) if isinstance(label, str) else label
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value, "us"), DURATIONS, np.timedelta64(value, "us")
    if isinstance(value, datetime.datetime) and (offset := value.utcoffset()) is not None:
        local = np.datetime64(value.replace(tzinfo=None), "us")
        return local - np.timedelta64(offset, "us"), ZONED, local
    if isinstance(value, datetime.date):
        return np.datetime64(value, "us"), TIMES, np.datetime64(value, "us")
    number = value if isinstance(value, int) and 2**53 <= abs(value) < 2**63 else float(value)
    return number, NUMBERS, number


def _ranks(column: Any) -> dict[Label, int]:
    """Return the place of each ordered category, unless they are just numbers or times in order."""
    orders = {order for own in declared_orders("time", column) for order in own.orders}
    order = min(orders) if len(orders) == 1 else ()
    if order and not isinstance(order[0], str) and list(order) == sorted(order):
        return {}
    return {label: rank for rank, label in enumerate(order)}


def to_times(column: Any, where: Callable[[int], str], time_format: str | None = None) -> Times:
    """Convert a column that is `sliceable`. `where` gives the place of a row, for messages."""
    if not (ranks := _ranks(column)) and (times := _of_stored(column)):
        return times
    ranked = f"categories in some order ({zlib.crc32(repr(ranks).encode()):x})"
    codes, values = factorise("time", column)
    rows, labels = codes.of_rows(), made_plain("time", list(values))[0]
    found = {}
    for code, label in enumerate(labels):
        if label is not None:
            try:
                found[code] = (ranks[label], ranked, ranks[label]) if ranks else _time_of(label)
            except ValueError:
                raise ValueError(
                    f"The time at {where(int((rows == code).argmax()))} is {label!r}, whose order "
                    "is not certain. Give numbers, dates or times; or text as in 2024-03-31, "
                    "2024-03-31T12:00, 2024-03 or 2024Q1."
                ) from None
    stand_in = next(iter(found.values()), (0, NUMBERS, 0))  # for those that are missing
    own, kinds, local = zip(*(found.get(k, stand_in) for k in range(len(labels))), strict=True)
    if len(set(kinds)) > 1:
        raise ValueError(f"The times mix {' and '.join(sorted(set(kinds)))}.")
    dtype = np.int64 if all(type(each) is int for each in own) else None
    absent = np.array([label is None for label in labels])
    converted = np.array(own, dtype)[rows]
    on_clock = np.array(local)[rows] if kinds[0] == ZONED else converted
    return Times(converted, kinds[0], on_clock, absent[rows] if absent.any() else None)
