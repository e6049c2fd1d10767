"""Parses the values of the command's flags. Nothing here loads NumPy."""

import argparse
import contextlib
import re
from typing import Any, NamedTuple


def parse_axes(text: str) -> list[int]:
    """Parse the value of `--axis`: whole numbers separated by commas."""
    try:
        return [int(axis) for axis in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not whole numbers, as in 0,2") from None


def parse_step(text: str) -> float | str:
    """Parse the value of `--step` as an int or a float, or else leave it as text."""
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def parse_quantile(text: str) -> tuple[float, str]:
    """Parse a value of `--quantile`, such as 0.9=p90, into its level and its column."""
    level, _, column = text.partition("=")
    with contextlib.suppress(ValueError):
        if column and 0 <= float(level) <= 1:
            return float(level), column
    raise argparse.ArgumentTypeError(f"{text!r} is not a level and a column, as in 0.9=p90")


class ModelColumn(NamedTuple):
    """A value of --pred, --quantile or --member in `compare`: one of a model's columns."""

    flag: str
    model: str | None  # where the value names it
    level: float | None
    column: str

    def __str__(self) -> str:
        role = ":".join(str(part) for part in (self.model, self.level) if part is not None)
        return f"{role}={self.column}" if role else self.column


class AppendModelColumn(argparse.Action):
    """Appends a value to its option, and to `model_columns`, which keeps the order of all three."""

    def __call__(self, _: Any, options: argparse.Namespace, value: Any, flag: Any = None) -> None:
        for name in (self.dest, "model_columns"):
            setattr(options, name, [*(getattr(options, name, None) or ()), value])


def parse_model_quantile(text: str) -> ModelColumn:
    """Parse a value of `--quantile` that may begin with its model's name, as new:0.9=p90 does."""
    role, equals, column = text.partition("=")
    model, _, level = role.rpartition(":")
    try:
        return ModelColumn("quantile", model or None, *parse_quantile(level + equals + column))
    except argparse.ArgumentTypeError:
        forms = "a level and a column, as in 0.9=p90, or with a model's name, new:0.9=p90"
        raise argparse.ArgumentTypeError(f"{text!r} is not {forms}") from None


def parse_model_member(text: str) -> ModelColumn:
    """Parse a value of `--member` that may begin with its model's name, as new=m1 does."""
    named = re.fullmatch("([^=]+)=(.+)", text)
    model, column = named.groups() if named else (None, text)
    return ModelColumn("member", model, None, column)


def parse_missing(text: str) -> str:
    """Check a value of `--missing`. Numbers with a comma would pass for a word, and match none."""
    if "," in text and re.search(r"\d", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} has a comma. Repeat the flag for each value, and use a decimal point"
        )
    return text
