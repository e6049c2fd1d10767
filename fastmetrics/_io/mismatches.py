"""A side of a join, and what is said when its keys do not match, whichever engine joins it."""

from enum import IntEnum
from typing import Any, NamedTuple

from fastmetrics._errors import OMIT, InputError, warn_caller
from fastmetrics._io.columns import Foreign


class Side(NamedTuple):
    """A source of predictions."""

    source: Any
    title: str
    names: tuple[Foreign, ...]


class Fault(IntEnum):
    """What may be wrong with a key, the gravest first."""

    NULL_IN_TRUTH, NULL, TWICE_IN_TRUTH, TWICE, NO_PREDICTION, NO_TRUTH = range(6)


def tests_of(null: Any, own: Any, theirs: Any) -> dict[Fault, Any]:
    """From columns of any engine: whether a key is missing, and its counts on each side."""
    tests = null & (own > 0), null, own > 1, theirs > 1, theirs == 0, own == 0
    return dict(zip(Fault, tests, strict=True))


def repeated_key(title: str, key: str) -> ValueError:
    return ValueError(f"The key {key} is repeated in {title}. Remove one, or join on more columns.")


def no_prediction(side: Side, key: str, count: int) -> ValueError:
    absent = f"The key {key} of the truth is not in {side.title}. Such rows: {count:,}."
    return InputError(f"{absent} To leave them out, use ", OMIT, ".")


def no_truth(side: Side, key: str, count: int) -> None:
    warn_caller(f"Rows of {side.title} that have no truth are left out: {count:,}, such as {key}.")
