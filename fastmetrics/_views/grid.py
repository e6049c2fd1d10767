"""How arrays of any rank are seen as rows by outputs, and the way back to an index."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np


class KeptAxes(NamedTuple):
    """The axes that are not reduced. Their positions, in C order, are the outputs."""

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] | None = None  # their names in xarray
    coords: Any = None  # xarray's Coordinates along them, if there are any


class Grid(NamedTuple):
    """The axes of an array, split into the reduced ones, which make rows, and the kept ones."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...]  # as the caller listed them
    order: tuple[int, ...]  # the reduced axes as the rows go through them, the last fastest
    labelled: int | None  # the axis along which `by` lies
    kept_axes: KeptAxes | None  # None if the caller named no axes, and all are pooled
    dims: tuple[Hashable, ...] | None = None
    origin: tuple[int, ...] | None = None  # the index of its first value, in some larger whole
    remark: str = ""  # what a message adds after an index, to say where the grid is

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    def size(self, axes: tuple[int, ...]) -> int:
        """Return the number of positions along some axes together."""
        return math.prod(self.shape[axis] for axis in axes)

    def place(self, row: int, output: int) -> str:
        """Return the index in the caller's array of a row and an output, worded for a message."""
        index = list(self.origin or [0] * len(self.shape))
        for axes, flat in ((self.order, row), (self.kept, output)):
            steps = np.unravel_index(flat, [self.shape[axis] for axis in axes])
            for axis, step in zip(axes, steps, strict=True):
                index[axis] += int(step)
        names = f" of {self.dims}" if self.dims else ""
        return f"index {tuple(index)}{names}{self.remark}"

    def in_stream(self, first_row: int) -> "Grid":
        """Return the grid of a chunk that begins at some row of a stream, for use in messages.

        With one reduced axis, indexes are shifted along it. With several, nothing tells along which
        the chunks follow each other, so a remark gives the row.
        """
        if len(self.reduced) == 1:
            origin = (first_row if axis in self.reduced else 0 for axis in range(len(self.shape)))
            return self._replace(origin=tuple(origin))
        return self._replace(remark=f" in the chunk that begins at row {first_row} of the stream")
