"""Applying each metric's formula to its aggregates, and explaining scores that are not numbers."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.tiles import for_each_tile
from fastmetrics._engine.metric import EVERYWHERE, Metric, Scale, explained, itself, quotient
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import Aggregate
from fastmetrics._errors import warn_caller
from fastmetrics._inputs.arguments import BY_VARIANCE, RAW, Averaging
from fastmetrics._statistics.arithmetic import SMALLEST_SUM, Floats
from fastmetrics._statistics.sums import row_count, total_weight

_RESCALE = "Multiply y_true and y_pred, or the weights, by a number that brings them nearer 1."


class Caveat(NamedTuple):
    """A sentence for the warning that comes with a result."""

    text: str
    too_few_rows: bool = False  # whether it takes scikit-learn's class of warning
    is_refusal: bool = False  # whether it is an error, where the call has one result to give
    is_of_no_rows: bool = False  # whether it says that some cells have nothing to score


def crossing_caveats(pairs: int) -> list[Caveat]:
    """Return the caveat for so many pairs whose predicted quantiles cross, if there are any."""
    rows = "1 row" if pairs == 1 else f"{pairs:,} rows"
    text = (
        f"The quantiles cross in {rows}: a higher level has a lower value. They are scored as "
        "they are. To mend that, sort each row's quantiles."
    )
    return [Caveat(text)] if pairs else []


class _Fault(IntEnum):
    """Why a metric has no sound value in some cell. Only the greatest is reported."""

    NONE, UNDEFINED, OVERFLOWED, OUT_OF_RANGE, OUTSIDE_DOMAIN = range(5)


class _Findings(NamedTuple):
    """What finishing one metric found amiss in some groups."""

    fault: _Fault
    too_few: int  # the groups with too few rows
    any_empty: bool  # whether a cell that counts has no weight


def finish(
    query: Query,
    aggregates: Mapping[Aggregate, Floats],
    outside_domain: Mapping[str, str] = {},
    scales: Mapping[Scale, Floats] = {},
) -> tuple[dict[str, Floats], list[Caveat]]:
    """Compute each metric's scores, and average them over the outputs unless they are to be raw.

    The aggregates are (models, outputs) or (groups, models, outputs), and a history's `scales`
    broadcast to that. A series whose scale is NaN has no score, and is left out of any average.
    """
    weight = aggregates[total_weight]
    groups = len(weight) if weight.ndim > 2 else None
    finish_all = _finish_cells if groups is None else _finish_groups
    scores, findings = finish_all(query, aggregates, outside_domain, scales)
    caveats = []
    for name, (fault, too_few, _) in findings.items():
        metric = query.metrics[name]
        if too_few:
            text = f"{metric.title} score is not well-defined with less than two samples."
            text += f" Groups with so few: {too_few:,} of {groups:,}." if groups else ""
            caveats.append(Caveat(text, too_few_rows=True))
        if fault:
            may_be_nan = groups or name in query.lenient  # which spares the other scores
            text = _explain(fault, name, metric, outside_domain.get(name))
            caveats.append(Caveat(text, is_refusal=fault is _Fault.OUT_OF_RANGE and not may_be_nan))
    if any(each.any_empty for each in findings.values()):
        link = " where there are" if weight.any() else ":"
        text = f"Scores are NaN{link} no rows or no weight to score."
        caveats.insert(0, Caveat(text, is_of_no_rows=True))
    return scores, caveats


def _explain(fault: _Fault, name: str, metric: Metric, outside_domain: str | None) -> str:
    """Return the sentence that tells the caller of a metric's fault."""
    if fault is _Fault.OUTSIDE_DOMAIN:
        return f"{name} is NaN. {outside_domain} To leave it out, name the metrics."
    if fault is _Fault.OUT_OF_RANGE:
        return f"{name} has no score: its sums are too large or too small for float64. {_RESCALE}"
    if fault is _Fault.OVERFLOWED:
        return f"{name} is infinite: it overflowed float64. {_RESCALE}"
    return f"{name} is not finite: {metric.undefined}."


