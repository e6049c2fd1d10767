"""Whether uncertain predictions are as sure as they should be."""

from typing import Any

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.derived_columns import members_of
from fastmetrics._plot.canvas import BLUE, GREY, INK, new_figure, tidy
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Chunk

_VALUES_AT_ONCE = 2**20
_MOST_BARS = 51
_IDEAL: dict[str, Any] = {"color": INK, "linewidth": 0.9, "linestyle": (0, (4, 3))}


def weighed(chunk: Chunk) -> Floats:
    """The weight of the rows that are scored, and then that in each class of them.

    For quantiles, a class has the rows at or below one. For an ensemble it is a rank.
    """
    members = chunk.prediction.members
    assert members
    count, order = len(members.places), np.argsort(members.places)
    step, totals = max(_VALUES_AT_ONCE // count, 1), []
    for start in range(0, chunk.rows, step):
        some = chunk._replace(span=chunk.span[start : start + step])
        y, values = blocks.read_span(some.truth, some.span), members_of(some)[:, 0]
        w = blocks.read_span(some.weight, some.span)[:, 0] if some.weight else np.ones(some.rows)
        present = (values == values).sum(axis=1)
        enough = count if members.form.levels else 1
        w = np.where((present >= enough) & (y == y)[:, 0] & (w == w), w, 0.0)
        if w.min() < 0:
            raise ValueError(f"A picture is not defined for negative weights, such as {w.min()}.")
        if members.form.levels:
            totals.append([w.sum(), *(w @ (y <= values))[order]])
        else:
            ranks = (values < y).sum(axis=1), (values <= y).sum(axis=1) + 1
            totals.append([w.sum(), *_spread_out(*ranks, present + 1, w, count + 1)])
    return np.asarray(np.sum(totals, axis=0))


def _spread_out(first: Any, end: Any, ranks: Any, w: Floats, classes: int) -> Floats:
    """A row that ties with members shares its weight evenly among the ranks that it may have.

    One with fewer members has fewer and wider ranks.
    """
    low, high = first * classes / ranks, end * classes / ranks
    density, whole = w / (high - low), np.zeros(classes + 2)
    for edge, sign in ((low, 1), (high, -1)):
        at = edge.astype(np.int64)
        whole += sign * np.bincount(at, density * (at + 1 - edge), classes + 2)
        whole += sign * np.bincount(at + 1, density * (edge - at), classes + 2)
    return np.asarray(whole.cumsum()[:classes].clip(0))


def _against_nominal(axes: Any, points: dict[float, float], title: str, labels: list[str]) -> None:
    tidy(axes)
    axes.plot([0, 1], [0, 1], **_IDEAL)
    axes.plot(*zip(*sorted(points.items()), strict=True), "o-", color=BLUE, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=labels[0], ylabel=labels[1], aspect="equal")
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")


def draw_coverage(intervals: dict[float, float], levels: dict[float, float], title: str) -> Any:
    """Each maps what is nominal to what was observed."""
    figure = new_figure(9 if intervals else 5.5, 4.8)
    *first, last = figure.subplots(1, 1 + bool(intervals), squeeze=False)[0]
    for axes in first:
        labels = ["nominal coverage", "observed coverage"]
        _against_nominal(axes, intervals, "Central intervals", labels)
        for x, y, remark in ((0.03, 0.95, "too wide"), (0.97, 0.03, "too narrow")):
            axes.text(x, y, remark, color=GREY, fontsize=9, ha="left" if x < y else "right")
    _against_nominal(last, levels, "Quantiles", ["level", "observed share at or below"])
    figure.suptitle(title, fontsize=10.5)
    return figure


def draw_ranks(shares: Floats, title: str) -> Any:
    """Many ranks share a bar, whose height is their mean."""
    figure, ranks = new_figure(8, 4.4), len(shares)
    edges = np.linspace(0, ranks, min(ranks, _MOST_BARS) + 1).round().astype(np.int64)
    heights, axes = np.add.reduceat(shares, edges[:-1]) / np.diff(edges), figure.subplots()
    tidy(axes)
    style = {"align": "edge", "color": BLUE, "edgecolor": "white", "linewidth": 0.5}
    axes.bar(edges[:-1] - 0.5, heights, np.diff(edges), **style)
    axes.axhline(1 / ranks, **_IDEAL)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlim=(-0.5, ranks - 0.5), xlabel="members below the actual value")
    axes.set_ylabel("share at each rank")
    axes.set_title("Rank histogram", loc="left", fontsize=10, fontweight="bold")
    remark = "flat: calibrated     U: too narrow     dome: too wide     slope: biased"
    axes.set_title(remark, loc="right", fontsize=9, color=GREY)
    figure.suptitle(title, fontsize=10.5)
    return figure
