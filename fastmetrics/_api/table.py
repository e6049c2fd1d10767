"""Scoring the columns of a table or of files."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from fastmetrics._api.cluster import Cluster
from fastmetrics._api.evaluate import score_checked
from fastmetrics._api.report import Report
from fastmetrics._api.request import Request
from fastmetrics._api.stream import Checked, Stream
from fastmetrics._core.errors import invalid_parameter, require, warn_caller
from fastmetrics._engines import dask, spark
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._sources.alignment import check_order, row_labels
from fastmetrics._sources.containers import side_by_side
from fastmetrics._sources.labels import WRITTEN
from fastmetrics._tables.columns import Batch, Name, Wanted, cell_place, check_pairs, locate
from fastmetrics._tables.dialect import to_dialect
from fastmetrics._tables.reader import TableReader
from fastmetrics._tables.sources import UNNAMED, of_pandas

Columns = Name | Sequence[Name]


class Roles(NamedTuple):
    """The names of the columns for each argument."""

    y_true: tuple[Name, ...]
    y_pred: tuple[Name, ...]
    sample_weight: tuple[Name, ...]
    by: tuple[Name, ...]

    def wanted(self) -> Wanted:
        pairs = zip(itertools.cycle(self.y_true), self.y_pred)  # several models share one truth
        return Wanted(tuple(dict.fromkeys(sum(self[:3], ()))), self.by, tuple(pairs))

    def check(self, request: Request, batch: Batch) -> Checked:
        def operand(argument: str) -> Any:
            names = getattr(self, argument)
            columns = [(f"column {name!r}", batch.numbers[name]) for name in names]
            return side_by_side(argument, columns) if names else None

        def place(argument: str, row: int, output: int | None) -> str:
            return cell_place(batch.where(row), getattr(self, argument)[output or 0])

        y_true, y_pred, weight = map(operand, self._fields[:3])
        source = request.source(y_true, y_pred, weight, locate=place)
        labels = {str(name): batch.labels[name] for name in self.by}
        declared = dict.fromkeys(map(str, batch.written), WRITTEN)
        return source, request.keys(source, labels or None, declared)


def column_names(
    function: str,
    parameter: str,
    given: Any,
    several: bool = True,
    optional: bool = False,
    distinct: bool = False,
) -> tuple[Name, ...]:
    if given is None and optional:
        return ()
    listed = isinstance(given, Iterable) and not isinstance(given, str | bytes | set)
    names = list(given) if listed and several else [given]
    # pandas allows whole numbers as names, but an array of them is surely data.
    kinds = str | numbers.Integral if isinstance(given, int | list | tuple) else str
    if not (names or optional) or not all(isinstance(name, kinds) for name in names):
        expected = "a column's name" + " or a list of names" * several
        raise invalid_parameter(parameter, function, expected, given)
    if distinct and len(set(names)) < len(names):
        raise ValueError(f"A column is named twice in {parameter}: {names}.")
    return tuple(str(name) if isinstance(name, str) else int(name) for name in names)


def to_roles(function: str, y_true: Any, y_pred: Any, weight: Any, by: Any) -> Roles:
    roles = Roles(
        column_names(function, "y_true", y_true),
        column_names(function, "y_pred", y_pred),
        column_names(function, "sample_weight", weight, several=False, optional=True),
        column_names(function, "by", by, optional=True, distinct=True),
    )
    if len(roles.y_true) != len(roles.y_pred):
        raise ValueError(
            f"There are {len(roles.y_true)} column(s) of true values and {len(roles.y_pred)} of "
            "predictions. They are paired in order, so name as many of each. To score several "
            "models against one truth, use compare."
        )
    return roles


def score_table(request: Request, reader: TableReader, roles: Roles) -> Report:
    def read(_: int) -> Iterator[Checked]:
        return (roles.check(request, batch) for batch in reader.read())

    if reader.in_memory:
        (report,) = (score_checked(request, *checked, table=True) for checked in read(1))
        return report
    return Stream(request, reader.rereadable, table=True).score(read)


def _read_pandas(roles: Roles, request: Request, number: int, frame: Any) -> Iterator[Checked]:
    if len(frame):
        batch = of_pandas(frame, roles.wanted())
        yield roles.check(
            request, batch._replace(where=lambda row: f"partition {number}, row {row}")
        )


def _read_arrow(
    roles: Roles, positions: dict[Name, int], request: Request, number: int, batches: Any
) -> Iterator[Checked]:
    from fastmetrics._tables.arrow import read_batches

    for batch in read_batches(batches, positions, roles.wanted(), None, f"partition {number}"):
        yield roles.check(request, batch)


def _score_partitions(request: Request, source: Any, roles: Roles, progress: bool) -> Report:
    names = list(source.columns)
    index = source.index.name if dask.is_frame(source) else None
    found = locate(roles.wanted().names, names, UNNAMED, [index] if index else [])
    chosen = sorted(set(found.values()))
    if dask.is_frame(source):
        engine, read = (
            dask.of_frame(source, [names[i] for i in chosen]),
            partial(_read_pandas, roles),
        )
    else:
        require("pyarrow", "Scoring a Spark DataFrame")
        positions = {name: chosen.index(i) for name, i in found.items()}
        engine, read = spark.of_frame(source, chosen), partial(_read_arrow, roles, positions)
    report = Cluster(engine, read, True, progress).report(request)
    if warning := check_pairs(roles.wanted(), found):
        warn_caller(warning)
    return report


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
        Or a Dask or Spark DataFrame, whose partitions are scored where they lie.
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
    check_order({"y_true": ("columns", list(roles.y_true)), "multioutput": row_labels(multioutput)})
    dialect = to_dialect(request.function, delimiter, decimal, encoding)
    if dask.is_frame(source) or spark.is_frame(source):
        return _score_partitions(request, source, roles, progress)
    with TableReader(request.function, source, roles.wanted(), dialect, progress, False) as reader:
        return score_table(request, reader, roles)
