"""Scores with their intervals, and the rules that every kind of resampling shares."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fastmetrics._intervals import resampling
from fastmetrics._intervals.dependence import Blocks, widening
from fastmetrics._statistics.arithmetic import Floats

UNDEFINED = "the score is undefined"
FEWEST_UNITS = 8
_FEWEST_IN_TAIL = 2  # resamples


class Estimate(NamedTuple):
    """One model's score by one metric, with its interval or a note on why it has none."""

    value: float
    low: float = math.nan
    high: float = math.nan
    note: str | None = None
    draws: Floats | None = None  # the score in each resample
    tail: float = 0.0  # the share of those beyond each bound


class Estimates(NamedTuple):
    """The scores of all models on one set of rows."""

    by_model: list[dict[str, Estimate]]
    n: int
    n_omitted: int
    clusters: int = 0  # or blocks; counting stops soon after `MOST_COUNTED`
    unpredicted: Sequence[int] = ()  # the rows that each model lacks, though the first has them


class Percentiles(NamedTuple):
    """Which percentiles of how many resamples bound an interval."""

    tail: float = 0.0
    resamples: int = 0  # 0 if there can be no interval
    note: str | None = None


@lru_cache(maxsize=256)  # a group's metrics mostly have the same blocks
def percentiles_for(
    confidence: float, worth: float, units: str, blocks: Blocks, total: int
) -> Percentiles:
    """Choose the percentiles for blocks that are worth so many equal ones.

    The blocks hold `total` rows or series, which `units` names. Any correlation that remains
    between them widens the interval, as far as the resamples reach.
    """
    counted = "blocks" if blocks.are_merged else units
    if not worth >= FEWEST_UNITS:
        return Percentiles(note=f"too few {counted}: it takes about {FEWEST_UNITS} of like weight")
    tail = resampling.tail_share(confidence, worth)
    if tail * resampling.MOST_RESAMPLES < 1:
        return Percentiles(note=f"too few {counted} for so high a confidence")
    resamples = resampling.resamples_for(tail)
    if blocks.correlation:
        wider = resampling.tail_share(confidence, worth, widening(blocks.correlation))
        tail = min(tail, max(wider, _FEWEST_IN_TAIL / resamples))
    if not blocks.are_merged:
        return Percentiles(tail, resamples)
    size = round(total / blocks.number)
    note = f"neighbouring {units} are correlated, so blocks of about {size:,} were resampled"
    return Percentiles(tail, resamples, note)
