"""Bounding the gap between a slice and the other rows, from their sums by bucket.

The bounds hold for all the searched slices at once, by Bonferroni's rule. That far out in the
tails a bootstrap would need millions of resamples. So they come from the jackknife over buckets,
whose variance and skewness are fitted by a gamma distribution.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmetrics._intervals.buckets import Resampling
from fastmetrics._intervals.dependence import Blocks, choose_blocks, widening
from fastmetrics._intervals.estimates import FEWEST_UNITS
from fastmetrics._intervals.resampling import block_starts, student_quantile
from fastmetrics._quantiles.ranks import effective_count
from fastmetrics._slices.losses import FIRST_LOSS, ROWS, SECOND_LOSS, WEIGHT, Scoring
from fastmetrics._slices.reading import BUCKETS, BY_ROW, BY_UNIT
from fastmetrics._statistics.arithmetic import Floats

_ROUNDING = 1e-10  # the most, relative to a mean loss, that plain sums of many rows may be off
_MOST_SKEWNESS = 2.0  # an exponential's; from few blocks, a higher one is mostly noise
_SPREAD_OUT = BUCKETS // 2  # runs; with fewer, a slice does not share its shocks with the rest


class Gap(NamedTuple):
    """By how much a slice's score is worse than that of other rows, with its margins of error."""

    size: float
    below: float = math.inf
    above: float = math.inf
    has_few_units: bool = False  # whether too few clusters or blocks left it untested
    has_correlated_runs: bool = False

    @property
    def is_beyond_chance(self) -> bool:
        return self.size > self.below

    def at_least(self, below: float, above: float) -> "Gap":
        """Widen the margins to these. A margin that is NaN becomes infinite."""
        below, above = (math.inf if math.isnan(each) else each for each in (below, above))
        return self._replace(below=max(self.below, below), above=max(self.above, above))


