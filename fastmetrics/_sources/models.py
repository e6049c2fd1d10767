"""One truth and one or more models, from arrays or a table, to be read many times."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cpu.derived_columns import digest
from fastmetrics._cuda.arrays import refuse_gpu
from fastmetrics._distributed.dask import computed
from fastmetrics._engine.batch import Batch, Place
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import Plan, State
from fastmetrics._engine.update import updated
from fastmetrics._groups.keys import Keys
from fastmetrics._inputs.alignment import aligned
from fastmetrics._inputs.arguments import with_each_prediction
from fastmetrics._inputs.attributes import decoded, warn_of_units
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._io.reader import TableReader
from fastmetrics._sources.opening import Arguments, Validator
from fastmetrics._sources.tables import Roles, keys_of, of_batches
from fastmetrics._sources.updates import Progress, Updated
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import Chunk

_TASK_ROWS = 2**17


class Part(NamedTuple):
    rows: Batch  # with a prediction for each model, and any groups
    clusters: Keys | None = None


class Models(NamedTuple):
    read: Callable[[], Iterable[Part]]
    in_memory: bool  # and then in one part
    # For a table that has been read: the rows that each model lacks, though the first has them.
    unpredicted: Sequence[int] = ()

    def is_arrays(self, model: int) -> bool:
        return self.in_memory and not any(
            k.chunk.predictions[model].members for k, _ in self.read()
        )

    def source(self, model: int, grouped: bool = False) -> Source:
        def read(_: int) -> Iterator[Batch]:
            return (rows.of_prediction(model, grouped) for rows, _ in self.read())

        return of_batches(read, self.in_memory)

    def each_source(self, count: int, plan: Plan) -> Iterable[Source]:
        """For each model, with any groups. Without a quantile, one read of a file serves all."""
        if self.in_memory or plan.quantiles:
            return (self.source(model, grouped=True) for model in range(count))
        parts: list[tuple[State, ...]] = [()] * count
        for rows, _ in self.read():
            for model in range(count):
                parts[model] = updated(plan, parts[model], rows.of_prediction(model, grouped=True))
        return [Updated(Progress(own), 1) for own in parts]


def of_arrays(
    validator: Validator,
    y_true: Any,
    models: Mapping[Any, Any],
    weight: Any,
    cluster: Any = None,
    by: Any = None,
) -> Models:
    """A model named None goes unnamed in messages."""
    y_true, models, weight, cluster, by = computed(y_true, models, weight, cluster, by)
    y_true, models, weight = decoded(y_true, models, weight)
    named = {"y_pred" if name is None else f"the model {name!r}": p for name, p in models.items()}
    warn_of_units({"y_true": y_true} | named)
    chunks, names = [], list(models)
    plain = {name: each for name, each in named.items() if not isinstance(each, Uncertain)}
    plain = dict(zip(plain, aligned(y_true, plain, weight, cluster=cluster, by=by), strict=True))
    for name, (title, y_pred) in zip(names, (named | plain).items(), strict=True):
        try:
            if title not in plain:
                y_pred = validator.in_one_order(Arguments(y_true, y_pred, weight), None)[1].y_pred
            chunk = validator.chunk(y_true, y_pred, weight)
        except (ValueError, TypeError) as error:
            if name is not None and "y_pred" in str(error):
                error.args = (f"{error} Here y_pred is the model {name!r}.",)
            raise
        refuse_gpu(chunk.truth, validator.function)
        _refuse_outputs(validator, chunk)
        chunks.append(chunk)

    def where(at: Place) -> str:
        name = names[at.prediction] if at.argument == "y_pred" else None
        return str(at) if name is None else f"{at} of the model {name!r}"

    shared, _ = _on_shared_rows(with_each_prediction(chunks))
    rows = Batch(shared, _shared(validator.keys(chunk, by)), locate=where)
    part = Part(rows, validator.keys(chunk, cluster, name="cluster"))
    return Models(lambda: [part], in_memory=True)


def _shared(keys: Keys | None) -> Keys | None:
    return keys and keys.remembering()


def _refuse_outputs(validator: Validator, chunk: Chunk) -> None:
    if len(chunk.outputs) > 1:
        raise ValueError(
            f"{validator.function} takes one output, and y_true has {len(chunk.outputs)}. "
            "Pass one column at a time."
        )


def of_table(validator: Validator, reader: TableReader, roles: Roles) -> Models:
    unpredicted: list[int] = []

    def read() -> Iterator[Part]:
        counts = np.zeros(len(roles.predictions), np.int64)
        for batch in reader.read():
            rows = roles.rows(validator, batch)
            _refuse_outputs(validator, rows.chunk)
            chunk, lacking = _on_shared_rows(rows.chunk)
            counts += lacking
            rows = replace(rows, chunk=chunk, keys=_shared(rows.keys))
            yield Part(rows, keys_of(validator, chunk, batch, roles.cluster))
        unpredicted[:] = counts.tolist()

    if reader.in_memory:
        whole = list(read())
        return Models(lambda: whole, True, unpredicted)
    return Models(read, False, unpredicted)


def points_of(chunk: Chunk) -> list[Floats]:
    """Copy the truth, and each prediction or a value from its middle, as (rows, outputs)."""
    points = [blocks.read_span(chunk.truth, chunk.span)]
    for number, prediction in enumerate(chunk.predictions):
        if members := prediction.members:
            with threads.alone():
                points += digest(
                    chunk._replace(chosen=number), [members.form.point]
                ).columns.values()
        else:
            points.append(blocks.read_span(prediction, chunk.span))
    return points


def scored_rows(chunk: Chunk) -> NDArray[np.bool_]:
    """Flag the rows in which some output has its truth, its weight and every prediction."""
    present: Any = ~np.isnan(points_of(chunk)).any(axis=0)
    if chunk.weight:
        present &= np.abs(blocks.read_span(chunk.weight, chunk.span)) > 0
    return np.asarray(present.any(axis=1))


def _on_shared_rows(chunk: Chunk) -> tuple[Chunk, Integers]:
    """Mask the truth wherever any prediction is missing, in a chunk of one whole output.

    Also count the rows that each prediction lacks, though the truth and the first have them.
    """
    lacking = np.zeros((-(-chunk.rows // _TASK_ROWS), len(chunk.predictions)), np.int64)
    if len(chunk.predictions) == 1 or not chunk.omit_missing:
        return chunk, lacking.sum(axis=0)
    mask = np.empty(chunk.rows, dtype=bool)

    def work(task: int) -> None:
        own = mask[task * _TASK_ROWS : (task + 1) * _TASK_ROWS, None]
        truth, first, *others = points_of(
            chunk._replace(span=chunk.span[task * _TASK_ROWS :][: len(own)])
        )
        np.logical_or(np.isnan(truth), np.isnan(first), out=own)
        complete = ~own
        for number, values in enumerate(others, 1):
            missing = np.isnan(values)
            lacking[task, number] = np.count_nonzero(missing & complete)
            own |= missing
        own &= ~np.isinf(truth)  # which must still raise

    threads.each(work, len(lacking))
    if not mask.any():
        return chunk, lacking.sum(axis=0)
    pieces = [
        each._replace(missing=mask[each.row :][: len(each.values)].reshape(each.values.shape))
        for each in chunk.truth.pieces
    ]
    return chunk._replace(truth=chunk.truth._replace(pieces=pieces)), lacking.sum(axis=0)
