"""The sides of a join, and the messages for keys that do not match, whichever engine joins them."""

from typing import Any, NamedTuple

from fastmetrics._errors import BY, OMIT, InputError, warn_caller
from fastmetrics._io.columns import JoinedName, Name

TRUTH = "the truth"  # what messages call the first table


class JoinKey(NamedTuple):
    """A key's name in the truth and in the predictions. `str` gives both, if they differ."""

    truth: Name
    predicted: Name

    def __str__(self) -> str:
        return "/".join(map(str, dict.fromkeys(self)))


class Side(NamedTuple):
    """A source of predictions that is joined to the truth."""

    source: Any
    title: str  # for messages
    names: tuple[JoinedName, ...]  # of the columns that it brings


def repeated_key(title: str, key: str) -> ValueError:
    """Return the error for a key that one side has twice."""
    repeated = f"The key {key} is repeated in {title}. Remove one, or join on more columns."
    if title == TRUTH:
        return ValueError(repeated)
    advice = " If they differ in a column that the truth lacks, such as the lead time, name it in "
    return InputError(repeated, advice, BY, ".")


def no_match(side: Side, truth_key: str, predicted_key: str) -> ValueError:
    """Return the error for a join in which no key matches, with a key from each side."""
    return ValueError(
        f"No key of the truth is in {side.title}: the truth has keys such as {truth_key}, and "
        f"{side.title} such as {predicted_key}. Check that these are the right tables and columns, "
        "and convert one side's keys to the form of the other's."
    )


def no_prediction(side: Side, key: str, count: int) -> ValueError:
    """Return the error for rows of the truth that have no prediction."""
    absent = f"The key {key} of the truth is not in {side.title}. Such rows: {count:,}."
    return InputError(f"{absent} To leave them out, use ", OMIT, ".")


def no_rival(side: Side, rival: Side, key: str, count: int) -> ValueError:
    """Return the error for rows that one table of predictions lacks, though another has them."""
    absent = f"The key {key} is in {rival.title}, but not in {side.title}. Such rows: {count:,}."
    return InputError(f"{absent} To leave them out for all models, use ", OMIT, ".")


def no_truth(side: Side, key: str, count: int) -> None:
    """Warn that some predictions have no truth."""
    warn_caller(f"Rows of {side.title} that have no truth are left out: {count:,}, such as {key}.")
