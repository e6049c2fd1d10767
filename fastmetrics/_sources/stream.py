"""Sources whose rows go by, so that values for quantiles must be kept.

If the rows can be read again, what is kept is held to a budget: beyond that it becomes a sketch,
which still tells the narrow bin that holds each quantile. A further read then gathers only that
bin. If the values were kept whole, further reads go over them and leave the rows alone.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, cast

from fastmetrics._inputs.labels import Label, other_spellings
from fastmetrics._jit import guard
from fastmetrics._quantiles.kept import Budget, Kept
from fastmetrics._quantiles.search import Finding, Probe, Searchable
from fastmetrics._sources import Source
from fastmetrics._sources.jobs import (
    Again,
    FirstRead,
    FurtherRead,
    Job,
    RunningRead,
    changed,
    checksums,
    on_host,
)
from fastmetrics._sources.rows import Rows
from fastmetrics._sources.state import Plan, State
from fastmetrics._statistics.fingerprint import DIGEST_MASK, fingerprint
from fastmetrics._statistics.statistic import Term


class Stream(Source):
    """A subclass says how a job comes to the rows."""

    rereadable = True
    first_job = FirstRead
    outputs = 1  # to report if there are no rows

    # What `read` leaves for `reread`.
    _state: State
    _spellings: dict[Label, Label]  # other labels that rows have for its groups
    _whole: dict[Term, Searchable]  # the terms of which every value was kept

    @abstractmethod
    def run(self, job: Job) -> Any:
        """The job's result for all rows."""

    def budgets(self) -> tuple[Budget, Budget]:
        """For the first read, and for a further one, whose selection takes a copy."""
        return Budget.of_memory(), Budget.of_memory().shared(2)

    def read(self, plan: Plan) -> tuple[State, list[Finding]]:
        job = FirstRead(plan)
        if self.rereadable and plan.quantiles and not plan.bits:
            job = self.first_job(plan.plus(fingerprint), self.budgets()[0])
        state: State = self.run(job) or State.empty(plan, self.outputs)
        if spellings := other_spellings(state.labels, state.types):
            state = state.relabelled([spellings.get(label, label) for label in state.labels])

        kept = {term: state.kept.get(term, Kept()) for term in plan.terms}
        values = {term: _searchable(kept[term], state) for term in kept}
        self._state, self._spellings = state, spellings
        self._whole = {term: values[term] for term in kept if not kept[term].is_coarse}
        return state, [job.known(need) or values[need.term].first(need) for need in plan.quantiles]

    def reread(self, probes: list[Probe]) -> list[Finding]:
        whole = self._whole
        from_rows = iter(self._from_rows([each for each in probes if each.need.term not in whole]))
        return [
            whole[probe.need.term].further(probe) if probe.need.term in whole else next(from_rows)
            for probe in probes
        ]

    def _from_rows(self, probes: list[Probe]) -> list[Finding]:
        if not probes:
            return []
        first, budget = self._state, self.budgets()[1].shared(len(probes))
        places = {label: place for place, label in enumerate(first.labels)}
        places |= {other: places[label] for other, label in self._spellings.items()}
        job = FurtherRead(probes, budget, first.keys, first.cells.shape[:2], places)
        again: Again | None = self.run(job)
        if again is None or ((again.checksums - checksums(first)) & DIGEST_MASK).any():
            raise changed()
        return list(map(Probe.finding, probes, again.sieves))


def _searchable(kept: Kept, state: State) -> Searchable:
    if kept.on_gpu and not kept.batches:
        return cast(Searchable, guard.module("_quantiles.on_gpu").OnGpu.of_kept(kept.on_gpu))
    return on_host(kept.on_host(), state.keys, len(state.labels), state.outputs)


class Chunks(Stream):
    """Chunks in this process. `each` gives them, and is told which read this is, from 1."""

    def __init__(
        self, each: Callable[[int], Iterable[Rows]], rereadable: bool = True, outputs: int = 1
    ) -> None:
        self._each, self.rereadable, self.outputs = each, rereadable, outputs
        self._reads = itertools.count(1)

    def run(self, job: Job) -> Any:
        return job.reduce(self._each(next(self._reads)))


class SlowChunks(Chunks):
    """Those of files. A second read would cost more than running brackets do, and their memory."""

    first_job = RunningRead
