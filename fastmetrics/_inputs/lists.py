"""A column of lists of one length, as rows by outputs. A missing list is so many missing values."""

from typing import Any

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._errors import require
from fastmetrics._inputs.containers import as_operand
from fastmetrics._recognition import is_instance
from fastmetrics._views.chunk import Operand, Piece


def is_list_type(kind: Any) -> bool:
    """Of Arrow's types."""
    return str(kind).removeprefix("large_").removeprefix("fixed_size_").startswith("list")


def holds_lists(column: Any) -> bool:
    if is_instance(column, "polars", "Series"):
        return is_instance(column.dtype, "polars", "List", "Array")
    if not is_instance(column, "pandas", "Series"):
        return is_instance(column, "pyarrow", "Array", "ChunkedArray") and is_list_type(column.type)
    if column.dtype != object:
        return is_list_type(getattr(column.dtype, "pyarrow_dtype", None))
    return any(isinstance(each, list | tuple | np.ndarray) for each in column.dropna().iloc[:1])


def as_matrix(name: str, column: Any, where: Any = "row {}".format, least: int = 1) -> Operand:
    """`where` words a row's place. If every list is missing, there are `least` outputs."""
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
