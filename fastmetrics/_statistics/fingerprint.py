"""A checksum of rows that ignores their order, to tell whether two reads were the same."""

from dataclasses import dataclass
from functools import cache
from operator import itemgetter

import numpy as np

from fastmetrics._jit.intrinsics import bits_of
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import GOLDEN, Floats
from fastmetrics._statistics.statistic import Statistic, Summary, merge_kernel, update_kernel

DIGEST = 0

# Hashes are summed modulo 2**52, which a float64 field holds exactly.
DIGEST_MASK = 2**52 - 1


@dataclass(frozen=True)
class Fingerprint(Statistic):
    width = DIGEST + 1
    cost = 0

    def update(self, weighted: bool) -> Kernel:
        return _update(weighted)

    def merge(self) -> Kernel:
        return _merge


fingerprint = Summary(Fingerprint(), itemgetter(DIGEST))


@jitable
def stir(state: np.uint64, value: float) -> np.uint64:
    state += np.uint64(bits_of(value + 0.0))
    state = (state ^ (state >> np.uint64(32))) * GOLDEN
    return (state ^ (state >> np.uint64(29))) * GOLDEN


@cache
def _update(weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        if not finite:
            return False
        digest = np.uint64(cell[DIGEST])
        for i in range(len(y)):
            row = stir(stir(stir(GOLDEN, y[i]), p[i]), w[i] if weighted else 1.0)
            digest += row >> np.uint64(12)
        cell[DIGEST] = digest & np.uint64(DIGEST_MASK)
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    cell[DIGEST] = np.int64(cell[DIGEST] + other[DIGEST]) & DIGEST_MASK
