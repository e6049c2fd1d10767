"""Fetching any rows of any operand as a contiguous block of float64.

An operand is described to compiled code by a *table* with a line for each piece, so one compiled
loop serves every dtype, stride and chunking. Contiguous float64 is used where it lies; the rest is
converted into scratch, a block at a time. A grid whose axes cannot be joined into one row stride
and one output stride is a single piece, whose line also lists its outer strides.
"""

import itertools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import loaders
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at, prefetch
from fastmetrics._jit.kernel import jitable, kernel, subroutine
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import CELL
from fastmetrics._views.chunk import Chunk, Operand, Piece, Validity

Table: TypeAlias = NDArray[np.int64]  # integers and addresses, by which Python instructs a kernel
TABLE = types.Array(types.int64, 2, readonly=True)
Tables: TypeAlias = tuple[Table, Table, Table]  # of the truth, the prediction and the weight
TABLES = types.UniTuple(TABLE, 3)

# A piece's line: its position, whether it needs no copy, and how to read its values and its mask.
OUTPUT, ROW, END_ROW, IN_PLACE, VALUES, MASK = 0, 1, 2, 3, 4, 8
# The fields of VALUES and of MASK.
LOADER, ADDRESS, ROW_STRIDE, OUTPUT_STRIDE = range(4)
# A piece with outer strides has more: the rows and the outputs that the strides above reach, and
# then the fields of each `OuterStride`.
INNER_ROWS, INNER_OUTPUTS, _OUTER_STRIDES = 12, 13, 14
_ACROSS, _PERIOD, _SIZE, _STRIDE, _MASK_STRIDE, _OUTER_FIELDS = range(6)

_STARTS_PER_TASK = 4096
_FLOAT64 = np.dtype(np.float64)
_NO_WEIGHT = np.empty((0, 0), dtype=np.int64)
_call_loader = caller(loaders.LOAD)


def _describe_array(loader: int, values: NDArray[Any]) -> tuple[int, int, int, int]:
    """Return the table fields by which a kernel reads an array: its loader, address and strides."""
    strides = values.strides
    output_stride = strides[1] if values.ndim > 1 and values.shape[1] > 1 else 0
    return loader, values.ctypes.data, strides[0], output_stride


def is_plain(piece: Piece) -> bool:
    """Return whether each output of a piece is aligned, contiguous float64 with no mask."""
    values = piece.values
    contiguous = values.strides[0] == _FLOAT64.itemsize and values.flags.aligned
    if piece.outer_strides:
        contiguous &= all(
            outer.of_outputs and not outer.stride % 8 for outer in piece.outer_strides
        )
    return piece.missing is None and values.dtype == _FLOAT64 and contiguous


def _describe_piece(piece: Piece, as_stored: bool) -> tuple[int, ...]:
    """Return the line of a table that tells a kernel where a piece is, and how to read it."""
    values, missing = piece.values, piece.missing
    if missing is None:
        mask = (0, 0, 0, 0)
    elif isinstance(missing, Validity):
        first_bit = 8 * missing.bitmap.ctypes.data + missing.first_bit
        mask = (loaders.apply_validity.address, first_bit, 1, values.ndim - 1)
    else:
        mask = _describe_array(loaders.apply_mask.address, missing)
    in_place = as_stored or is_plain(piece)
    loader = loaders.loader(piece).address
    position = (piece.output, piece.row, piece.row + piece.rows, in_place)
    outer_strides = (
        itertools.chain(values.shape, *piece.outer_strides) if piece.outer_strides else ()
    )
    return (*position, *_describe_array(loader, values), *mask, *outer_strides)


def describe(operand: Operand, as_stored: bool = False) -> Table:
    """Return the table through which kernels read an operand, with a line for each of its pieces.

    The table holds addresses, so the operand must outlive it. With `as_stored`, `fetch` converts
    nothing, and the blocks are only for a kernel that reads the stored dtype itself.
    """
    return np.array([_describe_piece(piece, as_stored) for piece in operand.pieces], dtype=np.int64)


