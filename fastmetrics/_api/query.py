"""The options that every way of scoring shares, checked once; and scoring a source by them."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastmetrics._api import NAN_POLICIES, THE_SIX
from fastmetrics._api.report import Groups, Report
from fastmetrics._engine.executor import measure
from fastmetrics._engine.metric import Metric, Scale
from fastmetrics._engine.scoring import (
    Caveat,
    finish,
    finish_by_series,
    mean_over_groups,
    of_crossing,
    plan_for,
    refuse_no_weight,
    warn,
)
from fastmetrics._engine.short import short
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import DROPPED, SCORED, SEEN, Plan
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.multioutput import RAW, UNIFORM, check_kind, to_averaging
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import form_of
from fastmetrics._jit import guard
from fastmetrics._metrics.forms import default_names, for_forms
from fastmetrics._metrics.names import lookup
from fastmetrics._metrics.own import OwnMetric
from fastmetrics._quantiles.search import Quantile
from fastmetrics._sources.opening import Arguments, Validator, open_arrays
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.columns import Form, are_alike
from fastmetrics._statistics.sums import row_count

if TYPE_CHECKING:  # a call without a history does not wait for this to load
    from fastmetrics._history.scales import Scales

MetricLike: TypeAlias = str | OwnMetric
Metrics: TypeAlias = MetricLike | Iterable[MetricLike] | None


def listed(function: str, parameter: str, given: Any) -> list[MetricLike]:
    several = isinstance(given, Iterable) and not isinstance(given, str | dict)
    metrics = list(given) if several else [given]
    if not metrics or not all(isinstance(each, MetricLike) for each in metrics):
        expected = "a name or a list of names"
        advice = ", such as 'mae', and no function; a loss of your own needs @fastmetrics.metric"
        expected += advice * any(map(callable, metrics))
        raise invalid_parameter(parameter, function, expected, given)
    return [each if isinstance(each, OwnMetric) else str(each) for each in metrics]


def name_of(metric: MetricLike) -> str:
    return metric if isinstance(metric, str) else metric.__name__


def definition_of(metric: MetricLike) -> Metric:
    return lookup(metric) if isinstance(metric, str) else metric._metric


def by_name(metrics: Iterable[MetricLike]) -> dict[str, MetricLike]:
    named: dict[str, MetricLike] = {}
    for each in metrics:
        if named.setdefault(name_of(each), each) != each:
            raise ValueError(
                f"Two metrics are named {name_of(each)!r}. Give yours another, with "
                "@fastmetrics.metric(name=...)."
            )
    return named


class Query:
    """It scores nothing until `of` has told it the form of the prediction."""

    def __init__(
        self,
        function: str,
        metrics: Any,
        multioutput: Any = None,
        nan_policy: Any = "raise",
        quantile_rtol: Any = 0.0,
        axes: Axes | None = None,
    ) -> None:
        self.function = function
        self.default_metrics = metrics is None
        names = by_name(THE_SIX if metrics is None else listed(function, "metrics", metrics))
        self.metrics = {name: definition_of(each) for name, each in names.items()}
        self.own = {name: each for name, each in names.items() if isinstance(each, OwnMetric)}
        # These are NaN outside their domain, where the others raise.
        self.lenient = set(names) if metrics is None else set()

        if not (isinstance(nan_policy, str) and nan_policy in NAN_POLICIES):
            raise invalid_parameter("nan_policy", function, "'raise' or 'omit'", nan_policy)
        self.nan_policy = nan_policy
        on_grid = bool(axes and axes.are_given)
        if multioutput is None:
            multioutput = RAW if on_grid else UNIFORM
        check_kind(function, multioutput, all(m.variance for m in self.metrics.values()))
        averaging = to_averaging(function, multioutput, any_rank=on_grid)
        self.validator, self.on_grid = (
            Validator(function, nan_policy == "omit", averaging, axes),
            on_grid,
        )
        self.multioutput = multioutput  # as given, with any labels of its own

        rtol = quantile_rtol
        if not (isinstance(rtol, numbers.Real) and (rtol == 0 or 1e-4 <= float(rtol) <= 0.5)):
            raise invalid_parameter("quantile_rtol", function, "0, or from 1e-4 to 0.5", rtol)
        self.quantile_rtol = float(rtol)
        for name, metric in self.metrics.items():
            if rtol and any(
                isinstance(aggregate, Quantile) and aggregate.loss
                for aggregate in metric.aggregates
            ):
                raise ValueError(
                    f"{name} needs quantile_rtol=0: rounding y_true would not bound its error."
                )

    @property
    def plan(self) -> Plan:
        # So many significant bits keep a value within `quantile_rtol`.
        bits = math.ceil(-math.log2(self.quantile_rtol)) if self.quantile_rtol else 0
        return plan_for(self.metrics, self.lenient, bits)

    def with_metrics(self, metrics: dict[str, Metric]) -> "Query":
        other = object.__new__(Query)
        vars(other).update(vars(self), metrics=metrics)
        return other

    def of(self, *forms: Form | None) -> "Query":
        """For a prediction of that form, or for models of those. Raises ValueError if unfit."""
        metrics, lenient, form = self.metrics, self.lenient, next(filter(None, forms), None)
        if self.default_metrics and form and all(are_alike(form, each) for each in forms):
            metrics, lenient = {name: lookup(name) for name in default_names(form)}, set()
        other = self.with_metrics({k: for_forms(k, each, forms) for k, each in metrics.items()})
        other.lenient, other.validator = lenient, self.validator._replace(form=form)
        return other

    @property
    def scaled(self) -> list[str]:
        return [name for name, metric in self.metrics.items() if metric.scale]

    def history_for(self, history: Any, naming: Naming) -> "Scales | None":
        """Match a history to the names of a call. Return None if no metric takes one."""
        if history is not None:
            with guard.importing():
                from fastmetrics._api.history import check
            check(self.function, history, self.default_metrics)
        elif self.scaled:
            raise ValueError(
                f"{self.scaled[0]} is scaled by each series' past, so {self.function} needs "
                "history=fastmetrics.History(...)."
            )
        return history._scales.for_call(naming) if self.scaled else None

    def refuse_leak(self, scales: "Scales | None", given: Arguments) -> None:
        """Raise ValueError if the labels of arrays show that the history holds a scored row."""
        if scales:
            with guard.importing():
                from fastmetrics._history import leaks
            leaks.refuse_in_arguments(scales, self.validator, given)

    def options(self) -> dict[str, Any]:
        """The arguments that make an equal request, as plain values."""
        averaging, axes = self.validator.averaging, self.validator.axes or Axes()
        metrics = [{"own": name} if name in self.own else name for name in self.metrics]
        return {
            "metrics": None if self.default_metrics else metrics,
            "multioutput": averaging if isinstance(averaging, str) else averaging.tolist(),
            "nan_policy": self.nan_policy,
            "quantile_rtol": self.quantile_rtol,
            "axis": axes.axis,
            "dim": axes.dim,
        }

    def score(
        self, source: Source, numerals: bool = False, history: "Scales | None" = None
    ) -> Report:
        """With `numerals`, as for a table, text labels that are all numbers sort as numbers."""
        report, caveats = self.scored(source, numerals, history)
        warn(caveats)
        return report

    def scored(
        self, source: Source, numerals: bool, history: "Scales | None"
    ) -> tuple[Report, list[Caveat]]:
        measured = measure(self.plan, source)
        found, state, averaging = measured.overall, measured.state, self.validator.averaging
        if source.refuses_no_weight:
            refuse_no_weight(found, state)
        scaled = {name: self.metrics[name] for name in self.scaled}
        scales: Mapping[Scale, Floats] = {}
        unscaled: list[Caveat] = []
        if history:
            series, scales, unscaled = history.of_groups(state, scaled, self.validator.omit_missing)
            with guard.importing():
                from fastmetrics._history import leaks
            leaks.refuse_in_groups(history, state, series)
        how = averaging, source, self.lenient, scales
        pooled = {k: each for k, each in self.metrics.items() if not (each.scale and state.keys)}
        values, caveats = finish(pooled, found, *how)

        counts, axes = [int(column.sum()) for column in state.rows.T], state.kept_axes
        pairs = measured.found[row_count].astype(np.int64)

        def overall(values: dict[str, Any]) -> Report:
            return Report(
                values, counts[SCORED], counts[DROPPED], pairs[-1], axes, None, counts[SEEN]
            )

        if not state.keys:
            return overall(values), caveats + unscaled + of_crossing(state.crossed)

        by_group, more = finish(self.metrics, measured.by_group, *how)
        with guard.importing():
            from fastmetrics._groups import label_order
        order = label_order.sorted_order(state.labels, state.types, numerals)
        with guard.importing():
            from fastmetrics._groups import label_lists
        labels = label_lists.taken(state.labels, order)
        by_series = None
        if history:
            sums = {aggregate: own[order] for aggregate, own in measured.by_group.items()}
            scales = {scale: own[order] for scale, own in scales.items()}
            by_series = finish_by_series(scaled, sums, series[order], averaging, source, scales)
            values |= {name: mean_over_groups(own) for name, own in by_series.scores.items()}
        whole = overall({name: values[name] for name in self.metrics})
        groups = Groups(state.keys, state.types, labels, whole, by_series)
        values = {name: np.asarray(scores)[order] for name, scores in by_group.items()}
        scored, dropped, seen = (state.rows[:, each][order] for each in (SCORED, DROPPED, SEEN))
        report = Report(values, scored, dropped, pairs[:-1][order], axes, groups, seen)
        return report, caveats + more + unscaled + of_crossing(state.crossed)

    def score_arrays(
        self, y_true: Any, y_pred: Any, weight: Any, by: Any = None, history: Any = None
    ) -> Report:
        if by is None and history is None and not self.on_grid:
            scores = short(*self.metrics.values()).scores(y_true, y_pred, weight, self.multioutput)
            if scores:
                rows, *outputs = y_true.shape
                named = dict(zip(self.metrics, scores, strict=True))
                return Report(named, rows, 0, outputs[0] if outputs else 1)
        query = self.of(form_of(y_pred))
        scales = query.history_for(
            history, Naming.of_arrays(self.validator.axes, y_true, y_pred, by)
        )
        given = Arguments(y_true, y_pred, weight, by)
        source, _ = open_arrays(query.validator, given, self.multioutput)
        query.refuse_leak(scales, given)
        return query.score(source, history=scales)
