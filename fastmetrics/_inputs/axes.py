"""The ``axis`` and ``dim`` arguments, and the shapes that they allow."""

import numbers
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from fastmetrics._errors import invalid_parameter
from fastmetrics._views.grid import Grid, KeptAxes

Axis: TypeAlias = int | Iterable[int] | None
Dim: TypeAlias = str | Iterable[str] | None


class Axes(NamedTuple):
    """Which axes a call reduces. With neither `axis` nor `dim`, three or more are pooled."""

    axis: tuple[int, ...] | None = None
    dim: tuple[str, ...] | None = None
    # What DataArrays add, when `dim` has become `axis`.
    dims: tuple[Hashable, ...] | None = None
    coords: Any = None
    labelled: int | None = None

    @property
    def are_given(self) -> bool:
        return self.axis is not None or self.dim is not None

    def reduced(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        rank = len(shape)
        if self.axis is None:
            return tuple(range(rank))
        if outside := [axis for axis in self.axis if not -rank <= axis < rank]:
            raise ValueError(
                f"axis {outside[0]} is out of bounds: y_true has shape {shape}, so its axes are "
                f"0 to {rank - 1}."
            )
        reduced = tuple(axis % rank for axis in self.axis)
        if len(set(reduced)) < len(reduced):
            raise ValueError(f"axis={self.axis} repeats an axis of y_true, of shape {shape}.")
        return reduced

    def grid(self, truth: tuple[int, ...], prediction: tuple[int, ...], may_be_empty: bool) -> Grid:
        """For arrays of these shapes. Its rows are in C order."""
        if truth != prediction:
            raise ValueError(
                f"y_true has shape {truth} and y_pred has shape {prediction}. On a grid they "
                "must be the same; numpy.broadcast_to repeats an array without copying it."
            )
        reduced = self.reduced(truth)
        labelled = next(iter(reduced), None) if self.labelled is None else self.labelled
        grid = Grid(truth, reduced, tuple(sorted(reduced)), labelled, None, self.dims)
        if not grid.size(grid.kept) or not (grid.size(reduced) or may_be_empty):
            raise ValueError(f"y_true has shape {truth}, so there is nothing to score.")
        if self.axis is None:
            return grid
        dims = self.dims and tuple(self.dims[axis] for axis in grid.kept)
        shape = tuple(truth[axis] for axis in grid.kept)
        return grid._replace(kept_axes=KeptAxes(shape, dims, self.coords))


def to_axes(function: str, axis: Any, dim: Any) -> Axes:
    if axis is not None and dim is not None:
        raise ValueError(f"Give {function} axis or dim, and not both: {axis!r} and {dim!r}.")
    if dim is not None:
        names = _each(dim)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise invalid_parameter("dim", function, "a name, or a list of distinct names", dim)
        return Axes(dim=tuple(map(str, names)))
    if axis is None:
        return Axes()
    places = _each(axis)
    if not all(isinstance(k, numbers.Integral) and not isinstance(k, bool) for k in places):
        expected = "a whole number, or a tuple of them (dim takes names)"
        raise invalid_parameter("axis", function, expected, axis)
    return Axes(tuple(map(int, places)))


def _each(given: Any) -> list[Any]:
    single = isinstance(given, str | bytes | set) or getattr(given, "ndim", None) == 0
    return list(given) if isinstance(given, Iterable) and not single else [given]


def weight_axes(grid: Grid, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axis of the grid that each axis of the weights lies along, or is broadcast along."""
    rank = len(grid.shape)
    if len(shape) == rank and all(n in (1, m) for n, m in zip(shape, grid.shape, strict=True)):
        return tuple(range(rank))
    reduced = tuple(grid.shape[axis] for axis in grid.reduced)
    if shape == reduced:
        return grid.reduced
    raise ValueError(
        f"sample_weight has shape {shape} and y_true has shape {grid.shape}. Give the weights "
        f"{rank} axes, each as long as that of y_true or of length 1; or the shape of the "
        f"reduced axes, {reduced}."
    )
