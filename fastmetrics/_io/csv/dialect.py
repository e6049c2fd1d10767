"""The options by which a caller says how a text file is written."""

import codecs
from typing import Any, NamedTuple

from fastmetrics._errors import invalid_parameter


class Dialect(NamedTuple):
    """The delimiter, decimal mark and encoding of text files. Any that is None is detected."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None


def to_dialect(function: str, delimiter: Any, decimal: Any, encoding: Any) -> Dialect:
    """Check the options that the public `function` was given, and return them as a dialect."""
    if delimiter in ("\\t", "tab"):  # a tab is hard to type in a shell
        delimiter = "\t"
    if delimiter is not None and not can_delimit(delimiter):
        expected = "one ASCII character that is not a letter, digit, quote or line break"
        raise invalid_parameter("delimiter", function, expected, delimiter)
    if decimal not in (None, ".", ","):
        raise invalid_parameter("decimal", function, "'.' or ','", decimal)
    if encoding is not None:
        try:
            "a".encode(encoding)  # which refuses codecs that are not of text
            codecs.getincrementaldecoder(encoding)
        except (LookupError, TypeError, ValueError):
            expected = "the name of a text encoding, such as 'utf-8' or 'cp1252'"
            raise invalid_parameter("encoding", function, expected, encoding) from None
    return Dialect(delimiter, decimal, encoding)


def can_delimit(character: object) -> bool:
    """Return whether something is one character that can stand between the cells of a row."""
    return (
        isinstance(character, str)
        and len(character) == 1
        and character.isascii()
        and not character.isalnum()
        and character not in '"\r\n\0'
    )
