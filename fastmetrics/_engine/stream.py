"""Sources whose rows go by, so that values for quantiles must be kept.

If the rows can be read again, what is kept is held to a budget: beyond that it becomes a sketch,
which still tells the narrow bin that holds each quantile. A further read then gathers only that
bin. If the values were kept whole, further reads go over them and leave the rows alone.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from fastmetrics._engine.batch import Batch
from fastmetrics._engine.jobs import (
    Again,
    FirstRead,
    FurtherRead,
    Job,
    RunningRead,
    changed,
    checksums,
    on_host,
)
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import Plan, State
from fastmetrics._groups.labels import Label, other_spellings
from fastmetrics._quantiles.buffer import Budget, QuantileBuffer
from fastmetrics._quantiles.search import PartialResult, RefinementRequest, Searchable
from fastmetrics._statistics.fingerprint import DIGEST_MASK, fingerprint
from fastmetrics._statistics.statistic import RowFunction


class Stream(Source):
    """A subclass says how a job comes to the rows."""

    rereadable = True
    first_job = FirstRead
    outputs = 1  # to report if there are no rows

    # What `read` leaves for `reread`.
    _state: State
    _spellings: dict[Label, Label]  # other labels that rows have for its groups
    _whole: dict[RowFunction, Searchable]  # the terms of which every value was kept

    @abstractmethod
    def run(self, job: Job) -> Any:
        """The job's result for all rows."""

    def budgets(self) -> tuple[Budget, Budget]:
        """For the first read, and for a further one, whose selection takes a copy."""
        return Budget.of_memory(), Budget.of_memory().shared(2)

    def read(self, plan: Plan) -> tuple[State, list[PartialResult]]:
        job = FirstRead(plan)
        if self.rereadable and plan.quantiles and not plan.bits:
            job = self.first_job(plan.plus(fingerprint), self.budgets()[0])
        state: State = self.run(job) or State.empty(plan, self.outputs)
        if spellings := other_spellings(state.labels, state.types):
            state = state.relabelled([spellings.get(label, label) for label in state.labels])

        kept = {
            row_function: state.kept.get(row_function, QuantileBuffer())
            for row_function in plan.row_functions
        }
        values = {row_function: _searchable(kept[row_function], state) for row_function in kept}
        self._state, self._spellings = state, spellings
        self._whole = {
            row_function: values[row_function]
            for row_function in kept
            if not kept[row_function].is_coarse
        }
        return state, [
            job.known(aggregate) or values[aggregate.row_function].first(aggregate)
            for aggregate in plan.quantiles
        ]

    def reread(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        whole = self._whole
        from_rows = iter(
            self._from_rows([each for each in requests if each.aggregate.row_function not in whole])
        )
        return [
            whole[request.aggregate.row_function].further(request)
            if request.aggregate.row_function in whole
            else next(from_rows)
            for request in requests
        ]

    def _from_rows(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        if not requests:
            return []
        first, budget = self._state, self.budgets()[1].shared(len(requests))
        places = {label: place for place, label in enumerate(first.labels)}
        places |= {other: places[label] for other, label in self._spellings.items()}
        job = FurtherRead(requests, budget, first.keys, first.cells.shape[:2], places)
        again: Again | None = self.run(job)
        if again is None or ((again.checksums - checksums(first)) & DIGEST_MASK).any():
            raise changed()
        return list(map(RefinementRequest.partial_result, requests, again.range_filters))


def _searchable(kept: QuantileBuffer, state: State) -> Searchable:
    if kept.on_gpu and not kept.batches:
        return kept.on_gpu.searchable()
    return on_host(kept.on_host(), state.keys, len(state.labels), state.outputs)


class Chunks(Stream):
    """Chunks in this process. `each` gives them, and is told which read this is, from 1."""

    def __init__(
        self, each: Callable[[int], Iterable[Batch]], rereadable: bool = True, outputs: int = 1
    ) -> None:
        self._each, self.rereadable, self.outputs = each, rereadable, outputs
        self._reads = itertools.count(1)

    def run(self, job: Job) -> Any:
        return job.reduce(self._each(next(self._reads)))


class SlowChunks(Chunks):
    """Those of files. A second read would cost more than running brackets do, and their memory."""

    first_job = RunningRead
