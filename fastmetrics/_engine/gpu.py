"""Rows on a GPU: as a source, and as a chunk of a stream. This loads numba-cuda."""

from fastmetrics._cuda import backend
from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._cuda.buffering import keep_rows
from fastmetrics._cuda.selection import OnGpu
from fastmetrics._engine.arrays import Arrays
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.measurement import Measure, Measurement
from fastmetrics._engine.state import Plan, State
from fastmetrics._quantiles.search import PartialResult, RefinementRequest
from fastmetrics._statistics.sums import row_count


class GpuArrays(Arrays):
    """Its sums take one pass, and its quantiles are searched for by histograms on the device."""

    def in_bands(self, plan: Plan, measure: Measure) -> Measurement:
        return measure(plan, self)

    def read(self, plan: Plan) -> tuple[State, list[PartialResult]]:
        state = _reduced(plan, self._rows)
        return state, [
            OnGpu(aggregate.row_function, [self._chunk]).first(aggregate)
            for aggregate in plan.quantiles
        ]

    def reread(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        with self._rows.naming_bad_values():
            return [
                OnGpu(request.aggregate.row_function, [self._chunk]).further(request)
                for request in requests
            ]


def state_of(plan: Plan, rows: Batch) -> State:
    """As a slab of a stream."""
    state = _reduced(plan, rows)
    pairs = state.value_of(row_count)[0]
    return state._replace(
        kept={t: keep_rows(t, rows.chunk, plan.bits, pairs) for t in plan.row_functions}
    )


def _reduced(plan: Plan, rows: Batch) -> State:
    if plan.quantiles and rows.chunk.weight:
        raise refused_on_gpu(
            "Weighted medians and quantiles are",
            "Name metrics other than medae, quantile_ae, d2_pinball and d2_absolute_error, "
            "or copy the arrays to the CPU",
        )
    with rows.naming_bad_values():
        return rows.state(backend.reduce(plan, rows.chunk))
