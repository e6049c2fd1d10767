"""The scales of a history's series, and matching them to the keys and outputs of a call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmetrics._engine.metric import Scale
from fastmetrics._engine.scoring import Caveat
from fastmetrics._engine.state import State
from fastmetrics._groups.labels import Label, LabelType, by_group, by_key
from fastmetrics._groups.matching import places_among
from fastmetrics._groups.times import Times
from fastmetrics._inputs import dimensions
from fastmetrics._inputs.naming import Naming
from fastmetrics._io.columns import Columns
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.grid import KeptAxes

_OF_TIME = ("date", "naive", "aware")  # kinds of label


@dataclass(frozen=True)
class Scales:
    """All that a history keeps. `for_call` adds the names of the call that it serves."""

    values: Floats  # (each `Scale`, series, outputs)
    keys: tuple[str, ...]
    types: tuple[LabelType, ...]
    labels: Sequence[Label]
    naming: Naming
    unit: str | None
    axes: KeptAxes | None
    time_name: str | None
    ends: Times | None  # the time of each series' last value
    # The unused columns of its table, where no times show that its keys tell its series apart.
    unchecked_columns: Sequence[Any] = ()
    call: Naming = Naming()  # noqa: RUF009 - it is immutable

    def for_call(self, call: Naming) -> "Scales":
        """Put the outputs in the call's order: by name if they share any, and else by position."""
        own, wanted = self.naming.output_names, call.output_names
        found = list(map(Columns(own).matching, wanted)) if own != wanted else []
        if not (any(found) or (found and call.has_coordinate_of(self.naming))):
            return replace(self, call=call)
        for name, places in zip(wanted, found, strict=True):
            if len(places) != 1:
                raise ValueError(
                    f"The history has {'several columns' if places else 'no column'} {name!r}, "
                    "and its outputs are matched by name. Name them as y_true does; or to match "
                    "them by position, pass arrays."
                )
        return replace(self, values=self.values[..., np.ravel(found)], axes=None, call=call)

    def of_groups(
        self, state: State, metrics: Collection[str], omit: bool
    ) -> tuple[Integers, Mapping[Scale, Floats], list[Caveat]]:
        """Return each group's series, its scales, and why any of those is NaN.

        Each scale is shaped (groups, outputs), or (outputs,) if the rows have no groups.
        """
        if not state.rows.any():
            return np.zeros(1, np.int64), dict.fromkeys(Scale, np.ones(state.outputs)), []
        self._check_outputs(state)
        series = self.series_of(state.keys, state.labels, state.types)
        if series.min() < 0 and not omit:
            picks = self._key_places(state.keys, state.types)
            groups = np.flatnonzero(series < 0).tolist()
            absent = [_some_of(state.labels[group], state.keys, picks) for group in groups]
            raise ValueError(
                f"The history has no series {absent[0]!r}; its first is {self.labels[0]!r}. It "
                f'lacks {len(set(absent)):,} in all. To score them as NaN, use nan_policy="omit".'
            )
        scales = self.values[:, series]
        unusable = ~(scales[0] > 0) | (series < 0)[:, None]
        scales[:, unusable], caveats = np.nan, []
        if unusable.any():
            group, output = np.argwhere(unusable)[0].tolist()
            first = [repr(state.labels[group])] * bool(state.keys)
            first += [f"output {output}"] * (state.outputs > 1)
            why = "is absent, " * bool(series.min() < 0)
            why += "is constant or has no two values a season apart"
            text = f"{' and '.join(metrics)} {'are' if len(metrics) > 1 else 'is'} NaN for "
            text += f"{unusable.sum():,} of {unusable.size:,} series, whose history {why}."
            caveats = [Caveat(text + f" The first is {', '.join(first)}." * bool(first))]
        return (
            series,
            dict(zip(Scale, scales if state.keys else scales[:, 0], strict=True)),
            caveats,
        )

    def series_of(
        self, keys: Sequence[str], labels: Sequence[Label], types: Sequence[LabelType]
    ) -> Integers:
        """Return the series of each group, or -1 if the history lacks it."""
        if not (picks := self._key_places(keys, types)):
            return np.zeros(len(labels), np.int64)
        if picks != list(range(len(keys))):
            columns = by_key(labels, len(keys))
            labels, types = by_group([columns[k] for k in picks]), [types[k] for k in picks]
        return places_among(self.labels, self.types, labels, types)

    def _key_places(self, keys: Sequence[str], types: Sequence[LabelType]) -> list[int]:
        """Find the history's keys among those of a call."""
        own, theirs = list(self.keys), list(keys)
        if len(own) == len(theirs) == 1:
            # A key that came as a bare array is called "group", and stands in for any other.
            own, theirs = [self.naming.key or ""], [self.call.key or keys[0]]
            if not own[0] or (not self.call.key and keys[0] == "group"):
                return [0]
        elif len(theirs) > 1 and self.naming.key:
            own = [self.naming.key]
        found = [Columns(theirs).matching(key) for key in own]
        if not all(len(places) == 1 for places in found):
            has = f"is grouped by {', '.join(map(repr, theirs))}" if keys else "has no `by`"
            raise ValueError(
                f"The series of the history are named by {', '.join(map(repr, own))}, and this "
                f"call {has}. Group it by the history's keys, under the same names."
            )
        picks = [place for (place,) in found]
        for place, key in enumerate([self.call.key] if self.call.key else keys):
            is_other = place not in picks and types[place].kind not in _OF_TIME
            if is_other and Columns(self.unchecked_columns).matching(key):
                raise ValueError(
                    f"The history's table has a column {key!r}, but is not grouped by it, so "
                    "several series may have been run together. Add it to the history's `by`; or "
                    "give the history `time`, which shows that each series has one row for each."
                )
        return picks

    def _check_outputs(self, state: State) -> None:
        own, other = self.axes, state.kept_axes
        shapes = (
            own.shape if own else self.values.shape[2:],
            other.shape if other else (state.outputs,),
        )
        if [n for n in shapes[0] if n > 1] != [n for n in shapes[1] if n > 1]:
            raise ValueError(
                f"The outputs of the history have the shape {shapes[0]}, and those that are scored "
                f"{shapes[1]}. The first axis of a history is time, and the others are outputs."
            )
        names = self.naming.output_names
        if own and other and own.dims and other.dims:
            dimensions.check_same_cells("The history", own, "y_true", other)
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


def _some_of(label: Label, keys: Sequence[str], picks: list[int]) -> Label:
    """Return the label that some of a group's keys give."""
    parts = label if keys[1:] else (label,)
    return tuple(parts[k] for k in picks) if picks[1:] else parts[picks[0]]
