"""Joining a table of predictions to the truth's batches by key, in this process.

Both sides are read in step for as long as their keys agree, row for row. From the first batch that
differs, the rest of both is held, and Arrow joins their keys.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from fastmetrics import _threads as threads
from fastmetrics._groups.dates import AmbiguousDateError
from fastmetrics._groups.equality import TIMES
from fastmetrics._io import join_keys
from fastmetrics._io.arrow import is_text, plain_type
from fastmetrics._io.columns import Name, TableBatch
from fastmetrics._io.join_keys import Key, as_arrow, keys_in, locator
from fastmetrics._io.mismatches import (
    TRUTH,
    JoinKey,
    Side,
    no_match,
    no_prediction,
    no_truth,
    repeated_key,
)
from fastmetrics._io.opening import TableStream
from fastmetrics._recognition import ArrowColumn, ArrowTable
from fastmetrics._statistics.arithmetic import GOLDEN, Integers

_PART_ROWS = 2**16


class _Queue:
    """The rows of the predictions that are not yet paired: their keys, and then their values."""

    def __init__(self, tables: Iterator[ArrowTable]) -> None:
        self._tables, self._waiting = tables, [next(tables)]

    def peek(self, rows: float) -> ArrowTable:
        """Return the next so many rows, or all that are left, without removing them."""
        while sum(map(len, self._waiting)) < rows:
            if (more := next(self._tables, None)) is None:
                break
            self._waiting.append(more)
        self._waiting = [pa.concat_tables(self._waiting, promote_options="permissive")]
        return self._waiting[0][: int(min(rows, len(self._waiting[0])))]

    def drop(self, rows: int) -> None:
        """Remove the rows that were last peeked at."""
        self._waiting = [self._waiting[0][rows:]]


class _StreamedKeys:
    """The keys on which both sides agreed. While they ascend none repeats, so none is held."""

    def __init__(self, rereadable: bool) -> None:
        self.rows, self.ascend, self._rereadable = 0, True, rereadable
        self._held: list[ArrowTable] = []
        self._last: list[ArrowTable] = []

    def add(self, keys: ArrowTable) -> None:
        """Note the keys of one more batch."""
        self.rows += len(keys)
        self.ascend = self.ascend and join_keys.ascend(pa.concat_tables([*self._last, keys]))
        self._last = [keys[len(keys) - 1 :]]
        if not (self.ascend and self._rereadable):
            self._held.append(keys)

    def all(self, again: Iterator[ArrowTable]) -> list[ArrowTable]:
        """Return all the keys. `again` reads them from the start, for any that were not held."""
        first, lacking = [], self.rows - sum(map(len, self._held))
        while lacking > 0:
            first.append(next(again)[:lacking])
            lacking -= len(first[-1])
        return first + self._held


class Join:
    """A left join of one source of predictions to the truth, which may be read several times.

    With `omit`, a row that has no prediction gets nulls, and is otherwise refused. `time_format`
    says how keys that are text write their dates.
    """

    def __init__(
        self,
        truth: TableStream,
        predictions: TableStream,
        side: Side,
        on: Sequence[JoinKey],
        omit: bool,
        time_format: str | None = None,
    ) -> None:
        self._truth, self._predictions, self._side = truth, predictions, side
        self._on, self._omit, self._time_format = on, omit, time_format
        self._truth_keys: Sequence[Key] = ()
        self._predicted_keys: Sequence[Key] = ()
        self._time_keys: dict[int, list[Key]] = {}  # the written keys that proved to be times
        self._held: list[TableBatch] = []  # all, if none was streamed
        self._checked = False  # by an earlier read

    def batches(self) -> TableStream:
        """Return the truth's batches, each with the predicted columns added."""
        truth, rereadable = self._truth, self._truth.rereadable and self._predictions.rereadable
        return truth._replace(read=lambda: self._held or self._read(), rereadable=rereadable)

    def _keyed_truth(
        self, batches: Iterable[TableBatch]
    ) -> Iterator[tuple[TableBatch, ArrowTable]]:
        """Yield each batch of the truth with its keys, which from now on name its rows.

        A batch's own `where` would keep all the text that it was parsed from.
        """
        for batch in with_dates_settled(batches, self._truth_keys):
            keys = keys_in(batch, self._truth_keys)
            yield batch._replace(where=locator(self._on, keys)), keys

    def _keyed_predictions(self, batches: Iterable[TableBatch]) -> Iterator[ArrowTable]:
        """Yield each batch of predictions as a table of its keys and then its values."""
        for batch in with_dates_settled(batches, self._predicted_keys):
            table = keys_in(batch, self._predicted_keys)
            for name in self._side.names:
                table = table.append_column(str(name), as_arrow(name, batch.numbers[name.original]))
            yield table

    def _with_values(self, batch: TableBatch, values: ArrowTable) -> TableBatch:
        predicted = {name: values[str(name)] for name in self._side.names}
        return batch._replace(numbers=batch.numbers | predicted)

    def _read(self) -> Iterator[TableBatch]:
        """Read both sides once, and yield the joined batches in the truth's order."""
        left, right = iter(self._truth.read()), iter(self._predictions.read())
        first_truth, first_predicted = next(left, None), next(right, None)
        if not first_truth:
            return
        if not first_predicted:
            raise ValueError(f"There are no rows in {self._side.title}.")
        if not self._checked:
            given = (first_truth, first_predicted), self._side.title, self._time_format
            pairs = [join_keys.pair_of_keys(key, *given) for key in self._on]
            self._truth_keys, self._predicted_keys = zip(*pairs, strict=True)
            del given
        truth = self._keyed_truth(itertools.chain([first_truth], left))
        queue = _Queue(self._keyed_predictions(itertools.chain([first_predicted], right)))
        del first_truth, first_predicted

        streamed, rest = _StreamedKeys(self._truth.rereadable), []
        for batch, keys in truth:
            table = queue.peek(batch.rows)
            if not table.select(keys.column_names).equals(keys):
                rest = [(batch, keys), *truth]
                break
            queue.drop(batch.rows)
            if not self._checked:
                streamed.add(keys)
            yield self._with_values(batch, table)

        joined = self._join_rest(streamed, rest, queue.peek(np.inf))
        if not (streamed.rows or self._checked):
            self._held = joined
        self._checked = True
        yield from joined

    def _join_rest(
        self, streamed: _StreamedKeys, rest: list[tuple[TableBatch, ArrowTable]], table: ArrowTable
    ) -> list[TableBatch]:
        """Join the batches of the truth that were not streamed to the predictions that are left."""
        predicted = table.select(range(len(self._on)))
        truth = pa.concat_tables([predicted[:0], *(keys for _, keys in rest)])
        if self._checked:
            rows = matching_rows(*self._with_times([truth, predicted]))
        else:
            rows = self._match(streamed, truth, predicted)
            self._report_unmatched(rows, truth, predicted, streamed.rows)

        values = table.drop_columns(predicted.column_names).combine_chunks()
        absent = rows < 0
        indices = pa.array(rows, mask=absent if absent.any() else None)
        edges = itertools.pairwise([0, *itertools.accumulate(batch.rows for batch, _ in rest)])
        taken = threads.run_in_order(
            partial(values.take, indices[start:end]) for start, end in edges
        )
        return [
            self._with_values(batch, part) for (batch, _), part in zip(rest, taken, strict=True)
        ]

    def _match(self, streamed: _StreamedKeys, truth: ArrowTable, predicted: ArrowTable) -> Integers:
        """Check that no key repeats, and return each truth's row among the predictions, or -1."""
        if streamed.ascend and not (len(truth) or len(predicted)):
            return matching_rows(truth, predicted)
        earlier = streamed.all(keys for _, keys in self._keyed_truth(self._truth.read()))
        sides = [pa.concat_tables([*earlier, keys]) for keys in (truth, predicted)]
        self._refuse_repeats(sides if len(predicted) else sides[:1])
        rows = matching_rows(truth, predicted)
        matched, start = int(np.count_nonzero(rows >= 0)), streamed.rows
        if matched == min(len(truth), len(predicted)):
            return rows

        # Keys are left over on both sides, so two files may write the same times differently.
        pairs = zip(self._truth_keys, self._predicted_keys, strict=True)
        sides, self._time_keys = discover_times(pairs, sides, any_match=bool(matched or start))
        if not self._time_keys:
            return rows
        self._refuse_repeats(sides)
        if not sides[0][:start].equals(sides[1][:start]):
            raise ValueError(
                f"The dates of the truth and {self._side.title} begin alike, but one has the day "
                "first and the other the month. Write both in one way."
            )
        return matching_rows(sides[0][start:], sides[1][start:])

    def _with_times(self, sides: list[ArrowTable]) -> list[ArrowTable]:
        """Convert the written keys that the first read found to be times."""
        for position, keys in self._time_keys.items():
            sides = _converted(sides, position, keys)
        return sides

    def _refuse_repeats(self, sides: list[ArrowTable]) -> None:
        """Raise ValueError if a side repeats a key, which would multiply the rows of a join."""
        repeats = threads.run_in_order(partial(join_keys.find_repeat, keys) for keys in sides)
        for title, key in zip((TRUTH, self._side.title), repeats, strict=False):
            if key:
                raise repeated_key(title, join_keys.format_key(self._on, key))

    def _report_unmatched(
        self, rows: Integers, truth: ArrowTable, predicted: ArrowTable, streamed_rows: int
    ) -> None:
        """Refuse rows of the truth that have no prediction, and warn of the reverse."""
        truth_key, predicted_key = locator(self._on, truth), locator(self._on, predicted)
        absent = rows < 0
        count = int(np.count_nonzero(absent))
        if count == len(truth) and not streamed_rows:
            raise no_match(self._side, truth_key(0), predicted_key(0))
        if count and not self._omit:
            raise no_prediction(self._side, truth_key(int(absent.argmax())), count)
        if spare := len(predicted) - len(truth) + count:
            unused = np.ones(len(predicted), bool)
            unused[rows[~absent]] = False
            no_truth(self._side, predicted_key(int(unused.argmax())), spare)


