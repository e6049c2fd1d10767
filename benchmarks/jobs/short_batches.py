"""Short batches, whose time would otherwise be all overhead."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.timing import Contest

_SHAPE = 32, 24, 3
_CALLS = 20  # timed together, since one is near the resolution of the clock


def _update(
    contest: Contest, work: str, target: float, y: Any, p: Any, by: Any = None, **options: Any
) -> None:
    update = partial(fm.Accumulator(THE_FOUR, **options).update, y, p, by=by)
    update()
    squares, axis = (y - p) ** 2, options.get("axis")
    expected = (
        np.nanmean(squares, axis) if by is None else np.bincount(by, squares) / np.bincount(by)
    )
    np.testing.assert_allclose(update().result()["mse"], expected, rtol=1e-5)
    work = f"`update` of the four, 2,304 float32 values {work}"
    contest.at_most(work, update, "NumPy's MSE", lambda: np.mean((y - p) ** 2), target, _CALLS)


def report(contest: Contest, rows: int) -> None:
    """The sizes are the point of these jobs, so they do not follow `rows`."""
    random = np.random.default_rng(0)
    y, p = random.normal(size=(2, *_SHAPE)).astype(np.float32)
    _update(contest, f"as {_SHAPE}", 3, y, p)
    for axis in (0, (0, 1), (1, 2), 2):
        _update(contest, f"as {_SHAPE}, `axis={axis}`", 3, y, p, axis=axis)
    y, p = y.ravel(), p.ravel()
    with_gaps = np.where(random.random(len(y)) < 0.03, np.nan, y)
    _update(contest, "with 3% omitted", 3, with_gaps, p, nan_policy="omit")
    _update(contest, "in 4 groups", 10, y, p, random.integers(4, size=len(y)))

    true, predicted = map(pl.Series, random.normal(size=(2, 80)))
    ours = partial(fm.mean_absolute_error, true, predicted)

    def theirs() -> Any:
        return (true - predicted).abs().mean()

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-12)
    contest.at_most("MAE of 80-row Polars Series", ours, "their own", theirs, 1, _CALLS)
