"""Numbering the distinct values of a column by their bytes, which are hashed where they lie.

What the bytes mean is left to the caller, who then has only the few distinct ones to look at.
Each thread has a table for its share of the rows, and the tables then join the first. So values
are numbered in order of first appearance, at any thread count.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import Table
from fastmetrics._cpu.codes import WORDS, Codes, Words
from fastmetrics._cpu.sorting import AHEAD_BYTES
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import integers_at, peek, prefetch, stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import GOLDEN, Integers

# How values are stored: at a stride; by Arrow's offsets or views; as the entries of another table.
_FIXED, _OFFSETS, _LARGE_OFFSETS, _VIEWS, _ENTRIES = range(5)
_ARROW_TEXT = {"string": _OFFSETS, "large_string": _LARGE_OFFSETS, "string_view": _VIEWS}
_VIEW_BYTES, _INLINE_BYTES = 16, 12

# An entry of a table. The first and last 8 bytes of a value are all of most labels.
HEAD, TAIL, LENGTH, ADDRESS, HASH, ROW, _FIELDS = range(7)
MISSING = -1  # as a length

_BLOCK_ROWS = 256
_EDGES = _BLOCK_ROWS + 1
_FIRST_ENTRIES = 2**11
_SLOTS_PER_ENTRY, _LEAST_SLOTS = 4, 2**15  # a collision costs a mispredicted branch
_PROBED_ROWS = 2**14
_PAGE_BYTES = 4096


class _Column(NamedTuple):
    """The addresses and layout of some rows of a column, as a kernel takes them."""

    kind: int
    start: int  # the address of the first value, offset, view or entry
    stride: int
    data: int  # a fixed value's length; or the address of the text, or of a list of its buffers
    validity: int  # the address of the first bit of Arrow's bitmap, in bits; or 0
    rows: int

    def part(self, start: int, end: int) -> "_Column":
        """Return the rows from `start` to `end`."""
        moved = self.start + start * self.stride, self.stride, self.data
        return _Column(self.kind, *moved, self.validity and self.validity + start, end - start)


@jitable
def _word(address: int, offset: int) -> int:
    return int(peek(address, offset, np.int64, False))


@jitable
def _half(address: int, offset: int) -> int:
    return int(np.int64(peek(address, offset, np.int32, False)))


@jitable
def _locate(column: tuple[int, ...], first: int, addresses: Integers, lengths: Integers) -> None:
    """Write the address and length of each value in a block that begins at row `first`."""
    kind, start, stride, data, validity, _ = column
    start += first * stride
    if kind == _FIXED:
        for i in range(len(lengths)):
            addresses[i], lengths[i] = start + i * stride, data
    elif kind == _OFFSETS:
        for i in range(len(lengths)):
            offset = _half(start, 4 * i)
            addresses[i], lengths[i] = data + offset, _half(start, 4 * i + 4) - offset
    elif kind == _LARGE_OFFSETS:
        for i in range(len(lengths)):
            offset = _word(start, 8 * i)
            addresses[i], lengths[i] = data + offset, _word(start, 8 * i + 8) - offset
    elif kind == _VIEWS:
        for i in range(len(lengths)):
            addresses[i], lengths[i] = start + _VIEW_BYTES * i + 4, _half(start, _VIEW_BYTES * i)
    else:
        for i in range(len(lengths)):
            entry = integers_at(start + i * stride, _FIELDS)
            addresses[i], lengths[i] = entry[ADDRESS], entry[LENGTH]
    for i in range(len(lengths) if validity else 0):
        bit = validity + first + i
        present = np.int64(peek(bit >> 3, 0, np.uint8, False)) >> (bit & 7) & 1
        lengths[i] = lengths[i] if present else MISSING
    if kind == _VIEWS and _longest(lengths) > _INLINE_BYTES:
        for i in range(len(lengths)):
            if lengths[i] > _INLINE_BYTES:
                addresses[i] = _word(data, 8 * _half(addresses[i], 4)) + _half(addresses[i], 8)


@jitable
def _longest(lengths: Integers) -> int:
    longest = 0
    for i in range(len(lengths)):
        longest = max(longest, lengths[i])
    return longest


@jitable
def _short(address: int, length: int) -> int:
    """Read fewer than 8 bytes as an integer, by a load that does not leave their memory page."""
    if length <= 0:
        return 0
    back = 8 - length if address & (_PAGE_BYTES - 1) > _PAGE_BYTES - 8 else 0
    return _word(address, -back) >> (8 * back) & ((1 << (8 * length)) - 1)


@jitable
def _stirred(state: int, word: int) -> int:
    """Mix one word into a hash."""
    product = np.uint64(state ^ word) * GOLDEN
    return int(np.int64(product >> np.uint64(32) | product << np.uint64(32)))


@jitable
def _slot(state: int, slots: Words) -> Any:
    return np.uint64(state & (len(slots) - 1))


@jitable
def _next(slot: Any, slots: Words) -> Any:
    return (slot + np.uint64(1)) & np.uint64(len(slots) - 1)


@jitable
def _same_middles(first: int, second: int, length: int) -> bool:
    """Return whether two values agree between their first 8 bytes and their last 8."""
    difference, at = 0, 8
    while at < length - 8 and not difference:
        difference, at = _word(first, at) ^ _word(second, at), at + 8
    return difference == 0


@jitable
def _without_repeats(
    addresses: Integers,
    lengths: Integers,
    heads: Integers,
    tails: Integers,
    longest: int,
    starts: Integers,
) -> int:
    """Keep only the first value of each run, if a block comes in runs. Return how many are kept.

    The row at which each of those begins is written to `starts`.
    """
    rows, changes = len(lengths), 0
    for i in range(rows - 1):
        changes += (heads[i] != heads[i + 1]) | (tails[i] != tails[i + 1])
    if 8 * changes > rows:
        for i in range(rows):
            starts[i] = i
        return rows
    kept, head, tail, length, address = 0, 0, 0, MISSING - 1, 0
    for i in range(rows):
        differs = (heads[i] ^ head) | (tails[i] ^ tail) | (lengths[i] ^ length)
        if differs or (longest > 16 and not _same_middles(addresses[i], address, length)):
            head, tail, length, address = heads[i], tails[i], lengths[i], addresses[i]
            heads[kept], tails[kept], lengths[kept], addresses[kept] = head, tail, length, address
            starts[kept], kept = i, kept + 1
    starts[kept] = rows
    return kept


ENTRY_TABLE = types.Array(types.int64, 2)


@kernel(
    types.UniTuple(types.int64, 2)(
        types.UniTuple(types.int64, 6), types.int64, WORDS, ENTRY_TABLE, types.int64, WORDS
    ),
    prefetch=True,
)
def _number(
    column: tuple[int, ...], row: int, slots: Words, entries: Table, size: int, codes: Words
) -> tuple[int, int]:
    """Write the code of each row until the table is full. Return the rows done, and its size.

    Each step is a loop of its own: in one long one, too few rows would be under way at once.
    """
    addresses, room = stack_array(_BLOCK_ROWS, np.int64), stack_array(_BLOCK_ROWS, np.int64)
    heads, tails = stack_array(_BLOCK_ROWS, np.int64), stack_array(_BLOCK_ROWS, np.int64)
    hashes, starts = stack_array(_BLOCK_ROWS, np.int64), stack_array(_EDGES, np.int64)
    for first in range(0, len(codes), _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, len(codes) - first)
        if size + rows > len(entries):
            return first, size
        lengths = room[:rows]
        _locate(column, first, addresses, lengths)
        longest = _longest(lengths)
        for i in range(rows):
            address, length = addresses[i], lengths[i]
            prefetch(address + AHEAD_BYTES)
            if length < 8:
                heads[i] = tails[i] = _short(address, length)
            else:
                heads[i], tails[i] = _word(address, 0), _word(address, length - 8)
        block_rows = rows
        rows = _without_repeats(addresses, lengths, heads, tails, longest, starts)
        for i in range(rows):
            hashes[i] = _stirred(heads[i], lengths[i] << 56)
        fixed = column[0] == _FIXED  # then the long loop can be the inner one
        for at in range(8, longest - 8 if fixed else 0, 8):
            for i in range(rows):
                hashes[i] = _stirred(hashes[i], _word(addresses[i], at))
        for i in range(rows if longest > 16 and not fixed else 0):
            state, at = hashes[i], 8
            while at < lengths[i] - 8:
                state, at = _stirred(state, _word(addresses[i], at)), at + 8
            hashes[i] = state
        for i in range(rows):
            hashes[i] = _stirred(_stirred(hashes[i], tails[i]), 0)

        for i in range(rows):
            slot, length = _slot(hashes[i], slots), lengths[i]
            number = slots[slot]
            while number:
                entry = entries[number - np.uint64(1)]
                differs = (
                    (entry[HEAD] ^ heads[i]) | (entry[TAIL] ^ tails[i]) | (entry[LENGTH] ^ length)
                )
                if not differs and (
                    longest <= 16 or _same_middles(addresses[i], entry[ADDRESS], length)
                ):
                    break
                slot = _next(slot, slots)
                number = slots[slot]
            if not number:
                new, size = entries[size], size + 1
                new[HEAD], new[TAIL], new[LENGTH] = heads[i], tails[i], length
                new[ADDRESS], new[HASH], new[ROW] = addresses[i], hashes[i], row + first + starts[i]
                slots[slot] = size
                number = slots[slot]
            codes[np.uint64(first + i)] = number - np.uint64(1)
        for i in range(rows - 1 if rows < block_rows else -1, -1, -1):
            codes[first + starts[i] : first + starts[i + 1]] = codes[first + i]
    return len(codes), size


@kernel(types.void(ENTRY_TABLE, WORDS))
def _rehash(entries: Table, slots: Words) -> None:
    """Fill a new array of slots with the numbers of the entries."""
    slots[:] = 0
    for number in range(len(entries)):
        slot = _slot(entries[number, HASH], slots)
        while slots[slot]:
            slot = _next(slot, slots)
        slots[slot] = number + 1


class HashTable:
    """Numbers values in order of first appearance. It grows as it needs to.

    It holds only the address of a value of over 16 bytes, so such values must outlive it.
    """

    def __init__(self) -> None:
        self._room, self._size = np.empty((0, _FIELDS), np.int64), 0
        self._grow(_FIRST_ENTRIES)

    @property
    def entries(self) -> Table:
        return self._room[: self._size]

    def _grow(self, capacity: int) -> None:
        old, self._room = self.entries, np.empty((capacity, _FIELDS), np.int64)
        self.entries[:] = old
        self._slots = np.empty(max(_SLOTS_PER_ENTRY * capacity, _LEAST_SLOTS), np.uint32)
        _rehash.run(old, self._slots)

    def number(self, column: _Column, row: int, codes: Words) -> None:
        """Write the code of each value to `codes`. `row` is the number of the first of them."""
        while True:
            done, self._size = _number.run(column, row, self._slots, self._room, self._size, codes)
            if done == len(codes):
                return
            column, row, codes = column.part(done, column.rows), row + done, codes[done:]
            self._grow(2 * len(self._room))

    def number_integers(self, values: Integers) -> Integers:
        """Return the code of each int64, in a table that holds nothing else."""
        codes = np.empty(len(values), np.uint32)
        self.number(_of_fixed_width(values), 0, codes)
        return codes.astype(np.int64)

    def integers(self) -> Integers:
        """Return the value of each code that `number_integers` has given."""
        return self.entries[:, HEAD].copy()

    def join(self, other: "HashTable") -> Words:
        """Add another table's values to this one, and return the codes that they have here."""
        theirs, known = other.entries, self._size
        codes = np.empty(len(theirs), np.uint32)
        self.number(_Column(_ENTRIES, theirs.ctypes.data, 8 * _FIELDS, 0, 0, len(theirs)), 0, codes)
        self.entries[known:, ROW] = theirs[self.entries[known:, ROW], ROW]
        return codes


