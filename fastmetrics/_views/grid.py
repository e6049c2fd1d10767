"""How arrays of any rank are seen as rows by outputs, and the way back to an index."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np


class KeptAxes(NamedTuple):
    """The axes that are not reduced. Their cells are the outputs, in C order."""

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] | None = None  # their names in xarray
    coords: Any = None  # xarray's Coordinates along them, if there are any


class Grid(NamedTuple):
    shape: tuple[int, ...]
    reduced: tuple[int, ...]  # as the caller listed them
    order: tuple[int, ...]  # the same, as the rows go through them: the last is the fastest
    labelled: int | None  # the axis along which `by` lies
    kept_axes: KeptAxes | None  # None if the caller named no axes, and all are pooled
    dims: tuple[Hashable, ...] | None = None
    origin: tuple[int, ...] | None = None  # the index of its first value, in some larger whole
    remark: str = ""  # on where it is, for a message

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    def size(self, axes: tuple[int, ...]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def place(self, row: int, output: int) -> str:
        """Where a value is, for a message."""
        index = list(self.origin or [0] * len(self.shape))
        for axes, flat in ((self.order, row), (self.kept, output)):
            steps = np.unravel_index(flat, [self.shape[axis] for axis in axes])
            for axis, step in zip(axes, steps, strict=True):
                index[axis] += int(step)
        names = f" of {self.dims}" if self.dims else ""
        return f"index {tuple(index)}{names}{self.remark}"

    def in_stream(self, first_row: int) -> "Grid":
        """With several reduced axes, nothing tells along which the chunks follow each other."""
        if len(self.reduced) == 1:
            axes = range(len(self.shape))
            return self._replace(origin=tuple(first_row * (k in self.reduced) for k in axes))
        return self._replace(remark=f" in the chunk that begins at row {first_row} of the stream")
