"""Choosing how many blocks to resample, from the correlation of neighbouring runs of rows.

Neighbours are merged in pairs, again and again. The lag-one correlation is tested at every level,
since series that are interleaved show none until a run is as long as one round of them.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import (
    accumulate,
    accumulate_product,
    bits_of,
    from_bits,
    stack_array,
)
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._statistics.arithmetic import ROUNDING, Floats, Integers
from fastmetrics._statistics.statistic import CELL, INDEX, MATRIX

_FEWEST_BLOCKS = 16
_FALSE_ALARMS = 0.0015  # the chance, at one level, that independent runs are found correlated
_NEGLIGIBLE = 1.0  # a correlation, in standard errors
_MOST_LEVELS = 64  # each halves the blocks


class Blocks(NamedTuple):
    """How to resample a sequence of runs."""

    number: int
    correlation: float = 0.0  # that which remains between neighbouring blocks
    are_merged: bool = False  # whether the runs were found to be correlated


def choose_blocks(
    scores: Floats, weights: Floats, edges: Integers, most: int, presumed: bool = False
) -> list[Blocks]:
    """Return the most blocks that look independent, for each model and each pair's difference.

    `scores` is shaped (models, runs), and `edges` divides the runs among groups, each of which gets
    its own choice. Each value is linear in its run's contribution to a score, as the score without
    that run is. If correlation is `presumed`, one too weak to be significant is still reported.
    """
    numbers, correlations = np.empty(len(edges) - 1, np.int64), np.empty(len(edges) - 1)
    scratch, critical = np.empty((2, np.diff(edges).max())), _critical_values(len(scores))
    scores, is_finite = np.ascontiguousarray(scores), np.empty(len(scores), np.int64)
    merged = np.empty_like(numbers)
    _choose.run(scores, weights, edges, critical, scratch, is_finite, numbers, merged, correlations)
    correlations = np.where(merged | presumed, correlations.clip(0), 0.0)
    return [
        Blocks(min(number, most), correlation, bool(are_merged))
        for number, correlation, are_merged in zip(
            numbers.tolist(), correlations.tolist(), merged.tolist(), strict=True
        )
    ]


@lru_cache(maxsize=1)
def _critical_values(models: int) -> Floats:
    """Return the z-score that is significant among no model, one, two, and so on up to so many."""
    tests = (max(math.comb(count + 1, 2), 1) for count in range(models + 1))
    return np.array([NormalDist().inv_cdf(1 - _FALSE_ALARMS / count) for count in tests])


@jitable
def _merge_pairs(series: Floats, count: int) -> int:
    """Add the first `count` values of a series in pairs, in place. Return how many that leaves."""
    for i in range(count // 2):
        series[i] = series[2 * i] + series[2 * i + 1]
    if count % 2:
        series[count // 2] = series[count - 1]
    return (count + 1) // 2


@jitable
def _sum_of_products(first: Floats, second: Floats) -> float:
    """Return the sum of the products of two series, as far as the second goes."""
    total = 0.0
    for i in range(len(second)):
        total = accumulate_product(total, first[i], second[i])
    return total


@jitable
def _total(series: Floats) -> float:
    total = 0.0
    for i in range(len(series)):
        total = accumulate(total, series[i])
    return total


@jitable
def _largest_size(series: Floats) -> float:
    """Return the largest absolute value, or NaN if there is one."""
    largest = 0  # floats that are not negative order as their bits do, and integers vectorise
    for i in range(len(series)):
        largest = max(largest, bits_of(abs(series[i])))
    return float(from_bits(largest))


@jitable
def _chance_correlations(weights: Floats, sizes: Floats, variances: Floats, errors: Floats) -> int:
    """Write the standard error of a correlation at each level, and return the number of levels.

    The levels are the runs as they are, in pairs, in fours, and so on, while enough blocks are
    left. For n equal weights the error is 1 / sqrt(n). `sizes` and `variances` are scratch.
    """
    count, largest = len(weights), _largest_size(weights)
    for i in range(count):
        sizes[i] = abs(weights[i]) / largest
        variances[i] = sizes[i] ** 2
    level, weight, variance = 0, _total(sizes[:count]), _total(variances[:count])
    while not level or weight**2 > (_FEWEST_BLOCKS - 1) * _sum_of_products(sizes, sizes[:count]):
        products = _sum_of_products(variances, variances[1:count])
        errors[level] = max(math.sqrt(products) / variance, 1 / math.sqrt(count))
        _merge_pairs(variances, count)
        level, count = level + 1, _merge_pairs(sizes, count)
    return level


@jitable
def _standardise(series: Floats, size: float) -> bool:
    """Centre and scale a series. Return False if it is constant but for the rounding of `size`."""
    first, share, mean = series[0], 1 / len(series), 0.0
    for i in range(len(series)):
        mean = accumulate_product(mean, series[i] - first, share)
    for i in range(len(series)):
        series[i] -= mean + first
    spread = _largest_size(series)
    for i in range(len(series)):
        series[i] /= spread
    return spread > ROUNDING * size


@jitable
def _raise_to_correlations(series: Floats, size: float, highest: Floats) -> None:
    """Raise `highest` to a series' lag-one correlation at each level. The series is overwritten."""
    count = len(series)
    for level in range(len(highest) if _standardise(series, size) else 0):
        products = _sum_of_products(series, series[1:count])
        squares = _sum_of_products(series, series[:count])
        # Subtracting the mean of n values biases their correlation by -1 / n.
        highest[level] = max(highest[level], products / max(squares, ROUNDING) + 1 / count)
        count = _merge_pairs(series, count)


