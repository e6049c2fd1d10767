"""Declares the command's arguments and help. Nothing here loads NumPy, so help comes at once."""

import argparse
import contextlib
from functools import partial
from typing import NoReturn

from fastmetrics import __version__
from fastmetrics._api import NAN_POLICIES, THE_SIX
from fastmetrics._errors import printable, without_credentials

FORMATS = ("table", "json", "csv", "html")

_SCORE_EXAMPLES = """\
  fastmetrics score sales.csv --true sold --pred forecast --by store --nan-policy omit
  fastmetrics score "runs/*.parquet" --true y --pred p --metrics rmse,pinball@0.9 --format json
  cat test.csv.gz | fastmetrics score - --true y --pred p --require "rmse<=12.5"
  fastmetrics score truth.npy pred.npy --plot errors.png
  fastmetrics score truth.npy pred.npy --axis 0 --metrics rmse,bias --format csv
  fastmetrics score test.csv --true y --pred p --by series --metrics mase --history train.csv
  fastmetrics score test.parquet --true y --quantile 0.1=p10 --quantile 0.9=p90
  fastmetrics score truth.csv --predictions entry.csv --on id --true y --pred y
"""
_COMPARE_EXAMPLES = """\
  fastmetrics compare sales.csv --true sold --pred old --pred new --cluster store
  fastmetrics compare sales.csv --true sold --pred old --pred new --by store --fail-if worse
"""

_METRICS = """\
metrics include:
  rmse  mse  mae  medae  max_error  quantile_ae@0.99  bias  mape  smape  wape  msle  rmsle
  r2  explained_variance  pearson  d2_absolute_error  pinball@0.9  d2_pinball@0.9
  poisson  gamma  tweedie@1.5  d2_tweedie@1.5
  nrmse  huber@1.5  log_cosh  within@0.5  concordance  kge  mean_true  mean_pred
  with --history:   mase  rmsse"""
_OF_UNCERTAIN = """\
  with --quantile:  wql  coverage@0.8  width@0.8  winkler@0.8  msis@0.95
  with --member:    crps  crps_fair  spread"""


def _epilog(examples: str, gate: str) -> str:
    """Return the end of a help page: examples, and the exit statuses with the flag that gives 1."""
    return f"examples:\n{examples}\nexit status: 0 done, 1 failed {gate}, 2 bad input or usage"


