"""What `score` and `compare` share: where results go."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

from fastmetrics._api.comparison import Comparison
from fastmetrics._api.report import Report
from fastmetrics._cli import output
from fastmetrics._cli.formats import render
from fastmetrics._cli.options import FORMATS
from fastmetrics._errors import require
from fastmetrics._io import paths


def metric_names(options: argparse.Namespace) -> list[str] | None:
    return options.metrics and [name.strip() for name in ",".join(options.metrics).split(",")]


def _extension(path: str | None) -> str:
    return paths.suffix(path or "").removeprefix(".")


def check_destinations(options: argparse.Namespace, predictions: Iterable[str]) -> None:
    """Refuse now what would fail after a long read."""
    if options.plot is not None:
        require("matplotlib", "--plot")
        from fastmetrics._plot.canvas import PICTURE_FORMATS

        if _extension(options.plot) not in PICTURE_FORMATS:
            raise ValueError(
                f"--plot needs a path that ends in one of: .{', .'.join(PICTURE_FORMATS)}."
            )
        if output.are_one(options.plot, options.output):
            raise ValueError(
                "The plot and the result would go to the same file. Give --plot another."
            )
    if paths.suffix(options.output or "") in (
        *paths.PARQUET_SUFFIXES,
        *paths.IPC_SUFFIXES,
        ".xlsx",
    ):
        raise ValueError(f"Cannot write {options.output}: the formats are {', '.join(FORMATS)}.")
    for path in (options.output, options.plot):
        if not output.is_standard_output(path):
            output.check_writable(path, [*options.files, *predictions, *(options.history or ())])


def deliver(options: argparse.Namespace, result: Report | Comparison, figure: Any) -> None:
    implied = _extension(options.output)
    implied = "html" if implied == "htm" else implied
    form = options.format or (implied if implied in FORMATS else "table")
    printing = output.is_standard_output(options.output)
    text = render(result, form, on_terminal=printing and sys.stdout.isatty())
    if figure is not None:
        from fastmetrics._plot.canvas import rendered

        output.write(options.plot, rendered(figure, _extension(options.plot)))
    if printing:
        print(text, flush=True)
    else:
        output.write(options.output, f"{text}\n".encode(errors="backslashreplace"))
