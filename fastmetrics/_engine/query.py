"""`Query`: what a call asks for, once its options have been validated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from fastmetrics._engine.metric import EVERYWHERE, Metric
from fastmetrics._engine.state import Plan, without_window
from fastmetrics._engine.validation import Validator
from fastmetrics._statistics.statistic import Summary

if TYPE_CHECKING:  # a call without a window does not wait for this to load
    from fastmetrics._engine.windows import Window


@dataclass(frozen=True)
class Query:
    """The metrics and options of a call. Use `dataclasses.replace` to derive another."""

    metrics: Mapping[str, Metric]  # under the names that the caller gave them
    validator: Validator  # the rules for the arguments that hold the rows
    multioutput: object  # as the caller gave it, with any labels. The validator has its values
    lenient: frozenset[str] = frozenset()  # the metrics that are NaN outside their domain
    quantile_rtol: float = 0.0
    has_default_metrics: bool = False
    window: "Window | None" = None
    kept_keys: int | None = None  # how many keys are the caller's, if those of a history follow

    @property
    def plan(self) -> Plan:
        # Rounding to so many significant bits keeps a value within `quantile_rtol`.
        bits = math.ceil(-math.log2(self.quantile_rtol)) if self.quantile_rtol else 0
        lenient = tuple([name in self.lenient for name in self.metrics])
        return _plan(tuple(self.metrics.values()), lenient, bits, self.window, self.kept_keys)

    @property
    def scaled(self) -> list[str]:
        """The names of the metrics that need a history."""
        return [name for name, metric in self.metrics.items() if metric.scale]

    def without_scaled(self) -> "Query":
        """Return the query for the metrics that need no history."""
        metrics = {name: metric for name, metric in self.metrics.items() if not metric.scale}
        return replace(self, metrics=metrics, kept_keys=None)


@lru_cache(maxsize=256)
def _plan(
    metrics: tuple[Metric, ...],
    lenient: tuple[bool, ...],
    sketch_bits: int,
    window: "Window | None",
    kept_keys: int | None = None,
) -> Plan:
    domains = [
        (cast(Summary, metric.aggregates[0]), metric.domain)
        for metric, is_lenient in zip(metrics, lenient, strict=True)
        if metric.domain is not EVERYWHERE and not is_lenient
    ]
    aggregates = [aggregate for metric in metrics for aggregate in metric.aggregates]
    if window and (scaled := [metric for metric in metrics if metric.scale]):
        # The overall scaled error adds up each series' groups, which must then not overlap.
        aggregates += map(
            without_window, _plan(tuple(scaled), (True,) * len(scaled), 0, None).summaries
        )
    return Plan(aggregates, domains, sketch_bits, window=window, kept_keys=kept_keys)
