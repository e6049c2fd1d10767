"""Typed columns: Parquet, Arrow IPC and streams of Arrow batches."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from fastmetrics import _threads as threads
from fastmetrics._inputs.arrow_columns import copied, pandas_labels, without_runs
from fastmetrics._inputs.lists import is_list_type
from fastmetrics._io.columns import BATCH_VALUES, Name, Positions, TableBatch, Wanted, locate
from fastmetrics._io.csv import cells
from fastmetrics._io.places import File

_MOST_SHARES = 16  # of the columns, and of the row groups
_BUFFER_BYTES, _FAR_BUFFER_BYTES = 2**16, 2**23


def plain_type(column: Any) -> Any:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def is_text(kind: Any) -> bool:
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _batch_rows(values_per_row: int) -> int:
    return max(BATCH_VALUES // max(values_per_row, 2), 1)


def _values_per_row(column: Any) -> int:
    return -(-len(column.flatten()) // len(column)) if is_list_type(column.type) else 1


def _typed(
    tables: Iterable[dict[Name, Any]],
    positions: Positions,
    name: str | None,
    wanted: Wanted,
    mark: str | None,
) -> Iterator[TableBatch]:
    """Batches of tables whose columns have the caller's names."""
    numerals, first = cells.Numerals(mark), 0
    for table in tables:
        where = partial(_row, name, first)
        table = {each: without_runs(column) for each, column in table.items()}
        numbers, labels = ({k: table[k] for k in names if k in table} for names in wanted.roles)
        texts = {}
        for each, column in numbers.items():
            kind = plain_type(column)
            if is_text(kind):
                texts[each] = cells.joined([_decoded(chunk) for chunk in column.chunks])
            elif (pa.types.is_nested(kind) and not is_list_type(kind)) or pa.types.is_time(kind):
                source = name or "the table"
                raise ValueError(f"The column {each!r} of {source} holds {kind}, not numbers.")
        for each, column in labels.items():
            if is_text(kind := plain_type(column)) and "binary" in str(kind):
                labels[each] = cells.as_labels(column, where)
        rows = len(next(iter(table.values())))
        yield TableBatch(numbers | numerals.read(texts, where), labels, positions, rows, where)
        first += rows
    numerals.finish()


def _decoded(text: Any) -> Any:
    if pa.types.is_dictionary(text.type):
        return text.dictionary.cast(pa.large_binary()).take(text.indices)
    return text


def _row(name: str | None, first: int, row: int) -> str:
    return f"{name}, row {first + row}" if name else f"row {first + row}"


def _with_pandas_labels(
    columns: dict[Name, Any], field: Callable[[Name], Any], wanted: Wanted
) -> dict[Name, Any]:
    labels = [each for each in wanted.labels if each in columns and each not in wanted.numbers]
    return columns | {each: pandas_labels(columns[each], field(each)) for each in labels}


def _regrouped(
    batches: Iterable[Any], positions: Positions, wanted: Wanted, copy_below: float = 0
) -> Iterator[dict[Name, Any]]:
    """Some columns of record batches, in tables of an even size.

    With `copy_below`, a batch may be written over by the next. So a smaller one is copied, and a
    larger one is given out before the next is asked for.
    """
    size = rows = 0
    waiting: list[dict[Name, Any]] = []
    last: dict[Name, Any] = {}

    def table() -> dict[Name, Any]:
        columns = {each: pa.chunked_array([part[each] for part in waiting]) for each in positions}
        return _with_pandas_labels(columns, lambda each: batch.field(positions[each]), wanted)

    for batch in (each for each in batches if each.num_rows):
        size = size or _batch_rows(
            sum(_values_per_row(batch.column(i)) for i in positions.values())
        )
        copies = batch.num_rows < copy_below
        for start in range(0, batch.num_rows, size):
            part = {each: batch.column(i).slice(start, size) for each, i in positions.items()}
            if copies:
                part = last = {each: copied(own, last.get(each)) for each, own in part.items()}
            waiting.append(part)
            rows += min(size, batch.num_rows - start)
            lent = copy_below and not copies
            if lent or rows >= size or len(waiting) >= 1024:
                yield table()
                waiting, rows = [], 0
    if waiting:
        yield table()


def read_batches(
    batches: Iterable[Any],
    positions: Positions,
    wanted: Wanted,
    mark: str | None,
    name: str | None = None,
    copy_below: float = 0,
) -> Iterator[TableBatch]:
    return _typed(_regrouped(batches, positions, wanted, copy_below), positions, name, wanted, mark)


