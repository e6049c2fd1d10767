"""Counts, sums and maxima. Blocks are summed plainly, then added with compensation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._jit.intrinsics import (
    Intrinsic,
    accumulate,
    accumulate_product,
    bits_of,
    from_bits,
)
from fastmetrics._jit.kernel import Kernel, jitable
from fastmetrics._statistics.arithmetic import Floats, add, add_sum
from fastmetrics._statistics.statistic import (
    RowFunction,
    RowMajorBlock,
    Statistic,
    Storage,
    Summary,
    across_kernel,
    long_update_kernel,
    merge_kernel,
    update_kernel,
    watch,
)

# Whether a value is allowed. It serves floats in kernels, and arrays in NumPy.
Rule: TypeAlias = Callable[[Any], Any]

WEIGHT, _, ROWS, NEGATIVE_WEIGHTS = range(4)  # Count
TOTAL, _, PARAMETER, BASELINE = range(4)  # Sum
LARGEST = 0  # Maximum


@jitable
def anything(value: Any) -> Any:
    return True


class Domain(NamedTuple):
    """The values that a metric takes. Its first need must be a `Sum` that has these rules."""

    rules: tuple[Rule, Rule]  # for y_true, and for y_pred
    complaint: str
    of_pairs: "Sum | None" = None  # that sum, if it is its term and no rule that makes it NaN


@dataclass(frozen=True)
class Count(Statistic):
    """The rows that were scored, and their weight."""

    width = NEGATIVE_WEIGHTS + 1
    cost = 0

    def update(self, weighted: bool) -> Kernel:
        return _update_count(weighted)

    def update_directly(self, weighted: bool, storage: Storage) -> Kernel:
        return self.update(weighted)

    def update_across(self, weighted: bool, word: type) -> Kernel:
        return _count_across(weighted)

    def merge(self) -> Kernel:
        return _merge_count


total_weight = Summary(Count(), itemgetter(WEIGHT))
row_count = Summary(Count(), itemgetter(ROWS))
negative_weights = Summary(Count(), itemgetter(NEGATIVE_WEIGHTS))


@jitable
def weighed(w: Floats, weighted: bool) -> tuple[float, int]:
    """The sum of a block's weights, and how many are negative."""
    weight, negative = 0.0 if weighted else float(len(w)), 0
    if weighted:
        for i in range(len(w)):
            weight = accumulate(weight, w[i])
            negative += w[i] < 0
    return weight, negative


@jitable
def _count(cell: Floats, rows: int, weight: float, negative: int) -> None:
    add(cell, WEIGHT, weight)
    cell[ROWS] += rows
    cell[NEGATIVE_WEIGHTS] += negative


@cache
def _update_count(weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        if finite:
            weight, negative = weighed(w if weighted else y, weighted)
            _count(cell, len(y), weight, negative)
        return finite

    return update


@cache
def _count_across(weighted: bool) -> Kernel:
    @across_kernel
    def update(_: RowMajorBlock, w: Floats, cells: Floats, field: int, left: Any) -> None:
        weight, negative = weighed(w, weighted)
        for k in range(len(cells)):
            if not left[k]:
                _count(cells[k][field:], len(w), weight, negative)

    return update


@merge_kernel
def _merge_count(cell: Floats, other: Floats) -> None:
    add_sum(cell, other, WEIGHT)
    cell[ROWS] += other[ROWS]
    cell[NEGATIVE_WEIGHTS] += other[NEGATIVE_WEIGHTS]


@dataclass(frozen=True)
class Sum(Statistic):
    """The weighted sum of a term; NaN if any y_true or y_pred breaks its rule.

    With `baselines`, each cell's predictions are replaced by its own constant.
    """

    row_function: RowFunction
    parameter: float = 0.0
    rules: tuple[Rule, Rule] = (anything, anything)
    baselines: bytes | None = None  # of float64, so that they can be compared
    spares_weightless: bool = False  # whether a term that is NaN counts as 0 at a weight of 0

    width = BASELINE + 1
    cost = 3

    @property
    def starts_alike(self) -> bool:
        return self.baselines is None

    def start(self, cells: Floats) -> None:
        cells[:, PARAMETER] = self.parameter
        if self.baselines is not None:
            cells[:, BASELINE] = np.frombuffer(self.baselines)

    def update(self, weighted: bool) -> Kernel:
        about_baseline, spares = self.baselines is not None, self.spares_weightless and weighted
        return _update_sum(self.row_function, *self.rules, about_baseline, spares, weighted)

    def merge(self) -> Kernel:
        return _merge_sum

    @property
    def total(self) -> Summary:
        return Summary(self, itemgetter(TOTAL))


@cache
def _update_sum(
    row_function: RowFunction,
    allows_y: Rule,
    allows_p: Rule,
    about_baseline: bool,
    spares: bool,
    weighted: bool,
) -> Kernel:
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        parameter, baseline = cell[PARAMETER], cell[BASELINE]
        total = alarm = 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
            value = row_function(y[i], baseline if about_baseline else p[i], parameter)
            value = 0.0 if spares and w[i] == 0 else value
            value = value if allows_y(y[i]) & allows_p(p[i]) else np.nan
            total = accumulate_product(total, w[i] if weighted else 1.0, value)
        if alarm != 0 and not finite:
            return False
        add(cell, TOTAL, total)
        return True

    return long_update_kernel(
        update, loss=row_function if isinstance(row_function, Intrinsic) else None
    )


@merge_kernel
def _merge_sum(cell: Floats, other: Floats) -> None:
    add_sum(cell, other, TOTAL)


@dataclass(frozen=True)
class Maximum(Statistic):
    """The largest value of a term that is never negative, over rows with weight."""

    row_function: RowFunction

    width = LARGEST + 1

    def update(self, weighted: bool) -> Kernel:
        return _update_maximum(self.row_function, weighted)

    def merge(self) -> Kernel:
        return _merge_maximum

    @property
    def largest(self) -> Summary:
        return Summary(self, itemgetter(LARGEST))


@cache
def _update_maximum(row_function: RowFunction, weighted: bool) -> Kernel:
    @update_kernel
    def update(y: Floats, p: Floats, w: Floats, cell: Floats, _: Floats, finite: bool) -> bool:
        # Such floats order as their bits do, and an integer maximum vectorises.
        largest, alarm = bits_of(cell[LARGEST]), 0.0
        for i in range(len(y)):
            alarm = watch(alarm, y[i], p[i], w[i], weighted)
            bits = bits_of(row_function(y[i], p[i], 0.0))
            largest = max(largest, 0 if weighted and w[i] == 0 else bits)
        if alarm != 0 and not finite:
            return False
        cell[LARGEST] = from_bits(largest)
        return True

    return update


@merge_kernel
def _merge_maximum(cell: Floats, other: Floats) -> None:
    cell[LARGEST] = max(cell[LARGEST], other[LARGEST])
