"""This CPU: the level of code that it can run, and loading that code into the process."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from fastmetrics._jit import symbols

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


@cache
def level() -> str:
    """The best level that the CPU has, or a lower one that `NUMBA_CPU_NAME` asks for."""
    best, *higher = LEVELS
    most = os.environ.get("NUMBA_CPU_NAME")
    for name in higher:
        has = llvm.get_host_cpu_features()
        if most in ("generic", best) or not all(map(has.get, LEVELS[name].split())):
            break
        best = name
    return best


def target(level: str) -> Any:
    """LLVM's model of a level, making code that may be loaded at any address."""
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=level,
        features="-prefer-256-bit" if level == AVX_512 else "",
        opt=3,
        reloc={"x86_64": "static", "powerpc64le": "pic"}.get(FAMILY, "default"),
        jit=True,
    )


@cache
def _engine() -> Any:
    llvm.check_jit_execution()  # raises OSError where running new code would crash the process
    far = llvm.get_host_cpu_name() in _FAR_SIGHTED
    llvm.add_symbol(PREFETCH_BYTES, _FAR_AHEAD_BYTES if far else AHEAD_BYTES)
    for kind, symbol in CLASSES.items():
        llvm.add_symbol(symbol, id(kind))
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target(level()))


def absent_symbols(code: bytes) -> list[str]:
    """List what an object file needs and this process lacks."""
    _engine()  # which lets LLVM search the process
    return [name for name in symbols.undefined(code) if not llvm.address_of_symbol(name)]


def load(code: bytes, symbol: str) -> int:
    """Link an object file into the process, for good, and give the address of its function."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


class _PyMethodDef(ctypes.Structure):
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
    """The Python function whose C code is at an address."""
    definition = _PyMethodDef(name.encode(), address, _METH_VARARGS, None)
    function: Callable[..., Any] = _new_builtin(definition, definition, None)  # which keeps it
    return function
