"""Dask's arrays as a source. Their blocks are cut along reduced axes, and along kept ones.

Blocks with the same outputs make a *band*. Where one task can hold all of a band's rows, it scores
them as arrays, and all bands share one graph. Otherwise each band in turn is a `Cluster`.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._distributed import dask
from fastmetrics._distributed.cluster import Cluster
from fastmetrics._distributed.dask_cuts import BROADCAST, MANY_OUTPUTS, CutArrays, Cuts, given_cuts
from fastmetrics._engine.batch import Batch, Place
from fastmetrics._engine.jobs import Job
from fastmetrics._engine.measurement import Measure, Measurement, joined
from fastmetrics._engine.state import DROPPED, SCORED, SEEN, Aggregate, Plan, State
from fastmetrics._engine.stream import Stream
from fastmetrics._groups.labels import LabelType
from fastmetrics._inputs.axes import Axes, weight_axes
from fastmetrics._inputs.containers import as_operand
from fastmetrics._inputs.uncertain import Uncertain, arrays_in
from fastmetrics._quantiles.buffer import bytes_per_cell
from fastmetrics._sources.opening import Validator, source_of
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import Layout, as_it_is
from fastmetrics._statistics.sums import Sum
from fastmetrics._views.chunk import Chunk
from fastmetrics._views.grid import Grid

FLAGS = Sum(as_it_is).total


@dataclass
class _Reader:
    """Checks a block, and tells it where in the whole it lies."""

    validator: Validator
    declared: dict[str, LabelType]
    whole: Grid | None
    first_row: int
    uncertain: Uncertain | None  # with no values, which each block puts in

    def __call__(self, _: int, data: list[Any]) -> list[Batch]:
        origin, y_true, y_pred, weight, *labels = data
        y_pred = self.uncertain._with([y_pred], -1) if self.uncertain else y_pred
        first_row = 0 if self.whole else self.first_row + origin[0]
        chunk = self.validator.chunk(y_true, y_pred, weight, first_row)
        if chunk.grid and (whole := self.whole):
            start = tuple(map(operator.add, origin, whole.origin or itertools.repeat(0)))
            grid = whole._replace(shape=chunk.grid.shape, order=chunk.grid.order, origin=start)
            chunk = chunk._replace(grid=grid)

        def where(at: Place) -> str:
            several = len(origin) > 1 and at.argument != "sample_weight"
            return str(at._replace(output=origin[1] + (at.output or 0)) if several else at)

        by = dict(zip(self.declared, labels, strict=True))
        return [
            Batch(chunk, self.validator.keys(chunk, by or None, self.declared), first_row, where)
        ]


@dataclass
class _MeasureEach(Job):
    """Each partition is a whole band. Needs lose their identity in a pickle, so go by order."""

    plan: Plan
    measure: Measure

    @property
    def _needs(self) -> list[Aggregate]:
        return [*self.plan.summaries, *self.plan.quantiles]

    def reduce(self, chunks: Iterable[Batch]) -> list[Any]:
        (rows,) = chunks
        found, state = source_of(rows).in_bands(self.plan, self.measure)
        if not rows.chunk.prediction.members:  # a stream has looked already
            rows.check_domains(self.plan, found.__getitem__)
        light = state._replace(layout=Layout([]), cells=state.cells[:0], kept={}, overall=None)
        return [([found[aggregate] for aggregate in self._needs], light)]

    def merge(self, results: Iterable[list[Any]]) -> list[Any]:
        return list(itertools.chain(*results))

    def bands(self, result: list[Any]) -> Iterator[Measurement]:
        return (
            Measurement(dict(zip(self._needs, own, strict=True)), state) for own, state in result
        )


class Blocks(Stream):
    """`arrays` are the truth, the prediction, the weights or None, and each column of labels.

    Some are Dask's, and their shapes have passed the checks as `chunk`. An uncertain prediction
    is one of Dask's arrays, with its members last.
    """

    def __init__(
        self,
        validator: Validator,
        declared: dict[str, LabelType],
        arrays: list[Any],
        chunk: Chunk,
        first_row: int = 0,
    ) -> None:
        self._rows, self.outputs, grid = chunk.rows, len(chunk.outputs), chunk.grid
        flat = Grid((chunk.rows, self.outputs)[: 1 + (self.outputs > 1)], (0,), (0,), 0, None)
        self._grid, weight = grid or flat, flat.reduced
        uncertain = arrays[1]._with([], -1) if isinstance(arrays[1], Uncertain) else None
        arrays = [arrays[0], *arrays_in(arrays[1]), *arrays[2:]]
        self._depth = arrays[1].shape[-1] if uncertain else 1
        if grid:
            arrays = [*map(_as_array, arrays[:3]), *arrays[3:]]
        if grid and arrays[2] is not None:
            sizes = zip(weight_axes(grid, arrays[2].shape), arrays[2].shape, strict=True)
            weight = tuple(axis if n == grid.shape[axis] else BROADCAST for axis, n in sizes)
        every, labelled = tuple(range(len(self._grid.shape))), (self._grid.labelled or 0,)
        predicted = (*every, BROADCAST, BROADCAST)[: arrays[1].ndim] if uncertain else every
        self._arrays, self._along = arrays, [every, predicted, weight, *[labelled] * len(declared)]
        axes = Axes(grid.reduced) if grid else None
        validator = Validator(
            validator.function, validator.omit_missing, axes=axes, form=validator.form
        )
        self._reader = _Reader(validator, declared, grid, first_row, uncertain)

    def in_turn(self) -> Iterator[Batch]:
        """A few blocks at a time, in this process."""
        if self._rows:
            reduced, kept = self._grid.reduced, self._grid.kept
            cut = CutArrays(self._arrays, self._along, self._given_cuts().for_stream(reduced, kept))
            for index in cut.indexes(reduced):
                yield from self._reader(0, cut.computed(index))

    def run(self, job: Job) -> Any:
        return job.reduce(self.in_turn())

    def in_bands(self, plan: Plan, measure: Measure) -> Measurement:
        grid, cut, reader = self._grid, self._cut_for(plan), self._reader
        bands, of_rows = cut.indexes(grid.kept), cut.indexes(grid.reduced)
        reader = replace(reader, whole=reader.whole and grid._replace(kept_axes=None))

        def cluster(indexes: Iterable[dict[int, int]]) -> Cluster:
            large = self.outputs // len(bands) >= MANY_OUTPUTS
            return Cluster(dask.of_blocks(cut.arrays, [*map(cut.block, indexes)], large), reader)

        measured: Iterable[Measurement]
        if bands[1:] and not of_rows[1:]:
            job = _MeasureEach(plan, measure)
            measured = job.bands(cluster(bands).run(job))
        else:
            measured = (measure(plan, cluster(band | own for own in of_rows)) for band in bands)
        every = np.arange(self.outputs).reshape([grid.shape[axis] for axis in grid.kept])
        places = (np.ravel(every[tuple(itertools.starmap(cut.span, b.items()))]) for b in bands)
        (found, state), counts = joined(zip(places, measured, strict=True), self.outputs)

        # Each band counted rows by its own outputs. That may not tell how many they make together.
        rows, with_gaps = counts.max(axis=0), (counts[..., DROPPED] > 0).sum(axis=0)
        not_all = rows < rows[:, [SEEN]]
        if bands[1:] and (not_all[:, SCORED] | (not_all[:, DROPPED] & (with_gaps > 1))).any():
            rows[:, [SCORED, DROPPED]] = self._counted(cut, state, measure)
        return Measurement(found, state._replace(rows=rows, kept_axes=grid.kept_axes))

    def _given_cuts(self) -> Cuts:
        """Members outweigh all else, so their own cuts come first."""
        first = int(self._depth > 1)
        cuts = given_cuts(self._grid.shape, self._arrays[first:], self._along[first:])
        return cuts._replace(depth=self._depth)

    def _cut_for(self, plan: Plan) -> CutArrays:
        grid, arrays, cuts = self._grid, self._arrays, self._given_cuts()
        if not all(dask.is_collection(each) or isinstance(each, np.ndarray) for each in arrays[:2]):
            return CutArrays(arrays, self._along, cuts.whole(grid.kept))  # as a frame's rows are
        cell_bytes = len(plan.row_functions) * bytes_per_cell(
            self._rows, weighted=arrays[2] is not None
        )
        return CutArrays(arrays, self._along, cuts.for_cluster(grid.reduced, grid.kept, cell_bytes))

    def _counted(self, cut: CutArrays, state: State, measure: Measure) -> Integers:
        """One more read, for each group's rows with any pair scored and with any dropped."""
        import dask.array as da

        def gaps_of(array: Any, along: tuple[int, ...]) -> Any:
            lazy = dask.is_collection(array)
            gaps = array.map_blocks(_gaps, meta=np.empty(0, bool)) if lazy else _gaps(array)
            if array is cut.arrays[1] and (uncertain := self._reader.uncertain):
                return gaps.any(-1) if uncertain._levels else gaps.all(-1)
            if BROADCAST in along:
                return gaps
            gaps = gaps.transpose(np.argsort(along).tolist())
            return gaps[tuple(slice(None) if axis in along else None for axis in self._along[0])]

        operands, kept = zip(cut.arrays[:3], self._along, strict=False), self._grid.kept
        gaps = da.asarray(reduce(operator.or_, (gaps_of(*o) for o in operands if o[0] is not None)))
        flags = da.stack([~gaps.all(kept, keepdims=True), gaps.any(kept, keepdims=True)], axis=-1)
        axes = Axes(self._grid.reduced, labelled=self._grid.labelled)
        validator, stand_in = (
            self._reader.validator._replace(axes=axes),
            np.broadcast_to(0, flags.shape),
        )
        arrays = [flags.astype(float).rechunk({flags.ndim - 1: 2})] * 2 + [None, *cut.arrays[3:]]
        source = Blocks(
            validator, self._reader.declared, arrays, validator.chunk(stand_in, stand_in, None)
        )
        sums = source.in_bands(Plan([FLAGS]), measure).in_order_of(state).found[FLAGS]
        return sums[: len(state.rows)].astype(np.int64)


def _as_array(given: Any) -> Any:
    return given if given is None or dask.is_collection(given) else np.asanyarray(given)


def _gaps(values: Any) -> Any:
    flat = values.reshape(-1) if isinstance(values, np.ndarray) else values
    return np.isnan(cpu.read_whole(as_operand("", flat))).reshape(np.shape(values))
