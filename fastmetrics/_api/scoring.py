"""Running a query on a source, and arranging the scores as a `Report` for each model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._api.options import for_predictions
from fastmetrics._api.report import Groups, Report
from fastmetrics._cpu.tiles import copied, for_each_tile, take
from fastmetrics._engine.executor import Measurement, Source, execute
from fastmetrics._engine.finish import (
    Caveat,
    as_score,
    crossing_caveats,
    finish,
    mean_over_groups,
    warn,
)
from fastmetrics._engine.metric import Scale
from fastmetrics._engine.query import Query
from fastmetrics._engine.short import score_short
from fastmetrics._engine.state import DROPPED, SCORED, SEEN, State, without_window
from fastmetrics._engine.validation import Arguments
from fastmetrics._errors import InputError, Option
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import form_of
from fastmetrics._jit import guard
from fastmetrics._sources.arrays import open_arrays
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.sums import row_count
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:  # a call without a history does not wait for this to load
    from fastmetrics._history.scales import Scales


class SeriesScores(NamedTuple):
    """The scaled errors of each series of a history, over all the groups that it has."""

    of_groups: Integers  # the series of each group, both in sorted order
    scores: dict[str, Floats]  # each shaped (series, models), or with raw values (..., outputs)


class Scored(NamedTuple):
    """The results of a query."""

    reports: list[Report]  # one for each model
    caveats: list[Caveat]
    order: Integers | slice = slice(None)  # which sorts the measurement's groups
    series: SeriesScores | None = None


def score_arrays(
    query: Query,
    y_true: Any,
    y_pred: Any,
    weight: Any = None,
    by: Any = None,
    history: object = None,
) -> Report:
    """Score a caller's arrays: by the short path if it takes them, or else by the executor."""
    is_plain = by is None and history is None and not query.window
    if is_plain and (short := score_short(query, y_true, y_pred, weight)):
        return Report(*short)
    query, given = for_predictions(query, form_of(y_pred)), Arguments(y_true, y_pred, weight, by)
    scales = match_history(
        query, history, Naming.of_arrays(query.validator.axes, y_true, y_pred, by)
    )
    source, _ = open_arrays(query.validator, given, query.multioutput)
    refuse_leak(query, scales, given)
    return score(query, source, scales)


def match_history(
    query: Query, history: object, naming: Naming, time_format: str | None = None
) -> "Scales | None":
    """Match a history to the names of a call's outputs and keys; None if no metric takes one."""
    function = query.validator.function
    if history is None:
        if query.scaled:
            raise ValueError(
                f"{query.scaled[0]} is scaled by each series' past, so {function} needs "
                "history=fastmetrics.History(...)."
            )
        return None
    with guard.importing():
        from fastmetrics._api.history import scales_of
    scales = scales_of(function, history, query.has_default_metrics)
    return scales.for_call(naming, time_format) if query.scaled else None


def refuse_leak(
    query: Query, scales: "Scales | None", given: Arguments, chunk: Chunk | None = None
) -> None:
    """Raise ValueError if the labels of arrays show that the history holds a scored row.

    `chunk` has the arrays once validated, where `given` does not show all the predictions.
    """
    if scales:
        with guard.importing():
            from fastmetrics._history.leaks import refuse_in_arguments
        refuse_in_arguments(scales, query.validator, given, chunk)


def score(
    query: Query, source: Source, scales: "Scales | None" = None, numerals: bool = False
) -> Report:
    """Score a source of one model, and warn of any score that is not a number."""
    measurement = execute(query, source, needs_weight=source.in_memory)
    scored = finish_reports(query, measurement, scales, numerals)
    warn(scored.caveats)
    return scored.reports[0]


