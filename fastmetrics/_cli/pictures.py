"""Draws a subcommand's pictures: in one figure for `--plot`, or one by one for a page."""

import argparse
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fastmetrics._errors import InputError, require, without_credentials
from fastmetrics._jit import guard

if TYPE_CHECKING:  # it needs matplotlib
    from fastmetrics._plot.canvas import Canvas

# Draws a picture on a canvas, and returns the figure. One that is never stacked may make its own.
Drawing = Callable[["Canvas"], Any]


class Pictures(NamedTuple):
    """The pictures of a result."""

    figure: Any = None  # for --plot
    images: Sequence[tuple[str, bytes]] = ()  # for a page: what each shows, and its PNG file
    notes: Sequence[str] = ()  # on any that the page lacks


def can_draw() -> bool:
    """Return whether matplotlib is installed."""
    try:
        require("matplotlib", "A picture")
    except ImportError:
        return False
    return True


def draw(options: argparse.Namespace, for_page: bool, drawings: Mapping[str, Drawing]) -> Pictures:
    """Draw the pictures that the options ask for. `drawings` are keyed by what they show."""
    if not (drawings and (options.plot or for_page)):
        return Pictures()
    if not can_draw():
        return Pictures(notes=["This page has no pictures, because matplotlib is not installed."])
    with guard.importing():
        from fastmetrics._plot.canvas import Stack, new_figure, rendered

    if options.plot:
        stack = Stack(len(drawings)) if len(drawings) > 1 else None
        figures = [drawing(stack.canvas if stack else new_figure) for drawing in drawings.values()]
        figure = stack.figure if stack else figures[0]
        subject = ", and ".join(drawings)
        return Pictures(figure, [(subject, rendered(figure, "png"))] if for_page else [])

    images, notes = [], []
    for subject, drawing in drawings.items():
        try:
            with warnings.catch_warnings(action="ignore"):  # as of scores in a picture's headline
                images.append((subject, rendered(drawing(new_figure), "png")))
        except Exception as error:  # nobody asked for this picture, so it must not cost the scores
            reason = error.for_command() if isinstance(error, InputError) else error
            notes.append(f"There is no picture of {subject}. {without_credentials(str(reason))}")
    return Pictures(None, images, notes)
