"""What a label is. Each `Kind` says how its labels are made plain, told apart, shown and saved.

A plain label is None, for a missing one, or a value of Python's own that hashes, sorts and pickles.
Those of one key are of one kind. So a new kind of label is one more subclass here.
"""

import contextlib
import datetime
import math
import re
import textwrap
import unicodedata
import zoneinfo
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._groups.periods import Period
from fastmetrics._recognition import is_instance

# With several keys, a group's label is a tuple of them.
Label = Any

UUID_BYTES = 16
# Text for a missing number or time, in any letter case. pyarrow is given just these spellings.
MISSING_WORDS = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "\\N"]
_MICROSECOND = datetime.timedelta(microseconds=1)
NUMERAL = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d{1,4})?", re.ASCII | re.IGNORECASE)
# The next three are also given to Arrow and Spark, whose dialects must read them alike.
# A whole number written as a float. Three zeros may be a thousand, and leading zeros mark a code.
WHOLE_NUMERAL = re.compile(r"(-?[1-9]\d*|0)[.,](?:00?|0{4,})", re.ASCII)
# As R, Excel and Java write numbers. One with neither a point nor a sign, as in 1E5, is a code.
SCIENTIFIC_NUMERAL = re.compile(r"-?[1-9](?:[.,]\d+[eE][-+]?|[eE][-+])\d\d?", re.ASCII)
# No-break spaces and the other kinds that look like a space.
OTHER_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f]")


class InfiniteLabelError(ValueError):
    """An infinite number among a key's labels."""


def plainest_spelling(text: str) -> str:
    """Return the spelling that text from a file shares with other ways to write the same value."""
    if not text.isascii():
        return unicodedata.normalize("NFC", OTHER_SPACE.sub(" ", text))
    if whole := text.endswith("0") and WHOLE_NUMERAL.fullmatch(text):
        return whole[1]
    if SCIENTIFIC_NUMERAL.fullmatch(text):
        return format(Decimal(text.replace(",", ".")).normalize(), "f")
    return text


def bytes_as_text(value: bytes) -> str:
    """Return the label for a binary key: its text if it is UTF-8, or else a UUID or hexadecimal."""
    with contextlib.suppress(UnicodeDecodeError):
        text = value.decode()
        if len(value) != UUID_BYTES or text.isprintable():
            return text
    digits = value.hex()
    if len(value) != UUID_BYTES:
        return f"0x{digits}"
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def decoded(values: Iterable[Any]) -> list[Any]:
    """Return the values of a key, with any that are bytes replaced by their labels."""
    return [bytes_as_text(value) if type(value) is bytes else value for value in values]


class Kind:
    """The rules for one kind of label. Each subclass is listed in `KINDS` under its name."""

    name: ClassVar[str]  # in saved states
    plural: ClassVar[str]  # in messages
    # Another kind, with which it may mix. The mixture has labels of two spellings: see `meaning`.
    widens: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        KINDS[cls.name] = cls()

    def plain(self, value: Any) -> Label:
        """Return the label for a user's value, or None if the value is not of this kind."""

    def meaning(self, label: Label) -> Label:
        """Return a value that is equal for all the spellings of one label."""
        return label

    def hashable(self, label: Label) -> Any:
        """Return a value whose `repr` is the same for all labels that name one group."""
        return self.meaning(label)

    def as_text(self, label: Label) -> str:
        """Return the label as a printed table shows it."""
        return str(label)

    def as_json(self, label: Label) -> Any:
        """Return the label as JSON and CSV output have it."""
        return label

    def as_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        """Return labels in a form of which pandas makes one typed column, with no loss.

        Some may be None. `zones` names the time zones that they came in.
        """
        return labels

    def as_arrow_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        """Return labels in a form of which Arrow makes one typed column, with no loss."""
        return self.as_column(labels, zones)

    def saved(self, label: Label) -> Any:
        """Return the label as the JSON value that a saved state holds."""
        return self.as_json(label)

    def opened(self, saved: Any) -> Label:
        """Return the label for a value that `saved` gave."""
        return saved


KINDS: dict[str, Kind] = {}


