"""From a caller's arrays to a source. Each kind of source loads only when it is needed."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fastmetrics._backends.chunk import Chunk
from fastmetrics._errors import OMIT_OPTION, place_in_stream
from fastmetrics._inputs.alignment import aligned, check_order_on_grid, is_xarray
from fastmetrics._inputs.arguments import to_chunk
from fastmetrics._inputs.attributes import decoded, warn_of_units
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.gpu_arrays import refused_on_gpu
from fastmetrics._inputs.multioutput import UNIFORM, Averaging, check_outputs
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._jit import guard
from fastmetrics._sources import Source
from fastmetrics._sources.arrays import Arrays
from fastmetrics._sources.rows import OMIT_ADVICE, Rows
from fastmetrics._statistics.columns import Form

if TYPE_CHECKING:
    from fastmetrics._inputs.factors import Keys


class Arguments(NamedTuple):
    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    by: Any = None


class Checks(NamedTuple):
    """How a call takes its arguments, in this process or on a worker."""

    function: str
    omit_missing: bool = False
    averaging: Averaging = UNIFORM
    axes: Axes | None = None  # None where a call takes no grids
    form: Form | None = None  # which y_pred must have
    like_sklearn: bool = False  # whether labelled arguments are paired as scikit-learn pairs them

    @property
    def outputs(self) -> int:
        """How many to report, until rows tell."""
        return 1 if isinstance(self.averaging, str) else self.averaging.size

    def paired(self, given: Arguments, multioutput: Any) -> tuple["Checks", Arguments]:
        """Apply the attributes of DataArrays, and then put the arguments `in_one_order`."""
        if "xarray" in sys.modules and not self.like_sklearn:
            warn_of_units({"y_true": given.y_true, "y_pred": given.y_pred})
            y_true, y_pred, weight = decoded(*given[:3])
            given = Arguments(y_true, y_pred, weight, given.by)
        return self.in_one_order(given, multioutput)

    def in_one_order(self, given: Arguments, multioutput: Any) -> tuple["Checks", Arguments]:
        """Check the arguments' own labels, and put the dimensions of all in one order."""
        y_true, y_pred, weight, by = given
        if self.form and isinstance(y_pred, Uncertain):
            found = []

            def pair(plain: Any) -> Any:
                found.append(self.in_one_order(given._replace(y_pred=plain), multioutput))
                return found[-1][1].y_pred

            y_pred = guard.module("_inputs.members").paired(y_true, y_pred, pair)
            checks, others = found[0]
            return checks, others._replace(y_pred=y_pred)
        if axes := self.axes:
            named = [each for each in (y_true, y_pred) if is_xarray(each)]
            if axes.dim is not None or any(axes.are_given or each.ndim > 2 for each in named):
                axes, arrays = guard.module("_inputs.dimensions").paired(axes, *given, multioutput)
                return self._replace(axes=axes), Arguments(*arrays)
            if axes.axis is not None:
                check_order_on_grid(axes.axis, *given, multioutput)
                return self, given
        predictions = {"y_pred": y_pred}
        (y_pred,) = aligned(y_true, predictions, weight, multioutput, self.like_sklearn, by=by)
        return self, given._replace(y_pred=y_pred)

    def chunk(self, y_true: Any, y_pred: Any, weight: Any, first_row: int | None = None) -> Chunk:
        """One with a place in a stream may be empty."""
        how = self.omit_missing, first_row is not None, self.axes
        uncertain = self.form and isinstance(y_pred, Uncertain)
        check = guard.module("_inputs.members").to_uncertain_chunk if uncertain else to_chunk
        try:
            chunk: Chunk = check(self.function, y_true, y_pred, weight, *how)
        except (ValueError, TypeError) as error:
            if first_row:
                place_in_stream(error, first_row)
            raise
        pooled = chunk.grid and not chunk.kept_axes
        if pooled and not (isinstance(self.averaging, str) and self.averaging == UNIFORM):
            raise ValueError(
                "y_true has three or more axes, which are all pooled, so it has no outputs for "
                "multioutput. Say which axes to reduce, as in axis=0 or axis=(0, 1)."
            )
        if chunk.rows:
            check_outputs(self.averaging, len(chunk.outputs), chunk.kept_axes)
        if first_row and chunk.grid:
            return chunk._replace(grid=chunk.grid.in_stream(first_row))
        return chunk

    def keys(self, chunk: Chunk, by: Any, declared: Any = None, name: str = "by") -> "Keys | None":
        if by is None:
            return None
        if chunk.truth.on_gpu:
            raise refused_on_gpu("Groups are", "Leave out `by`, or copy the arrays to the CPU")
        if chunk.grid:
            along = guard.module("_inputs.grid_labels").keys_along
            return cast("Keys", along(self.function, by, chunk.grid, declared))
        factors = guard.module("_inputs.factors")
        return cast("Keys", factors.Keys(self.function, by, chunk.rows, name, declared))


def source_of(rows: Rows) -> Source:
    """The source for rows that are all in one chunk."""
    if rows.keys or rows.chunk.prediction.members:
        only = [dataclasses.replace(rows, is_all=True)]
        source: Source = guard.module("_sources.stream").Chunks(lambda _: only)
        source.refuses_no_weight = not rows.keys
        return source
    if rows.chunk.truth.on_gpu:
        return cast(Source, guard.module("_sources.gpu").GpuArrays(rows))
    return Arrays(rows)


def of_dask(checks: Checks, given: Arguments, first_row: int | None = None) -> Any:
    """`dask_arrays.opened`, without loading it where Dask is not in use."""
    in_use = "dask" in sys.modules
    return in_use and guard.module("_sources.dask_arrays").opened(checks, given, first_row)


def open_arrays(checks: Checks, given: Arguments, multioutput: Any) -> tuple[Source, Chunk]:
    """The source, and a chunk of its shape."""
    checks, given = checks.paired(given, multioutput)
    if opened := of_dask(checks, given):
        return cast(tuple[Source, Chunk], opened)
    chunk = checks.chunk(*given[:3])
    advice = OMIT_OPTION if chunk.grid else OMIT_ADVICE
    return source_of(Rows(chunk, checks.keys(chunk, given.by), advice=advice)), chunk
