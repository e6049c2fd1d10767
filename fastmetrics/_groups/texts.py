"""The distinct texts of a column as an array: packed as bytes if many, or else Python's strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.blocks import Table
from fastmetrics._cpu.tiles import for_each_tile
from fastmetrics._errors import require
from fastmetrics._groups.hash_table import ENTRY_TABLE
from fastmetrics._groups.hashing import ADDRESS, LENGTH, MISSING
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import peek, prefetch
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Flags, Integers
from fastmetrics._statistics.statistic import INDEX

_FEWEST_PACKED, _WIDEST_PACKED = 257, 64  # texts, and bytes in each
_SEPARATOR = 0xFF  # which UTF-8 never has
_LAST_ASCII = 127
_AHEAD_ENTRIES = 16


def from_entries(entries: Table) -> NDArray[Any]:
    """Copy the text of a hash table's entries. Many short ones are packed: see `unpack`."""
    packed = _pack(entries) if len(entries) >= _FEWEST_PACKED else None
    return np.array(_texts(entries), object) if packed is None else packed


def from_numpy(strings: NDArray[np.str_]) -> NDArray[Any]:
    """Copy NumPy's distinct strings. Many short ones are packed, if all are ASCII."""
    strings = np.asarray(strings)  # a `chararray` refuses to become any other dtype
    if len(strings) >= _FEWEST_PACKED:
        width = _padded(np.strings.str_len(strings).max())
        if width <= _WIDEST_PACKED:
            points = strings.astype(f"U{width}").view(np.uint32)
            if points.max() <= _LAST_ASCII:
                return points.astype(np.uint8).view(f"S{width}")
    return strings.astype(object)


def _padded(length: int) -> int:
    """Return the bytes of the whole words that hold text of some length."""
    return -(-int(length) // 8) * 8


@kernel(types.void(ENTRY_TABLE, types.Array(types.uint8)))
def _join(entries: Table, joined: Any) -> None:
    """Copy the bytes of all entries into one buffer, with a separator after each."""
    at = 0
    for number in range(len(entries)):
        for offset in range(entries[number, LENGTH]):
            joined[at], at = peek(entries[number, ADDRESS], offset, np.uint8, False), at + 1
        joined[at], at = _SEPARATOR, at + 1


def _texts(entries: Table) -> list[str | None]:
    """Return the entries as strings. One split makes them several times as fast as a call each."""
    lengths = entries[:, LENGTH]
    joined = np.empty(lengths.clip(0).sum() + len(entries), np.uint8)
    _join.run(entries, joined)
    texts: list[Any] = list(map(bytes.decode, joined[:-1].tobytes().split(bytes([_SEPARATOR]))))
    if len(texts) != len(entries):
        raise ValueError("A label is not valid UTF-8.")
    for place in np.flatnonzero(lengths == MISSING):
        texts[place] = None
    return texts


@kernel(types.UniTuple(types.int64, 2)(ENTRY_TABLE, types.Array(types.uint8, 2)))
def _copy_to_rows(entries: Table, rows: Flags) -> tuple[int, int]:
    """Pack each entry into a row of zeros. Return the least last byte, and the greatest byte."""
    least_last, greatest = 255, 0
    for number in range(len(entries)):
        prefetch(entries[min(number + _AHEAD_ENTRIES, len(entries) - 1), ADDRESS])
        address, length, byte = entries[number, ADDRESS], entries[number, LENGTH], 1
        for offset in range(length):
            byte = int(np.int64(peek(address, offset, np.uint8, False)))
            rows[number, offset], greatest = byte, max(greatest, byte)
        least_last = min(least_last, byte)
        if length == MISSING:
            rows[number, 0] = _SEPARATOR
    return least_last, greatest


def _pack(entries: Table) -> NDArray[np.bytes_] | None:
    """Return the entries as packed text. Return None if one is too long, or ends in a zero byte."""
    longest = for_each_tile(lambda cut: entries[cut, LENGTH].max(), len(entries))
    if (width := _padded(max(longest))) > _WIDEST_PACKED:
        return None
    rows = np.zeros((len(entries), width), np.uint8)
    found = for_each_tile(lambda cut: _copy_to_rows.run(entries[cut], rows[cut]), len(rows))
    least_last_bytes, greatest_bytes = zip(*found, strict=True)
    if min(least_last_bytes) == 0:
        return None
    if max(greatest_bytes) > _LAST_ASCII:
        _texts(entries)  # which refuses what is not UTF-8, while the caller's data is at hand
    return rows.view(f"S{width}")[:, 0]


@kernel(types.void(types.Array(types.uint8, 2, readonly=True), INDEX, types.Array(types.uint8)))
def _close_up(rows: Flags, offsets: Integers, text: Flags) -> None:
    """Copy the start of each row to `text`, between its offset and the next."""
    for row in range(len(rows)):
        start = offsets[row]
        for place in range(offsets[row + 1] - start):
            text[np.uint64(start + place)] = rows[row, place]


def to_arrow(packed: NDArray[np.bytes_]) -> Any:
    """Return packed text as an Arrow array of large strings, without making Python's."""
    pyarrow, count = require("pyarrow", "A table of text labels"), len(packed)
    rows = np.ascontiguousarray(packed).view(np.uint8).reshape(count, packed.itemsize)
    offsets, present = np.zeros(count + 1, np.int64), np.empty(count, bool)

    def measure(cut: slice) -> None:
        np.not_equal(rows[cut, 0], _SEPARATOR, out=present[cut])
        np.multiply(np.strings.str_len(packed[cut]), present[cut], out=offsets[1:][cut])

    for_each_tile(measure, count)
    text = np.empty(np.cumsum(offsets, out=offsets)[-1], np.uint8)
    for_each_tile(lambda cut: _close_up.run(rows[cut], offsets[cut.start :], text), count)
    buffers = np.packbits(present, bitorder="little"), offsets, text
    return pyarrow.Array.from_buffers(
        pyarrow.large_string(), count, list(map(pyarrow.py_buffer, buffers))
    )


def unpack(values: NDArray[Any]) -> NDArray[Any]:
    """Return packed text as Python's strings, and any other array as it is.

    Packed text is an array of NumPy's bytes, a whole number of words wide, that holds UTF-8. The
    byte 0xFF alone is a missing label. So it sorts as the strings do, with a missing one last.
    """
    if values.dtype.kind != "S":
        return values
    missing = bytes([_SEPARATOR])
    texts = (None if text == missing else text.decode() for text in values.tolist())
    return np.fromiter(texts, object, len(values))
