"""Reading the wanted columns of one Parquet file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import pyarrow as pa

from fastmetrics import _threads as threads
from fastmetrics._inputs.containers import is_list_type
from fastmetrics._io.arrow import batch_rows, is_text, restore_label, to_table_batches
from fastmetrics._io.columns import (
    Name,
    Positions,
    RangeIndex,
    Selection,
    TableBatch,
    locate_in_schema,
)
from fastmetrics._io.csv import cells
from fastmetrics._io.places import File, NativeFile
from fastmetrics._jit import guard
from fastmetrics._recognition import ArrowColumn, ArrowSchema, ArrowTable

_Item = TypeVar("_Item")
Footer: TypeAlias = Any  # pyarrow's FileMetaData
ParquetFile: TypeAlias = Any  # pyarrow's
ParquetReader: TypeAlias = Any  # pyarrow's

MOST_TASKS = 16  # among which the columns are split, and likewise row groups or files
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**16, 2**23


@cache
def _library() -> Any:
    """Import `pyarrow.parquet`, which a call that reads only text should not wait for."""
    with guard.importing():
        from pyarrow import parquet
    return parquet


class OpenParquet(NamedTuple):
    """A Parquet file that is open for random access."""

    file: File
    stream: NativeFile
    footer: Footer | None = None  # if it has been read

    @property
    def is_in_memory(self) -> bool:
        """Whether the whole file has been fetched."""
        return isinstance(self.stream, pa.BufferReader)

    @property
    def is_independent(self) -> bool:
        """Whether it may be read while other threads read other files."""
        return self.file.is_independent or self.is_in_memory

    def reader(self, coded: Sequence[str] = ()) -> ParquetFile:
        """Return a new reader, which gives the columns `coded` as dictionary arrays."""
        return _library().ParquetFile(self.stream, **self._options(coded))

    def bare_reader(self, coded: Sequence[str]) -> ParquetReader:
        """Return the reader that `reader` wraps. It knows columns by number, and opens sooner.

        It may give an extension type, such as UUID, as the type that stores it.
        """
        reader = _library().ParquetReader()
        reader.open(self.stream, **self._options(coded))
        return reader

    def _options(self, coded: Sequence[str]) -> dict[str, object]:
        buffer_size = _REMOTE_BUFFER_BYTES if self.file.is_remote else _BUFFER_BYTES
        return {
            "metadata": self.footer,
            "read_dictionary": coded,
            "buffer_size": 0 if self.is_in_memory else buffer_size,
            "pre_buffer": False,
            "page_checksum_verification": True,
        }


class Layout(NamedTuple):
    """Where the wanted columns lie in a Parquet schema, and how they are read."""

    selection: Selection
    positions: Positions
    range_index: RangeIndex | None  # if it is wanted
    stored: dict[Name, Any]  # the Arrow field of each wanted column but that index
    fields: list[str]  # the names of the columns to read
    coded: list[str]  # those that are text labels, which are read as they are stored: as codes
    lists: tuple[str, ...]  # how the paths of the values within any lists begin

    @classmethod
    def of(cls, schema: ArrowSchema, selection: Selection) -> Self:
        """Find the wanted columns in a schema."""
        positions, index = locate_in_schema(schema, selection)
        stored = {name: schema.field(i) for name, i in positions.items() if i < len(schema)}
        # Some column must be read to count the rows, though only the index may be wanted.
        fields = list(dict.fromkeys(field.name for field in stored.values())) or schema.names[:1]
        labels = (stored[name] for name in stored.keys() - selection.wanted.numbers)
        coded = [field.name for field in labels if is_text(field.type)]
        lists = tuple(f"{field.name}." for field in stored.values() if is_list_type(field.type))
        return cls(selection, positions, index, stored, fields, coded, lists)

    def batch_rows(self, footer: Footer) -> int:
        """Return the number of a file's rows that fill a batch."""
        return batch_rows(len(self.fields) + _list_items_per_row(footer, self.lists))

    def to_batches(self, tables: Iterable[ArrowTable]) -> Iterator[TableBatch]:
        """Yield consecutive tables of the columns that were read as batches."""
        (source, wanted, decimal, _), positions = self.selection, self.positions
        if self.range_index:
            tables = self.range_index.insert(tables, 0)
        named = (
            {
                name: restore_label(
                    name, table[positions.available[i]], self.stored.get(name), wanted
                )
                for name, i in positions.items()
            }
            for table in tables
        )
        return to_table_batches(named, positions, wanted, decimal, source)


