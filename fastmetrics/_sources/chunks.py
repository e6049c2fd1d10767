"""Chunks that a caller hands over one by one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastmetrics._distributed.dask import computed
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.executor import LocalSource, Source
from fastmetrics._engine.jobs import FirstRead
from fastmetrics._engine.query import Query
from fastmetrics._engine.short import update_state
from fastmetrics._engine.state import SEEN, State, merge_lazily
from fastmetrics._engine.stream import StateSource, Stream
from fastmetrics._engine.update import states_of
from fastmetrics._engine.validation import Arguments
from fastmetrics._groups.dates import DateReader
from fastmetrics._groups.labels import WRITTEN
from fastmetrics._inputs.alignment import is_data_array
from fastmetrics._inputs.naming import Naming
from fastmetrics._inputs.uncertain import arrays_in, form_of
from fastmetrics._jit import guard
from fastmetrics._recognition import is_instance
from fastmetrics._sources.arrays import open_if_dask
from fastmetrics._statistics.columns import Form, are_alike, describe_form


def check_same_form(earlier: Form | None, later: Form | None) -> None:
    """Raise ValueError unless two parts of a stream have the same kind of prediction."""
    if not are_alike(earlier, later):
        raise ValueError(
            f"The earlier rows have {describe_form(earlier)}, "
            f"and these have {describe_form(later)}."
        )


def _has_text_in(time_format: str, state: State) -> bool:
    """Return whether some key of a state is text whose first label fits a format of times."""
    with guard.importing():
        from fastmetrics._groups.instants import is_missing_time
    for labels in state.index.levels if state.index else ():
        dates = DateReader(time_format)
        dates.observe(next(([label] for label in labels if not is_missing_time(label)), []))
        if dates.uses_format:
            return True
    return False


class Progress(NamedTuple):
    """All that has been learned from the chunks so far. It is replaced, never changed."""

    states: tuple[State, ...] = ()  # which wait to be merged
    rows: int = 0
    naming: Naming = Naming()
    time_formats: frozenset[str] = frozenset()  # those given for tables with dates in a text key

    @property
    def time_format(self) -> str | None:
        """How the dates in text keys are written. Raises ValueError if the tables differ in it."""
        if len(self.time_formats) > 1:
            raise ValueError(
                f"The dates here are text in several formats, {sorted(self.time_formats)}, "
                'so a window cannot read them. Add the tables by fastmetrics.bins(column, "1d").'
            )
        return min(self.time_formats, default=None)

    @property
    def has_written_labels(self) -> bool:
        """Whether some key is text from a file, in which numbers should sort as numbers."""
        index = self.states[-1].index if self.states else None
        return bool(index and any(each.kind == WRITTEN.kind for each in index.types))


class ChunkReader:
    """Validates a query's chunks in turn, and adds them to a `Progress`."""

    def __init__(self, query: Query) -> None:
        self.query, self._plan, self._validator = query, query.plan, query.validator

    def naming(self, earlier: Naming, first_row: int, given: Arguments) -> Naming:
        """Add a chunk's names to those of the stream. Raises ValueError if they disagree."""
        naming = Naming.of_arrays(self._validator.axes, given.y_true, given.y_pred, given.by)
        titles = "The earlier chunks", f"that at row {first_row}"
        return earlier.followed_by(naming, titles) if first_row else naming

    def batches(self, first_row: int, given: Arguments) -> Iterable[Batch]:
        """Validate a chunk. One of Dask's is computed whole, unless it is a grid or a DataArray."""
        check_same_form(self._validator.form, form_of(given.y_pred))
        in_blocks = any(map(self._may_stay_lazy, (given.y_true, *arrays_in(given.y_pred))))
        given = given if in_blocks else Arguments(*computed(*given))
        validator, given = self._validator.pair(given, self.query.multioutput)
        if in_blocks and (opened := open_if_dask(validator, given, first_row)):
            return opened[0].batches()
        chunk = validator.to_chunk(*given[:3], first_row)
        return [Batch(chunk, validator.to_keys(chunk, given.by), first_row)]

    def _may_stay_lazy(self, array: object) -> bool:
        if is_instance(array, "dask.array", "Array"):
            return getattr(array, "ndim", 0) > 2 or self._validator.on_grid
        return is_data_array(array)

    def update(
        self, progress: Progress, y_true: object, y_pred: object, weight: object, by: object
    ) -> Progress:
        """Return the progress with one more chunk."""
        states, rows, naming, time_formats = progress
        if len(states) == 1 and not self._validator.form:
            short = update_state(self._plan, self._validator, states[0], y_true, y_pred, weight, by)
            if short:
                if by is not None and type(by) is not np.ndarray:  # only the key can have a name
                    naming = self.naming(naming, rows, Arguments(None, None, None, by))
                return Progress((short[0],), rows + short[1], naming, time_formats)
        given = Arguments(y_true, y_pred, weight, by)
        for batch in self.batches(rows, given):
            for state in states_of(self._plan, batch):
                states = merge_lazily(self._plan, states, (state,))
            rows += batch.chunk.rows
        return Progress(states, rows, self.naming(naming, progress.rows, given), time_formats)

    def read(self, source: Source, naming: Naming, time_format: str | None) -> Progress:
        """Reduce all the rows of a table in one read, keeping all that their quantiles need."""
        job = FirstRead(self._plan)
        if isinstance(source, LocalSource):
            state = job.reduce(source.batches())
        else:
            assert isinstance(source, Stream)
            state = source.run(job)
        if state is None:
            raise ValueError("The table has no rows to score.")
        formats = [time_format] if time_format and _has_text_in(time_format, state) else []
        return Progress((state,), int(state.row_counts[:, SEEN].sum()), naming, frozenset(formats))

    def merge(self, progress: Progress, other: Progress, title: str = "the other") -> Progress:
        """Return the progress of two streams together. `title` names the second in messages.

        The second may have the same metrics in another order.
        """
        more = tuple(state.with_layout(self._plan) for state in other.states)
        states = merge_lazily(self._plan, progress.states, more)
        naming = progress.naming.followed_by(other.naming, ("This accumulator", title))
        time_formats = progress.time_formats | other.time_formats
        return Progress(states, progress.rows + other.rows, naming, time_formats)

    def source(self, progress: Progress) -> StateSource:
        """Return the source of the rows so far."""
        return StateSource(progress.states, self._validator.outputs)
