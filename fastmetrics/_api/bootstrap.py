"""Each model's scores, and their values in shared resamples. docs/comparing.md has the method.

A quantile is not a sum, but the weight below it is. So that is resampled, and turned back into a
value by way of the quantiles at the two ends of its interval, as Woodruff did for surveys.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmetrics._api.rows import Rows
from fastmetrics._api.stream import Stream
from fastmetrics._backends import threads
from fastmetrics._backends.program import merge_into, pool
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.split import Split
from fastmetrics._core.statistic import Summary
from fastmetrics._core.sums import Maximum, Sum, row_count, total_weight
from fastmetrics._driver import resampling
from fastmetrics._driver.passes import Need
from fastmetrics._driver.quantiles import (
    LossOfQuantile,
    Neighbourhood,
    Quantile,
    Search,
    effective_count,
)
from fastmetrics._metrics.metric import Metric
from fastmetrics._metrics.scoring import Caveat, finish, needs_of
from fastmetrics._sources import buckets

FEWEST_UNITS = 8
_FEWEST_BEYOND = 5


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan
    note: str | None = None
    draws: Floats | None = None  # the score in each resample


class Estimates(NamedTuple):
    by_model: list[dict[str, Estimate]]
    tail: float  # the share of draws beyond each bound
    n: int
    n_omitted: int
    clusters: int  # 0 without them; any number over `MOST_COUNTED` says only that
    caveats: list[Caveat]


def _stand_ins(search: Search, quantile: float) -> tuple[Summary, ...]:
    """Sums that tell how a search's result moves."""
    if isinstance(search, LossOfQuantile):  # the quantile minimises it, so may be held still
        return (Sum(search.loss, search.level, baselines=(quantile,)).total,)
    return Split(search.term, quantile).sides()


