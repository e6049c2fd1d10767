"""Cutting text into blocks of whole records, so that threads can parse them apart.

pyarrow does the parsing. It cannot say where a record ends or on which line it began, and it
takes a row of bare delimiters for missing values; `tidy` covers those three needs.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import types
from numpy.typing import NDArray

from fastmetrics._jit.kernel import array, jitable, kernel
from fastmetrics._tables.bytestream import ByteStream
from fastmetrics._tables.header import MOST_LINE_BYTES, too_long

Bytes = NDArray[np.uint8]
Lines = NDArray[np.int32]

_TAB, _LF, _CR, _END_OF_FILE, _SPACE, _QUOTE = b'\t\n\r\x1a "'
_TALLY = 128


class Block(NamedTuple):
    # Arrow owns it: Arrow's threads abort the process if they free Python's memory at exit.
    buffer: Any
    line: int  # its first line's number in the file
    lines: Lines | None = None  # once it is tidy: each record's line, counted from that one

    @property
    def text(self) -> Bytes:
        return np.frombuffer(self.buffer, np.uint8)


@jitable
def _is_space(byte: int, delimiter: int) -> bool:
    return (byte != delimiter) & ((byte == _SPACE) | (byte == _TAB) | (byte == _END_OF_FILE))


@kernel(
    types.UniTuple(types.int64, 5)(
        array(types.uint8, readonly=True), types.uint8, array(types.uint8), array(types.int32)
    )
)
def _tidy(text: Bytes, delimiter: int, out: Bytes, lines: Lines) -> tuple[int, int, int, int, int]:
    """Copy whole records, less blank ones and the spaces before an opening quote.

    `text` ends with a line break. Returns the bytes read, bytes written, records and lines of
    those records, and the line of a quote that closes in mid-cell on a later line, or -1.
    """
    one, size = np.uint64(1), np.uint64(len(text))
    i = o = cell = read = written = np.uint64(0)
    line = first = records = 0
    blank = fresh = True  # whether the record, and the cell, has held only spaces so far
    while i < size:
        byte = text[i]
        out[o] = byte
        i += one
        o += one
        if byte == delimiter:
            cell, fresh = o, True
        elif byte > _QUOTE:
            blank = fresh = False
        elif (byte == _LF) | (byte == _CR):
            if byte == _CR and i < size and text[i] == _LF:
                i += one
            if not blank:
                out[o - one], lines[records], written = _LF, first, o
                records += 1
            line += 1
            first, read, o, cell, blank, fresh = line, i, written, written, True, True
        elif (byte == _QUOTE) & fresh:
            out[cell], o, opened, fresh = _QUOTE, cell + one, line, False
            while i + one < size:
                byte, after = text[i], text[i + one]
                out[o] = byte
                i += one
                o += one
                if byte == _QUOTE:
                    if after != _QUOTE:
                        break
                    out[o] = after
                    i += one
                    o += one
                line += (byte == _LF) | ((byte == _CR) & (after != _LF))
                blank &= byte == _SPACE
            else:
                break
            ahead = i
            while _is_space(text[ahead], delimiter):
                ahead += one
            after = text[ahead]
            if (line > opened) & (after != delimiter) & (after != _LF) & (after != _CR):
                return 0, 0, 0, 0, opened
        elif not _is_space(byte, delimiter):
            blank = fresh = False
    return int(np.int64(read)), int(np.int64(written)), records, first, -1


@kernel(types.UniTuple(types.int64, 3)(array(types.uint8, readonly=True)))
def _survey(text: Bytes) -> tuple[int, int, int]:
    """The length of the whole lines, their number, and how many quotes they hold."""
    end = len(text)
    if end and text[end - 1] == _CR:  # it may be the first half of a line break
        end -= 1
    while end and text[end - 1] != _LF and text[end - 1] != _CR:
        end -= 1
    breaks, quotes = int(end > 0), 0
    for start in range(0, end - 1, _TALLY):
        here, after = text[start : min(start + _TALLY, end - 1)], text[start + 1 :]
        own_breaks = own_quotes = np.uint8(0)  # as narrow as the text, so the loop is wide
        for i in range(len(here)):
            ends = (here[i] == _LF) | ((here[i] == _CR) & (after[i] != _LF))
            own_breaks = np.uint8(own_breaks + np.uint8(ends))
            own_quotes = np.uint8(own_quotes + np.uint8(here[i] == _QUOTE))
        breaks, quotes = breaks + int(own_breaks), quotes + int(own_quotes)
    return end, breaks, quotes


def _take_tidy(block: Block, delimiter: str, name: str) -> tuple[Block, int, int]:
    """A block's whole records, tidied; and the bytes and lines that they took up."""
    out = Block(pa.allocate_buffer(block.buffer.size), block.line)
    lines = np.empty(_survey.run(block.text)[1] + 1, np.int32)
    read, written, records, passed, stray = _tidy.run(block.text, ord(delimiter), out.text, lines)
    if stray >= 0:
        raise ValueError(
            f"{name}, line {block.line + stray}: a quote opens a cell and is not closed at the "
            "cell's end, so it would swallow the lines below. Close it or remove it."
        )
    return Block(out.buffer[:written], block.line, lines[:records]), read, passed


def tidy(block: Block, delimiter: str, name: str) -> tuple[Block, Lines]:
    """A block without blank records, and the line of each record in the file."""
    if block.lines is None:
        block = _take_tidy(block, delimiter, name)[0]
    assert block.lines is not None
    return block, block.lines


def blocks(
    stream: ByteStream, sizes: Iterable[int], line: int, delimiter: str, name: str
) -> Iterator[Block]:
    """A block for each size, less its unfinished last record, which joins the next."""
    left, ended = np.empty(0, np.uint8), False
    for size in itertools.takewhile(lambda _: not ended, sizes):
        buffer = pa.allocate_buffer(len(left) + size)
        text = np.frombuffer(buffer, np.uint8)
        text[: len(left)] = left
        filled = len(left) + stream.readinto(text[len(left) :])
        if ended := filled < len(text):
            text[filled], filled = _LF, filled + 1
        end, passed, quotes = _survey.run(text[:filled])
        block = Block(buffer[:end], line)
        if quotes:
            block, end, passed = _take_tidy(block, delimiter, name)
        left, line = text[end:filled], line + passed
        if len(left) > MOST_LINE_BYTES:
            raise too_long(name, line)
        if block.buffer.size:
            yield block
    if len(left):
        raise ValueError(
            f"{name}, line {line}: a quote is still open at the end of the file, "
            "which may be cut off."
        )
