"""Removing the *gaps*, the rows with a missing value, from a block before statistics see it.

Omitting a row thus gives the same result as deleting it.
"""

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, copy_line, count_ones, peek, prefetch, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Flags, Floats
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, MATRIX

# clean(y, p, w, scratch) returns the number of complete rows in a block, or -1 if it cannot be
# scored. If some are not complete, it copies the others to scratch; but not w if that is y.
CLEAN = types.int64(BLOCK, BLOCK, BLOCK, MATRIX)

_SPARSE = 8  # fewer than one in so many rows are tested faster one by one than all are as vectors


@jitable
def has_gap(y: float, p: float, w: float) -> bool:
    """Return whether a row's truth, prediction or weight is NaN."""
    return (y != y) | (p != p) | (w != w)


@jitable
def has_infinity(y: float, p: float, w: float) -> bool:
    """Return whether a row's truth, prediction or weight is infinite."""
    return (abs(y) == np.inf) | (abs(p) == np.inf) | (abs(w) == np.inf)


@jitable
def _is_not_finite(y: float, p: float, w: float) -> bool:
    """Return whether a row has a gap or an infinity, in fewer steps than either test takes."""
    return bool((y - y) * p * w != 0)


@jitable
def _is_same_block(first: Floats, second: Floats) -> bool:
    """Return whether two blocks start at the same address."""
    return bool(first.ctypes.data == second.ctypes.data)


@jitable
def cleaned_rows(y: Floats, w: Floats, scratch: Floats, rows: int) -> tuple[Floats, Floats, Floats]:
    """Return y, p and w of the complete rows that a `cleaner` has copied to `scratch`."""
    return scratch[0, :rows], scratch[1, :rows], scratch[0 if _is_same_block(w, y) else 2, :rows]


@jitable
def _close_gaps(block: Floats, marks: Flags, gaps: NDArray[np.uint16], packed: Floats) -> None:
    """Copy a block to `packed` without its marked rows, whose indexes are listed in `gaps`.

    A loop that moved each row would not vectorise. So each vector of rows is copied as if it had no
    gap, and then the vector that follows each gap is copied again, to where it belongs.
    """
    source, target = np.int64(block.ctypes.data), np.int64(packed.ctypes.data)
    end, skipped = max(len(block) - LINE - 1, 0) // LINE * LINE, 0  # no line may leave the block
    for row in range(0, end, LINE):
        copy_line(source + 8 * row, target + 8 * (row - skipped))
        prefetch(source + 8 * len(block) + 4 * row)  # memory delivers half a block meanwhile
        skipped += count_ones(peek(np.int64(marks.ctypes.data), row, np.int64, False))
    for number in range(skipped):
        gap = np.int64(gaps[number])
        copy_line(source + 8 * (gap + 1), target + 8 * (gap - number))
    for last in range(end, len(block)):
        packed[np.uint64(last - skipped)] = block[np.uint64(last)]
        skipped += marks[np.uint64(last)]


@variants(False, True)
def cleaner(omit_missing: bool) -> Kernel:
    """Return the kernel that inspects a block that may not be finite, and removes its missing rows.

    The kernel refuses a block with infinity, and one with a missing value unless `omit_missing`.
    """

    @kernel(CLEAN, internal=True, prefetch=True)
    def clean(y: Floats, p: Floats, w: Floats, scratch: Floats) -> int:
        marks, gaps = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
        copy, missing, infinite = stack_array(BLOCK_ROWS, np.float64), 0, False
        for i in range(len(y)):
            marks[i] = mark = _is_not_finite(y[i], p[i], w[i])
            missing += mark
        if not missing:
            return len(y)
        if not omit_missing:
            return -1
        if missing < len(y):
            list_marked(marks, len(y), gaps)
        if _SPARSE * missing < len(y):
            for number in range(missing):
                infinite |= has_infinity(y[gaps[number]], p[gaps[number]], w[gaps[number]])
        else:
            for i in range(len(y)):
                infinite |= has_infinity(y[i], p[i], w[i])
        if infinite:
            return -1
        if missing < len(y):
            for k in range(2 if _is_same_block(w, y) else 3):
                block = y if k == 0 else p if k == 1 else w
                if _is_same_block(block, scratch[k]):
                    for row in range(len(block)):
                        copy[row] = block[row]
                    block = copy[: len(block)]
                _close_gaps(block, marks, gaps, scratch[k])
        return len(y) - missing

    return clean
