"""Hashing the numbers of clusters to buckets, and counting the distinct clusters on the way."""

from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import Words
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Integers, random_bits
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX

MOST_COUNTED = 10_000
_SLOT_BITS = 16  # so that few of so many share a slot
_RECENT_BITS = 14


@kernel(
    types.void(
        types.Array(types.int64, readonly=True), *[types.uint64] * 2, types.Array(types.uint32)
    )
)
def _hash(numbers: Integers, salt: np.uint64, shift: np.uint64, codes: Words) -> None:
    """Write the top bits of each number's seeded hash."""
    for i in range(len(codes)):
        codes[i] = random_bits(numbers[i], salt, shift)


@kernel(
    types.int64(
        types.Array(types.int64, readonly=True),
        *[types.uint64] * 2,
        types.Array(types.uint32),
        types.Array(types.uint64),
        INDEX,
    ),
    prefetch=True,
)
def _hash_and_note(
    numbers: Integers, salt: np.uint64, shift: np.uint64, codes: Words, slots: Any, recent: Integers
) -> int:
    """Hash numbers and add them to a set, until that has too many. Return the rows done."""
    one, distinct = np.uint64(1), 0
    for start in range(0, len(codes), BLOCK_ROWS):
        block, into = numbers[start : start + BLOCK_ROWS], codes[start : start + BLOCK_ROWS]
        for i in range(len(block)):
            into[i] = random_bits(block[i], salt, shift)
        for i in range(len(block)):
            # Small numbers have places of their own here, which spares their rows the set.
            folded = block[i] ^ (block[i] >> (2 * _RECENT_BITS))
            place = np.uint64((folded ^ (folded >> _RECENT_BITS)) & ((1 << _RECENT_BITS) - 1))
            if recent[place] == block[i]:
                continue
            recent[place] = block[i]
            whole = random_bits(block[i], salt, np.uint64(0)) | one  # an empty slot holds 0
            slot = whole >> np.uint64(64 - _SLOT_BITS)
            while slots[slot] and slots[slot] != whole:
                slot += one
            distinct += not slots[slot]
            slots[slot] = whole
            if distinct > MOST_COUNTED:
                return start
    return len(codes)


def hash_and_count(numbers: Integers, salt: np.uint64, bits: int, seen: set[int] | None) -> Words:
    """Hash each number to so many bits, and add it to `seen` until that has over `MOST_COUNTED`."""
    codes, cuts = np.empty(len(numbers), np.uint32), threads.slices_for_threads(len(numbers))
    counting = seen is not None and len(seen) <= MOST_COUNTED
    slots = np.zeros((len(cuts) * counting, 2**_SLOT_BITS + MOST_COUNTED + 1), np.uint64)

    def work(task: int) -> None:
        some, into, done = numbers[cuts[task]], codes[cuts[task]], 0
        if counting:
            recent = np.arange(2**_RECENT_BITS, dtype=np.int64) ^ 1  # none is at its own place
            done = _hash_and_note.run(some, int(salt), 64 - bits, into, slots[task], recent)
        _hash.run(some[done:], int(salt), 64 - bits, into[done:])

    threads.run_tasks(work, len(cuts))
    if seen is not None:
        seen.update(slots[slots != 0].tolist())
    return codes