class _Number(Kind):
    """Integers, finite floats and truth values. A whole Decimal becomes an integer."""

    name, plural = "number", "numbers"

    def plain(self, value: Any) -> Label:
        if isinstance(value, float | np.floating):
            return float(value) + 0.0 if math.isfinite(value) else None
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            return int(value)
        whole = isinstance(value, Decimal) and value.is_finite() and value == int(value)
        return int(value) if whole else None

    def hashable(self, label: Label) -> Any:
        return int(label) if label == int(label) else label

    def as_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        """Give integers a dtype: pandas rounds large ones beside a None, and Arrow refuses some."""
        if set(map(type, labels)) - {int, type(None)}:
            return labels
        if None in labels:
            return np.array(labels, dtype=object)
        beyond_int64 = min(labels) >= 0 and 2**63 <= max(labels) < 2**64
        return np.array(labels, dtype=np.uint64) if beyond_int64 else labels

    def as_arrow_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        column = self.as_column(labels, zones)
        wide = any(type(label) is int and not -(2**63) <= label < 2**63 for label in column)
        return KINDS[_Decimal.name].as_column(labels, zones) if wide else column


class _Decimal(Kind):
    """Decimals with a fraction. Among them, a float means the decimal that it prints as."""

    name, plural, widens = "decimal", "numbers", "number"

    def plain(self, value: Any) -> Label:
        fraction = isinstance(value, Decimal) and value.is_finite() and value != int(value)
        return value if fraction else None

    def meaning(self, label: Label) -> Label:
        return Decimal(repr(label) if type(label) is float else label)

    def hashable(self, label: Label) -> Any:
        if type(label) is Decimal and self.meaning(float(label)) != label:
            return label.as_integer_ratio()
        return int(label) if label == int(label) else float(label)

    def as_json(self, label: Label) -> Any:
        if type(label) is not Decimal:
            return label
        return float(label) if self.meaning(float(label)) == label else str(label)

    def as_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        return [None if label is None else self.meaning(label) for label in labels]

    def saved(self, label: Label) -> Any:
        return str(label) if type(label) is Decimal else label

    def opened(self, saved: Any) -> Label:
        return Decimal(saved) if type(saved) is str else saved


class _Text(Kind):
    """Strings, and the text of UUIDs and of pandas' intervals and periods."""

    name, plural = "text", "text"

    def plain(self, value: Any) -> Label:
        if isinstance(value, str):
            return str.__str__(value)
        if is_instance(value, "uuid", "UUID") or is_instance(value, "pandas", "Interval", "Period"):
            return str(value)
        return None


class _Written(Kind):
    """Text from a file or a folder's name, where each program writes a value in its own way."""

    name, plural, widens = "written", "text", "text"

    def meaning(self, label: Label) -> Label:
        return plainest_spelling(label)


def _from_numpy(value: Any, unit: str, wanted: type) -> Label:
    """Convert a NumPy time or duration to Python's, or return None if that would lose any of it."""
    with contextlib.suppress(OverflowError):
        converted = value.astype(f"{value.dtype.char}8[{unit}]")
        if converted.astype(value.dtype) == value and type(converted.item()) is wanted:
            return converted.item()
    return None


def _unit(value: Any) -> str:
    return np.datetime_data(value.dtype)[0]


def _python_time(value: Any) -> datetime.datetime | None:
    """Return a datetime or a pandas Timestamp as a plain datetime; None if it has nanoseconds."""
    if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):
        return datetime.datetime.combine(value.date(), value.timetz())
    return None


class _Date(Kind):
    """Days of the calendar."""

    name, plural = "date", "dates"

    def plain(self, value: Any) -> Label:
        if isinstance(value, np.datetime64):
            return _from_numpy(value, "D", datetime.date) if _unit(value) in "YMWD" else None
        is_date = isinstance(value, datetime.date) and not isinstance(value, datetime.datetime)
        return value if is_date else None

    def as_json(self, label: Label) -> Any:
        return label.isoformat()

    def opened(self, saved: Any) -> Label:
        return datetime.date.fromisoformat(saved)


class _Naive(_Date):
    """Times with no zone, in whole microseconds."""

    name, plural = "naive", "times"

    def plain(self, value: Any) -> Label:
        if isinstance(value, np.datetime64):
            return None if _unit(value) in "YMWD" else _from_numpy(value, "us", datetime.datetime)
        time = _python_time(value)
        return time if time and value.utcoffset() is None else None

    def opened(self, saved: Any) -> Label:
        return datetime.datetime.fromisoformat(saved)


