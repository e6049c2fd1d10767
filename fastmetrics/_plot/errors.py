"""The figure of one model's errors: the truth, and the residuals, against the predictions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from fastmetrics._plot.canvas import (
    BLUE,
    GREY,
    GUIDE,
    LITERAL,
    ORANGE,
    SHADES,
    Canvas,
    format_tick,
    linear_ticks,
    logarithmic_ticks,
    style_axes,
)
from fastmetrics._plot.histogram2d import ErrorHistograms
from fastmetrics._plot.scales import BinnedAxis, ErrorAxes
from fastmetrics._statistics.arithmetic import Floats

_SCALE_NAMES = {"linear": "", "log": " (log scale)", "asinh": " (asinh scale)"}
_TITLES = ("Actual against predicted", "Residuals against predicted", "Distribution of residuals")
_LEAST_SLICE_ROWS = 200


def _set_axis(axes: Axes, side: str, axis: BinnedAxis, label: str) -> None:
    """Set the scale, limits, label and ticks of a panel's "x" or "y" side."""
    kind, artist = axis.scale.kind, getattr(axes, f"{side}axis")
    options = {"linear_width": axis.scale.width} if kind == "asinh" else {}
    getattr(axes, f"set_{side}scale")(kind, **options)
    getattr(axes, f"set_{side}lim")(*axis.edges[[0, -1]])
    artist.set_label_text(label + _SCALE_NAMES[kind], fontsize=9.5, **LITERAL)
    artist.set_major_locator(linear_ticks(6) if kind == "linear" else logarithmic_ticks(axis))
    artist.set_minor_locator(NullLocator())
    artist.set_major_formatter(FuncFormatter(format_tick))


def _finish_panel(axes: Axes, title: str, outside: int) -> None:
    """Make a panel square, and give it a title and a note of how many rows lie outside it."""
    style_axes(axes)
    axes.set_box_aspect(1)
    axes.set_title(title, loc="left", fontsize=10.5, fontweight="bold", pad=16)
    note = f"{outside:,} {'row' if outside == 1 else 'rows'} outside the axes"
    axes.annotate(note, (0, 1), (0, 4), "axes fraction", "offset points", fontsize=8.5, color=GREY)


def _density(weights: Floats, x_axis: BinnedAxis, y_axis: BinnedAxis) -> Floats:
    """Return a histogram's weight per unit of drawn area, shaped (y, x), with empty bins masked.

    Weight alone would mislead, since bins that are aligned to rounded values are uneven.
    """
    inside = weights[1 : len(x_axis.edges), 1 : len(y_axis.edges)]
    return np.ma.masked_equal(inside / np.outer(x_axis.widths, y_axis.widths), 0).T


def _draw_quantile_lines(
    axes: Axes, weights: Floats, x_axis: BinnedAxis, y_axis: BinnedAxis, rows: int
) -> None:
    """Draw the median, 10% and 90% quantiles of the residuals, as lines along the predictions.

    Each point comes from a slice of the histogram `weights` that is wide enough, and has enough of
    the `rows`. Nothing is drawn if there are fewer than three such slices.
    """
    columns = weights[1 : len(x_axis.edges), : len(y_axis.edges) + 1]
    least_weight = _LEAST_SLICE_ROWS * weights.sum() / max(rows, 1)
    x_edges, y_edges = (axis.scale.to_positions(axis.edges) for axis in (x_axis, y_axis))
    middles, points, start = (x_edges[:-1] + x_edges[1:]) / 2, [], 0
    for end in range(1, len(columns) + 1):
        part = columns[start:end]
        if part.sum() >= least_weight > 0 and x_axis.widths[start:end].sum() >= 0.02:
            shares_below = part.sum(axis=0).cumsum()[:-1] / part.sum()
            quantiles = np.interp([0.1, 0.5, 0.9], shares_below, y_edges, np.nan, np.nan)
            points.append([np.average(middles[start:end], weights=part.sum(axis=1)), *quantiles])
            start = end
    if len(points) > 2:
        positions = np.transpose(points)
        x = x_axis.scale.to_values(positions[0])
        low, median, high = y_axis.scale.to_values(positions[1:])
        axes.plot(x, median, color=ORANGE, linewidth=1.5, label="median")
        axes.plot(x, low, x, high, color=ORANGE, linewidth=0.8)[0].set_label("10% and 90%")
        axes.legend(
            fontsize=8,
            frameon=False,
            handlelength=1.4,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.13),
            ncols=2,
        )


