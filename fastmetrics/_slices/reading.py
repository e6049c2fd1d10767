"""`SliceRead`: the read that adds up the rows of all slices, and of a few of them by bucket."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._cpu.codes import Words
from fastmetrics._cpu.program import aligned_empty
from fastmetrics._cpu.tiles import take
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.jobs import Job
from fastmetrics._intervals.buckets import FEWER_BUCKETS, unit_of_rows
from fastmetrics._intervals.hashing import hash_and_count
from fastmetrics._intervals.resampling import block_starts
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import stack_array
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._slices.losses import FIELDS
from fastmetrics._slices.rows import RowReader, Rows
from fastmetrics._slices.tables import IDS, LINES, Conditions, Tables, Task, add_row, to_lines
from fastmetrics._statistics.arithmetic import GOLDEN, Flags, Floats, Integers, random_bits
from fastmetrics._statistics.marks import ROOM, list_marked
from fastmetrics._statistics.statistic import BLOCK_ROWS, MATRIX

BUCKETS = FEWER_BUCKETS
# Each row goes to two buckets: one by a hash of its position, as if rows were independent, and one
# for its run of consecutive rows, its cluster or its block.
BY_ROW, BY_UNIT = range(2)

_BUCKET_BITS = BUCKETS.bit_length() - 1
_LAYER_SIZE = 2 * BUCKETS * FIELDS


class Sums(NamedTuple):
    """The result of a read: a flat array. On its way between machines, only the values not 0."""

    values: Floats
    positions: Integers | None = None


@dataclass
class SliceRead(Job[Sums]):
    """Divides the rows into layers, and adds up those of each layer.

    Layer 0 has the rows of the `chosen` slices. Each of the `guesses` has a layer for those of its
    rows that are in no earlier one, and the last layer has all other rows.

    Tables are filled for each guess's layer; or if there are no guesses, for all rows. Sums by
    layer and bucket are made for all rows, and for each of the `tested` slices.
    """

    reader: RowReader
    tables: Tables
    chosen: Sequence[Conditions] = ()
    guesses: Sequence[Conditions] = ()
    tested: Sequence[Conditions] = ()

    def split(self, sums: Floats) -> tuple[Floats, Floats]:
        """View a result as the tables of each layer that has them, and as the sums by bucket.

        Those are shaped (1 + tested, layers, BY_ROW or BY_UNIT, buckets, fields).
        """
        tables, by_bucket = np.split(sums, [self._table_count * self.tables.size])
        return tables.reshape(self._table_count, -1), by_bucket.reshape(self._bucket_shape)

    @property
    def _table_count(self) -> int:
        return max(len(self.guesses), 1)

    @property
    def _bucket_shape(self) -> tuple[int, ...]:
        return 1 + len(self.tested), len(self.guesses) + 2, 2, BUCKETS, FIELDS

    def _zeros(self) -> Floats:
        size = self._table_count * self.tables.size + math.prod(self._bucket_shape)
        sums = aligned_empty(size)
        sums[:] = 0
        return sums

    def reduce(self, batches: Iterable[Batch]) -> Sums:
        zeros, guesses = len(self.reader.labels), len(self.guesses)
        numbers = [0] * len(self.chosen) + list(range(1, guesses + 1))
        layers = to_lines([*self.chosen, *self.guesses], numbers, zeros)
        slices = to_lines([(), *self.tested], range(1 + len(self.tested)), zeros)
        tables, by_bucket = self.split(sums := self._zeros())
        places = np.empty((2, self.reader.most_rows), np.uint32)
        for rows in self.reader.read(batches):
            self._write_places(rows, layers, places)
            tasks = _bucket_tasks(rows, slices, places, by_bucket.reshape(len(slices), -1))
            ids, fields, offsets = rows.ids, rows.fields, rows.ids[zeros]
            if guesses:
                ids, fields, offsets = self._guessed(rows, places)
            threads.run_in_order(tasks + self.tables.tasks(ids, fields, offsets, tables.ravel()))
        return Sums(sums)

    def merge(self, results: Iterable[Sums]) -> Sums:
        total = self._zeros()
        for result in results:
            total += result.values
        return Sums(total)

    def pack(self, result: Sums) -> Sums:
        positions = np.flatnonzero(result.values)
        return Sums(result.values[positions], positions)

    def unpack(self, result: Sums) -> Sums:
        values = self._zeros()
        values[result.positions] = result.values
        return Sums(values)

    def _write_places(self, rows: Rows, layers: Integers, places: Words) -> None:
        """Write the two places that each row is added to, within any slice's sums by bucket."""
        size = len(rows.fields)
        self._write_units(rows, places[BY_UNIT, :size])

        def place(cut: slice) -> None:
            origin = cut.start, cut.stop, rows.position, len(self.guesses) + 1
            _place_rows.run(rows.ids, layers, origin, places)

        threads.run_slices(place, size, size)

    def _write_units(self, rows: Rows, units: Words) -> None:
        """Write the bucket of each row's run, cluster or block."""
        options = self.reader.options
        if options.is_automatic:
            starts = (block_starts(self.reader.rows, BUCKETS) - rows.position).clip(0).tolist()
            for bucket, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
                units[start:end] = bucket
        else:
            positions = np.arange(rows.position, rows.position + len(units), dtype=np.int64)
            numbers = unit_of_rows(rows.batch, positions, options)
            units[:] = hash_and_count(numbers, GOLDEN, _BUCKET_BITS, None)

    def _guessed(self, rows: Rows, places: Words) -> tuple[Words, Floats, Words]:
        """Copy the ids and fields of the rows in the guesses' layers, and find their tables."""
        place = places[BY_ROW, : len(rows.fields)]
        chosen = np.flatnonzero(
            (place >= _LAYER_SIZE) & (place < (len(self.guesses) + 1) * _LAYER_SIZE)
        )
        ids = np.empty((len(rows.ids), len(chosen)), np.uint32)

        def gather(column: int) -> None:
            rows.ids[column].take(chosen, out=ids[column], mode="clip")

        threads.run_tasks(gather, len(ids))
        return ids, take(rows.fields, chosen), (place[chosen] // _LAYER_SIZE - 1) * self.tables.size


def _bucket_tasks(rows: Rows, slices: Integers, places: Words, sums: Floats) -> list[Task]:
    """Return tasks that add rows to the sums of each slice that holds them."""
    count = min(threads.threads_for(len(rows.fields) * len(slices)), len(slices))
    shares = (slices[k::count].copy() for k in range(count))  # the larger ones tend to come first
    return [partial(_add_to_buckets.run, rows.ids, k, places, rows.fields, sums) for k in shares]


@jitable
def _mark_rows(ids: Words, line: Integers, start: int, size: int, marks: Flags) -> None:
    """Mark which of so many rows, from `start` on, meet the conditions of a line."""
    first, second, third = ids[line[0], start:], ids[line[2], start:], ids[line[4], start:]
    wanted = np.uint32(line[1]), np.uint32(line[3]), np.uint32(line[5])
    for i in range(size):
        marks[i] = (first[i] == wanted[0]) & (second[i] == wanted[1]) & (third[i] == wanted[2])


@kernel(types.void(IDS, LINES, types.UniTuple(types.int64, 4), IDS))
def _place_rows(
    ids: Words, layers: Integers, origin: tuple[int, int, int, int], places: Words
) -> None:
    """Write the two places, within any slice's sums, that each of some rows is added to.

    `origin` has the first row and the end, the position of row 0 in the table, and the last layer.
    The second place starts as the bucket of the row's unit.
    """
    first, end, position, last_layer = origin
    marks, layer = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint8)
    for start in range(first, end, BLOCK_ROWS):
        size = min(BLOCK_ROWS, end - start)
        layer[:] = last_layer
        for k in range(len(layers) - 1, -1, -1):
            _mark_rows(ids, layers[k], start, size, marks)
            number = np.uint8(layers[k, 6])
            for i in range(size):
                layer[i] = number if marks[i] else layer[i]
        by_row, by_unit = places[BY_ROW, start:], places[BY_UNIT, start:]
        for i in range(size):
            hashed = random_bits(position + start + i, np.uint64(0), np.uint64(64 - _BUCKET_BITS))
            by_row[i] = ((2 * layer[i] + BY_ROW) * BUCKETS + np.int64(hashed)) * FIELDS
            by_unit[i] = ((2 * layer[i] + BY_UNIT) * BUCKETS + by_unit[i]) * FIELDS


@kernel(types.void(IDS, LINES, IDS, MATRIX, MATRIX))
def _add_to_buckets(
    ids: Words, lines: Integers, places: Words, fields: Floats, by_slice: Floats
) -> None:
    """Add each slice's rows to its sums, at both their places. A line ends in its number."""
    marks, marked = stack_array(ROOM, np.uint8), stack_array(ROOM, np.uint16)
    for start in range(0, len(fields), BLOCK_ROWS):
        block = fields[start : start + BLOCK_ROWS]
        by_row, by_unit = places[BY_ROW, start:], places[BY_UNIT, start:]
        for k in range(len(lines)):
            _mark_rows(ids, lines[k], start, len(block), marks)
            sums = by_slice[lines[k, 6]]
            for j in range(list_marked(marks, len(block), marked)):
                add_row(block, marked[j], sums, by_row[marked[j]])
                add_row(block, marked[j], sums, by_unit[marked[j]])
