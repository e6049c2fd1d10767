"""The one loop: read a source, and read it again for as long as a quantile is not found."""

from fastmetrics._engine.measurement import Measurement
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import Plan
from fastmetrics._quantiles.search import Search


def measure(plan: Plan, source: Source) -> Measurement:
    """Meet a plan's needs. All that can share a read, do."""
    return source.in_bands(plan, _measure)


def _measure(plan: Plan, source: Source) -> Measurement:
    state, partial_results = source.read(plan)
    searches = list(map(Search, plan.quantiles, partial_results))
    while requests := {search: search.request for search in searches if search.request}:
        for search, partial_result in zip(
            requests, source.reread(list(requests.values())), strict=True
        ):
            search.take(partial_result)

    found = state.summarised(plan.summaries)
    for search in searches:
        found[search.aggregate] = search.values.reshape(-1, state.outputs)
    return Measurement(found, state)
