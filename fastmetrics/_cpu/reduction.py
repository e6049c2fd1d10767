"""A pass over a chunk, on threads.

Rows are cut into *segments* by the chunk's shape alone, each with its own cells, which merge in
order: so the result has the same bits at any thread count. A thread takes a *tile*, one
segment of a few outputs, and walks it in *blocks* that stay in cache. Each
statistic's small loop runs over the block in turn. Memory is thus read once, and yet
kernels compile per statistic and not per combination of them.
"""

import contextlib
from typing import cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, loaders
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    GIVE_UP,
    NonFiniteError,
    assemble,
    new_scratch,
    pool,
    update_kernels,
)
from fastmetrics._cpu.row_major import program_across
from fastmetrics._cpu.tiles import INVALID, NEXT_TILE, Job, reduce_tiles
from fastmetrics._cpu.transposed import NO_STRIPS, Strips
from fastmetrics._jit.kernel import Kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    SEGMENT_ROWS,
    SHEET_OUTPUTS,
    Layout,
    Reduced,
    Statistic,
)
from fastmetrics._statistics.sums import Count
from fastmetrics._views.chunk import Chunk

_SHARING_OUTPUTS = 8  # in a tile, where they share cache lines or weights
_MOST_OUTPUTS = 256  # in a tile of very short columns
_SHEETS = 32  # tiles of them in a pass, where it has the rows
_DIRECT_VALUES = 2**20  # less does not repay compiling a kernel for one layout
_VALUES_PER_CALL = 2**21  # then the caller's thread looks for Ctrl-C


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


def _has_one_weight(chunk: Chunk) -> bool:
    return chunk.weight is not None and chunk.weight.outputs == 1


def _direct_kernels(layout: Layout, chunk: Chunk) -> list[Kernel] | None:
    """Kernels that read y and p as stored, where they need converting and are alike."""
    pieces = (*chunk.truth.pieces, *chunk.prediction.pieces)
    if chunk.rows * len(chunk.outputs) < _DIRECT_VALUES or len(pieces) > 2:
        return None
    storage, other = map(loaders.direct_storage, pieces)
    if storage is None or storage != other or blocks.is_plain(pieces[0]):
        return None
    kernels = [s.update_directly(chunk.weight is not None, storage) for s in layout.fields]
    return None if None in kernels else cast(list[Kernel], kernels)


def reduce(layout: Layout, chunk: Chunk) -> Reduced:
    """Run a layout's statistics over a chunk that has at least one row."""
    direct = _direct_kernels(layout, chunk)
    weighted = chunk.weight is not None
    if direct or not chunk.omit_missing:  # alarms are then rare, and not worth preparing for
        with contextlib.suppress(NonFiniteError):
            kernels = direct or update_kernels(layout, weighted)
            return _reduce(layout, chunk, kernels, GIVE_UP, as_stored=bool(direct))
    kernels = update_kernels(layout, weighted)
    return _reduce(layout, chunk, kernels, cleaner(chunk.omit_missing).address, as_stored=False)


def _tile_shape(chunk: Chunk, strips: Strips, in_sheets: bool) -> tuple[int, int]:
    rows, outputs = chunk.rows, len(chunk.outputs)
    if in_sheets:  # memory is read fastest in long stretches, so threads share the rows
        segments = max(_SHEETS * SHEET_OUTPUTS // max(outputs, SHEET_OUTPUTS), 1)
        share = -(-rows // (segments * BLOCK_ROWS)) * BLOCK_ROWS
        return min(share, SEGMENT_ROWS), min(outputs, SHEET_OUTPUTS)
    least = _SHARING_OUTPUTS if _interleaved(chunk) or _has_one_weight(chunk) else 1
    width = strips.outputs or max(least, SEGMENT_ROWS // rows)
    return SEGMENT_ROWS, min(width, _MOST_OUTPUTS, outputs)


def _reduce(
    layout: Layout, chunk: Chunk, kernels: list[Kernel], clean: int, as_stored: bool
) -> Reduced:
    rows, outputs = chunk.rows, len(chunk.outputs)
    strips = NO_STRIPS if as_stored else Strips.of(chunk)
    across = program_across(layout, chunk)
    segment_rows, tile_outputs = _tile_shape(chunk, strips, in_sheets=len(across) > 0)
    segments = -(-rows // segment_rows)
    tiles = segments * -(-outputs // tile_outputs)
    workers = min(threads.worth(rows * outputs), tiles)

    identity = layout.identity(1 if all(each.starts_alike for each in layout.fields) else outputs)
    partials = np.empty((segments, outputs, layout.width))
    stores = _new_stores(layout, outputs, workers)
    tables = blocks.describe_chunk(chunk, as_stored)
    kernels_at = blocks.fetch.address, clean, *strips.transposers
    place = chunk.span.start, chunk.span.stop, chunk.outputs.start
    one_count = clean == GIVE_UP and not len(across) and [*layout.fields][-1] == Count()
    one_count &= chunk.weight is None or _has_one_weight(chunk)
    job = Job(*kernels_at, *place, segment_rows, strips.rows, _has_one_weight(chunk), one_count)
    programs = [assemble(layout, kernels, stores, thread) for thread in range(workers)]
    shared = np.zeros(2, dtype=np.int64)
    run = reduce_tiles.run

    # The padding keeps each thread's cells off its neighbour's cache lines.
    spaces = [
        (new_scratch(), np.empty((tile_outputs + 8, layout.width))[8:], strips.new_scratch())
        for _ in programs
    ]
    most = 1 + _VALUES_PER_CALL // (tile_outputs * min(rows + 64, segment_rows))

    def work(thread: int) -> bool:
        # Long stretches of memory are read fastest; short ones let the threads end together.
        left = tiles - shared.item(NEXT_TILE)
        count = min(most, 1 + left // (2 * workers - 1))
        own = job, count, identity, partials, shared, *spaces[thread]
        return left > 0 and bool(run(programs[thread], across, tables, *own))

    def stop() -> None:
        shared[NEXT_TILE] = tiles

    threads.share(work, workers, stop)
    if shared[INVALID]:
        raise NonFiniteError
    return Reduced(layout, pool(layout, partials)[0], stores)
