"""What the interval of a quantile needs: its value, sums from each bucket, and its two ends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._engine.arrays import ArraySource
from fastmetrics._engine.executor import Source, measure
from fastmetrics._engine.state import Aggregate, Plan
from fastmetrics._groups.index import GroupIndex
from fastmetrics._jit.intrinsics import accumulate_product
from fastmetrics._jit.kernel import Kernel
from fastmetrics._quantiles.quickselect import count, weigh
from fastmetrics._quantiles.search import CellQuantiles, PartialResult, Quantile
from fastmetrics._statistics.arithmetic import Floats, add, add_sum
from fastmetrics._statistics.statistic import (
    RowFunction,
    Statistic,
    Summary,
    merge_kernel,
    update_kernel,
)


@dataclass(frozen=True, eq=False)
class _RetainedQuantile(Quantile):
    """A quantile of arrays that retains each model's bracket, which may hold nearby ones too.

    Its search ends there, with NaN, so that the selections of all models can share the threads.
    """

    brackets: dict[int, Any] = field(default_factory=dict)
    model: int = 0

    def for_model(self, model: int, models: int) -> Quantile:
        return replace(self, model=model)

    def partial_result(self, synopsis: Any, cells: Any = None) -> PartialResult:
        self.brackets[self.model] = synopsis
        return PartialResult(np.full(1, np.nan))

    def at(self, model: int, level: float) -> float:
        """Return a model's quantile at a level, or NaN if that takes another read."""
        values, unfinished = self.brackets[model].copy().narrow(level)
        return math.nan if unfinished else float(values[0])


class QuantileFinder:
    """Has the value of some quantiles for each group and model, and finds others on request.

    `known` has any values that an earlier read gave, shaped (groups, models, 1). `groups` is their
    index, or None if the source has no groups.
    """

    def __init__(
        self,
        source: Source,
        quantiles: list[Quantile],
        known: Mapping[Aggregate, Floats],
        groups: GroupIndex | None,
    ) -> None:
        self._source, self._groups = source, groups
        self._retained: dict[Quantile, _RetainedQuantile] = {}
        # What is known of a quantile that has a loss is only the sum of that loss.
        self.values = {k: known[k][..., 0] for k in quantiles if k in known and not k.loss}
        unknown = [quantile for quantile in quantiles if quantile not in self.values]
        if isinstance(source, ArraySource):
            self._retained = {k: _RetainedQuantile(k.row_function, k.level) for k in unknown}
            found = self._measure(list(self._retained.values()))
            levels = (np.full_like(each, k.level) for k, each in zip(unknown, found, strict=True))
            found = self.near(list(zip(unknown, levels, strict=True)))
        else:
            found = self._measure([Quantile(k.row_function, k.level) for k in unknown])
        self.values.update(zip(unknown, found, strict=True))

    def _measure(self, quantiles: Sequence[Quantile]) -> list[Floats]:
        """Find quantiles in one search, and return each as (groups, models)."""
        if not quantiles:
            return []
        measurement = measure(Plan(quantiles, groups=self._groups), self._source)
        values = measurement.by_group if self._groups else measurement.values
        return [values[quantile][..., 0] for quantile in quantiles]

    def near(self, requests: Sequence[tuple[Quantile, Floats]]) -> list[Floats]:
        """Find quantiles at levels given as (groups, models), from any bracket that holds them."""
        values = [np.full(levels.shape, np.nan) for _, levels in requests]
        cases = [
            (number, model)
            for number, (quantile, levels) in enumerate(requests)
            for model in range(levels.size if quantile in self._retained else 0)
        ]

        def select(task: int) -> None:
            number, model = cases[task]
            quantile, levels = requests[number]
            values[number][0, model] = self._retained[quantile].at(model, levels.item(model))

        threads.run_tasks(select, len(cases))
        missed = {}
        for number, (quantile, levels) in enumerate(requests):
            if np.isnan(values[number]).any():
                # With groups, a search also covers all rows together, whose level is of no use.
                by_cell = np.append(levels, levels[0]) if self._groups else levels.ravel()
                missed[number] = CellQuantiles(
                    quantile.row_function, quantile.level, by_cell=by_cell
                )
        for number, found in zip(missed, self._measure(list(missed.values())), strict=True):
            values[number] = found
        return values


BOUND, BELOW, _, AT, _ = range(5)


@dataclass(frozen=True, eq=False)
class WeightBelow(Statistic):
    """Sums the weight of the rows whose value is below a bound, and of those at it."""

    row_function: RowFunction
    bounds: Floats  # for each cell

    width = AT + 2

    def start(self, cells: Floats) -> None:
        cells[:, BOUND] = self.bounds

    def update(self, weighted: bool) -> Kernel:
        return _update(self.row_function, weighted)

    def merge(self) -> Kernel:
        return _merge

    def sides(self) -> tuple[Summary, Summary]:
        """Return the summaries for the weight below the bound, and the weight at or below it."""
        return Summary(self, lambda f: f[BELOW]), Summary(self, lambda f: f[BELOW] + f[AT])


@cache
def _update(row_function: RowFunction, weighted: bool) -> Kernel:
    split_up = weigh if weighted else count

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        split = split_up(row_function, y, p, w, cell[BOUND], cell[BOUND], None)
        if split.alarm != 0 and not finite:
            return False
        for first, weight in ((BELOW, split.below), (AT, split.at_low)):
            if weighted:
                cell[first + 1] += weight[1]
                add(cell, first, weight[0])
            else:
                cell[first] += weight[0]
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    add_sum(cell, other, BELOW)
    add_sum(cell, other, AT)


@dataclass(frozen=True)
class SquaredWeights(Statistic):
    """The sum of the squares of the weights, which tells how many equal rows they are worth."""

    width = 1
    cost = 0

    def update(self, weighted: bool) -> Kernel:
        return _update_squares(weighted)

    def merge(self) -> Kernel:
        return _merge_squares


squared_weights = Summary(SquaredWeights(), itemgetter(0))


@cache
def _update_squares(weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        total = 0.0 if weighted else float(len(y))
        for i in range(len(y) if weighted else 0):
            total = accumulate_product(total, w[i], w[i])
        cell[0] += total if finite else 0.0
        return finite

    return update


@merge_kernel
def _merge_squares(cell: Floats, other: Floats) -> None:
    cell[0] += other[0]
