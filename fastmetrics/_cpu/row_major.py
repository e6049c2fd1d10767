"""Reading many outputs that lie side by side in memory, as in a C-ordered array.

Read one output at a time, such an array would give one value for each cache line. There are two
faster routes:

- A *row-major block* is summed where it lies, by statistics that have a kernel for it. Each lane
  of a vector takes one output, so memory is read along its rows. An output that has a missing
  value, or that the kernel otherwise declines, is left pending for the usual kernels.
- A *transposed block* is a copy in scratch, in which each output is contiguous for the usual
  kernels. It is made in squares that stay in vector registers, in the order that memory has them.
"""

from typing import NamedTuple, cast

import numpy as np

from fastmetrics._cpu.blocks import (
    INNER_OUTPUTS,
    INNER_ROWS,
    ROW_STRIDE,
    VALUES,
    Table,
    address_of,
    steps_in_stride,
)
from fastmetrics._cpu.loaders import MOST_INTERLEAVED
from fastmetrics._cpu.program import FIRST_FIELD, KERNEL, aligned_empty, assemble
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, caller, prefetch, transpose_square
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Flags, Floats
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX, UPDATE_ROW_MAJOR, Layout
from fastmetrics._views.chunk import Chunk, Operand

_TRANSPOSED_VALUES = 2**15  # in a transposed block; those of y and p together stay in the L2 cache
_MOST_TRANSPOSED_OUTPUTS = 128
_PREFETCH_ROWS = 32

_NO_PROGRAM = np.empty((0, 0), np.int64)
_NO_SCRATCH = np.empty((2, 0, 0))

# transpose(address, row stride, rows, block) copies so many rows of each of the block's outputs.
_TRANSPOSE = types.void(types.int64, types.int64, types.int64, MATRIX)
_call_transpose = caller(_TRANSPOSE)
_call_update = caller(UPDATE_ROW_MAJOR)


def _row_major_float_type(operand: Operand) -> type | None:
    """Return float32 or float64 if an operand is many outputs of it side by side, or else None."""
    piece, *others = operand.pieces
    values = piece.values
    if others or operand.outputs <= MOST_INTERLEAVED or piece.missing is not None:
        return None
    if values.dtype not in (np.float32, np.float64) or values.strides[-1] != values.itemsize:
        return None
    return cast(type, values.dtype.type)


def is_row_major(chunk: Chunk) -> bool:
    """Return whether a chunk's truth and prediction each have many float outputs side by side."""
    return len(chunk.outputs) >= LINE and all(map(_row_major_float_type, chunk.operands[:2]))


@jitable
def _has_fixed_strides(piece: Table, output: int, row: int, outputs: int, rows: int) -> bool:
    """Return whether one row stride and one output stride reach a rectangle of a piece's values."""
    return (
        steps_in_stride(piece, INNER_ROWS, row) >= rows
        and steps_in_stride(piece, INNER_OUTPUTS, output) >= outputs
    )


def row_major_program(layout: Layout, chunk: Chunk) -> Table:
    """Return the program that sums a chunk in row-major blocks, or an empty one if it cannot."""
    word, weight = _row_major_float_type(chunk.truth), chunk.weight
    has_many_weights = weight is not None and weight.outputs > 1
    if not word or word != _row_major_float_type(chunk.prediction) or has_many_weights:
        return _NO_PROGRAM
    kernels = [statistic.update_across(weight is not None, word) for statistic in layout.fields]
    # Only one statistic may decline outputs: a second would find that the first had added the rows.
    may_decline = sum(statistic.cost > 0 for statistic in layout.fields)
    if None in kernels or may_decline > 1:
        return _NO_PROGRAM
    return assemble(layout, cast(list[Kernel], kernels))


