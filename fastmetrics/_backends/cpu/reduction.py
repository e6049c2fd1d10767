"""A pass over a chunk, on threads.

Rows are cut into *segments* of a fixed length, each with its own cells, which merge in
order: so the result has the same bits at any thread count. A thread takes a *tile*, one
segment of a few outputs, and walks it in *blocks* that stay in cache. Each
statistic's small loop runs over the block in turn. Memory is thus read once, and yet
kernels compile per statistic and not per combination of them.
"""

import contextlib
from typing import cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._backends.chunk import Chunk
from fastmetrics._backends.cpu import blocks, loaders
from fastmetrics._backends.cpu.blocks import TABLE, TABLES, Table, Tables, fetch_from
from fastmetrics._backends.cpu.gaps import cleaner
from fastmetrics._backends.cpu.program import (
    GIVE_UP,
    NonFiniteError,
    absorb_block,
    absorb_kernels,
    assemble,
    copy_cells,
    new_scratch,
    pool,
)
from fastmetrics._backends.cpu.strips import NO_STRIPS, Strips, fetch_strip
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import fetch_add
from fastmetrics._jit.kernel import Kernel, kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import (
    INDEX,
    MATRIX,
    SEGMENT_ROWS,
    Layout,
    Reduced,
    Statistic,
)

_INTERLEAVED_OUTPUTS = 8  # in a tile of a C-ordered array, where they share cache lines
_MOST_OUTPUTS = 256  # in a tile of very short columns
_DIRECT_VALUES = 2**20  # less does not repay compiling a kernel for one layout
_VALUES_PER_CALL = 2**21  # then the caller's thread looks for Ctrl-C

# What the threads of a pass share.
NEXT_TILE, INVALID = range(2)


@kernel(
    types.boolean(
        TABLE,
        TABLES,
        types.UniTuple(types.int64, 9),
        MATRIX,
        types.Array(types.float64, 3),
        INDEX,
        *[MATRIX] * 2,
        types.Array(types.float64, 3),
    )
)
def _reduce_tiles(
    program: Table,
    tables: Tables,
    job: tuple[int, ...],
    identity: Floats,
    partials: Floats,
    shared: Table,
    scratch: Floats,
    cells: Floats,
    strips: Floats,
) -> bool:
    """Take a count of tiles, and say whether more may be left.

    A tile is summed in the thread's own `cells`: neighbours in `partials` share cache
    lines, and writing there for each block halved the speed.
    """
    fetch, first_row, end_row, first_output, clean, block_rows, turn_y, turn_p, count = job
    truth, prediction, weight = tables
    segments, outputs, gaps = len(partials), partials.shape[1], 0
    taken = fetch_add(np.int64(shared.ctypes.data) + 8 * NEXT_TILE, count)
    for tile in range(taken, taken + count):
        first, segment = tile // segments * len(cells), tile % segments
        if first >= outputs or shared[INVALID]:
            return False
        width, output = min(len(cells), outputs - first), first_output + first
        for k in range(width):
            copy_cells(identity[min(first + k, len(identity) - 1)], cells[k])

        start = first_row + segment * SEGMENT_ROWS
        for row in range(start, min(start + SEGMENT_ROWS, end_row), block_rows):
            size = min(block_rows, end_row - row)
            has_y = fetch_strip(turn_y, truth, output, row, size, strips[0][:width])
            has_p = fetch_strip(turn_p, prediction, output, row, size, strips[1][:width])
            for k in range(width):
                y = strips[0, k, :size] if has_y else scratch[0, :size]
                p = strips[1, k, :size] if has_p else scratch[1, :size]
                if not has_y:
                    (y,) = fetch_from(fetch, truth, output + k, row, y)
                if not has_p:
                    (p,) = fetch_from(fetch, prediction, output + k, row, p)
                w = y
                if len(weight):
                    (w,) = fetch_from(fetch, weight, output + k, row, scratch[2, :size])
                gaps = absorb_block(program, y, p, w, cells[k], first + k, scratch, clean, gaps > 0)
                if gaps < 0:
                    shared[INVALID] = 1
                    return False

        for k in range(width):
            copy_cells(cells[k], partials[segment, first + k])
    return True


