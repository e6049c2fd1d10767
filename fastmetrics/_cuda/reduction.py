"""`reduce(layout, chunk)` on a GPU.

A lane is what a segment is to the CPU: it has its own cells, and the statistics' own kernels
absorb its blocks, so memory is read once. Cells then merge in a fixed tree. There are no
atomic sums, so a result has the same bits in every run on one model of GPU.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastmetrics._cpu.gaps import has_gap, has_infinity
from fastmetrics._cpu.program import NonFiniteError, pool, update_kernels
from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import (
    FLOATS,
    GRID,
    LANE_ROWS,
    Column,
    Grid,
    Pointer,
    Reader,
    View,
    block_size,
    lane_of,
)
from fastmetrics._cuda.toolchain import GpuKernel, cuda, gpu_kernel, types
from fastmetrics._jit.kernel import Kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Layout, Reduced, watch
from fastmetrics._views.chunk import Chunk

_FAN = 16  # the cells that one thread merges
_HOST_CELLS = 256  # so few merge on the host sooner than another kernel starts

# Each statistic's kernel, with the first and the end of its fields.
_Steps = tuple[tuple[Kernel, int, int], ...]


def _steps(layout: Layout, kernels: list[Kernel]) -> _Steps:
    return tuple((k, f.start, f.stop) for k, f in zip(kernels, layout.fields.values(), strict=True))


def _nothing(_: Any) -> None:
    pass


@cache
def _updateer(steps: _Steps) -> Callable[[Any], None]:
    if not steps:
        return _nothing
    update: Any
    earlier, (update, first, end) = _updateer(steps[:-1]), steps[-1]

    def update_all(arguments: Any) -> None:
        earlier(arguments)
        y, p, w, cells = arguments
        update(y, p, w, cells[first:end], cells[:0], True)

    return update_all


@cache
def _merger(steps: _Steps) -> Callable[[Any], None]:
    if not steps:
        return _nothing
    merge: Any
    earlier, (merge, first, end) = _merger(steps[:-1]), steps[-1]

    def merge_all(arguments: Any) -> None:
        earlier(arguments)
        cells, others = arguments
        merge(cells[first:end], others[first:end])

    return merge_all


def _load(cells: Floats, parts: Pointer, part: int) -> None:
    for field in range(len(cells)):
        cells[field] = parts[part * len(cells) + field]


def _store(cells: Floats, parts: Pointer, part: int) -> None:
    for field in range(len(cells)):
        parts[part * len(cells) + field] = cells[field]


@cache
def _update(steps: _Steps, readers: tuple[Reader, ...], weighted: bool, omit: bool) -> GpuKernel:
    """After the layout's fields, a lane has one that tells whether its rows were refused."""
    update, refused = _updateer(steps), steps[-1][2]
    width = refused + 1
    fill_y, fill_p, fill_w = (each.fill for each in readers)

    def fill(blocks: Any, columns: Any, output: int, first: int, lanes: int) -> None:
        fill_y(blocks[0], columns[0], output, first, lanes)
        fill_p(blocks[1], columns[1], output, first, lanes)
        fill_w(blocks[2], columns[2], output, first, lanes)

    def clean(y: Floats, p: Floats, w: Floats, packed: Floats) -> int:
        """As the CPU's `cleaner`, a row at a time."""
        kept, infinite = 0, False
        for i in range(len(y)):
            a, b, c = y[i], p[i], w[i]
            packed[0, kept], packed[1, kept], packed[2, kept] = a, b, c
            infinite |= has_infinity(a, b, c)
            kept += 0 if has_gap(a, b, c) else 1
        return -1 if infinite or (kept < len(y) and not omit) else kept

    @gpu_kernel(*(each.column for each in readers), GRID, FLOATS, FLOATS)
    def update_lane(
        truth: Column, guess: Column, weight: Column, grid: Grid, identity: Pointer, parts: Pointer
    ) -> None:
        rows, lanes, outputs, _ = grid
        lane, output = lane_of(cuda.grid(1), grid)
        if lane >= rows:
            return
        cells = cuda.local.array(width, np.float64)
        _load(cells, identity, output)
        columns, first, step = (truth, guess, weight), lane, LANE_ROWS * lanes

        whole = cuda.local.array((3, LANE_ROWS), np.float64)
        y, p, w = whole[0], whole[1], whole[2]
        while block_size(first, grid) == LANE_ROWS:
            fill((y, p, w), columns, output, first, lanes)
            alarm = 0.0
            for i in range(LANE_ROWS):
                alarm = watch(alarm, y[i], p[i], w[i], weighted)
            if alarm != 0:
                break
            update((y, p, w, cells))
            first += step

        # From a block that is short or not finite, sizes vary: this array is not in registers.
        spare = cuda.local.array((3, LANE_ROWS), np.float64)
        for row in range(first, rows, step):
            size = block_size(row, grid)
            some = spare[0, :size], spare[1, :size], spare[2, :size]
            fill(some, columns, output, row, lanes)
            size = clean(some[0], some[1], some[2], spare)
            if size < 0:
                cells[refused] = 1
            elif size:
                update((spare[0, :size], spare[1, :size], spare[2, :size], cells))
        _store(cells, parts, lane * outputs + output)

    return update_lane


@cache
def _merge(steps: _Steps) -> GpuKernel:
    merge, refused = _merger(steps), steps[-1][2]
    width = refused + 1

    @gpu_kernel(types.int64, types.int64, FLOATS, FLOATS)
    def merge_lanes(lanes: int, outputs: int, parts: Pointer, merged: Pointer) -> None:
        thread = cuda.grid(1)
        first, output = thread // outputs * _FAN, thread % outputs
        if first >= lanes:
            return
        cells = cuda.local.array(width, np.float64)
        others = cuda.local.array(width, np.float64)
        _load(cells, parts, first * outputs + output)
        for lane in range(first + 1, min(first + _FAN, lanes)):
            _load(others, parts, lane * outputs + output)
            merge((cells, others))
            cells[refused] += others[refused]
        _store(cells, merged, thread)

    return merge_lanes


def reduce(layout: Layout, chunk: Chunk) -> Reduced:
    """Run statistics that have no store over a chunk that has at least one row."""
    view, weighted = View.of(chunk), chunk.weight is not None
    steps = _steps(layout, update_kernels(layout, weighted))
    update = _update(steps, view.readers, weighted, chunk.omit_missing)
    identity = np.zeros((len(chunk.outputs), layout.width + 1))
    identity[:, :-1] = layout.identity(len(identity))

    with device.holding(view.arrays) as gpu:
        _, lanes, outputs, _ = grid = view.grid(gpu.threads)
        # The lanes' cells, and room for each round of merging to write where the last did not.
        here = gpu.workspace((lanes + -(-lanes // _FAN)) * identity.size)
        there = here + lanes * identity.nbytes
        gpu.upload(there, identity)
        gpu.launch(update, lanes * outputs, *view.columns, grid, there, here)
        while lanes > 1 and lanes * outputs > _HOST_CELLS:
            merge = _merge(_steps(layout, [statistic.merge() for statistic in layout.fields]))
            fewer = -(-lanes // _FAN)
            gpu.launch(merge, fewer * outputs, lanes, outputs, here, there)
            lanes, here, there = fewer, there, here
        parts = np.empty((lanes, *identity.shape))
        gpu.download(here, parts)
    if parts[..., -1].any():
        raise NonFiniteError
    return Reduced(layout, pool(layout, np.ascontiguousarray(parts[..., :-1]))[0], {})
