"""The named columns of a DataFrame of Dask's or Spark's, a partition at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from fastmetrics._distributed import dask, spark
from fastmetrics._distributed.cluster import Cluster
from fastmetrics._engine.batch import Batch
from fastmetrics._errors import require
from fastmetrics._io.columns import Positions, TableBatch, Wanted, check_pairs, locate
from fastmetrics._io.opening import UNNAMED, TableStream, of_pandas
from fastmetrics._sources.opening import Validator
from fastmetrics._sources.tables import Roles

# The batches of a partition, given its number and its data. It must pickle.
Read = Callable[[int, Any], Iterable[TableBatch]]


def library_of(source: Any) -> Any:
    """The module for a frame; None for any other source."""
    return next((library for library in (dask, spark) if library.is_frame(source)), None)


class Partitions:
    def __init__(self, frame: Any, wanted: Wanted) -> None:
        names, self._library = list(frame.columns), library_of(frame)
        index = frame.index.name if dask.is_frame(frame) else None
        found = locate(wanted.names, names, UNNAMED, [index] if index else [])
        check_pairs(wanted, found)
        self._frame, self._available = self._library.selected(frame, found.chosen), found.available
        self._read: Read = partial(_of_pandas, wanted)
        if self._library is spark:
            require("pyarrow", "Scoring a Spark DataFrame")
            self._read = partial(_of_arrow, wanted, found.among_chosen())

    def cluster(
        self, validator: Validator, roles: Roles, after_each_read: Callable[[], Any]
    ) -> Cluster:
        reader = partial(_rows, validator, roles, self._read)
        return Cluster(self._library.of_frame(self._frame), reader, after_each_read)

    def in_turn(self) -> TableStream:
        """In this process, for a job that depends on the order of all rows."""

        def read() -> Iterator[TableBatch]:
            for number, data in self._library.in_turn(self._frame):
                for batch in self._read(number, data):
                    yield batch._replace(positions=Positions(batch.positions, self._available))

        return TableStream(UNNAMED, read, rereadable=True)


def _rows(
    validator: Validator, roles: Roles, read: Read, number: int, data: Any
) -> Iterator[Batch]:
    return (roles.rows(validator, batch) for batch in read(number, data))


def _of_pandas(wanted: Wanted, number: int, frame: Any) -> Iterator[TableBatch]:
    if len(frame):
        yield of_pandas(frame, wanted)._replace(where=lambda row: f"partition {number}, row {row}")


def _of_arrow(wanted: Wanted, positions: Positions, number: int, data: Any) -> Iterable[TableBatch]:
    from fastmetrics._io.arrow import read_batches

    return read_batches(data, positions, wanted, None, f"partition {number}")
