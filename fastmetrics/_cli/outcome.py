"""`Outcome`: what a subcommand found, in the forms that the output formats need."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastmetrics._api.display import Table
from fastmetrics._cli.pictures import Pictures


class Outcome(NamedTuple):
    """A subcommand's result, whose forms are made only when they are asked for."""

    title: str
    to_dict: Callable[[], dict[str, Any]]  # for JSON
    columns: Callable[[], dict[str, Any]]  # for CSV
    parts: Callable[[int], list[Table | str]]  # for people, with at most so many groups
    pictures: Pictures
    failures: Sequence[str] = ()  # how it fails --require or --fail-if
