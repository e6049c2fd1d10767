"""Has Numba turn a kernel into LLVM IR that is not yet optimised for any CPU.

Numba's documented decorators optimise for the CPU that they run on, unless `NUMBA_OPT=0` stops that
for the user's code too. So this module calls `compile_extra` with a library of its own, and
`entry` and `intrinsics` use Numba's calling convention. Those are private, which is why
pyproject.toml bounds the version of Numba.
"""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastmetrics._jit import content, entry, optimiser
from fastmetrics._jit.intrinsics import (
    CALLEES,
    LATE_CONSTANT,
    Context,
    Definition,
    Intrinsic,
    NumbaType,
    Values,
    numba_signature,
)
from fastmetrics._jit.kernel import NEEDS_NUMBA, TRANSIENT, Recipe

_EXPORTED = "kernel"
_WIDEST_VECTOR_BYTES = 64
_KNOWN_PREFIXES = ("llvm.", "Py", "_Py", "fastmetrics_")
_latest_module: dict[str, llvm.ModuleRef] = {}  # the last module made, without its constant

# Numba loads most of itself here, where it is undisturbed.
with global_compiler_lock:
    _TYPING, _TARGET = cpu_target.typing_context, cpu_target.target_context
    _TARGET.refresh()


class _Library(codegen.CPUCodeLibrary):  # type: ignore[misc]
    """A code library for Numba that only collects a function's IR and callees, unoptimised."""

    def __init__(self, name: str) -> None:
        super().__init__(_TARGET.codegen(), name)
        self.callees: dict[codegen.CodeLibrary, None] = {}

    def add_ir_module(self, module: ir.Module) -> None:
        self.module = module

    def add_linking_library(self, library: codegen.CodeLibrary) -> None:
        self.callees[library] = None

    @cached_property
    def parsed(self) -> llvm.ModuleRef:
        return llvm.parse_assembly(cgutils.normalize_ir_text(str(self.module)))

    def modules(self) -> dict[codegen.CodeLibrary, llvm.ModuleRef]:
        """Return the LLVM module of this library, and of each that it calls directly or not."""
        modules = {self: self.parsed}
        for library in self.callees:
            ours = isinstance(library, _Library)
            modules |= library.modules() if ours else {library: library._get_module_for_linking()}
        return modules


def _compile(
    function: Callable[..., Any], arguments: tuple[NumbaType, ...], result: NumbaType, inline: bool
) -> compiler.CompileResult:
    """Have Numba compile a function to unoptimised IR. A `result` type of None is inferred."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # Kernels allocate nothing, so reference counting is off. Division by zero gives inf or
    # NaN: a branch that raises would stop a loop from vectorising.
    flags.forceinline, flags.nrt, flags.error_model = inline, False, "numpy"
    library = _Library(function.__qualname__)
    return compiler.compile_extra(_TYPING, _TARGET, function, arguments, result, flags, {}, library)


def _ir_function(compiled: compiler.CompileResult) -> ir.Function:
    """Return the LLVM function that Numba made for a compiled Python function."""
    return compiled.library.module.get_global(compiled.fndesc.llvm_func_name)


def _as_intrinsic(function: Callable[..., Any], inline: bool) -> Callable[..., Any]:
    """Return a function that compiles `function` for given argument types, as a `Definition`."""

    @cache
    def define(*arguments: NumbaType) -> Definition:
        compiled = _compile(function, arguments, None, inline)
        if not inline:
            _ir_function(compiled).attributes.add("noinline")

        def generate(
            context: Context, builder: ir.IRBuilder, signature: Any, values: Values
        ) -> ir.Value:
            context.add_linking_libs([compiled.library])
            return context.call_internal(builder, compiled.fndesc, signature, values)

        return compiled.signature, generate

    return lambda *arguments: define(*map(types.unliteral, arguments))


def _register(callee: Callable[..., Any], inline: bool) -> None:
    """Tell Numba how to type and compile calls of an intrinsic or a `jitable` function."""
    if isinstance(callee, Intrinsic):
        define: Callable[..., Any] = partial(callee.define, *callee.parameters, types)
        parameters = inspect.signature(define)
    else:
        define, parameters = _as_intrinsic(callee, inline), inspect.signature(callee)

    def typer(*arguments: NumbaType) -> Any:
        definition = define(*arguments)
        return definition and definition[0]

    def lower(context: Context, builder: ir.IRBuilder, signature: Any, values: Values) -> ir.Value:
        return define(*signature.args)[1](context, builder, signature, values)

    typer.__signature__ = parameters  # type: ignore[attr-defined]
    extending.type_callable(callee)(lambda _: typer)
    extending.lower_builtin(callee, types.VarArg(types.Any))(lower)


@contextlib.contextmanager
def _our_settings(checks_bounds: bool) -> Iterator[None]:
    """Override, for the block, the Numba settings that would break a kernel or belie its key."""
    with global_compiler_lock:  # so no other code is compiled meanwhile
        config.reload_config()
        users_settings = config.DISABLE_JIT, config.BOUNDSCHECK
        try:
            config.DISABLE_JIT, config.BOUNDSCHECK = False, checks_bounds
            yield
        finally:
            config.DISABLE_JIT, config.BOUNDSCHECK = users_settings


def lower(recipe: Recipe, symbol: str) -> llvm.ModuleRef:
    """Return an LLVM module that holds all of a kernel's code, and exports only `symbol`."""
    if (key := content.key(recipe._replace(constant=0))) not in _latest_module:
        _latest_module.clear()
        _latest_module[key] = _linked_module(recipe)
    module = _latest_module[key].clone()
    constant = f"define i64 @{LATE_CONSTANT}() alwaysinline {{ ret i64 {recipe.constant} }}"
    module.link_in(llvm.parse_assembly(constant))
    module.get_function(LATE_CONSTANT).linkage = "internal"
    module.get_function(_EXPORTED).name = symbol
    for marker in _marker_symbols(module, recipe):
        module.link_in(llvm.parse_assembly(f"@{marker}_{symbol} = constant i8 0"))
    return module


