"""Two things that LLVM's vectoriser leaves undone, and that Numba has no way to ask for.

Neither changes what a loop means, so if a later LLVM escapes them only time is lost.

Prefetching. A loop with much arithmetic keeps too few loads in flight to draw on all of
memory's speed. A prefetch in the source would stop it from vectorising, so one is put
before each vector load afterwards.

Interleaving. A logarithm is one long chain of dependent steps. The CPU overlaps two such
chains only if their instructions alternate, and LLVM does not do that for large loops.
"""

import re
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import compiler

from fastmetrics._jit.inlining import new_library

# How far to prefetch: the best that was measured on an Ice Lake and a Zen 3, and on a Zen 5.
_AHEAD_BYTES, _FAR_AHEAD_BYTES = 768, 4096
_FAR_SIGHTED = ("znver4", "znver5")  # the Zens that have AVX-512
_LINE_BYTES = 64
_VECTOR_LOAD = re.compile(
    r"^  %(wide\.(?:load|vec)\d*) = load <(\d+) x (double|float|i64|i32)>, ptr (%[\w.]+),",
    re.MULTILINE,
)
_PREFETCH = "void @llvm.prefetch.p0"


class Tuning(NamedTuple):
    prefetch: bool = False
    interleave: int = 0  # vectors at a time, in the kernel's own loops; 0 leaves it to LLVM

    def pipeline(self) -> type:
        """The `pipeline_class` for a dispatcher."""
        tuning = self

        class Tuned(compiler.Compiler):  # type: ignore[misc]
            def compile_extra(self, function: Any) -> Any:
                library = new_library(self.state.targetctx, function)
                library.enable_object_caching()
                tuning._attach(library)
                self.state.library = library
                return super().compile_extra(function)

        return Tuned

    def _attach(self, library: Any) -> None:
        add, optimise = library.add_ir_module, library._optimize_final_module

        def add_hinted(module: Any) -> None:
            _hint_loops(module, self.interleave)
            add(module)

        def optimise_and_prefetch() -> None:
            optimise()
            plain = library._final_module
            _, cpu, _ = library.codegen.magic_tuple()
            distance = _FAR_AHEAD_BYTES if cpu in _FAR_SIGHTED else _AHEAD_BYTES
            library._final_module = binding.parse_assembly(_with_prefetches(str(plain), distance))
            library._final_module.name = plain.name

        if self.interleave:
            library.add_ir_module = add_hinted
        if self.prefetch:
            library._optimize_final_module = optimise_and_prefetch


def _hint_loops(module: Any, interleave: int) -> None:
    hint = module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(interleave)])
    for function in module.functions:
        for number, block in enumerate(function.blocks):
            if any(target in function.blocks[: number + 1] for target in block.terminator.operands):
                loop = ir.MDValue(module, [], name=str(len(module.metadata)))
                loop.operands = (loop, hint)  # a loop's metadata begins with itself
                block.terminator.set_metadata("llvm.loop", loop)


def _with_prefetches(text: str, distance: int) -> str:
    def prefetched(load: re.Match[str]) -> str:
        name, lanes, element, pointer = load.groups()
        size = int(lanes) * (4 if element in ("float", "i32") else 8)
        lines = (
            f"  %{name}.{ahead} = getelementptr i8, ptr {pointer}, i64 {ahead}\n"
            f"  call {_PREFETCH}(ptr %{name}.{ahead}, i32 0, i32 3, i32 1)\n"
            for ahead in range(distance, distance + size, _LINE_BYTES)
        )
        return "".join(lines) + load[0]

    text, count = _VECTOR_LOAD.subn(prefetched, text)
    if count and f"declare {_PREFETCH}" not in text:
        text += f"\ndeclare {_PREFETCH}(ptr, i32, i32, i32)\n"
    return text
