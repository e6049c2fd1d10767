"""Gathers the public names, which `fastmetrics` loads from here when one is first used."""

from fastmetrics._api.accumulator import Accumulator
from fastmetrics._api.bins import bins
from fastmetrics._api.chunks import evaluate_chunks
from fastmetrics._api.compare import compare, compare_table
from fastmetrics._api.comparison import Comparison, Interval
from fastmetrics._api.evaluate import evaluate
from fastmetrics._api.find_slices import find_slices
from fastmetrics._api.history import History
from fastmetrics._api.patch import patch_sklearn, unpatch_sklearn
from fastmetrics._api.plot import plot
from fastmetrics._api.report import Report
from fastmetrics._api.scorers import get_scorer, get_scorer_names, multi_scorer, score
from fastmetrics._api.table import evaluate_table
from fastmetrics._inputs.uncertain import Ensemble, Quantiles
from fastmetrics._metrics.absolute import (
    max_error,
    mean_absolute_error,
    mean_absolute_percentage_error,
)
from fastmetrics._metrics.deviance import (
    d2_tweedie_score,
    mean_gamma_deviance,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from fastmetrics._metrics.explained import explained_variance_score, r2_score
from fastmetrics._metrics.names import get_metric_names
from fastmetrics._metrics.own import metric
from fastmetrics._metrics.quantile import (
    d2_absolute_error_score,
    d2_pinball_score,
    mean_pinball_loss,
    median_absolute_error,
)
from fastmetrics._metrics.squared import (
    mean_squared_error,
    mean_squared_log_error,
    root_mean_squared_error,
    root_mean_squared_log_error,
)
from fastmetrics._publishing import public
from fastmetrics._threads import get_num_threads, set_num_threads

__all__ = [
    "Accumulator",
    "Comparison",
    "Ensemble",
    "History",
    "Interval",
    "Quantiles",
    "Report",
    "bins",
    "compare",
    "compare_table",
    "d2_absolute_error_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "evaluate",
    "evaluate_chunks",
    "evaluate_table",
    "explained_variance_score",
    "find_slices",
    "get_metric_names",
    "get_num_threads",
    "get_scorer",
    "get_scorer_names",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_squared_error",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
    "median_absolute_error",
    "metric",
    "multi_scorer",
    "patch_sklearn",
    "plot",
    "r2_score",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "score",
    "set_num_threads",
    "unpatch_sklearn",
]

for _name in __all__:
    public(globals()[_name])
