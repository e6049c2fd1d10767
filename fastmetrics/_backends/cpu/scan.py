"""Looking at rows, and not scoring them: to find a bad one, to count the gaps, or to sample."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk, Operand
from fastmetrics._backends.cpu import blocks
from fastmetrics._backends.cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._backends.cpu.program import has_gap, new_scratch
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._statistics.statistic import MATRIX
from fastmetrics._statistics.sums import Rule

_SCAN_VALUES = 2**17
_COUNTED_ROWS, _COUNTED_VALUES = 256, 2**20  # in a block, and in a task
_COMPLETE, _INCOMPLETE = 1, 2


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


@kernel(types.UniTuple(types.int64, 2)(TABLES, types.UniTuple(types.int64, 5), MATRIX))
def _count_rows(tables: Tables, job: tuple[int, ...], scratch: Floats) -> tuple[int, int]:
    """A block's other outputs are not read once each of its rows has shown both kinds of pair."""
    fetch, first_row, end_row, first_output, end_output = job
    kinds, scored, dropped = stack_array(_COUNTED_ROWS, np.uint8), 0, 0
    for row in range(first_row, end_row, _COUNTED_ROWS):
        size = min(_COUNTED_ROWS, end_row - row)
        kinds[:size] = 0
        for output in range(first_output, end_output):
            y, p, w = fetch_rows(fetch, tables, output, row, size, scratch)
            shared = _COMPLETE | _INCOMPLETE
            for i in range(size):
                kinds[i] |= _INCOMPLETE if has_gap(y[i], p[i], w[i]) else _COMPLETE
                shared &= kinds[i]
            if shared == _COMPLETE | _INCOMPLETE:
                break
        for i in range(size):
            scored += kinds[i] & _COMPLETE != 0
            dropped += kinds[i] & _INCOMPLETE != 0
    return scored, dropped


def count_rows(chunk: Chunk) -> tuple[int, int]:
    tables, outputs = blocks.describe_chunk(chunk), chunk.outputs
    step = max(_COUNTED_VALUES // len(outputs), _COUNTED_ROWS)

    def count(rows: range) -> tuple[int, int]:
        job = blocks.fetch.address, rows.start, rows.stop, outputs.start, outputs.stop
        counts: tuple[int, int] = _count_rows.run(tables, job, new_scratch())
        return counts

    tasks = [partial(count, chunk.span[at : at + step]) for at in range(0, chunk.rows, step)]
    scored, dropped = map(sum, zip(*threads.in_order(tasks), strict=True))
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
