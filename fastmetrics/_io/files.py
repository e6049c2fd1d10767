"""Reading a set of files as one table. A file's first bytes tell its format."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from fastmetrics._errors import warn_caller
from fastmetrics._io import arrow, json_lines, paths
from fastmetrics._io.columns import (
    AbsentColumnError,
    Columns,
    Name,
    Positions,
    Selection,
    TableBatch,
    Wanted,
    locate,
)
from fastmetrics._io.csv import cells
from fastmetrics._io.csv.delimited import Conventions, read_delimited
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._io.decoding import ByteStream, decompress, to_utf8
from fastmetrics._io.parquet import OpenParquet, read_parquet
from fastmetrics._io.places import ByteSource, File, NativeFile
from fastmetrics._io.stacking import Stack, read_ahead
from fastmetrics._recognition import ArrowColumn

_COPIED_BYTES, _FIRST_REQUEST_BYTES = 2**22, 2**16
_SAMPLED_ROWS = 20
_UNREADABLE_SUFFIXES = {".avro", ".bz2", ".lz4", ".orc", ".snappy", ".xls", ".xlsx", ".xz", ".zip"}
_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"


def select_tables(files: list[File], wanted: Wanted, dialect: Dialect) -> list[File]:
    """Return the files that are tables, and warn of the other files that their folders hold.

    Raise ValueError if one of those others may hold rows too.
    """
    others = [file for file in files if not file.is_table]
    for file in others:
        if _may_hold_rows(file, wanted.numbers[0], dialect):
            raise ValueError(
                f"{file.name} may hold rows too, but lacks the extension of the folder's other "
                'tables. Give a glob or a list of the files to score, such as "*.csv".'
            )
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warn_caller(f"Not read, for want of a table's extension: {others[0].name}{more}.")
    return [file for file in files if file.is_table]


def _may_hold_rows(file: File, column: Name, dialect: Dialect) -> bool:
    """Return whether a file has numbers in a column, or is of a format that may hide some.

    Such formats are workbooks, archives and a JSON list of rows.
    """
    if paths.suffix(file.path) in _UNREADABLE_SUFFIXES:
        return True
    selection = Selection(file.name, Wanted((), (column,)), dialect.decimal)
    batches = _SetReader([file], dialect).read(file, selection)
    with contextlib.suppress(ValueError), contextlib.closing(batches):
        first = next(batches, None)
        values = first.labels[column][:_SAMPLED_ROWS].to_pylist() if first else []
        return any(cells.is_number(str(value)) for value in values if value is not None)
    with contextlib.suppress(ValueError, pa.ArrowException), file.open() as source:
        start = decompress(source.readinto)[0].peek(4096).lstrip()
        return json_lines.is_json(start) and start[:1] == b"[" and f'"{column}"'.encode() in start
    return False


def read_files(files: list[File], wanted: Wanted, dialect: Dialect) -> Iterator[TableBatch]:
    """Yield the batches of the files in turn, with the columns that their folders' names give."""
    total_bytes = sum(file.size for file in files) if all(file.size for file in files) else 0
    reader, bytes_before = _SetReader(files, dialect), 0
    depth = paths.shared_depth({file.base for file in files if file.path})
    partitions = {file: paths.partition_values(file.path, depth) for file in files}

    def select(file: File) -> Selection:
        return Selection(file.name, wanted, dialect.decimal, tuple(partitions[file]))

    with contextlib.closing(read_ahead(files, select)) as parts:
        for part in parts:
            batches: Iterable[TableBatch]
            if isinstance(part, Stack):
                batches, members = [part.batch], part.files
            elif isinstance(part, OpenParquet):
                batches, members = _read_open_parquet(part, select(part.file)), [part.file]
            else:
                batches, members = reader.read(part, select(part)), [part]
            size = sum(file.size for file in members)
            for batch in batches:
                counts = part.row_counts if isinstance(part, Stack) else [batch.rows]
                batch = _add_partition_columns(batch, wanted, members, counts, partitions)
                reader.check_types(batch, members[0].name)
                bytes_read = bytes_before + size * (batch.done or 0)
                yield batch._replace(done=bytes_read / total_bytes if total_bytes else None)
            bytes_before += size


