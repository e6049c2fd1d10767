"""Very many groups, from a frame to a frame, beside Polars and utilsforecast."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from utilsforecast import evaluation, losses

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.peers import expression
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate

_MODELS, _STEPS = [f"model_{k}" for k in range(5)], 28


def _texts(prefix: str, numbers: Any) -> pl.Series:
    return pl.Series([f"{prefix}_{k:06}" for k in range(numbers.max() + 1)]).gather(numbers)


def _beside_polars(contest: Contest, work: str, keys: dict[str, pl.Series], target: float) -> None:
    y, p = generate(rows := len(next(iter(keys.values()))))
    frame, by = pl.DataFrame({"y": y, "p": p} | keys), list(keys)
    scores = (expression(m, pl.col("y"), pl.col("p")).alias(m) for m in THE_FOUR)
    theirs = partial(frame.lazy().group_by(by).agg(scores).sort(by).collect, engine="streaming")

    def ours() -> Any:
        return fm.evaluate_table(frame, "y", "p", THE_FOUR, by=by).to_pandas()

    got, expected = ours(), theirs()
    for key in by:
        assert got[key].tolist() == expected[key].to_list()
    for metric in THE_FOUR:
        np.testing.assert_allclose(got[metric], expected[metric], rtol=1e-7, atol=1e-9)
    contest.as_fast(f"the four of {rows:,} rows by {work}", ours, "Polars", theirs, target)


def _beside_utilsforecast(contest: Contest, series: int) -> None:
    """Both take a pandas frame, on which utilsforecast is faster than on one of Polars."""
    ids, steps = np.divmod(np.arange(series * _STEPS), _STEPS)
    values = np.random.default_rng(0).lognormal(size=(1 + len(_MODELS), len(ids)))
    numbers = dict(zip(["y", *_MODELS], values, strict=True))
    frame = pl.DataFrame({"unique_id": _texts("item", ids), "ds": steps} | numbers).to_pandas()
    theirs = partial(evaluation.evaluate, frame, [losses.mae, losses.rmse])

    def ours() -> Any:
        return fm.compare_table(
            frame, "y", _MODELS, ["mae", "rmse"], by="unique_id", confidence=None
        ).to_pandas()

    scores = ours().query("baseline.isna()")
    got = scores.pivot(index=["unique_id", "metric"], columns="model", values="value")
    expected = theirs().set_index(["unique_id", "metric"]).sort_index()
    assert got.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(got[_MODELS], expected[_MODELS], rtol=1e-9)
    work = f"MAE and RMSE of {len(_MODELS)} models by {series:,} text series"
    contest.as_fast(work, ours, "utilsforecast", theirs, 1.5)


def report(contest: Contest, rows: int) -> None:
    _beside_utilsforecast(contest, 30_490 * rows // 20_000_000)
    shuffled = np.random.default_rng(0).permutation(rows // 4)
    texts, pairs = rows // 40, rows * 3 // 200
    _beside_polars(contest, f"{texts:,} text keys", {"key": _texts("key", shuffled % texts)}, 1)
    items, shops = np.divmod(shuffled % pairs, 30)
    keys = {"shop": _texts("shop", shops), "item": _texts("item", items)}
    _beside_polars(contest, f"two keys with {pairs:,} pairs", keys, 2)
