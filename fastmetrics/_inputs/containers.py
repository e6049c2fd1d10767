"""One argument as an `Operand`, whichever library's container holds it.

NumPy, pandas, Polars, Arrow and torch are read in place: `np.asarray` would copy a chunked or
nullable column whole. Lists, objects and text are converted to numbers. None of the libraries is
imported here unless the caller's data came from it.
"""

import importlib.util
import reprlib
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _cpu as cpu
from fastmetrics._cpu.loaders import can_load
from fastmetrics._cuda import arrays as gpu_arrays
from fastmetrics._errors import BadItemTypeError, BadItemValueError, not_numeric, require
from fastmetrics._inputs import arrow_columns
from fastmetrics._inputs.uncertain import refuse_dataset
from fastmetrics._recognition import AnyArray, ArrowColumn, is_instance, is_on_gpu
from fastmetrics._views.chunk import BFLOAT16, Operand, Piece, Validity

ColumnReader = Callable[[str, AnyArray], list[Piece]]  # from a name for messages, and a column

# Below this many values, copying a frame is quicker than visiting its columns.
_SMALL_FRAME = 2**16


def as_operand(name: str, data: AnyArray) -> Operand:
    """Return a view of an array, a column or a frame of any library, with its shape unchecked."""
    if isinstance(data, np.ndarray):
        return _array_operand(name, data)
    if isinstance(data, Operand):
        return data
    if is_instance(data, "torch", "Tensor"):
        return _tensor_operand(name, data)
    if is_instance(data, "pandas", "Series", "Index"):
        return Operand(name, (len(data),), _pandas_pieces(name, data.array))
    if is_instance(data, "pandas.api.extensions", "ExtensionArray"):
        return Operand(name, (len(data),), _pandas_pieces(name, data))
    if is_instance(data, "pandas", "DataFrame"):
        if data.size < _SMALL_FRAME and all(dtype == np.float64 for dtype in data.dtypes):
            return _array_operand(name, data.to_numpy())
        columns = (series.array for _, series in data.items())
        return _frame_operand(name, data.shape, columns, _pandas_pieces)
    if is_instance(data, "polars", "Series") and not data.dtype.is_nested():
        return Operand(name, (len(data),), _polars_pieces(name, data))
    if is_instance(data, "polars", "DataFrame"):
        return _frame_operand(name, data.shape, data.get_columns(), _polars_pieces)
    if is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return Operand(name, (len(data),), _arrow_pieces(name, data))
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return _frame_operand(name, data.shape, data.columns, _arrow_pieces)
    refuse_dataset(name, data)
    return gpu_arrays.of_interface(name, data) if is_on_gpu(data) else _array_operand(name, data)


def side_by_side(name: str, columns: list[tuple[str, AnyArray]]) -> Operand:
    """Return one operand whose outputs are columns of equal length, each named for messages."""
    pieces = []
    for output, column in enumerate(columns):
        operand = as_operand(*column)
        gpu_arrays.refuse_gpu(operand, "Scoring a table")
        if len(operand.shape) != 1:
            raise ValueError(f"Input {operand.name} holds arrays, not numbers.")
        pieces += [piece._replace(output=output) for piece in operand.pieces]
    shape = (*operand.shape, len(columns)) if len(columns) > 1 else operand.shape
    return Operand(name, shape, pieces)


def _array_operand(name: str, data: AnyArray) -> Operand:
    """Return an operand of one piece, for anything that NumPy can view or convert."""
    piece = _array_piece(name, data)
    return Operand(name, piece.values.shape, [piece])


def _frame_operand(
    name: str, shape: tuple[int, int], columns: Iterable[AnyArray], read: ColumnReader
) -> Operand:
    """Return an operand with an output for each column of a frame."""
    pieces = []
    for output, column in enumerate(columns):
        for piece in read(f"{name} (column {output})", column):
            if piece.values.ndim != 1:
                raise ValueError(f"Column {output} of {name} holds arrays, not numbers.")
            pieces.append(piece._replace(output=output))
    return Operand(name, tuple(shape), pieces)


