"""The one loop: read a source, and read it again for as long as a quantile is not found."""

from typing import NamedTuple

import numpy as np

from fastmetrics._quantiles.search import Search
from fastmetrics._sources import Source
from fastmetrics._sources.state import DROPPED, Need, Plan, State
from fastmetrics._statistics.arithmetic import Floats


class Measured(NamedTuple):
    """Each need has a line for each group, if there are any, and a last for all rows."""

    found: dict[Need, Floats]  # each of (lines, outputs)
    state: State  # for its labels and its counts of rows

    @property
    def overall(self) -> dict[Need, Floats]:
        return {need: values[-1] for need, values in self.found.items()}

    @property
    def by_group(self) -> dict[Need, Floats]:
        return {need: values[:-1] for need, values in self.found.items()}


def measure(plan: Plan, source: Source) -> Measured:
    """Meet a plan's needs. All that can share a read, do."""
    bands = source.bands(plan)
    if len(bands) == 1:
        return _measure(plan, bands[0])

    found: dict[Need, Floats] = {}
    end = 0
    for band in bands:
        own, own_state = _measure(plan, band)
        if not found:  # the first band is the widest
            found = {need: np.empty((1, len(bands) * own_state.outputs)) for need in own}
        # Only a band that has gaps counts the incomplete rows, which it does for all outputs.
        if not end or own_state.rows[:, DROPPED].any():
            state = own_state
        start, end = end, end + own_state.outputs
        for need, values in own.items():
            found[need][:, start:end] = values
    return Measured({need: values[:, :end] for need, values in found.items()}, state)


def _measure(plan: Plan, source: Source) -> Measured:
    state, findings = source.read(plan)
    searches = list(map(Search, plan.quantiles, findings))
    while probes := {search: search.probe for search in searches if search.probe}:
        for search, finding in zip(probes, source.reread(list(probes.values())), strict=True):
            search.take(finding)

    found = state.summarised(plan.summaries)
    for search in searches:
        found[search.need] = search.values.reshape(-1, state.outputs)
    return Measured(found, state)