def _of_fixed_width(values: NDArray[Any]) -> _Column:
    return _Column(_FIXED, values.ctypes.data, values.strides[0], values.itemsize, 0, len(values))


def _parts_within(columns: list[_Column], cut: slice) -> Iterator[tuple[int, _Column]]:
    """Yield the part of each chunk that lies in a slice of all rows, after its first row."""
    row = 0
    for column in columns:
        start, end = max(cut.start - row, 0), min(cut.stop - row, column.rows)
        if start < end:
            yield row + start, column.part(start, end)
        row += column.rows


def _number_columns(columns: list[_Column]) -> tuple[Words, Table]:
    """Return the code of each row in a column's chunks, and a table entry for each code."""
    codes = np.empty(sum(column.rows for column in columns), np.uint32)
    first = HashTable()

    def number(table: HashTable, cut: slice) -> None:
        for row, column in _parts_within(columns, cut):
            table.number(column, row, codes[row : row + column.rows])

    number(first, slice(0, _PROBED_ROWS))
    # Where values are many, each thread's table would come to hold them all.
    cuts = (
        threads.slices_for_threads(len(codes))
        if 2 * len(first.entries) < _PROBED_ROWS
        else [slice(0, len(codes))]
    )
    cuts[0] = slice(_PROBED_ROWS, cuts[0].stop)
    tables = [first, *(HashTable() for _ in cuts[1:])]
    threads.run_tasks(lambda task: number(tables[task], cuts[task]), len(cuts))
    for cut in cuts[1:]:
        ranks = first.join(tables.pop(1))
        Codes(codes[cut], len(first.entries), ranks=ranks).to_array(out=codes[cut])
    return codes, first.entries


