"""Defines MASE, RMSSE, MSIS and SQL: errors in units of a series' past seasonal naive errors."""

from dataclasses import replace
from functools import lru_cache

from fastmetrics._engine.metric import Metric, Scale, absolute_error, mean_of
from fastmetrics._metrics.absolute import MAE
from fastmetrics._metrics.names import register, register_family
from fastmetrics._metrics.squared import RMSE
from fastmetrics._metrics.uncertain import COVERAGE, WIS, winkler
from fastmetrics._statistics.arithmetic import Numbers, sqrt


def _scaled(total: Numbers, weight: Numbers, scale: Numbers) -> Numbers:
    """Return the mean loss divided by the scale of the series."""
    return total / weight / scale


def _root_scaled(total: Numbers, weight: Numbers, scale: Numbers) -> Numbers:
    """Return the RMSE divided by the root of the series' mean squared scale."""
    return sqrt(total / weight) / sqrt(scale)


def _twice_scaled(total: Numbers, weight: Numbers, scale: Numbers) -> Numbers:
    return 2 * _scaled(total, weight, scale)


register("sql", None, replace(WIS, finish=_twice_scaled, scale=Scale.ABSOLUTE))
# A backtest has sums for every series, cutoff and group, so each of their fields counts.
_LEAN_MASE = replace(mean_of(absolute_error), finish=_scaled, scale=Scale.ABSOLUTE)
register("mase", None, replace(MAE, finish=_scaled, scale=Scale.ABSOLUTE, lean=_LEAN_MASE))
register("rmsse", None, replace(RMSE, finish=_root_scaled, scale=Scale.SQUARED))


@lru_cache(maxsize=256)
def _msis(coverage: float) -> Metric:
    """Return the mean scaled interval score for a central interval of this coverage."""
    return replace(winkler(coverage), finish=_scaled, scale=Scale.ABSOLUTE)


register_family("msis", None, _msis, COVERAGE._replace(default=0.95, example=0.95))
