"""Opening tables and files as a source, with any tables of predictions joined to the truth."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmetrics._engine.arrays import source_of
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.executor import LocalSource, Source
from fastmetrics._engine.stream import BatchStream
from fastmetrics._engine.validation import Validator
from fastmetrics._errors import InputError, Option, require
from fastmetrics._inputs.uncertain import arrays_in, map_arrays
from fastmetrics._io.columns import (
    AbsentColumnError,
    Columns,
    JoinedName,
    TableBatch,
    Wanted,
    locate,
)
from fastmetrics._io.mismatches import Side
from fastmetrics._io.opening import (
    UNNAMED,
    Inputs,
    ReadOptions,
    TableStream,
    as_stream,
    open_source,
)
from fastmetrics._io.reader import TableReader
from fastmetrics._jit import guard
from fastmetrics._recognition import is_instance
from fastmetrics._sources.joins import (
    advised,
    to_join_keys,
    with_advice,
    with_leads,
    with_truth_opened,
)
from fastmetrics._sources.models import on_shared_rows, point_values
from fastmetrics._sources.roles import Names, Roles
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:
    from fastmetrics._distributed.partitions import Partitions


def to_inputs(
    reading: ReadOptions, source: object, roles: Roles, predictions: object, on: object, omit: bool
) -> tuple[Inputs, Roles]:
    """Validate the arguments of a join. Also return the roles, with the joined columns' names.

    `predictions` is None, one table for all the models, or a mapping with a table for each.
    """
    keys = to_join_keys(reading.function, on)
    if (predictions is None) == bool(keys):
        both = Option("predictions and on", "--predictions and --on")
        raise InputError(both, " go together: their source, and the columns of the key.")
    if predictions is None:
        return Inputs(reading, source, roles.wanted()), roles
    tables, titles = {"the predictions": predictions}, ["the predictions"] * len(roles.predictions)
    if isinstance(predictions, Mapping):
        tables = {f"the predictions {name!r}": table for name, table in predictions.items()}
        titles = list(tables)
    columns: dict[str, dict[JoinedName, None]] = {title: {} for title in tables}
    renamed = []
    for title, prediction in zip(titles, roles.predictions, strict=True):
        renamed.append(map_arrays(partial(_joined_names, title), prediction))
        columns[title] |= dict.fromkeys(sum(arrays_in(renamed[-1]), ()))
    roles = roles._replace(predictions=tuple(renamed))
    sides = tuple(Side(tables[title], title, tuple(names)) for title, names in columns.items())
    return Inputs(reading, source, roles.wanted(), sides, keys, omit), roles


def _joined_names(title: str, names: Names) -> Names:
    return tuple(JoinedName.of(name, title) for name in names)


@contextlib.contextmanager
def open_table(validator: Validator, inputs: Inputs, roles: Roles) -> Iterator[Source]:
    """Open a call's tables where they lie: on a cluster if all are Dask's or all are Spark's."""
    if not is_on_cluster(inputs):
        with open_locally(validator, inputs, roles, hold=False) as source:
            yield source
        return
    with open_partitions(inputs) as source_with:
        yield source_with(partial(roles.to_batch, validator))


def is_on_cluster(inputs: Inputs) -> bool:
    """Return whether a call's tables are all Dask's or all Spark's."""
    library = _cluster_library(inputs.source)
    return bool(library) and all(_cluster_library(side.source) == library for side in inputs.sides)


@contextlib.contextmanager
def open_partitions(inputs: Inputs) -> Iterator[Callable[[Callable[[TableBatch], Batch]], Source]]:
    """Join the frames of a cluster. Yield a function from a maker of batches to a source."""
    from tqdm import tqdm

    frame = inputs.source
    if inputs.sides:
        with guard.importing():
            from fastmetrics._distributed import frame_join
        inputs = with_cluster_leads(inputs)
        for side in (None, *inputs.sides):
            _check_columns(inputs, side)
        frame = frame_join.joined(inputs)
    partitions = _partitions(inputs.reading, frame, inputs.wanted)
    with tqdm(unit=" passes", disable=not inputs.reading.progress) as bar:
        yield partial(partitions.source, after_each_read=bar.update)


def with_cluster_leads(inputs: Inputs) -> Inputs:
    """Return inputs that know their leads, from the columns of a truth that is on a cluster."""
    return with_leads(inputs, _cluster_columns(inputs.source))


def _cluster_columns(frame: Any) -> list[object]:
    """Return the names of the columns of a Dask or Spark DataFrame, and of any index."""
    index = frame.index.name if _cluster_library(frame) == "dask.dataframe" else None
    return [*frame.columns, *([index] if index and index not in frame.columns else [])]


def _check_columns(inputs: Inputs, side: Side | None) -> None:
    """Raise ValueError if a side's frame on a cluster, or else the truth's, lacks a column."""
    frame, wanted = (
        (side.source, inputs.of_side(side)) if side else (inputs.source, inputs.of_truth)
    )
    try:
        locate(wanted.names, _cluster_columns(frame), UNNAMED)
    except AbsentColumnError as error:
        raise advised(inputs, side is None, error) from None


