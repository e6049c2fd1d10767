"""Running tasks over the partitions of a Spark DataFrame.

Only the DataFrame API is used, and none of the RDD's.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from fastmetrics._distributed.cluster import Scheduler, Task

SparkFrame: TypeAlias = Any
RecordBatch: TypeAlias = Any  # pyarrow's

_RESULTS = "number int, result binary"  # a partition's number, and some bytes from it


def _run(frame: SparkFrame, task: Task, payload: bytes) -> bytes:
    """Run a task on each partition, merge the results in two levels, and return the last one."""

    def step(merging: bool, batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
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

    def merged(results: SparkFrame) -> SparkFrame:
        return results.sortWithinPartitions("number").mapInArrow(partial(step, True), _RESULTS)

    # Spark chooses the width of the middle level, from the size of the states.
    middle = merged(frame.mapInArrow(partial(step, False), _RESULTS).repartition("number"))
    rows = merged(middle.repartition(1)).collect()
    return bytes(rows[0]["result"]) if rows else b""


def select_columns(frame: SparkFrame, positions: list[int]) -> SparkFrame:
    """Return the columns at some positions. Refuse a streaming frame."""
    if frame.isStreaming:
        raise ValueError("A streaming DataFrame has no end. Score each batch in foreachBatch.")
    # By position, since Spark reads dots in a name and ignores its letter case.
    numbered = frame.toDF(*(f"c{position}" for position in range(len(frame.columns))))
    return numbered.select([f"c{position}" for position in positions])


def frame_scheduler(frame: SparkFrame) -> Scheduler:
    """Return a scheduler whose tasks each get a partition, as an iterator of Arrow batches."""
    return partial(_run, frame)


def iter_partitions(frame: SparkFrame) -> Iterator[tuple[int, Iterator[RecordBatch]]]:
    """Yield each partition's number and its Arrow batches, in this process.

    The batches travel as bytes, since Spark itself would hand over single rows, or all at once.
    """
    import pyarrow as pa

    def packed(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
        import pyarrow as pa
        from pyspark import TaskContext

        number = pa.array([TaskContext.get().partitionId()], pa.int32())
        for batch in batches:
            data = batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()
            yield pa.record_batch({"number": number, "result": [data]})

    rows = frame.mapInArrow(packed, _RESULTS).toLocalIterator()
    for number, packed_rows in itertools.groupby(rows, itemgetter("number")):
        yield number, (batch for row in packed_rows for batch in pa.ipc.open_stream(row["result"]))