class _Aware(_Naive):
    """Times with a zone, in whole microseconds."""

    name, plural = "aware", "times with a zone"

    def plain(self, value: Any) -> Label:
        """Fix a time's offset, since in its zone the two hours that the clocks repeat are equal."""
        if (time := _python_time(value)) and (offset := value.utcoffset()) is not None:
            return time.replace(tzinfo=datetime.timezone(offset))
        return None

    def hashable(self, label: Label) -> Any:
        return label - datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

    def as_column(self, labels: list[Label], zones: frozenset[str]) -> Any:
        """Move times to one zone: that which they came in, or else their one offset, or UTC."""
        zone, *others = {label.tzinfo for label in labels if label}
        zone = datetime.UTC if others else zone
        if len(zones) == 1:
            with contextlib.suppress(ValueError, zoneinfo.ZoneInfoNotFoundError):
                zone = zoneinfo.ZoneInfo(*zones)
        with contextlib.suppress(OverflowError):  # at the very ends of the calendar
            return [label and label.astimezone(zone) for label in labels]
        return labels


class _Duration(Kind):
    """Lengths of time, in whole microseconds."""

    name, plural = "duration", "durations"

    def plain(self, value: Any) -> Label:
        if isinstance(value, np.timedelta64) and _unit(value) not in ("Y", "M", "generic"):
            return _from_numpy(value, "us", datetime.timedelta)
        if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
            return datetime.timedelta(value.days, value.seconds, value.microseconds)
        return None

    def as_text(self, label: Label) -> str:
        return f"-{-label}" if label.days < 0 else str(label)

    def as_json(self, label: Label) -> Any:
        """Write a duration in ISO 8601, with a sign before a negative one."""
        size = abs(label)
        minutes, seconds = divmod(size.seconds, 60)
        exact = f"{seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
        parts = zip((*map(str, divmod(minutes, 60)), exact), "HMS", strict=True)
        time = "".join(count + unit for count, unit in parts if count != "0")
        days = f"{size.days}D" if size.days else ""
        sign = "-" if label.days < 0 else ""
        return f"{sign}P{days}{time and f'T{time}'}" if size else "PT0S"

    def saved(self, label: Label) -> Any:
        return label // _MICROSECOND

    def opened(self, saved: Any) -> Label:
        return saved * _MICROSECOND


class LabelType(NamedTuple):
    """What is known of one key's labels, beyond the labels themselves."""

    kind: str | None = None  # None while all are missing
    orders: frozenset[tuple[Label, ...]] = frozenset()  # of the ordered categories that held them
    zones: frozenset[str] = frozenset()  # the names of those that times came in
    period: Period | None = None  # if the labels are the starts of bins of time
    edges: tuple[str, ...] | None = None  # as the labels print them, if those are bins of numbers

    @property
    def is_binned(self) -> bool:
        """Whether the labels are those of `bins`."""
        return self.period is not None or self.edges is not None

    @property
    def binning(self) -> str:
        """How the labels were binned, worded for a message."""
        if self.period:
            return f'binned by "{self.period}"' + "".join(f" in {zone}" for zone in self.zones)
        if self.edges is None:
            return "not binned"
        listed = textwrap.shorten(", ".join(self.edges), 200, placeholder=" ...")
        return f"binned at the edges [{listed}]"

    def is_binned_unlike(self, other: "LabelType") -> bool:
        """Return whether two sets of labels were binned differently, or only one was binned."""
        in_two_zones = bool(self.period) and len(self.zones | other.zones) > 1
        return in_two_zones or (self.period, self.edges) != (other.period, other.edges)

    @property
    def rules(self) -> Kind:
        """The rules for these labels, which are those of text while all are missing."""
        return KINDS[self.kind or _Text.name]

    def joined(self, other: "LabelType") -> "LabelType | None":
        """Return the type of both sets of labels together, or None if they cannot mix."""
        if self.is_binned_unlike(other):
            return None
        if self == other or not other.kind:
            return self
        if not self.kind:
            return other
        if self.kind != other.kind and self.rules.widens != other.kind:
            return other.joined(self) if other.rules.widens == self.kind else None
        return self._replace(orders=self.orders | other.orders, zones=self.zones | other.zones)

    def each(self, method: str, labels: Iterable[Label]) -> list[Any]:
        """Apply the named method of `rules` to each label, and leave missing ones as None."""
        apply = getattr(self.rules, method)
        return [None if label is None else apply(label) for label in labels]