def _linked_module(recipe: Recipe) -> llvm.ModuleRef:
    """Compile a kernel and link its callees into one module, which lacks only the late constant."""
    with _our_settings(recipe.checks_bounds):
        while CALLEES:
            _register(*CALLEES[0])
            del CALLEES[0]
        signature = numba_signature(types, recipe.signature)
        compiled = _compile(recipe.function, signature.args, signature.return_type, False)
        exported = _ir_function(compiled)
        if recipe.prefetch:
            # A vector that is spilled across two pages of the stack can halve a loop's speed.
            exported.attributes.alignstack = _WIDEST_VECTOR_BYTES
            exported.attributes.add("noinline")  # llvmlite omits an alignment that stands alone
        if recipe.interleave:
            optimiser.interleave_loops(exported, recipe.interleave)
        if not recipe.internal:
            exported = entry.add_python_entry(_TARGET, exported, signature, recipe.signature)
        module, *callees = compiled.library.modules().values()
        for callee in callees:
            module.link_in(callee, preserve=True)

    for value in (*module.functions, *module.global_variables):
        if value.name == exported.name:
            value.name = _EXPORTED
        elif not value.is_declaration:
            value.linkage = "internal"
    optimiser.simplify(module)
    return module


def _marker_symbols(module: llvm.ModuleRef, recipe: Recipe) -> Iterator[str]:
    """Yield the markers for a kernel that needs Numba's helpers, or that must not be cached.

    Only a user's loss may call those helpers, and any other kernel that does raises TypeError.
    They are missing where Numba is not loaded, and LLVM ends a process over a missing symbol.
    """
    values = (*module.functions, *module.global_variables)
    needed = [value.name for value in values if value.is_declaration]
    helpers = [
        name for name in needed if not (name.startswith(_KNOWN_PREFIXES) or hasattr(math, name))
    ]
    if helpers and not recipe.loss:
        raise TypeError(
            f"The kernel {recipe.function.__qualname__} calls {helpers[0]}, which only Numba "
            "provides. A kernel may call nothing outside itself but the C maths library."
        )
    if helpers:
        yield NEEDS_NUMBA
    holds_address = any(value.name.startswith("numba.dynamic.") for value in values)
    if recipe.loss and (holds_address or not recipe.loss.lasting):
        yield TRANSIENT
