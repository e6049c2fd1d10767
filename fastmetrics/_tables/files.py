"""Reading a set of files as one table. A file's first bytes tell its format."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastmetrics._tables import arrow, paths
from fastmetrics._tables.columns import Batch, Name, Wanted, locate
from fastmetrics._tables.csv import cells
from fastmetrics._tables.csv.bytestream import ByteStream
from fastmetrics._tables.csv.delimited import Earlier, read_delimited
from fastmetrics._tables.csv.dialect import Dialect

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"


def can_reread(files: list[str]) -> bool:
    return all(file != paths.STANDARD_INPUT and os.path.isfile(file) for file in files)


def read_files(files: list[str], wanted: Wanted, dialect: Dialect) -> Iterator[Batch]:
    sizes = [os.path.getsize(file) for file in files] if can_reread(files) else None
    total, before = sum(sizes or ()), 0
    first_seen: dict[tuple[str, Name], tuple[str, str]] = {}
    earlier = Earlier([], {})
    for number, file in enumerate(files):
        name = paths.display(file)
        constants = {} if file == paths.STANDARD_INPUT else paths.partitions(file)
        for batch in _read_file(file, name, wanted, dialect, constants, earlier):
            batch = _with_constants(batch, name, wanted, constants)
            _check_alike(batch, name, first_seen)
            done = (before + sizes[number] * (batch.done or 0)) / total if sizes and total else None
            yield batch._replace(done=done)
        before += sizes[number] if sizes else 0


def _read_file(
    file: str,
    name: str,
    wanted: Wanted,
    dialect: Dialect,
    constants: dict[str, str | None],
    earlier: Earlier,
) -> Iterator[Batch]:
    with contextlib.ExitStack() as stack:
        piped = file == paths.STANDARD_INPUT
        if piped and sys.stdin is None:
            raise ValueError("Standard input is closed.")
        raw: Any = sys.stdin.buffer if piped else stack.enter_context(open(file, "rb"))
        size = os.path.getsize(file) if can_reread([file]) else 0
        try:
            stream, on_disk = ByteStream(raw.readinto1), bool(size)
            if codec := _CODECS.get(stream.peek(2)) or _CODECS.get(stream.peek(4)):
                stream, on_disk = (
                    ByteStream(pa.CompressedInputStream(stream, codec).readinto),
                    False,
                )
            if not (start := stream.peek(8)):
                raise ValueError(f"{name} is empty.")

            def seekable() -> Any:
                path = file
                if not on_disk:  # the index of these formats is at their end
                    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                return stack.enter_context(pa.OSFile(os.fsencode(path)))

            options, position = (name, wanted, dialect.decimal, constants), raw.tell
            if start.startswith(_IPC_STREAM):
                batches = arrow.read_ipc(stream, *options, has_footer=False)
            elif start.startswith(_IPC_FILE) or paths.suffix(file) in paths.IPC_SUFFIXES:
                batches = arrow.read_ipc(seekable(), *options, has_footer=True)
            elif start.startswith(_PARQUET) or paths.suffix(file) in paths.PARQUET_SUFFIXES:
                batches = arrow.read_parquet(seekable(), *options)
            else:
                batches = read_delimited(stream, name, wanted, dialect, constants, earlier)
            for batch in batches:
                yield batch._replace(done=batch.done or position() / size) if size else batch
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            reason = " ".join(str(error).split())
            if isinstance(error, pa.ArrowNotImplementedError):
                raise ValueError(
                    f"{name} holds what pyarrow cannot read, in some column: {reason}. Save it "
                    "without that column or with another type, or pass a Polars scan of it."
                ) from None
            raise ValueError(f"{name} is cut off, damaged or of another format: {reason}") from None


def _with_constants(
    batch: Batch, name: str, wanted: Wanted, constants: dict[str, str | None]
) -> Batch:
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
    positions = batch.positions | {each: -1 - position for each, position in folders.items()}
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
    batch: Batch, name: str, first_seen: dict[tuple[str, Name], tuple[str, str]]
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