def read_ipc(
    stream: Any,
    name: str,
    wanted: Wanted,
    mark: str | None,
    elsewhere: Collection[str],
    has_footer: bool,
) -> Iterator[TableBatch]:
    open_: Callable[..., Any] = pa.ipc.open_file if has_footer else pa.ipc.open_stream
    reader = open_(stream)
    positions = locate(wanted.names, reader.schema.names, name, elsewhere)
    batches = reader
    if has_footer:
        fields, positions = positions.chosen, positions.among_chosen()
        reader = open_(stream, options=pa.ipc.IpcReadOptions(included_fields=fields))
        batches = map(reader.get_batch, range(reader.num_record_batches))

    def checked(table: dict[Name, Any]) -> dict[Name, Any]:
        for column in table.values():
            column.validate(full=True)  # nothing else stops a damaged offset from being followed
        return table

    return _typed(
        map(checked, _regrouped(batches, positions, wanted)), positions, name, wanted, mark
    )


def read_parquet(
    file: Any, name: str, wanted: Wanted, mark: str | None, elsewhere: Collection[str], place: File
) -> Iterator[TableBatch]:
    from pyarrow import parquet

    open_ = partial(
        parquet.ParquetFile,
        file,
        buffer_size=_FAR_BUFFER_BYTES if place.is_far else _BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    whole = open_()
    metadata, schema = whole.metadata, whole.schema_arrow
    positions = locate(wanted.names, schema.names, name, elsewhere)
    columns = {each: schema.field(i).name for each, i in positions.items()}
    fields = list(dict.fromkeys(columns.values()))
    # Text labels are read as they are stored: as codes.
    labels = [columns[each] for each in columns.keys() - wanted.numbers]
    coded = [field for field in labels if is_text(schema.field(field).type)]
    open_ = partial(open_, metadata=metadata, read_dictionary=coded)
    listed = tuple(f"{field}." for field in fields if is_list_type(schema.field(field).type))
    size = _batch_rows(len(fields) + _listed_per_row(metadata, listed))

    def read(some: list[str], groups: list[int]) -> dict[str, Any]:
        table = open_().read_row_groups(groups, some, use_threads=False)
        return {field: table[field] for field in some}

    def named(table: dict[str, Any]) -> dict[Name, Any]:
        own = {each: table[field] for each, field in columns.items()}
        return _with_pandas_labels(own, lambda each: schema.field(positions[each]), wanted)

    def tables() -> Iterator[dict[str, Any]]:
        for run in _runs(
            [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)], size
        ):
            if metadata.row_group(run[0]).num_rows > size:
                several = threads.get_num_threads() > 1 and place.is_shareable
                for batch in open_().iter_batches(size, run, fields, use_threads=several):
                    yield {field: pa.chunked_array([batch[field]]) for field in fields}
                continue
            # Each task opens the file, in time that follows all its columns.
            tasks = (
                partial(read, some, share) for some in _shared(fields) for share in _shared(run)
            )
            parts: dict[str, list[Any]] = {field: [] for field in fields}
            for table in threads.in_order(tasks) if place.is_shareable else (k() for k in tasks):
                for field, part in table.items():
                    parts[field].append(part)
            yield {field: cells.joined(own) for field, own in parts.items()}

    done = 0
    for batch in _typed(map(named, tables()), positions, name, wanted, mark):
        done += batch.rows
        yield batch._replace(done=done / max(metadata.num_rows, 1))
    if done != metadata.num_rows:
        raise ValueError(f"{name} is damaged: it holds {done:,} of its {metadata.num_rows:,} rows.")


def _listed_per_row(metadata: Any, paths: tuple[str, ...]) -> int:
    """The values that a row has in the Parquet columns whose paths begin so."""
    if not (paths and metadata.num_rows):
        return 0
    leaves = [
        k for k in range(metadata.num_columns) if metadata.schema.column(k).path.startswith(paths)
    ]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return int(
        sum(group.column(k).num_values for group in groups for k in leaves) // metadata.num_rows
    )


def _shared(items: list[Any]) -> list[list[Any]]:
    return [items[cut] for cut in threads.cuts(len(items), min(len(items), _MOST_SHARES))]


def _runs(sizes: list[int], most: int) -> Iterator[list[int]]:
    """Row groups, as many at a time as fit. A larger one comes alone."""
    run: list[int] = []
    rows = 0
    for group, size in enumerate(sizes):
        if run and rows + size > most:
            yield run
            run, rows = [], 0
        if size:
            run.append(group)
            rows += size
    if run:
        yield run
