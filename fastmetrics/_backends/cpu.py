"""The CPU back end.

Rows are cut into *segments* of a fixed length, each with its own cells, which merge in
order: so the result has the same bits at any thread count. A thread takes a *tile*, one
segment of a few outputs, and walks it in *blocks* that stay in cache. Each
statistic's small loop runs over the block in turn. Memory is thus read once, and yet
kernels compile per statistic and not per combination of them.
"""

import contextlib
from collections.abc import Callable
from typing import cast

import numpy as np
from numba import types

from fastmetrics._backends import blocks, loaders, threads
from fastmetrics._backends.blocks import TABLE, Table
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.chunk import Chunk
from fastmetrics._core.plan import Plan, State
from fastmetrics._core.statistic import (
    ABSORB,
    BLOCK,
    BLOCK_ROWS,
    CELL,
    MERGE,
    SEGMENT_ROWS,
    Statistic,
)
from fastmetrics._jit.intrinsics import caller, fetch_add, floats_at
from fastmetrics._jit.kernel import Kernel, array, jitable, kernel

_INTERLEAVED_OUTPUTS = 8  # in a tile of a C-ordered array, where they share cache lines
_MOST_OUTPUTS = 256  # in a tile of very short columns
_VALUES_PER_THREAD = 2 * SEGMENT_ROWS  # less does not repay waking a thread
_DIRECT_VALUES = 2**20  # less does not repay compiling a kernel for one layout
_TILES_PER_CALL = 32  # then the caller's thread looks for Ctrl-C

# A program has a line for each statistic.
KERNEL, FIRST_FIELD, END_FIELD, STORE, STORE_WIDTH = range(5)
# What the threads of a pass share.
NEXT_TILE, INVALID = range(2)

# What to do with a block that raises an alarm.
CHECK, OMIT, GIVE_UP = range(3)

_absorb = caller(ABSORB)
_merge = caller(MERGE)
_fetch = caller(types.int64(TABLE, types.int64, types.int64, CELL))


class NonFiniteError(Exception):
    """A pass met infinity, or a missing value that it was not told to omit."""


@jitable
def _drop_missing(y: Floats, p: Floats, w: Floats, scratch: Floats) -> int:
    """Pack complete rows into scratch and count them; -1 if any value is infinite."""
    kept, infinite = np.uint64(0), False
    for i in range(len(y)):
        a, b, c = y[i], p[i], w[i]
        scratch[0, kept], scratch[1, kept], scratch[2, kept] = a, b, c
        infinite |= (abs(a) == np.inf) | (abs(b) == np.inf) | (abs(c) == np.inf)
        kept += np.uint64((a == a) & (b == b) & (c == c))
    return -1 if infinite else int(np.int64(kept))


@jitable
def _absorb_block(
    program: Table, y: Floats, p: Floats, w: Floats, cells: Floats, output: int, finite: bool
) -> bool:
    """Run each statistic on a block, unless the first one raises an alarm."""
    for line in range(len(program)):
        step = program[line]
        width = step[STORE_WIDTH]
        store = floats_at(step[STORE] + 8 * output * width, width)
        cell = cells[step[FIRST_FIELD] : step[END_FIELD]]
        if not _absorb(step[KERNEL], (y, p, w, cell, store, finite or line > 0)):
            return False
    return True


@jitable
def _copy_cells(source: Floats, target: Floats) -> None:
    for field in range(len(source)):
        target[field] = source[field]


