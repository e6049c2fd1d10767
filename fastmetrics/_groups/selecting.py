"""Keeping only some keys of an index, or of a batch's rows."""

from collections.abc import Sequence

import numpy as np

from fastmetrics._cpu.codes import Codes, IntegerRange
from fastmetrics._groups.factorising import of_integers
from fastmetrics._groups.index import GroupIndex
from fastmetrics._groups.keys import Keys
from fastmetrics._statistics.arithmetic import Integers


def codes_of(index: GroupIndex, key: int) -> Integers:
    """Return the position of each group's label in one key's level."""
    codes = index.codes[key]
    return np.arange(len(index), dtype=np.int64) if isinstance(codes, slice) else codes


def select_keys(index: GroupIndex, keys: Sequence[int]) -> tuple[GroupIndex | None, Integers]:
    """Keep the keys at these positions, if any. Also return each group's id in the new index.

    Unlike `GroupIndex.select`, it looks at no label, and the new groups come in no stated order.
    """
    if not keys:
        return None, np.zeros(len(index), np.int64)
    if list(keys) == list(range(len(index.names))):
        return index, np.arange(len(index), dtype=np.int64)
    names, types = tuple(index.names[k] for k in keys), tuple(index.types[k] for k in keys)
    levels, codes = [index.stored(k)[0] for k in keys], [codes_of(index, k) for k in keys]
    if len(keys) == len(index.names):
        return GroupIndex(names, types, levels, codes), np.arange(len(index), dtype=np.int64)
    if len(keys) == 1:
        return GroupIndex(names, types, levels), codes[0]
    ids = codes[0]
    for level, key_codes in zip(levels[1:], codes[1:], strict=True):
        numbers, distinct = of_integers(ids * len(level) + key_codes)
        ids = numbers.per_row().astype(np.int64)
    some_group = np.empty(len(distinct), np.int64)  # of each new one
    some_group[ids] = np.arange(len(ids))
    return GroupIndex(names, types, levels, [each[some_group] for each in codes]), ids


def first_keys(keys: Keys, count: int) -> Keys | None:
    """Return only the first so many columns of some keys, or None for none."""
    if count > 1:
        return _FirstKeys(keys, count)
    return keys.only(0) if count else None


class _FirstKeys(Keys):
    """Keys whose groups are told apart by only the first few columns of other keys."""

    def __init__(self, keys: Keys, count: int) -> None:
        self.names, self._keys = keys.names[:count], keys

    def only(self, position: int) -> Keys:
        return self._keys.only(position)

    def cheap_integer_range(self, span: range) -> IntegerRange | None:
        return None

    def encode(
        self, span: range, integer_range: IntegerRange | None = None
    ) -> tuple[Codes, GroupIndex]:
        codes, index = self._keys.encode(span)
        coarse, ids = select_keys(index, range(len(self.names)))
        assert coarse
        return Codes(codes.renumbered(ids, len(coarse)).per_row(), len(coarse)), coarse
