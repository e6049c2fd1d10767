"""`Layers`: testing slices among all rows, or among those that higher slices leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmetrics._slices.chance import Gap, GapTest
from fastmetrics._slices.losses import ROWS
from fastmetrics._slices.reading import BY_ROW, SliceRead
from fastmetrics._slices.tables import Conditions
from fastmetrics._statistics.arithmetic import Floats


class Listed(NamedTuple):
    """A slice that has passed both tests."""

    conditions: Conditions
    n: int
    value: float
    rest: float
    low: float  # the bounds of `value - rest`
    high: float


class Layers:
    """The sums by layer and bucket that a `SliceRead` has made."""

    def __init__(self, test: GapTest, read: SliceRead, by_bucket: Floats) -> None:
        self._test, self._guesses = test, list(read.guesses)
        self._all_rows, self._of_slices = (
            by_bucket[0],
            dict(zip(read.tested, by_bucket[1:], strict=True)),
        )
        # Bad slices would hide each other if they counted as the chance variation of runs. So as in
        # Rosner's test for outliers, suspect the most guesses that all stand out from what is left.
        self._suspects = list(read.guesses)
        while failing := next(filter(self._is_chance, reversed(self._suspects)), None):
            self._suspects.remove(failing)

    def rows_left(self, taken_out: Sequence[Conditions]) -> Floats:
        """Return the sums of the rows that are neither chosen nor in these guesses' layers."""
        return self._without(self._all_rows, taken_out)

    def gap(self, conditions: Conditions, taken_out: Sequence[Conditions] | None = None) -> Gap:
        """Bound a tested slice's gap among all rows, or else among `rows_left(taken_out)`."""
        part, rest = self._of_slices[conditions], self._all_rows - self._of_slices[conditions]
        background = self._without(rest, [*self._suspects, *(taken_out or ())])
        if taken_out is None:
            return self._test.gap(part.sum(axis=0), rest.sum(axis=0), background)
        return self._test.gap(
            self._without(part, taken_out), self._without(rest, taken_out), background
        )

    def listed(self, conditions: Conditions, gap: Gap) -> Listed:
        """Return a tested slice with its scores, given its gap among all rows."""
        scoring, own = self._test.scoring, self._of_slices[conditions]
        part, rest = (each[:, BY_ROW].sum(axis=(0, 1)) for each in (own, self._all_rows - own))
        scores = float(scoring.value(part)), float(scoring.value(rest))
        bounds = (scoring.score_sign * (gap.size + margin) for margin in (-gap.below, gap.above))
        return Listed(conditions, int(part[ROWS]), *scores, *sorted(bounds))

    def _is_chance(self, conditions: Conditions) -> bool:
        return not self.gap(conditions).is_beyond_chance

    def _without(self, by_layer: Floats, guesses: Sequence[Conditions]) -> Floats:
        """Add up the layers, but for that of the chosen slices and those of some guesses."""
        layers = [0, *(1 + self._guesses.index(each) for each in guesses)]
        return np.asarray(np.delete(by_layer, layers, axis=0).sum(axis=0))
