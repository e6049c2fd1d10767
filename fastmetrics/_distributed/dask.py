"""Running tasks over Dask's arrays and DataFrames, on whichever scheduler is current."""

import contextlib
import itertools
import math
import operator
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._inputs.uncertain import arrays_in, map_arrays
from fastmetrics._recognition import AnyArray, PandasIndex, is_instance

if TYPE_CHECKING:  # every stream loads this module, for `computed`
    from fastmetrics._distributed.cluster import Fetcher, Scheduler, Task

DaskArray: TypeAlias = Any
DaskFrame: TypeAlias = Any  # a DataFrame, a Series or an Index

_FAN_IN = 8  # the results that one task merges


def is_frame(data: object) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def is_collection(data: object) -> bool:
    """Return whether an object is one of Dask's arrays, DataFrames, Series or Indexes."""
    return is_instance(data, "dask.array", "Array") or is_instance(
        data, "dask.dataframe", "DataFrame", "Series", "Index"
    )


def _run(
    inputs: Sequence[Any],
    partitions: Sequence[Any],
    task: "Task",
    payload: bytes,
    fan_in: int = _FAN_IN,
) -> bytes:
    """Run a task on each partition, merge the results in a tree, and return the last one.

    `partitions` are graph nodes that refer to the collections in `inputs`. The tasks are built as
    one layer, since calling `delayed` for each would take longer than running it.
    """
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
        groups = (level[at : at + fan_in] for at in range(0, len(level), fan_in))
        level = [node(None, spec.List(*group)) for group in groups]
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    result: bytes = Delayed(level[0].key, graph, layer=name).compute()
    return result


def select_columns(frame: DaskFrame, positions: list[int]) -> DaskFrame:
    """Return the columns at some positions."""
    return frame[[frame.columns[position] for position in positions]]


def partition_fetcher(frame: DaskFrame, closing: contextlib.ExitStack) -> "Fetcher":
    """Return a function that yields each partition's number and pandas DataFrame, in turn.

    Partitions are computed one by one, unless they share work, as after a shuffle: each would
    repeat it. Then the first call computes them all, and they are kept until `closing`.
    """

    @cache
    def loaders() -> list[Callable[[], Any]]:
        parts = frame.to_delayed()
        return _kept(frame, parts, closing) if _share_work(parts) else [k.compute for k in parts]

    closing.callback(loaders.cache_clear)
    return lambda: enumerate(load() for load in loaders())


def _share_work(parts: Sequence[Any]) -> bool:
    """Return whether any task is needed by two of a frame's delayed partitions."""
    from dask.core import get_dependencies, istask

    graph = dict(parts[0].dask)  # which they all have
    needed_by: dict[Hashable, int] = {}
    for number, part in enumerate(parts):
        keys = [part.key]
        while keys:
            if (key := keys.pop()) not in needed_by:
                needed_by[key] = number
                keys += get_dependencies(graph, key) if key in graph else ()
            elif needed_by[key] != number and istask(graph.get(key)):
                return True
    return False


def _kept(
    frame: DaskFrame, parts: Sequence[Any], closing: contextlib.ExitStack
) -> list[Callable[[], Any]]:
    """Compute all the partitions in one run, and return a function to load each.

    A cluster keeps them, and spills what does not fit. This machine's schedulers cannot spill, so
    they write to temporary files.
    """
    import pandas
    from dask import base, delayed

    if base.get_scheduler(collections=parts[:1]) not in base.named_schedulers.values():
        return [part.compute for part in frame.persist().to_delayed()]
    folder = closing.enter_context(tempfile.TemporaryDirectory())
    paths = [os.path.join(folder, str(number)) for number in range(len(parts))]
    delayed([part.to_pickle(path) for part, path in zip(parts, paths, strict=True)]).compute()
    return [partial(pandas.read_pickle, path) for path in paths]


def frame_scheduler(frame: DaskFrame) -> "Scheduler":
    """Return a scheduler whose tasks each get a partition, as a pandas DataFrame."""
    from dask.task_spec import TaskRef

    parts = frame.to_delayed()  # which share one graph
    return partial(_run, parts[:1], [TaskRef(part.key) for part in parts])


def _replace_collections(
    convert: Callable[..., Sequence[AnyArray]], arguments: Sequence[AnyArray]
) -> list[AnyArray]:
    """Replace all the collections in some arguments by one call to `convert`.

    That includes those in dicts and uncertain predictions. Converted apart, two columns of a joined
    frame would each run the join, and get its rows in different orders.
    """
    collections = [item for given in arguments for item in arrays_in(given) if is_collection(item)]
    if not collections:
        return list(arguments)
    converted = iter(convert(*collections))
    return [
        map_arrays(lambda item: next(converted) if is_collection(item) else item, given)
        for given in arguments
    ]


def computed(*arguments: AnyArray) -> Sequence[AnyArray]:
    """Return the arguments, with any of Dask's collections in them brought into memory."""
    dask = sys.modules.get("dask")
    return _replace_collections(dask.compute, arguments) if dask else arguments


class Labelling(NamedTuple):
    """The labels that a frame or a Series loses when it becomes an array."""

    orders: set[tuple[object, ...]]  # the categories of its partitions, if they are ordered
    checksums: tuple[int, int] | None  # of the index, as `index_checksums` gives them


