"""Seeded hashes of whole numbers, as small codes."""

import numpy as np

from fastmetrics._backends import threads
from fastmetrics._backends.groups import Codes, shares
from fastmetrics._core.arithmetic import Integers, random_bits
from fastmetrics._jit import types
from fastmetrics._jit.kernel import kernel


@kernel(
    types.void(
        types.Array(types.int64, readonly=True),
        types.int64,
        *[types.uint64] * 2,
        types.Array(types.uint32),
    )
)
def _hash(numbers: Integers, first: int, salt: np.uint64, shift: np.uint64, codes: Codes) -> None:
    if len(numbers):
        for i in range(len(codes)):
            codes[i] = random_bits(numbers[i], salt, shift)
    else:
        for i in range(len(codes)):
            codes[i] = random_bits(first + i, salt, shift)


def hashed(numbers: Integers | range, salt: np.uint64, bits: int) -> Codes:
    """A code of so many bits for each number."""
    codes, cuts = np.empty(len(numbers), np.uint32), shares(len(numbers))

    def work(task: int) -> None:
        own = numbers[cuts[task]]
        given = (np.empty(0, np.int64), own.start) if isinstance(own, range) else (own, 0)
        _hash.run(*given, int(salt), 64 - bits, codes[cuts[task]])

    threads.each(work, len(cuts))
    return codes
