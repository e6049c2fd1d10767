"""Finding a text file's header and delimiter.

The header is the first line that holds every column asked for, so titles and comments above
it need no guessing, and neither does the delimiter.
"""

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fastmetrics._io.columns import Columns, IfPresent, Name, Positions, Wanted, locate, setting
from fastmetrics._io.csv.bytestream import ByteStream
from fastmetrics._io.csv.cells import is_number
from fastmetrics._io.csv.decoding import with_encoding_advice
from fastmetrics._io.csv.dialect import can_delimit

MOST_LINE_BYTES = 16 * 2**20
MOST_COLUMNS = 100_000
_MOST_LINES_ABOVE = 1000
_MOST_BYTES_ABOVE = 2**20
_SAMPLE_LINES = 20

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)


class Header(NamedTuple):
    delimiter: str
    width: int  # its cells
    positions: Positions
    lines: int  # those up to its end
    spare: bool  # whether rows end with a delimiter that the header lacks
    row_names: bool  # whether they begin with a cell that it lacks, as R writes them

    @property
    def cells_in_a_row(self) -> int:
        return self.width + self.spare + self.row_names


class _Record(NamedTuple):
    line: int  # from 0
    end: int
    delimiter: str
    cells: list[str]


def too_long(name: str, line: int) -> ValueError:
    return ValueError(
        f"{name}, line {line}: the row is longer than the limit of "
        f"{MOST_LINE_BYTES // 2**20} MiB, or a quote in it is never closed."
    )


def read_header(
    stream: ByteStream,
    name: str,
    wanted: Wanted,
    delimiter: str | None,
    elsewhere: Collection[str],
) -> Header:
    """Leaves the stream at the first row."""
    head = _head(stream)
    raw = head.splitlines(keepends=True)[: _MOST_LINES_ABOVE + _SAMPLE_LINES]
    lines = [line.decode(errors="replace") for line in raw]
    if not any(map(str.strip, lines)):
        raise ValueError(f"{name} is empty." if not head.strip() else f"{name} has no header.")
    if (said := _SEP_LINE.fullmatch(lines[0])) and can_delimit(said[1]):
        delimiter, lines[0] = delimiter or said[1], "\n"

    required = [each for each in wanted.names if not isinstance(each, IfPresent)]
    needed = list(itertools.filterfalse(Columns(elsewhere).matching, required))
    found = _search(lines, delimiter or _DELIMITERS, needed, name)
    if isinstance(found, list):
        raise _not_found(found, needed, name, elsewhere, head)
    positions = locate(wanted.names, found.cells, name, elsewhere)
    width = len(found.cells)
    rows = itertools.islice(_rows_below(found, lines, name), _SAMPLE_LINES)
    first = next(rows, found)
    numbers = [positions[each] for each in wanted.numbers if each in positions]
    longer = len(first.cells) == width + 1
    row_names = longer and _have_names([first, *rows], lines, numbers)
    spare = longer and not row_names and not first.cells[-1]
    stream.unread(head[sum(map(len, raw[: found.end])) :])
    return Header(found.delimiter, width, positions, found.end, spare, row_names)


def _rows_below(header: _Record, lines: list[str], name: str) -> Iterator[_Record]:
    line = header.end
    while line < len(lines):
        if len(lines[line]) > MOST_LINE_BYTES:
            raise too_long(name, line + 1)
        if lines[line].count(header.delimiter) > MOST_COLUMNS:  # not worth a list of its cells
            return
        row = _record(lines, line, header.delimiter)
        line = row.end
        if any(row.cells):
            yield row


def _have_names(rows: list[_Record], lines: list[str], numbers: list[int]) -> bool:
    """Whether the first rows, which have a cell too many, show that it is their first.

    It might also be their last, or come of a comma in a label or a number.
    """
    alike = [row.cells for row in rows if len(row.cells) == len(rows[0].cells)]
    names = [cells[0] for cells in alike]
    if len(set(names)) < len(names):
        return False
    counted = len(names) > 1 and names == [str(number + 1) for number in range(len(names))]
    # Whether taking the cells as they stand would score text, or the rows' own numbers.
    absurd = (counted and 0 in numbers) or not all(
        any(is_number(cells[place]) for cells in alike) for place in numbers
    )
    first, delimiter = lines[rows[0].line].rstrip(), rows[0].delimiter
    quoted = [cell[:1] == '"' for cell in re.sub(r'"[^"]*"', '"', first).split(delimiter)]
    if not any(cells[-1] for cells in alike):  # as if each row ended with a delimiter
        return quoted[0] and absurd
    if not quoted[0]:
        return absurd and delimiter not in ", "
    # R quotes names and text, but no number.
    as_r = len(quoted) == len(alike[0]) and not any(quoted[place + 1] for place in numbers)
    return as_r and (absurd or counted or delimiter != ",")


