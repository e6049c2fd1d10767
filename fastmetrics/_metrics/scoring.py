"""From a source to scores, with the reason for each score that is not a number."""

import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.sums import negative_weights, row_count, total_weight
from fastmetrics._driver.passes import Need, measure
from fastmetrics._metrics.metric import EVERYWHERE, Metric
from fastmetrics._metrics.outputs import Averaging, average
from fastmetrics._sources.arrays import ArraySource


class Caveat(NamedTuple):
    text: str
    too_few_rows: bool = False


class Scores(NamedTuple):
    values: dict[str, float | Floats]
    rows: Floats  # for each output, the pairs scored
    weight: Floats
    caveats: list[Caveat]


def score_source(
    metrics: Mapping[str, Metric],
    source: ArraySource,
    averaging: Averaging,
    lenient: Collection[str] = (),
) -> Scores:
    """Score each metric. Outside its domain it raises, or is NaN if it is `lenient`."""
    found = measure((need for metric in metrics.values() for need in metric.needs), source)
    rows, weight = found[row_count], found[total_weight]
    caveats = []
    if not weight.all():
        if (rows == source.rows).all() and not found[negative_weights].any():
            raise ValueError(
                "Sample weights must contain at least one non-zero number: "
                "sample_weight is 0 in every row."
            )
        which = f" in column {np.flatnonzero(weight == 0)[0]}" if len(rows) > 1 else ""
        caveats.append(Caveat(f"Scores are NaN: no rows or no weight{which} to score."))

    values = {}
    with np.errstate(all="ignore"):
        for name, metric in metrics.items():
            scores, reasons = _finish(name, metric, found, source, name in lenient)
            caveats += reasons
            variances = found[metric.variance] if metric.variance else None
            values[name] = average(scores, averaging, variances)
    return Scores(values, rows, weight, caveats)


def _finish(
    name: str, metric: Metric, found: dict[Need, Floats], source: ArraySource, lenient: bool
) -> tuple[Floats, list[Caveat]]:
    inputs = [found[need] for need in metric.needs]
    scores = np.array(metric.finish(*inputs), dtype=np.float64)
    caveats = []
    unscored = found[total_weight] == 0
    if metric.title and (too_few := (found[row_count] < 2) & ~unscored).any():
        text = f"{metric.title} score is not well-defined with less than two samples."
        caveats.append(Caveat(text, too_few_rows=True))
        unscored |= too_few
        if unscored.all():
            return np.full_like(scores, np.nan), caveats

    if not np.isfinite([scores, *inputs]).all():
        culprit = None if metric.domain is EVERYWHERE else source.find(*metric.domain.rules)
        if culprit and not lenient:
            raise ValueError(f"{metric.domain.complaint} Here {culprit}.")
        if culprit:
            caveats.append(Caveat(f"{name} is NaN. {metric.domain.complaint} Here {culprit}."))
        elif (np.isinf(inputs) & ~unscored).any():
            advice = "Scale y_true, y_pred or the weights down."
            caveats.append(Caveat(f"{name} is unreliable: it overflowed float64. {advice}"))
        elif (~np.isfinite(scores) & ~unscored).any():
            caveats.append(Caveat(f"{name} is not finite: {metric.undefined}."))
    scores[unscored] = np.nan
    return scores, caveats


def warn(caveats: list[Caveat], stacklevel: int) -> None:
    """Give one warning for all caveats. `stacklevel` counts from the caller."""
    if not caveats:
        return
    category: type[Warning] = RuntimeWarning
    if any(caveat.too_few_rows for caveat in caveats):
        try:
            from sklearn.exceptions import UndefinedMetricWarning
        except ImportError:
            category = UserWarning
        else:
            category = UndefinedMetricWarning
    text = " ".join(dict.fromkeys(caveat.text for caveat in caveats))
    warnings.warn(text, category, stacklevel=stacklevel + 1)
