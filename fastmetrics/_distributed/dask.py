"""Dask arrays and DataFrames, on whichever scheduler is current."""

import itertools
import math
import operator
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmetrics._inputs.uncertain import arrays_in, each_array
from fastmetrics._recognition import is_instance

if TYPE_CHECKING:  # every stream loads this module, for `computed`
    from fastmetrics._distributed.cluster import Scheduler, Task

_FAN_IN = 8


def is_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def is_collection(data: Any) -> bool:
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
        groups = (level[at : at + fan_in] for at in range(0, len(level), fan_in))
        level = [node(None, spec.List(*group)) for group in groups]
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    result: bytes = Delayed(level[0].key, graph, layer=name).compute()
    return result


def selected(frame: Any, positions: list[int]) -> Any:
    return frame[[frame.columns[position] for position in positions]]


def in_turn(frame: Any) -> Iterator[tuple[int, Any]]:
    return enumerate(part.compute() for part in frame.to_delayed())


def of_frame(frame: Any) -> "Scheduler":
    """Each partition is a pandas DataFrame."""
    from dask.task_spec import TaskRef

    parts = frame.to_delayed()  # which share one graph
    return partial(_run, parts[:1], [TaskRef(part.key) for part in parts])


def _jointly(step: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> list[Any]:
    """Replace all collections at once, those in dicts and uncertain predictions included.

    Apart, two columns of a joined frame would each run the join, and get its rows in another order.
    """
    collections = [each for given in arguments for each in arrays_in(given) if is_collection(each)]
    if not collections:
        return list(arguments)
    done = iter(step(*collections))
    return [each_array(lambda k: next(done) if is_collection(k) else k, own) for own in arguments]


def computed(*arguments: Any) -> Sequence[Any]:
    """The arguments, with collections brought into memory."""
    return _jointly(sys.modules["dask"].compute, arguments) if "dask" in sys.modules else arguments


class Labelling(NamedTuple):
    """What a frame or a Series had that its array has not."""

    orders: set[tuple[Any, ...]]  # the categories of its partitions, if they are ordered
    checksums: tuple[int, int] | None  # of the index: in any order, and in its own


def index_checksums(index: Any) -> tuple[int, int]:
    """Return two checksums of a pandas Index: of its labels in any order, and in their own."""
    import pandas

    hashes = pandas.util.hash_pandas_object(index).to_numpy()
    return int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def as_arrays(*arguments: Any) -> tuple[list[Any], dict[str, Labelling]]:
    """The arguments, with collections as arrays of known shape, which may take a pass.

    Those that were frames also have their labelling, under the array's name.
    """
    labellings: dict[str, Labelling] = {}
    given = [array for each in arguments for array in arrays_in(each)]
    of_pandas = any(is_instance(each, "pandas", "Series", "DataFrame") for each in given)

    def sized(*collections: Any) -> list[Any]:
        arrays, frames = list(collections), {}
        for number, each in enumerate(collections):
            if not is_instance(each, "dask.array", "Array"):
                frames[number] = each
            elif math.isnan(each.size):
                arrays[number] = each.copy().compute_chunk_sizes()
        for alike, joint in _side_by_side(frames, [each.npartitions for each in frames.values()]):
            alone = len(alike) == len(frames) and not of_pandas
            found = _from_frames(list(alike.values()), joint, alone)
            for number, (array, labelling) in zip(alike, found, strict=True):
                arrays[number], labellings[array.name] = array, labelling
        return arrays

    return _jointly(sized, arguments), labellings


def _side_by_side(
    frames: dict[int, Any], counts: list[int]
) -> Iterator[tuple[dict[int, Any], Any]]:
    """Sets of frames that may share their rows, each with one expression for all its partitions.

    Dask optimises that as a whole. In doing so it joins the small files of each dataset by a
    factor of the dataset's own, so frames that began with equally many partitions may have to part.
    """
    for count in dict.fromkeys(counts):
        alike = {
            k: frame for (k, frame), n in zip(frames.items(), counts, strict=True) if n == count
        }
        options = {"meta": (None, object), "enforce_metadata": False, "transform_divisions": False}
        joint = sys.modules["dask.dataframe"].map_partitions(
            lambda *parts: list(parts), *alike.values(), **options
        )
        final = [each.npartitions for each in joint.optimize(fuse=False).expr.dependencies()]
        yield from _side_by_side(alike, final) if len(set(final)) > 1 else [(alike, joint)]


def _from_frames(frames: list[Any], joint: Any, alone: bool) -> list[tuple[Any, Labelling]]:
    """If the frames are `alone` in the call, partitions with one index need no checksums."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    parts, name = joint.to_delayed(), f"columns-{uuid.uuid4().hex}"

    def array(name: str, block: Callable[..., Any], chunks: tuple[Any, ...]) -> Any:
        rest = [0] * (len(chunks) - 1)
        layer = {(name, n, *rest): (block, part.key) for n, part in enumerate(parts)}
        graph = HighLevelGraph.from_collections(name, layer, dependencies=parts[:1])
        return da.Array(graph, name, chunks, dtype=object)

    def integer_range(blocks: list[Any]) -> Any:
        first, *others = indexes = [getattr(block, "index", block) for block in blocks]
        agree = alone and all(map(first.equals, others))
        facts = np.empty((1, len(blocks)), object)
        for k, (block, index) in enumerate(zip(blocks, indexes, strict=True)):
            ordered = block.ndim == 1 and getattr(block.dtype, "ordered", False)
            sums = index_checksums(index[: 0 if agree else None])
            facts[0, k] = len(block), tuple(block.dtype.categories) if ordered else (), *sums
        return facts

    def values(k: int, blocks: list[Any]) -> Any:
        # As objects, times keep their zone and nullable integers their digits.
        plain = blocks[k].ndim > 1 or type(blocks[k].dtype).__module__.startswith("numpy")
        return blocks[k].to_numpy(None if plain else object)

    facts = array(name, integer_range, ((1,) * len(parts), (len(frames),))).compute(
        optimize_graph=False
    )
    found = []
    for k, frame in enumerate(frames):
        lengths, orders, sums, moments = zip(*facts[:, k], strict=True)
        starts = itertools.accumulate(lengths, initial=0)
        in_order = sum(moments) + sum(map(operator.mul, starts, sums))
        is_index = is_instance(frame, "dask.dataframe", "Index")
        index = None if is_index else (sum(sums) % 2**64, in_order % 2**64)
        chunks = (lengths, *[(n,) for n in frame.shape[1:]])
        found.append(
            (array(f"{name}-{k}", partial(values, k), chunks), Labelling({*orders} - {()}, index))
        )
    return found


def of_blocks(
    arrays: list[Any], partitions: list[tuple[Any, list[Any]]], large: bool
) -> "Scheduler":
    """Each partition is given as some data and then a part of each array, and arrives as a list.

    A part of one of Dask's arrays is the index of a block, and that of any other is its values.
    Results that are `large` merge in pairs, so that few wait in memory.
    """
    from dask import task_spec as spec

    def part(array: Any, own: Any) -> Any:
        return (
            spec.TaskRef((array.name, *own)) if is_collection(array) else spec.DataNode(None, own)
        )

    nodes = [
        spec.List(spec.DataNode(None, data), *map(part, arrays, parts))
        for data, parts in partitions
    ]
    return partial(_run, list(filter(is_collection, arrays)), nodes, fan_in=2 if large else _FAN_IN)