def _new_stores(layout: Layout, outputs: int, workers: int) -> dict[Statistic, Floats]:
    stores = {}
    for statistic in layout.fields:
        if statistic.store_width:
            copies = 1 if statistic.shares_store else workers
            stores[statistic] = np.empty((copies, outputs, statistic.store_width))
            statistic.start_stores(stores[statistic])
    return stores


def _interleaved(chunk: Chunk) -> bool:
    """Whether a row's outputs lie side by side. Otherwise each is best read on its own."""
    strides = (operand.pieces[0].values.strides for operand in chunk.operands)
    return any(abs(each[-1]) < abs(each[0]) for each in strides)


def _direct_kernels(layout: Layout, chunk: Chunk) -> list[Kernel] | None:
    """Kernels that read y and p as stored, where they need converting and are alike."""
    pieces = (*chunk.truth.pieces, *chunk.prediction.pieces)
    if chunk.rows * len(chunk.outputs) < _DIRECT_VALUES or len(pieces) > 2:
        return None
    storage, other = map(loaders.direct_storage, pieces)
    if storage is None or storage != other or blocks.is_plain(pieces[0]):
        return None
    kernels = [s.absorb_directly(chunk.weight is not None, storage) for s in layout.fields]
    return None if None in kernels else cast(list[Kernel], kernels)


def reduce(layout: Layout, chunk: Chunk) -> Reduced:
    """Run a layout's statistics over a chunk that has at least one row."""
    direct = _direct_kernels(layout, chunk)
    weighted = chunk.weight is not None
    if direct or not chunk.omit_missing:  # alarms are then rare, and not worth preparing for
        with contextlib.suppress(NonFiniteError):
            kernels = direct or absorb_kernels(layout, weighted)
            return _reduce(layout, chunk, kernels, GIVE_UP, as_stored=bool(direct))
    kernels = absorb_kernels(layout, weighted)
    return _reduce(layout, chunk, kernels, cleaner(chunk.omit_missing).address, as_stored=False)


def _reduce(
    layout: Layout, chunk: Chunk, kernels: list[Kernel], clean: int, as_stored: bool
) -> Reduced:
    rows, outputs = chunk.rows, len(chunk.outputs)
    segments = -(-rows // SEGMENT_ROWS)
    strips = NO_STRIPS if as_stored else Strips.of(chunk)
    least = _INTERLEAVED_OUTPUTS if _interleaved(chunk) else 1
    tile_outputs = min(strips.outputs or max(least, SEGMENT_ROWS // rows), _MOST_OUTPUTS, outputs)
    tiles = segments * -(-outputs // tile_outputs)
    workers = min(threads.worth(rows * outputs), tiles)

    identity = layout.identity(1 if all(each.starts_alike for each in layout.fields) else outputs)
    partials = np.empty((segments, outputs, layout.width))
    stores = _new_stores(layout, outputs, workers)
    tables = blocks.describe_chunk(chunk, as_stored)
    place = chunk.span.start, chunk.span.stop, chunk.outputs.start
    job = blocks.fetch.address, *place, clean, strips.rows, *strips.transposers
    programs = [assemble(layout, kernels, stores, thread) for thread in range(workers)]
    shared = np.zeros(2, dtype=np.int64)
    run = _reduce_tiles.run

    # The padding keeps each thread's cells off its neighbour's cache lines.
    spaces = [
        (new_scratch(), np.empty((tile_outputs + 8, layout.width))[8:], strips.new_scratch())
        for _ in programs
    ]
    most = 1 + _VALUES_PER_CALL // (tile_outputs * min(rows + 64, SEGMENT_ROWS))

    def work(thread: int) -> bool:
        # Long stretches of memory are read fastest; short ones let the threads end together.
        left = tiles - shared.item(NEXT_TILE)
        count = min(most, 1 + left // (2 * workers - 1))
        own = (*job, count), identity, partials, shared, *spaces[thread]
        return left > 0 and bool(run(programs[thread], tables, *own))

    def stop() -> None:
        shared[NEXT_TILE] = tiles

    threads.share(work, workers, stop)
    if shared[INVALID]:
        raise NonFiniteError
    return Reduced(layout, pool(layout, partials)[0], stores)
