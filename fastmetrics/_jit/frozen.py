"""A user's function of y_true and y_pred as a term, with all that it reads fixed at one moment.

It is taken apart into plain data: its code, the values that it reads, and the same for each Python
function that it calls. That data gives its key, travels to a cluster by value, and is made into new
functions for whichever compiler needs them. So nothing that the user changes later can reach it.
"""

import builtins
import collections
import dis
import hashlib
import importlib
import inspect
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._jit import content, guard
from fastmetrics._jit.intrinsics import Intrinsic, multiply_add

# Numba knows what comes from these by its name.
_LIBRARIES = (
    *("builtins", "cmath", "heapq", "_heapq", "math", "operator", "_operator", "random"),
    *("numba", "numpy", "scipy"),
)
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_ARRAYS = (np.ndarray, np.memmap, np.recarray)

_MADE: dict[str, "Frozen"] = {}  # for good, since machine code may hold the address of an array


class CompileError(Exception):
    """Not a TypeError, which Numba would take to mean that another signature may do."""


class _Function(NamedTuple):
    code: bytes
    names: dict[str, Any]
    cells: list[Any]
    defaults: list[Any]


class _Call(NamedTuple):
    number: int  # among the functions, which may call each other in a circle


class _Module(NamedTuple):
    name: str
    attributes: dict[str, Any] | None  # None for a library's
    constants: dict[str, Any] | None = None  # those that are read from a library's


class _Tuple(NamedTuple):
    items: list[Any]
    fields: tuple[str, ...]


class Frozen(Intrinsic):
    """Kernels call it as any term. It is NaN where the function is not finite, or raises."""

    def __init__(self, key: str, functions: list[_Function], lasting: bool) -> None:
        super().__init__(_define, key)
        self.key, self._functions = key, functions
        self.lasting = lasting  # whether the key means the same code in another process

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (sys.implementation.cache_tag, self.key, self._functions, self.lasting)

    def built(self, decorate: Callable[[FunctionType], Any]) -> Any:
        """A new copy of the function. It and each that it calls are decorated."""
        return _built(self._functions, decorate)


def _built(functions: list[_Function], decorate: Callable[[FunctionType], Any]) -> Any:
    plain = []
    for own in functions:
        scope = {"__name__": __name__, "__builtins__": __builtins__}
        cells = tuple(CellType() for _ in own.cells)
        plain.append(FunctionType(marshal.loads(own.code), scope, closure=cells))
    for own, function in zip(functions, plain, strict=True):
        function.__defaults__ = tuple(_thawed(each, plain) for each in own.defaults) or None
    decorated = list(map(decorate, plain))
    for own, function in zip(functions, plain, strict=True):
        function.__globals__.update({k: _thawed(v, decorated) for k, v in own.names.items()})
        for cell, value in zip(function.__closure__ or (), own.cells, strict=True):
            cell.cell_contents = _thawed(value, decorated)
    return decorated[0]


def nan_unless_finite(value: float) -> float:
    """A sum of finite terms may be infinite too, so only NaN tells of a bad row."""
    return float(multiply_add(value, 0.0, value))


def _define(key: str, types: Any, y: Any, p: Any, parameter: Any) -> Any:
    with guard.importing():
        from fastmetrics._jit import foreign
    return foreign.define_intrinsic(_MADE[key])


def _unpickled(python: str, key: str, functions: list[_Function], lasting: bool) -> Frozen:
    if python != sys.implementation.cache_tag:
        raise ValueError(
            f"A loss was pickled as the bytecode of {python}, and this is "
            f"{sys.implementation.cache_tag}. Use the same version of Python on both sides."
        )
    if lasting and key not in _MADE:  # the key may be that of another release
        return freeze(_built(functions, lambda function: function))
    return _one_of(key, functions, lasting)


def _one_of(key: str, functions: list[_Function], lasting: bool) -> Frozen:
    """Equal losses are one object, and so share their kernels and their sums."""
    with guard.LOCK:
        if key not in _MADE:
            _MADE[key] = Frozen(key, functions, lasting)
    return _MADE[key]


def freeze(function: FunctionType) -> Frozen:
    freezer = _Freezer()
    freezer.function(function)
    return _one_of(content.key(*freezer.facts), freezer.functions, freezer.lasting)


