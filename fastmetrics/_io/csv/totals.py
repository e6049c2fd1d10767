"""Refusing a last row that sums up the others, as spreadsheets add."""

import csv
import re
from collections.abc import Callable, Iterable

from fastmetrics._io.columns import quoted

_LABEL = re.compile(r"((?:grand )?totals?(?: .*?)?|sum|average|mean|all|overall):?", re.IGNORECASE)
_LONGEST_ROW = 2**16  # bytes, which the csv module takes


def refuse_total(
    last_row: bytes, delimiter: str, texts_above: Callable[[], Iterable[bytes]], where: str
) -> None:
    """Raise ValueError if the last row has a label such as Total, and no row above it has.

    `texts_above` gives the rows above, as blocks of whole lines.
    """
    line = last_row[:_LONGEST_ROW].decode("latin-1").replace("\r", " ")
    cells = next(csv.reader([line], delimiter=delimiter))
    if not (found := next(filter(None, (_LABEL.fullmatch(k.strip()) for k in cells)), None)):
        return
    label, mark = found[1].encode("latin-1"), re.escape(delimiter.encode())
    cell = rb'(?:^|%s)[ "]*%s:?[ "]*(?:%s|\r|$)' % (mark, re.escape(label), mark)
    same = re.compile(cell, re.MULTILINE)
    if not any(label in text and same.search(text) for text in texts_above()):
        raise ValueError(
            f"{where}: the last row is labelled {quoted(label.decode(errors='replace'))}, and no "
            "other is, so it may sum up the rest. If so, remove it; if it is data, move it up."
        )
