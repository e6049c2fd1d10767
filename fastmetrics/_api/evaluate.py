"""Many metrics from one read of the data."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from fastmetrics._api.report import Report
from fastmetrics._core.errors import invalid_parameter
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._metrics.metric import Metric
from fastmetrics._metrics.names import lookup
from fastmetrics._metrics.outputs import check_kind, to_averaging
from fastmetrics._metrics.scoring import score_source, warn
from fastmetrics._sources.arguments import to_chunk
from fastmetrics._sources.arrays import ArraySource

THE_SIX = ("rmse", "mae", "medae", "msle", "r2", "explained_variance")
NAN_POLICIES = ("raise", "omit")


def _to_metrics(metrics: Any) -> dict[str, Metric]:
    names = THE_SIX if metrics is None else metrics
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not names or not all(isinstance(name, str) for name in names):
        expected = "a metric's name, a list of one or more names, or None"
        raise invalid_parameter("metrics", "evaluate", expected, metrics)
    return {str(name): lookup(name) for name in names}


def evaluate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    metrics: str | Iterable[str] | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: MultiOutput = "uniform_average",
    nan_policy: str = "raise",
) -> Report:
    """Score several metrics at once. They share one read of the data.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true values and the predictions, paired by position.
    metrics : str or list of str, optional
        Names from `get_metric_names`, with ``@`` before a parameter: ``"pinball@0.9"``.
        A named metric raises ValueError outside its domain. The default is rmse, mae,
        medae, msle, r2 and explained_variance, where an msle outside its domain is NaN
        with a warning.
    sample_weight : array-like of shape (n_samples,), optional
        A weight for each row.
    multioutput : str or array-like of shape (n_outputs,), default "uniform_average"
        How to combine the scores of the outputs: their mean, ``"raw_values"`` for an
        array of them, or their mean under given weights. ``"variance_weighted"`` is for
        r2 and explained_variance alone.
    nan_policy : {"raise", "omit"}
        What to do with a NaN, null or masked entry. ``"omit"`` drops the pair, output by
        output. Infinity always raises.

    Returns
    -------
    Report
        The scores, keyed as you spelled their names.

    Examples
    --------
    >>> evaluate([3, 8, None], [4, 1, 5], ["rmse", "bias"], nan_policy="omit")
    rmse        5
    bias       -3
    n           2
    n_omitted   1
    """
    chosen = _to_metrics(metrics)
    if not (isinstance(nan_policy, str) and nan_policy in NAN_POLICIES):
        raise invalid_parameter("nan_policy", "evaluate", "'raise' or 'omit'", nan_policy)
    check_kind("evaluate", multioutput, all(metric.variance for metric in chosen.values()))
    chunk = to_chunk("evaluate", y_true, y_pred, sample_weight, nan_policy == "omit")
    source = ArraySource(chunk)
    averaging = to_averaging("evaluate", multioutput, source.outputs)

    scores = score_source(chosen, source, averaging, THE_SIX if metrics is None else ())
    warn(scores.caveats, stacklevel=2)
    n = int(scores.rows.min())
    if source.outputs == 1 or n == source.rows:
        return Report(scores.values, n, source.rows - n)
    return Report(scores.values, *source.count_rows())
