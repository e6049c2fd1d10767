"""The scales of a history's series, and matching them to the keys and outputs of a call."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmetrics._engine.finish import Caveat
from fastmetrics._engine.metric import Scale
from fastmetrics._engine.state import State
from fastmetrics._errors import BY, OMIT, TIME, InputError
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.times import Times
from fastmetrics._inputs import dimensions
from fastmetrics._inputs.arguments import DEFAULT_KEY
from fastmetrics._inputs.naming import Naming
from fastmetrics._io.columns import Columns
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import KeptAxes

_OF_TIME = ("date", "naive", "aware")  # kinds of label


@dataclass(frozen=True)
class Scales:
    """All that a `History` keeps: the scales of each series, with what it is called.

    `for_call` adds the names of the call that it serves.
    """

    values: Floats  # (each `Scale`, series, outputs)
    index: GroupIndex | None  # of the series; None if there is one, with no keys
    naming: Naming
    unit: str | None
    axes: KeptAxes | None
    time_name: str | None
    ends: Times | None  # the time of each series' last value
    # The unused columns of its table, where no times show that its keys tell its series apart.
    unchecked_columns: Sequence[Any] = ()
    time_format: str | None = None  # how the call's table writes its dates
    call: Naming = Naming()  # noqa: RUF009 - it is immutable

    def for_call(self, call: Naming, time_format: str | None = None) -> "Scales":
        """Put the outputs in the call's order: by name if they share any, and else by position."""
        scales = replace(self, call=call, time_format=time_format)
        known, wanted = self.naming.output_names, call.output_names
        found = list(map(Columns(known).matching, wanted)) if known != wanted else []
        if not (any(found) or (found and call.has_coordinate_of(self.naming))):
            return scales
        for name, places in zip(wanted, found, strict=True):
            if len(places) != 1:
                raise ValueError(
                    f"The history has {'several columns' if places else 'no column'} {name!r}, "
                    "and its outputs are matched by name. Name them as y_true does; or to match "
                    "them by position, pass arrays."
                )
        return replace(scales, values=self.values[..., np.ravel(found)], axes=None)

    def of_groups(
        self, state: State, metrics: Collection[str], omit: bool
    ) -> tuple[Integers, Floats, list[Caveat]]:
        """Return each group's series (or -1), its scales, and a caveat if any of those is NaN.

        The scales are shaped (each `Scale`, groups, outputs). `metrics` are named in the caveat.
        """
        if not state.row_counts.any():
            return np.zeros(1, np.int64), np.ones((len(Scale), 1, state.outputs)), []
        self._check_outputs(state)
        series = self.series_of(state.index)
        if state.index and self.index and (series.max() < 0 or (series.min() < 0 and not omit)):
            keys = self._key_positions(state.index)
            absent, _ = state.index.take(np.flatnonzero(series < 0)).select(keys)
            missing = f"The history has no series {absent.label(0)!r}; its first is "
            missing += f"{self.index.label(0)!r}. It lacks {len(absent):,} in all."
            if omit:
                raise ValueError(f"{missing} None matches, so write the keys alike in both.")
            raise InputError(f"{missing} To score them as NaN, use ", OMIT, ".")
        scales = self.values[:, series]
        unusable = ~(scales[0] > 0) | (series < 0)[:, None]
        scales[:, unusable] = np.nan
        if not unusable.any():
            return series, scales, []
        group, output = np.argwhere(unusable)[0].tolist()
        first = [repr(state.index.label(group))] if state.index else []
        first += [f"output {output}"] if state.outputs > 1 else []
        why = "is absent, " if series.min() < 0 else ""
        text = (
            f"{' and '.join(metrics)} {'are' if len(metrics) > 1 else 'is'} NaN for "
            f"{unusable.sum():,} of {unusable.size:,} series, whose history {why}is constant or "
            "has no two values a season apart."
        )
        return (
            series,
            scales,
            [Caveat(f"{text} The first is {', '.join(first)}." if first else text)],
        )

    def series_of(self, groups: GroupIndex | None) -> Integers:
        """Return the series of each group, or -1 if the history lacks it."""
        keys = self._key_positions(groups)
        if not (groups and self.index):
            return np.zeros(len(groups) if groups else 1, np.int64)
        series, ids = groups.select(keys)
        return self.index.find(series, self.time_format)[ids]

    def _key_positions(self, groups: GroupIndex | None) -> list[int]:
        """Find the history's keys among those of a call. Raises ValueError if that is in doubt."""
        names, types = (groups.names, groups.types) if groups else ((), ())
        ours, theirs = list(self.index.names if self.index else ()), list(names)
        if len(ours) == len(theirs) == 1:
            # A key that came as a bare array is called "group", and stands in for any other.
            ours, theirs = [self.naming.key or ""], [self.call.key or names[0]]
            if not ours[0] or (not self.call.key and names[0] == DEFAULT_KEY):
                return [0]
        elif len(theirs) > 1 and self.naming.key:
            ours = [self.naming.key]
        matches = [Columns(theirs).matching(key) for key in ours]
        if not all(len(positions) == 1 for positions in matches):
            grouping: list[Any] = (
                [f"is grouped by {', '.join(map(repr, theirs))}"] if names else ["has no ", BY]
            )
            raise InputError(
                f"The series of the history are named by {', '.join(map(repr, ours))}, and "
                "this call ",
                *grouping,
                ". Group it by the history's keys, under the same names.",
            )
        chosen = [position for (position,) in matches]
        for position, key in enumerate([self.call.key] if self.call.key else names):
            is_other = position not in chosen and types[position].kind not in _OF_TIME
            if is_other and Columns(self.unchecked_columns).matching(key):
                raise InputError(
                    f"The history's table has a column {key!r}, but is not grouped by it, so "
                    "several series may have been run together. Add it to the history's ",
                    BY,
                    "; or give the history ",
                    TIME,
                    ", which shows that each series has one row for each.",
                )
        return chosen

    def _check_outputs(self, state: State) -> None:
        """Raise ValueError unless the scored rows have the history's outputs and unit."""
        past, other = self.axes, state.kept_axes
        shapes = (
            past.shape if past else self.values.shape[2:],
            other.shape if other else (state.outputs,),
        )
        if [n for n in shapes[0] if n > 1] != [n for n in shapes[1] if n > 1]:
            raise ValueError(
                f"The outputs of the history have the shape {shapes[0]}, and those that are scored "
                f"{shapes[1]}. The first axis of a history is time, and the others are outputs."
            )
        names = self.naming.output_names
        if past and other and past.dims and other.dims:
            dimensions.check_same_cells("The history", past, "y_true", other)
        elif self.call.is_lost and names[1:] and names != list(map(str, range(len(names)))):
            raise ValueError(
                "This Accumulator was saved in a format that kept no names of outputs, so they "
                "cannot be matched to the history's. Make the history from an array whose columns "
                "are in the order of y_true's."
            )
        if self.unit != state.unit:
            raise ValueError(
                f"The history is {self.unit or 'numbers'}, and y_true is "
                f"{state.unit or 'numbers'}. Convert both to one unit."
            )
