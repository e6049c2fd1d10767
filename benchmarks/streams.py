"""Chunks beside whole arrays, and a stream that does not fit."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.timing import Contest, at_most, heading, milliseconds, row, traced
from fastmetrics._cli.demo import generate


def _chunks(y: Any, p: Any, size: int, target: float, rounds: int, turn: float) -> None:
    def chunked() -> Any:
        scores = fm.Accumulator(THE_FOUR)
        for start in range(0, len(y), size):
            scores.update(y[start : start + size], p[start : start + size])
        return scores.result()

    whole = partial(fm.evaluate, y, p, THE_FOUR)
    np.testing.assert_allclose([*chunked().values()], [*whole().values()], rtol=1e-12)
    Contest(rounds, turn).at_most(
        f"the four in chunks of {size:,}", chunked, "whole", whole, target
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
    heading("Streams", "work (ms)", "fastmetrics", "beside", "measured")
    y, p = generate(rows)
    for parts, target in ((20, 1.5), (2000, 6)):
        _chunks(y, p, rows // parts, target, rounds, turn)
    _long_stream(rows // 20, 1000)
