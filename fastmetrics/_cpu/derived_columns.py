"""A chunk's uncertain prediction as plain columns, from one read of its members.

A block holds some rows of each member, so every loop runs across rows in vector lanes. That goes
for sorting too: Batcher's merge exchange (Knuth, 5.2.2 M) makes the same M log² M / 4 comparisons
whatever the values, so each lane sorts a row of its own, with no branch.

A row that lacks a value is NaN in every column. One with infinity, or that overflows, is infinite.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLE, Table, fetch_from
from fastmetrics._cpu.program import aligned_empty, copy_cells
from fastmetrics._cpu.transposed import fetch_strip, transposer_of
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
_TASK_VALUES = 2**19

_KERNEL, _SETTINGS, _SETTINGS_SIZE, _SORTS = range(4)  # a column's line
_TABLE, _LINES, _FIELDS, _TRANSPOSER = range(4)  # a part's line
_MISSING, _INFINITE, _CROSSED = 1, 2, 4
_derive = caller(DERIVE)


class Digest(NamedTuple):
    columns: dict[Column, Floats]  # each of (rows, outputs)
    crossed: int  # the pairs in which a quantile is below that of a lower level


@jitable
def _gather(
    fetch: int, parts: Table, at: tuple[int, int, int], places: Table, room: Floats, found: Integers
) -> None:
    """Put each member's address at its place in `found`. Its rows lie there, or in `room`."""
    (output, row, size), width = at, len(room) // len(parts)
    for number in range(len(parts)):
        part, own = parts[number], room[number * width : (number + 1) * width]
        table = table_at(part[_TABLE], part[_LINES], part[_FIELDS])
        turned = fetch_strip(part[_TRANSPOSER], table, output * width, row, size, own)
        for k in range(width):
            block = own[k, :size]
            if not turned:
                (block,) = fetch_from(fetch, table, output * width + k, row, block)
            found[places[number * width + k]] = np.int64(block.ctypes.data)
            # Half of the next block is asked for here and the rest by a column, to spread the wait.
            for line in range(MOST_ROWS, MOST_ROWS * 3 // 2, LINE):
                prefetch(np.int64(block.ctypes.data) + 8 * line)


@jitable
def _bring_in(members: Integers, room: Floats, size: int) -> None:
    """The caller's memory must not be written to."""
    for k in range(len(members)):
        own = np.int64(room[k].ctypes.data)
        if members[k] != own:
            copy_cells(floats_at(members[k], size), room[k])
            members[k] = own


@jitable
def _is_finite(block: Floats) -> bool:
    alarm = 0.0
    for i in range(len(block)):
        alarm = accumulate_product(alarm, block[i], 0.0)
    return alarm == 0


@jitable
def _are_plain(y: Floats, members: Integers, ordered: bool) -> bool:
    """Whether all is finite, and nothing crosses that should be `ordered`."""
    plain, rises = _is_finite(y), 0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        if not (ordered and 0 < k < len(members) - 1):  # in order, the ends tell
            plain &= _is_finite(member)
        before = floats_at(members[max(k - 1, 0)], len(y))
        for i in range(len(y) if ordered and k else 0):
            rises += before[i] <= member[i]
    return plain and (not ordered or rises == len(y) * (len(members) - 1))


@jitable
def _flag(
    y: Floats, members: Integers, ordered: bool, omit: bool, counts: Floats, marks: Floats
) -> int:
    """Mark rows with what their columns must be, and count those that cross."""
    flags, crossed = stack_array(MOST_ROWS, np.int64), 0
    flags[: len(y)] = 0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        before = floats_at(members[max(k - 1, 0)], len(y))
        for i in range(len(y)):
            value = member[i]
            odd = _MISSING * (value != value) | _INFINITE * (abs(value) == np.inf)
            flags[i] |= odd | _CROSSED * (value < before[i])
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
def _sort(room: Floats, size: int) -> None:
    count, stride, top = len(room), 8 * room.shape[1], 1
    while 2 * top < count:
        top *= 2
    for lane in range(0, size, _LANES):
        start, bit = np.int64(room.ctypes.data) + 8 * lane, top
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
def _digest(
    program: Table,
    truth: Table,
    parts: Table,
    places: Table,
    job: tuple[int, ...],
    tile: tuple[int, ...],
    columns: Floats,
    room: Floats,
    members: Integers,
) -> int:
    fetch, first_row, first_output, ordered, omit = job
    (start, end, first, last), block_rows, crossed = tile, room.shape[1] - LINE, 0
    spare, counts = stack_array(MOST_ROWS, np.float64), stack_array(MOST_ROWS, np.float64)
    marks = stack_array(MOST_ROWS, np.float64)
    for row in range(start, end, block_rows):
        size = min(block_rows, end - row)
        for output in range(first, last):
            at = first_output + output, first_row + row, size
            (y,) = fetch_from(fetch, truth, at[0], at[1], spare[:size])
            _gather(fetch, parts, at, places, room, members)
            if not ordered:
                _bring_in(members, room, size)
            for i in range(MOST_ROWS):
                counts[i], marks[i] = len(members), 0.0
            if not _are_plain(y, members, ordered != 0):
                crossed += _flag(y, members, ordered != 0, omit != 0, counts, marks)

            for number in range(len(program)):
                line, out = program[number], columns[number, output, row : row + size]
                if line[_SORTS]:
                    _sort(room, size)
                settings = floats_at(line[_SETTINGS], line[_SETTINGS_SIZE])
                _derive(line[_KERNEL], (y, members, counts[:size], settings, out))
                for i in range(size):
                    value = out[i] if abs(out[i]) < np.inf else np.inf
                    out[i] = value if marks[i] == 0 else marks[i]
    return crossed


def digest(chunk: Chunk, wanted: Sequence[Column]) -> Digest:
    members = chunk.prediction.members
    assert members
    # Sorting comes last, so that no column's rounding depends on which others are wanted.
    wanted = sorted(wanted, key=lambda column: column.sorts)
    settings = [np.array(column.settings(members.form), float) for column in wanted]
    sorting = next((column for column in wanted if column.sorts), None)
    program = [
        (column.derive().address, own.ctypes.data, len(own), column is sorting)
        for column, own in zip(wanted, settings, strict=True)
    ]
    tables = [blocks.describe(part) for part in members.parts]
    parts = [
        (table.ctypes.data, *table.shape, transposer_of(part))
        for table, part in zip(tables, members.parts, strict=True)
    ]
    count, outputs = len(members.places), len(chunk.outputs)
    lines = (np.array(each, np.int64) for each in (program, parts, members.places))
    program_table, parts_table, places = lines
    source = program_table, blocks.describe(chunk.truth), parts_table, places
    how = bool(members.form.levels), chunk.omit_missing
    job = blocks.fetch.address, chunk.span.start, chunk.outputs.start, *how

    block_rows = min(max(_BLOCK_VALUES // count // _LANES, 1) * _LANES, MOST_ROWS)
    blocks_per_task = max(_TASK_VALUES // (count * min(block_rows, chunk.rows)), 1)
    across = range(0, outputs, blocks_per_task)
    down = range(0, chunk.rows, max(blocks_per_task // outputs, 1) * block_rows)
    columns, crossed = np.empty((len(wanted), outputs, chunk.rows)), []

    def work(task: int) -> None:
        row, output = down[task // len(across)], across[task % len(across)]
        tile = row, min(row + down.step, chunk.rows), output, min(output + across.step, outputs)
        # At a power of two apart, the members would share a few cache sets.
        room = aligned_empty(count, block_rows + LINE), np.empty(count, np.int64)
        crossed.append(_digest.run(*source, job, tile, columns, *room))

    threads.each(work, len(down) * len(across))
    return Digest(dict(zip(wanted, columns.transpose(0, 2, 1), strict=True)), sum(crossed))


def members_of(chunk: Chunk) -> Floats:
    """A copy, of (rows, outputs, members), in the order in which they were given."""
    members = chunk.prediction.members
    assert members
    width = members.width
    own = range(chunk.outputs.start * width, chunk.outputs.stop * width)
    copies = (blocks.read_span(part, chunk.span, own) for part in members.parts)
    return np.concatenate([each.reshape(chunk.rows, -1, width) for each in copies], axis=2)