class GapTest:
    """Tests gaps among so many slices. Sums are shaped (BY_ROW or BY_UNIT, buckets, fields)."""

    def __init__(self, scoring: Scoring, options: Resampling, searched: int) -> None:
        self.scoring, self._options = scoring, options
        self._z = -NormalDist().inv_cdf((1 - options.confidence) / 2 / max(searched, 1))

    def screen(self, slices: Floats, all_rows: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the scores that slices are ranked by, and which have any chance to pass `gap`.

        `slices` has their plain sums. A score is the gap in mean loss, times sqrt(n (N - n) / N).
        """
        total, mean = all_rows[BY_ROW].sum(axis=0), self.scoring.mean_loss(slices)
        rest, least = total - slices, self._z * self._deviation(all_rows[BY_ROW])
        size = np.sqrt(slices[:, ROWS] * rest[:, ROWS] / total[ROWS])
        scores = (mean - self.scoring.mean_loss(rest)) * size
        may_pass = (scores > least) & (slices[:, WEIGHT] > 0) & (rest[:, WEIGHT] > 0)
        return scores, may_pass & (self.scoring.models == 1 or mean * size > least)

    def has_wild_rows(self, all_rows: Floats) -> bool:
        """Return whether one bucket of rows at random holds most of the loss's variance."""
        residuals = self._residuals(all_rows[BY_ROW])
        is_many = all_rows[BY_ROW, :, ROWS].sum() > BUCKETS
        return bool(is_many and np.abs(residuals).max() > math.sqrt(0.5) * math.hypot(*residuals))

    def gap(self, part: Floats, rest: Floats, background: Floats) -> Gap:
        """Bound the gap between a slice and other rows.

        `background` has those of the rest that are in no suspected slice. They show how much whole
        runs of rows vary by chance. With two models, the second must be worse than the first in the
        slice beyond chance too: it may merely be better in the rest.
        """
        deviation = self._deviation(part[BY_ROW] + rest[BY_ROW])
        gap = self._bounded(part, rest, background, deviation)
        if gap.is_beyond_chance and self.scoring.models == 2:
            unchanged = rest.copy()
            unchanged[..., SECOND_LOSS] = rest[..., FIRST_LOSS]
            if not (own := self._bounded(part, unchanged, background, deviation)).is_beyond_chance:
                return own
        return gap

    def _bounded(self, part: Floats, rest: Floats, background: Floats, deviation: float) -> Gap:
        """Bound a gap by the widest of several margins. `deviation` is that of all rows' losses."""
        scoring, totals = self.scoring, (part[BY_ROW].sum(axis=0), rest[BY_ROW].sum(axis=0))
        gap = Gap(scoring.score_sign * float(scoring.value(totals[0]) - scoring.value(totals[1])))
        loss_gap = float(scoring.mean_loss(totals[0]) - scoring.mean_loss(totals[1]))
        if not (
            gap.size > 0 and loss_gap > 0 and _worth(part[BY_ROW], rest[BY_ROW]) >= FEWEST_UNITS
        ):
            return gap

        scale = gap.size / loss_gap  # from a mean loss to a score
        # Rows whose loss has a standard deviation of 1 give the gap this standard error.
        unit_error = math.sqrt(1 / totals[0][ROWS] + 1 / totals[1][ROWS]) * scale
        # A small slice may by chance lack the rare large losses, and so understate its variance.
        pooled = student_quantile(self._z, BUCKETS - 1) * deviation * unit_error
        size = max(np.abs(each[FIRST_LOSS:] / each[WEIGHT]).max() for each in totals)
        pooled = max(pooled, _ROUNDING * size * scale)
        gap = Gap(gap.size, pooled, pooled).at_least(*self._margins(part[BY_ROW], rest[BY_ROW]))
        if not gap.is_beyond_chance:
            return gap

        part, rest, background = part[BY_UNIT], rest[BY_UNIT], background[BY_UNIT]
        if not self._options.is_automatic:
            if _worth(part, rest) < FEWEST_UNITS:
                return Gap(gap.size, has_few_units=True)
            return gap.at_least(*self._margins(part, rest))

        shares = sum(each[:, WEIGHT] / each[:, WEIGHT].sum() for each in (part, rest))
        blocks = _blocks(self._jackknife(part, rest), np.asarray(shares))
        common = _blocks(self._residuals(background), background[:, WEIGHT])
        if _worth(part, rest) < _SPREAD_OUT:
            blocks = min(blocks, common)
        if _worth(*(merged := (_merged(part, blocks), _merged(rest, blocks)))) >= FEWEST_UNITS:
            below, above = self._margins(*merged)
        else:  # too few blocks show the slice's own variance, so it is taken to be the background's
            blocks = common
            reach = self._reach(_merged(background, blocks), totals[0][ROWS])
            below = above = reach * unit_error
        wider = widening(blocks.correlation)
        return gap.at_least(wider * below, wider * above)._replace(
            has_correlated_runs=blocks.are_merged
        )

    def _reach(self, blocks: Floats, rows: float) -> float:
        """Return how far chance raises the mean loss of so many neighbours, times their root."""
        if not (worth := float(effective_count(blocks[:, WEIGHT]))) >= FEWEST_UNITS:
            return math.inf
        # The skewness of a mean falls with the root of its rows.
        skewness = _skewness(self._residuals(blocks)) * math.sqrt(blocks[:, ROWS].sum() / rows)
        t = student_quantile(self._z, worth - 1)
        return _gamma_quantile(t, min(max(skewness, 0.0), _MOST_SKEWNESS)) * self._deviation(blocks)

    def _residuals(self, buckets: Floats) -> Floats:
        """Return each bucket's loss, less what its weight would have at the mean loss."""
        mean = self.scoring.mean_loss(buckets.sum(axis=0))
        return self.scoring.loss(buckets) - mean * buckets[:, WEIGHT]

    def _deviation(self, buckets: Floats) -> float:
        """Return the standard error of the buckets' mean loss, times the root of their rows."""
        weights, rows = buckets[:, WEIGHT], buckets[:, ROWS].sum()
        error = math.hypot(*self._residuals(buckets)) / weights.sum()
        return float(error * np.sqrt(rows / (1 - 1 / effective_count(weights))))

    def _jackknife(self, part: Floats, rest: Floats) -> Floats:
        """Return how much each bucket adds to the gap, which is how far that falls without it."""
        value, sign = self.scoring.value, self.scoring.score_sign
        own, others = (value(total := k.sum(axis=0)) - value(total - k) for k in (part, rest))
        return np.asarray(sign * (own - others))

    def _margins(self, part: Floats, rest: Floats) -> tuple[float, float]:
        """Return the margins below and above the gap, if the buckets are independent."""
        shares = self._jackknife(part, rest)
        error, skewness = math.hypot(*shares), _skewness(shares)
        t = student_quantile(self._z, _worth(part, rest) - 1)
        return error * _gamma_quantile(t, -skewness), error * _gamma_quantile(t, skewness)


def _skewness(shares: Floats) -> float:
    """Return the skewness of the sum of independent shares, whose mean is 0."""
    error = math.hypot(*shares)
    return float(((shares / error) ** 3).sum()) if 0 < error < math.inf else 0.0


def _gamma_quantile(z: float, skewness: float) -> float:
    """Return a standardised gamma variable's quantile at a normal's z, by Wilson and Hilferty."""
    shift = z - skewness / 6
    step = shift * skewness / 6
    return shift * (1 + step + step**2 / 3) if step > -1 else -2 / skewness


def _worth(part: Floats, rest: Floats) -> float:
    """Return how many equal buckets the narrower of two sets of rows is worth."""
    return float(np.min([effective_count(each[:, WEIGHT]) for each in (part, rest)]))


def _blocks(series: Floats, weights: Floats) -> Blocks:
    """Choose into how many blocks to merge the runs, as a comparison does."""
    edges = np.array([0, BUCKETS], np.int64)
    return choose_blocks(series[None], np.ascontiguousarray(weights), edges, BUCKETS)[0]


def _merged(runs: Floats, blocks: Blocks) -> Floats:
    return np.add.reduceat(runs, block_starts(BUCKETS, blocks.number))
