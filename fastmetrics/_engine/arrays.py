"""A source that is one chunk in the CPU's memory, so it can be sampled and read again at will."""

from functools import partial

from fastmetrics import _cpu as cpu
from fastmetrics import _threads as threads
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.measurement import Measure, Measurement, joined
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import Plan, State
from fastmetrics._quantiles.arrays import NO_SAMPLE_BUDGET, SampleBudget
from fastmetrics._quantiles.search import PartialResult, RefinementRequest
from fastmetrics._statistics.statistic import SEGMENT_ROWS, Layout
from fastmetrics._statistics.sums import Domain

# Working memory is held to this much, and this share of the input.
_BUDGET_BYTES = 8 * 2**20
_BUDGET_SHARE = 0.03
_ROWS_PER_GATHERED = 8  # roughly, in the time that each takes


class Arrays(Source):
    refuses_no_weight = True

    def __init__(
        self, rows: Batch, band: range | None = None, sample_budget: SampleBudget = NO_SAMPLE_BUDGET
    ) -> None:
        self._rows, self._sample_budget = rows, sample_budget
        self._chunk = rows.chunk._replace(outputs=band) if band else rows.chunk

    def in_bands(self, plan: Plan, measure: Measure) -> Measurement:
        chunk, searches = self._chunk, len(plan.quantiles)
        if not searches and len(chunk.outputs) == 1:
            return measure(plan, self)
        budget = _BUDGET_BYTES + int(_BUDGET_SHARE * chunk.nbytes)
        sample_budget = SampleBudget.of(budget, searches, chunk) if searches else NO_SAMPLE_BUDGET
        # Each segment's cells, and their total. A search makes copies of its own.
        segments = -(-chunk.rows // SEGMENT_ROWS)
        cells = 2 * (segments + 1) if searches else segments + (segments > 1)
        width = max(1, budget // (cells * 8 * plan.width + searches * sample_budget.nbytes))
        if width >= len(chunk.outputs):
            return measure(plan, Arrays(self._rows, None, sample_budget))
        places = (slice(first, first + width) for first in chunk.outputs[::width])
        bands = ((at, Arrays(self._rows, chunk.outputs[at], sample_budget)) for at in places)
        whole, counts = joined(((at, measure(plan, own)) for at, own in bands), len(chunk.outputs))
        # Only a band that has gaps counts the incomplete rows, which it does for all outputs.
        return whole._replace(state=whole.state._replace(rows=counts.max(axis=0)))

    def read(self, plan: Plan) -> tuple[State, list[PartialResult]]:
        with self._rows.naming_bad_values():
            brackets = self._sample_budget.first(plan.quantiles, self._chunk)
            reduced = cpu.reduce(
                Layout([*plan.fields, *brackets]) if brackets else plan, self._chunk
            )
        state = self._rows.state(reduced)
        self._rows.check_weights(plan, state)
        readings = zip(plan.quantiles, map(reduced.reading, brackets), strict=True)
        tasks = [partial(aggregate.partial_result, gathered) for aggregate, gathered in readings]
        shared = len(tasks) > 1 and threads.worth(self._chunk.rows // _ROWS_PER_GATHERED) > 1
        return state, threads.in_order(tasks) if shared else [task() for task in tasks]

    def reread(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        statistics = [self._sample_budget.further(request, self._chunk) for request in requests]
        with self._rows.naming_bad_values():
            reduced = cpu.reduce(Layout(statistics), self._chunk)
        return list(
            map(RefinementRequest.partial_result, requests, map(reduced.reading, statistics))
        )

    def explain_domain_error(self, domain: Domain, lenient: bool) -> str | None:
        return self._rows.explain_domain_error(domain, lenient)
