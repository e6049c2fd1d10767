"""Dask arrays, in place of the arrays of `evaluate` and of the drop-in functions."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._api.cluster import Cluster
from fastmetrics._api.request import Request
from fastmetrics._api.stream import Checked
from fastmetrics._core.arithmetic import Floats
from fastmetrics._driver.passes import Need
from fastmetrics._engines import dask
from fastmetrics._sources.arguments import to_chunk
from fastmetrics._sources.labels import Keys


def _read(keys: list[str], request: Request, _: int, data: list[Any]) -> Iterator[Checked]:
    first_row, y_true, y_pred, weight, *labels = data
    source = request.source(y_true, y_pred, weight, first_row)
    by = dict(zip(keys, labels, strict=True))
    yield source, request.keys(source, by or None)


def _stand_in(array: Any) -> Any:
    """Something of the same shape, that takes no memory, for the usual checks."""
    return np.broadcast_to(np.int8(0), array.shape) if dask.is_collection(array) else array


class Spread(NamedTuple):
    """Arguments of which some are Dask's."""

    values: list[Any]  # y_true, y_pred and the weight
    by: Any

    @property
    def stand_ins(self) -> list[Any]:
        return list(map(_stand_in, self.values))

    def cluster(self, function: str) -> Cluster:
        rows, by, keys = to_chunk(function, *self.stand_ins).rows, self.by, []
        labels = [] if by is None else list(by.values()) if isinstance(by, Mapping) else [by]
        if by is not None:
            alike = (
                {k: _stand_in(v) for k, v in by.items()}
                if isinstance(by, Mapping)
                else _stand_in(by)
            )
            keys = list(Keys(function, alike, rows).names)
        return Cluster(dask.of_arrays([*self.values, *labels]), partial(_read, keys))

    def measure(self, function: str, spelling: str) -> dict[Need, Floats]:
        return self.cluster(function).measure(Request(function, spelling))


def spread(y_true: Any, y_pred: Any, weight: Any, by: Any = None) -> Spread | None:
    labels = by.values() if isinstance(by, Mapping) else [by]
    if not any(map(dask.is_collection, (y_true, y_pred, weight, *labels))):
        return None
    *values, by = dask.as_arrays(y_true, y_pred, weight, by)
    return Spread(values, by)
