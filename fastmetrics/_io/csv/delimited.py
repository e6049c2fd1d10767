"""CSV and its kin.

Threads parse a wave of blocks straight to numbers. A block that will not go that way, or
that comes before the decimal mark is known, is parsed to text and read by `Numerals`.
"""

import bisect
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastmetrics import _threads as threads
from fastmetrics._io.columns import BATCH_VALUES, TableBatch, Wanted
from fastmetrics._io.csv import cells, records
from fastmetrics._io.csv.bytestream import ByteStream
from fastmetrics._io.csv.dialect import Dialect
from fastmetrics._io.csv.header import Header, read_header
from fastmetrics._io.csv.records import Block
from fastmetrics._io.csv.scanning import Lines
from fastmetrics._io.csv.totals import refuse_total

# No size depends on the number of threads, so neither does a result.
PIECE_BYTES = 2**21
_WAVE_BLOCKS = 16
_FIRST_PIECE_BYTES = 2**16
_CACHED_BYTES = 2**17
_NO_ROWS = pa.array(["\n"]).buffers()[2][:1]

_RAGGED = re.compile(r"Row #(\d+): Expected \d+ columns, got (\d+)")


class Earlier(NamedTuple):
    """What the earlier files of a set have shown of how they are written."""

    numerals: list[cells.Numerals]
    backslashes: dict[bool, str]  # as `records.Quoting` has it
    labels_with_backslashes: list[str]  # the first


def read_delimited(
    stream: ByteStream,
    name: str,
    wanted: Wanted,
    dialect: Dialect,
    elsewhere: Collection[str],
    earlier: Earlier,
    reopen: Callable[[], ByteStream] | None,
) -> Iterator[TableBatch]:
    """Read a stream that is `narrowed` already. `reopen` gives the same again, if it can."""
    header = read_header(stream, name, wanted, dialect.delimiter, elsewhere)
    numerals = cells.Numerals(dialect.decimal, header.delimiter, earlier.numerals)
    quoting = records.Quoting(name, header, earlier.backslashes)
    for batch in _Reader(stream, quoting, wanted, header, numerals).batches(reopen):
        _check_backslashes(batch, earlier)
        yield batch


def _check_backslashes(batch: TableBatch, earlier: Earlier) -> None:
    """Refuse labels with backslashes, if two were read as one in some rows and as two in others."""
    doubled, examples = earlier.backslashes, earlier.labels_with_backslashes
    for column in batch.labels.values() if doubled and not examples else ():
        own = column.dictionary
        examples += own.filter(pc.match_substring(own, "\\"))[:1].to_pylist()
    if len(doubled) > 1 and examples:
        raise ValueError(
            f"Two backslashes are read as one at {doubled[True]}, where they escape quotes, and as "
            f"two at {doubled[False]}. That would split a label such as {examples[0]!r}. Write "
            "quotes doubled, as Spark does with escape='\"'."
        )


