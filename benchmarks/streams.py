"""Chunks beside whole arrays, groups beside Polars, and a stream that does not fit."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import fastmetrics as fm
from benchmarks.peers import expression
from benchmarks.timing import at_least, at_most, best_times, heading, milliseconds, row, traced
from fastmetrics._api import THE_SIX
from fastmetrics._cli.demo import generate

THE_FOUR = ("rmse", "mae", "r2", "explained_variance")


def _chunks(y: Any, p: Any, size: int, target: float, rounds: int, turn: float) -> None:
    def chunked() -> Any:
        scores = fm.Accumulator(THE_FOUR)
        for start in range(0, len(y), size):
            scores.update(y[start : start + size], p[start : start + size])
        return scores.result()

    runs = {"chunked": chunked, "whole": partial(fm.evaluate, y, p, THE_FOUR)}
    np.testing.assert_allclose(*([*run().values()] for run in runs.values()), rtol=1e-12)
    ours, whole = best_times(runs, runs, rounds, turn).values()
    ratio = at_most(ours / whole, target, "x the time")
    row(
        f"the four in chunks of {size:,}",
        milliseconds(ours),
        f"whole: {milliseconds(whole)}",
        ratio,
    )


def _groups(y: Any, p: Any, count: int, target: float, rounds: int, turn: float) -> None:
    by = np.random.default_rng(2).permutation(len(y)) % count
    grouped = pl.LazyFrame({"y": y, "p": p, "by": by}).group_by("by")
    for name, metrics in (("the four", THE_FOUR), ("the six", THE_SIX)):
        query = grouped.agg(expression(m, pl.col("y"), pl.col("p")).alias(m) for m in metrics)
        runs = {"ours": partial(fm.evaluate, y, p, metrics, by=by)}
        runs |= {e: partial(query.collect, engine=e) for e in ("streaming", "in-memory")}
        report, frame = runs["ours"](), runs["streaming"]().sort("by")
        for metric in metrics:
            np.testing.assert_allclose(frame[metric], report[metric], rtol=1e-7, atol=1e-9)
        ours, *engines = best_times(runs, (), min(rounds, 2), turn).values()
        peer, ratio = min(engines), at_least(min(engines) / ours, target, "x as fast")
        row(
            f"{name} by {count:,} groups",
            milliseconds(ours),
            f"Polars: {milliseconds(peer)}",
            ratio,
        )


def _long_stream(size: int, chunks: int) -> None:
    reads, zeros = [], np.zeros(size)

    def read() -> Iterator[tuple[Any, Any]]:
        reads.append(None)
        for seed in range(chunks):
            yield np.random.default_rng(seed).standard_exponential(size), zeros

    start = time.perf_counter()
    median, peak = traced(lambda: fm.evaluate_chunks(read, "medae")["medae"])
    seconds, passes = time.perf_counter() - start, len(reads)
    below, above = np.sum([((y < median).sum(), (y > median).sum()) for y, _ in read()], axis=0)
    if not below == above == size * chunks // 2:
        raise AssertionError(f"{median} is not the median: {below} below, {above} above")
    name = f"exact MedAE of {size * chunks:,} rows"
    row(name, milliseconds(seconds), f"reads: {passes}", at_most(peak, 256, " MiB"))


def report(rows: int, rounds: int, turn: float) -> None:
    heading("Streams and groups", "work (ms)", "fastmetrics", "beside", "measured")
    y, p = generate(rows)
    for parts, target in ((20, 1.5), (2000, 6)):
        _chunks(y, p, rows // parts, target, rounds, turn)
    for count, target in ((min(1000, rows // 40), 3), (rows // 20, 1.5)):
        _groups(y, p, count, target, rounds, turn)
    _long_stream(rows // 20, 1000)
