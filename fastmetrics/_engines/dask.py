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


def _run(inputs: Sequence[Any], partitions: Sequence[Any], task: Task, payload: bytes) -> bytes:
    """One layer on top of the inputs. Calling `delayed` for each task would take longer than it."""
    from dask import task_spec as spec
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    name = f"fastmetrics-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {name: spec.DataNode(name, payload)}

    def node(number: int | None, data: Any) -> Any:
        key = (name, len(layer))
        layer[key] = spec.Task(key, task, spec.TaskRef(name), number, data)
        return spec.TaskRef(key)

    level = [node(number, data) for number, data in enumerate(partitions)]
    while len(level) > 1:
        groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
        level = [node(None, spec.List(*group)) for group in groups]
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    result: bytes = Delayed(level[0].key, graph, layer=name).compute()
    return result


def of_frame(frame: Any, columns: list[Any]) -> Engine:
    """Each partition is a pandas DataFrame of those columns."""
    from dask.task_spec import TaskRef

    parts = frame[columns].to_delayed()  # which share one graph
    return partial(_run, parts[:1], [TaskRef(part.key) for part in parts])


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
    from dask import task_spec as spec

    lengths = next(filter(is_collection, arrays)).chunks[0]
    edges = [0, *itertools.accumulate(lengths)]
    arrays = [a.rechunk((lengths, *a.shape[1:])) if is_collection(a) else a for a in arrays]

    def part(array: Any, number: int) -> Any:
        if is_collection(array):
            return spec.TaskRef((array.name, number, *[0] * (array.ndim - 1)))
        rows = slice(edges[number], edges[number + 1])
        return spec.DataNode(None, None if array is None else getattr(array, "iloc", array)[rows])

    partitions = [
        spec.List(edges[number], *(part(array, number) for array in arrays))
        for number in range(len(lengths))
    ]
    return partial(_run, list(filter(is_collection, arrays)), partitions)
