"""Hashing the values of a column where they lie, whether NumPy or Arrow laid them out.

Kernels take a block of values at a time. Each step is a loop of its own: in one long loop, too few
rows would be under way at once.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.sorting import AHEAD_BYTES
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import integers_at, peek, prefetch
from fastmetrics._jit.kernel import jitable, subroutine
from fastmetrics._statistics.arithmetic import GOLDEN, Integers

# How values are stored: at a stride; by Arrow's offsets or views; as the entries of a hash table.
FIXED, OFFSETS, LARGE_OFFSETS, VIEWS, ENTRIES = range(5)
VIEW_BYTES, _INLINE_BYTES = 16, 12

# An entry of a hash table. The first and last 8 bytes of a value are all of most labels.
HEAD, TAIL, LENGTH, ADDRESS, HASH, ROW, FIELDS = range(7)
MISSING = -1  # as a length

HASHED_ROWS = 256  # in a block
_PAGE_BYTES = 4096

Picks: TypeAlias = NDArray[np.uint16]  # some rows of a column; if empty, all of them
PICKS, STORED_COLUMN = types.Array(types.uint16), types.UniTuple(types.int64, 6)
EVERY_ROW: Picks = np.empty(0, np.uint16)


class StoredColumn(NamedTuple):
    """The addresses and layout of some rows of a column, as a kernel takes them."""

    kind: int
    start: int  # the address of the first value, offset, view or entry
    stride: int
    data: int  # a fixed value's length; or the address of the text, or of a list of its buffers
    validity: int  # the address of the first bit of Arrow's bitmap, in bits; or 0
    rows: int

    @classmethod
    def of_array(cls, values: NDArray[Any]) -> "StoredColumn":
        """Describe a 1-D array, which the caller keeps alive."""
        return cls(FIXED, values.ctypes.data, values.strides[0], values.itemsize, 0, len(values))

    def part(self, start: int, end: int) -> "StoredColumn":
        """Return the rows from `start` to `end`."""
        moved = self.start + start * self.stride, self.stride, self.data
        return StoredColumn(self.kind, *moved, self.validity and self.validity + start, end - start)


@jitable
def _word(address: int, offset: int) -> int:
    return int(peek(address, offset, np.int64, False))


@jitable
def _half(address: int, offset: int) -> int:
    return int(np.int64(peek(address, offset, np.int32, False)))


@jitable
def _picked(picks: Picks | None, place: int) -> int:
    """Return the row that is at a place among the picked ones, or with None among all."""
    if picks is None:
        return place
    return int(np.int64(picks[np.uint64(place)]))


@jitable
def _locate(
    column: tuple[int, ...], picks: Picks | None, first: int, addresses: Integers, lengths: Integers
) -> None:
    """Write the address and length of each value in a block, from the picked row `first` on."""
    kind, start, stride, data, validity, _ = column
    if kind == FIXED:
        for i in range(len(lengths)):
            addresses[i], lengths[i] = start + _picked(picks, first + i) * stride, data
    elif kind == OFFSETS:
        for i in range(len(lengths)):
            at = 4 * _picked(picks, first + i)
            offset = _half(start, at)
            addresses[i], lengths[i] = data + offset, _half(start, at + 4) - offset
    elif kind == LARGE_OFFSETS:
        for i in range(len(lengths)):
            at = 8 * _picked(picks, first + i)
            offset = _word(start, at)
            addresses[i], lengths[i] = data + offset, _word(start, at + 8) - offset
    elif kind == VIEWS:
        for i in range(len(lengths)):
            at = VIEW_BYTES * _picked(picks, first + i)
            addresses[i], lengths[i] = start + at + 4, _half(start, at)
    else:
        for i in range(len(lengths)):
            entry = integers_at(start + _picked(picks, first + i) * stride, FIELDS)
            addresses[i], lengths[i] = entry[ADDRESS], entry[LENGTH]
    for i in range(len(lengths) if validity else 0):
        bit = validity + _picked(picks, first + i)
        present = np.int64(peek(bit >> 3, 0, np.uint8, False)) >> (bit & 7) & 1
        lengths[i] = lengths[i] if present else MISSING
    if kind == VIEWS and _longest(lengths) > _INLINE_BYTES:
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


@subroutine
def _read_inline(
    views: int, addresses: Integers, lengths: Integers, heads: Integers, tails: Integers
) -> int:
    """Do as `read_ends` does, with vectors, for consecutive views that hold their own text.

    If the greatest length shows that one does not, what was written is of no use.
    """
    longest = 0
    for i in range(len(lengths)):
        front, back = _word(views, VIEW_BYTES * i), _word(views, VIEW_BYTES * i + 8)
        length, start = front & 0xFFFFFFFF, front >> 32 & 0xFFFFFFFF  # of 4 bytes each
        skipped = 8 * min(max(length - 8, 0), 4)  # the bits before the last word
        mask = (1 << 8 * min(length, 7)) - 1 if length < 8 else -1
        addresses[i], lengths[i] = views + VIEW_BYTES * i + 4, length
        heads[i] = (start | back << 32) & mask
        tails[i] = (start >> skipped | back << (32 - skipped)) & mask
        longest = max(longest, length)
    return longest


@jitable
def read_ends(
    column: tuple[int, ...],
    picks: Picks,
    first: int,
    addresses: Integers,
    lengths: Integers,
    heads: Integers,
    tails: Integers,
) -> int:
    """Write the address, length, first word and last word of each value in a block.

    The block has as many rows as `lengths`. Return the greatest length.
    """
    kind, views, validity = column[0], column[1] + VIEW_BYTES * first, column[4]
    if kind == VIEWS and not (len(picks) or validity) and _half(views, 0) <= _INLINE_BYTES:
        longest = _read_inline(views, addresses, lengths, heads, tails)
        if longest <= _INLINE_BYTES:
            return longest
    if len(picks):
        _locate(column, picks, first, addresses, lengths)
    else:  # compiled apart, so that its loops load vectors
        _locate(column, None, first, addresses, lengths)
    for i in range(len(lengths)):
        address, length = addresses[i], lengths[i]
        prefetch(address + AHEAD_BYTES)
        if length < 8:
            heads[i] = tails[i] = _short(address, length)
        else:
            heads[i], tails[i] = _word(address, 0), _word(address, length - 8)
    return _longest(lengths)


@jitable
def hash_values(
    is_fixed: bool,
    longest: int,
    addresses: Integers,
    lengths: Integers,
    heads: Integers,
    tails: Integers,
    hashes: Integers,
) -> None:
    """Fill `hashes` for values that `read_ends` has read. With `is_fixed`, all have one length."""
    rows = len(hashes)
    for i in range(rows):
        hashes[i] = _stirred(heads[i], lengths[i] << 56)
    for at in range(8, longest - 8 if is_fixed else 0, 8):  # the long loop can be the inner one
        for i in range(rows):
            hashes[i] = _stirred(hashes[i], _word(addresses[i], at))
    for i in range(rows if longest > 16 and not is_fixed else 0):
        state, at = hashes[i], 8
        while at < lengths[i] - 8:
            state, at = _stirred(state, _word(addresses[i], at)), at + 8
        hashes[i] = state
    for i in range(rows):
        hashes[i] = _stirred(_stirred(hashes[i], tails[i]), 0)


@jitable
def same_middles(first: int, second: int, length: int) -> bool:
    """Return whether two values agree between their first 8 bytes and their last 8."""
    difference, at = 0, 8
    while at < length - 8 and not difference:
        difference, at = _word(first, at) ^ _word(second, at), at + 8
    return difference == 0
