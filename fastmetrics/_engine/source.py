"""Sources: rows, wherever they lie, behind the one protocol that the driver reads them by.

| source | rows |
|---|---|
| `arrays.Arrays`, `gpu.GpuArrays` | one chunk in memory, with no groups |
| `stream.Chunks` | chunks in turn: of a caller, of a table, or one that has groups or members |
| `updates.Updated` | those that have been given update by update |
| `cluster.Cluster` | the partitions of Dask or Spark |

The last three are streams. `dask_blocks.Blocks` is made of clusters, or of arrays on workers.
`opening` and `tables` choose among them.
"""

from typing import Protocol

from fastmetrics._engine.measurement import Measure, Measurement
from fastmetrics._engine.state import Plan, State
from fastmetrics._quantiles.search import PartialResult, RefinementRequest
from fastmetrics._statistics.sums import Domain


class Source(Protocol):
    # Whether rows with no weight at all are an error, as in scikit-learn, or else score NaN.
    refuses_no_weight: bool = False

    def in_bands(self, plan: Plan, measure: Measure) -> Measurement:
        """Have `measure` read this source; or for many outputs, one for each few, and join them."""
        return measure(plan, self)

    def read(self, plan: Plan) -> tuple[State, list[PartialResult]]:
        """The first read: the state of the plan's statistics, and a finding for each quantile.

        A finding has a cell for each group and output, and with groups for all of them pooled.
        """

    def reread(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        """One further read, after `read`, for all the probes."""

    def explain_domain_error(self, domain: Domain, lenient: bool) -> str | None:
        """Why a sum of that domain is NaN, if rows lie outside it and that is allowed.

        If it is not allowed, this raises ValueError, unless `read` has already looked.
        """
        return domain.complaint if lenient else None
