"""A checksum of rows that ignores their order, to tell whether two reads saw the same rows."""

from dataclasses import dataclass
from functools import cache
from operator import itemgetter

import numpy as np

from fastmetrics._jit.intrinsics import bits_of
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import GOLDEN, Floats
from fastmetrics._statistics.statistic import Statistic, Summary, merge_kernel, update_kernel

CHECKSUM = 0  # the only field

# Hashes are summed modulo 2**52, which a float64 field holds exactly.
CHECKSUM_MASK = 2**52 - 1


@dataclass(frozen=True)
class Fingerprint(Statistic):
    """The sum of a hash of each row's truth, prediction and weight, which ignores their order."""

    width = CHECKSUM + 1
    cost = 0

    def update(self, weighted: bool) -> Kernel:
        return _make_update(weighted)

    def merge(self) -> Kernel:
        return _merge


fingerprint = Summary(Fingerprint(), itemgetter(CHECKSUM))


@jitable
def stir(state: np.uint64, value: float) -> np.uint64:
    """Mix a float into a 64-bit hash, and return the new hash. -0.0 hashes as 0.0 does."""
    state += np.uint64(bits_of(value + 0.0))
    state = (state ^ (state >> np.uint64(32))) * GOLDEN
    return (state ^ (state >> np.uint64(29))) * GOLDEN


@cache
def _make_update(weighted: bool) -> Kernel:
    """Make the kernel that adds the hashes of a block's rows, once they are known to be finite."""

    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        if not finite:
            return False
        checksum = np.uint64(cell[CHECKSUM])
        for i in range(len(y)):
            row_hash = stir(stir(stir(GOLDEN, y[i]), p[i]), w[i] if weighted else 1.0)
            checksum += row_hash >> np.uint64(12)
        cell[CHECKSUM] = checksum & np.uint64(CHECKSUM_MASK)
        return True

    return update


@merge_kernel
def _merge(cell: Floats, other: Floats) -> None:
    cell[CHECKSUM] = np.int64(cell[CHECKSUM] + other[CHECKSUM]) & CHECKSUM_MASK
