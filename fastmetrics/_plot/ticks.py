"""Round ticks, as many as have room for their labels."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import FixedLocator, Locator, MaxNLocator

from fastmetrics._plot.canvas import TICK_POINTS
from fastmetrics._plot.scales import Axis

_DIGIT_WIDTH, _GAP = 0.64, 0.9  # in sizes of the font


class Roomy(Locator):  # type: ignore[misc, unused-ignore]
    """The first of some locators whose labels keep apart; failing that, some of the last one's."""

    axis: Any

    def __init__(self, choices: list[Any]) -> None:
        self._choices = choices

    def __call__(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())
        for choice in self._choices:
            ticks = np.array(
                [each for each in choice.tick_values(low, high) if low <= each <= high]
            )
            if self._fit(ticks):
                return ticks
        first = int(np.abs(ticks).argmin())  # so that 0 stays
        fewer = (ticks[first % step :: step] for step in range(2, len(ticks) + 1))
        return next(filter(self._fit, fewer))

    def _fit(self, ticks: Any) -> bool:
        if len(ticks) < 2:
            return True
        axis, across = self.axis, self.axis.axis_name == "x"
        scaled = axis.get_transform().transform(np.append(ticks, axis.get_view_interval()))
        pixels = axis.axes.bbox.width if across else axis.axes.bbox.height
        points = scaled[:-2] / np.ptp(scaled[-2:]) * pixels * 72 / axis.axes.figure.dpi
        labels = axis.get_major_formatter().format_ticks(ticks)
        sizes = np.array([_DIGIT_WIDTH * len(label) if across else 1.2 for label in labels])
        needed = (sizes[:-1] + sizes[1:]) / 2 + _GAP
        return bool((np.diff(points) >= needed * TICK_POINTS).all())


def straight(most: int) -> Roomy:
    return Roomy([MaxNLocator(bins, steps=[1, 2, 5, 10]) for bins in range(most, 1, -1)])


def curved(axis: Axis) -> Roomy:
    """Powers of ten, and a few of their multiples."""
    low, high = axis.edges[[0, -1]]
    least = low if axis.scale.kind == "log" else axis.scale.width
    powers = range(math.floor(math.log10(least)), math.floor(math.log10(max(-low, high))) + 1)

    def multiples(digits: tuple[int, ...], near: float = 0.7) -> Any:
        sizes = [s for p in powers for digit in digits if (s := digit * 10.0**p) >= near * least]
        return FixedLocator(sorted([0, *sizes, *(-size for size in sizes)]))

    choices = [multiples(digits) for digits in ((1, 2, 5), (1, 3), (1,))]
    return Roomy([*choices, multiples((1,), near=3)] if low <= 0 else choices)


def short_label(value: float, _: Any = None) -> str:
    """With a letter for thousands, unless that leaves a long fraction."""
    units = (("B", 1e9), ("M", 1e6), ("k", 1e3))
    suffix, unit = next(((s, u) for s, u in units if u <= abs(value) < 1e12), ("", 1))
    text = f"{value / unit:.14g}"
    return (text + suffix if len(text) < 6 else f"{value:.14g}").replace("-", "\u2212")
