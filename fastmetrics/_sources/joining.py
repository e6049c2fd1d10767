"""The tables of a call: that of the truth, and any of predictions, which are joined to it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from fastmetrics._distributed import partitions
from fastmetrics._errors import InputError, Option, require
from fastmetrics._inputs.uncertain import arrays_in, each_array
from fastmetrics._io.columns import Columns, Foreign, TableBatch, Wanted
from fastmetrics._io.mismatches import Side
from fastmetrics._io.opening import Reading, TableStream, as_batches, open_source
from fastmetrics._io.reader import TableReader
from fastmetrics._jit import guard
from fastmetrics._sources.tables import Names, Roles, column_names


class Inputs(NamedTuple):
    reading: Reading
    source: Any
    wanted: Wanted  # of all the tables together
    sides: tuple[Side, ...] = ()
    on: Names = ()
    omit: bool = False  # whether the truth may lack a prediction

    @property
    def of_truth(self) -> Wanted:
        numbers = tuple(name for name in self.wanted.numbers if not isinstance(name, Foreign))
        labels = tuple(dict.fromkeys(self.on + self.wanted.labels))
        return Wanted(numbers, labels, self.wanted.pairs)

    def of_side(self, side: Side) -> Wanted:
        return Wanted(tuple(name.own for name in side.names), self.on)

    def reader(self, hold: bool) -> TableReader:
        """In this process. `hold` is as `TableReader` has it."""
        tables = [self._opened(self.source, self.of_truth, hold)]
        tables += [self._opened(side.source, self.of_side(side), hold) for side in self.sides]
        if self.reading.dialect.decimal == "," and all(isinstance(k, TableBatch) for k in tables):
            raise ValueError("decimal is for files. In a table, convert the column to numbers.")
        table = tables[0]
        for side, other in zip(self.sides, tables[1:], strict=True):
            require("pyarrow", "A join")
            self._refuse_itself(as_batches(tables[0]), as_batches(other), side)
            how = side, self.on, self.omit
            with guard.importing():
                from fastmetrics._io.join import Join
            join = Join(as_batches(table), as_batches(other), *how)
            if not isinstance(table, TableBatch):
                table = join.batches()
            elif table.rows:
                (table,) = join.batches().read()
        return TableReader(table, self.wanted, self.reading.progress, hold)

    def _refuse_itself(self, truth: TableStream, predictions: TableStream, side: Side) -> None:
        """Refuse a column of a file that is joined to itself."""
        if not truth.files & predictions.files:
            return
        for name, predicted in self.wanted.pairs:
            own = predicted.own if isinstance(predicted, Foreign) else None
            if predicted in side.names and Columns([own]).matching(name):
                raise ValueError(
                    f"The truth and {side.title} are the same column, {name!r}, of the same file. "
                    "Give the file of predictions, or name their column."
                )

    def _opened(self, source: Any, wanted: Wanted, hold: bool) -> TableBatch | TableStream:
        if partitions.library_of(source):
            return partitions.Partitions(source, wanted).in_turn()
        return open_source(self.reading, source, wanted, hold)


def _foreign(title: str, names: Names) -> Names:
    return tuple(Foreign.of(name, title) for name in names)


def with_predictions(
    reading: Reading, source: Any, roles: Roles, predictions: Any, on: Any, omit: bool
) -> tuple[Inputs, Roles]:
    """`predictions` is None, one source for them all, or a mapping with a source for each."""
    keys = column_names(reading.function, "on", on, optional=True, distinct=True)
    if (predictions is None) == bool(keys):
        both = Option("predictions and on", "--predictions and --on")
        raise InputError(both, " go together: their source, and the columns of the key.")
    if predictions is None:
        return Inputs(reading, source, roles.wanted()), roles
    several = isinstance(predictions, Mapping)
    sources = (
        {f"the predictions {k!r}": v for k, v in predictions.items()}
        if several
        else {"the predictions": predictions}
    )
    titles = list(sources) * (1 if several else len(roles.predictions))
    names: dict[str, dict[Foreign, None]] = {title: {} for title in sources}
    renamed = []
    for title, given in zip(titles, roles.predictions, strict=True):
        renamed.append(each_array(partial(_foreign, title), given))
        names[title] |= dict.fromkeys(sum(arrays_in(renamed[-1]), ()))
    roles = roles._replace(predictions=tuple(renamed))
    sides = tuple(Side(sources[title], title, tuple(own)) for title, own in names.items())
    return Inputs(reading, source, roles.wanted(), sides, keys, omit), roles
