"""`Validator`: checking a caller's arrays by the options of a call, and making a batch of them."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from fastmetrics._cuda.arrays import refused_on_gpu
from fastmetrics._errors import place_in_stream
from fastmetrics._inputs.alignment import align_predictions, check_order_on_grid, is_data_array
from fastmetrics._inputs.arguments import UNIFORM, Averaging, check_outputs, to_chunk
from fastmetrics._inputs.attributes import decode_attributes, warn_of_units
from fastmetrics._inputs.axes import Axes
from fastmetrics._inputs.uncertain import Uncertain, arrays_in
from fastmetrics._jit import guard
from fastmetrics._statistics.columns import Form
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:  # a call without groups does not wait for these to load
    from fastmetrics._groups.keys import Keys
    from fastmetrics._groups.labels import LabelType


class Arguments(NamedTuple):
    """The arrays of a call as the caller gave them, in the containers of any library."""

    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    by: Any = None


def _with_repeated_truth(axes: Axes, given: Arguments, multioutput: object) -> Arguments:
    """Repeat a DataArray of true values along any dimensions that only the prediction has."""
    arrays = list(filter(is_data_array, arrays_in(given.y_pred)))
    if not arrays or arrays[0].ndim <= given.y_true.ndim:
        return given
    if not axes.are_given and arrays[0].ndim <= 2:  # rows by outputs, where a column is a vector
        return given
    with guard.importing():
        from fastmetrics._inputs.extra_dimensions import repeated_for
    return given._replace(y_true=repeated_for(axes, given.y_true, given.y_pred, multioutput))


class Validator(NamedTuple):
    """The rules by which a call takes its arrays. It pickles, for a cluster's workers."""

    function: str  # the public name, for messages
    omit_missing: bool = False
    averaging: Averaging = UNIFORM
    axes: Axes | None = None  # None where a call takes no grids
    form: Form | None = None  # the quantile levels or ensemble that y_pred must be
    like_sklearn: bool = False  # whether labelled arguments are paired as scikit-learn pairs them
    one_output: bool = False  # whether several outputs are refused

    @property
    def outputs(self) -> int:
        """The number of outputs to report while there are no rows."""
        return 1 if isinstance(self.averaging, str) else self.averaging.size

    @property
    def on_grid(self) -> bool:
        """Whether the caller gave `axis` or `dim`."""
        return bool(self.axes and self.axes.are_given)

    def pair(self, given: Arguments, multioutput: object) -> tuple["Validator", Arguments]:
        """Decode DataArrays by their attributes, and then `align` the arguments."""
        if "xarray" in sys.modules and not self.like_sklearn:
            warn_of_units({"y_true": given.y_true, "y_pred": given.y_pred})
            y_true, y_pred, weight = decode_attributes(*given[:3])
            given = Arguments(y_true, y_pred, weight, given.by)
        return self.align(given, multioutput)

    def align(self, given: Arguments, multioutput: object) -> tuple["Validator", Arguments]:
        """Check that the arguments' own labels agree, and put their dimensions in one order.

        The validator that is returned has the numbers of any axes that `dim` named.
        """
        if self.axes and is_data_array(given.y_true):
            given = _with_repeated_truth(self.axes, given, multioutput)
        y_true, y_pred, weight, by = given
        if self.form and isinstance(y_pred, Uncertain):
            with guard.importing():
                from fastmetrics._inputs import members
            results = []

            def align_member(member: Any) -> Any:
                results.append(self.align(given._replace(y_pred=member), multioutput))
                return results[-1][1].y_pred

            y_pred = members.pair_members(y_true, y_pred, align_member)
            validator, others = results[0]
            return validator, others._replace(y_pred=y_pred)
        if axes := self.axes:
            named = [each for each in (y_true, y_pred) if is_data_array(each)]
            if axes.dim is not None or any(axes.are_given or each.ndim > 2 for each in named):
                with guard.importing():
                    from fastmetrics._inputs import dimensions
                axes, arrays = dimensions.pair_data_arrays(axes, *given, multioutput)
                return self._replace(axes=axes), Arguments(*arrays)
            if axes.axis is not None:
                check_order_on_grid(axes.axis, *given, multioutput)
                return self, given
        predictions = {"y_pred": y_pred}
        (y_pred,) = align_predictions(
            y_true, predictions, weight, multioutput, self.like_sklearn, by=by
        )
        return self, given._replace(y_pred=y_pred)

    def to_chunk(
        self, y_true: Any, y_pred: Any, weight: Any, first_row: int | None = None
    ) -> Chunk:
        """Check the kinds and shapes of aligned arrays, and view them as a chunk.

        `first_row` is the chunk's place in a stream. Only a chunk that has one may be empty.
        """
        arguments = self.function, y_true, y_pred, weight, self.omit_missing, first_row is not None
        try:
            if self.form and isinstance(y_pred, Uncertain):
                with guard.importing():
                    from fastmetrics._inputs import members
                chunk = members.to_uncertain_chunk(*arguments, self.axes)
            else:
                chunk = to_chunk(*arguments, self.axes)
        except (ValueError, TypeError) as error:
            if first_row:
                place_in_stream(error, first_row)
            raise
        self._check_outputs(chunk)
        if first_row and chunk.grid:
            return chunk._replace(grid=chunk.grid.in_stream(first_row))
        return chunk

    def _check_outputs(self, chunk: Chunk) -> None:
        """Raise ValueError if a chunk's outputs do not suit `multioutput`, or the call."""
        is_pooled = chunk.grid and not chunk.kept_axes
        if is_pooled and not (isinstance(self.averaging, str) and self.averaging == UNIFORM):
            raise ValueError(
                "y_true has three or more axes, which are all pooled, so it has no outputs for "
                "multioutput. Say which axes to reduce, as in axis=0 or axis=(0, 1)."
            )
        if self.one_output and len(chunk.outputs) > 1:
            by_axis = ", or axis=0 to compare in each" * (self.function == "compare")
            raise ValueError(
                f"{self.function} takes one output, and y_true has {len(chunk.outputs)}. "
                f"Pass one column at a time{by_axis}."
            )
        if chunk.rows:
            check_outputs(self.averaging, len(chunk.outputs), chunk.kept_axes)

    def to_keys(
        self,
        chunk: Chunk,
        labels: object,
        declared: "Mapping[str, LabelType] | None" = None,
        parameter: str = "by",
    ) -> "Keys | None":
        """Check the labels that group a chunk's rows. Return None if there are none.

        `declared` has what their source knows of the keys, and the labels do not show.
        """
        if labels is None:
            return None
        if chunk.truth.on_gpu:
            raise refused_on_gpu("Groups are", "Leave out `by`, or copy the arrays to the CPU")
        if chunk.grid:
            with guard.importing():
                from fastmetrics._groups.keys import keys_along
            return keys_along(self.function, labels, chunk.grid, declared)
        with guard.importing():
            from fastmetrics._groups.keys import Keys
        return Keys(self.function, labels, chunk.rows, parameter, declared)
