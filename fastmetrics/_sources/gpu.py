"""A source that is one chunk on a GPU. The CUDA back end loads with the first of them."""

from collections.abc import Iterator

import numpy as np

from fastmetrics import _cuda
from fastmetrics._backends import blocks
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.chunk import Chunk, GpuArray, Operand
from fastmetrics._core.plan import Plan, State
from fastmetrics._core.statistic import as_it_is
from fastmetrics._core.sums import Rule, anything
from fastmetrics._sources.arrays import ArraySource, Locate


class GpuSource(ArraySource):
    @property
    def view(self) -> "_cuda.lanes.View":
        return _cuda.lanes.View.of(self.chunk)

    def _reduce(self, plan: Plan) -> State:
        return _cuda.reduction.reduce(plan, self.chunk)

    def _count_incomplete(self) -> tuple[int, int]:
        return _cuda.survey.survey(self.view, (anything,) * 3, False)[1:]

    def _suspects(
        self, rules: tuple[Rule, ...], if_scored: bool
    ) -> Iterator[tuple[int, list[Floats]]]:
        """Only the first row that offends comes to the host."""
        view, operands = self.view, len(self.chunk.operands)
        rules = (*rules[:operands], anything, anything)[:3]
        row = _cuda.survey.survey(view, rules, if_scored).first
        if row < self.rows:
            widths = (self.outputs, self.outputs, 1)[:operands]
            parts = zip(view.arrays, widths, strict=False)
            yield row, [_to_host(each.part(range(row, row + 1), range(n))) for each, n in parts]


def _to_host(array: GpuArray) -> Floats:
    return _cuda.keeping.to_host(_cuda.keeping.keep(as_it_is, _cuda.lanes.View((array,) * 3)))


def source_of(chunk: Chunk, first_row: int = 0, locate: Locate | None = None) -> ArraySource:
    kind = GpuSource if chunk.truth.on_gpu else ArraySource
    return kind(chunk, first_row, locate=locate)


def kept_source(values: GpuArray) -> GpuSource:
    """Kept values as both the truth and the prediction. NaN marks those that were omitted."""
    operand, (rows, outputs) = Operand("kept values", values.shape, [], values), values.shape
    return GpuSource(Chunk(operand, operand, None, range(rows), range(outputs), True))


def read_whole(operand: Operand) -> Floats:
    """A small operand as float64 on the host, with NaN for what is missing."""
    rows, outputs = operand.shape[0], range(operand.outputs)
    if operand.on_gpu:
        values = _to_host(operand.on_gpu.part(range(rows), outputs))
    else:
        values = blocks.read(operand, outputs, np.zeros(1, dtype=np.int64), rows)
    return values.reshape(operand.shape)
