"""From one chunk of a stream to states: its statistics by group, and its values for quantiles.

Kept values, labels that must be copied as codes, and the columns of an uncertain prediction are
taken a *slab* of rows at a time, to bound the copy. With many groups a slab grows, so that each
group's run repays its cell.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from fastmetrics import _cpu as cpu
from fastmetrics._cpu import groups
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.state import Plan, State, add
from fastmetrics._jit import guard
from fastmetrics._quantiles.buffer import QuantileBuffer
from fastmetrics._quantiles.buffering import keep_runs
from fastmetrics._quantiles.sketch import rounded
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import RowFunction
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:  # a stream without groups does not wait for these to load
    from fastmetrics._groups.keys import Factors
    from fastmetrics._groups.labels import LabelType

Reduce: TypeAlias = Callable[[Plan, Batch], State]  # a pass over a slab, with any groups

_SLAB_VALUES = 2**20
_FEWEST_UNCERTAIN = 16  # rows, which fill the lanes of a digest
_CODED_SLABS = 2  # at a time, if only codes are copied
_ROWS_PER_GROUP = 32
_MOST_SLAB_ROWS = 2**26
# Pooling so many groups takes as long as a pass of its own over so many rows, or over none.
_ROWS_PER_MERGE, _MERGES_PER_PASS = 64, 2**14


def states_of(plan: Plan, rows: Batch) -> Iterator[State]:
    """The state of each slab. Raises ValueError in the first that cannot be scored."""
    chunk = rows.chunk
    uncertain = bool(chunk.prediction.members)
    copies = (rows.keys or plan.row_functions or uncertain) and not chunk.truth.on_gpu
    fewest = _FEWEST_UNCERTAIN if uncertain else 1
    least = max(_SLAB_VALUES // max(len(chunk.outputs), 1), fewest) if copies else chunk.rows
    cutter = (
        _Cutter(rows, least, copies=bool(plan.row_functions or uncertain)) if rows.keys else None
    )
    start = 0
    while start < chunk.rows:
        slab, reduce = (
            cutter.take(start) if cutter else (rows.slab(start, start + least), _ungrouped)
        )
        start += slab.chunk.rows
        yield _by_columns(plan, slab, reduce) if uncertain else _checked(plan, slab, reduce)


def updated(plan: Plan, parts: tuple[State, ...], rows: Batch) -> tuple[State, ...]:
    """A state that is held as parts, with these rows too."""
    for state in states_of(plan, rows):
        parts = add(plan, parts, (state,))
    return parts


def _checked(plan: Plan, slab: Batch, reduce: Reduce) -> State:
    state = reduce(plan, slab)
    slab.check_weights(plan, state)
    slab.check_domains(plan, state.value_of)
    return state


def _by_columns(plan: Plan, slab: Batch, reduce: Reduce) -> State:
    with guard.importing():
        from fastmetrics._engine import derived
    passes = derived.Passes(plan, slab)
    states = [_checked(part, own, reduce) for part, own in passes.each]
    cells = passes.joined([state.cells for state in states])
    return states[0]._replace(layout=plan, cells=cells, crossed=passes.crossed)


class _Cutter:
    """Takes slabs of grouped rows, each as long as its labels allow."""

    def __init__(self, rows: Batch, least: int, copies: bool) -> None:
        """`copies` is whether values are copied, and not only codes."""
        assert rows.keys
        self._rows, self._keys = rows, rows.keys
        self._size = least if copies or rows.keys.names[1:] else least * _CODED_SLABS
        self._most = 0 if copies else _MOST_SLAB_ROWS  # to try, where nothing is copied

    def take(self, start: int) -> tuple[Batch, Reduce]:
        rows, keys = self._rows, self._keys
        while min(self._most, rows.chunk.rows - start) > self._size:
            slab = rows.slab(start, start + self._most)
            if integer_range := keys.cheap_integer_range(slab.chunk.span):
                return slab, partial(_grouped, *keys.factorise(slab.chunk.span, integer_range))
            self._most = slab.chunk.rows // 4

        slab = rows.slab(start, start + self._size)
        factors, types = keys.factorise(slab.chunk.span)
        if factors.codes.edges is None:
            self._size = max(self._size, min(_ROWS_PER_GROUP * factors.codes.size, _MOST_SLAB_ROWS))
        if not start and min(self._size, rows.chunk.rows) > slab.chunk.rows:
            slab = rows.slab(0, self._size)
            factors, types = keys.factorise(slab.chunk.span)
        return slab, partial(_grouped, factors, types)


def _kept(
    plan: Plan, chunk: Chunk, edges: Integers | None = None
) -> dict[RowFunction, QuantileBuffer]:
    kept = {}
    for row_function in plan.row_functions:
        runs = keep_runs(row_function, chunk, edges)
        kept[row_function] = QuantileBuffer().plus(
            [runs._replace(values=rounded(runs.values, plan.bits))]
        )
    return kept


def _ungrouped(plan: Plan, slab: Batch) -> State:
    if slab.chunk.truth.on_gpu:
        with guard.importing():
            from fastmetrics._engine import gpu
        return gpu.state_of(plan, slab)
    with slab.naming_bad_values():
        state = slab.state(cpu.reduce(plan, slab.chunk))
    return state._replace(kept=_kept(plan, slab.chunk))


def _grouped(factors: "Factors", types: tuple["LabelType", ...], plan: Plan, slab: Batch) -> State:
    assert slab.keys
    chunk, codes, kept = slab.chunk, factors.codes, {}
    identity = plan.identity(len(chunk.outputs))
    with slab.naming_bad_values():
        if plan.row_functions:
            grouped = groups.in_runs(chunk, codes)
            totals = groups.Totals(plan, identity, codes.size).update(grouped)
            kept = {
                row_function: values.regrouped(grouped.owners, len(chunk.outputs))
                for row_function, values in _kept(plan, grouped.chunk, grouped.edges).items()
            }
        else:
            totals = groups.reduce(plan, identity, chunk, codes)

    labels = factors.labels()
    state = State(plan, *totals.finished(), kept, chunk.unit, slab.keys.names, types, labels)
    state = state._replace(kept_axes=chunk.kept_axes)
    if slab.is_all and codes.size > max(chunk.rows // _ROWS_PER_MERGE, _MERGES_PER_PASS):
        state = state._replace(overall=cpu.reduce(plan, chunk).cells[None])
    # Labels that differed may have become one, as NaN and None do.
    may_repeat = any(key.dtype == object for key in factors.keys)
    return state.relabelled(labels) if may_repeat and len(set(labels)) < len(labels) else state
