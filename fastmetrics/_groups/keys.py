"""The ``by`` argument: columns of any library, turned into small integers and plain labels."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.codes import Codes, IntegerRange
from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._errors import invalid_parameter
from fastmetrics._groups.factorising import factorise, object_array, of_integers, own_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.label_lists import WholeNumbers
from fastmetrics._groups.labels import (
    NUMBERS,
    Label,
    LabelType,
    by_group,
    in_order_of,
    made_plain,
    together,
)
from fastmetrics._inputs import arrow_columns
from fastmetrics._recognition import is_array_like, is_instance, is_on_gpu

# The chunks of a stream have the same categories, which may far outnumber their rows.
_RECENT_ORDERS: deque[tuple[Any, LabelType]] = deque(maxlen=4)


class Factors(NamedTuple):
    """Each row's code, and what each code stands for. Every code occurs."""

    codes: Codes
    keys: list[NDArray[Any]]  # for each key, its label for each code

    def labels(self) -> Sequence[Label]:
        key, *others = self.keys
        if not others and key.dtype.kind in "iu" and np.can_cast(key.dtype, np.int64):
            return WholeNumbers(key.astype(np.int64, copy=False))
        return by_group([key.tolist() for key in self.keys])


class Keys:
    """The columns of labels that come with one chunk.

    `declared` is what their source knows of them, and they themselves do not show.
    """

    def __init__(
        self,
        function: str,
        by: Any,
        rows: int,
        parameter: str = "by",
        declared: Mapping[str, LabelType] | None = None,
        unit: str = "rows",
    ) -> None:
        alone = "group" if parameter == "by" else parameter
        columns = dict(by) if isinstance(by, Mapping) else {alone: by}
        if not columns or not all(
            isinstance(name, str) and is_array_like(column) for name, column in columns.items()
        ):
            expected = "an array of labels, or a dict of them with text keys"
            raise invalid_parameter(parameter, function, expected, by)
        self.names = tuple(map(str, columns))
        self._columns = [sliceable(*item, rows, unit) for item in columns.items()]
        self._declared = [
            [(declared or {}).get(name, LabelType()), *declared_orders(name, column)]
            for name, column in zip(self.names, self._columns, strict=True)
        ]

    def remembering(self) -> "Keys":
        """The same, for rows that several models share: it works out each span only once."""
        other = copy.copy(self)
        vars(other).update(
            cheap_integer_range=cache(self.cheap_integer_range), factorise=cache(self.factorise)
        )
        return other

    def whole_numbers(self, span: range) -> NDArray[np.int64] | None:
        """Some rows' labels, if they are one plain array of integers."""
        column, *others = self._columns
        if others or type(column) is not np.ndarray or column.dtype.kind not in "iu":
            return None
        return np.require(column[span.start : span.stop], np.int64, ["C", "A"])

    def cheap_integer_range(self, span: range) -> IntegerRange | None:
        """For `factorise`, if with it the codes of so many rows would take little memory."""
        column, *others = self._columns
        integers = None if others else own_integers(column[span.start : span.stop])
        return (
            integer_range
            if integers is not None and (integer_range := IntegerRange(integers)).is_light
            else None
        )

    def encode(
        self, span: range, integer_range: IntegerRange | None = None
    ) -> tuple[Codes, GroupIndex]:
        """Return the group id of each row in a span, and the index of the groups that occur."""
        factors, types = self.factorise(span, integer_range)
        codes, labels = factors.codes, factors.labels()
        if any(key.dtype == object for key in factors.keys) and len(set(labels)) < len(labels):
            columns = [key.tolist() for key in factors.keys]  # NaN and None have become one
            index, ids = GroupIndex.from_columns(self.names, types, columns)
            ranks = ids.astype(np.uint32)
            return Codes(codes.listed(), len(index), ranks=ranks, edges=codes.edges), index
        return codes, GroupIndex(self.names, types, labels)

    def factorise(
        self, span: range, integer_range: IntegerRange | None = None
    ) -> tuple[Factors, tuple[LabelType, ...]]:
        """The factors of some rows, and the type of each key's labels."""
        types, combined = [], None
        for name, column, declared in zip(self.names, self._columns, self._declared, strict=True):
            codes, labels = factorise(name, column[span.start : span.stop], integer_range)
            own_type = NUMBERS
            if labels.dtype.kind not in "iub":
                plain, own_type = made_plain(name, list(labels))
                labels = object_array(plain)
            types.append(together(name, [own_type, *declared]) if own_type.kind else own_type)
            if combined is None:
                combined = Factors(codes, [labels])
                continue
            paired = combined.codes.of_rows().astype(np.int64)
            paired *= len(labels)
            paired += codes.of_rows()
            codes, pairs = of_integers(paired)
            earlier, own = np.divmod(pairs, len(labels))
            combined = Factors(codes, [*(key[earlier] for key in combined.keys), labels[own]])
        assert combined is not None
        return combined, tuple(types)


def sliceable(name: str, column: Any, rows: int, unit: str) -> Any:
    if is_on_gpu(column):
        raise refused_on_gpu("Groups are", f"Copy the labels of {name!r} to the CPU")
    if is_instance(column, "pandas", "Series", "Index"):
        column = column.array
    elif is_instance(column, "polars", "Series") and hasattr(column.dtype, "ext_name"):
        table = column.to_frame().to_arrow()
        column = arrow_columns.pandas_labels(table.column(0), table.field(0))
    elif is_instance(column, "torch", "Tensor"):
        column = column.detach().numpy()
    elif isinstance(column, list | tuple | range):
        column = np.fromiter(column, dtype=object, count=len(column))
    if is_instance(getattr(column, "dtype", None), "pandas", "ArrowDtype") or is_instance(
        column, "pandas.arrays", "ArrowStringArray"
    ):
        column = column.__arrow_array__()
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        column = arrow_columns.pandas_labels(arrow_columns.without_runs(column))
    elif is_instance(column, "pandas.arrays", "NumpyExtensionArray") or not (
        is_instance(column, "pandas.api.extensions", "ExtensionArray")
        or is_instance(column, "polars", "Series")
    ):
        column = np.asanyarray(column)
        if column.ndim != 1:
            raise ValueError(
                f"The labels of {name!r} have shape {column.shape}: give one label for "
                f"each of the {rows} {unit}, or a dict of several such arrays."
            )
    if len(column) != rows:
        several = len(column) and is_array_like(column[0])
        hint = " Give several keys as a dict of arrays." if several else ""
        raise ValueError(f"There are {len(column)} labels of {name!r} for {rows} {unit}.{hint}")
    return column


def declared_orders(name: str, column: Any) -> list[LabelType]:
    """The orders that a column's categories declare."""
    if is_instance(column, "pandas", "Categorical") and column.ordered:
        return [_order(name, column.categories)]
    if is_instance(column, "polars", "Series") and is_instance(column.dtype, "polars", "Enum"):
        return [_order(name, column.dtype.categories)]
    if getattr(getattr(column, "type", None), "ordered", False):
        return [_order(name, chunk.dictionary) for chunk in getattr(column, "chunks", [column])]
    return []


def _order(name: str, categories: Any) -> LabelType:
    for known, order in tuple(_RECENT_ORDERS):
        if type(known) is type(categories) and known.equals(categories):
            return order
    from_arrow = is_instance(categories, "pyarrow", "Array")
    order = in_order_of(
        name, arrow_columns.as_list(categories) if from_arrow else categories.to_list()
    )
    _RECENT_ORDERS.appendleft(
        (arrow_columns.copied(categories) if from_arrow else categories, order)
    )
    return order
