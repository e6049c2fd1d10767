"""Pairing of xarray's DataArrays by the names of their dimensions, and checks of coordinates.

After these checks the package sees only plain arrays, and the `Axes` that remember the names.
"""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._errors import InvalidParameterError, suggestion
from fastmetrics._inputs.alignment import is_data_array, named_columns
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.uncertain import map_arrays, refuse_dataset
from fastmetrics._recognition import AnyArray, DataArray
from fastmetrics._views.chunk import KeptAxes

Coordinates: TypeAlias = Any  # xarray's, like the next
Variable: TypeAlias = Any


def pair_data_arrays(
    axes: Axes,
    y_true: AnyArray,
    y_pred: AnyArray,
    weight: AnyArray,
    by: AnyArray,
    multioutput: AnyArray,
) -> tuple[Axes, list[AnyArray]]:
    """Check the DataArrays of a grid against each other, and unwrap them.

    Return the axes by number, with their names and kept coordinates; and y_true, y_pred, the
    weights and `by` as plain arrays, with their axes in the order of the first DataArray's.
    """
    scored = {"y_true": y_true, "y_pred": y_pred}
    for name, array in scored.items():
        refuse_dataset(name, array)
    first = next((name for name, array in scored.items() if is_data_array(array)), None)
    if first is None:
        raise InvalidParameterError(
            f"dim names the dimensions of an xarray DataArray, and y_true is a "
            f"{type(y_true).__name__}. Give axis instead."
        )
    dims = scored[first].dims
    if axes.dim is not None:
        axes = Axes(tuple(_axis_of(name, first, dims) for name in axes.dim))
    reduced = [dims[axis] for axis in axes.reduced(scored[first].shape)]
    kept = tuple(name for name in dims if name not in reduced)

    keys = {name: array for name, array in named_columns(by=by).items() if is_data_array(array)}
    given = scored | {"sample_weight": weight, "multioutput": multioutput} | keys
    data_arrays = {name: array for name, array in given.items() if is_data_array(array)}
    for name, array in data_arrays.items():
        _check_dimensions(name, array, first, scored[first], must_have_all=name in scored)
    check_coordinates(data_arrays)
    if "multioutput" in data_arrays and multioutput.dims != kept:
        raise ValueError(
            f"multioutput has the dimensions {multioutput.dims}, and the scores {kept}."
        )

    def transposed(array: AnyArray) -> AnyArray:
        """Return a DataArray's values along `dims`, with a length of 1 for any that it lacks."""
        if not is_data_array(array):
            return array
        values = array.variable.transpose(*(dim for dim in dims if dim in array.dims)).data
        return values[(*(slice(None) if dim in array.dims else None for dim in dims), ...)]

    def unwrapped(column: AnyArray) -> AnyArray:
        return column.data if is_data_array(column) else column

    labelled = dims.index(_dimension_of_keys(keys, reduced)) if keys else None
    coords = _kept_coordinates(list(filter(is_data_array, scored.values())), reduced)
    arrays = [*map(transposed, (y_true, y_pred, weight)), map_arrays(unwrapped, by)]
    return Axes(axes.axis, None, dims, coords, labelled), arrays


def _axis_of(name: str, argument: str, dims: tuple[Hashable, ...]) -> int:
    """Return the position of a dimension among an argument's, or refuse an unknown name."""
    if name not in dims:
        hint = suggestion(name, map(str, dims))
        raise ValueError(f"{argument} has no dimension {name!r}: it has {dims}.{hint}")
    return dims.index(name)


def _check_dimensions(
    name: str, array: DataArray, reference_name: str, reference: DataArray, must_have_all: bool
) -> None:
    """Refuse an array with a dimension that is repeated, or is not the same in the reference.

    Weights may have a length of 1 along any. With `must_have_all`, none may be lacking.
    """
    sizes, wanted = dict(array.sizes), dict(reference.sizes)
    fits = len(sizes) == array.ndim and all(
        dim in wanted and (size == wanted[dim] or (size == 1 and name == "sample_weight"))
        for dim, size in sizes.items()
    )
    if not fits or (must_have_all and sizes != wanted):
        advice = f" To repeat it, pass {name}.broadcast_like({reference_name})." if fits else ""
        raise ValueError(
            f"{reference_name} has the dimensions {wanted}, and {name} has {sizes}. They are "
            f"paired by name.{advice}"
        )


def check_coordinates(arrays: Mapping[str, DataArray | KeptAxes]) -> None:
    """Refuse a coordinate that differs between the named arrays.

    One with no dimension, such as a model's name, may differ.
    """
    seen: dict[Hashable, tuple[str, Variable]] = {}
    for name, array in arrays.items():
        for key, coordinate in array.coords.variables.items():
            if not coordinate.ndim:
                continue
            earlier_name, earlier = seen.setdefault(key, (name, coordinate))
            if difference := _difference(earlier, coordinate):
                raise ValueError(
                    f"{earlier_name} and {name} differ in the coordinate {key!r}: {difference}. "
                    "Select the same labels in both, as xarray.align does; or to pair them by "
                    "position, drop the coordinate from one."
                )


