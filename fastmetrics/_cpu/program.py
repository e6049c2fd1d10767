"""A layout as a table of kernel addresses, and running it on blocks and on cells."""

import math
from collections.abc import Mapping

import numpy as np

from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.gaps import CLEAN, is_same
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK_ROWS, CELL, MERGE, UPDATE, Layout, Statistic

# A program has a line for each statistic.
KERNEL, FIRST_FIELD, END_FIELD, STORE, STORE_WIDTH = range(5)

GIVE_UP = 0  # in place of the address of a `cleaner`

_IN_ORDER = np.empty(0, np.int64)
_clean = caller(CLEAN)
_update = caller(UPDATE)
_merge = caller(MERGE)


class NonFiniteError(Exception):
    """A pass met infinity, or a missing value that it was not told to omit."""


def update_kernels(layout: Layout, weighted: bool) -> list[Kernel]:
    return [statistic.update(weighted) for statistic in layout.fields]


def assemble(
    layout: Layout,
    kernels: list[Kernel],
    stores: Mapping[Statistic, Floats] | None = None,
    thread: int = 0,
) -> Table:
    lines = []
    for (statistic, fields), each in zip(layout.fields.items(), kernels, strict=True):
        store = (0, 0)
        if stores and statistic in stores:
            own = stores[statistic][0 if statistic.shares_store else thread]
            store = (own.ctypes.data, statistic.store_width)
        lines.append((each.address, fields.start, fields.stop, *store))
    return np.array(lines, dtype=np.int64)


def aligned_empty(*shape: int) -> Floats:
    """Aligned so that no vector straddles two cache lines."""
    size = math.prod(shape)
    space = np.empty(size + 8)
    skip = -space.ctypes.data % 64 // 8
    return space[skip : skip + size].reshape(shape)


def new_scratch() -> Floats:
    """A block for each operand."""
    return aligned_empty(3, BLOCK_ROWS)


@jitable
def run_statistic(
    step: Table, y: Floats, p: Floats, w: Floats, cells: Floats, store: Floats, finite: bool
) -> bool:
    cell = cells[step[FIRST_FIELD] : step[END_FIELD]]
    return bool(_update(step[KERNEL], (y, p, w, cell, store, finite)))


@jitable
def run_block(
    program: Table, y: Floats, p: Floats, w: Floats, cells: Floats, output: int, finite: bool
) -> bool:
    """Run each statistic on a block, unless the first one raises an alarm."""
    for line in range(len(program)):
        step = program[line]
        width = step[STORE_WIDTH]
        store = floats_at(step[STORE] + 8 * output * width, width)
        if not run_statistic(step, y, p, w, cells, store, finite or line > 0):
            return False
    return True


@jitable
def update_block(
    program: Table,
    y: Floats,
    p: Floats,
    w: Floats,
    cells: Floats,
    output: int,
    scratch: Floats,
    clean: int,
    expect_gaps: bool,
) -> int:
    """`run_block`, dealing with any alarm. Gives the rows left out; -1 if it cannot be scored.

    To expect gaps saves the loop that would raise the alarm, and never changes the result.
    """
    rows, finite = len(y), False
    while True:  # a loop, so that `run_block` is compiled once
        if (finite or not expect_gaps) and run_block(program, y, p, w, cells, output, finite):
            return rows - len(y)
        kept, finite = -1 if clean == GIVE_UP else _clean(clean, (y, p, w, scratch)), True
        if kept <= 0:
            return kept or rows
        if kept < rows:
            y, p, w = (
                scratch[0, :kept],
                scratch[1, :kept],
                scratch[0 if is_same(w, y) else 2, :kept],
            )


@jitable
def copy_cells(source: Floats, target: Floats) -> None:
    for field in range(len(source)):
        target[field] = source[field]


@kernel(
    types.void(
        TABLE,
        types.Array(types.float64, 3),
        *[types.Array(types.int64, readonly=True)] * 2,
        types.Array(types.float64, 3, readonly=True),
        CELL,
    )
)
def _merge_into(
    program: Table, totals: Floats, places: Integers, picks: Integers, parts: Floats, spare: Floats
) -> None:
    for step in range(len(places)):
        for output in range(parts.shape[1]):
            copy_cells(parts[picks[step] if len(picks) else step, output], spare)
            cells = totals[places[step], output]
            for line in range(len(program)):
                first, end = program[line, FIRST_FIELD], program[line, END_FIELD]
                _merge(program[line, KERNEL], (cells[first:end], spare[first:end]))


def merge_into(
    layout: Layout, totals: Floats, places: Integers, parts: Floats, picks: Integers = _IN_ORDER
) -> None:
    """Merge parts, in order or as picked, into their places. Both are (groups, outputs, fields)."""
    program = assemble(layout, [statistic.merge() for statistic in layout.fields])
    _merge_into.run(program, totals, places, picks, parts, np.empty(layout.width))


def merged(layout: Layout, first: Floats, second: Floats) -> Floats:
    """Each group of the first with the same group of the second, as a new array."""
    total = np.array(first, order="C")
    merge_into(layout, total, np.arange(len(total), dtype=np.int64), np.ascontiguousarray(second))
    return total


def pool(layout: Layout, parts: Floats) -> Floats:
    """Merge parts, shaped (parts, outputs, fields), into one."""
    if len(parts) == 1:
        return parts
    total = parts[:1].copy()
    merge_into(layout, total, np.zeros(len(parts) - 1, dtype=np.int64), parts[1:])
    return total
