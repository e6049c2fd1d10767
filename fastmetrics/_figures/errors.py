"""Three views of one model's errors."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    MaxNLocator,
    NullLocator,
)

from fastmetrics._backends.binning import Grids
from fastmetrics._core.arithmetic import Floats
from fastmetrics._figures.canvas import BLUE, GREY, INK, LITERAL, ORANGE, new_figure, tidy
from fastmetrics._figures.scales import Axis

_SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.22, 1, 256)))
_SCALE_NAMES = {"linear": "", "log": " (log scale)", "asinh": " (asinh scale)"}
_ROWS_IN_A_BAND = 200


def _tick_label(value: float, _: Any = None) -> str:
    size = abs(value)
    suffix, unit = next(
        ((s, u) for s, u in (("B", 1e9), ("M", 1e6), ("k", 1e3)) if size >= u), ("", 1)
    )
    text = f"{value / unit:g}{suffix}" if size < 1e12 else f"{value:g}"
    return text.replace("-", "\u2212")


def _curved_ticks(axis: Axis) -> list[float]:
    """Round numbers, the rounder first, as many as have room."""
    low, high = axis.edges[[0, -1]]
    top = math.floor(math.log10(max(-low, high)))
    least = low if axis.scale.kind == "log" else axis.scale.width
    powers = range(math.floor(math.log10(least)), top + 1)
    stride = 1 + len(powers) * (1 + (low < 0)) // 9
    room = np.ptp(axis.scale.forward(axis.edges)) / 13
    ticks: list[float] = []
    for digits in ((1,), (1, 3), (1, 2, 5))[: 3 if stride == 1 else 1]:
        sizes = [digit * 10.0**power for power in powers[::-stride] for digit in digits]
        signed = [each for each in (0, *sizes, *(-size for size in sizes)) if low <= each <= high]
        more = sorted(each for each in signed if not each or abs(each) >= 0.7 * least)
        if ticks and (np.diff(axis.scale.forward(np.array(more))) < room).any():
            break
        ticks = more
    return ticks


def _set_axis(axes: Any, side: str, axis: Axis, label: str) -> None:
    kind, own = axis.scale.kind, getattr(axes, f"{side}axis")
    options = {"linear_width": axis.scale.width} if kind == "asinh" else {}
    getattr(axes, f"set_{side}scale")(kind, **options)
    getattr(axes, f"set_{side}lim")(*axis.edges[[0, -1]])
    own.set_label_text(label + _SCALE_NAMES[kind], fontsize=9.5, **LITERAL)
    own.set_major_locator(
        MaxNLocator(6, steps=[1, 2, 5, 10])
        if kind == "linear"
        else FixedLocator(_curved_ticks(axis))
    )
    own.set_minor_locator(NullLocator())
    own.set_major_formatter(FuncFormatter(_tick_label))
    if kind == "linear" and np.ptp(axis.edges) < 1e-3 * np.abs(axis.edges).max():
        own.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))  # their labels are long
        own.set_major_formatter("{x:.15g}")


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
        axes.legend(fontsize=8, loc="lower left", frameon=False, handlelength=1.4)


def draw(
    grids: Grids,
    values: Axis,
    residuals: Axis,
    names: tuple[str, str],
    rows: int,
    scores: str,
    unit: str,
) -> Any:
    figure = new_figure(13, 4.5)
    fit, spread, shape = figure.subplots(1, 3, gridspec_kw={"wspace": 0.06})
    actual, predicted = names
    residual = f"{actual} \u2212 {predicted}"
    guide = {"color": INK, "linewidth": 0.8, "linestyle": (0, (4, 3))}

    densities = [
        _density(grid, values, up)
        for grid, up in zip(grids.weights, (values, residuals), strict=True)
    ]
    shown = np.concatenate([each.compressed() for each in densities])
    peak = shown.max() if len(shown) else 1
    norm = LogNorm(np.clip(shown.min(initial=peak) / peak, 1e-8, 0.1), 1)
    for axes, density, up, label in zip(
        (fit, spread), densities, (values, residuals), (actual, residual), strict=True
    ):
        mesh = axes.pcolormesh(
            values.edges, up.edges, density / peak, norm=norm, cmap=_SHADES, rasterized=True
        )
        _set_axis(axes, "x", values, predicted)
        _set_axis(axes, "y", up, label)
    fit.plot(values.edges, values.edges, **guide)
    spread.axhline(0, **guide)
    _bands(spread, grids.weights[1], values, residuals, rows)
    bar = figure.colorbar(mesh, cax=spread.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(f"density of {unit}, relative to its peak", fontsize=8.5)
    bar.ax.tick_params(labelsize=8, color=GREY)
    bar.ax.minorticks_off()
    bar.outline.set_visible(False)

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
