"""numba-cuda, and turning the functions that the CPU's kernels call into device functions.

A function is copied with each function that it refers to replaced by its own copy. So terms,
statistics and merges stand once, and nothing that the CPU compiles is touched.
"""

import importlib.util
import types as python_types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastmetrics._jit import guard, intrinsics
from fastmetrics._jit.frozen import Frozen, nan_unless_finite
from fastmetrics._jit.kernel import Kernel

INSTALL = (
    'pip install "numba-cuda[cu12]", or [cu13], to match the CUDA of your torch or CuPy. '
    "To score on the CPU instead, copy the arrays there yourself"
)

# Without the package, `numba.cuda` would be Numba's own deprecated module.
if importlib.util.find_spec("numba_cuda") is None:
    raise ImportError(f"Scoring on a GPU needs numba-cuda: {INSTALL}.", name="numba_cuda")

# numba-cuda 0.30 looks up this alias as it loads, and NumPy 2.5 has dropped it.
_lent = "row_stack" not in vars(np)
if _lent:
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
try:
    import numba.cuda.np.arrayobj  # noqa: F401
    from cuda.bindings import driver
    from numba import cuda
    from numba.cuda import types
    from numba.cuda.cudadrv import nvvm
    from numba.cuda.np.numpy_support import carray, from_dtype
finally:
    if _lent:
        del vars(np)["row_stack"]

__all__ = ["carray", "cuda", "driver", "from_dtype", "nvvm", "types"]

# NVVM fuses a product with the sum that follows it.
_PORTABLE: dict[Any, Callable[..., Any]] = {
    intrinsics.accumulate: lambda total, row_function: total + row_function,
    intrinsics.accumulate_product: lambda total, a, b: total + a * b,
    intrinsics.multiply_add: lambda a, b, c: a * b + c,
    intrinsics.bits_of: lambda value: np.float64(value).view(np.int64),
    intrinsics.from_bits: lambda bits: np.int64(bits).view(np.float64),
}

Decorator = Callable[[Callable[..., Any]], Any]


def on_device(function: Callable[..., Any]) -> Any:
    return cuda.jit(function, device=True, forceinline=True, lto=False)


def _copy(function: Any, decorate: Decorator) -> Callable[..., Any]:
    def translated(value: Any) -> Any:
        if isinstance(value, Kernel):
            value = value.recipe.function
        elif isinstance(value, Frozen):
            return _users_term(value, decorate)
        elif isinstance(value, intrinsics.Intrinsic):
            value = _PORTABLE[value]
        is_ours = isinstance(value, python_types.FunctionType) and value is not carray
        return _device_function(value, decorate) if is_ours else value

    code, scope = function.__code__, function.__globals__
    names = {name: translated(scope[name]) for name in code.co_names if name in scope}
    names |= {"__name__": function.__module__, "__builtins__": function.__builtins__}
    cells = (python_types.CellType(translated(c.cell_contents)) for c in function.__closure__ or ())
    return python_types.FunctionType(code, names, closure=tuple(cells))


@cache
def _device_function(function: Callable[..., Any], decorate: Decorator) -> Any:
    return decorate(_copy(function, decorate))


@cache
def _users_term(loss: Frozen, decorate: Decorator) -> Any:
    with guard.importing():
        from fastmetrics._jit import foreign
    if foreign.may_overflow(loss):
        raise ValueError(
            "This loss takes powers or products of integers, whose overflow a GPU would not "
            "notice. Convert them to floats first, as in float(round(error)) ** 4."
        )
    function = loss.built(decorate)
    checked = _device_function(nan_unless_finite, decorate)
    return decorate(lambda y, p, _: checked(np.float64(function(y, p))))


@dataclass(frozen=True, eq=False)  # Numba's types are slow to hash
class GpuKernel:
    """A function that each thread runs, and the types of its arguments."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def translated(self, decorate: Decorator = on_device) -> Callable[..., None]:
        return _copy(self.function, decorate)


def gpu_kernel(*arguments: Any) -> Callable[[Callable[..., None]], GpuKernel]:
    return lambda function: GpuKernel(function, arguments)
