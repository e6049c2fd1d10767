"""`Roles`: which columns of a table are the truth, the predictions, the weights and the keys."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fastmetrics._engine.batch import Batch, Position
from fastmetrics._engine.validation import Validator
from fastmetrics._errors import invalid_parameter
from fastmetrics._groups.labels import WRITTEN
from fastmetrics._inputs.arguments import combine_predictions
from fastmetrics._inputs.binned import Bins, keys_in, values_of
from fastmetrics._inputs.containers import holds_lists, lists_as_matrix, side_by_side
from fastmetrics._inputs.uncertain import Uncertain, arrays_in, check_levels
from fastmetrics._io.columns import Column, JoinedName, Name, TableBatch, Wanted, cell_place
from fastmetrics._views.chunk import Chunk, Operand

if TYPE_CHECKING:
    from fastmetrics._groups.binning import Rule
    from fastmetrics._groups.keys import Keys

Names: TypeAlias = tuple[Name, ...]  # a column for each output; or one column of lists
Prediction: TypeAlias = Names | Uncertain  # whose parts are `Names`


class KeyColumn(NamedTuple):
    """A table's key that is binned, or has another name than its column. `str` gives its name."""

    name: str
    column: Name
    rule: "Rule | None" = None

    def __str__(self) -> str:
        return self.name

    @property
    def is_numeric(self) -> bool:
        """Whether its column is read as numbers, as any joined prediction is, and not as labels."""
        is_cut_at_edges = self.rule is not None and not hasattr(self.rule, "period")
        return is_cut_at_edges or isinstance(self.column, JoinedName)


KeyNames: TypeAlias = tuple[Name | KeyColumn, ...]


def key_column(key: Name | KeyColumn) -> KeyColumn:
    """Return a key of a table as a `KeyColumn`, even if it is just a column's name."""
    return key if isinstance(key, KeyColumn) else KeyColumn(str(key), key)


class Roles(NamedTuple):
    """The names of the columns that stand for each argument. It pickles."""

    y_true: Names
    predictions: tuple[Prediction, ...]  # one for each model
    sample_weight: Names
    by: KeyNames
    cluster: KeyNames = ()
    time: Names = ()  # a history's times, if the table has them
    check: Callable[[TableBatch, Batch], None] | None = None  # called for each batch

    def wanted(self) -> Wanted:
        """Return the columns to read."""
        parts = [names for prediction in self.predictions for names in arrays_in(prediction)]
        keys = list(map(key_column, self.by + self.cluster))
        binned = (key.column for key in keys if key.is_numeric)
        numbers = dict.fromkeys(itertools.chain(self.y_true, *parts, self.sample_weight, binned))
        pairs = (pair for names in parts for pair in zip(itertools.cycle(self.y_true), names))
        labels = dict.fromkeys((*(key.column for key in keys if not key.is_numeric), *self.time))
        scored = {*self.y_true, *self.sample_weight}
        grouped = dict.fromkeys(key.column for key in keys if key.column not in scored)
        return Wanted(tuple(numbers), tuple(labels), tuple(pairs), tuple(grouped))

    def to_batch(self, validator: Validator, table: TableBatch) -> Batch:
        """Validate some rows of a table, and view their columns in these roles."""

        def describe(position: Position) -> str:
            return self._describe(table.where(position.row), position)

        truth, weight = view_columns(table, "y_true", self.y_true), None
        if self.sample_weight:
            weight = view_columns(table, "sample_weight", self.sample_weight)
        predictions = (_prediction_in(table, prediction) for prediction in self.predictions)
        chunk = combine_predictions([validator.to_chunk(truth, k, weight) for k in predictions])
        keys, clusters = (to_keys(validator, chunk, table, k) for k in (self.by, self.cluster))
        batch = Batch(chunk, keys, describe=describe, clusters=clusters)
        if self.check:
            self.check(table, batch)
        return batch

    def with_dates_settled(self, tables: Iterable[TableBatch]) -> Iterable[TableBatch]:
        """Return the same batches, held back while the dates of a binned key have two readings."""
        for key in map(key_column, self.by + self.cluster):
            if not key.is_numeric and (dates := getattr(key.rule, "dates", None)):
                tables = dates.read_ahead(tables, partial(_text_labels, key.column))
        return tables

    def _describe(self, row: str, position: Position) -> str:
        """Add the name of a value's column to the description of its row."""
        argument, _, output, model, member = position
        names = self.predictions[model] if argument == "y_pred" else getattr(self, argument)
        if not isinstance(names, Uncertain):
            return describe_cell(row, names, output)
        if member is None:
            return row
        if names._axis is None:
            return describe_cell(row, names._parts[member], output)
        return cell_place(row, names._parts[0][member if len(names._parts[0]) > 1 else 0])


def _text_labels(name: Name, table: TableBatch) -> Column | None:
    """Return a column of labels, if it is of Arrow's text, as all text that comes in batches is."""
    column = table.labels[name]
    return column if "string" in str(getattr(column, "type", "")) else None


