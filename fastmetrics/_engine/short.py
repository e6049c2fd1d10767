"""Scoring short arrays by the shortcut, and finishing with Python's own floats.

Whatever would need an error or a warning gives None, and is left to the general path.
"""

import math
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from fastmetrics._cpu.shortcut import update_short
from fastmetrics._engine.metric import Metric
from fastmetrics._engine.state import derived_column_of
from fastmetrics._inputs.multioutput import RAW, UNIFORM
from fastmetrics._inputs.short import for_shortcut
from fastmetrics._quantiles.arrays import gather_short
from fastmetrics._quantiles.search import Quantile
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Layout, Summary


class Short:
    """What the shortcut needs for some metrics, worked out once."""

    def __init__(self, metrics: tuple[Metric, ...]) -> None:
        aggregates = dict.fromkeys(
            aggregate for metric in metrics for aggregate in metric.aggregates
        )
        summaries = [aggregate for aggregate in aggregates if isinstance(aggregate, Summary)]
        self._quantiles = [aggregate for aggregate in aggregates if isinstance(aggregate, Quantile)]
        self._layout = layout = Layout(summary.statistic for summary in summaries)
        self._readers = [(each.read, layout.fields[each.statistic]) for each in summaries]
        places = [*summaries, *self._quantiles].index
        self._formulas = [
            (metric.finish, _picker(*map(places, metric.aggregates))) for metric in metrics
        ]
        self._possible = not any(aggregate.loss for aggregate in self._quantiles)
        self._possible &= not any(map(derived_column_of, aggregates)) and not any(
            m.scale for m in metrics
        )
        self._identities: dict[int, Floats] = {}

    def scores(
        self, y: Any, p: Any, w: Any, multioutput: Any, one_output: bool = False
    ) -> list[Any] | None:
        """One for each metric."""
        if not (self._possible and type(multioutput) is str and multioutput in (UNIFORM, RAW)):
            return None
        y, p, w, outputs = for_shortcut(y, p, w)
        if not outputs or (one_output and outputs > 1) or len(y) < 2:
            return None
        scores: list[Any]
        try:
            if not (found := self._found(y, p, w, outputs)):
                return None
            if outputs == 1:
                means = scores = [float(finish(*pick(found))) for finish, pick in self._formulas]
            else:
                scores = [list(map(finish, *pick(found))) for finish, pick in self._formulas]
                means = [float(sum(each)) / outputs for each in scores]
        except (ArithmeticError, ValueError):  # where arrays would give inf or NaN
            return None
        # A sum that has left the range of float64 can still give a finite score.
        if not math.isfinite(
            sum(found, sum(means)) if outputs == 1 else sum(map(sum, [*found, means]))
        ):
            return None
        return means if multioutput == UNIFORM else [np.array(s, float, ndmin=1) for s in scores]

    def _found(self, y: Any, p: Any, w: Any, outputs: int) -> list[Any] | None:
        """Each need: a float, or with several outputs a list of them."""
        found = []
        if self._readers:
            if outputs not in self._identities:
                self._identities[outputs] = self._layout.identity(outputs)
            cells = self._identities[outputs].copy()
            if not update_short(self._layout, cells, y, p, w):
                return None
            if outputs == 1:
                (fields,) = cells.tolist()
                found = [read(fields[own]) for read, own in self._readers]
            else:
                fields = cells.T
                found = [read(fields[own]).tolist() for read, own in self._readers]
        for aggregate in self._quantiles:
            done, gathered = gather_short(aggregate.row_function, y, p, w, outputs)
            if not done:
                return None
            values = gathered.quantiles(aggregate.level).tolist()
            found.append(values[0] if outputs == 1 else values)
        return found


def _picker(*places: int) -> Any:
    """Gives a sequence even for one place, as `itemgetter` of that place would not."""
    return itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))


@lru_cache(maxsize=256)
def short(*metrics: Metric) -> Short:
    return Short(metrics)
