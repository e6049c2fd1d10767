"""Cutting text into blocks of whole records, so that threads can parse them apart.

pyarrow does the parsing. It cannot say where a record ends or on which line it began, and it
takes a row of bare delimiters for missing values; `tidy` covers those three needs.

Spark writes a quote as `\\"`. A file is read that way from the first block that breaks RFC 4180
after such a pair, and is well formed if backslashes escape. So a valid file is never taken for one.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmetrics._io.csv import scanning
from fastmetrics._io.csv.bytestream import ByteStream
from fastmetrics._io.csv.header import MOST_LINE_BYTES, Header, too_long
from fastmetrics._io.csv.scanning import Bytes, Lines, Scan


class Block(NamedTuple):
    # Arrow owns it: Arrow's threads abort the process if they free Python's memory at exit.
    buffer: Any
    line: int  # its first line's number in the file
    lines: Lines | None = None  # once it is tidy: each record's line, counted from that one

    @property
    def text(self) -> Bytes:
        return np.frombuffer(self.buffer, np.uint8)


def _scan(block: Block, delimiter: str, escapes: bool) -> tuple[Block, Scan]:
    """A block's whole records, tidied."""
    out = Block(pa.allocate_buffer(block.buffer.size), block.line)
    lines = np.empty(scanning.survey.run(block.text)[1] + 1, np.int32)
    scan = Scan(*scanning.tidy.run(block.text, ord(delimiter), escapes, out.text, lines))
    return Block(out.buffer[: scan.written], block.line, lines[: scan.records]), scan


class Quoting:
    """Tidies the blocks of one file that hold quotes, in turn, and learns how it escapes them.

    `doubled` is shared by a set of files: for each way, where it first met two backslashes.
    """

    def __init__(self, name: str, header: Header, doubled: dict[bool, str]) -> None:
        self.name, self._delimiter, self._doubled = name, header.delimiter, doubled
        self._delimiters = header.cells_in_a_row - 1
        self._escapes = False

    def tidy(self, block: Block, may_leave: int) -> tuple[Block, Scan]:
        """An unfinished record of more than `may_leave` bytes is one that will never end."""
        tidied, scan = _scan(block, self._delimiter, self._escapes)
        least = block.buffer.size - may_leave
        if not self._escapes and (scan.misquoted or (scan.hanging and scan.read < least)):
            escaped, other = _scan(block, self._delimiter, True)
            even = other.delimiters == self._delimiters * other.records
            if even and not other.misquoted and other.read >= least:
                tidied, scan, self._escapes = escaped, other, True
        if scan.stray >= 0:
            raise ValueError(
                f"{self.name}, line {block.line + scan.stray}: a quote opens a cell and is not "
                "closed at the cell's end, so it would swallow the lines below. Close it or "
                "remove it."
            )
        if scan.doubled >= 0 and self._escapes not in self._doubled:
            self._doubled[self._escapes] = f"{self.name}, line {block.line + scan.doubled}"
        return tidied, scan


def tidy(block: Block, delimiter: str) -> tuple[Block, Lines]:
    """A block without blank records, and the line of each record in the file."""
    if block.lines is None:  # so it has no quotes
        block = _scan(block, delimiter, False)[0]
    assert block.lines is not None
    return block, block.lines


def blocks(
    stream: ByteStream, sizes: Iterable[int], line: int, quoting: Quoting
) -> Iterator[Block]:
    """A block for each size, less its unfinished last record, which joins the next."""
    left, ended = np.empty(0, np.uint8), False
    for size in itertools.takewhile(lambda _: not ended, sizes):
        buffer = pa.allocate_buffer(len(left) + size)
        text = np.frombuffer(buffer, np.uint8)
        text[: len(left)] = left
        filled = len(left) + stream.readinto(text[len(left) :])
        if ended := filled < len(text):
            text[filled], filled = scanning.LF, filled + 1
        end, passed, quotes = scanning.survey.run(text[:filled])
        block = Block(buffer[:end], line)
        if quotes:
            block, scan = quoting.tidy(block, 0 if ended else MOST_LINE_BYTES - (filled - end))
            end, passed = scan.read, scan.lines
        left, line = text[end:filled], line + passed
        if len(left) > MOST_LINE_BYTES:
            raise too_long(quoting.name, line)
        if block.buffer.size:
            yield block
    if len(left):
        raise ValueError(
            f"{quoting.name}, line {line}: a quote is still open at the end of the file, "
            "which may be cut off."
        )
