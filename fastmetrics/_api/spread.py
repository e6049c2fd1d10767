"""Dask arrays, in place of the arrays of `evaluate` and of the drop-in functions."""

import itertools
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
from fastmetrics._sources.alignment import by_name, warn_of_order
from fastmetrics._sources.arguments import to_chunk
from fastmetrics._sources.factors import Keys
from fastmetrics._sources.labels import LabelType, in_order_of, together


def _read(
    keys: dict[str, LabelType], request: Request, _: int, data: list[Any]
) -> Iterator[Checked]:
    first_row, y_true, y_pred, weight, *labels = data
    source = request.source(y_true, y_pred, weight, first_row)
    by = dict(zip(keys, labels, strict=True))
    yield source, request.keys(source, by or None, keys)


def _stand_in(array: Any) -> Any:
    """Something of the same shape, that takes no memory, for the usual checks."""
    return np.broadcast_to(np.int8(0), array.shape) if dask.is_collection(array) else array


class Spread(NamedTuple):
    """Arguments of which some are Dask's."""

    values: list[Any]  # y_true, y_pred and the weight
    by: Any
    labellings: dict[str, dask.Labelling]

    def _labelling(self, array: Any) -> dask.Labelling:
        name = array.name if dask.is_collection(array) else ""
        return self.labellings.get(name, dask.Labelling(set(), None))

    def check_indexes(self) -> None:
        y_true, y_pred, weight = self.values
        named = by_name(y_true=y_true, y_pred=y_pred, sample_weight=weight, by=self.by)
        sums = [
            (name, own) for name, each in named.items() if (own := self._labelling(each).checksums)
        ]
        for (first, own), (second, other) in itertools.combinations(sums, 2):
            if own[0] == other[0] and own[1] != other[1]:
                return warn_of_order("index", first, second)

    @property
    def stand_ins(self) -> list[Any]:
        return list(map(_stand_in, self.values))

    def cluster(self, function: str) -> Cluster:
        rows, by, keys = to_chunk(function, *self.stand_ins).rows, self.by, {}
        labels = [] if by is None else list(by.values()) if isinstance(by, Mapping) else [by]
        if by is not None:
            alike = (
                {k: _stand_in(v) for k, v in by.items()}
                if isinstance(by, Mapping)
                else _stand_in(by)
            )
            for name, column in zip(Keys(function, alike, rows).names, labels, strict=True):
                orders = self._labelling(column).orders
                keys[name] = together(name, (in_order_of(name, order) for order in orders))
        return Cluster(dask.of_arrays([*self.values, *labels]), partial(_read, keys))

    def measure(self, function: str, spelling: str) -> dict[Need, Floats]:
        return self.cluster(function).measure(Request(function, spelling))


def spread(y_true: Any, y_pred: Any, weight: Any, by: Any = None) -> Spread | None:
    labels = by.values() if isinstance(by, Mapping) else [by]
    if not any(map(dask.is_collection, (y_true, y_pred, weight, *labels))):
        return None
    (*values, by), labellings = dask.as_arrays(y_true, y_pred, weight, by)
    arguments = Spread(values, by, labellings)
    arguments.check_indexes()
    return arguments
