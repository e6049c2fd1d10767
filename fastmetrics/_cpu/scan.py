"""Reading rows without scoring them: to find a bad value, to count missing ones, or to sample."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._cpu.gaps import has_gap
from fastmetrics._cpu.program import aligned_empty
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import GOLDEN, Flags, Floats, Integers, random_bits
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX
from fastmetrics._statistics.sums import Rule
from fastmetrics._views.chunk import Chunk, Operand

_SCAN_VALUES = 2**17
_COUNTED_ROWS = 256
_COMPLETE, _INCOMPLETE = 1, 2


def complete(values: list[Floats]) -> NDArray[np.bool_]:
    """Return a mask of the entries at which none of the given arrays is NaN."""
    missing = np.isnan(values[0])
    for array in values[1:]:
        missing |= np.isnan(array)
    return ~missing


def suspects(
    chunk: Chunk, rules: tuple[Rule, ...] = (), if_scored: bool = False
) -> Iterator[tuple[int, list[Floats]]]:
    """Yield float64 copies of a chunk's rows to search for a bad value, each with its first row.

    A back end may use `rules` and `if_scored` to skip good rows. This one yields every row, since
    on the CPU they are as cheap to hand over as to test.
    """
    step = max(1, _SCAN_VALUES // len(chunk.outputs))
    for start in range(0, chunk.rows, step):
        run = min(step, chunk.rows - start)
        yield start, blocks.read_chunk(chunk, np.array([start], dtype=np.int64), run)


@kernel(types.void(TABLES, types.UniTuple(types.int64, 4), types.Array(types.uint8), MATRIX))
def _classify_rows(
    tables: Tables, settings: tuple[int, ...], kinds: Flags, scratch: Floats
) -> None:
    """Flag each row in `kinds` with whether any output is complete, and whether any has a NaN.

    A block's remaining outputs are not read once each of its rows has both flags.
    """
    fetch, first_row, first_output, end_output = settings
    kinds[:] = 0
    for start in range(0, len(kinds), _COUNTED_ROWS):
        block_kinds = kinds[start : start + _COUNTED_ROWS]
        for output in range(first_output, end_output):
            y, p, w = fetch_rows(
                fetch, tables, output, first_row + start, len(block_kinds), scratch
            )
            common = _COMPLETE | _INCOMPLETE
            for i in range(len(block_kinds)):
                block_kinds[i] |= _INCOMPLETE if has_gap(y[i], p[i], w[i]) else _COMPLETE
                common &= block_kinds[i]
            if common == _COMPLETE | _INCOMPLETE:
                break


def count_in_runs(chunk: Chunk, edges: Integers) -> Integers:
    """Count the rows with any complete pair, and with any incomplete pair, in each run of a chunk.

    Run i is the rows from `edges[i]` to `edges[i + 1]`. The result is shaped (2, runs).
    """
    tables, outputs = blocks.describe_chunk(chunk), chunk.outputs
    step = max(_SCAN_VALUES // len(outputs), _COUNTED_ROWS)
    starts = range(0, chunk.rows, step)
    before = np.zeros((2, len(edges)), np.int64)  # rows before each edge, from its task's start
    totals = np.zeros((2, len(starts) + 1), np.int64)

    def count(task: int) -> None:
        start, span = starts[task], chunk.span[starts[task] :][:step]
        kinds, running = np.empty(len(span), np.uint8), np.zeros(len(span) + 1, np.int64)
        settings = blocks.fetch.address, span.start, outputs.start, outputs.stop
        _classify_rows.run(tables, settings, kinds, aligned_empty(3, BLOCK_ROWS))
        inside = slice(*edges.searchsorted([start, start + step]))
        for line, kind in enumerate((_COMPLETE, _INCOMPLETE)):
            np.cumsum(kinds & kind != 0, out=running[1:])
            before[line, inside] = running[edges[inside] - start]
            totals[line, task + 1] = running[-1]

    threads.run_tasks(count, len(starts))
    before += totals.cumsum(axis=1)[:, edges // step]
    return np.diff(before)


def count_rows(chunk: Chunk) -> tuple[int, int]:
    """Return how many of a chunk's rows have any complete pair, and how many any incomplete one."""
    scored, dropped = count_in_runs(chunk, np.array([0, chunk.rows], np.int64))[:, 0].tolist()
    return scored, dropped


def read_whole(operand: Operand) -> Floats:
    """Copy a small operand as float64, shaped (rows, outputs), with NaN for missing values."""
    return blocks.read_span(operand, range(operand.shape[0]))


@lru_cache(maxsize=1)
def stratified_rows(rows: int, size: int) -> Integers:
    """Return `size` ascending row numbers, one from each of so many equal stretches of `rows`.

    The place within a stretch is pseudo-random, so that no period in the data can match it.
    """
    stretches = np.arange(size, dtype=np.int64)
    draws = random_bits(stretches, GOLDEN, np.uint64(32))  # `np.random` takes 14 ms to load
    places: Floats = (stretches + draws / 2**32) * (rows / size)
    return np.minimum(places.astype(np.int64), rows - 1)


def sample(chunk: Chunk, size: int) -> list[Floats]:
    """Copy `size` rows, spread evenly over a chunk, of its truth, prediction and any weight.

    Each array is float64, shaped (rows, outputs).
    """
    return blocks.read_chunk(chunk, stratified_rows(chunk.rows, size), 1)
