"""Running a layout's statistics over a chunk, on threads.

Rows are cut into *segments* by the chunk's shape alone. Each segment has its own cells, and those
merge in order, so the result has the same bits at any thread count. A thread takes a *tile*, which
is one segment of a few outputs, and walks it in *blocks* that stay in cache. Each statistic's small
loop runs over the block in turn. Memory is thus read once, and yet kernels compile per statistic
and not per combination of them.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks, loaders
from fastmetrics._cpu.blocks import TABLE, TABLES, Table, Tables, fetch_from
from fastmetrics._cpu.gaps import cleaner
from fastmetrics._cpu.program import (
    FIRST_FIELD,
    NO_CLEANER,
    NonFiniteError,
    aligned_empty,
    assemble,
    copy_floats,
    fused_kernels,
    merge_into,
    update_block,
    update_kernels,
)
from fastmetrics._cpu.row_major import (
    NO_TRANSPOSITION,
    Transposition,
    fetch_transposed,
    plan_transposition,
    row_major_program,
    update_row_major,
)
from fastmetrics._cpu.segments import Segments
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import fetch_add, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Flags, Floats, Integers
from fastmetrics._statistics.statistic import (
    BLOCK_ROWS,
    INDEX,
    MATRIX,
    ROW_MAJOR_OUTPUTS,
    SEGMENT_ROWS,
    Layout,
    Reduced,
    Statistic,
)
from fastmetrics._statistics.sums import Count
from fastmetrics._views.chunk import Chunk

_SHARING_OUTPUTS = 8  # in a tile, where the outputs share cache lines or weights
_MOST_OUTPUTS = 256  # in a tile of very short columns
_ROW_MAJOR_TILES = 32  # in a pass over row-major blocks, where it has enough rows
_DIRECT_VALUES = 2**20  # fewer do not repay compiling a kernel for one dtype and stride
_VALUES_PER_CALL = 2**21  # after so many, the kernel returns so that Python can see Ctrl-C
_SPARSE = 8  # a block is not worth transposing for fewer than one in so many of its outputs

# The counters that the threads of a pass share.
_NEXT_TILE, _INVALID = range(2)


class _Settings(NamedTuple):
    """The constants of one pass. The kernel gets them as a plain tuple of integers."""

    fetch: int  # the first four are addresses of kernels
    clean: int
    transpose_y: int
    transpose_p: int
    first_row: int
    first_output: int
    block_rows: int
    one_weight: int  # whether all outputs have the same weights
    one_count: int  # whether the last statistic is a `Count` that is the same for all outputs


# Indexes into that tuple.
_FETCH, _CLEAN, _TRANSPOSE_Y, _TRANSPOSE_P, _FIRST_ROW, _FIRST_OUTPUT = range(6)
_BLOCK_ROWS, _ONE_WEIGHT, _ONE_COUNT = range(6, len(_Settings._fields))


def reduce(layout: Layout, chunk: Chunk) -> Reduced:
    """Run a layout's statistics over a chunk that has at least one row, and return their state.

    Raises NonFiniteError for infinity, or for a missing value that the chunk does not omit.
    """
    starts_alike = all(statistic.starts_alike for statistic in layout.fields)
    identity = layout.identity(1 if starts_alike else len(chunk.outputs))
    cut = partial(Segments.consecutive, chunk.rows)
    cells, stores = reduce_segments(layout, identity, chunk, cut)
    return Reduced(layout, cells[0], stores)


def reduce_segments(
    layout: Layout, identity: Floats, chunk: Chunk, cut: Callable[[int], Segments]
) -> tuple[Floats, dict[Statistic, Floats]]:
    """Return the cells of each group of a chunk, shaped (groups, outputs, fields), and any stores.

    Cells start as copies of `identity`, which has a row for each output or one for all.
    `cut(rows)` gives the groups' segments, of about so many rows each.
    Raises NonFiniteError as `reduce` does.
    """
    direct = _direct_kernels(layout, chunk)
    if direct or not chunk.omit_missing:  # alarms are then rare, and not worth preparing for
        with contextlib.suppress(NonFiniteError):
            kernels = direct or _block_kernels(layout, chunk)
            return _run_pass(
                layout, identity, chunk, cut, kernels, NO_CLEANER, as_stored=bool(direct)
            )
    kernels, clean = _block_kernels(layout, chunk), cleaner(chunk.omit_missing).address
    return _run_pass(layout, identity, chunk, cut, kernels, clean, as_stored=False)


def _block_kernels(layout: Layout, chunk: Chunk) -> Sequence[Kernel | None]:
    """Return the kernels for blocks of float64. Only long columns repay compiling fused ones."""
    if chunk.weight is None and chunk.rows > SEGMENT_ROWS:
        return fused_kernels(layout, chunk.omit_missing)
    return update_kernels(layout, chunk.weight is not None)


def _direct_kernels(layout: Layout, chunk: Chunk) -> list[Kernel] | None:
    """Return kernels that read y and p without a float64 copy, or None if that would not pay.

    It pays for a large chunk whose y and p need converting, and have the same dtype and stride.
    """
    pieces = (*chunk.truth.pieces, *chunk.prediction.pieces)
    if chunk.rows * len(chunk.outputs) < _DIRECT_VALUES or len(pieces) > 2:
        return None
    storage, prediction_storage = map(loaders.direct_storage, pieces)
    if storage is None or storage != prediction_storage or blocks.is_plain(pieces[0]):
        return None
    weighted = chunk.weight is not None
    kernels = [statistic.update_directly(weighted, storage) for statistic in layout.fields]
    return None if None in kernels else cast(list[Kernel], kernels)


def _tile_shape(
    chunk: Chunk, transposition: Transposition, row_major: bool, one_weight: bool
) -> tuple[int, int]:
    """Return the number of rows and of outputs in each tile that a thread takes from a chunk."""
    rows, outputs = chunk.rows, len(chunk.outputs)
    if row_major:  # memory is read fastest in long stretches, so threads divide the rows
        segments = max(_ROW_MAJOR_TILES * ROW_MAJOR_OUTPUTS // max(outputs, ROW_MAJOR_OUTPUTS), 1)
        segment_rows = -(-rows // (segments * BLOCK_ROWS)) * BLOCK_ROWS
        return min(segment_rows, SEGMENT_ROWS), min(outputs, ROW_MAJOR_OUTPUTS)
    # Outputs that share neither cache lines nor weights are best read one at a time.
    all_strides = (operand.pieces[0].values.strides for operand in chunk.operands)
    interleaved = any(abs(strides[-1]) < abs(strides[0]) for strides in all_strides)
    fewest = _SHARING_OUTPUTS if interleaved or one_weight else 1
    width = transposition.outputs or max(fewest, SEGMENT_ROWS // rows)
    return SEGMENT_ROWS, min(width, _MOST_OUTPUTS, outputs)


def _new_stores(layout: Layout, outputs: int, workers: int) -> dict[Statistic, Floats]:
    """Allocate and initialise the stores of each statistic that needs more than its fields."""
    stores = {}
    for statistic in layout.fields:
        if statistic.store_width:
            copies = 1 if statistic.shares_store else workers
            stores[statistic] = np.empty((copies, outputs, statistic.store_width))
            statistic.start_stores(stores[statistic])
    return stores


def _run_pass(
    layout: Layout,
    identity: Floats,
    chunk: Chunk,
    cut: Callable[[int], Segments],
    kernels: Sequence[Kernel | None],
    clean: int,
    as_stored: bool,
) -> tuple[Floats, dict[Statistic, Floats]]:
    """Run update kernels over a chunk's tiles on threads, and merge each group's segments.

    `clean` is the address of the kernel that deals with a block that is not finite, or NO_CLEANER.
    `as_stored` says that the kernels read y and p without a float64 copy.
    """
    rows, outputs = chunk.rows, len(chunk.outputs)
    transposition = NO_TRANSPOSITION if as_stored else plan_transposition(chunk)
    row_major = row_major_program(layout, chunk)
    one_weight = chunk.weight is not None and chunk.weight.outputs == 1
    segment_rows, tile_outputs = _tile_shape(chunk, transposition, len(row_major) > 0, one_weight)
    segments = cut(segment_rows)
    tiles = len(segments.bounds) * -(-outputs // tile_outputs)
    workers = min(threads.threads_for(rows * outputs), tiles)

    partials = np.empty((len(segments.bounds), outputs, layout.width))
    stores = _new_stores(layout, outputs, workers)
    programs = [assemble(layout, kernels, stores, thread) for thread in range(workers)]
    tables = blocks.describe_chunk(chunk, as_stored)
    # With no rows omitted and one set of weights, every output has the same counts.
    same_counts = clean == NO_CLEANER and (chunk.weight is None or one_weight)
    settings = _Settings(
        blocks.fetch.address,
        clean,
        *transposition.transposers,
        first_row=chunk.span.start,
        first_output=chunk.outputs.start,
        block_rows=transposition.rows,
        one_weight=one_weight,
        one_count=same_counts and not len(row_major) and [*layout.fields][-1] == Count(),
    )
    shared = np.zeros(2, dtype=np.int64)
    run = _reduce_tiles.run

    # The padding keeps each thread's cells off its neighbour's cache lines.
    workspaces = [
        (
            aligned_empty(3, BLOCK_ROWS),
            np.empty((tile_outputs + 8, layout.width))[8:],
            transposition.new_scratch(),
        )
        for _ in range(workers)
    ]
    most_tiles = 1 + _VALUES_PER_CALL // (tile_outputs * (rows // len(partials) + 64))

    def work(thread: int) -> bool:
        # Long stretches of memory are read fastest; short ones let the threads end together.
        remaining = tiles - shared.item(_NEXT_TILE)
        count = min(most_tiles, 1 + remaining // (2 * workers - 1))
        arguments = row_major, tables, settings, *segments[:2], count, identity, partials, shared
        return remaining > 0 and bool(run(programs[thread], *arguments, *workspaces[thread]))

    def stop() -> None:
        shared[_NEXT_TILE] = tiles

    threads.share_work(work, workers, stop)
    if shared[_INVALID]:
        raise NonFiniteError
    return _merge_further(layout, partials, segments.further_groups), stores


def _merge_further(layout: Layout, partials: Floats, further_groups: Integers) -> Floats:
    """Return the cells of each group's first segment, with its further ones merged in, in order."""
    groups = len(partials) - len(further_groups)
    if groups == len(partials):
        return partials
    # A view would keep all the segments alive.
    cells = partials[:groups].copy() if len(further_groups) >= groups else partials[:groups]
    merge_into(layout, cells, further_groups, partials[groups:])
    return cells


