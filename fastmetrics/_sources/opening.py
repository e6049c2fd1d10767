"""From a caller's arrays to a source. Each kind of source loads only when it is needed."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._engine.arrays import Arrays
from fastmetrics._engine.batch import OMIT_IN_EVALUATE, Batch
from fastmetrics._engine.source import Source
from fastmetrics._errors import OMIT, place_in_stream
from fastmetrics._inputs.alignment import aligned, check_order_on_grid, is_xarray
from fastmetrics._inputs.arguments import to_chunk
from fastmetrics._inputs.attributes import decoded, warn_of_units
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.multioutput import UNIFORM, Averaging, check_outputs
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._jit import guard
from fastmetrics._statistics.columns import Form
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:
    from fastmetrics._groups.keys import Keys


class Arguments(NamedTuple):
    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    by: Any = None


class Validator(NamedTuple):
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

    def paired(self, given: Arguments, multioutput: Any) -> tuple["Validator", Arguments]:
        """Apply the attributes of DataArrays, and then put the arguments `in_one_order`."""
        if "xarray" in sys.modules and not self.like_sklearn:
            warn_of_units({"y_true": given.y_true, "y_pred": given.y_pred})
            y_true, y_pred, weight = decoded(*given[:3])
            given = Arguments(y_true, y_pred, weight, given.by)
        return self.in_one_order(given, multioutput)

    def in_one_order(self, given: Arguments, multioutput: Any) -> tuple["Validator", Arguments]:
        """Check the arguments' own labels, and put the dimensions of all in one order."""
        y_true, y_pred, weight, by = given
        if self.form and isinstance(y_pred, Uncertain):
            found = []

            def pair(plain: Any) -> Any:
                found.append(self.in_one_order(given._replace(y_pred=plain), multioutput))
                return found[-1][1].y_pred

            with guard.importing():
                from fastmetrics._inputs import members
            y_pred = members.paired(y_true, y_pred, pair)
            validator, others = found[0]
            return validator, others._replace(y_pred=y_pred)
        if axes := self.axes:
            named = [each for each in (y_true, y_pred) if is_xarray(each)]
            if axes.dim is not None or any(axes.are_given or each.ndim > 2 for each in named):
                with guard.importing():
                    from fastmetrics._inputs import dimensions
                axes, arrays = dimensions.paired(axes, *given, multioutput)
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
        check: Any = to_chunk
        if uncertain:
            with guard.importing():
                from fastmetrics._inputs import members
            check = members.to_uncertain_chunk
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
            with guard.importing():
                from fastmetrics._groups import grid_labels
            along = grid_labels.keys_along
            return along(self.function, by, chunk.grid, declared)
        with guard.importing():
            from fastmetrics._groups import keys
        return keys.Keys(self.function, by, chunk.rows, name, declared)


def source_of(rows: Batch) -> Source:
    """The source for rows that are all in one chunk."""
    if rows.keys or rows.chunk.prediction.members:
        only = [dataclasses.replace(rows, is_all=True)]
        with guard.importing():
            from fastmetrics._engine import stream
        source: Source = stream.Chunks(lambda _: only)
        source.refuses_no_weight = not rows.keys
        return source
    if rows.chunk.truth.on_gpu:
        with guard.importing():
            from fastmetrics._engine import gpu
        return cast(Source, gpu.GpuArrays(rows))
    return Arrays(rows)


def of_dask(validator: Validator, given: Arguments, first_row: int | None = None) -> Any:
    """`dask_arrays.opened`, without loading it where Dask is not in use."""
    if "dask" not in sys.modules:
        return None
    with guard.importing():
        from fastmetrics._distributed import dask_arrays
    return dask_arrays.opened(validator, given, first_row)


def open_arrays(validator: Validator, given: Arguments, multioutput: Any) -> tuple[Source, Chunk]:
    """The source, and a chunk of its shape."""
    validator, given = validator.paired(given, multioutput)
    if opened := of_dask(validator, given):
        return cast(tuple[Source, Chunk], opened)
    chunk = validator.chunk(*given[:3])
    advice = OMIT if chunk.grid else OMIT_IN_EVALUATE
    return source_of(Batch(chunk, validator.keys(chunk, given.by), advice=advice)), chunk
