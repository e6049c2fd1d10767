"""Defines kernels: functions compiled for one signature, which run without the GIL.

Fast maths is off everywhere, because it deletes compensation and undoes shifts. A loop
vectorises by summing with `intrinsics.accumulate`, which lets that one addition be reordered.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fastmetrics._jit import cache, content, guard, machine
from fastmetrics._jit.intrinsics import CALLEES
from fastmetrics._jit.types import Signature

if TYPE_CHECKING:  # a call without a user's loss does not wait for this to load
    from fastmetrics._jit.frozen import Frozen

Function = TypeVar("Function", bound=Callable[..., Any])

CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "").strip() not in ("", "0")

# Symbols that mark the code of a user's loss: it calls Numba's helpers; it holds an address.
NEEDS_NUMBA, TRANSIENT = "fastmetrics_needs_numba", "fastmetrics_transient"

DEFINED: list["Kernel"] = []  # every kernel that has been defined, for the build to compile


def jitable(function: Function) -> Function:
    """Let kernels call a function, which is inlined. Python can still call it too."""
    CALLEES.append((function, True))
    return function


def subroutine(function: Function) -> Function:
    """Let kernels call a function without inlining it.

    Use it for long code with several callers, which is then optimised only once.
    """
    CALLEES.append((function, False))
    return function


class Recipe(NamedTuple):
    """The function and settings that a kernel is compiled from. `optimiser` explains the tuning."""

    function: Callable[..., Any]
    signature: Signature
    internal: bool = False  # called only by other kernels
    prefetch: bool = False
    interleave: int = 0  # vectors at a time, in the kernel's own loops; 0 leaves it to LLVM
    constant: int = 0  # what `intrinsics.late_constant` gives
    checks_bounds: bool = CHECKS_BOUNDS
    loss: "Frozen | None" = None  # the user's function, if the kernel calls one


class Kernel:
    """A function whose machine code is read from the cache, or else compiled, on first use."""

    run: Callable[..., Any]  # calls the kernel from Python
    address: int  # of an internal kernel, for `intrinsics.caller`

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        DEFINED.append(self)

    def __getattr__(self, name: str) -> Any:
        """Load the machine code when `run` or `address` is first read, and store that attribute."""
        # Not `cached_property`: before Python 3.12 it has a lock, which a fork can inherit.
        if name not in ("run", "address") or self.recipe.internal != (name == "address"):
            raise AttributeError(name)
        with guard.LOCK:
            if name not in vars(self):
                address, title = self._load(), self.recipe.function.__name__
                vars(self)[name] = address if name == "address" else machine.builtin(title, address)
        return vars(self)[name]

    @property
    def symbol(self) -> str:
        """The kernel's name in its object file and in the cache, made from its key."""
        return f"k{content.key(self.recipe, machine.FAMILY)}"

    def compile(self, levels: Iterable[str]) -> dict[str, bytes]:
        """Compile the kernel, and return an object file for each of these levels of CPU."""
        symbol, recipe = self.symbol, self.recipe
        with guard.importing():
            from fastmetrics._jit import lowering, optimiser
        with guard.LOCK, guard.collector_paused():
            module = lowering.lower(recipe, symbol)
            return {level: optimiser.emit(module, level, recipe.prefetch) for level in levels}

    def _load(self) -> int:
        """Link the kernel into the process, compiling it if need be, and return its address."""
        symbol, level = self.symbol, machine.level()
        name = cache.file_name(symbol, level)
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
    """List the symbols that an object file needs and the process lacks.

    Numba is loaded first if it may provide them.
    """
    with guard.undisturbed():
        absent = machine.absent_symbols(code)
    if not (absent or NEEDS_NUMBA.encode() in code):
        return []
    with guard.importing():
        from fastmetrics._jit import lowering  # noqa: F401 - it loads Numba
    return machine.absent_symbols(code)


def kernel(signature: Signature, **options: Any) -> Callable[..., Kernel]:
    """Return a decorator that makes a function a `Kernel`. The options are those of `Recipe`."""
    return lambda function, **more: Kernel(Recipe(function, signature, **options, **more))


def variants(*common: Any) -> Callable[[Callable[[Any], Kernel]], Callable[[Any], Kernel]]:
    """Return a decorator that caches a kernel factory of one argument.

    It calls the factory at once with each of the `common` arguments, so that the build finds and
    compiles those kernels.
    """

    def decorate(make: Callable[[Any], Kernel]) -> Callable[[Any], Kernel]:
        cached = functools.cache(make)
        for argument in common:
            cached(argument)
        return cached

    return decorate
