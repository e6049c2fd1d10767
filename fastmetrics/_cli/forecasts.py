"""The flags of forecasts: uncertain predictions, and a history."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from fastmetrics._cli.keys import to_keys
from fastmetrics._engine.query import Query
from fastmetrics._inputs.uncertain import Ensemble, Quantiles, checked_levels
from fastmetrics._io import paths
from fastmetrics._io.columns import AbsentColumnError
from fastmetrics._jit import guard

if TYPE_CHECKING:
    from fastmetrics._api.history import History


def prediction(options: argparse.Namespace) -> Any:
    """Return the columns, `Quantiles` or `Ensemble` that the flags give as `y_pred`, or None."""
    if len([flag for flag in (options.pred, options.quantile, options.member) if flag]) > 1:
        raise ValueError("Give one of --pred, --quantile and --member.")
    if options.quantile:
        checked_levels([level for level, _ in options.quantile])  # a dict would hide a repeat
        return Quantiles(dict(options.quantile))
    return Ensemble(options.member) if options.member else options.pred


def history(options: argparse.Namespace, query: Query) -> "History | None":
    """Read the files of --history, if any. Its keys are the columns of --by that it has."""
    scaled = query.scaled
    if not options.history:
        if scaled:
            raise ValueError(f"{scaled[0]} is scaled by each series' past: give --history FILE.")
        if options.time or options.season is not None or options.trim_zeros or options.step:
            raise ValueError("--time, --season, --step and --trim-zeros are for --history.")
        return None
    if not scaled:
        raise ValueError("--history is for mase, rmsse and msis. Name one in --metrics.")
    unbinned = [key for key in to_keys(options.by, options.bins) or () if isinstance(key, str)]
    keys = [key for key in unbinned if key != options.time]
    if not (keys or options.time or options.step == "rows"):
        raise ValueError(
            "The history may hold several series. Name their column with --by, or that of the "
            "times with --time; or if it is one series in time order, say --step rows."
        )
    piped = paths.STANDARD_INPUT in options.history
    if piped and paths.STANDARD_INPUT in options.files:
        raise ValueError("Only one of the files and --history can be standard input.")
    with guard.importing():
        from fastmetrics._api.history import History
    while True:
        try:
            return History.from_table(
                options.history,
                options.true,
                by=keys,
                time=options.time,
                season=1 if options.season is None else options.season,
                trim_zeros=options.trim_zeros,
                progress=sys.stderr.isatty(),
                delimiter=options.delimiter,
                decimal=options.decimal,
                encoding=options.encoding,
                step=options.step,
                time_format=options.time_format,
            )
        except AbsentColumnError as error:
            if piped or error.name not in keys:
                raise
            if not options.time:  # repeated times would show that a key is needed
                raise error.with_advice(
                    "If that key tells series apart, give it one name in both files. If it does "
                    "not, as a horizon does not, give --time."
                ) from None
            keys.remove(error.name)
