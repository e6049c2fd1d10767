"""From one chunk of a stream to states: its statistics by group, and its values for quantiles.

Rows that must be sorted or kept are taken a *slab* at a time, to bound the copy. With many groups
a slab grows, so that each group's run repays its cell.
"""

from collections.abc import Iterator

import numpy as np

from fastmetrics._backends import cpu
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import groups, scatter
from fastmetrics._jit import guard
from fastmetrics._quantiles.keeping import keep_runs
from fastmetrics._quantiles.kept import Kept
from fastmetrics._quantiles.sketch import rounded
from fastmetrics._sources.rows import Rows
from fastmetrics._sources.state import Plan, State
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import Term
from fastmetrics._statistics.sums import row_count

_SLAB_VALUES = 2**20
_ROWS_PER_GROUP = 32
_MOST_SLAB_ROWS = 2**26


def states_of(plan: Plan, rows: Rows) -> Iterator[State]:
    """The state of each slab. Raises ValueError at the first row that cannot be scored."""
    chunk, keys = rows.chunk, rows.keys
    copies = (keys or plan.terms) and not chunk.truth.on_gpu
    least = max(_SLAB_VALUES // max(len(chunk.outputs), 1), 1) if copies else chunk.rows
    start, n_groups = 0, 0
    if keys and chunk.rows > 2 * least:
        n_groups = int(keys.factorise(chunk.span[:least])[0].occurring().sum())
    while start < chunk.rows:
        size = max(least, min(_ROWS_PER_GROUP * n_groups, _MOST_SLAB_ROWS))
        slab = rows.slab(start, start + size)
        if chunk.truth.on_gpu:
            state = guard.module("_sources.gpu").state_of(plan, slab)
        else:
            state = _grouped(plan, slab) if keys else _ungrouped(plan, slab)
        slab.check_weights(plan, state)
        slab.check_domains(plan, state.cells)
        start, n_groups = start + size, len(state.labels)
        yield state


def _kept(plan: Plan, chunk: Chunk, edges: Integers | None = None) -> dict[Term, Kept]:
    kept = {}
    for term in plan.terms:
        runs = keep_runs(term, chunk, edges)
        if plan.bits:
            runs = runs._replace(values=rounded(runs.values, plan.bits))
        kept[term] = Kept().plus([runs])
    return kept


def _ungrouped(plan: Plan, slab: Rows) -> State:
    with slab.naming_bad_values():
        state = slab.state(cpu.reduce(plan, slab.chunk))
    return state._replace(kept=_kept(plan, slab.chunk), unit=slab.chunk.unit)


def _grouped(plan: Plan, slab: Rows) -> State:
    """A few groups are scattered. Rows are sorted where groups are many, or values are kept."""
    assert slab.keys
    chunk, grouped, kept = slab.chunk, None, {}
    factors, types = slab.keys.factorise(chunk.span)
    with slab.naming_bad_values():
        if not plan.terms and scatter.suit(chunk, factors.size):
            cells, sizes = scatter.reduce(
                plan, plan.identity(1), chunk, factors.codes, factors.size
            )
            present = np.flatnonzero(sizes)
            cells, sizes = cells[present], sizes[present]
        else:
            grouped, present = groups.sort(chunk, factors.codes, factors.size)
            cells, sizes = groups.reduce(plan, grouped, chunk.omit_missing), np.diff(grouped.edges)
            kept = _kept(plan, grouped.chunk, grouped.edges) if plan.terms else {}

    rows, labels = (
        _count_rows(sizes, plan.value_of(row_count, cells), grouped),
        factors.labels(present),
    )
    state = State(plan, cells, rows, kept, chunk.unit, slab.keys.names, types, labels)
    # Labels that differed may have become one, as NaN and None do.
    may_repeat = any(key.dtype == object for key in factors.keys)
    return state.relabelled(labels) if may_repeat and len(set(labels)) < len(labels) else state


def _count_rows(sizes: Integers, pairs: Floats, grouped: groups.Grouped | None) -> Integers:
    """Each group's rows, given its pairs that were scored, shaped (groups, outputs)."""
    scored = pairs.min(axis=1).astype(np.int64)
    dropped = sizes - scored
    if grouped and pairs.shape[1] > 1 and dropped.any():
        missing = np.isnan(grouped.y) | np.isnan(grouped.p)
        if len(grouped.w):
            missing |= np.isnan(grouped.w)
        scored, dropped = (
            np.add.reduceat(flags, grouped.edges[:-1], dtype=np.int64)
            for flags in (~missing.all(axis=0), missing.any(axis=0))
        )
    return np.stack([scored, dropped, sizes], axis=1)
