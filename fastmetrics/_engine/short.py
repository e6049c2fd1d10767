"""The short path: scoring a few thousand values, where Python's overhead would be most of the time.

It runs the usual kernels, and finishes with Python's own floats. It judges nothing: whatever would
need an error or a warning gives None, and the caller then takes the executor's path.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from fastmetrics._cpu.shortcut import ALL_ROWS, MOST_VALUES, outputs_of, update_short
from fastmetrics._engine.metric import Metric
from fastmetrics._engine.state import SCORED, SEEN, Plan, State, derived_column_of
from fastmetrics._inputs.arguments import RAW, UNIFORM
from fastmetrics._quantiles.arrays import gather_short
from fastmetrics._quantiles.runs import Runs
from fastmetrics._quantiles.search import Quantile
from fastmetrics._quantiles.sketch import rounded
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import Layout, Summary


class ShortPath:
    """Scores short arrays by some metrics, with all that it can work out beforehand."""

    def __init__(self, metrics: tuple[Metric, ...]) -> None:
        aggregates = dict.fromkeys(each for metric in metrics for each in metric.aggregates)
        summaries = [each for each in aggregates if isinstance(each, Summary)]
        self._quantiles = [each for each in aggregates if isinstance(each, Quantile)]
        self._layout = layout = Layout(summary.statistic for summary in summaries)
        self._readers = [(summary.read, layout.fields[summary.statistic]) for summary in summaries]
        position = [*summaries, *self._quantiles].index
        self._formulas = [
            (metric.finish, _picker(*map(position, metric.aggregates))) for metric in metrics
        ]
        self._is_possible = not (
            any(quantile.loss for quantile in self._quantiles)
            or any(map(derived_column_of, aggregates))
            or any(metric.scale for metric in metrics)
        )
        self._identities: dict[int, Floats] = {}

    def scores(
        self,
        y_true: object,
        y_pred: object,
        weight: object,
        multioutput: object,
        most_outputs: float,
    ) -> list[Any] | None:
        """Return the score of each metric, or None if these arguments need the executor."""
        if not (self._is_possible and type(multioutput) is str and multioutput in (UNIFORM, RAW)):
            return None
        y, p, w, outputs = _as_short_arrays(y_true, y_pred, weight)
        if not 0 < outputs <= most_outputs or len(y) < 2:
            return None
        scores: list[Any]
        try:
            if not (values := self._aggregates(y, p, w, outputs)):
                return None
            if outputs == 1:
                means = scores = [float(finish(*pick(values))) for finish, pick in self._formulas]
            else:
                scores = [list(map(finish, *pick(values))) for finish, pick in self._formulas]
                means = [float(sum(by_output)) / outputs for by_output in scores]
        except (ArithmeticError, ValueError):  # where arrays would give inf or NaN
            return None
        # A sum that has left the range of float64 can still give a finite score.
        total = sum(values, sum(means)) if outputs == 1 else sum(map(sum, [*values, means]))
        if not math.isfinite(total):
            return None
        return means if multioutput == UNIFORM else [np.array(k, float, ndmin=1) for k in scores]

    def _aggregates(self, y: Any, p: Any, w: Any, outputs: int) -> list[Any] | None:
        """Return the value of each aggregate: a float, or for several outputs a list of them."""
        values = []
        if self._readers:
            if outputs not in self._identities:
                self._identities[outputs] = self._layout.identity(outputs)
            cells = self._identities[outputs].copy()
            if not update_short(self._layout, cells, y, p, w):
                return None
            if outputs == 1:
                (fields,) = cells.tolist()
                values = [read(fields[span]) for read, span in self._readers]
            else:
                fields = cells.T
                values = [read(fields[span]).tolist() for read, span in self._readers]
        for quantile in self._quantiles:
            status, gathered = gather_short(quantile.row_function, y, p, w, outputs)
            if not status:
                return None
            by_output = gathered.quantiles(quantile.level).tolist()
            values.append(by_output[0] if outputs == 1 else by_output)
        return values


@lru_cache(maxsize=256)
def short_path(*metrics: Metric) -> ShortPath:
    """Return the short path for these metrics, which is made once."""
    return ShortPath(metrics)


def _picker(*positions: int) -> Callable[[list[Any]], Sequence[Any]]:
    """Return a function that picks these items from a list, as a sequence even if there is one."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1))


def update_state(
    plan: Plan, old: State, y_true: object, y_pred: object, weight: object
) -> State | None:
    """Return a state with a short chunk added, or None if the chunk needs the executor."""
    if old.index or old.unit:
        return None
    y, p, w, outputs = _as_short_arrays(y_true, y_pred, weight)
    if outputs != old.cells.shape[2]:
        return None
    cells, buffers = old.cells.copy(), {}
    for function in plan.buffered:
        status, gathered = gather_short(function, y, p, w, outputs)
        if status != ALL_ROWS:
            return None
        values, weights = gathered.in_order(len(y))
        runs = Runs(*_equal_runs(outputs, len(y)), rounded(values, plan.sketch_bits), weights)
        buffer = old.buffers[function].append_short(runs)
        buffers[function] = buffer.compact_if_due() if plan.sketch_bits else buffer
    if not update_short(plan, cells[0, 0], y, p, w, finite=bool(buffers)):
        return None
    return State(plan, cells, old.row_counts + _all_scored(len(y)), buffers)


@lru_cache(maxsize=64)
def _all_scored(rows: int) -> Integers:
    """Return the row counts of a chunk in which nothing was omitted."""
    counts = np.zeros((1, 3), dtype=np.int64)
    counts[0, [SCORED, SEEN]] = rows
    return counts


@lru_cache(maxsize=64)
def _equal_runs(outputs: int, rows: int) -> tuple[Integers, Integers]:
    """Return the cells and lengths of buffered values that have so many rows for each output."""
    return np.arange(outputs, dtype=np.int64), np.full(outputs, rows, np.int64)


def _as_short_arrays(y_true: Any, y_pred: Any, weight: Any) -> tuple[Any, Any, Any, int]:
    """View the arguments as NumPy arrays, and count their outputs: 0 if they are not short."""
    if outputs := outputs_of(y_true, y_pred, weight):
        return y_true, y_pred, weight, outputs
    indexes: list[Any] = []
    y, p, w = (_viewer(each.__class__)(each, indexes) for each in (y_true, y_pred, weight))
    return y, p, w, outputs_of(y, p, w)


@lru_cache(maxsize=64)
def _viewer(kind: type) -> Callable[[Any, list[Any]], Any]:
    """Return the function that views a class's instances as arrays, or leaves them as they are."""
    viewers = ("torch", "Tensor", _view_tensor), ("pandas", "Series", _view_series)
    for module, name, viewer in viewers:
        if kind is getattr(sys.modules.get(module), name, None):
            return viewer
    return lambda given, _: given


def _view_tensor(tensor: Any, indexes: list[Any]) -> Any:
    with contextlib.suppress(TypeError, RuntimeError):  # on a GPU, sparse, bfloat16 and so on
        return (tensor.detach() if tensor.requires_grad else tensor).numpy()
    return tensor


def _view_series(series: Any, indexes: list[Any]) -> Any:
    """View a Series as an array, if its index equals those of the earlier arguments."""
    if not isinstance(series.dtype, np.dtype) or len(index := series.index) > MOST_VALUES:
        return series
    indexes.append(index)
    return series.values if index is indexes[0] or index.equals(indexes[0]) else series
