"""A rolling backtest from long Polars frames to a leaderboard, beside utilsforecast."""

from typing import Any

import numpy as np
import polars as pl
from utilsforecast import losses

import fastmetrics as fm
from benchmarks.timing import Contest

_DAYS, _HORIZON, _CUTOFFS, _SEASON = 365, 14, 3, 7
_MODELS = [f"model{number}" for number in range(5)]


def frames(series: int, days: int = _DAYS) -> tuple[pl.DataFrame, pl.DataFrame]:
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


def report(contest: Contest, rows: int) -> None:
    series = min(max(30_000 * rows // 20_000_000, 20), 30_000)
    full, cv = frames(series)

    def ours() -> Any:
        return leaderboard(full, cv)

    def theirs() -> Any:
        return means_by_utilsforecast(full, cv)

    np.testing.assert_allclose(ours().to_pandas()["value"], sorted(theirs().row(0)), rtol=1e-9)
    work = f"MASE of 5 models, {series:,} series of {_DAYS} days and 3 cutoffs, to a leaderboard"
    contest.as_fast(work, ours, "utilsforecast", theirs, 5)
