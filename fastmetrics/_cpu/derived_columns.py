"""Computing the derived columns of a chunk's uncertain prediction, from one read of its members.

A block holds some rows of each member, so every loop runs across rows in vector lanes.

A row that lacks a value is NaN in every column. One with infinity, or that overflows, is infinite.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, Table, fetch_from
from fastmetrics._cpu.program import aligned_empty, copy_floats
from fastmetrics._cpu.row_major import fetch_transposed, transposer_of
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import (
    LINE,
    accumulate_product,
    caller,
    floats_at,
    order_lines,
    prefetch,
    stack_array,
    table_at,
)
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.columns import DERIVE, MOST_ROWS, Column
from fastmetrics._statistics.statistic import INDEX, MATRIX
from fastmetrics._views.chunk import Chunk

_LANES = 4 * LINE  # rows that are sorted together
_BLOCK_VALUES = 2**13
_FEWEST_VALUES, _MOST_VALUES = 2**18, 2**20  # in a task

# The fields of a column's line in the program, and of the line for one array of members.
_KERNEL, _SETTINGS, _SETTINGS_SIZE, _SORTS = range(4)
_TABLE, _LINES, _FIELDS, _TRANSPOSER = range(4)
_MISSING, _INFINITE, _CROSSED = 1, 2, 4
_call_derive = caller(DERIVE)


class DerivedColumns(NamedTuple):
    """The values of each derived column for a chunk, and how often its quantiles cross."""

    columns: dict[Column, Floats]  # each shaped (rows, outputs)
    crossed: int  # the pairs in which a quantile is below that of a lower level


@jitable
def _fetch_members(
    fetch: int,
    parts: Table,
    position: tuple[int, int, int],
    places: Table,
    scratch: Floats,
    members: Integers,
) -> None:
    """Fetch a block of rows of every member as float64, and write their addresses to `members`.

    `position` is the output, the first row and the number of rows. `places` gives each member's
    index in `members`. Rows that need converting are copied to `scratch`.
    """
    (output, row, size), width = position, len(scratch) // len(parts)
    for number in range(len(parts)):
        part, part_scratch = parts[number], scratch[number * width : (number + 1) * width]
        table = table_at(part[_TABLE], part[_LINES], part[_FIELDS])
        transposed = fetch_transposed(
            part[_TRANSPOSER], table, output * width, row, size, part_scratch
        )
        for k in range(width):
            block = part_scratch[k, :size]
            if not transposed:
                (block,) = fetch_from(fetch, table, output * width + k, row, block)
            members[places[number * width + k]] = np.int64(block.ctypes.data)
            # To spread the wait, this prefetches half of the next block, and a column the rest.
            for line in range(MOST_ROWS, MOST_ROWS * 3 // 2, LINE):
                prefetch(np.int64(block.ctypes.data) + 8 * line)


@jitable
def _copy_to_scratch(members: Integers, scratch: Floats, size: int) -> None:
    """Copy to scratch any member's block that is in the caller's memory, so it can be changed."""
    for k in range(len(members)):
        address = np.int64(scratch[k].ctypes.data)
        if members[k] != address:
            copy_floats(floats_at(members[k], size), scratch[k])
            members[k] = address


@jitable
def _is_finite(block: Floats) -> bool:
    """Return whether a block has no NaN or infinity."""
    alarm = 0.0
    for i in range(len(block)):
        alarm = accumulate_product(alarm, block[i], 0.0)
    return alarm == 0


@jitable
def _is_clean(y: Floats, members: Integers, ordered: bool) -> bool:
    """Return whether a block's truth and members are all finite and, if `ordered`, never cross."""
    finite, rises = _is_finite(y), 0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        # Ordered values between two finite ends are finite too.
        if not (ordered and 0 < k < len(members) - 1):
            finite &= _is_finite(member)
        before = floats_at(members[max(k - 1, 0)], len(y))
        for i in range(len(y) if ordered and k else 0):
            rises += before[i] <= member[i]
    return finite and (not ordered or rises == len(y) * (len(members) - 1))


@jitable
def _mark_bad_rows(
    y: Floats, members: Integers, ordered: bool, omit: bool, counts: Floats, marks: Floats
) -> int:
    """Mark the rows of a block that cannot be scored, and return how many have crossed quantiles.

    `marks` gets the value that all of a row's columns must take, NaN or infinity, or 0 for a good
    row. An ensemble's missing members are replaced by infinity, and taken off `counts`.
    """
    flags, crossed = stack_array(MOST_ROWS, np.int64), 0
    flags[: len(y)] = 0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        before = floats_at(members[max(k - 1, 0)], len(y))
        for i in range(len(y)):
            value = member[i]
            problems = _MISSING * (value != value) | _INFINITE * (abs(value) == np.inf)
            flags[i] |= problems | _CROSSED * (value < before[i])
        for i in range(0 if ordered else len(y)):
            absent = member[i] != member[i]
            counts[i] -= absent
            member[i] = np.inf if absent else member[i]
    for i in range(len(y)):
        lacking = counts[i] == 0 if omit and not ordered else flags[i] & _MISSING != 0
        lacking |= y[i] != y[i]
        marks[i] = np.inf if flags[i] & _INFINITE else np.nan if lacking else 0.0
        crossed += ordered & (flags[i] == _CROSSED) & (not lacking)
    return crossed


