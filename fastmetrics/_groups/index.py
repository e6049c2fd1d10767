"""`GroupIndex`: the keys of a set of groups. It owns their equality, their ids and their order."""

from collections.abc import Sequence

import numpy as np

from fastmetrics._groups import label_lists
from fastmetrics._groups.label_lists import WholeNumbers
from fastmetrics._groups.label_order import sorted_order
from fastmetrics._groups.labels import (
    NUMBERS,
    Label,
    LabelType,
    by_group,
    by_key,
    made_plain,
    other_spellings,
)
from fastmetrics._groups.matching import places_among
from fastmetrics._statistics.arithmetic import Integers


class GroupIndex:
    """The distinct labels of one or more keys. A group's id is its position here.

    An index is never changed, and it pickles.
    """

    def __init__(
        self, names: tuple[str, ...], types: tuple[LabelType, ...], labels: Sequence[Label]
    ) -> None:
        self.names, self.types, self._labels = names, types, labels

    @classmethod
    def from_integers(cls, name: str, values: Integers) -> "GroupIndex":
        """Wrap distinct integers as the labels of one key, without a copy."""
        return cls((name,), (NUMBERS,), WholeNumbers(values))

    @classmethod
    def from_columns(
        cls, names: tuple[str, ...], types: tuple[LabelType, ...], columns: list[list[Label]]
    ) -> tuple["GroupIndex", Integers]:
        """Index rows of labels, given as a list for each key. Also return the id of each row."""
        labels = by_group(columns)
        distinct, (ids,) = label_lists.union([[], labels]) if labels else ([], [np.empty(0, int)])
        return cls(names, types, distinct), ids

    def __len__(self) -> int:
        return len(self._labels)

    def integers(self) -> Integers:
        """Return the labels of an index that `from_integers` made, or a union of those."""
        assert isinstance(self._labels, WholeNumbers)
        return self._labels.array

    def column(self, key: int) -> list[Label]:
        """Return one key's label for each group, as Python objects."""
        return by_key(self._labels, len(self.names))[key]

    def label(self, group: int) -> Label:
        """Return a group's label. With several keys it is a tuple."""
        return self._labels[group]

    def labels(self) -> list[Label]:
        """Return the label of every group."""
        return list(self._labels)

    def take(self, groups: Integers | slice) -> "GroupIndex":
        """Return the index of some distinct groups, in the order given."""
        return GroupIndex(self.names, self.types, label_lists.taken(self._labels, groups))

    def select(self, keys: Sequence[int]) -> tuple["GroupIndex", Integers]:
        """Keep only the keys at these positions. Also return each group's id in the new index."""
        if list(keys) == list(range(len(self.names))):
            return self, np.arange(len(self), dtype=np.int64)
        names, types = (tuple(self.names[k] for k in keys), tuple(self.types[k] for k in keys))
        return GroupIndex.from_columns(names, types, [self.column(key) for key in keys])

    def with_types_of(self, earlier: "GroupIndex") -> "GroupIndex":
        """Widen the types to hold an earlier index's labels too. Raises ValueError if none can."""
        types = []
        for name, old, new in zip(self.names, earlier.types, self.types, strict=True):
            if not (joined := old.joined(new)):
                raise ValueError(
                    f"The earlier labels of {name!r} are {old.rules.plural}, "
                    f"and these are {new.rules.plural}."
                )
            types.append(joined)
        return GroupIndex(self.names, tuple(types), self._labels)

    @staticmethod
    def union(indexes: Sequence["GroupIndex"]) -> tuple["GroupIndex", list[Integers]]:
        """Unite indexes of the same keys. Also return the new ids of each index but the first.

        The groups of the first index keep their ids, and others follow as they first appear.
        """
        last = indexes[-1]
        for earlier in indexes[:-1]:
            last = last.with_types_of(earlier)
        labels, ids = label_lists.union([index._labels for index in indexes])
        return GroupIndex(last.names, last.types, labels), ids

    def without_variants(self) -> tuple["GroupIndex", Integers] | None:
        """Merge groups whose labels spell one value, as the texts 7 and 7.0 of a file do.

        Also return each group's new id. Return None if there are no such groups.
        """
        if not (proper := other_spellings(self._labels, self.types)):
            return None
        labels = [proper.get(label, label) for label in self._labels]
        return GroupIndex.from_columns(self.names, self.types, by_key(labels, len(self.names)))

    def find(self, other: "GroupIndex") -> Integers:
        """Return the id here of each of another index's groups, or -1. Keys pair by position."""
        return places_among(self._labels, self.types, other._labels, other.types)

    def find_labels(self, labels: Sequence[object]) -> Integers:
        """Return the id of each of a caller's labels, or -1. With several keys they are tuples."""
        count = len(self.names)
        columns, types = zip(*map(made_plain, self.names, by_key(labels, count)), strict=True)
        return places_among(self._labels, self.types, by_group(list(map(list, columns))), types)

    def sort_order(self, numerals: bool = False) -> Integers | slice:
        """Return the order that sorts the groups, with missing labels last.

        With `numerals`, a key whose labels are all numbers written as text sorts by their values.
        """
        return sorted_order(self._labels, self.types, numerals)


class GroupNumbering:
    """Gives ids to groups as they first appear, in time that follows only the groups at hand."""

    def __init__(self) -> None:
        self._ids: dict[Label, int] = {}
        self._last: GroupIndex | None = None

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, index: GroupIndex) -> Integers:
        """Return the id of each group. Labels that spell one value share an id."""
        self._last = index.with_types_of(self._last) if self._last is not None else index
        labels, ids = index._labels, self._ids
        if any(each.rules.widens for each in index.types):
            columns = zip(index.types, by_key(labels, len(index.types)), strict=True)
            labels = by_group([kind.each("meaning", column) for kind, column in columns])
        return np.fromiter((ids.setdefault(k, len(ids)) for k in labels), np.int64, len(labels))

    def index(self) -> GroupIndex:
        """Return the groups so far, once any have been added."""
        assert self._last is not None
        return GroupIndex(self._last.names, self._last.types, list(self._ids))
