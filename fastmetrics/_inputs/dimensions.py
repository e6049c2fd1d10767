"""xarray's DataArrays on a grid: paired by the names of their dimensions, and then left behind."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fastmetrics._errors import InvalidParameterError, suggestion
from fastmetrics._inputs.alignment import by_name, is_xarray
from fastmetrics._inputs.axes import Axes
from fastmetrics._views.grid import KeptAxes


def paired(
    axes: Axes, y_true: Any, y_pred: Any, weight: Any, by: Any, multioutput: Any
) -> tuple[Axes, list[Any]]:
    """The axes by number, with their names; and the first four arguments as arrays to match."""
    scored = {"y_true": y_true, "y_pred": y_pred}
    first = next((name for name, each in scored.items() if is_xarray(each)), None)
    if first is None:
        raise InvalidParameterError(
            f"dim names the dimensions of an xarray DataArray, and y_true is a "
            f"{type(y_true).__name__}. Give axis instead; of a Dataset, pass one variable."
        )
    like = scored[first]
    if axes.dim is not None:
        axes = Axes(tuple(_axis_of(name, first, like.dims) for name in axes.dim))
    reduced = [like.dims[axis] for axis in axes.reduced(like.shape)]
    kept = tuple(name for name in like.dims if name not in reduced)

    labels = {name: each for name, each in by_name(by=by).items() if is_xarray(each)}
    given = scored | {"sample_weight": weight, "multioutput": multioutput} | labels
    named = {name: each for name, each in given.items() if is_xarray(each)}
    for name, each in named.items():
        _check_dimensions(name, each, first, like, must_have_all=name in scored)
    check_coordinates(named)
    if "multioutput" in named and multioutput.dims != kept:
        raise ValueError(
            f"multioutput has the dimensions {multioutput.dims}, and the scores {kept}."
        )

    def in_order(array: Any) -> Any:
        if not is_xarray(array):
            return array
        values = array.variable.transpose(*(k for k in like.dims if k in array.dims)).data
        return values[(*(slice(None) if k in array.dims else None for k in like.dims), ...)]

    def plain(column: Any) -> Any:
        return column.data if is_xarray(column) else column

    by = {key: plain(each) for key, each in by.items()} if isinstance(by, Mapping) else plain(by)
    labelled = _labelled(labels, reduced)
    coords = _kept_coordinates([named[name] for name in scored if name in named], reduced)
    axes = Axes(axes.axis, None, like.dims, coords, labelled and like.dims.index(labelled[0]))
    return axes, [*map(in_order, (y_true, y_pred, weight)), by]


def _axis_of(name: str, argument: str, dims: tuple[Hashable, ...]) -> int:
    if name not in dims:
        hint = suggestion(name, map(str, dims))
        raise ValueError(f"{argument} has no dimension {name!r}: it has {dims}.{hint}")
    return dims.index(name)


def _check_dimensions(name: str, array: Any, first: str, like: Any, must_have_all: bool) -> None:
    sizes, wanted = dict(array.sizes), dict(like.sizes)
    broadcast = name == "sample_weight"
    fits = all(k in wanted and (n == wanted[k] or (broadcast and n == 1)) for k, n in sizes.items())
    if not fits or len(sizes) < array.ndim or (must_have_all and sizes != wanted):
        repeat = fits and len(sizes) == array.ndim
        advice = f" To repeat it, pass {name}.broadcast_like({first})." if repeat else ""
        raise ValueError(
            f"{first} has the dimensions {wanted}, and {name} has {sizes}. They are paired by "
            f"name.{advice}"
        )


def check_coordinates(arrays: Mapping[str, Any]) -> None:
    """Refuse a coordinate that differs, unless it has no dimension, as a model's name has not."""
    known: dict[Hashable, tuple[str, Any]] = {}
    for name, array in arrays.items():
        for key, own in array.coords.variables.items():
            if own.ndim:
                earlier, other = known.setdefault(key, (name, own))
                if difference := _difference(other, own):
                    raise ValueError(
                        f"{earlier} and {name} differ in the coordinate {key!r}: {difference}. "
                        "Select the same labels in both, as xarray.align does; or to pair them by "
                        "position, drop the coordinate from one."
                    )


