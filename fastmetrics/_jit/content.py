"""Computes a kernel's cache key: a digest of all that shapes its machine code, and nothing else.

A function counts by its bytecode and by every value that it reads from outside, the functions that
it calls included. Its name, comments, docstring and place in the file do not count. Nor does the
version of Numba, so that code built with one serves beside any other.
"""

import dis
import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, ModuleType, NoneType

import numpy as np

from fastmetrics._jit.intrinsics import Intrinsic

_COMPILER_MODULES = (
    "entry",
    "foreign",
    "intrinsics",
    "loss_checks",
    "lowering",
    "machine",
    "optimiser",
)
_COMMENTS_AND_SPACE = re.compile(rb'(?s)""".*?"""|#[^\n]*|\s+')
_LIBRARIES = ("math", "numpy")  # Numba compiles what a kernel takes from these by its name
_CONSTANT_OPCODES = frozenset(dis.hasconst)
_LOAD_GLOBAL, _CACHE = dis.opmap["LOAD_GLOBAL"], dis.opmap["CACHE"]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _digest_modules(*names: str) -> str | None:
    """Hash the source of some modules of this folder. Return None if it is not installed.

    They count by their text, since importing some of them would load Numba.
    """
    try:
        sources = [Path(__file__).with_name(f"{name}.py").read_bytes() for name in names]
    except OSError:
        return None
    return _digest(*(_COMMENTS_AND_SPACE.sub(b"", source) for source in sources))


# None where the package ships without source: a key then holds only within one process.
COMPILER = _digest_modules(*_COMPILER_MODULES)
_PYTHON = (sys.implementation.cache_tag, sys.platform, object.__basicsize__)


def key(*recipe: object) -> str:
    """Return the cache key of the machine code that is made from these functions and settings."""
    return _digest(COMPILER, _PYTHON, _describe(recipe))


def _describe(value: object) -> object:
    """Convert a value to plain data that differs wherever two values would compile differently."""
    if isinstance(value, np.generic | np.ndarray):
        return value.dtype.descr, value.shape, value.tobytes()
    if isinstance(value, NoneType | EllipsisType | int | float | complex | str | bytes | slice):
        return repr(value)
    if isinstance(value, FunctionType):
        return _describe_function(value)
    if isinstance(value, CodeType):
        return list(_describe_code(value, {}))
    if isinstance(value, frozenset):  # a constant, as in `x in {1, 2}`
        return sorted(map(repr, value))
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), *map(_describe, value)
    if isinstance(value, Intrinsic):
        module = value.define.__module__.rpartition(".")[2]
        source = () if module in _COMPILER_MODULES else (_digest_modules(module),)
        return "intrinsic", value.define.__name__, _describe(value.parameters), *source
    if isinstance(value, type):
        return value.__module__, value.__name__, getattr(value, "_fields", ())
    if isinstance(value, BuiltinFunctionType | np.ufunc):
        return repr(value), getattr(value, "__self__", np).__name__
    if isinstance(value, ModuleType) and value.__name__ in _LIBRARIES:
        return "module", value.__name__
    raise TypeError(f"A kernel cannot read {value!r}: a change to it would go unnoticed.")


@cache
def _describe_function(function: FunctionType) -> str:
    """Hash a function's bytecode, its defaults, and the globals and closure that it reads."""
    captured = tuple(cell.cell_contents for cell in function.__closure__ or ())
    body = list(_describe_code(function.__code__, function.__globals__))
    return _digest(body, _describe(captured), _describe(function.__defaults__))


def _describe_code(code: CodeType, scope: dict[str, object]) -> Iterator[object]:
    """Yield the instructions of a code object, with the values of its constants and globals.

    It decodes the bytecode itself, since `dis` would add 10 ms to a first call.
    """
    yield code.co_argcount, code.co_names, code.co_exceptiontable
    high, bytecode = 0, code.co_code
    for operation, low in zip(bytecode[::2], bytecode[1::2], strict=True):
        if operation == _CACHE:
            continue
        argument, high = high | low, 0
        if operation == dis.EXTENDED_ARG:
            high = argument << 8
        elif operation not in _CONSTANT_OPCODES:
            yield operation, argument
            if operation == _LOAD_GLOBAL and (name := code.co_names[argument >> 1]) in scope:
                yield _describe(scope[name])
        elif isinstance(constant := code.co_consts[argument], CodeType):
            yield list(_describe_code(constant, scope))
        else:
            yield operation, _describe(constant)
