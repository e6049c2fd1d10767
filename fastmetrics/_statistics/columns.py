"""Derived columns: the numbers that metrics take from an uncertain prediction.

An uncertain prediction has several *members* for each row: its quantiles, or the values of an
ensemble. A derived column turns those into one number, such as their mean. From there the column is
a plain prediction, so sums, groups and streams need no second implementation.
"""

import bisect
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

SAME_LEVEL = 1e-9  # quantile levels that are this close count as equal
MOST_ROWS = 96  # in a block of members: so few that a prefetch reaches the next block
TOO_FEW = -1.0  # in a column that is otherwise never negative, for a row with one member

# derive(y, members, counts, settings, out) fills `out` with a column's values for a block of rows.
# `members` has the address of each member's rows. Quantiles are in order of level, and an ensemble
# has infinity for a missing value. `counts` has the number of members that each row has.
DERIVE = types.void(BLOCK, INDEX, BLOCK, BLOCK, CELL)
_derive_kernel = kernel(DERIVE, internal=True, prefetch=True)

# Computes a row's contribution from y_true, two of its quantiles and the metric's parameter.
PairFunction: TypeAlias = Callable[[float, float, float, float], float]


class Form(NamedTuple):
    """The kind of an uncertain prediction: quantiles at certain levels, or an ensemble.

    A plain prediction has None for its form.
    """

    levels: tuple[float, ...] | None  # of quantiles, ascending; None for an ensemble
    scored_by_point: bool = False  # set in a migrated state: see docs/saved-state.md

    def index_of(self, level: float) -> int | None:
        """Return the index of a quantile level among the form's levels, or None if it is absent."""
        levels = self.levels or ()
        index = bisect.bisect_left(levels, level - SAME_LEVEL)
        return index if index < len(levels) and levels[index] <= level + SAME_LEVEL else None

    @property
    def point(self) -> "Column":
        """The column that point metrics score: an ensemble's mean, or the quantile nearest 0.5."""
        return at_level(min(self.levels, key=lambda q: abs(q - 0.5))) if self.levels else Mean()


def describe_form(form: Form | None) -> str:
    """Return a phrase that names the kind of a prediction in messages, such as "an Ensemble"."""
    if form and form.levels:
        return f"Quantiles at the levels {', '.join(f'{level:.10g}' for level in form.levels)}"
    return "an Ensemble" if form else "a plain prediction"


def are_alike(first: Form | None, second: Form | None) -> bool:
    """Return whether two predictions are of the same kind, with the same levels if any."""
    if first and second and first.levels and second.levels:
        return list(map(first.index_of, second.levels)) == list(range(len(first.levels)))
    return (first and first[:1]) == (second and second[:1])


class Column(ABC):
    """A rule that derives one number for each row from the members of an uncertain prediction."""

    of_quantiles: ClassVar[bool]  # whether it is derived from quantiles, or else from an ensemble
    sorts: ClassVar[bool] = False  # whether each row's members must be sorted first

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantile levels that a prediction must have for this column to be computed."""
        return ()

    def suits(self, form: Form | None) -> bool:
        """Return whether a prediction is of the kind, quantiles or ensemble, that this needs."""
        return form is not None and self.of_quantiles == bool(form.levels)

    def settings(self, form: Form) -> tuple[float | None, ...]:
        """Return the numbers that the column's kernel is given for a prediction of this form."""
        return ()

    @abstractmethod
    def derive(self) -> Kernel:
        """Return the kernel that computes the column for a block of rows."""


@dataclass(frozen=True)
class SumOf(Sum):
    """A `Sum` that takes a given derived column as its prediction.

    Every other statistic scores an uncertain prediction by its mean or its middle quantile.
    """

    column: Column | None = None


