"""The bootstrap: every model's scores in each group, and their values in shared resamples.

A quantile is not a sum, but the weight below it is. So that is resampled, and turned back into a
value by way of the quantiles at the two ends of its interval, as Woodruff did for surveys.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.program import merge_into
from fastmetrics._engine.executor import LocalSource
from fastmetrics._engine.finish import Caveat, crossing_caveats, finish
from fastmetrics._engine.metric import Metric
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import DROPPED, SCORED, Aggregate, Plan, State
from fastmetrics._groups.index import GroupIndex
from fastmetrics._intervals import resampling
from fastmetrics._intervals.buckets import BucketPlan, Resampling, read_buckets
from fastmetrics._intervals.dependence import Blocks, Levels
from fastmetrics._intervals.estimates import (
    UNDEFINED,
    Estimate,
    Estimates,
    Percentiles,
    percentiles_for,
)
from fastmetrics._intervals.quantiles import QuantileFinder, WeightBelow, squared_weights
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._quantiles.search import Quantile
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Summary
from fastmetrics._statistics.sums import Maximum, row_count, total_weight

_FEWEST_BEYOND = 5  # rows, on each side of a quantile
_OF_MAXIMUM = "resampling does not hold for a maximum"
_TOO_FAR_OUT = "too few rows lie beyond the quantile"

# For each quantile, the sums that tell how it moves from one resample to the next.
Proxies: TypeAlias = Mapping[Quantile, tuple[Summary, ...]]


class _OpenEstimate(NamedTuple):
    """The estimate of a quantile, while the values at the ends of its interval are not known."""

    estimate: Estimate
    levels: list[float]  # of the lower and the upper end
    shares: list[Floats]  # how far each resample goes towards each end, where 1 is all the way

    def close(self, low: float, high: float) -> Estimate:
        """Complete the estimate, given the quantiles at its two levels."""
        value = self.estimate.value
        draws = value + ((low - value) * self.shares[0] + (high - value) * self.shares[1])
        return _with_draws(self.estimate, draws, (low, high))


# Those of one group: for each model, each metric's estimate.
_GroupEstimates: TypeAlias = list[dict[str, Estimate | _OpenEstimate]]


def estimate(
    query: Query,
    source: LocalSource,
    models: int,
    options: Resampling,
    known: Mapping[Aggregate, Floats] = {},
    first_state: State | None = None,
) -> tuple[list[Estimates], list[Caveat]]:
    """Score each model with intervals, in each group of the source's state from a first read.

    Without that state, the source has no keys and the list has one item. `known` has any quantiles
    that the first read found.
    """
    index = first_state and first_state.index
    quantiles = QuantileFinder(source, query.plan.quantiles, known, index)
    proxies = {each: _proxies(each, values.ravel()) for each, values in quantiles.values.items()}
    extra = [*itertools.chain(*proxies.values()), squared_weights] if proxies else []
    groups = len(index) if index else 1
    plan = BucketPlan([*query.plan.summaries, *extra], query.plan.domains, groups, models)
    buckets = read_buckets(plan, source, options, first_state)

    totals = buckets.state.regroup(
        buckets.groups, GroupIndex.from_integers("id", np.arange(groups))
    )
    with np.errstate(all="ignore"):
        aggregates: dict[Aggregate, Floats] = {k: totals.value_of(k) for k in plan.summaries}
    for quantile, values in quantiles.values.items():
        aggregates[quantile] = (
            aggregates[proxies[quantile][0]] if quantile.loss else values[..., None]
        )
    outside_domain = {name: query.metrics[name].domain.message for name in query.lenient}
    by_cell = aggregates if index else {key: values[0] for key, values in aggregates.items()}
    scores, caveats = finish(query, by_cell, outside_domain)

    def resample(group: int) -> _GroupEstimates:
        cells = buckets.state.flat_cells[slice(*buckets.edges[group : group + 2])]
        with np.errstate(all="ignore"):
            return _resample_group(
                query.metrics,
                _GroupBuckets(plan, cells[plan.value_of(total_weight, cells)[:, 0] != 0], proxies),
                {key: values[group, :, 0] for key, values in aggregates.items()},
                {name: values.reshape(groups, models)[group] for name, values in scores.items()},
                options,
            )

    by_group = threads.run_in_order(functools.partial(resample, group) for group in range(groups))
    _close_intervals(query.metrics, by_group, quantiles)
    return [
        Estimates(cast(list[dict[str, Estimate]], each), n[SCORED], n[DROPPED], buckets.clusters)
        for each, n in zip(by_group, totals.row_counts.tolist(), strict=True)
    ], caveats + crossing_caveats(totals.crossed)


def _proxies(quantile: Quantile, values: Floats) -> tuple[Summary, ...]:
    """Return the sums that tell how a quantile moves, given its value in each group and model."""
    if quantile.loss:  # the quantile minimises that loss, so may be held still
        return (quantile.baseline(values).total,)
    return WeightBelow(quantile.row_function, values).sides()


class _GroupBuckets:
    """The buckets of one group that are resampled, with the statistics of every model in each."""

    def __init__(self, plan: Plan, cells: Floats, proxies: Proxies) -> None:
        self.plan, self.cells, self.proxies = plan, cells, proxies
        self.weights = weights = plan.value_of(total_weight, cells)[:, 0]
        self.effective_size = float(effective_count(weights)) if weights.any() else 0.0
        others = resampling.all_but_one(plan, cells)
        # Each sum over all buckets but one, shaped (models, buckets).
        self.leave_one_out = {each: plan.value_of(each, others).T for each in plan.summaries}

    def in_blocks(self, count: int) -> "_GroupBuckets":
        """Merge neighbouring buckets into so many blocks."""
        if count == len(self.cells):
            return self
        blocks = resampling.padded(self.plan, self.cells[:0], count)
        merge_into(self.plan, blocks, resampling.block_numbers(len(self.cells), count), self.cells)
        return _GroupBuckets(self.plan, blocks, self.proxies)

    def jackknife(self, metric: Metric) -> Floats:
        """Score each model without each bucket. For a quantile, give the share of weight below."""

        def value(aggregate: Aggregate) -> Floats:
            if isinstance(aggregate, Summary):
                return self.leave_one_out[aggregate]
            total = cast(Floats, sum(self.leave_one_out[k] for k in self.proxies[aggregate]))
            return total if aggregate.loss else total / self.leave_one_out[total_weight]

        return np.asarray(metric.finish(*map(value, metric.aggregates)))

    def draw_sums(
        self, model: int, totals: Mapping[Summary, float], seed: int, resamples: int
    ) -> dict[Aggregate, Floats]:
        """Return some sums of one model in each resample, given their totals over all buckets."""
        shares = np.array(
            [resampling.shares(total, self.leave_one_out[k][model]) for k, total in totals.items()]
        )
        if not resampling.is_lopsided(shares):
            return dict(
                zip(totals, resampling.resampled_sums(shares, seed, resamples), strict=True)
            )
        cells = np.ascontiguousarray(self.cells[:, model : model + 1])
        merged = resampling.merged_resamples(self.plan, cells, seed, resamples)
        return {summary: self.plan.value_of(summary, merged)[:, 0] for summary in totals}


def _resample_group(
    metrics: Mapping[str, Metric],
    buckets: _GroupBuckets,
    aggregates: Mapping[Aggregate, Floats],
    scores: Mapping[str, Floats],
    options: Resampling,
) -> _GroupEstimates:
    """Estimate the metrics in one group, given the aggregates and scores of each model there."""
    # Every metric gets its place now, to keep their order. Only a maximum's is not replaced.
    by_model: _GroupEstimates = [
        {name: Estimate(scores[name].item(model), note=_OF_MAXIMUM) for name in metrics}
        for model in range(len(aggregates[row_count]))
    ]
    in_blocks, rows = functools.cache(buckets.in_blocks), int(aggregates[row_count][0])
    for blocks, alike in _choose_blocks(metrics, buckets, options).items():
        sample = in_blocks(blocks.number)
        chosen = percentiles_for(
            options.confidence, sample.effective_size, options.units, blocks, rows
        )
        for model, estimates in enumerate(by_model):
            totals = {aggregate: values.item(model) for aggregate, values in aggregates.items()}
            draws = _draw_aggregates(alike, sample, model, totals, options.seed, chosen.resamples)
            for name, metric in alike.items():
                value = scores[name].item(model)
                estimates[name] = _estimate(metric, value, sample.proxies, totals, draws, chosen)
    return by_model


def _choose_blocks(
    metrics: Mapping[str, Metric], buckets: _GroupBuckets, options: Resampling
) -> dict[Blocks, dict[str, Metric]]:
    """Choose the blocks for each metric that can be resampled, and group the metrics by them."""
    grouped: dict[Blocks, dict[str, Metric]] = {}
    levels = (
        Levels(buckets.weights) if options.is_automatic and buckets.effective_size > 0 else None
    )
    for name, metric in metrics.items():
        first = metric.aggregates[0]
        if not (isinstance(first, Summary) and isinstance(first.statistic, Maximum)):
            blocks = Blocks(len(buckets.cells))
            if levels:
                blocks = levels.choose(buckets.jackknife(metric), options.buckets)
            grouped.setdefault(blocks, {})[name] = metric
    return grouped


def _draw_aggregates(
    metrics: Mapping[str, Metric],
    sample: _GroupBuckets,
    model: int,
    totals: Mapping[Aggregate, float],
    seed: int,
    resamples: int,
) -> dict[Aggregate, Floats]:
    """Return every sum that one model's metrics need in each resample, proxies included."""
    if not resamples:
        return {}
    aggregates = [aggregate for metric in metrics.values() for aggregate in metric.aggregates]
    sums = [aggregate for aggregate in aggregates if isinstance(aggregate, Summary)]
    quantiles = [aggregate for aggregate in aggregates if isinstance(aggregate, Quantile)]
    sums += [each for quantile in quantiles for each in (*sample.proxies[quantile], total_weight)]
    draws = sample.draw_sums(model, {each: totals[each] for each in sums}, seed, resamples)
    return draws | {each: draws[sample.proxies[each][0]] for each in quantiles if each.loss}


