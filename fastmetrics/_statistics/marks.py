"""Listing the rows of a block that a loop has marked.

A loop that only marks rows vectorises, where one that moves them does not.
"""

from typing import Any

import numpy as np

from fastmetrics._jit.intrinsics import count_ones, pack_flags, trailing_zeros
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.statistic import BLOCK_ROWS

_WORD = 64
_BURST = 4  # where marks are sparse, few words hold more

ROOM = BLOCK_ROWS + _WORD  # the length that `marks` and `rows` must have


@jitable
def list_marked(marks: Any, size: int, rows: Any) -> int:
    """Put in `rows` the places of the first `size` bytes that are not 0, and count them.

    A burst is written whether or not there are so many: a branch for each mark would be
    mispredicted, which costs more. Marks beyond `size` are overwritten.
    """
    for beyond in range(_WORD):
        marks[np.uint64(size + beyond)] = 0
    listed = 0
    for first in range(0, size, _WORD):
        word = pack_flags(np.int64(marks.ctypes.data) + first)
        place, listed = listed, listed + count_ones(word)
        while True:
            for k in range(_BURST):
                rows[np.uint64(place + k)] = first + trailing_zeros(word)
                word &= word - 1
            place += _BURST
            if not word:
                break
    return listed


@jitable
def all_marked(marks: Any, size: int) -> bool:
    every = marks[0]
    for i in range(size):
        every &= marks[i]
    return bool(every)
