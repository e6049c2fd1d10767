"""The types of a kernel's arguments and result, spelt as Numba's are but without loading it."""

from typing import NamedTuple, TypeAlias


class Scalar(NamedTuple):
    """The type of one number. Call it with argument types to make a signature that returns it."""

    name: str  # as in `numba.types`

    def __call__(self, *arguments: "Type") -> "Signature":
        return Signature(self, arguments)


class UniTuple(NamedTuple):
    """The type of a tuple of `size` like items. Call it to make a signature that returns it."""

    item: "Type"
    size: int

    def __call__(self, *arguments: "Type") -> "Signature":
        return Signature(self, arguments)


class Array(NamedTuple):
    """The type of a C-contiguous array. A read-only type accepts writable arrays too."""

    dtype: Scalar
    ndim: int = 1
    readonly: bool = False


Type: TypeAlias = Scalar | UniTuple | Array


class Signature(NamedTuple):
    """The types of a kernel's result and arguments."""

    result: Scalar | UniTuple
    arguments: tuple[Type, ...]


void, boolean, float64 = map(Scalar, ("void", "boolean", "float64"))
int8, int32, int64 = map(Scalar, ("int8", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(Scalar, ("uint8", "uint16", "uint32", "uint64"))

# A NumPy array of any dtype and strides. The kernel gets its dtype's number, address, rows,
# columns, and two strides. It has no rows unless it has one or two axes.
view = Scalar("view")
View: TypeAlias = tuple[int, int, int, int, int, int]
DTYPE, ROWS, COLUMNS = 0, 2, 3
VECTOR = -1  # the columns of an array with one axis
OTHER_DTYPE = 24  # the number for one that is not NumPy's own, or whose bytes are swapped
