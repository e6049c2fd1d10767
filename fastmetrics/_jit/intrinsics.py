"""The few LLVM operations that Numba does not expose. All are portable between CPUs.

Each is written as for `numba.extending.intrinsic`, but is handed `numba.types` in place of the
typing context, so that naming one does not load Numba.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from llvmlite import ir

from fastmetrics._jit.types import Array, Scalar, Signature, Type, view

# Numba's objects, whose classes cannot be named without loading it.
NumbaType: TypeAlias = Any
Context: TypeAlias = Any  # its target context, which generates code
Values: TypeAlias = Sequence[ir.Value]
# An intrinsic's signature, and `generate(context, builder, signature, arguments)` for its code.
Definition: TypeAlias = tuple[Any, Callable[..., ir.Value]]

BYTE_POINTER = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
_DOUBLE = ir.DoubleType()
_ANY_ORDER = ("reassoc", "nsz")
_FMA = "llvm.fmuladd.f64"
LATE_CONSTANT = "late_constant"
LINE = 8  # the float64 values in a cache line
_LINE_POINTER = ir.VectorType(_DOUBLE, LINE).as_pointer()

# What kernels may call and is not yet registered with Numba, each with whether to inline it.
CALLEES: list[tuple[Callable[..., Any], bool]] = []


class Intrinsic:
    """An operation that only kernels can call, whose code is written in LLVM IR.

    `define(*parameters, numba.types, *argument_types)` returns its signature and code generator.
    """

    def __init__(self, define: Callable[..., Definition | None], *parameters: object) -> None:
        self.define, self.parameters = define, parameters
        CALLEES.append((self, True))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self.define.__name__}.")


def _numba_type(types: ModuleType, kind: Type) -> NumbaType:
    """Convert one of the package's kernel types to Numba's."""
    if kind == view:
        return types.UniTuple(types.int64, 6)
    if isinstance(kind, Scalar):
        return getattr(types, kind.name)
    if isinstance(kind, Array):
        return types.Array(_numba_type(types, kind.dtype), kind.ndim, "C", readonly=kind.readonly)
    return types.UniTuple(_numba_type(types, kind.item), kind.size)


def numba_signature(types: ModuleType, signature: Signature) -> Any:
    """Convert a kernel's signature to Numba's. `types` is the module `numba.types`."""
    arguments = (_numba_type(types, kind) for kind in signature.arguments)
    return _numba_type(types, signature.result)(*arguments)


def _operation(signature: Any, emit: Callable[..., ir.Value]) -> Definition:
    """Define an intrinsic of one signature, whose code is `emit(builder, *arguments)`."""

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        return emit(builder, *arguments)

    return signature, generate


def call(
    builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value, **flags: object
) -> ir.Value:
    """Emit a call of a named C or LLVM function, declaring it in the module if need be."""
    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, prototype, name)
    return builder.call(function, arguments, **flags)


@Intrinsic
def accumulate(types: ModuleType, total: NumbaType, value: NumbaType) -> Definition:
    """Return total + value, as an addition that the compiler may spread over vector lanes."""
    return _operation(
        types.float64(types.float64, types.float64),
        lambda builder, a, b: builder.fadd(a, b, flags=_ANY_ORDER),
    )


@Intrinsic
def accumulate_product(
    types: ModuleType, total: NumbaType, a: NumbaType, b: NumbaType
) -> Definition:
    """Return `accumulate(total, a * b)`, in one instruction where the CPU has it."""

    def emit(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        return call(builder, _FMA, _DOUBLE, a, b, total, fastmath=_ANY_ORDER)

    return _operation(types.float64(types.float64, types.float64, types.float64), emit)


@Intrinsic
def multiply_add(types: ModuleType, a: NumbaType, b: NumbaType, c: NumbaType) -> Definition:
    """Return a * b + c, in one instruction where the CPU has it."""
    return _operation(
        types.float64(types.float64, types.float64, types.float64),
        lambda builder, *abc: call(builder, _FMA, _DOUBLE, *abc),
    )


@Intrinsic
def ldexp(types: ModuleType, value: NumbaType, exponent: NumbaType) -> Definition:
    """Return value * 2**exponent, by the C library. `math.ldexp` would call a helper of Numba's."""
    return _operation(
        types.float64(types.float64, types.int32),
        lambda builder, *arguments: call(builder, "ldexp", _DOUBLE, *arguments),
    )


@Intrinsic
def late_constant(types: ModuleType) -> Definition:
    """Return the `constant` of the kernel's recipe, which is filled in after Numba has run.

    So kernels that differ only in that number share Numba's work.
    """
    return _operation(types.int64(), lambda builder: call(builder, LATE_CONSTANT, INT64))


@Intrinsic
def bits_of(types: ModuleType, value: NumbaType) -> Definition:
    """Reinterpret the bits of a float64 as an int64."""
    return _operation(types.int64(types.float64), lambda builder, x: builder.bitcast(x, INT64))


