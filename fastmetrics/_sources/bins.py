"""Preparing the binned keys of a table: finding their columns, and the edges of any counts."""

from collections.abc import Callable
from functools import partial

from fastmetrics._engine.batch import Batch
from fastmetrics._engine.equal_counts import ToBatch, edges_in_memory, equal_count_edges
from fastmetrics._engine.stream import BatchStream
from fastmetrics._groups.binning import Count, count_refusal
from fastmetrics._groups.dates import DateReader
from fastmetrics._groups.edges import Edges, to_numbers
from fastmetrics._groups.time_bins import Periods
from fastmetrics._io.columns import Columns, JoinedName, Name, TableBatch, Wanted
from fastmetrics._io.opening import Inputs, TableStream
from fastmetrics._sources.roles import KeyColumn, KeyNames, Roles, key_column
from fastmetrics._sources.tables import is_on_cluster, open_partitions, open_reader, opened_once


def prepare_bins(inputs: Inputs, roles: Roles, accumulates: bool = False) -> tuple[Inputs, Roles]:
    """Return inputs and roles whose keys are ready to be binned, a batch at a time.

    All counts of bins share the reads that find their edges. They are refused if the call
    `accumulates`, since the rows of other calls would get other edges.
    """
    roles = _with_keys(roles, partial(_located, inputs, roles))
    inputs = inputs._replace(wanted=roles.wanted())
    keys = map(key_column, roles.by + roles.cluster)
    counts = list({(key.column, key.rule): None for key in keys if isinstance(key.rule, Count)})
    if not counts:
        return inputs, roles
    if accumulates:
        raise count_refusal("an Accumulator may get more rows", str(counts[0][0]), counts[0][1])
    inputs = opened_once(inputs)
    edges = dict(zip(counts, _find_edges(inputs, counts), strict=True))

    def resolved(key: KeyColumn) -> KeyColumn:
        return (
            key._replace(rule=edges[key.column, key.rule]) if isinstance(key.rule, Count) else key
        )

    return inputs, _with_keys(roles, resolved)


def _with_keys(roles: Roles, change: Callable[[KeyColumn], KeyColumn]) -> Roles:
    """Return roles in which each key that is more than a column's name has been changed."""

    def changed(keys: KeyNames) -> KeyNames:
        return tuple(change(key) if isinstance(key, KeyColumn) else key for key in keys)

    return roles._replace(by=changed(roles.by), cluster=changed(roles.cluster))


def _located(inputs: Inputs, roles: Roles, key: KeyColumn) -> KeyColumn:
    """Give a key of times a reader of dates, and point any key of a joined prediction at it."""
    if isinstance(key.rule, Periods):
        key = key._replace(rule=key.rule._replace(dates=DateReader(inputs.reading.time_format)))
    joined = [name for side in inputs.sides for name in side.names]
    candidates = [*joined, *roles.y_true]
    matches = Columns([*(name.original for name in joined), *roles.y_true]).matching(key.column)
    if not (key.rule and matches and matches[0] < len(joined)):
        return key
    if len(matches) > 1:
        second = repr(candidates[matches[1]]) + " of the truth" * (matches[1] >= len(joined))
        raise ValueError(
            f"The bins of {key.column!r} could be those of {joined[matches[0]]!r} or of {second}. "
            "Give the column that is meant a name of its own."
        )
    return key._replace(column=joined[matches[0]])


def _find_edges(inputs: Inputs, counts: list[tuple[Name, Count]]) -> list[Edges]:
    """Return the edges for each column and count, from reads of the tables where they lie."""
    names, sizes = [name for name, _ in counts], [count.bins for _, count in counts]
    if isinstance(table := inputs.source, TableBatch):
        return [edges_in_memory(str(name), table.numbers[name], count) for name, count in counts]
    for source in (table, *(side.source for side in inputs.sides)):
        if isinstance(source, TableStream) and not source.rereadable:
            raise count_refusal("this source can be read only once", str(names[0]), counts[0][1])
    if is_on_cluster(inputs):
        if not (inputs.leads or any(isinstance(name, JoinedName) for name in names)):
            inputs = Inputs(inputs.reading, table, Wanted(tuple(dict.fromkeys(names)), ()))
        with open_partitions(inputs) as source_with:
            return equal_count_edges(lambda then: source_with(partial(_read, names, then)), sizes)
    with open_reader(inputs, hold=True) as reader:

        def open_columns(to_batch: ToBatch) -> BatchStream:
            read = partial(_read, names, to_batch)
            return BatchStream(lambda: map(read, reader.read()), is_slow=True, outputs=len(names))

        return equal_count_edges(open_columns, sizes)


def _read(names: list[Name], to_batch: ToBatch, table: TableBatch) -> Batch:
    return to_batch([to_numbers(str(name), table.numbers[name]) for name in names])
