"""Buckets for resampling: rows, or whole clusters, go to one by a seeded hash.

Dealing rows in turn would not do. Sorted rows would make the buckets too much alike, and the
intervals too narrow.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._backends import bins, tiles
from fastmetrics._backends.groups import Codes
from fastmetrics._backends.hashing import hashed_and_noted
from fastmetrics._core.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._core.plan import Plan
from fastmetrics._sources.arrays import ArraySource
from fastmetrics._sources.factors import Keys
from fastmetrics._sources.labels import Label, LabelType

BUCKETS = 1024
_SLAB_ROWS = 2**22


def buckets_for(rows: int) -> int:
    """Many rows have fewer buckets, which stay in cache. Each stands for four neighbours."""
    return BUCKETS if rows <= 2**20 else BUCKETS // 4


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


def _codes(clusters: Keys, span: range, salt: np.uint64, bits: int, seen: set[int]) -> Codes:
    if (whole := clusters.whole_numbers(span)) is not None:
        return hashed_and_noted(whole, salt, bits, seen)
    factors, types = clusters.factorise(span)
    present = np.flatnonzero(factors.occurring())
    numbers, *others = (
        _as_integers(key[present], own) for key, own in zip(factors.keys, types, strict=True)
    )
    for more in others:
        numbers = random_bits(numbers, GOLDEN, np.uint64(0)).view(np.int64) + more
    codes = np.zeros(factors.size, np.uint32)
    codes[present] = hashed_and_noted(numbers, salt, bits, seen)
    return codes.take(factors.codes)


def reduce(
    plans: list[Plan],
    sources: list[ArraySource],
    clusters: Keys | None,
    first_row: int,
    seed: int,
    seen: set[int],
) -> Iterator[tuple[int, ArraySource, Integers, Floats]]:
    """For each slab of each source: the source's number, the slab, some buckets and their cells.

    `seen` gains a hash of each cluster, until it holds more than are counted.
    """
    rows, salt = sources[0].rows, np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    count = buckets_for(first_row + rows)
    bits, places = count.bit_length() - 1, np.arange(0, BUCKETS, BUCKETS // count, dtype=np.int64)
    step = _SLAB_ROWS if clusters else rows
    for start in range(0, rows, step):
        span = range(rows)[start : start + step]
        codes = _codes(clusters, span, salt, bits, seen) if clusters else None
        for number, (plan, source) in enumerate(zip(plans, sources, strict=True)):
            slab = source.slab(span.start, span.stop)
            with slab.naming_bad_values():
                if codes is None:
                    cells = tiles.reduce(plan, slab.chunk, first_row, salt, bits)
                else:
                    cells = bins.reduce(plan, slab.chunk, codes, count)[0]
            yield number, slab, places, cells
