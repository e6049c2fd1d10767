"""Truth, predictions and weights as views of the caller's memory.

Nothing is copied or converted here: a back end reads the pieces a block at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The encoding of 16-bit words that hold bfloat16, for which NumPy has no dtype.
BFLOAT16 = "bfloat16"


class Validity(NamedTuple):
    """An Arrow bitmap, in which a clear bit marks a missing value."""

    bitmap: NDArray[np.uint8]
    first_bit: int


class Piece(NamedTuple):
    """A rectangle of values with one dtype: a whole array, or a chunk of one column."""

    values: NDArray[Any]  # (rows,) or (rows, outputs)
    missing: NDArray[np.bool_] | Validity | None = None  # a mask has the same shape
    encoding: str | None = None  # where it is not the dtype of `values`
    row: int = 0
    output: int = 0


class Operand(NamedTuple):
    """One argument. Its pieces tile it, in order of output and then of row."""

    name: str
    shape: tuple[int, ...]  # (rows,) or (rows, outputs)
    pieces: list[Piece]

    @property
    def outputs(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1


class Chunk(NamedTuple):
    """Operands of matching shapes, or some of their rows and outputs."""

    truth: Operand
    prediction: Operand
    weight: Operand | None
    span: range  # of rows
    outputs: range
    omit_missing: bool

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
        return sum(p.values.nbytes for each in self.operands for p in each.pieces)
