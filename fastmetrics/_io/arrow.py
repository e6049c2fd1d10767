"""Reading columns that have types already: Arrow IPC and streams of Arrow batches."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from fastmetrics._inputs.arrow_columns import copied, pandas_labels, without_runs
from fastmetrics._inputs.containers import is_list_type
from fastmetrics._io.columns import (
    BATCH_VALUES,
    Name,
    Positions,
    Selection,
    TableBatch,
    Wanted,
    locate_in_schema,
)
from fastmetrics._io.csv import cells
from fastmetrics._io.places import NativeFile
from fastmetrics._recognition import ArrowColumn, ArrowTable, ArrowType

_NamedColumns: TypeAlias = dict[Name, ArrowColumn]  # under the caller's names

_MOST_CHUNKS = 1024


def plain_type(column: ArrowColumn) -> ArrowType:
    """Return the type of a column's values, looking through any dictionary encoding."""
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def is_text(kind: ArrowType) -> bool:
    """Return whether a type is one of Arrow's strings or binary strings."""
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def batch_rows(values_per_row: int) -> int:
    """Return the number of rows that fill a batch."""
    return max(BATCH_VALUES // max(values_per_row, 2), 1)


def _values_per_row(column: ArrowColumn) -> int:
    """Return the mean length of a column's lists, rounded up; or 1 if it holds no lists."""
    return -(-len(column.flatten()) // len(column)) if is_list_type(column.type) else 1


def row_place(source: str | None, first_row: int, row: int) -> str:
    """Return the place of a row for a message, given where its batch begins."""
    return f"{source}, row {first_row + row}" if source else f"row {first_row + row}"


def to_table_batches(
    tables: Iterable[_NamedColumns],
    positions: Positions,
    wanted: Wanted,
    decimal: str | None,
    source: str | None,
) -> Iterator[TableBatch]:
    """Yield each table as a batch, with any numbers that are text parsed."""
    parser, first_row = cells.NumberParser(decimal, words=wanted.missing.words), 0
    for table in tables:
        where = partial(row_place, source, first_row)
        table = {name: without_runs(column) for name, column in table.items()}
        numbers, labels = (
            {name: table[name] for name in names if name in table} for names in wanted.roles
        )
        texts = {}
        for name, column in numbers.items():
            kind = plain_type(column)
            if is_text(kind):
                texts[name] = cells.joined(list(map(_decode_dictionary, column.chunks)))
            elif (pa.types.is_nested(kind) and not is_list_type(kind)) or pa.types.is_time(kind):
                raise ValueError(
                    f"The column {name!r} of {source or 'the table'} holds {kind}, not numbers."
                )
        rows = len(next(iter(table.values())))
        yield TableBatch(numbers | parser.parse(texts, where), labels, positions, rows, where)
        first_row += rows
    parser.finish()


def _decode_dictionary(text: ArrowColumn) -> ArrowColumn:
    """Return an array of text with a value for each row, if it is dictionary encoded."""
    if pa.types.is_dictionary(text.type):
        return text.dictionary.cast(pa.large_binary()).take(text.indices)
    return text


def restore_label(name: Name, column: ArrowColumn, field: Any, wanted: Wanted) -> ArrowColumn:
    """Return a column that is only a label as text, if its field marks it as a type of pandas'."""
    is_only_label = name in wanted.labels and name not in wanted.numbers
    return pandas_labels(column, field) if is_only_label else column


def _resize_batches(
    batches: Iterable[ArrowTable], positions: Positions, wanted: Wanted, copy_below: float = 0
) -> Iterator[_NamedColumns]:
    """Yield the named columns of record batches, cut up or put together to an even size.

    With `copy_below`, the producer may write each batch over the last. So a batch with fewer rows
    than that is copied, and a larger one is yielded before the next is asked for.
    """
    size = rows = 0
    waiting: list[_NamedColumns] = []
    last_copy: _NamedColumns = {}

    def combine() -> _NamedColumns:
        return {
            name: restore_label(
                name, pa.chunked_array([part[name] for part in waiting]), batch.field(i), wanted
            )
            for name, i in positions.items()
        }

    for batch in filter(len, batches):
        size = size or batch_rows(sum(_values_per_row(batch.column(i)) for i in positions.values()))
        must_copy = batch.num_rows < copy_below
        for start in range(0, batch.num_rows, size):
            part = {name: batch.column(i).slice(start, size) for name, i in positions.items()}
            if must_copy:
                part = last_copy = {name: copied(part[name], last_copy.get(name)) for name in part}
            waiting.append(part)
            rows += min(size, batch.num_rows - start)
            is_borrowed = copy_below and not must_copy
            if is_borrowed or rows >= size or len(waiting) >= _MOST_CHUNKS:
                yield combine()
                waiting, rows = [], 0
    if waiting:
        yield combine()


def read_batches(
    batches: Iterable[ArrowTable],
    positions: Positions,
    wanted: Wanted,
    decimal: str | None,
    source: str | None = None,
    copy_below: float = 0,
) -> Iterator[TableBatch]:
    """Return the wanted columns of Arrow record batches, in batches of an even size.

    `decimal` is the decimal mark of numbers that are text, and `source` names the table in
    messages. For `copy_below`, see `_resize_batches`.
    """
    tables = _resize_batches(batches, positions, wanted, copy_below)
    return to_table_batches(tables, positions, wanted, decimal, source)


def read_ipc(stream: NativeFile, selection: Selection, has_footer: bool) -> Iterator[TableBatch]:
    """Return the batches of an Arrow IPC stream; or with `has_footer`, of an IPC file."""
    batches = reader = pa.ipc.open_file(stream) if has_footer else pa.ipc.open_stream(stream)
    positions, index = locate_in_schema(reader.schema, selection)
    if has_footer:
        stored = [i for i in positions.chosen if i < len(reader.schema)]
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=stored))
        batches = map(reader.get_batch, range(reader.num_record_batches))
        positions = positions.among_chosen()
    if index:
        batches = index.insert(batches, positions.chosen[-1])

    def validate(table: _NamedColumns) -> _NamedColumns:
        for column in table.values():
            column.validate(full=True)  # nothing else stops a damaged offset from being followed
        return table

    source, wanted, decimal, _ = selection
    tables = map(validate, _resize_batches(batches, positions, wanted))
    return to_table_batches(tables, positions, wanted, decimal, source)