def _python_function(value: Any) -> FunctionType | None:
    """A plain function, or the one under `numba.njit` unless that was given its types."""
    if getattr(value, "_can_compile", False) and not getattr(value, "locals", None):
        value = getattr(value, "py_func", None)
    return value if isinstance(value, FunctionType) else None


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _is_of_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _may_change(value: Any) -> bool:
    """Whether an attribute of a library's module is data or may lead to some, or is a user's."""
    if isinstance(value, (*_SCALARS, tuple, np.ndarray, np.generic, ModuleType)):
        return True
    return bool(_python_function(value)) and not _is_of_library(value.__module__)


class _Freezer:
    def __init__(self) -> None:
        self.functions: list[_Function] = []
        self.facts: list[Any] = []  # for the key: each thing that is met, in order
        self.lasting = True
        self._numbers: dict[FunctionType, int] = {}

    def function(self, function: FunctionType) -> _Call:
        self.facts.append(("function", self._numbers.get(function)))
        if function not in self._numbers:
            self._numbers[function] = len(self.functions)
            code, scope = function.__code__, vars(builtins) | function.__globals__
            self.functions.append(own := _Function(marshal.dumps(code), {}, [], []))
            # A call may give its arguments by name.
            self.facts += [code, *((k.co_varnames, k.co_flags & _STARS) for k in _all_code(code))]
            steps = [step for each in _all_code(code) for step in dis.get_instructions(each)]
            attributes = {name for each in _all_code(code) for name in each.co_names}
            read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
            own.names.update(self._values(scope, read, attributes))
            own.cells.extend(self._value(_held(c), attributes) for c in function.__closure__ or ())
            own.defaults.extend(
                self._value(each, attributes) for each in function.__defaults__ or ()
            )
        return _Call(self._numbers[function])

    def _values(self, scope: Any, names: set[str], attributes: set[str]) -> dict[str, Any]:
        found = sorted(name for name in names if name in scope)
        self.facts.append(tuple(found))
        return {name: self._value(scope[name], attributes - {name}) for name in found}

    def _value(self, value: Any, attributes: set[str]) -> Any:
        """`attributes` are those that the code may take from a module."""
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if type(value) in _SCALARS:
            self.facts.append(value)
        elif type(value) in _ARRAYS or isinstance(value, np.generic):
            copy = np.array(value, order="C", subok=type(value) is np.recarray).copy()
            value = copy[() if isinstance(value, np.generic) else ...]
            digest = hashlib.sha256(value.tobytes()).hexdigest()
            self.facts.append((type(value), str(value.dtype), value.shape, digest))
        elif isinstance(value, tuple):
            self.facts.append(("tuple", len(value), fields := getattr(value, "_fields", ())))
            return _Tuple([self._value(each, attributes) for each in value], fields)
        elif isinstance(value, ModuleType):
            if _is_of_library(value.__name__):
                self.facts.append(("library", value.__name__))
                names = {k for k in attributes & vars(value).keys() if _may_change(vars(value)[k])}
                return _Module(value.__name__, None, self._values(vars(value), names, attributes))
            return _Module(value.__name__, self._values(vars(value), attributes, attributes))
        elif isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is value:
            self.facts.append(value)
        elif _is_of_library(home) and getattr(sys.modules[str(home)], str(name), None) is value:
            self.facts.append(("from", home, name))
        elif function := _python_function(value):
            return self.function(function)
        else:  # Numba may know it, as it does a ctypes function; but nothing here can describe it
            self.facts.append(os.urandom(16))
            self.lasting = False
        return value


def _held(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise CompileError("It reads a variable that has no value yet.") from None


def _thawed(value: Any, functions: list[Any]) -> Any:
    if isinstance(value, _Call):
        return functions[value.number]
    if isinstance(value, _Tuple):
        items = tuple(_thawed(each, functions) for each in value.items)
        named: Any = collections.namedtuple
        return named("Constants", value.fields)(*items) if value.fields else items
    if not isinstance(value, _Module):
        return value
    module = ModuleType(value.name)
    if value.attributes is None:
        library = importlib.import_module(value.name)
        if not value.constants:
            return library
        vars(module).update(vars(library))
    own = value.attributes or value.constants or {}
    vars(module).update({k: _thawed(v, functions) for k, v in own.items()})
    return module
