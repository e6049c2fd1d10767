"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cases import CONTENDERS, FLOOR, OURS

_PANELS = {
    "the six": "The six together",
    "R²": "R²",
    "MedAE": "Median absolute error",
    "MSLE": "MSLE",
}


def draw(seconds: dict[str, dict[str, float]], caption: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for axes, (case, title) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        times = {name: seconds[case][name] * 1e3 for name in CONTENDERS}
        order = sorted(times, key=lambda name: (name != FLOOR, times[name]))
        colours = [{OURS: "#0b6fb8", FLOOR: "#d9dde1"}.get(name, "#9aa3ab") for name in order]
        labels = ["reading the data" if name == FLOOR else name for name in order]
        bars = axes.barh(labels, [times[name] for name in order], color=colours, height=0.7)
        axes.bar_label(bars, fmt=lambda ms: f"{ms:,.{ms < 100:d}f} ms", padding=4, fontsize=9)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.22 * max(times.values())))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel(caption, fontsize=9, color="#555555")
    with matplotlib.rc_context({"svg.hashsalt": "fastmetrics"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
