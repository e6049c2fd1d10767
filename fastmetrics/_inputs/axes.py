"""The ``axis`` and ``dim`` arguments, and the shapes that they allow."""

import numbers
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from fastmetrics._errors import invalid_parameter
from fastmetrics._views.chunk import Grid, KeptAxes

Axis: TypeAlias = int | Iterable[int] | None
Dim: TypeAlias = str | Iterable[str] | None


class Axes(NamedTuple):
    """The axes that a call reduces. With neither `axis` nor `dim`, three or more are pooled."""

    axis: tuple[int, ...] | None = None
    dim: tuple[str, ...] | None = None
    # What DataArrays add, when `dim` has become `axis`.
    dims: tuple[Hashable, ...] | None = None  # the name of every axis
    coords: Any = None  # xarray's Coordinates along the kept axes
    labelled: int | None = None  # the axis along which `by` lies
    order: tuple[int, ...] | None = None  # of the reduced axes in the rows, if it is not free

    @property
    def are_given(self) -> bool:
        return self.axis is not None or self.dim is not None

    def reduced(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the reduced axes of an array, counted from 0. Refuse bad or repeated ones."""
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

    def grid(self, shapes: list[tuple[int, ...]], may_be_empty: bool) -> Grid:
        """Return the grid, with rows in C order, for the shapes of the truth and any prediction."""
        truth, prediction = shapes[0], shapes[-1]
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


def to_axes(function: str, axis: Axis, dim: Dim) -> Axes:
    """Check the kinds of the `axis` and `dim` arguments, of which at most one may be given."""
    if axis is not None and dim is not None:
        raise ValueError(f"Give {function} axis or dim, and not both: {axis!r} and {dim!r}.")
    if dim is not None:
        names = _as_list(dim)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise invalid_parameter("dim", function, "a name, or a list of distinct names", dim)
        return Axes(dim=tuple(map(str, names)))
    if axis is None:
        return Axes()
    axes = _as_list(axis)
    if not all(isinstance(item, numbers.Integral) and not isinstance(item, bool) for item in axes):
        expected = "a whole number, or a tuple of them (dim takes names)"
        raise invalid_parameter("axis", function, expected, axis)
    return Axes(tuple(map(int, axes)))


def _as_list(given: object) -> list[Any]:
    """Return the items of an ordered collection, or anything else as a list of one."""
    is_single = isinstance(given, str | bytes | set) or getattr(given, "ndim", None) == 0
    return list(given) if isinstance(given, Iterable) and not is_single else [given]


def weight_axes(grid: Grid, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the grid's axis for each axis of weights of this shape. Refuse an unfit shape."""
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
