"""A source of chunks that go by, so that values for quantiles must be kept.

If the chunks can be read again, what is kept is held to a budget: beyond that it becomes a sketch,
which still tells the narrow bin that holds each quantile. A further read then gathers only that
bin. If the values were kept whole, further reads go over them and leave the rows alone.

Each read is a job that reduces chunks and merges results, so a cluster can run it on partitions.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from fastmetrics._inputs.gpu_arrays import refused_on_gpu
from fastmetrics._inputs.labels import Label, other_spellings
from fastmetrics._jit import guard
from fastmetrics._quantiles.held import Held, Sifted
from fastmetrics._quantiles.kept import Budget, Kept
from fastmetrics._quantiles.running import RunningBracket
from fastmetrics._quantiles.search import Finding, Probe, Quantile
from fastmetrics._sources import Source
from fastmetrics._sources.rows import Rows
from fastmetrics._sources.slabs import states_of
from fastmetrics._sources.state import SEEN, Plan, State, add, merge
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.fingerprint import DIGEST_MASK, fingerprint
from fastmetrics._statistics.statistic import Term


class Job(Protocol):
    """One read. Its results merge in any grouping; None stands for no rows."""

    def reduce(self, chunks: Iterable[Rows]) -> Any: ...

    def merge(self, results: Iterable[Any]) -> Any: ...

    def packed(self, result: Any) -> Any:
        """The same result, as small as it can be made for a journey."""
        return result


class Stream(Source):
    """`chunks` is told which read this is, from 1. Those that are `slow` get running brackets."""

    def __init__(
        self,
        chunks: Callable[[int], Iterable[Rows]],
        rereadable: bool,
        slow: bool = False,
        outputs: int = 1,  # to report if there are no rows
    ) -> None:
        self._chunks, self._rereadable, self._slow = chunks, rereadable, slow
        self._outputs, self._reads = outputs, 0

    def run(self, job: Job) -> Any:
        self._reads += 1
        return job.reduce(self._chunks(self._reads))

    def budgets(self) -> tuple[Budget, Budget]:
        """For the first read, and for a further one, whose selection takes a copy."""
        return Budget.of_memory(), Budget.of_memory().shared(2)

    def read(self, plan: Plan) -> tuple[State, list[Finding]]:
        job = FirstRead(plan)
        if self._rereadable and plan.quantiles and not plan.bits:
            job = FirstRead(plan.plus(fingerprint), self.budgets()[0], self._slow)
        state: State = self.run(job) or State.empty(plan, self._outputs)
        if spellings := other_spellings(state.labels, state.types):
            state = state.relabelled([spellings.get(label, label) for label in state.labels])

        held = {term: _held(state, term) for term in plan.terms}
        findings = [job.foreseen(need) or held[need.term].first(need) for need in plan.quantiles]
        self._whole = {term: values for term, values in held.items() if values.is_whole}
        self._first = job.plan, state, spellings
        return state, findings

    def reread(self, probes: list[Probe]) -> list[Finding]:
        lost = [probe for probe in probes if probe.need.term not in self._whole]
        from_rows = iter(self._read_again(lost) if lost else ())
        return [
            whole.further(probe) if (whole := self._whole.get(probe.need.term)) else next(from_rows)
            for probe in probes
        ]

    def _read_again(self, probes: list[Probe]) -> list[Finding]:
        plan, first, spellings = self._first
        places = {label: place for place, label in enumerate(first.labels)}
        places |= {other: places[label] for other, label in spellings.items()}
        budget = self.budgets()[1].shared(len(probes))
        job = FurtherRead(plan, budget, probes, first.keys, first.cells.shape[:2], places)
        again: Again | None = self.run(job)
        if not again or ((again.checksums - _checksums(first)) & DIGEST_MASK).any():
            raise _changed()
        return list(map(Probe.finding, probes, again.sifted))


def _held(state: State, term: Term) -> Held:
    values = state.kept.get(term, Kept())
    if values.on_gpu and not values.batches:
        return cast(Held, guard.module("_quantiles.gpu_radix").OnGpu.of_kept(values.on_gpu))
    return _with_overall(values.on_host(), state.keys, len(state.labels), state.outputs)


def _with_overall(values: Kept, keys: tuple[str, ...], groups: int, outputs: int) -> Held:
    """With keys, all rows are searched as one more group."""
    if keys:
        return Held(values.with_overall(groups, outputs), (groups + 1) * outputs)
    return Held(values, outputs)


class FirstRead(Job):
    """Its result is a `State`. Without a budget it keeps every value."""

    def __init__(self, plan: Plan, budget: Budget | None = None, follows: bool = False) -> None:
        self.plan, self._budget, self._follows = plan, budget, follows
        self._running: dict[Quantile, RunningBracket] = {}

    def reduce(self, chunks: Iterable[Rows]) -> State | None:
        return self.merge(state for rows in chunks for state in self._states_of(rows))

    def _states_of(self, rows: Rows) -> Iterator[State]:
        if self._budget and rows.chunk.truth.on_gpu:
            raise refused_on_gpu(
                "Exact quantiles of chunks that are read again are",
                "Score the rows in one piece, or with an Accumulator, which keeps the errors there",
            )
        return states_of(self.plan, rows)

    def merge(self, results: Iterable[State]) -> State | None:
        parts: tuple[State, ...] = ()
        for new in results:
            parts = add(self.plan, parts, new)
            parts = (*parts[:-1], self._bounded(parts[-1], new))
        return merge(parts) if parts else None

    def _bounded(self, state: State, new: State | None = None) -> State:
        """Hold the values to the budget, now that those of `new` have joined them."""
        if not self._budget:
            return state
        budget, cells = self._budget.shared(len(state.kept)), len(state.labels) * state.outputs
        kept = {term: values.within(budget, cells) for term, values in state.kept.items()}
        if new and self._follows and not state.keys:
            for need in self.plan.quantiles:
                if need in self._running:
                    self._running[need].take(new.kept[need.term])
                elif kept[need.term].shift:
                    whole, searches = state.kept[need.term], len(self.plan.quantiles)
                    self._running[need] = RunningBracket(whole, need.level, cells, searches)
        return state._replace(kept=kept)

    def foreseen(self, need: Quantile) -> Finding | None:
        """The quantile, if a running bracket has caught it."""
        return self._running.pop(need).finding() if need in self._running else None

    def packed(self, result: State) -> State:
        kept = {
            term: each.pooled(each.shift) if each.shift or self.plan.bits else each
            for term, each in self._bounded(result).kept.items()
        }
        return result._replace(kept=kept)


class Again(NamedTuple):
    """What a further read made of some rows."""

    sifted: list[Sifted]  # for each probe
    checksums: Integers  # by which to tell that they were the rows of the first read


def _checksums(state: State) -> Integers:
    """For each group, its rows and then the fingerprint of each output."""
    return np.column_stack([state.rows[:, SEEN], state.read(fingerprint).astype(np.int64)])


@dataclass
class FurtherRead(Job):
    """Its result is `Again`. Groups are numbered as the first read left them."""

    plan: Plan
    budget: Budget  # for each probe
    probes: list[Probe]
    keys: tuple[str, ...]
    shape: tuple[int, ...]  # groups and outputs
    places: dict[Label, int]

    def reduce(self, chunks: Iterable[Rows]) -> Again | None:
        return self.merge(self._sift(s) for rows in chunks for s in states_of(self.plan, rows))

    def _sift(self, slab: State) -> Again:
        groups, outputs = self.shape
        places = np.array([self.places.get(label, -1) for label in slab.labels], dtype=np.int64)
        if (slab.keys, slab.outputs) != (self.keys, outputs) or places.min() < 0:
            raise _changed()
        checksums = np.zeros((groups, 1 + outputs), dtype=np.int64)
        np.add.at(checksums, places, _checksums(slab))
        held = {
            term: _with_overall(values.regrouped(places, outputs), self.keys, groups, outputs)
            for term, values in slab.kept.items()
        }
        sifted = (held[probe.need.term].sift(probe) for probe in self.probes)
        # Pooling takes the ties out, and a bin may hold little else.
        pooled = [each._replace(inside=each.inside.pooled()) for each in sifted]
        return Again(pooled, checksums)

    def merge(self, results: Iterable[Again]) -> Again | None:
        total = None
        for new in results:
            if total:
                sifted = list(map(Sifted.joined, total.sifted, new.sifted))
                new = Again(sifted, total.checksums + new.checksums)
            pairs = zip(new.sifted, self.probes, strict=True)
            total = new._replace(sifted=[each.within(self.budget, probe) for each, probe in pairs])
        return total


def _changed() -> ValueError:
    return ValueError(
        "The rows differed when they were read again, which an exact quantile of so many "
        "needs. Give the same rows each time, in any order; or set quantile_rtol; or pass a "
        "source that is read only once, whose errors are kept in memory."
    )
