"""Captures a user's loss as a row function, with all that it reads fixed at one moment.

The loss is taken apart into plain data: its code, the values that it reads, and the same for each
Python function that it calls. That data gives its key, travels to a cluster by value, and is made
into new functions for whichever compiler needs them. So nothing that the user changes later can
reach it.
"""

import builtins
import collections
import copyreg
import dis
import hashlib
import importlib
import inspect
import marshal
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._jit import content, guard
from fastmetrics._jit.intrinsics import Definition, Intrinsic, NumbaType, multiply_add
from fastmetrics._publishing import RESTORERS, Reduction, reduce_as

# Numba knows what comes from these by its name.
_LIBRARIES = (
    *("builtins", "cmath", "heapq", "_heapq", "math", "operator", "_operator", "random"),
    *("numba", "numpy", "scipy"),
)
_VARIADIC_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_ARRAYS = (np.ndarray, np.memmap, np.recarray)

# Every loss so far, by key. None is freed, since machine code may hold the address of an array.
_LOSSES: dict[str, "Frozen"] = {}


class CompileError(Exception):
    """A user's loss cannot be compiled.

    It is no TypeError, which Numba would take to mean that another signature may do.
    """


class _Function(NamedTuple):
    """A captured Python function: its marshalled code, and each value that it reads."""

    code: bytes
    names: dict[str, object]  # the globals that it reads
    cells: list[object]
    defaults: list[object]


class _Call(NamedTuple):
    """A reference from captured code to a captured function."""

    number: int  # among the functions, which may call each other in a circle


class _Module(NamedTuple):
    """A captured module: its name, and the attributes that the code may read from it."""

    name: str
    attributes: dict[str, object] | None  # None for a library's
    constants: dict[str, object] | None = None  # those that are read from a library's


class _Tuple(NamedTuple):
    """A captured tuple: its items, and its field names if it is a named tuple."""

    items: list[object]
    fields: tuple[str, ...]


class Frozen(Intrinsic):
    """A captured loss, which kernels call as any row function.

    It gives NaN where the user's function is not finite, or raises.
    """

    def __init__(self, key: str, functions: list[_Function], lasting: bool) -> None:
        super().__init__(_define, key)
        self.key, self._functions = key, functions
        self.lasting = lasting  # whether the key means the same code in another process

    def __reduce__(self) -> Reduction:
        python = sys.implementation.cache_tag
        return reduce_as("loss", python, self.key, self._functions, self.lasting)

    def rebuild(self, decorate: Callable[[FunctionType], Any]) -> Any:
        """Return a new Python copy of the loss, with `decorate` applied to it and its callees."""
        return _rebuild(self._functions, decorate)


def _rebuild(functions: list[_Function], decorate: Callable[[FunctionType], Any]) -> Any:
    """Make Python functions of captured ones, decorate them all, and return the first."""
    plain = []
    for captured in functions:
        scope = {"__name__": __name__, "__builtins__": __builtins__}
        cells = tuple(CellType() for _ in captured.cells)
        plain.append(FunctionType(marshal.loads(captured.code), scope, closure=cells))
    for captured, function in zip(functions, plain, strict=True):
        function.__defaults__ = tuple(_thaw(value, plain) for value in captured.defaults) or None
    decorated = list(map(decorate, plain))
    for captured, function in zip(functions, plain, strict=True):
        for name, value in captured.names.items():
            function.__globals__[name] = _thaw(value, decorated)
        for cell, value in zip(function.__closure__ or (), captured.cells, strict=True):
            cell.cell_contents = _thaw(value, decorated)
    return decorated[0]


def nan_unless_finite(value: float) -> float:
    """Return a finite value as it is, and NaN for any other.

    A sum of finite values may be infinite too, so only NaN tells of a bad row.
    """
    return float(multiply_add(value, 0.0, value))


def _define(
    key: str, types: ModuleType, y: NumbaType, p: NumbaType, parameter: NumbaType
) -> Definition:
    """Compile the loss of this key as an intrinsic. Only this step loads Numba."""
    with guard.importing():
        from fastmetrics._jit import foreign
    return foreign.define_intrinsic(_LOSSES[key])


def _unpickled(python: str, key: str, functions: list[_Function], lasting: bool) -> Frozen:
    """Rebuild a pickled loss, or raise ValueError if its bytecode is another Python's."""
    if python != sys.implementation.cache_tag:
        raise ValueError(
            f"A loss was pickled as the bytecode of {python}, and this is "
            f"{sys.implementation.cache_tag}. Use the same version of Python on both sides."
        )
    if lasting and key not in _LOSSES:  # the key may be that of another release
        return freeze(_rebuild(functions, lambda function: function))
    return _intern(key, functions, lasting)


# Old pickles name `_unpickled` and these four classes, so they keep their names and their module.
_PICKLED_KINDS = {_Function: "function", _Call: "call", _Module: "module", _Tuple: "tuple"}
RESTORERS["loss"] = _unpickled
for _class, _kind in _PICKLED_KINDS.items():
    RESTORERS[_kind] = _class
    copyreg.pickle(_class, lambda part: reduce_as(_PICKLED_KINDS[type(part)], *part))


