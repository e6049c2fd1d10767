"""Choosing an axis from a sample, so that neither outliers nor skew flatten the picture."""

from typing import NamedTuple

import numpy as np

from fastmetrics._statistics.arithmetic import Floats

_MOST_LEFT_OUT = 0.005  # by a linear axis, before a curved one is tried
_FEWEST_BINS = 15


class Scale(NamedTuple):
    kind: str  # matplotlib's "linear", "log" or "asinh"
    width: float = 1.0  # of the part round 0 where asinh is linear

    def forward(self, values: Floats) -> Floats:
        if self.kind == "log":
            return np.log(np.maximum(values, np.finfo(np.float64).tiny))
        return np.arcsinh(values / self.width) if self.kind == "asinh" else values

    def back(self, places: Floats) -> Floats:
        if self.kind == "log":
            return np.exp(places)
        return np.sinh(places) * self.width if self.kind == "asinh" else places


class Axis(NamedTuple):
    scale: Scale
    edges: Floats

    @property
    def widths(self) -> Floats:
        """Of the bins as they are drawn, as shares of the axis."""
        widths = np.diff(self.scale.forward(self.edges))
        return np.asarray(widths / widths.sum())


class Axes(NamedTuple):
    predicted: Axis
    actual: Axis
    residual: Axis


def _inliers(values: Floats, scale: Scale, reach: float = 1.0) -> Floats:
    """The places of those that lie within so many of its widths of the middle 90%."""
    places = scale.forward(values)
    for tail in (0.05, 0.005, 0):  # less is cut off while what remains is a single value
        low = np.quantile(places, tail, method="higher")
        high = np.quantile(places, 1 - tail, method="lower")
        if high > low:
            break
    slack = reach * (high - low)
    inside: Floats = places[(places >= low - slack) & (places <= high + slack)]
    return inside


def _scale_for(values: Floats) -> Scale:
    straight, sizes = Scale("linear"), np.abs(values[values != 0])
    left_out = len(values) - len(_inliers(values, straight))
    if left_out <= max(_MOST_LEFT_OUT * len(values), 2):
        return straight
    curved = Scale("log")
    if np.quantile(values, 0.001) <= 0:
        curved = Scale("asinh", float(np.median(sizes)))
    return curved if len(values) - len(_inliers(values, curved)) < left_out / 2 else straight


def _step_of(values: Floats) -> float:
    """The spacing of values that were rounded, such as whole minutes; otherwise 0."""
    for step in (1000, 100, 10, 5, 1, 0.5, 0.1, 0.01):
        steps = values / step
        if len(steps) and np.abs(steps).max() < 1e9 and np.abs(steps - np.rint(steps)).max() < 1e-4:
            return step if np.ptp(steps) >= 0.5 else 0
    return 0


def axis_for(columns: list[Floats], bins: int, including: float | None = None) -> Axis:
    """One axis for the sampled values of some columns."""
    values = np.concatenate(columns)
    values = values[np.isfinite(values)]
    values = values if len(values) else np.zeros(1)
    scale = _scale_for(values)
    if including is not None and scale.kind == "log":
        scale = Scale("asinh", float(np.median(values)))
    places = _inliers(values, scale, reach=1.5)
    if including is not None:
        places = np.append(places, scale.forward(np.array([including])))
    low, high = places.min(), places.max()
    margin = max(0.03 * (high - low), 1e-12 * abs(high)) if high > low else abs(high) / 10 or 1
    return Axis(scale, scale.back(np.linspace(low - margin, high + margin, bins + 1)))


def _fitted(axis: Axis, step: float) -> Axis:
    """With edges between the possible values, or else bins that hold more would make stripes."""
    if not step:
        return axis
    edges = axis.edges.copy()
    edges[[0, -1]] += (-step / 2, step / 2) if axis.scale.kind != "log" else (0, step / 2)
    edges = np.unique(np.floor(edges / step) + 0.5) * step
    edges[0] = min(edges[0], axis.edges[0])
    return axis._replace(edges=edges)


def axes_for(y: Floats, p: Floats, bins: int) -> Axes:
    """The truth and the predictions share a scale, but only one of them may have been rounded."""
    values, residuals = axis_for([y, p], bins), axis_for([y - p], bins, including=0)
    steps = _step_of(p), _step_of(y)
    # For any one prediction, the residuals are as far apart as the true values.
    coarse = _fitted(residuals, steps[1])
    fine = _fitted(residuals, _step_of(y - p))
    residuals = coarse if _FEWEST_BINS < len(coarse.edges) < len(fine.edges) else fine
    return Axes(_fitted(values, steps[0]), _fitted(values, steps[1]), residuals)