@jitable
def update_row_major(
    program: Table,
    y: Table,
    p: Table,
    w: Floats,
    output: int,
    row: int,
    cells: Floats,
    pending: Flags,
) -> None:
    """Add a row-major block of the pieces y and p to cells, starting at an output and a row.

    The block has len(w) rows and len(cells) outputs. `pending` is cleared for each output whose
    rows were added.
    """
    rows, outputs = len(w), len(cells)
    fits = _has_fixed_strides(y, output, row, outputs, rows) and _has_fixed_strides(
        p, output, row, outputs, rows
    )
    if fits and outputs >= LINE:
        at_y, at_p = address_of(y, VALUES, output, row), address_of(p, VALUES, output, row)
        block = at_y, y[VALUES + ROW_STRIDE], at_p, p[VALUES + ROW_STRIDE]
        for line in range(len(program)):
            _call_update(
                program[line, KERNEL], (block, w, cells, program[line, FIRST_FIELD], pending)
            )


class Transposition(NamedTuple):
    """The shape of a chunk's transposed blocks, and the kernels that make them for y and p."""

    rows: int = BLOCK_ROWS
    outputs: int = 0  # 0 if neither operand is transposed
    transposers: tuple[int, int] = (0, 0)  # addresses; 0 for an operand that is not transposed

    def new_scratch(self) -> Floats:
        """Allocate one transposed block for y and one for p, shaped (2, outputs, padded rows).

        Without the padding, outputs would lie a power of two apart and share a few cache sets.
        """
        return aligned_empty(2, self.outputs, self.rows + LINE) if self.outputs else _NO_SCRATCH


NO_TRANSPOSITION = Transposition()


def plan_transposition(chunk: Chunk) -> Transposition:
    """Choose whether to transpose a chunk's truth and prediction, and in blocks of what shape.

    The shape depends on all of the operand's outputs, and not on the output batch being read,
    whose size can depend on the number of threads.
    """
    transposers = transposer_of(chunk.truth), transposer_of(chunk.prediction)
    if not any(transposers):
        return NO_TRANSPOSITION
    outputs = min(chunk.truth.outputs, _MOST_TRANSPOSED_OUTPUTS)
    rows = min(_TRANSPOSED_VALUES >> (outputs - 1).bit_length(), BLOCK_ROWS)
    return Transposition(rows, outputs, transposers)


def transposer_of(operand: Operand) -> int:
    """Return the address of the kernel that transposes an operand's blocks, or 0 if none does."""
    return _make_transposer(word).address if (word := _row_major_float_type(operand)) else 0


@variants(np.float32, np.float64)
def _make_transposer(word: type) -> Kernel:
    """Make the kernel that copies row-major floats of one type to a transposed block of float64."""
    size = np.dtype(word).itemsize

    @kernel(_TRANSPOSE, internal=True)
    def transpose(address: int, stride: int, rows: int, block: Floats) -> None:
        outputs, capacity = block.shape
        for down in range(0, rows, LINE):
            row = min(down, rows - LINE)  # the last square each way overlaps the one before it
            source, target = address + row * stride, np.int64(block.ctypes.data) + 8 * row
            for across in range(0, outputs, LINE):
                output = min(across, outputs - LINE)
                corner = source + output * size
                for ahead in range(_PREFETCH_ROWS, _PREFETCH_ROWS + LINE):
                    prefetch(corner + ahead * stride)
                transpose_square(corner, stride, word, target + 8 * capacity * output, 8 * capacity)

    return transpose


@jitable
def fetch_transposed(
    transposer: int, table: Table, output: int, row: int, rows: int, block: Floats
) -> bool:
    """Copy rows of several outputs to `block`, one output to a line, and return whether it could.

    It cannot without a transposer, for a block smaller than a square, or across an outer stride.
    """
    if not transposer or min(rows, len(block)) < LINE:
        return False
    piece = table[0]
    if not _has_fixed_strides(piece, output, row, len(block), rows):
        return False
    address = address_of(piece, VALUES, output, row)
    _call_transpose(transposer, (address, piece[VALUES + ROW_STRIDE], rows, block))
    return True
