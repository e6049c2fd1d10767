"""The state of a stream: chunks are reduced to totals, and totals merge.

Totals are never changed once made. So an update that fails or is interrupted leaves the
old ones whole, and accumulators can share them.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics import _cuda
from fastmetrics._backends import bins, groups, program
from fastmetrics._backends.keeping import keep_groups, keep_rows
from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.chunk import Chunk
from fastmetrics._core.plan import Plan
from fastmetrics._core.runs import rounded
from fastmetrics._core.statistic import Summary, Term
from fastmetrics._core.sums import negative_weights, row_count
from fastmetrics._driver import gpu
from fastmetrics._driver.kept import Kept
from fastmetrics._driver.passes import COUNTS, Need, refuse_negative_weights
from fastmetrics._sources.arrays import ArraySource
from fastmetrics._sources.factors import Factors, Keys
from fastmetrics._sources.gpu import GpuSource
from fastmetrics._sources.labels import Label, LabelType

# Rows that must be sorted or kept are taken a slab at a time, to bound the copy. With many
# groups a slab grows, so that each group's run repays its cell.
_SLAB_VALUES = 2**20
_ROWS_PER_GROUP = 32
_MOST_SLAB_ROWS = 2**26

SCORED, DROPPED, SEEN = range(3)  # rows with any pair scored, with any dropped, and all


class Totals(NamedTuple):
    """Ungrouped rows are one group, with no keys."""

    keys: tuple[str, ...]
    types: tuple[LabelType, ...]  # of each key's labels
    labels: list[Label]  # in order of first appearance
    cells: Floats  # (groups, outputs, fields)
    rows: Integers  # (groups, 3)
    kept: dict[Term, Kept]
    unit: str | None = None  # of the values, if they are times

    @property
    def outputs(self) -> int:
        return int(self.cells.shape[1])


def _grouping(keys: tuple[str, ...]) -> str:
    return f"grouped by {', '.join(map(repr, keys))}" if keys else "not grouped"


def shared_types(parts: Sequence[Totals]) -> tuple[LabelType, ...]:
    """The types of labels once merged. Raises ValueError if the last part does not fit."""
    *earlier, last = parts
    types = list(last.types)
    for part in earlier:
        if part.outputs != last.outputs:
            raise ValueError(
                f"The earlier rows have {part.outputs} output(s), and these have {last.outputs}."
            )
        if part.unit != last.unit:
            raise ValueError(
                f"The earlier rows are {part.unit or 'numbers'}, and these are "
                f"{last.unit or 'numbers'}. Convert them all to one unit."
            )
        if part.keys != last.keys:
            raise ValueError(
                f"The earlier rows are {_grouping(part.keys)}, "
                f"and these are {_grouping(last.keys)}."
            )
        for number, (key, old, new) in enumerate(zip(part.keys, part.types, types, strict=True)):
            if not (joined := old.joined(new)):
                raise ValueError(
                    f"The earlier labels of {key!r} are {old.rules.plural}, "
                    f"and these are {new.rules.plural}."
                )
            types[number] = joined
    return tuple(types)


def regrouped(kept: Kept, places: Integers, outputs: int) -> Kept:
    """Give each group's values to the group at its place."""
    return kept.moved(lambda cells: places[cells // outputs] * outputs + cells % outputs)


class Tally:
    """How to reduce and merge totals that meet some needs.

    With `bits`, values for quantiles are rounded to so many and pooled: a sketch.
    """

    def __init__(self, needs: Iterable[Need], bits: int = 0) -> None:
        distinct = dict.fromkeys((*COUNTS, *needs))
        self.summaries = [need for need in distinct if isinstance(need, Summary)]
        self.searches = [need for need in distinct if not isinstance(need, Summary)]
        self.terms = list(dict.fromkeys(search.term for search in self.searches))
        self.plan = Plan(summary.statistic for summary in self.summaries)
        self.bits = bits

    def read(self, summary: Summary, cells: Floats) -> Floats:
        """A summary of each group and output."""
        fields = cells[..., self.plan.fields[summary.statistic]].transpose(2, 0, 1)
        return np.asarray(summary.read(fields))

    def reduce(
        self, source: ArraySource, keys: Keys | None
    ) -> Iterator[tuple[ArraySource, Totals]]:
        """Each slab of a chunk, with its totals."""
        copies = (keys or self.terms) and not isinstance(source, GpuSource)
        least = max(_SLAB_VALUES // source.outputs, 1) if copies else source.rows
        start, seen = 0, 0
        if keys and source.rows > 2 * least:
            seen = int(keys.factorise(source.chunk.span[:least])[0].occurring().sum())
        while start < source.rows:
            slab = source.slab(
                start, start + max(least, min(_ROWS_PER_GROUP * seen, _MOST_SLAB_ROWS))
            )
            totals = self._reduce_slab(slab, keys)
            start, seen = start + slab.rows, len(totals.labels)
            yield slab, totals

    def _reduce_slab(self, slab: ArraySource, keys: Keys | None) -> Totals:
        names: tuple[str, ...]
        types: tuple[LabelType, ...]
        if keys is None:
            names, types, labels = (), (), [()]
            cells = slab.reduce(self.plan).cells[None]
            grouped = None
            rows = np.array(
                [[*slab.count_rows(self.read(row_count, cells)[0]), slab.rows]], np.int64
            )
        else:
            factors, types = keys.factorise(slab.chunk.span)
            with slab.naming_bad_values():
                present, cells, rows, grouped = self._reduce_groups(slab.chunk, factors)
            names, labels = keys.names, factors.labels(present)

        kept = {term: self._keep(term, slab, grouped, cells) for term in self.terms}
        totals = Totals(names, types, labels, cells, rows, kept, slab.chunk.unit)
        # Labels that differed may have become one, as NaN and None do.
        may_repeat = keys and any(key.dtype == object for key in factors.keys)
        if may_repeat and len(set(labels)) < len(labels):
            return self.relabelled(totals, labels)
        return totals

    def _keep(
        self, term: Term, slab: ArraySource, grouped: groups.Grouped | None, cells: Floats
    ) -> Kept:
        if isinstance(slab, GpuSource):
            gpu.refuse_weights(slab)
            if not self.bits:
                return Kept(on_gpu=(_cuda.keeping.keep(term, slab.view),))
            pairs = self.read(row_count, cells)[0]
            return Kept().plus([_cuda.keeping.sketch(term, slab.view, self.bits, pairs)])
        refuse_negative_weights(self.read(negative_weights, cells), slab)
        runs = keep_groups(term, grouped) if grouped else keep_rows(term, slab.chunk)
        if self.bits:
            runs = runs._replace(values=rounded(runs.values, self.bits))
        return Kept().plus([runs])

    def _reduce_groups(
        self, chunk: Chunk, factors: Factors
    ) -> tuple[Integers, Floats, Integers, groups.Grouped | None]:
        """The codes that occur, their cells and rows, and the chunk in their order if sorted."""
        grouped = None
        if not self.terms and bins.suit(chunk, factors.size):
            cells, seen = bins.reduce(self.plan, chunk, factors.codes, factors.size)
            present = np.flatnonzero(seen)
            cells, seen = cells[present], seen[present]
        else:
            grouped, present = groups.sort(chunk, factors.codes, factors.size)
            cells = groups.reduce(self.plan, grouped, chunk.omit_missing)
            seen = np.diff(grouped.edges)
        return present, cells, _count_rows(seen, self.read(row_count, cells), grouped), grouped

    def relabelled(self, totals: Totals, labels: list[Label]) -> Totals:
        """Give the groups other labels, and merge those that then have the same."""
        empty = dict.fromkeys(self.terms, Kept())
        none = totals._replace(labels=[], cells=totals.cells[:0], rows=totals.rows[:0], kept=empty)
        return self.merge([none, totals._replace(labels=labels)])

    def merge(self, parts: Sequence[Totals]) -> Totals:
        """Merge in order. Each label of the first part keeps its place."""
        first, *others = parts
        if not others:
            return first
        labels, places = _union(first.labels, [part.labels for part in others])
        cells = np.empty((len(labels), *first.cells.shape[1:]))
        cells[: len(first.labels)] = first.cells
        cells[len(first.labels) :] = self.plan.identity(first.outputs)
        rows = np.zeros((len(labels), 3), dtype=np.int64)
        rows[: len(first.labels)] = first.rows
        kept = dict(first.kept)
        for part, own in zip(others, places, strict=True):
            program.merge_into(self.plan, cells, own, part.cells)
            for column in range(3):
                np.add.at(rows[:, column], own, part.rows[:, column])
            for term, values in part.kept.items():
                kept[term] = kept[term].joined(regrouped(values, own, first.outputs))
        return Totals(first.keys, shared_types(parts), labels, cells, rows, kept, first.unit)

    def add(self, parts: tuple[Totals, ...], new: Totals) -> tuple[Totals, ...]:
        """Add to a state that is held as parts, in time that follows the size of `new`.

        A part waits to be merged until those before it are not much larger.
        """
        shared_types((*parts, new))
        while parts and len(parts[-1].labels) <= 2 * len(new.labels) + 2048:
            parts, new = parts[:-1], self.merge((parts[-1], new))
        if self.bits:
            kept = {t: k.pooled() if k.unsettled else k for t, k in new.kept.items()}
            new = new._replace(kept=kept)
        return (*parts, new)

    def pool(self, totals: Totals) -> Totals:
        """All groups as one."""
        if not totals.keys:
            return totals
        cells = program.pool(self.plan, totals.cells)
        kept = {t: k.moved(lambda cells: cells % totals.outputs) for t, k in totals.kept.items()}
        return Totals((), (), [()], cells, totals.rows.sum(axis=0, keepdims=True), kept)


def _union(first: list[Label], others: list[list[Label]]) -> tuple[list[Label], list[Integers]]:
    """All labels, those of `first` first; and the place of each label of the others."""
    if all(labels == first for labels in others):
        return first, [np.arange(len(first), dtype=np.int64)] * len(others)
    union = list(dict.fromkeys(itertools.chain(first, *others)))
    place = dict(zip(union, range(len(union)), strict=True)).__getitem__
    return union, [np.fromiter(map(place, labels), np.int64, len(labels)) for labels in others]


def _count_rows(seen: Integers, pairs: Floats, grouped: groups.Grouped | None) -> Integers:
    """Each group's rows, given its pairs that were scored, shaped (groups, outputs)."""
    scored = pairs.min(axis=1).astype(np.int64)
    dropped = seen - scored
    if grouped and pairs.shape[1] > 1 and dropped.any():
        missing = np.isnan(grouped.y) | np.isnan(grouped.p)
        if grouped.w is not None:
            missing |= np.isnan(grouped.w)
        scored, dropped = (
            np.add.reduceat(flags, grouped.edges[:-1], dtype=np.int64)
            for flags in (~missing.all(axis=0), missing.any(axis=0))
        )
    return np.stack([scored, dropped, seen], axis=1)
