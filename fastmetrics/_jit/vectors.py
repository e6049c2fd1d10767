"""An intrinsic that adds four floats at once, which LLVM does only for the steps of a loop."""

from types import ModuleType

from llvmlite import ir

from fastmetrics._jit.intrinsics import Context, Definition, Intrinsic, NumbaType, Values


@Intrinsic
def add_four(types: ModuleType, source: NumbaType, target: NumbaType) -> Definition:
    """Add the four float64 values at one address to the four at another."""
    four = ir.VectorType(ir.DoubleType(), 4).as_pointer()

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        source, target = (builder.inttoptr(address, four) for address in arguments)
        total = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
        builder.store(total, target, align=8)
        return arguments[1]

    return types.int64(types.int64, types.int64), generate
