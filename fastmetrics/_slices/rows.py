"""Cutting a source into pieces, and reading each as plain arrays of ids and losses."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import Words
from fastmetrics._cpu.program import aligned_empty
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.jobs import rows_changed
from fastmetrics._engine.state import Plan
from fastmetrics._engine.stream import BatchStream, Stream
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.keys import Keys
from fastmetrics._intervals.buckets import Resampling, group_of_rows
from fastmetrics._slices.losses import FIELDS, write_fields
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.sums import Sum

_FIRST_ROWS = 2**12  # in a piece; so few that a column with too many labels is refused at once
_MOST_ROWS, _MOST_IDS = 2**20, 2**24  # in a piece
_PADDING = 80  # ids; at a power of two apart, the columns would share a few cache sets


def _most_rows(columns: int) -> int:
    return min(_MOST_ROWS, _MOST_IDS // columns)


def pieces(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Cut batches into pieces, which start short and grow."""
    size = _FIRST_ROWS
    for batch in batches:
        assert batch.keys
        start, most = 0, _most_rows(len(batch.keys.names))
        while start < batch.chunk.rows:
            yield batch.slice(start, start + min(size, most))
            start, size = start + min(size, most), min(8 * size, most)


def for_each_key(task: Callable[[int, Keys], None], piece: Batch) -> None:
    """Call `task` with the position and the keys of each column, on a thread each if that pays.

    A thread for each column costs far less waiting than all threads for each in turn.
    """
    keys = piece.keys
    assert keys

    def run(column: int) -> None:
        with threads.single_threaded():
            task(column, keys.only(column))

    columns = range(len(keys.names))
    if 1 < threads.threads_for(piece.chunk.rows) <= len(columns):
        threads.run_in_order(partial(run, column) for column in columns)
    else:
        for column in columns:
            task(column, keys.only(column))


def encoded_once(source: Stream) -> Stream:
    """Return the same source. If it is in memory, its reads will share each column's encoding."""
    if not (isinstance(source, BatchStream) and source.in_memory):
        return source
    (batch,) = source.batches()
    assert batch.keys
    keys, columns = copy.copy(batch.keys), range(len(batch.keys.names))
    vars(keys)["only"] = [keys.only(column).cached() for column in columns].__getitem__
    return replace(source, read_batches=[replace(batch, keys=keys)].copy)


class Rows(NamedTuple):
    """The rows of a piece. The next piece overwrites their arrays."""

    batch: Batch
    position: int  # of the first, in the whole table
    # The id of each row's label in each column, and then a column of zeros. It may have spare rows.
    ids: Words
    fields: Floats  # (rows, FIELDS)


@dataclass
class RowReader:
    """All that the reads after the survey share. It pickles."""

    plan: Plan
    loss: Sum
    labels: list[GroupIndex]  # of each column
    partition_rows: Counter[int]
    options: Resampling

    @property
    def rows(self) -> int:
        return self.partition_rows.total()

    @property
    def most_rows(self) -> int:
        """The most rows in a piece."""
        return min(_most_rows(len(self.labels)), self.rows)

    def read(self, batches: Iterable[Batch]) -> Iterator[Rows]:
        """Yield the rows of some batches, a piece at a time."""
        size = self.most_rows
        ids = np.zeros((len(self.labels) + 1, size + _PADDING), np.uint32)
        fields = aligned_empty(size, FIELDS)
        for partition, some in itertools.groupby(pieces(batches), lambda piece: piece.partition):
            position = sum(rows for k, rows in self.partition_rows.items() if k < partition)
            for piece in some:
                if (rows := piece.chunk.rows) > size:
                    raise rows_changed()
                for_each_key(partial(self._write_ids, piece.chunk.span, ids[:, :rows]), piece)
                write_fields(self.plan, self.loss, piece, fields[:rows])
                yield Rows(piece, position, ids, fields[:rows])
                position += rows

    def _write_ids(self, span: range, ids: Words, column: int, keys: Keys) -> None:
        group_of_rows(keys, span, self.labels[column], ids[column])
