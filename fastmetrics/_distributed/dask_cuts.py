"""Where to cut arrays, some of them Dask's, into blocks that are worth a task and fit in one."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._distributed import dask
from fastmetrics._recognition import AnyArray

_JOINED_VALUES = 2**23  # in a block that is made of smaller ones
_KEPT_BYTES = 2**27  # of buffered values, for the quantiles of an output batch
_LEAST_ROWS = 64  # in a block of many outputs, or its state would outweigh its values
MANY_OUTPUTS = 2**10

BROADCAST = -1  # in place of the axis that an array is cut along


class Cuts(NamedTuple):
    """How the data are cut into blocks along each axis."""

    lengths: tuple[tuple[int, ...], ...]  # of the blocks along each axis
    depth: int = 1  # the values that a prediction has at each position

    @property
    def _size_limit(self) -> int:
        """The most positions in a block: those of a joined one, or of the largest there is."""
        return max(_JOINED_VALUES // self.depth, self.size(range(len(self.lengths))))

    def size(self, axes: Iterable[int]) -> int:
        """Return the number of positions in the largest block, counting only along some axes."""
        return math.prod(max(self.lengths[axis]) for axis in axes)

    def count(self, axes: Iterable[int]) -> int:
        """Return the number of blocks along some axes together."""
        return math.prod(len(self.lengths[axis]) for axis in axes)

    def whole(self, axes: Sequence[int]) -> "Cuts":
        """Return these cuts with a single block along each of some axes."""
        lengths = (
            (sum(blocks),) if axis in axes else blocks for axis, blocks in enumerate(self.lengths)
        )
        return Cuts(tuple(lengths), self.depth)

    def resized(self, axes: Sequence[int], size: int, split: bool) -> "Cuts":
        """Split blocks down to a size along some axes; or without `split`, join them up to it."""
        cuts, lengths = self, list(self.lengths)
        for axis in sorted(axes, reverse=not split):
            longest = max(size * max(lengths[axis]) // cuts.size(axes), 1)
            lengths[axis] = tuple((_split if split else _join)(lengths[axis], longest))
            cuts = Cuts(tuple(lengths), self.depth)
        return cuts

    def for_cluster(self, reduced: Sequence[int], kept: Sequence[int], cell_bytes: int) -> "Cuts":
        """Return the cuts for a cluster's tasks: all rows in each, or all outputs, if they fit.

        `cell_bytes` is what an output buffers for quantiles, if its rows are in several blocks.
        """

        def fits(joined: Cuts) -> bool:
            return joined.size(range(len(self.lengths))) <= self._size_limit

        if self.count(kept) >= max(self.count(reduced), 2) and fits(self.whole(reduced)):
            return self.whole(reduced)
        cuts = self.whole(kept) if fits(self.whole(kept)) else self
        if cell_bytes and cuts.count(reduced) > 1:
            cuts = cuts.resized(kept, _KEPT_BYTES // cell_bytes, split=True)
        if cuts.size(kept) < MANY_OUTPUTS:
            return cuts
        rows = min(_LEAST_ROWS, _JOINED_VALUES // self.depth // cuts.size(kept))
        return cuts.resized(reduced, rows, split=False)

    def for_stream(self, reduced: Sequence[int], kept: Sequence[int]) -> "Cuts":
        """Return the cuts for reading in this process, where each block must have every output."""
        cuts = self.whole(kept)
        rows = self._size_limit // cuts.size(kept)
        return cuts.resized(reduced, rows, split=cuts.size(reduced) > rows)


def _split(lengths: Sequence[int], most: int) -> Iterable[int]:
    """Return the lengths of blocks after cutting any that is longer than `most`."""
    return (min(most, n - start) for n in lengths for start in range(0, n, most))


def _join(lengths: Sequence[int], most: int) -> Iterable[int]:
    """Return the lengths of blocks after joining neighbours up to a length of `most`."""
    joined = [lengths[0]]
    for length in lengths[1:]:
        if joined[-1] + length <= most:
            joined[-1] += length
        else:
            joined.append(length)
    return joined


def given_cuts(shape: Sequence[int], arrays: list[AnyArray], along: list[tuple[int, ...]]) -> Cuts:
    """Return the arrays' present cuts: along each axis, those of the first Dask array to have it.

    `along` is as for `CutArrays`. Empty blocks are left out.
    """
    chunks: dict[int, tuple[int, ...]] = {}
    for array, axes in zip(arrays, along, strict=True):
        if dask.is_collection(array):
            chunks = dict(zip(axes, array.chunks, strict=False)) | chunks
    return Cuts(tuple(tuple(filter(None, chunks.get(axis, (n,)))) for axis, n in enumerate(shape)))


class CutArrays:
    """Arrays, in memory or Dask's, that are all cut into the same blocks.

    For each array, `along` has the axis of the data that each of its own axes is cut along. The
    index of a block maps axes to its number along them, which is 0 for any that is left out.
    """

    def __init__(self, arrays: list[AnyArray], along: list[tuple[int, ...]], cuts: Cuts) -> None:
        self._along = along
        self._edges = [[0, *itertools.accumulate(lengths)] for lengths in cuts.lengths]
        self._parts: dict[tuple[int, ...], AnyArray] = {}  # so that each is sent only once
        self.arrays = list(arrays)
        for number, array in enumerate(arrays):
            if dask.is_collection(array):
                axes = (*along[number], BROADCAST)[: array.ndim]
                chunks = (-1 if axis == BROADCAST else cuts.lengths[axis] for axis in axes)
                self.arrays[number] = array.rechunk(tuple(chunks))

    def indexes(self, axes: Sequence[int]) -> list[dict[int, int]]:
        """Return the index of every block along some axes."""
        numbers = (range(len(self._edges[axis]) - 1) for axis in axes)
        return [dict(zip(axes, index, strict=True)) for index in itertools.product(*numbers)]

    def span(self, axis: int, number: int) -> slice:
        """Return the positions that a block covers along an axis."""
        return slice(None) if axis == BROADCAST else slice(*self._edges[axis][number : number + 2])

    def block(self, index: dict[int, int]) -> tuple[tuple[int, ...], list[Any]]:
        """Return a block's first position, and each array's part as `dask.of_blocks` takes it."""
        origin = tuple(edges[index.get(axis, 0)] for axis, edges in enumerate(self._edges))
        return origin, [self._part(number, index) for number in range(len(self.arrays))]

    def computed(self, index: dict[int, int]) -> list[AnyArray]:
        """Compute a block in this process, and return it as a task would get it."""
        origin, parts = self.block(index)
        pairs = zip(self.arrays, parts, strict=True)
        lazy = (array.blocks[part] if dask.is_collection(array) else part for array, part in pairs)
        return [origin, *dask.computed(*lazy)]

    def _part(self, number: int, index: dict[int, int]) -> Any:
        """Return one array's part of a block: a block's index for Dask's, and otherwise a view."""
        array, along = self.arrays[number], self._along[number]
        position = tuple(index.get(axis, 0) for axis in along)
        if dask.is_collection(array):
            return (*position, 0)[: array.ndim]
        if array is not None and (number, *position) not in self._parts:
            spans = tuple(map(self.span, along, position))
            cut = spans if isinstance(array, np.ndarray) else spans[0]
            self._parts[number, *position] = getattr(array, "iloc", array)[cut]
        return self._parts.get((number, *position))
