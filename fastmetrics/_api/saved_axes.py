"""Converts the axes that a grid keeps to and from the JSON in a saved state's header."""

from typing import Any

import numpy as np

from fastmetrics._errors import require
from fastmetrics._views.chunk import KeptAxes

_BYTES = "latin-1"  # which gives each byte a character


def encode(axes: KeptAxes) -> dict[str, Any]:
    """Return the shape, dimensions and coordinates of kept axes as data for JSON.

    Raise TypeError for a name or a coordinate that a saved state cannot hold.
    """
    coords = {} if axes.coords is None else axes.coords.variables
    if bad := [name for name in (*(axes.dims or ()), *coords) if not isinstance(name, str)]:
        raise TypeError(f"A saved state needs names that are text, and not {bad[0]!r}. Rename it.")
    listed = [
        _encode_coordinate(name, variable, axes.coords.indexes) for name, variable in coords.items()
    ]
    return {"shape": axes.shape, "dims": axes.dims, "coords": listed}


def _encode_coordinate(name: str, variable: Any, indexes: Any) -> dict[str, Any]:
    """Return an xarray coordinate as data for JSON. A MultiIndex gives only its levels' names."""
    if variable.dims == (name,) and hasattr(indexes.get(name), "levels"):
        return {"name": name, "levels": list(indexes[name].names)}
    of_numpy = isinstance(variable.dtype, np.dtype)  # pandas' own would lose a zone, for one
    values = np.ravel(variable.values if of_numpy else np.asarray(variable.data, object))
    dtype, items = values.dtype.name, values.tolist()
    if values.dtype.kind in "mM":
        items = values.astype(np.int64).tolist()
    elif all(type(item) is bytes for item in items):
        dtype, items = "bytes", [item.decode(_BYTES) for item in items]
    elif all(type(item) is str for item in items):
        dtype = "str"
    elif not all(type(item) in (bool, int, float) for item in items):
        raise TypeError(
            f"A saved state cannot hold the coordinate {name!r}, which has {items[0]!r}. Make it "
            "numbers, text or NumPy's times in each chunk, or drop it."
        )
    plain = {
        key: value.item() if isinstance(value, np.number) else value
        for key, value in variable.attrs.items()
    }
    attrs = {
        str(key): value for key, value in plain.items() if isinstance(value, str | int | float)
    }
    return {"name": name, "dims": variable.dims, "dtype": dtype, "values": items, "attrs": attrs}


def decode(shape: list[int], dims: list[str] | None, coords: list[dict[str, Any]]) -> KeptAxes:
    """Rebuild kept axes from what `encode` returned. Raise ValueError if that is inconsistent."""
    names = [*(dims or ()), *(entry["name"] for entry in coords)]
    has_sizes = all(type(size) is int and size > 0 for size in shape)
    if not (has_sizes and all(type(name) is str for name in names)):
        raise ValueError("an axis is wrong.")
    sizes = {} if dims is None else dict(zip(dims, shape, strict=True))
    axes = KeptAxes(tuple(shape), None if dims is None else tuple(sizes))
    if dims is not None and len(sizes) < len(shape):
        raise ValueError("a dimension is repeated.")
    if not coords:
        return axes
    plain = {
        entry["name"]: _decode_coordinate(sizes, **entry)
        for entry in coords
        if "levels" not in entry
    }
    stacked = {entry["name"]: entry["levels"] for entry in coords if "levels" in entry}
    dataset = require("xarray", "Opening a state that has coordinates").Dataset(coords=plain)
    return axes._replace(coords=dataset.set_index(stacked).coords)


def _decode_coordinate(
    sizes: dict[str, int],
    name: str,
    dims: list[str],
    dtype: str,
    values: list[Any],
    attrs: dict[str, object],
) -> tuple[Any, ...]:
    """Return a saved coordinate as the (dims, values, attrs) that xarray takes."""
    if dtype == "bytes":
        values = [str.encode(item, _BYTES) for item in values]
    elif dtype not in ("str", "object") and np.dtype(dtype).kind not in "biufmM":
        raise ValueError(f"the type of the coordinate {name!r} is wrong.")
    shape = [sizes[dim] for dim in dims]
    return tuple(dims), np.array(values, dtype).reshape(shape), dict(attrs)
