"""Truth, predictions and weights as views of the caller's memory.

Whatever their axes, they are seen as rows, which are reduced, by outputs, which are kept. An
operand with one output stands for every output, and a stride of 0 repeats a value along the rows.
Nothing is copied or converted here: a back end reads the pieces a block at a time.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._statistics.columns import Form


class KeptAxes(NamedTuple):
    """The axes that are not reduced. Their positions, in C order, are the outputs."""

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] | None = None  # their names in xarray
    coords: Any = None  # xarray's Coordinates along them, if there are any


class Grid(NamedTuple):
    """The axes of an array, split into the reduced ones, which make rows, and the kept ones."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...]  # as the caller listed them
    order: tuple[int, ...]  # the reduced axes as the rows go through them, the last fastest
    labelled: int | None  # the axis along which `by` lies
    kept_axes: KeptAxes | None  # None if the caller named no axes, and all are pooled
    dims: tuple[Hashable, ...] | None = None
    origin: tuple[int, ...] | None = None  # the index of its first value, in some larger whole
    remark: str = ""  # what a message adds after an index, to say where the grid is

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    def size(self, axes: tuple[int, ...]) -> int:
        """Return the number of positions along some axes together."""
        return math.prod(self.shape[axis] for axis in axes)

    def name_of(self, axis: int) -> str:
        """Return an axis as a message names it."""
        return repr(self.dims[axis]) if self.dims else f"axis {axis}"

    def place(self, row: int, output: int) -> str:
        """Return the index in the caller's array of a row and an output, worded for a message."""
        index = list(self.origin or [0] * len(self.shape))
        for axes, flat in ((self.order, row), (self.kept, output)):
            steps = np.unravel_index(flat, [self.shape[axis] for axis in axes])
            for axis, step in zip(axes, steps, strict=True):
                index[axis] += int(step)
        names = f" of {self.dims}" if self.dims else ""
        return f"index {tuple(index)}{names}{self.remark}"

    def in_stream(self, first_row: int) -> "Grid":
        """Return the grid of a chunk that begins at some row of a stream, for use in messages.

        With one reduced axis, indexes are shifted along it. With several, nothing tells along which
        the chunks follow each other, so a remark gives the row.
        """
        if len(self.reduced) == 1:
            origin = (first_row if axis in self.reduced else 0 for axis in range(len(self.shape)))
            return self._replace(origin=tuple(origin))
        return self._replace(remark=f" in the chunk that begins at row {first_row} of the stream")


# The encoding of 16-bit words that hold bfloat16, for which NumPy has no dtype.
BFLOAT16 = "bfloat16"
UNKNOWN_STREAM, DEFAULT_STREAM = 0, 1  # the second is CUDA's own handle


class Validity(NamedTuple):
    """An Arrow bitmap, in which a clear bit marks a missing value."""

    bitmap: NDArray[np.uint8]
    first_bit: int


class OuterStride(NamedTuple):
    """An outer axis of a grid, which no single stride can join to the axes inside it.

    A reader steps along it by `stride` bytes after each `period` rows, or outputs.
    """

    of_outputs: bool  # True for an axis of the outputs, and False for one of the rows
    period: int
    size: int
    stride: int
    mask_stride: int


class Piece(NamedTuple):
    """A rectangle of values with one dtype: a whole array, or some of its rows and outputs.

    A piece with `outer_strides` is a whole array. Its `values` then show only the innermost axes,
    at the start of the outer ones.
    """

    values: NDArray[Any]  # (rows,) or (rows, outputs)
    missing: NDArray[np.bool_] | Validity | None = None  # a mask has the same shape
    encoding: str | None = None  # the type of the numbers, if NumPy has no dtype for it
    row: int = 0  # with `output`, the piece's first position in its operand
    output: int = 0
    outer_strides: tuple[OuterStride, ...] = ()

    @property
    def rows(self) -> int:
        """The number of rows in the piece, counting those that its outer strides reach."""
        outer_sizes = [axis.size for axis in self.outer_strides if not axis.of_outputs]
        return len(self.values) * math.prod(outer_sizes)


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
        """Describe memory that holds an array in C order, with no gaps."""
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(address, shape, tuple(strides), dtype, gpu, owner)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def part(self, rows: range, outputs: range) -> "GpuArray":
        """Return a 2-D view of some rows and outputs. A vector is repeated for every output."""
        down, across = (*self.strides, 0)[:2]
        return self._replace(
            address=self.address + rows.start * down + outputs.start * across,
            shape=(len(rows), len(outputs)),
            strides=(rows.step * down, across),
        )


class Members(NamedTuple):
    """The values of an uncertain prediction: its quantiles, or the members of its ensemble.

    They lie in one or more parts. A part has `width` columns for each output in turn.
    """

    form: Form
    parts: tuple["Operand", ...]
    places: Sequence[int]  # of each member among the form's levels; for an ensemble, its number

    @property
    def width(self) -> int:
        """The number of members that each part holds for one output."""
        return len(self.places) // len(self.parts)


class Operand(NamedTuple):
    """One argument of a call, such as y_true, as views of the caller's memory.

    On the CPU its pieces tile it, in order of output and then of row.
    """

    name: str
    shape: tuple[int, ...]  # (rows,) or (rows, outputs)
    pieces: list[Piece]
    on_gpu: GpuArray | None = None
    members: Members | None = None  # in place of pieces; passes read the columns derived from it

    @property
    def outputs(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1


class Chunk(NamedTuple):
    """Operands of matching shapes, and which of their rows, outputs and predictions to read."""

    truth: Operand
    predictions: tuple[Operand, ...]  # several when models are compared
    weight: Operand | None
    span: range  # of rows
    outputs: range
    omit_missing: bool
    chosen: int = 0  # the index of the prediction to read
    grid: Grid | None = None  # where the rows and outputs are not simply two axes

    @classmethod
    def of_arrays(cls, arrays: Sequence[NDArray[Any] | GpuArray], omit_missing: bool) -> "Chunk":
        """Wrap unchecked arrays of (rows, outputs): the truth, a prediction and any weights."""
        truth, prediction, *weight = (
            Operand("copy", array.shape, [], array)
            if isinstance(array, GpuArray)
            else Operand("copy", array.shape, [Piece(array)])
            for array in arrays
        )
        span, outputs = range(truth.shape[0]), range(truth.outputs)
        return cls(truth, (prediction,), weight[0] if weight else None, span, outputs, omit_missing)

    @property
    def prediction(self) -> Operand:
        return self.predictions[self.chosen]

    @property
    def rows(self) -> int:
        return len(self.span)

    @property
    def has_members(self) -> bool:
        """Whether any model's prediction is quantiles or an ensemble."""
        return any(prediction.members for prediction in self.predictions)

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The truth, the chosen prediction and any weights."""
        pair = (self.truth, self.prediction)
        return pair if self.weight is None else (*pair, self.weight)

    @property
    def unit(self) -> str | None:
        """The unit in which times are counted; None for plain numbers."""
        dtypes = (piece.values.dtype for piece in self.truth.pieces + self.prediction.pieces)
        return next((dtype.name for dtype in dtypes if dtype.kind in "mM"), None)

    @property
    def nbytes(self) -> int:
        """The bytes that the operands' pieces show, whatever the span. A GPU's count as 0."""
        return sum(
            piece.values.nbytes * math.prod([axis.size for axis in piece.outer_strides])
            for operand in self.operands
            for piece in operand.pieces
        )

    @property
    def kept_axes(self) -> KeptAxes | None:
        """The axes that the scores keep, if the caller named the axes to reduce."""
        return self.grid and self.grid.kept_axes
