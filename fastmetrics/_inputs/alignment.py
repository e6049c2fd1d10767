"""Arguments that label their own rows, columns or dimensions.

Dimensions are paired by name. Rows and columns are paired by position, but the same labels in
another order are almost surely a slip. They are refused; scikit-learn's functions and scorers only
warn of them. Other labels are allowed, since a series is often scored against a shifted copy of
itself. The coordinates of DataArrays must agree.
"""

import sys
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._errors import warn_caller
from fastmetrics._jit import guard, types
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import GOLDEN, Integers, random_bits

Labels: TypeAlias = tuple[str, Any]  # what messages call them, and a list or an Index of them

_BLOCK_ROWS = 2**18
_FEW = 1000
_LABELLED = {
    "pandas": ("Series", "DataFrame"),
    "xarray": ("DataArray",),
    "polars": ("DataFrame",),
    "pyarrow": ("Table", "RecordBatch"),
    "dask.dataframe": ("DataFrame",),
}


@kernel(types.int64(types.Array(types.int64, readonly=True)), prefetch=True)
def _sum_of_hashes(numbers: Integers) -> Any:
    total = np.uint64(0)
    for i in range(len(numbers)):
        total += random_bits(numbers[i], GOLDEN, np.uint64(0))
    return np.int64(total)


def _checksum(numbers: Any) -> int:
    """The same for the same numbers in any order, and otherwise once in 2**64 times."""
    total: int = _sum_of_hashes.run(np.require(numbers, np.int64, ["C", "A"]))
    return total


@lru_cache(maxsize=64)
def _library(kind: type) -> str | None:
    """Which library's labelled container a class is, if any's. Asking each time would be felt."""
    for library, names in _LABELLED.items():
        if any(issubclass(kind, getattr(sys.modules.get(library), name, ())) for name in names):
            return library
    return None


def is_xarray(data: Any) -> bool:
    return _library(data.__class__) == "xarray"


def coordinate_labels(data: Any, axis: int) -> Labels | None:
    if axis < data.ndim and (name := data.dims[axis]) in data.indexes:
        return f"coordinate {name!r}", data.indexes[name]
    return None


def row_labels(data: Any) -> Labels | None:
    """Return the labels of the first axis, if it has any."""
    library = _library(data.__class__)
    if library == "xarray":
        return coordinate_labels(data, 0)
    return ("index", data.index) if library == "pandas" else None


def column_labels(data: Any) -> Labels | None:
    """Return the labels of the second axis, if it has any."""
    library = _library(data.__class__)
    if library == "xarray":
        return coordinate_labels(data, 1)
    if not library or (library == "pandas" and data.ndim < 2):
        return None
    return "columns", data.schema.names if library == "pyarrow" else data.columns


def _as_integers(index: Any, like: Any) -> Any:
    """Numbers that are equal just where labels are, in both indexes; None if that would be slow."""
    kind, other = index.dtype.kind, like.dtype.kind
    if isinstance(index.dtype, np.dtype) and kind in "iu" and other in "iu":
        return index.values.astype(np.int64, copy=False)
    if hasattr(index, "asi8") and kind in "mMO" and index.dtype == like.dtype:  # times and periods
        return index.asi8
    if hasattr(index, "levels") and hasattr(like, "levels") and index.nlevels == like.nlevels:
        numbers = np.zeros(len(index), np.int64)
        for codes, level, others in zip(index.codes, index.levels, like.levels, strict=True):
            if not (level.is_(others) or level.equals(others)):
                return None
            numbers = numbers * (len(level) + 1) + codes
        return numbers
    return None


def _blocks_reordered(first: Any, second: Any) -> bool | None:
    """In one read: a block is hashed only if it differs, while it is still in cache."""

    def balance(own: Any, other: Any) -> tuple[bool, int] | None:
        own, other = _as_integers(own, other), _as_integers(other, own)
        if own is None or other is None:
            return None
        differ = bool((own != other).any())
        return differ, _checksum(own) - _checksum(other) if differ else 0

    def in_block(rows: slice) -> tuple[bool, int] | None:
        return balance(first[rows], second[rows])

    rows = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(first), _BLOCK_ROWS)]
    head = in_block(rows[0]) if rows[1:] else balance(first, second)
    if not head:
        return None
    rest = threads.in_order(partial(in_block, own) for own in rows[1:]) if rows[1:] else []
    differ, sums = zip(head, *rest, strict=True)
    return any(differ) and not sum(sums) % 2**64


def _values_reordered(first: Any, second: Any) -> bool:
    """Such labels are slow to hash, so the usual cases are first ruled out in one read."""
    kinds = {each.dtype.kind for each in (first, second)}
    numbers = kinds <= {*"iuf"}
    if first.nlevels != second.nlevels or not (numbers or len(kinds) == 1) or first.equals(second):
        return False
    if first.dtype != second.dtype and not kinds <= {*"iufmM"}:
        first, second = first.astype(object), second.astype(object)
    for own, other in ((first, second), (second, first)):
        if len(start := own[:1].dropna()) and not other.isin(start).any():  # as after a shift
            return False
    own, other = np.split(first.append(second).factorize()[0], 2)
    return not np.array_equal(own, other) and _checksum(own) == _checksum(other)


def _lists_reordered(first: list[Any], second: list[Any]) -> bool:
    return first != second and set(first) == set(second) and Counter(first) == Counter(second)


def as_names(labels: Any) -> list[str]:
    """Write the labels of outputs as text, with a whole number the same in any type."""
    return [str(k).removesuffix(".0") if isinstance(k, float) else str(k) for k in labels]


