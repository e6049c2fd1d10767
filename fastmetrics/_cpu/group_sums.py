"""Adding each row straight to its group, where a layout has only the moments of unweighted rows.

No row is moved, which makes this the fastest route for groups in random order.
`_statistics/grouped_moments.py` has the arithmetic, and the bound on its error.
"""

from typing import cast

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._cpu.codes import INTEGER_VIEW, WORDS, Codes, IntegerView, Words, fetch_ids
from fastmetrics._cpu.gaps import has_infinity
from fastmetrics._cpu.program import NonFiniteError, aligned_empty
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import LINE, caller, stack_array
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.grouped_moments import ADD_ROWS, flush, make_row_adder
from fastmetrics._statistics.moment_sums import WEIGHT as MOMENTS_WEIGHT
from fastmetrics._statistics.moments import Moments
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX, Layout
from fastmetrics._statistics.sums import ROWS, WEIGHT, Count
from fastmetrics._views.chunk import Chunk

_FIRST_COUNT_FIELD = Moments.width
_call_add_rows = caller(ADD_ROWS)


def can_add(layout: Layout, chunk: Chunk) -> bool:
    """Return whether a layout has only moments and counts, of one output with no weights."""
    first, *others = layout.fields
    has_only_moments = isinstance(first, Moments) and others == [Count()]
    return has_only_moments and chunk.weight is None and len(chunk.outputs) == 1


def add_to_groups(
    layout: Layout, chunk: Chunk, group_ids: Codes, rows: range, cells: Floats
) -> Integers:
    """Add some of a chunk's rows to empty cells, which are shaped (groups, fields).

    Return each group's number of rows, and then its number of rows omitted.
    Raises NonFiniteError if a row cannot be scored.
    """
    moments = cast(Moments, next(iter(layout.fields)))
    lines, counts = aligned_empty(len(cells), LINE), np.zeros((2, len(cells)), np.int64)
    lines.fill(0)
    if not _add_to_groups.run(
        blocks.describe_chunk(chunk),
        (
            blocks.fetch.address,
            make_row_adder(moments.u, moments.v).address,
            chunk.omit_missing,
            chunk.outputs.start,
            chunk.span.start + rows.start,
            len(rows),
        ),
        group_ids.view_from(rows.start),
        group_ids.ranks,
        lines,
        np.empty((len(cells), 2)),
        cells,
        counts,
        np.empty((3, BLOCK_ROWS)),
    ):
        raise NonFiniteError
    return counts


@kernel(
    types.boolean(
        TABLES,
        types.UniTuple(types.int64, 6),
        INTEGER_VIEW,
        WORDS,
        *[MATRIX] * 3,
        types.Array(types.int64, 2),
        MATRIX,
    ),
    prefetch=True,
)
def _add_to_groups(
    tables: Tables,
    settings: tuple[int, ...],
    view: IntegerView,
    ranks: Words,
    lines: Floats,
    shifts: Floats,
    cells: Floats,
    counts: Integers,
    scratch: Floats,
) -> bool:
    """Add rows to their groups' lines, and flush those. Return False if a row cannot be scored.

    A cell has the fields of `Moments`, and then those of `Count`.
    """
    fetch, adder, omit_missing, output, first_row, rows = settings
    id_scratch = stack_array(BLOCK_ROWS, np.int64)
    for start in range(0, rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, rows - start)
        ids, offset = fetch_ids(view, ranks, start, size, id_scratch)
        y, p, _ = fetch_rows(fetch, tables, output, first_row + start, size, scratch)
        row = 0
        while row < size:
            row = _call_add_rows(adder, (y, p, ids, offset, row, lines, shifts, cells))
            if row < size:
                if has_infinity(y[row], p[row], 1.0) or not omit_missing:
                    return False
                counts[1, ids[row] - offset] += 1
                row += 1
    for group in range(len(cells)):
        cell, count = cells[group], cells[group, _FIRST_COUNT_FIELD:]
        flush(lines[group], shifts[group], cell)
        scored = count[WEIGHT] = count[ROWS] = cell[MOMENTS_WEIGHT]
        counts[0, group] = np.int64(scored) + counts[1, group]
    return True
