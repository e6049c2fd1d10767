"""Making numbers of what is not yet a numeric array: lists, objects and text."""

import reprlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.loaders import can_load
from fastmetrics._errors import bad_item, not_numeric
from fastmetrics._recognition import is_on_gpu
from fastmetrics._views.chunk import Piece


def array_piece(name: str, data: Any, first_row: int = 0) -> Piece:
    """Anything that NumPy can view or convert. Masks are kept."""
    if isinstance(data, np.matrix):
        raise TypeError(f"np.matrix is not supported: pass np.asarray({name}).")
    if isinstance(data, list | tuple):
        data = _from_sequence(name, data)
    if isinstance(data, np.ndarray) and len(data.dtype.names or ()) == 1:
        data = data[data.dtype.names[0]]
    mask = getattr(data, "mask", None) if _is_masked(data) else None
    if mask is not None and (mask.ndim == 0 or mask.dtype != bool):
        mask = np.broadcast_to(mask, data.shape) if mask.dtype == bool and mask else None
    values = np.asarray(data)
    if values.ndim and not can_load(values.dtype):
        values = _to_floats(name, values, mask, first_row)
    return Piece(values, mask, row=first_row)


def _is_masked(data: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def _as_lists(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return [_as_lists(each) for each in item]
    return item.tolist() if hasattr(item, "tolist") else item


def _from_sequence(name: str, rows: list[Any] | tuple[Any, ...]) -> Any:
    first: Any = rows
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if type(first) not in (float, int) and is_on_gpu(first):
        raise TypeError(f"Input {name} is a list of arrays on a GPU: stack or concatenate them.")
    try:
        values = np.asarray(rows)
    except (RuntimeError, TypeError):  # torch tensors with gradients, or of bfloat16
        values = np.asarray(_as_lists(rows))
    except ValueError as error:
        shapes = [np.array(row, dtype=object).shape for row in rows]
        odd = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)
        where = f": row {odd} has shape {shapes[odd]} and row 0 {shapes[0]}" if odd else ""
        raise ValueError(f"Input {name} has an inhomogeneous shape{where}.") from error
    if values.dtype.kind in "US":  # numbers beside text have been turned into text
        return np.array(rows, dtype=object)
    if values.ndim >= 2 and any(map(_is_masked, rows)):
        return np.ma.array(rows)
    return values


def _to_floats(
    name: str, values: NDArray[Any], mask: NDArray[np.bool_] | None, first_row: int
) -> NDArray[np.float64]:
    kind = values.dtype.kind
    if kind in "cV":
        if not np.can_cast(values.dtype, np.float64):
            raise not_numeric(name, values.dtype)
        return values.astype(np.float64)
    if kind == "f":
        with np.errstate(over="ignore"):
            return values.astype(np.float64)

    items = values.ravel().tolist()
    hidden = [False] * len(items) if mask is None else mask.ravel().tolist()
    pandas = sys.modules.get("pandas")
    missing = (None, getattr(pandas, "NA", None), getattr(pandas, "NaT", None))
    floats: list[float] = []
    try:
        for item, masked in zip(items, hidden, strict=True):
            if type(item) is not float:
                absent = masked or any(item is each for each in missing)
                item = np.nan if absent else _to_float(item)
            floats.append(item)
    except (TypeError, ValueError) as error:
        row, *others = map(int, np.unravel_index(len(floats), values.shape))
        kind_of_error = TypeError if isinstance(error, TypeError) else ValueError
        what = f"Input {name} holds {reprlib.repr(items[len(floats)])}"
        why = str(error).partition(": ")[0]
        if others[1:]:
            raise kind_of_error(f"{what} at index {(row, *others)}: {why}.") from None
        raise bad_item(
            kind_of_error, what, first_row + row, next(iter(others), None), why
        ) from None
    return np.array(floats).reshape(values.shape)


def _to_float(item: Any) -> float:
    if isinstance(item, complex | np.complexfloating):
        raise ValueError("Complex data not supported")
    if _is_masked(item) and item.mask.all():
        return np.nan
    if isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0:
        raise ValueError("a sequence is not a number. Stack such rows into a 2-D array")
    try:
        return float(item)
    except OverflowError:
        return np.inf