@kernel(
    types.boolean(
        *[TABLE] * 4,
        types.UniTuple(types.int64, 4),
        array(types.float64, 3),
        array(types.int64),
        *[array(types.float64, 2)] * 2,
    )
)
def _reduce_tiles(
    program: Table,
    truth: Table,
    prediction: Table,
    weight: Table,
    job: tuple[int, int, int, int],
    partials: Floats,
    shared: Table,
    scratch: Floats,
    cells: Floats,
) -> bool:
    """Take tiles for a short while, and say whether more may be left.

    A tile is summed in the thread's own `cells`: neighbours in `partials` share cache
    lines, and writing there for each block halved the speed.
    """
    fetch, rows, first_output, on_alarm = job
    segments, outputs = len(partials), partials.shape[1]
    for _ in range(_TILES_PER_CALL):
        tile = fetch_add(np.int64(shared.ctypes.data) + 8 * NEXT_TILE, 1)
        first, segment = tile // segments * len(cells), tile % segments
        if first >= outputs or shared[INVALID]:
            return False
        width = min(len(cells), outputs - first)
        for k in range(width):
            _copy_cells(partials[segment, first + k], cells[k])

        start = segment * SEGMENT_ROWS
        for row in range(start, min(start + SEGMENT_ROWS, rows), BLOCK_ROWS):
            size = min(BLOCK_ROWS, rows - row)
            for k in range(width):
                output = first_output + first + k
                y = floats_at(_fetch(fetch, (truth, output, row, scratch[0, :size])), size)
                p = floats_at(_fetch(fetch, (prediction, output, row, scratch[1, :size])), size)
                w = y
                if len(weight):
                    w = floats_at(_fetch(fetch, (weight, 0, row, scratch[2, :size])), size)
                if _absorb_block(program, y, p, w, cells[k], first + k, False):
                    continue
                kept = -1 if on_alarm == GIVE_UP else _drop_missing(y, p, w, scratch)
                if kept < (0 if on_alarm == OMIT else size):
                    shared[INVALID] = 1
                    return False
                if kept:
                    y, p, w = scratch[0, :kept], scratch[1, :kept], scratch[2, :kept]
                    _absorb_block(program, y, p, w, cells[k], first + k, True)

        for k in range(width):
            _copy_cells(cells[k], partials[segment, first + k])
    return True


@kernel(types.void(TABLE, array(types.float64, 3)))
def _merge_segments(program: Table, partials: Floats) -> None:
    for segment in range(1, len(partials)):
        for output in range(partials.shape[1]):
            for line in range(len(program)):
                first, end = program[line, FIRST_FIELD], program[line, END_FIELD]
                cell = partials[0, output][first:end]
                _merge(program[line, KERNEL], (cell, partials[segment, output][first:end]))


def _program(
    plan: Plan, kernels: list[Kernel], stores: dict[Statistic, Floats], thread: int = 0
) -> Table:
    lines = []
    for (statistic, fields), each in zip(plan.fields.items(), kernels, strict=True):
        store = (0, 0)
        if statistic in stores:
            own = stores[statistic][0 if statistic.shares_store else thread]
            store = (own.ctypes.data, statistic.store_width)
        lines.append((each.address, fields.start, fields.stop, *store))
    return np.array(lines, dtype=np.int64)


def _new_stores(plan: Plan, outputs: int, workers: int) -> dict[Statistic, Floats]:
    stores = {}
    for statistic in plan.fields:
        if statistic.store_width:
            copies = 1 if statistic.shares_store else workers
            stores[statistic] = np.empty((copies, outputs, statistic.store_width))
            statistic.start_stores(stores[statistic])
    return stores


def _scratch() -> Floats:
    """A block for each operand, aligned so that no vector straddles two cache lines."""
    space = np.empty(3 * BLOCK_ROWS + 8)
    skip = -space.ctypes.data % 64 // 8
    return space[skip : skip + 3 * BLOCK_ROWS].reshape(3, BLOCK_ROWS)


def _interleaved(chunk: Chunk) -> bool:
    """Whether a row's outputs lie side by side. Otherwise each is best read on its own."""
    strides = (operand.pieces[0].values.strides for operand in chunk.operands)
    return any(abs(each[-1]) < abs(each[0]) for each in strides)


_NO_WEIGHT = np.empty((0, 0), dtype=np.int64)


