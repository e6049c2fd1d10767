"""Copying rows out to look at them with NumPy: all, to find a bad one, or a sample."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics._backends.chunk import Chunk, Operand
from fastmetrics._backends.cpu import blocks
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._statistics.sums import Rule

_SCAN_VALUES = 2**17


def complete(values: list[Floats]) -> Any:
    """Which pairs have nothing missing."""
    missing = np.isnan(values[0])
    for each in values[1:]:
        missing |= np.isnan(each)
    return ~missing


def suspects(
    chunk: Chunk, rules: tuple[Rule, ...] = (), if_scored: bool = False
) -> Iterator[tuple[int, list[Floats]]]:
    """Every row: here they are as cheap to hand over as to test."""
    step = max(1, _SCAN_VALUES // len(chunk.outputs))
    for start in range(0, chunk.rows, step):
        run = min(step, chunk.rows - start)
        yield start, blocks.read_chunk(chunk, np.array([start], dtype=np.int64), run)


def count_rows(chunk: Chunk) -> tuple[int, int]:
    scored = dropped = 0
    for _, values in suspects(chunk):
        pairs = complete(values)
        scored += int(pairs.any(axis=1).sum())
        dropped += int((~pairs).any(axis=1).sum())
    return scored, dropped


def read_whole(operand: Operand) -> Floats:
    return blocks.read(operand, range(operand.outputs), np.zeros(1, np.int64), operand.shape[0])


@lru_cache(maxsize=1)
def stratified(rows: int, size: int) -> Integers:
    """A row from each of `size` equal stretches, at random so that no period can match."""
    stretches = np.arange(size, dtype=np.int64)
    draws = random_bits(stretches, GOLDEN, np.uint64(32))  # `np.random` takes 14 ms to load
    places: Floats = (stretches + draws / 2**32) * (rows / size)
    return np.minimum(places.astype(np.int64), rows - 1)


def sample(chunk: Chunk, size: int) -> list[Floats]:
    """So many rows of each operand, shaped (rows, outputs)."""
    return blocks.read_chunk(chunk, stratified(chunk.rows, size), 1)
