"""Arrow columns in forms that the rest can read. Whoever has one has loaded pyarrow."""

import re
import sys
import zoneinfo
from typing import Any

from fastmetrics._core.errors import require

# As Java, and so Spark, may write one.
_OFFSET = re.compile(r"(?:GMT|UTC?)?([-+])(\d\d?):?(\d\d)?")


def copied(column: Any) -> Any:
    """An array in memory of its own."""
    pa = sys.modules["pyarrow"]
    if pa.types.is_primitive(column.type):  # joining leaves the parts of other types shared
        return pa.concat_arrays([column])
    return _reread(pa.table({"": column})).column(0).chunk(0)


def _reread(table: Any) -> Any:
    """A copy of a table, with its types looked up afresh."""
    pa = sys.modules["pyarrow"]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()


def with_pandas_type(field: Any, column: Any) -> Any:
    """Periods and intervals look like plain numbers to a process until it has made some."""
    name = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    if not name.startswith(b"pandas.") or column.type != field.type:
        return column
    pa, pandas = sys.modules["pyarrow"], require("pandas", f"A column of {name.decode()}")
    pa.array(pandas.PeriodIndex([], freq="D").array)  # so pandas tells Arrow of its types
    return _reread(pa.table([column], schema=pa.schema([field]))).column(0)


def without_runs(column: Any) -> Any:
    """The same values, if they are run-end encoded, one to a row."""
    pa = sys.modules["pyarrow"]
    if not pa.types.is_run_end_encoded(column.type):
        return column
    from pyarrow import compute

    def decoded(chunk: Any) -> Any:
        """By way of each row's run, since Arrow decodes only some types of value."""
        runs = type(chunk).from_arrays(chunk.run_ends, pa.array(range(len(chunk.run_ends))))
        return chunk.values.take(compute.run_end_decode(runs.slice(chunk.offset, len(chunk))))

    if hasattr(column, "chunks"):
        return pa.chunked_array(map(decoded, column.chunks), column.type.value_type)
    return decoded(column)


def _known_zone(zone: str) -> str:
    """The zone as Python names it, or failing that UTC, in which each time is the same instant."""
    if offset := _OFFSET.fullmatch(zone):
        sign, hours, minutes = offset.groups("00")
        return f"{sign}{hours:0>2}:{minutes}"
    try:
        return zoneinfo.ZoneInfo(zone).key
    except (ValueError, zoneinfo.ZoneInfoNotFoundError):
        return "+00:00"


def encoded(column: Any) -> Any:
    """Any column of single values, as one dictionary array."""
    pa = sys.modules["pyarrow"]
    kind = column.type
    if pa.types.is_dictionary(kind):  # small codes may not number the labels of all chunks
        column = column.cast(pa.dictionary(pa.int32(), kind.value_type))
    elif pa.types.is_decimal(kind) and kind.bit_width < 128:
        column = column.cast(pa.decimal128(kind.precision, kind.scale))
    whole = column.combine_chunks() if hasattr(column, "chunks") else column
    return whole.dictionary_encode()


def as_list(values: Any) -> list[Any]:
    """Python's values for those of an array, or pandas' if they were its own."""
    pa = sys.modules["pyarrow"]
    if zone := getattr(values.type, "tz", None):
        values = values.cast(pa.timestamp(values.type.unit, _known_zone(zone)))
    listed: list[Any] = (
        values.to_pandas().tolist() if is_from_pandas(values) else values.to_pylist()
    )
    return listed


def is_from_pandas(column: Any) -> bool:
    return str(getattr(column.type, "extension_name", "")).startswith("pandas.")
