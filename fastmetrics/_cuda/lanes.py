"""How a GPU's threads share the rows of a chunk, and read them as float64.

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
from fastmetrics._cuda.toolchain import NumbaType, from_dtype, types
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Chunk, GpuArray

LANE_ROWS = 16  # in the block of one lane

# A C pointer inside a kernel. The host passes its address.
Pointer: TypeAlias = Any
FLOATS = types.CPointer(types.float64)
INTEGERS = types.CPointer(types.int64)

# An operand as a kernel takes it: a pointer to its first value, and the steps, in values, to the
# next row and to the next output.
Strided: TypeAlias = tuple[Pointer, int, int]

# The numbers of rows, of lanes for each output, and of outputs; then whether a row's outputs lie
# side by side in memory.
Geometry: TypeAlias = tuple[int, int, int, int]
GEOMETRY = types.UniTuple(types.int64, 4)


def lane_of(thread: int, geometry: Geometry) -> tuple[int, int]:
    """Return the lane and the output that a thread works on.

    A lane's number is also its first row. A thread with no work gets a lane past the last row.
    """
    rows, lanes, outputs, interleaved = geometry
    if thread >= lanes * outputs:
        return rows, 0
    if interleaved:
        return thread // outputs, thread % outputs
    return thread % lanes, thread // lanes


def block_size(first: int, geometry: Geometry) -> int:
    """Return the number of rows in the lane's block that begins at row `first`.

    It is `LANE_ROWS` for all but a lane's last block.
    """
    rows, lanes = geometry[0], geometry[1]
    return LANE_ROWS if first + (LANE_ROWS - 1) * lanes < rows else -((first - rows) // lanes)


@dataclass(frozen=True, eq=False)
class Loader:
    """The device functions with which kernels read an operand of one dtype as float64."""

    argument_type: NumbaType  # of the `Strided` operand
    load_value: Callable[[Strided, int, int], float]  # takes an output and a row
    load_block: Callable[[Floats, Strided, int, int, int], None]  # and also the step between rows


@cache
def _loader(encoding: np.dtype[Any] | str) -> Loader:
    """Return the loader for a dtype, or for an encoding that NumPy lacks, such as bfloat16."""
    word, decode, _ = decoding(encoding)

    def load_value(operand: Strided, output: int, row: int) -> Any:
        pointer, row_step, output_step = operand
        return decode(pointer[output * output_step + row * row_step])

    def load_block(block: Floats, operand: Strided, output: int, row: int, step: int) -> None:
        for i in range(len(block)):
            block[i] = load_value(operand, output, row + i * step)

    pointer = types.CPointer(from_dtype(np.dtype(word)))
    return Loader(types.Tuple((pointer, types.int64, types.int64)), load_value, load_block)


class GpuChunk(NamedTuple):
    """The truth, prediction and weights of a chunk on a GPU, each viewed as (rows, outputs).

    Kernels take three operands in any case, so without weights the truth stands in for them.
    """

    arrays: tuple[GpuArray, ...]

    @classmethod
    def of(cls, chunk: Chunk) -> "GpuChunk":
        """Return views of the rows and outputs that a chunk on a GPU covers."""
        arrays = (operand.on_gpu for operand in chunk.operands if operand.on_gpu)
        y, p, *w = (array.part(chunk.span, chunk.outputs) for array in arrays)
        return cls((y, p, w[0] if w else y))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @property
    def loaders(self) -> tuple[Loader, ...]:
        return tuple(_loader(array.encoding or array.dtype) for array in self.arrays)

    @property
    def operands(self) -> list[Strided]:
        """The three arrays, in the form in which a kernel takes them as arguments."""
        return [
            (a.address, a.strides[0] // a.dtype.itemsize, a.strides[1] // a.dtype.itemsize)
            for a in self.arrays
        ]

    def geometry(self, threads: int) -> Geometry:
        """Share the rows among about `threads` lanes in all, giving each lane at least a block."""
        (rows, outputs), strides = self.shape, self.arrays[0].strides
        lanes = max(1, min(-(-rows // LANE_ROWS), threads // outputs))
        return rows, lanes, outputs, int(abs(strides[1]) < abs(strides[0]))
