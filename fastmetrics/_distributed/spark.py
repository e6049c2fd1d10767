"""Spark DataFrames. Only the DataFrame API is used, and none of the RDD's."""

import itertools
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from fastmetrics._distributed.cluster import Scheduler, Task
from fastmetrics._recognition import is_instance

_RESULTS = "number int, result binary"


def is_frame(data: Any) -> bool:
    return is_instance(data, "pyspark.sql", "DataFrame")


def _run(frame: Any, task: Task, payload: bytes) -> bytes:
    def step(merging: bool, batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow as pa
        from pyspark import TaskContext

        number = TaskContext.get().partitionId()
        if merging:
            results = (result.as_py() for batch in batches for result in batch["result"])
            result = task(payload, None, results)
        else:
            result = task(payload, number, batches)
        for _ in batches:  # Spark does not reuse a worker that has left its input unread
            pass
        yield pa.record_batch({"number": pa.array([number], pa.int32()), "result": [result]})

    def merged(results: Any) -> Any:
        return results.sortWithinPartitions("number").mapInArrow(partial(step, True), _RESULTS)

    # Spark chooses the width of the middle level, from the size of the states.
    middle = merged(frame.mapInArrow(partial(step, False), _RESULTS).repartition("number"))
    rows = merged(middle.repartition(1)).collect()
    return bytes(rows[0]["result"]) if rows else b""


def selected(frame: Any, positions: list[int]) -> Any:
    if frame.isStreaming:
        raise ValueError("A streaming DataFrame has no end. Score each batch in foreachBatch.")
    # By position, since Spark reads dots in a name and ignores its letter case.
    numbered = frame.toDF(*(f"c{position}" for position in range(len(frame.columns))))
    return numbered.select([f"c{position}" for position in positions])


def of_frame(frame: Any) -> Scheduler:
    """Each partition is an iterator of Arrow batches."""
    return partial(_run, frame)


def in_turn(frame: Any) -> Iterator[tuple[int, Any]]:
    """Each partition's number and batches. Spark itself would hand over rows, or all at once."""
    import pyarrow as pa

    def packed(batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow as pa
        from pyspark import TaskContext

        number = pa.array([TaskContext.get().partitionId()], pa.int32())
        for batch in batches:
            data = batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()
            yield pa.record_batch({"number": number, "result": [data]})

    rows = frame.mapInArrow(packed, _RESULTS).toLocalIterator()
    for number, own in itertools.groupby(rows, itemgetter("number")):
        yield number, (batch for row in own for batch in pa.ipc.open_stream(row["result"]))
