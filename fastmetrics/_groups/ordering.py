"""Sorting many labels, on threads.

NumPy sorts integers several times as fast as it finds the order that sorts them. So each label
becomes one integer, with its position in the low bits.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.tiles import for_each_tile, take
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Flags, Integers
from fastmetrics._statistics.statistic import INDEX

_BYTE_ROWS = types.Array(types.uint8, 2, readonly=True)


def _sort_in_place(values: Integers) -> None:
    """Sort integers: halve them about their median until each thread has a part to sort."""
    parts = [values]
    while 2 * len(parts) <= threads.threads_for(4 * len(values)):
        threads.run_tasks(lambda k: parts[k].partition(len(parts[k]) // 2), len(parts))
        parts[:] = [half for part in parts for half in np.split(part, [len(part) // 2])]
    threads.run_tasks(lambda k: parts[k].sort(), len(parts))


def _room_beside_positions(rows: int) -> int:
    """Return how many different keys fit in an int64 that also holds the position of a row."""
    return 1 << (63 - rows.bit_length())


def _order_by(keys_of: Callable[[slice], Integers], rows: int) -> tuple[Integers, Integers]:
    """Return the stable order that sorts rows by keys, and the sorted keys.

    `keys_of` gives a new array with the keys of some rows, all below `_room_beside_positions`.
    """
    keys, order, bits = np.empty(rows, np.int64), np.empty(rows, np.int64), rows.bit_length()

    def join(cut: slice) -> None:
        np.left_shift(keys_of(cut), bits, out=keys[cut])
        keys[cut] |= np.arange(cut.start, cut.stop)

    def split(cut: slice) -> None:
        np.bitwise_and(keys[cut], (1 << bits) - 1, out=order[cut])
        keys[cut] >>= bits

    for_each_tile(join, rows)
    _sort_in_place(keys)
    for_each_tile(split, rows)
    return order, keys


def order_of_codes(ranks: Sequence[Integers], codes: Sequence[Integers]) -> Integers:
    """Return the order that sorts rows by several keys, from each key's rank of each code."""
    rows, keys = len(codes[0]), list(zip(ranks, codes, strict=True))
    if math.prod(map(len, ranks)) > _room_beside_positions(rows):
        return np.lexsort([take(*key) for key in reversed(keys)])

    def combined(cut: slice) -> Integers:
        total = np.zeros(cut.stop - cut.start, np.int64)
        for key_ranks, key_codes in keys:
            total *= len(key_ranks)
            total += key_ranks.take(key_codes[cut])
        return total

    return _order_by(combined, rows)[0]


@kernel(types.void(_BYTE_ROWS, types.Array(types.uint8, 2)))
def _mark_bytes(texts: Flags, occurs: Flags) -> None:
    """Set `occurs[place, byte]` for each byte of each text."""
    for row in range(len(texts)):
        for place in range(texts.shape[1]):
            # Always writing would make the threads fight over the cache line.
            if not occurs[place, texts[row, place]]:
                occurs[place, texts[row, place]] = 1


@kernel(types.void(_BYTE_ROWS, INDEX, types.Array(types.int64, 2), INDEX))
def _add_digits(texts: Flags, places: Integers, worth: Integers, keys: Integers) -> None:
    """Write to `keys` the total worth of the bytes that each text has at some places."""
    for row in range(len(texts)):
        key = 0
        for digit in range(len(places)):
            key += worth[digit, texts[row, np.uint64(places[digit])]]
        keys[row] = key


def order_of_packed(packed: NDArray[np.bytes_]) -> Integers:
    """Return the order that sorts packed text.

    Each place in the text is a digit, whose base is the number of bytes that occur there. Texts
    are sorted by as many digits as fit in an integer, and only those that tie by all their bytes.
    """
    packed, rows = np.ascontiguousarray(packed), len(packed)
    texts = packed.view(np.uint8).reshape(rows, packed.itemsize)
    occurs = np.zeros((packed.itemsize, 256), np.uint8)
    for_each_tile(lambda cut: _mark_bytes.run(texts[cut], occurs), rows)
    bases = np.count_nonzero(occurs, axis=1).tolist()
    varying = [place for place, base in enumerate(bases) if base > 1]
    places = varying.copy()
    while math.prod(bases[place] for place in places) > _room_beside_positions(rows):
        places.pop()
    worth = occurs[places].cumsum(axis=1, dtype=np.int64) - 1
    for digit, place in enumerate(places):
        worth[:digit] *= bases[place]

    def leading_digits(cut: slice) -> Integers:
        keys = np.empty(cut.stop - cut.start, np.int64)
        _add_digits.run(texts[cut], np.array(places, np.int64), worth, keys)
        return keys

    order, keys = _order_by(leading_digits, rows)
    if places != varying:
        ties = keys[1:] == keys[:-1]
        tied = np.flatnonzero(np.append(ties, False) | np.append(False, ties))
        words = texts[order[tied]].view(">u8").astype(np.uint64)
        order[tied] = order[tied][np.lexsort(words.T[::-1])]
    return order
