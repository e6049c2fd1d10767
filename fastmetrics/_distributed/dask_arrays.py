"""Dask's arrays and Series, and DataArrays over them, as arguments of `evaluate` and drop-ins."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmetrics._distributed import dask
from fastmetrics._distributed.dask_blocks import Blocks
from fastmetrics._groups.labels import in_order_of, together
from fastmetrics._inputs.alignment import by_name, is_xarray, refuse_order
from fastmetrics._inputs.uncertain import Uncertain, arrays_in, each_array
from fastmetrics._recognition import is_instance
from fastmetrics._sources.opening import Arguments, Validator
from fastmetrics._views.chunk import Chunk

_WITH_INDEX = ("Series", "DataFrame")
_UNLABELLED = dask.Labelling(set(), None)


def opened(
    validator: Validator, given: Arguments, first_row: int | None
) -> tuple[Blocks, Chunk] | None:
    """As `open_arrays`; None if no argument is Dask's."""
    given = Arguments(*(each_array(_unwrapped, each) for each in given))
    if not any(dask.is_collection(array) for each in given for array in arrays_in(each)):
        return None
    (y_true, y_pred, weight, by), labellings = dask.as_arrays(*given)

    def labelling(array: Any) -> dask.Labelling:
        return labellings.get(array.name, _UNLABELLED) if dask.is_collection(array) else _UNLABELLED

    named = by_name(y_true=y_true, y_pred=arrays_in(y_pred)[0], sample_weight=weight, by=by)
    checksums = {name: labelling(each).checksums for name, each in named.items()}
    if any(checksums.values()):
        in_memory = {k: v for k, v in named.items() if is_instance(v, "pandas", *_WITH_INDEX)}
        checksums |= {k: dask.index_checksums(v.index) for k, v in in_memory.items()}
    _check_indexes(checksums, validator.like_sklearn)
    chunk = validator.chunk(_stand_in(y_true), _stand_in(y_pred), _stand_in(weight), first_row)
    declared = {}
    if keys := validator.keys(chunk, _stand_in(by)):
        for name, column in zip(keys.names, _columns(by), strict=True):
            orders = (in_order_of(name, order) for order in labelling(column).orders)
            declared[name] = together(name, orders)
    y_pred = _stacked(y_pred) if isinstance(y_pred, Uncertain) else y_pred
    arrays = [y_true, y_pred, weight, *_columns(by)]
    return Blocks(validator, declared, arrays, chunk, first_row or 0), chunk


def _unwrapped(array: Any) -> Any:
    return array.data if is_xarray(array) and array.chunks else array


def _stacked(y_pred: Uncertain) -> Uncertain:
    """As one of Dask's arrays, with the members last."""
    import dask.array as da

    parts = [
        part if dask.is_collection(part) else da.from_array(np.asanyarray(part), name=False)
        for part in y_pred._parts
    ]
    whole = da.stack(parts, -1) if y_pred._axis is None else da.moveaxis(*parts, y_pred._axis, -1)
    return y_pred._with([whole], -1)


def _columns(by: Any) -> list[Any]:
    return [] if by is None else list(by.values()) if isinstance(by, Mapping) else [by]


def _stand_in(given: Any) -> Any:
    """Something of the same shape, that takes no memory, for the usual checks."""

    def of(array: Any) -> Any:
        return np.broadcast_to(np.int8(0), array.shape) if dask.is_collection(array) else array

    return each_array(of, given)


def _check_indexes(checksums: dict[str, tuple[int, int] | None], like_sklearn: bool) -> None:
    known = [(name, own) for name, own in checksums.items() if own]
    for (first, own), (second, other) in itertools.combinations(known, 2):
        if own[0] == other[0] and own[1] != other[1]:
            return refuse_order("index", first, second, like_sklearn)
