"""Formats tables for people, as aligned text or HTML. Neither acts on markup in a label."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from fastmetrics._errors import printable

# These classes stop notebooks from typesetting text between dollar signs.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def _width(text: str) -> int:
    """Return how many columns the text takes on a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def format_number(value: float) -> str:
    """Format an int with thousands separators, or a float to six significant digits."""
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def format_rows(n: int, n_omitted: int = 0) -> str:
    """Say how many rows were scored, and how many were omitted if any were."""
    return f"{n:,} row{'s' * (n != 1)}" + (f" ({n_omitted:,} omitted)" if n_omitted else "")


def format_span(low: float, high: float, sign: str = "") -> str:
    """Format an interval's bounds with enough digits to show how far apart they are."""
    if math.isnan(low):
        return "-"
    size, digits = max(abs(low), abs(high)), 6
    if high > low:
        digits = min(max(math.ceil(math.log10(size / (high - low))) + 2, 3), 15)
    digits = max(digits, min(len(f"{size:.0f}"), 6))  # no exponent for mere thousands
    return f"{low:{sign}.{digits}g} to {high:{sign}.{digits}g}"


def format_level(confidence: float) -> str:
    """Format a confidence level, as in "95%"."""
    return f"{100 * confidence:.10g}%"


def escaped(text: str) -> str:
    """Return text as HTML that shows it, with its control codes spelled out."""
    import html  # a first call does not need its table of entities

    return html.escape(printable(text))


def shown_positions(count: int, most: int) -> list[int | None]:
    """Choose at most `most` of `count` items to show: the first ones, and the last.

    Return their positions, with None in place of those that are left out.
    """
    if count <= most:
        return list(range(count))
    return [*range(most - 1), None, count - 1]


class Table(NamedTuple):
    """Rows of formatted text, and which of the columns are labels and which are numbers."""

    rows: Sequence[Sequence[str]]
    headings: int  # the leading columns, which are text; the others are numbers
    remarks: bool = False  # whether the last column is text too
    has_header: bool = True  # whether the first row names the columns
    # The verdict, better or worse, of any cells that HTML marks with one, by row and column.
    verdicts: Mapping[tuple[int, int], str] = MappingProxyType({})

    def as_text(self) -> str:
        """Return the table as lines of text, with labels aligned left and numbers right."""
        rows = [[printable(cell) for cell in row] for row in self.rows]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust] * self.headings + [str.rjust] * (len(widths) - self.headings)
        pads[-1] = str.ljust if self.remarks else pads[-1]
        return "\n".join(
            "  ".join(
                pad(cell, width + len(cell) - _width(cell))
                for pad, cell, width in zip(pads, row, widths, strict=True)
            ).rstrip()
            for row in rows
        )

    def as_html(self) -> str:
        """Return the table as an HTML element, with its text escaped."""
        lines = [
            f"<tr>{''.join(self._html_cell(row, column) for column in range(len(cells)))}</tr>"
            for row, cells in enumerate(self.rows)
        ]
        head = f"<thead>{lines.pop(0)}</thead>" if self.has_header else ""
        return f'<table class="{_NO_MATHEMATICS}">{head}<tbody>{"".join(lines)}</tbody></table>'

    def _html_cell(self, row: int, column: int) -> str:
        text = escaped(self.rows[row][column])
        if column < self.headings:
            return f"<th>{text}</th>"
        tag = "th" if self.has_header and not row else "td"
        side = "left" if self.remarks and column == len(self.rows[row]) - 1 else "right"
        verdict = self.verdicts.get((row, column))
        marked = f' class="{verdict}"' if verdict else ""
        return f'<{tag}{marked} style="text-align: {side}">{text}</{tag}>'


def parts_as_text(parts: Iterable[Table | str]) -> str:
    """Return tables and sentences as lines of text."""
    return "\n".join(printable(k) if isinstance(k, str) else k.as_text() for k in parts)


def parts_as_html(parts: Iterable[Table | str]) -> str:
    """Return tables and sentences as HTML elements, leaving out any blank lines."""
    return "".join(
        f'<p class="{_NO_MATHEMATICS}">{escaped(k)}</p>' if isinstance(k, str) else k.as_html()
        for k in parts
        if k
    )