def _intern(key: str, functions: list[_Function], lasting: bool) -> Frozen:
    """Return the one `Frozen` of this key, so that equal losses share their kernels and sums."""
    with guard.LOCK:
        if key not in _LOSSES:
            _LOSSES[key] = Frozen(key, functions, lasting)
    return _LOSSES[key]


def freeze(function: FunctionType) -> Frozen:
    """Capture a function of y_true and y_pred, with the present value of all that it reads."""
    freezer = _Freezer()
    freezer.capture_function(function)
    return _intern(content.key(*freezer.facts), freezer.functions, freezer.lasting)


def _python_function(value: object) -> FunctionType | None:
    """Return the Python function that a value is, or else None.

    That under `numba.njit` counts too, unless it was given its types.
    """
    if getattr(value, "_can_compile", False) and not getattr(value, "locals", None):
        value = getattr(value, "py_func", None)
    return value if isinstance(value, FunctionType) else None


def _all_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and those of all the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _is_library(module: object) -> bool:
    """Return whether this is the name of a module whose contents Numba knows by name."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _may_change(value: object) -> bool:
    """Return whether an attribute of a library's module must be captured by value.

    That holds for data, for a module, which may lead to some, and for a user's function.
    """
    if isinstance(value, (*_SCALARS, tuple, np.ndarray, np.generic, ModuleType)):
        return True
    return bool(_python_function(value)) and not _is_library(value.__module__)


class _Freezer:
    """Walks a loss and all that it reads, collecting copies and the facts for its key."""

    def __init__(self) -> None:
        self.functions: list[_Function] = []
        self.facts: list[object] = []  # for the key: each thing that is met, in order
        self.lasting = True
        self._numbers: dict[FunctionType, int] = {}

    def capture_function(self, function: FunctionType) -> _Call:
        """Capture a function and all that it reads, unless it is known, and return a reference."""
        self.facts.append(("function", self._numbers.get(function)))
        if function not in self._numbers:
            self._numbers[function] = len(self.functions)
            code, scope = function.__code__, vars(builtins) | function.__globals__
            self.functions.append(captured := _Function(marshal.dumps(code), {}, [], []))
            bodies = list(_all_code(code))
            # A call may give its arguments by name.
            self.facts += [
                code,
                *((body.co_varnames, body.co_flags & _VARIADIC_FLAGS) for body in bodies),
            ]
            steps = [step for body in bodies for step in dis.get_instructions(body)]
            attributes = {name for body in bodies for name in body.co_names}
            read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
            captured.names.update(self._capture_names(scope, read, attributes))
            for cell in function.__closure__ or ():
                captured.cells.append(self._capture(_cell_contents(cell), attributes))
            for default in function.__defaults__ or ():
                captured.defaults.append(self._capture(default, attributes))
        return _Call(self._numbers[function])

    def _capture_names(
        self, scope: dict[str, Any], names: set[str], attributes: set[str]
    ) -> dict[str, object]:
        """Capture the value of each of these names that is in `scope`."""
        present = sorted(name for name in names if name in scope)
        self.facts.append(tuple(present))
        return {name: self._capture(scope[name], attributes - {name}) for name in present}

    def _capture(self, value: Any, attributes: set[str]) -> object:
        """Return a copy of a value that later changes cannot reach, and record it in `facts`.

        Of a module, only the `attributes` that the code may read are captured.
        """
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
            return _Tuple([self._capture(item, attributes) for item in value], fields)
        elif isinstance(value, ModuleType):
            scope = vars(value)
            if not _is_library(value.__name__):
                return _Module(value.__name__, self._capture_names(scope, attributes, attributes))
            self.facts.append(("library", value.__name__))
            names = {name for name in attributes & scope.keys() if _may_change(scope[name])}
            return _Module(value.__name__, None, self._capture_names(scope, names, attributes))
        elif isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is value:
            self.facts.append(value)
        elif _is_library(home) and getattr(sys.modules[str(home)], str(name), None) is value:
            self.facts.append(("from", home, name))
        elif function := _python_function(value):
            return self.capture_function(function)
        else:  # Numba may know it, as it does a ctypes function; but nothing here can describe it
            self.facts.append(os.urandom(16))
            self.lasting = False
        return value


def _cell_contents(cell: CellType) -> object:
    """Return the value of a closure's variable, or raise CompileError if it has none yet."""
    try:
        return cell.cell_contents
    except ValueError:
        raise CompileError("It reads a variable that has no value yet.") from None


def _thaw(value: object, functions: Sequence[object]) -> object:
    """Turn a captured value back into one that code can read, given the rebuilt `functions`."""
    if isinstance(value, _Call):
        return functions[value.number]
    if isinstance(value, _Tuple):
        items = tuple(_thaw(item, functions) for item in value.items)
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
    captured = value.attributes or value.constants or {}
    vars(module).update({name: _thaw(item, functions) for name, item in captured.items()})
    return module
