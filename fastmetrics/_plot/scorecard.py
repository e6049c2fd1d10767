"""The scorecard of a comparison on a grid: a tile for every cell, coloured by its verdict."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from fastmetrics._plot.canvas import BLUE, GREY, INK, LITERAL, ORANGE, new_figure, set_texts
from fastmetrics._plot.dimensions import Dimension, set_side
from fastmetrics._statistics.arithmetic import Floats, Integers

NO_VERDICT = "no verdict"

_COLOURS = {
    "better": BLUE,
    "worse": ORANGE,
    "not distinguishable": "#e2e2e2",
    NO_VERDICT: "white",
}
_FULL_COLOUR = 0.2  # the relative change from which a tile has its verdict's colour undiluted
_PALEST = 0.4  # the share of that colour in a tile with no change
_CHANGES = colormaps["PRGn_r"]  # unlike the verdicts' colours, for which it must not be taken
_TILE_WIDTH, _TILE_HEIGHT = 0.56, 0.25  # inches, where there is room
_WIDEST, _TALLEST, _NARROWEST = 14.0, 16.0, 2.6  # of a panel
_ROW_WIDTH = 17.0  # of the panels side by side
_MOST_INCHES = 60.0  # of all the panels, one above another
_MOST_NUMBERS = 3000  # in a figure; each takes a few milliseconds


class Card(NamedTuple):
    """One panel. Its arrays are shaped (rows, columns)."""

    title: str
    changes: Floats  # relative to the baseline
    verdicts: NDArray[np.str_]  # a key of `_COLOURS` for each tile


def _verdict_colours(card: Card) -> Floats:
    """Return each tile's colour, which for better and worse deepens with the change."""
    colours = np.ones((*card.changes.shape, 3))
    sizes = np.nan_to_num(np.abs(card.changes), nan=_FULL_COLOUR).clip(0, _FULL_COLOUR)
    depth = (_PALEST + (1 - _PALEST) * sizes / _FULL_COLOUR)[..., None]
    for verdict, colour in _COLOURS.items():
        chosen = card.verdicts == verdict
        share = depth[chosen] if verdict in ("better", "worse") else 1
        colours[chosen] = 1 - share * (1 - np.array(to_rgb(colour)))
    return colours


def _change_scale(cards: list[Card]) -> ScalarMappable:
    """Return a scale of colours for the changes, which a few large ones do not stretch."""
    sizes = np.abs(np.concatenate([card.changes.ravel() for card in cards]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    most = float(np.quantile(sizes, 0.98)) if len(sizes) else _FULL_COLOUR
    return ScalarMappable(Normalize(-most, most, clip=True), _CHANGES.with_extremes(bad="#bbbbbb"))


def _format_change(change: float) -> str:
    """Return a relative change in per cent, in at most six characters."""
    if not math.isfinite(change):
        return "n/a"
    size = abs(100 * change)
    if size >= 999.5:
        return ">999%" if change > 0 else "<\u2212999%"
    sign = "" if not change else "+" if change > 0 else "\u2212"
    return f"{sign}{size:.{1 if size < 9.95 else 0}f}%"


def _write_changes(axes: Axes, card: Card, colours: Floats) -> None:
    is_dark = colours[..., :3] @ np.array([0.3, 0.59, 0.11]) < 0.52
    for (row, column), change in np.ndenumerate(card.changes):
        axes.text(
            column,
            row,
            _format_change(float(change)),
            color="white" if is_dark[row, column] else INK,
            fontsize=7.5,
            fontweight="bold" if card.verdicts[row, column] in ("better", "worse") else "normal",
            ha="center",
            va="center",
            in_layout=False,
        )


def _rule(axes: Axes, rows: int, columns: int, sections: Integers) -> None:
    """Draw lines between the tiles, and heavier ones above the rows that begin `sections`."""
    axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, "white", linewidth=1)
    axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, "white", linewidth=1)
    axes.hlines(sections - 0.5, -0.5, columns - 0.5, INK, linewidth=0.8)


def draw(
    cards: list[list[Card]],
    down: Dimension,
    across: Dimension,
    sections: Integers,
    headline: str,
    notes: list[str],
) -> Figure:
    """Return a figure with some cards for each model, ruled above the rows in `sections`.

    If no tile has a verdict, the tiles are coloured by their changes.
    """
    every = [card for of_model in cards for card in of_model]
    width = min(max(_TILE_WIDTH * across.size, _NARROWEST), _WIDEST)
    abreast = max(min(len(cards[0]), int(_ROW_WIDTH / width)), 1)
    lines_of_model = math.ceil(len(cards[0]) / abreast)
    abreast = math.ceil(len(cards[0]) / lines_of_model)
    lines = lines_of_model * len(cards)
    tile_height = min(_TILE_HEIGHT, 1.5 * width / across.size)
    height = min(tile_height * down.size, _TALLEST, _MOST_INCHES / lines)
    height = max(height, _TILE_HEIGHT)
    tile = width / across.size, height / down.size
    has_room = tile[0] >= 0.44 and tile[1] >= 0.15
    has_numbers = has_room and len(every) * down.size * across.size <= _MOST_NUMBERS
    labels = map(down.label, range(0, down.size, max(down.size // 50, 1)))
    margin = 0.7 + 0.075 * min(max(map(len, labels)), 24)
    total_width = max(margin + abreast * (width + 0.2), 6.0)
    figure = new_figure(total_width, 1.0 + 0.32 * len(notes) + lines * (height + 0.95))
    grid = figure.add_gridspec(lines, abreast)

    has_verdicts = any((card.verdicts != NO_VERDICT).any() for card in every)
    scale, panels = None if has_verdicts else _change_scale(every), []
    for model, of_model in enumerate(cards):
        for number, card in enumerate(of_model):
            line, place = divmod(number, abreast)
            panels.append(axes := figure.add_subplot(grid[model * lines_of_model + line, place]))
            colours: Any = scale.to_rgba(card.changes) if scale else _verdict_colours(card)
            axes.imshow(colours, aspect="auto", interpolation="nearest", origin="upper")
            if min(tile) >= 0.08:
                _rule(axes, down.size, across.size, sections)
            if has_numbers:
                _write_changes(axes, card, colours)
            set_side(axes.xaxis, across, width)
            set_side(axes.yaxis, down, height)
            axes.yaxis.label.set_visible(not place)
            axes.tick_params(length=0, labelsize=8.5, labelleft=not place)
            axes.spines[:].set_color(GREY)
            axes.set_title(card.title, loc="left", fontsize=10, fontweight="bold", **LITERAL)
    set_texts(figure, total_width, headline, notes)
    if scale:
        figure.colorbar(scale, ax=panels, format=PercentFormatter(1), shrink=0.8, extend="both")
    else:
        shown = [k for k in _COLOURS if k != NO_VERDICT or any(k in c.verdicts for c in every)]
        handles = [Patch(facecolor=_COLOURS[k], edgecolor=GREY, label=k) for k in shown]
        figure.set_figwidth(total_width + 1.6)
        figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)
    return figure
