"""The labels of a state's groups. They are a list; or for one key of integers, an array.

A million of Python's integers take longer to make, hash and sort than their rows take to score.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastmetrics._groups.labels import Label
from fastmetrics._statistics.arithmetic import Integers


class WholeNumbers(Sequence[Label]):
    """Gives Python's integers. Like a tuple, it equals only its own kind."""

    def __init__(self, array: Integers) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, place: Any) -> Any:
        return self.array[place].tolist()

    def __iter__(self) -> Iterator[Label]:
        listed: list[Label] = self.array.tolist()
        return iter(listed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WholeNumbers) and np.array_equal(self.array, other.array)


def taken(labels: Sequence[Label], order: Integers | slice) -> Sequence[Label]:
    if isinstance(labels, WholeNumbers):
        return WholeNumbers(labels.array[order])
    return labels[order] if isinstance(order, slice) else [labels[k] for k in order.tolist()]


def union(lists: list[Sequence[Label]]) -> tuple[Sequence[Label], list[Integers]]:
    """All labels, in order of first appearance; and the place of each label of the later lists."""
    first, *others = lists
    if all(labels == first for labels in others):
        return first, [np.arange(len(first), dtype=np.int64)] * len(others)
    arrays = [labels.array for labels in lists if isinstance(labels, WholeNumbers)]
    whole: Sequence[Label]
    if len(arrays) == len(lists):
        every = np.concatenate(arrays)
        _, firsts, ranks = np.unique(every, return_index=True, return_inverse=True)
        whole, firsts = WholeNumbers(every[np.sort(firsts)]), firsts[ranks]
    else:
        # One visit to the table for each label: in a large one, each misses the cache.
        found: dict[Label, int] = {}
        rows = map(found.setdefault, itertools.chain(*lists), itertools.count())
        firsts = np.fromiter(rows, np.int64, sum(map(len, lists)))
        whole = list(found)
    is_first = firsts == np.arange(len(firsts), dtype=np.int64)
    places = (is_first.cumsum(dtype=np.int64) - 1)[firsts]
    edges = list(itertools.accumulate(map(len, lists)))
    return whole, [places[start:end] for start, end in itertools.pairwise(edges)]