def of_array(values: NDArray[Any]) -> tuple[Words, Integers]:
    """Return each row's code, and the first row with each code. Objects compare by identity."""
    codes, entries = _number_columns([_of_fixed_width(values)])
    return codes, entries[:, ROW].copy()


def is_arrow_text(column: Any) -> bool:
    """Return whether `of_arrow_text` can read an Arrow column."""
    return str(column.type) in _ARROW_TEXT and sys.byteorder == "little"


def of_arrow_text(column: Any) -> tuple[Words, Table]:
    """Return each row's code in an Arrow column of strings, and the entry of each code.

    The entries point into the column's memory. `texts.from_entries` copies their text out.
    """
    kind, columns, buffer_lists = _ARROW_TEXT[str(column.type)], [], []
    stride = {_OFFSETS: 4, _LARGE_OFFSETS: 8, _VIEWS: _VIEW_BYTES}[kind]
    for chunk in filter(len, getattr(column, "chunks", [column])):
        bitmap, start, *text = (
            buffer.address if buffer is not None else 0 for buffer in chunk.buffers()
        )
        buffer_lists.append(np.array(text, np.int64))
        data = buffer_lists[-1].ctypes.data if kind == _VIEWS else text[0]
        unsliced = _Column(kind, start, stride, data, 8 * bitmap if chunk.null_count else 0, 0)
        columns.append(unsliced.part(chunk.offset, chunk.offset + len(chunk)))
    return _number_columns(columns)
