"""The ``by`` argument on a grid: a label for each place along one reduced axis."""

from typing import Any

import numpy as np

from fastmetrics._cpu.codes import SHORTEST_RUNS, Codes, IntegerRange
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.keys import Factors, Keys
from fastmetrics._groups.labels import LabelType
from fastmetrics._views.grid import Grid


def keys_along(function: str, by: Any, grid: Grid, declared: Any) -> Keys:
    if grid.labelled is None:
        raise ValueError("by labels a reduced axis, and none is reduced.")
    length, axis = grid.shape[grid.labelled], grid.labelled
    unit = f"places along {grid.dims[axis]!r}" if grid.dims else f"places along axis {axis}"
    keys = Keys(function, by, length, "by", declared, unit)
    if length == grid.size(grid.order) or not grid.size(grid.order):
        return keys
    return _Spread(keys, length, grid.size(grid.order[grid.order.index(axis) + 1 :]))


class _Spread(Keys):
    """Each label holds for a run of so many rows, and then the labels come round again."""

    def __init__(self, keys: Keys, length: int, run: int) -> None:
        self.names, self._keys, self._length, self._run = keys.names, keys, length, run
        self._found: tuple[Any, list[Any], tuple[LabelType, ...]] | None = None

    def cheap_integer_range(self, span: range) -> IntegerRange | None:
        return None

    def factorise(
        self, span: range, integer_range: IntegerRange | None = None
    ) -> tuple[Factors, tuple[LabelType, ...]]:
        if not self._found:
            factors, types = self._keys.factorise(range(self._length))
            self._found = factors.codes.of_rows(), factors.keys, types
        of_labels, keys, types = self._found
        runs = np.arange(span.start // self._run, 1 - (-span.stop // self._run), dtype=np.int64)
        codes, present = of_integers(of_labels[runs[:-1] % self._length])
        edges = (runs * self._run).clip(span.start, span.stop) - span.start
        codes = Codes(codes.of_rows(), codes.size, edges=edges)
        if self._run < SHORTEST_RUNS:
            codes = Codes(codes.of_rows(), codes.size)
        return Factors(codes, [key[present] for key in keys]), types
