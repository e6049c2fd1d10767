"""Arrow columns in forms that the rest can read. Whoever has one has loaded pyarrow."""

import json
import re
import sys
import zoneinfo
from typing import Any

from fastmetrics._errors import require

# As Java, and so Spark, may write one.
_OFFSET = re.compile(r"(?:GMT|UTC?)?([-+])(\d\d?):?(\d\d)?")


def copied(column: Any, last: Any = None) -> Any:
    """An array in memory of its own. It shares the dictionary of the `last` copy, if it can."""
    pa = sys.modules["pyarrow"]
    if pa.types.is_dictionary(column.type):
        same = last is not None and last.dictionary.equals(column.dictionary)
        return _recoded(
            column, copied(column.indices), last.dictionary if same else copied(column.dictionary)
        )
    if pa.types.is_primitive(column.type):  # joining leaves the parts of other types shared
        return pa.concat_arrays([column])
    batch, sink = pa.record_batch({"": column}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return pa.ipc.open_stream(sink.getvalue()).read_next_batch().column(0)


def _recoded(column: Any, codes: Any, dictionary: Any) -> Any:
    return type(column).from_arrays(codes, dictionary, ordered=column.type.ordered, safe=False)


def pandas_labels(column: Any, field: Any = None) -> Any:
    """pandas' periods and intervals as text; any other column as it is.

    They look like plain numbers to a process that has not made any. Then only the field tells.
    """
    pa = sys.modules["pyarrow"]
    coded = pa.types.is_dictionary(column.type)
    kind, tags = column.type.value_type if coded else column.type, (field and field.metadata) or {}
    name = getattr(kind, "extension_name", tags.get(b"ARROW:extension:name", b"").decode())
    if name not in ("pandas.period", "pandas.interval"):
        return column
    pandas, known = require("pandas", f"A label of the type {name}"), hasattr(kind, "storage_type")
    options = json.loads(
        kind.__arrow_ext_serialize__() if known else tags[b"ARROW:extension:metadata"]
    )

    def as_text(values: Any) -> Any:
        stored = values.storage if known else values
        if name == "pandas.period":
            ordinals = stored.fill_null(pandas.NaT.value).to_numpy()
            own = pandas.arrays.PeriodArray(ordinals, pandas.PeriodDtype(options["freq"]))
        else:
            left, right = (side.to_pandas() for side in stored.flatten())
            own = pandas.arrays.IntervalArray.from_arrays(left, right, options["closed"])
        codes, distinct = own.factorize()
        return pa.array(map(str, distinct), pa.string()).take(pa.array(codes, mask=codes < 0))

    chunks = [
        _recoded(chunk, chunk.indices, as_text(chunk.dictionary)) if coded else as_text(chunk)
        for chunk in getattr(column, "chunks", [column])
    ]
    return pa.chunked_array(chunks, None if chunks else pa.string())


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
    if zone := getattr(values.type, "tz", None):
        values = values.cast(sys.modules["pyarrow"].timestamp(values.type.unit, _known_zone(zone)))
    listed: list[Any] = values.to_pylist()
    return listed
