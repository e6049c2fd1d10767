"""The values that a caller says mean missing, such as -999. `masking.py` applies them."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from fastmetrics._errors import invalid_parameter

# A number that has a decimal comma. With three digits after it, the comma may set off thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(?!\d{3}$)\d+")
# The counts of decimals after which a point cannot be a separator of thousands.
_PLAIN_DECIMALS = (0, 1, 2, 4, 5, 6)


class Markers(NamedTuple):
    """The further values that mean missing in scored columns."""

    numbers: tuple[int | float, ...] = ()
    # The cells of text that are missing. They include the usual spellings of the numbers, so that
    # -999.0 says nothing of a file's decimal mark.
    words: tuple[str, ...] = ()

    def has_word(self, value: object) -> bool:
        """Return whether a value is text that means missing, in any letter case."""
        return isinstance(value, str) and value.strip().lower() in map(str.lower, self.words)


def to_markers(function: str, missing: object) -> Markers:
    """Validate the argument `missing`. Text that spells a number stands for that number."""
    if missing is None:
        return Markers()
    items: Iterable[object] = [missing]
    if isinstance(missing, Iterable) and not isinstance(missing, str | bytes | Mapping):
        items = np.ravel(missing) if isinstance(missing, np.ndarray) else missing
    values, words = [], []
    for item in items:
        if isinstance(item, bool) or not isinstance(item, numbers.Real | str):
            expected = "a number or a word that means missing, or a list of them, such as [-999]"
            raise invalid_parameter("missing", function, expected, missing)
        # By way of text, a float32 becomes the number that it prints as.
        text = str(item).strip()
        if (value := _to_number(text)) is None:
            words.append(text)
        elif not math.isnan(value):
            values.append(value)
            spellings = (f"{value:.{decimals}f}" for decimals in _PLAIN_DECIMALS)
            words += [spelling for spelling in spellings if _to_number(spelling) == value]
    return Markers(tuple(values), tuple(dict.fromkeys(words)))


def _to_number(text: str) -> int | float | None:
    """Return the number that a text spells, or None. An integer of 64 bits stays exact."""
    if re.fullmatch(r"[-+]?\d{1,20}", text):
        return int(text)
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return None
