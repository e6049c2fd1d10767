"""Running a comparison: scoring several models as `evaluate` does, and then resampling."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmetrics._api.comparison import Comparison, Settings
from fastmetrics._api.report import Report
from fastmetrics._api.scoring import SeriesScores, finish_reports
from fastmetrics._engine.executor import LocalSource, Measurement, execute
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

MOST_INTERVALS = 2000  # groups times models; each keeps 16 KB a metric


def run_comparison(
    query: Query,
    source: LocalSource,
    names: list[Hashable],
    options: Resampling | None,
    grouped: bool,
    scales: "Scales | None",
    numerals: bool,
) -> Comparison:
    """Compare the models of a source, with intervals unless `options` is None.

    A model that has diverged scores NaN with a warning, which spares the others.
    """
    directions = {name: (metric.better, metric.ideal) for name, metric in query.metrics.items()}
    units = "block" if options and options.block else "cluster"
    settings, models = (
        Settings(names, directions, options and options.confidence, units),
        len(names),
    )
    if options and not (grouped or scales):  # resampling gives the scores too, from one read
        (pooled,), caveats = estimate(query, source, models, options)
        warn(caveats, may_refuse=False)
        return Comparison(settings, pooled._replace(unpredicted=source.unpredicted.tolist()))

    measurement = execute(query, source)
    reports, caveats, order, series = finish_reports(query, measurement, scales, numerals)
    groups, note = reports[0]._groups, ONE_SERIES if options else None
    pooled = _without_intervals([report.overall for report in reports], 0, note)
    by_group: Sequence[Estimates] = _GroupScores(reports, note) if groups else ()
    if options and len(query.scaled) < len(query.metrics):
        _refuse_many(len(by_group), models)
        overall, within = _resample_rows(query, source, measurement, options)
        pooled, ids = _updated(pooled, overall), np.arange(len(within))[order]
        in_order = [within[k] for k in ids.tolist()]
        by_group = list(map(_updated, by_group, in_order)) if query.scaled else in_order
    if options and groups and series:
        _resample_series(pooled, source, groups.index, series, options)
    warn(caveats, may_refuse=False)
    pooled = pooled._replace(unpredicted=source.unpredicted.tolist())
    return Comparison(settings, pooled, groups, by_group, reports)


def _resample_rows(
    query: Query, source: LocalSource, measurement: Measurement, options: Resampling
) -> tuple[Estimates, list[Estimates]]:
    """Estimate all but the scaled errors: for all rows together, and in each measured group."""
    query = query.without_scaled()
    state, models = measurement.state, measurement.state.cells.shape[1]
    known = {aggregate: values[-1:] for aggregate, values in measurement.values.items()}
    (overall,), _ = estimate(query, source.without_groups(), models, options, known)
    if not state.index:
        return overall, []
    options = options._replace(buckets=FEWER_BUCKETS)
    return overall, estimate(query, source, models, options, measurement.by_group, state)[0]


def _without_intervals(reports: Sequence[Report], group: int, note: str | None) -> Estimates:
    """Take each model's scores in one group from its report. An ungrouped report has group 0."""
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
    pooled: Estimates,
    source: LocalSource,
    index: GroupIndex,
    series: SeriesScores,
    options: Resampling,
) -> None:
    """Give each overall scaled error in `pooled` its interval."""
    has_score = np.asarray(~np.isnan(next(iter(series.scores.values()))).all(axis=1))
    units = resampling_units(source, index, series.of_groups, has_score, options)
    for name, scores in series.scores.items():
        values = [estimates[name].value for estimates in pooled.by_model]
        intervals = over_series(values, scores.T, units, options)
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