def _head(stream: ByteStream) -> bytes:
    """Enough to hold whatever may be above the header, the header, and the first rows."""
    head = b""
    most = 2 * MOST_LINE_BYTES + _MOST_BYTES_ABOVE
    while more := stream.read(min(max(len(head), 2**16), most - len(head))):
        head += more
        if head.count(b"\n") > _MOST_LINES_ABOVE + _SAMPLE_LINES:
            break
        if len(head[_MOST_BYTES_ABOVE:].splitlines()) > 3:
            break
    return head


def _escapes_quotes(text: str, delimiter: str) -> bool:
    """Whether a line is well formed only if a backslash escapes a quote; see `records`."""
    if '\\"' not in text or delimiter == "\\":
        return False

    def fits(within: str) -> bool:
        mark = re.escape(delimiter)
        cell = f'(?>"(?:{within})*+"|[^"{mark}]*+)'
        return bool(re.fullmatch(f"{cell}(?:{mark}{cell})*+", text.rstrip("\r\n")))

    return not fits('[^"]|""') and fits(r'[^"\\]|\\.')


def _record(lines: list[str], line: int, delimiter: str) -> _Record:
    escape = "\\" if _escapes_quotes(lines[line], delimiter) else None
    reader = csv.reader(
        lines[line:], delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " "
    )
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:  # a cell too long to be a name
        cells = []
    return _Record(line, line + reader.line_num, delimiter, cells)


def _search(
    lines: list[str], delimiters: str, needed: list[Name], name: str
) -> _Record | list[_Record]:
    """The header; or if there is none, all that was tried."""
    tried: list[_Record] = []
    comments: list[_Record] = []
    commented, size = None, 0
    for line, text in enumerate(lines[:_MOST_LINES_ABOVE]):
        if size > _MOST_BYTES_ABOVE:
            break
        size += len(text)
        if len(text) > MOST_LINE_BYTES:
            raise too_long(name, line + 1)
        for delimiter in sorted(delimiters, key=text.count, reverse=True):
            if text.count(delimiter) >= MOST_COLUMNS:
                raise ValueError(
                    f"{name}, line {line + 1} has more columns than the limit of {MOST_COLUMNS:,}."
                )
            record = _record(lines, line, delimiter)
            if not text.startswith("#"):
                if _is_header(record, needed, tried):
                    return record
                tried.append(record)
                continue
            # As NumPy writes a header. Any line that is not a comment comes first.
            bare = _record([*lines[:line], text.lstrip("# ")], line, delimiter)
            for each in (record, bare):
                commented = each if _is_header(each, needed, tried) else commented
            comments.append(record)
    return commented or comments + tried


def _is_header(record: _Record, needed: list[Name], above: list[_Record]) -> bool:
    """Whether it has the names, and taking it would not drop rows of data above it."""
    positions, columns = [], Columns(record.cells)
    for each in needed:
        if not (found := columns.matching(each)):
            return False
        positions.append(found[0])

    def numeric(cells: list[str]) -> bool:
        return all(_NUMBER.fullmatch(cells[position]) for position in positions[:2])

    return not any(
        numeric(each.cells) or (numeric(record.cells) and all(each.cells[1:]))
        for each in above
        if (each.delimiter, len(each.cells)) == (record.delimiter, len(record.cells))
        and each.line < record.line
    )


def _not_found(
    tried: list[_Record], needed: list[Name], name: str, elsewhere: Collection[str], head: bytes
) -> ValueError:
    """Guess which line was meant as the header, to list its columns."""
    if b"\0" in head[:512]:
        return ValueError(
            f"{name} is not delimited text, Parquet or Arrow IPC. Unpack an archive, and save a "
            "workbook as CSV. For UTF-16 with no byte order mark, use "
            f"{setting('encoding', 'utf-16-le')}."
        )
    shapes = collections.Counter((each.delimiter, len(each.cells)) for each in tried)

    def likeness(record: _Record) -> tuple[int, bool, int, int]:
        names = sum(map(bool, map(Columns(record.cells).matching, needed)))
        full = sum(map(bool, record.cells)) > 1
        return names, full, shapes[record.delimiter, len(record.cells)], full * len(record.cells)

    best = max((each for each in tried if any(each.cells)), key=likeness, default=tried[0])
    try:
        locate(needed, best.cells, name, elsewhere)
    except ValueError as error:
        error = with_encoding_advice(error, best.cells)
        marks = collections.Counter(re.findall(r"[^\w\"]", "".join(best.cells), re.ASCII))
        if len(best.cells) > 1 or not marks:
            return error
        option = setting("delimiter", max(marks, key=marks.__getitem__))
        return ValueError(f"{error} If they are not split rightly, name the delimiter: {option}.")
    return ValueError(
        f"{name} names those columns on line {best.line + 1}, below other rows of the same "
        "shape. Put the header first, or take those rows out."
    )
