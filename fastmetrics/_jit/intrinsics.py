"""The few LLVM operations that Numba does not expose. All are portable between CPUs."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

_BYTE_POINTER = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_DOUBLE = ir.DoubleType()
_ANY_ORDER = ("reassoc", "nsz")
_FMA = "llvm.fmuladd.f64"


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one signature, whose code is `emit(builder, *arguments)`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    return signature, generate


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, prototype, name)
    return builder.call(function, arguments, **flags)


@intrinsic
def accumulate(_: Any, total: Any, term: Any) -> Any:
    """total + term, which the compiler may spread over vector lanes."""
    return _operation(
        types.float64(types.float64, types.float64),
        lambda builder, a, b: builder.fadd(a, b, flags=_ANY_ORDER),
    )


@intrinsic
def accumulate_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """`accumulate(total, a * b)`, in one instruction where the CPU has it."""

    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return _call(builder, _FMA, _DOUBLE, a, b, total, fastmath=_ANY_ORDER)

    return _operation(types.float64(types.float64, types.float64, types.float64), emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it."""
    return _operation(
        types.float64(types.float64, types.float64, types.float64),
        lambda builder, *abc: _call(builder, _FMA, _DOUBLE, *abc),
    )


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """The bits of a float64, as an int64."""
    return _operation(types.int64(types.float64), lambda builder, x: builder.bitcast(x, _INT64))


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    """The float64 with these bits."""
    return _operation(types.float64(types.int64), lambda builder, x: builder.bitcast(x, _DOUBLE))


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    zero_is_poison = ir.IntType(1)(0)
    return _operation(types.int64(types.int64), lambda builder, x: builder.cttz(x, zero_is_poison))


@intrinsic
def count_ones(_: Any, bits: Any) -> Any:
    """The number of bits that are set."""
    return _operation(types.int64(types.int64), lambda builder, x: builder.ctpop(x))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to load a cache line. Any address is safe."""

    def emit(builder: Any, address: Any) -> Any:
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.inttoptr(address, _BYTE_POINTER)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)
        return address

    return _operation(types.int64(types.int64), emit)


@intrinsic
def fetch_add(_: Any, counter: Any, amount: Any) -> Any:
    """Atomically add to the int64 at an address, and give its value before."""

    def emit(builder: Any, address: Any, amount: Any) -> Any:
        pointer = builder.inttoptr(address, _INT64.as_pointer())
        return builder.atomic_rmw("add", pointer, amount, "monotonic")

    return _operation(types.int64(types.int64, types.int64), emit)


def _vector(context: Any, builder: Any, kind: Any, data: Any, size: Any) -> Any:
    view = context.make_array(kind)(context, builder)
    step = _INT64(kind.dtype.bitwidth // 8)
    context.populate_array(
        view, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None
    )
    return view._getvalue()


@intrinsic
def floats_at(_: Any, address: Any, size: Any) -> Any:
    """A float64 array over memory that someone else keeps alive."""
    kind = types.float64[::1]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = builder.inttoptr(arguments[0], _DOUBLE.as_pointer())
        return _vector(context, builder, kind, data, arguments[1])

    return kind(types.int64, types.int64), generate


@intrinsic(prefer_literal=True)
def stack_array(_: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array of constant size, for the rest of the function."""
    kind = dtype.instance_type[::1]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size.literal_value)
        data.align = 64
        return _vector(context, builder, kind, data, _INT64(size.literal_value))

    return kind(size, dtype), generate


@intrinsic
def pack_flags(_: Any, address: Any) -> Any:
    """A word with a bit for each of the 64 bytes at an address, set where it is not 0."""

    def emit(builder: Any, address: Any) -> Any:
        flags = ir.VectorType(ir.IntType(8), 64)
        loaded = builder.load(builder.inttoptr(address, flags.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", loaded, flags(None)), _INT64)

    return _operation(types.int64(types.int64), emit)


@intrinsic
def peek(_: Any, address: Any, offset: Any, dtype: Any, swapped: Any) -> Any:
    """Read a `dtype` at a byte offset, of any alignment and either byte order."""
    scalar = dtype.instance_type

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, offset, _, swapped = arguments
        word = ir.IntType(scalar.bitwidth)
        start = builder.gep(builder.inttoptr(address, _BYTE_POINTER), [offset])
        bits = builder.load(builder.bitcast(start, word.as_pointer()), align=1)
        if scalar.bitwidth > 8:
            bits = builder.select(swapped, builder.bswap(bits), bits)
        return builder.bitcast(bits, context.get_value_type(scalar))

    return scalar(types.int64, types.int64, dtype, types.boolean), generate


def caller(signature: Any) -> Any:
    """Make `call(address, arguments)`, which runs a kernel of this signature.

    Calling by address lets one compiled loop drive any set of kernels. It uses Numba's
    own convention, so an exception (from bounds checking) still reaches Python.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, packed = arguments
        returns, takes = signature.return_type, signature.args
        prototype = context.call_conv.get_function_type(returns, takes)
        callee = builder.inttoptr(address, prototype.as_pointer())
        values = cgutils.unpack_tuple(builder, packed)
        status, result = context.call_conv.call_function(builder, callee, returns, takes, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        packed = types.BaseTuple.from_types(signature.args)
        return signature.return_type(types.int64, packed), generate

    return call