def _direct_kernels(plan: Plan, chunk: Chunk) -> list[Kernel] | None:
    """Kernels that read y and p as stored, where they need converting and are alike."""
    pieces = (*chunk.truth.pieces, *chunk.prediction.pieces)
    if chunk.rows * len(chunk.outputs) < _DIRECT_VALUES or len(pieces) > 2:
        return None
    read, other = map(loaders.direct_reader, pieces)
    if read is None or read is not other or blocks.is_plain(pieces[0]):
        return None
    kernels = [s.absorb_directly(chunk.weight is not None, read) for s in plan.fields]
    return None if None in kernels else cast(list[Kernel], kernels)


def reduce(plan: Plan, chunk: Chunk) -> State:
    """Run a plan's statistics over a chunk that has at least one row."""
    if direct := _direct_kernels(plan, chunk):
        with contextlib.suppress(NonFiniteError):
            return _reduce(plan, chunk, direct, GIVE_UP)
    kernels = [statistic.absorb(chunk.weight is not None) for statistic in plan.fields]
    return _reduce(plan, chunk, kernels, OMIT if chunk.omit_missing else CHECK)


def _reduce(plan: Plan, chunk: Chunk, kernels: list[Kernel], on_alarm: int) -> State:
    rows, outputs = chunk.rows, len(chunk.outputs)
    segments = -(-rows // SEGMENT_ROWS)
    least = _INTERLEAVED_OUTPUTS if _interleaved(chunk) else 1
    tile_outputs = min(max(least, SEGMENT_ROWS // rows), _MOST_OUTPUTS, outputs)
    tiles = segments * -(-outputs // tile_outputs)
    workers = min(threads.get_num_threads(), tiles, rows * outputs // _VALUES_PER_THREAD)
    workers = max(workers, 1)

    partials = np.empty((segments, outputs, plan.width))
    partials[:] = plan.identity(outputs)
    stores = _new_stores(plan, outputs, workers)
    truth = blocks.describe(chunk.truth, as_stored=on_alarm == GIVE_UP)
    prediction = blocks.describe(chunk.prediction, as_stored=on_alarm == GIVE_UP)
    weight = blocks.describe(chunk.weight) if chunk.weight else _NO_WEIGHT
    job = (blocks.fetch.address, rows, chunk.outputs.start, on_alarm)
    programs = [_program(plan, kernels, stores, thread) for thread in range(workers)]
    shared = np.zeros(2, dtype=np.int64)
    run = _reduce_tiles.run

    def work(thread: int) -> bool:
        own = _scratch(), np.empty((tile_outputs, plan.width))
        return bool(run(programs[thread], truth, prediction, weight, job, partials, shared, *own))

    def stop() -> None:
        shared[NEXT_TILE] = tiles

    threads.share(work, workers, stop)
    if shared[INVALID]:
        raise NonFiniteError
    if segments > 1:
        merges = [statistic.merge() for statistic in plan.fields]
        _merge_segments.run(_program(plan, merges, {}), partials)
    return State(plan, partials[0], stores)


@kernel(types.boolean(TABLE, BLOCK, BLOCK, BLOCK, CELL))
def _reduce_segment(program: Table, y: Floats, p: Floats, w: Floats, cells: Floats) -> bool:
    for row in range(0, len(y), BLOCK_ROWS):
        end = row + BLOCK_ROWS
        if not _absorb_block(program, y[row:end], p[row:end], w[row:end], cells, 0, False):
            return False
    return True


def segment_reducer(
    plan: Plan, weighted: bool
) -> Callable[[Floats, Floats, Floats], list[float] | None]:
    """Prepare `reduce` for contiguous float64 vectors of one segment.

    It gives the same bits, in a microsecond where `reduce` takes tens. The result is
    the fields, or None on an alarm. Without weights, pass any vector of the same length.
    """
    absorbs = [statistic.absorb(weighted) for statistic in plan.fields]
    program = _program(plan, absorbs, {})
    identity = plan.identity(1)[0]
    run = _reduce_segment.run

    def reduce_vectors(y: Floats, p: Floats, w: Floats) -> list[float] | None:
        cells = identity.copy()
        return cells.tolist() if run(program, y, p, w, cells) else None

    return reduce_vectors
