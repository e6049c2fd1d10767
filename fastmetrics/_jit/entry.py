"""The way into a kernel from Python: a C function in Python's own style, written in LLVM IR.

It checks each array's dtype, rank, order and writability, releases the GIL, and calls the kernel.
Through ctypes, the address of one array would take longer than all of that.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmetrics._jit import machine
from fastmetrics._jit.intrinsics import BYTE_POINTER as _POINTER
from fastmetrics._jit.intrinsics import INT32, INT64, array_over, call, call_kernel
from fastmetrics._jit.types import OTHER_DTYPE, VECTOR, Signature, view

_BYTE = ir.IntType(8)
# The starts of NumPy's PyArrayObject and PyArray_Descr, which are the same in NumPy 1 and 2.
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


def _is_array(kind: Any) -> bool:
    return kind is view or isinstance(kind, types.Array)


def _format(kind: Any) -> str:
    if isinstance(kind, types.BaseTuple):
        return f"({''.join(map(_format, kind))})"
    return "O!" if _is_array(kind) else _UNITS[kind]


def _leaves(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield from _leaves(kind) if isinstance(kind, types.BaseTuple) else [kind]


def _symbol(builder: Any, name: str, kind: Any) -> Any:
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, kind, name)


def _text(builder: Any, text: str) -> Any:
    data = bytearray(text.encode() + b"\0")
    kind = ir.ArrayType(_BYTE, len(data))
    constant = _symbol(builder, builder.module.get_unique_name("text"), kind)
    constant.initializer, constant.global_constant = kind(data), True
    return builder.bitcast(constant, _POINTER)


def _call_with_format(builder: Any, name: str, returns: Any, fixed: Any, rest: Any) -> Any:
    prototype = ir.FunctionType(returns, [each.type for each in fixed], var_arg=True)
    return builder.call(ir.Function(builder.module, prototype, name), [*fixed, *rest])


def _raise_unless(builder: Any, condition: Any, error: type, message: str) -> None:
    with builder.if_then(builder.not_(condition), likely=False):
        kind = _symbol(builder, machine.CLASSES[error], _BYTE)
        call(builder, "PyErr_SetString", ir.VoidType(), kind, _text(builder, message))
        builder.ret(_POINTER(None))


def _field(builder: Any, struct: Any, field: int) -> Any:
    return builder.load(builder.gep(struct, [INT32(0), INT32(field)]))


def _unbox_array(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    dtype, descriptor = np.dtype(kind.dtype.name), _field(builder, array, _DESCRIPTOR)
    character, fits = _field(builder, descriptor, _CHARACTER), ir.IntType(1)(0)
    for alias in np.typecodes["AllInteger"] + "d":  # int64 may be a long or a long long
        if np.dtype(alias) == dtype and alias not in "nNpP":
            fits = builder.or_(fits, builder.icmp_unsigned("==", character, _BYTE(ord(alias))))
    needed = INT32(_C_CONTIGUOUS | _WRITEABLE * kind.mutable)
    for comparison in (
        ("!=", _field(builder, descriptor, _BYTE_ORDER), _SWAPPED),
        ("==", _field(builder, array, _NDIM), INT32(kind.ndim)),
        ("==", builder.and_(_field(builder, array, _FLAGS), needed), needed),
    ):
        fits = builder.and_(fits, builder.icmp_unsigned(*comparison))
    _raise_unless(builder, fits, TypeError, f"A kernel was not given the {kind} that it needs.")

    sizes = _field(builder, array, _SHAPE)
    shape = [builder.load(builder.gep(sizes, [INT32(axis)])) for axis in range(kind.ndim)]
    return array_over(context, builder, kind, _field(builder, array, _DATA), shape)


def _unbox_view(builder: Any, array: Any) -> list[Any]:
    descriptor, axes = _field(builder, array, _DESCRIPTOR), _field(builder, array, _NDIM)
    native = builder.icmp_unsigned("!=", _field(builder, descriptor, _BYTE_ORDER), _SWAPPED)
    number = builder.zext(_field(builder, descriptor, _NUMBER), INT64)
    usual = builder.and_(native, builder.icmp_unsigned("<", number, INT64(OTHER_DTYPE)))
    is_matrix = builder.icmp_unsigned("==", axes, INT32(2))
    has_rows = builder.or_(is_matrix, builder.icmp_unsigned("==", axes, INT32(1)))

    def item(field: int, axis: int, otherwise: int) -> Any:
        """An array may have no such axis to read."""
        with builder.goto_entry_block():
            default = builder.alloca(INT64)
        builder.store(INT64(otherwise), default)
        own = builder.gep(_field(builder, array, field), [INT32(axis)])
        return builder.load(builder.select(is_matrix if axis else has_rows, own, default))

    address = builder.ptrtoint(_field(builder, array, _DATA), INT64)
    shape = item(_SHAPE, 0, 0), item(_SHAPE, 1, VECTOR)
    strides = item(_STRIDES, 0, 0), item(_STRIDES, 1, 0)
    return [builder.select(usual, number, INT64(OTHER_DTYPE)), address, *shape, *strides]


def _unbox(context: Any, builder: Any, kind: Any, slots: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_unbox(context, builder, k, slots) for k in kind])
    value = builder.load(next(slots))
    if kind is view:
        return context.make_tuple(
            builder, types.UniTuple(types.int64, 6), _unbox_view(builder, value)
        )
    return _unbox_array(context, builder, kind, value) if isinstance(kind, types.Array) else value


def _box(builder: Any, kind: Any, value: Any) -> Any:
    if kind == types.boolean:
        long = ir.IntType(8 * np.dtype("l").itemsize)
        return call(builder, "PyBool_FromLong", _POINTER, builder.zext(value, long))
    if isinstance(kind, types.BaseTuple):
        spelt, items = _format(kind), [builder.extract_value(value, k) for k in range(len(kind))]
    else:
        spelt, items = ("", []) if kind == types.void else (_format(kind), [value])
    return _call_with_format(builder, "Py_BuildValue", _POINTER, [_text(builder, spelt)], items)


def from_python(context: Any, kernel: Any, signature: Any, declared: Signature) -> Any:
    """Add `PyObject *entry(PyObject *self, PyObject *arguments)` to a kernel's module."""
    entry = ir.Function(kernel.module, ir.FunctionType(_POINTER, [_POINTER] * 2), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())

    pairs = zip(declared.arguments, signature.args, strict=True)
    kinds, slots, targets = [view if own == view else kind for own, kind in pairs], [], []
    for kind in _leaves(kinds):
        if _is_array(kind):
            targets.append(_symbol(builder, machine.CLASSES[np.ndarray], _BYTE))
            slots.append(builder.alloca(_ARRAY.as_pointer()))
        else:
            slots.append(builder.alloca(context.get_value_type(kind)))
        targets.append(slots[-1])
    given = [entry.args[1], _text(builder, "".join(map(_format, kinds)))]
    parsed = _call_with_format(builder, "PyArg_ParseTuple", INT32, given, targets)
    with builder.if_then(builder.icmp_signed("==", parsed, INT32(0)), likely=False):
        builder.ret(_POINTER(None))
    left = iter(slots)
    values = [_unbox(context, builder, kind, left) for kind in kinds]

    thread = call(builder, "PyEval_SaveThread", _POINTER)
    status, result = call_kernel(context, builder, kernel, signature, values)
    call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    # A kernel raises nothing of its own, so this comes from checking bounds.
    _raise_unless(builder, builder.not_(status.is_error), IndexError, "index is out of bounds")
    builder.ret(_box(builder, signature.return_type, result))
    return entry
