"""Buffering a row function's values for a stream's quantiles, from rows on a GPU.

Exact values stay on the GPU, as arrays of (rows, outputs) with NaN for what is omitted. For a
sketch, the rounded values are counted in a hash table, and only that comes to the host, unless
the values are so few that they are the smaller copy.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._cuda import device
from fastmetrics._cuda.backend import map_rows, to_host
from fastmetrics._cuda.lanes import (
    GEOMETRY,
    INTEGERS,
    Geometry,
    GpuChunk,
    Loader,
    Pointer,
    Strided,
    lane_of,
)
from fastmetrics._cuda.selection import GpuSearchable
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel, types
from fastmetrics._jit.intrinsics import bits_of
from fastmetrics._quantiles.buffer import QuantileBuffer
from fastmetrics._quantiles.runs import Runs, nonempty_runs
from fastmetrics._quantiles.sketch import round_to, rounded
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers
from fastmetrics._statistics.fingerprint import stir
from fastmetrics._statistics.statistic import RowFunction, first_argument
from fastmetrics._views.chunk import Chunk, GpuArray

_SMALL_VALUES = 2**20
_MOST_SMALL_ARRAYS = 64  # so many are concatenated, since each costs a launch in every pass
_OCTAVES = 32  # the values may span this many, and leave the first hash table half empty
_MOST_PROBES = 64
_FREE = -1  # marks a free slot of the hash table; these are the bits of a NaN


class GpuValues(NamedTuple):
    """Buffered values in the memory of one or more GPUs. It implements `DeviceValues`."""

    arrays: tuple[GpuArray, ...]

    def merge(self, other: "GpuValues") -> "GpuValues":
        """Return these values followed by the other's.

        If the last arrays are then many, small and on one GPU, they are copied into one.
        """
        arrays = self.arrays + other.arrays
        last = arrays[-_MOST_SMALL_ARRAYS:]
        if len(last) < _MOST_SMALL_ARRAYS or any(
            array.gpu != last[0].gpu or array.nbytes > 8 * _SMALL_VALUES for array in last
        ):
            return GpuValues(arrays)
        with device.gpu_holding(last) as gpu:
            combined = gpu.allocate(sum(array.shape[0] for array in last), last[0].shape[1])
            address = combined.address
            for array in last:
                gpu.copy(address, array.address, array.nbytes)
                address += array.nbytes
        return GpuValues((*arrays[: -len(last)], combined))

    def to_runs(self) -> list[Runs]:
        """Copy the values to the host."""
        return [_download_runs(array) for array in self.arrays]

    def searchable(self) -> GpuSearchable:
        """Return the values as chunks to search, in which they are both y_true and y_pred."""
        chunks = [Chunk.of_arrays([array, array], omit_missing=True) for array in self.arrays]
        return GpuSearchable(first_argument, chunks)


def buffer_rows(
    row_function: RowFunction, chunk: Chunk, bits: int, pairs: Floats
) -> QuantileBuffer:
    """Return a buffer of a row function's values on a chunk that is on a GPU.

    If `bits` is 0, the values are exact and stay on the GPU. Otherwise they are rounded to that
    many significant bits, and come to the host. `pairs` is each output's number of complete rows.
    """
    view = GpuChunk.of(chunk)
    if bits:
        return QuantileBuffer().append([_sketch(row_function, view, bits, pairs)])
    return QuantileBuffer(on_gpu=GpuValues((map_rows(row_function, view),)))


def _download_runs(array: GpuArray) -> Runs:
    """Copy buffered values from a GPU to the host, as one run for each output, without the NaN."""
    values = to_host(array).T
    scored = ~np.isnan(values)
    cells = np.arange(len(values), dtype=np.int64)
    return nonempty_runs(cells, scored.sum(axis=1, dtype=np.int64), values[scored], None)


def _add_count(table: Integers, value: float, count: int) -> None:
    """Add to a value's count in a hash table whose slots each hold a value's bits and a count.

    If no slot is found the count is lost, which the host notices from the table's total.
    """
    start = np.int64(stir(GOLDEN, value) >> np.uint64(16))
    for probe in range(_MOST_PROBES if count else 0):
        slot = (start + probe) & (len(table) - 1)
        held = cuda.atomic.cas(table, (slot, 0), _FREE, bits_of(value))
        if held == _FREE or held == bits_of(value):
            cuda.atomic.add(table, (slot, 1), count)
            return


@cache
def _tabulation_kernel(row_function: RowFunction, loaders: tuple[Loader, ...]) -> GpuKernel:
    """Return the kernel that counts a row function's rounded values, in a hash table per output."""
    load_y, load_p = (loader.load_value for loader in loaders)

    @gpu_kernel(
        *(loader.argument_type for loader in loaders), GEOMETRY, types.int64, types.int64, INTEGERS
    )
    def tabulate(
        truth: Strided,
        prediction: Strided,
        geometry: Geometry,
        bits: int,
        slots: int,
        tables: Pointer,
    ) -> None:
        rows, lanes, outputs, _ = geometry
        lane, output = lane_of(cuda.grid(1), geometry)
        table = carray(tables, (outputs, slots, 2))[output]
        last, repeats = 0.0, 0
        for row in range(lane, rows, lanes):
            y, p = load_y(truth, output, row), load_p(prediction, output, row)
            if y == y and p == p:
                value = round_to(row_function(y, p, 0.0), bits)
                if value != last:
                    _add_count(table, last, repeats)
                    last, repeats = value, 0
                repeats += 1
        _add_count(table, last, repeats)

    return tabulate


def _sketch(row_function: RowFunction, view: GpuChunk, bits: int, pairs: Floats) -> Runs:
    """Return each output's distinct rounded values on the host, with their counts as weights.

    The hash tables grow until their counts add up to `pairs`. If the rows are fewer than the
    tables' words, the rounded values themselves are returned instead.
    """
    rows, outputs = view.shape
    slots = _OCTAVES << bits
    while True:
        if rows <= 2 * slots:
            runs = _download_runs(map_rows(row_function, view))
            return runs._replace(values=rounded(runs.values, bits))
        tables = np.tile(np.array([_FREE, 0], dtype=np.int64), (outputs, slots, 1))
        with device.gpu_holding(view.arrays) as gpu:
            address, geometry = gpu.workspace(tables.size), view.geometry(4 * gpu.threads)
            gpu.upload(address, tables)
            kernel, lanes = _tabulation_kernel(row_function, view.loaders[:2]), geometry[1]
            gpu.launch(kernel, lanes * outputs, *view.operands[:2], geometry, bits, slots, address)
            gpu.download(address, tables)
        if (tables[..., 1].sum(axis=1) == pairs).all():
            break
        slots *= 4

    cells, used = np.nonzero(tables[..., 1])
    values, counts = tables[cells, used, 0].view(np.float64), tables[cells, used, 1]
    order = np.lexsort([values, cells])  # a value's slot depends on which thread came first
    lengths = np.bincount(cells, minlength=outputs)
    return nonempty_runs(
        np.arange(outputs, dtype=np.int64), lengths, values[order], counts[order].astype(float)
    )