def _estimate(
    metric: Metric,
    value: float,
    proxies: Proxies,
    totals: Mapping[Aggregate, float],
    draws: Mapping[Aggregate, Floats],
    percentiles: Percentiles,
) -> Estimate | _OpenEstimate:
    """Give a score its interval, or the reason why it has none."""
    tail, resamples, note = percentiles
    if not (resamples and math.isfinite(value)):
        return Estimate(value, note=UNDEFINED if resamples else note)
    quantile = next((each for each in metric.aggregates if isinstance(each, Quantile)), None)
    if (
        quantile
        and _effective_rows(totals) * min(quantile.level, 1 - quantile.level) < _FEWEST_BEYOND
    ):
        return Estimate(value, note=_TOO_FAR_OUT)
    estimate = Estimate(value, note=note, tail=tail)
    if not quantile or quantile.loss:
        return _with_draws(
            estimate, np.asarray(metric.finish(*(draws[k] for k in metric.aggregates)))
        )

    # More weight below the quantile pulls it down; less at or below it pushes it up.
    pulls = [
        sign * (draws[proxy] / draws[total_weight] - totals[proxy] / totals[total_weight])
        for sign, proxy in zip((1, -1), proxies[quantile], strict=True)
    ]
    down, up = (max(resampling.percentiles(pull, tail)[1], 1e-12) for pull in pulls)
    if not down < quantile.level < 1 - up:
        return Estimate(value, note=_TOO_FAR_OUT)
    levels = [quantile.level - down, quantile.level + up]
    return _OpenEstimate(estimate, levels, [pulls[0].clip(0) / down, pulls[1].clip(0) / up])


