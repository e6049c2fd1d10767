"""Each model's scores, and their values in shared resamples.

A quantile is not a sum, but the weight below it is. So that is resampled, and turned back into a
value by way of the quantiles at the two ends of its interval, as Woodruff did for surveys.
"""

import functools
import itertools
import math
from collections.abc import Collection, Mapping
from typing import cast

import numpy as np

from fastmetrics._cpu.program import merge_into
from fastmetrics._engine.executor import measure
from fastmetrics._engine.metric import Metric
from fastmetrics._engine.scoring import finish, of_crossing, plan_for
from fastmetrics._engine.state import DROPPED, SCORED, Aggregate, Plan
from fastmetrics._inputs.multioutput import UNIFORM
from fastmetrics._intervals import resampling
from fastmetrics._intervals.buckets import Hashed, Resampling
from fastmetrics._intervals.dependence import Blocks, Levels
from fastmetrics._intervals.estimates import (
    UNDEFINED,
    Estimate,
    Estimates,
    Percentiles,
    percentiles_for,
)
from fastmetrics._intervals.quantiles import ModelQuantiles
from fastmetrics._intervals.runs import Runs
from fastmetrics._intervals.split import Split, squared_weights
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._quantiles.search import Quantile
from fastmetrics._sources.models import Models
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Summary
from fastmetrics._statistics.sums import Maximum, row_count, total_weight

_FEWEST_BEYOND = 5  # rows, on each side of a quantile

# For each quantile, the sums that tell how it moves from one resample to the next.
StandIns = Mapping[Quantile, tuple[Summary, ...]]


def _stand_ins(aggregate: Quantile, quantiles: Floats) -> tuple[Summary, ...]:
    """Sums that tell how a need moves, given each model's quantile."""
    if aggregate.loss:  # the quantile minimises it, so may be held still
        return (aggregate.baseline(quantiles).total,)
    return Split(aggregate.row_function, quantiles).sides()


def _is_maximum(metric: Metric) -> bool:
    first = metric.aggregates[0]
    return isinstance(first, Summary) and isinstance(first.statistic, Maximum)


class _Sample:
    """The buckets that are resampled, with the sums of every model in each."""

    def __init__(self, plan: Plan, cells: Floats) -> None:
        self.plan, self.cells = plan, cells
        self.weights = weights = plan.value_of(total_weight, cells)[:, 0]
        others = resampling.all_but_one(plan, cells)
        # How many buckets of equal weight these are worth.
        self.worth = float(effective_count(weights)) if weights.any() else 0.0
        # Each sum of all buckets but one, shaped (models, buckets).
        self.without = {each: plan.value_of(each, others).T for each in plan.summaries}

    def in_blocks(self, count: int) -> "_Sample":
        """Merge neighbouring buckets into so many."""
        if count == len(self.cells):
            return self
        blocks = resampling.padded(self.plan, self.cells[:0], count)
        merge_into(self.plan, blocks, resampling.block_numbers(len(self.cells), count), self.cells)
        return _Sample(self.plan, blocks)

    def jackknife(self, metric: Metric, stand_ins: StandIns) -> Floats:
        """Score each model without each bucket. For a quantile, give the share of weight below."""

        def value(aggregate: Aggregate) -> Floats:
            if isinstance(aggregate, Summary):
                return self.without[aggregate]
            total = cast(Floats, sum(self.without[each] for each in stand_ins[aggregate]))
            return total if aggregate.loss else total / self.without[total_weight]

        return np.asarray(metric.finish(*map(value, metric.aggregates)))


