"""Conversions of Arrow columns into forms that the rest of the package can read.

pyarrow is not imported here, since whoever has such a column has loaded it.
"""

import contextlib
import json
import re
import sys
import zoneinfo
from typing import Any, cast

from fastmetrics._errors import require
from fastmetrics._recognition import ArrowColumn

# A time zone that is an offset from UTC, as Java, and so Spark, may write it.
_ZONE_OFFSET = re.compile(r"(?:GMT|UTC?)?([-+])(\d\d?):?(\d\d)?")


def copied(column: ArrowColumn, last: ArrowColumn | None = None) -> ArrowColumn:
    """Copy an array, so that it shares no memory with its source.

    A dictionary array shares the dictionary of `last`, an earlier copy, if the two are equal.
    """
    pa = sys.modules["pyarrow"]
    if pa.types.is_dictionary(column.type):
        if last is not None and last.dictionary.equals(column.dictionary):
            return _dictionary_like(column, copied(column.indices), last.dictionary)
        return _dictionary_like(column, copied(column.indices), copied(column.dictionary))
    if pa.types.is_primitive(column.type):  # joining leaves the parts of other types shared
        return pa.concat_arrays([column])
    batch, sink = pa.record_batch({"": column}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return pa.ipc.open_stream(sink.getvalue()).read_next_batch().column(0)


def _dictionary_like(
    column: ArrowColumn, codes: ArrowColumn, dictionary: ArrowColumn
) -> ArrowColumn:
    """Return a dictionary array of these codes and values, ordered if `column` is."""
    return type(column).from_arrays(codes, dictionary, ordered=column.type.ordered, safe=False)


def pandas_labels(column: ArrowColumn, field: Any = None) -> ArrowColumn:
    """Return a column of pandas' periods or intervals as text, and any other as it is.

    They look like plain numbers to a process that has not made any. Then only the metadata of the
    column's Arrow `field` tells.
    """
    pa = sys.modules["pyarrow"]
    is_dictionary = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_dictionary else column.type
    metadata = (field and field.metadata) or {}
    name = getattr(kind, "extension_name", metadata.get(b"ARROW:extension:name", b"").decode())
    if name not in ("pandas.period", "pandas.interval"):
        return column
    pandas = require("pandas", f"A label of the type {name}")
    is_registered = hasattr(kind, "storage_type")
    options = json.loads(
        kind.__arrow_ext_serialize__() if is_registered else metadata[b"ARROW:extension:metadata"]
    )

    def as_text(values: ArrowColumn) -> ArrowColumn:
        stored = values.storage if is_registered else values
        if name == "pandas.period":
            ordinals = stored.fill_null(pandas.NaT.value).to_numpy()
            labels = pandas.arrays.PeriodArray(ordinals, pandas.PeriodDtype(options["freq"]))
        else:
            left, right = (side.to_pandas() for side in stored.flatten())
            labels = pandas.arrays.IntervalArray.from_arrays(left, right, options["closed"])
        codes, distinct = labels.factorize()
        return pa.array(map(str, distinct), pa.string()).take(pa.array(codes, mask=codes < 0))

    chunks = [
        _dictionary_like(chunk, chunk.indices, as_text(chunk.dictionary))
        if is_dictionary
        else as_text(chunk)
        for chunk in getattr(column, "chunks", [column])
    ]
    return pa.chunked_array(chunks, None if chunks else pa.string())


def without_runs(column: ArrowColumn) -> ArrowColumn:
    """Expand a run-end encoded column to one value for each row. Return any other as it is."""
    pa = sys.modules["pyarrow"]
    if not pa.types.is_run_end_encoded(column.type):
        return column
    from pyarrow import compute

    def decoded(chunk: ArrowColumn) -> ArrowColumn:
        # Decode the numbers of the runs, since Arrow decodes only some types of value.
        runs = type(chunk).from_arrays(chunk.run_ends, pa.array(range(len(chunk.run_ends))))
        return chunk.values.take(compute.run_end_decode(runs.slice(chunk.offset, len(chunk))))

    if hasattr(column, "chunks"):
        return pa.chunked_array(map(decoded, column.chunks), column.type.value_type)
    return decoded(column)


def known_zone(zone: str) -> str:
    """Return a time zone as Python names it. An unknown one becomes UTC, which moves no instant."""
    if offset := _ZONE_OFFSET.fullmatch(zone):
        sign, hours, minutes = offset.groups("00")
        return f"{sign}{hours:0>2}:{minutes}"
    try:
        return zoneinfo.ZoneInfo(zone).key
    except (ValueError, zoneinfo.ZoneInfoNotFoundError):
        return "+00:00"


def dictionary_encoded(column: ArrowColumn) -> ArrowColumn:
    """Return a column of single values, chunked or not, as one dictionary array."""
    pa = sys.modules["pyarrow"]
    kind = column.type
    if pa.types.is_dictionary(kind):  # small codes may not number the labels of all chunks
        column = column.cast(pa.dictionary(pa.int32(), kind.value_type))
    elif pa.types.is_decimal(kind) and kind.bit_width < 128:
        column = column.cast(pa.decimal128(kind.precision, kind.scale))
    return (column.combine_chunks() if hasattr(column, "chunks") else column).dictionary_encode()


def as_list(values: ArrowColumn) -> list[Any]:
    """Return a column as Python objects, even if Python does not know its time zone."""
    if zone := getattr(values.type, "tz", None):
        values = values.cast(sys.modules["pyarrow"].timestamp(values.type.unit, known_zone(zone)))
    elif str(values.type) == "timestamp[ns]":  # which would become pandas' times, far more slowly
        with contextlib.suppress(ValueError):  # if some has nanoseconds
            values = values.cast("timestamp[us]")
    return cast(list[Any], values.to_pylist())