class _Parser(argparse.ArgumentParser):
    """An argument parser whose usage errors hide credentials and spell out control codes."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(without_credentials(message)))


def _parse_axes(text: str) -> list[int]:
    """Parse the value of `--axis`: whole numbers separated by commas."""
    try:
        return [int(axis) for axis in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not whole numbers, as in 0,2") from None


def _parse_step(text: str) -> float | str:
    """Parse the value of `--step` as an int or a float, or else leave it as text."""
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def _parse_quantile(text: str) -> tuple[float, str]:
    """Parse a value of `--quantile`, such as 0.9=p90, into its level and its column."""
    level, _, column = text.partition("=")
    with contextlib.suppress(ValueError):
        if column and 0 <= float(level) <= 1:
            return float(level), column
    raise argparse.ArgumentTypeError(f"{text!r} is not a level and a column, as in 0.9=p90")


def _add_history_options(command: argparse.ArgumentParser) -> None:
    """Add the options for scaled errors to a subcommand."""
    add = command.add_argument_group("scaled errors").add_argument
    past = "each series' past, with the columns of --true and --by (repeatable)"
    add("--history", action="append", metavar="FILE", help=past)
    add("--time", metavar="COL", help="the order of its rows (default: as they come)")
    add("--season", type=int, metavar="N", help="steps in a season (default: 1)")
    step = "between times, as 1d, 1mo or 5, if some are absent; or rows (default: they are even)"
    add("--step", type=_parse_step, metavar="STEP", help=step)
    add(
        "--trim-zeros",
        action="store_true",
        help="start each series at its first value that is not 0",
    )


def _add_options(command: argparse.ArgumentParser, comparing: bool) -> None:
    """Add the arguments of `score`, or with `comparing` those of `compare`, to a subcommand."""
    files = "Parquet, Arrow IPC, JSON Lines, CSV or TSV (also .gz, .zst); a glob, folder or URI of "
    files += "them; or - for standard input"
    npy = "" if comparing else ". Or two .npy files: true values, then predictions"
    command.add_argument("files", nargs="+", metavar="FILE", help=files + npy)

    add = command.add_argument_group("columns").add_argument
    add("--true", action="append", required=comparing, metavar="COL", help="the true values")
    predictions = (
        "a model's predictions (repeatable; the first is the baseline)"
        if comparing
        else "the predictions"
    )
    add("--pred", action="append", required=comparing, metavar="COL", help=predictions)
    if not comparing:
        add(
            "--quantile",
            action="append",
            type=_parse_quantile,
            metavar="LEVEL=COL",
            help="a predicted quantile, in place of --pred (repeatable)",
        )
        member = "a member of an ensemble (repeatable), or a column of lists of them"
        add("--member", action="append", metavar="COL", help=member)
    add("--weight", metavar="COL", help="the weight of each row")
    if comparing:
        add(
            "--cluster",
            action="append",
            metavar="COL",
            help="labels of rows that depend on each other (repeatable)",
        )
        add(
            "--block",
            type=int,
            metavar="N",
            help="resample runs of N rows; 1 for independent rows (default: chosen from the data)",
        )
    add("--by", action="append", metavar="COL", help="score each group too (repeatable)")

    add = command.add_argument_group("predictions in other files").add_argument
    named = "; NAME=FILE is a model of its own" if comparing else ""
    add(
        "--predictions",
        action="append",
        metavar="FILE",
        help=f"where --pred is{named} (repeatable)",
    )
    add("--on", action="append", metavar="COL", help="the key that matches rows (repeatable)")

    add = command.add_argument_group("scores").add_argument
    add(
        "--metrics",
        action="append",
        metavar="NAMES",
        help=f"separated by commas (default: {', '.join(THE_SIX)})",
    )
    add(
        "--nan-policy",
        choices=NAN_POLICIES,
        default="raise",
        help="refuse a missing value (the default), or leave its row out",
    )
    if comparing:
        gate = "exit 1 if any pooled verdict is worse or missing, or unless every one is better"
        add("--fail-if", choices=("worse", "not-better"), help=gate)
    else:
        add(
            "--axis",
            type=_parse_axes,
            metavar="N,N",
            help="reduce these axes of .npy files, and score each cell of the others",
        )
        add(
            "--quantile-rtol",
            type=float,
            default=0.0,
            metavar="X",
            help="allow quantiles this relative error, from 1e-4 to 0.5 (default: exact)",
        )
        add(
            "--require",
            action="append",
            default=[],
            metavar="TEST",
            help='exit 1 unless the pooled score passes, as in "r2>=0.8" (repeatable)',
        )

    _add_history_options(command)

    add = command.add_argument_group("output").add_argument
    add("--format", choices=FORMATS, help="(default: the extension of --output, or else table)")
    add("--output", metavar="PATH", help="write to this file, whole or not at all")
    drawn = "the intervals" if comparing else "the errors"
    add("--plot", metavar="PATH", help=f"draw {drawn} in a .png, .svg or .pdf file")

    add = command.add_argument_group("delimited text (default: detected)").add_argument
    add("--delimiter", metavar="C", help=r"the character between cells; \t is a tab")
    add("--decimal", metavar="C", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1250")
    add("--time-format", metavar="FORMAT", help="how dates are written, as in %%d/%%m/%%Y")


def parser() -> argparse.ArgumentParser:
    """Build the parser for the whole command, with its three subcommands."""
    root = _Parser(
        prog="fastmetrics",
        description="Fast and exact regression metrics.",
        epilog=_epilog(_SCORE_EXAMPLES + _COMPARE_EXAMPLES, "--require or --fail-if"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    demo = commands.add_parser(
        "demo", help="time six metrics on 20 million rows, beside NumPy", allow_abbrev=False
    )
    scoring = partial(
        commands.add_parser,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    score = scoring(
        "score",
        help="score the predictions in files",
        usage="%(prog)s FILE... --true COL --pred COL [options]\n"
        "       %(prog)s truth.npy pred.npy [options]",
        description="Score the predictions in files, which may be larger than memory.",
        epilog=f"{_METRICS}\n{_OF_UNCERTAIN}\n\n{_epilog(_SCORE_EXAMPLES, '--require')}",
    )
    compare = scoring(
        "compare",
        help="tell whether one model is really better than another",
        usage="%(prog)s FILE... --true COL --pred COL [--pred COL]... [options]",
        description="Score models, with 95% intervals for the scores and for their differences.",
        epilog=f"{_METRICS}\n\n{_epilog(_COMPARE_EXAMPLES, '--fail-if')}",
    )
    _add_options(score, comparing=False)
    _add_options(compare, comparing=True)
    for command in (demo, score, compare):
        command.add_argument("--threads", type=int, metavar="N", help="use at most N threads")
    return root
