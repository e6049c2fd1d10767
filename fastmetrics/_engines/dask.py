"""Dask arrays and DataFrames, on whichever scheduler is current."""

import itertools
import math
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fastmetrics._engines import Engine, Task
from fastmetrics._sources.recognition import is_instance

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


def _jointly(step: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> list[Any]:
    """Replace all collections at once, those in dicts included.

    Apart, two columns of a joined frame would each run the join, and get its rows in another order.
    """
    rows = [list(each.values()) if isinstance(each, Mapping) else [each] for each in arguments]
    if not (collections := [each for row in rows for each in row if is_collection(each)]):
        return list(arguments)
    done = iter(step(*collections))
    rows = [[next(done) if is_collection(each) else each for each in row] for row in rows]
    return [
        dict(zip(each, row, strict=True)) if isinstance(each, Mapping) else row[0]
        for each, row in zip(arguments, rows, strict=True)
    ]


def computed(*arguments: Any) -> Sequence[Any]:
    """The arguments, with collections brought into memory."""
    return _jointly(sys.modules["dask"].compute, arguments) if "dask" in sys.modules else arguments


def as_arrays(*arguments: Any) -> list[Any]:
    """The arguments, with collections as arrays of known shape, which may take a pass."""
    return _jointly(_sized, arguments)


def _sized(*collections: Any) -> list[Any]:
    arrays = list(collections)
    alike: dict[int, list[int]] = {}  # frames that may share their rows
    for number, each in enumerate(collections):
        if not is_instance(each, "dask.array", "Array"):
            alike.setdefault(each.npartitions, []).append(number)
        elif math.isnan(each.size):
            arrays[number] = each.copy().compute_chunk_sizes()
    for numbers in alike.values():
        for number, array in zip(numbers, _from_frames([arrays[n] for n in numbers]), strict=True):
            arrays[number] = array
    return arrays


def _from_frames(frames: list[Any]) -> list[Any]:
    """Arrays that come from one expression, which Dask then optimises as a whole."""
    import dask.array as da
    import dask.dataframe as dd
    from dask.highlevelgraph import HighLevelGraph

    def together(*parts: Any) -> Any:
        # As objects, times keep their zone and nullable integers their digits.
        plain = [p.ndim > 1 or type(p.dtype).__module__.startswith("numpy") for p in parts]
        return [p.to_numpy(None if own else object) for p, own in zip(parts, plain, strict=True)]

    options = {"meta": (None, object), "enforce_metadata": False, "transform_divisions": False}
    parts = dd.map_partitions(together, *frames, **options).to_delayed()

    def array(name: str, block: Callable[..., Any], chunks: tuple[Any, ...]) -> Any:
        rest = [0] * (len(chunks) - 1)
        layer = {(name, n, *rest): (block, part.key) for n, part in enumerate(parts)}
        graph = HighLevelGraph.from_collections(name, layer, dependencies=parts[:1])
        return da.Array(graph, name, chunks, dtype=object)

    def lengths(blocks: list[Any]) -> Any:
        return np.array([list(map(len, blocks))])

    name = f"columns-{uuid.uuid4().hex}"
    counts = array(name, lengths, ((1,) * len(parts), (len(frames),))).compute(optimize_graph=False)
    return [
        array(
            f"{name}-{k}",
            itemgetter(k),
            (tuple(counts[:, k].tolist()), *[(n,) for n in f.shape[1:]]),
        )
        for k, f in enumerate(frames)
    ]


def of_arrays(arrays: list[Any]) -> Engine:
    """Each partition is its first row, and then its rows of each array.

    The arrays are from `as_arrays` and equally long. Those that are not Dask's are cut to fit.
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
