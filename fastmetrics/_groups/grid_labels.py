"""The ``by`` argument on a grid: a label for each place along one reduced axis."""

from collections.abc import Mapping

import numpy as np

from fastmetrics._cpu.codes import SHORTEST_RUNS, Codes, IntegerRange, Words
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.keys import Keys
from fastmetrics._groups.labels import LabelType
from fastmetrics._views.grid import Grid


def keys_along(
    function: str, by: object, grid: Grid, declared: Mapping[str, LabelType] | None
) -> Keys:
    """Return the keys of a grid's rows, from labels for the places along its labelled axis."""
    if grid.labelled is None:
        raise ValueError("by labels a reduced axis, and none is reduced.")
    length, axis = grid.shape[grid.labelled], grid.labelled
    unit = f"places along {grid.dims[axis]!r}" if grid.dims else f"places along axis {axis}"
    keys = Keys(function, by, length, "by", declared, unit)
    if length == grid.size(grid.order) or not grid.size(grid.order):
        return keys
    return _RepeatedKeys(keys, length, grid.size(grid.order[grid.order.index(axis) + 1 :]))


class _RepeatedKeys(Keys):
    """Keys in which each of `length` labels holds for `run` rows, and then all come round again."""

    def __init__(self, keys: Keys, length: int, run: int) -> None:
        self.names, self._keys, self._length, self._run = keys.names, keys, length, run
        self._encoded: tuple[Words, GroupIndex] | None = None

    def cheap_integer_range(self, span: range) -> IntegerRange | None:
        return None

    def encode(
        self, span: range, integer_range: IntegerRange | None = None
    ) -> tuple[Codes, GroupIndex]:
        if not self._encoded:
            codes, index = self._keys.encode(range(self._length))
            self._encoded = codes.of_rows(), index
        id_of_place, index = self._encoded
        runs = np.arange(span.start // self._run, 1 - (-span.stop // self._run), dtype=np.int64)
        codes, occurring = of_integers(id_of_place[runs[:-1] % self._length])
        edges = (runs * self._run).clip(span.start, span.stop) - span.start
        codes = Codes(codes.of_rows(), codes.size, edges=edges)
        if self._run < SHORTEST_RUNS:
            codes = Codes(codes.of_rows(), codes.size)
        return codes, index.take(occurring)
