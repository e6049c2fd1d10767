"""Numbering the leads of predictions: their values in the grouped columns that the truth lacks.

Leads are equal by the rule for keys, but one may be missing, as any label may. They are numbered
in ascending order, so the numbers do not depend on the order of a table's rows.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmetrics._groups.equality import Family
from fastmetrics._io import join_keys
from fastmetrics._io.arrow import is_text
from fastmetrics._io.columns import Name, TableBatch
from fastmetrics._io.join import discover_times
from fastmetrics._io.opening import Inputs
from fastmetrics._recognition import ArrowColumn
from fastmetrics._statistics.arithmetic import Integers


class Leads(NamedTuple):
    """The distinct leads: each column has a row for each of them."""

    numbers: dict[Name, ArrowColumn]  # the columns that are to be binned
    labels: dict[Name, ArrowColumn]
    text_labels: list[Name]  # the labels that come from a text file
    size: int

    def take(self, leads: ArrowColumn) -> list[dict[Name, ArrowColumn]]:
        """Return the numbers and the labels of some leads."""
        return [{name: role[name].take(leads) for name in role} for role in self[:2]]

    def describe(self, lead: int) -> str:
        """Write one lead for a message, as in ``horizon=2``."""
        columns = self.numbers | self.labels
        return join_keys.format_key(list(columns), [k[lead].as_py() for k in columns.values()])


class _Encoded(NamedTuple):
    """One column of all the tables, as its distinct values and each row's position among them."""

    level: ArrowColumn
    codes: Integers
    is_written: bool


def number_leads(
    inputs: Inputs, tables: Sequence[Sequence[TableBatch]]
) -> tuple[Leads, list[Integers]]:
    """Return the distinct leads of the tables of predictions, and each table's rows as numbers."""
    lengths = [sum(batch.rows for batch in batches) for batches in tables]
    numbers = np.zeros(sum(lengths), np.int64)
    columns: dict[tuple[bool, Name], ArrowColumn] = {}  # by whether each is a label, and its name
    size, text_labels = 1, []
    for is_label, names in zip((False, True), inputs.of_leads.roles, strict=True):
        for name in names:
            level, codes, is_written = _encode(inputs, name, is_label, tables)
            pairs, numbers = _ranked(numbers * len(level) + codes, size * len(level))
            earlier, latest = np.divmod(pairs, len(level))
            columns = {key: column.take(earlier) for key, column in columns.items()}
            columns[is_label, name], size = level.take(latest), len(pairs)
            text_labels += [name] if is_written else []
    binned = {name: column for (is_label, name), column in columns.items() if not is_label}
    labels = {name: column for (is_label, name), column in columns.items() if is_label}
    return Leads(binned, labels, text_labels, size), np.split(
        numbers, np.cumsum(lengths[:-1], dtype=int)
    )


def _ranked(values: Integers, bound: int) -> tuple[Integers, Integers]:
    """Return the distinct values, which are below a bound, and each value's position among them."""
    if bound > len(values):
        return np.unique(values, return_inverse=True)
    occurs = np.zeros(bound, bool)
    occurs[values] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[values]


def _encode(
    inputs: Inputs, name: Name, is_label: bool, tables: Sequence[Sequence[TableBatch]]
) -> _Encoded:
    """Encode one column of all the tables. A missing value is the last of the level."""
    columns = [
        [join_keys.as_arrow(name, (k.labels if is_label else k.numbers)[name]) for k in batches]
        for batches in tables
    ]
    if any(pa.types.is_nested(parts[0].type) for parts in columns):
        raise ValueError(f"To group by it, {name!r} must have one value for each prediction.")
    encoded = [_plain(parts).dictionary_encode() for parts in columns]
    stored = [pa.chunked_array([each.dictionary]) for each in encoded]
    is_written = is_label and any(name in batches[0].text_labels for batches in tables)
    compared, family = _comparable(inputs, name, stored, is_written)

    every = pa.concat_arrays([each.combine_chunks() for each in compared])
    distinct = _in_order(every.unique())
    codes = []
    for each, values in zip(encoded, compared, strict=True):
        positions = pc.index_in(values, distinct).take(each.indices)
        codes.append(positions.fill_null(len(distinct)).to_numpy())

    # Labels are shown as the first table has them, if it has them all or the others are alike.
    firsts = pc.index_in(distinct, every)
    alike = stored if len({each.type for each in stored}) == 1 else stored[:1]
    shown = pa.concat_arrays([each.combine_chunks() for each in alike])
    if len(shown) > (pc.max(firsts).as_py() or 0):
        level = shown.take(firsts)
        is_written = is_label and name in tables[0][0].text_labels
    else:
        level, is_written = distinct, family is Family.WRITTEN
    level = pa.concat_arrays([level, pa.nulls(1, level.type)])
    if is_label:
        level = _as_categories(level, columns[0][0])
    return _Encoded(level, np.concatenate(codes), is_written and is_text(shown.type))


def _plain(parts: list[ArrowColumn]) -> ArrowColumn:
    """Join the batches of a column into one array of plain values, with null for NaN."""
    tables = (pa.table([join_keys.without_dictionary(part)], ["lead"]) for part in parts)
    column = pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
    if isinstance(column.type, pa.BaseExtensionType):
        return column.storage
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        return pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.large_string()) if pa.types.is_null(column.type) else column


def _comparable(
    inputs: Inputs, name: Name, levels: list[ArrowColumn], is_written: bool
) -> tuple[list[ArrowColumn], Family]:
    """Convert each table's distinct values of a column to the type in which they are compared."""
    titles = [side.title for side in inputs.sides]
    types = [level.type if len(level) else pa.null() for level in levels]
    time_format = inputs.reading.time_format
    keys = join_keys.common_keys([name] * len(titles), titles, types, is_written, time_format)
    levels = [key.convert(level) for key, level in zip(keys, levels, strict=True)]
    is_shared = [pc.is_in(level, levels[0].combine_chunks()) for level in levels[1:]]
    if not all(map(len, levels)) or all(pc.all(flags).as_py() for flags in is_shared):
        return levels, keys[0].family
    any_match = all(pc.any(flags).as_py() for flags in is_shared)
    tables, times = discover_times([keys], [pa.table([k], ["0"]) for k in levels], any_match)
    return [table[0] for table in tables], times.get(0, keys)[0].family


def _in_order(distinct: ArrowColumn) -> ArrowColumn:
    """Sort distinct values. Text that is all numbers sorts as numbers, as in any other format."""
    values = distinct = distinct.sort()
    if is_text(distinct.type):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = distinct.cast(pa.float64())
    return distinct.take(pc.sort_indices(values))


def _as_categories(level: ArrowColumn, original: ArrowColumn) -> ArrowColumn:
    """Encode text and categories as a dictionary, in any order that `original` declares."""
    is_categorical = pa.types.is_dictionary(original.type)
    if is_categorical and original.type.ordered:
        with contextlib.suppress(pa.ArrowException):
            categories = original.chunk(0).dictionary.cast(level.type)
            if (codes := pc.index_in(level, categories)).null_count == level.null_count:
                return pa.DictionaryArray.from_arrays(codes, categories, ordered=True)
    return level.dictionary_encode() if is_categorical or is_text(level.type) else level