def finish_reports(
    query: Query, measurement: Measurement, scales: "Scales | None", numerals: bool
) -> Scored:
    """Finish a measurement into reports, with any groups in sorted order.

    With `numerals`, as for a table, text labels that are all numbers sort as numbers.
    """
    _, state, outside_domain = measurement
    index, scales_by_kind, late_caveats = state.index, {}, crossing_caveats(state.crossed)
    if scales:
        with guard.importing():
            from fastmetrics._history.leaks import refuse_in_groups
        series, scale_values, scale_caveats = scales.of_groups(
            state, query.scaled, query.validator.omit_missing
        )
        refuse_in_groups(scales, state, series)
        _refuse_windows_over_series(state, series)
        scales_by_kind = dict(
            zip(Scale, scale_values[:, :, None] if index else scale_values, strict=True)
        )
        late_caveats = scale_caveats + late_caveats

    pooled = query
    if scales and index:  # the overall scaled error is then the mean of those of the series
        pooled = query.without_scaled()
    overall, caveats = finish(pooled, measurement.overall, outside_domain, scales_by_kind)
    pairs, axes = copied(measurement.values[row_count], np.int64), state.kept_axes
    scored, dropped, seen = _total_rows(state.row_counts)

    def overall_report(model: int) -> Report:
        scores = {name: as_score(overall[name][model]) for name in query.metrics}
        return Report(scores, scored, dropped, pairs[-1, model], axes, None, seen)

    models = range(pairs.shape[1])
    if not index:
        return Scored([overall_report(model) for model in models], caveats + late_caveats)

    by_group, more = finish(query, measurement.by_group, outside_domain, scales_by_kind)
    order, by_series = index.sort_order(numerals), None
    by_group = {name: take(scores, order) for name, scores in by_group.items()}
    if scales:
        by_series = _score_series(query, measurement, order, series, scales_by_kind, by_group)
        for name, scores in by_series.scores.items():
            totals = [measurement.overall[each] for each in query.metrics[name].aggregates]
            overall[name] = _mean_over_series(scores, np.asarray(~np.isfinite(totals).all(axis=0)))
    columns = map(state.windows.total, state.row_counts.T) if state.windows else state.row_counts.T
    index, counts = index.take(order), [take(column, order) for column in columns]
    by_output = take(pairs[:-1], order)

    def grouped_report(model: int) -> Report:
        scores = {name: values[:, model] for name, values in by_group.items()}
        groups = Groups(index, overall_report(model), query.window and str(query.window.period))
        return Report(
            scores, counts[SCORED], counts[DROPPED], by_output[:, model], axes, groups, counts[SEEN]
        )

    return Scored(
        list(map(grouped_report, models)), caveats + more + late_caveats, order, by_series
    )


def _refuse_windows_over_series(state: State, series: Integers) -> None:
    """Raise ValueError if some window has the groups of several series, and so no one scale."""
    if windows := state.windows:
        in_order = series[windows.order]
        changes = np.append(0, in_order[1:] != in_order[:-1]).cumsum()
        if (changes[windows.starts] != changes[windows.ends - 1]).any():
            raise InputError(
                "The key of times is also one of the history's keys, so a window would mix series "
                "of different scales. Leave out ",
                Option("`window`", "--window"),
                ", or the scaled errors.",
            )


def _total_rows(row_counts: Integers) -> list[int]:
    """Return the rows that were scored, dropped and seen in all groups together."""
    by_tile = for_each_tile(
        lambda cut: [int(row_counts[cut, k].sum()) for k in (SCORED, DROPPED, SEEN)],
        len(row_counts),
    )
    return list(map(sum, zip(*by_tile, strict=True)))


def _score_series(
    query: Query,
    measurement: Measurement,
    order: Integers | slice,
    series: Integers,
    scales: dict[Scale, Floats],
    by_group: dict[str, Floats],
) -> SeriesScores:
    """Score each series over all its groups. Every aggregate of a scaled error is a plain sum.

    `series` and `scales` have those of each group, which `order` sorts as `by_group` is sorted.
    """
    _, firsts, numbers = np.unique(series[order], return_index=True, return_inverse=True)
    if len(firsts) == len(series):
        scores = {name: by_group[name] for name in query.scaled}
        return SeriesScores(np.arange(len(series), dtype=np.int64), scores)
    numbers, firsts = firsts.argsort().argsort()[numbers], np.sort(firsts)
    scaled, window = {name: query.metrics[name] for name in query.scaled}, query.window
    query = replace(query, metrics=scaled, window=None)
    sums: dict[Any, Floats] = {}
    for summary in query.plan.summaries:
        values = measurement.values[without_window(summary) if window else summary][:-1][order]
        sums[summary] = np.zeros((len(firsts), *values.shape[1:]))
        np.add.at(sums[summary], numbers, values)
    of_series = {scale: values[order][firsts] for scale, values in scales.items()}
    return SeriesScores(numbers, finish(query, sums, {}, of_series)[0])


def _mean_over_series(scores: Floats, overflows: NDArray[np.bool_]) -> Floats:
    """Average the series that have a score, for each model and any raw output.

    `overflows` flags the (models, outputs) whose sums left float64. Their mean is NaN, since
    leaving out the series that overflowed would flatter the model.
    """
    mean = mean_over_groups(scores)
    overflows = overflows if mean.ndim > 1 else np.asarray(overflows.any(axis=1))
    return np.where(overflows & np.isfinite(mean), np.nan, mean)
