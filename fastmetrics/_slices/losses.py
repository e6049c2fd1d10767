"""The loss of each row, for a metric that is a function of the mean loss."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.blocks import TABLES, Tables, fetch_rows
from fastmetrics._cpu.tiles import for_each_tile
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.derived import derive_columns
from fastmetrics._engine.metric import (
    Better,
    Metric,
    absolute_error,
    absolute_errors,
    squared_errors,
    squared_errors_for_root,
)
from fastmetrics._engine.state import Aggregate, Plan
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import Intrinsic, caller
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import BLOCK, BLOCK_ROWS, CELL, MATRIX, RowFunction, Summary
from fastmetrics._statistics.sums import Sum, total_weight
from fastmetrics._views.chunk import Chunk

# What a row adds to a slice: 1, its weight, and its weighted loss for each of two models. All are 0
# in a row that is omitted, and the last is 0 if there is one model.
ROWS, WEIGHT, FIRST_LOSS, SECOND_LOSS = range(4)
FIELDS = 4

_LOSSES = types.void(BLOCK, BLOCK, types.float64, CELL)
_call_losses = caller(_LOSSES)
_SMALL_STEP = 2**-10


@jitable
def _squared_error(y: float, p: float, _: float) -> float:
    return (y - p) * (y - p)


# The engine takes these from the moments, which have no row function for them.
_OF_MOMENTS: dict[Aggregate, Sum] = {
    absolute_errors: Sum(absolute_error),
    squared_errors: Sum(_squared_error),
    squared_errors_for_root: Sum(_squared_error),
}


def summed_loss(metric: Metric) -> Sum | None:
    """Return the sum of a metric's loss, or None unless the metric is a function of its mean."""
    total, *others = metric.aggregates
    has_direction = metric.better in (Better.LOWER, Better.HIGHER)
    if others != [total_weight] or metric.scale or not has_direction:
        return None
    is_sum = isinstance(total, Summary) and isinstance(total.statistic, Sum)
    return total.statistic if is_sum else _OF_MOMENTS.get(total)  # type: ignore[union-attr, return-value]


class Scoring(NamedTuple):
    """Turns the sums of some rows, along the last axis of an array, into scores."""

    metric: Metric
    models: int
    loss_sign: float = 1.0  # 1 if a higher mean loss makes the score worse, or else -1

    @classmethod
    def near(cls, metric: Metric, models: int, total: Floats) -> "Scoring":
        """Return the scoring for rows with these total sums, which show which way the loss goes.

        A user's `finish` may fall as the loss rises, as that of a signal-to-noise ratio does.
        """
        mean = max(total[FIRST_LOSS:][:models] / total[WEIGHT], key=abs)
        step = _SMALL_STEP * (abs(mean) or 1.0)
        with np.errstate(all="ignore"):
            before, after = (metric.finish(each, np.float64(1)) for each in (mean, mean + step))
        improves = metric.to_maximise(float(after)) > metric.to_maximise(float(before))
        return cls(metric, models, -1.0 if improves else 1.0)

    @property
    def score_sign(self) -> float:
        """1 if a higher score is worse, or else -1."""
        return 1.0 if self.metric.better is Better.LOWER else -1.0

    def value(self, sums: Floats) -> Floats:
        """Return the model's score; or of two models, the second's less the first's."""
        first, *second = (
            np.asarray(self.metric.finish(sums[..., FIRST_LOSS + model], sums[..., WEIGHT]))
            for model in range(self.models)
        )
        return second[0] - first if second else first

    def loss(self, sums: Floats) -> Floats:
        """Return the summed loss, or the second model's less the first's. More is worse."""
        first = sums[..., FIRST_LOSS]
        return self.loss_sign * (first if self.models == 1 else sums[..., SECOND_LOSS] - first)

    def mean_loss(self, sums: Floats) -> Floats:
        return self.loss(sums) / sums[..., WEIGHT]


@cache
def loss_kernel(row_function: RowFunction) -> Kernel:
    """Return the kernel that writes a row function's value for each row of a block."""

    def losses(y: Floats, p: Floats, parameter: float, out: Floats) -> None:
        for i in range(len(y)):
            out[i] = row_function(y[i], p[i], parameter)

    own = row_function if isinstance(row_function, Intrinsic) else None
    return kernel(_LOSSES, internal=True, loss=own)(losses)


@kernel(types.void(TABLES, types.UniTuple(types.int64, 4), types.float64, MATRIX, MATRIX))
def _write_model(
    tables: Tables,
    origin: tuple[int, int, int, int],
    parameter: float,
    scratch: Floats,
    fields: Floats,
) -> None:
    """Write one model's part of each row's fields, and clear those of any row that it omits.

    `origin` has the addresses of the fetch and loss kernels, the first row, and the model.
    """
    fetch, losses, first_row, model = origin
    weighted = len(tables[2]) > 0
    for start in range(0, len(fields), BLOCK_ROWS):
        size = min(BLOCK_ROWS, len(fields) - start)
        y, p, w = fetch_rows(fetch, tables, 0, first_row + start, size, scratch)
        loss, block = scratch[3], fields[start:]
        _call_losses(losses, (y, p, parameter, loss))
        for i in range(size):
            weight = w[i] if weighted else 1.0
            present = not (math.isnan(y[i]) or math.isnan(p[i]) or math.isnan(weight))
            present = present and (model == 0 or block[i, ROWS] > 0)
            weight = weight if present else 0.0
            weighted_loss = weight * loss[i] if weight != 0 else 0.0
            earlier = block[i, FIRST_LOSS] if model and present else 0.0
            block[i, ROWS], block[i, WEIGHT] = 1.0 if present else 0.0, weight
            block[i, FIRST_LOSS] = earlier if model else weighted_loss
            block[i, SECOND_LOSS] = weighted_loss if model else 0.0


def write_fields(plan: Plan, loss: Sum, batch: Batch, fields: Floats) -> None:
    """Write what each row of a batch adds to a slice. `plan` is that of the loss's metric."""
    for model in batch.models:
        of_model = batch.for_model(model)
        if of_model.chunk.prediction.members:
            (column,), _ = derive_columns(plan, of_model)
            of_model = column.batch
        _write_on_threads(loss, of_model.chunk, fields)


def _write_on_threads(loss: Sum, chunk: Chunk, fields: Floats) -> None:
    tables, kernels = blocks.describe_chunk(chunk), (blocks.fetch, loss_kernel(loss.row_function))
    fetch, losses = (each.address for each in kernels)

    def write(cut: slice) -> None:
        origin = fetch, losses, chunk.span.start + cut.start, chunk.chosen
        _write_model.run(tables, origin, loss.parameter, np.empty((4, BLOCK_ROWS)), fields[cut])

    for_each_tile(write, len(fields))
