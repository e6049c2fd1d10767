"""What a stream keeps of a term for its quantiles, from rows on a GPU.

Exact values stay there, as arrays of (rows, outputs) with NaN for a pair that is omitted. For a
sketch, rounded values are counted in a hash table, and only that comes to the host;
unless the values are so few that they are the smaller copy.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import GRID, INTEGERS, Column, Grid, Pointer, Reader, View, lane_of
from fastmetrics._cuda.scan import keep, to_host
from fastmetrics._cuda.selection import OnGpu
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel, types
from fastmetrics._jit.intrinsics import bits_of
from fastmetrics._quantiles.buffer import QuantileBuffer
from fastmetrics._quantiles.runs import Runs, without_empty
from fastmetrics._quantiles.sketch import round_to, rounded
from fastmetrics._statistics.arithmetic import GOLDEN, Floats
from fastmetrics._statistics.fingerprint import stir
from fastmetrics._statistics.statistic import RowFunction
from fastmetrics._views.chunk import Chunk, GpuArray

_SMALL_VALUES = 2**20
_MOST_SMALL_ARRAYS = 64  # so many are joined, since each costs a launch in every pass
_OCTAVES = 32  # that the values may span, and leave a first table half empty
_PROBES = 64
_FREE = -1  # the bits of a NaN


class GpuValues(NamedTuple):
    """Buffered values in the memory of one or more GPUs. It implements `DeviceValues`."""

    arrays: tuple[GpuArray, ...]

    def joined(self, other: "GpuValues") -> "GpuValues":
        return GpuValues(compacted(self.arrays + other.arrays))

    def to_runs(self) -> list[Runs]:
        return [to_runs(array) for array in self.arrays]

    def searchable(self) -> OnGpu:
        return OnGpu.of_kept(self.arrays)


def keep_rows(row_function: RowFunction, chunk: Chunk, bits: int, pairs: Floats) -> QuantileBuffer:
    """With `bits`, a sketch. Each output has so many `pairs`."""
    view = View.of(chunk)
    return (
        QuantileBuffer().plus([_sketch(row_function, view, bits, pairs)])
        if bits
        else QuantileBuffer(on_gpu=GpuValues((keep(row_function, view),)))
    )


def to_runs(kept: GpuArray) -> Runs:
    """Copy kept values to the host, as a run for each output."""
    values = to_host(kept).T
    scored = ~np.isnan(values)
    return without_empty(
        np.arange(len(values), dtype=np.int64),
        scored.sum(axis=1, dtype=np.int64),
        values[scored],
        None,
    )


def compacted(kept: Sequence[GpuArray]) -> tuple[GpuArray, ...]:
    """The same values, with the last arrays joined if they are many and small."""
    last = kept[-_MOST_SMALL_ARRAYS:]
    if len(last) < _MOST_SMALL_ARRAYS or any(
        each.gpu != last[0].gpu or each.nbytes > 8 * _SMALL_VALUES for each in last
    ):
        return tuple(kept)
    with device.holding(last) as gpu:
        joined = gpu.allocate(sum(each.shape[0] for each in last), last[0].shape[1])
        address = joined.address
        for each in last:
            gpu.copy(address, each.address, each.nbytes)
            address += each.nbytes
    return (*kept[: -len(last)], joined)


def _enter(table: Any, value: float, count: int) -> None:
    """Add to a value's count. If it finds no place it is lost, which the host will see."""
    start = np.int64(stir(GOLDEN, value) >> np.uint64(16))
    for probe in range(_PROBES if count else 0):
        slot = (start + probe) & (len(table) - 1)
        held = cuda.atomic.cas(table, (slot, 0), _FREE, bits_of(value))
        if held == _FREE or held == bits_of(value):
            cuda.atomic.add(table, (slot, 1), count)
            return


@cache
def _tabulate(row_function: RowFunction, readers: tuple[Reader, ...]) -> GpuKernel:
    one_y, one_p = (each.value for each in readers)

    @gpu_kernel(*(each.column for each in readers), GRID, types.int64, types.int64, INTEGERS)
    def tabulate(
        truth: Column, guess: Column, grid: Grid, bits: int, slots: int, tables: Pointer
    ) -> None:
        rows, lanes, outputs, _ = grid
        lane, output = lane_of(cuda.grid(1), grid)
        table = carray(tables, (outputs, slots, 2))[output]
        last, run = 0.0, 0
        for row in range(lane, rows, lanes):
            y, p = one_y(truth, output, row), one_p(guess, output, row)
            if y == y and p == p:
                value = round_to(row_function(y, p, 0.0), bits)
                if value != last:
                    _enter(table, last, run)
                    last, run = value, 0
                run += 1
        _enter(table, last, run)

    return tabulate


def _sketch(row_function: RowFunction, view: View, bits: int, pairs: Floats) -> Runs:
    """The distinct rounded values, weighed by their counts."""
    rows, outputs = view.arrays[0].shape
    slots = _OCTAVES << bits
    while True:
        if rows <= 2 * slots:
            runs = to_runs(keep(row_function, view))
            return runs._replace(values=rounded(runs.values, bits))
        tables = np.tile(np.array([_FREE, 0], dtype=np.int64), (outputs, slots, 1))
        with device.holding(view.arrays) as gpu:
            address, grid = gpu.workspace(tables.size), view.grid(4 * gpu.threads)
            gpu.upload(address, tables)
            arguments = (*view.columns[:2], grid, bits, slots, address)
            gpu.launch(_tabulate(row_function, view.readers[:2]), grid[1] * grid[2], *arguments)
            gpu.download(address, tables)
        if (tables[..., 1].sum(axis=1) == pairs).all():
            break
        slots *= 4

    cells, places = np.nonzero(tables[..., 1])
    values, counts = tables[cells, places, 0].view(np.float64), tables[cells, places, 1]
    order = np.lexsort([values, cells])  # a value's slot depends on which thread came first
    lengths = np.bincount(cells, minlength=outputs)
    return without_empty(
        np.arange(outputs, dtype=np.int64), lengths, values[order], counts[order].astype(float)
    )
