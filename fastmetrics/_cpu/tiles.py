"""What each thread of a pass runs: it takes tiles, and walks them block by block."""

from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_from
from fastmetrics._cpu.program import FIRST_FIELD, copy_cells, update_block
from fastmetrics._cpu.row_major import update_sheet
from fastmetrics._cpu.transposed import fetch_strip
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import fetch_add, stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX, MATRIX, SHEET_OUTPUTS

_SPARSE = 8  # a strip is not worth transposing for fewer than one of so many outputs

# What the threads of a pass share.
NEXT_TILE, INVALID = range(2)


class Job(NamedTuple):
    """A kernel gets it as a plain tuple, and the numbers below index that."""

    fetch: int
    clean: int
    turn_y: int  # the addresses of transposers
    turn_p: int
    first_row: int
    end_row: int
    first_output: int
    segment_rows: int
    block_rows: int
    one_weight: int  # whether all outputs have the same weights
    one_count: int  # whether the last statistic is a `Count` that is the same for all outputs


_at = Job._fields.index
_FETCH, _CLEAN, _TURN_Y, _TURN_P = _at("fetch"), _at("clean"), _at("turn_y"), _at("turn_p")
_FIRST_ROW, _END_ROW, _FIRST_OUTPUT = _at("first_row"), _at("end_row"), _at("first_output")
_SEGMENT_ROWS, _BLOCK_ROWS = _at("segment_rows"), _at("block_rows")
_ONE_WEIGHT, _ONE_COUNT = _at("one_weight"), _at("one_count")


@jitable
def _count(flags: Any) -> int:
    total = 0
    for i in range(len(flags)):
        total += flags[i]
    return total


@jitable
def _update_each(
    program: Table,
    tables: Tables,
    job: tuple[int, ...],
    place: tuple[int, int],
    weights: Floats,
    cells: Floats,
    left: Any,
    room: tuple[Floats, Floats],
    gaps: int,
) -> int:
    """A block of each output that is `left`. Gives what `update_block` did for the last."""
    fetch, clean, turn_y, turn_p = job[_FETCH], job[_CLEAN], job[_TURN_Y], job[_TURN_P]
    (first, row), (scratch, strips) = place, room
    truth, prediction, weight = tables
    output, width, size = job[_FIRST_OUTPUT] + first, len(cells), len(weights)
    dense = _SPARSE * _count(left) > width
    has_y = dense and fetch_strip(turn_y, truth, output, row, size, strips[0][:width])
    has_p = dense and fetch_strip(turn_p, prediction, output, row, size, strips[1][:width])
    for k in range(width):
        if left[k] and gaps >= 0:
            y = strips[0, k, :size] if has_y else scratch[0, :size]
            p = strips[1, k, :size] if has_p else scratch[1, :size]
            if not has_y:
                (y,) = fetch_from(fetch, truth, output + k, row, y)
            if not has_p:
                (p,) = fetch_from(fetch, prediction, output + k, row, p)
            w = weights if job[_ONE_WEIGHT] else y
            if len(weight) and not job[_ONE_WEIGHT]:
                (w,) = fetch_from(fetch, weight, output + k, row, weights)
            steps = program[: len(program) - (job[_ONE_COUNT] if k else 0)]
            gaps = update_block(steps, y, p, w, cells[k], first + k, scratch, clean, gaps > 0)
    return gaps


@kernel(
    types.boolean(
        *[TABLE] * 2,
        TABLES,
        types.UniTuple(types.int64, len(Job._fields)),
        types.int64,
        MATRIX,
        types.Array(types.float64, 3),
        INDEX,
        *[MATRIX] * 2,
        types.Array(types.float64, 3),
    )
)
def reduce_tiles(
    program: Table,
    across: Table,
    tables: Tables,
    job: tuple[int, ...],
    count: int,
    identity: Floats,
    partials: Floats,
    shared: Table,
    scratch: Floats,
    spare_cells: Floats,
    strips: Floats,
) -> bool:
    """Take a count of tiles, and say whether more may be left.

    A narrow tile is summed in the thread's `spare_cells`: neighbours in `partials` share cache
    lines, and writing there for each block halved the speed.
    """
    truth, prediction, weight = tables
    segments, outputs, width, gaps = len(partials), partials.shape[1], len(spare_cells), 0
    left, weights = stack_array(SHEET_OUTPUTS, np.uint8), stack_array(BLOCK_ROWS, np.float64)
    together, room = strips.shape[1] or width, (scratch, strips)
    taken = fetch_add(np.int64(shared.ctypes.data) + 8 * NEXT_TILE, count)
    for tile in range(taken, taken + count):
        first, segment = tile // segments * width, tile % segments
        if first >= outputs or shared[INVALID]:
            return False
        target = partials[segment, first : first + width]
        cells = target if len(across) else spare_cells[: len(target)]
        for k in range(len(cells)):
            copy_cells(identity[min(first + k, len(identity) - 1)], cells[k])

        start = job[_FIRST_ROW] + segment * job[_SEGMENT_ROWS]
        for row in range(start, min(start + job[_SEGMENT_ROWS], job[_END_ROW]), BLOCK_ROWS):
            w = weights[: job[_END_ROW] - row]
            if job[_ONE_WEIGHT]:
                (w,) = fetch_from(job[_FETCH], weight, 0, row, w)
            left[: len(cells)] = 1
            if len(across):
                output = job[_FIRST_OUTPUT] + first
                update_sheet(across, truth[0], prediction[0], w, output, row, cells, left)
            for k in range(0, len(cells), together):
                some, flags = cells[k : k + together], left[k : min(k + together, len(cells))]
                for at in range(0, len(w), job[_BLOCK_ROWS]):
                    place, own = (first + k, row + at), w[at : at + job[_BLOCK_ROWS]]
                    gaps = _update_each(program, tables, job, place, own, some, flags, room, gaps)
                    if gaps < 0:
                        shared[INVALID] = 1
                        return False

        counts = program[-1, FIRST_FIELD]
        for k in range(1, len(cells) if job[_ONE_COUNT] else 0):
            copy_cells(cells[0, counts:], cells[k, counts:])
        for k in range(0 if len(across) else len(cells)):
            copy_cells(cells[k], target[k])
    return True
