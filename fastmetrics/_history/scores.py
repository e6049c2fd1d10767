"""Finishing the scaled errors: each series is scored on its own rows, and groups average those.

With cutoffs, each cutoff of a series has a scale, and so is scored apart.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmetrics._engine.executor import Measurement
from fastmetrics._engine.finish import Caveat, finish, mean_over_groups
from fastmetrics._engine.metric import Scale
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import Aggregate, State, without_window
from fastmetrics._errors import InputError, Option
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._history.leaks import refuse_in_groups
from fastmetrics._history.scales import Scales
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.sums import total_weight

Sums = Mapping[Aggregate, Floats]


class PartScores(NamedTuple):
    """The scaled errors of some sets of rows, each of which has one scale."""

    scores: dict[str, Floats]  # each shaped (parts, models), or with raw values (..., outputs)
    members: Integers | slice  # one of each part's finest groups


class SeriesScores(NamedTuple):
    """The scores that the scaled errors are means of, from which their intervals come."""

    finest: GroupIndex  # the groups by the caller's keys and the history's together
    overall: PartScores  # a part for each scale
    within: PartScores | None  # one for each scale in each group, if a group may have several
    groups: Integers | None  # the caller's group of each of those


class ScaledScores(NamedTuple):
    """The scaled errors of a measurement, with any groups in its order."""

    overall: dict[str, Floats]
    by_group: dict[str, Floats]
    caveats: list[Caveat]
    series: SeriesScores | None = None


def score_scaled(query: Query, measurement: Measurement, scales: Scales) -> ScaledScores:
    """Finish a query's scaled errors, for all rows and for each group."""
    state, window = measurement.state, query.window
    finest = state.finer.state if state.finer else state
    query = replace(query, metrics={k: query.metrics[k] for k in query.scaled}, window=None)
    series, values, notes = scales.of_groups(finest, query.scaled, query.validator.omit_missing)
    refuse_in_groups(scales, finest, series)
    _refuse_windows_over_series(finest, series)
    if not finest.index:
        by_kind = dict(zip(Scale, values, strict=True))
        overall, caveats = finish(query, measurement.overall, {}, by_kind)
        return ScaledScores(overall, {}, caveats + notes)

    def finish_parts(sums: Sums, members: Integers | slice) -> tuple[PartScores, list[Caveat]]:
        by_kind = dict(zip(Scale, values[:, members, None], strict=True))
        scores, caveats = finish(query, sums, {}, by_kind)
        return PartScores(scores, members), caveats

    summaries, groups = query.plan.summaries, None
    if state.finer:
        with np.errstate(all="ignore"):
            sums: Sums = {summary: finest.value_of(summary) for summary in summaries}
        pairs = state.finer.ids * (series.max() + 2) + series + 1
        within, caveats = finish_parts(*_added_up(sums, pairs))
        groups = state.finer.ids[within.members]
        by_group = _means(query, within, groups, measurement.by_group) if state.index else {}
        # A series with no rows in a group is left out of its mean, like any other missing row.
        caveats = [caveat for caveat in caveats if not caveat.is_of_no_rows]
        if not measurement.values[total_weight].all():
            coarse = measurement.by_group if state.index else measurement.overall
            unscaled = dict.fromkeys(Scale, np.ones(1))
            caveats += [k for k in finish(query, coarse, {}, unscaled)[1] if k.is_of_no_rows]
    else:
        sums = {summary: measurement.values[summary][:-1] for summary in summaries}
        within, caveats = finish_parts(sums, slice(None))
        by_group = within.scores
        if window:  # whose groups overlap
            sums = {key: measurement.values[without_window(key)][:-1] for key in summaries}

    sums, members = _added_up(sums, series + 1)
    is_same = isinstance(members, slice) and not window
    by_series = within if is_same else finish_parts(sums, members)[0]
    overall = {
        name: _unless_overflowed(query, name, mean_over_groups(scores), measurement.overall)
        for name, scores in by_series.scores.items()
    }
    has_means = bool(state.finer and state.index)
    parts = SeriesScores(finest.index, by_series, within if has_means else None, groups)
    return ScaledScores(overall, by_group, caveats + notes, parts)


def _added_up(sums: Sums, ids: Integers) -> tuple[Sums, Integers | slice]:
    """Add up the groups that have equal ids. Also return one of the groups of each total.

    Every aggregate of a scaled error is a plain sum.
    """
    if (ids[1:] > ids[:-1]).all():
        return sums, slice(None)
    codes, distinct = of_integers(ids)
    if len(distinct) == len(ids):
        return sums, slice(None)
    numbers, members = codes.per_row().astype(np.int64), np.empty(len(distinct), np.int64)
    members[numbers] = np.arange(len(ids))
    return {key: _sum_by(numbers, len(distinct), each) for key, each in sums.items()}, members


def _sum_by(ids: Integers, count: int, values: Floats) -> Floats:
    """Add up values over their first axis, into the places that `ids` gives among so many."""
    columns = values.reshape(len(values), -1)
    width = columns.shape[1]
    if width < len(values):
        totals = np.stack([np.bincount(ids, column, count) for column in columns.T], axis=1)
    else:
        places = ids[:, None] * width + np.arange(width)
        totals = np.bincount(places.ravel(), columns.ravel(), count * width)
    return np.asarray(totals, np.float64).reshape(count, *values.shape[1:])


def _means(query: Query, parts: PartScores, groups: Integers, totals: Sums) -> dict[str, Floats]:
    """Average the parts that have a score in each group, whose own sums are `totals`."""
    count, means = len(totals[total_weight]), {}
    for name, scores in parts.scores.items():
        has_score = ~np.isnan(scores)
        with np.errstate(all="ignore"):
            mean = _sum_by(groups, count, np.where(has_score, scores, 0.0))
            mean /= _sum_by(groups, count, has_score.astype(np.float64))
        means[name] = _unless_overflowed(query, name, mean, totals)
    return means


def _unless_overflowed(query: Query, name: str, mean: Floats, totals: Sums) -> Floats:
    """Make a mean over series NaN where the sums of its rows left float64.

    Leaving out the series that overflowed would flatter the model.
    """
    sums = [totals[aggregate] for aggregate in query.metrics[name].aggregates]
    overflows = np.asarray(~np.isfinite(sums).all(axis=0))
    overflows = overflows if mean.ndim == overflows.ndim else np.asarray(overflows.any(axis=-1))
    return np.where(overflows & np.isfinite(mean), np.nan, mean)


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
