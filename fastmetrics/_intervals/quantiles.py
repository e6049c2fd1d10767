"""Finding each model's quantiles, and then the nearby ones at which their intervals end."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._engine.arrays import ArraySource
from fastmetrics._engine.executor import Source, measure
from fastmetrics._engine.plan import Aggregate, Plan
from fastmetrics._engine.state import State
from fastmetrics._quantiles.search import CellQuantiles, PartialResult, Quantile
from fastmetrics._statistics.arithmetic import Floats


@dataclass(frozen=True, eq=False)
class _RetainedQuantile(Quantile):
    """A quantile of arrays that retains each model's bracket, which may hold nearby ones too."""

    brackets: dict[int, Any] = field(default_factory=dict)
    model: int = 0

    def for_model(self, model: int) -> Quantile:
        return replace(self, model=model)

    def partial_result(self, synopsis: Any, cells: Any = None) -> PartialResult:
        self.brackets[self.model] = synopsis
        return super().partial_result(synopsis.copy())

    def at(self, model: int, level: float) -> float:
        """Return a model's quantile at another level, or NaN if that takes another read."""
        values, unfinished = self.brackets[model].copy().narrow(level)
        return math.nan if unfinished else float(values[0])


class QuantileFinder:
    """Has the value of some quantiles for each group and model, and finds others on request.

    `known` has any values that an earlier read gave, shaped (groups, models, 1). `by` is the state
    whose order of groups they follow, or None if the source has no groups.
    """

    def __init__(
        self,
        source: Source,
        quantiles: list[Quantile],
        known: Mapping[Aggregate, Floats],
        by: State | None,
    ) -> None:
        self._source, self._state = source, by
        self._retained: dict[Quantile, _RetainedQuantile] = {}
        # What is known of a quantile that has a loss is only the sum of that loss.
        self.values = {k: known[k][..., 0] for k in quantiles if k in known and not k.loss}
        unknown = [quantile for quantile in quantiles if quantile not in self.values]
        if isinstance(source, ArraySource):
            self._retained = {k: _RetainedQuantile(k.row_function, k.level) for k in unknown}
        plain = [self._retained.get(k) or Quantile(k.row_function, k.level) for k in unknown]
        self.values.update(zip(unknown, self._measure(plain), strict=True))

    def _measure(self, quantiles: Sequence[Quantile]) -> list[Floats]:
        """Find quantiles in one search, and return each as (groups, models)."""
        if not quantiles:
            return []
        measurement = measure(Plan(quantiles), self._source)
        values = (
            measurement.in_order_of(self._state).by_group if self._state else measurement.values
        )
        return [values[quantile][..., 0] for quantile in quantiles]

    def near(self, requests: Sequence[tuple[Quantile, Floats]]) -> list[Floats]:
        """Find quantiles at other levels, each given as (groups, models) beside a known one."""
        values = threads.in_order(partial(self._from_brackets, *request) for request in requests)
        missed = {}
        for number, (quantile, levels) in enumerate(requests):
            if np.isnan(values[number]).any():
                # With groups, a search also covers all rows together, whose level is of no use.
                by_cell = np.append(levels, levels[0]) if self._state else levels.ravel()
                missed[number] = CellQuantiles(
                    quantile.row_function, quantile.level, by_cell=by_cell
                )
        for number, found in zip(missed, self._measure(list(missed.values())), strict=True):
            values[number] = found
        return values

    def _from_brackets(self, quantile: Quantile, levels: Floats) -> Floats:
        """Return what the retained brackets tell of other levels, with NaN for the rest."""
        if not (retained := self._retained.get(quantile)):
            return np.full(levels.shape, np.nan)
        return np.array([[retained.at(model, level) for model, level in enumerate(levels[0])]])
