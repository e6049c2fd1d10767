"""Reading a set of files as one table. A file's first bytes tell its format."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastmetrics._errors import warn_caller
from fastmetrics._io import arrow, json_lines, paths
from fastmetrics._io.columns import (
    AbsentColumnError,
    Columns,
    Name,
    Positions,
    TableBatch,
    Wanted,
    locate,
)
from fastmetrics._io.csv import cells
from fastmetrics._io.csv.bytestream import ByteStream
from fastmetrics._io.csv.decoding import narrowed
from fastmetrics._io.csv.delimited import Earlier, read_delimited
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._io.places import File

_COPIED_BYTES = 2**22
_SAMPLED_ROWS = 20
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_UNREADABLE_SUFFIXES = {".avro", ".bz2", ".lz4", ".orc", ".snappy", ".xls", ".xlsx", ".xz", ".zip"}
_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"


def tables_of(files: list[File], wanted: Wanted, dialect: Dialect) -> list[File]:
    """Pass over a folder's files that are not tables. Refuse any that may be part of the table."""
    others = [file for file in files if not file.is_table]
    for file in others:
        if paths.suffix(file.path) in _UNREADABLE_SUFFIXES or _has_columns(file, wanted, dialect):
            raise ValueError(
                f"{file.name} may hold rows too, but lacks the extension of the folder's other "
                'tables. Give a glob or a list of the files to score, such as "*.csv".'
            )
    if others:
        more = f" and {len(others) - 1} more" if others[1:] else ""
        warn_caller(f"Not read, for want of a table's extension: {others[0].name}{more}.")
    return [file for file in files if file.is_table]


def _has_columns(file: File, wanted: Wanted, dialect: Dialect) -> bool:
    """Whether a file has numbers in the first of the scored columns, or is a JSON list of rows."""
    name = wanted.numbers[0]
    batches = _explained(
        file, _read_file(file, Wanted((), (name,)), dialect, {}, Earlier([], {}, []))
    )
    with contextlib.suppress(ValueError), contextlib.closing(batches):
        first = next(batches, None)
        values = first.labels[name][:_SAMPLED_ROWS].to_pylist() if first else []
        return any(cells.is_number(str(value)) for value in values if value is not None)
    with contextlib.suppress(ValueError, pa.ArrowException), file.stream() as raw:
        start = _unpacked(raw)[0].peek(4096)
        return (
            json_lines.begins(start)
            and start.lstrip()[:1] == b"["
            and f'"{name}"'.encode() in start
        )
    return False


def read_files(files: list[File], wanted: Wanted, dialect: Dialect) -> Iterator[TableBatch]:
    total = sum(file.size for file in files) if all(file.size for file in files) else 0
    first_seen: dict[tuple[str, Name], tuple[str, str]] = {}
    earlier, before = Earlier([], {}, []), 0
    depth = paths.shared_depth({file.above for file in files if file.path})
    for file in files:
        constants = paths.partitions(file.path, depth)
        for batch in _explained(file, _read_file(file, wanted, dialect, constants, earlier)):
            batch = _with_constants(batch, file.name, wanted, constants)
            _check_alike(batch, file.name, first_seen)
            done = (before + file.size * (batch.done or 0)) / total if total else None
            yield batch._replace(done=done)
        before += file.size


def _unpacked(raw: Any) -> tuple[ByteStream, str | None]:
    """Return a file's bytes, with any compression undone, and the name of that compression."""
    stream = ByteStream(raw.readinto)
    if codec := _CODECS.get(stream.peek(2)) or _CODECS.get(stream.peek(4)):
        stream = ByteStream(pa.CompressedInputStream(stream, codec).readinto)
    return stream, codec


