"""A user's loss inside a kernel. Numba compiles it in its usual way, and it is then inlined.

Unlike the package's own code it may raise, allocate, or call Numba's helpers. Its indexes are
checked, since a row of the user's data may choose them; and division by zero raises, as in Python,
since a `min` or a comparison could hide its NaN.
"""

import math
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import config

from fastmetrics._jit.frozen import CompileError, Frozen, nan_unless_finite
from fastmetrics._jit.loss_checks import MAY_OVERFLOW, CheckingCompiler, jitted

_PAIR = (types.float64, types.float64)
_REAL = (types.Float, types.Integer, types.Boolean)


@cache
def _compiled(loss: Frozen) -> tuple[Any, list[Any]]:
    """Return the compiled loss, and Numba's dispatcher of each function that it is made of."""
    parts: list[Any] = []

    def part(function: Any) -> Any:
        parts.append(jitted(function, pipeline_class=CheckingCompiler))
        return parts[-1]

    function = loss.built(part)
    checked, theirs = jitted(nan_unless_finite), config.BOUNDSCHECK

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
        return outer.overloads[_PAIR], parts
    except Exception as error:  # of many kinds, and not all of them Numba's own
        raise CompileError(str(error).strip()) from None
    finally:
        config.BOUNDSCHECK = theirs


def may_overflow(loss: Frozen) -> bool:
    """Whether a loss takes powers or products of integers, which only the CPU's code checks."""
    _, parts = _compiled(loss)
    return any(MAY_OVERFLOW in each.metadata for part in parts for each in part.overloads.values())


def definition(loss: Frozen) -> Any:
    """As an `Intrinsic` has it."""
    compiled, _ = _compiled(loss)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        context.add_linking_libs([compiled.library])
        call = compiled.fndesc, compiled.signature, arguments[:2]
        status, value = context.call_internal_no_propagate(builder, *call)
        # A NaN that LLVM could see would be folded into the sum, which then would not vectorise.
        double = ir.DoubleType()
        nan = builder.fmul(builder.fmul(arguments[2], double(0)), double(math.inf))
        return builder.select(status.is_error, nan, value)

    return types.float64(*_PAIR, types.float64), generate
