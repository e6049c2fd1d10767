"""Searches over rows on a GPU."""

from collections.abc import Sequence

import numpy as np

from fastmetrics import _cuda
from fastmetrics._backends.program import pool
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.plan import Plan
from fastmetrics._core.statistic import Term
from fastmetrics._driver.quantiles import LossOfQuantile, Search
from fastmetrics._sources.gpu import GpuSource
from fastmetrics._sources.gpu_arrays import refused_on_gpu


def refuse_weights(source: GpuSource) -> None:
    if source.weighted:
        raise refused_on_gpu(
            "Weighted medians and quantiles are",
            "Name metrics other than medae, quantile_ae, d2_pinball and d2_absolute_error, "
            "or copy the arrays to the CPU",
        )


def answer(search: Search, term: Term, sources: Sequence[GpuSource]) -> Floats:
    """Meet a search, whose values are `term` of rows that have been checked."""
    quantiles = _cuda.selection.quantiles(term, [source.view for source in sources], search.level)
    if not isinstance(search, LossOfQuantile):
        return quantiles
    loss = search.about(quantiles)
    cells = np.stack([source.reduce(Plan([loss])).cells for source in sources])
    total: Floats = loss.total.read(pool(Plan([loss]), cells)[0].T)
    return total
