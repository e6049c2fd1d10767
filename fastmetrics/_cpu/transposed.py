"""Many outputs that lie side by side, as in a C-ordered array: a *strip* is a block of several.

Read an output at a time, each cache line would give one value. So a strip is turned on its side
into scratch, in squares that stay in vector registers, and in the order that memory has them.
"""

from typing import NamedTuple

import numpy as np

from fastmetrics._cpu.blocks import (
    ROW_STRIDE,
    RUN_OUTPUTS,
    RUN_ROWS,
    VALUES,
    Table,
    folded_address,
    run_from,
)
from fastmetrics._cpu.loaders import MOST_INTERLEAVED
from fastmetrics._cpu.program import aligned_empty
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, caller, prefetch, transpose_square
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX
from fastmetrics._views.chunk import Chunk, Operand

_STRIP_VALUES = 2**15  # those of both operands stay in the second cache
_WIDEST = 128
_AHEAD_ROWS = 32

# transpose(address, row stride, rows, strip) fills so many rows of each of the strip's outputs.
_TRANSPOSE = types.void(types.int64, types.int64, types.int64, MATRIX)
_transpose = caller(_TRANSPOSE)


class Strips(NamedTuple):
    """The shape of a chunk's strips, and the addresses of its kernels for y and p, or else 0."""

    rows: int
    outputs: int
    transposers: tuple[int, int]

    @classmethod
    def of(cls, chunk: Chunk) -> "Strips":
        """The rows do not follow the band, which can follow the number of threads."""
        transposers = transposer_of(chunk.truth), transposer_of(chunk.prediction)
        if not any(transposers):
            return NO_STRIPS
        outputs = min(chunk.truth.outputs, _WIDEST)
        return cls(
            min(_STRIP_VALUES >> (outputs - 1).bit_length(), BLOCK_ROWS), outputs, transposers
        )

    def new_scratch(self) -> Floats:
        """For y and p. At a power of two apart, the outputs would share a few cache sets."""
        return aligned_empty(2, self.outputs, self.rows + LINE) if self.outputs else _NO_SCRATCH


NO_STRIPS, _NO_SCRATCH = Strips(BLOCK_ROWS, 0, (0, 0)), np.empty((2, 0, 0))


def word_across(operand: Operand) -> type | None:
    """The kind of float in which many outputs lie side by side, if they do."""
    piece, *others = operand.pieces
    values = piece.values
    if others or operand.outputs <= MOST_INTERLEAVED or piece.missing is not None:
        return None
    if values.dtype not in (np.float32, np.float64) or values.strides[-1] != values.itemsize:
        return None
    word: type = values.dtype.type
    return word


def transposer_of(operand: Operand) -> int:
    return _transposer(word).address if (word := word_across(operand)) else 0


@variants(np.float32, np.float64)
def _transposer(word: type) -> Kernel:
    size = np.dtype(word).itemsize

    @kernel(_TRANSPOSE, internal=True)
    def transpose(address: int, stride: int, rows: int, strip: Floats) -> None:
        """The last squares overlap those before them."""
        outputs, room = strip.shape
        for down in range(0, rows, LINE):
            row = min(down, rows - LINE)
            source, target = address + row * stride, np.int64(strip.ctypes.data) + 8 * row
            for across in range(0, outputs, LINE):
                output = min(across, outputs - LINE)
                corner = source + output * size
                for ahead in range(_AHEAD_ROWS, _AHEAD_ROWS + LINE):
                    prefetch(corner + ahead * stride)
                transpose_square(corner, stride, word, target + 8 * room * output, 8 * room)

    return transpose


@jitable
def in_one_run(piece: Table, output: int, row: int, outputs: int, rows: int) -> bool:
    return (
        run_from(piece, RUN_ROWS, row) >= rows and run_from(piece, RUN_OUTPUTS, output) >= outputs
    )


@jitable
def fetch_strip(
    transposer: int, table: Table, output: int, row: int, rows: int, strip: Floats
) -> bool:
    """Whether the strip, of (outputs, room for rows), was filled."""
    if not transposer or min(rows, len(strip)) < LINE:
        return False
    piece = table[0]
    if not in_one_run(piece, output, row, len(strip), rows):
        return False
    address = folded_address(piece, VALUES, output, row)
    _transpose(transposer, (address, piece[VALUES + ROW_STRIDE], rows, strip))
    return True
