"""A pass in Numba's compiler that stops a user's loss from giving a wrong number in silence.

It refuses a reduction of one row. It also makes the loss raise where Python would give another
answer than machine code: when an integer overflows, or a `math` function leaves its domain.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import compiler, compiler_machinery, ir, ir_utils, typed_passes

from fastmetrics._jit.frozen import CompileError

_REDUCTIONS = {
    *("mean", "average", "median", "sum", "prod", "std", "var", "ptp", "quantile", "percentile"),
    *("min", "max", "amin", "amax", "argmin", "argmax", "any", "all", "cumsum", "count_nonzero"),
}
_REDUCTIONS |= {f"nan{name}" for name in _REDUCTIONS}
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_ARITHMETIC: dict[Any, Any] = {
    **dict.fromkeys([operator.add, np.add], operator.add),
    **dict.fromkeys([operator.sub, np.subtract], operator.sub),
    **dict.fromkeys([operator.mul, np.multiply], operator.mul),
    **dict.fromkeys([operator.pow, pow, np.power], operator.pow),
    operator.lshift: lambda number, bits: number * 2.0**bits,
    np.square: lambda number: number * number,
}
# How many operands must vary for an operation to overflow on everyday values, if not just one.
_VARIABLES_THAT_OVERFLOW = {operator.add: math.inf, operator.sub: math.inf, operator.mul: 2}

MAY_OVERFLOW = "fastmetrics_may_overflow"  # in the metadata of a function that has such a step


def jitted(function: Any, **options: object) -> Any:
    """Wrap a function in `numba.njit`, to be inlined in a kernel and to raise as Python does."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(
        function, error_model="python", forceinline=True, _nrt=True, **wrappers, **options
    )


@jitted
def _check_number(result: float, argument: float) -> None:
    """Raise ValueError where Python's `math` would: outside a function's domain, or at a pole."""
    if (result != result) | ((abs(result) == np.inf) & (abs(np.float64(argument)) < np.inf)):
        raise ValueError


@jitted
def _check_rounding(result: float, value: float) -> None:
    """Raise OverflowError if `value` did not fit the integer `result` that it was rounded to."""
    if not (abs(np.float64(value)) < 2.0**63 and abs(float(result) - value) < 2):
        raise OverflowError


@cache
def _make_arithmetic_check(operation: Callable[..., Any], arity: int) -> Any:
    """Return a compiled check that repeats an integer operation in floats, to detect overflow."""
    in_floats = operation if operation.__module__ == "_operator" else jitted(operation)

    def check_unary(result: float, a: float) -> None:
        if not abs(in_floats(np.float64(a)) - result) <= 1e-9 * abs(float(result)):
            raise OverflowError

    def check_binary(result: float, a: float, b: float) -> None:
        slack = 1e-9 * (abs(float(result)) + abs(np.float64(a)) + abs(np.float64(b)))
        if not abs(in_floats(np.float64(a), np.float64(b)) - result) <= slack:
            raise OverflowError

    return jitted(check_unary if arity == 1 else check_binary)


def _is_scalar(kind: types.Type) -> bool:
    return isinstance(kind, types.Number | types.Boolean) or getattr(kind, "ndim", None) == 0


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _AddChecks(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """The compiler pass that inserts a check after each operation which could fail in silence."""

    _name = "fastmetrics_loss_checks"

    def __init__(self) -> None:
        compiler_machinery.FunctionPass.__init__(self)

    def run_pass(self, state: compiler.StateDict) -> bool:
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                block.body.append(statement)
                if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                    block.body += _checks_for(state, statement)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


def _callee_and_operands(state: compiler.StateDict, call: ir.Expr) -> tuple[Any, list[ir.Var]]:
    """Return the function that a call runs, or a method's name, and the variables passed to it."""
    kind = state.typemap[call.func.name]
    operands = [*call.args, *(value for _, value in call.kws)]
    if isinstance(kind, types.BoundFunction):
        method = ir_utils.guard(ir_utils.get_definition, state.func_ir, call.func)
        return (
            (method.attr, [method.value, *operands])
            if hasattr(method, "attr")
            else (None, operands)
        )
    if isinstance(kind, types.NumberClass):
        return int, operands
    return getattr(kind, "typing_key", None), operands


def _checks_for(state: compiler.StateDict, assignment: ir.Assign) -> list[ir.Assign]:
    """Return the statements that check an assignment's result at run time.

    Raise CompileError if the assignment is a reduction, such as a mean, of a single value.
    """
    value, result = assignment.value, assignment.target
    if value.op == "call":
        function, operands = _callee_and_operands(state, value)
    elif value.op in ("binop", "inplace_binop"):
        function = value.fn if value.op == "binop" else value.immutable_fn
        operands = [value.lhs, value.rhs]
    else:
        return []
    kinds = [state.typemap[operand.name] for operand in operands]
    returned = state.typemap[result.name]
    name, module = getattr(function, "__name__", function), getattr(function, "__module__", "numpy")
    if name in _REDUCTIONS and str(module).startswith("numpy") and _is_scalar(kinds[0]):
        raise CompileError(f"It takes the {name} of a single value.")
    if not all(isinstance(kind, types.Number | types.Boolean) for kind in kinds):
        return []

    if isinstance(returned, types.Float) and module == "math":
        check, operands = _check_number, operands[:1]
    elif isinstance(returned, types.Integer) and function in _ROUNDINGS and len(operands) == 1:
        check = _check_rounding
    elif isinstance(returned, types.Integer) and function in _ARITHMETIC:
        check = _make_arithmetic_check(_ARITHMETIC[function], len(operands))
        variables = [kind for kind in kinds if type(kind) is types.Integer]  # and not literals
        if len(variables) >= _VARIABLES_THAT_OVERFLOW.get(_ARITHMETIC[function], 1):
            state.metadata[MAY_OVERFLOW] = True
    else:
        return []
    return _call_statements(state, check, [result, *operands])


def _call_statements(
    state: compiler.StateDict, function: Any, arguments: list[ir.Var]
) -> list[ir.Assign]:
    """Return typed statements that call a compiled function."""
    scope, place = arguments[0].scope, arguments[0].loc
    callee, unused = (scope.redefine("$check", place) for _ in range(2))
    call = ir.Expr.call(callee, arguments, (), place)
    kind = state.typemap[callee.name] = state.typingctx.resolve_value_type(function)
    kinds = tuple(types.unliteral(state.typemap[argument.name]) for argument in arguments)
    state.calltypes[call] = state.typingctx.resolve_function_type(kind, kinds, {})
    state.typemap[unused.name] = types.none
    return [
        ir.Assign(ir.Global("check", function, place), callee, place),
        ir.Assign(call, unused, place),
    ]


class CheckingCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's usual pipeline, with the checks after the types are inferred."""

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_AddChecks, typed_passes.NopythonTypeInference)
        passes.finalize()
        return [passes]