def _tensor_operand(name: str, tensor: AnyArray) -> Operand:
    """Return a view of a dense torch tensor on the CPU or a CUDA device. Only float8 is copied."""
    torch = sys.modules["torch"]
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"Input {name} is on the device {tensor.device}: pass {name}.cpu().")
    if tensor.layout != torch.strided:
        raise TypeError(f"Input {name} is a sparse tensor: pass {name}.to_dense().")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    if is_on_gpu(tensor):
        return gpu_arrays.of_tensor(name, tensor)
    if tensor.dtype == torch.bfloat16:
        words = tensor.view(torch.int16).numpy()
        return Operand(name, words.shape, [Piece(words, encoding=BFLOAT16)])
    return _array_operand(name, tensor.numpy())


def _pandas_pieces(name: str, column: AnyArray) -> list[Piece]:
    """Return views of one of pandas' extension arrays. Times with a zone are read in UTC."""
    if is_instance(column, "pandas.arrays", "ArrowExtensionArray"):
        return _arrow_pieces(name, column.__arrow_array__())
    if is_instance(column, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        # pandas has no public view of these two; without them the column is copied.
        values, mask = getattr(column, "_data", None), getattr(column, "_mask", None)
        if values is not None and mask is not None:
            return [Piece(values, mask)]
    if getattr(column.dtype, "tz", None):
        column = column.tz_convert(None)
    return [_array_piece(name, column)]


def _polars_pieces(name: str, series: AnyArray) -> list[Piece]:
    return _chunk_pieces(name, series.get_chunks(), _polars_piece)


def _polars_piece(name: str, chunk: AnyArray, row: int) -> Piece:
    """Return a view of one chunk of a Polars Series. Without pyarrow, one with nulls is copied."""
    if str(chunk.dtype) in ("Int128", "UInt128"):  # which neither NumPy nor Arrow has
        chunk = chunk.cast(float)
    if chunk.null_count() and chunk.dtype.is_numeric() and importlib.util.find_spec("pyarrow"):
        return _arrow_piece(name, chunk.to_arrow(), row)
    return _array_piece(name, chunk.to_numpy(), row)


def _arrow_pieces(name: str, column: ArrowColumn) -> list[Piece]:
    return _chunk_pieces(name, getattr(column, "chunks", [column]), _arrow_piece)


def _arrow_piece(name: str, chunk: ArrowColumn, row: int) -> Piece:
    """Return a view of an Arrow array of numbers and its bitmap. Other types are converted."""
    kinds, chunk = sys.modules["pyarrow"].types, arrow_columns.without_runs(chunk)
    if kinds.is_dictionary(chunk.type):
        chunk = chunk.dictionary_decode()
    if kinds.is_decimal(chunk.type):  # by way of text, since the direct cast can be an ulp off
        chunk = chunk.cast("string").cast("float64")
    if kinds.is_floating(chunk.type):
        letter = "f"
    elif kinds.is_integer(chunk.type):
        letter = "i" if kinds.is_signed_integer(chunk.type) else "u"
    else:
        return _array_piece(name, chunk.to_numpy(zero_copy_only=False), row)
    size = chunk.type.bit_width // 8
    bitmap, data = chunk.buffers()
    values = np.frombuffer(data, f"{letter}{size}", len(chunk), chunk.offset * size)
    missing = Validity(np.frombuffer(bitmap, np.uint8), chunk.offset) if chunk.null_count else None
    return Piece(values, missing, row=row)


def _chunk_pieces(
    name: str, chunks: Iterable[AnyArray], read: Callable[[str, AnyArray, int], Piece]
) -> list[Piece]:
    """Return a piece for each chunk of a column that has rows. `read` is told its first row."""
    pieces, row = [], 0
    for chunk in filter(len, chunks):
        pieces.append(read(name, chunk, row))
        row += len(chunk)
    return pieces


def _array_piece(name: str, data: AnyArray, first_row: int = 0) -> Piece:
    """Return a piece for anything that NumPy can view or convert, with its mask if it has one."""
    if isinstance(data, np.matrix):
        raise TypeError(f"np.matrix is not supported: pass np.asarray({name}).")
    if isinstance(data, list | tuple):
        data = _from_sequence(name, data)
    if isinstance(data, np.ndarray) and len(data.dtype.names or ()) == 1:
        data = data[data.dtype.names[0]]
    mask = getattr(data, "mask", None) if _is_masked(data) else None
    if mask is not None and (mask.ndim == 0 or mask.dtype != bool):
        mask = np.broadcast_to(mask, data.shape) if mask.dtype == bool and mask else None
    values = np.asarray(data)
    if values.ndim and not can_load(values.dtype):
        values = _to_floats(name, values, mask, first_row)
    return Piece(values, mask, row=first_row)


def _is_masked(data: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def _as_lists(item: AnyArray) -> AnyArray:
    """Return nested sequences with each array or tensor in them turned into Python numbers."""
    if isinstance(item, list | tuple):
        return [_as_lists(inner) for inner in item]
    return item.tolist() if hasattr(item, "tolist") else item


def _from_sequence(name: str, rows: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    """Convert a list or a tuple to an array. If it is ragged, name the first odd row."""
    first: Any = rows
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if type(first) not in (float, int) and is_on_gpu(first):
        raise TypeError(f"Input {name} is a list of arrays on a GPU: stack or concatenate them.")
    try:
        values = np.asarray(rows)
    except (RuntimeError, TypeError):  # torch tensors with gradients, or of bfloat16
        values = np.asarray(_as_lists(rows))
    except ValueError as error:
        shapes = [np.array(row, dtype=object).shape for row in rows]
        odd = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)
        where = f": row {odd} has shape {shapes[odd]} and row 0 {shapes[0]}" if odd else ""
        raise ValueError(f"Input {name} has an inhomogeneous shape{where}.") from error
    if values.dtype.kind in "US":  # numbers beside text have been turned into text
        return np.array(rows, dtype=object)
    if values.ndim >= 2 and any(map(_is_masked, rows)):
        return np.ma.array(rows)
    return values


def _to_floats(
    name: str, values: NDArray[Any], mask: NDArray[np.bool_] | None, first_row: int
) -> NDArray[np.float64]:
    """Convert an array that the kernels cannot read to float64, with NaN for what is missing."""
    kind = values.dtype.kind
    if kind in "cV" and not np.can_cast(values.dtype, np.float64):
        raise not_numeric(name, values.dtype)
    if kind in "fV":
        with np.errstate(over="ignore"):
            return values.astype(np.float64)

    items = values.ravel().tolist()
    masked = [False] * len(items) if mask is None else mask.ravel().tolist()
    pandas = sys.modules.get("pandas")
    markers = (None, getattr(pandas, "NA", None), getattr(pandas, "NaT", None))
    floats: list[float] = []
    for item, is_masked in zip(items, masked, strict=True):
        if type(item) is not float:
            is_missing = is_masked or any(item is marker for marker in markers)
            item = np.nan if is_missing else _to_float(item)
            if isinstance(item, _Unreadable):
                index = tuple(map(int, np.unravel_index(len(floats), values.shape)))
                raise item.error(name, items[len(floats)], index, first_row)
        floats.append(item)
    return np.array(floats).reshape(values.shape)


class _Unreadable(NamedTuple):
    """Why an item is not a number."""

    reason: str
    is_wrong_type: bool = False

    def error(self, name: str, item: object, index: tuple[int, ...], first_row: int) -> Exception:
        """Return the error for the item at an index of a piece that begins at `first_row`."""
        shown = reprlib.repr(item)
        if len(index) > 2:
            message = f"Input {name} holds {shown} at index {index}: {self.reason}."
            return TypeError(message) if self.is_wrong_type else ValueError(message)
        kind = BadItemTypeError if self.is_wrong_type else BadItemValueError
        output = index[1] if len(index) == 2 else None
        return kind(name, shown, first_row + index[0], output, self.reason)


def _to_float(item: Any) -> float | _Unreadable:
    """Return an item as a float, or the reason why it is not a number."""
    if isinstance(item, complex | np.complexfloating):
        return _Unreadable("Complex data not supported")
    if _is_masked(item) and item.mask.all():
        return np.nan
    if isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0:
        return _Unreadable("a sequence is not a number. Stack such rows into a 2-D array")
    try:
        return float(item)
    except OverflowError:
        return np.inf
    except (TypeError, ValueError) as error:
        # Programs written for scikit-learn match Python's wording. After a colon it quotes the
        # item, which may be long.
        return _Unreadable(str(error).partition(": ")[0], isinstance(error, TypeError))


def is_list_type(kind: object) -> bool:
    """Return whether an Arrow type is any kind of list."""
    return str(kind).removeprefix("large_").removeprefix("fixed_size_").startswith("list")


def holds_lists(column: AnyArray) -> bool:
    """Return whether a pandas, Polars or Arrow column has a list in each row."""
    if is_instance(column, "polars", "Series"):
        return is_instance(column.dtype, "polars", "List", "Array")
    if not is_instance(column, "pandas", "Series"):
        return is_instance(column, "pyarrow", "Array", "ChunkedArray") and is_list_type(column.type)
    if column.dtype != object:
        return is_list_type(getattr(column.dtype, "pyarrow_dtype", None))
    return any(isinstance(item, list | tuple | np.ndarray) for item in column.dropna().iloc[:1])


def lists_as_matrix(
    name: str, column: AnyArray, where: Callable[[int], str] = "row {}".format, least: int = 1
) -> Operand:
    """Return a column of lists, which must all have one length, with an output for each item.

    A missing list is a row of missing values. If every list is missing, there are `least` outputs.
    `where` words a row's place for a message.
    """
    pa = require("pyarrow", "A column of lists")
    from pyarrow import compute

    try:
        column = column.to_arrow() if is_instance(column, "polars", "Series") else column
        column = pa.array(column) if is_instance(column, "pandas", "Series") else column
    except pa.ArrowException as error:
        raise ValueError(f"Input {name} does not hold lists of numbers: {error}") from None
    if pa.types.is_nested(column.type.value_type):
        raise ValueError(f"Input {name} holds {column.type}, and not lists of numbers.")
    lengths = compute.list_value_length(column)
    known = lengths.drop_null()
    width = known[0].as_py() if len(known) else least
    if (odd := compute.index(compute.not_equal(lengths, width), True).as_py()) >= 0:
        raise ValueError(
            f"The lists of {name} must have one length. The first has {width} values, and that at "
            f"{where(odd)} has {lengths[odd]}. Pad them with missing values."
        )
    if not width:
        raise ValueError(f"The lists of {name} are empty.")

    pieces, row = [], 0
    for chunk in filter(len, getattr(column, "chunks", [column])):
        flat = as_operand(name, chunk.flatten())  # which passes over the missing lists
        if chunk.null_count or flat.pieces[0].missing is not None:
            values = np.full((len(chunk), width), np.nan)
            if flat.pieces:
                present = chunk.is_valid().to_numpy(zero_copy_only=False)
                values[present] = cpu.read_whole(flat).reshape(-1, width)
        else:
            values = flat.pieces[0].values.reshape(-1, width)
        pieces.append(Piece(values, row=row))
        row += len(chunk)
    return Operand(name, (row, width), pieces)
