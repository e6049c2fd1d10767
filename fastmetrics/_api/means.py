"""`Report.mean`: averaging a report's scores over its groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmetrics import _cpu as cpu
from fastmetrics._api.report import Groups
from fastmetrics._engine.finish import Caveat, as_score, mean_over_groups, warn
from fastmetrics._inputs.alignment import is_data_array
from fastmetrics._inputs.arguments import to_operand
from fastmetrics._recognition import is_instance
from fastmetrics._statistics.arithmetic import Floats


def means(scores: Mapping[str, Any], groups: Groups | None, weights: Any) -> dict[str, Any]:
    """Return each metric's weighted mean over the groups, and warn of those that are NaN."""
    if not groups:
        if weights is not None:
            raise ValueError("The weights of a mean are for groups, and this report has none.")
        return dict(scores)
    shares = np.ones(len(groups.index)) if weights is None else _weights(groups, weights)
    absent = {
        k: np.isnan(v).reshape(len(shares), -1).any(axis=1) & (shares > 0)
        for k, v in scores.items()
    }
    if counts := [f"{each.sum():,} for {name}" for name, each in absent.items() if each.any()]:
        left = f"Of {len(shares):,} groups, the mean leaves out those that score NaN"
        warn([Caveat(f"{left}: {', '.join(counts)}.")])
    return {name: as_score(mean_over_groups(each, shares)) for name, each in scores.items()}


def _weights(groups: Groups, given: Any) -> Floats:
    """Validate the caller's weights, and return one for each group."""
    given = given.to_series() if is_data_array(given) and given.indexes else given
    if isinstance(given, Mapping) or is_instance(given, "pandas", "Series"):
        given = _in_order(groups, list(given.items()))
    operand = to_operand("Report.mean", "weights", given)
    if operand.shape != (len(groups.index),):
        raise ValueError(
            f"The weights have shape {operand.shape}, for {len(groups.index):,} groups."
        )
    weights = cpu.read_whole(operand)[:, 0]
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise ValueError(
            f"The weight of the group {groups.index.label(int(bad[0]))!r} is {weights[bad[0]]}. "
            "Each must be finite, and not negative."
        )
    if not weights.any():
        raise ValueError("The weight of every group is 0.")
    return weights


def _in_order(groups: Groups, items: list[tuple[Any, Any]]) -> list[Any]:
    """Look up each group's weight by its label. Other labels are passed over."""
    labels, names = [label for label, _ in items], groups.index.names
    if len(names) > 1 and not all(type(k) is tuple and len(k) == len(names) for k in labels):
        raise ValueError(f"A label of the weights must be a tuple of {', '.join(names)}.")
    ids = groups.index.find_labels(labels)
    known = np.flatnonzero(ids >= 0)
    if len(np.unique(ids[known])) < len(known):
        raise ValueError("A label of the weights is repeated.")
    places = np.full(len(groups.index), -1)
    places[ids[known]] = known
    if places.min() < 0:
        raise ValueError(
            f"The weights have no label {groups.index.label(int(places.argmin()))!r}. "
            f"Groups without one: {(places < 0).sum():,} of {len(places):,}."
        )
    return [items[place][1] for place in places.tolist()]
