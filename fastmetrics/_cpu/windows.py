"""Merging the groups in each rolling window, in time that does not follow the window's length.

Nothing is subtracted, so a huge value leaves no trace in the windows that come after it. Each
window is cut in two at a *pivot*, which it shares with its neighbours. The part before the pivot is
one of the suffixes that were merged when the pivot was set, and the part after it is a prefix that
grows. That takes about three merges for each group.
"""

from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.program import END_FIELD, FIRST_FIELD, KERNEL, assemble, copy_floats
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import caller
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import CELL, INDEX, MATRIX, MERGE, Layout

_CELLS_PER_TASK = 2**11
_call_merge = caller(MERGE)


class Windows(NamedTuple):
    """The groups in each group's window: that of group `order[i]` is `order[starts[i]:ends[i]]`.

    A *position* is an index into `order`. Every window holds its own group, and `ends` never falls.
    """

    order: Integers
    starts: Integers
    ends: Integers

    def total(self, counts: Integers) -> Integers:
        """Add up a whole number for each group over each group's window."""
        before, totals = np.append(0, counts[self.order].cumsum()), np.empty(len(counts), np.int64)
        totals[self.order] = before[self.ends] - before[self.starts]
        return totals

    def merge(self, layout: Layout, cells: Floats) -> Floats:
        """Merge cells shaped (groups, outputs, fields) over each group's window."""
        program = assemble(layout, [statistic.merge() for statistic in layout.fields])
        merged, cells = np.empty(cells.shape), np.ascontiguousarray(cells)
        (groups, outputs, width), longest = cells.shape, int((self.ends - self.starts).max())
        # The cuts decide the pivots, and so the last bits: they must not follow the threads.
        down = range(0, groups, max(_CELLS_PER_TASK // outputs, 4 * longest))
        across = range(0, outputs, max(_CELLS_PER_TASK // min(down.step, groups), 1))

        def merge_tile(task: int) -> None:
            row, column = divmod(task, len(across))
            positions = down[row], min(down[row] + down.step, groups)
            span = across[column], min(across[column] + across.step, outputs)
            suffixes, prefix, scratch = np.empty((longest, width)), *np.empty((2, width))
            _merge_windows.run(
                program, cells, *self, positions, span, merged, suffixes, prefix, scratch
            )

        threads.run_tasks(merge_tile, len(down) * len(across))
        return merged


@jitable
def _add_cell(program: Table, total: Floats, cell: Floats, scratch: Floats) -> None:
    """Merge a cell into a total. A merge kernel may overwrite it, so that gets a copy."""
    copy_floats(cell, scratch)
    for line in range(len(program)):
        first, end = program[line, FIRST_FIELD], program[line, END_FIELD]
        _call_merge(program[line, KERNEL], (total[first:end], scratch[first:end]))


@kernel(
    types.void(
        TABLE,
        types.Array(types.float64, 3, readonly=True),
        *[INDEX] * 3,
        *[types.UniTuple(types.int64, 2)] * 2,
        types.Array(types.float64, 3),
        MATRIX,
        CELL,
        CELL,
    )
)
def _merge_windows(
    program: Table,
    cells: Floats,
    order: Integers,
    starts: Integers,
    ends: Integers,
    positions: tuple[int, int],
    outputs: tuple[int, int],
    merged: Floats,
    suffixes: Floats,
    prefix: Floats,
    scratch: Floats,
) -> None:
    """Write to `merged` the windows at a range of positions, for a range of outputs.

    `suffixes[k]` holds the k + 1 groups before the pivot, for k below `n_suffixes`. `prefix` holds
    those from the pivot to `prefix_end`.
    """
    for output in range(outputs[0], outputs[1]):
        pivot = prefix_end = n_suffixes = 0
        for position in range(positions[0], positions[1]):
            start, end = starts[position], ends[position]
            if start >= pivot:
                pivot, prefix_end, n_suffixes = end, end, 0
            while n_suffixes < pivot - start:
                suffix = suffixes[n_suffixes]
                copy_floats(cells[order[pivot - 1 - n_suffixes], output], suffix)
                if n_suffixes:
                    _add_cell(program, suffix, suffixes[n_suffixes - 1], scratch)
                n_suffixes += 1
            while prefix_end < end:
                if prefix_end == pivot:
                    copy_floats(cells[order[prefix_end], output], prefix)
                else:
                    _add_cell(program, prefix, cells[order[prefix_end], output], scratch)
                prefix_end += 1
            window = merged[order[position], output]
            copy_floats(suffixes[pivot - start - 1], window)
            if end > pivot:
                _add_cell(program, window, prefix, scratch)
