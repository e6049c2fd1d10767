"""The figure of a leaderboard: each model's score and its win rate, best first."""

import math
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fastmetrics._plot.canvas import (
    BLUE,
    GUIDE,
    INK,
    format_score,
    label_rows,
    new_figure,
    remark_on_row,
    set_texts,
    set_title,
    shortened,
    style_axes,
)
from fastmetrics._plot.intervals import Mark, Panel, draw_rows

_MOST_ROWS = 40
_SCORE_INCHES, _WIN_INCHES = 4.6, 2.6


class Entry(NamedTuple):
    """One model to draw."""

    name: str
    score: Mark
    win_rate: float


def _draw_scores(axes: Axes, entries: list[Entry], has_intervals: bool) -> None:
    """Draw each score on its interval, and write it beside its row."""
    marks, names = [k.score for k in entries], [shortened(k.name) for k in entries]
    draw_rows(axes, Panel("", marks, names, is_difference=False), has_intervals, remarks=False)
    for row, mark in enumerate(marks):
        text = "undefined" if math.isnan(mark.value) else format_score(mark.value)
        remark_on_row(axes, row, text, INK)


def _draw_win_rates(axes: Axes, rates: list[float]) -> None:
    """Draw a bar for each win rate, with a guide at the half that equal models would win."""
    label_rows(axes, [""] * len(rates))
    axes.barh(range(len(rates)), rates, height=0.6, color=BLUE)
    axes.axvline(0.5, **GUIDE)
    axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    for row, rate in enumerate(rates):
        remark_on_row(axes, row, f"{rate:.1%}", INK)
    set_title(axes, "win rate")


def draw(
    title: str, entries: list[Entry], baseline: Entry, notes: list[str], has_intervals: bool
) -> Figure:
    """Return a figure of the best entries, with a guide at the baseline's score."""
    shown, has_wins = entries[:_MOST_ROWS], not math.isnan(baseline.win_rate)
    widths = [_SCORE_INCHES, *[_WIN_INCHES] * has_wins]
    width = 1.2 + 0.08 * max(len(shortened(entry.name)) for entry in shown) + sum(widths)
    has_guide = len(entries) > 1 and math.isfinite(baseline.score.value)
    if has_guide:
        notes = [*notes, f"The dashed score is that of the baseline, {shortened(baseline.name)}."]
    dots = [entry.score for entry in shown if math.isfinite(entry.score.value)]
    if has_intervals and any(math.isnan(dot.low) for dot in dots):
        notes = [*notes, "A hollow dot has no interval."]
    figure = new_figure(width, 1.1 + 0.27 * len(shown) + 0.16 * len(notes))
    panels = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    for axes in panels:
        style_axes(axes)
    _draw_scores(panels[0], shown, has_intervals)
    set_title(panels[0], shortened(title, 60))
    if has_guide:
        panels[0].axvline(baseline.score.value, zorder=0, **GUIDE)
    if has_wins:
        _draw_win_rates(panels[1], [entry.win_rate for entry in shown])
    headline = f"The best {len(shown)} of {len(entries):,} models" if entries[_MOST_ROWS:] else ""
    set_texts(figure, width, headline, notes)
    return figure
