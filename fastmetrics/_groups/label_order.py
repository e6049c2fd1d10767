"""The order of groups: that of their ordered categories, or else of their values."""

import decimal
import graphlib
import heapq
import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastmetrics._groups.label_lists import WholeNumbers
from fastmetrics._groups.labels import NUMERAL as NUMERAL
from fastmetrics._groups.labels import Label, LabelType, by_key

_BIN = re.compile(rf"[(\[](-inf|{NUMERAL.pattern}), \S+[)\]]", re.ASCII)  # as `pandas.cut` writes


def _by_value(labels: Sequence[Label], numerals: bool) -> Sequence[Label]:
    """One key's labels, each after its value if all are bins, or numbers written as text."""
    for pattern in (_BIN, NUMERAL)[: 1 + numerals]:
        if all(each is None or (type(each) is str and pattern.fullmatch(each)) for each in labels):
            numbers = (
                each and (each[1:].split(", ")[0] if pattern is _BIN else each) for each in labels
            )
            return [
                each and (decimal.Decimal(number.replace(",", ".")), each)
                for number, each in zip(numbers, labels, strict=True)
            ]
    return labels


def _sorted(labels: set[Label], numerals: bool) -> list[Label]:
    listed = list(labels)
    return [label for _, label in sorted(zip(_by_value(listed, numerals), listed, strict=True))]


def _one_order(orders: frozenset[tuple[Label, ...]], numerals: bool) -> Sequence[Label]:
    """The order that keeps all those given, by value where they are silent; none if they clash."""
    if len(orders) == 1:
        return next(iter(orders))
    labels = _sorted({*itertools.chain(*orders)}, numerals)
    places = {label: place for place, label in enumerate(labels)}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for order in orders:
        sorter.add(places[order[0]])
        for earlier, later in itertools.pairwise(order):
            sorter.add(places[later], places[earlier])
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return []
    ready: list[int] = []
    whole = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        sorter.done(first := heapq.heappop(ready))
        whole.append(labels[first])
    return whole


def _comparable(labels: list[Label], own: LabelType, numerals: bool) -> Sequence[Label]:
    """What each of one key's labels sorts by. A missing one stays None."""
    if not own.orders:
        return _by_value(labels, numerals)
    declared = _one_order(own.orders, numerals)
    others = _sorted(set(labels) - {None, *declared}, numerals)
    ranks = {label: rank for rank, label in enumerate((*declared, *others))}
    return list(map(ranks.get, labels))


def sorted_order(
    labels: Sequence[Label], types: Sequence[LabelType], numerals: bool = False
) -> NDArray[np.int64] | slice:
    """The order that sorts groups, with missing labels last."""
    if isinstance(labels, WholeNumbers) and not types[0].orders:
        array = labels.array
        return slice(None) if (array[1:] > array[:-1]).all() else array.argsort(kind="stable")
    comparable, *others = (
        _comparable(column, own, numerals)
        for column, own in zip(by_key(labels, len(types)), types, strict=True)
    )
    if others:
        groups = zip(comparable, *others, strict=True)
        comparable = [tuple((part is None, part) for part in group) for group in groups]
    elif None in comparable:
        comparable = [(label is None, label) for label in comparable]
    return np.array(sorted(range(len(labels)), key=comparable.__getitem__), dtype=np.int64)
