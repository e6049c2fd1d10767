"""Scores and their differences, with intervals: a row of panels for each metric."""

import math
from typing import Any, NamedTuple

from fastmetrics._plot import ticks
from fastmetrics._plot.canvas import BLUE, GREY, INK, LITERAL, ORANGE, new_figure, tidy

_COLOURS = {"better": BLUE, "worse": ORANGE}


class Mark(NamedTuple):
    model: str
    is_difference: bool
    metric: str
    value: float
    low: float
    high: float
    verdict: str | None
    note: str | None


def _panel(axes: Any, marks: list[Mark], models: list[str]) -> None:
    tidy(axes)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(ticks.straight(5))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_yticks(range(len(models)), models, fontsize=9.5, **LITERAL)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.margins(x=0.08)
    if not any(math.isfinite(mark.value) for mark in marks):
        axes.set_xticks([])
    for row, mark in enumerate(marks, len(models) - len(marks)):
        colour = _COLOURS.get(mark.verdict or "", GREY if mark.is_difference else INK)
        axes.plot(
            [mark.low, mark.high], [row, row], color=colour, linewidth=2, solid_capstyle="butt"
        )
        if math.isfinite(mark.value):
            axes.plot(
                mark.value,
                row,
                "o",
                color=colour,
                markersize=5,
                markerfacecolor="white" if mark.note else colour,
            )
        remark = mark.verdict or ("no interval" if math.isfinite(mark.value) else "undefined")
        if mark.verdict or mark.note:
            axes.text(
                1.02,
                row,
                remark,
                transform=axes.get_yaxis_transform(),
                va="center",
                fontsize=9,
                color=colour,
            )


def draw(marks: list[Mark], title: str) -> Any:
    metrics = list(dict.fromkeys(mark.metric for mark in marks))
    models = [m.model for m in marks if m.metric == metrics[0] and not m.is_difference]
    columns = 1 + (len(models) > 1)
    figure = new_figure(
        0.6 + 0.08 * max(map(len, models)) + 4.2 * columns,
        0.5 + len(metrics) * (0.6 + 0.24 * len(models)),
    )
    for metric, panels in zip(
        metrics, figure.subplots(len(metrics), columns, squeeze=False), strict=True
    ):
        for is_difference, axes in enumerate(panels):
            _panel(
                axes,
                [m for m in marks if (m.metric, m.is_difference) == (metric, is_difference)],
                models,
            )
            heading = f"{metric}, minus that of {models[0]}" if is_difference else metric
            weight = "normal" if is_difference else "bold"
            axes.set_title(heading, loc="left", fontsize=10, fontweight=weight, **LITERAL)
            if is_difference:
                axes.axvline(0, color=INK, linewidth=0.8, linestyle=(0, (4, 3)), zorder=0)
                axes.tick_params(labelleft=False)
    figure.supxlabel(title, fontsize=9, color=GREY)
    return figure
