"""Scores by deciles of the prediction, beside Polars' binning and group-by."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.peers import expression
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate


def _deciles_in_polars() -> list[tuple[str, pl.Expr, float]]:
    """Return each of Polars' ways to find deciles, with how many times as fast we must be."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        ways = [("qcut", pl.col("p").qcut(10, labels=list("0123456789")), 5.0)]
    if hasattr(pl.Expr, "bin_quantiles"):  # the quicker successor of qcut
        deciles = pl.col("p").bin_quantiles(10, labels=False, right_closed=True)
        ways.append(("bin_quantiles", deciles, 2.0))
    return ways


def report(contest: Contest, rows: int) -> None:
    y, p = generate(rows - rows % 10)  # so that all definitions of a decile cut in the same places
    frame = pl.DataFrame({"y": y, "p": p})
    scores = [expression(m, pl.col("y"), pl.col("p")).alias(m) for m in THE_FOUR]

    def ours() -> Any:
        return fm.evaluate_table(frame, "y", "p", THE_FOUR, by=fm.bins("p", 10))

    for name, deciles, target in _deciles_in_polars():
        query = frame.lazy().with_columns(decile=deciles).group_by("decile").agg(pl.len(), *scores)
        theirs = partial(query.sort("decile").collect, engine="streaming")
        got, expected = ours(), theirs()
        np.testing.assert_array_equal(got.n, expected["len"])
        for metric in THE_FOUR:
            np.testing.assert_allclose(got[metric], expected[metric], rtol=1e-7, atol=1e-9)
        work = f"the four of {len(y):,} rows by deciles of the prediction"
        contest.as_fast(work, ours, f"Polars' {name}", theirs, target)
