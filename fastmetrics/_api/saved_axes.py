"""The axes that a grid keeps, as the header of a saved state has them."""

from typing import Any

import numpy as np

from fastmetrics._errors import require
from fastmetrics._views.grid import KeptAxes

_BYTES = "latin-1"  # which gives each byte a character


def saved(axes: KeptAxes) -> dict[str, Any]:
    coords = {} if axes.coords is None else axes.coords.variables
    if odd := [name for name in (*(axes.dims or ()), *coords) if not isinstance(name, str)]:
        raise TypeError(f"A saved state needs names that are text, and not {odd[0]!r}. Rename it.")
    listed = [_saved_coordinate(name, own, axes.coords.indexes) for name, own in coords.items()]
    return {"shape": axes.shape, "dims": axes.dims, "coords": listed}


def _saved_coordinate(name: str, variable: Any, indexes: Any) -> dict[str, Any]:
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
    plain = {k: v.item() if isinstance(v, np.number) else v for k, v in variable.attrs.items()}
    attrs = {str(k): v for k, v in plain.items() if isinstance(v, str | int | float)}
    return {"name": name, "dims": variable.dims, "dtype": dtype, "values": items, "attrs": attrs}


def opened(shape: Any, dims: Any, coords: Any) -> KeptAxes:
    names = [*(dims or ()), *(each["name"] for each in coords)]
    if not all(type(n) is int and n > 0 for n in shape) or not all(type(k) is str for k in names):
        raise ValueError("an axis is wrong.")
    sizes = {} if dims is None else dict(zip(dims, shape, strict=True))
    axes = KeptAxes(tuple(shape), None if dims is None else tuple(sizes))
    if dims is not None and len(sizes) < len(shape):
        raise ValueError("a dimension is repeated.")
    if not coords:
        return axes
    plain = {each["name"]: _coordinate(sizes, **each) for each in coords if "levels" not in each}
    stacked = {each["name"]: each["levels"] for each in coords if "levels" in each}
    dataset = require("xarray", "Opening a state that has coordinates").Dataset(coords=plain)
    return axes._replace(coords=dataset.set_index(stacked).coords)


def _coordinate(
    sizes: dict[str, int], name: str, dims: Any, dtype: Any, values: Any, attrs: Any
) -> tuple[Any, ...]:
    if dtype == "bytes":
        values = [str.encode(item, _BYTES) for item in values]
    elif dtype not in ("str", "object") and np.dtype(dtype).kind not in "biufmM":
        raise ValueError(f"the type of the coordinate {name!r} is wrong.")
    shape = [sizes[dim] for dim in dims]
    return tuple(dims), np.array(values, dtype).reshape(shape), dict(attrs)