@jitable
def _count_set(flags: Flags) -> int:
    total = 0
    for i in range(len(flags)):
        total += flags[i]
    return total


@jitable
def _update_pending(
    program: Table,
    tables: Tables,
    settings: tuple[int, ...],
    corner: tuple[int, int],
    weights: Floats,
    cells: Floats,
    pending: Flags,
    workspace: tuple[Floats, Floats],
    gaps: int,
) -> int:
    """Add one block of rows to the cell of each pending output, one output at a time.

    `corner` is the block's first output and first row. Return the number of rows that the last
    output omitted, or -1 if a row cannot be scored. `gaps` is that number for the block before.
    """
    fetch, clean, transpose_y, transpose_p = (
        settings[_FETCH],
        settings[_CLEAN],
        settings[_TRANSPOSE_Y],
        settings[_TRANSPOSE_P],
    )
    (first, row), (scratch, transposed) = corner, workspace
    truth, prediction, weight = tables
    output, width, size = settings[_FIRST_OUTPUT] + first, len(cells), len(weights)
    dense = _SPARSE * _count_set(pending) > width
    has_y = dense and fetch_transposed(transpose_y, truth, output, row, size, transposed[0][:width])
    has_p = dense and fetch_transposed(
        transpose_p, prediction, output, row, size, transposed[1][:width]
    )
    for k in range(width):
        if pending[k] and gaps >= 0:
            y = transposed[0, k, :size] if has_y else scratch[0, :size]
            p = transposed[1, k, :size] if has_p else scratch[1, :size]
            if not has_y:
                (y,) = fetch_from(fetch, truth, output + k, row, y)
            if not has_p:
                (p,) = fetch_from(fetch, prediction, output + k, row, p)
            w = weights if settings[_ONE_WEIGHT] else y
            if len(weight) and not settings[_ONE_WEIGHT]:
                (w,) = fetch_from(fetch, weight, output + k, row, weights)
            steps = program[: len(program) - (settings[_ONE_COUNT] if k else 0)]
            gaps = update_block(steps, y, p, w, cells[k], first + k, scratch, clean, gaps > 0)
    return gaps


