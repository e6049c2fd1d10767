"""Taking the pairs with a missing value out of a block, so that omitting is just deleting.

A loop that moved each row would not vectorise. So each line of rows is copied as if it had no gap,
and then the line that follows each gap is copied again, to where it belongs.
"""

from typing import Any

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, copy_line, count_ones, peek, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, MATRIX

# clean(y, p, w, scratch) counts the rows of a block that are to be scored, or gives -1. If they
# are not all, it packs them into scratch; but not w if that is y.
CLEAN = types.int64(BLOCK, BLOCK, BLOCK, MATRIX)


@jitable
def has_gap(y: float, p: float, w: float) -> bool:
    return (y != y) | (p != p) | (w != w)


@jitable
def has_infinity(y: float, p: float, w: float) -> bool:
    return (abs(y) == np.inf) | (abs(p) == np.inf) | (abs(w) == np.inf)


@jitable
def is_same(first: Floats, second: Floats) -> bool:
    return bool(first.ctypes.data == second.ctypes.data)


@jitable
def _pack(block: Floats, marks: Any, gaps: Any, packed: Floats) -> None:
    source, target = np.int64(block.ctypes.data), np.int64(packed.ctypes.data)
    end, passed = max(len(block) - LINE - 1, 0) // LINE * LINE, 0  # no line may leave the block
    for row in range(0, end, LINE):
        copy_line(source + 8 * row, target + 8 * (row - passed))
        passed += count_ones(peek(np.int64(marks.ctypes.data), row, np.int64, False))
    for number in range(passed):
        gap = np.int64(gaps[number])
        copy_line(source + 8 * (gap + 1), target + 8 * (gap - number))
    for last in range(end, len(block)):
        packed[np.uint64(last - passed)] = block[np.uint64(last)]
        passed += marks[np.uint64(last)]


@variants(False, True)
def cleaner(omit_missing: bool) -> Kernel:
    @kernel(CLEAN, internal=True, prefetch=True)
    def clean(y: Floats, p: Floats, w: Floats, scratch: Floats) -> int:
        marks, gaps = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
        spare, missing, infinite = stack_array(BLOCK_ROWS, np.float64), 0, False
        for i in range(len(y)):
            a, b, c = y[i], p[i], w[i]
            infinite |= has_infinity(a, b, c)
            marks[i] = gap = has_gap(a, b, c)
            missing += gap
        if infinite or (missing and not omit_missing):
            return -1
        if 0 < missing < len(y):
            list_marked(marks, len(y), gaps)
            for k in range(2 if is_same(w, y) else 3):
                block = y if k == 0 else p if k == 1 else w
                if is_same(block, scratch[k]):
                    for row in range(len(block)):
                        spare[row] = block[row]
                    block = spare[: len(block)]
                _pack(block, marks, gaps, scratch[k])
        return len(y) - missing

    return clean
