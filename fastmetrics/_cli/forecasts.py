"""The flags of forecasts: uncertain predictions, and a history."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastmetrics._cli.keys import folded, to_keys
from fastmetrics._engine.query import Query
from fastmetrics._inputs.uncertain import Ensemble, Quantiles, checked_levels
from fastmetrics._io import paths
from fastmetrics._io.columns import AbsentColumnError
from fastmetrics._jit import guard

if TYPE_CHECKING:
    from fastmetrics._api.history import History

_OF_HISTORY = ("history_true", "series", "time", "cutoff", "season", "step", "trim_zeros")


def to_quantiles(pairs: list[tuple[float, str]]) -> Quantiles:
    """Return the `Quantiles` of some levels, each with its column."""
    checked_levels([level for level, _ in pairs])  # a dict would hide a repeat
    return Quantiles(dict(pairs))


def prediction(options: argparse.Namespace) -> Any:
    """Return the columns, `Quantiles` or `Ensemble` that the flags give as `y_pred`, or None."""
    if len([flag for flag in (options.pred, options.quantile, options.member) if flag]) > 1:
        raise ValueError("Give one of --pred, --quantile and --member.")
    if options.quantile:
        return to_quantiles(options.quantile)
    return Ensemble(options.member) if options.member else options.pred


def history(
    options: argparse.Namespace, query: Query, predictions: Sequence[str] = ()
) -> "History | None":
    """Read the files of --history, if any. `predictions` are files that may hold the cutoffs.

    Without --series, the history's keys are the columns of --by that it has.
    """
    if not _is_wanted(options, query):
        return None
    keys, with_cutoffs = options.series or _default_keys(options), options.files
    is_piped = any(map(is_pipe, options.history))
    while True:
        try:
            return _read(options, keys, with_cutoffs)
        except AbsentColumnError as error:
            if error.name == options.cutoff and predictions and with_cutoffs is options.files:
                with_cutoffs = predictions
            elif error.name in options.true and not options.history_true:
                advice = "If the history has another name for it, give that as --history-true."
                raise error.with_advice(advice) from None
            elif is_piped or options.series or error.name not in keys:
                raise
            elif not options.time:  # repeated times would show that a key is needed
                raise error.with_advice(
                    "If that key tells series apart, give it one name in both files. If it does "
                    "not, as a horizon does not, name those that do with --series, or give --time."
                ) from None
            else:
                keys = [key for key in keys if key != error.name]


def is_pipe(file: str) -> bool:
    """Return whether an input can be read only once."""
    is_special = os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file))
    return is_special or file == paths.STANDARD_INPUT


def _is_wanted(options: argparse.Namespace, query: Query) -> bool:
    """Return whether there is a history to read. Refuse flags and metrics that disagree on it."""
    if not options.history:
        if query.scaled:
            raise ValueError(
                f"{query.scaled[0]} is scaled by each series' past: give --history FILE."
            )
        if given := [name for name in _OF_HISTORY if getattr(options, name) is not None]:
            raise ValueError(f"--{given[0].replace('_', '-')} is for --history.")
        return False
    if not query.scaled:
        raise ValueError("--history is for mase, rmsse, msis and sql. Name one in --metrics.")
    if paths.STANDARD_INPUT in options.history and paths.STANDARD_INPUT in options.files:
        raise ValueError("Only one of the files and --history can be standard input.")
    return True


def _default_keys(options: argparse.Namespace) -> list[str]:
    """Return the columns of --by that may name a series, which a time, a cutoff or bins do not."""
    unbinned = [key for key in to_keys(options.by, options.bins) or () if isinstance(key, str)]
    times = [folded(name) for name in (options.time, options.cutoff) if name]
    keys = [key for key in unbinned if folded(key) not in times]
    if not (keys or options.time or options.step == "rows"):
        raise ValueError(
            "The history may hold several series. Name their column with --series, or that of the "
            "times with --time; or if it is one series in time order, say --step rows."
        )
    return keys


def _read(options: argparse.Namespace, keys: list[str], with_cutoffs: Sequence[str]) -> "History":
    """Read a history with these keys, and with any --cutoff from the files `with_cutoffs`."""
    if options.cutoff and any(map(is_pipe, with_cutoffs)):
        raise ValueError(
            "--cutoff reads the forecasts twice, which a pipe does not allow. Save them in a file."
        )
    with guard.importing():
        from fastmetrics._api.history import History
        from fastmetrics._history.cutoffs import CutoffColumn
    return History.from_table(
        options.history,
        options.history_true or options.true,
        by=keys,
        time=options.time,
        season=1 if options.season is None else options.season,
        trim_zeros=bool(options.trim_zeros),
        progress=sys.stderr.isatty(),
        delimiter=options.delimiter,
        decimal=options.decimal,
        encoding=options.encoding,
        step=options.step,
        time_format=options.time_format,
        missing=options.missing,
        cutoffs=None if options.cutoff is None else CutoffColumn(with_cutoffs, options.cutoff),
    )
