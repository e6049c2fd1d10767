"""What all the figures share: their creation, their style, and the placing of ticks.

Nothing here touches pyplot or matplotlib's settings.
"""

import io
import math
import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator

from fastmetrics._errors import printable
from fastmetrics._plot.scales import BinnedAxis
from fastmetrics._statistics.arithmetic import Floats

INK, GREY, BLUE, ORANGE = "#222222", "#777777", "#0b6fb8", "#d9480f"
SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.22, 1, 256)))
PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "eps", "tif", "tiff", "webp")

# Text options for users' text, in which a dollar sign does not start mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Line options for where perfect predictions would lie.
GUIDE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": (0, (4, 3))}

# Gives the figure, or the part of one, on which to draw a picture of a width and height in inches.
Canvas = Callable[[float, float], FigureBase]

_LONGEST_LABEL = 40
_TICK_POINTS = 8.5
_DIGIT_WIDTH, _LABEL_GAP = 0.64, 0.9  # in sizes of the font


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of a size in inches, which pyplot does not know of."""
    figure = Figure(figsize=(width, height), dpi=150, layout="constrained")
    FigureCanvasAgg(figure)
    vars(figure)["_repr_png_"] = partial(rendered, figure, "png")  # for notebooks without pyplot
    return figure


class Stack:
    """One figure for several pictures, each of which goes below those that were drawn before it."""

    def __init__(self, pictures: int) -> None:
        self.figure = new_figure(1, 1)
        self._rows = self.figure.add_gridspec(pictures, 1)
        self._sizes: list[tuple[float, float]] = []

    def canvas(self, width: float, height: float) -> FigureBase:
        """Make room for the next picture, and return its part of the figure."""
        self._sizes.append((width, height))
        widths, heights = zip(*self._sizes, strict=True)
        if len(heights) == self._rows.nrows:
            self._rows.set_height_ratios(heights)
            self.figure.set_size_inches(max(widths), sum(heights))
        return self.figure.add_subfigure(self._rows[len(heights) - 1])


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


def shortened(text: str, most: int = _LONGEST_LABEL) -> str:
    """Return a user's text as it is drawn: printable, and without its middle if it is too long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def set_title(axes: Axes, title: str, remark: str = "") -> None:
    """Give a panel a bold title on the left, and any remark in grey on the right."""
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", **LITERAL)
    axes.set_title(remark, loc="right", fontsize=9, color=GREY, **LITERAL)


def set_texts(figure: FigureBase, width: float, headline: str, notes: Iterable[str]) -> None:
    """Put a headline above a picture that is so many inches wide, and any notes below it."""
    figure.suptitle(textwrap.fill(headline, int(10.5 * width)), fontsize=11, **LITERAL)
    if caption := "\n".join(textwrap.fill(printable(note), int(14 * width)) for note in notes):
        figure.supxlabel(caption, fontsize=9, color=GREY, **LITERAL)


def label_rows(axes: Axes, labels: list[str]) -> None:
    """Give a panel a labelled row for each of some things, from the top down."""
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.set_yticks(range(len(labels)), labels, fontsize=9.5, **LITERAL)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def remark_on_row(axes: Axes, row: float, remark: str, colour: str) -> None:
    """Write a remark to the right of one of a panel's rows."""
    place = axes.get_yaxis_transform()
    axes.text(1.02, row, remark, transform=place, va="center", fontsize=9, color=colour)


def tick_scores(axis: Axis) -> None:
    """Give an axis of scores a few round ticks, with short labels."""
    axis.set_major_locator(linear_ticks(6 if getattr(axis, "axis_name", "") == "x" else 8))
    axis.set_major_formatter(FuncFormatter(format_tick))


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


def format_score(value: float, sign: str = "") -> str:
    """Return a score as a picture writes it: to four digits, but with no exponent for thousands."""
    digits = ",.0f" if 1e4 <= abs(value) < 1e9 else ".4g"
    text = f"{value:{sign}{digits}}"
    return "\u2212" + text[1:] if text.startswith("-") else text


def format_tick(value: float, _: int | None = None) -> str:
    """Return a tick's label, with k, M or B for a large value unless that leaves many digits."""
    units = (("B", 1e9), ("M", 1e6), ("k", 1e3))
    suffix, unit = next(((s, u) for s, u in units if u <= abs(value) < 1e12), ("", 1))
    text = f"{value / unit:.14g}"
    return (text + suffix if len(text) < 6 else f"{value:.14g}").replace("-", "\u2212")
