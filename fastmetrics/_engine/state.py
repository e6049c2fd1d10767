"""The plan of a read, and the state that it leaves. States merge.

A state is never changed once made. So an update that fails or is interrupted leaves the old one
whole, and accumulators can share them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import program
from fastmetrics._jit import guard
from fastmetrics._quantiles.search import Quantile
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.columns import Column, SumOf
from fastmetrics._statistics.statistic import Layout, RowFunction, Summary
from fastmetrics._statistics.sums import Domain, negative_weights, row_count, total_weight
from fastmetrics._views.grid import KeptAxes

if TYPE_CHECKING:  # a call on plain arrays does not wait for these to load
    from fastmetrics._groups.labels import Label, LabelType
    from fastmetrics._quantiles.buffer import QuantileBuffer

VERSION = 4  # of saved states, in `_api/codec.py`; a cluster's workers must have it too

# Something that a metric must know: one number for each cell.
Aggregate: TypeAlias = Summary | Quantile

COUNTS = (total_weight, row_count, negative_weights)
SCORED, DROPPED, SEEN = range(3)  # rows with any pair scored, with any dropped, and all

_CELLS_AT_ONCE = 2**12  # stay in cache while they are pooled, and each summary is read
_OUTPUTS_AT_ONCE = 2**14  # of one group, which repay a thread
_SMALL_PART = 2048  # groups


def derived_column_of(aggregate: Aggregate) -> Column | None:
    """What it takes from an uncertain prediction, unless that is the point."""
    statistic = aggregate.statistic if isinstance(aggregate, Summary) else None
    return statistic.column if isinstance(statistic, SumOf) else None


class Plan(Layout):
    """What to learn from the rows. It holds terms and no names, and pickles for a cluster.

    `domains` has the sums whose rows must stay in a domain. With `bits`, a stream's values for
    quantiles are rounded to so many and pooled: a sketch.
    """

    def __init__(
        self,
        aggregates: Iterable[Aggregate],
        domains: Iterable[tuple[Summary, Domain]] = (),
        bits: int = 0,
    ) -> None:
        distinct = dict.fromkeys((*COUNTS, *aggregates))
        self.summaries = [aggregate for aggregate in distinct if isinstance(aggregate, Summary)]
        self.quantiles = [aggregate for aggregate in distinct if isinstance(aggregate, Quantile)]
        self.row_functions = list(
            dict.fromkeys(aggregate.row_function for aggregate in self.quantiles)
        )
        self.domains, self.bits = list(domains), bits
        super().__init__(summary.statistic for summary in self.summaries)

    def plus(self, aggregate: Aggregate) -> "Plan":
        return Plan([*self.summaries, *self.quantiles, aggregate], self.domains, self.bits)


class State(NamedTuple):
    """Ungrouped rows are one group, with no keys."""

    layout: Layout
    cells: Floats  # (groups, outputs, fields)
    rows: Integers  # (groups, 3)
    kept: Mapping[RowFunction, "QuantileBuffer"] = {}  # by a stream, for its quantiles
    unit: str | None = None  # of the values, if they are times
    keys: tuple[str, ...] = ()
    types: tuple["LabelType", ...] = ()  # of each key's labels
    labels: Sequence["Label"] = ((),)  # in order of first appearance
    overall: Floats | None = None  # (1, outputs, fields), where pooling the groups would be slower
    kept_axes: KeptAxes | None = None  # whose cells the outputs are, on a grid
    crossed: int = 0  # the pairs whose predicted quantiles cross

    @classmethod
    def empty(cls, layout: Layout, outputs: int) -> "State":
        return cls(layout, layout.identity(outputs)[None], np.zeros((1, 3), dtype=np.int64))

    @property
    def outputs(self) -> int:
        return int(self.cells.shape[1])

    def value_of(self, summary: Summary) -> Floats:
        return self.layout.value_of(summary, self.cells)

    def summarised(self, summaries: Sequence[Summary]) -> dict[Aggregate, Floats]:
        """Each for each cell. With keys a last line has all rows, as `Source.read` has it."""
        of, cells, groups = self.layout.value_of, self.cells, len(self.cells)
        if not self.keys and self.outputs <= _OUTPUTS_AT_ONCE:
            with np.errstate(all="ignore"):
                return {each: of(each, cells).copy() for each in summaries}
        found = np.empty((len(summaries), groups + bool(self.keys), self.outputs))
        down = range(0, groups, max(_CELLS_AT_ONCE // self.outputs, 1))
        across = range(0, self.outputs, _OUTPUTS_AT_ONCE)
        pooling = self.keys and self.overall is None
        pools = np.empty((len(down) if pooling else 0, *cells.shape[1:]))

        def read(some: Floats, group: int, outputs: slice) -> None:
            with np.errstate(all="ignore"):
                for each, values in zip(summaries, found, strict=True):
                    values[group : group + len(some), outputs] = of(each, some)

        def work(task: int) -> None:
            line, part = divmod(task, len(across))
            outputs = slice(across[part], across[part] + across.step)
            some = cells[down[line] : down[line] + down.step, outputs]
            if pooling:
                pools[line, outputs] = program.pool(self.layout, some)[0]
            read(some, down[line], outputs)

        threads.each(work, len(down) * len(across))
        if self.keys:
            overall = program.pool(self.layout, pools) if self.overall is None else self.overall
            read(overall, groups, slice(None))
        return dict(zip(summaries, found, strict=True))

    def relabelled(self, labels: Sequence["Label"]) -> "State":
        """Give the groups other labels, and merge those that then have the same."""
        none = self._replace(labels=[], cells=self.cells[:0], rows=self.rows[:0], kept={})
        return merge([none._replace(crossed=0), self._replace(labels=labels)])


def merge(parts: Sequence[State]) -> State:
    """Merge in order. Each label of the first part keeps its place."""
    first, *others = parts
    if not others:
        return first
    labels, places = _union(parts)
    cells = np.empty((len(labels), *first.cells.shape[1:]))
    cells[: len(first.labels)] = first.cells
    cells[len(first.labels) :] = first.layout.identity(first.outputs)
    rows = np.zeros((len(labels), 3), dtype=np.int64)
    rows[: len(first.labels)] = first.rows
    kept = dict(first.kept)
    for part, own in zip(others, places, strict=True):
        program.merge_into(first.layout, cells, own, part.cells)
        for column in range(3):
            np.add.at(rows[:, column], own, part.rows[:, column])
        for row_function, values in part.kept.items():
            moved = values.regrouped(own, first.outputs)
            kept[row_function] = kept[row_function].joined(moved) if row_function in kept else moved
    first = first._replace(**_shared(parts), crossed=sum(part.crossed for part in parts))
    return first._replace(cells=cells, rows=rows, kept=kept, labels=labels, overall=None)


def add(plan: Plan, parts: tuple[State, ...], more: tuple[State, ...]) -> tuple[State, ...]:
    """Add to a state that is held as parts, in time that does not follow the largest.

    Small parts join at once. Others wait until the rest have as many groups as the largest, so each
    merge is paid for by the groups that came since the last. The last part has the types of all.
    """
    if not parts or not more:
        joined = parts or more
    else:
        last = more[-1]._replace(**_shared((parts[-1], more[-1])))
        joined, seam = (*parts, *more[:-1], last), len(parts) - 1
        sizes = [len(part.rows) for part in joined]
        if sum(sizes) + _SMALL_PART >= 2 * max(sizes):
            joined = (merge(joined),)
        elif max(sizes[seam : seam + 2]) <= _SMALL_PART:
            joined = (*joined[:seam], merge(joined[seam : seam + 2]), *joined[seam + 2 :])
    if plan.bits and joined:
        kept = {t: k.settling() for t, k in joined[-1].kept.items()}
        return (*joined[:-1], joined[-1]._replace(kept=kept))
    return joined


def _union(parts: Sequence[State]) -> tuple[Sequence["Label"], list[Integers]]:
    if not parts[0].keys:
        return parts[0].labels, [np.zeros(1, np.int64)] * (len(parts) - 1)
    with guard.importing():
        from fastmetrics._groups import label_lists
    union = label_lists.union
    return union([part.labels for part in parts])


def _grouping(keys: tuple[str, ...]) -> str:
    return f"grouped by {', '.join(map(repr, keys))}" if keys else "not grouped"


def _shared(parts: Sequence[State]) -> dict[str, Any]:
    """The `types` and `kept_axes` once merged. Raises ValueError if the last part does not fit."""
    *earlier, last = parts
    types, axes = list(last.types), last.kept_axes
    for part in earlier:
        if part.kept_axes and axes and part.kept_axes is not axes:
            with guard.importing():
                from fastmetrics._inputs import dimensions
            axes = dimensions.joined(part.kept_axes, axes)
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
    return {"types": tuple(types), "kept_axes": axes}
