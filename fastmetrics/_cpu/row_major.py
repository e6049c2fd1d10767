"""Many outputs that lie side by side, for light statistics: a *sheet* is a block of very many.

Each lane of a vector takes an output of its own, so nothing is transposed, and memory is read along
its rows. An output that has a gap, or is otherwise declined, is left to the usual route.
"""

from typing import Any, cast

import numpy as np

from fastmetrics._cpu.blocks import ROW_STRIDE, VALUES, Table, folded_address
from fastmetrics._cpu.program import FIRST_FIELD, KERNEL, assemble
from fastmetrics._cpu.transposed import in_one_run, word_across
from fastmetrics._jit.intrinsics import LINE, caller
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import ACROSS, Layout
from fastmetrics._views.chunk import Chunk

_NO_PROGRAM = np.empty((0, 0), np.int64)
_update = caller(ACROSS)


def program_across(layout: Layout, chunk: Chunk) -> Table:
    """It is empty if the pass cannot take sheets."""
    word, weight = word_across(chunk.truth), chunk.weight
    if not word or word != word_across(chunk.prediction) or (weight and weight.outputs > 1):
        return _NO_PROGRAM
    kernels = [each.update_across(weight is not None, word) for each in layout.fields]
    # A second statistic that may decline would find that the first had taken the rows.
    if None in kernels or sum(each.cost > 0 for each in layout.fields) > 1:
        return _NO_PROGRAM
    return assemble(layout, cast(list[Kernel], kernels))


@jitable
def update_sheet(
    program: Table, y: Table, p: Table, w: Floats, output: int, row: int, cells: Floats, left: Any
) -> None:
    """Take len(w) rows of two pieces, and clear `left` for each output that has had them."""
    rows, outputs = len(w), len(cells)
    fits = in_one_run(y, output, row, outputs, rows) and in_one_run(p, output, row, outputs, rows)
    if fits and outputs >= LINE:
        at_y, at_p = folded_address(y, VALUES, output, row), folded_address(p, VALUES, output, row)
        sheet = at_y, y[VALUES + ROW_STRIDE], at_p, p[VALUES + ROW_STRIDE]
        for line in range(len(program)):
            _update(program[line, KERNEL], (sheet, w, cells, program[line, FIRST_FIELD], left))