class _Reader:
    def __init__(
        self,
        stream: ByteStream,
        quoting: records.Quoting,
        wanted: Wanted,
        header: Header,
        numerals: cells.Numerals,
    ) -> None:
        self._name, self._header = quoting.name, header
        sizes = itertools.chain(
            [min(_FIRST_PIECE_BYTES, PIECE_BYTES)], itertools.repeat(PIECE_BYTES)
        )
        self._blocks = records.blocks(stream, sizes, header.lines + 1, quoting)
        self._numerals = numerals
        # pyarrow knows the columns by their positions, since names may repeat.
        self._columns = [str(i) for i in range(header.cells_in_a_row)]
        self._numbers, self._labels = (
            {
                each: str(header.positions[each] + header.row_names)
                for each in names
                if each in header.positions
            }
            for names in wanted.roles
        )
        self._spare = self._columns[-1:] if header.spare else []
        self._may_miss = False  # looking for missing values costs a twentieth of the time

    def batches(self, reopen: Callable[[], ByteStream] | None) -> Iterator[TableBatch]:
        ends: list[Block] = []  # the first block that has rows, and the last two
        count = 1  # one block is usually enough to learn the decimal mark
        while wave := threads.in_order(
            partial(self._parse, block, self._numerals.mark)
            for block in itertools.islice(self._blocks, count)
        ):
            values = sum(table.num_rows * table.num_columns for _, table in wave)
            text = sum(block.buffer.size for block, _ in wave)
            count = min(1 + BATCH_VALUES * text // (PIECE_BYTES * values + 1), _WAVE_BLOCKS)
            wave = [each for each in wave if each[1].num_rows]
            if wave:
                ends += [block for block, _ in wave]
                del ends[1:-2]
                yield self._batch(wave)
        self._numerals.finish()
        if ends:
            self._refuse_total(ends, reopen)

    def _tidy(self, block: Block) -> tuple[Block, Lines]:
        return records.tidy(block, self._header.delimiter)

    def _where(self, block: Block, row: int) -> str:
        return f"{self._name}, line {block.line + int(self._tidy(block)[1][row])}"

    def _table(self, block: Block, mark: str | None) -> Any:
        """With a mark, number columns are parsed as numbers; otherwise as bytes."""
        kinds = dict.fromkeys(self._numbers.values(), pa.float64() if mark else pa.binary())
        for column in (*self._labels.values(), *self._spare):
            kinds[column] = pa.binary() if column in kinds else pa.dictionary("int32", pa.binary())
        # Plain text is parsed quicker in parts that stay in cache. A longer row fails that way.
        plain = bool(mark) and block.lines is None
        size = _CACHED_BYTES if plain else block.buffer.size + 1
        table = csv.read_csv(
            pa.BufferReader(block.buffer if block.buffer.size else _NO_ROWS),
            csv.ReadOptions(use_threads=False, block_size=size, column_names=self._columns),
            csv.ParseOptions(
                delimiter=self._header.delimiter,
                quote_char=False if plain else '"',
                newlines_in_values=not plain,
            ),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=cells.MISSING if self._may_miss or not plain else [],
                decimal_point=mark or ".",
            ),
        )
        return table.combine_chunks()

    def _parse(self, block: Block, mark: str | None) -> tuple[Block, Any]:
        table = None
        if mark:
            try:
                table = self._table(block, mark)
            except pa.ArrowInvalid:
                self._may_miss = True
            else:
                if any(_is_complete(table[column]) for column in self._numbers.values()):
                    return block, table  # so no row of it is blank
        untidy, (block, lines) = block, self._tidy(block)
        if table is not None and table.num_rows == len(lines):
            return block, table
        if mark and untidy.lines is None:
            return self._parse(block, mark)
        try:
            return block, self._table(block, None)
        except pa.ArrowInvalid as error:
            found = _RAGGED.search(str(error))
            if not found:
                raise
            raise self._ragged(self._where(block, int(found[1]) - 1), int(found[2])) from None

    def _ragged(self, where: str, got: int) -> ValueError:
        width, delimiter = self._header.width, self._header.delimiter
        expected = f"the header has {width}"
        if self._header.row_names:
            width += 1
            expected = f"the first row has {width}, with its name"
        elif self._spare and got == width:
            expected = f"the first row has {width + 1}"
        advice = "Is the file cut off, or is this line a note?"
        if got > width:
            advice = (
                f"A cell that holds {delimiter!r} must be in quotes, and row names need a heading."
            )
        return ValueError(f"{where} has {got} cell{'s' * (got != 1)}, and {expected}. {advice}")

    def _batch(self, wave: list[tuple[Block, Any]]) -> TableBatch:
        blocks = [block for block, _ in wave]
        starts = [0, *itertools.accumulate(table.num_rows for _, table in wave)]

        def where(row: int) -> str:
            number = bisect.bisect_right(starts, row) - 1
            return self._where(blocks[number], row - starts[number])

        def labels(column: str) -> Any:
            return cells.as_labels(cells.joined([table[column] for _, table in wave]), where)

        for column in self._spare:
            if (row := pc.index(labels(column).dictionary_decode().is_valid(), True).as_py()) >= 0:
                raise self._ragged(where(row), len(self._columns))
        parts = [self._read_numbers(table, partial(self._where, block)) for block, table in wave]
        return TableBatch(
            {each: cells.joined([part[each] for part in parts]) for each in self._numbers},
            {each: labels(column) for each, column in self._labels.items()},
            self._header.positions,
            starts[-1],
            where,
            written=self._labels.keys(),
        )

    def _read_numbers(self, table: Any, where: Callable[[int], str]) -> dict[Any, Any]:
        columns = {each: table[column] for each, column in self._numbers.items()}
        texts = {each: column for each, column in columns.items() if column.type == pa.binary()}
        return columns | self._numerals.read(texts, where) if texts else columns

    def _refuse_total(self, ends: list[Block], reopen: Callable[[], ByteStream] | None) -> None:
        """Only where the blocks at hand cannot tell is the file read again."""
        block, lines = self._tidy(ends[-1])
        above, _, last = block.text[:-1].tobytes().rpartition(b"\n")

        def texts_above() -> Iterator[bytes]:
            yield from (above, *(each.text.tobytes() for each in ends[:-1]))
            if reopen and len(ends) > 2:
                text = io.TextIOWrapper(io.BufferedReader(reopen()), "latin-1")  # for its lines
                rows = itertools.islice(text, self._header.lines, block.line - 1)
                while some := "".join(itertools.islice(rows, 2**14)):
                    yield some.encode("latin-1")

        if above or ends[1:]:
            where = self._where(block, len(lines) - 1)
            refuse_total(last, self._header.delimiter, texts_above, where)


def _is_complete(column: Any) -> bool:
    return bool(column.type == pa.float64() and not column.null_count)
