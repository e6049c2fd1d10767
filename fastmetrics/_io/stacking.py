"""Opening the Parquet files of a set ahead of their turn, and stacking small ones into one batch.

A batch costs about as much as reading a dozen small files does, and a request to an object store
costs more. So the files are opened a wave at a time. Neighbours with one schema then share the
search for their columns, and are decoded on threads.

Nothing here reports a fault. A file that fails is handed back unopened, for the reader of single
files, which finds its format by its first bytes or else explains what is wrong with it.

`pyarrow.dataset` takes twice as long, on threads of its own, and casts all files to one schema.
"""

import bisect
import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple, Self, TypeVar, cast

import pyarrow as pa

from fastmetrics import _threads as threads
from fastmetrics._io import paths
from fastmetrics._io.arrow import is_text, plain_type, row_place
from fastmetrics._io.columns import Selection, TableBatch, range_index_in
from fastmetrics._io.parquet import Layout, OpenParquet, ParquetFile
from fastmetrics._io.places import File, NativeFile
from fastmetrics._recognition import ArrowSchema, ArrowTable

_Item = TypeVar("_Item")

_WHOLE_BYTES = 2**20  # a file of up to this size is fetched whole, in one request
_MOST_FILES = 512  # in a wave, and so in a stack
_WAVE_BYTES = 2**25
_STACK_COLUMNS = 2**14  # named or not, in all its files: each takes memory in its file's reader
_LARGEST_SHARE = 1 / 8  # of a batch. A larger file is read alone, with its columns on threads
_TASK_SHARE = 1 / 16  # of a stack


class Stack(NamedTuple):
    """All the rows of some consecutive files, as one batch."""

    files: list[File]
    row_counts: list[int]
    batch: TableBatch


class _Form(NamedTuple):
    """What the files of a stack share: a schema, and the keys of their folders."""

    layout: Layout
    schema: ArrowSchema  # with the layout's coded columns as dictionaries
    can_be_stacked: bool

    @classmethod
    def of(cls, opened: OpenParquet, selection: Selection) -> Self:
        """Return the form of a file."""
        layout = Layout.of((reader := opened.reader()).schema_arrow, selection)
        schema = opened._replace(footer=reader.metadata).reader(layout.coded).schema_arrow
        numbers = (layout.stored[k] for k in layout.stored.keys() & selection.wanted.numbers)
        # Each file has its own RangeIndex, and its own decimal mark for numbers that are text.
        has_text = any(is_text(plain_type(field)) for field in numbers)
        return cls(layout, schema, not (layout.range_index or has_text))

    def reader(self, opened: OpenParquet, selection: Selection) -> ParquetFile | None:
        """Return a reader of another file, or None if that has another form."""
        if selection.partition_keys != self.layout.selection.partition_keys:
            return None
        try:
            reader = opened.reader(self.layout.coded)
        except KeyError:  # it lacks one of those columns
            return None
        if (schema := reader.schema_arrow).equals(self.schema, check_metadata=True):
            return reader
        # pandas' metadata differs with a frame's length, and matters only for a named RangeIndex.
        if self.layout.range_index or range_index_in(schema, selection.source):
            return None
        bare = schema.remove_metadata(), self.schema.remove_metadata()
        return reader if bare[0].equals(bare[1], check_metadata=True) else None


class _Member(NamedTuple):
    """A file that is ready to be decoded for a stack."""

    file: File
    reader: ParquetFile
    layout: Layout
    rows: int
    share: float  # of all that a stack may hold
    stack: int  # the same for the members of one stack


def read_ahead(
    files: list[File], select: Callable[[File], Selection]
) -> Generator[Stack | OpenParquet | File, None, None]:
    """Yield the files in order: in stacks, or open if they must be read alone, or as they came."""
    for is_parquet, run in itertools.groupby(files, _is_named_parquet):
        if not is_parquet:
            yield from run
            continue
        for wave in _runs(run, _share_of_wave, 1):
            with contextlib.ExitStack() as closing:
                prepared = _prepare(_open_wave(wave, closing), select)
                for stack, items in itertools.groupby(prepared, _stack_number):
                    if stack is None:
                        yield from cast("Iterator[OpenParquet | File]", items)
                    else:
                        yield from _read_stack(cast("Iterator[_Member]", items))


def _is_named_parquet(file: File) -> bool:
    return bool(file.size) and paths.suffix(file.path) in paths.PARQUET_SUFFIXES


def _share_of_wave(file: File) -> float:
    return max(file.size / _WAVE_BYTES, 1 / _MOST_FILES)


