"""Choosing an axis and its bins from a sample, so that neither outliers nor skew flatten a plot.

A *position* is where a value is drawn along an axis: the value itself, or its log or asinh.
"""

from typing import NamedTuple

import numpy as np

from fastmetrics._statistics.arithmetic import Floats

_MOST_LEFT_OUT = 0.005  # the share of values off a linear axis, beyond which another is tried
_FEWEST_BINS = 15


class Scale(NamedTuple):
    """The mapping between values and their positions along an axis."""

    kind: str  # matplotlib's "linear", "log" or "asinh"
    width: float = 1.0  # of the part round 0 where asinh is linear

    def to_positions(self, values: Floats) -> Floats:
        if self.kind == "log":
            return np.log(np.maximum(values, np.finfo(np.float64).tiny))
        return np.arcsinh(values / self.width) if self.kind == "asinh" else values

    def to_values(self, positions: Floats) -> Floats:
        if self.kind == "log":
            return np.exp(positions)
        return np.sinh(positions) * self.width if self.kind == "asinh" else positions


class BinnedAxis(NamedTuple):
    """An axis of a plot: its scale, and the values at the edges of its bins."""

    scale: Scale
    edges: Floats

    @property
    def widths(self) -> Floats:
        """The width of each bin as it is drawn, as a share of the axis's length."""
        widths = np.diff(self.scale.to_positions(self.edges))
        return np.asarray(widths / widths.sum())


class ErrorAxes(NamedTuple):
    """The three axes that the panels of a plot of errors share."""

    predicted: BinnedAxis
    actual: BinnedAxis
    residual: BinnedAxis


def _inlier_positions(values: Floats, scale: Scale, reach: float = 1.0) -> Floats:
    """Return the positions on a scale of the values that are not outliers there.

    An outlier lies outside the middle 90% of the positions, by more than `reach` times its width.
    """
    positions = scale.to_positions(values)
    for tail in (0.05, 0.005, 0):  # less is cut off while what remains is a single value
        low = np.quantile(positions, tail, method="higher")
        high = np.quantile(positions, 1 - tail, method="lower")
        if high > low:
            break
    slack = reach * (high - low)
    return np.asarray(positions[(positions >= low - slack) & (positions <= high + slack)])


def _choose_scale(values: Floats) -> Scale:
    """Return a linear scale, unless it has many outliers and a log or asinh scale halves them."""
    linear, curved = Scale("linear"), Scale("log")
    outliers = len(values) - len(_inlier_positions(values, linear))
    if outliers <= max(_MOST_LEFT_OUT * len(values), 2):
        return linear
    if np.quantile(values, 0.001) <= 0:
        curved = Scale("asinh", float(np.median(np.abs(values[values != 0]))))
    return curved if len(values) - len(_inlier_positions(values, curved)) < outliers / 2 else linear


def _rounding_step(values: Floats) -> float:
    """Return the step to which values were rounded, as to whole minutes, or 0 if they were not."""
    for step in (1000, 100, 10, 5, 1, 0.5, 0.1, 0.01):
        steps = values / step
        if len(steps) and np.abs(steps).max() < 1e9 and np.abs(steps - np.rint(steps)).max() < 1e-4:
            return step if np.ptp(steps) >= 0.5 else 0
    return 0


def axis_for(columns: list[Floats], bins: int, including: float | None = None) -> BinnedAxis:
    """Return one axis, with `bins` even bins, for all but the outliers of some sampled columns.

    The axis also reaches the value `including`, if that is given.
    """
    values = np.concatenate(columns)
    values = values[np.isfinite(values)]
    values = values if len(values) else np.zeros(1)
    scale = _choose_scale(values)
    if including is not None and scale.kind == "log":
        scale = Scale("asinh", float(np.median(values)))
    positions = _inlier_positions(values, scale, reach=1.5)
    if including is not None:
        positions = np.append(positions, scale.to_positions(np.array([including])))
    low, high = positions.min(), positions.max()
    margin = max(0.03 * (high - low), 1e-12 * abs(high)) if high > low else abs(high) / 10 or 1
    return BinnedAxis(scale, scale.to_values(np.linspace(low - margin, high + margin, bins + 1)))


def _align_edges(axis: BinnedAxis, step: float) -> BinnedAxis:
    """Move an axis's edges to lie halfway between the multiples of a rounding step, unless it is 0.

    Otherwise some bins would hold more possible values than others of their width, and show as
    stripes.
    """
    if not step:
        return axis
    edges = axis.edges.copy()
    edges[[0, -1]] += (-step / 2, step / 2) if axis.scale.kind != "log" else (0, step / 2)
    edges = np.unique(np.floor(edges / step) + 0.5) * step
    edges[0] = min(edges[0], axis.edges[0])
    return axis._replace(edges=edges)


def axes_for(y: Floats, p: Floats, bins: int) -> ErrorAxes:
    """Return the axes for a plot of errors, from a sample of the truth and the predictions.

    Those two share a scale, but not their edges, since only one of them may have been rounded.
    """
    shared, residuals = axis_for([y, p], bins), axis_for([y - p], bins, including=0)
    p_step, y_step = _rounding_step(p), _rounding_step(y)
    # For any one prediction, the residuals are as far apart as the true values.
    coarse = _align_edges(residuals, y_step)
    fine = _align_edges(residuals, _rounding_step(y - p))
    residuals = coarse if _FEWEST_BINS < len(coarse.edges) < len(fine.edges) else fine
    return ErrorAxes(_align_edges(shared, p_step), _align_edges(shared, y_step), residuals)
