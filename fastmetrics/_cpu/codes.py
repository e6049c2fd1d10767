"""Integers as the codes of groups, read where they lie.

One survey of them finds their range, and whether equal ones come in runs. A code is then a value
less the least, or its rank if the range has gaps. So no array of codes need be written.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import integers_at, peek, stack_array
from fastmetrics._jit.kernel import jitable, kernel, subroutine
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK_ROWS, INDEX

Words: TypeAlias = NDArray[np.uint32]
WORDS = types.Array(types.uint32)
# For a kernel: the address of the values, their size, the bits to flip, and the least.
Stored: TypeAlias = tuple[int, int, int, int]
STORED, _FLIP, _LEAST = types.UniTuple(types.int64, 4), 2, 3

SHORTEST_RUNS = 16  # on average, for runs out of order to be quicker than a sort
# For `is_light`. Runs in order are not limited, since each is a group and needs a cell.
_FEW_RUNS, _NARROW_RANGE, _ROWS_PER_VALUE = 2**18, 2**20, 16
_NO_RANKS = np.empty(0, np.uint32)


def _flip(dtype: np.dtype[Any]) -> int:
    """The bits to flip in a value, once widened with zeros, for it to order as an int64."""
    if dtype.itemsize == 8:
        return 0 if dtype.kind == "i" else -(2**63)
    return 1 << (8 * dtype.itemsize - 1) if dtype.kind == "i" else 0


def _stored(values: NDArray[Any], start: int, least: int = 0) -> Stored:
    size = values.itemsize
    return values.ctypes.data + start * size, size, _flip(values.dtype), least


class Codes(NamedTuple):
    """A code below `size` for each row; or with `edges`, for each run of rows."""

    values: NDArray[Any]  # contiguous integers in the machine's byte order
    size: int
    least: int = 0  # once flipped
    ranks: Words = _NO_RANKS
    edges: Integers | None = None  # where each run begins, and then where the last ends

    def stored(self, start: int = 0) -> Stored:
        return _stored(self.values, start, self.least)

    def listed(self, out: Words | None = None) -> Words:
        """The code of each value."""
        codes = np.empty(len(self.values), np.uint32) if out is None else out
        cuts = threads.shares(len(codes))
        threads.each(
            lambda k: _list.run(self.stored(cuts[k].start), self.ranks, codes[cuts[k]]), len(cuts)
        )
        return codes

    def of_rows(self) -> Words:
        return self.listed() if self.edges is None else self.listed().repeat(np.diff(self.edges))


@subroutine
def _widen(address: int, size: int, flip: int, block: Integers) -> None:
    if size == 8:
        for i in range(len(block)):
            block[i] = peek(address, 8 * i, np.int64, False) ^ flip
    elif size == 4:
        for i in range(len(block)):
            block[i] = np.int64(peek(address, 4 * i, np.uint32, False)) ^ flip
    elif size == 2:
        for i in range(len(block)):
            block[i] = np.int64(peek(address, 2 * i, np.uint16, False)) ^ flip
    else:
        for i in range(len(block)):
            block[i] = np.int64(peek(address, i, np.uint8, False)) ^ flip


@jitable
def _fetch(stored: Stored, start: int, rows: int, room: Integers) -> tuple[Integers]:
    """So many values as int64, where they lie or in `room`. Only in a tuple may a view return."""
    address, size, flip, _ = stored
    address += start * size
    if size < 8 or flip:
        _widen(address, size, flip, room[:rows])
        address = int(np.int64(room.ctypes.data))
    return (integers_at(address, rows),)


@jitable
def fetch_codes(
    stored: Stored, ranks: Words, start: int, rows: int, room: Integers
) -> tuple[Integers, int]:
    """At most a block of numbers, and what to take from each for its code."""
    (block,), least = _fetch(stored, start, rows, room), stored[_LEAST]
    if not len(ranks):
        return block, least
    for i in range(rows):
        room[i] = ranks[np.uint64(block[i] - least)]
    return integers_at(np.int64(room.ctypes.data), rows), 0


@jitable
def load_codes(stored: Stored, ranks: Words, start: int, room: Integers, codes: Words) -> None:
    block, least = fetch_codes(stored, ranks, start, len(codes), room)
    for i in range(len(block)):
        codes[i] = block[i] - least


@kernel(types.void(STORED, WORDS, WORDS), prefetch=True)
def _list(stored: Stored, ranks: Words, codes: Words) -> None:
    room = stack_array(BLOCK_ROWS, np.int64)
    for start in range(0, len(codes), BLOCK_ROWS):
        load_codes(stored, ranks, start, room, codes[start : start + BLOCK_ROWS])


@kernel(types.UniTuple(types.int64, 3)(STORED, types.int64, INDEX), prefetch=True)
def _survey(stored: Stored, rows: int, changes: Integers) -> tuple[int, int, int]:
    """The least, the greatest and the falls. Each block is read with the row after it."""
    room = stack_array(ROOM, np.int64)
    (block,) = _fetch(stored, 0, 1, room)
    least, most, falls = block[0], block[0], 0
    for number in range(len(changes)):
        start = number * BLOCK_ROWS
        (block,) = _fetch(stored, start, min(BLOCK_ROWS + 1, rows - start), room)
        after, changed = block[1:], 0
        for i in range(len(after)):
            least, most = min(least, after[i]), max(most, after[i])
            changed += after[i] != block[i]
            falls += after[i] < block[i]
        changes[number] = changed
    return least, most, falls


@kernel(types.void(STORED, types.int64, types.int64, *[INDEX] * 3), prefetch=True)
def _find_runs(
    stored: Stored, first: int, rows: int, changes: Integers, edges: Integers, values: Integers
) -> None:
    room = stack_array(ROOM, np.int64)
    marks, places = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
    for number in range(len(changes)):
        if changes[number]:
            start = number * BLOCK_ROWS
            (block,) = _fetch(stored, start, min(BLOCK_ROWS + 1, rows - start), room)
            after = block[1:]
            for i in range(len(after)):
                marks[i] = after[i] != block[i]
            for k in range(min(list_marked(marks, len(after), places), changes[number])):
                edges[k], values[k] = (
                    first + start + 1 + places[k],
                    after[places[k]] ^ stored[_FLIP],
                )
            edges, values = edges[changes[number] :], values[changes[number] :]


@kernel(types.void(STORED, types.int64, types.Array(types.uint8)), prefetch=True)
def _note(stored: Stored, rows: int, occurs: Any) -> None:
    """It stops once the whole range has occurred, which is usually soon."""
    room, unseen = stack_array(BLOCK_ROWS, np.int64), 0
    for start in range(0, rows, BLOCK_ROWS):
        (block,) = _fetch(stored, start, min(BLOCK_ROWS, rows - start), room)
        for i in range(len(block)):
            code = np.uint64(block[i] - stored[_LEAST])
            if not occurs[code]:  # or the threads would fight over its cache line
                occurs[code] = 1
        while unseen < len(occurs) and occurs[unseen]:
            unseen += 1
        if unseen == len(occurs):
            return


class IntegerRange:
    """Of at least one integer."""

    def __init__(self, integers: NDArray[Any]) -> None:
        native = integers.dtype.newbyteorder("=")
        self.integers = np.require(integers, native, ["C", "A"])
        rows, ends = len(integers), []
        self._changes = np.empty(-(-rows // BLOCK_ROWS), np.int64)
        self._cuts = threads.cuts(len(self._changes), threads.worth(rows))

        def work(task: int) -> None:
            start, own = self._cuts[task].start * BLOCK_ROWS, self._changes[self._cuts[task]]
            ends.append(_survey.run(_stored(self.integers, start), rows - start, own))

        threads.each(work, len(self._cuts))
        least, most, falls = zip(*ends, strict=True)
        self._least, self._span = min(least), max(most) - min(least) + 1
        self._ascending, self._runs = not any(falls), int(self._changes.sum()) + 1
        self._has_runs = self._ascending or SHORTEST_RUNS * self._runs <= rows

    @property
    def is_light(self) -> bool:
        """Whether the codes would take little memory beside that of the groups."""
        if self._has_runs:
            return self._ascending or self._runs <= _FEW_RUNS
        return bool(self._span <= max(_NARROW_RANGE, len(self.integers) // _ROWS_PER_VALUE))

    def runs(self) -> tuple[Integers, NDArray[Any]] | None:
        """The edges of the runs of equal values, and each one's value; if long or in order."""
        if not self._has_runs:
            return None
        integers, before = self.integers, self._changes.cumsum() - self._changes
        rows, count = len(integers), self._runs
        edges, values = np.empty(count + 1, np.int64), np.empty(count, np.int64)

        def work(task: int) -> None:
            cut = self._cuts[task]
            start, first = cut.start * BLOCK_ROWS, 1 + before[cut.start]
            own = self._changes[cut], edges[first:], values[first:]
            _find_runs.run(_stored(self.integers, start), start, rows - start, *own)

        threads.each(work, len(self._cuts))
        firsts = values.astype(integers.dtype, copy=False)
        edges[0], edges[-1], firsts[0] = 0, rows, integers[0]
        return edges, firsts

    def coded(self) -> tuple[Codes, NDArray[Any]] | None:
        """Codes that all occur, and the value of each, ascending; None if the range is too wide."""
        values, span = self.integers, self._span
        if span > max(2 * len(values), 4096):
            return None
        codes = Codes(values, span, self._least)
        occurs, cuts = np.zeros(span, np.uint8), threads.shares(len(values))
        threads.each(
            lambda k: _note.run(codes.stored(cuts[k].start), len(values[cuts[k]]), occurs),
            len(cuts),
        )
        present = np.flatnonzero(occurs.view(bool)).astype(np.int64, copy=False)
        if len(present) < span:
            ranks = np.empty(span, np.uint32)
            ranks[present] = np.arange(len(present), dtype=np.uint32)
            codes = codes._replace(size=len(present), ranks=ranks)
        present += self._least
        present ^= _flip(values.dtype)
        return codes, present.astype(values.dtype, copy=False)
