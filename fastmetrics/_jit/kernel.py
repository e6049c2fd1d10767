"""Kernels: functions compiled for one signature, on first use, without the GIL.

Fast maths is off everywhere, because it deletes compensation and undoes shifts. A loop
vectorises by summing with `intrinsics.accumulate`, which frees that one addition.
"""

import gc
import os
import types as python_types
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite.binding import ffi
from numba import njit, types
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from fastmetrics._jit import inlining
from fastmetrics._jit.cache import KernelCache
from fastmetrics._jit.tuning import Tuning

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off. Division by zero gives inf or
# NaN: a branch that raises would stop a loop from vectorising.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# A child forked while another thread compiles would inherit a lock that nobody frees.
if hasattr(os, "register_at_fork"):
    for _lock in (ffi.lib._lock._lock, global_compiler_lock._lock):  # taken in reverse order
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def array(dtype: Any, ndim: int = 1, *, readonly: bool = False) -> Any:
    """The type of a C-contiguous array. A read-only one accepts writable arrays too."""
    return types.Array(dtype, ndim, "C", readonly=readonly)


def _describe(value: object) -> str:
    """Name a constant, or a function together with all that it closes over.

    Numba derives linker symbols from qualified names. Two variants of a closure that
    share one can be bound to each other's code when they come from the cache.
    """
    if not isinstance(value, python_types.FunctionType):
        return repr(value)
    captured = ",".join(_describe(c.cell_contents) for c in value.__closure__ or ())
    return f"{value.__module__}.{value.__qualname__}({captured})"


def jitable(function: Function) -> Function:
    """Let kernels call a function, which is inlined. It stays a Python function."""
    if function.__closure__:
        function.__qualname__ = _describe(function)
    inlining.register(function)
    return function


def subroutine(function: Function) -> Function:
    """`jitable` for a long loop with several callers, which is then optimised only once."""
    inlining.register(function, inline=False)
    return function


class Kernel:
    """One function and its one signature.

    Python calls it through `run`. An `internal` kernel is called only by other
    kernels, through `address`, and so compiles faster.
    """

    run: Any
    address: int  # the entry point, for `intrinsics.caller`

    def __init__(
        self, function: Callable[..., Any], signature: Any, internal: bool, tuning: Tuning
    ) -> None:
        function.__qualname__ = _describe(function)
        self.function = function
        self._signature = signature
        self._options = {"no_cpython_wrapper": True} if internal else {"nogil": True}
        self._tuning = tuning

    def __getattr__(self, name: str) -> Any:
        # Not `cached_property`: before Python 3.12 it has a lock, which a fork can inherit.
        if name not in ("run", "address"):
            raise AttributeError(name)
        with global_compiler_lock:
            if name not in vars(self):
                self._compile()
        return vars(self)[name]

    def _compile(self) -> None:
        # Users switch the JIT off to debug their own code; ours cannot run so.
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        collecting = gc.isenabled()
        gc.disable()  # a tenth of the time to compile
        try:
            pipeline = self._tuning.pipeline()
            dispatcher = njit(**_OPTIONS, **self._options, pipeline_class=pipeline)(self.function)
            dispatcher._cache = KernelCache(self.function.__qualname__)
            dispatcher.compile(self._signature)
        finally:
            config.DISABLE_JIT = disabled
            if collecting:
                gc.enable()
        dispatcher.disable_compile()
        (compiled,) = dispatcher.overloads.values()
        self.address = int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
        self.run = dispatcher


def kernel(
    signature: Any, *, internal: bool = False, **tuning: Any
) -> Callable[[Callable[..., Any]], Kernel]:
    """Make the decorated function a `Kernel`. The other keywords are those of `Tuning`."""
    return lambda function: Kernel(function, signature, internal, Tuning(**tuning))