@jitable
def _sort_members(scratch: Floats, size: int) -> None:
    """Sort the members of each row in place, in a block shaped (members, rows).

    Batcher's merge exchange (Knuth, 5.2.2 M) makes the same M log² M / 4 comparisons whatever the
    values, so each vector lane sorts a row of its own, with no branch.
    """
    count, stride, top = len(scratch), 8 * scratch.shape[1], 1
    while 2 * top < count:
        top *= 2
    for lane in range(0, size, _LANES):
        start, bit = np.int64(scratch.ctypes.data) + 8 * lane, top
        while bit:
            merged, wanted, distance = top, 0, bit
            while distance:
                k = wanted
                while k + distance < count:
                    for line in range(0, 8 * _LANES, 8 * LINE):
                        at = start + k * stride + line
                        order_lines(at, at + distance * stride)
                    k = ((k | bit) + 1) & ~bit | wanted  # the next whose bit is as wanted
                merged, wanted, distance = merged >> 1, bit, merged - bit
            bit >>= 1


@kernel(
    types.int64(
        *[TABLE] * 3,
        INDEX,
        types.UniTuple(types.int64, 5),
        types.UniTuple(types.int64, 4),
        types.Array(types.float64, 3),
        MATRIX,
        INDEX,
    ),
)
def _derive_tile(
    program: Table,
    truth: Table,
    parts: Table,
    places: Table,
    context: tuple[int, ...],
    tile: tuple[int, ...],
    columns: Floats,
    scratch: Floats,
    members: Integers,
) -> int:
    """Compute the derived columns of some rows and outputs; count those whose quantiles cross."""
    fetch, first_row, first_output, ordered, omit = context
    (start, end, start_output, end_output), block_rows, crossed = tile, scratch.shape[1] - LINE, 0
    y_scratch, counts = stack_array(MOST_ROWS, np.float64), stack_array(MOST_ROWS, np.float64)
    marks = stack_array(MOST_ROWS, np.float64)
    for row in range(start, end, block_rows):
        size = min(block_rows, end - row)
        for output in range(start_output, end_output):
            position = first_output + output, first_row + row, size
            (y,) = fetch_from(fetch, truth, position[0], position[1], y_scratch[:size])
            _fetch_members(fetch, parts, position, places, scratch, members)
            if not ordered:
                _copy_to_scratch(members, scratch, size)
            for i in range(MOST_ROWS):
                counts[i], marks[i] = len(members), 0.0
            if not _is_clean(y, members, ordered != 0):
                crossed += _mark_bad_rows(y, members, ordered != 0, omit != 0, counts, marks)

            for number in range(len(program)):
                line, out = program[number], columns[number, output, row : row + size]
                if line[_SORTS]:
                    _sort_members(scratch, size)
                settings = floats_at(line[_SETTINGS], line[_SETTINGS_SIZE])
                _call_derive(line[_KERNEL], (y, members, counts[:size], settings, out))
                for i in range(size):
                    value = out[i] if abs(out[i]) < np.inf else np.inf
                    out[i] = value if marks[i] == 0 else marks[i]
    return crossed


def compute_columns(chunk: Chunk, wanted: Sequence[Column]) -> DerivedColumns:
    """Compute the wanted columns, such as the mean, from a chunk's quantiles or ensemble."""
    members = chunk.prediction.members
    assert members
    # Sorting comes last, so that no column's rounding depends on which others are wanted.
    wanted = sorted(wanted, key=lambda column: column.sorts)
    settings = [np.array(column.settings(members.form), float) for column in wanted]
    first_sorted = next((column for column in wanted if column.sorts), None)
    lines = [
        (column.derive().address, numbers.ctypes.data, len(numbers), column is first_sorted)
        for column, numbers in zip(wanted, settings, strict=True)
    ]
    tables = [blocks.describe(part) for part in members.parts]
    parts = [
        (table.ctypes.data, *table.shape, transposer_of(part))
        for table, part in zip(tables, members.parts, strict=True)
    ]
    count, outputs, ordered = len(members.places), len(chunk.outputs), bool(members.form.levels)
    arguments = (
        np.array(lines, np.int64),
        blocks.describe(chunk.truth),
        np.array(parts, np.int64),
        np.array(members.places, np.int64),
        (blocks.fetch.address, chunk.span.start, chunk.outputs.start, ordered, chunk.omit_missing),
    )

    block_rows = min(max(_BLOCK_VALUES // count // _LANES, 1) * _LANES, MOST_ROWS)
    block_values = count * min(block_rows, max(chunk.rows, _LANES))  # idle lanes cost as much
    blocks_per_task = threads.task_size(
        outputs * -(-chunk.rows // block_rows),
        *(max(values // block_values, 1) for values in (_FEWEST_VALUES, _MOST_VALUES)),
    )
    across = range(0, outputs, blocks_per_task)
    down = range(0, chunk.rows, max(blocks_per_task // outputs, 1) * block_rows)
    columns, crossed = np.empty((len(wanted), outputs, chunk.rows)), []

    def work(task: int) -> None:
        row, output = down[task // len(across)], across[task % len(across)]
        tile = row, min(row + down.step, chunk.rows), output, min(output + across.step, outputs)
        # At a power of two apart, the members would share a few cache sets.
        scratch, addresses = aligned_empty(count, block_rows + LINE), np.empty(count, np.int64)
        crossed.append(_derive_tile.run(*arguments, tile, columns, scratch, addresses))

    threads.run_tasks(work, len(down) * len(across))
    return DerivedColumns(dict(zip(wanted, columns.transpose(0, 2, 1), strict=True)), sum(crossed))


def members_of(chunk: Chunk) -> Floats:
    """Copy a chunk's quantiles or ensemble as (rows, outputs, members), in the caller's order."""
    members = chunk.prediction.members
    assert members
    width = members.width
    outputs = range(chunk.outputs.start * width, chunk.outputs.stop * width)
    copies = (blocks.read_span(part, chunk.span, outputs) for part in members.parts)
    return np.concatenate([copy.reshape(chunk.rows, -1, width) for copy in copies], axis=2)
