"""Each metric as the other libraries compute it, in the fastest form that we know."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import polars as pl
import sklearn.metrics

import fastmetrics as fm
from benchmarks.timing import Run
from fastmetrics._backends import threads
from fastmetrics._cli.demo import six_in_numpy

_FUNCTIONS = {
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error",
    "medae": "median_absolute_error",
    "msle": "mean_squared_log_error",
    "poisson": "mean_poisson_deviance",
    "r2": "r2_score",
    "explained_variance": "explained_variance_score",
}


def _calls(library: Any, metrics: Sequence[str], y: Any, p: Any, w: Any) -> Run:
    functions = [getattr(library, _FUNCTIONS[metric]) for metric in metrics]
    if len(functions) == 1:
        (function,) = functions
        return lambda: [function(y, p, sample_weight=w)]
    return lambda: [function(y, p, sample_weight=w) for function in functions]


def with_fastmetrics(metrics: Sequence[str], y: Any, p: Any, w: Any) -> Run:
    if len(metrics) == 1:
        return _calls(fm, metrics, y, p, w)
    return lambda: list(fm.evaluate(y, p, metrics, sample_weight=w).values())


def with_sklearn(metrics: Sequence[str], y: Any, p: Any, w: Any) -> Run:
    return _calls(sklearn.metrics, metrics, y, p, w)


def _squares(values: Any) -> Any:
    return values @ values if values.ndim == 1 else np.einsum("ij,ij->j", values, values)


def with_numpy(metrics: Sequence[str], y: Any, p: Any, w: Any) -> Run | None:
    """Unchecked, sharing what the metrics have in common and working in place."""
    if w is not None and np.__version__.startswith("1."):  # it has no weighted quantile
        return None
    rows = len(y)

    def run() -> list[Any]:
        if len(metrics) == 6:
            return list(six_in_numpy(y, p).values())
        if metrics == ("msle",):
            logs = np.log1p(y)
            logs -= np.log1p(p)
            return [_squares(logs) / rows]
        if metrics == ("poisson",):
            logs = y / p
            return [2 * (y @ np.log(logs, out=logs) - y.sum() + p.sum()) / rows]
        error, found = y - p, {}
        if {"r2", "explained_variance"} & {*metrics}:
            spread = _squares(y - y.mean(axis=0))
        if {"mse", "r2"} & {*metrics}:
            squares = _squares(error)
            found["mse"] = squares / rows
        if "r2" in metrics:
            found["r2"] = np.mean(1 - squares / spread)
        if "explained_variance" in metrics:
            found["explained_variance"] = 1 - _squares(error - error.mean()) / spread
        if "mae" in metrics:
            found["mae"] = np.abs(error, out=error).mean()
        if "medae" in metrics:
            options = {} if w is None else {"weights": w, "method": "inverted_cdf"}
            size = np.abs(error, out=error)
            found["medae"] = np.quantile(size, 0.5, overwrite_input=True, **options)
        return [found[metric] for metric in metrics]

    return run


def expression(metric: str, y: pl.Expr, p: pl.Expr) -> pl.Expr:
    error = y - p
    mse = (error**2).mean()
    return {
        "mse": mse,
        "rmse": mse.sqrt(),
        "mae": error.abs().mean(),
        "medae": error.abs().median(),
        "msle": ((((1 + y) / (1 + p)).log()) ** 2).mean(),
        "poisson": 2 * (y * (y / p).log() - error).mean(),
        "r2": 1 - mse / y.var(ddof=0),
        "explained_variance": 1 - error.var(ddof=0) / y.var(ddof=0),
    }[metric]


def with_polars(metrics: Sequence[str], y: Any, p: Any, w: Any) -> Run | None:
    """One streaming query over a frame that is built beforehand. It has no weighted median."""
    if w is not None:
        return None
    y, p = (values.reshape(len(values), -1) for values in (y, p))
    outputs = range(y.shape[1])
    columns = {
        f"{n}{k}": np.ascontiguousarray(v[:, k]) for n, v in (("y", y), ("p", p)) for k in outputs
    }
    expressions = [
        pl.mean_horizontal(expression(m, pl.col(f"y{k}"), pl.col(f"p{k}")) for k in outputs).alias(
            m
        )
        for m in metrics
    ]
    query = pl.LazyFrame(columns).select(expressions)
    return lambda: list(query.collect(engine="streaming").row(0))


@numba.njit(nogil=True)
def _xor(first: Any, second: Any, third: Any) -> Any:
    total = np.uint64(0)
    if len(third):
        for i in range(len(first)):
            total ^= first[i] ^ second[i] ^ third[i]
    else:
        for i in range(len(first)):
            total ^= first[i] ^ second[i]
    return total


def read_floor(y: Any, p: Any, w: Any) -> Run:
    """The same threads merely read the inputs, each an equal share."""
    shares = fm.get_num_threads()
    words = (np.empty(0) if v is None else v.ravel(order="K") for v in (y, p, w))
    parts = list(zip(*(np.array_split(v.view(np.uint64), shares) for v in words), strict=True))

    def run() -> None:
        left = iter(parts)

        def work(_: int) -> bool:
            part = next(left, None)
            if part:
                _xor(*part)
            return bool(part)

        threads.share(work, shares, lambda: None)

    return run
