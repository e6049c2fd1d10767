"""`HashTable`: numbers values by their bytes, in order of first appearance, on one thread."""

from typing import Any

import numpy as np

from fastmetrics._cpu.blocks import Table
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._groups.hashing import (
    ADDRESS,
    ENTRIES,
    EVERY_ROW,
    FIELDS,
    FIXED,
    HASH,
    HASHED_ROWS,
    HEAD,
    LENGTH,
    MISSING,
    PICKS,
    ROW,
    STORED_COLUMN,
    TAIL,
    Picks,
    StoredColumn,
    hash_values,
    read_ends,
    same_middles,
)
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import prefetch, stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Integers

_EDGES = HASHED_ROWS + 1
_FIRST_ENTRIES = 2**11
_SLOTS_PER_ENTRY, _LEAST_SLOTS = 4, 2**15  # a collision costs a mispredicted branch
_NEAR_ENTRIES = 2**13  # so many fit in the core's own cache, with their slots


@jitable
def _slot(state: int, slots: Words) -> Any:
    return np.uint64(state & (len(slots) - 1))


@jitable
def _next(slot: Any, slots: Words) -> Any:
    return (slot + np.uint64(1)) & np.uint64(len(slots) - 1)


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
        if differs or (longest > 16 and not same_middles(addresses[i], address, length)):
            head, tail, length, address = heads[i], tails[i], lengths[i], addresses[i]
            heads[kept], tails[kept], lengths[kept], addresses[kept] = head, tail, length, address
            starts[kept], kept = i, kept + 1
    starts[kept] = rows
    return kept


@jitable
def _prefetch_entries(hashes: Integers, slots: Words, entries: Table, longest: int) -> None:
    """Start to load the slot of each hash, then its entry, and then the text of a long value."""
    for i in range(len(hashes)):
        prefetch(np.int64(slots.ctypes.data) + 4 * np.int64(_slot(hashes[i], slots)))
    for i in range(len(hashes)):
        number = np.int64(slots[_slot(hashes[i], slots)])
        entry = np.int64(entries.ctypes.data) + 8 * FIELDS * (number - 1)
        prefetch(entry)
        prefetch(entry + 8 * ADDRESS)
    for i in range(len(hashes) if longest > 16 else 0):
        number = np.int64(slots[_slot(hashes[i], slots)])
        prefetch(entries[max(int(number) - 1, 0), ADDRESS] + 8)


ENTRY_TABLE = types.Array(types.int64, 2)


@kernel(
    types.UniTuple(types.int64, 2)(
        STORED_COLUMN, PICKS, types.int64, WORDS, ENTRY_TABLE, types.int64, WORDS
    ),
    prefetch=True,
)
def _number(
    column: tuple[int, ...],
    picks: Picks,
    row: int,
    slots: Words,
    entries: Table,
    size: int,
    codes: Words,
) -> tuple[int, int]:
    """Write each picked row's code until the table is full. Return the rows done, and its size."""
    addresses, room = stack_array(HASHED_ROWS, np.int64), stack_array(HASHED_ROWS, np.int64)
    heads, tails = stack_array(HASHED_ROWS, np.int64), stack_array(HASHED_ROWS, np.int64)
    hashes, starts = stack_array(HASHED_ROWS, np.int64), stack_array(_EDGES, np.int64)
    for first in range(0, len(codes), HASHED_ROWS):
        rows = min(HASHED_ROWS, len(codes) - first)
        if size + rows > len(entries):
            return first, size
        lengths, block_rows = room[:rows], rows
        longest = read_ends(column, picks, first, addresses, lengths, heads, tails)
        ahead = addresses[rows - 1] - addresses[0]  # to where the next block probably lies
        rows = _without_repeats(addresses, lengths, heads, tails, longest, starts)
        hash_values(column[0] == FIXED, longest, addresses, lengths, heads, tails, hashes[:rows])
        if size > _NEAR_ENTRIES:
            _prefetch_entries(hashes[:rows], slots, entries, longest)
        for i in range(rows):
            prefetch(addresses[i] + ahead)
            slot, length = _slot(hashes[i], slots), lengths[i]
            number = slots[slot]
            while number:
                entry = entries[number - np.uint64(1)]
                differs = (
                    (entry[HEAD] ^ heads[i]) | (entry[TAIL] ^ tails[i]) | (entry[LENGTH] ^ length)
                )
                if not differs and (
                    longest <= 16 or same_middles(addresses[i], entry[ADDRESS], length)
                ):
                    break
                slot = _next(slot, slots)
                number = slots[slot]
            if not number:
                new, size = entries[size], size + 1
                new[HEAD], new[TAIL], new[LENGTH] = heads[i], tails[i], length
                new[ADDRESS], new[HASH] = addresses[i], hashes[i]
                place = first + starts[i]
                new[ROW] = row + (int(picks[place]) if len(picks) else place)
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
        self._room, self._size = np.empty((0, FIELDS), np.int64), 0
        self._grow(_FIRST_ENTRIES)

    @property
    def entries(self) -> Table:
        return self._room[: self._size]

    def _grow(self, capacity: int) -> None:
        old, self._room = self.entries, np.empty((capacity, FIELDS), np.int64)
        self.entries[:] = old
        self._slots = np.empty(max(_SLOTS_PER_ENTRY * capacity, _LEAST_SLOTS), np.uint32)
        _rehash.run(old, self._slots)

    def number(
        self, column: StoredColumn, row: int, codes: Words, picks: Picks = EVERY_ROW
    ) -> None:
        """Write the code of each picked value to `codes`. The column begins at row number `row`."""
        while True:
            arrays = self._slots, self._room, self._size, codes
            done, self._size = _number.run(column, picks, row, *arrays)
            if done == len(codes):
                return
            if not len(picks):
                column, row = column.part(done, column.rows), row + done
            codes, picks = codes[done:], picks[done:]
            self._grow(2 * len(self._room))

    def number_integers(self, values: Integers) -> Integers:
        """Return the code of each int64, in a table that holds nothing else."""
        codes = np.empty(len(values), np.uint32)
        self.number(StoredColumn.of_array(values), 0, codes)
        return codes.astype(np.int64)

    def integers(self) -> Integers:
        """Return the value of each code that `number_integers` has given."""
        return self.entries[:, HEAD].copy()

    def join(self, theirs: Table) -> Words:
        """Add entries of another table to this one, and return the codes that they have here."""
        known, codes = self._size, np.empty(len(theirs), np.uint32)
        column = StoredColumn(ENTRIES, theirs.ctypes.data, 8 * FIELDS, 0, 0, len(theirs))
        self.number(column, 0, codes)
        self.entries[known:, ROW] = theirs[self.entries[known:, ROW], ROW]
        return codes
