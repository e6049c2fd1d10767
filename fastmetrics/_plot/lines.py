"""The figure of scores along an ordered key, with a line for each label of any other keys."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

from fastmetrics._plot.canvas import BLUE, GUIDE, INK, ORANGE, Canvas, set_texts, tick_scores
from fastmetrics._plot.dimensions import Dimension, limits, set_side
from fastmetrics._plot.scores import Panel, add_legend, new_panels
from fastmetrics._statistics.arithmetic import Floats, Integers

_COLOURS = (BLUE, ORANGE, "#2b9348", "#8e44ad", "#e0a100", "#17a2b8", "#d6559b", "#7f5539")
_FAINT = "#c8c8c8"
_MOST_LINES = 100
_MOST_SHADES = 12  # lines of an ordered key, all of which then have colours
_MOST_MARKED = 60  # points of a line, each with a dot
_GAP = 5  # times the usual step of a line in time, beyond which it is broken


class _Line(NamedTuple):
    """The points of one line: where they lie, and which scores they have. A break has NaN."""

    places: Floats
    scores: Integers
    colour: Any


def _line(along: Dimension, scores: Integers, colour: Any) -> _Line:
    """Put some scores in order, with a break before the label None and at any long gap in time."""
    scores = scores[along.positions[scores].argsort()]
    positions = along.positions[scores]
    places = along.places[positions]
    breaks = (positions[1:] == along.size - 1) & along.has_missing
    if along.zone and len(steps := np.diff(places[~np.isnan(places)])):
        breaks |= np.diff(places) > _GAP * np.median(steps)
    before = np.flatnonzero(breaks) + 1
    return _Line(np.insert(places, before, np.nan), np.insert(scores, before, 0), colour)


def _lines_by_label(
    along: Dimension, series: Dimension, rows: Integers
) -> tuple[list[_Line], list[str], list[str]]:
    """Return the lines to draw, the labels of the first few that have colours, and any notes."""
    largest = np.argsort(-np.bincount(series.positions, rows), kind="stable")[:_MOST_LINES]
    count = series.size if series.is_ordered and series.size <= _MOST_SHADES else len(_COLOURS)
    named, others = np.sort(largest[:count]), largest[count:]
    colours: list[Any] = list(_COLOURS[: len(named)])
    if series.is_ordered and len(named) > 2:
        colours = list(colormaps["viridis"](np.linspace(0.85, 0, len(named))))
    lines = [
        _line(along, np.flatnonzero(series.positions == position), colour)
        for position, colour in zip(
            [*named, *others], colours + [_FAINT] * len(others), strict=True
        )
    ]
    note = f"Of {series.size:,} lines, the {len(named)} with the most rows are in colour"
    rest = "the others" if series.size == len(largest) else f"the next {len(others)}"
    notes = [f"{note}, and {rest} in grey."] if len(others) else []
    return lines, list(map(series.label, named.tolist())), notes


def _draw_line(axes: Axes, line: _Line, values: Floats, style: str, label: str) -> Line2D:
    """Draw a line, with a dot at every point if they are few, or else at those that stand alone."""
    heights = np.where(np.isnan(line.places), np.nan, values[line.scores])
    is_faint, present = line.colour is _FAINT, np.pad(~np.isnan(heights), 1)
    is_long = len(heights) > _MOST_MARKED
    alone = present[1:-1] & ~present[:-2] & ~present[2:]
    (drawn,) = axes.plot(
        line.places,
        heights,
        color=line.colour,
        linestyle=style,
        linewidth=0.7 if is_faint or len(heights) > 1000 else 1.1 if is_long else 1.5,
        marker="o",
        markersize=2 if is_long or is_faint else 3.5,
        markevery=alone if is_long or is_faint else None,
        zorder=1.5 if is_faint else 2,
        label=label,
    )
    return drawn


def _draw_panel(axes: Axes, panel: Panel, lines: list[_Line]) -> None:
    """Draw the lines of a panel's metrics. Two differ in colour, or else in their dashes."""
    entries = []
    for scores, colour, dashes in zip(panel, (BLUE, ORANGE), ("-", "--"), strict=False):
        own, style = (lines, dashes) if lines[1:] else ([lines[0]._replace(colour=colour)], "-")
        for line in own:
            _draw_line(axes, line, scores.values, style, scores.name)
        sample = Line2D([], [], color=INK if lines[1:] else colour, linestyle=style)
        entries.append((sample, scores.name))
    if panel[1:]:
        add_legend(axes, list(entries))
    elif math.isfinite(panel[0].overall):
        axes.axhline(panel[0].overall, **GUIDE)
    tick_scores(axes.yaxis)
    axes.grid(axis="y", color="#ececec", linewidth=0.6)
    axes.set_axisbelow(True)
    if all(np.isnan(scores.values).all() for scores in panel):
        axes.set_yticks([])


def draw(
    canvas: Canvas,
    panels: list[Panel],
    along: Dimension,
    series: Dimension | None,
    rows: Integers,
    headline: str,
    notes: list[str],
) -> FigureBase:
    """Return a figure with the lines of each panel. `rows` counts those behind each score."""
    labels: list[str] = []
    if series:
        lines, labels, more = _lines_by_label(along, series, rows)
        notes = more + notes
    else:
        lines = [_line(along, np.arange(len(rows)), BLUE)]
    columns = 1 if len(panels) <= 3 else 2
    inches = 8.2 if columns == 1 else 5.4
    width = columns * (inches + 0.7) + (1.4 if series else 0)
    height = 1.1 + math.ceil(len(panels) / columns) * (2.4 if panels[1:] else 3.5)
    figure = canvas(width, height)
    for number, axes in enumerate(new_panels(figure, panels, columns)):
        _draw_panel(axes, panels[number], lines)
        set_side(axes.xaxis, along, inches)
        axes.set_xlim(*limits(along))
        if number < len(panels) - columns:  # the panel below it names the side
            axes.xaxis.label.set_visible(False)
            axes.xaxis.get_offset_text().set_visible(False)
    if series:
        samples = (Line2D([], [], color=line.colour, linewidth=2) for line in lines)
        add_legend(figure, list(zip(samples, labels, strict=False)), series.name)
    set_texts(figure, width, headline, notes)
    return figure
