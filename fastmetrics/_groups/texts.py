"""The distinct texts of a column as an array: packed as bytes if many, or else Python's strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.blocks import Table
from fastmetrics._groups.distinct import ADDRESS, ENTRY_TABLE, LENGTH, MISSING
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import peek
from fastmetrics._jit.kernel import kernel

_FEWEST_PACKED, _WIDEST_PACKED = 256, 64  # texts, and bytes in each
_SEPARATOR = 0xFF  # which UTF-8 never has


def from_entries(entries: Table) -> NDArray[Any]:
    """Copy the text of a hash table's entries. Many short ones are packed: see `unpack`."""
    packed = _pack(entries) if len(entries) > _FEWEST_PACKED else None
    return np.array(_texts(entries), object) if packed is None else packed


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


@kernel(types.void(ENTRY_TABLE, types.Array(types.uint8, 2)))
def _copy_to_rows(entries: Table, rows: Any) -> None:
    """Copy the bytes of each entry to the start of a row."""
    for number in range(len(entries)):
        for offset in range(entries[number, LENGTH]):
            rows[number, offset] = peek(entries[number, ADDRESS], offset, np.uint8, False)


def _pack(entries: Table) -> NDArray[np.bytes_] | None:
    """Return the entries as packed text. Return None if one is too long, or ends in a zero byte."""
    lengths = entries[:, LENGTH]
    if (width := -(-int(lengths.max()) // 8) * 8) > _WIDEST_PACKED:
        return None
    rows = np.zeros((len(entries), width), np.uint8)
    _copy_to_rows.run(entries, rows)
    packed = rows.view(f"S{width}")[:, 0]
    if (np.strings.str_len(packed) < lengths).any():
        return None
    if rows.max() > 127:
        _texts(entries)  # which refuses what is not UTF-8, while the caller's data is at hand
    packed[lengths == MISSING] = bytes([_SEPARATOR])
    return packed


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
