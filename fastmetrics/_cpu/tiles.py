"""Running NumPy over long arrays on threads, a *tile* of consecutive rows to each task.

Tiles are cut by size alone, so they are the same at any thread count.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._statistics.arithmetic import Integers

Result = TypeVar("Result")

_TILE_VALUES = 2**15  # so that a task's temporary arrays stay in cache


def tiles(rows: int, width: int = 1) -> list[slice]:
    """Cut rows of `width` values each into tiles. There is always at least one."""
    return threads.even_slices(rows, max(min(rows * width // _TILE_VALUES, rows), 1))


def for_each_tile(task: Callable[[slice], Result], rows: int, width: int = 1) -> list[Result]:
    """Call `task` on threads with each of the `tiles` of some rows. Return its results in order."""
    cuts = tiles(rows, width)
    results: list[Any] = [None] * len(cuts)

    def run(number: int) -> None:
        results[number] = task(cuts[number])

    threads.run_tasks(run, len(cuts))
    return results


def take(values: NDArray[Any], order: Integers | slice) -> NDArray[Any]:
    """Return `values[order]`. Positions must be in range, and not negative."""
    if isinstance(order, slice) or len(order) < _TILE_VALUES or values.dtype == object:
        return values[order]
    taken = np.empty((len(order), *values.shape[1:]), values.dtype)

    def fill(cut: slice) -> None:
        if values.flags.c_contiguous:  # or else this method would first copy all the values
            values.take(order[cut], axis=0, out=taken[cut], mode="clip")
        else:
            taken[cut] = values[order[cut]]

    for_each_tile(fill, len(order), math.prod(values.shape[1:]))
    return taken


def copied(values: NDArray[Any], dtype: Any = None) -> NDArray[Any]:
    """Return a contiguous copy of an array, converted to `dtype` if that is given."""
    copy = np.empty(values.shape, dtype or values.dtype)
    for_each_tile(
        lambda cut: np.copyto(copy[cut], values[cut], casting="unsafe"),
        len(values),
        math.prod(values.shape[1:]),
    )
    return copy
