"""The symbols that an object file needs from the process that loads it.

LLVM ends the process if one is missing, and it may add some after the IR has been checked: where
Numba has found Intel's SVML, a loop that calls `exp` comes to call that library.
"""

import struct
from collections.abc import Iterator

_ELF, _ELF_SYMBOLS = b"\x7fELF", 2
_MACH_O_SYMBOLS, _MACH_O_UNDEFINED = 2, 1


def undefined(code: bytes) -> list[str]:
    """List them, for a 64-bit little-endian file: Mach-O on macOS, and ELF elsewhere."""
    starts = _of_elf(code) if code.startswith(_ELF) else _of_mach_o(code)
    return [code[start : code.index(0, start)].decode() for start in starts]


def _of_elf(code: bytes) -> Iterator[int]:
    """Yield where the name of each begins."""
    first, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + k * size) for k in range(count)]
    for kind, start, length, strings in sections:
        if kind == _ELF_SYMBOLS:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
                if name and not section:
                    yield sections[strings][1] + name


def _of_mach_o(code: bytes) -> Iterator[int]:
    (commands,), at = struct.unpack_from("<16xI", code), 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, at)
        if command == _MACH_O_SYMBOLS:
            start, count, strings = struct.unpack_from("<III", code, at + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if kind == _MACH_O_UNDEFINED:
                    yield strings + name + 1  # past its underscore
        at += size
