"""The ``by`` argument: labels of any kind, turned into small integers and plain values."""

import datetime
import decimal
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._backends import groups
from fastmetrics._backends.groups import Codes
from fastmetrics._core.errors import invalid_parameter
from fastmetrics._sources.gpu_arrays import refused_on_gpu
from fastmetrics._sources.recognition import is_array_like, is_instance, is_on_gpu

# None or a plain value; with several keys, a tuple of them.
Label = Any

# The kinds of label. Those of one key must be of one kind, so that they can be sorted.
NUMBER, TEXT, DATE, NAIVE, AWARE = "numbers", "text", "dates", "times", "times with a zone"

NUMERAL = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d{1,4})?", re.ASCII | re.IGNORECASE)
_BIN = re.compile(rf"[(\[](-inf|{NUMERAL.pattern}), \S+[)\]]", re.ASCII)  # as `pandas.cut` writes


class Factors(NamedTuple):
    """Each row's code, and what each code stands for. Not every code need occur."""

    codes: Codes
    keys: list[NDArray[Any]]  # for each key, its label for each code

    @property
    def size(self) -> int:
        return len(self.keys[0])

    def distinct(self) -> int:
        occurs = np.zeros(self.size, dtype=bool)
        occurs[self.codes] = True
        return int(np.count_nonzero(occurs))

    def labels(self, codes: NDArray[np.int64]) -> list[Label]:
        columns = [key[codes].tolist() for key in self.keys]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


class Keys:
    """The columns of labels that come with one chunk."""

    def __init__(self, function: str, by: Any, rows: int, parameter: str = "by") -> None:
        alone = "group" if parameter == "by" else parameter
        columns = dict(by) if isinstance(by, Mapping) else {alone: by}
        if not columns or not all(
            isinstance(name, str) and is_array_like(column) for name, column in columns.items()
        ):
            expected = "an array of labels, or a dict of them with text keys"
            raise invalid_parameter(parameter, function, expected, by)
        self.names = tuple(map(str, columns))
        self._columns = [_sliceable(*item, rows) for item in columns.items()]

    def whole_numbers(self, span: range) -> NDArray[np.int64] | None:
        """Some rows' labels, if they are one plain array of integers."""
        column, *others = self._columns
        if others or type(column) is not np.ndarray or column.dtype.kind not in "iu":
            return None
        return np.require(column[span.start : span.stop], np.int64, ["C", "A"])

    def factorise(self, span: range) -> tuple[Factors, tuple[str | None, ...]]:
        """The factors of some rows, and each key's kind: None if all its labels are missing."""
        kinds, combined = [], None
        for name, column in zip(self.names, self._columns, strict=True):
            codes, labels = _factorise(name, column[span.start : span.stop])
            labels, kind = _plain(name, labels)
            kinds.append(kind)
            if combined is None:
                combined = Factors(codes, [labels])
                continue
            codes, pairs = _integers(combined.codes.astype(np.int64) * len(labels) + codes)
            earlier, own = np.divmod(pairs, len(labels))
            combined = Factors(codes, [*(key[earlier] for key in combined.keys), labels[own]])
        assert combined is not None
        return combined, tuple(kinds)


