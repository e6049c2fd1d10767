"""Cutting text into blocks of whole records, so that threads can parse them apart.

pyarrow does the parsing. It cannot say where a record ends or on which line it began, and it
takes a row of bare delimiters for missing values; `tidy` covers those three needs.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmetrics._tables import scanning
from fastmetrics._tables.bytestream import ByteStream
from fastmetrics._tables.header import MOST_LINE_BYTES, too_long
from fastmetrics._tables.scanning import Bytes, Lines


class Block(NamedTuple):
    # Arrow owns it: Arrow's threads abort the process if they free Python's memory at exit.
    buffer: Any
    line: int  # its first line's number in the file
    lines: Lines | None = None  # once it is tidy: each record's line, counted from that one

    @property
    def text(self) -> Bytes:
        return np.frombuffer(self.buffer, np.uint8)


def _take_tidy(block: Block, delimiter: str, name: str) -> tuple[Block, int, int]:
    """A block's whole records, tidied; and the bytes and lines that they took up."""
    out = Block(pa.allocate_buffer(block.buffer.size), block.line)
    lines = np.empty(scanning.survey.run(block.text)[1] + 1, np.int32)
    read, written, records, passed, stray = scanning.tidy.run(
        block.text, ord(delimiter), out.text, lines
    )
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
            text[filled], filled = scanning.LF, filled + 1
        end, passed, quotes = scanning.survey.run(text[:filled])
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