def _read_open_parquet(opened: OpenParquet, selection: Selection) -> Iterator[TableBatch]:
    """Yield the batches of a file whose footer has shown it to be Parquet."""
    with _explain_errors(opened.file):
        yield from read_parquet(opened, selection)
    opened.file.check_unchanged()


class _SetReader:
    """Reads the files of one set, and remembers what each has shown that bears on the others."""

    def __init__(self, files: list[File], dialect: Dialect) -> None:
        self._files, self._dialect = files, dialect
        self._conventions = Conventions([], {}, [])
        self._json_fields: dict[Name, json_lines.Field | None] = {}
        # For each role and column: its family of types, and the first file that had it.
        self._families: dict[tuple[str, Name], tuple[str, str]] = {}

    def read(self, file: File, selection: Selection) -> Generator[TableBatch, None, None]:
        """Yield the batches of one file, from the reader of its format."""
        with _explain_errors(file), contextlib.ExitStack() as stack:
            source = stack.enter_context(file.open())
            first_bytes = _FIRST_REQUEST_BYTES if file.is_remote else 8
            stream, is_compressed = decompress(source.readinto, first_bytes)
            start, suffix = stream.peek(8), paths.suffix(file.path)
            as_stored = None if is_compressed else file
            seekable = partial(_open_seekable, as_stored, source, stream, stack)
            # Spark writes a part with no rows as an empty file, since JSON Lines has no header.
            if not (start or (len(self._files) > 1 and _is_named_json(file, is_compressed))):
                raise ValueError(f"{file.name} is empty.")
            if start.startswith(_IPC_STREAM):
                batches = arrow.read_ipc(stream, selection, has_footer=False)
            elif start.startswith(_IPC_FILE) or suffix in paths.IPC_SUFFIXES:
                batches = arrow.read_ipc(seekable(), selection, has_footer=True)
            elif start.startswith(_PARQUET) or suffix in paths.PARQUET_SUFFIXES:
                batches = read_parquet(OpenParquet(file, seekable()), selection)
            else:
                stream = to_utf8(stream, self._dialect.encoding, file.name)
                head = stream.peek(1024)
                is_blank_json = not head.strip() and _is_named_json(file, is_compressed)
                if suffix in paths.JSON_SUFFIXES or json_lines.is_json(head) or is_blank_json:
                    borrow = partial(self._borrow_json_field, file, selection.wanted)
                    batches = json_lines.read(stream, selection, borrow)
                else:
                    reopen = partial(self._open_text, file, stack) if file.rereadable else None
                    delimiter = self._dialect.delimiter
                    batches = read_delimited(
                        stream, selection, delimiter, self._conventions, reopen
                    )
            for batch in batches:
                done = batch.done or (source.tell() / file.size if file.size else None)
                yield batch._replace(done=done)
            is_counted = file.is_remote and stream.is_exhausted and not is_compressed
            if is_counted and source.tell() != file.size:
                reason = f"It had {file.size:,} bytes, and then {source.tell():,}"
                raise OSError(errno.EIO, reason, file.name)
        file.check_unchanged()

    def _open_text(self, file: File, stack: contextlib.ExitStack) -> ByteStream:
        """Open a file from its start as UTF-8 text, to be closed with `stack`."""
        stream, _ = decompress(stack.enter_context(file.open()).readinto)
        return to_utf8(stream, self._dialect.encoding, file.name)

    def _borrow_json_field(self, file: File, wanted: Wanted, name: Name) -> json_lines.Field | None:
        """Return the key and the type that a column has in another JSON file of the set, if any."""
        for other in self._files:
            if name not in self._json_fields and other is not file and other.rereadable:
                with _explain_errors(other), contextlib.ExitStack() as stack:
                    stream = self._open_text(other, stack)
                    if field := json_lines.find_field(stream, other.name, wanted, name):
                        self._json_fields[name] = field
        return self._json_fields.setdefault(name, None)

    def check_types(self, batch: TableBatch, source: str) -> None:
        """Raise ValueError if a column's type does not go with the type that it had earlier.

        Numeric types may differ between files. Units of time may not, nor text and numbers.
        """
        for role, columns in (("number", batch.numbers), ("label", batch.labels)):
            for name, column in columns.items():
                if family := _type_family(column):
                    family = family.partition("[")[0] if role == "label" else family
                    earlier, other = self._families.setdefault((role, name), (family, source))
                    if family != earlier:
                        raise ValueError(
                            f"The column {name!r} holds {earlier} in {other}, and {family} in "
                            f"{source}. Save them with one type; in a text file, a label is text."
                        )


