"""The columns of a result's table, and making a pandas or Arrow table of them."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmetrics._cpu.tiles import copied, for_each_tile, take
from fastmetrics._errors import require
from fastmetrics._jit import guard
from fastmetrics._statistics.arithmetic import Integers

if TYPE_CHECKING:  # a call without groups does not wait for these to load
    from fastmetrics._groups.labels import LabelType
    from fastmetrics._groups.levels import Level

# Turns one key's distinct labels into a column of some kind of table.
Convert = Callable[["LabelType", "Level"], Any]

_SHARED_ROWS = 2**14  # in the stretch of a `Cycled` column that its other stretches copy or share


class Repeated(NamedTuple):
    """A table's column that repeats some values, which are then converted only once each."""

    values: Any
    positions: Integers  # of each row's value

    def tolist(self) -> list[Any]:
        return [self.values[position] for position in self.positions.tolist()]

    def parts(self, values_at: Callable[[Integers], Any]) -> list[Any]:
        """Return the column in consecutive parts, each taken by `values_at(positions)`."""
        return for_each_tile(lambda cut: values_at(self.positions[cut]), len(self.positions))


class Cycled(NamedTuple):
    """A table's column that has the same few values in turn, so many times over."""

    values: list[Any]
    times: int

    def tolist(self) -> list[Any]:
        return self.values * self.times

    def parts(self, values_at: Callable[[Integers], Any]) -> list[Any]:
        """Return the column in consecutive parts, each taken by `values_at(positions)`."""
        period = len(self.values)
        cycles = min(_SHARED_ROWS // period + 1, self.times)
        positions, (whole, rest) = np.tile(np.arange(period), cycles), divmod(self.times, cycles)
        return [values_at(positions)] * whole + [values_at(positions[: rest * period])] * bool(rest)


def _labels(level: "Level") -> list[Any]:
    """Return a level's labels as Python's objects."""
    with guard.importing():
        from fastmetrics._groups.texts import unpack
    labels: list[Any] = unpack(level).tolist()
    return labels


def _packed_as_arrow(level: "Level") -> Any:
    with guard.importing():
        from fastmetrics._groups import texts
    return texts.to_arrow(level)


def as_json(kind: "LabelType", level: "Level") -> Any:
    """Convert a key's labels to plain values, for JSON and CSV."""
    return kind.each("as_json", _labels(level))


def _category_order(kind: "LabelType", level: "Level") -> Integers | None:
    """Return the positions of the labels but None in order, if they are bins or so declared."""
    with guard.importing():
        from fastmetrics._api.key_order import are_ordered_categories
        from fastmetrics._groups.levels import level_order
    if not are_ordered_categories(kind, level):
        return None
    order = level_order(level, kind, numerals=False)
    present = order[:-1] if _labels(level[order[-1:]]) == [None] else order
    return present if len(present) else None


def _category_codes(order: Integers, labels: int) -> Integers:
    """Return the position in `order` of each of so many labels, or -1 for the missing one."""
    codes = np.full(labels, -1, np.int64)
    codes[order] = np.arange(len(order))
    return codes


def as_pandas_column(kind: "LabelType", level: "Level") -> Any:
    """Convert a key's labels to what pandas makes a column of, keeping any order of their own."""
    if (order := _category_order(kind, level)) is None:
        return _pandas_values(kind, level)
    codes, categories = _category_codes(order, len(level)), _pandas_values(kind, level[order])
    return require("pandas", "to_pandas").Categorical.from_codes(codes, categories, ordered=True)


def as_arrow_column(kind: "LabelType", level: "Level") -> Any:
    """Convert a key's labels to what Arrow makes a column of, keeping any order of their own."""
    if (order := _category_order(kind, level)) is None:
        return _arrow_values(kind, level)
    pyarrow, codes = require("pyarrow", "to_arrow"), _category_codes(order, len(level))
    indices = pyarrow.array(codes, pyarrow.int32(), mask=codes < 0)
    categories = pyarrow.array(_arrow_values(kind, level[order]))
    return pyarrow.DictionaryArray.from_arrays(indices, categories, ordered=True)


def _pandas_values(kind: "LabelType", level: "Level") -> Any:
    """Convert labels to what pandas makes a plain column of, with no loss."""
    if level.dtype == np.int64 and not kind.rules.widens:
        return copied(level)
    if level.dtype.kind == "S" and importlib.util.find_spec("pyarrow"):
        return _packed_as_arrow(level).to_pandas()
    return kind.rules.as_column(_labels(level), kind.zones)


def _arrow_values(kind: "LabelType", level: "Level") -> Any:
    """Convert labels to what Arrow makes a plain column of, with no loss."""
    if level.dtype == np.int64 and not kind.rules.widens:
        return copied(level)
    if level.dtype.kind == "S":
        return _packed_as_arrow(level).cast("string")
    return kind.rules.as_arrow_column(_labels(level), kind.zones)


def to_pandas(columns: Mapping[str, Any], purpose: str) -> Any:
    """Make a DataFrame of a table's columns. `purpose` is for the error if pandas is absent.

    The frame copies any array that is read-only, and takes the others as its own.
    """
    pandas = require("pandas", purpose)

    def expand(column: Any) -> Any:
        if isinstance(column, Repeated) and getattr(column.values, "dtype", None) == np.int64:
            return take(*column)
        if isinstance(column, Repeated | Cycled):
            values = pandas.Series(column.values)
            whole = values.array._concat_same_type(column.parts(values.array.take))
            return pandas.Series(whole, dtype=values.dtype, copy=False)
        is_shared = isinstance(column, np.ndarray) and not column.flags.writeable
        return copied(column) if is_shared else column

    return pandas.DataFrame({name: expand(each) for name, each in columns.items()}, copy=False)


def to_arrow(columns: Mapping[str, Any], purpose: str) -> Any:
    """Make a pyarrow Table of a table's columns. `purpose` is as in `to_pandas`."""
    pyarrow = require("pyarrow", purpose)

    def expand(column: Any) -> Any:
        if not isinstance(column, Repeated | Cycled):
            return column
        values = column.values
        array = values if isinstance(values, pyarrow.Array) else pyarrow.array(values)
        return pyarrow.chunked_array(column.parts(array.take))

    return pyarrow.table({name: expand(each) for name, each in columns.items()})
