"""The figures of calibration: the coverage of quantiles, and an ensemble's rank histogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from fastmetrics._cpu import blocks
from fastmetrics._cpu.derived_columns import members_of
from fastmetrics._plot.canvas import BLUE, GREY, GUIDE, Canvas, set_title, style_axes
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import Chunk

_VALUES_AT_ONCE = 2**20
_MOST_BARS = 51
_IDEAL: dict[str, Any] = GUIDE | {"linewidth": 0.9}


def weigh_calibration(chunk: Chunk) -> Floats:
    """Return the total weight of a chunk's scored rows, followed by the weights to be drawn.

    For predicted quantiles, those are the weights of the rows whose truth is at or below each. For
    an ensemble, they are the weights of the rows at each rank of the truth among the members.
    """
    members = chunk.prediction.members
    assert members
    count, order = len(members.places), np.argsort(members.places)
    step, totals = max(_VALUES_AT_ONCE // count, 1), []
    for start in range(0, chunk.rows, step):
        part = chunk._replace(span=chunk.span[start : start + step])
        y, values = blocks.read_span(part.truth, part.span), members_of(part)[:, 0]
        w = blocks.read_span(part.weight, part.span)[:, 0] if part.weight else np.ones(part.rows)
        present = (values == values).sum(axis=1)
        enough = count if members.form.levels else 1
        w = np.where((present >= enough) & (y == y)[:, 0] & (w == w), w, 0.0)
        if w.min() < 0:
            raise ValueError(f"A picture is not defined for negative weights, such as {w.min()}.")
        if members.form.levels:
            totals.append([w.sum(), *(w @ (y <= values))[order]])
        else:
            ranks = (values < y).sum(axis=1), (values <= y).sum(axis=1) + 1
            totals.append([w.sum(), *_weigh_ranks(*ranks, present + 1, w, count + 1)])
    return np.asarray(np.sum(totals, axis=0))


def _weigh_ranks(first: Integers, end: Integers, ranks: Integers, w: Floats, bins: int) -> Floats:
    """Return the weight in each bin of a rank histogram.

    A row that ties with members shares its weight evenly among the ranks from `first` to before
    `end`. `ranks` is each row's number of ranks: one that lacks members has fewer and wider ranks.
    """
    low, high = first * bins / ranks, end * bins / ranks
    density, changes = w / (high - low), np.zeros(bins + 2)
    for edge, sign in ((low, 1), (high, -1)):
        index = edge.astype(np.int64)
        changes += sign * np.bincount(index, density * (index + 1 - edge), bins + 2)
        changes += sign * np.bincount(index + 1, density * (edge - index), bins + 2)
    return np.asarray(changes.cumsum()[:bins].clip(0))


def _draw_reliability(
    axes: Axes, points: dict[float, float], title: str, labels: list[str]
) -> None:
    """Draw observed shares against nominal ones, beside the diagonal of perfect calibration."""
    style_axes(axes)
    axes.plot([0, 1], [0, 1], **_IDEAL)
    axes.plot(*zip(*sorted(points.items()), strict=True), "o-", color=BLUE, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=labels[0], ylabel=labels[1], aspect="equal")
    set_title(axes, title)


def draw_coverage(
    canvas: Canvas, intervals: dict[float, float], levels: dict[float, float], title: str
) -> FigureBase:
    """Return a figure of the observed coverage of predicted quantiles against the nominal.

    `intervals` maps the nominal coverage of each central interval, if any, to the observed.
    `levels` maps each quantile's level to the share of the truth at or below that quantile.
    """
    figure = canvas(9 if intervals else 5.5, 4.8)
    panels = figure.subplots(1, 2 if intervals else 1, squeeze=False)[0]
    if intervals:
        labels = ["nominal coverage", "observed coverage"]
        _draw_reliability(panels[0], intervals, "Central intervals", labels)
        for x, y, remark in ((0.03, 0.95, "too wide"), (0.97, 0.03, "too narrow")):
            panels[0].text(x, y, remark, color=GREY, fontsize=9, ha="left" if x < y else "right")
    _draw_reliability(panels[-1], levels, "Quantiles", ["level", "observed share at or below"])
    figure.suptitle(title, fontsize=10.5)
    return figure


def draw_ranks(canvas: Canvas, shares: Floats, title: str) -> FigureBase:
    """Return the figure of a rank histogram, from the share of the weight at each rank.

    Where the ranks are many, neighbours share a bar, whose height is their mean.
    """
    figure, ranks = canvas(8, 4.4), len(shares)
    edges = np.linspace(0, ranks, min(ranks, _MOST_BARS) + 1).round().astype(np.int64)
    heights, axes = np.add.reduceat(shares, edges[:-1]) / np.diff(edges), figure.subplots()
    style_axes(axes)
    axes.bar(
        edges[:-1] - 0.5,
        heights,
        np.diff(edges),
        align="edge",
        color=BLUE,
        edgecolor="white",
        linewidth=0.5,
    )
    axes.axhline(1 / ranks, **_IDEAL)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlim=(-0.5, ranks - 0.5), xlabel="members below the actual value")
    axes.set_ylabel("share at each rank")
    remark = "flat: calibrated     U: too narrow     dome: too wide     slope: biased"
    set_title(axes, "Rank histogram", remark)
    figure.suptitle(title, fontsize=10.5)
    return figure
