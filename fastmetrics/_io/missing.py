"""The values that a caller says mean missing, such as -999."""

import numbers
from collections.abc import Iterable
from typing import NamedTuple

from fastmetrics._errors import invalid_parameter


class Markers(NamedTuple):
    """The further values that mean missing in scored columns."""

    numbers: tuple[float, ...] = ()
    words: tuple[str, ...] = ()


def to_markers(function: str, missing: object) -> Markers | None:
    """Validate the argument `missing`. Text that spells a number stands for that number."""
    if missing is None:
        return None
    is_list = isinstance(missing, Iterable) and not isinstance(missing, str | bytes | dict)
    values, words = [], []
    for item in missing if is_list else [missing]:  # type: ignore[attr-defined]
        if isinstance(item, bool) or not isinstance(item, numbers.Real | str):
            expected = "a number or a word that means missing, or a list of them, such as [-999]"
            raise invalid_parameter("missing", function, expected, missing)
        try:
            values.append(float(item))
        except ValueError:
            words.append(str(item).strip())
    return Markers(tuple(values), tuple(words)) if values or words else None
