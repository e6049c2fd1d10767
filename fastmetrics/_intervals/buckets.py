"""Reducing the rows of each group to buckets, which the bootstrap then resamples.

A bucket is one more key for the executor. Its label packs the id of its group with its place in
the group, so that sorted labels are in order of group. A stream whose length is not known yet gets
finer buckets at first, and `State.regroup` merges those at the end.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmetrics._cpu.codes import SHORTEST_RUNS, Codes, Words
from fastmetrics._engine.batch import Batch, GroupIds
from fastmetrics._engine.executor import LocalSource
from fastmetrics._engine.state import SCORED, SEEN, Aggregate, Plan, State
from fastmetrics._engine.stream import BatchStream
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.keys import Keys
from fastmetrics._groups.labels import Label
from fastmetrics._intervals.hashing import hash_and_count
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._statistics.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._statistics.statistic import INDEX, Summary
from fastmetrics._statistics.sums import Domain, total_weight

BUCKETS, FEWER_BUCKETS = 1024, 256
_MANY_ROWS = 2**20  # from which hashed rows get fewer buckets, which stay in cache
_MOST_RUNS = 2048
_RUNS_PER_BUCKET = 4  # so that a correlation shows before it is as long as a bucket
_ENOUGH_RUNS = 128  # of equal weight
_MOST_RECUTS = 2
_SLICE_ROWS = 2**22
_PLACE_BITS = 48  # the low bits of a label, which hold the place within the group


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


class BucketPlan(Plan):
    """A plan whose statistics may have a parameter for each group and model, in that order."""

    def __init__(
        self,
        aggregates: Sequence[Aggregate],
        domains: Sequence[tuple[Summary, Domain]],
        groups: int,
        models: int,
    ) -> None:
        super().__init__(aggregates, domains)
        self._initial = super().identity(groups * models).reshape(groups, models, 1, self.width)

    def identity(self, outputs: int) -> Floats:
        """Return empty cells to merge into. Merging takes no parameter, so any will do."""
        return np.tile(self._initial[0, 0], (outputs, 1))

    def initial_cells(self, index: GroupIndex, model: int, outputs: int) -> Floats:
        groups = index.integers() >> _PLACE_BITS if len(self._initial) > 1 else 0
        return np.asarray(self._initial[groups, model])


class Buckets(NamedTuple):
    """The state of every bucket, in order of group and then of place."""

    state: State
    groups: Integers  # the id of each bucket's group
    edges: Integers  # where each group's buckets begin, and then where the last group's end
    clusters: int  # the distinct clusters or blocks, counted only so far, and only without groups


def read_buckets(
    plan: BucketPlan, source: LocalSource, options: Resampling, first_state: State | None
) -> Buckets:
    """Reduce a source to buckets: within each group of `first_state`, or of all rows if None.

    If a few runs hold all of a group's weight, as when most rows are omitted, they are cut afresh.
    """
    assigner = _Assigner(options, first_state)
    for recuts_left in range(_MOST_RECUTS, -1, -1):
        state, _ = BatchStream(lambda: assigner.batches(source)).read(plan)
        assert state.index
        starts = assigner.starts(int(state.row_counts[:, SEEN].sum())).ravel()
        coarse = starts[starts.searchsorted(state.index.integers(), "right") - 1]
        labels, new_ids = np.unique(coarse, return_inverse=True)
        if not np.array_equal(labels, state.index.integers()):
            state = state.regroup(
                new_ids.astype(np.int64), GroupIndex.from_integers("bucket", labels)
            )
        groups = labels >> _PLACE_BITS
        edges = groups.searchsorted(np.arange(groups[-1] + 2)).astype(np.int64)
        buckets = Buckets(state, groups, edges, len(assigner.clusters))
        if not (options.is_automatic and recuts_left and assigner.recut(buckets, labels)):
            break
    return buckets


class _Assigner:
    """Gives each row of a source its bucket.

    By default a bucket is a run of a group's consecutive rows, so that their order can still show
    how they depend on each other. The caller's clusters or blocks go to buckets by a seeded hash:
    dealing them in turn would make the buckets of sorted rows too alike, and intervals too narrow.
    """

    def __init__(self, options: Resampling, first_state: State | None) -> None:
        self._options, self._index = options, first_state and first_state.index
        self._group_rows = first_state.row_counts[:, SEEN] if first_state else None
        self._salt = np.random.SeedSequence(options.seed).generate_state(1, np.uint64)[0]
        self._runs = min(_RUNS_PER_BUCKET * options.buckets, _MOST_RUNS)
        self._recut: dict[int, Integers] = {}  # the starts of a group's runs, where they are uneven
        self.clusters: set[int] = set()  # a hash of each, until there are more than are counted

    def starts(self, rows: int) -> Integers:
        """Return the labels of all buckets, as (groups, buckets), once so many rows have come.

        A run's place is its first row. Its length is a power of two, so finer runs nest in it.
        """
        sizes = [rows] if self._group_rows is None else self._group_rows.tolist()
        places: Integers
        if self._options.is_automatic:
            lengths = [1 << (max(size - 1, 0) // self._runs).bit_length() for size in sizes]
            places = np.outer(lengths, np.arange(self._runs, dtype=np.int64))
            for group, recut in self._recut.items():
                places[group] = recut
        else:
            count = FEWER_BUCKETS if rows > _MANY_ROWS else self._options.buckets
            places = np.arange(count, dtype=np.int64) * (BUCKETS // count)
        return np.asarray((np.arange(len(sizes), dtype=np.int64)[:, None] << _PLACE_BITS) + places)

    def batches(self, source: LocalSource) -> Iterator[Batch]:
        """Read a source, and yield its rows with their buckets as their groups."""
        rows, group_rows = 0, np.zeros(len(self._index) if self._index else 0, np.int64)
        for whole in source.batches():
            starts = self.starts(rows + whole.chunk.rows)
            copies = whole.chunk.has_members or self._index or not self._options.is_automatic
            step = _SLICE_ROWS if copies else whole.chunk.rows
            for start in range(0, whole.chunk.rows, step):
                batch = whole.slice(start, start + step)
                if self._index:
                    codes, labels = self._within_groups(batch, self._index, starts, group_rows)
                elif self._options.is_automatic:
                    codes, labels = _runs(starts[0], rows + start, batch.chunk.rows)
                else:
                    codes, labels = self._hashed(batch, rows + start, starts.size), starts[0]
                group_ids = GroupIds(codes, GroupIndex.from_integers("bucket", labels))
                yield replace(batch, group_ids=group_ids, is_whole_source=False)
            rows += whole.chunk.rows

    def _hash(self, numbers: Integers, buckets: int) -> Words:
        seen = None if self._index else self.clusters
        return hash_and_count(numbers, self._salt, buckets.bit_length() - 1, seen)

    def _hashed(self, batch: Batch, first_row: int, buckets: int) -> Codes:
        """Return the bucket of each ungrouped row, from its cluster or its block."""
        rows, block = batch.chunk.rows, self._options.block or 1
        if batch.clusters:
            numbers, of_rows = _number_clusters(batch.clusters, batch.chunk.span)
            hashes = self._hash(numbers, buckets)
            return (
                Codes(hashes, buckets) if of_rows is None else Codes(of_rows, buckets, ranks=hashes)
            )
        numbers = np.arange(first_row // block, -(-(first_row + rows) // block), dtype=np.int64)
        codes = Codes(self._hash(numbers, buckets), buckets)
        if block > 1:
            codes = codes._replace(edges=np.append((numbers * block - first_row).clip(0), rows))
        return Codes(codes.per_row(), buckets) if 1 < block < SHORTEST_RUNS else codes

    def _within_groups(
        self, batch: Batch, index: GroupIndex, starts: Integers, group_rows: Integers
    ) -> tuple[Codes, Integers]:
        """Return each grouped row's bucket, and the buckets' labels. Count it in `group_rows`."""
        groups, ranks = group_of_rows(batch, index), np.empty(batch.chunk.rows, np.int64)
        _rank_within_groups.run(groups, group_rows, ranks)
        if self._options.is_automatic:
            buckets, first_runs = ranks, np.arange(0, starts.size, starts.shape[1], dtype=np.int64)
            _find_runs.run(
                groups, np.append(starts, starts[-1, 0] + 2**_PLACE_BITS), first_runs, buckets
            )
        else:
            numbers = unit_of_rows(batch, ranks, self._options)
            buckets = groups * starts.shape[1] + self._hash(numbers, starts.shape[1])
        codes, present = of_integers(buckets)
        return codes, starts.ravel()[present]

    def recut(self, buckets: Buckets, labels: Integers) -> bool:
        """Cut runs of equal weight in each group whose runs are too uneven. Return if any was."""
        weights, changed = np.abs(buckets.state.value_of(total_weight)[:, 0, 0]), False
        counts = np.add.reduceat(buckets.state.row_counts, buckets.edges[:-1])
        for group in np.flatnonzero(counts[:, SEEN] > self._runs).tolist():
            runs = slice(*buckets.edges[group : group + 2])
            enough = min(_ENOUGH_RUNS, counts[group, SCORED] / 4)
            if 0 < weights[runs].sum() < np.inf and effective_count(weights[runs]) < enough:
                # Take each old run's weight to be spread evenly over its rows.
                edges = np.append(labels[runs] - (group << _PLACE_BITS), counts[group, SEEN])
                before = np.append(0, weights[runs].cumsum())
                targets = (np.arange(1, self._runs) - 0.5) * (before[-1] / self._runs)
                self._recut[group] = np.append(0, np.interp(targets, before, edges)).astype(
                    np.int64
                )
                changed = True
        return changed


def _runs(starts: Integers, first_row: int, rows: int) -> tuple[Codes, Integers]:
    """Return the runs that some ungrouped rows fall in, and their labels. No row is copied."""
    within = (starts - first_row).clip(0, rows)
    present = np.flatnonzero(np.diff(within, append=rows))
    edges = np.append(within[present], rows)
    return Codes(np.arange(len(present), dtype=np.uint32), len(present), edges=edges), starts[
        present
    ]


@kernel(types.void(INDEX, INDEX, INDEX))
def _rank_within_groups(groups: Integers, counts: Integers, ranks: Integers) -> None:
    """Number each row among those of its group, going on from `counts`, which it updates."""
    for i in range(len(groups)):
        ranks[i] = counts[groups[i]]
        counts[groups[i]] += 1


@kernel(types.void(INDEX, INDEX, INDEX, INDEX))
def _find_runs(groups: Integers, starts: Integers, latest: Integers, ranks: Integers) -> None:
    """Replace each row's rank in its group by the index of its run among the sorted `starts`.

    `latest` has the run that each group has reached, and `starts` ends with a label beyond all.
    """
    for i in range(len(groups)):
        run, label = latest[groups[i]], (groups[i] << _PLACE_BITS) + ranks[i]
        while starts[run + 1] <= label:
            run += 1
        ranks[i] = latest[groups[i]] = run


def group_of_rows(batch: Batch, index: GroupIndex) -> Integers:
    """Return the id of each row's group in the index of an earlier read."""
    assert batch.keys
    codes, present = batch.keys.encode(batch.chunk.span)
    if (ids := index.find(present)).min() < 0:
        raise ValueError("The groups changed while they were being scored.")
    return ids[codes.per_row()]


