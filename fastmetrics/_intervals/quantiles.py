"""A model's quantiles, and those near them at which their intervals end."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastmetrics import _threads as threads
from fastmetrics._driver import measure
from fastmetrics._quantiles.search import Finding, Quantile
from fastmetrics._sources.models import Models
from fastmetrics._sources.state import Plan


@dataclass(frozen=True, eq=False)
class _Neighbourhood(Quantile):
    """A quantile of arrays that keeps its bracket, which may hold those near it too."""

    last: list[Any] = field(default_factory=list)

    def finding(self, synopsis: Any) -> Finding:
        self.last[:] = [synopsis]
        return super().finding(synopsis.copy())

    def at(self, level: float) -> float:
        """Another quantile, without a read; NaN if it is not known."""
        values, rest = self.last[0].copy().narrow(level)
        return math.nan if rest else float(values[0])


class ModelQuantiles:
    """Finds one model's quantiles, and others on request."""

    def __init__(self, models: Models, number: int, needs: list[Quantile]) -> None:
        self._source = partial(models.source, number)
        kind = _Neighbourhood if models.is_arrays(number) else Quantile
        self._asked = {need: kind(need.term, need.level) for need in needs}
        self.found = dict(zip(needs, self._measure(list(self._asked.values())), strict=True))

    def _measure(self, needs: list[Quantile]) -> list[float]:
        found = measure(Plan(needs), self._source()).found if needs else {}
        return [found[need].item() for need in needs]

    def near(self, ends: dict[Quantile, Quantile]) -> dict[Quantile, float]:
        """Some more, each given with one that has been found and lies near it."""

        def known(end: Quantile) -> float:
            asked = self._asked[ends[end]]
            return asked.at(end.level) if isinstance(asked, _Neighbourhood) else math.nan

        found = dict(zip(ends, threads.in_order(partial(known, end) for end in ends), strict=True))
        missed = [end for end, value in found.items() if math.isnan(value)]
        return found | dict(zip(missed, self._measure(missed), strict=True))
