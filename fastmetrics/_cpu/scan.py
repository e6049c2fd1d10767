"""Looking at rows, and not scoring them: to find a bad one, to count the gaps, or to sample."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._cpu.gaps import has_gap
from fastmetrics._cpu.program import new_scratch
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._statistics.statistic import MATRIX
from fastmetrics._statistics.sums import Rule
from fastmetrics._views.chunk import Chunk, Operand

_SCAN_VALUES = 2**17
_COUNTED_ROWS = 256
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


@kernel(types.void(TABLES, types.UniTuple(types.int64, 4), types.Array(types.uint8), MATRIX))
def _kinds_of_pair(tables: Tables, job: tuple[int, ...], kinds: Any, scratch: Floats) -> None:
    """A block's other outputs are not read once each of its rows has shown both kinds."""
    fetch, first_row, first_output, end_output = job
    kinds[:] = 0
    for start in range(0, len(kinds), _COUNTED_ROWS):
        own = kinds[start : start + _COUNTED_ROWS]
        for output in range(first_output, end_output):
            y, p, w = fetch_rows(fetch, tables, output, first_row + start, len(own), scratch)
            shared = _COMPLETE | _INCOMPLETE
            for i in range(len(own)):
                own[i] |= _INCOMPLETE if has_gap(y[i], p[i], w[i]) else _COMPLETE
                shared &= own[i]
            if shared == _COMPLETE | _INCOMPLETE:
                break


def count_in_runs(chunk: Chunk, edges: Integers) -> Integers:
    """`count_rows` for the rows between each two edges, shaped (2, runs)."""
    tables, outputs = blocks.describe_chunk(chunk), chunk.outputs
    step = max(_SCAN_VALUES // len(outputs), _COUNTED_ROWS)
    starts = range(0, chunk.rows, step)
    before = np.zeros((2, len(edges)), np.int64)  # each edge, counting from its task's start
    totals = np.zeros((2, len(starts) + 1), np.int64)

    def count(task: int) -> None:
        start, span = starts[task], chunk.span[starts[task] :][:step]
        kinds, running = np.empty(len(span), np.uint8), np.zeros(len(span) + 1, np.int64)
        job = blocks.fetch.address, span.start, outputs.start, outputs.stop
        _kinds_of_pair.run(tables, job, kinds, new_scratch())
        own = slice(*edges.searchsorted([start, start + step]))
        for line, kind in enumerate((_COMPLETE, _INCOMPLETE)):
            np.cumsum(kinds & kind != 0, out=running[1:])
            before[line, own], totals[line, task + 1] = running[edges[own] - start], running[-1]

    threads.each(count, len(starts))
    before += totals.cumsum(axis=1)[:, edges // step]
    return np.diff(before)


def count_rows(chunk: Chunk) -> tuple[int, int]:
    scored, dropped = count_in_runs(chunk, np.array([0, chunk.rows], np.int64))[:, 0].tolist()
    return scored, dropped


def read_whole(operand: Operand) -> Floats:
    return blocks.read_span(operand, range(operand.shape[0]))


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
