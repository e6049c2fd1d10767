"""Tables of sums: one for each combination of columns, with a cell for each tuple of labels."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import WORDS, Words
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._jit.vectors import add_four
from fastmetrics._slices.losses import FIELDS, ROWS
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import CELL, MATRIX

# A slice's conditions: pairs of a column and the id of a label in it, in order of column.
Conditions: TypeAlias = tuple[tuple[int, int], ...]
Columns: TypeAlias = tuple[int, ...]
Task: TypeAlias = Callable[[], None]

MOST_DEPTH = 3
IDS, LINES = types.Array(types.uint32, 2), types.Array(types.int64, 2)
_BLOCK_ROWS = 4096  # whose fields and ids stay in cache from one table to the next
_TASKS_PER_THREAD = 2  # so that threads end together, whichever had other tasks first
_MOST_WIDENED_CELLS, _CACHED_CELLS = 1500, 2**16  # in one table, and in all


class _Packing:
    """Some tables, laid end to end in one array that has a row for each cell."""

    def __init__(self, sizes: Sequence[int], tables: Iterable[Columns]) -> None:
        self.shapes = {columns: tuple(sizes[k] for k in columns) for columns in tables}
        self.columns = list(self.shapes)
        self.starts = np.cumsum([0, *map(math.prod, self.shapes.values())])

    def views(self, cells: NDArray[Any]) -> dict[Columns, NDArray[Any]]:
        """View such an array as its tables, each with an axis for each of its columns."""
        parts = zip(self.shapes.items(), np.split(cells, self.starts[1:-1]), strict=True)
        return {columns: part.reshape(*shape, *part.shape[1:]) for (columns, shape), part in parts}


class Tables:
    """The tables for columns that have so many labels. Each cell is a slice, and has a number.

    Rows are added only to a few tables of many columns, in one flat array of length `size`. The
    others are margins of those.
    """

    def __init__(self, sizes: Sequence[int], depth: int) -> None:
        depth, columns = min(depth, len(sizes)), range(len(sizes))
        by_depth = (itertools.combinations(columns, count) for count in range(1, depth + 1))
        self._slices = _Packing(sizes, itertools.chain(*by_depth))
        self._filled = filled = _Packing(sizes, _covering(sizes, depth))
        strides = [
            tuple((k, FIELDS * math.prod(shape[axis + 1 :])) for axis, k in enumerate(columns))
            for columns, shape in filled.shapes.items()
        ]
        self._lines = to_lines(strides, FIELDS * filled.starts[:-1], len(sizes))
        self.size = FIELDS * int(filled.starts[-1])

    def tasks(self, ids: Words, fields: Floats, offsets: Words, sums: Floats) -> list[Task]:
        """Return tasks that add each row to its cells, in the tables that start at its offset."""
        count = _TASKS_PER_THREAD * threads.threads_for(len(self._lines) * len(fields))
        cuts = threads.even_slices(len(self._lines), min(count, len(self._lines)))
        return [
            partial(_add_to_tables.run, ids, self._lines[k], offsets, fields, sums) for k in cuts
        ]

    def by_slice(self, sums: Floats) -> Floats:
        """Return the sums of every slice, shaped (slices, fields), from the flat array."""
        slices = np.empty((self._slices.starts[-1], FIELDS))
        missing = self._slices.views(slices)
        for columns, table in self._filled.views(sums.reshape(-1, FIELDS)).items():
            for count in range(1, len(columns) + 1):
                for kept in missing.keys() & itertools.combinations(columns, count):
                    summed = tuple(axis for axis, k in enumerate(columns) if k not in kept)
                    table.sum(summed, out=missing.pop(kept))
        return slices

    def are_distinct(self, slices: Floats) -> NDArray[np.bool_]:
        """Flag the slices that would gain rows without any one of their conditions."""
        flags = np.ones(len(slices), bool)
        flags_by_table = self._slices.views(flags)
        for columns, rows in self._slices.views(slices[:, ROWS]).items():
            for axis in range(rows.ndim):
                flags_by_table[columns] &= rows < rows.sum(axis, keepdims=True)
        return flags

    def conditions(self, number: int) -> Conditions:
        """Return the conditions of the slice that has this number."""
        table = int(self._slices.starts.searchsorted(number, "right")) - 1
        columns, start = self._slices.columns[table], self._slices.starts[table]
        ids = np.unravel_index(number - start, self._slices.shapes[columns])
        return tuple(zip(columns, map(int, ids), strict=True))

    def number(self, conditions: Conditions) -> int:
        """Return the number of the slice that has these conditions."""
        columns, ids = zip(*conditions, strict=True)
        start = self._slices.starts[self._slices.columns.index(columns)]
        return int(start + np.ravel_multi_index(ids, self._slices.shapes[columns]))


def _covering(sizes: Sequence[int], depth: int) -> Iterator[Columns]:
    """Yield the columns of tables among which is every combination of `depth` columns.

    A table takes more columns while it still fits in cache: one of three does the work of three
    pairs.
    """
    wanted = dict.fromkeys(itertools.combinations(range(len(sizes)), depth))
    most_cells = min(_MOST_WIDENED_CELLS, _CACHED_CELLS * MOST_DEPTH // len(wanted))

    def gained(columns: Columns) -> int:
        return sum(each in wanted for each in itertools.combinations(columns, depth))

    while wanted:
        columns = next(iter(wanted))
        for _ in range(depth, MOST_DEPTH):
            room = most_cells // math.prod(sizes[k] for k in columns)
            fitting = (k for k, size in enumerate(sizes) if size <= room and k not in columns)
            columns = max([columns, *(tuple(sorted((*columns, k))) for k in fitting)], key=gained)
        for each in itertools.combinations(columns, depth):
            wanted.pop(each, None)
        yield columns


def to_lines(
    items: Sequence[Conditions], numbers: Sequence[int] | Integers, zeros: int
) -> Integers:
    """Lay out pairs of a column and a value for a kernel, with a number at the end of each line.

    Lines with few pairs are filled up with the column `zeros`, whose ids are all 0, and with 0.
    """
    lines = np.empty((len(items), 2 * MOST_DEPTH + 1), np.int64)
    padded = [[*pairs, *[(zeros, 0)] * (MOST_DEPTH - len(pairs))] for pairs in items]
    lines[:, :-1], lines[:, -1] = np.reshape(padded, (-1, 2 * MOST_DEPTH)), numbers
    return lines


@jitable
def add_row(fields: Floats, row: int, sums: Floats, place: int) -> None:
    """Add a row's fields to the sums from a place on."""
    add_four(
        np.int64(fields.ctypes.data) + 8 * FIELDS * row, np.int64(sums.ctypes.data) + 8 * place
    )


@kernel(types.void(IDS, LINES, WORDS, MATRIX, CELL))
def _add_to_tables(
    ids: Words, lines: Integers, offsets: Words, fields: Floats, sums: Floats
) -> None:
    """Add each row to its cell in each table. A line has columns and strides, and then a start."""
    places = stack_array(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(fields), _BLOCK_ROWS):
        block, offset = fields[start : start + _BLOCK_ROWS], offsets[start:]
        for table in range(len(lines)):
            line = lines[table]
            a, b, c = ids[line[0], start:], ids[line[2], start:], ids[line[4], start:]
            strides = np.uint32(line[1]), np.uint32(line[3]), np.uint32(line[5])
            for i in range(len(block)):
                places[i] = offset[i] + a[i] * strides[0] + b[i] * strides[1] + c[i] * strides[2]
            cells = sums[line[6] :]
            for i in range(len(block)):
                add_row(block, i, cells, places[i])
