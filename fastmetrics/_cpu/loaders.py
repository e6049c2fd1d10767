"""Kernels that widen a strided run of stored values to a block of float64.

A missing value becomes NaN. Each kernel is `load(address, stride, block)`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import from_bits, late_constant, ldexp, peek
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import CELL, Storage
from fastmetrics._views.chunk import BFLOAT16, Piece

LOAD = types.void(types.int64, types.int64, CELL)
_load_kernel = kernel(LOAD, internal=True, prefetch=True)

MOST_INTERLEAVED = 8
_NOT_A_TIME = np.iinfo(np.int64).min


@jitable
def _number(word: Any) -> float:
    return np.float64(word)


@jitable
def _truth_value(word: Any) -> float:
    return 1.0 if word else 0.0


@jitable
def _ticks(word: Any) -> float:
    return np.nan if word == _NOT_A_TIME else np.float64(word)


def _short_float(mantissa_bits: int) -> Any:
    """The decoder of a 16-bit float, with no help from the CPU."""
    top = 0x7FFF >> mantissa_bits
    bias = top // 2
    least = 2.0 ** (1 - bias - mantissa_bits)

    @jitable
    def decode(word: Any) -> float:
        magnitude = np.int64(word) & 0x7FFF
        exponent = magnitude >> mantissa_bits
        rebias = 2047 - top if exponent == top else 1023 - bias
        normal = from_bits((magnitude << (52 - mantissa_bits)) + (rebias << 52))
        value = normal if exponent else np.int32(magnitude) * least
        return float(-value if word & 0x8000 else value)

    return decode


_half, _brain = _short_float(10), _short_float(7)


@cache
def decoding(encoding: np.dtype[Any] | str) -> tuple[type, Any, bool]:
    """The word to read, how to make a float of it, and whether to swap its bytes."""
    if isinstance(encoding, str):
        return np.uint16, {BFLOAT16: _brain}[encoding], False
    swapped = not encoding.isnative
    if encoding.kind == "b":
        return np.uint8, _truth_value, False
    if encoding.kind in "mM":
        return np.int64, _ticks, swapped
    if encoding.type is np.float16:
        return np.uint16, _half, swapped
    return np.dtype(encoding.str[1:]).type, _number, swapped


def loader(piece: Piece) -> Kernel:
    """The kernel for a piece's values."""
    if piece.values.itemsize > 8:
        return _load_extended
    return _loader(*decoding(piece.encoding or piece.values.dtype), _known_stride(piece))


def _known_stride(piece: Piece) -> int:
    """A stride worth compiling in, or 0. It gives vector loads, even of interleaved columns."""
    stride, size = piece.values.strides[0], piece.values.itemsize
    return stride if stride in range(size, (MOST_INTERLEAVED + 1) * size, size) else 0


def direct_storage(piece: Piece) -> Storage | None:
    """How a statistic's own loop can read a piece, for the layouts that repay compiling it."""
    dtype, stride = piece.values.dtype, _known_stride(piece)
    one_run = piece.missing is None and piece.rows == len(piece.values)
    if one_run and stride and dtype in (np.float32, np.float64):
        return Storage(_reader(np.float32 if dtype.itemsize == 4 else np.float64), stride)
    return None


@cache
def _reader(word: type) -> Callable[[Floats, int], float]:
    @jitable
    def read(block: Floats, row: int) -> float:
        return _number(peek(np.int64(block.ctypes.data), row * late_constant(), word, False))

    return read


def can_load(dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f" and dtype.itemsize > 8:
        return dtype.isnative and np.finfo(dtype).nmant == 63
    return dtype.kind in "biufmM"


@cache
def _loader(word: type, decode: Any, swapped: bool, known_stride: int) -> Kernel:
    def load(address: int, stride: int, block: Floats) -> None:
        for i in range(len(block)):
            block[i] = decode(peek(address, i * (late_constant() or stride), word, swapped))

    return _load_kernel(load, constant=known_stride)


@_load_kernel
def _load_extended(address: int, stride: int, block: Floats) -> None:
    """x86's 80-bit long double: a 64-bit mantissa, then the exponent and sign."""
    for i in range(len(block)):
        mantissa = peek(address, i * stride, np.uint64, False)
        top = np.int64(peek(address, i * stride + 8, np.uint16, False))
        if top & 0x7FFF == 0x7FFF and mantissa << np.uint64(1):
            block[i] = np.nan
        else:
            value = ldexp(np.float64(mantissa), (top & 0x7FFF) - 16383 - 63)
            block[i] = -value if top & 0x8000 else value


@_load_kernel
def apply_mask(address: int, stride: int, block: Floats) -> None:
    """Blank the values whose byte is set."""
    for i in range(len(block)):
        block[i] = np.nan if peek(address, i * stride, np.uint8, False) else block[i]


@_load_kernel
def apply_validity(bit_address: int, _: int, block: Floats) -> None:
    """Blank the values whose bit is clear. The address counts bits."""
    address, first = bit_address >> 3, bit_address & 7
    for i in range(len(block)):
        bit = first + i
        valid = np.int64(peek(address, bit >> 3, np.uint8, False)) >> (bit & 7) & 1
        block[i] = block[i] if valid else np.nan