def describe_chunk(chunk: Chunk, as_stored: bool = False) -> Tables:
    """Return the tables through which kernels read a chunk's truth, prediction and weight.

    The weight's table is empty if the rows are not weighted.
    """
    weight = describe(chunk.weight) if chunk.weight else _NO_WEIGHT
    return describe(chunk.truth, as_stored), describe(chunk.prediction, as_stored), weight


@jitable
def _bisect_pieces(table: Table, output: int, row: int) -> int:
    """Return the line of the last piece in a table that starts at or before an output and a row."""
    line, end = 0, len(table)
    while end - line > 1:
        middle = (line + end) >> 1
        if (table[middle, OUTPUT], table[middle, ROW]) <= (output, row):
            line = middle
        else:
            end = middle
    return line


@jitable
def _find_piece(table: Table, output: int, row: int) -> int:
    """Return the line of the piece that holds a value; the piece may begin at an earlier output."""
    line = _bisect_pieces(table, output, row)
    first = table[line, OUTPUT]
    return line if first == output else _bisect_pieces(table, first, row)


@jitable
def _has_outer_strides(piece: Table) -> bool:
    return len(piece) > INNER_ROWS


@subroutine
def address_of(piece: Table, part: int, output: int, row: int) -> int:
    """Return the address of the value, or of the mask entry, at an output and a row of a piece.

    `part` is VALUES or MASK.
    """
    if not _has_outer_strides(piece):
        return _inner_address(piece, part, output, row)
    address = _inner_address(piece, part, output % piece[INNER_OUTPUTS], row % piece[INNER_ROWS])
    for outer in range(_OUTER_STRIDES, len(piece), _OUTER_FIELDS):
        steps = (output if piece[outer + _ACROSS] else row) // piece[outer + _PERIOD]
        stride = piece[outer + (_STRIDE if part == VALUES else _MASK_STRIDE)]
        address += steps % piece[outer + _SIZE] * stride
    return address


@jitable
def steps_in_stride(piece: Table, axis: int, start: int) -> int:
    """Return how many rows or outputs from `start` on come before a piece's next outer stride.

    `axis` is INNER_ROWS or INNER_OUTPUTS. A piece with no outer strides gives a huge number.
    """
    return int(piece[axis] - start % piece[axis]) if _has_outer_strides(piece) else 2**62


@jitable
def _inner_address(piece: Table, part: int, output: int, row: int) -> int:
    """Return the address of a piece's value or mask entry from its two inner strides alone."""
    across = (output - piece[OUTPUT]) * piece[part + OUTPUT_STRIDE]
    down = (row - piece[ROW]) * piece[part + ROW_STRIDE]
    return int(piece[part + ADDRESS] + across + down)


@jitable
def _fill(block: Floats, value: float) -> None:
    for i in range(len(block)):
        block[i] = value


_FETCH = types.int64(TABLE, types.int64, types.int64, CELL)
_call_fetch = caller(_FETCH)


@kernel(_FETCH, internal=True)
def fetch(table: Table, output: int, row: int, scratch: Floats) -> int:
    """Return the address of len(scratch) contiguous float64 values of one output, from `row` on.

    That is their own address if they are stored so, and otherwise they are copied to `scratch`.
    """
    line = _find_piece(table, output, row)
    piece = table[line]
    if piece[IN_PLACE] and row + len(scratch) <= piece[END_ROW]:
        return address_of(piece, VALUES, output, row)
    block = scratch
    while len(block):  # the rows may run from one piece into the next, or over an outer stride
        piece = table[line]
        rows = min(len(block), piece[END_ROW] - row, steps_in_stride(piece, INNER_ROWS, row))
        repeated = not (piece[VALUES + ROW_STRIDE] or piece[MASK + ROW_STRIDE])
        for part in range(VALUES, MASK + 1, MASK - VALUES):
            if piece[part + LOADER]:
                address, stride = address_of(piece, part, output, row), piece[part + ROW_STRIDE]
                _call_loader(
                    piece[part + LOADER], (address, stride, block[: 1 if repeated else rows])
                )
        if repeated:
            _fill(block[:rows], block[0])
        block, row = block[rows:], row + rows
        line += row == piece[END_ROW]
    return int(np.int64(scratch.ctypes.data))


