"""The reads of a stream, as jobs: each reduces chunks and merges results, here or on a cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.state import SEEN, Plan, State, add, merge
from fastmetrics._engine.update import states_of
from fastmetrics._groups.labels import Label
from fastmetrics._quantiles.buffer import Budget, QuantileBuffer
from fastmetrics._quantiles.on_host import OnHost, RangeFilter
from fastmetrics._quantiles.running import RunningBracket
from fastmetrics._quantiles.search import PartialResult, Quantile, RefinementRequest
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.fingerprint import fingerprint
from fastmetrics._statistics.statistic import Layout


class Job(Protocol):
    """One read. Its results merge in any grouping; None stands for no rows."""

    def reduce(self, chunks: Iterable[Batch]) -> Any: ...

    def merge(self, results: Iterable[Any]) -> Any: ...

    def packed(self, result: Any) -> Any:
        """The same result, as small as it can be made for a journey."""
        return result

    def unpacked(self, result: Any) -> Any:
        return result


@dataclass
class FirstRead(Job):
    """Its result is a `State`. Without a budget it keeps every value."""

    plan: Plan
    budget: Budget | None = None

    def reduce(self, chunks: Iterable[Batch]) -> State | None:
        return self.merge(state for rows in chunks for state in self._states_of(rows))

    def _states_of(self, rows: Batch) -> Iterator[State]:
        if self.budget and rows.chunk.truth.on_gpu:
            raise refused_on_gpu(
                "Exact quantiles of chunks that are read again are",
                "Score the rows in one piece, or with an Accumulator, which keeps the errors there",
            )
        return states_of(self.plan, rows)

    def merge(self, results: Iterable[State]) -> State | None:
        parts: tuple[State, ...] = ()
        for new in results:
            parts = add(self.plan, parts, (new,))
            parts = (*parts[:-1], self.fitted(parts[-1], new))
        return merge(parts) if parts else None

    def fitted(self, state: State, new: State) -> State:
        """Now that `new` has joined a state, make a sketch of values that outgrow the budget."""
        if not self.budget:
            return state
        budget, n_cells = self.budget.shared(len(state.kept)), len(state.labels) * state.outputs
        return state._replace(kept={t: k.fitted(budget, n_cells) for t, k in state.kept.items()})

    def known(self, aggregate: Quantile) -> PartialResult | None:
        """After the read: a quantile that it has found by itself."""
        return None

    def packed(self, result: State) -> State:
        kept = {
            row_function: each.pooled(each.shift) if each.is_coarse or self.plan.bits else each
            for row_function, each in self.fitted(result, result).kept.items()
        }
        return result._replace(kept=kept, layout=Layout([]))  # the plan is slow to pickle

    def unpacked(self, result: State) -> State:
        return result._replace(layout=self.plan)


@dataclass
class RunningRead(FirstRead):
    """With a running bracket for each quantile of ungrouped rows. It must see all slabs itself."""

    brackets: dict[Quantile, RunningBracket] = field(default_factory=dict)

    def fitted(self, state: State, new: State) -> State:
        fitted, searches = super().fitted(state, new), len(self.plan.quantiles)
        for aggregate in () if state.keys else self.plan.quantiles:
            if aggregate in self.brackets:
                self.brackets[aggregate].take(OnHost(new.kept[aggregate.row_function], new.outputs))
            elif fitted.kept[aggregate.row_function].is_coarse:
                whole = OnHost(state.kept[aggregate.row_function], state.outputs)
                self.brackets[aggregate] = RunningBracket(whole, aggregate.level, searches)
        return fitted

    def known(self, aggregate: Quantile) -> PartialResult | None:
        return self.brackets.pop(aggregate).partial_result() if aggregate in self.brackets else None


class Again(NamedTuple):
    """What a further read made of some rows."""

    range_filters: list[RangeFilter]  # for each probe
    checksums: Integers  # by which to tell that they were the rows of the first read


def checksums(state: State) -> Integers:
    """For each group, its rows and then the fingerprint of each output."""
    return np.column_stack([state.rows[:, SEEN], state.value_of(fingerprint).astype(np.int64)])


def on_host(values: QuantileBuffer, keys: tuple[str, ...], groups: int, outputs: int) -> OnHost:
    """With keys, all rows are searched as one more group, as `Source.read` has it."""
    if keys:
        return OnHost(values.with_overall(groups, outputs), (groups + 1) * outputs)
    return OnHost(values, outputs)


@dataclass
class FurtherRead(Job):
    """Its result is `Again`. Groups are numbered as the first read left them."""

    requests: list[RefinementRequest]
    budget: Budget  # for each
    keys: tuple[str, ...]
    shape: tuple[int, ...]  # groups and outputs
    places: dict[Label, int]

    def reduce(self, chunks: Iterable[Batch]) -> Again:
        plan = Plan([fingerprint, *(request.aggregate for request in self.requests)])
        (groups, outputs), total = self.shape, self._nothing()
        for slab in (each for rows in chunks for each in states_of(plan, rows)):
            places = np.array([self.places.get(label, -1) for label in slab.labels], dtype=np.int64)
            if (slab.keys, slab.outputs) != (self.keys, outputs) or places.min() < 0:
                raise changed()
            np.add.at(total.checksums, places, checksums(slab))
            for request, range_filter in zip(self.requests, total.range_filters, strict=True):
                values = slab.kept[request.aggregate.row_function].regrouped(places, outputs)
                range_filter.take(on_host(values, self.keys, groups, outputs))
        return total

    def merge(self, results: Iterable[Again]) -> Again:
        total = self._nothing()
        for other in results:
            total.checksums[:] += other.checksums
            for range_filter, more in zip(total.range_filters, other.range_filters, strict=True):
                range_filter.merge(more)
        return total

    def _nothing(self) -> Again:
        groups, outputs = self.shape
        # A bin may hold little but ties, which only pooling can fit in a budget.
        range_filters = [
            RangeFilter(request.target, self.budget, pools=True) for request in self.requests
        ]
        return Again(range_filters, np.zeros((groups, 1 + outputs), dtype=np.int64))


def changed() -> ValueError:
    return ValueError(
        "The rows differed when they were read again, which an exact quantile of so many "
        "needs. Give the same rows each time, in any order; or set quantile_rtol; or pass a "
        "source that is read only once, whose errors are kept in memory."
    )
