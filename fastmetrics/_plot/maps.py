"""The figure of scores over two dimensions: a map for each metric and each label of a third."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import FigureBase

from fastmetrics._plot.canvas import (
    GREY,
    SHADES,
    Canvas,
    set_texts,
    shortened,
    tick_scores,
)
from fastmetrics._plot.dimensions import Dimension, set_side, within_calendar
from fastmetrics._plot.scores import Panel, Scores, new_panels
from fastmetrics._statistics.arithmetic import Floats

_EMPTY = "#d9d9d9"
_FEWEST_CLIPPED = 200  # scores, from which on the colours leave out the extremes
_TAIL = 0.01
_WIDEST_CELL = 1.5  # times the narrowest, on a scale


def _colouring(panel: Panel) -> tuple[dict[str, Any], str]:
    """Return the colours that a panel's maps share, and which ends of them some scores pass."""
    values, ideal = np.concatenate([scores.values for scores in panel]), panel[0].ideal
    values = values[~np.isnan(values)]
    values = values if len(values) else np.zeros(1)
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest")
    if len(values) < _FEWEST_CLIPPED or low == high:
        low, high = values.min(), values.max()
    shades: Colormap = SHADES
    if ideal is not None:
        reach = max(ideal - low, high - ideal)
        low, high, shades = ideal - reach, ideal + reach, colormaps["RdBu_r"]
    passed = ("neither", "min", "max", "both")[(values.min() < low) + 2 * (values.max() > high)]
    return {"norm": Normalize(low, high), "cmap": shades}, passed


def as_side(dimension: Dimension) -> Dimension:
    """Drop a dimension's scale if it has gaps, over which the cells beside them would stretch."""
    steps = np.diff(dimension.places[~np.isnan(dimension.places)])
    has_gaps = len(steps) and steps.max() > _WIDEST_CELL * steps.min()
    return dimension._replace(scale=None, zone=None) if has_gaps else dimension


def _edges(dimension: Dimension) -> Floats:
    """Return the edges of a dimension's cells, which lie halfway between its places."""
    places = dimension.places[~np.isnan(dimension.places)]
    steps = np.diff(places) if len(places) > 1 else np.ones(1)
    ends = places[0] - steps[0] / 2, places[-1] + steps[-1] / 2
    return within_calendar(dimension, np.r_[ends[0], (places[:-1] + places[1:]) / 2, ends[1]])


def _draw_map(
    axes: Axes, values: Floats, up: Dimension, across: Dimension, colouring: dict[str, Any]
) -> Any:
    """Draw a matrix of scores, and return its mesh. A cell with no score is grey."""
    x, y = _edges(across), _edges(up)
    axes.set_facecolor(_EMPTY)
    return axes.pcolormesh(x, y, values[: len(y) - 1, : len(x) - 1], rasterized=True, **colouring)


def draw(
    canvas: Canvas,
    panels: list[Panel],
    up: Dimension,
    across: Dimension,
    layers: Dimension | None,
    from_top: bool,
    headline: str,
    notes: list[str],
) -> FigureBase:
    """Return a figure with a map for each metric, and for each label of `layers`.

    With `from_top`, the first label of `up` is at the top, as the first row of a matrix is.
    """
    depth = layers.size if layers else 1
    titles: list[Panel] = []
    maps: list[tuple[Floats, dict[str, Any], str]] = []
    for panel in panels:
        colouring = _colouring(panel)
        for scores in panel:
            cells = np.full((depth, up.size, across.size), np.nan)
            cells[layers.positions if layers else 0, up.positions, across.positions] = scores.values
            maps += [(layer, *colouring) for layer in cells]
            titles += _titles(scores, layers)

    columns = min(depth, 4) if layers else min(len(maps), 2 if len(maps) == 4 else 3)
    inches = (6.5, 4.4, 3.3, 2.6)[columns - 1]
    tall = min(max(0.7 * inches, 0.18 * up.size * (up.scale is None)), 7)
    width = columns * (inches + 1.6)
    figure = canvas(width, 0.6 + math.ceil(len(maps) / columns) * (tall + 1))
    for axes, (values, colours, passed) in zip(
        new_panels(figure, titles, columns), maps, strict=True
    ):
        mesh = _draw_map(axes, values, up, across, colours)
        set_side(axes.xaxis, across, inches)
        set_side(axes.yaxis, up, tall)
        axes.yaxis.set_inverted(from_top)
        bar = figure.colorbar(mesh, ax=axes, extend=passed, fraction=0.05, pad=0.02)
        tick_scores(bar.ax.yaxis)
        bar.ax.tick_params(labelsize=8, color=GREY)
        bar.outline.set_visible(False)
    if any(np.isnan(values).any() for values, _, _ in maps):
        notes = ["Grey cells have no score.", *notes]
    set_texts(figure, width, headline, notes)
    return figure


def _titles(scores: Scores, layers: Dimension | None) -> list[Panel]:
    """Name each of a metric's maps, as a panel of its own."""
    if not layers:
        return [[scores]]
    names = (f"{scores.name}: {shortened(layers.label(k), 24)}" for k in range(layers.size))
    return [[scores._replace(name=name, overall=math.nan)] for name in names]
