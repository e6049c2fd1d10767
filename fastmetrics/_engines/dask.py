"""Dask arrays and DataFrames, on whichever scheduler is current."""

import itertools
import math
import uuid
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from fastmetrics._engines import Engine, Task
from fastmetrics._sources.containers import is_instance

_FAN_IN = 8


def is_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def is_collection(data: Any) -> bool:
    return is_instance(data, "dask.array", "Array") or is_instance(
        data, "dask.dataframe", "DataFrame", "Series", "Index"
    )


def _run(partitions: Sequence[Any], task: Task, payload: bytes) -> bytes:
    from dask import delayed

    def node(name: str, *arguments: Any) -> Any:
        return call(shared, *arguments, dask_key_name=f"fastmetrics-{name}-{uuid.uuid4().hex}")

    call, shared = delayed(task), delayed(payload, name=f"fastmetrics-job-{uuid.uuid4().hex}")
    level = [node("reduce", number, data) for number, data in enumerate(partitions)]
    while len(level) > 1:
        level = [
            node("merge", None, level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)
        ]
    result: bytes = level[0].compute()
    return result


def of_frame(frame: Any, columns: list[Any]) -> Engine:
    """Each partition is a pandas DataFrame of those columns."""
    return partial(_run, frame[columns].to_delayed())


def sized(data: Any) -> Any:
    """A collection as an array whose shape is known, which may take a pass. Others as they are."""
    if not is_collection(data):
        return data
    with warnings.catch_warnings():  # objects do no harm here
        warnings.filterwarnings("ignore", "Dask currently has limited support for converting")
        array = data if is_instance(data, "dask.array", "Array") else data.to_dask_array()
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def of_arrays(arrays: list[Any]) -> Engine:
    """Each partition is its first row, and then its rows of each array.

    The arrays are `sized` and equally long. Those that are not Dask's are cut to fit.
    """
    from dask import delayed

    lengths = next(filter(is_collection, arrays)).chunks[0]
    edges = [0, *itertools.accumulate(lengths)]

    def cut(array: Any) -> list[Any]:
        if array is None:
            return [None] * len(lengths)
        if is_collection(array):
            # Optimised apart, arrays that share their steps would each compute them.
            whole_rows = array.rechunk((lengths, *array.shape[1:]))
            return list(whole_rows.to_delayed(optimize_graph=False).ravel())
        rows = getattr(array, "iloc", array)
        return [
            delayed(rows[start:end], name=f"rows-{uuid.uuid4().hex}", traverse=False)
            for start, end in itertools.pairwise(edges)
        ]

    return partial(_run, [list(each) for each in zip(edges, *map(cut, arrays), strict=False)])