def _finish_groups(
    query: Query,
    aggregates: Mapping[Aggregate, Floats],
    outside_domain: Mapping[str, str],
    scales: Mapping[Scale, Floats],
) -> tuple[dict[str, Floats], dict[str, _Findings]]:
    """Do as `_finish_cells` does, on threads, for a tile of the groups at a time."""
    shape = aggregates[total_weight].shape
    scales = {scale: np.broadcast_to(values, shape) for scale, values in scales.items()}
    is_raw = _is_raw(query.validator.averaging)
    scores = {name: np.empty(shape if is_raw else shape[:-1]) for name in query.metrics}

    def finish_tile(cut: slice) -> dict[str, _Findings]:
        tile_scores, findings = _finish_cells(
            query,
            {aggregate: values[cut] for aggregate, values in aggregates.items()},
            outside_domain,
            {scale: values[cut] for scale, values in scales.items()},
        )
        for name, values in tile_scores.items():
            scores[name][cut] = values
        return findings

    by_tile, merged = for_each_tile(finish_tile, shape[0], math.prod(shape[1:])), {}
    for name in scores:
        faults, too_few, any_empty = zip(*(findings[name] for findings in by_tile), strict=True)
        merged[name] = _Findings(max(faults), sum(too_few), any(any_empty))
    return scores, merged


def _finish_cells(
    query: Query,
    aggregates: Mapping[Aggregate, Floats],
    outside_domain: Mapping[str, str],
    scales: Mapping[Scale, Floats],
) -> tuple[dict[str, Floats], dict[str, _Findings]]:
    """Return each metric's scores, as `finish` does, and what is amiss with them."""
    scores, findings, averaging = {}, {}, query.validator.averaging
    weightless = aggregates[total_weight] == 0
    any_weightless = weightless.any()
    with np.errstate(all="ignore"):
        for name, metric in query.metrics.items():
            variances = aggregates[metric.variance] if metric.variance else None
            weights = _output_weights(averaging, variances, weightless)
            inputs, unscored = [aggregates[each] for each in metric.aggregates], weightless
            if metric.scale:
                scale = np.broadcast_to(scales[metric.scale], weightless.shape)
                unscaled = np.isnan(scale)
                inputs.append(np.where(unscaled, 1.0, scale))
                unscored = unscored | unscaled
                if unscaled.shape[-1] > 1 and not _is_raw(averaging):
                    weights = np.where(unscaled, 0.0, 1.0 if weights is None else weights)
            counted = True if weights is None else weights != 0
            raw, fault, too_few = _apply_formula(
                metric, inputs, aggregates, unscored, counted, bool(outside_domain.get(name))
            )
            any_empty = bool(any_weightless and (weightless & counted).any())
            findings[name] = _Findings(fault, too_few, any_empty)
            scores[name] = _average(raw, averaging, weights)
    return scores, findings


def _apply_formula(
    metric: Metric,
    inputs: list[Floats],
    aggregates: Mapping[Aggregate, Floats],
    unscored: NDArray[np.bool_],
    counted: NDArray[np.bool_] | bool,
    is_outside_domain: bool,
) -> tuple[Floats, _Fault, int]:
    """Compute one metric in each cell, with NaN wherever it has no sound value.

    `unscored` flags the cells known to have none. Those that are not `counted` in the average of
    the outputs get 0 instead. Also return any fault, and how many groups have too few rows.
    """
    scores = np.require(metric.finish(*inputs), np.float64, "O")  # the inputs are views
    fault, short_groups = _Fault.NONE, 0
    if metric.title and (too_few := (aggregates[row_count] < 2) & ~unscored).any():
        unscored = unscored | too_few
        short_groups = int((too_few & counted).any(axis=(-2, -1)).sum())

    weight = np.abs(aggregates[total_weight])
    underflows = metric.finish is not itself and weight.min() < SMALLEST_SUM
    if underflows or not math.isfinite(sum([each.sum() for each in (scores, *inputs, weight)])):
        out_of_range = np.isinf(inputs).any(axis=0) | np.isinf(weight)
        out_of_range |= underflows & (weight < SMALLEST_SUM)
        # An infinite mean, maximum or quantile says rightly that it is too large to hold.
        too_large = np.isinf(scores) & (metric.finish in (quotient, itself))
        out_of_range &= ~(unscored | too_large)
        nan_spreads = metric.finish is explained  # with force_finite=False, even at a weight of 0
        nan_sums = np.isnan(inputs[0]) & (metric.domain is not EVERYWHERE)
        if is_outside_domain and nan_sums.any():
            fault = _Fault.OUTSIDE_DOMAIN
        elif (out_of_range := out_of_range | (nan_sums & ~unscored)).any():
            fault = _Fault.OUT_OF_RANGE
        elif (too_large & np.isinf(inputs[0]) & ~unscored).any():
            fault = _Fault.OVERFLOWED
        elif (~np.isfinite(scores) & ~unscored & (counted | nan_spreads)).any():
            fault = _Fault.UNDEFINED
        unscored = unscored | out_of_range | (np.isnan(scores) & (not nan_spreads))
    scores[unscored] = np.nan
    if counted is not True:
        scores[unscored & np.logical_not(counted)] = 0
    return scores, fault, short_groups


