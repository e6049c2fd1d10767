"""Three views of one model's errors."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from fastmetrics._plot import ticks
from fastmetrics._plot.canvas import BLUE, GREY, INK, LITERAL, ORANGE, new_figure, tidy
from fastmetrics._plot.histogram2d import Grids
from fastmetrics._plot.scales import Axes, Axis
from fastmetrics._statistics.arithmetic import Floats

_SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.22, 1, 256)))
_SCALE_NAMES = {"linear": "", "log": " (log scale)", "asinh": " (asinh scale)"}
_ROWS_IN_A_BAND = 200


def _set_axis(axes: Any, side: str, axis: Axis, label: str) -> None:
    kind, own = axis.scale.kind, getattr(axes, f"{side}axis")
    options = {"linear_width": axis.scale.width} if kind == "asinh" else {}
    getattr(axes, f"set_{side}scale")(kind, **options)
    getattr(axes, f"set_{side}lim")(*axis.edges[[0, -1]])
    own.set_label_text(label + _SCALE_NAMES[kind], fontsize=9.5, **LITERAL)
    own.set_major_locator(ticks.straight(6) if kind == "linear" else ticks.curved(axis))
    own.set_minor_locator(NullLocator())
    own.set_major_formatter(FuncFormatter(ticks.short_label))


def _panel(axes: Any, title: str, outside: int) -> None:
    tidy(axes)
    axes.set_box_aspect(1)
    axes.set_title(title, loc="left", fontsize=10.5, fontweight="bold", pad=16)
    note = f"{outside:,} row{'s' * (outside != 1)} outside the axes"
    axes.annotate(note, (0, 1), (0, 4), "axes fraction", "offset points", fontsize=8.5, color=GREY)


def _density(weights: Floats, across: Axis, up: Axis) -> Any:
    """Weight for each unit of drawn area, since bins that fit rounded values are uneven."""
    inside = weights[1 : len(across.edges), 1 : len(up.edges)]
    return np.ma.masked_equal(inside / np.outer(across.widths, up.widths), 0).T


def _bands(axes: Any, weights: Floats, across: Axis, up: Axis, rows: int) -> None:
    """The median and the middle 80% of the residuals, in slices that have rows enough."""
    columns = weights[1 : len(across.edges), : len(up.edges) + 1]
    least = _ROWS_IN_A_BAND * weights.sum() / max(rows, 1)
    places, heights = across.scale.forward(across.edges), up.scale.forward(up.edges)
    middles, points, start = (places[:-1] + places[1:]) / 2, [], 0
    for end in range(1, len(columns) + 1):
        own = columns[start:end]
        if own.sum() >= least > 0 and across.widths[start:end].sum() >= 0.02:
            below = own.sum(axis=0).cumsum()[:-1] / own.sum()
            levels = np.interp([0.1, 0.5, 0.9], below, heights, np.nan, np.nan)
            points.append([np.average(middles[start:end], weights=own.sum(axis=1)), *levels])
            start = end
    if len(points) > 2:
        x, low, median, high = np.transpose(points)
        x, back = across.scale.back(x), up.scale.back
        axes.plot(x, back(median), color=ORANGE, linewidth=1.5, label="median")
        axes.plot(x, back(low), x, back(high), color=ORANGE, linewidth=0.8)[0].set_label(
            "10% and 90%"
        )
        under = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": 2}
        axes.legend(fontsize=8, frameon=False, handlelength=1.4, **under)


def _densities(panels: tuple[Any, Any], grids: Grids, scales: Axes, unit: str) -> None:
    across, ups = scales.predicted, (scales.actual, scales.residual)
    densities = [_density(grid, across, up) for grid, up in zip(grids.weights, ups, strict=True)]
    shown = np.concatenate([each.compressed() for each in densities])
    peak = shown.max() if len(shown) else 1
    norm = LogNorm(np.clip(shown.min(initial=peak) / peak, 1e-8, 0.1), 1)
    for axes, density, up in zip(panels, densities, ups, strict=True):
        mesh = axes.pcolormesh(
            across.edges, up.edges, density / peak, norm=norm, cmap=_SHADES, rasterized=True
        )
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(f"density of {unit}, relative to its peak", fontsize=8.5)
    bar.ax.tick_params(labelsize=8, color=GREY)
    bar.ax.minorticks_off()
    bar.outline.set_visible(False)


def _points(panels: tuple[Any, Any], rows: Floats) -> None:
    """A point's area follows the weight of the rows that lie there."""
    pairs, places = np.unique(rows[:, :2], axis=0, return_inverse=True)
    weights = np.bincount(places.ravel(), rows[:, 2] / rows[:, 2].max())
    areas = np.maximum(weights * min(16 / np.median(weights), 250 / weights.max()), 1.5)
    y, p = pairs.T
    for axes, up in zip(panels, (y, y - p), strict=True):
        axes.scatter(p, up, areas, color=BLUE, alpha=0.65, linewidths=0)


def draw(
    grids: Grids,
    points: Floats | None,
    scales: Axes,
    names: tuple[str, str],
    rows: int,
    scores: str,
    unit: str,
) -> Any:
    """`points` are all the rows, as truth, prediction and weight, if they are few."""
    figure = new_figure(13, 4.7)
    fit, spread, shape = figure.subplots(1, 3, gridspec_kw={"wspace": 0.06})
    (actual, predicted), residuals = names, scales.residual
    residual = f"{actual} \u2212 {predicted}"
    guide = {"color": INK, "linewidth": 0.8, "linestyle": (0, (4, 3))}

    if points is None:
        _densities((fit, spread), grids, scales, unit)
    else:
        _points((fit, spread), points)
    for axes, up, label in ((fit, scales.actual, actual), (spread, residuals, residual)):
        _set_axis(axes, "x", scales.predicted, predicted)
        _set_axis(axes, "y", up, label)
    fit.plot(scales.predicted.edges, scales.predicted.edges, **guide)
    spread.axhline(0, **guide)
    _bands(spread, grids.weights[1], scales.predicted, residuals, rows)

    total, widths = grids.weights[1].sum(), residuals.widths
    shares = 100 * grids.weights[1].sum(axis=0)[1 : len(residuals.edges)] / (total or 1)
    shape.stairs(
        shares * np.median(widths) / widths, residuals.edges, fill=True, color=BLUE, alpha=0.85
    )
    shape.axvline(0, **guide)
    _set_axis(shape, "x", residuals, residual)
    shape.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    shape.yaxis.set_major_formatter("{x:g}%")
    shape.set_ylabel(f"share of {unit} per bin", fontsize=9.5)

    titles = (
        "Actual against predicted",
        "Residuals against predicted",
        "Distribution of residuals",
    )
    for axes, title, outside in zip(
        (fit, spread, shape), titles, grids.outside.tolist(), strict=True
    ):
        _panel(axes, title, outside)
    figure.suptitle(scores, fontsize=11, **LITERAL)
    return figure
