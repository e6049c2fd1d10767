"""Buckets for resampling: rows, or whole clusters, go to one by a seeded hash.

Dealing rows in turn would not do. Sorted rows would make the buckets too much alike, and the
intervals too narrow.
"""

import datetime
import zlib
from collections.abc import Iterator

import numpy as np

from fastmetrics._backends import bins, tiles
from fastmetrics._backends.groups import Codes
from fastmetrics._backends.hashing import hashed
from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.plan import Plan
from fastmetrics._sources.arrays import ArraySource
from fastmetrics._sources.labels import Keys, Label

BUCKETS = 1024
_SLAB_ROWS = 2**22


def buckets_for(rows: int) -> int:
    """Many rows have fewer buckets, which stay in cache. Each stands for four neighbours."""
    return BUCKETS if rows <= 2**20 else BUCKETS // 4


def _as_integer(label: Label) -> int:
    """The same for equal labels, in any process."""
    if isinstance(label, tuple):
        label = str(list(map(_as_integer, label)))
    if isinstance(label, int | float) and label == int(label):
        return (int(label) + 2**63) % 2**64 - 2**63
    if isinstance(label, datetime.datetime) and label.tzinfo:
        label = label.timestamp()
    return zlib.crc32(ascii(label).encode())


def _codes(clusters: Keys, span: range, salt: np.uint64, bits: int) -> Codes:
    if (whole := clusters.whole_numbers(span)) is not None:
        return hashed(whole, salt, bits)
    factors = clusters.factorise(span)[0]
    labels, *others = factors.keys
    if others or labels.dtype == object:
        plain = factors.labels(np.arange(factors.size))
        labels = np.fromiter(map(_as_integer, plain), np.int64, factors.size)
    return hashed(labels.astype(np.int64), salt, bits).take(factors.codes)


def reduce(
    plans: list[Plan], sources: list[ArraySource], clusters: Keys | None, first_row: int, seed: int
) -> Iterator[tuple[int, ArraySource, Integers, Floats]]:
    """For each slab of each source: the source's number, the slab, some buckets and their cells."""
    rows, salt = sources[0].rows, np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    count = buckets_for(first_row + rows)
    bits, places = count.bit_length() - 1, np.arange(0, BUCKETS, BUCKETS // count)
    step = _SLAB_ROWS if clusters else rows
    for start in range(0, rows, step):
        span = range(rows)[start : start + step]
        codes = _codes(clusters, span, salt, bits) if clusters else None
        for number, (plan, source) in enumerate(zip(plans, sources, strict=True)):
            slab = source.slab(span.start, span.stop)
            with slab.naming_bad_values():
                if codes is None:
                    cells = tiles.reduce(plan, slab.chunk, first_row, salt, bits)
                else:
                    cells = bins.reduce(plan, slab.chunk, codes, count)[0]
            yield number, slab, places, cells
