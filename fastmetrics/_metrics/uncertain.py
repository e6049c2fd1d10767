"""Defines the metrics of quantiles and ensembles, each from the sum of a derived column."""

import math
from dataclasses import replace
from functools import lru_cache, partial

from fastmetrics._engine.metric import Better, Metric, quotient, quotient_or_nan
from fastmetrics._jit.kernel import jitable
from fastmetrics._metrics.absolute import absolute_truth
from fastmetrics._metrics.names import Parameter, register, register_family
from fastmetrics._metrics.quantile import pinball_loss
from fastmetrics._metrics.squared import root_mean
from fastmetrics._statistics.arithmetic import Numbers
from fastmetrics._statistics.columns import (
    Between,
    Column,
    OverLevels,
    OverRanks,
    PairFunction,
    SumOf,
    Variance,
)
from fastmetrics._statistics.statistic import Summary
from fastmetrics._statistics.sums import total_weight


@jitable
def _derived_value(y: float, p: float, least: float) -> float:
    """Return the derived value that stands in `p`, or NaN if it is below `least`."""
    return p if p >= least else math.nan


def _column_total(column: Column) -> Summary:
    """Return the weighted sum of a derived column, as an aggregate.

    That of an ensemble is NaN where a row has too few members.
    """
    return SumOf(_derived_value, -math.inf if column.of_quantiles else 0.0, column=column).total


def _twice_the_quotient(total: Numbers, divisor: Numbers) -> Numbers:
    return 2 * quotient_or_nan(total, divisor)


_PINBALL = OverLevels(pinball_loss)
register(
    "wql",
    None,
    Metric(
        (_column_total(_PINBALL), SumOf(absolute_truth, column=_PINBALL).total),
        _twice_the_quotient,
        undefined="y_true is 0 in every row that has weight",
    ),
)
WIS = register("wis", None, Metric((_column_total(_PINBALL), total_weight), _twice_the_quotient))


@jitable
def _covered(y: float, low: float, high: float, _: float) -> float:
    return 1.0 if (low <= y) & (y <= high) else 0.0


@jitable
def _width(y: float, low: float, high: float, _: float) -> float:
    return high - low


@jitable
def _interval_score(y: float, low: float, high: float, tail: float) -> float:
    """Return Winkler's score: the interval's width, plus a penalty if `y` lies outside it."""
    return high - low + (max(low - y, 0.0) + max(y - high, 0.0)) / tail


@lru_cache(maxsize=256)
def _interval_metric(row_function: PairFunction, coverage: float) -> Metric:
    """Return the metric that averages a row function of the central interval of this coverage."""
    tail = round(1 - coverage, 15) / 2  # so that 0.8 leaves exactly 0.1
    return Metric(
        (_column_total(Between(row_function, tail, 1 - tail, tail)), total_weight), quotient
    )


@lru_cache(maxsize=256)
def _coverage(nominal: float) -> Metric:
    """Return the metric for the share of true values in a central interval, ideally `nominal`."""
    return replace(_interval_metric(_covered, nominal), better=Better.NEARER, ideal=nominal)


winkler = partial(_interval_metric, _interval_score)

COVERAGE = Parameter("coverage", None, lambda share: 0 < share < 1, "a number between 0 and 1", 0.8)
_UP_TO_ALL = COVERAGE._replace(allows=lambda share: 0 < share <= 1, expected="a share up to 1")
register_family("coverage", None, _coverage, _UP_TO_ALL)
register_family("width", None, partial(_interval_metric, _width), _UP_TO_ALL)
register_family("winkler", None, winkler, COVERAGE)

_ONE_MEMBER = "it needs two members or more in every row"


def _crps(offset: float) -> Metric:
    """Return the CRPS of an ensemble: the usual one for an `offset` of 0.5, the fair one for 0.

    It is twice the mean pinball loss of the sorted members: a sum in which nothing cancels.
    """
    return Metric(
        (_column_total(OverRanks(pinball_loss, offset)), total_weight), _twice_the_quotient
    )


register("crps", None, _crps(0.5))
register("crps_fair", None, replace(_crps(0.0), undefined=_ONE_MEMBER))
register(
    "spread",
    None,
    Metric(
        (_column_total(Variance()), total_weight),
        root_mean,
        better=Better.NEITHER,
        undefined=_ONE_MEMBER,
    ),
)
