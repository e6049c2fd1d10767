"""Truth, predictions and weights as views of the caller's memory.

Whatever their axes, they are seen as rows, which are reduced, by outputs, which are kept. An
operand with one output stands for every output, and a stride of 0 repeats a value along the rows.
Nothing is copied or converted here: a back end reads the pieces a block at a time.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._statistics.columns import Form
from fastmetrics._views.grid import Grid, KeptAxes

# The encoding of 16-bit words that hold bfloat16, for which NumPy has no dtype.
BFLOAT16 = "bfloat16"
UNKNOWN_STREAM, DEFAULT_STREAM = 0, 1  # the second is CUDA's own handle


class Validity(NamedTuple):
    """An Arrow bitmap, in which a clear bit marks a missing value."""

    bitmap: NDArray[np.uint8]
    first_bit: int


class OuterStride(NamedTuple):
    """An axis of a grid that no one stride can join to the axes inside it."""

    across: bool  # whether it is among the outputs, or else the rows
    period: int  # so many of those make one step along it
    size: int
    stride: int
    mask_stride: int


class Piece(NamedTuple):
    """A rectangle of values with one dtype: a whole array, or some of its rows and outputs.

    With `outer_strides` it is a whole array, and `values` shows only the innermost axes of its start.
    """

    values: NDArray[Any]  # (rows,) or (rows, outputs)
    missing: NDArray[np.bool_] | Validity | None = None  # a mask has the same shape
    encoding: str | None = None  # where it is not the dtype of `values`
    row: int = 0
    output: int = 0
    outer_strides: tuple[OuterStride, ...] = ()

    @property
    def rows(self) -> int:
        """With those that lie round its folds."""
        return len(self.values) * math.prod(
            [fold.size for fold in self.outer_strides if not fold.across]
        )


class GpuArray(NamedTuple):
    """Values in a GPU's memory, which `owner` keeps alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    gpu: int
    owner: Any
    stream: int = DEFAULT_STREAM  # which may still be writing them
    encoding: str | None = None

    @classmethod
    def dense(
        cls, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], gpu: int, owner: Any
    ) -> "GpuArray":
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(address, shape, tuple(strides), dtype, gpu, owner)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def part(self, rows: range, outputs: range) -> "GpuArray":
        """A view of (rows, outputs). A vector stands for every output."""
        down, across = (*self.strides, 0)[:2]
        return self._replace(
            address=self.address + rows.start * down + outputs.start * across,
            shape=(len(rows), len(outputs)),
            strides=(rows.step * down, across),
        )


class Members(NamedTuple):
    """The values of an uncertain prediction. A part has `width` columns for each output in turn."""

    form: Form
    parts: tuple["Operand", ...]
    places: Sequence[int]  # of each member among the form's levels; for an ensemble, its number

    @property
    def width(self) -> int:
        return len(self.places) // len(self.parts)


class Operand(NamedTuple):
    """One argument. On the CPU its pieces tile it, in order of output and then of row."""

    name: str
    shape: tuple[int, ...]  # (rows,) or (rows, outputs)
    pieces: list[Piece]
    on_gpu: GpuArray | None = None
    members: Members | None = None  # in place of pieces. No pass reads these: see `cpu.digest`

    @property
    def outputs(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1


class Chunk(NamedTuple):
    """Operands of matching shapes, and which of their rows, outputs and predictions to read."""

    truth: Operand
    predictions: tuple[Operand, ...]  # a row may have several, as when models are compared
    weight: Operand | None
    span: range  # of rows
    outputs: range
    omit_missing: bool
    chosen: int = 0  # among the predictions
    grid: Grid | None = None  # where the rows and outputs are not simply two axes

    @classmethod
    def of(cls, arrays: Sequence[NDArray[Any] | GpuArray], omit_missing: bool) -> "Chunk":
        """Our own copies of the truth, a prediction and any weights, each as (rows, outputs)."""
        y, p, *w = (
            Operand("copy", x.shape, [], x)
            if isinstance(x, GpuArray)
            else Operand("copy", x.shape, [Piece(x)])
            for x in arrays
        )
        return cls(y, (p,), w[0] if w else None, range(y.shape[0]), range(y.outputs), omit_missing)

    @property
    def prediction(self) -> Operand:
        return self.predictions[self.chosen]

    @property
    def rows(self) -> int:
        return len(self.span)

    @property
    def operands(self) -> tuple[Operand, ...]:
        pair = (self.truth, self.prediction)
        return pair if self.weight is None else (*pair, self.weight)

    @property
    def unit(self) -> str | None:
        """The unit in which times are counted; None for plain numbers."""
        dtypes = (p.values.dtype for each in (self.truth, self.prediction) for p in each.pieces)
        return next((dtype.name for dtype in dtypes if dtype.kind in "mM"), None)

    @property
    def nbytes(self) -> int:
        pieces = (piece for each in self.operands for piece in each.pieces)
        return sum(p.values.nbytes * math.prod([f.size for f in p.outer_strides]) for p in pieces)

    @property
    def kept_axes(self) -> KeptAxes | None:
        return self.grid and self.grid.kept_axes