@contextlib.contextmanager
def open_locally(
    validator: Validator, inputs: Inputs, roles: Roles, hold: bool
) -> Iterator[LocalSource]:
    """Open a call's tables in this process. `hold` says that they will be read more than once."""
    with open_reader(inputs, hold) as reader:
        unpredicted = np.zeros(len(roles.predictions), np.int64)
        checksums: set[int] = set()  # of each read

        def read_batches() -> Iterator[Batch]:
            counts, checksum, is_checked = np.zeros_like(unpredicted), 0, reader.may_change_unseen
            for table in roles.with_dates_settled(reader.read()):
                batch = roles.to_batch(validator, table)
                chunk, lacking = on_shared_rows(batch.chunk)
                counts += lacking
                checksum += _checksum(chunk) if is_checked else 0
                yield replace(batch, chunk=chunk)
            unpredicted[:] = counts
            checksums.update([checksum % 2**64] if is_checked else [])
            if len(checksums) > 1:
                raise ValueError(
                    "The table gave other values when it was read again, as a query that samples "
                    "at random does. Collect it, or write it to a file, and score that."
                )

        stream = BatchStream(read_batches, reader.rereadable, is_slow=True)
        source = source_of(*read_batches()) if reader.in_memory else stream
        source.unpredicted = unpredicted
        yield source


def _checksum(chunk: Chunk) -> int:
    """Add up the bits of the truth and the predictions, which ignores the order of the rows."""
    return sum(int(np.nan_to_num(values).view(np.uint64).sum()) for values in point_values(chunk))


@contextlib.contextmanager
def open_reader(inputs: Inputs, hold: bool) -> Iterator[TableReader]:
    """Open a call's tables, and join them into one that is read a batch at a time."""
    with contextlib.ExitStack() as closing:
        table = _open_joined(inputs, hold, closing)
        yield closing.enter_context(
            TableReader(table, inputs.wanted, inputs.reading.progress, hold)
        )


def opened_once(inputs: Inputs) -> Inputs:
    """Return inputs that can be opened again with no more searching, joining or warning.

    Frames of a cluster are left as they are, and so are not joined to others yet.
    """
    inputs = _with_tables_opened(inputs, False, None)
    truth, sides = inputs.source, inputs.sides
    if any(map(_cluster_library, (truth, *(side.source for side in sides)))):
        return inputs
    return Inputs(
        inputs.reading, _open_joined(inputs, False, contextlib.ExitStack()), inputs.wanted
    )


def _with_tables_opened(inputs: Inputs, hold: bool, closing: contextlib.ExitStack | None) -> Inputs:
    """Return inputs whose tables are open. Those of a cluster are opened only with `closing`."""

    def open_one(table: object, wanted: Wanted) -> Any:
        if not _cluster_library(table):
            return open_source(inputs.reading, table, wanted, hold)
        assert closing
        return _partitions(inputs.reading, table, wanted).as_stream(closing)

    def opened(table: object, wanted: Wanted, is_truth: bool) -> Any:
        if _cluster_library(table) and not closing:
            return table
        if not inputs.sides:
            return open_one(table, wanted)
        return with_advice(inputs, is_truth, partial(open_one, table, wanted))

    if _cluster_library(inputs.source):
        inputs = with_cluster_leads(inputs)
    inputs = with_truth_opened(inputs, opened(inputs.source, inputs.of_truth, True))
    sides = (k._replace(source=opened(k.source, inputs.of_side(k), False)) for k in inputs.sides)
    return inputs._replace(sides=tuple(sides))


def _open_joined(
    inputs: Inputs, hold: bool, closing: contextlib.ExitStack
) -> TableBatch | TableStream:
    """Return the table of the truth, with the columns of any tables of predictions."""
    inputs = _with_tables_opened(inputs, hold, closing)
    truth, others = inputs.source, [side.source for side in inputs.sides]
    assert isinstance(truth, TableBatch | TableStream)
    in_memory = all(isinstance(each, TableBatch) for each in (truth, *others))
    if inputs.reading.dialect.decimal == "," and in_memory:
        raise ValueError("decimal is for files. In a table, convert the column to numbers.")
    if not others:
        return truth
    require("pyarrow", "A join")
    streams = list(map(as_stream, others))
    for side, other in zip(inputs.sides, streams, strict=True):
        if as_stream(truth).files & other.files:
            _refuse_self_join(inputs.wanted, side)
    with guard.importing():
        from fastmetrics._io.join import Join
        from fastmetrics._io.lead_join import LeadJoin
    if inputs.leads:
        whole = isinstance(truth, TableBatch)
        return _like(truth, LeadJoin(inputs, as_stream(truth), streams).batches(whole))
    table, options = truth, (inputs.on, inputs.omit, inputs.reading.time_format)
    for side, other in zip(inputs.sides, streams, strict=True):
        table = _like(table, Join(as_stream(table), other, side, *options).batches())
    return table


def _like(truth: TableBatch | TableStream, joined: TableStream) -> TableBatch | TableStream:
    """Return the result of a join as one batch if the truth is one."""
    if not isinstance(truth, TableBatch):
        return joined
    (batch,) = joined.read() if truth.rows else [truth]
    return batch


def _refuse_self_join(wanted: Wanted, side: Side) -> None:
    """Raise ValueError if a file that is joined to itself gives one column to both sides."""
    for name, predicted in wanted.pairs:
        if any(predicted == k and Columns([k.original]).matching(name) for k in side.names):
            raise ValueError(
                f"The truth and {side.title} are the same column, {name!r}, of the same file. "
                "Give the file of predictions, or name their column."
            )


def _cluster_library(table: object) -> str | None:
    """Return the module of a Dask or Spark DataFrame, or None for any other table."""
    modules = "dask.dataframe", "pyspark.sql"
    return next((module for module in modules if is_instance(table, module, "DataFrame")), None)


def _partitions(reading: ReadOptions, frame: object, wanted: Wanted) -> "Partitions":
    with guard.importing():
        from fastmetrics._distributed.partitions import Partitions
    return Partitions(frame, wanted._replace(missing=reading.missing))
