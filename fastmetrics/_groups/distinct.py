"""Numbering the distinct values of a column by their bytes, on threads.

What the bytes mean is left to the caller, who then has only the distinct ones to look at. Values
are numbered in order of first appearance, at any thread count:

| values | each thread has a table for | and then |
|---|---|---|
| few, or in runs | its share of the rows | the tables join the first |
| many | a *partition*, whose values' hashes begin alike | all are ranked by their first rows |
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import Table
from fastmetrics._cpu.codes import WORDS, Codes, Words
from fastmetrics._groups.hash_table import HashTable
from fastmetrics._groups.hashing import (
    FIELDS,
    FIXED,
    HASHED_ROWS,
    LARGE_OFFSETS,
    OFFSETS,
    PICKS,
    ROW,
    STORED_COLUMN,
    VIEW_BYTES,
    VIEWS,
    Picks,
    StoredColumn,
    hash_values,
    read_ends,
)
from fastmetrics._groups.ordering import sort_in_place
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import INDEX

_ARROW_TEXT = {"string": OFFSETS, "large_string": LARGE_OFFSETS, "string_view": VIEWS}
_PROBED_ROWS = 2**14
_PIECE_ROWS = 2**16  # which `Picks` can number
_MOST_PARTITIONS = 64
_ROWS_PER_CALL = 2**10  # of a chunk in each partition; fewer do not repay the calls


def _parts_within(columns: list[StoredColumn], cut: slice) -> Iterator[tuple[int, StoredColumn]]:
    """Yield the part of each chunk that lies in a slice of all rows, after its first row."""
    row = 0
    for column in columns:
        start, end = max(cut.start - row, 0), min(cut.stop - row, column.rows)
        if start < end:
            yield row + start, column.part(start, end)
        row += column.rows


def _number_rows(table: HashTable, columns: list[StoredColumn], cut: slice, codes: Words) -> None:
    """Write the codes of a slice of all rows."""
    for row, column in _parts_within(columns, cut):
        table.number(column, row, codes[row : row + column.rows])


def _number_columns(columns: list[StoredColumn]) -> tuple[Words, Table]:
    """Return the code of each row in a column's chunks, and a table entry for each code."""
    rows = sum(column.rows for column in columns)
    codes, first = np.empty(rows, np.uint32), HashTable()
    _number_rows(first, columns, slice(0, _PROBED_ROWS), codes)
    shares = threads.threads_for(rows)
    if 2 * len(first.entries) >= _PROBED_ROWS:  # the table of each share would hold all values
        partitions = min(shares, _MOST_PARTITIONS, rows // len(columns) // _ROWS_PER_CALL)
        if partitions > 1:
            return codes, _number_by_partition(columns, partitions, codes)
        shares = 1
    cuts = threads.even_slices(rows, shares)
    cuts[0] = slice(_PROBED_ROWS, cuts[0].stop)
    tables = [first, *(HashTable() for _ in cuts[1:])]
    threads.run_tasks(lambda task: _number_rows(tables[task], columns, cuts[task], codes), shares)
    new_codes = [first.join(tables.pop(1)) for _ in cuts[1:]]
    for cut, ranks in zip(cuts[1:], new_codes, strict=True):
        Codes(codes[cut], len(first.entries), ranks=ranks).to_array(out=codes[cut])
    return codes, first.entries


@kernel(types.void(STORED_COLUMN, WORDS, PICKS, INDEX), prefetch=True)
def _partition(column: tuple[int, ...], partition_of: Words, picks: Picks, edges: Integers) -> None:
    """List a piece's rows in `picks` by partition, with the start of each partition in `edges`."""
    addresses, lengths = stack_array(HASHED_ROWS, np.int64), stack_array(HASHED_ROWS, np.int64)
    heads, tails = stack_array(HASHED_ROWS, np.int64), stack_array(HASHED_ROWS, np.int64)
    hashes, cursors = stack_array(HASHED_ROWS, np.int64), stack_array(_MOST_PARTITIONS, np.int64)
    partitions = len(edges) - 1
    cursors[:] = 0
    for first in range(0, len(picks), HASHED_ROWS):
        rows = min(HASHED_ROWS, len(picks) - first)
        longest = read_ends(column, picks[:0], first, addresses, lengths[:rows], heads, tails)
        hash_values(column[0] == FIXED, longest, addresses, lengths, heads, tails, hashes[:rows])
        for i in range(rows):
            partition = np.uint64((hashes[i] >> 48 & 0xFFFF) * partitions >> 16)
            partition_of[np.uint64(first + i)] = partition
            cursors[partition] += 1
    edges[0] = 0
    for number in range(partitions):
        edges[number + 1], cursors[number] = edges[number] + cursors[number], edges[number]
    for row in range(len(picks)):
        place = cursors[partition_of[row]]
        cursors[partition_of[row]], picks[np.uint64(place)] = place + 1, row


@kernel(types.void(PICKS, INDEX, INDEX, WORDS, WORDS, WORDS))
def _put_back(
    picks: Picks, edges: Integers, starts: Integers, ranks: Words, scratch: Words, codes: Words
) -> None:
    """Replace a piece's codes, listed by partition, by their ranks in the order of the rows.

    The ranks of each partition's codes begin at its place in `starts`.
    """
    for partition in range(len(edges) - 1):
        own_ranks = ranks[starts[partition] :]
        for place in range(edges[partition], edges[partition + 1]):
            scratch[np.uint64(place)] = own_ranks[codes[np.uint64(place)]]
    for place in range(len(picks)):
        codes[picks[place]] = scratch[place]


def _number_by_partition(columns: list[StoredColumn], partitions: int, codes: Words) -> Table:
    """Write each row's code, with a table for each partition. Return an entry for each code."""
    pieces = [
        (slice(row + start, row + end), column.part(start, end))
        for row, column in _parts_within(columns, slice(0, len(codes)))
        for start, end in itertools.pairwise([*range(0, column.rows, _PIECE_ROWS), column.rows])
    ]
    picks, edges = (
        np.empty(len(codes), np.uint16),
        np.empty((len(pieces), partitions + 1), np.int64),
    )
    tables = [HashTable() for _ in range(partitions)]

    def partition_piece(piece: int) -> None:
        rows, column = pieces[piece]
        _partition.run(column, codes[rows], picks[rows], edges[piece])

    def number(partition: int) -> None:
        bounds = edges[:, partition : partition + 2].tolist()
        for (rows, column), (start, end) in zip(pieces, bounds, strict=True):
            listed = slice(rows.start + start, rows.start + end)
            tables[partition].number(column, rows.start, codes[listed], picks[listed])

    def put_back(piece: int) -> None:
        rows = pieces[piece][0]
        scratch = np.empty_like(codes[rows])
        _put_back.run(picks[rows], edges[piece], starts, ranks, scratch, codes[rows])

    threads.run_tasks(partition_piece, len(pieces))
    threads.run_tasks(number, partitions)
    parts = [tables.pop(0).entries for _ in range(partitions)]  # which frees their slots
    entries, ranks, starts = _by_first_row(parts)
    threads.run_tasks(put_back, len(pieces))
    return entries


def _by_first_row(parts: list[Table]) -> tuple[Table, Words, Integers]:
    """Merge the entries of several tables in the order of their first rows.

    Also return the new place of every entry, table after table, and where each table's begin.
    """
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    cuts = list(itertools.starmap(slice, itertools.pairwise(starts.tolist())))
    first_rows, ranks = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.uint32)
    entries = np.empty((starts[-1], FIELDS), np.int64)

    def place(part: int) -> None:
        ranks[cuts[part]] = places = first_rows.searchsorted(parts[part][:, ROW])
        entries[places] = parts[part]

    threads.run_tasks(
        lambda part: np.copyto(first_rows[cuts[part]], parts[part][:, ROW]), len(cuts)
    )
    sort_in_place(first_rows)
    threads.run_tasks(place, len(cuts))
    return entries, ranks, starts


