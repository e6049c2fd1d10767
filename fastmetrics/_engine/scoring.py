"""From what was measured to scores, with the reason for each score that is not a number."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from fastmetrics._engine.metric import EVERYWHERE, Metric, Scale, explained, itself, quotient
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import COUNTS, DROPPED, Aggregate, Plan, State
from fastmetrics._errors import warn_caller
from fastmetrics._inputs.multioutput import BY_VARIANCE, RAW, Averaging
from fastmetrics._statistics.arithmetic import SMALLEST_SUM, Floats, Integers
from fastmetrics._statistics.statistic import Summary
from fastmetrics._statistics.sums import negative_weights, row_count, total_weight

# For each need, an array of (outputs,) or (groups, outputs).
Found: TypeAlias = Mapping[Aggregate, Floats]

_RESCALE = "Multiply y_true and y_pred, or the weights, by a number that brings them nearer 1."


class Caveat(NamedTuple):
    text: str
    too_few_rows: bool = False
    is_refusal: bool = False  # whether it is an error, where the call has one result to give


class SeriesScores(NamedTuple):
    """The scaled errors of each series, over all the groups that it has."""

    of_groups: Integers  # the series of each group
    scores: dict[str, Floats]


class Scores(NamedTuple):
    values: dict[str, float | Floats]
    caveats: list[Caveat]


def plan_for(metrics: Mapping[str, Metric], lenient: Collection[str], bits: int = 0) -> Plan:
    """A metric that is `lenient` is NaN outside its domain, where any other raises."""
    return _plan(tuple(metrics.values()), tuple([name in lenient for name in metrics]), bits)


@lru_cache(maxsize=256)
def _plan(metrics: tuple[Metric, ...], lenient: tuple[bool, ...], bits: int) -> Plan:
    domains = [
        (cast(Summary, metric.aggregates[0]), metric.domain)
        for metric, excused in zip(metrics, lenient, strict=True)
        if metric.domain is not EVERYWHERE and not excused
    ]
    return Plan((aggregate for metric in metrics for aggregate in metric.aggregates), domains, bits)


def refuse_no_weight(found: Found, state: State) -> None:
    """Unless rows were omitted, which may be why."""
    if not (found[total_weight].any() or found[negative_weights].any() or state.rows[0, DROPPED]):
        raise ValueError(
            "Sample weights must contain at least one non-zero number: "
            "sample_weight is 0 in every row."
        )


def of_crossing(pairs: int) -> list[Caveat]:
    text = (
        f"The quantiles cross in {pairs:,} row{'s' * (pairs > 1)}: a higher level has a lower "
        "value. They are scored as they are. To mend that, sort each row's quantiles."
    )
    return [Caveat(text)] if pairs else []


def finish(
    metrics: Mapping[str, Metric],
    found: Found,
    averaging: Averaging,
    source: Source,
    lenient: Collection[str],
    scales: Mapping[Scale, Floats] = {},
) -> Scores:
    """Apply each metric's formula. The source is asked only to explain a NaN.

    A series whose scale is NaN has no score, and is left out of any average of outputs.
    """

    def outside_domain(name: str) -> str | None:
        return source.explain_domain_error(metrics[name].domain, name in lenient)

    values, caveats, any_empty = {}, [], False
    weightless = found[total_weight] == 0
    some_weightless = weightless.any()
    with np.errstate(all="ignore"):
        for name, metric in metrics.items():
            variances = found[metric.variance] if metric.variance else None
            weights = _output_weights(averaging, variances, weightless)
            inputs, unscored = [found[aggregate] for aggregate in metric.aggregates], weightless
            if metric.scale:
                unscaled = np.isnan(scales[metric.scale])
                inputs.append(np.where(unscaled, 1.0, scales[metric.scale]))
                unscored = unscored | unscaled
                if unscaled.shape[-1] > 1 and not _is_raw(averaging):
                    weights = np.where(unscaled, 0.0, 1.0 if weights is None else weights)
            counts = True if weights is None else weights != 0
            scores, reasons = _finish(name, metric, inputs, found, unscored, counts, outside_domain)
            refuses = name not in lenient and scores.ndim == 1  # a group alone is only NaN
            caveats += [each._replace(is_refusal=each.is_refusal and refuses) for each in reasons]
            any_empty |= bool(some_weightless and (weightless & counts).any())
            values[name] = _average(scores, averaging, weights)
    if any_empty:
        link = ":" if weightless.all() else " where there are"
        caveats.insert(0, Caveat(f"Scores are NaN{link} no rows or no weight to score."))
    return Scores(values, caveats)


def _finish(
    name: str,
    metric: Metric,
    inputs: list[Floats],
    found: Found,
    unscored: np.ndarray,
    counts: Any,
    outside_domain: Callable[[str], str | None],
) -> tuple[Floats, list[Caveat]]:
    """An output with too few rows is NaN, unless it `counts` for nothing in the average."""
    scores = np.require(metric.finish(*inputs), np.float64, "O")  # the needs are views
    caveats = []
    if metric.title and (too_few := (found[row_count] < 2) & ~unscored).any():
        unscored = unscored | too_few
        if (too_few := too_few & counts).any():
            text = f"{metric.title} score is not well-defined with less than two samples."
            if too_few.ndim > 1:
                text += f" Groups with so few: {too_few.any(axis=1).sum():,} of {len(too_few):,}."
            caveats.append(Caveat(text, too_few_rows=True))

    weight = np.abs(found[total_weight])
    faint = metric.finish is not itself and weight.min() < SMALLEST_SUM
    if faint or not math.isfinite(sum([each.sum() for each in (scores, *inputs, weight)])):
        spoilt = np.isinf(inputs).any(axis=0) | np.isinf(weight) | faint & (weight < SMALLEST_SUM)
        # An infinite mean, maximum or quantile says rightly that it is too large to hold.
        too_large = np.isinf(scores) & (metric.finish in (quotient, itself))
        spoilt &= ~(unscored | too_large)
        spreads = metric.finish is explained  # with force_finite=False, even at a weight of 0
        suspect = metric.domain is not EVERYWHERE and np.isnan(inputs[0]).any()
        if suspect and (complaint := outside_domain(name)):
            caveats.append(Caveat(f"{name} is NaN. {complaint} To leave it out, name the metrics."))
        elif (spoilt := spoilt | (np.isnan(inputs[0]) & ~unscored & suspect)).any():
            text = f"{name} has no score: its sums are too large or too small for float64."
            caveats.append(Caveat(f"{text} {_RESCALE}", is_refusal=True))
        elif (too_large & np.isinf(inputs[0]) & ~unscored).any():
            caveats.append(Caveat(f"{name} is infinite: it overflowed float64. {_RESCALE}"))
        elif (~np.isfinite(scores) & ~unscored & (counts | spreads)).any():
            caveats.append(Caveat(f"{name} is not finite: {metric.undefined}."))
        unscored = unscored | spoilt | (np.isnan(scores) & (not spreads))
    scores[unscored] = np.nan
    if counts is not True:
        scores[unscored & ~counts] = 0
    return scores, caveats


def _output_weights(averaging: Averaging, variances: Floats | None, empty: Any) -> Floats | None:
    """The weights of the outputs in their average; None if they are equal."""
    if not isinstance(averaging, str):
        return averaging.ravel()
    if averaging != BY_VARIANCE or variances is None:
        return None
    variances = np.where(empty, 0.0, variances)
    return np.where(variances.any(axis=-1, keepdims=True), variances, 1.0)


def _is_raw(averaging: Averaging) -> bool:
    return isinstance(averaging, str) and averaging == RAW


def _average(scores: Floats, averaging: Averaging, weights: Floats | None) -> float | Floats:
    """Combine the last axis. What is left is a float, or has one score for each group."""
    if _is_raw(averaging):
        return scores
    if scores.shape[-1] == 1:
        mean = scores[..., 0]
    elif weights is not None:
        mean = _weighted_mean(scores, weights)
    else:
        mean = scores.mean(axis=-1)
    return mean if mean.ndim else float(mean)


def _weighted_mean(scores: Floats, weights: Floats) -> Any:
    weights = weights / np.abs(weights).max(axis=-1, keepdims=True)  # or products overflow
    return (scores * weights).sum(axis=-1) / weights.sum(axis=-1)


def finish_by_series(
    metrics: Mapping[str, Metric],
    by_group: Found,
    series: Integers,
    averaging: Averaging,
    source: Source,
    scales: Mapping[Scale, Floats],
) -> SeriesScores:
    """Score each series over all its groups, given the series and the scales of each group.

    The series are numbered in the order of their first groups.
    """
    _, firsts, numbers = np.unique(series, return_index=True, return_inverse=True)
    numbers, firsts = firsts.argsort().argsort()[numbers], np.sort(firsts)
    pooled = {}
    for aggregate in {
        *COUNTS,
        *(aggregate for metric in metrics.values() for aggregate in metric.aggregates),
    }:
        pooled[aggregate] = np.zeros((len(firsts), by_group[aggregate].shape[1]))
        np.add.at(pooled[aggregate], numbers, by_group[aggregate])
    own = {scale: values[firsts] for scale, values in scales.items()}
    values, _ = finish(metrics, pooled, averaging, source, (), own)
    return SeriesScores(numbers, {name: np.asarray(each) for name, each in values.items()})


def mean_over_groups(scores: Floats, weights: Floats | float = 1.0) -> float | Floats:
    """Along the first axis, of those that are not NaN."""
    lying = np.reshape(weights, (-1, *[1] * (scores.ndim - 1)))
    counted = np.where(np.isnan(scores), 0.0, lying)
    with np.errstate(all="ignore"):
        mean = _weighted_mean(np.where(counted == 0, 0.0, scores).T, counted.T).T
    return mean if mean.ndim else float(mean)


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
