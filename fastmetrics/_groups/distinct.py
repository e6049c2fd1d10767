"""Numbering the distinct values of a column by their bytes, on threads.

What the bytes mean is left to the caller, who then has only the distinct ones to look at. Values
are numbered in order of first appearance, at any thread count:

| values | each thread has a table for | and then |
|---|---|---|
| few, or in runs | its share of the rows | the tables join the first |
| many | a *partition*, whose values' hashes begin alike | all are ranked by their first rows |
"""

import copy
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import Table
from fastmetrics._cpu.codes import WORDS, Codes, Words
from fastmetrics._cpu.tiles import tiles
from fastmetrics._groups.hash_table import ENTRY_TABLE, HashTable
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
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array, table_at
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
    elif shares > 1:
        return codes, _number_by_share(first, columns, shares, codes)
    _number_rows(first, columns, slice(_PROBED_ROWS, rows), codes)
    return codes, first.entries


def _number_by_share(
    first: HashTable, columns: list[StoredColumn], shares: int, codes: Words
) -> Table:
    """Write the codes of the rows after those probed by `first`. Return an entry for each code.

    Each share of the rows starts from a copy of that table, so only new values get other codes.
    """
    cuts, known = threads.even_slices(len(codes), shares), len(first.entries)
    cuts[0] = slice(_PROBED_ROWS, cuts[0].stop)
    tables = [first] * shares
    renumbered: list[tuple[Words, Words]] = []  # some rows' codes, and the new code for each

    def number(share: int) -> None:
        tables[share] = copy.deepcopy(first)
        _number_rows(tables[share], columns, cuts[share], codes)

    def renumber(task: int) -> None:
        own, ranks = renumbered[task]
        Codes(own, len(total.entries), ranks=ranks).to_array(out=own)

    threads.run_tasks(number, shares)
    total = tables.pop(0)
    for cut in cuts[1:]:
        if len(new := tables.pop(0).entries[known:]):
            ranks = np.append(np.arange(known, dtype=np.uint32), total.join(new))
            renumbered += [(codes[cut][tile], ranks) for tile in tiles(cut.stop - cut.start)]
    if renumbered:
        threads.run_tasks(renumber, len(renumbered))
    return total.entries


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


@kernel(types.void(ENTRY_TABLE, types.int64, WORDS, WORDS, ENTRY_TABLE))
def _rank_new_entries(parts: Table, row: int, before: Words, ranks: Words, entries: Table) -> None:
    """Copy the values that are new in a piece to `entries`, in the order of their first rows.

    The piece begins at `row`, and `before` has room for its rows. `parts` has a line for each
    partition: the address of its table, where its `ranks` begin, and its first and end new entry.
    """
    before[:] = rank = 0
    for part in range(len(parts)):
        address, first, end = parts[part, 0], parts[part, 2], parts[part, 3]
        table, rank = table_at(address, end, FIELDS), rank + first
        for number in range(first, end):
            before[table[number, ROW] - row] = 1
    for place in range(len(before)):
        before[place], rank = rank, rank + before[place]
    for part in range(len(parts)):
        address, start, first, end = parts[part, 0], parts[part, 1], parts[part, 2], parts[part, 3]
        table = table_at(address, end, FIELDS)
        for number in range(first, end):
            ranks[start + number] = own_rank = before[table[number, ROW] - row]
            for field in range(FIELDS):
                entries[own_rank, field] = table[number, field]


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
    sizes = np.zeros((len(pieces) + 1, partitions), np.int64)  # of each table, before each piece
    tables: dict[int, Table] = {}

    def partition_piece(piece: int) -> None:
        rows, column = pieces[piece]
        _partition.run(column, codes[rows], picks[rows], edges[piece])

    def number(partition: int) -> None:
        table, bounds = HashTable(), edges[:, partition : partition + 2].tolist()
        for piece, ((rows, column), (start, end)) in enumerate(zip(pieces, bounds, strict=True)):
            listed = slice(rows.start + start, rows.start + end)
            table.number(column, rows.start, codes[listed], picks[listed])
            sizes[piece + 1, partition] = len(table.entries)
        tables[partition] = table.entries

    threads.run_tasks(partition_piece, len(pieces))
    threads.run_tasks(number, partitions)
    addresses = [tables[partition].ctypes.data for partition in range(partitions)]
    starts, count = sizes[-1].cumsum() - sizes[-1], int(sizes[-1].sum())
    ranks, entries = np.empty(count, np.uint32), np.empty((count, FIELDS), np.int64)

    def rank(piece: int) -> None:
        rows = pieces[piece][0]
        parts = np.column_stack([addresses, starts, sizes[piece], sizes[piece + 1]])
        _rank_new_entries.run(parts, rows.start, np.empty_like(codes[rows]), ranks, entries)

    def put_back(piece: int) -> None:
        rows = pieces[piece][0]
        scratch = np.empty_like(codes[rows])
        _put_back.run(picks[rows], edges[piece], starts, ranks, scratch, codes[rows])

    threads.run_tasks(rank, len(pieces))
    threads.run_tasks(put_back, len(pieces))
    return entries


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
