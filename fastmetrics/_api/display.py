"""Formats tables for people, as aligned text or HTML. Neither acts on markup in a label."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fastmetrics._errors import printable


def _width(text: str) -> int:
    """Return how many columns the text takes on a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def format_number(value: float) -> str:
    """Format an int with thousands separators, or a float to six significant digits."""
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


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
        import html  # a first call does not need its table of entities

        lines = []
        for row in self.rows:
            cells = [html.escape(printable(cell)) for cell in row]
            lines += ["<tr>", *(f"<th>{cell}</th>" for cell in cells[: self.headings])]
            lines += [
                f'<td style="text-align: right">{cell}</td>' for cell in cells[self.headings :]
            ]
            lines += ["</tr>"]
        # These classes stop notebooks from typesetting text between dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
