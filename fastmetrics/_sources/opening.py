"""Choosing the source for a caller's arrays. Each loads only when it is needed."""

import sys
from typing import Any, cast

from fastmetrics._backends.chunk import Chunk
from fastmetrics._inputs.alignment import aligned
from fastmetrics._jit import guard
from fastmetrics._sources import Source
from fastmetrics._sources.arrays import Arrays
from fastmetrics._sources.rows import Checks, Rows


def source_of(rows: Rows) -> Source:
    """The source for rows that are all in one chunk."""
    source: Source
    if rows.keys:
        source = guard.module("_sources.stream").Stream(lambda _: [rows], rereadable=True)
    elif rows.chunk.truth.on_gpu:
        source = guard.module("_sources.gpu").GpuArrays(rows)
    else:
        source = Arrays(rows)
    return source


def open_arrays(
    checks: Checks, y_true: Any, y_pred: Any, weight: Any, multioutput: Any, by: Any = None
) -> tuple[Source, Chunk]:
    """The source, and a chunk of its shape."""
    (y_pred,) = aligned(y_true, {"y_pred": y_pred}, weight, multioutput, by=by)
    if "dask" in sys.modules:
        dask_arrays = guard.module("_sources.dask_arrays")
        if opened := dask_arrays.opened(checks, y_true, y_pred, weight, by):
            return cast(tuple[Source, Chunk], opened)
    chunk = checks.chunk(y_true, y_pred, weight)
    return source_of(Rows(chunk, checks.keys(chunk, by))), chunk
