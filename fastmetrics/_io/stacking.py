"""Opening the Parquet files of a set ahead of their turn, and stacking small ones into one batch.

A batch costs about as much as reading a dozen small files does, and a request to an object store
costs more. So the files are opened a wave at a time, and decoded on threads. Neighbours with one
schema share the search for their columns, and become one batch.

Nothing here explains a fault. A file that fails is handed back unopened, for the reader of single
files, which finds its format by its first bytes or else says what is wrong with it.

`pyarrow.dataset` is slower, runs on threads of its own, and casts all files to one schema.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from fastmetrics import _threads as threads
from fastmetrics._inputs.containers import is_list_type
from fastmetrics._io import paths
from fastmetrics._io.arrow import is_text, plain_type, row_place
from fastmetrics._io.columns import Selection, TableBatch, range_index_in
from fastmetrics._io.parquet import (
    MOST_TASKS,
    Layout,
    OpenParquet,
    ParquetReader,
    split_among_tasks,
)
from fastmetrics._io.places import File, NativeFile
from fastmetrics._recognition import ArrowColumn, ArrowSchema, ArrowTable

_WHOLE_BYTES = 2**20  # a file of up to this size is fetched whole, in one request
_WAVE_BYTES, _WAVE_FILES = 2**25, 512
_TASK_SHARE = 1 / MOST_TASKS  # of a batch. A larger file is read alone, with its columns on threads


class Stack(NamedTuple):
    """All the rows of some consecutive files, as one batch."""

    files: list[File]
    row_counts: list[int]
    batch: TableBatch


_Single: TypeAlias = OpenParquet | File
_Select: TypeAlias = Callable[[File], Selection]


class _Form(NamedTuple):
    """What the files of a stack share: a schema, and the keys of their folders."""

    layout: Layout
    schema: ArrowSchema  # with the layout's coded columns as dictionaries
    leaves: list[int]  # the numbers of the Parquet columns that hold the layout's fields
    can_be_stacked: bool

    @classmethod
    def of(cls, opened: OpenParquet, selection: Selection) -> Self:
        """Return the form of a file."""
        layout = Layout.of((reader := opened.reader()).schema_arrow, selection)
        schema = opened._replace(footer=reader.metadata).reader(layout.coded).schema_arrow
        fields = set(layout.fields)
        leaves = [i for i, path in enumerate(reader.reader.column_paths) if path[0] in fields]
        numbers = (layout.stored[k] for k in layout.stored.keys() & selection.wanted.numbers)
        has_text = any(is_text(plain_type(field)) for field in numbers)
        has_order = any(getattr(field.type, "ordered", False) for field in layout.stored.values())
        # Each file has its own RangeIndex, its own decimal mark, and its own order of categories.
        return cls(layout, schema, leaves, not (layout.range_index or has_text or has_order))

    def fits(self, schema: ArrowSchema, selection: Selection) -> bool:
        """Return whether a file with some schema has this form."""
        if selection.partition_keys != self.layout.selection.partition_keys:
            return False
        if schema.equals(self.schema, check_metadata=True):
            return True
        # pandas' metadata differs with a frame's length, and matters only for a named RangeIndex.
        if self.layout.range_index or range_index_in(schema, selection.source):
            return False
        return bool(schema.remove_metadata().equals(self.schema.remove_metadata(), True))

    def reader(self, opened: OpenParquet, selection: Selection) -> ParquetReader | None:
        """Return a reader of a file, or None if that has another form."""
        try:
            reader = opened.bare_reader(self.layout.coded)
        except KeyError:  # it lacks one of those columns
            return None
        return reader if self.fits(reader.schema_arrow, selection) else None


@dataclass
class _Decoded:
    """The wanted columns of some consecutive files of one form."""

    form: _Form
    files: list[File]
    row_counts: list[int]
    tables: list[ArrowTable]


class _Postponed(NamedTuple):
    """The files that a task left, once it held its share of a batch or met a fault."""

    files: list[_Single]


_Item: TypeAlias = _Decoded | _Postponed | _Single


def read_ahead(files: list[File], select: _Select) -> Generator[Stack | _Single, None, None]:
    """Yield the files in order: in stacks, or open if they must be read alone, or as they came."""
    for is_parquet, run in itertools.groupby(files, _is_named_parquet):
        if not is_parquet:
            yield from run
            continue
        for wave in _waves(run):
            with contextlib.ExitStack() as closing:
                yield from _read_wave(_open_wave(wave, closing), select)


def _is_named_parquet(file: File) -> bool:
    return bool(file.size) and paths.suffix(file.path) in paths.PARQUET_SUFFIXES


def _waves(files: Iterable[File]) -> Iterator[list[File]]:
    """Yield as many files at a time as may be open together."""
    wave: list[File] = []
    size = 0
    for file in files:
        if wave and (size + file.size > _WAVE_BYTES or len(wave) == _WAVE_FILES):
            yield wave
            wave, size = [], 0
        wave.append(file)
        size += file.size
    yield wave


def _open_wave(files: list[File], closing: contextlib.ExitStack) -> list[_Single]:
    """Open some files: several at a time in a store, whereas a disk answers too soon for that."""
    wave: list[_Single] = list(files)
    has_failed = False

    def open_one(number: int) -> None:
        nonlocal has_failed
        if not has_failed:  # a store that is down would be slow to fail for each file
            try:
                wave[number] = _open(files[number], closing)
            except Exception:  # each of fsspec's file systems has its own
                has_failed = True

    threaded = all(file.is_remote and file.is_independent for file in files)
    with contextlib.nullcontext() if threaded else threads.single_threaded():
        threads.run_tasks(open_one, len(files))
    return wave


def _open(file: File, closing: contextlib.ExitStack) -> OpenParquet:
    """Fetch a small file whole. Of another, fetch the footer, and leave it open until `closing`."""
    seekable: NativeFile = file.open_seekable()
    if file.size <= _WHOLE_BYTES:
        with seekable as stream:
            return OpenParquet(file, pa.BufferReader(stream.read_buffer()))
    opened = OpenParquet(file, closing.enter_context(seekable))
    return opened._replace(footer=opened.reader().metadata)


def _read_wave(wave: list[_Single], select: _Select) -> Iterator[Stack | _Single]:
    """Decode up to a batch of a wave's rows on threads, and yield its files in order."""
    form = None
    if isinstance(first := wave[0], OpenParquet):
        with contextlib.suppress(ValueError, OSError, pa.ArrowException):
            form = _Form.of(first, select(first.file))
    tasks = (partial(_decode_and_join, part, select, form) for part in split_among_tasks(wave))
    for item in _join_neighbours(itertools.chain(*threads.run_in_order(tasks))):
        if isinstance(item, _Decoded):
            yield from _to_stack(item)
        elif isinstance(item, _Postponed):
            yield from _read_wave(item.files, select) if item.files else ()
        else:
            yield item


