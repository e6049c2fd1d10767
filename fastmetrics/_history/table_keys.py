"""Reading a history's keys from a scored table, so that the call may be grouped in any way."""

from fastmetrics._history.scales import Scales
from fastmetrics._sources.roles import KeyColumn, Roles, key_column


class _HistoryKey(str):
    """The name of a column that the caller did not ask for, so messages say why it is read."""

    def __repr__(self) -> str:
        return f"{str(self)!r} (a key of the history)"


def with_history_keys(roles: Roles, scales: Scales, has_window: bool) -> tuple[Roles, Scales]:
    """Add the history's keys that `by` lacks after it. Also return scales that know of them."""
    own = {key.name: key.rule is not None for key in map(key_column, roles.by)}
    if not (names := scales.keys_to_add(own)):
        return roles, scales
    scales = scales.with_keys_added(len(own), names, has_window)
    # The bins of a column may have taken its name. Stray spaces make no difference to a match.
    added = [KeyColumn(f"{k} ", _HistoryKey(k)) if k in own else _HistoryKey(k) for k in names]
    return roles._replace(by=(*roles.by, *added)), scales
