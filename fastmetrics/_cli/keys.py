"""The flags of keys: ``--on``, and ``--bins``, which go among the keys of --by or --over."""

import re
from typing import Any

from fastmetrics._api.bins import bins
from fastmetrics._errors import InputError

_COUNT = re.compile(r"[-+]?\d+", re.ASCII)
_EDGE = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"0\d\d(\.\d*)?", re.ASCII)  # what follows the comma of 1,000
_FORMS = "a count, as price=10; edges, as price=-5,0,2.5; or a period, as day=1w"


def _spec(text: str) -> int | list[float] | str:
    """Parse what follows the equals sign. A whole number alone is a count, and not an edge."""
    if _COUNT.fullmatch(text):
        return int(text)
    parts = [part.strip() for part in text.removesuffix(",").split(",")]
    if "," not in text and not _EDGE.fullmatch(text):
        return text
    for part in parts:
        if not _EDGE.fullmatch(part):
            raise ValueError(f"The edge {part!r} is not a number.")
        if _THOUSANDS.fullmatch(part):
            raise ValueError("Commas separate the edges, so write each with none, as in 1000,2500.")
    return [int(part) if _COUNT.fullmatch(part) else float(part) for part in parts]


def _parse(given: str) -> tuple[str, Any]:
    """Return the column and the bins that one value of --bins names."""
    column, _, text = given.rpartition("=")
    if not (column and (text := text.strip())):
        raise ValueError(f"--bins {given!r} is not a column and its bins. Give {_FORMS}.")
    try:
        return column, bins(column, _spec(text))
    except ValueError as error:
        reason = error.for_command() if isinstance(error, InputError) else str(error)
        hint = f" For one edge, add a comma: {column}={text}," if _COUNT.fullmatch(text) else ""
        raise ValueError(f"Cannot cut {column!r} into bins. {reason}{hint}") from None


def folded(column: str) -> str:
    """Return a column's name without the letter case and the stray spaces that tables ignore."""
    return column.strip().casefold()


def to_keys(columns: list[str] | None, binnings: list[str] | None) -> list[Any] | None:
    """Return the keys: each column or else its bins, and then the bins of other columns."""
    names: list[str] = list(columns or ())
    keys: list[Any] = names.copy()
    for column, binned in map(_parse, binnings or ()):
        alike = [k for k, name in enumerate(names) if folded(name) == folded(column)]
        place = names.index(column) if column in names else next(iter(alike), None)
        if place is None:
            names.append(column)
            keys.append(binned)
        elif isinstance(keys[place], str):
            keys[place] = binned
        else:
            raise ValueError(f"--bins names the column {column!r} twice. Give it one kind of bins.")
    return keys or None


def to_join_keys(given: list[str] | None) -> list[str | dict[str, str]] | None:
    """Return the values of --on, with a mapping for each that is two names, as date=day is."""
    keys: list[str | dict[str, str]] = []
    for text in given or ():
        in_truth, equals, in_predictions = text.partition("=")
        if equals and not (in_truth and in_predictions):
            raise ValueError(
                f"--on {text!r} lacks a name. Give the key's column in the truth and then in the "
                "predictions, as in --on date=target_end_date."
            )
        keys.append({in_truth: in_predictions} if equals else text)
    return keys or None
