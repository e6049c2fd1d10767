"""From one chunk of a stream to states: its statistics by group, and its values for quantiles.

Values that are kept, and labels that must be copied as codes, are taken a *slab* of rows at a time,
to bound the copy. With many groups a slab grows, so that each group's run repays its cell.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastmetrics._backends import cpu
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import groups
from fastmetrics._backends.cpu.codes import Codes
from fastmetrics._jit import guard
from fastmetrics._quantiles.keeping import keep_runs
from fastmetrics._quantiles.kept import Kept
from fastmetrics._quantiles.sketch import rounded
from fastmetrics._sources.rows import Rows
from fastmetrics._sources.state import Plan, State
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import Term

if TYPE_CHECKING:  # a stream without groups does not wait for these to load
    from fastmetrics._inputs.factors import Factors
    from fastmetrics._inputs.labels import LabelType

_SLAB_VALUES = 2**20
_CODED_SLABS = 2  # at a time, if only codes are copied
_ROWS_PER_GROUP = 32
_MOST_SLAB_ROWS = 2**26
# Pooling so many groups takes as long as a pass of its own over so many rows, or over none.
_ROWS_PER_MERGE, _MERGES_PER_PASS = 64, 2**14


def states_of(plan: Plan, rows: Rows) -> Iterator[State]:
    """The state of each slab. Raises ValueError at the first row that cannot be scored."""
    chunk = rows.chunk
    copies = (rows.keys or plan.terms) and not chunk.truth.on_gpu
    least = max(_SLAB_VALUES // max(len(chunk.outputs), 1), 1) if copies else chunk.rows
    start, size = 0, least if plan.terms else least * _CODED_SLABS
    while start < chunk.rows:
        slab = rows.slab(start, start + size)
        if rows.keys:
            slab, state, size = _of_groups(plan, rows, start, size)
        elif chunk.truth.on_gpu:
            state = guard.module("_sources.gpu").state_of(plan, slab)
        else:
            state = _ungrouped(plan, slab)
        slab.check_weights(plan, state)
        slab.check_domains(plan, state.cells)
        start += slab.chunk.rows
        yield state


def _of_groups(plan: Plan, rows: Rows, start: int, size: int) -> tuple[Rows, State, int]:
    """A slab, its state, and the size for the next. The first may grow once its labels are seen."""
    assert rows.keys
    slab = rows.slab(start, start + size)
    factors, types = rows.keys.factorise(slab.chunk.span)
    wanted = min(max(size, _rows_for(plan, factors.codes)), _MOST_SLAB_ROWS)
    if not start and min(wanted, rows.chunk.rows) > size:
        slab = rows.slab(0, wanted)
        factors, types = rows.keys.factorise(slab.chunk.span)
    return slab, _grouped(plan, slab, factors, types), wanted


def _rows_for(plan: Plan, codes: Codes) -> int:
    """How long a slab should be, going by the codes of one."""
    if not plan.terms and codes.in_place:
        return _MOST_SLAB_ROWS
    if codes.edges is None:
        return _ROWS_PER_GROUP * codes.size
    return 0


def _kept(plan: Plan, chunk: Chunk, edges: Integers | None = None) -> dict[Term, Kept]:
    kept = {}
    for term in plan.terms:
        runs = keep_runs(term, chunk, edges)
        kept[term] = Kept().plus([runs._replace(values=rounded(runs.values, plan.bits))])
    return kept


def _ungrouped(plan: Plan, slab: Rows) -> State:
    with slab.naming_bad_values():
        state = slab.state(cpu.reduce(plan, slab.chunk))
    return state._replace(kept=_kept(plan, slab.chunk), unit=slab.chunk.unit)


def _grouped(plan: Plan, slab: Rows, factors: "Factors", types: tuple["LabelType", ...]) -> State:
    assert slab.keys
    chunk, codes, kept = slab.chunk, factors.codes, {}
    identity = plan.identity(len(chunk.outputs))
    with slab.naming_bad_values():
        if plan.terms:
            grouped = groups.in_runs(chunk, codes)
            totals = groups.Totals(plan, identity, codes.size).absorb(grouped)
            kept = {
                term: values.regrouped(grouped.owners, len(chunk.outputs))
                for term, values in _kept(plan, grouped.chunk, grouped.edges).items()
            }
        else:
            totals = groups.reduce(plan, identity, chunk, codes)

    labels = factors.labels()
    state = State(plan, *totals.finished(), kept, chunk.unit, slab.keys.names, types, labels)
    if slab.is_all and codes.size > max(chunk.rows // _ROWS_PER_MERGE, _MERGES_PER_PASS):
        state = state._replace(overall=cpu.reduce(plan, chunk).cells[None])
    # Labels that differed may have become one, as NaN and None do.
    may_repeat = any(key.dtype == object for key in factors.keys)
    return state.relabelled(labels) if may_repeat and len(set(labels)) < len(labels) else state
