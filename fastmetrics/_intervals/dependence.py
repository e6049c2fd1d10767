"""Choosing how many blocks to resample, from the correlation of neighbouring runs of rows.

Neighbours are merged in pairs, again and again. The lag-one correlation is tested at every level,
since series that are interleaved show none until a run is as long as one round of them.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._statistics.arithmetic import ROUNDING, Floats
from fastmetrics._statistics.statistic import CELL, MATRIX

_FEWEST_BLOCKS = 16
_FALSE_ALARMS = 0.0015  # the chance, at one level, that independent runs are found correlated
_NEGLIGIBLE = 1.0  # a correlation, in standard errors


class Blocks(NamedTuple):
    """How to resample a sequence of runs."""

    number: int
    correlation: float = 0.0  # that which remains between neighbouring blocks
    are_merged: bool = False  # whether the runs were found to be correlated


class Levels:
    """The ways to merge runs of these weights: as they are, in pairs, in fours, and so on."""

    def __init__(self, weights: Floats) -> None:
        sizes = np.abs(weights) / np.abs(weights).max()
        variances = sizes**2
        self._counts: list[int] = []
        self._errors: list[float] = []  # of a correlation by chance: 1 / sqrt(n) for equal weights
        while not self._counts or effective_count(sizes) > _FEWEST_BLOCKS - 1:
            products = (variances[1:] * variances[:-1]).sum()
            self._counts.append(len(sizes))
            self._errors.append(max(math.sqrt(products) / variances.sum(), len(sizes) ** -0.5))
            pairs = np.arange(0, len(sizes), 2)
            sizes, variances = np.add.reduceat(sizes, pairs), np.add.reduceat(variances, pairs)

    def choose(self, scores: Floats, most: int) -> Blocks:
        """Return the most blocks that look independent, for each model and each pair's difference.

        `scores` is shaped (models, runs). Each value is linear in its run's contribution to a
        score, as the score without that run is.
        """
        scores = np.ascontiguousarray(scores[np.isfinite(scores).all(axis=1)])
        correlations, counts = np.full(len(self._counts), -1.0), self._counts
        _raise_to_highest.run(scores, np.empty(counts[0]), correlations)

        z_scores, tests = correlations / self._errors, max(math.comb(len(scores) + 1, 2), 1)
        significant = np.flatnonzero(z_scores > NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests))
        if not len(significant):
            return Blocks(min(counts[0], most))
        last = len(counts) - 1
        level = next(
            (k for k in range(significant[-1] + 1, last) if z_scores[k] <= _NEGLIGIBLE), last
        )
        return Blocks(min(counts[level], most), max(float(correlations[level]), 0.0), True)


@jitable
def _standardise(series: Floats, size: float) -> bool:
    """Centre and scale a series. Return False if it is constant but for the rounding of `size`."""
    mean = spread = 0.0
    for i in range(len(series)):
        mean += (series[i] - series[0]) / len(series)
    mean += series[0]
    for i in range(len(series)):
        spread = max(spread, abs(series[i] - mean))
    for i in range(len(series)):
        series[i] = (series[i] - mean) / spread
    return spread > ROUNDING * size


@kernel(types.void(MATRIX, CELL, CELL))
def _raise_to_highest(scores: Floats, series: Floats, highest: Floats) -> None:
    """Find the highest lag-one correlation at each level, of any model or difference of two."""
    for model in range(len(scores)):
        for baseline in range(model + 1):
            size, count = 0.0, len(series)
            for i in range(count):
                series[i] = scores[model, i] - (scores[baseline, i] if baseline < model else 0.0)
                size = max(size, abs(scores[model, i]))
            for level in range(len(highest) if _standardise(series, size) else 0):
                products, squares = 0.0, series[0] ** 2
                for i in range(1, count):
                    products += series[i] * series[i - 1]
                    squares += series[i] ** 2
                # Subtracting the mean of n values biases their correlation by -1 / n.
                highest[level] = max(highest[level], products / max(squares, ROUNDING) + 1 / count)
                for i in range(0, count, 2):
                    series[i // 2] = series[i] + (series[i + 1] if i + 1 < count else 0.0)
                count = (count + 1) // 2


def widening(correlation: float) -> float:
    """Return the factor by which a lag-one correlation raises the standard error of a mean."""
    return math.sqrt((1 + correlation) / max(1 - correlation, ROUNDING))