def _output_weights(
    averaging: Averaging, variances: Floats | None, weightless: NDArray[np.bool_]
) -> Floats | None:
    """Return the weights of the outputs in their average, or None if they are equal."""
    if not isinstance(averaging, str):
        return averaging.ravel()
    if averaging != BY_VARIANCE or variances is None:
        return None
    variances = np.where(weightless, 0.0, variances)
    return np.where(variances.any(axis=-1, keepdims=True), variances, 1.0)


def _is_raw(averaging: Averaging) -> bool:
    return isinstance(averaging, str) and averaging == RAW


def _average(scores: Floats, averaging: Averaging, weights: Floats | None) -> Floats:
    """Average the scores over their last axis, the outputs, unless raw values are wanted."""
    if _is_raw(averaging):
        return scores
    if scores.shape[-1] == 1:
        return scores[..., 0]
    return np.asarray(scores.mean(axis=-1)) if weights is None else _weighted_mean(scores, weights)


def _weighted_mean(scores: Floats, weights: Floats) -> Floats:
    weights = weights / np.abs(weights).max(axis=-1, keepdims=True)  # or products overflow
    return np.asarray((scores * weights).sum(axis=-1) / weights.sum(axis=-1))


def mean_over_groups(scores: Floats, weights: Floats | None = None) -> Floats:
    """Return the mean of scores over their first axis, leaving out those that are NaN."""
    if weights is None:
        rows = np.ascontiguousarray(scores.T)  # along which NumPy sums quickly, and in pairs
        is_missing = np.isnan(rows)
        with np.errstate(all="ignore"):
            totals = np.where(is_missing, 0.0, rows).sum(axis=-1)
            return np.asarray(totals / (len(scores) - is_missing.sum(axis=-1))).T
    by_group = np.reshape(weights, (-1, *[1] * (scores.ndim - 1)))
    counted = np.where(np.isnan(scores), 0.0, by_group)
    with np.errstate(all="ignore"):
        return _weighted_mean(np.where(counted == 0, 0.0, scores).T, counted.T).T


def as_score(values: Floats) -> float | Floats:
    """Return a lone score as Python's float, and several as they are."""
    return values if values.ndim else float(values)


def warn(caveats: list[Caveat], may_refuse: bool = True) -> None:
    """Give one warning for all caveats, at the first caller outside the package.

    Raises ValueError instead if one is a refusal.
    """
    if not caveats:
        return
    if may_refuse and (refusals := [caveat.text for caveat in caveats if caveat.is_refusal]):
        raise ValueError(refusals[0])
    category: type[Warning] = RuntimeWarning
    if any(caveat.too_few_rows for caveat in caveats):
        try:
            from sklearn.exceptions import UndefinedMetricWarning
        except ImportError:
            category = UserWarning
        else:
            category = UndefinedMetricWarning
    warn_caller(" ".join(dict.fromkeys(caveat.text for caveat in caveats)), category)