def _is_named_json(file: File, is_compressed: bool) -> bool:
    """Return whether a file's extension, before any of compression, is one of JSON's."""
    path = os.path.splitext(file.path)[0] if is_compressed else file.path
    return paths.suffix(path) in {".json", *paths.JSON_SUFFIXES}


def _open_seekable(
    file: File | None, source: ByteSource, stream: ByteStream, stack: contextlib.ExitStack
) -> NativeFile:
    """Open a file whose index is at its end; or if it cannot seek, a copy of `stream`."""
    if not (seekable := file and file.open_seekable(source)):
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
        with open(path, "wb") as copy:
            shutil.copyfileobj(stream, copy, _COPIED_BYTES)
        seekable = pa.OSFile(os.fsencode(path))
    return stack.enter_context(seekable)


@contextlib.contextmanager
def _explain_errors(file: File) -> Iterator[None]:
    """Turn an error from reading a file into one that names the file and the likely cause."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        file.check_unchanged()
        if access_error := file.access_error(error):
            raise access_error from None
        folder_names = Columns(paths.partition_values(file.path, 0))
        if isinstance(error, AbsentColumnError) and folder_names.matching(error.name):
            raise error.with_advice(
                "A folder above the given path gives no column: give that folder, or a glob with a "
                "wildcard in its name."
            ) from None
        if not isinstance(error, pa.ArrowException | OSError | UnicodeDecodeError):
            raise
        reason = " ".join(str(error).split())
        if isinstance(error, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{file.name} holds what pyarrow cannot read, in some column: {reason}. Save it "
                "without that column or with another type, or pass a Polars scan of it."
            ) from None
        raise ValueError(
            f"{file.name} is cut off, damaged or of another format: {reason}"
        ) from None


def _add_partition_columns(
    batch: TableBatch,
    wanted: Wanted,
    files: list[File],
    row_counts: list[int],
    partitions: dict[File, dict[str, str | None]],
) -> TableBatch:
    """Return a batch with the wanted columns that only the names of its files' folders hold.

    Each of the files has so many of its rows, and their partitions all have the same keys.
    """
    numbers, labels, keys = dict(batch.numbers), dict(batch.labels), list(partitions[files[0]])
    absent = [name for name in wanted.names if name not in numbers and name not in labels]
    folders = locate(absent, keys, files[0].name)
    for name, position in folders.items():
        text = pa.array([partitions[file][keys[position]] for file in files], pa.string())
        if name in wanted.labels:
            encoded = text.dictionary_encode("encode")
            kind = np.int8 if len(encoded.dictionary) < 2**7 else np.int32
            codes = encoded.indices.to_numpy().astype(kind).repeat(row_counts)
            labels[name] = pa.DictionaryArray.from_arrays(codes, encoded.dictionary)
        if name in wanted.numbers:
            parser = cells.NumberParser(".", words=wanted.missing.words)
            parsed = parser.parse({name: text}, lambda k: files[k].name)[name]
            numbers[name] = parsed.take(np.arange(len(text), dtype=np.int32).repeat(row_counts))
    places = batch.positions | {name: -1 - position for name, position in folders.items()}
    positions = Positions(places, batch.positions.available)
    written = {*batch.text_labels, *folders}
    return batch._replace(numbers=numbers, labels=labels, positions=positions, text_labels=written)


def _type_family(column: ArrowColumn) -> str | None:
    """Return "text", "numbers" or the column's type of time; or None if it holds only nulls."""
    if column.null_count == len(column):
        return None
    if arrow.is_text(kind := arrow.plain_type(column)):
        return "text"
    return str(kind) if pa.types.is_temporal(kind) else "numbers"
