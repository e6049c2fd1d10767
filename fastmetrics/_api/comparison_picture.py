"""`Comparison.plot`: choosing the panels of a comparison's picture."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastmetrics._api.comparison import WORSE, Comparison, Row
from fastmetrics._api.dimensions import of_key
from fastmetrics._api.scorecard_picture import scorecard
from fastmetrics._api.verdicts import (
    by_chance,
    compared,
    judged_rows,
    level_of,
    worst_first,
    worst_groups,
)
from fastmetrics._intervals.hashing import MOST_COUNTED
from fastmetrics._plot.canvas import shortened
from fastmetrics._plot.dimensions import Dimension
from fastmetrics._plot.intervals import Mark, Panel, draw

_MOST_ROWS = 12
_MOST_NUMBERS_ALONG = 100  # more are likely to be codes, of which a reader needs the worst by name
_MOST_ALONG = 2000


def picture(comparison: Comparison) -> Any:
    """Draw a row of panels for each metric: its scores, its differences, and its groups."""
    if comparison._resampled_axis and comparison._groups and len(comparison) > 1:
        return scorecard(comparison)
    models, level = list(comparison), level_of(comparison)
    by_group, pooled = judged_rows(comparison), comparison._rows()
    panels: dict[str, list[Panel]] = {}
    for metric in comparison[models[0]]:
        of_metric = [row for row in pooled if row.metric == metric]
        panels[metric] = [_panel(shortened(metric), of_metric[: len(models)], models)]
        if models[1:]:
            title = f"{shortened(compared(comparison, metric))}, minus that of {_name(models[0])}"
            differences = _panel(title, of_metric[len(models) :], models)
            panels[metric].append(differences._replace(shares_rows=True))
    along = _along(comparison)
    for rows in _drawn_by_group(comparison, by_group):
        panels[rows[0].metric].append(_group_panel(comparison, rows, by_group, along))

    units, clusters = comparison._settings.units, comparison._clusters
    count = f"over {MOST_COUNTED:,}" if clusters > MOST_COUNTED else f"{clusters:,}"
    within = f" in {count} {units}{'s' * (clusters != 1)}" if clusters else ""
    lines = [f"{f'{level} intervals' if level else 'Scores'} from {comparison.n:,} rows{within}"]
    if any(row.note and not math.isnan(row.low) for row in pooled):
        lines.append("Neighbouring rows are correlated, so blocks of them were resampled.")
    if along and by_group and models[1:]:
        lines.append("Orange is worse, blue is better, and grey is not distinguishable.")
    lines += filter(None, [by_chance(comparison, by_group)])
    return draw(list(panels.values()), "\n".join(lines), has_intervals=bool(level))


def _drawn_by_group(comparison: Comparison, by_group: list[list[Row]]) -> Iterator[Sequence[Row]]:
    """Yield each difference, or each score of one model alone, as its row in every group."""

    def is_drawn(row: Row) -> bool:
        return row.baseline is not None or len(comparison) == 1

    if by_group or not comparison._groups:
        yield from (rows for rows in zip(*by_group, strict=True) if is_drawn(rows[0]))
        return
    for row in filter(is_drawn, comparison._rows_of_all_groups()):
        yield [row._replace(value=value) for value in np.ravel(row.value).tolist()]


def _name(label: Any) -> str:
    return shortened(str(label))


def _panel(title: str, rows: Sequence[Row], labels: Sequence[Any]) -> Panel:
    marks = [Mark(row.value, row.low, row.high, row.verdict) for row in rows]
    return Panel(title, marks, list(map(_name, labels)), rows[0].baseline is not None)


def _along(comparison: Comparison) -> Dimension | None:
    """Return the one ordered key along which to draw all the groups, if rows cannot show them."""
    keys = comparison._sorted_keys
    if len(keys) != 1 or not keys[0].is_ordered:
        return None
    along = of_key(keys[0])
    most = _MOST_ALONG if along.zone or not keys[0].values else _MOST_NUMBERS_ALONG
    if along.has_missing and not along.zone:  # labels give None a place, and a scale does not
        along = along._replace(name=keys[0].name, scale=None)
    has_all_places = not (along.has_missing and along.zone)
    return along if _MOST_ROWS < along.size <= most and has_all_places else None


def _group_panel(
    comparison: Comparison, rows: Sequence[Row], by_group: list[list[Row]], along: Dimension | None
) -> Panel:
    """Return the panel of one score or difference by group, given its row in each group."""
    groups, model, metric = comparison._groups, rows[0].model, rows[0].metric
    assert groups
    is_cut = len(rows) > _MOST_ROWS and not along
    subject = _name(model) if rows[0].baseline is not None else f"{_name(metric)} of {_name(model)}"
    title = f"{subject}: the worst groups" if is_cut else f"{subject} by group"
    if any(row.verdict for row in rows):
        title += f", worse in {sum(row.verdict == WORSE for row in rows):,} of {len(rows):,}"
    if along:
        return _panel(title, rows, [])._replace(along=along)
    shown = worst_groups(
        comparison, worst_first(comparison, [(model, metric)], by_group), _MOST_ROWS
    )
    return _panel(title, [rows[k] for k in shown], [" ".join(groups.as_text(k)) for k in shown])
