"""A score that is fed chunk by chunk. Users' pickles name this module, so it must stay here."""

from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from fastmetrics._api import codec
from fastmetrics._api.chunks import updater_for
from fastmetrics._api.codec import Saved
from fastmetrics._api.query import Metrics, Query, listed
from fastmetrics._api.report import Report
from fastmetrics._errors import printable
from fastmetrics._inputs.axes import Axis, Dim, to_axes
from fastmetrics._inputs.uncertain import Uncertain, form_of
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._metrics.own import OwnMetric
from fastmetrics._sources.updates import Progress, Updated, check_alike
from fastmetrics._statistics.columns import Form

if TYPE_CHECKING:
    from fastmetrics._api.history import History


class Accumulator:
    """Scores rows as they come, as `evaluate` would score them all.

    It keeps no reference to the arrays that it is given. To use several threads or
    processes, give each its own accumulator and `merge` them.

    Parameters
    ----------
    metrics, axis, dim, multioutput, nan_policy
        As in `evaluate`. The chunks of a grid may differ only in the axes that are reduced.
    quantile_rtol : float, default 0
        At 0, medians and quantiles are exact, and each row's error is kept for them in
        8 bytes, or more with weights or groups. From 1e-4 to 0.5, a sketch of bounded
        size is kept, and each quantile is within that relative error of the exact one.

    Examples
    --------
    >>> scores = Accumulator(["mse", "medae"])
    >>> scores.update([1, 1, 1], [0, 0, 0]).update([7], [0]).result()
    mse        13
    medae       1
    n           4
    n_omitted   0
    """

    def __init__(
        self,
        metrics: Metrics = None,
        *,
        axis: Axis = None,
        dim: Dim = None,
        multioutput: MultiOutput | None = None,
        nan_policy: str = "raise",
        quantile_rtol: float = 0.0,
    ) -> None:
        axes = to_axes("Accumulator", axis, dim)
        query = Query("Accumulator", metrics, multioutput, nan_policy, quantile_rtol, axes)
        self._begin(query, Progress())

    def _begin(self, query: Query, progress: Progress, form: Form | None = None) -> None:
        """The first rows fix the form of the prediction, and with it any default metrics."""
        self._asked, self._progress = query, progress
        self._query = query.of(form) if progress.rows else query
        self._updater = updater_for(self._query)

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike | Uncertain,
        *,
        sample_weight: ArrayLike | None = None,
        by: Any = None,
    ) -> Self:
        """Add rows, which may be none. Without weights, each has weight 1.

        The arguments are as in `evaluate`. If it raises, nothing has been added; a row in
        the message is counted from the start of the stream.
        """
        if self._progress.rows:
            self._progress = self._updater.update(self._progress, y_true, y_pred, sample_weight, by)
        else:
            updater = updater_for(query := self._asked.of(form_of(y_pred)))
            progress = updater.update(Progress(), y_true, y_pred, sample_weight, by)
            self._query, self._updater, self._progress = query, updater, progress
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows of another accumulator, which has the same options and is unchanged."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"Only an Accumulator can be merged, not {type(other).__name__}.")
        own, others = self._asked.options(), other._asked.options()
        differences = [
            f"{name} is {value!r} here and {others[name]!r} in the other"
            for name, value in own.items()
            if value != others[name]
        ]
        differences = differences or [
            f"{name!r} is a different loss in each, or has different constants"
            for name in self._query.own
            if self._query.metrics[name].domain != other._query.metrics[name].domain
        ]
        if differences:
            raise ValueError(f"These accumulators cannot merge: {'; '.join(differences)}.")
        if not self._progress.rows:
            self._begin(self._asked, other._progress, other._query.validator.form)
        elif other._progress.rows:
            check_alike(self._query.validator.form, other._query.validator.form)
            forms = self._query.validator.form, other._query.validator.form
            if len({bool(form and form.scored_by_point) for form in forms}) > 1:
                raise ValueError(
                    "These accumulators cannot merge: one was saved in format 3, whose pinball "
                    "metrics took the median or mean in place of their level. Score its rows again."
                )
            self._progress = self._updater.add(self._progress, other._progress)
        return self

    def result(self, *, history: "History | None" = None) -> Report:
        """The scores so far. With nothing to score they are NaN, with a warning.

        `history` is as in `evaluate`.
        """
        scales = self._query.history_for(history, self._progress.naming)
        source = Updated(self._progress, self._query.validator.outputs)
        return self._query.score(source, history=scales)

    def reset(self) -> None:
        """Forget all rows, and keep the options."""
        self._begin(self._asked, Progress())

    def to_bytes(self) -> bytes:
        """The whole state, in a format that every later version opens on any machine."""
        return codec.encode(self._query, self._progress)

    @classmethod
    def from_bytes(cls, data: Saved, *, metrics: Metrics = None) -> Self:
        """Open what `to_bytes` gave. Raises ValueError if it is damaged or too new.

        It holds no code, so any metrics of your own must be among `metrics`. They are
        matched by name alone.
        """
        accumulator = cls.__new__(cls)
        given = listed("from_bytes", "metrics", metrics) if metrics else []
        accumulator._begin(*codec.decode(data, [m for m in given if isinstance(m, OwnMetric)]))
        return accumulator

    def __getstate__(self) -> Saved | tuple[Saved, list[OwnMetric]]:
        own = list(self._query.own.values())
        return (self.to_bytes(), own) if own else self.to_bytes()

    def __setstate__(self, state: Saved | tuple[Saved, list[OwnMetric]]) -> None:
        self._begin(*codec.decode(*state if isinstance(state, tuple) else (state, [])))

    def __repr__(self) -> str:
        metrics = printable(", ".join(self._query.metrics))
        return f"<Accumulator of {metrics}: {self._progress.rows:,} rows>"