@jitable
def fetch_from(fetch: int, table: Table, output: int, row: int, scratch: Floats) -> tuple[Floats]:
    """Return len(scratch) rows of one output as a float64 block: a view if it can, or else a copy.

    `fetch` is the address of the kernel of that name. The block comes in a tuple of one, since only
    so may a kernel return a new view.
    """
    if table.size == INNER_ROWS and table[0, IN_PLACE]:  # one plain piece: short runs feel a call
        address = _inner_address(table[0], VALUES, output, row)
    else:
        address = _call_fetch(fetch, (table, output, row, scratch))
    return (floats_at(address, len(scratch)),)


@jitable
def is_weighted(tables: Tables) -> bool:
    """Return whether the chunk that some tables describe has weights."""
    _, _, weight = tables
    return len(weight) > 0


@jitable
def fetch_rows(
    fetch: int, tables: Tables, output: int, row: int, size: int, scratch: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return `size` rows of one output as float64 blocks of the truth, prediction and weight.

    If there are no weights, the truth stands in for them.
    """
    truth, prediction, weight = tables
    (y,) = fetch_from(fetch, truth, output, row, scratch[0, :size])
    (p,) = fetch_from(fetch, prediction, output, row, scratch[1, :size])
    (w,) = fetch_from(fetch, weight, output, row, scratch[2, :size]) if len(weight) else (y,)
    return y, p, w


@kernel(
    types.void(
        types.int64,
        TABLE,
        types.int64,
        types.Array(types.int64, readonly=True),
        types.int64,
        types.Array(types.float64, 3),
    )
)
def _copy_rows(
    fetch: int, table: Table, first_output: int, starts: Integers, first_slot: int, out: Floats
) -> None:
    """Copy a run of rows from each of `starts` into `out`, shaped (outputs, starts, run).

    The run of the first start goes to index `first_slot` of the middle axis.
    """
    ahead = 32  # scattered rows each miss the cache; this many misses overlap
    for k in range(len(out)):
        output = first_output + k
        for i in range(len(starts)):
            if len(table) == 1 and i + ahead < len(starts):
                prefetch(address_of(table[0], VALUES, output, starts[i + ahead]))
            target = out[k, first_slot + i]
            (block,) = fetch_from(fetch, table, output, starts[i], target)
            for row in range(len(block)):
                target[row] = block[row]


def _copy_operands(parts: list[tuple[Operand, range]], starts: Integers, run: int) -> list[Floats]:
    """Copy `run` rows from each of `starts`, for each pair of an operand and its wanted outputs.

    Return an array shaped (rows, outputs) for each pair.
    """
    copies = [np.empty((len(outputs), len(starts), run)) for _, outputs in parts]
    tables = [describe(operand) for operand, _ in parts]

    def copy(task: int) -> None:
        first = task * _STARTS_PER_TASK
        task_starts = starts[first : first + _STARTS_PER_TASK]
        for (_, outputs), table, out in zip(parts, tables, copies, strict=True):
            _copy_rows.run(fetch.address, table, outputs.start, task_starts, first, out)

    threads.run_tasks(copy, -(-len(starts) // _STARTS_PER_TASK))
    return [out.reshape(len(out), -1).T for out in copies]


def read_span(operand: Operand, rows: range, outputs: range | None = None) -> Floats:
    """Copy consecutive rows of an operand as float64, with NaN for missing values.

    The result is shaped (rows, outputs). By default it has all of the outputs.
    """
    parts = [(operand, outputs or range(operand.outputs))]
    return _copy_operands(parts, np.array([rows.start], np.int64), len(rows))[0]


def read_chunk(chunk: Chunk, starts: Integers, run: int) -> list[Floats]:
    """Copy `run` rows from each of `starts` as float64, for the truth, prediction and any weight.

    Rows count from the start of the chunk. Each array is shaped (rows, outputs).
    """
    parts = [
        (operand, chunk.outputs if operand.outputs > 1 else range(1)) for operand in chunk.operands
    ]
    return _copy_operands(parts, starts + chunk.span.start, run)