NUMBERS, TEXT, WRITTEN = LabelType(_Number.name), LabelType(_Text.name), LabelType(_Written.name)
_PLAIN_ALREADY = {
    str: TEXT,
    int: NUMBERS,
    datetime.date: LabelType(_Date.name),
    datetime.timedelta: LabelType(_Duration.name),
}


def together(key: str, types: Iterable[LabelType]) -> LabelType:
    """Return the type of one key's labels, from those of its parts, or raise ValueError."""
    total = LabelType()
    for part in types:
        if not (joined := total.joined(part)):
            plurals = sorted((total.rules.plural, part.rules.plural))
            raise ValueError(f"The labels of {key!r} mix {' and '.join(plurals)}.")
        total = joined
    return total


def _as_python_times(times: NDArray[Any]) -> list[Any] | None:
    """Convert NumPy's dates, times or durations all at once; None if that would lose any of one."""
    unit, is_duration = np.datetime_data(times.dtype)[0], times.dtype.kind == "m"
    if unit not in ("D", "h", "m", "s", "ms", "us", "ns"):
        return None
    with contextlib.suppress(OverflowError):
        converted = times.astype("m8[us]" if is_duration else "M8[D]" if unit == "D" else "M8[us]")
        if np.array_equal(converted.astype(times.dtype), times, equal_nan=True):
            labels: list[Any] = converted.tolist()
            return None if int in set(map(type, labels)) else labels  # beyond Python's years
    return None


def made_plain(key: str, values: Sequence[Any] | NDArray[Any]) -> tuple[Sequence[Label], LabelType]:
    """Return a plain label for each of a user's values, and the labels' type.

    Unequal values, such as NaN and None, may get equal labels. `key` is for messages.
    """
    if isinstance(values, np.ndarray):
        values = (_as_python_times(values) if values.dtype.kind in "mM" else None) or list(values)
    classes = set(map(type, values)) - {type(None)}
    if classes == {datetime.datetime} and not any(time and time.tzinfo for time in values):
        return values, LabelType(_Naive.name)
    if len(classes) == 1 and (known := _PLAIN_ALREADY.get(classes.pop())):
        return values, known
    labels, kinds, zones = [], list(KINDS.values()), set()
    seen_kinds: dict[str, None] = {}
    for value in values:
        label = None
        if not (
            value is None or is_instance(value, "pandas.api.typing", "NAType") or value != value
        ):
            for kind in kinds:
                if (label := kind.plain(value)) is not None:
                    break
            else:
                raise (
                    InfiniteLabelError if isinstance(value, float | np.floating) else ValueError
                )(
                    f"{value!r} cannot be a label of {key!r}. Labels are finite numbers, text, "
                    "dates, or times and durations in whole microseconds: convert others to text."
                )
            if kind.name not in seen_kinds:
                seen_kinds[kind.name], kinds = None, [kind, *kinds]  # the next is likely the same
            if zone := getattr(value, "tzinfo", None):  # zoneinfo's or pytz's
                zones.add(getattr(zone, "key", None) or getattr(zone, "zone", None) or "")
        labels.append(label)
    return labels, together(key, map(LabelType, seen_kinds))._replace(zones=frozenset(zones - {""}))


def in_order_of(key: str, categories: Sequence[Any]) -> LabelType:
    """Return the type, with its order, that ordered categories declare.

    It is empty if a category cannot be a label, since that category may never occur.
    """
    try:
        labels, label_type = made_plain(key, categories)
    except ValueError:
        return LabelType()
    order = tuple(label for label in dict.fromkeys(labels) if label is not None)
    return label_type._replace(orders=frozenset([order] if order else []))


def variant_spellings(labels: Sequence[Label], label_type: LabelType) -> dict[Label, Label]:
    """Map each label that is another way to write one of the others to its proper spelling.

    That is the meaning itself if it occurs, and otherwise the shortest spelling.
    """
    meaning, distinct = label_type.rules.meaning, set(labels) - {None}
    shortest: dict[Label, Label] = {}
    proper = {}
    unusual = (label for label in distinct if meaning(label) != label)
    for label in sorted(unusual, key=lambda label: (len(str(label)), label)):
        meant = meaning(label)
        if (best := meant if meant in distinct else shortest.setdefault(meant, label)) != label:
            proper[label] = best
    return proper
