"""A rolling backtest from long Polars frames to a leaderboard, beside utilsforecast."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from utilsforecast import losses

import fastmetrics as fm
from benchmarks.timing import Contest

_HORIZON, _CUTOFFS, _SEASON = 14, 3, 7
_MODELS = [f"model{number}" for number in range(5)]


def frames(series: int, days: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return daily series, and forecasts of their last weeks, as a cross-validation lists them."""
    random = np.random.default_rng(0)
    names = pl.Series([f"item_{number:05}" for number in range(series)])
    dates = np.datetime64("2025-01-01", "us") + np.arange(days) * np.timedelta64(1, "D")
    values = random.lognormal(size=(series, 1)) * random.gamma(4, size=(series, days))
    full = pl.DataFrame(
        {
            "unique_id": names.gather(np.arange(series).repeat(days)),
            "ds": np.tile(dates, series),
            "y": values.ravel(),
        }
    )
    scored = np.tile(np.arange(days - _CUTOFFS * _HORIZON, days), series)
    cv = full[np.arange(series).repeat(_CUTOFFS * _HORIZON) * days + scored]
    forecasts = {
        name: cv["y"] * random.lognormal(0, 0.2 + 0.05 * number, len(cv))
        for number, name in enumerate(_MODELS)
    }
    cutoffs = dates[scored - (scored - days) % _HORIZON - 1]
    return full, cv.with_columns(cutoff=pl.Series(cutoffs), **forecasts)


def leaderboard(full: pl.DataFrame, cv: pl.DataFrame) -> Any:
    history = fm.History.from_table(
        full, "y", by="unique_id", time="ds", season=_SEASON, cutoffs=cv
    )
    result = fm.compare_table(cv, "y", _MODELS, "mase", by="unique_id", history=history)
    return result.leaderboard()


def means_by_utilsforecast(full: pl.DataFrame, cv: pl.DataFrame) -> Any:
    return losses.mase(cv, _MODELS, _SEASON, full).select(_MODELS).mean()


def _race(contest: Contest, what: str, full: pl.DataFrame, cv: pl.DataFrame) -> None:
    ours, theirs = partial(leaderboard, full, cv), partial(means_by_utilsforecast, full, cv)
    np.testing.assert_allclose(ours().to_pandas()["value"], sorted(theirs().row(0)), rtol=1e-9)
    work = f"MASE of 5 models at 3 cutoffs, to a leaderboard: {what}"
    contest.as_fast(work, ours, "utilsforecast", theirs, 5)


def report(contest: Contest, rows: int) -> None:
    series = min(max(30_000 * rows // 20_000_000, 20), 30_000)
    _race(contest, f"{series:,} named series of 365 days", *frames(series, 365))
    # utilsforecast is at its quickest with integers for names, dates for times, and a short past.
    narrow = pl.col("unique_id").str.slice(5).cast(pl.Int32), pl.col(pl.Datetime).cast(pl.Date)
    full, cv = (frame.with_columns(*narrow) for frame in frames(series, 100))
    _race(contest, f"{series:,} numbered series of 100 days", full, cv)
