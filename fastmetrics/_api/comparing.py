"""Running a comparison: scoring several models as `evaluate` does, and then resampling."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmetrics._api.comparison import Comparison, Settings
from fastmetrics._api.report import Report
from fastmetrics._api.scoring import SeriesScores, finish_reports
from fastmetrics._engine.executor import LocalSource, execute
from fastmetrics._engine.finish import warn
from fastmetrics._engine.query import Query
from fastmetrics._errors import InputError, Option
from fastmetrics._groups.index import GroupIndex
from fastmetrics._intervals.bootstrap import estimate
from fastmetrics._intervals.buckets import FEWER_BUCKETS, Resampling
from fastmetrics._intervals.estimates import Estimate, Estimates
from fastmetrics._intervals.series import ONE_SERIES, over_series, resampling_units

if TYPE_CHECKING:
    from fastmetrics._history.scales import Scales

MOST_INTERVALS = 2000  # groups times models; each takes some milliseconds, and 16 KB a metric


def run_comparison(
    query: Query,
    source: LocalSource,
    names: list[Hashable],
    how: Resampling | None,
    grouped: bool,
    scales: "Scales | None",
    numerals: bool,
) -> Comparison:
    """Compare the models of a source, with intervals unless `how` is None.

    A model that has diverged scores NaN with a warning, which spares the others.
    """
    directions = {name: (metric.better, metric.ideal) for name, metric in query.metrics.items()}
    units = "block" if how and how.block else "cluster"
    settings, models = Settings(names, directions, how and how.confidence, units), len(names)
    if how and not (grouped or scales):  # resampling gives the scores too, from one read
        (pooled,), caveats = estimate(query, source, models, how)
        warn(caveats, may_refuse=False)
        return Comparison(settings, pooled._replace(unpredicted=source.unpredicted.tolist()))

    measurement = execute(query, source)
    reports, caveats, order, series = finish_reports(query, measurement, scales, numerals)
    groups, note = reports[0]._groups, ONE_SERIES if how else None
    pooled = _without_intervals([report.overall for report in reports], (), note)
    by_group: Sequence[Estimates] = _GroupScores(reports, note) if groups else ()

    # A scaled error has no interval from rows. Its overall one resamples whole series.
    by_rows = replace(query, metrics={k: m for k, m in query.metrics.items() if not m.scale})
    if how and by_rows.metrics:
        _refuse_many(len(by_group), models)
        known = {aggregate: values[-1:] for aggregate, values in measurement.values.items()}
        resampled, _ = estimate(by_rows, source.without_groups(), models, how, known)
        pooled = _updated(pooled, resampled[0])
        if groups:
            within = how._replace(buckets=FEWER_BUCKETS)
            resampled, _ = estimate(
                by_rows, source, models, within, measurement.by_group, measurement.state
            )
            ids = np.arange(len(resampled))[order]
            by_group = [_updated(each, resampled[k]) for each, k in zip(by_group, ids, strict=True)]
    if how and groups and series:
        _resample_series(pooled, source, groups.index, series, how)
    warn(caveats, may_refuse=False)
    pooled = pooled._replace(unpredicted=source.unpredicted.tolist())
    return Comparison(settings, pooled, groups, by_group, reports)


def _without_intervals(
    reports: Sequence[Report], group: int | tuple[()], note: str | None
) -> Estimates:
    """Take each model's scores from its report: those of one group, or with () the only ones."""
    by_model = [
        {name: Estimate(np.asarray(v).item(group), note=note) for name, v in report.items()}
        for report in reports
    ]
    n, n_omitted = (np.asarray(each).item(group) for each in (reports[0].n, reports[0].n_omitted))
    return Estimates(by_model, n, n_omitted)


class _GroupScores(Sequence[Estimates]):
    """The scores of each group. They stay in the reports' columns until a group is asked for."""

    def __init__(self, reports: Sequence[Report], note: str | None) -> None:
        self._reports, self._note = reports, note

    def __len__(self) -> int:
        return len(self._reports[0].n)

    def __getitem__(self, group: Any) -> Any:
        return _without_intervals(self._reports, group, self._note)


def _updated(scores: Estimates, resampled: Estimates) -> Estimates:
    """Replace some metrics' scores by their estimates with intervals."""
    pairs = zip(scores.by_model, resampled.by_model, strict=True)
    return resampled._replace(by_model=[plain | with_intervals for plain, with_intervals in pairs])


def _resample_series(
    pooled: Estimates, source: LocalSource, index: GroupIndex, series: SeriesScores, how: Resampling
) -> None:
    """Give each overall scaled error in `pooled` its interval."""
    has_score = ~np.isnan(next(iter(series.scores.values()))[:, 0])
    units = resampling_units(source, index, series.of_groups, has_score, how)
    for name, scores in series.scores.items():
        values = [estimates[name].value for estimates in pooled.by_model]
        intervals = over_series(values, scores.T, units, how)
        for estimates, interval in zip(pooled.by_model, intervals, strict=True):
            estimates[name] = interval


def _refuse_many(groups: int, models: int) -> None:
    if groups * models > MOST_INTERVALS:
        raise InputError(
            f"{groups:,} groups by {models} model(s) are too many for intervals, whose limit is "
            f"{MOST_INTERVALS:,}. Group more coarsely; or for the scores and differences alone, "
            "use ",
            Option("confidence=None", "fastmetrics score --by for each model"),
            ".",
        )
