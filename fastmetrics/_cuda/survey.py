"""Looking over the rows on a GPU: for the first bad one, and to count the incomplete."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._core.sums import Rule
from fastmetrics._cuda import device
from fastmetrics._cuda.lanes import GRID, INTEGERS, Column, Grid, Pointer, Reader, View
from fastmetrics._cuda.toolchain import GpuKernel, carray, cuda, gpu_kernel


class Survey(NamedTuple):
    first: int  # the row that breaks a rule; the number of rows if none does
    scored: int  # rows with any complete pair
    dropped: int  # rows with any pair that is not


@cache
def _survey(rules: tuple[Rule, ...], if_scored: bool, readers: tuple[Reader, ...]) -> GpuKernel:
    allows_y, allows_p, allows_w = rules
    one_y, one_p, one_w = (each.value for each in readers)

    @gpu_kernel(*(each.column for each in readers), GRID, INTEGERS)
    def survey(truth: Column, guess: Column, weight: Column, grid: Grid, results: Pointer) -> None:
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

    return survey


def survey(view: View, rules: tuple[Rule, ...], if_scored: bool) -> Survey:
    """There is a rule for each argument. With `if_scored` they bind only complete pairs."""
    rows, outputs = view.arrays[0].shape
    found = np.array([rows, 0, 0], dtype=np.int64)
    with device.holding(view.arrays) as gpu:
        address, lanes = gpu.workspace(len(found)), min(rows, gpu.threads)
        gpu.upload(address, found)
        kernel = _survey(rules, if_scored, view.readers)
        gpu.launch(kernel, lanes, *view.columns, (rows, lanes, outputs, 0), address)
        gpu.download(address, found)
    return Survey(*found.tolist())
