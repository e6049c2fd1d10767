"""Rows with an uncertain prediction, as a pass over plain rows for each column that is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from fastmetrics._cpu.derived_columns import digest, members_of
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.state import COUNTS, Aggregate, Plan, derived_column_of
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.columns import Column, Form
from fastmetrics._views.chunk import Chunk, Piece


@lru_cache(maxsize=64)
def _by_column(plan: Plan, form: Form) -> dict[Column, Plan]:
    """Any quantiles are in the first."""
    aggregates: dict[Column, list[Aggregate]] = {}
    every: list[Aggregate] = [*plan.quantiles, *plan.summaries]
    for aggregate in every:
        if aggregate not in COUNTS:
            # Among models of several forms, one with no levels has its point at every level.
            column = derived_column_of(aggregate)
            column = column if column and column.suits(form) else form.point
            aggregates.setdefault(column, []).append(aggregate)
    return {
        column: Plan(own, [each for each in plan.domains if each[0] in own], plan.bits)
        for column, own in aggregates.items()
    }


@dataclass
class _Derived(Batch):
    """Its prediction is a column, and its messages name the member that is at fault."""

    source: Chunk = field(kw_only=True)

    def where(self, argument: str, row: int, output: int | None, member: int | None = None) -> str:
        members = self.source.prediction.members
        if argument != "y_pred" or not members:
            return super().where(argument, row, output)
        span, outputs = self.source.span[row : row + 1], range(output or 0, (output or 0) + 1)
        values = members_of(self.source._replace(span=span, outputs=outputs)).ravel()
        bad = np.isinf(values)
        bad |= np.isnan(values) & (not (self.chunk.omit_missing or bad.any()))
        member, levels = int(bad.argmax()) if bad.any() else None, members.form.levels
        if member is None:
            which = "from its quantiles" if levels else "from its members"
        else:
            which = f"level {levels[members.places[member]]:.10g}" if levels else f"member {member}"
        return f"{super().where(argument, row, output, member)} ({which})"


class Passes:
    """For plain rows there is one, of the plan and the rows themselves."""

    def __init__(self, plan: Plan, rows: Batch) -> None:
        self._plan, self.each, self.crossed = plan, [(plan, rows)], 0
        if members := rows.chunk.prediction.members:
            plans = _by_column(plan, members.form)
            columns, self.crossed = digest(rows.chunk, list(plans))
            self.each = [(own, _derived(rows, columns[column])) for column, own in plans.items()]

    def joined(self, cells: Sequence[Floats]) -> Floats:
        """Those of the whole plan, from those of each pass."""
        if self.each[0][0] is self._plan:
            return cells[0]
        whole = np.empty((*cells[0].shape[:-1], self._plan.width))
        for (plan, _), own in zip(self.each, cells, strict=True):
            for statistic, fields in plan.fields.items():
                whole[..., self._plan.fields[statistic]] = own[..., fields]
        return whole


def _derived(rows: Batch, column: Floats) -> Batch:
    chunk, predictions = rows.chunk, list(rows.chunk.predictions)
    values = column if chunk.prediction.shape[1:] else column[:, 0]
    piece = Piece(values, row=chunk.span.start, output=chunk.outputs.start)
    predictions[chunk.chosen] = chunk.prediction._replace(pieces=[piece], members=None)
    plain = chunk._replace(predictions=tuple(predictions))
    return _Derived(plain, rows.keys, rows.first_row, rows.locate, rows.advice, source=chunk)
