"""An intrinsic that compares many floats with a bound, and gives a bit for each.

LLVM's vectoriser can give only a byte for each, which takes several times the instructions.
"""

from types import ModuleType

from llvmlite import ir

from fastmetrics._jit.intrinsics import (
    INT32,
    INT64,
    Context,
    Definition,
    Intrinsic,
    NumbaType,
    Values,
)


def _compare_singles(
    operator: str, types: ModuleType, address: NumbaType, bound: NumbaType
) -> Definition:
    """Define an intrinsic that compares the 64 float32 values at an address with a bound.

    It returns an int64 with a set bit for each value of which the comparison holds.
    """
    singles = ir.VectorType(ir.FloatType(), INT64.width)

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        address, bound = arguments
        values = builder.load(builder.inttoptr(address, singles.as_pointer()), align=4)
        first = builder.insert_element(singles(None), bound, INT32(0))
        bounds = builder.shuffle_vector(first, first, ir.VectorType(INT32, singles.count)(None))
        return builder.bitcast(builder.fcmp_ordered(operator, values, bounds), INT64)

    return types.int64(types.int64, types.float32), generate


bits_below, bits_at_most = Intrinsic(_compare_singles, "<"), Intrinsic(_compare_singles, "<=")
