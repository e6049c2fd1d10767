"""Columns: the numbers that metrics take from the several values of an uncertain prediction.

A row of quantiles, or of an ensemble's members, is turned into one number for each column. From
there a column is a plain prediction, so sums, groups and streams have no second form.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import floats_at, stack_array
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import BLOCK, CELL, INDEX, RowFunction
from fastmetrics._statistics.sums import Sum

SAME_LEVEL = 1e-9
MOST_ROWS = 96  # in a block of members: so few that a prefetch reaches the next block
TOO_FEW = -1.0  # in a column that is otherwise never negative, for a row with one member

# derive(y, members, counts, settings, out) fills `out` for a block. `members` has the address of
# each one's rows: quantiles by ascending level, and an ensemble's with infinity for those that are
# missing. `counts` has how many are present in each row.
DERIVE = types.void(BLOCK, INDEX, BLOCK, BLOCK, CELL)
_derive_kernel = kernel(DERIVE, internal=True, prefetch=True)

# A row's contribution, from y_true, two of its quantiles and the metric's parameter.
PairTerm: TypeAlias = Callable[[float, float, float, float], float]


class Form(NamedTuple):
    """What the several values of a prediction are. A plain prediction has None for its form."""

    levels: tuple[float, ...] | None  # of quantiles, ascending; None for an ensemble
    scored_by_point: bool = False  # of a migrated state: see docs/saved-state.md

    def place_of(self, level: float) -> int | None:
        near = (k for k, own in enumerate(self.levels or ()) if abs(own - level) <= SAME_LEVEL)
        return next(near, None)

    @property
    def point(self) -> "Column":
        """What a metric of plain predictions scores: the mean, or the level nearest 0.5."""
        return at_level(min(self.levels, key=lambda k: abs(k - 0.5))) if self.levels else Mean()


def described(form: Form | None) -> str:
    if form and form.levels:
        return f"Quantiles at the levels {', '.join(f'{level:.10g}' for level in form.levels)}"
    return "an Ensemble" if form else "a plain prediction"


def are_alike(first: Form | None, second: Form | None) -> bool:
    if first and second and first.levels and second.levels:
        return list(map(first.place_of, second.levels)) == list(range(len(first.levels)))
    return (first and first[:1]) == (second and second[:1])


class Column(ABC):
    of_quantiles: ClassVar[bool]  # or else of an ensemble
    sorts: ClassVar[bool] = False  # whether each row's members must ascend

    @property
    def levels(self) -> tuple[float, ...]:
        """Those that it cannot do without."""
        return ()

    def suits(self, form: Form | None) -> bool:
        return form is not None and self.of_quantiles == bool(form.levels)

    def settings(self, form: Form) -> tuple[float | None, ...]:
        return ()

    @abstractmethod
    def derive(self) -> Kernel: ...


@dataclass(frozen=True)
class SumOf(Sum):
    """A sum whose prediction is a column. Every other statistic takes the form's `point`."""

    column: Column | None = None


@dataclass(frozen=True)
class Between(Column):
    """A term of the quantiles at two levels."""

    row_function: PairTerm
    low: float
    high: float
    parameter: float = 0.0

    of_quantiles = True

    @property
    def levels(self) -> tuple[float, ...]:
        return self.low, self.high

    def settings(self, form: Form) -> tuple[float | None, ...]:
        return *map(form.place_of, self.levels), self.parameter

    def derive(self) -> Kernel:
        return _between(self.row_function)


@cache
def _between(row_function: PairTerm) -> Kernel:
    @_derive_kernel
    def derive(y: Floats, members: Integers, _: Floats, settings: Floats, out: Floats) -> None:
        low = floats_at(members[int(settings[0])], len(y))
        high, parameter = floats_at(members[int(settings[1])], len(y)), settings[2]
        for i in range(len(y)):
            out[i] = row_function(y[i], low[i], high[i], parameter)

    return derive


@jitable
def _lower(y: float, low: float, high: float, _: float) -> float:
    return low


def at_level(level: float) -> Column:
    return Between(_lower, level, level)


