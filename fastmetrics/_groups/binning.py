"""The rules of `bins`: parsing one, and applying it to a column as `Keys` needs."""

import numbers
from typing import NamedTuple, Protocol, TypeAlias

from fastmetrics._cpu.codes import Codes
from fastmetrics._errors import InputError, InvalidParameterError, Option, invalid_parameter
from fastmetrics._groups.edges import Edges, NumberBins, to_edges
from fastmetrics._groups.factorising import Column
from fastmetrics._groups.labels import LabelType
from fastmetrics._groups.levels import Level
from fastmetrics._groups.periods import EXAMPLES, parse_period
from fastmetrics._groups.time_bins import Periods, TimeBins
from fastmetrics._recognition import is_array_like

MOST_COUNT = 1000  # each edge is a search of its own

_SPEC = Option("The 'spec' parameter of bins", "--bins")


class Count(NamedTuple):
    """Asks for so many bins with equal numbers of rows. It must become `Edges` before use."""

    bins: int

    def __str__(self) -> str:
        return str(self.bins)


Rule: TypeAlias = Count | Edges | Periods


class BinnedColumn(Protocol):
    """A column of values together with the rule that bins them."""

    def encode(self, span: range) -> tuple[Codes, Level, LabelType]:
        """Return the code of each row in a span, the label of each code, and the labels' type."""


def to_rule(spec: object) -> Rule:
    """Validate the second argument of `bins`."""

    def refusal(expected: str) -> InvalidParameterError:
        error = invalid_parameter("spec", "bins", expected, spec)
        return InvalidParameterError(_SPEC, *error.parts[1:], argument="spec")

    if isinstance(spec, str):
        if not (period := parse_period(spec)) or period.unit == "ns":
            raise refusal(f"a count, a list of edges, or a period such as {EXAMPLES}")
        return Periods(period)
    if isinstance(spec, numbers.Integral) and not isinstance(spec, bool):
        if (
            getattr(getattr(spec, "dtype", None), "kind", "") == "m"
        ):  # NumPy's timedelta is Integral
            raise refusal(f"a period written as text, such as {EXAMPLES}")
        if not 1 <= int(spec) <= MOST_COUNT:
            raise refusal(f"a count from 1 to {MOST_COUNT:,}, or a list of edges")
        return Count(int(spec))
    if not is_array_like(spec) or isinstance(spec, dict | set | frozenset):
        raise refusal('a whole count such as 10, a list of edges, or a period such as "1d"')
    return to_edges(spec, refusal)


def binned_column(function: str, name: str, column: Column, rule: Rule) -> BinnedColumn:
    """Pair a key's column with its rule. Raise ValueError for a count, which has no edges yet."""
    if isinstance(rule, Count):
        raise count_refusal(f"{function} does not have them all at once", name, rule)
    return (
        NumberBins(name, column, rule) if isinstance(rule, Edges) else TimeBins(name, column, rule)
    )


def count_refusal(reason: str, name: str, count: Count) -> InputError:
    """Return the error for a count of bins where the values cannot all be seen beforehand."""
    example = Option("bins(values, [0, 10, 100])", f"--bins {name}=0,10,100")
    return InputError(
        f"To cut {name!r} into {count} bins of equal counts, all its values are needed first, and "
        f"{reason}. Give the edges instead, as in ",
        example,
        ".",
    )
