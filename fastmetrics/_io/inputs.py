"""`Inputs`: the tables of a call. One has the truth, and any others have predictions to join."""

from typing import NamedTuple

from fastmetrics._io.columns import Foreign, Name, Wanted
from fastmetrics._io.mismatches import Side
from fastmetrics._io.opening import Reading


class Inputs(NamedTuple):
    """The tables of a call, the columns wanted from them, and the keys that join them."""

    reading: Reading
    source: object  # the table of the truth, as the caller gave it
    wanted: Wanted  # from all the tables together
    sides: tuple[Side, ...] = ()  # the tables of predictions
    on: tuple[Name, ...] = ()
    omit: bool = False  # whether the truth may lack a prediction

    @property
    def of_truth(self) -> Wanted:
        """The columns to read from the table of the truth."""
        numbers = tuple(name for name in self.wanted.numbers if not isinstance(name, Foreign))
        labels = tuple(dict.fromkeys(self.on + self.wanted.labels))
        return Wanted(numbers, labels, self.wanted.pairs)

    def of_side(self, side: Side) -> Wanted:
        """Return the columns to read from a table of predictions."""
        return Wanted(tuple(name.own for name in side.names), self.on)
