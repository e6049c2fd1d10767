"""The reads of a stream, as jobs that run in this process or on a cluster's workers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.state import SEEN, Plan, State, merge, merge_lazily
from fastmetrics._engine.update import states_of
from fastmetrics._jit import guard
from fastmetrics._quantiles.buffer import Budget, QuantileBuffer
from fastmetrics._quantiles.on_host import HostSearchable, RangeFilter
from fastmetrics._quantiles.running import RunningBracket
from fastmetrics._quantiles.search import PartialResult, Quantile, RefinementRequest
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.fingerprint import fingerprint
from fastmetrics._statistics.statistic import Layout

if TYPE_CHECKING:
    from fastmetrics._cpu.windows import Windows
    from fastmetrics._groups.index import GroupIndex

Result = TypeVar("Result")


class Job(ABC, Generic[Result]):
    """One read of a stream. Results for parts of it merge in any grouping."""

    @abstractmethod
    def reduce(self, batches: Iterable[Batch]) -> Result | None:
        """Return the result for some batches. It may be None if they have no rows."""

    @abstractmethod
    def merge(self, results: Iterable[Result]) -> Result | None:
        """Combine the results for consecutive parts of the stream."""

    def pack(self, result: Result) -> Result:
        """Shrink a result before it is pickled."""
        return result

    def unpack(self, result: Result) -> Result:
        """Restore what `pack` left out."""
        return result


@dataclass
class FirstRead(Job[State]):
    """Reduces the rows to a `State`. Buffered values become a sketch if they outgrow `budget`.

    With `has_running_brackets`, ungrouped rows also keep the values near each quantile so far,
    which may spare a second read. That needs all the rows to pass through this one job.
    """

    plan: Plan
    budget: Budget | None = None
    has_running_brackets: bool = False
    _brackets: dict[Quantile, RunningBracket] = field(default_factory=dict)

    def reduce(self, batches: Iterable[Batch]) -> State | None:
        states: tuple[State, ...] = ()
        for batch in batches:
            if self.budget and batch.chunk.truth.on_gpu:
                raise refused_on_gpu(
                    "Exact quantiles of chunks that are read again are",
                    "Score the rows in one piece, or with an Accumulator, which keeps the errors "
                    "there",
                )
            for state in states_of(self.plan, batch):
                if self.plan.window and not (states or batch.is_whole_source):
                    self.plan.window.check_first(state.index)
                states = self._append(states, state)
        return merge(states) if states else None

    def merge(self, results: Iterable[State]) -> State | None:
        states: tuple[State, ...] = functools.reduce(self._append, results, ())
        return merge(states) if states else None

    def _append(self, states: tuple[State, ...], new: State) -> tuple[State, ...]:
        """Add a state to those that wait to be merged, and hold their buffers to the budget."""
        *earlier, exact = merge_lazily(self.plan, states, (new,))
        last = self._within_budget(exact)
        if self.has_running_brackets and not last.index:
            self._update_brackets(new, exact, last)
        return (*earlier, last)

    def _within_budget(self, state: State) -> State:
        """Turn any buffer that has outgrown its share of the budget into a sketch."""
        if not self.budget:
            return state
        share, cells = (
            self.budget.shared(len(state.buffers)),
            len(state.cells) * state.cells_per_group,
        )
        buffers = {
            function: each.fit_to_budget(share, cells) for function, each in state.buffers.items()
        }
        return state._replace(buffers=buffers)

    def _update_brackets(self, new: State, exact: State, sketched: State) -> None:
        """Add the new rows to each running bracket, or start one as its buffer becomes a sketch."""
        for quantile in self.plan.quantiles:
            function, cells = quantile.row_function, new.cells_per_group
            if quantile in self._brackets:
                self._brackets[quantile].update(HostSearchable(new.buffers[function], cells))
            elif sketched.buffers[function].is_sketch:
                values, searches = (
                    HostSearchable(exact.buffers[function], cells),
                    len(self.plan.quantiles),
                )
                self._brackets[quantile] = RunningBracket(values, quantile.levels(), searches)

    def bracketed(self, quantile: Quantile) -> PartialResult | None:
        """After the read, return a quantile if its running bracket has found it."""
        bracket = self._brackets.pop(quantile, None)
        return bracket.partial_result() if bracket else None

    def pack(self, result: State) -> State:
        buffers = {
            function: each.compact(each.shift) if each.is_sketch or self.plan.sketch_bits else each
            for function, each in self._within_budget(result).buffers.items()
        }
        return result._replace(buffers=buffers, layout=Layout([]))  # the plan is slow to pickle

    def unpack(self, result: State) -> State:
        return result._replace(layout=self.plan)


class Filtered(NamedTuple):
    """The result of a `FurtherRead`."""

    filters: list[RangeFilter]  # one for each request
    checksums: Integers  # to compare with those of the first read


def checksums(state: State) -> Integers:
    """Return each group's number of rows, followed by its cells' fingerprints if it has them."""
    counts = state.row_counts[:, [SEEN]]
    if fingerprint.statistic not in state.layout.fields:
        return counts
    return np.hstack(
        [counts, state.value_of(fingerprint).reshape(len(counts), -1).astype(np.int64)]
    )


def with_total(
    buffer: QuantileBuffer,
    index: "GroupIndex | None",
    cells_per_group: int,
    windows: "Windows | None",
) -> HostSearchable:
    """Make buffered values searchable. With groups, all rows together count as one more group."""
    if windows:
        with guard.importing():
            from fastmetrics._quantiles.windows import WindowSearchable
        return WindowSearchable(buffer, (len(windows.order) + 1) * cells_per_group, windows)
    if index:
        groups = len(index)
        return HostSearchable(
            buffer.with_overall(groups, cells_per_group), (groups + 1) * cells_per_group
        )
    return HostSearchable(buffer, cells_per_group)


@dataclass
class FurtherRead(Job[Filtered]):
    """Reads the rows again, keeping only the values in the range that each request names."""

    requests: list[RefinementRequest]
    budget: Budget  # for each request
    index: "GroupIndex | None"  # of the first read
    cells_per_group: int
    has_fingerprints: bool
    windows: "Windows | None" = None
    has_further_keys: bool = False  # whether the rows have keys after those of `index`

    def reduce(self, batches: Iterable[Batch]) -> Filtered:
        quantiles = [request.aggregate for request in self.requests]
        plan = Plan([*quantiles, fingerprint] if self.has_fingerprints else quantiles)
        total, width = self._empty(), self.cells_per_group
        for state in (each for batch in batches for each in states_of(plan, batch)):
            if self.has_further_keys and state.index:
                state = state.keep_first_keys(len(self.index.names) if self.index else 0)
            ids = self._ids_of(state)
            np.add.at(total.checksums, ids, checksums(state))
            values = {
                function: with_total(buffer.regrouped(ids, width), self.index, width, self.windows)
                for function, buffer in state.buffers.items()
            }
            for quantile, range_filter in zip(quantiles, total.filters, strict=True):
                range_filter.update(values[quantile.row_function])
        return total

    def _ids_of(self, state: State) -> Integers:
        """Return the ids that a state's groups had in the first read."""
        old, new = self.index, state.index
        if (old and old.names) != (new and new.names):
            raise rows_changed()
        ids = old.find(new) if old and new else np.zeros(1, np.int64)
        if ids.min() < 0 or state.cells_per_group != self.cells_per_group:
            raise rows_changed()
        return ids

    def merge(self, results: Iterable[Filtered]) -> Filtered:
        total = self._empty()
        for result in results:
            total.checksums[:] += result.checksums
            for range_filter, more in zip(total.filters, result.filters, strict=True):
                range_filter.merge(more)
        return total

    def _empty(self) -> Filtered:
        # A range may hold little but ties, which fit in a budget only if equal values are pooled.
        filters = [
            RangeFilter(each.target, self.budget, merges_ties=True) for each in self.requests
        ]
        width = 1 + self.cells_per_group if self.has_fingerprints else 1
        return Filtered(filters, np.zeros((len(self.index) if self.index else 1, width), np.int64))


def rows_changed() -> ValueError:
    """Return the error for a stream whose rows differ from one read to the next."""
    return ValueError(
        "The rows differed when they were read again, which an exact quantile of so many "
        "needs. Give the same rows each time, in any order; or set quantile_rtol; or pass a "
        "source that is read only once, whose errors are kept in memory."
    )
