"""The columns that a caller names, and a batch of their rows."""

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastmetrics._errors import suggestion

Name = str | int

BATCH_VALUES = 2**22  # about so many are read at a time
_MOST_LISTED = 60


class AbsentColumnError(ValueError):
    name: Name


class Foreign(str):
    """The name of a column that a join brings in. It says where from, so is like no other."""

    own: Name

    @classmethod
    def of(cls, name: Name, title: str) -> "Foreign":
        foreign = cls(f"{name!r} of {title}")
        foreign.own = name
        return foreign

    def __repr__(self) -> str:
        return str(self)


class IfPresent(str):
    """The name of a column of labels that a source need not have."""


class Positions(dict[Name, int]):
    """The place of each named column among those that a source has."""

    def __init__(self, places: Mapping[Name, int] = {}, available: Sequence[Any] = ()) -> None:
        super().__init__(places)
        self.available = available

    @property
    def chosen(self) -> list[int]:
        return sorted(set(self.values()))

    def among_chosen(self) -> "Positions":
        """Return the places that the columns have once only those `chosen` are read."""
        places = {position: place for place, position in enumerate(self.chosen)}
        return Positions({name: places[each] for name, each in self.items()}, self.available)


class Wanted(NamedTuple):
    """Names as the caller spelled them. One column may serve as both."""

    numbers: tuple[Name, ...]
    labels: tuple[Name, ...]
    pairs: tuple[tuple[Name, Name], ...] = ()  # of a truth and its prediction

    @property
    def roles(self) -> tuple[tuple[Name, ...], tuple[Name, ...]]:
        return self.numbers, self.labels

    @property
    def names(self) -> list[Name]:
        return list(dict.fromkeys((*self.numbers, *self.labels)))


class TableBatch(NamedTuple):
    numbers: dict[Name, Any]
    labels: dict[Name, Any]
    positions: Positions  # equal for two names of one column
    rows: int
    where: Callable[[int], str]  # a row's place in its source, for messages
    done: float | None = None  # the share of the source that has been read, if known
    written: Collection[Name] = ()  # the labels that come from a text file or a folder's name


def cell_place(where: str, name: Name) -> str:
    return f"{where}, column {name!r}"


def _folded(name: Any) -> str:
    return " ".join(str(name).split()).casefold()


class Columns:
    """The names that a source has, to look up."""

    def __init__(self, available: Iterable[Any]) -> None:
        self._available = list(available)
        self._exact = self._places(self._available)
        self._folded: dict[Any, list[int]] = {}

    @staticmethod
    def _places(names: Iterable[Any]) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(name, []).append(place)
        return places

    def matching(self, name: Name) -> list[int]:
        """The columns of exactly this name; or else, ignoring letter case and stray spaces."""
        if name in self._exact:
            return self._exact[name]
        self._folded = self._folded or self._places(map(_folded, self._available))
        return self._folded.get(_folded(name), [])


def locate(
    names: Sequence[Name], available: Sequence[Any], source: str, elsewhere: Collection[str] = ()
) -> Positions:
    """Find each name. Those that are found `elsewhere`, or are `IfPresent`, may be left out."""
    positions = Positions({}, [*available, *elsewhere])
    own, others = Columns(available), Columns(elsewhere)
    for name in names:
        found = own.matching(name)
        if len(found) > 1:
            twins = " and ".join(repr(available[i]) for i in found[:2])
            raise ValueError(f"{source} has several columns for {name!r}: {twins}. Rename one.")
        if found:
            positions[name] = found[0]
        elif not (isinstance(name, IfPresent) or others.matching(name)):
            error = AbsentColumnError(unknown_column(name, positions.available, source))
            error.name = name
            raise error
    return positions


def check_pairs(wanted: Wanted, positions: Positions, files: int = 1) -> None:
    """Refuse a column that is scored against itself."""
    for truth, prediction in wanted.pairs:
        if truth in positions and positions[truth] == positions.get(prediction):
            stacked = f"The {files} files are stacked into one table, and" if files > 1 else "Here"
            raise ValueError(
                f"{stacked} the truth and the prediction are the same column, {truth!r}. Name "
                "the column of predictions; or if they are in another table, give it as "
                "predictions (--predictions), with on (--on)."
            )


def unknown_column(name: Name, available: Sequence[Any], source: str) -> str:
    hint = suggestion(str(name), [str(each)[:200] for each in available])
    listed = ", ".join(map(quoted, available[:_MOST_LISTED]))
    if len(available) > _MOST_LISTED:
        listed += f" and {len(available) - _MOST_LISTED:,} more"
    return f"{source} has no column {name!r}.{hint} Its columns are: {listed or 'none'}."


def quoted(value: Any) -> str:
    """A value for a message, cut short if it is long."""
    short = reprlib.Repr()
    short.maxstring = 80
    return short.repr(value)


def setting(name: str, value: object) -> str:
    """An option for a message, as Python and the command line spell it."""
    return f"{name}={value!r} (--{name} {value!r})"
