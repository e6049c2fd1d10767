"""The few LLVM operations that Numba does not expose. All are portable between CPUs.

Each is written as for `numba.extending.intrinsic`, but is handed `numba.types` in place of the
typing context, so that naming one does not load Numba.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from fastmetrics._jit.types import Array, Scalar, Signature, Type, view

BYTE_POINTER = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
_DOUBLE = ir.DoubleType()
_ANY_ORDER = ("reassoc", "nsz")
_FMA = "llvm.fmuladd.f64"
LATE_CONSTANT = "late_constant"
LINE = 8  # the float64 values in a cache line

# What kernels may call and Numba has yet to be told of, each with whether to inline it.
CALLEES: list[tuple[Callable[..., Any], bool]] = []


class Intrinsic:
    """`define(*parameters, types, *argument_types)` gives its signature and its code."""

    def __init__(self, define: Callable[..., Any], *parameters: object) -> None:
        self.define, self.parameters = define, parameters
        CALLEES.append((self, True))

    def bound(self, types: Any) -> Callable[..., Any]:
        return partial(self.define, *self.parameters, types)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self.define.__name__}.")


def _numba_type(types: Any, kind: Type) -> Any:
    if kind == view:
        return types.UniTuple(types.int64, 6)
    if isinstance(kind, Scalar):
        return getattr(types, kind.name)
    if isinstance(kind, Array):
        return types.Array(_numba_type(types, kind.dtype), kind.ndim, "C", readonly=kind.readonly)
    return types.UniTuple(_numba_type(types, kind.item), kind.size)


def numba_signature(types: Any, signature: Signature) -> Any:
    arguments = (_numba_type(types, kind) for kind in signature.arguments)
    return _numba_type(types, signature.result)(*arguments)


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one signature, whose code is `emit(builder, *arguments)`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    return signature, generate


def call(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, prototype, name)
    return builder.call(function, arguments, **flags)


@Intrinsic
def accumulate(types: Any, total: Any, row_function: Any) -> Any:
    """total + term, which the compiler may spread over vector lanes."""
    return _operation(
        types.float64(types.float64, types.float64),
        lambda builder, a, b: builder.fadd(a, b, flags=_ANY_ORDER),
    )


@Intrinsic
def accumulate_product(types: Any, total: Any, a: Any, b: Any) -> Any:
    """`accumulate(total, a * b)`, in one instruction where the CPU has it."""

    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return call(builder, _FMA, _DOUBLE, a, b, total, fastmath=_ANY_ORDER)

    return _operation(types.float64(types.float64, types.float64, types.float64), emit)


@Intrinsic
def multiply_add(types: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it."""
    return _operation(
        types.float64(types.float64, types.float64, types.float64),
        lambda builder, *abc: call(builder, _FMA, _DOUBLE, *abc),
    )


@Intrinsic
def ldexp(types: Any, value: Any, exponent: Any) -> Any:
    """value * 2**exponent, by the C library's function. `math.ldexp` would call one of Numba's."""
    return _operation(
        types.float64(types.float64, types.int32),
        lambda builder, *arguments: call(builder, "ldexp", _DOUBLE, *arguments),
    )


@Intrinsic
def late_constant(types: Any) -> Any:
    """The `constant` of the kernel's recipe. Kernels that differ only in it share Numba's work."""
    return _operation(types.int64(), lambda builder: call(builder, LATE_CONSTANT, INT64))


@Intrinsic
def bits_of(types: Any, value: Any) -> Any:
    """The bits of a float64, as an int64."""
    return _operation(types.int64(types.float64), lambda builder, x: builder.bitcast(x, INT64))


@Intrinsic
def from_bits(types: Any, bits: Any) -> Any:
    """The float64 with these bits."""
    return _operation(types.float64(types.int64), lambda builder, x: builder.bitcast(x, _DOUBLE))


@Intrinsic
def trailing_zeros(types: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    zero_is_poison = ir.IntType(1)(0)
    return _operation(types.int64(types.int64), lambda builder, x: builder.cttz(x, zero_is_poison))


@Intrinsic
def count_ones(types: Any, bits: Any) -> Any:
    """The number of bits that are set."""
    return _operation(types.int64(types.int64), lambda builder, x: builder.ctpop(x))


@Intrinsic
def prefetch(types: Any, address: Any) -> Any:
    """Start to load a cache line. Any address is safe."""

    def emit(builder: Any, address: Any) -> Any:
        read, keep, data = INT32(0), INT32(3), INT32(1)
        pointer = builder.inttoptr(address, BYTE_POINTER)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)
        return address

    return _operation(types.int64(types.int64), emit)


@Intrinsic
def fetch_add(types: Any, counter: Any, amount: Any) -> Any:
    """Atomically add to the int64 at an address, and give its value before."""

    def emit(builder: Any, address: Any, amount: Any) -> Any:
        pointer = builder.inttoptr(address, INT64.as_pointer())
        return builder.atomic_rmw("add", pointer, amount, "monotonic")

    return _operation(types.int64(types.int64, types.int64), emit)


