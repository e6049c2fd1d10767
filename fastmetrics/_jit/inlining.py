"""Functions that kernels call, compiled only as far as inlining them needs.

This does what `numba.extending.register_jitable` does. That also optimises each function
and makes machine code of it, again at each level of nesting, which nothing then runs;
it was a third of the time to compile a kernel.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import extending, types
from numba.core import compiler
from numba.core.registry import cpu_target


def new_library(target: Any, function: Callable[..., Any]) -> Any:
    """A home for a function's code, without the passes that the final ones repeat."""
    library = target.codegen().create_library(function.__qualname__)
    library._optimize_functions = lambda module: setattr(
        module, "data_layout", target.codegen()._data_layout
    )
    return library


def _keep_apart(library: Any, function: Callable[..., Any]) -> None:
    """Forbid inlining. Once the code is parsed, llvmlite 0.44 would mark the result instead."""
    add = library.add_ir_module

    def add_marked(module: Any) -> None:
        for each in module.functions:
            if function.__name__ in each.name and not each.is_declaration:
                each.attributes.add("noinline")
        add(module)

    library.add_ir_module = add_marked


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline, flags.nrt, flags.error_model = inline, False, "numpy"
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = new_library(target, function)
    library._optimize_final_module = lambda: None
    library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    if not inline:
        _keep_apart(library, function)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def register(function: Callable[..., Any], inline: bool = True) -> None:
    compiled = cache(lambda *arguments: _compile(function, arguments, inline))

    def typer(*arguments: Any) -> Any:
        return compiled(*map(types.unliteral, arguments)).signature

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    extending.type_callable(function)(lambda _: typer)
    extending.lower_builtin(function, types.VarArg(types.Any))(lower)
