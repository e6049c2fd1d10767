"""Refusing a last row that sums up the others, as spreadsheets add."""

import re
from collections.abc import Callable, Iterable

from fastmetrics._tables.columns import quoted

_BEFORE, _AFTER = rb'(?:^|[,;\t|%s])[ "]*', rb':?[ "]*(?=[,;\t|\r%s]|$)'
_LABEL = rb'((?:grand )?totals?\b[^,;\t|"]*?|sum|average|mean|all|overall)'


def refuse_total(
    last_row: bytes, delimiter: str, texts_above: Callable[[], Iterable[bytes]], where: str
) -> None:
    """Raise ValueError if the last row has a label such as Total, and no row above it has.

    `texts_above` gives the rows above, as blocks of whole lines.
    """
    before, after = (each % re.escape(delimiter.encode()) for each in (_BEFORE, _AFTER))
    if not (found := re.search(before + _LABEL + after, last_row, re.IGNORECASE)):
        return
    label = found[1]
    same = re.compile(before + re.escape(label) + after, re.MULTILINE)
    if not any(label in text and same.search(text) for text in texts_above()):
        raise ValueError(
            f"{where}: the last row is labelled {quoted(label.decode(errors='replace'))}, and no "
            "other is, so it may sum up the rest. If so, remove it; if it is data, move it up."
        )
