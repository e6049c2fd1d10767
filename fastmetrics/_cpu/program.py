"""Running a layout's statistics on one block of rows, and merging their cells.

A *program* is a table with a line for each statistic: the address of its kernel, and where its
fields and its store are. Kernels call each other through it, so they compile per statistic.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.gaps import CLEAN, cleaned_rows
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller, floats_at
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import CELL, MERGE, UPDATE, Layout, Statistic

# The fields of a program's line for one statistic.
KERNEL, FIRST_FIELD, END_FIELD, STORE, STORE_WIDTH = range(5)

NO_CLEANER = 0  # in place of the address of a `cleaner`: give up on a block that raises an alarm

_MERGED_OUTPUTS, _MERGED_CELLS = 64, 4096  # the fewest that a task merges

_IN_ORDER = np.empty(0, np.int64)
_call_clean = caller(CLEAN)
_call_update = caller(UPDATE)
_call_merge = caller(MERGE)


class NonFiniteError(Exception):
    """A pass met infinity, or a missing value that it was not told to omit."""


def update_kernels(layout: Layout, weighted: bool) -> list[Kernel]:
    """Return the kernel that adds a block of float64 rows, for each statistic of a layout."""
    return [statistic.update(weighted) for statistic in layout.fields]


def fused_kernels(layout: Layout, omit_missing: bool) -> list[Kernel | None]:
    """Return the kernels that add unweighted float64 rows, with one for a pair that shares a loop.

    The second statistic of such a pair has None.
    """
    kernels: list[Kernel | None] = [*update_kernels(layout, weighted=False)]
    omits = omit_missing and len(kernels) == 2
    for line, (statistic, following) in enumerate(itertools.pairwise(layout.fields)):
        if kernels[line] and (fused := statistic.update_with(following, omits)):
            kernels[line : line + 2] = fused, None
    return kernels


def assemble(
    layout: Layout,
    kernels: Sequence[Kernel | None],
    stores: Mapping[Statistic, Floats] | None = None,
    thread: int = 0,
) -> Table:
    """Build the table through which compiled code calls a kernel for each statistic of a layout.

    A statistic that has a store for each thread gets that of `thread`. One that has no kernel gets
    no line, and its fields go to the kernel before.
    """
    lines: list[list[int]] = []
    for (statistic, fields), statistic_kernel in zip(layout.fields.items(), kernels, strict=True):
        if statistic_kernel is None:
            lines[-1][END_FIELD] = fields.stop
            continue
        store = (0, 0)
        if stores and statistic in stores:
            array = stores[statistic][0 if statistic.shares_store else thread]
            store = (array.ctypes.data, statistic.store_width)
        lines.append([statistic_kernel.address, fields.start, fields.stop, *store])
    return np.array(lines, dtype=np.int64)


def aligned_empty(*shape: int) -> Floats:
    """Return an empty float64 array, aligned so that no vector straddles two cache lines."""
    size = math.prod(shape)
    space = np.empty(size + 8)
    skip = -space.ctypes.data % 64 // 8
    return space[skip : skip + size].reshape(shape)


@jitable
def run_statistic(
    step: Table, y: Floats, p: Floats, w: Floats, cells: Floats, store: Floats, finite: bool
) -> bool:
    """Add a block to the statistic on one line of a program. Return False if it is not finite."""
    cell = cells[step[FIRST_FIELD] : step[END_FIELD]]
    return bool(_call_update(step[KERNEL], (y, p, w, cell, store, finite)))


@jitable
def _run_block(
    program: Table, y: Floats, p: Floats, w: Floats, cells: Floats, output: int, finite: bool
) -> bool:
    """Add a block to each statistic of a program. Return False if the first finds it not finite."""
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
    """Add a block to each statistic of a program, omitting rows with a missing value if allowed.

    Return the number of rows omitted, or -1 if the block cannot be scored. `clean` is the address
    of the kernel that removes such rows, or NO_CLEANER. `expect_gaps` runs it first, which saves
    the loop that would raise the alarm and never changes the result.
    """
    rows, finite = len(y), False
    while True:  # a loop, so that `run_block` is compiled once
        if (finite or not expect_gaps) and _run_block(program, y, p, w, cells, output, finite):
            return rows - len(y)
        complete, finite = (
            -1 if clean == NO_CLEANER else _call_clean(clean, (y, p, w, scratch)),
            True,
        )
        if complete <= 0:
            return complete or rows
        if complete < rows:
            y, p, w = cleaned_rows(y, w, scratch, complete)


@jitable
def copy_floats(source: Floats, target: Floats) -> None:
    """Copy one vector of floats to the start of another, inside a kernel."""
    for field in range(len(source)):
        target[field] = source[field]


@kernel(
    types.void(
        TABLE,
        types.Array(types.float64, 3),
        *[types.Array(types.int64, readonly=True)] * 2,
        types.Array(types.float64, 3, readonly=True),
        types.UniTuple(types.int64, 2),
        CELL,
    )
)
def _merge_into(
    program: Table,
    totals: Floats,
    places: Integers,
    picks: Integers,
    parts: Floats,
    outputs: tuple[int, int],
    scratch: Floats,
) -> None:
    """Merge each part's cells for a range of outputs into its place in `totals`.

    A merge kernel may overwrite its second argument, so that is a copy in `scratch`.
    """
    for step in range(len(places)):
        for output in range(outputs[0], outputs[1]):
            copy_floats(parts[picks[step] if len(picks) else step, output], scratch)
            cells = totals[places[step], output]
            for line in range(len(program)):
                first, end = program[line, FIRST_FIELD], program[line, END_FIELD]
                _call_merge(program[line, KERNEL], (cells[first:end], scratch[first:end]))


def merge_into(
    layout: Layout, totals: Floats, places: Integers, parts: Floats, picks: Integers = _IN_ORDER
) -> None:
    """Merge the cells `parts[picks[i]]` into `totals[places[i]]`, for each i in order.

    Both arrays are shaped (groups, outputs, fields). Without `picks`, part i is used.
    """
    program = assemble(layout, [statistic.merge() for statistic in layout.fields])
    outputs = parts.shape[1]
    tasks = min(outputs // _MERGED_OUTPUTS, outputs * len(places) // _MERGED_CELLS) or 1
    cuts = threads.even_slices(outputs, tasks)

    def merge_outputs(task: int) -> None:
        span = cuts[task].start, cuts[task].stop
        _merge_into.run(program, totals, places, picks, parts, span, np.empty(layout.width))

    threads.run_tasks(merge_outputs, tasks)


def merge_pairwise(layout: Layout, first: Floats, second: Floats) -> Floats:
    """Return new cells in which each group of `first` is merged with the same group of `second`."""
    total = np.array(first, order="C")
    merge_into(layout, total, np.arange(len(total), dtype=np.int64), np.ascontiguousarray(second))
    return total


def pool(layout: Layout, parts: Floats) -> Floats:
    """Merge cells shaped (parts, outputs, fields), in order, into cells of (1, outputs, fields)."""
    if len(parts) == 1:
        return parts
    total = parts[:1].copy()
    merge_into(layout, total, np.zeros(len(parts) - 1, dtype=np.int64), parts[1:])
    return total
