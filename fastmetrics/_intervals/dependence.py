"""Choosing how many blocks to resample, from the correlation of neighbouring runs of rows.

Neighbours are merged in pairs, again and again. The lag-one correlation is tested at every level,
since series that are interleaved show none until a run is as long as one round of them.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._statistics.arithmetic import ROUNDING, Floats

_FEWEST_BLOCKS = 16
_FALSE_ALARMS = 0.0015  # the chance, at one level, that independent runs are found correlated
_NEGLIGIBLE = 1.0  # a correlation, in standard errors


class Blocks(NamedTuple):
    """How to resample a sequence of runs."""

    number: int
    correlation: float = 0.0  # that which remains between neighbouring blocks
    are_merged: bool = False  # whether the runs were found to be correlated


def choose_blocks(scores: Floats, weights: Floats, most: int) -> Blocks:
    """Return the most blocks that look independent, for every model and every difference of two.

    `scores` is shaped (models, runs). Each value is linear in its run's contribution to a score,
    as the score without that run is. `weights` has the weight of each run.
    """
    scores, (counts, errors) = scores[np.isfinite(scores).all(axis=1)], _levels(weights)
    independent = Blocks(min(counts[0], most))
    if not scores.any():
        return independent

    correlations = _highest_correlations(scores, len(counts))
    for model in range(len(scores) - 1):
        own = _highest_correlations(scores[model + 1 :], len(counts), scores[model])
        correlations = np.maximum(correlations, own)

    z_scores, tests = correlations / errors, len(scores) * (len(scores) + 1) / 2
    significant = np.flatnonzero(z_scores > NormalDist().inv_cdf(1 - _FALSE_ALARMS / tests))
    if not len(significant):
        return independent
    last = len(counts) - 1
    quiet = (k for k in range(significant[-1] + 1, last) if z_scores[k] <= _NEGLIGIBLE)
    level = next(quiet, last)
    return Blocks(min(counts[level], most), max(float(correlations[level]), 0.0), are_merged=True)


def _in_pairs(values: Floats) -> Floats:
    return np.add.reduceat(values, np.arange(0, values.shape[-1], 2), axis=-1)


def _levels(weights: Floats) -> tuple[list[int], Floats]:
    """Return the blocks at each level, and the standard error of their correlation by chance.

    For n blocks of equal weight, that is 1 / sqrt(n).
    """
    sizes = np.abs(weights) / np.abs(weights).max()
    counts: list[int] = []
    errors, variances = [], sizes**2
    while not counts or effective_count(sizes) > _FEWEST_BLOCKS - 1:
        counts.append(len(sizes))
        products = (variances * np.roll(variances, 1)).sum()
        errors.append(max(math.sqrt(products) / variances.sum(), len(sizes) ** -0.5))
        sizes, variances = _in_pairs(sizes), _in_pairs(variances)
    return counts, np.array(errors)


def _highest_correlations(scores: Floats, levels: int, baseline: Floats | float = 0.0) -> Floats:
    """Return the highest lag-one correlation among the models, at each level of merging."""
    series = scores - baseline
    series -= series.mean(axis=1, keepdims=True)
    sizes = np.abs(series).max(axis=1)
    varies = sizes > ROUNDING * np.abs(scores).max(axis=1)
    series, highest = series[varies] / sizes[varies, None], np.empty(levels)
    for level in range(levels):
        products, squares = (series[:, 1:] * series[:, :-1]).sum(axis=1), (series**2).sum(axis=1)
        # Subtracting the mean of n values biases their correlation by -1 / n.
        correlations = products / squares.clip(ROUNDING) + 1 / series.shape[1]
        highest[level] = correlations.max(initial=-1)
        series = _in_pairs(series)
    return highest


def widening(correlation: float) -> float:
    """Return the factor by which a lag-one correlation raises the standard error of a mean."""
    return math.sqrt((1 + correlation) / max(1 - correlation, ROUNDING))
