"""The ``by`` argument: columns of any library, turned into small integers and plain labels."""

import contextlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._backends.cpu import groups
from fastmetrics._backends.cpu.groups import Codes
from fastmetrics._errors import invalid_parameter
from fastmetrics._inputs import arrow_columns
from fastmetrics._inputs.gpu_arrays import refused_on_gpu
from fastmetrics._inputs.labels import (
    NUMBERS,
    Label,
    LabelType,
    by_group,
    in_order_of,
    made_plain,
    together,
)
from fastmetrics._inputs.recognition import is_array_like, is_instance, is_on_gpu

# The chunks of a stream have the same categories, which may far outnumber their rows.
_RECENT_ORDERS: deque[tuple[Any, LabelType]] = deque(maxlen=4)


class Factors(NamedTuple):
    """Each row's code, and what each code stands for. Not every code need occur."""

    codes: Codes
    keys: list[NDArray[Any]]  # for each key, its label for each code

    @property
    def size(self) -> int:
        return len(self.keys[0])

    def occurring(self) -> NDArray[np.bool_]:
        occurs = np.zeros(self.size, dtype=bool)
        occurs[self.codes] = True
        return occurs

    def labels(self, codes: NDArray[np.int64]) -> list[Label]:
        return by_group([key[codes].tolist() for key in self.keys])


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
    ) -> None:
        alone = "group" if parameter == "by" else parameter
        columns = dict(by) if isinstance(by, Mapping) else {alone: by}
        if not columns or not all(
            isinstance(name, str) and is_array_like(column) for name, column in columns.items()
        ):
            expected = "an array of labels, or a dict of them with text keys"
            raise invalid_parameter(parameter, function, expected, by)
        self.names = tuple(map(str, columns))
        self._columns = [_sliceable(*item, rows) for item in columns.items()]
        self._declared = [
            [(declared or {}).get(name, LabelType()), *_orders(name, column)]
            for name, column in zip(self.names, self._columns, strict=True)
        ]

    def whole_numbers(self, span: range) -> NDArray[np.int64] | None:
        """Some rows' labels, if they are one plain array of integers."""
        column, *others = self._columns
        if others or type(column) is not np.ndarray or column.dtype.kind not in "iu":
            return None
        return np.require(column[span.start : span.stop], np.int64, ["C", "A"])

    def factorise(self, span: range) -> tuple[Factors, tuple[LabelType, ...]]:
        """The factors of some rows, and the type of each key's labels."""
        types, combined = [], None
        for name, column, declared in zip(self.names, self._columns, self._declared, strict=True):
            codes, labels = _factorise(name, column[span.start : span.stop])
            own_type = NUMBERS
            if labels.dtype.kind not in "iub":
                plain, own_type = made_plain(name, list(labels))
                labels = _object_array(plain)
            types.append(together(name, [own_type, *declared]) if own_type.kind else own_type)
            if combined is None:
                combined = Factors(codes, [labels])
                continue
            codes, pairs = _integers(combined.codes.astype(np.int64) * len(labels) + codes)
            earlier, own = np.divmod(pairs, len(labels))
            combined = Factors(codes, [*(key[earlier] for key in combined.keys), labels[own]])
        assert combined is not None
        return combined, tuple(types)


def _sliceable(name: str, column: Any, rows: int) -> Any:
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
    if is_instance(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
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
                "each row, or a dict of several such arrays."
            )
    if len(column) != rows:
        several = len(column) and is_array_like(column[0])
        hint = " Give several keys as a dict of arrays." if several else ""
        raise ValueError(f"There are {len(column)} labels of {name!r} for {rows} rows.{hint}")
    return column


def _orders(name: str, column: Any) -> list[LabelType]:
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


def _factorise(name: str, column: Any) -> tuple[Codes, NDArray[Any]]:
    if isinstance(column, np.ma.MaskedArray):
        codes, labels = _factorise(name, column.data)
        return _with_missing(np.where(column.mask, -1, codes.astype(np.int64)), labels)
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iu":
            return _integers(column)
        if column.dtype.kind in "bfmM":
            return _by_sorting(column)
        return _objects(name, column.tolist())
    if is_instance(column, "polars", "Series"):
        return _from_polars(column)
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(name, column)
    codes, distinct = column.factorize()
    return _with_missing(codes, distinct.tolist())


def _from_polars(column: Any) -> tuple[Codes, NDArray[Any]]:
    fits_numpy = column.dtype.is_integer() and not str(column.dtype).endswith("Int128")
    if fits_numpy and not column.null_count():
        return _integers(column.to_numpy())
    distinct = column.drop_nulls().unique()
    stored = distinct.to_physical()
    if getattr(column.dtype, "time_unit", None) == "ns" and (stored % 1000 != 0).any():
        return _by_sorting(column.to_numpy())  # Python's times would drop the nanoseconds
    places = np.arange(len(distinct), dtype=np.int64)
    codes = column.to_physical().replace_strict(stored, places, default=-1)
    return _with_missing(codes.to_numpy(), distinct.to_list())


def _from_arrow(name: str, column: Any) -> tuple[Codes, NDArray[Any]]:
    with contextlib.suppress(NotImplementedError):  # Arrow encodes no extension or nested type
        if not hasattr(column.type, "storage_type"):
            encoded = arrow_columns.encoded(column)
            codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
            return _with_missing(codes, arrow_columns.as_list(encoded.dictionary))
    return _objects(name, column.to_pylist())


def _with_missing(codes: NDArray[Any], labels: Any) -> tuple[Codes, NDArray[Any]]:
    """Give the code -1 a label of its own."""
    return (codes + 1).astype(np.uint32), _object_array([None, *labels])


def _object_array(items: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(items, dtype=object, count=len(items))


def _by_sorting(column: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    labels, codes = np.unique(column, return_inverse=True)
    return codes.astype(np.uint32), labels


def _integers(column: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    codes, low, high = groups.narrow(column)
    if high - low > max(2 * len(column), 4096):
        return _by_sorting(column)
    if low:
        codes -= np.uint32(low % 2**32)  # the range fits, so wrapping does no harm
    wide = np.uint64 if column.dtype.kind == "u" else np.int64
    return codes, np.arange(high - low + 1, dtype=wide) + wide(low)


def _objects(name: str, items: list[Any]) -> tuple[Codes, NDArray[Any]]:
    try:
        places = {label: code for code, label in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise TypeError(f"A label of {name!r} is not a single value: {error}.") from None
    distinct = list(places)
    if any(getattr(label, "tzinfo", None) for label in places):
        # In its own zone, an hour that the clocks repeat equals its double.
        items = [(label, getattr(label, "fold", 0)) for label in items]
        places = {label: code for code, label in enumerate(dict.fromkeys(items))}
        distinct = [label for label, _ in places]
    codes = np.fromiter(map(places.__getitem__, items), dtype=np.uint32, count=len(items))
    return codes, _object_array(distinct)
