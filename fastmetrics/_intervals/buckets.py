"""Sources whose groups are the buckets that the bootstrap resamples."""

import hashlib
from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu import groups
from fastmetrics._cpu.codes import SHORTEST_RUNS, Codes, Words
from fastmetrics._cpu.program import merge_into
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.derived import Passes
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import DROPPED, SCORED, SEEN, Plan, State
from fastmetrics._groups.keys import Keys
from fastmetrics._groups.labels import NUMBERS, Label, LabelType
from fastmetrics._intervals import resampling
from fastmetrics._intervals.hashing import hashed_and_noted
from fastmetrics._quantiles.search import PartialResult, RefinementRequest
from fastmetrics._sources.models import Models
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._statistics.sums import row_count

BUCKETS, FEWER_BUCKETS = 1024, 256
_SLAB_ROWS = 2**22


def _as_integers(labels: NDArray[Any], own: LabelType) -> Integers:
    """The same for labels that are one, in any process."""
    if labels.dtype != object:
        return labels.astype(np.int64)

    def number(label: Label) -> int:
        if type(label) in (int, bool) and -(2**63) <= label < 2**64:
            return (int(label) + 2**63) % 2**64 - 2**63
        digest = hashlib.blake2b(ascii(label).encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)

    return np.fromiter(map(number, own.each("hashable", labels)), np.int64, len(labels))


def _numbered(clusters: Keys, span: range) -> tuple[Integers, Words | None]:
    """A number for each cluster, and each row's cluster; or a number for each row."""
    if (whole := clusters.whole_numbers(span)) is not None:
        return whole, None
    factors, types = clusters.factorise(span)
    numbers, *others = map(_as_integers, factors.keys, types)
    for more in others:
        numbers = random_bits(numbers, GOLDEN, np.uint64(0)).view(np.int64) + more
    return numbers, factors.codes.of_rows()


def cluster_numbers(clusters: Keys, span: range) -> Integers:
    """For each row, a number that stands for its cluster."""
    numbers, codes = _numbered(clusters, span)
    return numbers if codes is None else numbers[codes]


class Resampling(NamedTuple):
    """The caller's options for intervals."""

    confidence: float
    seed: int
    block: int | None = None
    clustered: bool = False
    buckets: int = BUCKETS  # the most that are resampled

    @property
    def units(self) -> str:
        """What is resampled, as messages call it."""
        return "blocks" if self.block else "clusters" if self.clustered else "rows"

    @property
    def is_automatic(self) -> bool:
        """Whether the data must show which rows go together."""
        return not (self.block or self.clustered)


class Buckets(Source):
    """Sums of every model by bucket. A subclass says which bucket each row goes to.

    The outputs are the models, so a plan's parameters may differ for each. Rows that were omitted
    are all counted in the first bucket.
    """

    def __init__(self, models: Models, count: int, buckets: int) -> None:
        self._models, self._count, self._buckets = models, count, buckets
        self._copies_codes = False  # whether `_assign` takes memory for each row
        self.clusters: set[int] = set()  # a hash of each, until there are more than are counted

    @abstractmethod
    def _make_room(self, plan: Plan, cells: Floats, rows: int) -> Floats:
        """Merge buckets as so many rows in all require, and return the new cells."""

    @abstractmethod
    def _assign(self, clusters: Keys | None, span: range, first_row: int) -> tuple[Codes, Integers]:
        """Return a code for each row of a slab, and the bucket of each code."""

    def read(self, plan: Plan) -> tuple[State, list[PartialResult]]:
        return self._read_buckets(plan), []

    def reread(self, requests: list[RefinementRequest]) -> list[PartialResult]:
        raise TypeError("Buckets have no quantiles: `Models.source` finds those.")

    def _read_buckets(self, plan: Plan) -> State:
        cells = np.tile(plan.identity(self._count), (self._buckets, 1, 1))
        seen = crossed = 0
        for rows, clusters in self._models.read():
            cells = self._make_room(plan, cells, seen + rows.chunk.rows)
            copies = self._copies_codes or any(each.members for each in rows.chunk.predictions)
            step = _SLAB_ROWS if copies else rows.chunk.rows
            for start in range(0, rows.chunk.rows, step):
                slab = rows.slab(start, start + step)
                codes, places = self._assign(clusters, slab.chunk.span, seen + start)
                by_model = [self._reduce(plan, slab, model, codes) for model in range(self._count)]
                merge_into(plan, cells, places, np.concatenate([k for k, _ in by_model], axis=1))
                crossed += sum(pairs for _, pairs in by_model)
            seen += rows.chunk.rows

        counts = np.zeros((len(cells), 3), dtype=np.int64)
        counts[:, SCORED] = plan.value_of(row_count, cells)[:, 0]
        counts[0, DROPPED] = seen - counts[:, SCORED].sum()
        counts[:, SEEN] = counts[:, SCORED] + counts[:, DROPPED]
        state = State(plan, cells, counts, keys=("bucket",), types=(NUMBERS,))
        return state._replace(labels=range(len(cells)), crossed=crossed)

    def _reduce(self, plan: Plan, slab: Batch, model: int, codes: Codes) -> tuple[Floats, int]:
        """Return one model's cells for each code, and the number of rows whose quantiles cross."""
        passes, cells = Passes(plan, slab.of_prediction(model)), []
        for part, rows in passes.each:
            identity = part.identity(self._count)[model : model + 1]
            with rows.naming_bad_values():
                cells.append(groups.reduce(part, identity, rows.chunk, codes).finished()[0])
            rows.check_domains(part, partial(part.value_of, cells=cells[-1]))
        return passes.joined(cells), passes.crossed


class Hashed(Buckets):
    """Buckets of the caller's clusters or blocks, each of which goes to one by a seeded hash.

    Dealing them in turn would not do. Sorted rows would make the buckets too much alike, and the
    intervals too narrow.
    """

    def __init__(self, models: Models, count: int, how: Resampling) -> None:
        super().__init__(models, count, how.buckets)
        self._copies_codes, self._block = True, how.block or 1
        self._salt = np.random.SeedSequence(how.seed).generate_state(1, np.uint64)[0]

    def _make_room(self, plan: Plan, cells: Floats, rows: int) -> Floats:
        """Many rows have fewer buckets, which stay in cache."""
        while rows > 2**20 and self._buckets > FEWER_BUCKETS:
            cells, self._buckets = resampling.in_pairs(plan, cells), self._buckets // 2
        return cells

    def _assign(self, clusters: Keys | None, span: range, first_row: int) -> tuple[Codes, Integers]:
        return self._codes(clusters, span, first_row), np.arange(self._buckets, dtype=np.int64)

    def _codes(self, clusters: Keys | None, span: range, first_row: int) -> Codes:
        count, size = self._buckets, self._block
        bits = count.bit_length() - 1
        hashed = partial(hashed_and_noted, salt=self._salt, bits=bits, seen=self.clusters)
        if clusters:
            numbers, codes = _numbered(clusters, span)
            if codes is None:
                return Codes(hashed(numbers), count)
            return Codes(codes, count, ranks=hashed(numbers))
        numbers = np.arange(first_row // size, -(-(first_row + len(span)) // size), dtype=np.int64)
        if size == 1:
            return Codes(hashed(numbers), count)
        edges = np.append((numbers * size - first_row).clip(0), len(span))
        of_runs = Codes(hashed(numbers), count, edges=edges)
        return of_runs if size >= SHORTEST_RUNS else Codes(of_runs.of_rows(), count)
