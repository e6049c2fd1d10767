"""What all the figures share: their creation, their style, and the placing of ticks.

Nothing here touches pyplot or matplotlib's settings.
"""

import io
import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, Locator, MaxNLocator

from fastmetrics._plot.scales import BinnedAxis
from fastmetrics._statistics.arithmetic import Floats

INK, GREY, BLUE, ORANGE = "#222222", "#777777", "#0b6fb8", "#d9480f"
PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "eps", "tif", "tiff", "webp")

# Text options for users' text, in which a dollar sign does not start mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Line options for where perfect predictions would lie.
GUIDE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": (0, (4, 3))}

_TICK_POINTS = 8.5
_DIGIT_WIDTH, _LABEL_GAP = 0.64, 0.9  # in sizes of the font


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of a size in inches, which pyplot does not know of."""
    figure = Figure(figsize=(width, height), dpi=150, layout="constrained")
    FigureCanvasAgg(figure)
    vars(figure)["_repr_png_"] = partial(rendered, figure, "png")  # for notebooks without pyplot
    return figure


def rendered(figure: Figure, file_format: str) -> bytes:
    """Return the bytes of a figure's file in one of the `PICTURE_FORMATS`."""
    data = io.BytesIO()
    figure.savefig(data, format=file_format)
    return data.getvalue()


def style_axes(axes: Axes) -> None:
    """Give a panel the common style: no top or right border, and grey for the rest."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelsize=_TICK_POINTS)


class _SpacedLocator(Locator):  # type: ignore[misc, unused-ignore]
    """A tick locator that uses the first of several candidates whose labels do not collide.

    If the labels of all collide, it thins out the ticks of the last.
    """

    axis: Any

    def __init__(self, candidates: list[Locator]) -> None:
        self._candidates = candidates

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())
        for locator in self._candidates:
            ticks = np.array([x for x in locator.tick_values(low, high) if low <= x <= high])
            if self._labels_fit(ticks):
                return ticks
        first = int(np.abs(ticks).argmin())  # so that 0 stays
        thinned = (ticks[first % step :: step] for step in range(2, len(ticks) + 1))
        return next(filter(self._labels_fit, thinned))

    def _labels_fit(self, ticks: Floats) -> bool:
        """Return whether the labels of these ticks leave gaps, at the size that the axis has."""
        if len(ticks) < 2:
            return True
        axis, is_x = self.axis, self.axis.axis_name == "x"
        scaled = axis.get_transform().transform(np.append(ticks, axis.get_view_interval()))
        pixels = axis.axes.bbox.width if is_x else axis.axes.bbox.height
        points = scaled[:-2] / np.ptp(scaled[-2:]) * pixels * 72 / axis.axes.figure.dpi
        labels = axis.get_major_formatter().format_ticks(ticks)
        sizes = np.array([_DIGIT_WIDTH * len(label) if is_x else 1.2 for label in labels])
        needed = (sizes[:-1] + sizes[1:]) / 2 + _LABEL_GAP
        return bool((np.diff(points) >= needed * _TICK_POINTS).all())


def linear_ticks(most: int) -> Locator:
    """Return a locator of round ticks for a linear axis, with at most `most` intervals."""
    return _SpacedLocator([MaxNLocator(bins, steps=[1, 2, 5, 10]) for bins in range(most, 1, -1)])


def logarithmic_ticks(axis: BinnedAxis) -> Locator:
    """Return a locator for a log or asinh axis: powers of ten, and a few of their multiples."""
    low, high = axis.edges[[0, -1]]
    least = low if axis.scale.kind == "log" else axis.scale.width
    powers = range(math.floor(math.log10(least)), math.floor(math.log10(max(-low, high))) + 1)

    def multiples(digits: tuple[int, ...], nearest: float = 0.7) -> Locator:
        """Return ticks at 0, and at ± each digit times a power of ten from `nearest * least` up."""
        sizes = [s for p in powers for digit in digits if (s := digit * 10.0**p) >= nearest * least]
        return FixedLocator(sorted([0, *sizes, *(-size for size in sizes)]))

    candidates = [multiples(digits) for digits in ((1, 2, 5), (1, 3), (1,))]
    return _SpacedLocator([*candidates, multiples((1,), nearest=3)] if low <= 0 else candidates)


def format_tick(value: float, _: int | None = None) -> str:
    """Return a tick's label, with k, M or B for a large value unless that leaves many digits."""
    units = (("B", 1e9), ("M", 1e6), ("k", 1e3))
    suffix, unit = next(((s, u) for s, u in units if u <= abs(value) < 1e12), ("", 1))
    text = f"{value / unit:.14g}"
    return (text + suffix if len(text) < 6 else f"{value:.14g}").replace("-", "\u2212")
