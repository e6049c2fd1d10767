"""Bytes to text.

UTF-16, UTF-32 and an encoding that the caller names are turned into UTF-8 as they are read.
Other bytes are left alone, and only cells that are needed as text are decoded: as UTF-8, or
failing that as Windows-1252. So a stray byte in one cell cannot garble its neighbours.
"""

import codecs
import json
import statistics
from collections.abc import Iterator

from fastmetrics._tables.columns import setting
from fastmetrics._tables.csv.bytestream import ByteStream


def _wide_encoding(start: bytes) -> str | None:
    """Python judges by one character. So without a byte order mark, each has a vote."""
    votes = [json.detect_encoding(start[at : at + 4]) for at in range(0, len(start) + 1, 2)]
    if votes[0] in ("utf-16", "utf-32"):
        return votes[0]
    return most if (most := statistics.mode(votes)).startswith("utf-16-") else None


def wrong_encoding(where: str, tried: str) -> ValueError:
    return ValueError(
        f"{where} is not {tried} text. Name the file's encoding, as in "
        f"{setting('encoding', 'cp1250')}."
    )


def _transcoded(stream: ByteStream, encoding: str, name: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while piece := stream.read(2**18):
            if text := decoder.decode(piece):
                line += text.count("\n")
                yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise wrong_encoding(f"{name}, line {line}", encoding) from None
    try:
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise ValueError(
            f"{name} ends in the middle of a character: it is cut off, or is not {encoding} text."
        ) from None


def narrowed(stream: ByteStream, encoding: str | None, name: str) -> ByteStream:
    """The same text in an encoding that extends ASCII, with no byte order mark."""
    if encoding := encoding or _wide_encoding(stream.peek(512)):
        stream = ByteStream.of_pieces(_transcoded(stream, encoding, name))
    stream.unread(stream.read(3).removeprefix(codecs.BOM_UTF8))
    return stream


def decode(cell: bytes, errors: str = "strict") -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.decode("cp1252", errors)
