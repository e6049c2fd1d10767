"""A layout as a table of kernel addresses, and running it on blocks and on cells."""

from collections.abc import Mapping

import numpy as np

from fastmetrics._backends.cpu.blocks import TABLE, Table
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at
from fastmetrics._jit.kernel import Kernel, jitable, kernel, variants
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import (
    ABSORB,
    BLOCK,
    BLOCK_ROWS,
    CELL,
    MATRIX,
    MERGE,
    Layout,
    Statistic,
)

# A program has a line for each statistic.
KERNEL, FIRST_FIELD, END_FIELD, STORE, STORE_WIDTH = range(5)

# clean(y, p, w, scratch) deals with a block that has raised an alarm. It packs the rows to
# be scored into scratch and counts them, or gives -1.
_CLEAN = types.int64(BLOCK, BLOCK, BLOCK, MATRIX)
GIVE_UP = 0  # in place of the address of such a kernel

_IN_ORDER = np.empty(0, np.int64)
_clean = caller(_CLEAN)
_absorb = caller(ABSORB)
_merge = caller(MERGE)


class NonFiniteError(Exception):
    """A pass met infinity, or a missing value that it was not told to omit."""


def absorb_kernels(layout: Layout, weighted: bool) -> list[Kernel]:
    return [statistic.absorb(weighted) for statistic in layout.fields]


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


def new_scratch() -> Floats:
    """A block for each operand, aligned so that no vector straddles two cache lines."""
    space = np.empty(3 * BLOCK_ROWS + 8)
    skip = -space.ctypes.data % 64 // 8
    return space[skip : skip + 3 * BLOCK_ROWS].reshape(3, BLOCK_ROWS)


@jitable
def run_block(
    program: Table, y: Floats, p: Floats, w: Floats, cells: Floats, output: int, finite: bool
) -> bool:
    """Run each statistic on a block, unless the first one raises an alarm."""
    for line in range(len(program)):
        step = program[line]
        width = step[STORE_WIDTH]
        store = floats_at(step[STORE] + 8 * output * width, width)
        cell = cells[step[FIRST_FIELD] : step[END_FIELD]]
        if not _absorb(step[KERNEL], (y, p, w, cell, store, finite or line > 0)):
            return False
    return True


@variants(False, True)
def cleaner(omit_missing: bool) -> Kernel:
    @kernel(_CLEAN, internal=True)
    def clean(y: Floats, p: Floats, w: Floats, scratch: Floats) -> int:
        kept, infinite = np.uint64(0), False
        for i in range(len(y)):
            a, b, c = y[i], p[i], w[i]
            scratch[0, kept], scratch[1, kept], scratch[2, kept] = a, b, c
            infinite |= (abs(a) == np.inf) | (abs(b) == np.inf) | (abs(c) == np.inf)
            kept += np.uint64((a == a) & (b == b) & (c == c))
        rows = int(np.int64(kept))
        return -1 if infinite or (rows < len(y) and not omit_missing) else rows

    return clean


@jitable
def absorb_block(
    program: Table,
    y: Floats,
    p: Floats,
    w: Floats,
    cells: Floats,
    output: int,
    scratch: Floats,
    clean: int,
) -> bool:
    """`run_block`, dealing with any alarm. False means that the block cannot be scored."""
    if run_block(program, y, p, w, cells, output, False):
        return True
    kept = -1 if clean == GIVE_UP else _clean(clean, (y, p, w, scratch))
    if kept < 0:
        return False
    y, p, w = scratch[0, :kept], scratch[1, :kept], scratch[2, :kept]
    return kept == 0 or run_block(program, y, p, w, cells, output, True)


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
    """Merge the parts in order, or as picked, into their places. Both are (groups, outputs, fields)."""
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
