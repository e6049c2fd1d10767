"""Applying each metric's formula to its aggregates, and explaining scores that are not numbers."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


def crossing_caveats(pairs: int) -> list[Caveat]:
    """Return the caveat for so many pairs whose predicted quantiles cross, if there are any."""
    rows = "1 row" if pairs == 1 else f"{pairs:,} rows"
    text = (
        f"The quantiles cross in {rows}: a higher level has a lower value. They are scored as "
        "they are. To mend that, sort each row's quantiles."
    )
    return [Caveat(text)] if pairs else []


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
    scores, caveats, any_empty, averaging = {}, [], False, query.validator.averaging
    weightless = aggregates[total_weight] == 0
    any_weightless, is_grouped = weightless.any(), weightless.ndim > 2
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
            raw, reasons = _apply_formula(
                name, metric, inputs, aggregates, unscored, counted, outside_domain.get(name)
            )
            if is_grouped or name in query.lenient:  # then NaN spares the other scores
                reasons = [reason._replace(is_refusal=False) for reason in reasons]
            caveats += reasons
            any_empty |= bool(any_weightless and (weightless & counted).any())
            scores[name] = _average(raw, averaging, weights)
    if any_empty:
        link = ":" if weightless.all() else " where there are"
        caveats.insert(0, Caveat(f"Scores are NaN{link} no rows or no weight to score."))
    return scores, caveats


def _apply_formula(
    name: str,
    metric: Metric,
    inputs: list[Floats],
    aggregates: Mapping[Aggregate, Floats],
    unscored: NDArray[np.bool_],
    counted: NDArray[np.bool_] | bool,
    outside_domain: str | None,
) -> tuple[Floats, list[Caveat]]:
    """Compute one metric in each cell, with NaN and a caveat wherever it has no sound value.

    `unscored` flags the cells known to have none. Those that are not `counted` in the average of
    the outputs get 0 instead.
    """
    scores = np.require(metric.finish(*inputs), np.float64, "O")  # the inputs are views
    caveats = []
    if metric.title and (too_few := (aggregates[row_count] < 2) & ~unscored).any():
        unscored = unscored | too_few
        if (too_few := too_few & counted).any():
            text = f"{metric.title} score is not well-defined with less than two samples."
            if too_few.ndim > 2:
                groups = too_few.any(axis=(1, 2)).sum()
                text += f" Groups with so few: {groups:,} of {len(too_few):,}."
            caveats.append(Caveat(text, too_few_rows=True))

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
        if outside_domain and nan_sums.any():
            text = f"{name} is NaN. {outside_domain} To leave it out, name the metrics."
            caveats.append(Caveat(text))
        elif (out_of_range := out_of_range | (nan_sums & ~unscored)).any():
            text = f"{name} has no score: its sums are too large or too small for float64."
            caveats.append(Caveat(f"{text} {_RESCALE}", is_refusal=True))
        elif (too_large & np.isinf(inputs[0]) & ~unscored).any():
            caveats.append(Caveat(f"{name} is infinite: it overflowed float64. {_RESCALE}"))
        elif (~np.isfinite(scores) & ~unscored & (counted | nan_spreads)).any():
            caveats.append(Caveat(f"{name} is not finite: {metric.undefined}."))
        unscored = unscored | out_of_range | (np.isnan(scores) & (not nan_spreads))
    scores[unscored] = np.nan
    if counted is not True:
        scores[unscored & np.logical_not(counted)] = 0
    return scores, caveats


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


def mean_over_groups(scores: Floats, weights: Floats | float = 1.0) -> Floats:
    """Return the weighted mean of scores over their first axis, leaving out those that are NaN."""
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
