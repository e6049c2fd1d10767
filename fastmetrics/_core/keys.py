"""Floats as integers of the same order, whose ranges can be halved and bucketed exactly."""

import math

import numpy as np

from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.statistic import BLOCK, CELL
from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import bits_of, from_bits
from fastmetrics._jit.kernel import jitable, kernel

_MAGNITUDE = 2**63 - 1


@jitable
def key_of(value: float) -> int:
    """An int64 that orders as the floats do, and is the same for both zeros."""
    bits = bits_of(value)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@jitable
def from_key(key: int) -> float:
    return float(-from_bits(-key) if key < 0 else from_bits(key))


def from_keys(keys: Integers) -> Floats:
    values = np.empty(keys.shape)
    _from_keys.run(keys.ravel(), values.ravel())
    return values


@kernel(types.void(types.Array(types.int64, readonly=True), CELL))
def _from_keys(keys: Integers, values: Floats) -> None:
    for i in range(len(values)):
        values[i] = from_key(keys[i])


def bucket_tops(bottoms: Floats, shift: int) -> Floats:
    """The largest values that become these when `shift` low bits of their keys are cleared."""
    tops = np.empty(len(bottoms))
    _bucket_tops.run(bottoms, shift, tops)
    return tops


@kernel(types.void(BLOCK, types.int64, CELL))
def _bucket_tops(bottoms: Floats, shift: int, tops: Floats) -> None:
    for i in range(len(tops)):
        tops[i] = from_key(min(key_of(bottoms[i]) | ((1 << shift) - 1), key_of(math.inf)))
