"""The named columns of a Dask or Spark DataFrame, read a partition at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from fastmetrics._distributed import dask, spark
from fastmetrics._distributed.cluster import ClusterSource
from fastmetrics._engine.batch import Batch
from fastmetrics._errors import require
from fastmetrics._io.columns import Positions, TableBatch, Wanted, check_pairs, locate
from fastmetrics._io.opening import UNNAMED, TableStream, open_pandas, with_markers_masked
from fastmetrics._jit import guard

# Reads the columns of a partition, given its number and its data. It must pickle.
ReadColumns: TypeAlias = Callable[[int, Any], Iterable[TableBatch]]


class Partitions:
    """A Dask or Spark DataFrame, cut down to the wanted columns."""

    def __init__(self, frame: Any, wanted: Wanted) -> None:
        is_dask = dask.is_frame(frame)
        self._library = dask if is_dask else spark
        index = frame.index.name if is_dask else None
        positions = locate(wanted.names, list(frame.columns), UNNAMED, [index] if index else [])
        check_pairs(wanted, positions)
        self._frame = self._library.select_columns(frame, positions.chosen)
        self._available = positions.available
        self._read: ReadColumns = partial(_read_pandas, wanted)
        if not is_dask:
            require("pyarrow", "Scoring a Spark DataFrame")
            self._read = partial(_read_arrow, wanted, positions.among_chosen())

    def source(
        self, to_batch: Callable[[TableBatch], Batch], after_each_read: Callable[[], object]
    ) -> ClusterSource:
        """Return a source that is read on the cluster. `to_batch` must pickle."""
        reader = partial(_read_batches, to_batch, self._read)
        return ClusterSource(self._library.frame_scheduler(self._frame), reader, after_each_read)

    def as_stream(self, closing: ExitStack) -> TableStream:
        """Bring the partitions to this process in order, for work that depends on that order.

        Whatever is kept between reads is dropped with `closing`.
        """
        if self._library is dask:
            fetch = dask.partition_fetcher(self._frame, closing)
        else:
            fetch = partial(spark.iter_partitions, self._frame)

        def read() -> Iterator[TableBatch]:
            for number, data in fetch():
                for table in self._read(number, data):
                    yield table._replace(positions=Positions(table.positions, self._available))

        return TableStream(UNNAMED, read, rereadable=True)


def _read_batches(
    to_batch: Callable[[TableBatch], Batch], read: ReadColumns, number: int, data: Any
) -> Iterator[Batch]:
    return (replace(to_batch(table), partition=number) for table in read(number, data))


def _read_pandas(wanted: Wanted, number: int, frame: Any) -> Iterator[TableBatch]:
    if len(frame):
        batch = open_pandas(frame, wanted)._replace(
            where=lambda row: f"partition {number}, row {row}"
        )
        yield with_markers_masked(wanted.missing, batch)


def _read_arrow(
    wanted: Wanted, positions: Positions, number: int, data: Any
) -> Iterable[TableBatch]:
    with guard.importing():
        from fastmetrics._io.arrow import read_batches
    batches = read_batches(data, positions, wanted, None, f"partition {number}")
    return map(partial(with_markers_masked, wanted.missing), batches)
