"""Finding the edges of equal-count bins of Dask's arrays, where their blocks lie."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fastmetrics._distributed import dask
from fastmetrics._distributed.cluster import ClusterSource
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.equal_counts import ToBatch, equal_count_edges, is_count, resolve_counts
from fastmetrics._groups.edges import Edges, to_numbers
from fastmetrics._inputs.arguments import DEFAULT_KEY


def with_edges(function: str, by: Any) -> Any:
    """Return `by` with edges in place of each count of bins. Dask's arrays share each read."""
    named = by if isinstance(by, Mapping) else {DEFAULT_KEY: by}
    lazy = {name: k for name, k in named.items() if is_count(k) and dask.is_collection(k.values)}
    arrays = [key.values for key in lazy.values()]
    # No rows, or shapes that will be refused together with those of the other arguments.
    edges = [Edges([])] * len(lazy)
    if len({array.shape for array in arrays}) == 1 and arrays[0].ndim == 1 and arrays[0].size:
        arrays = [array.rechunk(arrays[0].chunks) for array in arrays]
        blocks = [(None, [(number,)] * len(arrays)) for number in range(arrays[0].npartitions)]
        scheduler = dask.block_scheduler(arrays, blocks, large=False)
        edges = equal_count_edges(
            lambda to_batch: ClusterSource(scheduler, partial(_read, list(lazy), to_batch)),
            [key.rule.bins for key in lazy.values()],
        )
    return resolve_counts(function, "by", by, dict(zip(lazy.values(), edges, strict=True)))


def _read(names: list[str], to_batch: ToBatch, _: int, data: list[Any]) -> list[Batch]:
    """Make a batch of one block of each array, unless it has no rows."""
    return [to_batch(list(map(to_numbers, names, data[1:])))] if len(data[1]) else []
