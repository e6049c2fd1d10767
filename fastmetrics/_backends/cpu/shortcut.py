"""A pass over short float64 vectors, whose cost would otherwise be all Python overhead.

It gives the bits that `reduce` gives, in a microsecond where that takes tens. It judges nothing:
on anything unusual it gives None, and the general path must be taken.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastmetrics._backends.cpu.blocks import TABLE, Table
from fastmetrics._backends.cpu.program import absorb_kernels, assemble, run_block
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, SEGMENT_ROWS, Layout

_FLOAT64 = np.dtype(np.float64)
_CONTIGUOUS = (_FLOAT64.itemsize,)


@kernel(types.boolean(TABLE, BLOCK, BLOCK, BLOCK, CELL))
def _reduce_segment(program: Table, y: Floats, p: Floats, w: Floats, cells: Floats) -> bool:
    for row in range(0, len(y), BLOCK_ROWS):
        end = row + BLOCK_ROWS
        if not run_block(program, y[row:end], p[row:end], w[row:end], cells, 0, False):
            return False
    return True


@lru_cache(maxsize=256)
def _reducer(layout: Layout, weighted: bool) -> Callable[..., bool]:
    return partial(_reduce_segment.run, assemble(layout, absorb_kernels(layout, weighted)))


def _fits(first: Any, second: Any) -> bool:
    return (
        type(first) is np.ndarray
        and type(second) is np.ndarray
        and first.dtype is _FLOAT64
        and second.dtype is _FLOAT64
        and first.strides == _CONTIGUOUS == second.strides
        and 2 <= len(first) == len(second) <= SEGMENT_ROWS
    )


def absorb_short(layout: Layout, cells: Floats, y: Any, p: Any, w: Any) -> list[float] | None:
    """Add rows to one output's cells, which are spoilt if it fails, and give the fields."""
    weighted = w is not None
    if not _fits(y, p) or (weighted and not _fits(y, w)):
        return None
    if not _reducer(layout, weighted)(y, p, w if weighted else y, cells):
        return None
    fields: list[float] = cells.tolist()
    return fields if math.isfinite(sum(fields)) else None
