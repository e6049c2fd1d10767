"""Where to cut arrays, some of them Dask's, into blocks that are worth a task and fit in one."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._distributed import dask

_JOINED_VALUES = 2**23  # in a block that is made of smaller ones
_KEPT_BYTES = 2**27  # for the quantiles of a band
_LEAST_ROWS = 64  # in a block of many outputs, or its state would outweigh its values
MANY_OUTPUTS = 2**10

BROADCAST = -1  # in place of the axis that an array is cut along


class Cuts(NamedTuple):
    lengths: tuple[tuple[int, ...], ...]  # of the blocks along each axis
    depth: int = 1  # the values that a prediction has at each place

    @property
    def _most(self) -> int:
        return _JOINED_VALUES // self.depth

    def size(self, axes: Iterable[int] | None = None) -> int:
        """That of the largest block, along these axes or all."""
        return math.prod(
            max(own) for k, own in enumerate(self.lengths) if axes is None or k in axes
        )

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(len(self.lengths[axis]) for axis in axes)

    def _with(self, axis: int, lengths: Iterable[int]) -> "Cuts":
        return Cuts((*self.lengths[:axis], tuple(lengths), *self.lengths[axis + 1 :]), self.depth)

    def whole(self, axes: Sequence[int]) -> "Cuts":
        lengths = ((sum(own),) if k in axes else own for k, own in enumerate(self.lengths))
        return Cuts(tuple(lengths), self.depth)

    def resized(self, axes: Sequence[int], most: int, split: bool) -> "Cuts":
        """Split blocks down to some size along these axes; or join them up to it."""
        cuts = self
        for axis in sorted(axes, reverse=not split):
            own = cuts.lengths[axis]
            longest = max(most * max(own) // cuts.size(axes), 1)
            cuts = cuts._with(axis, _split(own, longest) if split else _joined(own, longest))
        return cuts

    def for_cluster(self, reduced: Sequence[int], kept: Sequence[int], cell_bytes: int) -> "Cuts":
        """`cell_bytes` is what an output keeps for quantiles, if its rows are in several blocks."""

        def fits(joined: Cuts) -> bool:
            return joined.size() <= max(self._most, self.size())

        if self.count(kept) >= max(self.count(reduced), 2) and fits(self.whole(reduced)):
            return self.whole(reduced)
        cuts = self.whole(kept) if fits(self.whole(kept)) else self
        if cell_bytes and cuts.count(reduced) > 1:
            cuts = cuts.resized(kept, _KEPT_BYTES // cell_bytes, split=True)
        if cuts.size(kept) < MANY_OUTPUTS:
            return cuts
        rows = min(_LEAST_ROWS, self._most // cuts.size(kept))
        return cuts.resized(reduced, rows, split=False)

    def for_stream(self, reduced: Sequence[int], kept: Sequence[int]) -> "Cuts":
        """Each block has every output."""
        cuts = self.whole(kept)
        rows = max(self._most, self.size()) // cuts.size(kept)
        return cuts.resized(reduced, rows, split=cuts.size(reduced) > rows)


def _split(lengths: Sequence[int], most: int) -> Iterable[int]:
    return (min(most, n - start) for n in lengths for start in range(0, n, most))


def _joined(lengths: Sequence[int], most: int) -> Iterable[int]:
    joined = [lengths[0]]
    for length in lengths[1:]:
        if joined[-1] + length <= most:
            joined[-1] += length
        else:
            joined.append(length)
    return joined


def given_cuts(shape: Sequence[int], arrays: list[Any], along: list[tuple[int, ...]]) -> Cuts:
    """Along each axis, those of the first of Dask's arrays that has it."""
    found: dict[int, tuple[int, ...]] = {}
    for array, own in zip(arrays, along, strict=True):
        if dask.is_collection(array):
            found = dict(zip(own, array.chunks, strict=False)) | found
    return Cuts(tuple(tuple(filter(None, found.get(k, (n,)))) for k, n in enumerate(shape)))


class CutArrays:
    """Arrays, all cut alike. `along` has the axis of the data that each of theirs is cut along."""

    def __init__(self, arrays: list[Any], along: list[tuple[int, ...]], cuts: Cuts) -> None:
        self._along, self._edges = along, [[0, *itertools.accumulate(n)] for n in cuts.lengths]
        self._parts: dict[tuple[int, ...], Any] = {}  # so that each is sent only once
        self.arrays = list(arrays)
        for number, array in enumerate(arrays):
            if dask.is_collection(array):
                axes = (*along[number], BROADCAST)[: array.ndim]
                chunks = (-1 if axis == BROADCAST else cuts.lengths[axis] for axis in axes)
                self.arrays[number] = array.rechunk(tuple(chunks))

    def indexes(self, axes: Sequence[int]) -> list[dict[int, int]]:
        """Of the blocks along some axes."""
        numbers = (range(len(self._edges[axis]) - 1) for axis in axes)
        return [dict(zip(axes, each, strict=True)) for each in itertools.product(*numbers)]

    def span(self, axis: int, number: int) -> slice:
        return slice(None) if axis == BROADCAST else slice(*self._edges[axis][number : number + 2])

    def block(self, index: dict[int, int]) -> tuple[tuple[int, ...], list[Any]]:
        """Its origin, and each array's part as `dask.of_blocks` takes it."""
        origin = tuple(own[index.get(axis, 0)] for axis, own in enumerate(self._edges))
        return origin, [self._part(number, index) for number in range(len(self.arrays))]

    def computed(self, index: dict[int, int]) -> list[Any]:
        """A block as a task would get it, in this process."""
        origin, parts = self.block(index)
        pairs = zip(self.arrays, parts, strict=True)
        lazy = (array.blocks[own] if dask.is_collection(array) else own for array, own in pairs)
        return [origin, *dask.computed(*lazy)]

    def _part(self, number: int, index: dict[int, int]) -> Any:
        array, along = self.arrays[number], self._along[number]
        at = tuple(index.get(axis, 0) for axis in along)
        if dask.is_collection(array):
            return (*at, 0)[: array.ndim]
        if array is not None and (number, *at) not in self._parts:
            spans = tuple(map(self.span, along, at))
            cut = spans if isinstance(array, np.ndarray) else spans[0]
            self._parts[number, *at] = getattr(array, "iloc", array)[cut]
        return self._parts.get((number, *at))