def _decode_and_join(files: list[_Single], select: _Select, form: _Form | None) -> list[_Item]:
    """Run one task: decode some files, and copy the columns of neighbours into one table."""
    items = _join_neighbours(_decode(files, select, form))
    for item in items:
        if isinstance(item, _Decoded):
            with contextlib.suppress(pa.ArrowInvalid):  # their categories may outgrow their codes
                item.tables = [pa.concat_tables(item.tables).combine_chunks()]
    return items


def _decode(files: list[_Single], select: _Select, form: _Form | None) -> list[_Item]:
    """Decode those files that can be stacked, as far as one task may. `form` is a guess."""
    items: list[_Item] = []
    total = 0.0
    for number, opened in enumerate(files):
        if not (isinstance(opened, OpenParquet) and opened.is_independent):
            items.append(opened)
            continue
        try:
            selection = select(opened.file)
            if not (form and (reader := form.reader(opened, selection))):
                form = _Form.of(opened, selection)
                reader = opened.reader(form.layout.coded).reader
            share = (rows := reader.metadata.num_rows) / form.layout.batch_rows(reader.metadata)
            if share > _TASK_SHARE or not form.can_be_stacked:
                items.append(opened)
            elif (total := total + share) > _TASK_SHARE:
                return [*items, _Postponed(files[number:])]
            else:
                table = reader.read_all(form.leaves, use_threads=False)
                decoded = _Decoded(form, [opened.file], [rows], [table])
                items.append(decoded if len(table) == rows else opened.file)
        except Exception:  # each of fsspec's file systems has its own
            return [*items, opened.file, _Postponed(files[number + 1 :])]
    return items


def _join_neighbours(items: Iterable[_Item]) -> list[_Item]:
    """Return the items, with each run of decoded files that have one form as one."""
    joined: list[_Item] = []
    for item in items:
        if isinstance(item, _Decoded) and joined and isinstance(last := joined[-1], _Decoded):
            form = item.form
            if form is last.form or last.form.fits(form.schema, form.layout.selection):
                last.files += item.files
                last.row_counts += item.row_counts
                last.tables += item.tables
                continue
        joined.append(item)
    return joined


def _to_stack(decoded: _Decoded) -> list[Stack] | list[File]:
    """Return decoded files as one stack, or as none if they are empty.

    They come back as files after a fault, and if their lists differ in length: each file may have
    an ensemble of its own size, but a batch has one.
    """
    files, row_counts = decoded.files, decoded.row_counts
    try:
        (batch,) = decoded.form.layout.to_batches([pa.concat_tables(decoded.tables)])
    except (ValueError, pa.ArrowException):
        return files
    if any(map(_is_ragged, batch.numbers.values())):
        return files
    for file in files:
        file.check_unchanged()
    starts = list(itertools.accumulate(row_counts, initial=0))

    def where(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return row_place(files[number].name, 0, row - starts[number])

    return [Stack(files, row_counts, batch._replace(where=where, done=1))] if batch.rows else []


def _is_ragged(column: ArrowColumn) -> bool:
    """Return whether a column holds lists of more than one length."""
    return is_list_type(column.type) and pc.count_distinct(pc.list_value_length(column)).as_py() > 1
