"""Buckets that are runs of consecutive rows, for rows whose dependence the caller has not stated.

Neighbouring rows stay together, so the order of the rows can still show how they depend on each
other. A pass reads the rows where they lie.
"""

import numpy as np

from fastmetrics._cpu.codes import Codes
from fastmetrics._engine.state import SCORED, SEEN, Plan, State
from fastmetrics._groups.keys import Keys
from fastmetrics._intervals import resampling
from fastmetrics._intervals.buckets import Buckets, Resampling
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._sources.models import Models
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.sums import total_weight

_MOST_RUNS = 2048
_RUNS_PER_BUCKET = 4  # so that a correlation shows before it is as long as a bucket
_ENOUGH_RUNS = 128  # of equal weight
_MOST_RECUTS = 2


class Runs(Buckets):
    """Runs of one length, which doubles whenever the rows outgrow them.

    So the runs depend on the number of rows, and not on how a file is cut into batches.
    """

    def __init__(self, models: Models, count: int, how: Resampling) -> None:
        super().__init__(models, count, min(_RUNS_PER_BUCKET * how.buckets, _MOST_RUNS))
        self._starts = np.arange(self._buckets, dtype=np.int64)  # the first row of each run
        self._end = self._buckets  # the row after the last run

    def _read_buckets(self, plan: Plan) -> State:
        """Read again with new runs if a few hold all the weight, as when most rows are omitted."""
        state = super()._read_buckets(plan)
        for _ in range(_MOST_RECUTS):
            weights, rows = np.abs(state.value_of(total_weight)[:, 0]), state.rows.sum(axis=0)
            if rows[SEEN] <= self._buckets or not 0 < weights.sum() < np.inf:
                break
            if effective_count(weights) >= min(_ENOUGH_RUNS, rows[SCORED] / 4):
                break
            self._starts = _of_equal_weight(self._starts, int(rows[SEEN]), weights)
            state = super()._read_buckets(plan)
        return state

    def _make_room(self, plan: Plan, cells: Floats, rows: int) -> Floats:
        while rows > self._end:
            self._starts, self._end = 2 * self._starts, 2 * self._end
            cells = resampling.padded(plan, resampling.in_pairs(plan, cells), self._buckets)
        return cells

    def _assign(self, clusters: Keys | None, span: range, first_row: int) -> tuple[Codes, Integers]:
        starts = (self._starts - first_row).clip(0, len(span))
        places = np.flatnonzero(np.diff(starts, append=len(span))).astype(np.int64)
        edges = np.append(starts[places], len(span))
        return Codes(np.arange(len(places), dtype=np.uint32), len(places), edges=edges), places


def _of_equal_weight(starts: Integers, rows: int, weights: Floats) -> Integers:
    """Return new starts for the runs, taking each old run's weight to be spread evenly over it."""
    edges, before = np.append(starts, rows).clip(max=rows), np.append(0, weights.cumsum())
    targets = (np.arange(1, len(starts)) - 0.5) * (before[-1] / len(starts))
    return np.append(0, np.interp(targets, before, edges)).astype(np.int64)
