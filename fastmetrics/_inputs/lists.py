"""Views of a column that holds a list of numbers in each row, as rows by outputs."""

from collections.abc import Callable

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._errors import require
from fastmetrics._inputs.containers import as_operand
from fastmetrics._recognition import AnyArray, is_instance
from fastmetrics._views.chunk import Operand, Piece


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


def as_matrix(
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
