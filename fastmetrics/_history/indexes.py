"""What the index of a pandas or xarray argument says of its rows' times and series."""

from typing import Any

import numpy as np

from fastmetrics._engine.batch import Batch
from fastmetrics._inputs.alignment import is_data_array, row_labels
from fastmetrics._recognition import is_instance


def time_in_index(data: Any, batch: Batch, counts_rows: bool) -> Any:
    """Return any dates, periods or durations that label the rows, unless the history `counts_rows`.

    Raises ValueError if its index shows more series than its keys tell apart.
    """
    if not (labels := row_labels(data)):
        return None
    index = labels[1]
    if index.nlevels > 1:
        series = np.zeros(len(index), np.uint32)
        if batch.keys:
            series = batch.keys.encode(batch.chunk.span)[0].per_row()
        varying = [k for k, codes in enumerate(index.codes) if _varies_within(series, codes)]
        if varying[1:]:
            raise _run_together([index.names[level] or level for level in varying])
        index = index.get_level_values(varying[0] if varying else -1)
    if _holds_times(index):
        return None if counts_rows else index
    if is_instance(index, "xarray", "CFTimeIndex") and not (
        batch.keys or index.is_monotonic_increasing
    ):
        raise ValueError("The history is not in the order of its times. Sort it, as sortby does.")
    if index.name is not None and not (batch.keys or index.is_unique):
        raise _run_together([index.name])
    return None


def _holds_times(index: Any) -> bool:
    return index.dtype.kind in "mM" or index.inferred_type in ("date", "datetime", "period")


def _varies_within(series: Any, codes: Any) -> bool:
    """Return whether an index level takes several values within some series."""
    one_of_each = np.empty(series.max() + 1, codes.dtype)
    one_of_each[series] = codes
    return bool((one_of_each[series] != codes).any())


def _run_together(levels: list[Any]) -> ValueError:
    """Return the error for an index that shows more series than the keys tell apart."""
    return ValueError(
        f"The history is indexed by {' and '.join(map(repr, levels))}, so may hold more series "
        "than `by` tells apart. Give the labels of every series as `by`, and their times as "
        "`time`; or for rows that are in order already, pass an array."
    )


def named_time(data: Any, name: str | None) -> Any:
    """Return the level of an index, or the coordinate, that has this name; None if none has.

    With no name, return an index of dates that has none either.
    """
    if is_data_array(data):
        found = data.coords[name] if name in data.coords.variables else None
        return None if found is None or found.ndim != 1 else found.to_index()
    if not (labels := row_labels(data)) or name not in (index := labels[1]).names:
        return None
    return index.get_level_values(name) if name else index if _holds_times(index) else None
