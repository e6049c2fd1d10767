"""A report's means over its groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._api.report import Groups
from fastmetrics._engine.scoring import Caveat, mean_over_groups, warn
from fastmetrics._groups.labels import by_group, by_key, made_plain
from fastmetrics._groups.matching import places_among
from fastmetrics._inputs.alignment import is_xarray
from fastmetrics._inputs.arguments import to_operand
from fastmetrics._recognition import is_instance
from fastmetrics._statistics.arithmetic import Floats


def means(scores: Mapping[str, Any], groups: Groups | None, weights: Any) -> dict[str, Any]:
    if not groups:
        if weights is not None:
            raise ValueError("The weights of a mean are for groups, and this report has none.")
        return dict(scores)
    own = np.ones(len(groups.labels)) if weights is None else _weights(groups, weights)
    absent = {
        k: np.isnan(v).reshape(len(own), -1).any(axis=1) & (own > 0) for k, v in scores.items()
    }
    if counts := [f"{each.sum():,} for {name}" for name, each in absent.items() if each.any()]:
        left = f"Of {len(own):,} groups, the mean leaves out those that score NaN"
        warn([Caveat(f"{left}: {', '.join(counts)}.")])
    return {name: mean_over_groups(each, own) for name, each in scores.items()}


def _weights(groups: Groups, given: Any) -> Floats:
    given = given.to_series() if is_xarray(given) and given.indexes else given
    if isinstance(given, Mapping) or is_instance(given, "pandas", "Series"):
        given = _in_order(groups, list(given.items()))
    operand = to_operand("Report.mean", "weights", given)
    if operand.shape != (len(groups.labels),):
        raise ValueError(
            f"The weights have shape {operand.shape}, for {len(groups.labels):,} groups."
        )
    weights = cpu.read_whole(operand)[:, 0]
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise ValueError(
            f"The weight of the group {groups.labels[int(bad[0])]!r} is {weights[bad[0]]}. Each "
            "must be finite, and not negative."
        )
    if not weights.any():
        raise ValueError("The weight of every group is 0.")
    return weights


def _in_order(groups: Groups, items: list[tuple[Any, Any]]) -> list[Any]:
    """Weights of other labels are passed over, so that one mapping can serve any subset."""
    labels, count = [label for label, _ in items], len(groups.keys)
    if count > 1 and not all(type(label) is tuple and len(label) == count for label in labels):
        raise ValueError(f"A label of the weights must be a tuple of {', '.join(groups.keys)}.")
    places = np.full(len(groups.labels), -1)
    if items:
        columns, types = zip(*map(made_plain, groups.keys, by_key(labels, count)), strict=True)
        labels = by_group(list(map(list, columns)))
        if len(set(labels)) < len(labels):
            raise ValueError("A label of the weights is repeated.")
        places = places_among(labels, types, groups.labels, groups.types)
    if places.min() < 0:
        raise ValueError(
            f"The weights have no label {groups.labels[int(places.argmin())]!r}. Groups without "
            f"one: {(places < 0).sum():,} of {len(places):,}."
        )
    return [items[place][1] for place in places.tolist()]