def _prediction_in(table: TableBatch, names: Prediction) -> Operand | Uncertain:
    """View the columns of one model's prediction."""
    if not isinstance(names, Uncertain):
        return view_columns(table, "y_pred", names)
    parts = [
        view_columns(table, "y_pred", part, len(names._levels or [0])) for part in names._parts
    ]
    return names._with(parts, names._axis if len(parts[0].shape) > 1 else None)


def view_columns(table: TableBatch, argument: str, names: Names, list_length: int = 1) -> Operand:
    """View columns as rows by outputs. `list_length` is for lists that are all missing."""
    columns = [(f"column {name!r}", table.numbers[name]) for name in names]
    if len(names) == 1 and holds_lists(columns[0][1]):
        return lists_as_matrix(*columns[0], table.where, list_length)._replace(name=argument)
    return side_by_side(argument, columns)


def describe_cell(row: str, names: Names, output: int | None) -> str:
    """Describe an output's place in a row: its column, and its item if that holds lists."""
    if output is None or len(names) > 1:
        return cell_place(row, names[output or 0])
    return f"{cell_place(row, names[0])}, item {output}"


def to_keys(
    validator: Validator, chunk: Chunk, table: TableBatch, names: KeyNames
) -> "Keys | None":
    """Take some columns of a table as the keys of its rows. Return None if none is named."""
    labels, declared = {}, {}
    for key in map(key_column, names):
        column = (table.numbers if key.is_numeric else table.labels)[key.column]
        labels[key.name] = column if key.rule is None else Bins(column, key.rule)
        if key.column in table.text_labels:
            declared[key.name] = WRITTEN
    return validator.to_keys(chunk, labels or None, declared)


def key_names(function: str, parameter: str, given: object) -> KeyNames:
    """Validate an argument of keys: None, a column's name, `bins` of one, or a list of those.

    A dict of those gives each key a name of its own.
    """
    items = list(given) if isinstance(given, list | tuple) else keys_in(given)
    if not (isinstance(given, Mapping) or any(isinstance(item, Bins) for item in items)):
        return column_names(function, parameter, given, optional=True, distinct=True)
    keys: list[Name | KeyColumn] = []
    titles = given if isinstance(given, Mapping) else [None] * len(items)
    for title, item in zip(titles, items, strict=True):
        if isinstance(item, Bins) and not item.names_column:
            expected = 'bins of a column\'s name, as bins("price", 10), and not of an array'
            raise invalid_parameter(parameter, function, expected, item)
        (column,) = column_names(function, parameter, [values_of(item)])
        rule = item.rule if isinstance(item, Bins) else None
        name = str(column if title is None else title)
        keys.append(column if rule is None and title is None else KeyColumn(name, column, rule))
    if len(set(names := list(map(str, keys)))) < len(names):
        raise ValueError(
            f"A column is named twice in {parameter}: {names}. To use it in two ways, name the "
            'keys in a dict, as {"month": bins("ts", "1mo"), "day": bins("ts", "1d")}.'
        )
    return tuple(keys)


def column_names(
    function: str,
    parameter: str,
    given: object,
    several: bool = True,
    optional: bool = False,
    distinct: bool = False,
) -> Names:
    """Validate an argument that names a column, or with `several` a list of columns."""
    if given is None and optional:
        return ()
    names = [given]
    if several and isinstance(given, Iterable) and not isinstance(given, str | bytes | set):
        names = list(given)
    # pandas allows whole numbers as names, but an array of them is surely data.
    kinds = str | numbers.Integral if isinstance(given, int | list | tuple) else str
    if not (names or optional) or not all(isinstance(name, kinds) for name in names):
        expected = "a column's name or a list of names" if several else "a column's name"
        raise invalid_parameter(parameter, function, expected, given)
    if distinct and len(set(names)) < len(names):
        raise ValueError(f"A column is named twice in {parameter}: {names}.")
    return tuple(int(name) if isinstance(name, numbers.Integral) else str(name) for name in names)


def to_prediction(function: str, parameter: str, given: object, several: bool = True) -> Prediction:
    """Validate the columns of a prediction, which may be `Quantiles` or an `Ensemble` of names."""
    if isinstance(given, Uncertain):
        parts = [column_names(function, parameter, part) for part in given._parts]
        check_levels(given, ("columns", list(itertools.chain(*parts))))
        return given._with(parts, None if given._axis is None else -1)
    return column_names(function, parameter, given, several)


def to_roles(function: str, y_true: object, y_pred: object, weight: object, by: object) -> Roles:
    """Validate the column names of a call that scores one model."""
    roles = Roles(
        column_names(function, "y_true", y_true),
        (prediction := to_prediction(function, "y_pred", y_pred),),
        column_names(function, "sample_weight", weight, several=False, optional=True),
        key_names(function, "by", by),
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


def roles_of_models(
    function: str,
    y_true: object,
    models: Iterable[object],
    weight: object,
    by: KeyNames,
    cluster: KeyNames,
) -> Roles:
    """Validate the column names of a call that scores several models, each of one output."""
    return Roles(
        column_names(function, "y_true", y_true, several=False),
        tuple(to_prediction(function, "models", each, several=False) for each in models),
        column_names(function, "sample_weight", weight, several=False, optional=True),
        by,
        cluster,
    )
