"""The tables of a call, and opening each: as one batch if it is in memory, or else a stream."""

import math
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from fastmetrics._errors import invalid_parameter, place, require
from fastmetrics._inputs.arrow_columns import pandas_labels
from fastmetrics._io.columns import (
    Column,
    Columns,
    IfPresent,
    InEitherTable,
    JoinedName,
    Name,
    Positions,
    Selection,
    TableBatch,
    Wanted,
    locate,
    locate_in_schema,
)
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._io.mismatches import JoinKey, Side
from fastmetrics._io.missing import Markers
from fastmetrics._jit import guard
from fastmetrics._recognition import ArrowTable, is_instance

TableSource: TypeAlias = Any  # whatever the caller gave: a frame, a stream, a path or a list
PandasFrame: TypeAlias = Any

UNNAMED = "The table"  # what messages call a source that has no path
_WORTH_SCORING_ALONE = 2**18  # rows


class TableStream(NamedTuple):
    """A table that comes in batches. Each call of `read` starts at its first row."""

    name: str  # for messages
    read: Callable[[], Iterable[TableBatch]]
    rereadable: bool  # whether `read` may be called twice
    files: frozenset[Hashable] = frozenset()  # the identity of each file that it reads


class ReadOptions(NamedTuple):
    """The options that all sources of a call are read by."""

    function: str  # the public function that was called, for messages
    dialect: Dialect = Dialect()
    filesystem: Any = None
    progress: bool = False
    time_format: str | None = None  # how keys and times that are text write their dates
    missing: Markers = Markers()


def open_source(
    reading: ReadOptions, source: TableSource, wanted: Wanted, hold: bool
) -> TableBatch | TableStream:
    """Open the wanted columns of a source. A table in memory is one batch, which shares them.

    `hold` says that the caller will keep the batches, so none may be overwritten by the next.
    """
    if isinstance(source, TableStream | TableBatch):
        return source
    table = _open_unmasked(reading, source, wanted._replace(missing=reading.missing), hold)
    if isinstance(table, TableBatch):
        return with_markers_masked(reading.missing, table)
    if not any(reading.missing):
        return table

    def read() -> Iterator[TableBatch]:
        for batch in table.read():
            yield with_markers_masked(reading.missing, batch)

    return table._replace(read=read)


def with_markers_masked(markers: Markers, batch: TableBatch) -> TableBatch:
    """Return a batch in which the numbers that the caller said mean missing are missing."""
    if not any(markers):
        return batch
    with guard.importing():
        from fastmetrics._io.masking import masked_batch
    return masked_batch(markers, batch)


def _open_unmasked(
    reading: ReadOptions, source: TableSource, wanted: Wanted, hold: bool
) -> TableBatch | TableStream:
    """Open a source with the reader for its kind."""
    selection = Selection(UNNAMED, wanted, reading.dialect.decimal)
    if is_instance(source, "pandas", "DataFrame"):
        return open_pandas(source, wanted)
    if is_instance(source, "polars", "DataFrame"):
        return _whole_table(selection.locate(source.columns), source.to_series, len(source), wanted)
    if is_instance(source, "pyarrow", "Table", "RecordBatch"):
        return _open_arrow_table(source, selection)
    if is_instance(source, "polars", "LazyFrame"):
        return _open_lazy_frame(source, selection)
    if hasattr(source, "__arrow_c_stream__"):
        return _open_arrow_stream(source, selection, hold)

    given = [source] if _is_file(source) else source
    if isinstance(given, list | tuple | Iterator):  # `Path.glob` gives an iterator
        given = list(given)
        if given and all(map(_is_file, given)):
            return _open_files(reading, given, wanted)
    expected = "a path or URI, a list of them, an open file, or a pandas, Polars or Arrow table"
    raise invalid_parameter("source", reading.function, expected, source)


def as_stream(table: TableBatch | TableStream) -> TableStream:
    """Return a table as a stream. One that is in memory gives one batch, or none if it is empty."""
    if isinstance(table, TableStream):
        return table
    return TableStream(UNNAMED, lambda: [table] if table.rows else [], rereadable=True)


def _is_file(source: object) -> bool:
    """Return whether an argument is a path, a URI or an open file."""
    return isinstance(source, str | os.PathLike) or callable(getattr(source, "read", None))


def open_pandas(frame: PandasFrame, wanted: Wanted) -> TableBatch:
    """Return the wanted columns of a pandas frame. The named levels of its index count too."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    width = frame.shape[1]

    def column(i: int) -> Column:
        return frame.iloc[:, i] if i < width else frame.index.get_level_values(levels[i - width])

    positions = locate(wanted.names, [*frame.columns, *levels], UNNAMED)
    return _whole_table(positions, column, len(frame), wanted)


def _open_arrow_table(table: ArrowTable, selection: Selection) -> TableBatch:
    """Return the wanted columns of an Arrow table, with pandas' periods and intervals as text."""
    positions, index = locate_in_schema(table.schema, selection)
    if index:
        (table,) = index.insert([table], table.num_columns)
    batch = _whole_table(positions, table.column, len(table), selection.wanted)
    labels = {
        name: pandas_labels(column, table.field(positions[name]))
        for name, column in batch.labels.items()
    }
    return batch._replace(labels=labels)


