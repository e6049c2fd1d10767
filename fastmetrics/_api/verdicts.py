"""A comparison for people: as tables with remarks, and as a picture."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmetrics._api.comparison import BETTER, WORSE, Comparison, Row, regression
from fastmetrics._api.display import Table, format_number, shown_positions
from fastmetrics._engine.metric import Better
from fastmetrics._errors import printable
from fastmetrics._intervals.hashing import MOST_COUNTED
from fastmetrics._jit import guard
from fastmetrics._statistics.arithmetic import Floats

_MOST_GROUPS_SHOWN, _MOST_DRAWN, _MOST_NAMED = 20, 12, 5
_TWICE_AS_BAD = 0.5  # as `regression` measures it


def _level(comparison: Comparison) -> str | None:
    """Format the confidence level, as in "95%"; None if there are no intervals."""
    confidence = comparison._settings.confidence
    return None if confidence is None else f"{100 * confidence:.10g}%"


def _span(row: Row, sign: str) -> str:
    """Format an interval's bounds with enough digits to show how far apart they are."""
    low, high = row.low, row.high
    if math.isnan(low):
        return "-"
    size, digits = max(abs(low), abs(high)), 6
    if high > low:
        digits = min(max(math.ceil(math.log10(size / (high - low))) + 2, 3), 15)
    digits = max(digits, min(len(f"{size:.0f}"), 6))  # no exponent for mere thousands
    return f"{low:{sign}.{digits}g} to {high:{sign}.{digits}g}"


def _pooled(comparison: Comparison) -> list[Table | str]:
    """Lay out the scores of all rows: a table by metric and model, and the notes below it."""
    (first, *others), level = comparison, _level(comparison)
    span = [f"{level} interval"] * bool(level)
    header = ["metric", "model", "value", *span]
    header += [f"minus {first}", *span, *["verdict"] * bool(level)] if others else []
    cells: dict[str, dict[Any, list[str]]] = {metric: {} for metric in comparison[first]}
    notes: dict[tuple[str, str], dict[str, None]] = {}
    for row in comparison._rows():
        sign, start = "" if row.baseline is None else "+", row.metric if row.model == first else ""
        line = cells[row.metric].setdefault(row.model, [start, str(row.model)])
        line.append(f"{row.value:{sign}.6g}")
        if level:
            line += [_span(row, sign), *[row.verdict or "no verdict"] * bool(sign)]
        if row.note:
            opening = "No interval for" if math.isnan(row.low) else "For"
            notes.setdefault((opening, row.note), {})[row.metric] = None
    rows = [
        row + [""] * (len(header) - len(row))
        for by_model in cells.values()
        for row in by_model.values()
    ]
    return [
        Table([header, *rows], 2, bool(others and level)),
        f"n {format_number(comparison.n)}, n_omitted {format_number(comparison.n_omitted)}",
        *(f"{opening} {', '.join(names)}: {note}." for (opening, note), names in notes.items()),
        *(
            f"For {metric}, the differences are of {_compared(comparison, metric)}."
            for metric in (cells if others else ())
            if _compared(comparison, metric) != metric
        ),
    ]


def _compared(comparison: Comparison, metric: str) -> str:
    """Name the quantity whose difference decides a metric's verdict."""
    better, ideal = comparison._better[metric]
    if better is not Better.NEARER:
        return metric
    return f"abs({metric} - {ideal:g})" if ideal else f"abs({metric})"


def _by_chance(comparison: Comparison, by_group: list[list[Row]]) -> str | None:
    """Return a sentence on how many of the groups' verdicts chance alone would make worse."""
    judged, confidence = (
        sum(bool(r.verdict) for rows in by_group for r in rows),
        comparison._settings.confidence,
    )
    if not (judged and confidence):
        return None
    return (
        f"Many comparisons give some by chance: were the models alike, about "
        f"{judged * (1 - confidence) / 2:,.1f} of these {judged:,} would still be called worse."
    )


