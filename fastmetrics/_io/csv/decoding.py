"""Bytes to text: in the encoding that the caller names, or that of a byte order mark, or UTF-8.

Other encodings are turned into UTF-8 as they are read. UTF-8 is left alone, and only the cells
that are needed as text are decoded.
"""

import codecs
from collections.abc import Iterable, Iterator

from fastmetrics._io.columns import setting
from fastmetrics._io.csv.bytestream import ByteStream

# The first of these begins as the third does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def wrong_encoding(where: str, tried: str = "UTF-8") -> ValueError:
    return ValueError(
        f"{where} is not {tried} text. Name the file's encoding, as in "
        f"{setting('encoding', 'cp1252')}."
    )


def with_encoding_advice(error: ValueError, names: Iterable[str]) -> ValueError:
    """Add to an error about an absent column, if some of a file's names did not decode."""
    if any("\ufffd" in name for name in names):
        error.args = (f"{error} {wrong_encoding('One of those names')}",)
    return error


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
    """Return the same text as UTF-8, with no byte order mark."""
    marked = (own for mark, own in _MARKS.items() if stream.peek(4).startswith(mark))
    if encoding := encoding or next(marked, None):
        stream = ByteStream.of_pieces(_transcoded(stream, encoding, name))
    stream.unread(stream.read(3).removeprefix(codecs.BOM_UTF8))
    return stream
