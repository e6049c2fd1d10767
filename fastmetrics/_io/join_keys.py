"""The keys of a join: in one type on both sides, and each there only once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmetrics._groups.labels import OTHER_SPACE, WHOLE_NUMERAL
from fastmetrics._inputs.arrow_columns import pandas_labels, without_runs
from fastmetrics._io.arrow import is_text, plain_type
from fastmetrics._io.columns import Name, TableBatch
from fastmetrics._recognition import is_instance

_UNITS = ["s", "ms", "us", "ns"]


def as_arrow(name: Name, column: Any) -> Any:
    """A column of any library, as a chunked array."""
    if is_instance(column, "polars", "Series"):
        column = column.to_arrow()
    elif not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pandas_labels(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError) as error:
            raise ValueError(f"To be joined, the column {name!r} needs one type: {error}") from None
    return without_runs(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)


def _family(kind: Any) -> str:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "zoned" if getattr(kind, "tz", None) else "time"
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale):
        return "whole"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "float"
    return "text" if is_text(kind) else "duration" if pa.types.is_duration(kind) else str(kind)


class Key(NamedTuple):
    name: Name
    kind: Any  # which both sides are given
    respelt: bool  # whether text is given its plainest spelling, since not all was stored as text

    @classmethod
    def of(cls, name: Name, truth: TableBatch, predictions: TableBatch) -> "Key":
        columns = [as_arrow(name, each.labels[name]) for each in (truth, predictions)]
        written = name in truth.written or name in predictions.written
        respelt = written or not all(is_text(plain_type(each)) for each in columns)
        return cls(name, _common_type(name, *columns), respelt)


def _common_type(name: Name, first: Any, second: Any) -> Any:
    """Text stands for what it spells. Later files may have wider types than these."""
    kinds = [plain_type(each) for each in (first, second) if not pa.types.is_null(plain_type(each))]
    families = set(map(_family, kinds))
    if families <= {"whole", "text"}:
        if not all(map(pa.types.is_integer, kinds)):
            return pa.large_string()
        return pa.uint64() if set(kinds) == {pa.uint64()} else pa.int64()
    if families <= {"whole", "float", "text"}:
        return pa.float64()
    finest = max((getattr(k, "unit", "us" if is_text(k) else "s") for k in kinds), key=_UNITS.index)
    if families - {"text"} in ({"time"}, {"zoned"}):
        return pa.timestamp(finest, "UTC" if "zoned" in families else None)
    if families == {"duration"}:
        return pa.duration(finest)
    if families == {"bool", "text"}:
        return pa.bool_()
    if len(set(kinds)) == 1 and not pa.types.is_nested(kinds[0]):
        return kinds[0]
    raise ValueError(
        f"The key {name!r} is {first.type} in the truth and {second.type} in the predictions, "
        "which cannot be matched. Convert one."
    )


def _converted(column: Any, key: Key) -> Any:
    spelt = is_text(column.type) or pa.types.is_decimal(column.type)
    if not (is_text(key.kind) or (spelt and key.kind == pa.float64())):
        return column.cast(key.kind)
    text = column.cast(pa.large_string())
    if key.kind == pa.float64():
        numbers = pc.replace_substring(text, ",", ".").cast(key.kind)
        if pc.any(pc.greater_equal(pc.abs(numbers), 2.0**53)).as_py():
            raise pa.ArrowInvalid("it has numbers too large for floats to tell apart")
        return numbers
    if key.respelt:
        if pc.any(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))).as_py():
            text = pc.replace_substring_regex(text, f"^{WHOLE_NUMERAL.pattern}$", r"\1")
        if not pc.all(pc.string_is_ascii(text)).as_py():
            text = pc.utf8_normalize(
                pc.replace_substring_regex(text, OTHER_SPACE.pattern, " "), "NFC"
            )
    return text


def keys_in(batch: TableBatch, keys: Sequence[Key], title: str) -> Any:
    """A table, whose columns are named by their places. Raises ValueError if one is missing."""
    columns = []
    for key in keys:
        name, kind, _ = key
        column = as_arrow(name, batch.labels[name])
        try:
            if pa.types.is_dictionary(column.type):
                values = pa.large_string() if is_text(plain_type(column)) else plain_type(column)
                parts = [each.dictionary.cast(values).take(each.indices) for each in column.chunks]
                column = pa.chunked_array(parts, values)
            if column.null_count or pa.types.is_floating(column.type):
                row = pc.index(pc.is_null(column, nan_is_null=True), True).as_py()
                if row >= 0:
                    raise ValueError(
                        f"The key {name!r} of {title} is missing at {batch.where(row)}."
                    )
            columns.append(_converted(column, key))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"The key {name!r} of {title} cannot be {kind}: {error}") from None
    return pa.table(columns, [str(place) for place in range(len(columns))])


def shown(on: Sequence[Name], values: Sequence[Any]) -> str:
    texts = (repr(value) if isinstance(value, str) else str(value) for value in values)
    return ", ".join(f"{name}={text}" for name, text in zip(on, texts, strict=True))


def locator(on: Sequence[Name], keys: Any) -> Callable[[int], str]:
    return lambda row: shown(on, [column[row].as_py() for column in keys.columns])


def ascend(keys: Any) -> bool:
    """Strictly, and so with no repeat. Of several keys, the first counts most."""
    later, earlier, rises = keys[1:], keys[:-1], None
    for a, b in zip(earlier.columns[::-1], later.columns[::-1], strict=True):
        own = pc.less(a, b)
        rises = own if rises is None else pc.or_(own, pc.and_(pc.equal(a, b), rises))
    return bool(pc.all(rises, min_count=0).as_py())


def repeated(keys: Any) -> Sequence[Any] | None:
    """A key that occurs twice. Whole numbers are sorted far faster than they are hashed."""
    if keys.num_columns == 1 and pa.types.is_integer(keys[0].type):
        ordered = np.sort(keys[0].to_numpy())
        return ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist() or None
    if ascend(keys):
        return None
    counts = keys.group_by(keys.column_names).aggregate([([], "count_all")])
    twice = counts.filter(pc.greater(counts["count_all"], 1))
    return [twice[name][0].as_py() for name in keys.column_names] if len(twice) else None
