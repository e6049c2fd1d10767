"""Running NumPy over long arrays on threads, a *tile* of consecutive rows to each task.

The cuts follow the thread count, so no result may depend on where they fall.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import Table
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import peek, prefetch
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Integers

Result = TypeVar("Result")

_TILE_VALUES = 2**15  # so that a task's temporary arrays stay in cache
_AHEAD_ROWS = 32  # how far a gather prefetches


def tiles(rows: int, width: int = 1) -> list[slice]:
    """Cut rows of `width` values each into tiles. There is always at least one."""
    values = rows * width
    workers = max(min(threads.get_num_threads(), 2 * values // _TILE_VALUES), 1)
    count = workers * max(values // (workers * _TILE_VALUES), 1)  # so that the threads end together
    return threads.even_slices(rows, max(min(count, rows), 1))


def for_each_tile(task: Callable[[slice], Result], rows: int, width: int = 1) -> list[Result]:
    """Call `task` on threads with each of the `tiles` of some rows. Return its results in order."""
    if rows * width < _TILE_VALUES:
        return [task(slice(0, rows))]
    cuts = tiles(rows, width)
    results: list[Any] = [None] * len(cuts)

    def run(number: int) -> None:
        results[number] = task(cuts[number])

    threads.run_tasks(run, len(cuts))
    return results


@kernel(
    types.void(
        types.int64,
        types.int64,
        types.Array(types.int64, readonly=True),
        types.Array(types.int64, 2),
    )
)
def _gather(address: int, stride: int, order: Integers, taken: Table) -> None:
    """Fill `taken` with the rows of words that lie at so many strides from an address."""
    for row in range(len(order)):
        prefetch(address + stride * order[min(row + _AHEAD_ROWS, len(order) - 1)])
        for word in range(taken.shape[1]):
            taken[row, word] = peek(address, stride * order[row] + 8 * word, np.int64, False)


def take(values: NDArray[Any], order: Integers | slice) -> NDArray[Any]:
    """Return `values[order]`. Positions must be in range, and not negative."""
    if isinstance(order, slice) or len(order) < _TILE_VALUES:
        return values[order]
    first_row, positions = values[:1], np.ascontiguousarray(order, np.int64)
    if values.dtype == object or values.itemsize % 8 or not first_row.flags.c_contiguous:
        return values[order]
    taken = np.empty((len(order), *values.shape[1:]), values.dtype)
    words, source = taken.reshape(len(order), -1).view(np.int64), values.ctypes.data
    for_each_tile(
        lambda cut: _gather.run(source, values.strides[0], positions[cut], words[cut]), *words.shape
    )
    return taken


def copied(values: NDArray[Any], dtype: Any = None) -> NDArray[Any]:
    """Return a contiguous copy of an array, converted to `dtype` if that is given."""
    if values.size < _TILE_VALUES:
        return values.astype(dtype or values.dtype, order="C")
    copy = np.empty(values.shape, dtype or values.dtype)
    for_each_tile(
        lambda cut: np.copyto(copy[cut], values[cut], casting="unsafe"),
        len(values),
        math.prod(values.shape[1:]),
    )
    return copy
