"""Kernels: functions compiled for one signature, which run without the GIL.

Fast maths is off everywhere, because it deletes compensation and undoes shifts. A loop
vectorises by summing with `intrinsics.accumulate`, which frees that one addition.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from fastmetrics._jit import cache, content, guard, machine
from fastmetrics._jit.intrinsics import CALLEES
from fastmetrics._jit.types import Signature

Function = TypeVar("Function", bound=Callable[..., Any])

CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "").strip() not in ("", "0")

# Symbols that mark the code of a user's loss: it calls Numba's helpers; it holds an address.
NEEDS_NUMBA, TRANSIENT = "fastmetrics_needs_numba", "fastmetrics_transient"

DEFINED: list["Kernel"] = []  # so far, which is how the build finds them


def jitable(function: Function) -> Function:
    """Let kernels call a function, which is inlined. It stays a Python function."""
    CALLEES.append((function, True))
    return function


def subroutine(function: Function) -> Function:
    """`jitable` for long code with several callers, which is then optimised only once."""
    CALLEES.append((function, False))
    return function


class Recipe(NamedTuple):
    """All that a kernel's code is made from. `optimiser` explains the tuning."""

    function: Callable[..., Any]
    signature: Signature
    internal: bool = False  # called only by other kernels
    prefetch: bool = False
    interleave: int = 0  # vectors at a time, in the kernel's own loops; 0 leaves it to LLVM
    constant: int = 0  # what `intrinsics.late_constant` gives
    checks_bounds: bool = CHECKS_BOUNDS
    loss: Any = None  # the user's `Frozen` function, if it calls one


class Kernel:
    """A function whose machine code is found, or else compiled, when it is first used."""

    run: Callable[..., Any]  # for Python
    address: int  # of an internal kernel, for `intrinsics.caller`

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        DEFINED.append(self)

    def __getattr__(self, name: str) -> Any:
        # Not `cached_property`: before Python 3.12 it has a lock, which a fork can inherit.
        if name not in ("run", "address") or self.recipe.internal != (name == "address"):
            raise AttributeError(name)
        with guard.LOCK:
            if name not in vars(self):
                found = self._load()
                title = self.recipe.function.__name__
                vars(self)[name] = found if name == "address" else machine.builtin(title, found)
        return vars(self)[name]

    @property
    def symbol(self) -> str:
        return f"k{content.key(self.recipe, machine.FAMILY)}"

    def compile(self, levels: Iterable[str]) -> dict[str, bytes]:
        """An object file for each level of CPU."""
        symbol, recipe = self.symbol, self.recipe
        with guard.importing():
            from fastmetrics._jit import lowering, optimiser
        with guard.LOCK, guard.collector_paused():
            module = lowering.lower(recipe, symbol)
            return {level: optimiser.emit(module, level, recipe.prefetch) for level in levels}

    def _load(self) -> int:
        symbol, level = self.symbol, machine.level()
        name = cache.name(symbol, level)
        code = cache.find(name)
        if code is None or _absent_symbols(code):
            cache.report_failed_build()
            code = self.compile([level])[level]
            if absent := _absent_symbols(code):
                raise RuntimeError(f"A compiled kernel calls {absent[0]}, which is not loaded.")
            if TRANSIENT.encode() not in code:
                cache.save(name, code)
        with guard.undisturbed():
            return machine.load(code, symbol)


def _absent_symbols(code: bytes) -> list[str]:
    """List the symbols that the code lacks, once Numba is loaded if it may provide them."""
    with guard.undisturbed():
        absent = machine.absent_symbols(code)
    if not (absent or NEEDS_NUMBA.encode() in code):
        return []
    with guard.importing():
        from fastmetrics._jit import lowering  # noqa: F401 - it loads Numba
    return machine.absent_symbols(code)


def kernel(signature: Signature, **options: Any) -> Callable[..., Kernel]:
    """Make the decorated function a `Kernel`. The options are those of `Recipe`."""
    return lambda function, **more: Kernel(Recipe(function, signature, **options, **more))


def variants(*common: Any) -> Callable[[Callable[[Any], Kernel]], Callable[[Any], Kernel]]:
    """Cache a function that makes kernels, and define these now, so that they are prebuilt."""

    def decorate(make: Callable[[Any], Kernel]) -> Callable[[Any], Kernel]:
        cached = functools.cache(make)
        for argument in common:
            cached(argument)
        return cached

    return decorate
