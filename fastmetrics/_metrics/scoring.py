"""From what was measured to scores, with the reason for each score that is not a number."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.errors import warn_caller
from fastmetrics._core.sums import negative_weights, row_count, total_weight
from fastmetrics._driver.passes import Need, measure
from fastmetrics._metrics.metric import EVERYWHERE, Metric
from fastmetrics._metrics.outputs import Averaging, average, output_weights
from fastmetrics._sources.arrays import ArraySource

# For each need, an array of (outputs,) or (groups, outputs).
Found: TypeAlias = Mapping[Need, Floats]


class Caveat(NamedTuple):
    text: str
    too_few_rows: bool = False


class Scores(NamedTuple):
    values: dict[str, float | Floats]
    found: Found
    caveats: list[Caveat]


def needs_of(metrics: Mapping[str, Metric]) -> list[Need]:
    return [need for metric in metrics.values() for need in metric.needs]


def check_domain(metric: Metric, source: ArraySource, lenient: bool = False) -> str | None:
    """Search for a value outside the domain: raise, or if `lenient` say what it is."""
    culprit = source.find(*metric.domain.rules)
    if culprit is None:
        return None
    complaint = f"{metric.domain.complaint} Here {culprit}."
    if lenient:
        return complaint
    raise ValueError(complaint)


def score_source(
    metrics: Mapping[str, Metric],
    source: ArraySource,
    averaging: Averaging,
    lenient: Collection[str] = (),
    measured: Found | None = None,
) -> Scores:
    """Score each metric. Outside its domain it raises, or is NaN if it is `lenient`.

    Where the rows were `measured` and checked elsewhere, the source gives only their shape.
    """
    found = measured or measure(needs_of(metrics), source)
    weightless = not found[total_weight].any() and not found[negative_weights].any()
    if weightless and (found[row_count] == source.rows).all():
        raise ValueError(
            "Sample weights must contain at least one non-zero number: "
            "sample_weight is 0 in every row."
        )

    def outside_domain(name: str) -> str | None:
        return None if measured else check_domain(metrics[name], source, name in lenient)

    return finish(metrics, found, averaging, outside_domain)


def finish(
    metrics: Mapping[str, Metric],
    found: Found,
    averaging: Averaging,
    outside_domain: Callable[[str], str | None],
) -> Scores:
    """Finish each metric. `outside_domain` says how one with a NaN sum left its domain."""
    values, caveats, any_empty = {}, [], False
    weightless = found[total_weight] == 0
    some_weightless = weightless.any()
    with np.errstate(all="ignore"):
        for name, metric in metrics.items():
            variances = found[metric.variance] if metric.variance else None
            weights = output_weights(averaging, variances, weightless)
            counts = True if weights is None else weights != 0
            scores, reasons = _finish(name, metric, found, weightless, counts, outside_domain)
            caveats += reasons
            any_empty |= bool(some_weightless and (weightless & counts).any())
            values[name] = average(scores, averaging, weights)
    if any_empty:
        link = ":" if weightless.all() else " where there are"
        caveats.insert(0, Caveat(f"Scores are NaN{link} no rows or no weight to score."))
    return Scores(values, found, caveats)


def _finish(
    name: str,
    metric: Metric,
    found: Found,
    unscored: np.ndarray,
    counts: Any,
    outside_domain: Callable[[str], str | None],
) -> tuple[Floats, list[Caveat]]:
    """An output with too few rows is NaN, unless it `counts` for nothing in the average."""
    inputs = [found[need] for need in metric.needs]
    scores = np.array(metric.finish(*inputs), dtype=np.float64)
    caveats = []
    if metric.title and (too_few := (found[row_count] < 2) & ~unscored).any():
        unscored = unscored | too_few
        if (too_few := too_few & counts).any():
            text = f"{metric.title} score is not well-defined with less than two samples."
            if too_few.ndim > 1:
                text += f" Groups with so few: {too_few.any(axis=1).sum():,} of {len(too_few):,}."
            caveats.append(Caveat(text, too_few_rows=True))

    inputs.append(found[total_weight])
    if not np.isfinite(sum(inputs, scores)).all():
        suspect = metric.domain is not EVERYWHERE and np.isnan(inputs[0]).any()
        if suspect and (complaint := outside_domain(name)):
            caveats.append(Caveat(f"{name} is NaN. {complaint} To leave it out, name the metrics."))
        elif (np.isinf(inputs) & ~unscored).any():
            advice = "Scale y_true, y_pred or the weights down."
            caveats.append(Caveat(f"{name} is unreliable: it overflowed float64. {advice}"))
        elif (~np.isfinite(scores) & ~unscored).any():
            caveats.append(Caveat(f"{name} is not finite: {metric.undefined}."))
    scores[unscored] = np.nan
    if counts is not True:
        scores[unscored & ~counts] = 0
    return scores, caveats


def warn(caveats: list[Caveat]) -> None:
    """Give one warning for all caveats, at the first caller outside the package."""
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
    warn_caller(" ".join(dict.fromkeys(caveat.text for caveat in caveats)), category)
