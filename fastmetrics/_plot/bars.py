"""The figure of scores by labels that have no order: sorted bars, with a panel for each metric."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from fastmetrics._plot.canvas import (
    BLUE,
    GREY,
    GUIDE,
    ORANGE,
    Canvas,
    format_score,
    label_rows,
    remark_on_row,
    set_texts,
    shortened,
    tick_scores,
)
from fastmetrics._plot.dimensions import Dimension
from fastmetrics._plot.scores import Panel, add_legend, new_panels
from fastmetrics._statistics.arithmetic import Floats, Integers

MOST_BARS = 30
_AT_EACH_END = 12  # of more than that


def _shown(values: Floats) -> list[int | None]:
    """Choose the scores to draw, from the highest down, with None in place of any between."""
    order: list[int | None] = np.argsort(-values, kind="stable").tolist()  # NaN comes last
    if len(order) <= MOST_BARS:
        return order
    defined = order[: np.count_nonzero(~np.isnan(values))]
    if len(defined) <= 2 * _AT_EACH_END:
        return [*order[: 2 * _AT_EACH_END], None]
    return [*defined[:_AT_EACH_END], None, *defined[-_AT_EACH_END:]]


def _draw_panel(axes: Axes, panel: Panel, shown: list[int | None], rows: Integers) -> None:
    """Draw a bar for each of a panel's metrics in each row, beside its score and its size."""
    places = np.array([place for place, score in enumerate(shown) if score is not None])
    chosen, thickness = [score for score in shown if score is not None], 0.72 / len(panel)
    entries = []
    for number, (scores, colour) in enumerate(zip(panel, (BLUE, ORANGE), strict=False)):
        middles = places + (number - (len(panel) - 1) / 2) * thickness
        bars = axes.barh(middles, scores.values[chosen], thickness, color=colour)
        entries.append((bars[0], scores.name))
    for place, score in zip(places.tolist(), chosen, strict=True):
        values = (scores.values[score] for scores in panel)
        texts = ["undefined" if math.isnan(value) else format_score(value) for value in values]
        remark_on_row(axes, place, f"{', '.join(texts)}  (n {rows[score]:,})", GREY)
    if panel[1:]:
        add_legend(axes, list(entries))
    elif math.isfinite(panel[0].overall):
        axes.axvline(panel[0].overall, **GUIDE)
    axes.axvline(0, color=GREY, linewidth=0.8)
    tick_scores(axes.xaxis)
    if all(np.isnan(scores.values).all() for scores in panel):
        axes.set_xticks([])


def draw(
    canvas: Canvas,
    panels: list[Panel],
    groups: Dimension,
    rows: Integers,
    headline: str,
    notes: list[str],
) -> FigureBase:
    """Return a figure with the bars of each panel. `rows` counts those behind each score."""
    shown = [_shown(panel[0].values) for panel in panels]
    labels = [
        ["\u22ee" if k is None else shortened(groups.label(groups.positions[k])) for k in each]
        for each in shown
    ]
    if groups.size > MOST_BARS:
        ends = f"the {_AT_EACH_END} highest and the {_AT_EACH_END} lowest"
        notes = [f"Of {groups.size:,} scores, each panel shows {ends}.", *notes]
    inches = 4.7 + 0.08 * max(len(label) for each in labels for label in each)
    columns = min(len(panels), 2 if len(panels) == 4 or inches > 5.5 else 3)
    width = max(columns * inches, 7)
    height = 0.7 + math.ceil(len(panels) / columns) * (0.8 + 0.22 * len(shown[0]))
    figure = canvas(width, height)
    for number, axes in enumerate(new_panels(figure, panels, columns)):
        _draw_panel(axes, panels[number], shown[number], rows)
        label_rows(axes, labels[number])
    set_texts(figure, width, headline, notes)
    return figure
