"""The named columns of a table or of files, as a source."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from fastmetrics._engine.batch import Batch, Place
from fastmetrics._engine.source import Source
from fastmetrics._engine.stream import SlowChunks
from fastmetrics._errors import invalid_parameter
from fastmetrics._groups.labels import WRITTEN
from fastmetrics._inputs import lists
from fastmetrics._inputs.arguments import with_each_prediction
from fastmetrics._inputs.containers import side_by_side
from fastmetrics._inputs.uncertain import Uncertain, arrays_in, check_levels
from fastmetrics._io.columns import Name, TableBatch, Wanted, cell_place
from fastmetrics._io.reader import TableReader
from fastmetrics._sources.opening import Validator, source_of
from fastmetrics._views.chunk import Chunk, Operand

Names: TypeAlias = tuple[Name, ...]  # a column for each output; or one, of lists
Prediction: TypeAlias = Names | Uncertain  # whose parts are `Names`


class Roles(NamedTuple):
    """The names of the columns for each argument."""

    y_true: Names
    predictions: tuple[Prediction, ...]  # several are models
    sample_weight: Names
    by: Names
    cluster: Names = ()
    time: Names = ()  # a history's, if the table has it
    check: Callable[[TableBatch, Batch], None] | None = None  # of each batch. It must pickle

    def wanted(self) -> Wanted:
        parts = [names for each in self.predictions for names in arrays_in(each)]
        numbers = dict.fromkeys(itertools.chain(self.y_true, *parts, self.sample_weight))
        pairs = (pair for names in parts for pair in zip(itertools.cycle(self.y_true), names))
        labels = dict.fromkeys(self.by + self.cluster + self.time)
        return Wanted(tuple(numbers), tuple(labels), tuple(pairs))

    def rows(self, validator: Validator, batch: TableBatch) -> Batch:
        def predicted(given: Prediction) -> Any:
            if not isinstance(given, Uncertain):
                return operand(batch, "y_pred", given)
            parts = [
                operand(batch, "y_pred", own, len(given._levels or [0])) for own in given._parts
            ]
            return given._with(parts, given._axis if parts[0].shape[1:] else None)

        def where(at: Place) -> str:
            return self._place(batch.where(at.row), at)

        truth = operand(batch, "y_true", self.y_true)
        weight = operand(batch, "sample_weight", self.sample_weight) if self.sample_weight else None
        chunks = [validator.chunk(truth, predicted(each), weight) for each in self.predictions]
        chunk = with_each_prediction(chunks)
        rows = Batch(chunk, keys_of(validator, chunk, batch, self.by), locate=where)
        if self.check:
            self.check(batch, rows)
        return rows

    def _place(self, row: str, at: Place) -> str:
        own = (
            self.predictions[at.prediction]
            if at.argument == "y_pred"
            else getattr(self, at.argument)
        )
        if not isinstance(own, Uncertain):
            return place_among(row, own, at.output)
        if at.member is None:
            return row
        if own._axis is None:
            return place_among(row, own._parts[at.member], at.output)
        return cell_place(row, own._parts[0][at.member if own._parts[0][1:] else 0])


def operand(batch: TableBatch, argument: str, names: Names, least: int = 1) -> Operand:
    """`least` is the length of lists that are all missing."""
    columns = [(f"column {name!r}", batch.numbers[name]) for name in names]
    if not names[1:] and lists.holds_lists(columns[0][1]):
        return lists.as_matrix(*columns[0], batch.where, least)._replace(name=argument)
    return side_by_side(argument, columns)


def place_among(row: str, names: Names, output: int | None) -> str:
    if output is None or names[1:]:
        return cell_place(row, names[output or 0])
    return f"{cell_place(row, names[0])}, item {output}"


def keys_of(validator: Validator, chunk: Chunk, batch: TableBatch, names: Names) -> Any:
    labels = {str(name): batch.labels[name] for name in names}
    return validator.keys(chunk, labels or None, dict.fromkeys(map(str, batch.written), WRITTEN))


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


def to_prediction(function: str, parameter: str, given: Any, several: bool = True) -> Prediction:
    if isinstance(given, Uncertain):
        parts = [column_names(function, parameter, part) for part in given._parts]
        check_levels(given, ("columns", list(itertools.chain(*parts))))
        return given._with(parts, None if given._axis is None else -1)
    return column_names(function, parameter, given, several)


def to_roles(function: str, y_true: Any, y_pred: Any, weight: Any, by: Any) -> Roles:
    roles = Roles(
        column_names(function, "y_true", y_true),
        (prediction := to_prediction(function, "y_pred", y_pred),),
        column_names(function, "sample_weight", weight, several=False, optional=True),
        column_names(function, "by", by, optional=True, distinct=True),
    )
    of_members = isinstance(prediction, Uncertain) and prediction._axis is not None
    for outputs in [1] if of_members else map(len, arrays_in(prediction)):
        if len(roles.y_true) != outputs:
            raise ValueError(
                f"There are {len(roles.y_true)} column(s) of true values and {outputs} of "
                "predictions. They are paired in order, so name as many of each. To score several "
                "models against one truth, use compare."
            )
    return roles


def of_batches(
    each: Callable[[int], Iterable[Batch]], in_memory: bool, rereadable: bool = True
) -> Source:
    """A table in memory is one batch."""
    return source_of(*each(1)) if in_memory else SlowChunks(each, rereadable)


def open_table(validator: Validator, reader: TableReader, roles: Roles) -> Source:
    def each(_: int) -> Iterator[Batch]:
        return (roles.rows(validator, batch) for batch in reader.read())

    return of_batches(each, reader.in_memory, reader.rereadable)
