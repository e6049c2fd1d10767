"""Reading a table as often as a job needs, with a progress bar and checks on its rows."""

import contextlib
import itertools
import sys
from collections.abc import Generator, Iterable, Iterator
from functools import partial

from fastmetrics._io.columns import TableBatch, Wanted, check_pairs
from fastmetrics._io.opening import TableStream, as_stream

HELD_BYTES = 256 * 2**20


def _with_bar(batches: Iterable[TableBatch], read: int) -> Generator[TableBatch, None, None]:
    """Yield the same batches while a progress bar counts their rows. `read` is counted from 1."""
    from tqdm import tqdm

    title = f"read {read}" if read > 1 else None
    # On a terminal the bar makes way for the result.
    with tqdm(desc=title, unit=" rows", unit_scale=True, leave=not sys.stderr.isatty()) as bar:
        for batch in batches:
            yield batch
            bar.total = round((bar.n + batch.rows) / batch.done) if batch.done else None
            bar.update(batch.rows)


class TableReader(contextlib.ExitStack):
    """Reads a table from its start, once for each pass that a job makes.

    As a context, it closes files and bars at once when an error passes through.

    With `hold`, for a job that is sure to read again, the first read's columns are held if they
    are small, or if the source cannot be read again.
    """

    def __init__(
        self, table: TableBatch | TableStream, wanted: Wanted, progress: bool, hold: bool
    ) -> None:
        super().__init__()
        self.in_memory, table = isinstance(table, TableBatch), as_stream(table)
        self.rereadable = table.rereadable or hold
        self._is_recomputed = hold and table.rereadable and not (self.in_memory or table.files)
        self._source, self._wanted, self._progress = table, wanted, progress
        self._hold = hold and not self.in_memory
        self._held: list[TableBatch] | None = None
        self._reads = self._rows = 0

    @property
    def may_change_unseen(self) -> bool:
        """Whether the next read computes the rows afresh, as a query does, and may get others."""
        return self._is_recomputed and self._held is None

    def read(self) -> Iterator[TableBatch]:
        """Yield the batches. Raise ValueError if there are no rows, or not as many as before."""
        if self._held is not None:
            yield from self._held
            return
        self._reads += 1
        batches = self._source.read()
        if hasattr(batches, "close"):
            self.callback(batches.close)
        if self._progress and not (self.in_memory and self._reads > 1):
            batches = self.enter_context(contextlib.closing(_with_bar(batches, self._reads)))

        held: list[TableBatch] = []
        rows = size = 0
        for batch in batches:
            check_pairs(self._wanted, batch.positions, len(self._source.files))
            if self._hold:
                # Its own `where` would keep all the text that it was parsed from.
                held.append(batch._replace(where=partial(self._find_held_row, len(held), rows)))
                columns = (*batch.numbers.values(), *batch.labels.values())
                size += sum(column.nbytes for column in columns)
                if size > HELD_BYTES and self._source.rereadable:
                    self._hold, held = False, []
            rows += batch.rows
            yield batch
        if not rows:
            raise ValueError(f"{self._source.name} has no rows to score.")
        if self._rows not in (0, rows):
            raise ValueError(
                f"{self._source.name} changed while it was being scored: it had {self._rows:,} "
                f"rows, and then {rows:,}."
            )
        self._rows, self._held = rows, held or None

    def _find_held_row(self, batch: int, first_row: int, row: int) -> str:
        """Return the place of a row of a held batch, by reading the source again if it can be."""
        if self._source.rereadable:
            for again in itertools.islice(self._source.read(), batch, None):
                return again.where(row)
        return f"{self._source.name}, row {first_row + row} (from 0)"