def _names_reordered(first: Any, second: Any) -> bool:
    """Compare names of columns as text, in any letter case."""
    if list(first) == list(second):
        return False
    own, other = ([name.strip().casefold() for name in as_names(k)] for k in (first, second))
    return _lists_reordered(own, other) or _lists_reordered(list(first), list(second))


def is_reordered(first: Any, second: Any) -> bool:
    """Whether two lists or Indexes hold the same labels in different orders."""
    if first is second or len(first) != len(second):
        return False
    if isinstance(first, list) or isinstance(second, list):
        return _names_reordered(first, second)
    if first.nlevels > 1 and _lists_reordered(list(first.names), list(second.names)):
        second = second.reorder_levels(first.names)
    if first.is_(second) or (len(first) <= _FEW and first.equals(second)):
        return False
    if type(first) is type(second) is sys.modules["pandas"].RangeIndex:
        return not first.equals(second) and bool(first[::-1].equals(second))
    if (found := _blocks_reordered(first, second)) is not None:
        return found
    if len(first) <= _FEW and first.dtype.kind == second.dtype.kind == "O":
        return _lists_reordered(first.tolist(), second.tolist())
    return _values_reordered(first, second)


def refuse_order(what: str, first: str, second: str, like_sklearn: bool = False) -> None:
    """Raise ValueError for two arguments whose labels are reordered, or as scikit-learn's warn."""
    fault = f"{first} and {second} have the same labels in their {what}, but in another order."
    remedies = (
        "To pair them by label, reindex one like the other; to pair them by position, pass "
        "arrays, as to_numpy() gives."
    )
    if not like_sklearn:
        raise ValueError(f"{fault} {remedies}")
    warn_caller(f"{fault} They are paired by position, as in scikit-learn. {remedies}")


def check_order(labels: Mapping[str, Labels | None], like_sklearn: bool = False) -> None:
    """Refuse the first argument whose labels are those of an earlier one, reordered."""
    earlier: list[tuple[str, Any]] = []
    for name, found in labels.items():
        if found:
            what, own = found
            own = list(own) if what == "columns" else own
            for other_name, other in earlier:
                if is_reordered(other, own):
                    return refuse_order(what, other_name, name, like_sklearn)
            if not any(own is other for _, other in earlier):
                earlier.append((name, own))
    return None


def _by_dimension(y_true: Any, y_pred: Any) -> Any:
    if not (is_xarray(y_true) and is_xarray(y_pred) and y_true.ndim == y_pred.ndim == 2):
        return y_pred
    crossed = any(own == other for own, other in zip(y_true.dims, y_pred.dims[::-1], strict=True))
    return y_pred.T if crossed and y_true.shape == y_pred.shape[::-1] else y_pred


def by_name(**arguments: Any) -> dict[str, Any]:
    """Each column of the arguments, some of which may be dicts of them, as messages name it."""
    columns: dict[str, Any] = {}
    for parameter, given in arguments.items():
        if given is not None and isinstance(given, Mapping):
            columns |= {f"{parameter}[{key!r}]": column for key, column in given.items()}
        else:
            columns[parameter] = given
    return columns


def aligned(
    y_true: Any,
    predictions: Mapping[str, Any],
    sample_weight: Any,
    multioutput: Any = None,
    like_sklearn: bool = False,
    **labels: Any,
) -> list[Any]:
    """The predictions, with the dimensions of the truth. `labels` are arguments such as `by`."""
    of_rows = by_name(sample_weight=sample_weight, **labels)
    everything = (y_true, multioutput, *predictions.values(), *of_rows.values())
    if len([None for each in everything if _library(each.__class__)]) < 2:
        return list(predictions.values())

    scored = {"y_true": y_true} | {k: _by_dimension(y_true, v) for k, v in predictions.items()}
    for name, given in of_rows.items():
        both = is_xarray(y_true) and is_xarray(given) and given.ndim == 1
        if both and (given.dims, given.shape) == (y_true.dims[1:], y_true.shape[1:]):
            raise ValueError(
                f"{name} lies along {given.dims[0]!r}, and the rows of y_true along "
                f"{y_true.dims[0]!r}. Transpose y_true."
            )
    rows = {name: row_labels(each) for name, each in (scored | of_rows).items()}
    columns = {name: column_labels(each) for name, each in scored.items()}
    check_order(rows, like_sklearn)
    check_order(columns | {"multioutput": row_labels(multioutput)}, like_sklearn)
    given = scored | of_rows | {"multioutput": multioutput}
    arrays = {name: each for name, each in given.items() if is_xarray(each)}
    if len(arrays) > 1 and not like_sklearn:
        with guard.importing():
            from fastmetrics._inputs import dimensions
        dimensions.check_coordinates(arrays)
    return list(scored.values())[1:]


def check_order_on_grid(
    axis: tuple[int, ...], y_true: Any, y_pred: Any, weight: Any, by: Any, multioutput: Any
) -> None:
    """`check_order` along each axis of frames, of which `axis` are reduced."""
    rank = max(len(getattr(each, "shape", ())) for each in (y_true, y_pred)) or 1
    is_frame = column_labels(weight) is not None
    whole = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weight if is_frame else None}
    for own, labels_of in enumerate((row_labels, column_labels)[:rank]):
        vectors = {}
        if own in [k % rank for k in axis[:1]]:
            vectors = by_name(by=by) | ({} if is_frame else {"sample_weight": weight})
        elif own not in [k % rank for k in axis]:
            vectors = {"multioutput": multioutput}
        labels = {name: labels_of(each) for name, each in whole.items()}
        check_order(labels | {name: row_labels(each) for name, each in vectors.items()})
