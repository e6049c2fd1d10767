"""Turning a byte for each row of a block into a list of the rows whose byte is set.

A loop that only marks rows vectorises, where one that moves them does not. So a kernel first marks
the rows that it wants, and then lists them here.
"""

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit.intrinsics import count_ones, pack_flags, trailing_zeros
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Flags
from fastmetrics._statistics.statistic import BLOCK_ROWS

_WORD_BITS = 64
_BURST = 4  # the rows written at once; where marks are sparse, few words hold more

ROOM = BLOCK_ROWS + _WORD_BITS  # the length that `marks` and `rows` must have


@jitable
def list_marked(marks: Flags, size: int, rows: NDArray[np.uint16]) -> int:
    """Write to `rows` the index of each non-zero byte in `marks[:size]`, and return their count.

    Indexes are written in bursts, whether or not so many are left: a branch for each mark would be
    mispredicted, which costs more. Marks beyond `size` are overwritten.
    """
    for beyond in range(_WORD_BITS):
        marks[np.uint64(size + beyond)] = 0
    count = 0
    for first in range(0, size, _WORD_BITS):
        word = pack_flags(np.int64(marks.ctypes.data) + first)
        position, count = count, count + count_ones(word)
        while True:
            for k in range(_BURST):
                rows[np.uint64(position + k)] = first + trailing_zeros(word)
                word &= word - 1
            position += _BURST
            if not word:
                break
    return count


@jitable
def all_marked(marks: Flags, size: int) -> bool:
    """Return whether each of the first `size` marks is set."""
    all_set = marks[0]
    for i in range(size):
        all_set &= marks[i]
    return bool(all_set)