def _read_file(
    file: File, wanted: Wanted, dialect: Dialect, constants: dict[str, str | None], earlier: Earlier
) -> Iterator[TableBatch]:
    with contextlib.ExitStack() as stack:
        name, raw = file.name, stack.enter_context(file.stream())
        stream, codec = _unpacked(raw)
        if not (start := stream.peek(8)):
            raise ValueError(f"{name} is empty.")

        def seekable() -> Any:
            if codec or not (
                whole := file.at_random()
            ):  # the index of these formats is at their end
                path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
                with open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy, _COPIED_BYTES)
                whole = pa.OSFile(os.fsencode(path))
            return stack.enter_context(whole)

        def reopen() -> ByteStream:
            again, _ = _unpacked(stack.enter_context(file.stream()))
            return narrowed(again, dialect.encoding, name)

        options, suffix = (name, wanted, dialect.decimal, constants), paths.suffix(file.path)
        if start.startswith(_IPC_STREAM):
            batches = arrow.read_ipc(stream, *options, has_footer=False)
        elif start.startswith(_IPC_FILE) or suffix in paths.IPC_SUFFIXES:
            batches = arrow.read_ipc(seekable(), *options, has_footer=True)
        elif start.startswith(_PARQUET) or suffix in paths.PARQUET_SUFFIXES:
            batches = arrow.read_parquet(seekable(), *options, file)
        else:
            stream = narrowed(stream, dialect.encoding, name)
            if suffix in paths.JSON_SUFFIXES or json_lines.begins(stream.peek(1024)):
                batches = json_lines.read(stream, *options)
            else:
                again = reopen if file.rereadable else None
                batches = read_delimited(stream, name, wanted, dialect, constants, earlier, again)
        for batch in batches:
            yield batch._replace(done=batch.done or raw.tell() / file.size) if file.size else batch
        if file.is_far and stream.is_used_up and not codec and raw.tell() != file.size:
            raise OSError(f"It had {file.size:,} bytes, and then {raw.tell():,}")


def _explained(file: File, batches: Iterator[TableBatch]) -> Generator[TableBatch, None, None]:
    try:
        yield from batches
        file.check_unchanged()
    except MemoryError:
        raise
    except Exception as error:
        file.check_unchanged()
        if failure := file.failure(error):
            raise failure from None
        above = Columns(paths.partitions(file.path, 0))
        if isinstance(error, AbsentColumnError) and above.matching(error.name):
            advice = "give that folder, or a glob with a wildcard in its name"
            error.args = (f"{error} A folder above the given path gives no column: {advice}.",)
        reason = " ".join(str(error).split())
        if isinstance(error, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{file.name} holds what pyarrow cannot read, in some column: {reason}. Save it "
                "without that column or with another type, or pass a Polars scan of it."
            ) from None
        if isinstance(error, pa.ArrowException | OSError | UnicodeDecodeError):
            raise ValueError(
                f"{file.name} is cut off, damaged or of another format: {reason}"
            ) from None
        raise


def _with_constants(
    batch: TableBatch, name: str, wanted: Wanted, constants: dict[str, str | None]
) -> TableBatch:
    """Add the columns that only the file's folders hold."""
    numbers, labels, values = dict(batch.numbers), dict(batch.labels), list(constants.values())
    absent = [each for each in wanted.names if each not in numbers and each not in labels]
    folders = locate(absent, list(constants), name)
    for each, position in folders.items():
        text = pa.array([values[position]], pa.string())
        if each in wanted.labels:
            labels[each] = pa.DictionaryArray.from_arrays(np.zeros(batch.rows, np.int8), text)
        if each in wanted.numbers:
            (number,) = cells.Numerals(".").read({each: text}, lambda _: name).values()
            numbers[each] = pa.repeat(number[0], batch.rows)
    places = batch.positions | {each: -1 - position for each, position in folders.items()}
    positions = Positions(places, batch.positions.available)
    written = {*batch.written, *folders}
    return batch._replace(numbers=numbers, labels=labels, positions=positions, written=written)


def _family(column: Any) -> str | None:
    kind = arrow.plain_type(column)
    if column.null_count == len(column):
        return None
    if arrow.is_text(kind):
        return "text"
    return str(kind) if pa.types.is_temporal(kind) else "numbers"


def _check_alike(
    batch: TableBatch, name: str, first_seen: dict[tuple[str, Name], tuple[str, str]]
) -> None:
    """Numeric types may differ between files. Units of time may not, nor text and numbers."""
    for role, columns in (("number", batch.numbers), ("label", batch.labels)):
        for each, column in columns.items():
            if family := _family(column):
                family = family.partition("[")[0] if role == "label" else family
                earlier, other = first_seen.setdefault((role, each), (family, name))
                if family != earlier:
                    raise ValueError(
                        f"The column {each!r} holds {earlier} in {other}, and {family} in {name}. "
                        "Save them with one type; in a text file, a label is text."
                    )