def array_over(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """Numba's form of a C-contiguous array that owns no memory."""
    array = context.make_array(kind)(context, builder)
    strides = [INT64(kind.dtype.bitwidth // 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def _over_address(types: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = builder.inttoptr(arguments[0], BYTE_POINTER)
        return array_over(context, builder, kind, data, list(arguments[1:]))

    return kind(*[types.int64] * (1 + kind.ndim)), generate


def _array_at(item: str, types: Any, address: Any, size: Any) -> Any:
    return _over_address(types, getattr(types, item)[::1])


# Each makes an array from an address and a size, over memory that someone else keeps alive.
floats_at, integers_at = Intrinsic(_array_at, "float64"), Intrinsic(_array_at, "int64")


@Intrinsic
def table_at(types: Any, address: Any, rows: Any, columns: Any) -> Any:
    """`integers_at` with two axes."""
    return _over_address(types, types.int64[:, ::1])


@Intrinsic
def stack_array(types: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array of constant size, for the rest of the function."""
    if not isinstance(size, types.Literal):
        return None  # Numba then asks again, with the value
    kind = dtype.instance_type[::1]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(kind.dtype), size.literal_value)
        data.align = 64
        return array_over(context, builder, kind, data, [INT64(size.literal_value)])

    return kind(size, dtype), generate


@Intrinsic
def pack_flags(types: Any, address: Any) -> Any:
    """A word with a bit for each of the 64 bytes at an address, set where it is not 0."""

    def emit(builder: Any, address: Any) -> Any:
        flags = ir.VectorType(ir.IntType(8), 64)
        loaded = builder.load(builder.inttoptr(address, flags.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", loaded, flags(None)), INT64)

    return _operation(types.int64(types.int64), emit)


@Intrinsic
def peek(types: Any, address: Any, offset: Any, dtype: Any, swapped: Any) -> Any:
    """Read a `dtype` at a byte offset, of any alignment and either byte order."""
    scalar = dtype.instance_type

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, offset, _, swapped = arguments
        word = ir.IntType(scalar.bitwidth)
        start = builder.gep(builder.inttoptr(address, BYTE_POINTER), [offset])
        bits = builder.load(builder.bitcast(start, word.as_pointer()), align=1)
        if scalar.bitwidth > 8:
            bits = builder.select(swapped, builder.bswap(bits), bits)
        return builder.bitcast(bits, context.get_value_type(scalar))

    return scalar(types.int64, types.int64, dtype, types.boolean), generate


@Intrinsic
def copy_line(types: Any, source: Any, target: Any) -> Any:
    """Copy `LINE` float64 values from one address to another, as a vector."""

    def emit(builder: Any, source: Any, target: Any) -> Any:
        pointer = ir.VectorType(_DOUBLE, LINE).as_pointer()
        values = builder.load(builder.inttoptr(source, pointer), align=1)
        builder.store(values, builder.inttoptr(target, pointer), align=1)
        return target

    return _operation(types.int64(types.int64, types.int64), emit)


@Intrinsic
def order_lines(types: Any, first: Any, second: Any) -> Any:
    """Of `LINE` float64 values at each of two addresses, put each pair's lesser at the first.

    A pair that has NaN is left with any values.
    """

    def emit(builder: Any, *addresses: Any) -> Any:
        pointer = ir.VectorType(_DOUBLE, LINE).as_pointer()
        places = [builder.inttoptr(address, pointer) for address in addresses]
        a, b = (builder.load(place, align=8) for place in places)
        # Not a selection, of which LLVM would make a masked store. That is slow on AMD's CPUs.
        for place, end in zip(places, ("min", "max"), strict=True):
            name = f"llvm.{end}num.v{LINE}f64"
            builder.store(call(builder, name, a.type, a, b, fastmath=("nnan",)), place, align=8)
        return addresses[0]

    return _operation(types.int64(types.int64, types.int64), emit)


@Intrinsic
def transpose_square(
    types: Any, source: Any, down: Any, dtype: Any, target: Any, across: Any
) -> Any:
    """Write the columns of `LINE` by `LINE` floats as rows of float64. Strides are in bytes."""
    scalar = dtype.instance_type

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source, down, _, target, across = arguments
        stored, wide = (ir.VectorType(t, LINE) for t in (context.get_value_type(scalar), _DOUBLE))

        def line(start: Any, stride: Any, number: int, kind: Any) -> Any:
            address = builder.add(start, builder.mul(stride, INT64(number)))
            return builder.inttoptr(address, kind.as_pointer())

        lines = [builder.load(line(source, down, k, stored), align=1) for k in range(LINE)]
        for step in (1, 2, 4):  # swap the off-diagonal parts of ever larger squares
            first = [k + LINE - step if k & step else k for k in range(LINE)]
            picks = [ir.VectorType(INT32, LINE)([k + by for k in first]) for by in (0, step)]
            lines = [
                builder.shuffle_vector(lines[k & ~step], lines[k | step], picks[bool(k & step)])
                for k in range(LINE)
            ]
        for k, values in enumerate(lines):
            values = values if stored == wide else builder.fpext(values, wide)
            builder.store(values, line(target, across, k, wide), align=8)
        return target

    return types.int64(types.int64, types.int64, dtype, types.int64, types.int64), generate


def call_kernel(context: Any, builder: Any, callee: Any, signature: Any, values: Any) -> Any:
    """Call by Numba's own convention, which gives a status and a result."""
    returns, takes = signature.return_type, signature.args
    return context.call_conv.call_function(builder, callee, returns, takes, values)


def _call_by_address(of_kernel: Signature, types: Any, address: Any, arguments: Any) -> Any:
    signature = numba_signature(types, of_kernel)
    returns, takes = signature.return_type, signature.args

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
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
