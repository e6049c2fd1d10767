"""From a caller's arrays to a source. Each kind of source loads only when it is needed."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fastmetrics._backends.chunk import Chunk
from fastmetrics._errors import place_in_stream
from fastmetrics._inputs.alignment import aligned
from fastmetrics._inputs.arguments import to_chunk
from fastmetrics._inputs.gpu_arrays import refused_on_gpu
from fastmetrics._inputs.multioutput import UNIFORM, Averaging, check_outputs
from fastmetrics._jit import guard
from fastmetrics._sources import Source
from fastmetrics._sources.arrays import Arrays
from fastmetrics._sources.rows import OMIT_ADVICE, Rows

if TYPE_CHECKING:
    from fastmetrics._inputs.factors import Keys


class Checks(NamedTuple):
    """How a call takes its arguments, in this process or on a worker."""

    function: str
    omit_missing: bool = False
    averaging: Averaging = UNIFORM

    @property
    def outputs(self) -> int:
        """How many to report, until rows tell."""
        return 1 if isinstance(self.averaging, str) else len(self.averaging)

    def chunk(self, y_true: Any, y_pred: Any, weight: Any, first_row: int | None = None) -> Chunk:
        """One with a place in a stream may be empty."""
        in_stream = first_row is not None
        try:
            chunk = to_chunk(self.function, y_true, y_pred, weight, self.omit_missing, in_stream)
        except (ValueError, TypeError) as error:
            if first_row:
                place_in_stream(error, first_row)
            raise
        if chunk.rows:
            check_outputs(self.averaging, len(chunk.outputs))
        return chunk

    def keys(self, chunk: Chunk, by: Any, declared: Any = None, name: str = "by") -> "Keys | None":
        if by is None:
            return None
        if chunk.truth.on_gpu:
            raise refused_on_gpu("Groups are", "Leave out `by`, or copy the arrays to the CPU")
        factors = guard.module("_inputs.factors")
        return cast("Keys", factors.Keys(self.function, by, chunk.rows, name, declared))


def source_of(rows: Rows) -> Source:
    """The source for rows that are all in one chunk."""
    if rows.keys:
        only = [dataclasses.replace(rows, is_all=True)]
        return cast(Source, guard.module("_sources.stream").Chunks(lambda _: only))
    if rows.chunk.truth.on_gpu:
        return cast(Source, guard.module("_sources.gpu").GpuArrays(rows))
    return Arrays(rows)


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
    return source_of(Rows(chunk, checks.keys(chunk, by), advice=OMIT_ADVICE)), chunk
