"""What a caller's arguments call their outputs and their keys.

A history is matched to the scored rows by these names, and the chunks of a stream to each other.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastmetrics._inputs.alignment import (
    Labels,
    as_names,
    check_order,
    column_labels,
    coordinate_labels,
    is_xarray,
    row_labels,
)
from fastmetrics._inputs.axes import Axes

_OR = " or "  # between the names that one key has had, so that it matches none of them


class Naming(NamedTuple):
    outputs: Labels | None = None
    # The name of a lone key, or that of its Series. None for several keys, or for a bare array.
    key: str | None = None
    is_lost: bool = False  # whether the rows came from a saved state that kept no names

    @classmethod
    def of_arrays(cls, axes: Axes | None, y_true: Any, y_pred: Any, by: Any) -> "Naming":
        return cls(_output_labels(axes, y_true) or _output_labels(axes, y_pred), _key_name(by))

    @classmethod
    def of_table(cls, y_true: Sequence[Any], by: Sequence[Any]) -> "Naming":
        return cls(("columns", list(y_true)), _key_name(dict.fromkeys(by)))

    @property
    def output_names(self) -> list[str]:
        """The labels of the outputs as text, which is how they are matched and saved."""
        return as_names(self.outputs[1]) if self.outputs else []

    def has_coordinate_of(self, other: "Naming") -> bool:
        """Whether the outputs of both are labelled by xarray coordinates of the same name."""
        own, theirs = self.outputs, other.outputs
        return bool(own and theirs and own[0] == theirs[0] and own[0].startswith("coordinate"))

    def followed_by(self, later: "Naming", titles: tuple[str, str]) -> "Naming":
        """Return the names of two parts of a stream. Raises ValueError if their outputs differ."""
        if self.outputs and later.outputs:
            check_order(dict(zip(titles, (self.outputs, later.outputs), strict=True)))
            if self.has_coordinate_of(later) and not self._has_outputs_of(later):
                raise ValueError(
                    f"{titles[0]} and {titles[1]} differ in the {self.outputs[0]}. Select the same "
                    "labels in both; or to pair them by position, drop the coordinate."
                )
        outputs = self.outputs or later.outputs
        keys = dict.fromkeys(
            key for each in (self, later) if each.key for key in each.key.split(_OR)
        )
        return Naming(
            outputs, _OR.join(keys) or None, not outputs and (self.is_lost or later.is_lost)
        )

    def _has_outputs_of(self, other: "Naming") -> bool:
        assert self.outputs
        assert other.outputs
        own, theirs = self.outputs[1], other.outputs[1]
        if isinstance(own, list) or isinstance(theirs, list):
            return self.output_names == other.output_names
        return bool(own.equals(theirs))


def _output_labels(axes: Axes | None, data: Any) -> Labels | None:
    """Return the labels of the axis that is kept, if just one is."""
    rank = len(getattr(data, "shape", ()))
    reduced = {0} if rank == 2 else set(range(rank))
    if rank and axes and axes.axis is not None:
        reduced = {axis % rank for axis in axes.axis}
    elif axes and axes.dim is not None and is_xarray(data):
        reduced = {axis for axis, name in enumerate(data.dims) if name in axes.dim}
    kept = [axis for axis in range(rank) if axis not in reduced]
    if rank < 2 or len(kept) != 1:
        return None
    if is_xarray(data):
        return coordinate_labels(data, *kept)
    return column_labels(data) if kept == [1] else row_labels(data)


def _key_name(by: Any) -> str | None:
    if isinstance(by, Mapping):
        return str(*by) if len(by) == 1 else None
    return name_of(by)


def name_of(column: Any) -> str | None:
    """Return the name of a Series, an Index or a DataArray, if that is text."""
    is_named = is_xarray(column) or hasattr(column, "to_frame")
    name = getattr(column, "name", None) if is_named else None
    return name if isinstance(name, str) and name else None
