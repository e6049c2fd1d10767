"""What the figures share. Nothing here touches pyplot or matplotlib's settings."""

import io
from functools import partial
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

INK, GREY, BLUE, ORANGE = "#222222", "#777777", "#0b6fb8", "#d9480f"
TICK_POINTS = 8.5

PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "eps", "tif", "tiff", "webp")

# For users' text, in which a dollar sign is only that.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_figure(width: float, height: float) -> Any:
    figure: Any = Figure(figsize=(width, height), dpi=150, layout="constrained")
    FigureCanvasAgg(figure)
    figure._repr_png_ = partial(rendered, figure, "png")  # for notebooks that have no pyplot yet
    return figure


def rendered(figure: Any, form: str) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format=form)
    return data.getvalue()


def tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelsize=TICK_POINTS)
