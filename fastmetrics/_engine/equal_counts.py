"""Finding the edges of bins with equal counts, for columns of any source.

The executor finds the quantiles. Each edge is then the number with the fewest digits between its
quantile and the next value above. Those take one more read, unless the rows are in memory and the
quantiles are not tied.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._cpu import blocks
from fastmetrics._cpu.binning import least_in_bins
from fastmetrics._engine.arrays import source_of
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.executor import LocalSource, Source, measure
from fastmetrics._engine.jobs import Job
from fastmetrics._engine.metric import truth
from fastmetrics._engine.state import Plan
from fastmetrics._engine.stream import Stream
from fastmetrics._errors import InputError
from fastmetrics._groups.binning import Count
from fastmetrics._groups.edges import EXACT_IN_FLOAT64, Edges, long_integers, short_edge, to_numbers
from fastmetrics._groups.factorising import Column
from fastmetrics._groups.keys import checked_values, sliceable
from fastmetrics._inputs.arguments import DEFAULT_KEY
from fastmetrics._inputs.binned import Bins
from fastmetrics._inputs.containers import as_operand, side_by_side
from fastmetrics._quantiles.search import PartialResult, Quantile
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.sums import row_count
from fastmetrics._views.chunk import Chunk, Operand

ToBatch: TypeAlias = Callable[[list[Operand]], Batch]  # from some rows of each column; it pickles
# Opens the columns as a source, whose batches are made by the function that it is given.
OpenColumns: TypeAlias = Callable[[ToBatch], Source]

# A level is lowered by this, so that its quantile is one of the values and never a midpoint.
_BELOW_TIE = 1e-14
_LEVELS_PER_PASS = 10  # in memory, where more brackets would leave each too little room
_LARGEST = np.finfo(np.float64).max.item()
_ROUNDING = 2**11  # the most by which a 64-bit integer differs from its float


@dataclass(frozen=True)
class _Retained(Quantile):
    """A quantile of one column in memory, which retains the values that were gathered round it."""

    synopses: list[Any] = field(default_factory=list, compare=False)  # only the last read's

    def partial_result(self, synopsis: Any, cells: Any = slice(None)) -> PartialResult:
        self.synopses[:] = [synopsis.copy()]
        return super().partial_result(synopsis, cells)

    def next_value(self, rows: float) -> float:
        """Return the value that ranks next after the quantile, or NaN if that takes a read."""
        values, unresolved = self.synopses[0].narrow(min(self.level + 1 / max(rows, 1), 1.0))
        return math.nan if unresolved else float(values[0])


class _Minima(NamedTuple):
    """What one column holds beyond its quantiles."""

    values: Floats  # the least above each quantile, or NaN if there is none
    itemsize: int  # of the narrowest type of float in any batch, or 8
    are_long_integers: bool  # in every batch

    @classmethod
    def of(cls, column: Operand, values: Floats) -> "_Minima":
        """Return the minima of one batch of a column, with the facts of its type."""
        dtype = column.pieces[0].values.dtype
        itemsize = min(dtype.itemsize, 8) if dtype.kind == "f" else 8
        return cls(values, itemsize, dtype in (np.int64, np.uint64))

    def merged(self, other: "_Minima") -> "_Minima":
        return _Minima(
            np.fmin(self.values, other.values),
            min(self.itemsize, other.itemsize),
            self.are_long_integers and other.are_long_integers,
        )


@dataclass
class _FindMinima(Job[list[_Minima]]):
    """Finds the least value above each quantile. Each column is one prediction of a batch."""

    quantiles: list[Floats]  # of each column

    def reduce(self, batches: Iterable[Batch]) -> list[_Minima] | None:
        return self.merge(
            list(map(_minima_of, batch.chunk.predictions, self.quantiles)) for batch in batches
        )

    def merge(self, results: Iterable[list[_Minima]]) -> list[_Minima] | None:
        total = None
        for result in results:
            total = list(map(_Minima.merged, total, result)) if total else result
        return total


def _minima_of(column: Operand, quantiles: Floats) -> _Minima:
    return _Minima.of(column, least_in_bins(column, quantiles)[1:])


def resolve_counts(
    function: str, parameter: str, by: Any, known: Mapping[Bins, Edges] | None = None
) -> Any:
    """Return an argument of keys with edges in place of each count of bins.

    The edges of any key that is not in memory must be `known`.
    """

    def resolved(name: str, key: Any) -> Any:
        if not is_count(key):
            return key
        values = checked_values(function, parameter, key)
        if not (edges := (known or {}).get(key)):
            rows = len(values) if getattr(values, "ndim", 1) else 1
            edges = edges_in_memory(name, sliceable(name, values, rows, "rows"), key.rule)
        return Bins(values, edges)

    if isinstance(by, Mapping):
        return {name: resolved(name, key) for name, key in by.items()}
    return resolved(DEFAULT_KEY if parameter == "by" else parameter, by)


def is_count(key: object) -> bool:
    """Return whether a key is bins that still need their edges."""
    return isinstance(key, Bins) and isinstance(key.rule, Count)


def edges_in_memory(name: str, column: Column, count: Count) -> Edges:
    """Return the edges that cut a column in memory into bins with equal counts."""
    values = to_numbers(name, column)
    if not values.shape[0]:
        return Edges([])
    return equal_count_edges(lambda to_batch: source_of(to_batch([values])), [count.bins])[0]


def equal_count_edges(open_columns: OpenColumns, counts: Sequence[int]) -> list[Edges]:
    """Return the edges that cut each column into its count of bins. All share each read.

    Edges that are tied become one, so no bin is empty. Missing values and weights do not count.
    """
    quantiles, following = _quantiles(open_columns, counts)
    source, job = open_columns(_as_predictions), _FindMinima(quantiles)
    if not isinstance(source, LocalSource):
        assert isinstance(source, Stream)
        found = source.run(job)
    elif following is None:
        found = job.reduce(source.batches())
    else:
        (batch,) = source.batches()
        found = [_Minima.of(batch.chunk.truth, following)]
    assert found
    edges = []
    for column, (lowers, minima) in enumerate(zip(quantiles, found, strict=True)):
        if minima.are_long_integers and (np.abs(lowers) >= EXACT_IN_FLOAT64).any():
            edges.append(_of_long_integers(open_columns, column, counts[column], lowers))
            continue
        pairs = zip(lowers.tolist(), minima.values.tolist(), strict=True)
        dtype = np.dtype(f"f{minima.itemsize}")
        edges.append(Edges(short_edge(*pair, dtype) for pair in pairs if not math.isnan(pair[1])))
    return edges


def _quantiles(
    open_columns: OpenColumns, counts: Sequence[int]
) -> tuple[list[Floats], Floats | None]:
    """Return the distinct quantiles that cut each column into its count of bins.

    For one column in memory, also return the next value above each, if the search has shown them.
    """
    levels = [[k / count - _BELOW_TIE for k in range(1, count)] for count in counts]
    wanted, source = sorted({*itertools.chain(*levels)}), open_columns(_as_outputs)
    retains = source.in_memory and len(counts) == 1
    step = _LEVELS_PER_PASS if source.in_memory else max(len(wanted), 1)
    found: dict[float, Floats] = {}
    following: list[float] = []
    for first in range(0, len(wanted), step):
        searches = [(_Retained if retains else Quantile)(truth, k) for k in wanted[first:][:step]]
        try:
            values = measure(Plan(searches), source).overall
        except InputError as error:
            if error.argument != "y_true":
                raise
            # Only an infinity is refused so. It can be binned like the largest float.
            source = open_columns(partial(_as_outputs, clip=True))
            values = measure(Plan(searches), source).overall
        found |= {search.level: values[search][0] for search in searches}
        rows = values[row_count].max()
        following += [each.next_value(rows) for each in searches if isinstance(each, _Retained)]
    by_column = [np.array([found[k][column] for k in own]) for column, own in enumerate(levels)]
    distinct = [np.unique(each[each < _LARGEST]) for each in by_column]
    nexts = np.array(following)
    is_known = retains and ((by_column[0] < nexts) & (nexts < _LARGEST)).all()
    return distinct, np.unique(nexts) if is_known else None


def _as_outputs(columns: list[Operand], clip: bool = False) -> Batch:
    """Make a batch whose truth has an output for each column. `clip` copies them, made finite."""
    values = side_by_side("y_true", [(column.name, column) for column in columns])
    rows = range(values.shape[0])
    if clip:
        copy = blocks.read_span(values, rows)
        return Batch(Chunk.of_arrays([copy.clip(-_LARGEST, _LARGEST, out=copy)] * 2, True))
    return Batch(Chunk(values, (values,), None, rows, range(len(columns)), omit_missing=True))


def _as_predictions(columns: list[Operand]) -> Batch:
    """Make a batch that only carries the columns, for a job that reads them itself."""
    rows = range(columns[0].shape[0])
    return Batch(Chunk(columns[0], tuple(columns), None, rows, range(1), omit_missing=True))


def _of_long_integers(open_columns: OpenColumns, column: int, count: int, rounded: Floats) -> Edges:
    """Return the exact edges of a column of integers, given its quantiles rounded to floats."""
    starts = [int(quantile) - _ROUNDING for quantile in rounded]

    def open_ranked(to_batch: ToBatch) -> Source:
        return open_columns(partial(_ranked, column, starts, to_batch))

    (ranks,), _ = _quantiles(open_ranked, [count])
    places = (divmod(int(rank), 4 * _ROUNDING) for rank in ranks)
    return Edges(starts[near] + offset for near, offset in places)


def _ranked(column: int, starts: list[int], to_batch: ToBatch, columns: list[Operand]) -> Batch:
    """Make a batch in which a column's integers are replaced by small ones in the same order.

    Only those that lie a little above one of `starts` are sure to stay distinct.
    """
    ranks = blocks.read_span(columns[column], range(columns[column].shape[0]))[:, 0]
    for rows, integers in long_integers(columns[column], range(len(ranks))):
        least = np.iinfo(integers.dtype).min
        within: Any = np.array([max(start, least) for start in starts], integers.dtype)
        near = (within.searchsorted(integers, "right") - 1).clip(0)
        wrapped = np.array([start % 2**64 for start in starts], np.uint64)
        offsets = np.minimum(integers.view(np.uint64) - wrapped[near], 3 * _ROUNDING).astype(float)
        offsets[integers < within[0]] = -1
        np.copyto(ranks[rows], near * (4 * _ROUNDING) + offsets, where=~np.isnan(ranks[rows]))
    return to_batch([as_operand("ranks", ranks)])
