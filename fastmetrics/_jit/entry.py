"""Wraps a kernel as a C function that Python can call, written in LLVM IR.

The wrapper checks each array's dtype, rank, order and writability, releases the GIL, and calls the
kernel. Through ctypes, the address of one array would take longer than all of that.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmetrics._jit import machine
from fastmetrics._jit.intrinsics import BYTE_POINTER as _POINTER
from fastmetrics._jit.intrinsics import (
    INT32,
    INT64,
    Context,
    NumbaType,
    Values,
    array_over,
    call,
    call_kernel,
)
from fastmetrics._jit.types import OTHER_DTYPE, VECTOR, Signature, view

_BYTE = ir.IntType(8)
# The leading members of NumPy's PyArray_Descr and PyArrayObject.
_HEAD = ir.ArrayType(_BYTE, object.__basicsize__)
_DTYPE = ir.LiteralStructType([_HEAD, _POINTER, *[_BYTE] * 4, INT32])
_CHARACTER, _BYTE_ORDER, _NUMBER = 3, 4, 6
_ARRAY = ir.LiteralStructType(
    [_HEAD, _POINTER, INT32, *[INT64.as_pointer()] * 2, _POINTER, _DTYPE.as_pointer(), INT32]
)
_DATA, _NDIM, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = 1, 2, 3, 4, 6, 7
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED = _BYTE(ord(np.dtype(float).newbyteorder().byteorder))

# How PyArg_ParseTuple and Py_BuildValue spell each scalar.
_UNITS = {types.uint8: "b", types.int64: "L", types.uint64: "K", types.float64: "d"}


def _is_array(kind: NumbaType) -> bool:
    return kind is view or isinstance(kind, types.Array)


def _format_string(kind: NumbaType) -> str:
    """Return the format by which PyArg_ParseTuple reads a type, and Py_BuildValue makes it."""
    if isinstance(kind, types.BaseTuple):
        return f"({''.join(map(_format_string, kind))})"
    return "O!" if _is_array(kind) else _UNITS[kind]


def _flatten(kinds: Iterable[NumbaType]) -> Iterator[NumbaType]:
    """Yield the scalar and array types among these, with tuples expanded in place."""
    for kind in kinds:
        yield from _flatten(kind) if isinstance(kind, types.BaseTuple) else [kind]


def _global_variable(builder: ir.IRBuilder, name: str, kind: ir.Type) -> ir.Value:
    """Return the module's global variable of this name, declaring it if need be."""
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, kind, name)


def _c_string(builder: ir.IRBuilder, text: str) -> ir.Value:
    """Add a constant C string to the module, and return a pointer to it."""
    data = bytearray(text.encode() + b"\0")
    kind = ir.ArrayType(_BYTE, len(data))
    constant = _global_variable(builder, builder.module.get_unique_name("text"), kind)
    constant.initializer, constant.global_constant = kind(data), True
    return builder.bitcast(constant, _POINTER)


def _call_variadic(
    builder: ir.IRBuilder, name: str, returns: ir.Type, fixed: Values, rest: Values
) -> ir.Value:
    """Emit a call of a C function that takes `fixed` arguments and then any number more."""
    prototype = ir.FunctionType(returns, [value.type for value in fixed], var_arg=True)
    return builder.call(ir.Function(builder.module, prototype, name), [*fixed, *rest])


def _raise_unless(builder: ir.IRBuilder, condition: ir.Value, error: type, message: str) -> None:
    """Emit code that sets a Python exception and returns NULL where `condition` is false."""
    with builder.if_then(builder.not_(condition), likely=False):
        kind = _global_variable(builder, machine.CLASSES[error], _BYTE)
        call(builder, "PyErr_SetString", ir.VoidType(), kind, _c_string(builder, message))
        builder.ret(_POINTER(None))


def _load_member(builder: ir.IRBuilder, struct: ir.Value, member: int) -> ir.Value:
    """Emit a load of the numbered member of the C structure that `struct` points to."""
    return builder.load(builder.gep(struct, [INT32(0), INT32(member)]))


def _unbox_array(
    context: Context, builder: ir.IRBuilder, kind: NumbaType, array: ir.Value
) -> ir.Value:
    """Emit code that converts a NumPy array to Numba's, or raises TypeError if not of `kind`."""
    dtype, descriptor = np.dtype(kind.dtype.name), _load_member(builder, array, _DESCRIPTOR)
    character, fits = _load_member(builder, descriptor, _CHARACTER), ir.IntType(1)(0)
    for alias in np.typecodes["AllInteger"] + "d":  # int64 may be a long or a long long
        if np.dtype(alias) == dtype and alias not in "nNpP":
            fits = builder.or_(fits, builder.icmp_unsigned("==", character, _BYTE(ord(alias))))
    needed = INT32(_C_CONTIGUOUS | _WRITEABLE * kind.mutable)
    for comparison in (
        ("!=", _load_member(builder, descriptor, _BYTE_ORDER), _SWAPPED),
        ("==", _load_member(builder, array, _NDIM), INT32(kind.ndim)),
        ("==", builder.and_(_load_member(builder, array, _FLAGS), needed), needed),
    ):
        fits = builder.and_(fits, builder.icmp_unsigned(*comparison))
    _raise_unless(builder, fits, TypeError, f"A kernel was not given the {kind} that it needs.")

    sizes = _load_member(builder, array, _SHAPE)
    shape = [builder.load(builder.gep(sizes, [INT32(axis)])) for axis in range(kind.ndim)]
    return array_over(context, builder, kind, _load_member(builder, array, _DATA), shape)


