"""`Accumulator.result(by=...)`: pooling an accumulator's groups to some of its keys."""

from collections.abc import Sequence

import numpy as np

from fastmetrics._api.scoring import match_history
from fastmetrics._engine.query import Query
from fastmetrics._engine.state import merge
from fastmetrics._errors import invalid_parameter, suggestion
from fastmetrics._jit import guard
from fastmetrics._sources.chunks import Progress


def keep_keys(query: Query, progress: Progress, by: object, history: object) -> Progress:
    """Return the same rows, grouped by only the keys that `by` names.

    Raises ValueError if a key of times that is dropped shows that the history holds scored rows.
    """
    wanted = _to_names(by)
    if not progress.states:
        return progress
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
        return progress._replace(states=(state,))

    index, ids = state.index.select(keys) if keys else (None, np.zeros(len(state.index), np.int64))
    naming = naming._replace(key=None)
    if scales := match_history(query, history, naming):
        with guard.importing():
            from fastmetrics._history.leaks import refuse_in_groups
        refuse_in_groups(scales, state, scales.series_of(index)[ids])
    return progress._replace(states=(state.regroup(ids, index),), naming=naming)


def _to_names(by: object) -> list[str]:
    """Validate an argument that names keys, and return them as a list."""
    names = list(by) if isinstance(by, Sequence) and not isinstance(by, str) else [by]
    if not all(isinstance(name, str) for name in names):
        raise invalid_parameter("by", "result", "the name of a key, or a list of names", by)
    return list(map(str, names))