def _effective_rows(totals: Mapping[Aggregate, float]) -> float:
    """Return how many rows of equal weight a group's rows are worth, by Kish's formula."""
    weight, squares = totals[total_weight], totals[squared_weights]
    return weight * (weight / squares) if 0 < squares < math.inf else totals[row_count]


def _with_draws(
    estimate: Estimate, draws: Floats, bounds: tuple[float, float] | None = None
) -> Estimate:
    """Add the resampled scores to an estimate, with their percentiles unless given `bounds`."""
    if not np.isfinite(draws).all():
        return Estimate(estimate.value, note="undefined in some resamples")
    low, high = bounds or resampling.bounds(estimate.value, draws, estimate.tail)
    return estimate._replace(low=low, high=high, draws=draws)


def _close_intervals(
    metrics: Mapping[str, Metric], by_group: list[_GroupEstimates], quantiles: QuantileFinder
) -> None:
    """Find the ends of all the open intervals in one search, and replace them by estimates."""
    requests, waiting = [], []
    for name, metric in metrics.items():
        unfinished = {
            (group, model): estimate
            for group, by_model in enumerate(by_group)
            for model, estimates in enumerate(by_model)
            if isinstance(estimate := estimates[name], _OpenEstimate)
        }
        if unfinished:
            quantile = cast(Quantile, metric.aggregates[0])
            levels = np.full((2, len(by_group), len(by_group[0])), quantile.level)
            for (group, model), estimate in unfinished.items():
                levels[:, group, model] = estimate.levels
            requests += [(quantile, levels[0]), (quantile, levels[1])]
            waiting.append((name, unfinished))
    ends = quantiles.near(requests)
    with np.errstate(all="ignore"):
        for (name, unfinished), low, high in zip(waiting, ends[::2], ends[1::2], strict=True):
            for cell, estimate in unfinished.items():
                by_group[cell[0]][cell[1]][name] = estimate.close(low.item(cell), high.item(cell))