@Intrinsic
def from_bits(types: ModuleType, bits: NumbaType) -> Definition:
    """Reinterpret the bits of an int64 as a float64."""
    return _operation(types.float64(types.int64), lambda builder, x: builder.bitcast(x, _DOUBLE))


@Intrinsic
def trailing_zeros(types: ModuleType, bits: NumbaType) -> Definition:
    """Return the position of the lowest set bit of an int64, or 64 if it is zero."""
    zero_is_poison = ir.IntType(1)(0)
    return _operation(types.int64(types.int64), lambda builder, x: builder.cttz(x, zero_is_poison))


@Intrinsic
def count_ones(types: ModuleType, bits: NumbaType) -> Definition:
    """Count the set bits of an int64."""
    return _operation(types.int64(types.int64), lambda builder, x: builder.ctpop(x))


@Intrinsic
def prefetch(types: ModuleType, address: NumbaType) -> Definition:
    """Start to load a cache line. Any address is safe."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        read, keep, data = INT32(0), INT32(3), INT32(1)
        pointer = builder.inttoptr(address, BYTE_POINTER)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)
        return address

    return _operation(types.int64(types.int64), emit)


@Intrinsic
def fetch_add(types: ModuleType, counter: NumbaType, amount: NumbaType) -> Definition:
    """Atomically add to the int64 at an address, and return the value that it had before."""

    def emit(builder: ir.IRBuilder, address: ir.Value, amount: ir.Value) -> ir.Value:
        pointer = builder.inttoptr(address, INT64.as_pointer())
        return builder.atomic_rmw("add", pointer, amount, "monotonic")

    return _operation(types.int64(types.int64, types.int64), emit)


def array_over(
    context: Context, builder: ir.IRBuilder, kind: NumbaType, data: ir.Value, shape: Values
) -> ir.Value:
    """Emit Numba's structure for a C-contiguous array over `data`, which it does not own."""
    array = context.make_array(kind)(context, builder)
    strides = [INT64(kind.dtype.bitwidth // 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def _define_array_at(types: ModuleType, kind: NumbaType) -> Definition:
    """Define an intrinsic that makes an array of type `kind` from an address and a shape."""

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        data = builder.inttoptr(arguments[0], BYTE_POINTER)
        return array_over(context, builder, kind, data, arguments[1:])

    return kind(*[types.int64] * (1 + kind.ndim)), generate


def _array_at(item: str, types: ModuleType, address: NumbaType, size: NumbaType) -> Definition:
    return _define_array_at(types, getattr(types, item)[::1])


# Each makes an array from an address and a size, over memory that someone else keeps alive.
floats_at, integers_at = Intrinsic(_array_at, "float64"), Intrinsic(_array_at, "int64")


@Intrinsic
def table_at(
    types: ModuleType, address: NumbaType, rows: NumbaType, columns: NumbaType
) -> Definition:
    """View the memory at an address, which the caller keeps alive, as a matrix of int64."""
    return _define_array_at(types, types.int64[:, ::1])


@Intrinsic
def stack_array(types: ModuleType, size: NumbaType, dtype: NumbaType) -> Definition | None:
    """Allocate an uninitialised array of constant size, which lasts until the function returns."""
    if not isinstance(size, types.Literal):
        return None  # Numba then asks again, with the value
    kind = dtype.instance_type[::1]

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(kind.dtype), size.literal_value)
        data.align = 64
        return array_over(context, builder, kind, data, [INT64(size.literal_value)])

    return kind(size, dtype), generate


@Intrinsic
def pack_flags(types: ModuleType, address: NumbaType) -> Definition:
    """Pack the 64 bytes at an address into an int64, with a set bit for each that is not 0."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        flags = ir.VectorType(ir.IntType(8), 64)
        loaded = builder.load(builder.inttoptr(address, flags.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", loaded, flags(None)), INT64)

    return _operation(types.int64(types.int64), emit)


@Intrinsic
def peek(
    types: ModuleType, address: NumbaType, offset: NumbaType, dtype: NumbaType, swapped: NumbaType
) -> Definition:
    """Read a `dtype` at a byte offset, of any alignment and either byte order."""
    scalar = dtype.instance_type

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        address, offset, _, swapped = arguments
        word = ir.IntType(scalar.bitwidth)
        start = builder.gep(builder.inttoptr(address, BYTE_POINTER), [offset])
        bits = builder.load(builder.bitcast(start, word.as_pointer()), align=1)
        if scalar.bitwidth > 8:
            bits = builder.select(swapped, builder.bswap(bits), bits)
        return builder.bitcast(bits, context.get_value_type(scalar))

    return scalar(types.int64, types.int64, dtype, types.boolean), generate


@Intrinsic
def copy_line(types: ModuleType, source: NumbaType, target: NumbaType) -> Definition:
    """Copy `LINE` float64 values from one address to another, as a vector."""

    def emit(builder: ir.IRBuilder, source: ir.Value, target: ir.Value) -> ir.Value:
        values = builder.load(builder.inttoptr(source, _LINE_POINTER), align=1)
        builder.store(values, builder.inttoptr(target, _LINE_POINTER), align=1)
        return target

    return _operation(types.int64(types.int64, types.int64), emit)


@Intrinsic
def add_to_line(
    types: ModuleType, address: NumbaType, sums: NumbaType, last: NumbaType
) -> Definition:
    """Add a tuple of sums, followed by one more number, to a cache line as one vector."""

    def emit(builder: ir.IRBuilder, address: ir.Value, sums: ir.Value, last: ir.Value) -> ir.Value:
        addends = [*(builder.extract_value(sums, lane) for lane in range(LINE - 1)), last]
        vector = ir.VectorType(_DOUBLE, LINE)(None)
        for lane, addend in enumerate(addends):
            vector = builder.insert_element(vector, addend, INT32(lane))
        pointer = builder.inttoptr(address, vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=64), vector), pointer, align=64)
        return address

    all_but_last = types.UniTuple(types.float64, LINE - 1)
    return _operation(types.int64(types.int64, all_but_last, types.float64), emit)


@Intrinsic
def order_lines(types: ModuleType, first: NumbaType, second: NumbaType) -> Definition:
    """Compare `LINE` float64 values at two addresses, pair by pair, and put each lesser one first.

    The greater goes to the second address. A pair that has NaN is left with any values.
    """

    def emit(builder: ir.IRBuilder, *addresses: ir.Value) -> ir.Value:
        pointers = [builder.inttoptr(address, _LINE_POINTER) for address in addresses]
        a, b = (builder.load(pointer, align=8) for pointer in pointers)
        # Not a selection, of which LLVM would make a masked store. That is slow on AMD's CPUs.
        for pointer, end in zip(pointers, ("min", "max"), strict=True):
            name = f"llvm.{end}num.v{LINE}f64"
            builder.store(call(builder, name, a.type, a, b, fastmath=("nnan",)), pointer, align=8)
        return addresses[0]

    return _operation(types.int64(types.int64, types.int64), emit)


@Intrinsic
def transpose_square(
    types: ModuleType,
    source: NumbaType,
    source_stride: NumbaType,
    dtype: NumbaType,
    target: NumbaType,
    target_stride: NumbaType,
) -> Definition:
    """Transpose `LINE` by `LINE` floats from one address into float64 at another.

    The strides are the bytes from one row to the next.
    """
    scalar = dtype.instance_type

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        source, source_stride, _, target, target_stride = arguments
        stored, wide = (ir.VectorType(t, LINE) for t in (context.get_value_type(scalar), _DOUBLE))

        def line(start: ir.Value, stride: ir.Value, number: int, kind: ir.Type) -> ir.Value:
            address = builder.add(start, builder.mul(stride, INT64(number)))
            return builder.inttoptr(address, kind.as_pointer())

        lines = [builder.load(line(source, source_stride, k, stored), align=1) for k in range(LINE)]
        for step in (1, 2, 4):  # swap the off-diagonal parts of ever larger squares
            first = [k + LINE - step if k & step else k for k in range(LINE)]
            picks = [
                ir.VectorType(INT32, LINE)([k + offset for k in first]) for offset in (0, step)
            ]
            lines = [
                builder.shuffle_vector(lines[k & ~step], lines[k | step], picks[bool(k & step)])
                for k in range(LINE)
            ]
        for k, values in enumerate(lines):
            values = values if stored == wide else builder.fpext(values, wide)
            builder.store(values, line(target, target_stride, k, wide), align=8)
        return target

    return types.int64(types.int64, types.int64, dtype, types.int64, types.int64), generate


def call_kernel(
    context: Context, builder: ir.IRBuilder, callee: ir.Value, signature: Any, values: Values
) -> Any:
    """Emit a call in Numba's calling convention, and return its status and its result."""
    returns, takes = signature.return_type, signature.args
    return context.call_conv.call_function(builder, callee, returns, takes, values)


def _call_by_address(
    kernel_signature: Signature, types: ModuleType, address: NumbaType, arguments: NumbaType
) -> Definition:
    """Define an intrinsic that calls the kernel at an address with a tuple of arguments."""
    signature = numba_signature(types, kernel_signature)
    returns, takes = signature.return_type, signature.args

    def generate(context: Context, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        address, packed = arguments
        prototype = context.call_conv.get_function_type(returns, takes)
        callee = builder.inttoptr(address, prototype.as_pointer())
        values = [builder.extract_value(packed, k) for k in range(len(takes))]
        status, result = call_kernel(context, builder, callee, signature, values)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return returns(types.int64, types.BaseTuple.from_types(takes)), generate


def caller(signature: Signature) -> Intrinsic:
    """Make `call(address, arguments)`, which runs an internal kernel of this signature.

    Calling by address lets one compiled loop drive any set of kernels. An exception (from
    bounds checking) still reaches Python.
    """
    return Intrinsic(_call_by_address, signature)
