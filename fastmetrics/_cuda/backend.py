"""The CUDA back end: reducing a chunk on a GPU, finding its bad rows, and copying values out.

It implements `Backend`. It needs numba-cuda, so it is imported only for an array on a GPU.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import (
    FLOATS,
    GEOMETRY,
    INTEGERS,
    Geometry,
    GpuChunk,
    Loader,
    Pointer,
    Strided,
    lane_of,
)
from fastmetrics._cuda.reduction import reduce as reduce
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import RowFunction, first_argument
from fastmetrics._statistics.sums import Rule, allow_any
from fastmetrics._views.chunk import Chunk, GpuArray, Operand


def suspects(
    chunk: Chunk, rules: tuple[Rule, ...], if_scored: bool
) -> Iterator[tuple[int, list[Floats]]]:
    """Yield the number of the first row that breaks a rule, if any, and a copy of its values.

    There is a rule for each operand. With `if_scored`, the rules apply only where no value is
    missing. No other row is copied to the host.
    """
    view, operands = GpuChunk.of(chunk), chunk.operands
    row, _, _ = _scan_rows(view, (*rules[: len(operands)], allow_any, allow_any)[:3], if_scored)
    if row < chunk.rows:
        widths = (range(min(operand.outputs, len(chunk.outputs))) for operand in operands)
        parts = zip(view.arrays, widths, strict=False)
        yield row, [_read(array.part(range(row, row + 1), outputs)) for array, outputs in parts]


def count_rows(chunk: Chunk) -> tuple[int, int]:
    """Return how many rows are complete in some output, and how many lack a value in some."""
    return _scan_rows(GpuChunk.of(chunk), (allow_any,) * 3, False)[1:]


def read_whole(operand: Operand) -> Floats:
    """Copy a small operand from a GPU to the host, as float64 shaped (rows, outputs)."""
    assert operand.on_gpu
    return _read(operand.on_gpu.part(range(operand.shape[0]), range(operand.outputs)))


@cache
def _scan_kernel(
    rules: tuple[Rule, ...], if_scored: bool, loaders: tuple[Loader, ...]
) -> GpuKernel:
    """Return the kernel that finds the first row to break a rule, and counts the complete rows."""
    allows_y, allows_p, allows_w = rules
    load_y, load_p, load_w = (loader.load_value for loader in loaders)

    @gpu_kernel(*(loader.argument_type for loader in loaders), GEOMETRY, INTEGERS)
    def scan_rows(
        truth: Strided, prediction: Strided, weight: Strided, geometry: Geometry, results: Pointer
    ) -> None:
        rows, lanes, outputs, _ = geometry
        lane = cuda.grid(1)
        if lane >= lanes:
            return
        first, scored, dropped = rows, 0, 0
        for row in range(lane, rows, lanes):
            pairs = 0
            for output in range(outputs):
                y, p = load_y(truth, output, row), load_p(prediction, output, row)
                w = load_w(weight, output, row)
                complete = y == y and p == p and w == w
                pairs += complete
                if (complete or not if_scored) and not (allows_y(y) & allows_p(p) & allows_w(w)):
                    first = min(first, row)
            scored += pairs > 0
            dropped += pairs < outputs
        totals = carray(results, 3)
        cuda.atomic.min(totals, 0, first)
        cuda.atomic.add(totals, 1, scored)
        cuda.atomic.add(totals, 2, dropped)

    return scan_rows


def _scan_rows(view: GpuChunk, rules: tuple[Rule, ...], if_scored: bool) -> tuple[int, int, int]:
    """Return the first row that breaks one of three rules, and then the counts of `count_rows`.

    If no row breaks a rule, the first number is the number of rows.
    """
    rows, outputs = view.shape
    totals = np.array([rows, 0, 0], dtype=np.int64)
    with device.gpu_holding(view.arrays) as gpu:
        address, lanes = gpu.workspace(len(totals)), min(rows, gpu.threads)
        gpu.upload(address, totals)
        kernel = _scan_kernel(rules, if_scored, view.loaders)
        gpu.launch(kernel, lanes, *view.operands, (rows, lanes, outputs, 0), address)
        gpu.download(address, totals)
    return tuple(totals.tolist())


@cache
def _map_kernel(row_function: RowFunction, loaders: tuple[Loader, ...]) -> GpuKernel:
    """Return the kernel that writes a row function's value for every row and output."""
    load_y, load_p = (loader.load_value for loader in loaders)

    @gpu_kernel(*(loader.argument_type for loader in loaders), GEOMETRY, FLOATS)
    def map_rows(truth: Strided, prediction: Strided, geometry: Geometry, values: Pointer) -> None:
        rows, lanes, outputs, _ = geometry
        lane, output = lane_of(cuda.grid(1), geometry)
        for row in range(lane, rows, lanes):
            y, p = load_y(truth, output, row), load_p(prediction, output, row)
            values[row * outputs + output] = (
                row_function(y, p, 0.0) if y == y and p == p else np.nan
            )

    return map_rows


def map_rows(row_function: RowFunction, view: GpuChunk) -> GpuArray:
    """Return a new GPU array of a row function's values, with NaN where an input is missing."""
    with device.gpu_holding(view.arrays) as gpu:
        values = gpu.allocate(*view.shape)
        _, lanes, outputs, _ = geometry = view.geometry(4 * gpu.threads)
        kernel = _map_kernel(row_function, view.loaders[:2])
        gpu.launch(kernel, lanes * outputs, *view.operands[:2], geometry, values.address)
    return values


def to_host(array: GpuArray) -> Floats:
    """Copy a C-ordered float64 array from a GPU to the host."""
    values = np.empty(array.shape)
    with device.gpu_holding([array]) as gpu:
        gpu.download(array.address, values)
    return values


def _read(array: GpuArray) -> Floats:
    """Copy a two-dimensional GPU array of any dtype and strides to the host, as float64."""
    return to_host(map_rows(first_argument, GpuChunk((array,) * 3)))
