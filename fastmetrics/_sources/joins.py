"""The arguments of a join: its keys, and which of its tables has each column to group by."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from fastmetrics._errors import InputError, Option, invalid_parameter
from fastmetrics._io.columns import AbsentColumnError, Columns, Name, TableBatch, absent_column
from fastmetrics._io.mismatches import JoinKey
from fastmetrics._io.opening import Inputs, TableStream
from fastmetrics._sources.roles import column_names

Opened = TableBatch | TableStream


def to_join_keys(function: str, on: object) -> tuple[JoinKey, ...]:
    """Validate `on`: names, dicts from the truth's names to the predictions', or both."""
    items = on if isinstance(on, list | tuple) else [on]
    if not any(isinstance(item, Mapping) for item in items):
        names = column_names(function, "on", on, optional=True, distinct=True)
        return tuple(JoinKey(name, name) for name in names)
    pairs = [
        pair
        for item in items
        for pair in (item.items() if isinstance(item, Mapping) else [(item, item)])
    ]
    if not all(isinstance(name, Name) for pair in pairs for name in pair):
        expected = "names of columns, or a dict from the truth's names to the predictions'"
        raise invalid_parameter("on", function, expected, on)
    sides = (column_names(function, "on", side, distinct=True) for side in zip(*pairs, strict=True))
    return tuple(itertools.starmap(JoinKey, zip(*sides, strict=True)))


def with_leads(inputs: Inputs, available: Sequence[object]) -> Inputs:
    """Return inputs that know which columns to group by are not among the truth's."""
    columns = Columns(available)
    leads = tuple(name for name in inputs.possible_leads if not columns.matching(name))
    return inputs._replace(leads=leads, truth_columns=tuple(available))


def with_truth_opened(inputs: Inputs, truth: Opened) -> Inputs:
    """Return inputs whose source is the opened truth, and whose leads are known.

    The first batch of a stream shows its columns. That batch is kept for the first read.
    """
    if inputs.leads is not None or not inputs.possible_leads:
        return inputs._replace(source=truth)
    if isinstance(truth, TableBatch):
        return with_leads(inputs, truth.positions.available)._replace(source=truth)
    batches = iter(truth.read())
    if (first := next(batches, None)) is None:
        return inputs._replace(source=truth._replace(read=tuple), leads=())
    inputs, begun = with_leads(inputs, first.positions.available), [_resumed([first], batches)]

    def read() -> Iterator[TableBatch]:
        for batch in begun.pop() if begun else truth.read():
            _check_same_columns(inputs, batch)
            yield batch

    return inputs._replace(source=truth._replace(read=read))


def _resumed(taken: list[TableBatch], rest: Iterator[TableBatch]) -> Iterator[TableBatch]:
    """Yield the one batch that was taken, without keeping it, and then the rest."""
    yield taken.pop()
    yield from rest


def _check_same_columns(inputs: Inputs, batch: TableBatch) -> None:
    """Raise ValueError if a file of the truth differs from the first in a column to group by."""
    for name in inputs.possible_leads:
        is_present = name in batch.labels or name in batch.numbers
        if is_present == (name in (inputs.leads or ())):
            there = "one" if is_present else "none"
            raise ValueError(
                f"Only some files of the truth have a column {name!r}: unlike the first, there is "
                f"{there} at {batch.where(0)}. Give it to all of them, or to none."
            )


def with_advice(inputs: Inputs, is_truth: bool, open_table: Callable[[], Opened]) -> Opened:
    """Open a table of a join so that an error for an absent column says what the join needs."""
    try:
        table = open_table()
    except AbsentColumnError as error:
        raise advised(inputs, is_truth, error) from None

    def read(batches: Callable[[], Iterable[TableBatch]]) -> Iterator[TableBatch]:
        try:
            yield from batches()
        except AbsentColumnError as error:
            raise advised(inputs, is_truth, error) from None

    return (
        table if isinstance(table, TableBatch) else table._replace(read=partial(read, table.read))
    )


def advised(inputs: Inputs, is_truth: bool, error: AbsentColumnError) -> ValueError:
    """Add to the error for a column that one table of a join lacks."""
    name = error.name
    if not is_truth and name in (inputs.leads or ()):
        of_truth = absent_column(name, inputs.truth_columns, "The truth")
        needs = "A column to group by must be in the truth, or else in every table of predictions."
        return InputError(f"{of_truth} {error} {needs}")
    if any(name == key[not is_truth] for key in inputs.on):
        example = Option('on={"date": "target_date"}', "--on date=target_date")
        both = "If a key has two names, give the truth's and then the predictions', as in "
        return InputError(f"{error} {both}", example, ".")
    return error
