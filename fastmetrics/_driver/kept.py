"""What a stream keeps of a term for its quantiles: every value, or a summary of them.

Both are weighted values, and one selection serves both. A summary rounds the values and
pools those that become equal. Rounding keeps their order, so the quantile of the rounded
values is the rounded quantile. That is the whole guarantee of a sketch.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastmetrics import _cuda
from fastmetrics._backends import ragged
from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.chunk import Chunk, GpuArray, Operand, Piece
from fastmetrics._core.ranks import midpoints
from fastmetrics._core.runs import Runs, concatenate
from fastmetrics._core.statistic import as_it_is
from fastmetrics._driver.passes import measure
from fastmetrics._driver.quantiles import Quantile
from fastmetrics._sources.arrays import ArraySource

_SMALL_BATCH = 2**16  # smaller ones are joined, so that their number stays low
_LARGE_CELL = 2**19  # a larger one is searched where it lies, without a copy


class Kept(NamedTuple):
    batches: tuple[Runs, ...] = ()
    entries: int = 0
    nbytes: int = 0
    settled: int = 0  # the entries that were left when equal values were last pooled
    shift: int = 0  # the low bits that pooling clears from each value
    on_gpu: tuple[GpuArray, ...] = ()  # more values, exact and ungrouped, that are not counted

    def plus(self, batches: Iterable[Runs]) -> "Kept":
        own, entries, nbytes = list(self.batches), self.entries, self.nbytes
        for runs in batches:
            entries += len(runs.values)
            while own and len(own[-1].values) <= min(2 * len(runs.values), _SMALL_BATCH):
                if len(runs.values) > _SMALL_BATCH:
                    break
                nbytes -= own[-1].nbytes
                runs = concatenate([own.pop(), runs])
            if len(runs.values):
                own.append(runs)
                nbytes += runs.nbytes
        return self._replace(batches=tuple(own), entries=entries, nbytes=nbytes)

    def joined(self, other: "Kept") -> "Kept":
        """Both, which are then as coarse as the coarser."""
        on_gpu = self.on_gpu
        if other.on_gpu:
            on_gpu = _cuda.keeping.compacted(on_gpu + other.on_gpu)
        return self.plus(other.batches)._replace(shift=max(self.shift, other.shift), on_gpu=on_gpu)

    def on_host(self) -> "Kept":
        return self.plus(_cuda.keeping.to_runs(each) for each in self.on_gpu)._replace(on_gpu=())

    def moved(self, place: Callable[[Integers], Integers]) -> "Kept":
        """The same values, with the cells renumbered."""
        return self._replace(batches=tuple(r.moved(place(r.cells)) for r in self.batches))

    @property
    def unsettled(self) -> bool:
        """Whether enough has been added to repay pooling again."""
        return self.entries > 2 * self.settled + _SMALL_BATCH

    def pooled(self, shift: int = 0) -> "Kept":
        kept = Kept(shift=shift).plus(ragged.combine(self.batches, shift))
        return kept._replace(settled=kept.entries)

    def quantiles(self, level: float, cells: int) -> Floats:
        """The quantile of each cell; NaN where it has no values."""
        sizes = np.zeros(cells, dtype=np.int64)
        for runs in self.batches:
            np.add.at(sizes, runs.cells, runs.lengths)
        large, need = {}, Quantile(as_it_is, level)
        for cell in np.flatnonzero(sizes > _LARGE_CELL).tolist():
            with contextlib.suppress(ValueError):  # an error that has overflowed to infinity
                large[cell] = measure([need], self._as_source(cell))[need][0]
        found = midpoints(*ragged.bounds(ragged.Index(self.batches, list(large)), level, cells))
        found[list(large)] = list(large.values())
        return found

    def _as_source(self, cell: int) -> ArraySource:
        values, weights, rows = [], [], 0
        for runs in self.batches:
            ends = runs.lengths.cumsum()
            for run in np.flatnonzero(runs.cells == cell):
                span = slice(ends[run] - runs.lengths[run], ends[run])
                own = runs.values[span]
                ones = np.broadcast_to(1.0, len(own))
                values.append(Piece(own, row=rows))
                weights.append(
                    Piece(ones if runs.weights is None else runs.weights[span], row=rows)
                )
                rows += len(own)
        value = Operand("kept values", (rows,), values)
        weighted = any(runs.weights is not None for runs in self.batches)
        weight = Operand("sample_weight", (rows,), weights) if weighted else None
        return ArraySource(Chunk(value, value, weight, range(rows), range(1), False))
