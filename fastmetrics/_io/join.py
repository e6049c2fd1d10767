"""The truth's batches, each with the predictions that have its keys.

Both sides are read in step for as long as their keys agree, row for row. From the first batch that
differs, the rest of both is held, and Arrow joins their keys.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastmetrics import _threads as threads
from fastmetrics._io import join_keys as keying
from fastmetrics._io.columns import Name, TableBatch
from fastmetrics._io.mismatches import Side, no_prediction, no_truth, repeated_key
from fastmetrics._io.opening import TableStream
from fastmetrics._statistics.arithmetic import GOLDEN

_PART_ROWS = 2**16


class _Queue:
    """The rows of the predictions, as tables of their keys and then their values."""

    def __init__(self, tables: Iterator[Any]) -> None:
        self._tables, self._waiting = tables, [next(tables)]

    def peek(self, rows: float) -> Any:
        """So many, or all that are left."""
        while sum(map(len, self._waiting)) < rows:
            if (more := next(self._tables, None)) is None:
                break
            self._waiting.append(more)
        self._waiting = [pa.concat_tables(self._waiting, promote_options="permissive")]
        return self._waiting[0][: int(min(rows, len(self._waiting[0])))]

    def drop(self, rows: int) -> None:
        self._waiting = [self._waiting[0][rows:]]


class Join:
    def __init__(
        self,
        truth: TableStream,
        predictions: TableStream,
        side: Side,
        on: Sequence[Name],
        omit: bool,
    ) -> None:
        self._truth, self._predictions, self._side = truth, predictions, side
        self._on, self._omit = on, omit
        self._keys: list[keying.Key] = []
        self._held: list[TableBatch] = []  # all, if none was streamed
        self._checked = False  # by an earlier read

    def batches(self) -> TableStream:
        truth, rereadable = self._truth, self._truth.rereadable and self._predictions.rereadable
        return truth._replace(read=lambda: self._held or self._read(), rereadable=rereadable)

    def _keyed(self, batches: Iterable[TableBatch]) -> Iterator[tuple[TableBatch, Any]]:
        """Without its own `where`, which would keep all the text that it was parsed from."""
        for batch in batches:
            keys = keying.keys_in(batch, self._keys, "the truth")
            yield batch._replace(where=keying.locator(self._on, keys)), keys

    def _tables(self, batches: Iterable[TableBatch]) -> Iterator[Any]:
        for batch in batches:
            table = keying.keys_in(batch, self._keys, self._side.title)
            for name in self._side.names:
                table = table.append_column(
                    str(name), keying.as_arrow(name, batch.numbers[name.own])
                )
            yield table

    def _with(self, batch: TableBatch, values: Any) -> TableBatch:
        return batch._replace(numbers=batch.numbers | {k: values[str(k)] for k in self._side.names})

    def _read(self) -> Iterator[TableBatch]:
        left, right = iter(self._truth.read()), iter(self._predictions.read())
        own, other = next(left, None), next(right, None)
        if not own:
            return
        if not other:
            raise ValueError(f"There are no rows in {self._side.title}.")
        self._keys = [keying.Key.of(name, own, other) for name in self._on]
        truth = self._keyed(itertools.chain([own], left))
        queue = _Queue(self._tables(itertools.chain([other], right)))
        del own, other

        streamed, rest = _Streamed(self._truth.rereadable), []
        for batch, keys in truth:
            table = queue.peek(batch.rows)
            if not table.select(keys.column_names).equals(keys):
                rest = [(batch, keys), *truth]
                break
            queue.drop(batch.rows)
            if not self._checked:
                streamed.add(keys)
            yield self._with(batch, table)

        joined = self._joined(streamed, rest, queue.peek(np.inf))
        if not (streamed.rows or self._checked):
            self._held = joined
        self._checked = True
        yield from joined

    def _joined(
        self, streamed: "_Streamed", rest: list[tuple[TableBatch, Any]], table: Any
    ) -> list[TableBatch]:
        theirs = table.select(range(len(self._on)))
        own = pa.concat_tables([theirs[:0], *(keys for _, keys in rest)])
        if not self._checked and (len(own) or len(theirs) or not streamed.ascend):
            again = (keys for _, keys in self._keyed(self._truth.read()))
            self._refuse_repeats(streamed.all(again), own, theirs)
        places = _places(own, theirs)
        absent = places < 0
        count = int(np.count_nonzero(absent))
        if count and not self._omit:
            raise no_prediction(
                self._side, keying.locator(self._on, own)(int(absent.argmax())), count
            )
        if (spare := len(theirs) - len(own) + count) and not self._checked:
            unused = np.ones(len(theirs), bool)
            unused[places[~absent]] = False
            no_truth(self._side, keying.locator(self._on, theirs)(int(unused.argmax())), spare)

        values = table.drop_columns(theirs.column_names).combine_chunks()
        indices, ends = (
            pa.array(places, mask=absent if count else None),
            itertools.accumulate(k.rows for k, _ in rest),
        )
        own_indices = (indices[end - k.rows : end] for (k, _), end in zip(rest, ends, strict=True))
        taken = threads.in_order(partial(values.take, each) for each in own_indices)
        return [self._with(batch, each) for (batch, _), each in zip(rest, taken, strict=True)]

    def _refuse_repeats(self, earlier: list[Any], own: Any, theirs: Any) -> None:
        """Before the join, whose rows would multiply."""
        sides = {"the truth": own} | ({self._side.title: theirs} if len(theirs) else {})
        tasks = (partial(keying.repeated, pa.concat_tables([*earlier, k])) for k in sides.values())
        for title, key in zip(sides, threads.in_order(tasks), strict=True):
            if key:
                raise repeated_key(title, keying.shown(self._on, key))


class _Streamed:
    """The keys that have gone by. While they ascend none repeats, so they need not be held."""

    def __init__(self, rereadable: bool) -> None:
        self.rows, self.ascend, self._rereadable = 0, True, rereadable
        self._held: list[Any] = []
        self._last: list[Any] = []

    def add(self, keys: Any) -> None:
        self.rows += len(keys)
        self.ascend = self.ascend and keying.ascend(pa.concat_tables([*self._last, keys]))
        self._last = [keys[len(keys) - 1 :]]
        if not (self.ascend and self._rereadable):
            self._held.append(keys)

    def all(self, again: Iterator[Any]) -> list[Any]:
        """`again` has them from the start, and is read only for those that were not held."""
        first, lacking = [], self.rows - sum(map(len, self._held))
        while lacking > 0:
            first.append(next(again)[:lacking])
            lacking -= len(first[-1])
        return first + self._held


def _places(own: Any, theirs: Any) -> Any:
    """Where each of these keys is among those; -1 if it is not.

    Whole numbers are first dealt into parts. Arrow's table for one then stays in cache.
    """
    places = np.full(len(own), -1, np.int64)
    dealt = [k for k, kind in enumerate(own.schema.types) if pa.types.is_integer(kind)]
    bits = min((len(theirs) // _PART_ROWS).bit_length(), 8) if dealt else 0

    def parts(side: str, table: Any) -> list[Any]:
        rows: Any = np.arange(len(table), dtype=np.int64)
        counts: Any = [len(table)]
        if bits:
            numbers: Any = sum(table[k].to_numpy().astype(np.int64, copy=False) for k in dealt)
            codes = (numbers.view(np.uint64) * GOLDEN >> np.uint64(64 - bits)).astype(np.uint8)
            rows, counts = codes.argsort(kind="stable"), np.bincount(codes, minlength=2**bits)
            table = table.combine_chunks().take(rows)
        table, edges = table.append_column(side, [rows]), [0, *itertools.accumulate(counts)]
        return [table[start:end] for start, end in itertools.pairwise(edges)]

    def join(left: Any, right: Any) -> None:
        several = not bits and threads.get_num_threads() > 1
        pairs = left.join(right, own.column_names, join_type="inner", use_threads=several)
        places[pairs["own"].to_numpy()] = pairs["theirs"].to_numpy()

    if len(own) and len(theirs):
        sides = threads.in_order([partial(parts, "own", own), partial(parts, "theirs", theirs)])
        threads.in_order(partial(join, *pair) for pair in zip(*sides, strict=True))
    return places
