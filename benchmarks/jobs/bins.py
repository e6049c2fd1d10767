"""Scores by deciles of the prediction, beside Polars' `qcut` and group-by."""

from typing import Any

import numpy as np
import polars as pl

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.peers import expression
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate


def report(contest: Contest, rows: int) -> None:
    y, p = generate(rows - rows % 10)  # so that both definitions of a decile cut in the same places
    frame = pl.DataFrame({"y": y, "p": p})
    if hasattr(pl.Expr, "bin_quantiles"):  # which has replaced qcut
        decile = pl.col("p").bin_quantiles(10, labels=False, right_closed=True)
    else:
        decile = pl.col("p").qcut(10, labels=list("0123456789"))
    scores = [expression(m, pl.col("y"), pl.col("p")).alias(m) for m in THE_FOUR]

    def ours() -> Any:
        return fm.evaluate_table(frame, "y", "p", THE_FOUR, by=fm.bins("p", 10))

    def theirs() -> Any:
        deciles = frame.lazy().with_columns(decile=decile).group_by("decile")
        return deciles.agg(pl.len(), *scores).sort("decile").collect(engine="streaming")

    got, expected = ours(), theirs()
    np.testing.assert_array_equal(got.n, expected["len"])
    for metric in THE_FOUR:
        np.testing.assert_allclose(got[metric], expected[metric], rtol=1e-7, atol=1e-9)
    work = f"the four of {len(y):,} rows by deciles of the prediction"
    contest.as_fast(work, ours, "Polars", theirs, 5)
