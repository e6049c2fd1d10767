"""The options that every way of scoring shares, checked once."""

import math
import numbers
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from fastmetrics._api.defaults import NAN_POLICIES, THE_SIX
from fastmetrics._core.errors import invalid_parameter, place_in_stream
from fastmetrics._driver.quantiles import LossOfQuantile
from fastmetrics._jit import guard
from fastmetrics._metrics.metric import Metric
from fastmetrics._metrics.names import lookup
from fastmetrics._metrics.outputs import check_kind, check_outputs, to_averaging
from fastmetrics._sources.arguments import to_chunk
from fastmetrics._sources.arrays import ArraySource, Locate, place_of
from fastmetrics._sources.gpu import GpuSource, source_of
from fastmetrics._sources.gpu_arrays import refused_on_gpu

if TYPE_CHECKING:
    from fastmetrics._sources.factors import Keys


def to_names(function: str, parameter: str, given: Any) -> list[str]:
    names = (
        list(given)
        if isinstance(given, Iterable) and not isinstance(given, str | dict)
        else [given]
    )
    if not names or not all(isinstance(name, str) for name in names):
        raise invalid_parameter(parameter, function, "a name or a list of names", given)
    return [str(name) for name in names]


class Request:
    def __init__(
        self,
        function: str,
        metrics: Any,
        multioutput: Any = "uniform_average",
        nan_policy: Any = "raise",
        quantile_rtol: Any = 0.0,
    ) -> None:
        self.function = function
        self.default_metrics = metrics is None
        names = THE_SIX if metrics is None else to_names(function, "metrics", metrics)
        self.metrics = {name: lookup(name) for name in names}
        # These are NaN outside their domain, where the others raise.
        self.lenient = set(names) if metrics is None else set()

        if not (isinstance(nan_policy, str) and nan_policy in NAN_POLICIES):
            raise invalid_parameter("nan_policy", function, "'raise' or 'omit'", nan_policy)
        self.nan_policy = nan_policy
        check_kind(function, multioutput, all(m.variance for m in self.metrics.values()))
        self.averaging = to_averaging(function, multioutput)
        self.multioutput = multioutput  # as given, with any labels of its own

        rtol = quantile_rtol
        if not (isinstance(rtol, numbers.Real) and (rtol == 0 or 1e-4 <= float(rtol) <= 0.5)):
            raise invalid_parameter("quantile_rtol", function, "0, or from 1e-4 to 0.5", rtol)
        self.quantile_rtol = float(rtol)
        for name, metric in self.metrics.items():
            if rtol and any(isinstance(need, LossOfQuantile) for need in metric.needs):
                raise ValueError(
                    f"{name} needs quantile_rtol=0: rounding y_true would not bound its error."
                )

    @property
    def sketch_bits(self) -> int:
        """The significant bits that keep a value within `quantile_rtol`; 0 for exact."""
        return math.ceil(-math.log2(self.quantile_rtol)) if self.quantile_rtol else 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Metrics hold closures, so they travel by name."""
        return partial(Request, self.function, **self.options()), (), {"lenient": self.lenient}

    def excuse(self, name: str) -> str | None:
        """Why a metric with a NaN sum is NaN, if it is allowed to be."""
        return self.metrics[name].domain.complaint if name in self.lenient else None

    def with_metrics(self, metrics: dict[str, Metric]) -> "Request":
        other = object.__new__(Request)
        vars(other).update(vars(self), metrics=metrics)
        return other

    def options(self) -> dict[str, Any]:
        """The arguments that make an equal request, as plain values."""
        averaging = self.averaging
        return {
            "metrics": None if self.default_metrics else list(self.metrics),
            "multioutput": averaging if isinstance(averaging, str) else averaging.tolist(),
            "nan_policy": self.nan_policy,
            "quantile_rtol": self.quantile_rtol,
        }

    def source(
        self,
        y_true: Any,
        y_pred: Any,
        weight: Any,
        first_row: int | None = None,
        locate: Locate | None = None,
    ) -> ArraySource:
        """Checked arrays. Those with a place in a stream may be empty."""
        omit, in_stream = self.nan_policy == "omit", first_row is not None
        try:
            chunk = to_chunk(self.function, y_true, y_pred, weight, omit, in_stream)
        except (ValueError, TypeError) as error:
            if first_row:
                place_in_stream(error, first_row)
            raise
        if in_stream and not locate:
            locate = place_of
        if chunk.rows:
            check_outputs(self.averaging, len(chunk.outputs))
        return source_of(chunk, first_row or 0, locate)

    def keys(self, source: ArraySource, by: Any, declared: Any = None) -> "Keys | None":
        if by is None:
            return None
        if isinstance(source, GpuSource):
            raise refused_on_gpu("Groups are", "Leave out `by`, or copy the arrays to the CPU")
        keys: Keys = guard.module("_sources.factors").Keys(
            self.function, by, source.rows, "by", declared
        )
        return keys