def read_parquet(opened: OpenParquet, selection: Selection) -> Iterator[TableBatch]:
    """Yield the batches of a Parquet file, reading only the wanted columns."""
    reader = opened.reader()
    footer, layout = reader.metadata, Layout.of(reader.schema_arrow, selection)
    if layout.range_index:
        layout.range_index.check_length(footer.num_rows)
    rows = 0
    for batch in layout.to_batches(_read_tables(opened._replace(footer=footer), footer, layout)):
        rows += batch.rows
        yield batch._replace(done=rows / max(footer.num_rows, 1))
    if rows != footer.num_rows:
        raise ValueError(
            f"{selection.source} is damaged: it holds {rows:,} of its {footer.num_rows:,} rows."
        )


def _read_tables(opened: OpenParquet, footer: Footer, layout: Layout) -> Iterator[ArrowTable]:
    """Yield a file's columns, as many row groups at a time as fill a batch."""
    fields, size = layout.fields, layout.batch_rows(footer)
    is_thread_safe = opened.file.is_thread_safe

    def read_columns(names: list[str], row_groups: list[int]) -> dict[str, ArrowColumn]:
        table = opened.reader(layout.coded).read_row_groups(row_groups, names, use_threads=False)
        return {name: table[name] for name in names}

    sizes = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
    for run in _runs_of_row_groups(sizes, size):
        if sizes[run[0]] > size:
            threaded = threads.get_num_threads() > 1 and is_thread_safe
            reader = opened.reader(layout.coded)
            for batch in reader.iter_batches(size, run, fields, use_threads=threaded):
                yield pa.Table.from_batches([batch])
            continue
        # Each task opens the file, which takes time in proportion to all its columns.
        tasks = (
            partial(read_columns, names, row_groups)
            for names in split_among_tasks(fields)
            for row_groups in split_among_tasks(run)
        )
        parts = threads.run_in_order(tasks) if is_thread_safe else [task() for task in tasks]
        yield pa.table(
            {key: cells.joined([part[key] for part in parts if key in part]) for key in fields}
        )


def _list_items_per_row(footer: Footer, prefixes: tuple[str, ...]) -> int:
    """Return how many values a row has, on average, in the columns whose paths have a prefix."""
    if not (prefixes and footer.num_rows):
        return 0
    columns = range(footer.num_columns)
    leaves = [i for i in columns if footer.schema.column(i).path.startswith(prefixes)]
    groups = map(footer.row_group, range(footer.num_row_groups))
    return int(
        sum(group.column(i).num_values for group in groups for i in leaves) // footer.num_rows
    )


def split_among_tasks(items: list[_Item]) -> list[list[_Item]]:
    """Split a list into runs of about equal length, one for each task."""
    return [items[cut] for cut in threads.even_slices(len(items), min(len(items), MOST_TASKS))]


def _runs_of_row_groups(sizes: list[int], most_rows: int) -> Iterator[list[int]]:
    """Yield the numbers of row groups, as many at a time as fit. A larger one comes alone."""
    run: list[int] = []
    rows = 0
    for group, size in enumerate(sizes):
        if run and rows + size > most_rows:
            yield run
            run, rows = [], 0
        if size:
            run.append(group)
            rows += size
    if run:
        yield run