def _difference(first: Any, second: Any) -> str | None:
    if first is second:
        return None
    if dict(first.sizes) != dict(second.sizes):
        return f"it has the sizes {dict(first.sizes)} in one, and {dict(second.sizes)} in the other"
    second = second.transpose(*first.dims)
    try:
        if first.equals(second) or _differ_by_rounding(first, second):
            return None
        pairs = enumerate(zip(first.values.flat, second.values.flat, strict=True))
        unequal = ((at, a, b) for at, (a, b) in pairs if a != b and (a == a or b == b))
        at, a, b = next(unequal, (0, first.dtype, second.dtype))
    except TypeError:  # as for the dates of two calendars
        at, a, b = 0, first.values.flat[0], second.values.flat[0]
    return f"at position {at} one has {a!r}, and the other {b!r}"


def _differ_by_rounding(first: Any, second: Any) -> bool:
    """Whether two coordinates of floats agree as closely as the coarser type can show."""
    if not first.dtype.kind == second.dtype.kind == "f":
        return False
    precision = 4 * max(np.finfo(each.dtype).eps for each in (first, second))
    own, other = first.values, second.values
    labels = np.unique(own[np.isfinite(own)])
    spacing = np.diff(labels).min(initial=np.inf)  # no label may pass for its neighbour
    slack = min(precision * np.abs(labels).max(initial=0), spacing / 4)
    return bool(np.allclose(own, other, rtol=0, atol=slack, equal_nan=True))


def _labelled(labels: Mapping[str, Any], reduced: list[Hashable]) -> Any:
    """The dimension along which DataArrays of labels lie, in a tuple; None if there are none."""
    along = None
    for name, each in labels.items():
        along = along or each.dims
        if each.dims != along or len(along) != 1 or along[0] not in reduced:
            raise ValueError(
                f"{name} has the dimensions {each.dims}. All labels must lie along one of the "
                f"reduced dimensions, which are {tuple(reduced)}."
            )
    return along


def _kept_coordinates(arrays: list[Any], reduced: list[Hashable]) -> Any:
    """Those of y_true and y_pred. xarray's merge drops any that differ, and is slow."""

    def kept(array: Any) -> dict[Hashable, int]:
        variables = array.coords.variables.items()
        return {key: own.ndim for key, own in variables if {*own.dims}.isdisjoint(reduced)}

    if not any(found := list(map(kept, arrays))):
        return None
    alike = found[0] == found[-1] and all(found[0].values())
    first, *others = (
        each.coords.to_dataset().drop_dims(reduced, errors="ignore").coords
        for each in arrays[: 1 if alike else None]
    )
    return (first.merge(others[0]).coords if others else first).copy(deep=True) or None


def check_same_cells(first: str, own: KeptAxes, second: str, other: KeptAxes) -> None:
    """For axes that have names."""
    if own.dims != other.dims:
        raise ValueError(f"{first} keeps the dimensions {own.dims}, and {second} {other.dims}.")
    if own.coords is not None and other.coords is not None:
        check_coordinates({first: own, second: other})


def joined(earlier: KeptAxes, later: KeptAxes) -> KeptAxes:
    """Those of two parts of a stream. Raises ValueError if their cells are not the same."""
    if earlier.shape != later.shape or len({earlier.dims, later.dims} - {None}) > 1:
        old, new = (f"{k.shape}{f' of {k.dims}' if k.dims else ''}" for k in (earlier, later))
        raise ValueError(
            f"The axes that the earlier rows keep have the shape {old}, and here they have {new}. "
            "Chunks may differ only in the axes that are reduced."
        )
    coords = later.coords if earlier.coords is None else earlier.coords
    if later.coords is not None and later.coords is not coords:
        check_coordinates({"The earlier rows": earlier, "these": later})
        others = later.coords.variables
        unlike = [
            key
            for key, own in coords.variables.items()
            if not (own.ndim or own.equals(others.get(key)))
        ]
        coords = coords.to_dataset().drop_vars(unlike).coords if unlike else coords
    return KeptAxes(earlier.shape, later.dims if earlier.dims is None else earlier.dims, coords)
