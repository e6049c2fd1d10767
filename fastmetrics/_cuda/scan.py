"""Looking over the rows on a GPU, for a bad one or to count them, and copying some out."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import (
    FLOATS,
    GRID,
    INTEGERS,
    Column,
    Grid,
    Pointer,
    Reader,
    View,
    lane_of,
)
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import RowFunction, as_it_is
from fastmetrics._statistics.sums import Rule, anything
from fastmetrics._views.chunk import Chunk, GpuArray, Operand


class IntegerRange(NamedTuple):
    first: int  # the row that breaks a rule; the number of rows if none does
    scored: int  # rows with any complete pair
    dropped: int  # rows with any pair that is not


@cache
def _survey(rules: tuple[Rule, ...], if_scored: bool, readers: tuple[Reader, ...]) -> GpuKernel:
    allows_y, allows_p, allows_w = rules
    one_y, one_p, one_w = (each.value for each in readers)

    @gpu_kernel(*(each.column for each in readers), GRID, INTEGERS)
    def integer_range(
        truth: Column, guess: Column, weight: Column, grid: Grid, results: Pointer
    ) -> None:
        rows, lanes, outputs, _ = grid
        lane = cuda.grid(1)
        if lane >= lanes:
            return
        first, scored, dropped = rows, 0, 0
        for row in range(lane, rows, lanes):
            pairs = 0
            for output in range(outputs):
                y, p = one_y(truth, output, row), one_p(guess, output, row)
                w = one_w(weight, output, row)
                complete = y == y and p == p and w == w
                pairs += complete
                if (complete or not if_scored) and not (allows_y(y) & allows_p(p) & allows_w(w)):
                    first = min(first, row)
            scored += pairs > 0
            dropped += pairs < outputs
        found = carray(results, 3)
        cuda.atomic.min(found, 0, first)
        cuda.atomic.add(found, 1, scored)
        cuda.atomic.add(found, 2, dropped)

    return integer_range


def integer_range(view: View, rules: tuple[Rule, ...], if_scored: bool) -> IntegerRange:
    """There is a rule for each argument. With `if_scored` they bind only complete pairs."""
    rows, outputs = view.arrays[0].shape
    found = np.array([rows, 0, 0], dtype=np.int64)
    with device.holding(view.arrays) as gpu:
        address, lanes = gpu.workspace(len(found)), min(rows, gpu.threads)
        gpu.upload(address, found)
        kernel = _survey(rules, if_scored, view.readers)
        gpu.launch(kernel, lanes, *view.columns, (rows, lanes, outputs, 0), address)
        gpu.download(address, found)
    return IntegerRange(*found.tolist())


@cache
def _keep(row_function: RowFunction, readers: tuple[Reader, ...]) -> GpuKernel:
    one_y, one_p = (each.value for each in readers)

    @gpu_kernel(*(each.column for each in readers), GRID, FLOATS)
    def keep(truth: Column, guess: Column, grid: Grid, values: Pointer) -> None:
        rows, lanes, outputs, _ = grid
        lane, output = lane_of(cuda.grid(1), grid)
        for row in range(lane, rows, lanes):
            y, p = one_y(truth, output, row), one_p(guess, output, row)
            values[row * outputs + output] = (
                row_function(y, p, 0.0) if y == y and p == p else np.nan
            )

    return keep


def keep(row_function: RowFunction, view: View) -> GpuArray:
    """A new array of a term of each pair, with NaN for a pair that is omitted."""
    with device.holding(view.arrays) as gpu:
        values, grid = gpu.allocate(*view.arrays[0].shape), view.grid(4 * gpu.threads)
        arguments = (*view.columns[:2], grid, values.address)
        gpu.launch(_keep(row_function, view.readers[:2]), grid[1] * grid[2], *arguments)
    return values


def to_host(kept: GpuArray) -> Floats:
    values = np.empty(kept.shape)
    with device.holding([kept]) as gpu:
        gpu.download(kept.address, values)
    return values


def _copied(array: GpuArray) -> Floats:
    return to_host(keep(as_it_is, View((array,) * 3)))


def suspects(
    chunk: Chunk, rules: tuple[Rule, ...], if_scored: bool
) -> Iterator[tuple[int, list[Floats]]]:
    """Only the first row that offends comes to the host."""
    view, operands = View.of(chunk), chunk.operands
    row = integer_range(view, (*rules[: len(operands)], anything, anything)[:3], if_scored).first
    if row < chunk.rows:
        widths = (range(min(each.outputs, len(chunk.outputs))) for each in operands)
        parts = zip(view.arrays, widths, strict=False)
        yield row, [_copied(each.part(range(row, row + 1), outputs)) for each, outputs in parts]


def count_rows(chunk: Chunk) -> tuple[int, int]:
    return integer_range(View.of(chunk), (anything,) * 3, False)[1:]


def read_whole(operand: Operand) -> Floats:
    assert operand.on_gpu
    return _copied(operand.on_gpu.part(range(operand.shape[0]), range(operand.outputs)))