@jitable
def _independent_level(correlations: Floats, errors: Floats, critical: float) -> int:
    """Return the level to resample, or -1 if no level has a significant correlation.

    Beyond the significant levels, it is the first with a negligible correlation, or else the last.
    """
    level, last = -1, len(correlations) - 1
    for k in range(len(correlations)):
        if correlations[k] / errors[k] > critical:
            level = min(k + 1, last)
    while 0 <= level < last and correlations[level] / errors[level] > _NEGLIGIBLE:
        level += 1
    return level


@kernel(types.void(MATRIX, CELL, INDEX, CELL, MATRIX, INDEX, INDEX, INDEX, CELL))
def _choose(
    scores: Floats,
    weights: Floats,
    edges: Integers,
    critical: Floats,
    scratch: Floats,
    is_finite: Integers,
    numbers: Integers,
    merged: Integers,
    correlations: Floats,
) -> None:
    """Write each group's number of blocks, whether runs were merged, and the correlation left."""
    errors, highest = stack_array(_MOST_LEVELS, np.float64), stack_array(_MOST_LEVELS, np.float64)
    for group in range(len(numbers)):
        start, end, tested = edges[group], edges[group + 1], 0
        levels = _chance_correlations(weights[start:end], scratch[0], scratch[1], errors)
        series, highest[:] = scratch[0, : end - start], -1.0
        for model in range(len(scores)):
            own = scores[model, start:end]
            size = _largest_size(own)
            is_finite[model] = size < math.inf
            tested += is_finite[model]
            for baseline in range(model + 1):
                if is_finite[model] and is_finite[baseline]:
                    other = scores[baseline, start:end]
                    for i in range(len(series)):
                        series[i] = own[i] - (other[i] if baseline < model else 0.0)
                    _raise_to_correlations(series, size, highest[:levels])
        level = _independent_level(highest[:levels], errors, critical[tested])
        numbers[group] = -(-len(series) >> max(level, 0))
        merged[group], correlations[group] = level >= 0, highest[max(level, 0)]


def widening(correlation: float) -> float:
    """Return the factor by which a lag-one correlation raises the standard error of a mean."""
    return math.sqrt((1 + correlation) / max(1 - correlation, ROUNDING))
