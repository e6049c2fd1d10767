"""How threads share a chunk, and read it as float64.

Each output's rows are dealt in turn to its *lanes*, one thread each, so that neighbouring
threads read neighbouring memory. A lane takes a *block* of its rows at a time, into a local
array of constant size. NVVM unrolls the loops over it and keeps it in registers, so that all its
loads are in flight together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._cpu.loaders import decoding
from fastmetrics._cuda.toolchain import from_dtype, types
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Chunk, GpuArray

LANE_ROWS = 16  # in the block of one lane

# In a kernel: a pointer to the first value, and the steps to the next row and the next output.
Column: TypeAlias = tuple[Any, int, int]
Pointer: TypeAlias = Any

FLOATS = types.CPointer(types.float64)
INTEGERS = types.CPointer(types.int64)

# In a kernel: rows, lanes, outputs, and whether a row's outputs lie side by side.
Grid: TypeAlias = tuple[int, int, int, int]
GRID = types.UniTuple(types.int64, 4)


def lane_of(thread: int, grid: Grid) -> tuple[int, int]:
    """A thread's lane and output. For one with no work, the lane is past the last row."""
    rows, lanes, outputs, interleaved = grid
    if thread >= lanes * outputs:
        return rows, 0
    if interleaved:
        return thread // outputs, thread % outputs
    return thread % lanes, thread // lanes


def block_size(first: int, grid: Grid) -> int:
    """The rows in a lane's block that begins at a row. Only its last may be short."""
    rows, lanes = grid[0], grid[1]
    return LANE_ROWS if first + (LANE_ROWS - 1) * lanes < rows else -((first - rows) // lanes)


@dataclass(frozen=True, eq=False)
class Reader:
    """How kernels read one dtype."""

    column: Any  # the type of a `Column`
    value: Callable[[Column, int, int], float]  # at an output and a row
    fill: Callable[[Floats, Column, int, int, int], None]  # a block, from there in steps of rows


@cache
def _reader(encoding: np.dtype[Any] | str) -> Reader:
    word, decode, _ = decoding(encoding)

    def value(column: Column, output: int, row: int) -> Any:
        pointer, row_step, output_step = column
        return decode(pointer[output * output_step + row * row_step])

    def fill(block: Floats, column: Column, output: int, row: int, step: int) -> None:
        for i in range(len(block)):
            block[i] = value(column, output, row + i * step)

    pointer = types.CPointer(from_dtype(np.dtype(word)))
    return Reader(types.Tuple((pointer, types.int64, types.int64)), value, fill)


class View(NamedTuple):
    """A chunk as kernels take it. Without weights, the truth stands in for them."""

    arrays: tuple[GpuArray, ...]  # each of (rows, outputs)

    @classmethod
    def of(cls, chunk: Chunk) -> "View":
        truth, prediction, *weight = (each.on_gpu for each in chunk.operands if each.on_gpu)
        parts = (each.part(chunk.span, chunk.outputs) for each in (truth, prediction, *weight))
        y, p, *w = parts
        return cls((y, p, w[0] if w else y))

    @property
    def readers(self) -> tuple[Reader, ...]:
        return tuple(_reader(each.encoding or each.dtype) for each in self.arrays)

    @property
    def columns(self) -> list[Column]:
        return [
            (a.address, a.strides[0] // a.dtype.itemsize, a.strides[1] // a.dtype.itemsize)
            for a in self.arrays
        ]

    def grid(self, threads: int) -> Grid:
        """Share the rows among about so many threads, and give each at least a block."""
        (rows, outputs), strides = self.arrays[0].shape, self.arrays[0].strides
        lanes = max(1, min(-(-rows // LANE_ROWS), threads // outputs))
        return rows, lanes, outputs, int(abs(strides[1]) < abs(strides[0]))
