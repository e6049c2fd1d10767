"""A model's quantiles, and those near them at which their intervals end."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastmetrics import _threads as threads
from fastmetrics._engine.executor import measure
from fastmetrics._engine.state import Plan
from fastmetrics._quantiles.search import PartialResult, Quantile
from fastmetrics._sources.models import Models


@dataclass(frozen=True, eq=False)
class _Neighbourhood(Quantile):
    """A quantile of arrays that keeps its bracket, which may hold those near it too."""

    last: list[Any] = field(default_factory=list)

    def partial_result(self, synopsis: Any, cells: Any = None) -> PartialResult:
        self.last[:] = [synopsis]
        return super().partial_result(synopsis.copy())

    def at(self, level: float) -> float:
        """Another quantile, without a read; NaN if it is not known."""
        values, rest = self.last[0].copy().narrow(level)
        return math.nan if rest else float(values[0])


class ModelQuantiles:
    """Finds one model's quantiles, and others on request."""

    def __init__(self, models: Models, number: int, aggregates: list[Quantile]) -> None:
        self._source = partial(models.source, number)
        kind = _Neighbourhood if models.is_arrays(number) else Quantile
        self._asked = {
            aggregate: kind(aggregate.row_function, aggregate.level) for aggregate in aggregates
        }
        self.found = dict(zip(aggregates, self._measure(list(self._asked.values())), strict=True))

    def _measure(self, aggregates: list[Quantile]) -> list[float]:
        found = measure(Plan(aggregates), self._source()).found if aggregates else {}
        return [found[aggregate].item() for aggregate in aggregates]

    def near(self, ends: dict[Quantile, Quantile]) -> dict[Quantile, float]:
        """Some more, each given with one that has been found and lies near it."""

        def known(end: Quantile) -> float:
            asked = self._asked[ends[end]]
            return asked.at(end.level) if isinstance(asked, _Neighbourhood) else math.nan

        found = dict(zip(ends, threads.in_order(partial(known, end) for end in ends), strict=True))
        missed = [end for end, value in found.items() if math.isnan(value)]
        return found | dict(zip(missed, self._measure(missed), strict=True))
