"""Finding the labels of one table among those of another, which may have stored them otherwise."""

import itertools
from collections.abc import Sequence

import numpy as np

from fastmetrics._groups.labels import WRITTEN, Label, LabelType, by_group, by_key
from fastmetrics._statistics.arithmetic import Integers


def _as_written(labels: Sequence[Label], types: Sequence[LabelType]) -> list[Label]:
    """As a text file would have them, in their plainest spelling."""

    def written(own: LabelType, label: Label) -> str:
        text = own.rules.as_text(label).removesuffix(" 00:00:00")
        return str(WRITTEN.rules.meaning(text))

    columns = zip(types, by_key(labels, len(types)), strict=True)
    return by_group([[k if k is None else written(own, k) for k in each] for own, each in columns])


def _places(known: Sequence[Label], wanted: Sequence[Label]) -> Integers:
    places = dict(zip(known, itertools.count()))
    return np.fromiter(map(places.get, wanted, itertools.repeat(-1)), np.int64, len(wanted))


def places_among(
    known: Sequence[Label],
    known_types: Sequence[LabelType],
    wanted: Sequence[Label],
    wanted_types: Sequence[LabelType],
) -> Integers:
    """Where each wanted label is, or -1. The text 7 is the number 7, and a date its midnight."""
    if known == wanted:
        return np.arange(len(known), dtype=np.int64)
    places = _places(known, wanted)
    pairs = zip(known_types, wanted_types, strict=True)
    if places.min() < 0 and any(a.kind != b.kind or a.rules.widens for a, b in pairs):
        others = _places(_as_written(known, known_types), _as_written(wanted, wanted_types))
        return np.where(places < 0, others, places)
    return places
