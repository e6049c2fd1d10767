"""Warnings, and exceptions that callers catch by their built-in base classes."""

import importlib
import numbers
import re
import reprlib
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # the command's help does not wait for NumPy to load
    import numpy as np

# A URI's user and password. People leave any character in the second as it is; a port is none.
LOGIN = r"([^/@:\s]*):(?!\d+/)([^@\s]*(?:@[^/?@\s]*(?=@))*)@"


class Option(NamedTuple):
    """An option that a message mentions, as Python spells it and as the command does."""

    python: str
    command: str


OMIT = Option('nan_policy="omit"', "--nan-policy omit")
BY = Option("`by`", "--by")
TIME = Option("`time`", "--time")


class InputError(ValueError):
    """A refusal whose message may mention options, and which may know the argument at fault.

    The message is the `parts` joined. `str` spells the options for Python.
    """

    def __init__(self, *parts: str | Option, argument: str | None = None) -> None:
        super().__init__("".join(k if isinstance(k, str) else k.python for k in parts))
        self.parts, self.argument = parts, argument

    def for_command(self) -> str:
        """Return the message with its options spelled as the command's flags."""
        return "".join(k if isinstance(k, str) else k.command for k in self.parts)


class InvalidParameterError(InputError, TypeError):
    """An argument of the wrong kind. Like scikit-learn's, it is both kinds of error."""


def invalid_parameter(
    name: str, function: str, expected: str, got: object
) -> InvalidParameterError:
    shown = reprlib.repr(got)
    if re.search(r"://|\w\w:[/\\]", shown):  # what is left of it may hold its secrets
        shown = f"a {type(got).__name__} with a URI"
    option = Option(f"The {name!r} parameter of {function}", f"--{name.replace('_', '-')}")
    return InvalidParameterError(
        option, f" must be {expected}. Got {shown} instead.", argument=name
    )


def place(row: int, output: int | None) -> str:
    """Where a value is, for a message."""
    return f"row {row}" if output is None else f"row {row}, column {output}"


def bad_item(kind: type[Exception], what: str, row: int, output: int | None, why: str) -> Exception:
    """An error that `place_in_stream` can move to another row."""
    error = kind(f"{what} at {place(row, output)}: {why}.")
    vars(error)["_item"] = what, row, output, why
    return error


def place_in_stream(error: Exception, first_row: int) -> None:
    """Reword an error about a chunk, now that the chunk is known to begin at some row."""
    if item := vars(error).get("_item"):
        what, row, output, why = item
        error.args = bad_item(Exception, what, first_row + row, output, why).args
    else:
        error.args = (f"{error} This chunk begins at row {first_row} of the stream.",)


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """A sentence that offers the name of which it may be a slip or a short form, if any."""
    import difflib

    names, typed = {name.casefold(): name for name in known}, unknown.casefold().strip()
    near = difflib.get_close_matches(typed, names, n=1, cutoff=0.7)
    near += [name for name in names if len(typed) > 2 and name.startswith(typed)]
    return f" Did you mean {names[near[0]]!r}?" if near else ""


def printable(text: str) -> str:
    """Text with its control codes spelled out, so that a terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def warn_caller(text: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastmetrics."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(text), category, stacklevel=level)


def require(package: str, purpose: str) -> Any:
    """Import an optional package, or say in one line what needs it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {package}: pip install {package}", name=package
        ) from error


def without_credentials(text: str) -> str:
    """With no user, password or query in any URI, even one that a `Path` has mangled."""
    scheme = r"\w://|\w\w:/(?!/)|\w\w:\\+"  # a Path leaves one slash, and on Windows reverses it
    return re.sub(rf"({scheme})(?:{LOGIN}|[^/\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\4", text)


def whole_number(name: str, function: str, value: Any, least: int) -> int:
    """One that a kernel can count to."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= int(value) < 2**62):
        raise invalid_parameter(name, function, f"a whole number from {least}", value)
    return int(value)


def not_numeric(name: str, dtype: "np.dtype[Any]") -> Exception:
    if dtype.kind == "c":
        return ValueError(f"Complex data not supported: {name} has dtype {dtype}.")
    return TypeError(f"Input {name} has dtype {dtype}, which is not numeric.")