@dataclass(frozen=True)
class OverLevels(Column):
    """The mean of a term over the quantiles, each with its level as the parameter."""

    row_function: RowFunction

    of_quantiles = True

    def settings(self, form: Form) -> tuple[float, ...]:
        return form.levels or ()

    def derive(self) -> Kernel:
        return _over_levels(self.row_function)


@cache
def _over_levels(row_function: RowFunction) -> Kernel:
    @_derive_kernel
    def derive(y: Floats, members: Integers, counts: Floats, levels: Floats, out: Floats) -> None:
        totals = stack_array(MOST_ROWS, np.float64)  # which the compiler knows to overlap nothing
        totals[:] = 0.0
        for k in range(len(members)):
            quantile, level = floats_at(members[k], len(y)), levels[k]
            for i in range(len(y)):
                totals[i] += row_function(y[i], quantile[i], level)
        for i in range(len(y)):
            out[i] = totals[i] / counts[i]

    return derive


@dataclass(frozen=True)
class OverRanks(Column):
    """The mean of a term over M members, of which the kth least, from 0, has as its parameter the
    level (k + offset) / (M - 1 + 2 offset)."""

    row_function: RowFunction
    offset: float

    of_quantiles, sorts = False, True

    def settings(self, form: Form) -> tuple[float, ...]:
        return (self.offset,)

    def derive(self) -> Kernel:
        return _over_ranks(self.row_function)


@cache
def _over_ranks(row_function: RowFunction) -> Kernel:
    @_derive_kernel
    def derive(y: Floats, members: Integers, counts: Floats, settings: Floats, out: Floats) -> None:
        steps, offset = stack_array(MOST_ROWS, np.float64), settings[0]
        for i in range(len(y)):
            out[i], steps[i] = 0.0, 1 / (counts[i] - 1 + 2 * offset)
        for k in range(len(members)):
            member = floats_at(members[k], len(y))
            for i in range(len(y)):
                value = row_function(y[i], member[i], (k + offset) * steps[i])
                out[i] += value if member[i] < np.inf else 0.0
        for i in range(len(y)):
            out[i] = out[i] / counts[i] if steps[i] < np.inf else TOO_FEW

    return derive


@dataclass(frozen=True)
class Mean(Column):
    """That of the members."""

    of_quantiles = False

    def derive(self) -> Kernel:
        return _mean


@dataclass(frozen=True)
class Variance(Column):
    """That of M members, with M - 1."""

    of_quantiles = False

    def derive(self) -> Kernel:
        return _variance


@jitable
def _mean_in_two(members: Integers, counts: Floats, least: Floats, rest: Floats) -> None:
    """As the least member and the rest, so that an offset that all share costs no digits."""
    least[:] = np.inf
    rest[:] = 0.0
    for k in range(len(members)):
        member = floats_at(members[k], len(least))
        for i in range(len(least)):
            least[i] = member[i] if member[i] < least[i] else least[i]
    for k in range(len(members)):
        member = floats_at(members[k], len(least))
        for i in range(len(least)):
            rest[i] += member[i] - least[i] if member[i] < np.inf else 0.0
    for i in range(len(least)):
        rest[i] /= counts[i]


@_derive_kernel
def _mean(y: Floats, members: Integers, counts: Floats, _: Floats, out: Floats) -> None:
    rest = stack_array(MOST_ROWS, np.float64)[: len(y)]
    _mean_in_two(members, counts, out, rest)
    for i in range(len(y)):
        out[i] += rest[i]


@_derive_kernel
def _variance(y: Floats, members: Integers, counts: Floats, _: Floats, out: Floats) -> None:
    least = stack_array(MOST_ROWS, np.float64)[: len(y)]
    rest = stack_array(MOST_ROWS, np.float64)[: len(y)]
    _mean_in_two(members, counts, least, rest)
    out[:] = 0.0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        for i in range(len(y)):
            deviation = member[i] - least[i] - rest[i]
            out[i] += deviation * deviation if member[i] < np.inf else 0.0
    for i in range(len(y)):
        out[i] = out[i] / (counts[i] - 1) if counts[i] > 1 else TOO_FEW
