"""Scoring the columns of a table or of files."""

import contextlib
import numbers
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fastmetrics._api.evaluate import score_checked
from fastmetrics._api.report import Report
from fastmetrics._api.request import Request
from fastmetrics._api.stream import Checked, Stream
from fastmetrics._core.errors import invalid_parameter
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._sources.containers import side_by_side
from fastmetrics._sources.labels import Keys
from fastmetrics._tables.columns import Batch, Name, Wanted, cell_place
from fastmetrics._tables.dialect import Dialect, to_dialect
from fastmetrics._tables.sources import Batches, open_source

Columns = Name | Sequence[Name]


class Roles(NamedTuple):
    """The names of the columns for each argument."""

    y_true: tuple[Name, ...]
    y_pred: tuple[Name, ...]
    sample_weight: tuple[Name, ...]
    by: tuple[Name, ...]

    def check(self, request: Request, batch: Batch) -> Checked:
        def operand(argument: str) -> Any:
            names = getattr(self, argument)
            columns = [(f"column {name!r}", batch.numbers[name]) for name in names]
            return side_by_side(argument, columns) if names else None

        def locate(argument: str, row: int, output: int | None) -> str:
            return cell_place(batch.where(row), getattr(self, argument)[output or 0])

        y_true, y_pred, weight = map(operand, self._fields[:3])
        source = request.source(y_true, y_pred, weight, locate=locate)
        labels = {str(name): batch.labels[name] for name in self.by}
        return source, Keys(request.function, labels, batch.rows) if labels else None


def _names(function: str, parameter: str, given: Any) -> tuple[Name, ...]:
    if given is None and parameter in ("sample_weight", "by"):
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | set)
    names = list(given) if several and parameter != "sample_weight" else [given]
    if all(isinstance(name, str) for name in names) and (names or parameter == "by"):
        return tuple(map(str, names))
    # pandas allows whole numbers as names, but an array of them is surely data.
    spelled_out = names and isinstance(given, int | list | tuple)
    if spelled_out and all(isinstance(name, str | numbers.Integral) for name in names):
        return tuple(names)
    expected = "a column's name" + " or a list of names" * (parameter != "sample_weight")
    raise invalid_parameter(parameter, function, expected, given)


def to_roles(function: str, *given: Any) -> Roles:
    roles = Roles(*(_names(function, *pair) for pair in zip(Roles._fields, given, strict=True)))
    if len(roles.y_true) != len(roles.y_pred):
        raise ValueError(
            f"There are {len(roles.y_true)} column(s) of true values and {len(roles.y_pred)} of "
            "predictions. They are paired in order, so name as many of each."
        )
    if len(set(roles.by)) < len(roles.by):
        raise ValueError(f"A column to group by is named twice: {list(roles.by)}.")
    return roles


def _with_bar(batches: Iterable[Batch], read: int) -> Generator[Batch, None, None]:
    from tqdm import tqdm

    title = f"read {read}" if read > 1 else None
    # On a terminal the bar makes way for the result.
    with tqdm(desc=title, unit=" rows", unit_scale=True, leave=not sys.stderr.isatty()) as bar:
        for batch in batches:
            yield batch
            bar.total = round((bar.n + batch.rows) / batch.done) if batch.done else None
            bar.update(batch.rows)


def score_table(
    request: Request, source: Any, roles: Roles, dialect: Dialect, progress: bool
) -> Report:
    wanted = Wanted(tuple(dict.fromkeys(sum(roles[:3], ()))), roles.by)
    table = open_source(request.function, source, wanted, dialect)
    if isinstance(table, Batch) and table.rows:
        (report,) = (
            score_checked(request, *roles.check(request, batch), table=True)
            for batch in (_with_bar([table], 1) if progress else [table])
        )
        return report
    batches = table if isinstance(table, Batches) else Batches("The table", list, True)

    # Files and bars are closed at once when an error passes through.
    with contextlib.ExitStack() as stack:

        def read(number: int) -> Iterator[Checked]:
            each: Any = batches.read()
            stack.callback(getattr(each, "close", list))
            if progress:
                each = stack.enter_context(contextlib.closing(_with_bar(each, number)))
            rows = 0
            for batch in each:
                rows += batch.rows
                yield roles.check(request, batch)
            if not rows:
                raise ValueError(f"{batches.name} has no rows to score.")

        return Stream(request, batches.rereadable, table=True).score(read)


def evaluate_table(
    source: Any,
    y_true: Columns,
    y_pred: Columns,
    metrics: str | Iterable[str] | None = None,
    *,
    sample_weight: Name | None = None,
    by: Columns | None = None,
    multioutput: MultiOutput = "uniform_average",
    nan_policy: str = "raise",
    quantile_rtol: float = 0.0,
    progress: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Report:
    """Score columns of a table, or of files that may be larger than memory.

    Parameters
    ----------
    source : path, list of paths, or table
        A file, glob or folder (with hive partitions) of Parquet, Arrow IPC or delimited
        text, which may be compressed with gzip or zstd; or a list of those. Or a pandas,
        Polars (also lazy) or Arrow table, or anything with ``__arrow_c_stream__``.
    y_true, y_pred : str or list of str
        The names of columns. Lists give several outputs. Where no name is exactly the
        same, letter case and stray spaces are ignored.
    metrics, multioutput, nan_policy
        As in `evaluate`.
    sample_weight : str, optional
        The column of weights.
    by : str or list of str, optional
        The columns of labels. Those of a text file stay as they were typed.
    quantile_rtol : float, default 0
        As in `Accumulator`. Above 0, files are read once.
    progress : bool, default False
        Show a bar on standard error for each read.
    delimiter, decimal, encoding : str, optional
        For delimited text, these overrule what is detected.

    Returns
    -------
    Report

    Examples
    --------
    >>> import pandas
    >>> table = pandas.DataFrame({"sold": [3, 8, 5], "guess": [4, 1, 5], "shop": ["a", "a", "b"]})
    >>> evaluate_table(table, "sold", "guess", "mae", by="shop")
    shop       n  n_omitted      mae
    a          2          0        4
    b          1          0        0
    (overall)  3          0  2.66667
    """
    request = Request("evaluate_table", metrics, multioutput, nan_policy, quantile_rtol)
    roles = to_roles(request.function, y_true, y_pred, sample_weight, by)
    dialect = to_dialect(request.function, delimiter, decimal, encoding)
    return score_table(request, source, roles, dialect, progress)