class _Model:
    """One model's sums and quantiles over all rows, and their values in resamples."""

    def __init__(
        self,
        number: int,
        sums: Mapping[Aggregate, Floats],
        stand_ins: StandIns,
        quantiles: ModelQuantiles,
    ) -> None:
        self._number, self._stand_ins, self._quantiles = number, stand_ins, quantiles
        self.found = {aggregate: values.item(number) for aggregate, values in sums.items()}
        for aggregate, quantile in quantiles.found.items():
            self.found[aggregate] = (
                self.found[stand_ins[aggregate][0]] if aggregate.loss else quantile
            )

    def estimates(
        self,
        metrics: Mapping[str, Metric],
        values: Mapping[str, float],
        sample: _Sample,
        percentiles: Percentiles,
        seed: int,
    ) -> dict[str, Estimate]:
        """Give an interval to the value of each metric, or the reason why it has none."""
        tail, resamples, note = percentiles
        if not resamples:
            return {name: Estimate(values[name], note=note) for name in metrics}
        aggregates = [aggregate for metric in metrics.values() for aggregate in metric.aggregates]
        quantiles = list(
            dict.fromkeys(aggregate for aggregate in aggregates if isinstance(aggregate, Quantile))
        )
        sums = [aggregate for aggregate in aggregates if isinstance(aggregate, Summary)]
        sums += [
            each for aggregate in quantiles for each in (*self._stand_ins[aggregate], total_weight)
        ]
        draws = self._resample_sums(list(dict.fromkeys(sums)), sample, seed, resamples)
        bounds = self._resample_quantiles(quantiles, draws, tail)

        estimates = {}
        for name, metric in metrics.items():
            value = values[name]
            if not math.isfinite(value):
                estimates[name] = Estimate(value, note=UNDEFINED)
            elif not all(aggregate in draws for aggregate in metric.aggregates):
                estimates[name] = Estimate(value, note="too few rows lie beyond the quantile")
            else:
                own = np.asarray(
                    metric.finish(*(draws[aggregate] for aggregate in metric.aggregates))
                )
                if np.isfinite(own).all():
                    low, high = bounds.get(metric.aggregates[0]) or resampling.bounds(
                        value, own, tail
                    )
                    estimates[name] = Estimate(value, low, high, note, own, tail)
                else:
                    estimates[name] = Estimate(value, note="undefined in some resamples")
        return estimates

    def _resample_sums(
        self, sums: list[Summary], sample: _Sample, seed: int, resamples: int
    ) -> dict[Aggregate, Floats]:
        number, plan = self._number, sample.plan
        table = np.array(
            [resampling.shares(self.found[each], sample.without[each][number]) for each in sums]
        )
        if resampling.is_lopsided(table):
            identity = plan.identity(sample.cells.shape[1])[number]
            own = np.ascontiguousarray(sample.cells[:, number : number + 1])
            cells = resampling.merged_resamples(plan, identity, own, seed, resamples)
            return {each: plan.value_of(each, cells)[:, 0] for each in sums}
        return dict(zip(sums, resampling.resampled_sums(table, seed, resamples), strict=True))

    def _resample_quantiles(
        self, quantiles: list[Quantile], draws: dict[Aggregate, Floats], tail: float
    ) -> dict[Aggregate, tuple[float, float]]:
        """Add the draws of those that have enough rows, and return the bounds of quantiles."""
        sides: dict[Quantile, list[tuple[Quantile, Floats]]] = {}
        for aggregate in quantiles:
            stand_ins = self._stand_ins[aggregate]
            if self._effective_rows() * min(aggregate.level, 1 - aggregate.level) < _FEWEST_BEYOND:
                continue
            if aggregate.loss:
                draws[aggregate] = draws[stand_ins[0]]
                continue
            # More weight below the quantile pulls it down; less at or below it pushes it up.
            pulls = [
                sign * (draws[k] / draws[total_weight] - self.found[k] / self.found[total_weight])
                for sign, k in zip((1, -1), stand_ins, strict=True)
            ]
            down, up = (max(resampling.percentiles(pull, tail)[1], 1e-12) for pull in pulls)
            if down < aggregate.level < 1 - up:
                sides[aggregate] = [
                    (
                        Quantile(aggregate.row_function, aggregate.level + reach),
                        pull.clip(0) / abs(reach),
                    )
                    for reach, pull in zip((-down, up), pulls, strict=True)
                ]

        found = self._quantiles.near(
            {end: aggregate for aggregate, pair in sides.items() for end, _ in pair}
        )
        for aggregate, pair in sides.items():
            value = self.found[aggregate]
            draws[aggregate] = value + sum((found[end] - value) * way for end, way in pair)  # type: ignore[assignment]
        return {
            aggregate: (found[low], found[high])
            for aggregate, ((low, _), (high, _)) in sides.items()
        }

    def _effective_rows(self) -> float:
        """Return how many rows of equal weight these are worth, by Kish's formula."""
        weight, squares = self.found[total_weight], self.found[squared_weights]
        return weight * (weight / squares) if 0 < squares < math.inf else self.found[row_count]


def estimate(
    metrics: Mapping[str, Metric],
    lenient: Collection[str],
    data: Models,
    count: int,
    how: Resampling,
) -> Estimates:
    """Find each model's quantiles, read once into buckets for them all, and resample those."""
    asked = plan_for(metrics, lenient)
    quantiles = [ModelQuantiles(data, number, asked.quantiles) for number in range(count)]
    stand_ins = {
        aggregate: _stand_ins(aggregate, np.array([own.found[aggregate] for own in quantiles]))
        for aggregate in asked.quantiles
    }
    for_quantiles = [*itertools.chain(*stand_ins.values()), squared_weights] if stand_ins else []
    plan = Plan([*asked.summaries, *for_quantiles], asked.domains)
    source = Runs(data, count, how) if how.is_automatic else Hashed(data, count, how)
    measured = measure(plan, source)
    state, totals = measured.state, measured.state.rows.sum(axis=0).tolist()

    models = [_Model(k, measured.overall, stand_ins, own) for k, own in enumerate(quantiles)]
    values, caveats = [], []
    for model in models:
        found = {aggregate: np.array([value]) for aggregate, value in model.found.items()}
        scores = finish(metrics, found, UNIFORM, source, lenient)
        values.append({name: float(value) for name, value in scores.values.items()})
        caveats += scores.caveats

    maximum = "resampling does not hold for a maximum"  # the others get their own below
    by_model = [{name: Estimate(own[name], note=maximum) for name in metrics} for own in values]
    with np.errstate(all="ignore"):
        buckets = _Sample(plan, state.cells[state.value_of(total_weight)[:, 0] != 0])
        in_blocks = functools.cache(buckets.in_blocks)
        for blocks, alike in _by_blocks(metrics, buckets, stand_ins, how).items():
            sample = in_blocks(blocks.number)
            chosen = percentiles_for(
                how.confidence, sample.worth, how.units, blocks, totals[SCORED]
            )
            for model, own, estimates in zip(models, values, by_model, strict=True):
                estimates |= model.estimates(alike, own, sample, chosen, how.seed)
    caveats += of_crossing(state.crossed)
    return Estimates(by_model, totals[SCORED], totals[DROPPED], len(source.clusters), caveats)


def _by_blocks(
    metrics: Mapping[str, Metric], buckets: _Sample, stand_ins: StandIns, how: Resampling
) -> dict[Blocks, dict[str, Metric]]:
    """Choose the blocks for each metric that can be resampled, and group the metrics by them."""
    grouped: dict[Blocks, dict[str, Metric]] = {}
    levels = Levels(buckets.weights) if how.is_automatic and buckets.worth > 0 else None
    for name, metric in metrics.items():
        if not _is_maximum(metric):
            blocks = Blocks(len(buckets.cells))
            if levels:
                blocks = levels.choose(buckets.jackknife(metric, stand_ins), how.buckets)
            grouped.setdefault(blocks, {})[name] = metric
    return grouped
