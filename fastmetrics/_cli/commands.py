"""``fastmetrics score`` and ``fastmetrics compare``."""

import argparse
import glob
import itertools
import os
import re
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from fastmetrics._api import THE_SIX, scoring
from fastmetrics._api.compare import compare_table
from fastmetrics._api.options import for_one_output, for_predictions, to_query
from fastmetrics._api.plot import plot, plot_query, plot_rows
from fastmetrics._api.reading import prepare_tables, to_reading
from fastmetrics._api.report import Report
from fastmetrics._cli import forecasts, requirements, results
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import derived_column_of
from fastmetrics._engine.validation import Arguments
from fastmetrics._errors import add_context, printable
from fastmetrics._inputs.axes import to_axes
from fastmetrics._inputs.uncertain import form_of
from fastmetrics._io import paths
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._metrics.forms import default_names
from fastmetrics._metrics.names import lookup
from fastmetrics._sources.roles import to_roles
from fastmetrics._sources.tables import open_locally

_COMMAND = "fastmetrics score"
_FOR_TABLES = (
    "true",
    "pred",
    "quantile",
    "member",
    "weight",
    "by",
    "history",
    "predictions",
    "on",
    "time_format",
    *Dialect._fields,
)


def _are_npy(files: list[str]) -> bool:
    return any(paths.suffix(file) == ".npy" and not paths.is_uri(file) for file in files)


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


def _score_npy(query: Query, options: argparse.Namespace) -> tuple[Report, Any]:
    """Score two .npy files. Return the report, and the figure if one is wanted."""
    if flags := [name for name in _FOR_TABLES if getattr(options, name) is not None]:
        flag = flags[0].replace("_", "-")
        raise ValueError(f"--{flag} is for tables, and .npy files have no named columns.")
    forecasts.history(options, query)
    if len(options.files) != 2:
        raise ValueError("Give two .npy files: the true values, and then the predictions.")
    y_true, y_pred = map(_map_npy, options.files)
    if os.path.samefile(*options.files):
        raise ValueError(
            f"The truth and the prediction are the same file, {options.files[0]}. Give the file of "
            "predictions second."
        )
    if options.plot and y_true.ndim > 2:
        raise ValueError(f"--plot takes one output, and {options.files[0]} is {y_true.shape}.")
    try:
        report = scoring.score_arrays(query, y_true, y_pred)
        return report, plot(y_true, y_pred, nan_policy=options.nan_policy) if options.plot else None
    except (ValueError, TypeError) as error:
        at_fault, files = (
            getattr(error, "argument", None),
            zip(Arguments._fields, options.files, strict=False),
        )
        if named := [f"{name} is {path}" for name, path in files if at_fault in (name, None)]:
            add_context(error, f"({', '.join(named)})")
        raise


def _score_files(query: Query, y_pred: Any, options: argparse.Namespace) -> tuple[Report, Any]:
    """Score the command's files. Return the report, and the figure if one is wanted."""
    if _are_npy(options.files):
        return _score_npy(query, options)
    if options.axis is not None:
        raise ValueError("--axis is for two .npy files. For tables, --by gives groups.")
    if not (options.true and y_pred):
        raise ValueError("Name the columns with --true and --pred, or give two .npy files.")
    roles = to_roles(_COMMAND, options.true, y_pred, options.weight, options.by)
    if options.plot and len(roles.y_true) > 1:
        raise ValueError("--plot takes one output: one --true and one --pred.")
    text = options.delimiter, options.decimal, options.encoding, options.time_format
    reading = to_reading(_COMMAND, sys.stderr.isatty(), None, *text)
    query = for_predictions(
        for_one_output(query) if options.plot else query, form := form_of(y_pred)
    )
    join, history = (options.predictions, options.on), forecasts.history(options, query)
    inputs, roles, scales = prepare_tables(query, reading, options.files, roles, *join, history)
    with open_locally(query.validator, inputs, roles, hold=bool(options.plot)) as source:
        report = scoring.score(query, source, scales, numerals=True)
        if not options.plot:
            return report, None
        names = printable(options.true[0]), "" if form else printable(options.pred[0])
        query = plot_query(_COMMAND, options.nan_policy, form)
        return report, plot_rows(query, source.without_groups(), names)


def score(options: argparse.Namespace) -> list[str]:
    """Write the scores, and return how they fail the requirements."""
    y_pred = forecasts.prediction(options)
    form = form_of(y_pred)
    names, tests = (
        results.metric_names(options) or (default_names(form) if form else [*THE_SIX]),
        [],
    )
    for text in options.require:
        tests.append(requirements.parse(text, names))
        names.append(tests[-1].metric)
    axes = to_axes(_COMMAND, options.axis, None)
    query = to_query(_COMMAND, names, None, options.nan_policy, options.quantile_rtol, axes)
    query = replace(query, lenient=frozenset(() if options.metrics or form else THE_SIX))
    results.check_destinations(options, options.predictions or ())
    report, figure = _score_files(query, y_pred, options)
    results.deliver(options, report, figure)
    return [failure for test in tests if (failure := test.failure(report))]


def _sources(given: list[str] | None) -> dict[str, list[str]] | list[str] | None:
    """Read the values of --predictions as paths or NAME=PATH. One that exists is a path."""
    pairs = [
        None if os.path.exists(k) or glob.glob(k) else re.fullmatch(r"([^=/\\]+)=(.+)", k)
        for k in given or ()
    ]
    if not any(pairs):
        return given
    named: dict[str, list[str]] = {}
    for pair in pairs:
        if not pair:
            raise ValueError("Give every --predictions a name, as in old=FILE, or none of them.")
        named.setdefault(pair[1], []).append(pair[2])
    return named


def compare(options: argparse.Namespace) -> list[str]:
    """Write the comparison, and return how it fails the gate."""
    if len(options.true) > 1:
        raise ValueError("compare takes one --true column.")
    sources, models, names = (
        _sources(options.predictions),
        options.pred,
        results.metric_names(options),
    )
    files = itertools.chain(*sources.values()) if isinstance(sources, dict) else sources or ()
    if isinstance(sources, dict) and len(sources) == len(models):
        models = dict(zip(sources, models, strict=True))
    if isinstance(sources, list) and sources[1:] and not models[1:]:
        raise ValueError("To compare several files, name each: --predictions NAME=FILE.")
    if options.fail_if and len(sources if isinstance(sources, dict) else models) < 2:
        raise ValueError("--fail-if needs two models: the baseline, and then another.")
    if uncertain := [k for k in names or () if any(map(derived_column_of, lookup(k).aggregates))]:
        raise ValueError(
            f"{uncertain[0]} is for quantiles or an ensemble, which this command does not take. "
            "Use fastmetrics score for each model, or fastmetrics.compare_table in Python."
        )
    results.check_destinations(options, files)
    comparison = compare_table(
        options.files,
        options.true[0],
        models,
        names,
        sample_weight=options.weight,
        cluster=options.cluster,
        nan_policy=options.nan_policy,
        progress=sys.stderr.isatty(),
        delimiter=options.delimiter,
        decimal=options.decimal,
        encoding=options.encoding,
        by=options.by,
        block=options.block,
        history=forecasts.history(options, to_query(_COMMAND, names)),
        predictions=sources,
        on=options.on,
        time_format=options.time_format,
    )
    results.deliver(options, comparison, comparison.plot() if options.plot else None)
    return requirements.unmet(comparison, options.fail_if) if options.fail_if else []
