"""Dask arrays and Series, in place of the arrays of `evaluate` and of the drop-in functions."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fastmetrics._backends.chunk import Chunk
from fastmetrics._inputs.alignment import by_name, warn_of_order
from fastmetrics._inputs.labels import LabelType, in_order_of, together
from fastmetrics._sources import Source, dask
from fastmetrics._sources.cluster import Cluster
from fastmetrics._sources.opening import Checks
from fastmetrics._sources.rows import Rows

_UNLABELLED = dask.Labelling(set(), None)


def opened(
    checks: Checks, y_true: Any, y_pred: Any, weight: Any, by: Any
) -> tuple[Source, Chunk] | None:
    """As `open_arrays`; None if no argument is Dask's."""
    if not any(map(dask.is_collection, (y_true, y_pred, weight, *_columns(by)))):
        return None
    (y_true, y_pred, weight, by), labellings = dask.as_arrays(y_true, y_pred, weight, by)

    def labelling(array: Any) -> dask.Labelling:
        return labellings.get(array.name, _UNLABELLED) if dask.is_collection(array) else _UNLABELLED

    named = by_name(y_true=y_true, y_pred=y_pred, sample_weight=weight, by=by)
    _check_indexes({name: labelling(each).checksums for name, each in named.items()})
    chunk = checks.chunk(_stand_in(y_true), _stand_in(y_pred), _stand_in(weight))
    declared = {}
    if keys := checks.keys(chunk, _stand_in(by)):
        for name, column in zip(keys.names, _columns(by), strict=True):
            orders = (in_order_of(name, order) for order in labelling(column).orders)
            declared[name] = together(name, orders)
    scheduler = dask.of_arrays([y_true, y_pred, weight, *_columns(by)])
    return Cluster(scheduler, partial(_read, checks, declared)), chunk


def _columns(by: Any) -> list[Any]:
    return [] if by is None else list(by.values()) if isinstance(by, Mapping) else [by]


def _stand_in(given: Any) -> Any:
    """Something of the same shape, that takes no memory, for the usual checks."""
    if isinstance(given, Mapping):
        return {name: _stand_in(column) for name, column in given.items()}
    return np.broadcast_to(np.int8(0), given.shape) if dask.is_collection(given) else given


def _check_indexes(checksums: dict[str, tuple[int, int] | None]) -> None:
    known = [(name, own) for name, own in checksums.items() if own]
    for (first, own), (second, other) in itertools.combinations(known, 2):
        if own[0] == other[0] and own[1] != other[1]:
            return warn_of_order("index", first, second)


def _read(checks: Checks, declared: dict[str, LabelType], _: int, data: list[Any]) -> list[Rows]:
    first_row, y_true, y_pred, weight, *labels = data
    chunk = checks.chunk(y_true, y_pred, weight, first_row)
    by = dict(zip(declared, labels, strict=True))
    return [Rows(chunk, checks.keys(chunk, by or None, declared), first_row)]
