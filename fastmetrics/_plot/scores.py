"""`Scores`: one metric's part of a picture of a report; and the layout of such a picture."""

import math
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.font_manager import FontProperties

from fastmetrics._plot.canvas import (
    LITERAL,
    format_score,
    set_title,
    shortened,
    style_axes,
)
from fastmetrics._statistics.arithmetic import Floats


class Scores(NamedTuple):
    """One metric's score for each group or output."""

    name: str
    values: Floats  # NaN where a score is not finite
    overall: float  # of all rows together; NaN if there is no such one score
    ideal: float | None = None  # the best score, if it lies between worse ones, as for bias


# The metrics of one panel: one, or the mean truth and the mean prediction.
Panel = list[Scores]


def new_panels(figure: FigureBase, panels: list[Panel], columns: int) -> list[Axes]:
    """Add the axes of some panels in so many columns, each with its title and overall score."""
    grid = figure.add_gridspec(math.ceil(len(panels) / columns), columns, wspace=0.05)
    made = [figure.add_subplot(grid[number]) for number in range(len(panels))]
    for axes, panel in zip(made, panels, strict=True):
        style_axes(axes)
        overall = [format_score(k.overall) for k in panel if math.isfinite(k.overall)]
        remark = f"overall {' and '.join(overall)}" if len(overall) == len(panel) else ""
        set_title(axes, " and ".join(shortened(scores.name) for scores in panel), remark)
    return made


def add_legend(
    owner: Axes | FigureBase, entries: list[tuple[Artist, str]], title: str = ""
) -> None:
    """Add a legend inside a panel, or to the right of all of a figure's panels."""
    handles, labels = zip(*entries, strict=True)
    place = "best" if isinstance(owner, Axes) else "outside right center"
    # A legend would leave out a label that starts with an underscore, so they are set afterwards.
    legend = owner.legend(handles, ["?"] * len(labels), loc=place, frameon=False, fontsize=9)
    legend.set_title(shortened(title), FontProperties(size=9, weight="bold"))
    legend.set_alignment("left")
    legend.get_title().update(LITERAL)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shortened(label, 30), **LITERAL)
