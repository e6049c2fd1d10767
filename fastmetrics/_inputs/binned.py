"""`Bins`, which stands where a key does, and the helpers that look inside it."""

from collections.abc import Mapping
from typing import Any

from fastmetrics._recognition import AnyArray


class Bins:
    """A key whose labels are the bins that a rule puts its values in."""

    def __init__(self, values: AnyArray, rule: Any) -> None:
        self.values = values  # or for a table, the name of a column
        self.rule = rule  # a `Rule` of `_groups/binning.py`, which this layer only passes on

    @property
    def names_column(self) -> bool:
        """Whether `values` is the name of a table's column."""
        return isinstance(self.values, str | int)

    def __repr__(self) -> str:
        values = repr(self.values) if self.names_column else f"<{type(self.values).__name__}>"
        return f"bins({values}, {self.rule})"


def values_of(key: AnyArray) -> AnyArray:
    """Return the values of a key that is binned, and any other argument as it is."""
    return key.values if isinstance(key, Bins) else key


def keys_in(by: Any) -> list[Any]:
    """List the keys in an argument such as `by`, which is None, one key, or a dict of them."""
    return [] if by is None else list(by.values()) if isinstance(by, Mapping) else [by]