def _regressions(comparison: Comparison, model: Any, metric: str) -> Floats:
    """Return a model's `regression` in each group; or for the baseline, how bad its score is."""
    (better, ideal), number = comparison._better[metric], list(comparison).index(model)
    scores, baseline = (comparison._reports[k][metric] for k in (number, 0))
    if number:
        found = regression(better, ideal, scores, baseline)
    elif better is Better.NEARER:
        found = abs(scores - ideal)
    else:
        found = -scores if better is Better.HIGHER else scores
    return np.where(np.isnan(found), -np.inf, found)


def _worst_first(
    comparison: Comparison, shown: Sequence[tuple[Any, str]], by_group: list[list[Row]]
) -> list[int]:
    """Order the groups by the largest regression among some pairs of model and metric.

    Those that are found worse come first, with any that are too small to judge but twice as bad.
    The others follow by the first metric.
    """
    regressions = {pair: _regressions(comparison, *pair) for pair in shown}
    first = np.max(
        [values for (_, metric), values in regressions.items() if metric == shown[0][1]], 0
    )
    flagged = np.full(len(first), -np.inf)
    for group, rows in enumerate(by_group):
        gaps = [
            row for row in rows if row.baseline is not None and (row.model, row.metric) in shown
        ]
        worse = [regressions[row.model, row.metric][group] for row in gaps if row.verdict == WORSE]
        unjudged = not any(row.verdict for row in gaps) and first[group] >= _TWICE_AS_BAD
        flagged[group] = first[group] if unjudged else max(worse, default=-np.inf)
    return list(np.lexsort((-first, -flagged)).tolist())


def _of_groups(comparison: Comparison, most: int) -> list[Table | str]:
    """Lay out the baseline's scores and the others' differences by group, the worst first."""
    groups, (first, *others) = comparison._groups, comparison
    assert groups
    count, metrics = len(groups.index), list(comparison[first])
    by_group = [group._rows() for group in comparison._each_group()] if _level(comparison) else []
    pairs = [(model, metric) for model in others for metric in metrics]
    order = _worst_first(comparison, pairs or [(first, metrics[0])], by_group)
    marked = any(row.verdict in (BETTER, WORSE) for rows in by_group for row in rows)

    def cell(row: Row) -> str:
        mark = {BETTER: "better", WORSE: "WORSE", None: "?"}.get(row.verdict, "")
        text = f"{row.value:.6g}" if row.baseline is None else f"{row.value:+.4g}"
        return f"{text} {mark * (row.baseline is not None):6}" if marked else text

    table = [[*groups.index.names, "model", "n", *(name + " " * 7 * marked for name in metrics)]]
    for place in shown_positions(count, most):
        if place is None:
            table.append(["..."] * len(table[0]))
            continue
        part = Comparison(comparison._settings, comparison._of_groups[order[place]])
        rows = by_group[order[place]] if by_group else part._rows()
        rows = [row for row in rows if row.model == first or row.baseline is not None]
        for at in range(0, len(rows), len(metrics)):
            keys = [""] * len(groups.index.names) if at else groups.as_text(order[place])
            model = (
                [f"{rows[at].model} minus {first}", ""]
                if at
                else [str(first), format_number(part.n)]
            )
            table.append([*keys, *model, *map(cell, rows[at : at + len(metrics)])])

    lines: list[str] = []
    for rows in zip(*by_group, strict=True):
        if found := [group for group in order if rows[group].verdict == WORSE]:
            names = [" ".join(groups.as_text(group)) for group in found[:_MOST_NAMED]]
            listed = ", ".join(names + ["..."] * (len(found) > _MOST_NAMED))
            where = f"{len(found):,} of {count:,} groups: {listed}"
            lines.append(f"{rows[0].model} has a worse {rows[0].metric} in {where}.")
    if chance := _by_chance(comparison, by_group):
        lines = [*lines, chance] if lines else ["No model is worse in any group."]
    notes: dict[tuple[str, str], set[int]] = {}
    for group, rows in enumerate(by_group):
        for row in rows:
            if row.note and math.isnan(row.low):
                notes.setdefault((f"No interval for {row.metric}", row.note), set()).add(group)
            elif row.note:
                why = "neighbouring rows are correlated"
                notes.setdefault(("Blocks were resampled", why), set()).add(group)
    lines += [f"{what} in {len(ids):,} of the groups: {why}." for (what, why), ids in notes.items()]
    return ["", Table(table, len(groups.index.names) + 1), *lines]


