"""The figure of the slices in which a model is worse: their scores, and their gaps to the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastmetrics._plot.canvas import (
    GREY,
    GUIDE,
    ORANGE,
    format_score,
    label_rows,
    new_figure,
    remark_on_row,
    set_texts,
    set_title,
    shortened,
    style_axes,
    tick_scores,
)

_MOST_DRAWN = 30
_LONGEST_NAME = 72
_DOT: dict[str, Any] = {"marker": "o", "markersize": 5.5, "linestyle": "none"}


class Mark(NamedTuple):
    """One slice to draw. `low` and `high` bound its value less that of the rest."""

    name: str  # its conditions
    n: int
    value: float
    rest: float
    low: float
    high: float


def _draw_scores(axes: Axes, marks: Sequence[Mark], rows: int) -> None:
    """Draw each slice's score, joined to that of the other rows, beside its size."""
    places, values, rests = range(len(marks)), [k.value for k in marks], [k.rest for k in marks]
    axes.hlines(places, rests, values, color="#c8c8c8", linewidth=1.5, zorder=1)
    axes.add_line(Line2D(values, places, color=ORANGE, label="in the slice", **_DOT))
    axes.add_line(Line2D(rests, places, color=GREY, label="in the other rows", **_DOT))
    for place, mark in enumerate(marks):
        share = mark.n / rows
        percent = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        remark_on_row(axes, place, f"n {mark.n:,} ({percent})", GREY)
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
        frameon=False,
        fontsize=9,
        borderpad=0,
        handletextpad=0,
        columnspacing=0.8,
        borderaxespad=0.5,
    )


def _draw_gaps(axes: Axes, marks: Sequence[Mark]) -> None:
    """Draw each slice's score less that of the other rows, as a dot on the line of its interval."""
    places, gaps = range(len(marks)), [mark.value - mark.rest for mark in marks]
    axes.hlines(places, [k.low for k in marks], [k.high for k in marks], color=ORANGE, linewidth=2)
    axes.add_line(Line2D(gaps, places, color=ORANGE, **_DOT))
    axes.axvline(0, zorder=0, **GUIDE)
    for place, gap in enumerate(gaps):
        remark_on_row(axes, place, format_score(gap, "+"), ORANGE)
    axes.tick_params(labelleft=False)


def draw(
    marks: Sequence[Mark],
    metric: str,
    models: Sequence[object],
    rows: int,
    overall: float,
    confidence: float,
    notes: Sequence[str] = (),
) -> Figure:
    """Return a figure of some slices, the first at the top, among so many rows in all.

    With two `models`, every value is the second's score less the first's, as `overall` is on all
    the rows. `notes` go below the panels; with no slices they are all that there is to show.
    """
    first, *second = (shortened(str(model), 30) for model in models)
    subject = f"{second[0]} minus {first}" if second else first
    metric = shortened(metric, 30)
    headline = (
        f"{metric} of {subject}: {format_score(overall, '+' * bool(second))} in all {rows:,} rows"
    )
    if not marks:
        figure = new_figure(8, 1.8)
        figure.text(0.5, 0.6, "No slice was found.", ha="center", va="center", fontsize=13)
        set_texts(figure, 8, headline, notes)
        return figure

    if len(marks) > _MOST_DRAWN:
        notes = [f"These are the first {_MOST_DRAWN} of {len(marks):,} slices.", *notes]
        marks = marks[:_MOST_DRAWN]
    names = [shortened(mark.name, _LONGEST_NAME) for mark in marks]
    width = 9.8 + 0.075 * max(map(len, names))
    figure = new_figure(width, 1.3 + 0.3 * len(marks) + 0.16 * len(notes))
    scores, gaps = figure.subplots(1, 2, width_ratios=(5, 4), gridspec_kw={"wspace": 0.04})
    for axes in (scores, gaps):
        style_axes(axes)
        label_rows(axes, names)
        tick_scores(axes.xaxis)
        axes.margins(x=0.08)
    _draw_scores(scores, marks, rows)
    _draw_gaps(gaps, marks)
    if second:
        scores.axvline(0, zorder=0, **GUIDE)
    set_title(scores, f"Change in {metric}" if second else metric)
    set_title(gaps, "Slice minus the rest", f"{100 * confidence:.10g}% interval")
    set_texts(figure, width, headline, notes)
    return figure
