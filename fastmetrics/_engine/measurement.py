"""What is measured of a source, and joining that for sources of a few outputs each."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._engine.state import Aggregate, Plan, State
from fastmetrics._statistics.arithmetic import Floats, Integers

if TYPE_CHECKING:
    from fastmetrics._engine.source import Source


class Measurement(NamedTuple):
    """Each need has a line for each group, if there are any, and a last for all rows."""

    found: dict[Aggregate, Floats]  # each of (lines, outputs)
    state: State  # for its labels, its counts of rows and its axes

    @property
    def overall(self) -> dict[Aggregate, Floats]:
        return {aggregate: values[-1] for aggregate, values in self.found.items()}

    @property
    def by_group(self) -> dict[Aggregate, Floats]:
        return {aggregate: values[:-1] for aggregate, values in self.found.items()}

    def in_order_of(self, other: State) -> "Measurement":
        """With the same groups, as that lists them."""
        state = self.state
        if not state.keys or list(state.labels) == list(other.labels):
            return self
        places = {label: place for place, label in enumerate(state.labels)}
        order = [places[label] for label in other.labels]
        found = {aggregate: values[[*order, -1]] for aggregate, values in self.found.items()}
        return Measurement(found, state._replace(rows=state.rows[order], labels=other.labels))


# The driver's loop over the reads of one band.
Measure: TypeAlias = Callable[[Plan, "Source"], Measurement]


def joined(bands: Iterable[tuple[Any, Measurement]], outputs: int) -> tuple[Measurement, Integers]:
    """Each band comes with its place among the outputs. Also gives the counts of rows of each."""
    found: dict[Aggregate, Floats] = {}
    counts, crossed = [], 0
    for place, band in bands:
        if not found:
            no_cells = np.empty((0, outputs, band.state.layout.width))
            state = band.state._replace(cells=no_cells, kept={})
            found = {
                aggregate: np.empty((len(own), outputs)) for aggregate, own in band.found.items()
            }
        band = band.in_order_of(state)
        counts.append(band.state.rows)
        crossed += band.state.crossed
        for aggregate, values in band.found.items():
            found[aggregate][:, place] = values
        del band  # so that the next can have its memory
    return Measurement(found, state._replace(crossed=crossed)), np.array(counts)