def _difference(first: Variable, second: Variable) -> str | None:
    """Describe the first difference between two coordinates; return None if they agree."""
    if first is second:
        return None
    if dict(first.sizes) != dict(second.sizes):
        return f"it has the sizes {dict(first.sizes)} in one, and {dict(second.sizes)} in the other"
    second = second.transpose(*first.dims)
    try:
        if first.equals(second) or _differ_by_rounding(first, second):
            return None
        pairs = enumerate(zip(first.values.flat, second.values.flat, strict=True))
        # Two NaNs agree. If all values do, the types must differ.
        unequal = ((at, a, b) for at, (a, b) in pairs if a != b and (a == a or b == b))
        at, a, b = next(unequal, (0, first.dtype, second.dtype))
    except TypeError:  # as for the dates of two calendars
        at, a, b = 0, first.values.flat[0], second.values.flat[0]
    return f"at position {at} one has {a!r}, and the other {b!r}"


def _differ_by_rounding(first: Variable, second: Variable) -> bool:
    """Return whether two coordinates of floats agree as closely as the coarser type can show."""
    if not first.dtype.kind == second.dtype.kind == "f":
        return False
    precision = 4 * max(np.finfo(first.dtype).eps, np.finfo(second.dtype).eps)
    labels = np.unique(first.values[np.isfinite(first.values)])
    spacing = np.diff(labels).min(initial=np.inf)  # no label may pass for its neighbour
    slack = min(precision * np.abs(labels).max(initial=0), spacing / 4)
    return bool(np.allclose(first.values, second.values, rtol=0, atol=slack, equal_nan=True))


def _dimension_of_keys(keys: Mapping[str, DataArray], reduced: list[Hashable]) -> Hashable:
    """Return the one reduced dimension along which all the DataArrays in `by` must lie."""
    dims: tuple[Hashable, ...] = next(iter(keys.values())).dims
    for name, array in keys.items():
        if array.dims != dims or len(dims) != 1 or dims[0] not in reduced:
            raise ValueError(
                f"{name} has the dimensions {array.dims}. All labels must lie along one of the "
                f"reduced dimensions, which are {tuple(reduced)}."
            )
    return dims[0]


def _kept_coordinates(arrays: list[DataArray], reduced: list[Hashable]) -> Coordinates | None:
    """Return a copy of the coordinates of y_true and y_pred that lie along no reduced dimension.

    xarray's merge drops any that differ. It is slow, so it is skipped if both arrays have the same
    coordinates and each has a dimension, for then they are known to agree.
    """
    ranks = [
        {
            key: coordinate.ndim
            for key, coordinate in array.coords.variables.items()
            if set(coordinate.dims).isdisjoint(reduced)
        }
        for array in arrays
    ]
    if not any(ranks):
        return None
    known_to_agree = ranks[0] == ranks[-1] and all(ranks[0].values())
    first, *others = (
        array.coords.to_dataset().drop_dims(reduced, errors="ignore").coords
        for array in (arrays[:1] if known_to_agree else arrays)
    )
    return (first.merge(others[0]).coords if others else first).copy(deep=True) or None


def check_same_cells(first_name: str, first: KeptAxes, second_name: str, second: KeptAxes) -> None:
    """Refuse two sets of named kept axes that differ in their dimensions or coordinates."""
    if first.dims != second.dims:
        raise ValueError(
            f"{first_name} keeps the dimensions {first.dims}, and {second_name} {second.dims}."
        )
    if first.coords is not None and second.coords is not None:
        check_coordinates({first_name: first, second_name: second})


def merge_kept_axes(earlier: KeptAxes, later: KeptAxes) -> KeptAxes:
    """Return the kept axes of two parts of a stream together, or raise ValueError if they differ.

    A coordinate with no dimension is dropped unless both parts have the same value for it.
    """
    if earlier.shape != later.shape or len({earlier.dims, later.dims} - {None}) > 1:
        old, new = (
            f"{axes.shape} of {axes.dims}" if axes.dims else axes.shape for axes in (earlier, later)
        )
        raise ValueError(
            f"The axes that the earlier rows keep have the shape {old}, and here they have {new}. "
            "Chunks may differ only in the axes that are reduced."
        )
    coords = later.coords if earlier.coords is None else earlier.coords
    if later.coords is not None and later.coords is not coords:
        check_coordinates({"The earlier rows": earlier, "these": later})
        changed = [
            key
            for key, coordinate in coords.variables.items()
            if not (coordinate.ndim or coordinate.equals(later.coords.variables.get(key)))
        ]
        coords = coords.to_dataset().drop_vars(changed).coords if changed else coords
    return KeptAxes(earlier.shape, later.dims if earlier.dims is None else earlier.dims, coords)
