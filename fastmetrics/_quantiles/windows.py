"""Finding the quantiles of rolling windows, whose values overlap.

The buffered values are copied once, in the order of their groups' times. Each window is then one
stretch of that copy, and the usual search reads it as a cell's only run. That visits a value once
for each window that holds it, so where windows overlap much, `sliding` finds their quantiles.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmetrics._cpu.windows import Windows
from fastmetrics._quantiles.on_host import HostSearchable, select_in_cells
from fastmetrics._quantiles.runs import RunIndex
from fastmetrics._quantiles.search import PartialResult, Quantile
from fastmetrics._quantiles.sliding import sliding_quantiles
from fastmetrics._statistics.arithmetic import Floats, Integers, Numbers

# With more windows to a value than this, on average, sorting the values is quicker than selecting.
_MOST_OVERLAP = 200


class _Stretches(NamedTuple):
    """Values with any weights, and the stretch of them that each cell has."""

    values: Floats
    weights: Floats | None
    starts: Integers
    ends: Integers


@dataclass
class WindowSearchable(HostSearchable):
    """A buffer of each group's own values, searched by window. All rows are one more group."""

    windows: Windows

    @cached_property
    def _cells_in_order(self) -> Integers:
        """The cells of the groups: each output's in turn, in the order of the windows."""
        order = self.windows.order
        outputs = self.n_cells // (len(order) + 1)
        return (order * outputs + np.arange(outputs, dtype=np.int64)[:, None]).ravel()

    @cached_property
    def _stretches(self) -> _Stretches:
        cells, groups = self._cells_in_order, len(self.windows.order)
        index = RunIndex(self.buffer.parts, self.n_cells, cells)
        before = index.value_offsets[index.first_runs]  # the values before each of `cells`
        firsts = np.arange(0, len(cells), groups)  # of each output
        starts, ends = np.empty((2, self.n_cells), np.int64)
        starts[cells] = before[firsts[:, None] + self.windows.starts].ravel()
        ends[cells] = before[firsts[:, None] + self.windows.ends].ravel()
        starts[len(cells) :], ends[len(cells) :] = before[firsts], before[firsts + groups]
        return _Stretches(*index.copy_entries(), starts, ends)

    @cached_property
    def _slides(self) -> bool:
        """Whether the windows overlap so much that their quantiles are best found by sliding."""
        values, _, starts, ends = self._stretches
        return bool((ends - starts).sum(dtype=float) > _MOST_OVERLAP * len(values))

    def start(self, aggregate: Quantile) -> PartialResult:
        if self.buffer.is_sketch or not self._slides:
            return super().start(aggregate)
        return PartialResult(self.select(aggregate.levels())[0])

    def select(self, levels: Numbers, brackets: Floats | None = None) -> Floats:
        if brackets is not None or not isinstance(levels, float) or not self._slides:
            return super().select(levels, brackets)
        (values, weights, starts, ends), cells = self._stretches, self._cells_in_order
        results, overall = np.empty((3, self.n_cells)), np.arange(len(cells), self.n_cells)
        results[:, cells] = sliding_quantiles(values, weights, starts[cells], ends[cells], levels)
        results[:, overall] = select_in_cells(self.index(overall), None, levels)
        return results

    def index(self, only: Integers | None = None) -> RunIndex:
        values, weights, starts, ends = self._stretches
        chosen = slice(None) if only is None else only
        return RunIndex.of_stretches(values, weights, starts[chosen], ends[chosen])
