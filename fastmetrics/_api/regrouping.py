"""`Accumulator.result(by=...)`: pooling an accumulator's groups to some of its keys."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastmetrics._api.scoring import match_history
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import merge
from fastmetrics._errors import invalid_parameter, suggestion
from fastmetrics._jit import guard
from fastmetrics._sources.chunks import Progress

if TYPE_CHECKING:
    from fastmetrics._groups.index import GroupIndex
    from fastmetrics._history.scales import Scales


def keep_keys(
    query: Query, progress: Progress, by: object, history: object
) -> tuple[Progress, "Scales | None"]:
    """Return the same rows, grouped by the keys that `by` names and then by any history's.

    Also return the history's scales for them.

    Raises ValueError if a key of times that is dropped shows that the history holds scored rows.
    """
    wanted = _to_names(by)
    if not progress.states:
        return progress, match_history(query, history, progress.naming)
    state, naming = merge(progress.states), progress.naming
    names = state.index.names if state.index else ()
    # A lone array is the key "group", but it may have had a name of its own.
    positions = {name: k for k, name in enumerate(names)}
    positions |= {naming.key: 0} if naming.key and len(names) == 1 else {}
    for name in wanted:
        if name not in positions:
            known = f"Its keys are {', '.join(map(repr, names))}." if names else "It has no keys."
            raise ValueError(
                f"This Accumulator has no key {name!r}.{suggestion(name, names)} {known} A key "
                "must be given in `by` as the rows are added."
            )
    keys = [positions[name] for name in wanted]
    if len(set(keys)) < len(keys):
        raise ValueError(f"A key is named twice in by: {wanted}.")
    if not state.index or keys == list(range(len(names))):
        return progress._replace(states=(state,)), match_history(query, history, naming)

    scales = match_history(query, history, naming)
    if scales and (added := _history_keys(scales, state.index, keys)):
        titles = [naming.key or names[key] for key in added]
        scales = scales.with_keys_added(len(keys), titles, bool(query.window))
        keys += added
    index, ids = state.index.select(keys) if keys else (None, np.zeros(len(state.index), np.int64))
    if scales:
        with guard.importing():
            from fastmetrics._history.leaks import refuse_in_groups
        refuse_in_groups(scales, state, scales.series_of(index)[ids])
    return progress._replace(states=(state.regroup(ids, index),)), scales


def _history_keys(scales: "Scales", index: "GroupIndex", kept: list[int]) -> list[int]:
    """Return the positions of the history's keys in an index, but for those that are kept."""
    with guard.importing():
        from fastmetrics._io.columns import Columns
    if len(index.names) == 1:  # which may stand in for a key of another name
        return [0] if scales.index else []
    lacking = scales.keys_to_add({index.names[k]: index.types[k].is_binned for k in kept})
    return [k for name in lacking for k in Columns(index.names).matching(name) if k not in kept]


def _to_names(by: object) -> list[str]:
    """Validate an argument that names keys, and return them as a list."""
    names = list(by) if isinstance(by, Sequence) and not isinstance(by, str) else [by]
    if not all(isinstance(name, str) for name in names):
        raise invalid_parameter("by", "result", "the name of a key, or a list of names", by)
    return list(map(str, names))
