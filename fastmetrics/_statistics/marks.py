"""Listing the rows of a block that are marked, or whose values may lie between two bounds.

A loop that only marks rows vectorises, where one that moves them does not. So a kernel first marks
the rows that it wants, and then lists them here.
"""

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.comparisons import bits_at_most, bits_below
from fastmetrics._jit.intrinsics import LINE, count_ones, pack_flags, prefetch, trailing_zeros
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Flags, Floats
from fastmetrics._statistics.statistic import BLOCK_ROWS

_WORD_BITS = 64
_BURST = 4  # the rows written at once; where marks are sparse, few words hold more
_LINES_PER_WORD = 2  # about what memory delivers of y and of p while a word is made

ROOM = BLOCK_ROWS + _WORD_BITS  # the length that `marks`, `rounded` and `rows` must have
PREFETCHED_LINES = _LINES_PER_WORD * BLOCK_ROWS // _WORD_BITS  # by `list_candidates`


@jitable
def _list_bits(word: int, first: int, rows: NDArray[np.uint16], count: int) -> int:
    """Append to `rows[:count]` the set bits of a word, numbered from `first`; return the new count.

    Indexes are written in bursts, whether or not so many are left: a branch for each bit would be
    mispredicted, which costs more.
    """
    position, count = count, count + int(count_ones(word))
    while True:
        for k in range(_BURST):
            rows[np.uint64(position + k)] = first + trailing_zeros(word)
            word &= word - 1
        position += _BURST
        if not word:
            return count


@jitable
def list_marked(marks: Flags, size: int, rows: NDArray[np.uint16]) -> int:
    """Write to `rows` the index of each non-zero byte in `marks[:size]`, and return their count.

    Marks beyond `size` are overwritten.
    """
    for beyond in range(_WORD_BITS):
        marks[np.uint64(size + beyond)] = 0
    count = 0
    for first in range(0, size, _WORD_BITS):
        count = _list_bits(pack_flags(np.int64(marks.ctypes.data) + first), first, rows, count)
    return count


@jitable
def prefetch_next_block(y: Floats, p: Floats, line: int) -> None:
    """Start to load the numbered cache line after the end of y, and of p.

    A loop that reads only the cache calls this, so that memory is not left idle meanwhile.
    """
    offset = 8 * (len(y) + LINE * line)
    prefetch(np.int64(y.ctypes.data) + offset)
    prefetch(np.int64(p.ctypes.data) + offset)


@jitable
def list_candidates(
    y: Floats,
    p: Floats,
    rounded: NDArray[np.float32],
    low: float,
    high: float,
    rows: NDArray[np.uint16],
) -> tuple[int, int]:
    """List the rows whose value may be from `low` to `high`, given the values rounded to float32.

    Return their count, and that of the other rows whose value is below `low`. Rounding never
    reverses an order, so a row that is not listed is certainly outside. Rounded values beyond the
    block's length are overwritten.
    """
    for beyond in range(_WORD_BITS):
        rounded[np.uint64(len(y) + beyond)] = np.nan
    count = below = 0
    for first in range(0, len(y), _WORD_BITS):
        for line in range(_LINES_PER_WORD):
            prefetch_next_block(y, p, _LINES_PER_WORD * (first // _WORD_BITS) + line)
        address = np.int64(rounded.ctypes.data) + 4 * first
        lower = bits_below(address, np.float32(low))
        below += count_ones(lower)
        count = _list_bits(bits_at_most(address, np.float32(high)) & ~lower, first, rows, count)
    return count, below


@jitable
def all_marked(marks: Flags, size: int) -> bool:
    """Return whether each of the first `size` marks is set."""
    all_set = marks[0]
    for i in range(size):
        all_set &= marks[i]
    return bool(all_set)
