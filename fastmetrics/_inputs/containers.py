"""Views of other libraries' containers: pandas, Polars, Arrow and torch.

`np.asarray` would copy a chunked or nullable column whole. None of these libraries is
imported here unless the caller's data came from it.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastmetrics._cuda import arrays
from fastmetrics._inputs import arrow_columns
from fastmetrics._inputs.coercion import array_piece
from fastmetrics._recognition import is_instance, is_on_gpu
from fastmetrics._views.chunk import BFLOAT16, Operand, Piece, Validity

Reader = Callable[[str, Any], Iterable[Piece]]

# Below this many values, copying a frame is quicker than visiting its columns.
_SMALL_FRAME = 2**16


def as_operand(name: str, data: Any) -> Operand:
    """Wrap one argument. Its shape is still to be checked."""
    if isinstance(data, np.ndarray):
        return _whole(name, array_piece(name, data))
    if isinstance(data, Operand):
        return data
    if is_instance(data, "torch", "Tensor"):
        return _tensor(name, data)
    if is_instance(data, "pandas", "Series", "Index"):
        return _column(name, data.array, _pandas)
    if is_instance(data, "pandas.api.extensions", "ExtensionArray"):
        return _column(name, data, _pandas)
    if is_instance(data, "pandas", "DataFrame"):
        if data.size < _SMALL_FRAME and all(t == np.float64 for t in data.dtypes):
            return _whole(name, array_piece(name, data.to_numpy()))
        return _frame(name, data.shape, (c.array for _, c in data.items()), _pandas)
    if is_instance(data, "polars", "Series") and not data.dtype.is_nested():
        return _column(name, data, _polars)
    if is_instance(data, "polars", "DataFrame"):
        return _frame(name, data.shape, data.get_columns(), _polars)
    if is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return _column(name, data, _arrow)
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return _frame(name, data.shape, data.columns, _arrow)
    if is_on_gpu(data):
        return arrays.of_interface(name, data)
    return _whole(name, array_piece(name, data))


def side_by_side(name: str, columns: list[tuple[str, Any]]) -> Operand:
    """One argument from columns of equal length, each with a name for messages."""
    operands = [as_operand(*column) for column in columns]
    for each in operands:
        arrays.refuse_gpu(each, "Scoring a table")
        if len(each.shape) != 1:
            raise ValueError(f"Input {each.name} holds arrays, not numbers.")
    pieces = [p._replace(output=k) for k, each in enumerate(operands) for p in each.pieces]
    (rows,) = operands[0].shape
    return Operand(name, (rows, len(operands)) if operands[1:] else (rows,), pieces)


def _whole(name: str, piece: Piece) -> Operand:
    return Operand(name, piece.values.shape, [piece])


def _column(name: str, column: Any, read: Reader) -> Operand:
    return Operand(name, (len(column),), list(read(name, column)))


def _frame(name: str, shape: tuple[int, int], columns: Iterable[Any], read: Reader) -> Operand:
    pieces = []
    for output, column in enumerate(columns):
        for piece in read(f"{name} (column {output})", column):
            if piece.values.ndim != 1:
                raise ValueError(f"Column {output} of {name} holds arrays, not numbers.")
            pieces.append(piece._replace(output=output))
    return Operand(name, tuple(shape), pieces)


def _tensor(name: str, tensor: Any) -> Operand:
    torch = sys.modules["torch"]
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"Input {name} is on the device {tensor.device}: pass {name}.cpu().")
    if tensor.layout != torch.strided:
        raise TypeError(f"Input {name} is a sparse tensor: pass {name}.to_dense().")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    if is_on_gpu(tensor):
        return arrays.of_tensor(name, tensor)
    if tensor.dtype == torch.bfloat16:
        return _whole(name, Piece(tensor.view(torch.int16).numpy(), encoding=BFLOAT16))
    return _whole(name, array_piece(name, tensor.numpy()))


def _pandas(name: str, column: Any) -> Iterable[Piece]:
    if is_instance(column, "pandas.arrays", "ArrowExtensionArray"):
        return _arrow(name, column.__arrow_array__())
    if is_instance(column, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        # pandas has no public view of these two; without them the column is copied.
        values, mask = getattr(column, "_data", None), getattr(column, "_mask", None)
        if values is not None and mask is not None:
            return [Piece(values, mask)]
    if getattr(column.dtype, "tz", None):
        column = column.tz_convert(None)
    return [array_piece(name, column)]


def _polars(name: str, series: Any) -> Iterable[Piece]:
    return _in_turn(name, series.get_chunks(), _polars_chunk)


def _polars_chunk(name: str, chunk: Any, row: int) -> Piece:
    if str(chunk.dtype) in ("Int128", "UInt128"):  # which neither NumPy nor Arrow has
        chunk = chunk.cast(float)
    if chunk.null_count() and chunk.dtype.is_numeric() and importlib.util.find_spec("pyarrow"):
        return _arrow_chunk(name, chunk.to_arrow(), row)
    return array_piece(name, chunk.to_numpy(), row)


def _arrow(name: str, column: Any) -> Iterable[Piece]:
    return _in_turn(name, getattr(column, "chunks", [column]), _arrow_chunk)


def _arrow_chunk(name: str, chunk: Any, row: int) -> Piece:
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
        return array_piece(name, chunk.to_numpy(zero_copy_only=False), row)
    size = chunk.type.bit_width // 8
    bitmap, data = chunk.buffers()
    values = np.frombuffer(data, f"{letter}{size}", len(chunk), chunk.offset * size)
    if not chunk.null_count:
        return Piece(values, row=row)
    return Piece(values, Validity(np.frombuffer(bitmap, np.uint8), chunk.offset), row=row)


def _in_turn(
    name: str, chunks: Iterable[Any], read: Callable[[str, Any, int], Piece]
) -> Iterator[Piece]:
    row = 0
    for chunk in chunks:
        if len(chunk):
            yield read(name, chunk, row)
            row += len(chunk)
