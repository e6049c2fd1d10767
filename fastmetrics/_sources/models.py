"""Putting the predictions of several models into one batch, so that they share their rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics import _threads as threads
from fastmetrics._cpu import blocks
from fastmetrics._cuda.arrays import refuse_gpu
from fastmetrics._distributed.dask import computed
from fastmetrics._engine.arrays import source_of
from fastmetrics._engine.batch import Batch, Position
from fastmetrics._engine.executor import LocalSource
from fastmetrics._engine.validation import Arguments, Validator
from fastmetrics._errors import add_context
from fastmetrics._inputs.alignment import align_predictions
from fastmetrics._inputs.arguments import combine_predictions, to_operand
from fastmetrics._inputs.attributes import decode_attributes, warn_of_units
from fastmetrics._inputs.uncertain import Uncertain
from fastmetrics._jit import guard
from fastmetrics._sources.arrays import with_edges
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._views.chunk import Chunk

_TASK_ROWS = 2**17


def open_models(
    validator: Validator,
    y_true: Any,
    models: Mapping[Any, Any],
    weight: Any,
    cluster: Any = None,
    by: Any = None,
) -> LocalSource:
    """Open arrays that have one truth and a prediction for each model.

    Dask's arrays are computed first. A model whose name is None goes unnamed in messages.
    """
    y_true, models, weight, cluster, by = computed(y_true, models, weight, cluster, by)
    y_true, models, weight = decode_attributes(y_true, models, weight)
    names = list(models)
    titled = {"y_pred" if name is None else f"the model {name!r}": models[name] for name in names}
    warn_of_units({"y_true": y_true} | titled)
    points = {title: each for title, each in titled.items() if not isinstance(each, Uncertain)}
    in_order = align_predictions(y_true, points, weight, cluster=cluster, by=by)
    titled.update(zip(points, in_order, strict=True))

    truth = to_operand(validator.function, "y_true", y_true)
    weights = None if weight is None else to_operand(validator.function, "sample_weight", weight)
    chunks = []
    for name, y_pred in zip(names, titled.values(), strict=True):
        try:
            if isinstance(y_pred, Uncertain):
                y_pred = validator.align(Arguments(y_true, y_pred, weight), None)[1].y_pred
            chunks.append(validator.to_chunk(truth, y_pred, weights))
        except (ValueError, TypeError) as error:
            if name is not None:
                add_context(error, f"Here y_pred is the model {name!r}.")
            raise
    refuse_gpu(truth, validator.function)

    def describe(position: Position) -> str:
        name = names[position.model] if position.argument == "y_pred" else None
        return str(position) if name is None else f"{position} of the model {name!r}"

    chunk, _ = on_shared_rows(combine_predictions(chunks))
    by = with_edges(validator.function, "by", by)
    cluster = with_edges(validator.function, "cluster", cluster)
    keys, clusters = (
        validator.to_keys(chunk, by),
        validator.to_keys(chunk, cluster, None, "cluster"),
    )
    return source_of(Batch(chunk, keys, describe=describe, clusters=clusters))


def point_values(chunk: Chunk) -> list[Floats]:
    """Copy the truth and each prediction as (rows, outputs), taking an uncertain one's centre."""
    values = [blocks.read_span(chunk.truth, chunk.span)]
    for model, prediction in enumerate(chunk.predictions):
        if members := prediction.members:
            with guard.importing():
                from fastmetrics._cpu.derived_columns import compute_columns
            with threads.single_threaded():
                values += compute_columns(chunk._replace(chosen=model), [members.form.point])[
                    0
                ].values()
        else:
            values.append(blocks.read_span(prediction, chunk.span))
    return values


def scored_rows(chunk: Chunk) -> NDArray[np.bool_]:
    """Flag the rows in which some output has its truth, its weight and every prediction."""
    present = np.asarray(~np.isnan(point_values(chunk)).any(axis=0))
    if chunk.weight:
        present &= np.abs(blocks.read_span(chunk.weight, chunk.span)) > 0
    return np.asarray(present.any(axis=1))


def missing_in_any(chunk: Chunk) -> tuple[NDArray[np.bool_], Integers]:
    """Flag the rows whose truth or any prediction is missing, in a whole chunk of one output.

    Also count the rows that each model lacks, though the truth and the first model have them.
    """
    lacking = np.zeros((-(-chunk.rows // _TASK_ROWS), len(chunk.predictions)), np.int64)
    mask = np.empty(chunk.rows, dtype=bool)

    def mask_some_rows(task: int) -> None:
        rows = slice(task * _TASK_ROWS, (task + 1) * _TASK_ROWS)
        truth, first, *others = point_values(chunk._replace(span=chunk.span[rows]))
        omitted = np.logical_or(np.isnan(truth), np.isnan(first), out=mask[rows, None])
        complete = ~omitted
        for model, values in enumerate(others, 1):
            missing = np.isnan(values)
            lacking[task, model] = np.count_nonzero(missing & complete)
            omitted |= missing
        omitted &= ~np.isinf(truth)  # which must still raise

    threads.run_tasks(mask_some_rows, len(lacking))
    return mask, lacking.sum(axis=0)


def on_shared_rows(chunk: Chunk) -> tuple[Chunk, Integers]:
    """Mask the truth wherever any model's prediction is omitted. Count as `missing_in_any` does."""
    if len(chunk.predictions) == 1 or not chunk.omit_missing:
        return chunk, np.zeros(len(chunk.predictions), np.int64)
    mask, lacking = missing_in_any(chunk)
    if not mask.any():
        return chunk, lacking
    pieces = [
        piece._replace(missing=mask[piece.row :][: len(piece.values)].reshape(piece.values.shape))
        for piece in chunk.truth.pieces
    ]
    return chunk._replace(truth=chunk.truth._replace(pieces=pieces)), lacking