class _Model:
    """One model's buckets, from the first row to its estimates."""

    def __init__(self, rows: Rows, number: int) -> None:
        self._rows, self._number, self._metrics = rows, number, rows.request.metrics
        searches = [need for need in needs_of(self._metrics) if not isinstance(need, Summary)]
        self._near = {each: Neighbourhood(each.term, each.level) for each in searches}
        found = rows.measure(number, list(self._near.values())) if searches else {}
        self._quantiles = {each: found[quantile] for each, quantile in self._near.items()}
        self._stand_ins = {each: _stand_ins(each, at) for each, at in self._quantiles.items()}

        def summed(metric: Metric) -> Metric:
            sums = (self._stand_ins.get(need, (need,)) for need in metric.needs)  # type: ignore[arg-type]
            return replace(metric, needs=sum(sums, ()))

        metrics = {name: summed(metric) for name, metric in self._metrics.items()}
        self.stream = Stream(rows.request.with_metrics(metrics))
        self.plan = self.stream.tally.plan
        self.cells = np.tile(self.plan.identity(1), (buckets.BUCKETS, 1, 1))

    def settle(self, rows: int, clustered: bool) -> None:
        """Find each need, and what it would be without each bucket."""
        tally, cells = self.stream.tally, self.cells
        while len(cells) > buckets.buckets_for(rows):
            cells = resampling.in_pairs(self.plan, cells)
        pooled, others = pool(self.plan, cells), resampling.all_but_one(self.plan, cells)
        self._occupied = tally.read(row_count, cells)[:, 0] > 0
        weights = tally.read(total_weight, cells)[self._occupied, 0]
        self.worth = float(effective_count(weights)) if weights.any() else 0.0  # in equal buckets
        self._found: dict[Need, float] = {
            each: tally.read(each, pooled).item() for each in tally.summaries
        }
        self._without = {each: tally.read(each, others)[:, 0] for each in tally.summaries}
        for search, quantile in self._quantiles.items():
            is_loss = isinstance(search, LossOfQuantile)
            self._found[search] = self._found[self._stand_ins[search][0]] if is_loss else quantile
        self._occupied_cells = cells[self._occupied]
        self.scored = int(self._found[row_count])
        self._weighty_rows = float(self.scored)
        if not clustered and weights.any():  # how uneven the buckets are tells how few count
            unevenness = np.divide(1, self.worth) - 1 / len(cells)
            self._weighty_rows = min(self.scored, 1.2 / max(unevenness, 1e-300))

    def values(self) -> tuple[dict[str, float], list[Caveat]]:
        found = {need: np.array([value]) for need, value in self._found.items()}
        request = self._rows.request
        scores = finish(self._metrics, found, request.averaging, request.excuse)
        return {name: float(value) for name, value in scores.values.items()}, scores.caveats

    def estimates(self, values: dict[str, float], seed: int, tail: float) -> dict[str, Estimate]:
        draws = self._resample_summaries(seed, resampling.resamples_for(tail))
        bounds = self._resample_searches(draws, tail)

        estimates = {}
        for name, metric in self._metrics.items():
            value, first = values[name], metric.needs[0]
            if not math.isfinite(value):
                estimates[name] = Estimate(value, note="the score is undefined")
            elif isinstance(first, Summary) and isinstance(first.statistic, Maximum):
                estimates[name] = Estimate(value, note="resampling does not hold for a maximum")
            elif not all(need in draws for need in metric.needs):
                estimates[name] = Estimate(value, note="too few rows lie beyond the quantile")
            else:
                own = np.asarray(metric.finish(*(draws[need] for need in metric.needs)))
                if np.isfinite(own).all():
                    low, high = bounds.get(first) or resampling.bounds(value, own, tail)
                    estimates[name] = Estimate(value, low, high, None, own)
                else:
                    estimates[name] = Estimate(value, note="undefined in some resamples")
        return estimates

    def _resample_summaries(self, seed: int, resamples: int) -> dict[Need, Floats]:
        needs = self._without
        table = np.array(
            [resampling.shares(self._found[k], needs[k][self._occupied]) for k in needs]
        )
        if resampling.is_lopsided(table):
            cells = resampling.merged_resamples(self.plan, self._occupied_cells, seed, resamples)
            return {each: self.stream.tally.read(each, cells)[:, 0] for each in needs}
        moves = resampling.deviations(table, seed, resamples)
        return {each: self._found[each] + move for each, move in zip(needs, moves, strict=True)}

    def _resample_searches(
        self, draws: dict[Need, Floats], tail: float
    ) -> dict[Need, tuple[float, float]]:
        """Add the draws of those that have enough rows, and return the bounds of quantiles."""
        sides: dict[Search, list[tuple[Quantile, Floats]]] = {}
        for search, stand_ins in self._stand_ins.items():
            if self._weighty_rows * min(search.level, 1 - search.level) < _FEWEST_BEYOND:
                continue
            if isinstance(search, LossOfQuantile):
                draws[search] = draws[stand_ins[0]]
                continue
            # More weight below the quantile pulls it down; less at or below it pushes it up.
            pulls = [
                sign * (draws[k] / draws[total_weight] - self._found[k] / self._found[total_weight])
                for sign, k in zip((1, -1), stand_ins, strict=True)
            ]
            down, up = (max(resampling.percentiles(pull, tail)[1], 1e-12) for pull in pulls)
            if down < search.level < 1 - up:
                sides[search] = [
                    (Quantile(search.term, search.level + reach), pull.clip(0) / abs(reach))
                    for reach, pull in zip((-down, up), pulls, strict=True)
                ]

        ends = {end: self._near[search] for search, pair in sides.items() for end, _ in pair}
        nearby = threads.in_order(partial(near.at, end.level) for end, near in ends.items())
        found: dict[Need, float] = dict(zip(ends, nearby, strict=True))
        if missed := [end for end, value in found.items() if math.isnan(value)]:
            found |= self._rows.measure(self._number, missed)
        for search, pair in sides.items():
            value = self._found[search]
            draws[search] = value + sum((found[end] - value) * way for end, way in pair)  # type: ignore[assignment]
        return {
            search: (found[low], found[high]) for search, ((low, _), (high, _)) in sides.items()
        }


def _fill(rows: Rows, models: list[_Model], seed: int) -> tuple[int, int]:
    """Read once, into every model's buckets. Gives the rows, and the clusters that were counted."""
    plans, seen = [model.plan for model in models], 0
    hashes: set[int] = set()
    for sources, clusters in rows.read():
        slabs = buckets.reduce(plans, sources, clusters, seen, seed, hashes)
        for number, slab, places, cells in slabs:
            models[number].stream.check_domains(slab, cells)
            merge_into(plans[number], models[number].cells, places, cells)
        seen += sources[0].rows
    return seen, len(hashes)


def estimate(rows: Rows, count: int, confidence: float, seed: int) -> Estimates:
    models = [_Model(rows, number) for number in range(count)]
    seen, clusters = _fill(rows, models, seed)
    units = "clusters" if clusters else "rows"
    with np.errstate(all="ignore"):
        for model in models:
            model.settle(seen, bool(clusters))
        values, caveats = zip(*(model.values() for model in models), strict=True)
        worth = models[0].worth
        tail = resampling.tail_share(confidence, worth) if worth >= FEWEST_UNITS else 0.0
        if tail * resampling.MOST_RESAMPLES >= 1:
            by_model = [m.estimates(v, seed, tail) for m, v in zip(models, values, strict=True)]
        else:
            note = f"too few {units} for so high a confidence"
            if not tail:
                note = f"too few {units}: it takes about {FEWEST_UNITS} of like weight"
            by_model = [{k: Estimate(v, note=note) for k, v in own.items()} for own in values]
    n = models[0].scored
    return Estimates(
        by_model, tail, n, seen - n, clusters, [each for own in caveats for each in own]
    )
