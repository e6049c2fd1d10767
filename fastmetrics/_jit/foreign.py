"""Compiles a user's loss in Numba's usual way, so that a kernel can inline it.

Unlike the package's own code it may raise, allocate, or call Numba's helpers. Its indexes are
checked, since a row of the user's data may choose them; and division by zero raises, as in Python,
since a `min` or a comparison could hide its NaN.
"""

import math
from functools import cache
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import config

from fastmetrics._jit.frozen import CompileError, Frozen, nan_unless_finite
from fastmetrics._jit.intrinsics import Context, Definition, Values
from fastmetrics._jit.loss_checks import MAY_OVERFLOW, CheckingCompiler, jitted

_PAIR = (types.float64, types.float64)
_REAL = (types.Float, types.Integer, types.Boolean)


def _with_checks(loss: Frozen) -> tuple[Any, list[Any]]:
    """Return Numba's dispatcher for a loss, and that of each function in it."""
    dispatchers: list[Any] = []

    def jit_with_checks(function: FunctionType) -> Any:
        dispatchers.append(jitted(function, pipeline_class=CheckingCompiler))
        return dispatchers[-1]

    return loss.rebuild(jit_with_checks), dispatchers


@cache
def _compile(loss: Frozen) -> Any:
    """Compile a loss while a kernel is being lowered, and return Numba's result."""
    function, _ = _with_checks(loss)
    checked, users_setting = jitted(nan_unless_finite), config.BOUNDSCHECK

    def as_float(y: float, p: float) -> Any:
        return checked(types.float64(function(y, p)))

    def only_item(y: float, p: float) -> Any:  # `np.where` gives an array with no axes
        return checked(types.float64(function(y, p).item()))

    try:
        config.BOUNDSCHECK = True
        typing = function.typingctx
        returned = typing.resolve_function_type(typing.resolve_value_type(function), _PAIR, {})
        kind = returned.return_type
        boxed = isinstance(kind, types.Array) and not kind.ndim
        if not isinstance(kind.dtype if boxed else kind, _REAL):
            raise TypeError(f"It must return a real number, and not {kind}.")
        outer = jitted(only_item if boxed else as_float)
        outer.compile(_PAIR)
        return outer.overloads[_PAIR]
    except Exception as error:  # of many kinds, and not all of them Numba's own
        raise CompileError(str(error).strip()) from None
    finally:
        config.BOUNDSCHECK = users_setting


@cache
def may_overflow(loss: Frozen) -> bool:
    """Return whether a loss takes powers or products of integers, which only the CPU checks."""
    function, dispatchers = _with_checks(loss)
    function.compile(_PAIR)
    overloads = (
        overload for dispatcher in dispatchers for overload in dispatcher.overloads.values()
    )
    return any(MAY_OVERFLOW in overload.metadata for overload in overloads)


def define_intrinsic(loss: Frozen) -> Definition:
    """Define a loss as an intrinsic of (y, p, parameter), which gives NaN where the loss raises."""
    compiled = _compile(loss)

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        context.add_linking_libs([compiled.library])
        call = compiled.fndesc, compiled.signature, arguments[:2]
        status, value = context.call_internal_no_propagate(builder, *call)
        # A NaN that LLVM could see would be folded into the sum, which then would not vectorise.
        double = ir.DoubleType()
        nan = builder.fmul(builder.fmul(arguments[2], double(0)), double(math.inf))
        return builder.select(status.is_error, nan, value)

    return types.float64(*_PAIR, types.float64), generate