@jitable
def _update_tile(
    program: Table,
    row_major: Table,
    tables: Tables,
    settings: tuple[int, ...],
    corner: tuple[int, int],
    weights: Floats,
    cells: Floats,
    pending: Flags,
    workspace: tuple[Floats, Floats],
    gaps: int,
) -> int:
    """Add one block of rows to all of a tile's cells: as they lie if it can, and else by output.

    The other arguments and the result are as in `_update_pending`.
    """
    (first, row), (truth, prediction, _), (_, transposed) = corner, tables, workspace
    pending[: len(cells)] = 1
    if len(row_major):
        output = settings[_FIRST_OUTPUT] + first
        update_row_major(row_major, truth[0], prediction[0], weights, output, row, cells, pending)
    width, rows = transposed.shape[1] or len(cells), settings[_BLOCK_ROWS]
    for k in range(0, len(cells), width):
        some_cells, flags = cells[k : k + width], pending[k : min(k + width, len(cells))]
        for i in range(0, len(weights), rows):
            at, w = (first + k, row + i), weights[i : i + rows]
            gaps = _update_pending(
                program, tables, settings, at, w, some_cells, flags, workspace, gaps
            )
            if gaps < 0:
                return gaps
    return gaps


@kernel(
    types.boolean(
        *[TABLE] * 2,
        TABLES,
        types.UniTuple(types.int64, len(_Settings._fields)),
        *[TABLE] * 2,
        types.int64,
        MATRIX,
        types.Array(types.float64, 3),
        INDEX,
        *[MATRIX] * 2,
        types.Array(types.float64, 3),
    )
)
def _reduce_tiles(
    program: Table,
    row_major: Table,
    tables: Tables,
    settings: tuple[int, ...],
    runs: Table,
    bounds: Table,
    count: int,
    identity: Floats,
    partials: Floats,
    shared: Integers,
    scratch: Floats,
    local_cells: Floats,
    transposed: Floats,
) -> bool:
    """Claim the next `count` tiles of a pass, reduce them, and return whether more may remain.

    Each tile's cells go to `partials`, shaped (segments, outputs, fields). A narrow tile is first
    summed in the thread's `local_cells`: neighbours in `partials` share cache lines, and writing
    there for each block would halve the speed.
    """
    _, _, weight = tables
    segments, outputs, width, gaps = len(partials), partials.shape[1], len(local_cells), 0
    pending, weights = stack_array(ROW_MAJOR_OUTPUTS, np.uint8), stack_array(BLOCK_ROWS, np.float64)
    workspace = scratch, transposed
    first_tile = fetch_add(np.int64(shared.ctypes.data) + 8 * _NEXT_TILE, count)
    for tile in range(first_tile, first_tile + count):
        first, segment = tile // segments * width, tile % segments
        if first >= outputs or shared[_INVALID]:
            return False
        target = partials[segment, first : first + width]
        cells = target if len(row_major) else local_cells[: len(target)]
        for k in range(len(cells)):
            copy_floats(identity[min(first + k, len(identity) - 1)], cells[k])

        for run in range(bounds[segment, 0], bounds[segment, 1]):
            start, end = settings[_FIRST_ROW] + runs[run, 0], settings[_FIRST_ROW] + runs[run, 1]
            for row in range(start, end, BLOCK_ROWS):
                w = weights[: end - row]
                if settings[_ONE_WEIGHT]:
                    (w,) = fetch_from(settings[_FETCH], weight, 0, row, w)
                corner = first, row
                gaps = _update_tile(
                    program, row_major, tables, settings, corner, w, cells, pending, workspace, gaps
                )
                if gaps < 0:
                    shared[_INVALID] = 1
                    return False

        # A `Count` that is the same for all outputs ran only on the first.
        count_field = program[-1, FIRST_FIELD]
        for k in range(1, len(cells) if settings[_ONE_COUNT] else 0):
            copy_floats(cells[0, count_field:], cells[k, count_field:])
        for k in range(0 if len(row_major) else len(cells)):
            copy_floats(cells[k], target[k])
    return True