def _unbox_view(builder: ir.IRBuilder, array: ir.Value) -> Values:
    """Emit code that describes any NumPy array by the six integers of a `types.view`."""
    descriptor, axes = (
        _load_member(builder, array, _DESCRIPTOR),
        _load_member(builder, array, _NDIM),
    )
    native = builder.icmp_unsigned("!=", _load_member(builder, descriptor, _BYTE_ORDER), _SWAPPED)
    number = builder.zext(_load_member(builder, descriptor, _NUMBER), INT64)
    is_builtin = builder.and_(native, builder.icmp_unsigned("<", number, INT64(OTHER_DTYPE)))
    is_matrix = builder.icmp_unsigned("==", axes, INT32(2))
    has_rows = builder.or_(is_matrix, builder.icmp_unsigned("==", axes, INT32(1)))

    def item(member: int, axis: int, otherwise: int) -> ir.Value:
        """Load the size or stride of an axis, or `otherwise` if the array lacks that axis."""
        with builder.goto_entry_block():
            default = builder.alloca(INT64)
        builder.store(INT64(otherwise), default)
        pointer = builder.gep(_load_member(builder, array, member), [INT32(axis)])
        return builder.load(builder.select(is_matrix if axis else has_rows, pointer, default))

    address = builder.ptrtoint(_load_member(builder, array, _DATA), INT64)
    shape = item(_SHAPE, 0, 0), item(_SHAPE, 1, VECTOR)
    strides = item(_STRIDES, 0, 0), item(_STRIDES, 1, 0)
    return [builder.select(is_builtin, number, INT64(OTHER_DTYPE)), address, *shape, *strides]


def _unbox(
    context: Context, builder: ir.IRBuilder, kind: NumbaType, slots: Iterator[ir.Value]
) -> ir.Value:
    """Emit code that makes one argument of a kernel from the next slots of PyArg_ParseTuple."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(
            builder, kind, [_unbox(context, builder, item, slots) for item in kind]
        )
    value = builder.load(next(slots))
    if kind is view:
        return context.make_tuple(
            builder, types.UniTuple(types.int64, 6), _unbox_view(builder, value)
        )
    return _unbox_array(context, builder, kind, value) if isinstance(kind, types.Array) else value


def _box(builder: ir.IRBuilder, kind: NumbaType, value: ir.Value) -> ir.Value:
    """Emit code that converts a kernel's result to a Python object."""
    if kind == types.boolean:
        long = ir.IntType(8 * np.dtype("l").itemsize)
        return call(builder, "PyBool_FromLong", _POINTER, builder.zext(value, long))
    if isinstance(kind, types.BaseTuple):
        format_string, items = (
            _format_string(kind),
            [builder.extract_value(value, k) for k in range(len(kind))],
        )
    else:
        format_string, items = ("", []) if kind == types.void else (_format_string(kind), [value])
    return _call_variadic(
        builder, "Py_BuildValue", _POINTER, [_c_string(builder, format_string)], items
    )


def add_python_entry(
    context: Context, kernel: ir.Function, signature: Any, declared: Signature
) -> ir.Function:
    """Add `PyObject *entry(PyObject *self, PyObject *arguments)` to a kernel's module."""
    entry = ir.Function(kernel.module, ir.FunctionType(_POINTER, [_POINTER] * 2), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())

    pairs = zip(declared.arguments, signature.args, strict=True)
    kinds = [view if declared_kind == view else kind for declared_kind, kind in pairs]
    slots, targets = [], []
    for kind in _flatten(kinds):
        if _is_array(kind):
            targets.append(_global_variable(builder, machine.CLASSES[np.ndarray], _BYTE))
            slots.append(builder.alloca(_ARRAY.as_pointer()))
        else:
            slots.append(builder.alloca(context.get_value_type(kind)))
        targets.append(slots[-1])
    fixed = [entry.args[1], _c_string(builder, "".join(map(_format_string, kinds)))]
    parsed = _call_variadic(builder, "PyArg_ParseTuple", INT32, fixed, targets)
    with builder.if_then(builder.icmp_signed("==", parsed, INT32(0)), likely=False):
        builder.ret(_POINTER(None))
    unread_slots = iter(slots)
    values = [_unbox(context, builder, kind, unread_slots) for kind in kinds]

    thread = call(builder, "PyEval_SaveThread", _POINTER)
    status, result = call_kernel(context, builder, kernel, signature, values)
    call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    # A kernel raises nothing of its own, so this comes from checking bounds.
    _raise_unless(builder, builder.not_(status.is_error), IndexError, "index is out of bounds")
    builder.ret(_box(builder, signature.return_type, result))
    return entry
