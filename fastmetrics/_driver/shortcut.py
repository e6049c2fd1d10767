"""A pass over short float64 vectors, whose cost would otherwise be all Python overhead.

It judges nothing: on anything unusual it gives None, and the general path must be taken.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics._backends import cpu
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.plan import Plan
from fastmetrics._core.statistic import SEGMENT_ROWS

_FLOAT64 = np.dtype(np.float64)
_CONTIGUOUS = (_FLOAT64.itemsize,)

_reducer = lru_cache(maxsize=256)(cpu.segment_reducer)


def _fits(first: Any, second: Any) -> bool:
    return (
        type(first) is np.ndarray
        and type(second) is np.ndarray
        and first.dtype is _FLOAT64
        and second.dtype is _FLOAT64
        and first.strides == _CONTIGUOUS == second.strides
        and 2 <= len(first) == len(second) <= SEGMENT_ROWS
    )


def absorb_short(plan: Plan, cells: Floats, y: Any, p: Any, w: Any) -> list[float] | None:
    """Add rows to one output's cells, which are spoilt if it fails, and give the fields."""
    weighted = w is not None
    if not _fits(y, p) or (weighted and not _fits(y, w)):
        return None
    if not _reducer(plan, weighted)(y, p, w if weighted else y, cells):
        return None
    fields: list[float] = cells.tolist()
    return fields if math.isfinite(sum(fields)) else None
