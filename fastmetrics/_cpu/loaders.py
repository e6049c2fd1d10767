"""Loaders: kernels that convert strided values of any supported dtype to a block of float64.

A missing value becomes NaN. Each kernel is called as `load(address, stride, block)`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import from_bits, late_constant, ldexp, peek
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import CELL, Storage
from fastmetrics._views.chunk import BFLOAT16, Piece

# Converts one stored word, a NumPy scalar of the type that `decoding` gives, to a float.
Decoder: TypeAlias = Callable[[Any], float]

LOAD = types.void(types.int64, types.int64, CELL)
_load_kernel = kernel(LOAD, internal=True, prefetch=True)

MOST_INTERLEAVED = 8  # the most columns side by side whose stride gets a loader of its own
_NOT_A_TIME = np.iinfo(np.int64).min


@jitable
def _decode_number(word: Any) -> float:
    return np.float64(word)


@jitable
def _decode_bool(word: Any) -> float:
    return 1.0 if word else 0.0


@jitable
def _decode_time(word: Any) -> float:
    """Return the ticks of a datetime or a duration as a float, or NaN for NaT."""
    return np.nan if word == _NOT_A_TIME else np.float64(word)


def _make_short_float_decoder(mantissa_bits: int) -> Decoder:
    """Make a function that converts the bits of a 16-bit float to float64 by integer arithmetic.

    It needs no support for that format from the CPU.
    """
    top_exponent = 0x7FFF >> mantissa_bits
    bias = top_exponent // 2
    smallest_subnormal = 2.0 ** (1 - bias - mantissa_bits)

    @jitable
    def decode(word: Any) -> float:
        magnitude = np.int64(word) & 0x7FFF
        exponent = magnitude >> mantissa_bits
        rebias = 2047 - top_exponent if exponent == top_exponent else 1023 - bias
        normal = from_bits((magnitude << (52 - mantissa_bits)) + (rebias << 52))
        value = normal if exponent else np.int32(magnitude) * smallest_subnormal
        return float(-value if word & 0x8000 else value)

    return decode


_decode_float16, _decode_bfloat16 = _make_short_float_decoder(10), _make_short_float_decoder(7)


@cache
def decoding(encoding: np.dtype[Any] | str) -> tuple[type, Decoder, bool]:
    """Return how to read a dtype: the word type to load, its decoder, and whether to swap bytes."""
    if isinstance(encoding, str):
        return np.uint16, {BFLOAT16: _decode_bfloat16}[encoding], False
    swapped = not encoding.isnative
    if encoding.kind == "b":
        return np.uint8, _decode_bool, False
    if encoding.kind in "mM":
        return np.int64, _decode_time, swapped
    if encoding.type is np.float16:
        return np.uint16, _decode_float16, swapped
    return np.dtype(encoding.str[1:]).type, _decode_number, swapped


def loader(piece: Piece) -> Kernel:
    """Return the kernel that converts a piece's values to a block of float64."""
    if piece.values.itemsize > 8:
        return _load_extended
    return _make_loader(*decoding(piece.encoding or piece.values.dtype), _known_stride(piece))


def _known_stride(piece: Piece) -> int:
    """Return a piece's row stride if it is worth compiling into a kernel as a constant, or else 0.

    A constant stride allows vector loads, even of interleaved columns.
    """
    stride, size = piece.values.strides[0], piece.values.itemsize
    return stride if stride in range(size, (MOST_INTERLEAVED + 1) * size, size) else 0


def direct_storage(piece: Piece) -> Storage | None:
    """Return how a statistic's own loop can read a piece without a float64 copy, or else None.

    Only unmasked float32 and float64 at a small stride repay compiling such a loop.
    """
    dtype, stride = piece.values.dtype, _known_stride(piece)
    is_one_array = piece.missing is None and piece.rows == len(piece.values)
    if is_one_array and stride and dtype in (np.float32, np.float64):
        return Storage(_make_reader(np.float32 if dtype.itemsize == 4 else np.float64), stride)
    return None


@cache
def _make_reader(word: type) -> Callable[[Floats, int], float]:
    """Make a function that reads a row of one float type, at its kernel's constant stride."""

    @jitable
    def read(block: Floats, row: int) -> float:
        return _decode_number(peek(np.int64(block.ctypes.data), row * late_constant(), word, False))

    return read


def can_load(dtype: np.dtype[Any]) -> bool:
    """Return whether there is a loader that converts this dtype to float64."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return dtype.isnative and np.finfo(dtype).nmant == 63
    return dtype.kind in "biufmM"


@cache
def _make_loader(word: type, decode: Decoder, swapped: bool, known_stride: int) -> Kernel:
    """Make the kernel that loads and decodes words, at `known_stride`, or any stride if it is 0."""

    def load(address: int, stride: int, block: Floats) -> None:
        for i in range(len(block)):
            block[i] = decode(peek(address, i * (late_constant() or stride), word, swapped))

    return _load_kernel(load, constant=known_stride)


@_load_kernel
def _load_extended(address: int, stride: int, block: Floats) -> None:
    """Convert x86's 80-bit long doubles (64-bit mantissa, then exponent and sign) to float64."""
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
    """Set to NaN the values of a block whose byte in a NumPy mask is set."""
    for i in range(len(block)):
        block[i] = np.nan if peek(address, i * stride, np.uint8, False) else block[i]


@_load_kernel
def apply_validity(bit_address: int, _: int, block: Floats) -> None:
    """Set to NaN the values of a block whose bit in an Arrow validity bitmap is clear.

    `bit_address` counts bits, so it is 8 times the address plus the offset of the first bit.
    """
    address, first = bit_address >> 3, bit_address & 7
    for i in range(len(block)):
        bit = first + i
        valid = np.int64(peek(address, bit >> 3, np.uint8, False)) >> (bit & 7) & 1
        block[i] = block[i] if valid else np.nan
