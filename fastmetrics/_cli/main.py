"""Arguments and exit status."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from fastmetrics import __version__
from fastmetrics._api.request import NAN_POLICIES, THE_SIX
from fastmetrics._api.tables import printable
from fastmetrics._backends.threads import set_num_threads
from fastmetrics._cli.demo import demo
from fastmetrics._cli.score import FORMATS, score
from fastmetrics._metrics.names import get_metric_names

_BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastmetrics", description="Fast and exact regression metrics.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demoing = commands.add_parser(
        "demo", help="time six metrics on 20 million rows, beside NumPy", allow_abbrev=False
    )
    scoring = commands.add_parser(
        "score",
        help="score two .npy files",
        description="Score two .npy files, which may be larger than memory.",
        epilog="example: fastmetrics score truth.npy pred.npy --metrics rmse,pinball@0.9",
        allow_abbrev=False,
    )
    scoring.add_argument("truth", help=".npy file of true values")
    scoring.add_argument("pred", help=".npy file of predictions")
    scoring.add_argument(
        "--metrics",
        metavar="NAMES",
        help=f"separated by commas, from: {', '.join(get_metric_names())} "
        f"(default: {', '.join(THE_SIX)})",
    )
    scoring.add_argument(
        "--nan-policy",
        choices=NAN_POLICIES,
        default="raise",
        help="refuse a NaN, or leave its row out (default: raise)",
    )
    scoring.add_argument("--format", choices=FORMATS, default="table", help="(default: table)")
    for command in (demoing, scoring):
        command.add_argument("--threads", type=int, metavar="N", help="use at most N threads")
    return parser


def _say(kind: str, message: object) -> None:
    print(f"fastmetrics: {kind}: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            if options.threads is not None:
                set_num_threads(options.threads)
            if options.command == "demo":
                demo()
            else:
                score(
                    options.truth, options.pred, options.metrics, options.nan_policy, options.format
                )
            sys.stdout.flush()
    except (ValueError, TypeError) as error:
        _say("error", error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _say("error", f"Cannot write the result: {error.strerror}.")
        return _BAD_INPUT
    return 0
