"""Values kept for quantiles, as runs that each belong to one cell.

Cells are numbered: group * outputs + output. Runs are never changed once made, so
states can share them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu.blocks import TABLE, Table
from fastmetrics._cpu.scan import stratified
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import floats_at
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import CELL, INDEX

VALUES, WEIGHTS, LENGTH = range(3)  # a line of an index's table

LONGEST = 2**18  # of the runs in an index, so that threads can share a long one


class Runs(NamedTuple):
    """A cell may have any number of runs. No run is empty, and every weight is positive."""

    cells: Integers
    lengths: Integers
    values: Floats
    weights: Floats | None  # None where all are 1

    @property
    def nbytes(self) -> int:
        return 16 * len(self.cells) + len(self.values) * (8 if self.weights is None else 16)

    def moved(self, cells: Integers) -> "Runs":
        """The same values, with each run given to another cell."""
        firsts = np.concatenate(([True], cells[1:] != cells[:-1]))[: len(cells)].nonzero()[0]
        if len(firsts) == len(cells):
            return self._replace(cells=cells)
        return self._replace(cells=cells[firsts], lengths=np.add.reduceat(self.lengths, firsts))


def without_empty(
    cells: Integers, lengths: Integers, values: Floats, weights: Floats | None
) -> Runs:
    return Runs(cells[lengths > 0], lengths[lengths > 0], values, weights)


def from_pairs(
    cells: Integers, lengths: Integers, values: Floats, high: Floats, low: Floats
) -> list[Runs]:
    """Runs whose weights are compensated sums.

    A weight that one float cannot hold exactly takes two entries, so that rounding cannot make
    or break a tie.
    """
    weights = np.where(low < 0, np.nextafter(high, 0), high)
    starts, batches = lengths.cumsum() - lengths, []
    for part in (weights, low + (high - weights)):
        if (some := part > 0).any():
            counts = np.add.reduceat(some, starts, dtype=np.int64)
            batches.append(without_empty(cells, counts, values[some], part[some]))
    return batches


def concatenate(batches: Sequence[Runs]) -> Runs:
    cells, lengths, values = (np.concatenate([runs[k] for runs in batches]) for k in range(3))
    weights = None
    if any(runs.weights is not None for runs in batches):
        weights = np.concatenate(
            [np.ones(len(r.values)) if r.weights is None else r.weights for r in batches]
        )
    return Runs(cells, lengths, values, weights).moved(cells)


class Index:
    """The runs of some batches, listed cell by cell.

    It has at least so many `cells`; or `only` some of them, which it numbers from 0.
    """

    def __init__(self, batches: Sequence[Runs], cells: int = 0, only: Any = None) -> None:
        self._batches = batches  # the table holds their addresses
        self.weighted = any(runs.weights is not None for runs in batches)
        owners = np.concatenate([np.empty(0, np.int64), *(runs.cells for runs in batches)])
        table = np.zeros((len(owners), 3), dtype=np.int64)
        line = 0
        for runs in batches:
            lines = table[line : line + len(runs.cells)]
            offsets = 8 * (runs.lengths.cumsum() - runs.lengths)
            lines[:, VALUES], lines[:, LENGTH] = runs.values.ctypes.data + offsets, runs.lengths
            if runs.weights is not None:
                lines[:, WEIGHTS] = runs.weights.ctypes.data + offsets
            line += len(lines)

        if only is not None:
            places = np.full(cells, -1, np.int64)
            places[only], cells = np.arange(len(only), dtype=np.int64), len(only)
            wanted = np.flatnonzero(places[owners] >= 0)
            table, owners = table[wanted], places[owners[wanted]]
        order = owners.argsort(kind="stable")
        self.table, self.owners = _cut_short(table.take(order, axis=0), owners[order])
        # The values before each line; and each cell's first line, and its values.
        self.edges = np.append(0, self.table[:, LENGTH].cumsum())
        self.lines = np.append(0, np.bincount(self.owners, minlength=cells).cumsum())
        self.sizes = np.diff(self.edges[self.lines])

    def sample(self, cell: int, size: int) -> tuple[Floats, Floats]:
        """So many of a cell's values, and their weights."""
        places = self.edges[self.lines[cell]] + stratified(int(self.sizes[cell]), size)
        values, weights = np.empty((2, size))
        _take.run(self.table, self.edges, int(self.lines[cell]), places, values, weights)
        return values, weights


def _cut_short(table: Table, owners: Integers) -> tuple[Table, Integers]:
    if table[:, LENGTH].max(initial=0) <= LONGEST:
        return table, owners
    parts = -(-table[:, LENGTH] // LONGEST)
    table, firsts = table.repeat(parts, axis=0), (parts.cumsum() - parts).repeat(parts)
    skipped = LONGEST * (np.arange(len(table), dtype=np.int64) - firsts)
    table[:, :LENGTH] += 8 * skipped[:, None] * (table[:, :LENGTH] != 0)
    table[:, LENGTH] = np.minimum(table[:, LENGTH] - skipped, LONGEST)
    return table, owners.repeat(parts)


@jitable
def entry(run: Table, i: int) -> tuple[float, float]:
    """A run's value and its weight."""
    weight = floats_at(run[WEIGHTS], run[LENGTH])[i] if run[WEIGHTS] else 1.0
    return floats_at(run[VALUES], run[LENGTH])[i], weight


@kernel(types.void(TABLE, INDEX, types.int64, INDEX, CELL, CELL))
def _take(
    table: Table, edges: Integers, line: int, places: Integers, values: Floats, weights: Floats
) -> None:
    for k in range(len(places)):
        while places[k] >= edges[line + 1]:
            line += 1
        values[k], weights[k] = entry(table[line], places[k] - edges[line])
