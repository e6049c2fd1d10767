"""Chunks that a caller hands over one by one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cpu.shortcut import ALL_ROWS, update_short
from fastmetrics._distributed.dask import computed
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.jobs import Job
from fastmetrics._engine.state import SCORED, SEEN, Plan, State, add, merge
from fastmetrics._engine.stream import Stream
from fastmetrics._engine.update import updated
from fastmetrics._inputs.alignment import is_xarray
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.short import for_shortcut
from fastmetrics._inputs.uncertain import arrays_in, form_of
from fastmetrics._quantiles.arrays import gather_short
from fastmetrics._quantiles.runs import Runs
from fastmetrics._quantiles.sketch import rounded
from fastmetrics._recognition import is_instance
from fastmetrics._sources.opening import Arguments, Validator, of_dask
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.columns import Form, are_alike, described


@lru_cache(maxsize=64)
def _all_scored(rows: int) -> Integers:
    counts = np.zeros((1, 3), dtype=np.int64)
    counts[0, [SCORED, SEEN]] = rows
    return counts


@lru_cache(maxsize=64)
def _equal_runs(outputs: int, rows: int) -> tuple[Integers, Integers]:
    return np.arange(outputs, dtype=np.int64), np.full(outputs, rows, np.int64)


def check_alike(earlier: Form | None, later: Form | None) -> None:
    if not are_alike(earlier, later):
        raise ValueError(
            f"The earlier rows have {described(earlier)}, and these have {described(later)}."
        )


class Progress(NamedTuple):
    """All that has been handed over. It is replaced, never changed."""

    parts: tuple[State, ...] = ()
    rows: int = 0
    naming: Naming = Naming()


class Updater:
    """Checks chunks in turn, and adds them to a `Progress`."""

    def __init__(self, plan: Plan, validator: Validator, multioutput: Any) -> None:
        self.plan, self._checks, self._multioutput = plan, validator, multioutput

    def naming(self, earlier: Naming, first_row: int, y_true: Any, y_pred: Any, by: Any) -> Naming:
        """Add a chunk's names to those of the stream. Raises ValueError if they disagree."""
        own = Naming.of_arrays(self._checks.axes, y_true, y_pred, by)
        titles = "The earlier chunks", f"that at row {first_row}"
        return earlier.followed_by(own, titles) if first_row else own

    def check(
        self, first_row: int, y_true: Any, y_pred: Any, sample_weight: Any = None, by: Any = None
    ) -> Iterable[Batch]:
        """A chunk is brought into memory whole, unless it is a grid or a DataArray."""
        check_alike(self._checks.form, form_of(y_pred))
        given = Arguments(y_true, y_pred, sample_weight, by)
        in_blocks = any(map(self._may_be_in_blocks, (y_true, *arrays_in(y_pred))))
        given = given if in_blocks else Arguments(*computed(*given))
        validator, given = self._checks.paired(given, self._multioutput)
        opened = of_dask(validator, given, first_row) if in_blocks else None
        source, chunk = opened or (None, validator.chunk(*given[:3], first_row))
        return (
            source.in_turn()
            if source
            else [Batch(chunk, validator.keys(chunk, given.by), first_row)]
        )

    def _may_be_in_blocks(self, data: Any) -> bool:
        if is_instance(data, "dask.array", "Array"):
            return data.ndim > 2 or bool(self._checks.axes and self._checks.axes.are_given)
        return is_xarray(data)

    def add(self, progress: Progress, more: Progress) -> Progress:
        parts = add(self.plan, progress.parts, more.parts)
        naming = progress.naming.followed_by(more.naming, ("This accumulator", "the other"))
        return Progress(parts, progress.rows + more.rows, naming)

    def update(
        self,
        progress: Progress,
        y_true: Any,
        y_pred: Any,
        sample_weight: Any = None,
        by: Any = None,
    ) -> Progress:
        if by is None and progress.parts and not self._checks.form:
            old = progress.parts[0]
            if not (old.keys or old.unit or old.kept_axes) and (
                new := self._by_shortcut(old, y_true, y_pred, sample_weight)
            ):
                return Progress((new,), progress.rows + len(y_true), progress.naming)
        parts, seen, naming = progress
        for rows in self.check(seen, y_true, y_pred, sample_weight, by):
            parts, seen = updated(self.plan, parts, rows), seen + rows.chunk.rows
        return Progress(parts, seen, self.naming(naming, progress.rows, y_true, y_pred, by))

    def _by_shortcut(self, old: State, y: Any, p: Any, w: Any) -> State | None:
        y, p, w, outputs = for_shortcut(y, p, w)
        if outputs != old.cells.shape[1]:
            return None
        plan, cells, kept = self.plan, old.cells.copy(), {}
        for row_function in plan.row_functions:
            done, gathered = gather_short(row_function, y, p, w, outputs)
            if done != ALL_ROWS:
                return None
            values, weights = gathered.in_order(len(y))
            runs = Runs(*_equal_runs(outputs, len(y)), rounded(values, plan.bits), weights)
            own = old.kept[row_function].plus_short(runs)
            kept[row_function] = own.settling() if plan.bits else own
        if not update_short(plan, cells[0], y, p, w, finite=bool(kept)):
            return None
        return State(plan, cells, old.rows + _all_scored(len(y)), kept)


class Updated(Stream):
    """A stream whose one read has been made already, update by update."""

    rereadable = False

    def __init__(self, progress: Progress, outputs: int) -> None:
        self._parts, self.outputs = progress.parts, outputs

    def run(self, job: Job) -> State | None:
        return merge(self._parts) if self._parts else None