def of_array(values: NDArray[Any]) -> tuple[Words, Integers]:
    """Return each row's code, and the first row with each code. Objects compare by identity."""
    codes, entries = _number_columns([StoredColumn.of_array(values)])
    return codes, entries[:, ROW].copy()


def is_arrow_text(column: Any) -> bool:
    """Return whether `of_arrow_text` can read an Arrow column."""
    return str(column.type) in _ARROW_TEXT and sys.byteorder == "little"


def of_arrow_text(column: Any) -> tuple[Words, Table]:
    """Return each row's code in an Arrow column of strings, and the entry of each code.

    The entries point into the column's memory. `texts.from_entries` copies their text out.
    """
    kind, columns, buffer_lists = _ARROW_TEXT[str(column.type)], [], []
    stride = {OFFSETS: 4, LARGE_OFFSETS: 8, VIEWS: VIEW_BYTES}[kind]
    for chunk in filter(len, getattr(column, "chunks", [column])):
        bitmap, start, *text = (
            buffer.address if buffer is not None else 0 for buffer in chunk.buffers()
        )
        buffer_lists.append(np.array(text, np.int64))
        data = buffer_lists[-1].ctypes.data if kind == VIEWS else text[0]
        unsliced = StoredColumn(kind, start, stride, data, 8 * bitmap if chunk.null_count else 0, 0)
        columns.append(unsliced.part(chunk.offset, chunk.offset + len(chunk)))
    return _number_columns(columns)
