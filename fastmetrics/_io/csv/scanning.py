"""The kernels that scan text for its records. They load, and are prebuilt, without pyarrow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._jit import types
from fastmetrics._jit.kernel import jitable, kernel

Bytes = NDArray[np.uint8]
Lines = NDArray[np.int32]

_TAB, LF, _CR, _END_OF_FILE, _SPACE, _QUOTE, _BACKSLASH = b'\t\n\r\x1a "\\'
_TALLY = 128  # bytes that are counted at a time, so that a count fits in one


class Scan(NamedTuple):
    """The counts that `tidy` returns for a text. A line is counted from 0, and is -1 for none."""

    read: int  # the bytes of the whole records
    written: int  # the bytes of their copy
    records: int  # those that were copied
    lines: int  # the lines of the whole records
    delimiters: int  # those of the copied records
    stray: int  # the line of a quote that closes in mid-cell on a later line
    doubled: int  # the first line with two backslashes in quotes
    misquoted: int  # the quotes out of place: all with `escapes`, and else those after a `\\"`
    hanging: int  # whether the unfinished record has a `\\"`


@jitable
def _is_space(byte: int, delimiter: int) -> bool:
    """Return whether a byte is white space, and not the delimiter."""
    return (byte != delimiter) & ((byte == _SPACE) | (byte == _TAB) | (byte == _END_OF_FILE))


@kernel(
    types.UniTuple(types.int64, len(Scan._fields))(
        types.Array(types.uint8, readonly=True),
        types.uint8,
        types.uint8,
        types.Array(types.uint8),
        types.Array(types.int32),
    )
)
def tidy(text: Bytes, delimiter: int, escapes: int, out: Bytes, lines: Lines) -> tuple[int, ...]:
    """Copy whole records to `out`, less blank ones and the spaces before an opening quote.

    Write each record's line to `lines`, and return the fields of a `Scan`.

    `text` ends with a line break. With `escapes`, a backslash in quotes stands before a quote or
    another backslash, and the copy has them as RFC 4180 does.
    """
    one, size = np.uint64(1), np.uint64(len(text))
    i = o = cell = read = written = np.uint64(0)
    line = first = records = misquoted = delimiters = in_record = 0
    doubled, suspect = -1, escapes != 0
    blank = fresh = True  # whether the record, and the cell, has held only spaces so far
    while i < size:
        byte = text[i]
        out[o] = byte
        i += one
        o += one
        if byte == delimiter:
            cell, fresh, in_record = o, True, in_record + 1
        elif byte > _QUOTE:
            blank = fresh = False
        elif (byte == LF) | (byte == _CR):
            if byte == _CR and i < size and text[i] == LF:
                i += one
            if not blank:
                out[o - one], lines[records], written = LF, first, o
                records, delimiters = records + 1, delimiters + in_record
            line += 1
            first, read, o, cell, blank, fresh = line, i, written, written, True, True
            suspect, in_record = escapes != 0, 0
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
                elif byte == _BACKSLASH:
                    suspect |= after == _QUOTE
                    doubled = first if (after == _BACKSLASH) & (doubled < 0) else doubled
                    if escapes and after == _QUOTE:
                        out[o - one] = out[o] = _QUOTE
                        o += one
                    if escapes and (after == _QUOTE) | (after == _BACKSLASH):
                        i += one
                line += (byte == LF) | ((byte == _CR) & (after != LF))
                blank &= byte == _SPACE
            else:
                break
            ahead = i
            while _is_space(text[ahead], delimiter):
                ahead += one
            after = text[ahead]
            if (after != delimiter) & (after != LF) & (after != _CR):
                misquoted += suspect
                if line > opened:
                    return 0, 0, 0, 0, 0, opened, -1, misquoted, 0
        elif not _is_space(byte, delimiter):
            blank = fresh = False
            misquoted += suspect & (byte == _QUOTE)
    sizes = int(np.int64(read)), int(np.int64(written))
    doubled = doubled if doubled < first else -1
    return sizes[0], sizes[1], records, first, delimiters, -1, doubled, misquoted, int(suspect)


@kernel(types.UniTuple(types.int64, 3)(types.Array(types.uint8, readonly=True)))
def scan_lines(text: Bytes) -> tuple[int, int, int]:
    """Return the length of a text's whole lines, their number, and how many quotes they hold."""
    end = len(text)
    if end and text[end - 1] == _CR:  # it may be the first half of a line break
        end -= 1
    while end and text[end - 1] != LF and text[end - 1] != _CR:
        end -= 1
    breaks, quotes = int(end > 0), 0
    for start in range(0, end - 1, _TALLY):
        here, after = text[start : min(start + _TALLY, end - 1)], text[start + 1 :]
        run_breaks = run_quotes = np.uint8(0)  # as narrow as the text, so the loop is wide
        for i in range(len(here)):
            ends = (here[i] == LF) | ((here[i] == _CR) & (after[i] != LF))
            run_breaks = np.uint8(run_breaks + np.uint8(ends))
            run_quotes = np.uint8(run_quotes + np.uint8(here[i] == _QUOTE))
        breaks, quotes = breaks + int(run_breaks), quotes + int(run_quotes)
    return end, breaks, quotes
