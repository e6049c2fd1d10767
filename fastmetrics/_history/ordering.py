"""Copying the rows of a history into order, on threads: by series, and then by time in each.

The sort that brings the rows of groups together does the first. It moves 8-byte words and computes
nothing, so the times travel as the bits of a prediction, and their local times as those of weights.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, groups
from fastmetrics._cpu.codes import Codes, Words
from fastmetrics._engine.batch import Batch, Position
from fastmetrics._engine.diagnosis import non_finite_error
from fastmetrics._groups.times import Times
from fastmetrics._history.steps import as_numbers
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import Chunk, Operand, Piece

_LONG_SLICE = 2**17  # rows, from which interleaved series are worth sorting for threads to share
_SORTED_ROWS = 2**16  # that one task sorts by time, which stay in cache
_MOST_BINS = 128  # of time, in all series together; they let threads share the sort of a long one
_SAMPLES_PER_BIN = 32


class Slice(NamedTuple):
    """Some rows of a history, with their series encoded and their times converted."""

    batch: Batch
    codes: Codes
    series: Words  # the number of each code's series in the whole history, ascending
    times: Times | None
    where: Callable[[int], str]


def by_series(rows: Slice) -> Slice:
    """Return a slice with each series in one run, unless it is short. A series keeps its order."""
    batch, codes, series, times, where = rows
    chunk = batch.chunk
    if chunk.rows < _LONG_SLICE or (codes.edges is not None and len(codes.values) == codes.size):
        return rows
    if codes.edges is not None:
        codes = Codes(codes.per_row(), codes.size)
    time_columns = [_operand([column], chunk.span.start) for column in _time_columns(times)]
    values, times, edges = _sort(chunk.truth, time_columns, chunk.span, codes, times)

    def origin(row: int) -> int:
        return int(codes.per_row().argsort(kind="stable")[row])

    def describe(at: Position) -> str:
        return batch.locate(at.argument, origin(at.row), at.output)

    copy = replace(_batch_of(chunk.truth, values), describe=describe)
    return Slice(copy, Codes.one_run_each(edges), series, times, lambda row: where(origin(row)))


def by_series_and_time(slices: Iterable[Slice], where: Callable[[int], str]) -> Slice:
    """Hold all the rows, and return them as one slice in order of series and time."""
    parts: list[_Part] = []
    count = 0  # of series
    for rows in slices:
        assert rows.times
        ids, cuts = rows.codes.per_row(), threads.slices_for_threads(rows.batch.chunk.rows)
        parts += threads.run_in_order(partial(_copy_part, rows, ids, cut) for cut in cuts)
        like = rows.batch.chunk.truth._replace(pieces=[])
        count = max(count, int(rows.series[-1]) + 1)
        times: Times | None = rows.times
    del rows, ids
    codes, bins = _bin_by_time(parts, count)
    instants = [part.time_columns[0] for part in parts]
    truth = _operand([part.values for part in parts])
    time_columns = list(map(_operand, zip(*(part.time_columns for part in parts), strict=True)))
    values, times, edges = _sort(truth, time_columns, range(len(codes.values)), codes, times)
    del parts, truth, time_columns
    assert times
    threads.run_ranges(partial(_sort_runs, values, times, edges), edges, _SORTED_ROWS)

    def original_place(row: int) -> str:
        return where(int(np.lexsort((np.concatenate(instants), codes.values))[row]))

    series = np.flatnonzero(np.diff(edges[::bins])).astype(np.uint32)
    runs = Codes.one_run_each(np.append(edges[::bins][series], edges[-1]))
    return Slice(_batch_of(like, values), runs, series, times, original_place)


class _Part(NamedTuple):
    """A copy of some consecutive rows."""

    values: Floats
    series: Words
    time_columns: list[NDArray[Any]]


def _copy_part(rows: Slice, ids: Words, cut: slice) -> _Part:
    """Copy some rows of a slice, whose codes are `ids`. Raises ValueError for infinity."""
    chunk = rows.batch.chunk
    values = blocks.read_span(chunk.truth, chunk.span[cut])
    if np.isinf(values).any():
        raise non_finite_error(rows.batch)
    return _Part(
        values, rows.series[ids[cut]], [each[cut].copy() for each in _time_columns(rows.times)]
    )


def _bin_by_time(parts: list[_Part], series: int) -> tuple[Codes, int]:
    """Give each row an id, by its series and then its bin of time. Also count a series' bins."""
    starts = np.cumsum([0, *(len(part.series) for part in parts)])
    ids, rows = np.empty(starts[-1], np.uint32), int(starts[-1])
    bins = max(min(rows // _SORTED_ROWS, _MOST_BINS) // series, 1)
    step = max(rows // (bins * _SAMPLES_PER_BIN), 1)
    sample = np.sort(np.concatenate([as_numbers(part.time_columns[0])[::step] for part in parts]))
    bounds = sample[len(sample) * np.arange(1, bins) // bins]

    def number(task: int) -> None:
        part, into = parts[task], ids[starts[task] : starts[task + 1]]
        np.multiply(part.series, bins, out=into)
        if bins > 1:
            into += bounds.searchsorted(as_numbers(part.time_columns[0])).astype(np.uint32)

    threads.run_tasks(number, len(parts))
    return Codes(ids, series * bins), bins


def _sort_runs(values: Floats, times: Times, edges: Integers, first: int, end: int) -> None:
    """Sort each run from `first` to `end` by time, in place. Equal times come in any order."""
    cut, lengths = slice(edges[first], edges[end]), np.diff(edges[first : end + 1])
    runs = np.arange(len(lengths), dtype=np.min_scalar_type(len(lengths))).repeat(lengths)
    order = as_numbers(times.values)[cut].argsort()
    order = order[runs[order].argsort(kind="stable")]  # a radix sort, for such small integers
    for column in (*values.T, *_time_columns(times)):
        column[cut] = column[cut][order]


def _time_columns(times: Times | None) -> list[NDArray[Any]]:
    """Return the distinct arrays of some times: their instants, and then any local times."""
    if not times:
        return []
    return [times.values] if times.local is times.values else [times.values, times.local]


def _operand(arrays: Iterable[NDArray[Any]], start: int = 0) -> Operand:
    """View arrays of 8-byte words as the consecutive rows of one operand, from `start` on."""
    pieces = []
    for array in arrays:
        pieces.append(Piece(array.view(np.float64), row=start))
        start += len(array)
    return Operand("copy", (start, *array.shape[1:]), pieces)


def _sort(
    truth: Operand, time_columns: list[Operand], span: range, codes: Codes, like: Times | None
) -> tuple[Floats, Times | None, Integers]:
    """Sort rows by their codes. Return their values, their times, and the edges of their runs."""
    instants, local = time_columns[:1] or [truth], time_columns[1] if time_columns[1:] else None
    chunk = Chunk(truth, tuple(instants), local, span, range(truth.outputs), True)
    copy, edges, _ = groups.in_runs(chunk, codes)
    values, *words = (operand.pieces[0].values for operand in copy.operands)
    if not like:
        return values, None, edges
    columns = [words[k][:, 0].view(column.dtype) for k, column in enumerate(_time_columns(like))]
    return values, Times(columns[0], like.kind, columns[-1]), edges


def _batch_of(like: Operand, values: Floats) -> Batch:
    """Make a batch of sorted values, which messages name as they would the operand `like`."""
    shaped = values if len(like.shape) > 1 else values[:, 0]
    truth = Operand(like.name, shaped.shape, [Piece(shaped)])
    return Batch(Chunk(truth, (truth,), None, range(len(values)), range(truth.outputs), True))