def discover_times(
    pairs: Iterable[Sequence[Key]], sides: list[ArrowTable], any_match: bool
) -> tuple[list[ArrowTable], dict[int, list[Key]]]:
    """Convert each written key whose labels are all times. Also return those keys, by position.

    Ambiguous dates stay text if that matches any, since both sides then write them alike.
    """
    time_keys = {}
    for position, pair in enumerate(pairs):
        if keys := join_keys.as_time_keys(pair, [side[position] for side in sides]):
            try:
                sides = _converted(sides, position, keys)
                time_keys[position] = keys
            except ValueError as error:
                if isinstance(error, AmbiguousDateError) and not any_match:
                    raise
    return sides, time_keys


def _converted(sides: list[ArrowTable], position: int, keys: list[Key]) -> list[ArrowTable]:
    """Convert the column at one position in each side's table of keys."""
    return [
        side.set_column(position, str(position), key.convert(side[position]))
        for side, key in zip(sides, keys, strict=True)
    ]


def with_dates_settled(batches: Iterable[TableBatch], keys: Sequence[Key]) -> Iterable[TableBatch]:
    """Hold batches back until it is known how each key that must become a time writes dates."""

    def text_of(name: Name, batch: TableBatch) -> ArrowColumn | None:
        column = as_arrow(name, batch.labels[name])
        return column if is_text(plain_type(column)) else None

    for key in keys:
        if key.family in TIMES:
            batches = key.dates.read_ahead(batches, partial(text_of, key.name))
    return batches


