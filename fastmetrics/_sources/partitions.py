"""The named columns of a DataFrame of Dask's or Spark's, a partition at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from fastmetrics._errors import require
from fastmetrics._sources import dask, spark
from fastmetrics._sources.cluster import Cluster
from fastmetrics._sources.opening import Checks
from fastmetrics._sources.rows import Rows
from fastmetrics._sources.tables import Roles
from fastmetrics._tables.columns import Batch, Positions, Wanted, check_pairs, locate
from fastmetrics._tables.opening import UNNAMED, Batches, of_pandas

# The batches of a partition, given its number and its data. It must pickle.
Read = Callable[[int, Any], Iterable[Batch]]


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

    def cluster(self, checks: Checks, roles: Roles, after_each_read: Callable[[], Any]) -> Cluster:
        reader = partial(_rows, checks, roles, self._read)
        return Cluster(self._library.of_frame(self._frame), reader, after_each_read)

    def in_turn(self) -> Batches:
        """In this process, for a job that depends on the order of all rows."""

        def read() -> Iterator[Batch]:
            for number, data in self._library.in_turn(self._frame):
                for batch in self._read(number, data):
                    yield batch._replace(positions=Positions(batch.positions, self._available))

        return Batches(UNNAMED, read, rereadable=True)


def _rows(checks: Checks, roles: Roles, read: Read, number: int, data: Any) -> Iterator[Rows]:
    return (roles.rows(checks, batch) for batch in read(number, data))


def _of_pandas(wanted: Wanted, number: int, frame: Any) -> Iterator[Batch]:
    if len(frame):
        yield of_pandas(frame, wanted)._replace(where=lambda row: f"partition {number}, row {row}")


def _of_arrow(wanted: Wanted, positions: Positions, number: int, data: Any) -> Iterable[Batch]:
    from fastmetrics._tables.arrow import read_batches

    return read_batches(data, positions, wanted, None, f"partition {number}")
