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
from fastmetrics._io.csv.header import MOST_LINE_BYTES, Header, remove_padding, row_too_long
from fastmetrics._io.csv.scanning import Bytes, Lines, Scan
from fastmetrics._io.decoding import ByteStream


class Block(NamedTuple):
    """The text of some whole records of a file."""

    # Arrow owns it: Arrow's threads abort the process if they free Python's memory at exit.
    buffer: Any
    line: int  # its first line's number in the file
    lines: Lines | None = None  # once it is tidy: each record's line, counted from that one

    @property
    def text(self) -> Bytes:
        """The buffer as a NumPy array, without a copy."""
        return np.frombuffer(self.buffer, np.uint8)


def _scan(block: Block, delimiter: str, escapes: bool) -> tuple[Block, Scan]:
    """Return a tidy copy of a block's whole records, and what `scanning.tidy` saw in them."""
    out = Block(pa.allocate_buffer(block.buffer.size), block.line)
    lines = np.empty(scanning.scan_lines.run(block.text)[1] + 1, np.int32)
    scan = Scan(*scanning.tidy.run(block.text, ord(delimiter), escapes, out.text, lines))
    return Block(out.buffer[: scan.written], block.line, lines[: scan.records]), scan


class Quoting:
    """Tidies the blocks of one file that hold quotes, in turn, and learns how it escapes them.

    `doubled` is shared by a set of files. It holds the first place at which two backslashes were
    read as one (under True), and the first at which they were read as two (under False).
    """

    def __init__(self, source: str, header: Header, doubled: dict[bool, str]) -> None:
        self.source, self.header, self._doubled = source, header, doubled
        self._escapes = False

    def tidy(self, block: Block, may_leave: int) -> tuple[Block, Scan]:
        """Return a tidy copy of a block's whole records, and what the scan saw in them.

        An unfinished record of more than `may_leave` bytes is taken for one that will never end.
        """
        tidied, scan = _scan(block, self.header.delimiter, self._escapes)
        least = block.buffer.size - may_leave
        if not self._escapes and (scan.misquoted or (scan.hanging and scan.read < least)):
            escaped, other = _scan(block, self.header.delimiter, True)
            is_even = other.delimiters == (self.header.cells_in_a_row - 1) * other.records
            if is_even and not other.misquoted and other.read >= least:
                tidied, scan, self._escapes = escaped, other, True
        if scan.stray >= 0:
            raise ValueError(
                f"{self.source}, line {block.line + scan.stray}: a quote opens a cell and is not "
                "closed at the cell's end, so it would swallow the lines below. Close it or "
                "remove it."
            )
        if scan.doubled >= 0 and self._escapes not in self._doubled:
            self._doubled[self._escapes] = f"{self.source}, line {block.line + scan.doubled}"
        return tidied, scan


def tidy(block: Block, delimiter: str) -> tuple[Block, Lines]:
    """Return a block without its blank records, and the line of each record within the block."""
    if block.lines is None:  # so it has no quotes
        block = _scan(block, delimiter, False)[0]
    assert block.lines is not None
    return block, block.lines


def _without_padding(block: Block) -> Block:
    """Return a copy of a block in which one space stands between the cells of a record."""
    text = remove_padding(block.buffer.to_pybytes())
    unpadded = block._replace(buffer=pa.allocate_buffer(len(text)))
    unpadded.text[:] = np.frombuffer(text, np.uint8)
    return unpadded


def cut_blocks(
    stream: ByteStream, sizes: Iterable[int], line: int, quoting: Quoting
) -> Iterator[Block]:
    """Cut a stream, which begins at `line`, into blocks of about the given sizes.

    A block's unfinished last record is left for the next. Blocks that hold quotes come tidy.
    """
    left, ended = np.empty(0, np.uint8), False
    for size in itertools.takewhile(lambda _: not ended, sizes):
        buffer = pa.allocate_buffer(len(left) + size)
        text = np.frombuffer(buffer, np.uint8)
        text[: len(left)] = left
        filled = len(left) + stream.readinto(text[len(left) :])
        if ended := filled < len(text):
            text[filled], filled = scanning.LF, filled + 1
        end, passed, quotes = scanning.scan_lines.run(text[:filled])
        block = Block(buffer[:end], line)
        if quotes:
            block, scan = quoting.tidy(block, 0 if ended else MOST_LINE_BYTES - (filled - end))
            end, passed = scan.read, scan.lines
        left, line = text[end:filled], line + passed
        if len(left) > MOST_LINE_BYTES:
            raise row_too_long(quoting.source, line)
        if quoting.header.is_aligned:
            block = _without_padding(block)
        if block.buffer.size:
            yield block
    if len(left):
        raise ValueError(
            f"{quoting.source}, line {line}: a quote is still open at the end of the file, "
            "which may be cut off."
        )