def matching_rows(truth: ArrowTable, predicted: ArrowTable) -> Integers:
    """Return the row of the predictions that has each key of the truth, or -1.

    Only the first table may repeat a key. Swap the two to find the truth of each prediction.
    Keys with whole numbers are first dealt into parts, so that Arrow's hash table stays in cache.
    """
    matches = np.full(len(truth), -1, np.int64)
    dealt = [i for i, kind in enumerate(truth.schema.types) if pa.types.is_integer(kind)]
    bits = min((len(predicted) // _PART_ROWS).bit_length(), 8) if dealt else 0

    def split(side: str, table: ArrowTable) -> list[ArrowTable]:
        rows, counts = np.arange(len(table), dtype=np.int64), [len(table)]
        if bits:
            sums = reduce(np.add, (table[i].to_numpy().astype(np.int64, copy=False) for i in dealt))
            parts = (sums.view(np.uint64) * GOLDEN >> np.uint64(64 - bits)).astype(np.uint8)
            rows = parts.argsort(kind="stable")
            counts = np.bincount(parts, minlength=2**bits).tolist()
            table = table.combine_chunks().take(rows)
        table, edges = table.append_column(side, [rows]), [0, *itertools.accumulate(counts)]
        return [table[start:end] for start, end in itertools.pairwise(edges)]

    def join(left: ArrowTable, right: ArrowTable) -> None:
        use_threads = not bits and threads.get_num_threads() > 1
        pairs = left.join(right, truth.column_names, join_type="inner", use_threads=use_threads)
        matches[pairs["truth"].to_numpy()] = pairs["predicted"].to_numpy()

    if len(truth) and len(predicted):
        truth, predicted = join_keys.with_short_offsets(truth, predicted)
        tasks = partial(split, "truth", truth), partial(split, "predicted", predicted)
        threads.run_in_order(
            partial(join, *pair) for pair in zip(*threads.run_in_order(tasks), strict=True)
        )
    return matches