def _sliceable(name: str, column: Any, rows: int) -> Any:
    if is_on_gpu(column):
        raise refused_on_gpu("Groups are", f"Copy the labels of {name!r} to the CPU")
    if is_instance(column, "pandas", "Series", "Index"):
        column = column.array
    elif is_instance(column, "torch", "Tensor"):
        column = column.detach().numpy()
    elif isinstance(column, list | tuple | range):
        column = np.fromiter(column, dtype=object, count=len(column))
    if is_instance(column, "pandas.arrays", "NumpyExtensionArray") or not (
        is_instance(column, "pandas.api.extensions", "ExtensionArray")
        or is_instance(column, "polars", "Series")
        or is_instance(column, "pyarrow", "Array", "ChunkedArray")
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
        if not column.null_count() and column.dtype.is_integer():
            return _integers(column.to_numpy())
        distinct = column.drop_nulls().unique()
        if (
            getattr(column.dtype, "time_unit", None) == "ns"
            and (distinct.to_physical() % 1000 != 0).any()
        ):
            return _by_sorting(column.to_numpy())  # Python's times would drop the nanoseconds
        codes = column.to_physical().replace_strict(
            distinct.to_physical(), np.arange(len(distinct)), default=-1
        )
        return _with_missing(codes.to_numpy(), distinct.to_list())
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        if hasattr(column.type, "storage_type") or column.type.num_fields:  # Arrow cannot encode it
            from_pandas = getattr(column.type, "extension_name", "").startswith("pandas.")
            return _objects(
                name, column.to_pandas().tolist() if from_pandas else column.to_pylist()
            )
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        encoded = whole.dictionary_encode()
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return _with_missing(codes, encoded.dictionary.to_pylist())
    codes, distinct = column.factorize()
    return _with_missing(codes, distinct.tolist())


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
    if any(getattr(label, "tzinfo", None) for label in places):
        # In its own zone, an hour that the clocks repeat equals its double.
        items = [_plain_label(name, label) for label in items]
        places = {label: code for code, label in enumerate(dict.fromkeys(items))}
    codes = np.fromiter(map(places.__getitem__, items), dtype=np.uint32, count=len(items))
    return codes, _object_array(list(places))


def _plain(name: str, labels: NDArray[Any]) -> tuple[NDArray[Any], str | None]:
    """Labels whose `tolist` gives plain values, and their one kind."""
    if labels.dtype.kind in "iub":
        return labels, NUMBER
    plain = [_plain_label(name, label) for label in labels]
    kinds = {kind_of(label) for label in plain} - {None}
    if len(kinds) > 1:
        raise ValueError(f"The labels of {name!r} mix {' and '.join(sorted(map(str, kinds)))}.")
    return _object_array(plain), next(iter(kinds), None)


def _plain_label(name: str, label: Any) -> Label:
    if type(label) in (str, int):
        return label
    if label is None or is_instance(label, "pandas.api.typing", "NAType") or label != label:
        return None
    if isinstance(label, np.datetime64):
        whole_days = np.datetime_data(label.dtype)[0] in "YMWD"
        value = label.astype("M8[D]" if whole_days else "M8[us]")
        if value == label and isinstance(value.item(), datetime.date):
            return value.item()
    elif isinstance(label, datetime.datetime):
        if not getattr(label, "nanosecond", 0):
            value = datetime.datetime.combine(label.date(), label.timetz())
            # A fixed offset is all that a saved state keeps, and always compares by instant.
            offset = label.utcoffset()
            return value if offset is None else value.replace(tzinfo=datetime.timezone(offset))
    elif isinstance(label, np.timedelta64):
        pass
    elif isinstance(label, bool | np.bool_):
        return bool(label)
    elif isinstance(label, int | np.integer):
        return int(label)
    elif isinstance(label, float | np.floating) and np.isfinite(label):
        return float(label) + 0.0
    elif isinstance(label, str):
        return str.__str__(label)
    elif isinstance(label, datetime.date):
        return label
    elif is_instance(label, "uuid", "UUID") or is_instance(label, "pandas", "Interval", "Period"):
        return str(label)
    elif isinstance(label, decimal.Decimal) and label.is_finite() and label == int(label):
        return int(label)
    raise ValueError(
        f"{label!r} cannot be a label of {name!r}. Labels are finite numbers, text, dates, "
        "or times in whole microseconds: convert others to text."
    )


def kind_of(label: Label) -> str | None:
    if isinstance(label, datetime.datetime):
        return AWARE if label.tzinfo else NAIVE
    if isinstance(label, datetime.date):
        return DATE
    return None if label is None else TEXT if isinstance(label, str) else NUMBER


def _in_order(labels: Sequence[Label], numerals: bool) -> Sequence[Label]:
    """One key's labels, each after its value if all are bins, or numbers written as text."""
    for pattern in (_BIN, NUMERAL)[: 1 + numerals]:
        if all(each is None or (type(each) is str and pattern.fullmatch(each)) for each in labels):
            numbers = (
                each and (each[1:].split(", ")[0] if pattern is _BIN else each) for each in labels
            )
            return [
                each and (decimal.Decimal(number.replace(",", ".")), each)
                for number, each in zip(numbers, labels, strict=True)
            ]
    return labels


def sorted_order(labels: list[Label], keys: int, numerals: bool = False) -> NDArray[np.int64]:
    """The order that sorts labels, with missing ones last."""
    if keys > 1:
        columns = (_in_order(column, numerals) for column in zip(*labels, strict=True))
        comparable: Sequence[Label] = [
            tuple((part is None, part) for part in label) for label in zip(*columns, strict=True)
        ]
    else:
        comparable = _in_order(labels, numerals)
        if None in labels:
            comparable = [(label is None, label) for label in comparable]
    return np.array(sorted(range(len(labels)), key=comparable.__getitem__), dtype=np.int64)
