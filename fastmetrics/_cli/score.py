"""``fastmetrics score``."""

import argparse
import sys
from typing import Any

import numpy as np

from fastmetrics._api.defaults import THE_SIX
from fastmetrics._api.evaluate import score_arrays
from fastmetrics._api.report import Report
from fastmetrics._api.request import Request
from fastmetrics._api.table import score_table, to_roles
from fastmetrics._cli import output, requirements
from fastmetrics._cli.formats import render
from fastmetrics._cli.options import FORMATS
from fastmetrics._sources.arrays import OMIT_ADVICE, OMIT_OPTION
from fastmetrics._tables import paths
from fastmetrics._tables.dialect import to_dialect

_COMMAND = "fastmetrics score"
_FOR_TABLES = ("true", "pred", "weight", "by", "delimiter", "decimal", "encoding")


def _map_npy(path: str) -> Any:
    """Map a file into memory. This refuses object arrays, so nothing is unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # a damaged header fails in many ways
        raise ValueError(
            f"{path} is not a whole .npy file of numbers, as numpy.save writes: {error}"
        ) from None


def _score_npy(request: Request, options: argparse.Namespace) -> Report:
    if flags := [name for name in _FOR_TABLES if getattr(options, name) is not None]:
        raise ValueError(f"--{flags[0]} is for tables, and .npy files have no named columns.")
    if len(options.files) != 2:
        raise ValueError("Give two .npy files: the true values, and then the predictions.")
    y_true, y_pred = map(_map_npy, options.files)
    try:
        return score_arrays(request, y_true, y_pred, None)
    except (ValueError, TypeError) as error:
        files = zip(("y_true", "y_pred"), options.files, strict=True)
        named = [f"{argument} is {path}" for argument, path in files if argument in str(error)]
        raise ValueError(f"{error} ({', '.join(named)})" if named else str(error)) from None


def _score_files(request: Request, options: argparse.Namespace) -> Report:
    if any(paths.suffix(file) == ".npy" for file in options.files):
        return _score_npy(request, options)
    if not (options.true and options.pred):
        raise ValueError("Name the columns with --true and --pred, or give two .npy files.")
    roles = to_roles(_COMMAND, options.true, options.pred, options.weight, options.by)
    dialect = to_dialect(_COMMAND, options.delimiter, options.decimal, options.encoding)
    return score_table(request, options.files, roles, dialect, progress=sys.stderr.isatty())


def score(options: argparse.Namespace) -> list[str]:
    """Write the scores, and return how they fail the requirements."""
    default = options.metrics is None
    names = [*THE_SIX] if default else [name.strip() for name in options.metrics.split(",")]
    tests = []
    for text in options.require:
        tests.append(requirements.parse(text, names))
        names.append(tests[-1].metric)
    request = Request(
        _COMMAND, names, nan_policy=options.nan_policy, quantile_rtol=options.quantile_rtol
    )
    request.lenient = set(THE_SIX if default else ())
    if options.output is not None:
        output.check_writable(options.output, paths.expand(options.files))

    try:
        report = _score_files(request, options)
    except ValueError as error:
        message = str(error).replace(OMIT_ADVICE, OMIT_OPTION)
        raise ValueError(message.replace(f"use {OMIT_OPTION}", "use --nan-policy omit")) from None

    implied = paths.suffix(options.output or "").removeprefix(".")
    form = options.format or (implied if implied in FORMATS else "table")
    if options.output is None:
        print(render(report, form, sys.stdout.isatty()), flush=True)
    else:
        text = render(report, form, on_terminal=False) + "\n"
        output.write(options.output, text.encode(errors="backslashreplace"))
    return [failure for test in tests if (failure := test.failure(report))]
