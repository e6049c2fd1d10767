"""The figure of a comparison: scores and their differences, with a row of panels per metric."""

import itertools
import math
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmetrics._plot.canvas import (
    BLUE,
    GREY,
    GUIDE,
    INK,
    LITERAL,
    ORANGE,
    linear_ticks,
    new_figure,
    style_axes,
)

_COLOURS = {"better": BLUE, "worse": ORANGE}


class Mark(NamedTuple):
    """One score or difference to draw, with the ends of its interval and any verdict on it."""

    value: float
    low: float
    high: float
    verdict: str | None


class Panel(NamedTuple):
    """The contents of one panel: a labelled row for each model or group, with its mark."""

    title: str
    marks: list[Mark]  # for the last rows, since a baseline has no difference from itself
    rows: list[str]
    is_difference: bool
    shares_rows: bool  # whether the panel to its left has the same rows, and labels them


def _draw_panel(axes: Axes, panel: Panel, has_intervals: bool) -> None:
    """Draw each mark as a dot on the line of its interval, coloured and labelled by its verdict.

    With `has_intervals`, a mark that lacks its interval is hollow, and says so.
    """
    marks, labels = panel.marks, panel.rows
    style_axes(axes)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(linear_ticks(5))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_yticks(range(len(labels)), labels, fontsize=9.5, **LITERAL)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.margins(x=0.08)
    if not any(math.isfinite(mark.value) for mark in marks):
        axes.set_xticks([])
    for row, mark in enumerate(marks, len(labels) - len(marks)):
        colour = _COLOURS.get(mark.verdict or "", GREY if panel.is_difference else INK)
        lacks_interval = has_intervals and math.isnan(mark.low)
        axes.plot(
            [mark.low, mark.high], [row, row], color=colour, linewidth=2, solid_capstyle="butt"
        )
        if math.isfinite(mark.value):
            axes.plot(
                mark.value,
                row,
                "o",
                color=colour,
                markersize=5,
                markerfacecolor="white" if lacks_interval else colour,
            )
        remark = mark.verdict or ("no interval" if math.isfinite(mark.value) else "undefined")
        if mark.verdict or lacks_interval:
            axes.text(
                1.02,
                row,
                remark,
                transform=axes.get_yaxis_transform(),
                va="center",
                fontsize=9,
                color=colour,
            )
    weight = "normal" if panel.is_difference else "bold"
    axes.set_title(panel.title, loc="left", fontsize=10, fontweight=weight, **LITERAL)
    axes.tick_params(labelleft=not panel.shares_rows)
    if panel.is_difference:
        axes.axvline(0, zorder=0, **GUIDE)


def draw(panels: list[list[Panel]], caption: str, has_intervals: bool) -> Figure:
    """Return a figure of some rows of panels, sized to fit their labels, above a caption."""
    labelled = [panel for panel in panels[0] if not panel.shares_rows]
    figure = new_figure(
        sum(0.6 + 0.08 * max(map(len, panel.rows)) for panel in labelled) + 4.2 * len(panels[0]),
        0.5 + len(panels) * (0.6 + 0.24 * max(len(panel.rows) for panel in labelled)),
    )
    grid = figure.subplots(len(panels), len(panels[0]), squeeze=False)
    for axes, panel in zip(grid.flat, itertools.chain(*panels), strict=True):
        _draw_panel(axes, panel, has_intervals)
    figure.supxlabel(caption, fontsize=9, color=GREY)
    return figure