@dataclass(frozen=True)
class Between(Column):
    """A column derived from y_true and the quantiles at two levels, such as an interval's width."""

    row_function: PairFunction
    low: float
    high: float
    parameter: float = 0.0

    of_quantiles = True

    @property
    def levels(self) -> tuple[float, ...]:
        return self.low, self.high

    def settings(self, form: Form) -> tuple[float | None, ...]:
        return *map(form.index_of, self.levels), self.parameter

    def derive(self) -> Kernel:
        return _make_between(self.row_function)


@cache
def _make_between(row_function: PairFunction) -> Kernel:
    """Make the kernel that applies a function to each row's truth and two of its quantiles."""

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
    """Return the column that holds each row's quantile at one level."""
    return Between(_lower, level, level)


@dataclass(frozen=True)
class OverLevels(Column):
    """A column that averages a row function over the quantiles, with the level as its parameter."""

    row_function: RowFunction

    of_quantiles = True

    def settings(self, form: Form) -> tuple[float, ...]:
        return form.levels or ()

    def derive(self) -> Kernel:
        return _make_over_levels(self.row_function)


@cache
def _make_over_levels(row_function: RowFunction) -> Kernel:
    """Make the kernel that averages a row function over each row's quantiles."""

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
    """A column of the mean of a row function over an ensemble's members, taken as quantiles.

    Of M members, the kth smallest, counting from 0, has as its parameter the level (k + offset) /
    (M - 1 + 2 offset).
    """

    row_function: RowFunction
    offset: float

    of_quantiles, sorts = False, True

    def settings(self, form: Form) -> tuple[float, ...]:
        return (self.offset,)

    def derive(self) -> Kernel:
        return _make_over_ranks(self.row_function)


@cache
def _make_over_ranks(row_function: RowFunction) -> Kernel:
    """Make the kernel that averages a row function over each row's sorted ensemble members."""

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
    """A column of the mean of each row's ensemble members."""

    of_quantiles = False

    def derive(self) -> Kernel:
        return _mean


@dataclass(frozen=True)
class Variance(Column):
    """A column of the sample variance of each row's M ensemble members, with the divisor M - 1."""

    of_quantiles = False

    def derive(self) -> Kernel:
        return _variance


@jitable
def _split_mean(members: Integers, counts: Floats, least: Floats, excess: Floats) -> None:
    """Write each row's smallest member to `least`, and the mean excess over that to `excess`.

    Their sum is the mean. Kept apart, they lose no digits to an offset that all members share.
    """
    least[:] = np.inf
    excess[:] = 0.0
    for k in range(len(members)):
        member = floats_at(members[k], len(least))
        for i in range(len(least)):
            least[i] = member[i] if member[i] < least[i] else least[i]
    for k in range(len(members)):
        member = floats_at(members[k], len(least))
        for i in range(len(least)):
            excess[i] += member[i] - least[i] if member[i] < np.inf else 0.0
    for i in range(len(least)):
        excess[i] /= counts[i]


@_derive_kernel
def _mean(y: Floats, members: Integers, counts: Floats, _: Floats, out: Floats) -> None:
    """Write the mean of each row's ensemble members to `out`, skipping those that are missing."""
    excess = stack_array(MOST_ROWS, np.float64)[: len(y)]
    _split_mean(members, counts, out, excess)
    for i in range(len(y)):
        out[i] += excess[i]


@_derive_kernel
def _variance(y: Floats, members: Integers, counts: Floats, _: Floats, out: Floats) -> None:
    """Write the sample variance of each row's ensemble members to `out`; TOO_FEW if it has one."""
    least = stack_array(MOST_ROWS, np.float64)[: len(y)]
    excess = stack_array(MOST_ROWS, np.float64)[: len(y)]
    _split_mean(members, counts, least, excess)
    out[:] = 0.0
    for k in range(len(members)):
        member = floats_at(members[k], len(y))
        for i in range(len(y)):
            deviation = member[i] - least[i] - excess[i]
            out[i] += deviation * deviation if member[i] < np.inf else 0.0
    for i in range(len(y)):
        out[i] = out[i] / (counts[i] - 1) if counts[i] > 1 else TOO_FEW
