"""Validating arguments that are Dask arrays or Series, or DataArrays over them."""

import itertools
from typing import Any

import numpy as np

from fastmetrics._distributed import dask
from fastmetrics._distributed.dask_blocks import BlockSource
from fastmetrics._engine.validation import Arguments, Validator
from fastmetrics._groups.labels import in_order_of, together
from fastmetrics._inputs.alignment import is_data_array, named_columns, refuse_order
from fastmetrics._inputs.binned import Bins, keys_in, values_of
from fastmetrics._inputs.uncertain import Uncertain, arrays_in, map_arrays
from fastmetrics._jit import guard
from fastmetrics._recognition import is_instance
from fastmetrics._views.chunk import Chunk

_WITH_INDEX = ("Series", "DataFrame")
_UNLABELLED = dask.Labelling(set(), None)


def open_dask_arrays(
    validator: Validator, given: Arguments, first_row: int | None
) -> tuple[BlockSource, Chunk] | None:
    """Return the source of paired arguments, and a chunk of its shape; None if none is Dask's."""
    given = Arguments(*(map_arrays(_unwrapped, each) for each in given))
    if not any(dask.is_collection(array) for each in given for array in arrays_in(each)):
        return None
    (y_true, y_pred, weight, by), labellings = dask.as_arrays(*given)

    def labelling(array: Any) -> dask.Labelling:
        return labellings.get(array.name, _UNLABELLED) if dask.is_collection(array) else _UNLABELLED

    named = named_columns(y_true=y_true, y_pred=arrays_in(y_pred)[0], sample_weight=weight, by=by)
    checksums = {name: labelling(each).checksums for name, each in named.items()}
    if any(checksums.values()):
        in_memory = {k: v for k, v in named.items() if is_instance(v, "pandas", *_WITH_INDEX)}
        checksums |= {k: dask.index_checksums(v.index) for k, v in in_memory.items()}
    _check_indexes(checksums, validator.like_sklearn)
    chunk = validator.to_chunk(_stand_in(y_true), _stand_in(y_pred), _stand_in(weight), first_row)
    if first_row is None and any(isinstance(key, Bins) for key in keys_in(by)):
        with guard.importing():
            from fastmetrics._distributed.dask_bins import with_edges
        by = with_edges(validator.function, by)
    declared, rules = {}, {}
    if keys := validator.to_keys(chunk, _stand_in(by)):
        for name, key in zip(keys.names, keys_in(by), strict=True):
            orders = (in_order_of(name, order) for order in labelling(key).orders)
            declared[name] = together(name, orders)
            if isinstance(key, Bins):
                rules[name] = key.rule
    y_pred = _stacked(y_pred) if isinstance(y_pred, Uncertain) else y_pred
    arrays = [y_true, y_pred, weight, *map(values_of, keys_in(by))]
    return BlockSource(validator, declared, rules, arrays, chunk, first_row or 0), chunk


def _unwrapped(array: Any) -> Any:
    """Return the Dask array inside a DataArray, or any other argument as it is."""
    return array.data if is_data_array(array) and array.chunks else array


def _stacked(y_pred: Uncertain) -> Uncertain:
    """Join the members of an uncertain prediction into one Dask array, along its last axis."""
    import dask.array as da

    parts = [
        part if dask.is_collection(part) else da.from_array(np.asanyarray(part), name=False)
        for part in y_pred._parts
    ]
    whole = da.stack(parts, -1) if y_pred._axis is None else da.moveaxis(*parts, y_pred._axis, -1)
    return y_pred._with([whole], -1)


def _stand_in(given: Any) -> Any:
    """Replace each Dask array by a NumPy one of its shape that takes no memory, to be validated."""

    def of(array: Any) -> Any:
        return np.broadcast_to(np.int8(0), array.shape) if dask.is_collection(array) else array

    return map_arrays(of, given)


def _check_indexes(checksums: dict[str, tuple[int, int] | None], like_sklearn: bool) -> None:
    """Refuse, or warn as scikit-learn's pairing asks, if two indexes differ only in their order."""
    known = [(name, sums) for name, sums in checksums.items() if sums]
    for (first, sums), (second, other_sums) in itertools.combinations(known, 2):
        if sums[0] == other_sums[0] and sums[1] != other_sums[1]:
            return refuse_order("index", first, second, like_sklearn)
