"""Telling what kind of table a source is, and how to read it."""

import math
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fastmetrics._errors import invalid_parameter, place, require
from fastmetrics._inputs.arrow_columns import pandas_labels
from fastmetrics._io.columns import TableBatch, Wanted, locate
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._recognition import is_instance

UNNAMED = "The table"  # what messages call a source that has no path
_WORTH_SCORING_ALONE = 2**18  # rows


class TableStream(NamedTuple):
    name: str  # for messages
    read: Callable[[], Iterable[TableBatch]]
    rereadable: bool
    files: frozenset[Hashable] = frozenset()  # the identity of each


class Reading(NamedTuple):
    """The options that all sources of a call are read by."""

    function: str
    dialect: Dialect = Dialect()
    filesystem: Any = None
    progress: bool = False
    time_format: str | None = None  # how keys and times that are text write their dates


def open_source(
    reading: Reading, source: Any, wanted: Wanted, hold: bool
) -> TableBatch | TableStream:
    """A table in memory is one batch, which shares its columns."""
    dialect = reading.dialect
    if isinstance(source, TableStream):
        return source
    if is_instance(source, "pandas", "DataFrame"):
        return of_pandas(source, wanted)
    if is_instance(source, "polars", "DataFrame"):
        return _in_memory(source.columns, source.to_series, len(source), wanted)
    if is_instance(source, "pyarrow", "Table", "RecordBatch"):
        return _of_arrow(source, wanted)
    if is_instance(source, "polars", "LazyFrame"):
        return _lazy(source, wanted, dialect)
    if hasattr(source, "__arrow_c_stream__"):
        return _stream(source, wanted, dialect, hold)

    given = [source] if _is_file(source) else source
    if isinstance(given, list | tuple | Iterator):  # `Path.glob` gives an iterator
        given = list(given)
        if given and all(map(_is_file, given)):
            return _files(reading, given, wanted)
    expected = "a path or URI, a list of them, an open file, or a pandas, Polars or Arrow table"
    raise invalid_parameter("source", reading.function, expected, source)


def as_batches(table: TableBatch | TableStream) -> TableStream:
    if isinstance(table, TableStream):
        return table
    whole = [table] if table.rows else []
    return TableStream(UNNAMED, lambda: whole, rereadable=True)


def _is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or callable(getattr(source, "read", None))


def of_pandas(source: Any, wanted: Wanted) -> TableBatch:
    """The levels of the index serve as columns too."""
    levels = [name for name in source.index.names if name and name not in source.columns]
    width = source.shape[1]

    def column(i: int) -> Any:
        if i < width:
            return source.iloc[:, i]
        return source.index.get_level_values(levels[i - width])

    return _in_memory([*source.columns, *levels], column, len(source), wanted)


def _of_arrow(table: Any, wanted: Wanted) -> TableBatch:
    batch = _in_memory(table.schema.names, table.column, len(table), wanted)
    fields = {each: table.field(batch.positions[each]) for each in batch.labels}
    return batch._replace(labels={k: pandas_labels(batch.labels[k], fields[k]) for k in fields})


def _in_memory(
    names: list[Any], column: Callable[[int], Any], rows: int, wanted: Wanted
) -> TableBatch:
    positions = locate(wanted.names, names, UNNAMED)
    numbers, labels = (
        {k: column(positions[k]) for k in role if k in positions} for role in wanted.roles
    )
    return TableBatch(numbers, labels, positions, rows, lambda row: place(row, None))


def _lazy(frame: Any, wanted: Wanted, dialect: Dialect) -> TableStream:
    require("pyarrow", "Reading a LazyFrame")
    from fastmetrics._io.arrow import read_batches

    schema, polars = frame.collect_schema(), sys.modules["polars"]
    found = locate(wanted.names, schema.names(), UNNAMED)

    labels, types = {found.get(name) for name in wanted.labels}, schema.dtypes()

    def column(position: int) -> Any:
        own = polars.nth(position)
        too_wide = str(types[position]).endswith("Int128")  # for Arrow
        return own.cast(str if position in labels else float) if too_wide else own

    positions = found.among_chosen()
    query = frame.select(column(each).alias(str(place)) for place, each in enumerate(found.chosen))

    def read() -> Iterator[TableBatch]:
        frames = query.collect_batches() if hasattr(query, "collect_batches") else [query.collect()]
        batches = (batch for each in frames for batch in each.to_arrow().to_batches())
        return read_batches(batches, positions, wanted, dialect.decimal)

    return TableStream(UNNAMED, read, rereadable=True)


def _stream(source: Any, wanted: Wanted, dialect: Dialect, hold: bool) -> TableStream:
    pyarrow = require("pyarrow", "Reading an Arrow stream")
    from fastmetrics._io.arrow import read_batches

    reader = pyarrow.RecordBatchReader.from_stream(source)
    positions = locate(wanted.names, reader.schema.names, UNNAMED)
    # A producer may use one buffer for all its batches. Labels cost too much to take them singly.
    copy_below = math.inf if hold or wanted.labels else _WORTH_SCORING_ALONE
    read = partial(read_batches, reader, positions, wanted, dialect.decimal, None, copy_below)
    return TableStream(UNNAMED, read, rereadable=False)


def _files(reading: Reading, given: list[Any], wanted: Wanted) -> TableStream:
    require("pyarrow", "Reading files")
    from fastmetrics._io.files import read_files, tables_of
    from fastmetrics._io.places import files_of

    plain = [os.fsdecode(each) if isinstance(each, str | os.PathLike) else each for each in given]
    files = tables_of(
        files_of(reading.function, plain, reading.filesystem), wanted, reading.dialect
    )
    name = files[0].name if len(files) == 1 else f"The set of {len(files)} files"
    rereadable = all(file.rereadable for file in files)
    return TableStream(
        name,
        partial(read_files, files, wanted, reading.dialect),
        rereadable,
        frozenset(file.identity for file in files),
    )