def _parts(comparison: Comparison, most: int) -> list[Table | str]:
    return _pooled(comparison) + (_of_groups(comparison, most) if comparison._groups else [])


def as_text(comparison: Comparison, most: int = _MOST_GROUPS_SHOWN) -> str:
    parts = _parts(comparison, most)
    return "\n".join(printable(k) if isinstance(k, str) else k.as_text() for k in parts)


def as_html(comparison: Comparison, most: int = _MOST_GROUPS_SHOWN) -> str:
    def line(text: str) -> str:
        return f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(printable(text))}</p>'

    parts = filter(None, _parts(comparison, most))
    return "".join(line(k) if isinstance(k, str) else k.as_html() for k in parts)


def picture(comparison: Comparison) -> Any:
    """Draw a row of panels for each metric: its scores, its differences, and the worst groups."""
    with guard.importing():
        from fastmetrics._plot.intervals import Mark, Panel, draw

    def panel(title: str, rows: list[Row], names: list[Any], shares_rows: bool = False) -> Panel:
        marks = [Mark(k.value, k.low, k.high, k.verdict) for k in rows]
        labels = [printable(str(name)) for name in names]
        return Panel(printable(title), marks, labels, rows[0].baseline is not None, shares_rows)

    models, groups, level = list(comparison), comparison._groups, _level(comparison)
    by_group, pooled = [group._rows() for group in comparison._each_group()], comparison._rows()
    panels: dict[str, list[Panel]] = {}
    for metric in comparison[models[0]]:
        of_metric = [row for row in pooled if row.metric == metric]
        panels[metric] = [panel(metric, of_metric[: len(models)], models)]
        if models[1:]:
            title = f"{_compared(comparison, metric)}, minus that of {models[0]}"
            panels[metric].append(panel(title, of_metric[len(models) :], models, shares_rows=True))
    for rows in zip(*by_group, strict=True):
        first = rows[0]
        if groups and (first.baseline is not None or not models[1:]):
            order = _worst_first(comparison, [(first.model, first.metric)], by_group)
            title = (
                f"{first.model}: the worst groups"
                if order[_MOST_DRAWN:]
                else f"{first.model} by group"
            )
            if any(row.verdict for row in rows):
                title += (
                    f", worse in {sum(row.verdict == WORSE for row in rows):,} of {len(rows):,}"
                )
            names = [" ".join(groups.as_text(k)) for k in order[:_MOST_DRAWN]]
            panels[first.metric].append(panel(title, [rows[k] for k in order[:_MOST_DRAWN]], names))

    units, clusters = comparison._settings.units, comparison._clusters
    count = f"over {MOST_COUNTED:,}" if clusters > MOST_COUNTED else f"{clusters:,}"
    within = f" in {count} {units}{'s' * (clusters != 1)}" if clusters else ""
    lines = [f"{f'{level} intervals' if level else 'Scores'} from {comparison.n:,} rows{within}"]
    if any(row.note and not math.isnan(row.low) for row in pooled):
        lines.append("Neighbouring rows are correlated, so blocks of them were resampled.")
    lines += filter(None, [_by_chance(comparison, by_group)])
    return draw(list(panels.values()), "\n".join(lines), has_intervals=bool(level))
