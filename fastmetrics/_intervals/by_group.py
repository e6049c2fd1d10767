"""Each group's rows, as models of their own. All rows are copied, in order of group."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmetrics._cpu import blocks
from fastmetrics._cpu.derived_columns import members_of
from fastmetrics._engine.batch import Batch
from fastmetrics._groups.keys import Keys
from fastmetrics._groups.labels import Label, LabelType
from fastmetrics._groups.matching import places_among
from fastmetrics._intervals.buckets import cluster_numbers
from fastmetrics._sources.models import Models, Part
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._views.chunk import Chunk, Members, Operand, Piece


def _columns(chunk: Chunk) -> Iterator[Floats]:
    """The truth, each prediction, and any weights."""
    for number, operand in enumerate(
        filter(None, (chunk.truth, *chunk.predictions, chunk.weight)), -1
    ):
        if operand.members:
            yield members_of(chunk._replace(chosen=number))[:, 0]
        else:
            yield blocks.read_span(operand, chunk.span)[:, 0]


def _like(operand: Operand, values: Floats) -> Operand:
    own = Operand(operand.name, values.shape, [Piece(values)])
    if not operand.members:
        return own
    members = Members(operand.members.form, (own,), operand.members.places)
    return Operand(operand.name, values.shape[:1], [], None, members)


def group_numbers(rows: Batch, labels: Sequence[Label], types: Sequence[LabelType]) -> NDArray[Any]:
    """Return the place of each row's group among the labels."""
    assert rows.keys
    factors, own = rows.keys.factorise(rows.chunk.span)
    small = np.min_scalar_type(len(labels))  # which NumPy sorts by its radix
    return places_among(labels, types, factors.labels(), own).astype(small)[factors.codes.of_rows()]


def each_group(data: Models, labels: Sequence[Label], types: Sequence[LabelType]) -> list[Models]:
    """For rows that have been scored already, by these groups."""
    held = []
    for rows, clusters in data.read():
        chunk = rows.chunk
        numbers = [cluster_numbers(clusters, chunk.span)] if clusters else []
        held.append([group_numbers(rows, labels, types), *_columns(chunk), *numbers])
    parts = [list(each) for each in zip(*held, strict=True)]
    del held
    if any(len({each.shape[1:] for each in column}) > 1 for column in parts):
        raise ValueError("Intervals by group need as many members in every file and batch.")
    groups = np.concatenate(parts.pop(0))
    order, edges = (
        groups.argsort(kind="stable"),
        np.append(0, np.bincount(groups).cumsum()).tolist(),
    )
    columns = [np.concatenate(parts.pop(0))[order] for _ in range(len(parts))]

    def models(start: int, end: int) -> Models:
        own = iter([column[start:end] for column in columns])
        truth, *predictions = (_like(k, next(own)) for k in (chunk.truth, *chunk.predictions))
        weight = chunk.weight and _like(chunk.weight, next(own))
        some = Chunk(
            truth, tuple(predictions), weight, range(end - start), range(1), chunk.omit_missing
        )
        part = Part(Batch(some), clusters and Keys("", next(own), end - start))
        return Models(lambda: [part], in_memory=True)

    return list(map(models, edges, edges[1:]))
