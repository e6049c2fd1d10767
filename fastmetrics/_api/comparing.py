"""From models to a `Comparison`: which reads it takes, and how their results are put together."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._api.comparison import Comparison, Terms
from fastmetrics._api.query import Query
from fastmetrics._api.report import Groups, Report
from fastmetrics._engine.scoring import Caveat, warn
from fastmetrics._intervals.bootstrap import estimate
from fastmetrics._intervals.buckets import FEWER_BUCKETS, Resampling
from fastmetrics._intervals.by_group import each_group
from fastmetrics._intervals.estimates import Estimate, Estimates
from fastmetrics._intervals.series import ONE_SERIES, over_series, resampling_units
from fastmetrics._sources.models import Models

MOST_INTERVALS = 2000  # groups times models; each takes some milliseconds, and 16 KB a metric


class _Scores(Sequence[Estimates]):
    """Those of each group with no interval, made when they are asked for."""

    def __init__(self, reports: list[Report]) -> None:
        self._reports = reports

    def __len__(self) -> int:
        return len(self._reports[0].n)

    def __getitem__(self, group: Any) -> Any:
        first = self._reports[0]
        by_model = [{k: Estimate(v.item(group)) for k, v in own.items()} for own in self._reports]
        return Estimates(by_model, first.n.item(group), first.n_omitted.item(group))


def _refuse_many(groups: Groups, models: int) -> None:
    if len(groups.labels) * models > MOST_INTERVALS:
        raise ValueError(
            f"{len(groups.labels):,} groups by {models} model(s) are too many for intervals, whose "
            f"limit is {MOST_INTERVALS:,}. Group more coarsely; or for the scores and differences "
            "alone, use confidence=None."
        )


def _reports(
    query: Query, data: Models, count: int, limited: bool, history: Any, numerals: bool
) -> tuple[list[Report], list[Caveat]]:
    """Each model as `evaluate` scores it. But no weight at all is NaN, as with intervals."""
    reports, caveats = [], []
    for source in data.each_source(count, query.plan):
        source.refuses_no_weight = False
        report, more = query.scored(source, numerals, history)
        if limited and report._groups:
            _refuse_many(report._groups, count)
        reports.append(report)
        caveats += more
    return reports, caveats


def _with_intervals(
    query: Query, scores: Estimates, rows: Models | None, how: Resampling
) -> Estimates:
    """Scaled errors get none here. If there are no others, there need be no `rows`."""
    noted = [{k: v._replace(note=ONE_SERIES) for k, v in own.items()} for own in scores.by_model]
    plain = {name: metric for name, metric in query.metrics.items() if not metric.scale}
    if not (plain and rows):
        return scores._replace(by_model=noted)
    found = estimate(plain, query.lenient, rows, len(noted), how)
    return found._replace(by_model=list(map(operator.or_, noted, found.by_model)))


def compared(
    query: Query,
    data: Models,
    names: list[Any],
    how: Resampling | None,
    grouped: bool,
    history: Any,
    numerals: bool,
) -> Comparison:
    directions = {name: (metric.better, metric.ideal) for name, metric in query.metrics.items()}
    terms = Terms(
        names, directions, how and how.confidence, "block" if how and how.block else "cluster"
    )
    scaled = query.scaled
    if how and not (grouped or scaled):  # resampling gives the scores too
        pooled = estimate(query.metrics, query.lenient, data, len(names), how)
        warn(list(pooled.caveats), may_refuse=False)
        return Comparison(terms, pooled._replace(unpredicted=data.unpredicted))

    resamples_rows = bool(how) and len(scaled) < len(query.metrics)
    reports, caveats = _reports(query, data, len(names), resamples_rows, history, numerals)
    groups, first = reports[0]._groups, reports[0].overall
    by_model = [{k: Estimate(v) for k, v in own.overall.items()} for own in reports]
    pooled = Estimates(by_model, first.n, first.n_omitted)
    each: Sequence[Estimates] = _Scores(reports) if groups else ()
    if how:
        pooled = _with_intervals(query, pooled, data, how)
    if how and groups:
        if groups.series:
            units = resampling_units(data, groups.labels, groups.types, groups.series, how)
            for name in scaled:
                scores = [cast(Any, each._groups).series.scores[name] for each in reports]
                values = [own[name].value for own in pooled.by_model]
                found = over_series(values, np.array(scores), units, how)
                for own, each_model in zip(pooled.by_model, found, strict=True):
                    own[name] = each_model
        rows = (
            each_group(data, groups.labels, groups.types) if resamples_rows else [None] * len(each)
        )
        within = partial(_with_intervals, query, how=how._replace(buckets=FEWER_BUCKETS))
        each = threads.in_order(partial(within, *pair) for pair in zip(each, rows, strict=True))
    warn(caveats, may_refuse=False)  # a model that has diverged is NaN, and spares the others
    return Comparison(terms, pooled._replace(unpredicted=data.unpredicted), groups, each, reports)
