"""Resampling buckets, with no pass over the data.

A bucket's share of an aggregate is the aggregate of all buckets less that without it. A resample
adds up those shares, each as often as its bucket is drawn. For a sum that is exact, and for a
variance it is right to first order. So one matrix product gives every resample, and a metric's own
formula finishes them. Where one bucket outweighs the rest, first order is not enough, and each
resample's cells are merged in full.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu.program import merge_into, merge_pairwise
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import accumulate_product
from fastmetrics._jit.kernel import kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import MATRIX, Layout

_RESAMPLES = 2000  # are drawn at a time
_IN_EACH_TAIL = 40
MOST_RESAMPLES = 200_000
_FEW = 16  # buckets; one resample in ten million draws none of so many


def padded(layout: Layout, cells: Floats, count: int) -> Floats:
    """Append empty buckets, to make so many."""
    empty = np.tile(layout.identity(cells.shape[1]), (count - len(cells), 1, 1))
    return np.concatenate([cells, empty])


def block_numbers(runs: int, blocks: int) -> Integers:
    """Return the block of each run, when neighbours are merged into so many blocks."""
    return np.arange(runs, dtype=np.int64) * blocks // runs


def all_but_one(layout: Layout, cells: Floats) -> Floats:
    """Return, for each bucket, all the others merged."""
    count = len(cells)
    cells = padded(layout, cells, count + 1) if count % 2 else cells
    others: Floats = cells[np.arange(len(cells), dtype=np.int64) ^ 1]
    if len(cells) > 2:
        other_pairs = all_but_one(layout, merge_pairwise(layout, cells[::2], cells[1::2]))
        others = merge_pairwise(layout, other_pairs.repeat(2, axis=0), others)
    return others[:count]


def shares(whole: float, without: Floats) -> Floats:
    """Return each bucket's share of an aggregate, given the aggregate without each bucket.

    The shares are adjusted to add up to the whole.
    """
    raw = whole - without
    size = np.abs(raw).sum()
    return raw - (raw.sum() - whole) * (np.abs(raw) / size) if size else raw + whole / len(raw)


def tail_share(confidence: float, count: float, widening: float = 1.0) -> float:
    """Return the share of resamples to leave beyond each bound, for `count` buckets.

    The interval is made wider by the factor `widening`.

    Plain percentiles are too narrow for few buckets, as the normal is beside Student's t. This is
    Hesterberg's expansion, with the t quantile from its series in 1 / degrees of freedom.
    """
    z, inverse = NormalDist().inv_cdf(0.5 + confidence / 2), 1 / (count - 1)
    t = z + inverse * (
        (z**3 + z) / 4
        + inverse * (5 * z**5 + 16 * z**3 + 3 * z) / 96
        + inverse**2 * (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    )
    return math.erfc(widening * t * math.sqrt(count * inverse / 2)) / 2


def resamples_for(tail: float) -> int:
    """Return how many resamples put enough of them beyond a bound with this tail."""
    return _RESAMPLES * math.ceil(min(_IN_EACH_TAIL / max(tail, 1e-9), MOST_RESAMPLES) / _RESAMPLES)


def _picks(seed: int, batch: int, buckets: int) -> NDArray[np.int64]:
    """Draw buckets with replacement for one batch of resamples, as (resamples, buckets)."""
    return np.random.default_rng([seed, batch]).integers(buckets, size=(_RESAMPLES, buckets))


def is_lopsided(table: Floats) -> bool:
    """Return whether some aggregate's shares are too uneven for `resampled_sums`.

    They are if one bucket has a quarter of them, or if a few dwarf the rest: a resample without
    those few would then be lost in their rounding.
    """
    sizes = np.sort(np.abs(table))
    totals, rest = sizes.sum(axis=1), sizes[:, :-_FEW].sum(axis=1)
    dwarfed = rest < 1e-9 * totals if table.shape[1] > _FEW else False
    return bool(((sizes[:, -1] > totals / 4) | dwarfed).any())


def merged_resamples(layout: Layout, cells: Floats, seed: int, resamples: int) -> Floats:
    """Merge the cells of the buckets that each resample draws, as `resampled_sums` draws them."""
    totals = padded(layout, cells[:0], resamples)
    for batch, into in enumerate(np.split(totals, resamples // _RESAMPLES)):
        places = np.arange(_RESAMPLES, dtype=np.int64).repeat(len(cells))
        merge_into(layout, into, places, cells, _picks(seed, batch, len(cells)).ravel())
    return totals


@lru_cache(maxsize=16)
def _draws(seed: int, batch: int, buckets: int) -> NDArray[np.int8]:
    """Count how often each resample of a batch draws each bucket."""
    picks = _picks(seed, batch, buckets)
    picks += buckets * np.arange(_RESAMPLES, dtype=np.int64)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.int8)


@kernel(types.void(MATRIX, types.Array(types.int8, 2), MATRIX))
def _product(table: Floats, draws: NDArray[np.int8], out: Floats) -> None:
    """Multiply `table` by the transpose of `draws`. BLAS's bits would vary with its threads."""
    for resample in range(len(draws)):
        for aggregate in range(len(table)):
            counts, shares, total = draws[resample], table[aggregate], 0.0
            for bucket in range(len(shares)):
                total = accumulate_product(total, float(counts[bucket]), shares[bucket])
            out[aggregate, resample] = total


def resampled_sums(table: Floats, seed: int, resamples: int) -> Floats:
    """Add up shares, shaped (aggregates, buckets), in each resample: (aggregates, resamples)."""
    out = np.empty((resamples // _RESAMPLES, len(table), _RESAMPLES))
    for batch, into in enumerate(out):
        _product.run(table, _draws(seed, batch, table.shape[1]), into)
    return np.concatenate(out, axis=1)


def bounds(value: float, draws: Floats, tail: float) -> tuple[float, float]:
    """Return the percentiles of the draws at both tails, stretched to hold the value itself."""
    low, high = percentiles(draws, tail)
    return min(low, value), max(high, value)


def percentiles(draws: Floats, tail: float) -> tuple[float, float]:
    """Return `np.quantile` at both tails, without its overhead."""
    last, ordered = len(draws) - 1, np.sort(draws)
    rank, fraction = divmod(tail * last, 1)
    low, high = ordered[[int(rank), last - int(rank)]].tolist()
    above, below = ordered[[int(rank) + 1, last - int(rank) - 1]].tolist()
    return low + fraction * (above - low), high + fraction * (below - high)