def _whole_table(
    positions: Positions, column_at: Callable[[int], Column], rows: int, wanted: Wanted
) -> TableBatch:
    """Return the wanted columns of a table in memory as one batch."""
    numbers, labels = (
        {name: column_at(positions[name]) for name in names if name in positions}
        for names in wanted.roles
    )
    return TableBatch(numbers, labels, positions, rows, lambda row: place(row, None))


def _open_lazy_frame(frame: TableSource, selection: Selection) -> TableStream:
    """Return a stream that runs the query of a Polars LazyFrame for the wanted columns."""
    require("pyarrow", "Reading a LazyFrame")
    with guard.importing():
        from fastmetrics._io.arrow import read_batches

    schema, wanted = frame.collect_schema(), selection.wanted
    positions = selection.locate(schema.names())
    labels, types = {positions.get(name) for name in wanted.labels}, schema.dtypes()

    def expression(position: int) -> Column:
        column = sys.modules["polars"].nth(position).alias(str(position))
        too_wide = str(types[position]).endswith("Int128")  # for Arrow
        return column.cast(str if position in labels else float) if too_wide else column

    query = frame.select(map(expression, positions.chosen))

    def read() -> Iterator[TableBatch]:
        frames = query.collect_batches()
        batches = (batch for part in frames for batch in part.to_arrow().to_batches())
        return read_batches(batches, positions.among_chosen(), wanted, selection.decimal)

    return TableStream(UNNAMED, read, rereadable=True)


def _open_arrow_stream(source: TableSource, selection: Selection, hold: bool) -> TableStream:
    """Return a stream, to be read once, of an object that has ``__arrow_c_stream__``."""
    pyarrow = require("pyarrow", "Reading an Arrow stream")
    with guard.importing():
        from fastmetrics._io.arrow import read_batches

    reader, wanted = pyarrow.RecordBatchReader.from_stream(source), selection.wanted
    positions, index = locate_in_schema(reader.schema, selection)
    batches = index.insert(reader, len(reader.schema)) if index else reader
    # A producer may use one buffer for all its batches. Labels cost too much to take them singly.
    copy_below = math.inf if hold or wanted.labels else _WORTH_SCORING_ALONE
    read = partial(read_batches, batches, positions, wanted, selection.decimal, None, copy_below)
    return TableStream(UNNAMED, read, rereadable=False)


def _open_files(reading: ReadOptions, given: list[TableSource], wanted: Wanted) -> TableStream:
    """Return one stream of all the tables that some paths, URIs and open files stand for."""
    require("pyarrow", "Reading files")
    with guard.importing():
        from fastmetrics._io.files import read_files, select_tables
        from fastmetrics._io.places import find_all

    sources = [os.fsdecode(item) if isinstance(item, os.PathLike) else item for item in given]
    files = find_all(reading.function, sources, reading.filesystem)
    files = select_tables(files, wanted, reading.dialect)
    return TableStream(
        files[0].name if len(files) == 1 else f"The set of {len(files)} files",
        partial(read_files, files, wanted, reading.dialect),
        all(file.rereadable for file in files),
        frozenset(file.identity for file in files),
    )


class Inputs(NamedTuple):
    """The tables of a call, the columns wanted from them, and the keys that join them."""

    reading: ReadOptions
    source: object  # the table of the truth, as the caller gave it
    wanted: Wanted  # from all the tables together
    sides: tuple[Side, ...] = ()  # the tables of predictions
    on: tuple[JoinKey, ...] = ()
    omit: bool = False  # whether the truth may lack a prediction
    # The columns to group by that the truth lacks, such as the lead time; None until it is opened.
    leads: tuple[Name, ...] | None = None
    truth_columns: tuple[object, ...] = ()  # for messages

    @property
    def possible_leads(self) -> list[str]:
        """The columns that are read from the predictions if the truth lacks them.

        They are those to group by; and a history's times, if that is the other name of a key.
        """
        of_truth, of_side = {k.truth for k in self.on}, Columns(k.predicted for k in self.on)
        times = (k for k in self.wanted.labels if isinstance(k, IfPresent) and of_side.matching(k))
        return [
            name
            for name in dict.fromkeys((*self.wanted.keys, *times) if self.sides else ())
            if isinstance(name, str) and not (isinstance(name, JoinedName) or name in of_truth)
        ]

    @property
    def of_truth(self) -> Wanted:
        """The columns to read from the table of the truth."""
        optional: dict[Name, Name] = {name: InEitherTable(name) for name in self.possible_leads}
        numbers = (name for name in self.wanted.numbers if not isinstance(name, JoinedName))
        labels = dict.fromkeys((*(key.truth for key in self.on), *self.wanted.labels))
        return Wanted(
            tuple(optional.get(name, name) for name in numbers),
            tuple(optional.get(name, name) for name in labels),
            self.wanted.pairs,
        )

    @property
    def of_leads(self) -> Wanted:
        """The columns to group by that are read from every table of predictions."""
        numbers, labels = (
            tuple(name for name in self.leads or () if name in names) for names in self.wanted.roles
        )
        return Wanted(numbers, labels)

    def of_side(self, side: Side) -> Wanted:
        """Return the columns to read from a table of predictions."""
        numbers = (*(name.original for name in side.names), *self.of_leads.numbers)
        labels = (*(key.predicted for key in self.on), *self.of_leads.labels)
        return Wanted(tuple(dict.fromkeys(numbers)), tuple(dict.fromkeys(labels)))