def _draw_densities(panels: tuple[Axes, Axes], weights: Floats, bins: ErrorAxes, unit: str) -> None:
    """Draw the two histograms as heat maps, with one logarithmic colour bar for both."""
    x_axis, y_axes = bins.predicted, (bins.actual, bins.residual)
    densities = [_density(weights[k], x_axis, y_axis) for k, y_axis in enumerate(y_axes)]
    shown = np.concatenate([np.ma.compressed(density) for density in densities])
    peak = shown.max() if len(shown) else 1
    norm = LogNorm(np.clip(shown.min(initial=peak) / peak, 1e-8, 0.1), 1)
    for axes, density, y_axis in zip(panels, densities, y_axes, strict=True):
        mesh = axes.pcolormesh(
            x_axis.edges, y_axis.edges, density / peak, norm=norm, cmap=SHADES, rasterized=True
        )
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(f"density of {unit}, relative to its peak", fontsize=8.5)
    bar.ax.tick_params(labelsize=8, color=GREY)
    bar.ax.minorticks_off()
    bar.outline.set_visible(False)


def _draw_points(panels: tuple[Axes, Axes], rows: Floats) -> None:
    """Draw rows of (truth, prediction, weight) as points, whose areas follow the weight at each."""
    pairs, pair_ids = np.unique(rows[:, :2], axis=0, return_inverse=True)
    weights = np.bincount(pair_ids.ravel(), rows[:, 2] / rows[:, 2].max())
    areas = np.maximum(weights * min(16 / np.median(weights), 250 / weights.max()), 1.5)
    y, p = pairs.T
    for axes, heights in zip(panels, (y, y - p), strict=True):
        axes.scatter(p, heights, areas, color=BLUE, alpha=0.65, linewidths=0)


def draw(
    canvas: Canvas,
    histograms: ErrorHistograms,
    points: Floats | None,
    bins: ErrorAxes,
    names: tuple[str, str],
    rows: int,
    headline: str,
    unit: str,
) -> FigureBase:
    """Return a figure of the truth and the residuals against the predictions, and a histogram.

    If the rows are few, `points` has them all as (truth, prediction, weight), and they are drawn
    in place of the densities. `names` label the truth and the predictions. `rows` is the number of
    rows that were binned, and `unit` says what the bins hold: "rows" or "weight".
    """
    figure = canvas(13, 4.7)
    fit, spread, distribution = panels = figure.subplots(1, 3, gridspec_kw={"wspace": 0.06})
    (actual, predicted), residual_weights = names, histograms.weights[1]
    residual = f"{actual} \u2212 {predicted}"

    if points is None:
        _draw_densities((fit, spread), histograms.weights, bins, unit)
    else:
        _draw_points((fit, spread), points)
    for axes, y_axis, label in ((fit, bins.actual, actual), (spread, bins.residual, residual)):
        _set_axis(axes, "x", bins.predicted, predicted)
        _set_axis(axes, "y", y_axis, label)
    fit.plot(bins.predicted.edges, bins.predicted.edges, **GUIDE)
    spread.axhline(0, **GUIDE)
    _draw_quantile_lines(spread, residual_weights, bins.predicted, bins.residual, rows)

    edges, widths = bins.residual.edges, bins.residual.widths
    shares = 100 * residual_weights.sum(axis=0)[1 : len(edges)] / (residual_weights.sum() or 1)
    heights = shares * np.median(widths) / widths
    distribution.stairs(heights, edges, fill=True, color=BLUE, alpha=0.85)
    distribution.axvline(0, **GUIDE)
    _set_axis(distribution, "x", bins.residual, residual)
    distribution.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    distribution.yaxis.set_major_formatter("{x:g}%")
    distribution.set_ylabel(f"share of {unit} per bin", fontsize=9.5)

    for axes, title, outside in zip(panels, _TITLES, histograms.outside.tolist(), strict=True):
        _finish_panel(axes, title, outside)
    figure.suptitle(headline, fontsize=11, **LITERAL)
    return figure
