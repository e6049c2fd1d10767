"""A result as text, for people and for programs."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from typing import Any

from fastmetrics._api import comparison, verdicts
from fastmetrics._api.comparison import Comparison
from fastmetrics._api.report import Report, columns, display, strict
from fastmetrics._errors import printable
from fastmetrics._groups.label_order import NUMERAL


def _inert(label: str) -> str:
    """Text that a spreadsheet will show, and not run as a formula."""
    runs = label.startswith(("\t", "\r")) or label.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{label}" if runs and not NUMERAL.fullmatch(label) else label


def _csv_line(cells: Iterable[Any], on_terminal: bool) -> str:
    shown = printable if on_terminal else str
    line = io.StringIO()
    # With its own line ending, the writer quotes both kinds of line break.
    csv.writer(line).writerow(shown(_inert(c)) if isinstance(c, str) else strict(c) for c in cells)
    return line.getvalue().removesuffix("\r\n")


def render(result: Report | Comparison, form: str, on_terminal: bool) -> str:
    if form == "json":
        return json.dumps(result.to_dict(), allow_nan=False)
    if form == "table":
        return (
            display(result, sys.maxsize).as_text()
            if isinstance(result, Report)
            else verdicts.as_text(result, sys.maxsize)
        )
    if form == "html":
        body = (
            display(result, sys.maxsize).as_html()
            if isinstance(result, Report)
            else verdicts.as_html(result, sys.maxsize)
        )
        return f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>fastmetrics</title>\n{body}'
    table = columns(result) if isinstance(result, Report) else comparison.columns(result)
    values = (each if isinstance(each, list) else each.tolist() for each in table.values())
    return "\n".join(_csv_line(row, on_terminal) for row in (table, *zip(*values, strict=True)))
