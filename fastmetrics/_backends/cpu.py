"""The CPU back end.

Rows are cut into *segments* of a fixed length, each with its own cells, which merge in
order: so the result has the same bits at any thread count. A thread takes a *tile*, one
segment of a few outputs, and walks it in *blocks* that fit the first-level cache. Each
statistic's small loop runs over the block in turn. Memory is thus read once, and yet
kernels compile per statistic and not per combination of them.
"""

from collections.abc import Callable

import numpy as np
from numba import types

from fastmetrics._backends import blocks, threads
from fastmetrics._backends.blocks import TABLE, Table
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.chunk import Chunk
from fastmetrics._core.plan import Plan, State
from fastmetrics._core.statistic import ABSORB, BLOCK, BLOCK_ROWS, CELL, MERGE, Statistic
from fastmetrics._jit.intrinsics import caller, fetch_add, floats_at
from fastmetrics._jit.kernel import array, jitable, kernel

SEGMENT_ROWS = 64 * BLOCK_ROWS
_TILE_OUTPUTS = 8  # neighbours in a C-ordered array share cache lines
_VALUES_PER_THREAD = 2 * SEGMENT_ROWS  # less does not repay waking a thread
_TILES_PER_CALL = 32  # then the caller's thread looks for Ctrl-C

# A program has a line for each statistic.
KERNEL, FIRST_FIELD, END_FIELD, STORE, STORE_WIDTH = range(5)
# What the threads of a pass share.
NEXT_TILE, INVALID = range(2)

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


@kernel(
    types.boolean(
        TABLE,
        TABLE,
        TABLE,
        TABLE,
        types.UniTuple(types.int64, 5),
        array(types.float64, 3),
        array(types.float64, 2),
        array(types.int64),
    )
)
def _reduce_tiles(
    program: Table,
    truth: Table,
    prediction: Table,
    weight: Table,
    job: tuple[int, int, int, int, int],
    partials: Floats,
    scratch: Floats,
    shared: Table,
) -> bool:
    """Take tiles for a short while, and say whether more may be left."""
    fetch, rows, first_output, tile_outputs, omit_missing = job
    segments, outputs = len(partials), partials.shape[1]
    weighted = len(weight) > 0
    for _ in range(_TILES_PER_CALL):
        tile = fetch_add(np.int64(shared.ctypes.data) + 8 * NEXT_TILE, 1)
        band, segment = divmod(tile, segments)
        if band * tile_outputs >= outputs or shared[INVALID]:
            return False
        start = segment * SEGMENT_ROWS
        for row in range(start, min(start + SEGMENT_ROWS, rows), BLOCK_ROWS):
            size = min(BLOCK_ROWS, rows - row)
            for k in range(band * tile_outputs, min((band + 1) * tile_outputs, outputs)):
                output = first_output + k
                y = floats_at(_fetch(fetch, (truth, output, row, scratch[0, :size])), size)
                p = floats_at(_fetch(fetch, (prediction, output, row, scratch[1, :size])), size)
                w = y
                if weighted:
                    w = floats_at(_fetch(fetch, (weight, 0, row, scratch[2, :size])), size)
                cells = partials[segment, k]
                if _absorb_block(program, y, p, w, cells, k, False):
                    continue
                kept = _drop_missing(y, p, w, scratch)
                if kept < (0 if omit_missing else size):
                    shared[INVALID] = 1
                    return False
                if kept:
                    y, p, w = scratch[0, :kept], scratch[1, :kept], scratch[2, :kept]
                    _absorb_block(program, y, p, w, cells, k, True)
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
    plan: Plan, addresses: list[int], stores: dict[Statistic, Floats], thread: int = 0
) -> Table:
    lines = []
    for (statistic, fields), address in zip(plan.fields.items(), addresses, strict=True):
        store = (0, 0)
        if statistic in stores:
            own = stores[statistic][0 if statistic.shares_store else thread]
            store = (own.ctypes.data, statistic.store_width)
        lines.append((address, fields.start, fields.stop, *store))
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


_NO_WEIGHT = np.empty((0, 0), dtype=np.int64)


def reduce(plan: Plan, chunk: Chunk) -> State:
    """Run a plan's statistics over a chunk that has at least one row."""
    rows, outputs = chunk.rows, len(chunk.outputs)
    segments = -(-rows // SEGMENT_ROWS)
    tile_outputs = max(_TILE_OUTPUTS, SEGMENT_ROWS // rows)
    tiles = segments * -(-outputs // tile_outputs)
    workers = min(threads.get_num_threads(), tiles, rows * outputs // _VALUES_PER_THREAD)
    workers = max(workers, 1)

    partials = np.empty((segments, outputs, plan.width))
    partials[:] = plan.identity(outputs)
    stores = _new_stores(plan, outputs, workers)
    tables = [blocks.describe(operand) for operand in chunk.operands]
    truth, prediction, weight = (*tables, _NO_WEIGHT)[:3]
    job = (
        blocks.fetch.address,
        rows,
        chunk.outputs.start,
        tile_outputs,
        int(chunk.omit_missing),
    )
    absorbs = [s.absorb(chunk.weight is not None).address for s in plan.fields]
    programs = [_program(plan, absorbs, stores, thread) for thread in range(workers)]
    shared = np.zeros(2, dtype=np.int64)
    run = _reduce_tiles.run

    def work(thread: int) -> bool:
        operands = (truth, prediction, weight)
        return bool(run(programs[thread], *operands, job, partials, _scratch(), shared))

    def stop() -> None:
        shared[NEXT_TILE] = tiles

    threads.share(work, workers, stop)
    if shared[INVALID]:
        raise NonFiniteError
    if segments > 1:
        merges = [statistic.merge().address for statistic in plan.fields]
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
    absorbs = [statistic.absorb(weighted).address for statistic in plan.fields]
    program = _program(plan, absorbs, {})
    identity = plan.identity(1)[0]
    run = _reduce_segment.run

    def reduce_vectors(y: Floats, p: Floats, w: Floats) -> list[float] | None:
        cells = identity.copy()
        return cells.tolist() if run(program, y, p, w, cells) else None

    return reduce_vectors
