"""Runs the command, and turns its warnings and errors into messages and an exit status."""

import argparse
import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO

from fastmetrics._cli.options import parser
from fastmetrics._errors import InputError, printable
from fastmetrics._jit import guard
from fastmetrics._threads import set_num_threads

_DONE, _UNMET, _BAD_INPUT = range(3)
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _say(kind: str, message: object) -> None:
    """Print a one-line message of some kind, such as a warning, on standard error."""
    # On a terminal a progress bar may be on this line.
    wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
    try:
        print(f"{wipe}fastmetrics: {kind}: {printable(str(message))}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Point a stream that has failed at the null device.

    Python flushes a stream again as it exits, and a failure then changes the exit status.
    """
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(options: argparse.Namespace) -> int:
    """Run the subcommand that the options name, and return the exit status."""
    warned: list[str] = []  # for a page, which repeats them

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        warned.append(str(message))
        _say("warning", message)

    warnings.showwarning = show_warning
    if options.threads is not None:
        set_num_threads(options.threads)
    if options.command == "demo":
        with guard.importing():
            from fastmetrics._cli.demo import demo
        demo()
        return _DONE
    with guard.importing():
        from fastmetrics._cli.results import deliver

        subcommand = importlib.import_module(f"fastmetrics._cli.{options.command}")
    outcome = subcommand.run(options)
    deliver(options, outcome, warned)
    for failure in outcome.failures:
        _say("not met", failure)
    return _UNMET if outcome.failures else _DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on these arguments, or else the process's, and return its exit status."""
    sys.stderr = sys.stderr or io.StringIO()
    if not sys.stdout:
        _say("error", "Standard output is closed.")
        return _BAD_INPUT
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            options = parser().parse_args(argv)
            with warnings.catch_warnings():
                return _run(options)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (ValueError, TypeError, ImportError) as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # while an extension was loading
            return _INTERRUPTED
        _say("error", error.for_command() if isinstance(error, InputError) else error)
    except MemoryError:
        _say("error", "Out of memory. With --quantile-rtol, quantiles need little of it.")
    except OSError as error:
        if error.filename is not None:
            _say("error", f"Cannot read {error.filename}: {error.strerror}.")
            return _BAD_INPUT
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _say("error", f"Cannot write the result: {error.strerror}.")
    return _BAD_INPUT
