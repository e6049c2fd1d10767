"""Finds the level of code that this CPU can run, and loads such code into the process."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE = llvm.get_process_triple()
FAMILY = TRIPLE.partition("-")[0]

# The levels of the x86-64 ABI, with the features that each adds. Level 2 is not worth its time.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v3": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3 "
    "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
LEVELS = _X86_LEVELS if FAMILY == "x86_64" else {"generic": ""}

# What kernels take from the process that loads them, as the addresses of symbols. Python's own
# names for exceptions will not do: Numba gives them another meaning when it loads.
CLASSES: dict[type, str] = {
    kind: f"fastmetrics_{kind.__name__}" for kind in (np.ndarray, TypeError, IndexError)
}
PREFETCH_BYTES = "fastmetrics_prefetch_bytes"

# How far to prefetch: the best that was measured on an Ice Lake and a Zen 3, and on a Zen 5.
AHEAD_BYTES, _FAR_AHEAD_BYTES = 768, 4096
_FAR_SIGHTED = ("znver4", "znver5")  # the Zens that have AVX-512
AVX_512 = "x86-64-v4"

_METH_VARARGS = 1
_ELF_MAGIC, _ELF_SYMBOLS = b"\x7fELF", 2
_MACH_O_SYMBOLS, _MACH_O_UNDEFINED = 2, 1


@cache
def level() -> str:
    """Return the best instruction set level of this CPU, or a lower one from `NUMBA_CPU_NAME`."""
    best, *higher = LEVELS
    limit = os.environ.get("NUMBA_CPU_NAME")
    for name in higher:
        features = llvm.get_host_cpu_features()
        if limit in ("generic", best) or not all(map(features.get, LEVELS[name].split())):
            break
        best = name
    return best


def target(level: str) -> llvm.TargetMachine:
    """Return LLVM's target for a level of CPU, set to make code that loads at any address."""
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=level,
        features="-prefer-256-bit" if level == AVX_512 else "",
        opt=3,
        reloc={"x86_64": "static", "powerpc64le": "pic"}.get(FAMILY, "default"),
        jit=True,
    )


@cache
def _engine() -> llvm.ExecutionEngine:
    """Return the process's one linker of kernels, which knows the symbols that they need."""
    llvm.check_jit_execution()  # raises OSError where running new code would crash the process
    far = llvm.get_host_cpu_name() in _FAR_SIGHTED
    llvm.add_symbol(PREFETCH_BYTES, _FAR_AHEAD_BYTES if far else AHEAD_BYTES)
    for kind, symbol in CLASSES.items():
        llvm.add_symbol(symbol, id(kind))
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target(level()))


def absent_symbols(code: bytes) -> list[str]:
    """List the symbols that an object file needs and this process lacks.

    LLVM ends the process if one is missing, and it may add some after the IR has been checked:
    where Numba has found Intel's SVML, a loop that calls `exp` comes to call that library.
    """
    _engine()  # which lets LLVM search the process
    return [name for name in undefined_symbols(code) if not llvm.address_of_symbol(name)]


def undefined_symbols(code: bytes) -> list[str]:
    """List the symbols that an object file uses and does not define.

    The file is 64-bit and little-endian: Mach-O on macOS, and ELF elsewhere.
    """
    starts = _undefined_in_elf(code) if code.startswith(_ELF_MAGIC) else _undefined_in_mach_o(code)
    return [code[start : code.index(0, start)].decode() for start in starts]


def _undefined_in_elf(code: bytes) -> Iterator[int]:
    """Yield the offset in an ELF file of the name of each undefined symbol."""
    first, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + k * size) for k in range(count)]
    for kind, start, length, strings in sections:
        if kind == _ELF_SYMBOLS:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
                if name and not section:
                    yield sections[strings][1] + name


def _undefined_in_mach_o(code: bytes) -> Iterator[int]:
    """Yield the offset in a Mach-O file of the name of each undefined symbol."""
    (commands,), offset = struct.unpack_from("<16xI", code), 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, offset)
        if command == _MACH_O_SYMBOLS:
            start, count, strings = struct.unpack_from("<III", code, offset + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if kind == _MACH_O_UNDEFINED:
                    yield strings + name + 1  # past its underscore
        offset += size


def load(code: bytes, symbol: str) -> int:
    """Link an object file into the process, for good, and return the address of `symbol`."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


class _PyMethodDef(ctypes.Structure):
    """CPython's structure that describes a function written in C."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_PyMethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def builtin(name: str, address: int) -> Callable[..., Any]:
    """Wrap the C function at an address as a built-in Python function."""
    definition = _PyMethodDef(name.encode(), address, _METH_VARARGS, None)
    function: Callable[..., Any] = _new_builtin(definition, definition, None)  # which keeps it
    return function
