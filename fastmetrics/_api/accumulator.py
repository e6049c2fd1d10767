"""`Accumulator`: a score that is fed chunk by chunk. Stored pickles name this module."""

from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from fastmetrics._api import codec
from fastmetrics._api.codec import Saved
from fastmetrics._api.options import Metrics, for_predictions, listed, to_query
from fastmetrics._api.report import Report
from fastmetrics._api.scoring import match_history, score
from fastmetrics._engine.query import Query
from fastmetrics._errors import printable
from fastmetrics._inputs.axes import Axis, Dim, to_axes
from fastmetrics._inputs.uncertain import Uncertain, form_of
from fastmetrics._metrics.dropin import MultiOutput
from fastmetrics._metrics.own import OwnMetric
from fastmetrics._publishing import public
from fastmetrics._sources.chunks import ChunkReader, Progress, check_same_form
from fastmetrics._statistics.columns import Form

if TYPE_CHECKING:
    from fastmetrics._api.history import History


@public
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
        given = None if metrics is None else listed("Accumulator", "metrics", metrics)
        query = to_query("Accumulator", given, multioutput, nan_policy, quantile_rtol, axes)
        self._begin(query, _own_metrics(given or []), Progress())

    def _begin(
        self, query: Query, own: list[OwnMetric], progress: Progress, form: Form | None = None
    ) -> None:
        """Set the options and the rows so far. The first rows fix the form of the prediction."""
        self._asked, self._own, self._progress = query, own, progress
        self._reader = ChunkReader(for_predictions(query, form) if progress.rows else query)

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
        reader, progress = self._reader, self._progress
        if not progress.rows:
            reader, progress = (
                ChunkReader(for_predictions(self._asked, form_of(y_pred))),
                Progress(),
            )
        self._reader, self._progress = (
            reader,
            reader.update(progress, y_true, y_pred, sample_weight, by),
        )
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows of another accumulator, which has the same options and is unchanged."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"Only an Accumulator can be merged, not {type(other).__name__}.")
        own, others = (codec.saved_options(each._asked, each._own) for each in (self, other))
        differences = [
            f"{name} is {value!r} here and {others[name]!r} in the other"
            for name, value in own.items()
            if value != others[name]
        ]
        differences = differences or [
            f"{name!r} is a different loss in each, or has different constants"
            for name in (metric.__name__ for metric in self._own)
            if self._asked.metrics[name].domain != other._asked.metrics[name].domain
        ]
        if differences:
            raise ValueError(f"These accumulators cannot merge: {'; '.join(differences)}.")
        forms = self._reader.query.validator.form, other._reader.query.validator.form
        if not self._progress.rows:
            self._begin(self._asked, self._own, other._progress, forms[1])
        elif other._progress.rows:
            check_same_form(*forms)
            if len({bool(form and form.scored_by_point) for form in forms}) > 1:
                raise ValueError(
                    "These accumulators cannot merge: one was saved in format 3, whose pinball "
                    "metrics took the median or mean in place of their level. Score its rows again."
                )
            self._progress = self._reader.merge(self._progress, other._progress)
        return self

    def result(self, *, history: "History | None" = None) -> Report:
        """Return the scores so far. With nothing to score they are NaN, with a warning.

        `history` is as in `evaluate`.
        """
        query = self._reader.query
        scales = match_history(query, history, self._progress.naming)
        return score(query, self._reader.source(self._progress), scales)

    def reset(self) -> None:
        """Forget all rows, and keep the options."""
        self._begin(self._asked, self._own, Progress())

    def to_bytes(self) -> bytes:
        """Return the whole state, in a format that every later version opens on any machine."""
        return codec.encode(self._reader.query, self._own, self._progress)

    @classmethod
    def from_bytes(cls, data: Saved, *, metrics: Metrics = None) -> Self:
        """Open what `to_bytes` gave. Raises ValueError if it is damaged or too new.

        It holds no code, so any metrics of your own must be among `metrics`. They are
        matched by name alone.
        """
        accumulator = cls.__new__(cls)
        given = listed("from_bytes", "metrics", metrics) if metrics else []
        accumulator._begin(*codec.decode(data, _own_metrics(given)))
        return accumulator

    def __getstate__(self) -> Saved | tuple[Saved, list[OwnMetric]]:
        return (self.to_bytes(), self._own) if self._own else self.to_bytes()

    def __setstate__(self, state: Saved | tuple[Saved, list[OwnMetric]]) -> None:
        self._begin(*codec.decode(*state if isinstance(state, tuple) else (state, [])))

    def __repr__(self) -> str:
        metrics = printable(", ".join(self._reader.query.metrics))
        return f"<Accumulator of {metrics}: {self._progress.rows:,} rows>"


def _own_metrics(metrics: list[str | OwnMetric]) -> list[OwnMetric]:
    """Pick out the metrics that the user wrote, whose code a saved state does not hold."""
    return [metric for metric in dict.fromkeys(metrics) if isinstance(metric, OwnMetric)]
