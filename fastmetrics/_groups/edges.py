"""Bins of numbers between edges. Comparing values with a label's edges selects just its rows."""

import decimal
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.binning import BinNumbers, bin_numbers
from fastmetrics._cpu.codes import Codes
from fastmetrics._errors import BadItemError, add_context
from fastmetrics._groups.factorising import Column, object_array, of_integers
from fastmetrics._groups.labels import TEXT, LabelType
from fastmetrics._groups.levels import Level
from fastmetrics._inputs.containers import as_operand, holds_lists
from fastmetrics._recognition import AnyArray
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Operand, Piece

Edge: TypeAlias = int | float

MOST_EDGES = 10_000
EXACT_IN_FLOAT64 = 2**53  # from here on, a float stands for several whole numbers


class Edges:
    """Ascending finite edges, with a bin between each two and one beyond each end.

    `labels` has the label of each bin, in order.
    """

    def __init__(self, edges: Iterable[Edge]) -> None:
        # A whole float is printed in full, so that it means the same to integers of any size.
        self.values = tuple(int(k) if abs(k) < 2**64 and k == int(k) else k for k in edges)
        texts = tuple(map(repr, self.values))
        bounded = (f"({low}, {high}]" for low, high in itertools.pairwise(("-inf", *texts)))
        self.labels = (*bounded, f"({texts[-1] if texts else '-inf'}, inf)")
        self.label_type = TEXT._replace(orders=frozenset([self.labels]), edges=texts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, (self.values,)

    def __str__(self) -> str:
        return str(list(self.values))

    @cached_property
    def level(self) -> Level:
        """The label of each bin, and then None for missing values."""
        return object_array([*self.labels, None])

    @cached_property
    def _floats(self) -> Floats:
        """The greatest float that is at most each edge."""
        nearest = zip(map(float, self.values), self.values, strict=True)
        return np.array([math.nextafter(a, -math.inf) if a > b else a for a, b in nearest], float)

    def numbers(self, column: Operand, span: range) -> BinNumbers:
        """Return the bin of each row in a span, as a position in `level`."""
        edges, dtype = self._floats, column.pieces[0].values.dtype
        if dtype.kind == "f" and dtype.itemsize < 8:  # so the float32 that prints as 0.1 is <= 0.1
            with np.errstate(over="ignore"):
                rounded = edges.astype(dtype).astype(np.float64)
            edges = np.where(np.isinf(rounded), edges, rounded)  # an infinity stays beyond them all
        found = bin_numbers(column, span, edges)
        if len(edges) and max(-edges[0], edges[-1]) >= EXACT_IN_FLOAT64:
            for rows, integers in long_integers(column, span):
                is_present = found[rows] < len(self.labels)
                np.copyto(found[rows], self._of_integers(integers), "unsafe", is_present)
        return found

    def _of_integers(self, integers: NDArray[Any]) -> NDArray[Any]:
        """Return the bin of each integer, with no rounding to floats."""
        limits, floors = np.iinfo(integers.dtype), list(map(math.floor, self.values))
        within = [edge for edge in floors if limits.min <= edge <= limits.max]
        below = sum(edge < limits.min for edge in floors)
        return below + np.searchsorted(np.array(within, integers.dtype), integers)


def long_integers(column: Operand, span: range) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield each part of a span that is stored as 64-bit integers, after its rows in the span."""
    for piece in column.pieces:
        start, end = max(piece.row, span.start), min(piece.row + piece.rows, span.stop)
        if start < end and piece.values.dtype.kind in "iu" and piece.values.itemsize == 8:
            values = piece.values[start - piece.row : end - piece.row]
            yield slice(start - span.start, end - span.start), values


def to_edges(given: AnyArray, refusal: Callable[[str], Exception]) -> Edges:
    """Validate a caller's edges. `refusal` makes the error from what was expected."""
    is_listed = isinstance(given, list | tuple | range)
    items = given if is_listed else np.atleast_2d(given)[0] if np.ndim(given) == 1 else ()
    if not 0 < len(items) <= MOST_EDGES:
        raise refusal(f"a flat list of 1 to {MOST_EDGES:,} edges")
    edges = []
    for item in items:
        is_number = isinstance(item, numbers.Real | decimal.Decimal)
        if not is_number or isinstance(item, bool | np.timedelta64) or item != item:
            raise refusal(
                f'edges that are numbers, and {item!r} is none. Times take a period: "1d"'
            )
        edges.append(_to_edge(item))
    for lower, upper in itertools.pairwise(edges):
        if lower >= upper:
            fault = f"{lower!r} is repeated" if lower == upper else f"{upper!r} follows {lower!r}"
            raise refusal(f"edges that ascend, and {fault}")
    return Edges(filter(math.isfinite, edges))  # the ends are open anyway


def _to_edge(number: Any) -> Edge:
    if isinstance(number, numbers.Integral) and abs(int(number)) < 2**64:
        return int(number)
    # By way of text, float32's 0.1 becomes 0.1, and an integer too large for a float is infinite.
    return float(str(number) if isinstance(number, np.floating | int) else number)


def short_edge(lower: float, upper: float, dtype: np.dtype[Any]) -> float:
    """Return a number with the fewest digits that is at least `lower`, and is below `upper`.

    It stays below when it is rounded to `dtype`, the type of float that the two values came in.
    """
    written = decimal.Decimal(repr(lower))
    for digits in range(1, len(written.as_tuple().digits)):
        edge = float(decimal.Context(digits, decimal.ROUND_CEILING).plus(written))
        with np.errstate(over="ignore"):
            if edge < upper and float(dtype.type(edge)) < upper:
                return edge
    return lower


def to_numbers(name: str, column: Column) -> Operand:
    """View a column that is to be cut at edges. Raise an error unless it is of numbers."""
    advice = (
        'A count or edges are for numbers. Times take a period, such as "1d", and text no bins.'
    )
    try:
        operand = None if holds_lists(column) else as_operand(repr(name), column)
    except BadItemError as error:
        add_context(error, advice)
        raise
    if operand is None or len(operand.shape) != 1:
        raise ValueError(f"To be binned, {name!r} must have one number for each row.")
    if kinds := {piece.values.dtype.kind for piece in operand.pieces} & {"m", "M"}:
        held = "times" if "M" in kinds else "durations: convert them to numbers of some unit"
        raise ValueError(f"The values of {name!r} are {held}. {advice}")
    is_of_objects = isinstance(column, np.ndarray) and column.dtype == object
    return _with_exact_integers(column, operand) if is_of_objects else operand


def _with_exact_integers(objects: NDArray[Any], floats: Operand) -> Operand:
    """Return objects as int64 if they are integers that `floats` has rounded, or else `floats`."""
    values = floats.pieces[0].values
    missing = np.isnan(values)
    largest = np.abs(values[~missing]).max(initial=0)
    if largest < EXACT_IN_FLOAT64:
        return floats
    present = objects[~missing].tolist()
    if not all(isinstance(k, int | np.integer) and -(2**63) <= k < 2**63 for k in present):
        return floats
    integers = np.zeros(len(values), np.int64)
    integers[~missing] = present
    return floats._replace(pieces=[Piece(integers, missing)])


class NumberBins:
    """A column of numbers, which is encoded by the bins between some edges."""

    def __init__(self, name: str, column: Column, edges: Edges) -> None:
        self._column, self._edges = to_numbers(name, column), edges

    def encode(self, span: range) -> tuple[Codes, Level, LabelType]:
        """Return the code of each row in a span, the label of each code, and the labels' type."""
        codes, occurring = of_integers(self._edges.numbers(self._column, span))
        return codes, self._edges.level[occurring], self._edges.label_type