def _stack_number(item: object) -> int | None:
    return item.stack if isinstance(item, _Member) else None


def _runs(
    items: Iterable[_Item], share_of: Callable[[_Item], float], most: float
) -> Iterator[list[_Item]]:
    """Yield as many items at a time as have shares of up to `most`. A larger one comes alone."""
    run: list[_Item] = []
    total = 0.0
    for item in items:
        share = share_of(item)
        if run and total + share > most:
            yield run
            run, total = [], 0
        run.append(item)
        total += share
    if run:
        yield run


def _open_wave(files: list[File], closing: contextlib.ExitStack) -> list[OpenParquet | File]:
    """Open some files: several at a time in a store, whereas a disk answers too soon for that."""
    opened: dict[File, OpenParquet] = {}
    has_failed = False

    def open_next(number: int) -> None:
        nonlocal has_failed
        if not has_failed:  # a store that is down would be slow to fail for each file
            try:
                opened[files[number]] = _open(files[number], closing)
            except Exception:  # each of fsspec's file systems has its own
                has_failed = True

    threaded = all(file.is_remote and file.is_independent for file in files)
    with contextlib.nullcontext() if threaded else threads.single_threaded():
        threads.run_tasks(open_next, len(files))
    return [opened.get(file, file) for file in files]


def _open(file: File, closing: contextlib.ExitStack) -> OpenParquet:
    """Fetch a small file whole. Of another, fetch the footer, and leave it open until `closing`."""
    seekable: NativeFile = file.open_seekable()
    if file.size <= _WHOLE_BYTES:
        with seekable as stream:
            return OpenParquet(file, pa.BufferReader(stream.read_buffer()))
    opened = OpenParquet(file, closing.enter_context(seekable))
    return opened._replace(footer=opened.reader().metadata)


def _prepare(
    wave: list[OpenParquet | File], select: Callable[[File], Selection]
) -> Iterator[_Member | OpenParquet | File]:
    """Yield each file as a member of a stack, if it can be one."""
    form, stack, total = None, 0, 0.0
    for opened in wave:
        if isinstance(opened, File):
            yield opened
            continue
        file, selection = opened.file, select(opened.file)
        try:
            if not (form and (reader := form.reader(opened, selection))):
                form, total = _Form.of(opened, selection), math.inf
                reader = opened.reader(form.layout.coded)
        except (ValueError, OSError, pa.ArrowException):
            yield file
            continue
        footer = reader.metadata
        share = footer.num_rows / form.layout.batch_rows(footer)
        is_safe = file.is_independent or opened.is_in_memory
        if not (form.can_be_stacked and is_safe and share <= _LARGEST_SHARE):
            yield opened._replace(footer=footer)
            continue
        share = max(share, footer.num_columns / _STACK_COLUMNS, 1 / _MOST_FILES)
        stack, total = (stack, total + share) if total + share <= 1 else (stack + 1, share)
        yield _Member(file, reader, form.layout, footer.num_rows, share, stack)


def _read_stack(coming: Iterable[_Member]) -> list[Stack] | list[File]:
    """Return some files as one stack, or as none if they are empty; or as files if any fails.

    The first are decoded while this thread prepares the rest.
    """
    members: list[_Member] = []

    def decode(run: list[_Member]) -> list[ArrowTable]:
        """Return the files' columns. Leave out any that has lost rows, and stop at a failure."""
        tables = []
        with contextlib.suppress(Exception):  # each of fsspec's file systems has its own
            for member in run:
                table = member.reader.read(member.layout.fields, use_threads=False)
                tables += [table] if len(table) == member.rows else []
        return tables

    def tasks() -> Iterator[Callable[[], list[ArrowTable]]]:
        for run in _runs(coming, attrgetter("share"), _TASK_SHARE):
            members.extend(run)
            yield partial(decode, run)

    tables = list(itertools.chain(*threads.run_in_order(tasks())))
    files, row_counts = [k.file for k in members], [k.rows for k in members]
    if len(tables) < len(files):
        return files
    try:
        (batch,) = members[0].layout.to_batches([pa.concat_tables(tables).combine_chunks()])
    except (ValueError, pa.ArrowException):
        return files
    for file in files:
        file.check_unchanged()
    starts = list(itertools.accumulate(row_counts, initial=0))

    def where(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return row_place(files[number].name, 0, row - starts[number])

    return [Stack(files, row_counts, batch._replace(where=where, done=1))] if batch.rows else []
