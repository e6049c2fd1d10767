"""What intervals cost: `compare` beside `evaluate`, and beside `compare` without them."""

from functools import partial
from typing import Any

import numpy as np

import fastmetrics as fm
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate


def _two_models(rows: int) -> tuple[Any, dict[str, Any]]:
    y, old = generate(rows)
    return y, {"old": old, "new": y * np.random.default_rng(1).lognormal(sigma=0.19, size=rows)}


def _compared(y: Any, models: dict[str, Any], metrics: Any, **options: Any) -> Any:
    return fm.compare(y, models, metrics, **options).to_pandas()


def _evaluated(y: Any, models: dict[str, Any], metrics: Any) -> list[float]:
    return [score for p in models.values() for score in fm.evaluate(y, p, metrics).values()]


def _beside_evaluate(contest: Contest, rows: int) -> None:
    y, models = _two_models(rows)
    for name, metrics, cluster, target in (
        ("RMSE", "rmse", None, 1.5),
        ("the six", None, None, 2),
        ("the six in clusters", None, np.arange(rows) // 100, 3),
    ):
        ours = partial(_compared, y, models, metrics, cluster=cluster)
        plain = partial(_evaluated, y, models, metrics)
        np.testing.assert_allclose(ours()["value"][: len(plain())], plain(), rtol=1e-12)
        contest.at_most(f"{name}, two models with intervals", ours, "`evaluate`", plain, target)


def _in_groups(contest: Contest, rows: int) -> None:
    y, models = _two_models(rows)
    groups = min(200, rows // 100)
    by = np.random.default_rng(2).integers(groups, size=rows)
    for name, metrics in (("RMSE", "rmse"), ("the six", None)):
        ours = partial(_compared, y, models, metrics, by=by)
        plain = partial(ours, confidence=None)
        np.testing.assert_allclose(ours()["value"], plain()["value"], rtol=1e-9, atol=1e-12)
        work = f"{name}, two models with intervals in {groups} groups of {rows:,} rows in all"
        contest.at_most(work, ours, "no intervals", plain, 10)


def report(contest: Contest, rows: int) -> None:
    _beside_evaluate(contest, rows)
    _in_groups(contest, rows // 20)
