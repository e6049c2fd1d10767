"""The named columns of a table, of files or of a cluster's frame, as a source."""

import bisect
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fastmetrics._errors import invalid_parameter, require
from fastmetrics._inputs.arguments import with_each_prediction
from fastmetrics._inputs.containers import side_by_side
from fastmetrics._inputs.labels import WRITTEN
from fastmetrics._sources import Source, dask, spark
from fastmetrics._sources.cluster import Reader, Scheduler
from fastmetrics._sources.opening import Checks, source_of
from fastmetrics._sources.rows import Place, Rows
from fastmetrics._sources.stream import SlowChunks
from fastmetrics._tables.columns import Batch, Name, Wanted, cell_place, check_pairs, locate
from fastmetrics._tables.opening import UNNAMED, of_pandas
from fastmetrics._tables.reader import TableReader


class Roles(NamedTuple):
    """The names of the columns for each argument."""

    y_true: tuple[Name, ...]
    y_pred: tuple[Name, ...]
    sample_weight: tuple[Name, ...]
    by: tuple[Name, ...]

    def wanted(self) -> Wanted:
        pairs = zip(itertools.cycle(self.y_true), self.y_pred)  # several models share one truth
        return Wanted(tuple(dict.fromkeys(sum(self[:3], ()))), self.by, tuple(pairs))

    def rows(self, checks: Checks, batch: Batch, models: bool = False) -> Rows:
        """The columns of `y_pred` are outputs; or as `models`, predictions of one output."""

        def operand(argument: str, names: tuple[Name, ...]) -> Any:
            columns = [(f"column {name!r}", batch.numbers[name]) for name in names]
            return side_by_side(argument, columns) if names else None

        def where(at: Place) -> str:
            column = at.prediction if models and at.argument == "y_pred" else at.output or 0
            return cell_place(batch.where(at.row), getattr(self, at.argument)[column])

        truth, *predictions, weight = [
            operand("y_true", self.y_true),
            *(
                operand("y_pred", names)
                for names in (zip(self.y_pred) if models else [self.y_pred])
            ),
            operand("sample_weight", self.sample_weight),
        ]
        chunk = with_each_prediction([checks.chunk(truth, each, weight) for each in predictions])
        labels = {str(name): batch.labels[name] for name in self.by}
        declared = dict.fromkeys(map(str, batch.written), WRITTEN)
        return Rows(chunk, checks.keys(chunk, labels or None, declared), locate=where)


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


def of_batches(
    each: Callable[[int], Iterable[Rows]], in_memory: bool, rereadable: bool = True
) -> Source:
    """A table in memory is one batch."""
    return source_of(*each(1)) if in_memory else SlowChunks(each, rereadable)


def open_table(checks: Checks, reader: TableReader, roles: Roles) -> Source:
    def each(_: int) -> Iterator[Rows]:
        return (roles.rows(checks, batch) for batch in reader.read())

    return of_batches(each, reader.in_memory, reader.rereadable)


def open_partitions(
    checks: Checks, frame: Any, roles: Roles
) -> tuple[Scheduler, Reader, str | None]:
    """What a `Cluster` needs for a frame of Dask's or Spark's, and any warning for its scores."""
    names = list(frame.columns)
    index = frame.index.name if dask.is_frame(frame) else None
    found = locate(roles.wanted().names, names, UNNAMED, [index] if index else [])
    chosen, warning = sorted(set(found.values())), check_pairs(roles.wanted(), found)
    if dask.is_frame(frame):
        scheduler = dask.of_frame(frame, [names[i] for i in chosen])
        return scheduler, partial(_read_pandas, checks, roles), warning
    require("pyarrow", "Scoring a Spark DataFrame")
    positions = {name: bisect.bisect_left(chosen, i) for name, i in found.items()}
    return spark.of_frame(frame, chosen), partial(_read_arrow, checks, roles, positions), warning


def _read_pandas(checks: Checks, roles: Roles, number: int, frame: Any) -> Iterator[Rows]:
    if len(frame):
        batch = of_pandas(frame, roles.wanted())
        yield roles.rows(checks, batch._replace(where=lambda row: f"partition {number}, row {row}"))


def _read_arrow(
    checks: Checks, roles: Roles, positions: dict[Name, int], number: int, batches: Any
) -> Iterator[Rows]:
    from fastmetrics._tables.arrow import read_batches

    for batch in read_batches(batches, positions, roles.wanted(), None, f"partition {number}"):
        yield roles.rows(checks, batch)