def unit_of_rows(batch: Batch, positions: Integers, options: Resampling) -> Integers:
    """Return a number for each row's cluster; or without clusters, for its position's block."""
    if not batch.clusters:
        return positions // (options.block or 1)
    numbers, of_rows = _number_clusters(batch.clusters, batch.chunk.span)
    return numbers if of_rows is None else numbers[of_rows]


def _number_clusters(clusters: Keys, span: range) -> tuple[Integers, Words | None]:
    """Return a number for each cluster that is the same in any batch, and each row's cluster.

    Integer labels serve as they are: then the numbers are those of the rows, with None.
    """
    if (integers := clusters.whole_numbers(span)) is not None:
        return integers, None
    codes, index = clusters.encode(span)
    numbers, *others = (
        np.fromiter(map(_as_integer, kind.each("hashable", index.column(key))), np.int64)
        for key, kind in enumerate(index.types)
    )
    for more in others:
        numbers = random_bits(numbers, GOLDEN, np.uint64(0)).view(np.int64) + more
    return numbers, codes.per_row()


def _as_integer(label: Label) -> int:
    """Return a label as 64 bits: an integer's own, or a hash that every process agrees on."""
    if type(label) in (int, bool) and -(2**63) <= label < 2**64:
        return (int(label) + 2**63) % 2**64 - 2**63
    digest = hashlib.blake2b(ascii(label).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