def index_checksums(index: PandasIndex) -> tuple[int, int]:
    """Return two checksums of an Index's labels. Only the second depends on their order."""
    import pandas

    hashes = pandas.util.hash_pandas_object(index).to_numpy()
    return int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def as_arrays(*arguments: AnyArray) -> tuple[list[AnyArray], dict[str, Labelling]]:
    """Return the arguments with each collection as an array of known shape, which may take a pass.

    Also return the labelling of each that was a frame, under its array's name.
    """
    labellings: dict[str, Labelling] = {}
    given = (array for argument in arguments for array in arrays_in(argument))
    has_pandas = any(is_instance(array, "pandas", "Series", "DataFrame") for array in given)

    def convert(*collections: AnyArray) -> list[DaskArray]:
        arrays, frames = list(collections), {}
        for number, collection in enumerate(collections):
            if not is_instance(collection, "dask.array", "Array"):
                frames[number] = collection
            elif math.isnan(collection.size):
                arrays[number] = collection.copy().compute_chunk_sizes()
        counts = [frame.npartitions for frame in frames.values()]
        for alike, zipped in _zip_frames(frames, counts):
            has_every_index = len(alike) == len(frames) and not has_pandas
            converted = _frames_as_arrays(list(alike.values()), zipped, has_every_index)
            for number, (array, labelling) in zip(alike, converted, strict=True):
                arrays[number], labellings[array.name] = array, labelling
        return arrays

    return _replace_collections(convert, arguments), labellings


def _zip_frames(
    frames: dict[int, DaskFrame], counts: list[int]
) -> Iterator[tuple[dict[int, DaskFrame], DaskFrame]]:
    """Group frames by their `counts` of partitions, and yield each group with its zipped frame.

    A partition of the zipped frame is a list of a partition from each, so Dask optimises them as a
    whole. In doing so it joins the small files of each dataset by a factor of the dataset's own, so
    frames that began with equally many partitions may have to be grouped again.
    """
    for count in dict.fromkeys(counts):
        alike = {key: frames[key] for key, n in zip(frames, counts, strict=True) if n == count}
        options = {"meta": (None, object), "enforce_metadata": False, "transform_divisions": False}
        zipped = sys.modules["dask.dataframe"].map_partitions(
            lambda *parts: list(parts), *alike.values(), **options
        )
        final = [expr.npartitions for expr in zipped.optimize(fuse=False).expr.dependencies()]
        yield from _zip_frames(alike, final) if len(set(final)) > 1 else [(alike, zipped)]


def _frames_as_arrays(
    frames: list[DaskFrame], zipped: DaskFrame, has_every_index: bool
) -> Iterator[tuple[DaskArray, Labelling]]:
    """Yield an array and a labelling for each frame, after one pass over their zipped partitions.

    If no other argument of the call has an index, partitions that agree in theirs are not hashed.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    parts, name = zipped.to_delayed(), f"columns-{uuid.uuid4().hex}"

    def mapped(name: str, function: Callable[..., Any], chunks: tuple[Any, ...]) -> DaskArray:
        """Return an array with a block for each zipped partition, which `function` makes."""
        zeros = [0] * (len(chunks) - 1)
        layer = {(name, n, *zeros): (function, part.key) for n, part in enumerate(parts)}
        graph = HighLevelGraph.from_collections(name, layer, dependencies=parts[:1])
        return da.Array(graph, name, chunks, dtype=object)

    def describe(blocks: list[Any]) -> AnyArray:
        """Return the length, ordered categories and index checksums of each frame's partition."""
        first, *others = indexes = [getattr(block, "index", block) for block in blocks]
        agree = has_every_index and all(map(first.equals, others))
        facts = np.empty((1, len(blocks)), object)
        for k, (block, index) in enumerate(zip(blocks, indexes, strict=True)):
            ordered = block.ndim == 1 and getattr(block.dtype, "ordered", False)
            checksums = index_checksums(index[:0] if agree else index)
            facts[0, k] = len(block), tuple(block.dtype.categories) if ordered else (), *checksums
        return facts

    def values(k: int, blocks: list[Any]) -> AnyArray:
        # As objects, times keep their zone and nullable integers their digits.
        plain = blocks[k].ndim > 1 or type(blocks[k].dtype).__module__.startswith("numpy")
        return blocks[k].to_numpy(None if plain else object)

    facts = mapped(name, describe, ((1,) * len(parts), (len(frames),)))
    facts = facts.compute(optimize_graph=False)
    for k, frame in enumerate(frames):
        lengths, orders, sums, weighted_sums = zip(*facts[:, k], strict=True)
        # A partition weighted its hashes by their places in it, which begin at its start.
        starts = itertools.accumulate(lengths, initial=0)
        in_order = sum(weighted_sums) + sum(map(operator.mul, starts, sums))
        is_index = is_instance(frame, "dask.dataframe", "Index")
        checksums = None if is_index else (sum(sums) % 2**64, in_order % 2**64)
        chunks = (lengths, *[(n,) for n in frame.shape[1:]])
        array = mapped(f"{name}-{k}", partial(values, k), chunks)
        yield array, Labelling(set(orders) - {()}, checksums)


def block_scheduler(
    arrays: list[AnyArray], partitions: list[tuple[Any, list[Any]]], large: bool
) -> "Scheduler":
    """Return a scheduler whose tasks each get a list: some data, and then a block of each array.

    A partition is given as that data and a part of each array. A part of one of Dask's arrays is
    the index of a block, and that of any other is its values. Results that are `large` merge in
    pairs, so that few wait in memory.
    """
    from dask import task_spec as spec

    def node(array: AnyArray, part: Any) -> Any:
        return (
            spec.TaskRef((array.name, *part)) if is_collection(array) else spec.DataNode(None, part)
        )

    nodes = [
        spec.List(spec.DataNode(None, data), *map(node, arrays, parts))
        for data, parts in partitions
    ]
    return partial(_run, list(filter(is_collection, arrays)), nodes, fan_in=2 if large else _FAN_IN)
