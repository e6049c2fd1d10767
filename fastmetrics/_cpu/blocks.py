"""Fetching any rows of any operand as a contiguous block of float64.

A chunk is described to compiled code by a table with a line for each piece, so one
compiled loop serves every dtype, stride and chunking. Contiguous float64 is used where
it lies; the rest is widened into scratch, a block at a time. A grid whose axes do not join into
two has one line, which goes on to list them.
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
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import CELL
from fastmetrics._views.chunk import Chunk, Operand, Piece, Validity

Table: TypeAlias = NDArray[np.int64]
TABLE = types.Array(types.int64, 2, readonly=True)
Tables: TypeAlias = tuple[Table, Table, Table]  # from `describe_chunk`
TABLES = types.UniTuple(TABLE, 3)

# A line: where the piece lies, then how to read its values, and then its mask.
OUTPUT, ROW, END_ROW, IN_PLACE, VALUES, MASK = 0, 1, 2, 3, 4, 8
# The fields of VALUES and of MASK.
LOADER, ADDRESS, ROW_STRIDE, OUTPUT_STRIDE = range(4)
# With folds it goes on: the rows and the outputs that those strides reach, and then each `OuterStride`.
RUN_ROWS, RUN_OUTPUTS, _FOLDS = 12, 13, 14
_ACROSS, _PERIOD, _SIZE, _STRIDE, _MASK_STRIDE, _FOLD_FIELDS = range(6)

_STARTS_PER_TASK = 4096
_FLOAT64 = np.dtype(np.float64)
_NO_WEIGHT = np.empty((0, 0), dtype=np.int64)
_load = caller(loaders.LOAD)


def _access(loader: int, values: NDArray[Any]) -> tuple[int, int, int, int]:
    strides = values.strides
    across = strides[1] if values.shape[1:] > (1,) else 0
    return loader, values.ctypes.data, strides[0], across


def is_plain(piece: Piece) -> bool:
    """Whether each output is already contiguous float64."""
    values = piece.values
    contiguous = values.strides[0] == _FLOAT64.itemsize and values.flags.aligned
    if piece.outer_strides:
        contiguous &= all(fold.across and not fold.stride % 8 for fold in piece.outer_strides)
    return piece.missing is None and values.dtype == _FLOAT64 and contiguous


def _line(piece: Piece, as_stored: bool) -> tuple[int, ...]:
    values, missing = piece.values, piece.missing
    if missing is None:
        mask = (0, 0, 0, 0)
    elif isinstance(missing, Validity):
        first_bit = 8 * missing.bitmap.ctypes.data + missing.first_bit
        mask = (loaders.apply_validity.address, first_bit, 1, values.ndim - 1)
    else:
        mask = _access(loaders.apply_mask.address, missing)
    in_place = as_stored or is_plain(piece)
    loader = loaders.loader(piece).address
    place = (piece.output, piece.row, piece.row + piece.rows, in_place)
    outer_strides = (
        itertools.chain(values.shape, *piece.outer_strides) if piece.outer_strides else ()
    )
    return (*place, *_access(loader, values), *mask, *outer_strides)


def describe(operand: Operand, as_stored: bool = False) -> Table:
    """The table of an operand. It holds addresses, so the operand must outlive it.

    With `as_stored`, `fetch` converts nothing: the blocks are for a direct reader.
    """
    return np.array([_line(piece, as_stored) for piece in operand.pieces], dtype=np.int64)


def describe_chunk(chunk: Chunk, as_stored: bool = False) -> Tables:
    """The tables of the truth, the prediction and the weight, whose table may be empty."""
    weight = describe(chunk.weight) if chunk.weight else _NO_WEIGHT
    return describe(chunk.truth, as_stored), describe(chunk.prediction, as_stored), weight


@jitable
def _last_before(table: Table, output: int, row: int) -> int:
    line, end = 0, len(table)
    while end - line > 1:
        middle = (line + end) >> 1
        if (table[middle, OUTPUT], table[middle, ROW]) <= (output, row):
            line = middle
        else:
            end = middle
    return line


@jitable
def _find(table: Table, output: int, row: int) -> int:
    """The line of the piece that holds a value. The piece may begin at an earlier output."""
    line = _last_before(table, output, row)
    first = table[line, OUTPUT]
    return line if first == output else _last_before(table, first, row)


@jitable
def _is_folded(piece: Table) -> bool:
    return len(piece) > RUN_ROWS


@subroutine
def folded_address(piece: Table, part: int, output: int, row: int) -> int:
    """`address_of` for a piece that may have folds."""
    if not _is_folded(piece):
        return address_of(piece, part, output, row)
    address = address_of(piece, part, output % piece[RUN_OUTPUTS], row % piece[RUN_ROWS])
    for fold in range(_FOLDS, len(piece), _FOLD_FIELDS):
        steps = (output if piece[fold + _ACROSS] else row) // piece[fold + _PERIOD]
        stride = piece[fold + (_STRIDE if part == VALUES else _MASK_STRIDE)]
        address += steps % piece[fold + _SIZE] * stride
    return address


@jitable
def run_from(piece: Table, run: int, start: int) -> int:
    """The RUN_ROWS or RUN_OUTPUTS from there that one stride reaches, as far as folds allow."""
    return int(piece[run] - start % piece[run]) if _is_folded(piece) else 2**62


@jitable
def address_of(piece: Table, part: int, output: int, row: int) -> int:
    across = (output - piece[OUTPUT]) * piece[part + OUTPUT_STRIDE]
    down = (row - piece[ROW]) * piece[part + ROW_STRIDE]
    return int(piece[part + ADDRESS] + across + down)


@jitable
def _fill(block: Floats, value: float) -> None:
    for i in range(len(block)):
        block[i] = value


_FETCH = types.int64(TABLE, types.int64, types.int64, CELL)
_fetch = caller(_FETCH)


@kernel(_FETCH, internal=True)
def fetch(table: Table, output: int, row: int, scratch: Floats) -> int:
    """The address of as many rows as fit in `scratch`: where they lie, or in there."""
    line = _find(table, output, row)
    piece = table[line]
    if piece[IN_PLACE] and row + len(scratch) <= piece[END_ROW]:
        return folded_address(piece, VALUES, output, row)
    block = scratch
    while len(block):  # the rows may run from one piece into the next, or round a fold
        piece = table[line]
        rows = min(len(block), piece[END_ROW] - row, run_from(piece, RUN_ROWS, row))
        repeated = not (piece[VALUES + ROW_STRIDE] or piece[MASK + ROW_STRIDE])
        for part in range(VALUES, MASK + 1, MASK - VALUES):
            if piece[part + LOADER]:
                address, stride = folded_address(piece, part, output, row), piece[part + ROW_STRIDE]
                _load(piece[part + LOADER], (address, stride, block[: 1 if repeated else rows]))
        if repeated:
            _fill(block[:rows], block[0])
        block, row = block[rows:], row + rows
        line += row == piece[END_ROW]
    return int(np.int64(scratch.ctypes.data))


@jitable
def fetch_from(fetch: int, table: Table, output: int, row: int, scratch: Floats) -> tuple[Floats]:
    """Call `fetch` by its address. Only in a tuple may a kernel return a new view."""
    if table.size == RUN_ROWS and table[0, IN_PLACE]:  # one plain piece: short runs feel a call
        address = address_of(table[0], VALUES, output, row)
    else:
        address = _fetch(fetch, (table, output, row, scratch))
    return (floats_at(address, len(scratch)),)


@jitable
def is_weighted(tables: Tables) -> bool:
    _, _, weight = tables
    return len(weight) > 0


@jitable
def fetch_rows(
    fetch: int, tables: Tables, output: int, row: int, size: int, scratch: Floats
) -> tuple[Floats, Floats, Floats]:
    """A block of the truth, the prediction and the weight, for which the truth may stand in."""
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
def _read(
    fetch: int, table: Table, first_output: int, starts: Table, place: int, out: Floats
) -> None:
    ahead = 32  # scattered rows each miss the cache; this many misses overlap
    for k in range(len(out)):
        output = first_output + k
        for i in range(len(starts)):
            if len(table) == 1 and i + ahead < len(starts):
                prefetch(folded_address(table[0], VALUES, output, starts[i + ahead]))
            target = out[k, place + i]
            (block,) = fetch_from(fetch, table, output, starts[i], target)
            for row in range(len(block)):
                target[row] = block[row]


def _read_all(parts: list[tuple[Operand, range]], starts: Table, run: int) -> list[Floats]:
    copies = [np.empty((len(outputs), len(starts), run)) for _, outputs in parts]
    tables = [describe(operand) for operand, _ in parts]

    def copy(task: int) -> None:
        place = task * _STARTS_PER_TASK
        some = starts[place : place + _STARTS_PER_TASK]
        for (_, outputs), table, out in zip(parts, tables, copies, strict=True):
            _read.run(fetch.address, table, outputs.start, some, place, out)

    threads.each(copy, -(-len(starts) // _STARTS_PER_TASK))
    return [out.reshape(len(out), -1).T for out in copies]


def read(operand: Operand, outputs: range, starts: Table, run: int = 1) -> Floats:
    """Copy `run` rows from each of `starts`, as an array of (rows, outputs)."""
    return _read_all([(operand, outputs)], starts, run)[0]


def read_span(operand: Operand, rows: range, outputs: range | None = None) -> Floats:
    """`read` rows that follow each other. The default is all outputs."""
    start = np.array([rows.start], np.int64)
    return read(operand, outputs or range(operand.outputs), start, len(rows))


def read_chunk(chunk: Chunk, starts: Table, run: int) -> list[Floats]:
    """`read` each operand, counting rows from the start of the chunk."""
    parts = [(each, chunk.outputs if each.outputs > 1 else range(1)) for each in chunk.operands]
    return _read_all(parts, starts + chunk.span.start, run)
