"""What the index of a pandas or xarray argument says of its rows' times and series."""

from typing import Any

import numpy as np

from fastmetrics._inputs.alignment import is_xarray, row_labels
from fastmetrics._inputs.recognition import is_instance
from fastmetrics._sources.rows import Rows


def time_in_index(data: Any, rows: Rows) -> Any:
    """Return the dates or periods that label the rows of a history, if there are any.

    Raises ValueError if its index shows more series than its keys tell apart.
    """
    if not (labels := row_labels(data)):
        return None
    index = labels[1]
    if index.nlevels > 1:
        series = np.zeros(len(index), np.uint32)
        if rows.keys:
            series = rows.keys.factorise(rows.chunk.span)[0].codes.of_rows()
        varying = [k for k, codes in enumerate(index.codes) if _varies_within(series, codes)]
        if varying[1:]:
            raise _run_together([index.names[level] or level for level in varying])
        index = index.get_level_values(varying[0] if varying else -1)
    if _holds_times(index):
        return index
    if index.name is not None and not (rows.keys or index.is_unique):
        raise _run_together([index.name])
    return None


def _holds_times(index: Any) -> bool:
    return is_instance(index, "pandas", "DatetimeIndex", "PeriodIndex") or index.dtype.kind == "M"


def _varies_within(series: Any, codes: Any) -> bool:
    one_of_each = np.empty(series.max() + 1, codes.dtype)
    one_of_each[series] = codes
    return bool((one_of_each[series] != codes).any())


def _run_together(levels: list[Any]) -> ValueError:
    return ValueError(
        f"The history is indexed by {' and '.join(map(repr, levels))}, so may hold more series "
        "than `by` tells apart. Give the labels of every series as `by`, and their times as "
        "`time`; or for rows that are in order already, pass an array."
    )


def named_time(data: Any, name: str) -> Any:
    """Return the level of an index, or the coordinate, that has this name; None if none has."""
    if is_xarray(data):
        found = data.coords[name] if name in data.coords.variables else None
        return None if found is None or found.ndim != 1 else found.to_index()
    labels = row_labels(data)
    return labels[1].get_level_values(name) if labels and name in labels[1].names else None
