"""The search: add up all slices, choose those that explain the errors, and rank them."""

from typing import NamedTuple

import numpy as np

from fastmetrics._engine.jobs import rows_changed
from fastmetrics._engine.metric import Metric
from fastmetrics._engine.stream import Stream
from fastmetrics._slices.chance import GapTest
from fastmetrics._slices.layers import Listed
from fastmetrics._slices.losses import ROWS, WEIGHT, Scoring
from fastmetrics._slices.reading import BY_ROW, SliceRead
from fastmetrics._slices.selection import Selection, highest_first
from fastmetrics._slices.tables import Conditions
from fastmetrics._statistics.arithmetic import Floats


class Findings(NamedTuple):
    """What a search has found."""

    listed: list[Listed]
    masked: list[Conditions]  # worse than the rows that higher slices leave, but not than all
    n: int
    overall: float
    searched: int
    with_few_units: int  # the slices that had too few clusters or blocks to be tested
    with_correlated_runs: int  # those that were turned down only since rows are correlated
    was_cut_short: bool
    has_wild_rows: bool


@np.errstate(all="ignore")  # a slice, or its rest, may have no weight
def search(
    source: Stream, first: SliceRead, metric: Metric, models: int, min_rows: int, top: int
) -> Findings:
    """List at most `top` slices of a source, starting with a read that has no guesses.

    A slice may rank high only because it overlaps others, even ones that rank below it. So slices
    are chosen by their scores among the rows that are left, and only then put in order of rank.
    """
    tables, by_bucket = _run(source, first)
    all_rows, sums = by_bucket[0].sum(axis=0), first.tables.by_slice(tables[0])
    total = all_rows[BY_ROW].sum(axis=0)
    if not total[WEIGHT]:
        raise ValueError("No row has a weight, a true value and both predictions.")
    is_searched = (sums[:, ROWS] >= min_rows) & first.tables.are_distinct(sums)
    scoring, searched = Scoring.near(metric, models, total), int(is_searched.sum())
    test = GapTest(scoring, first.reader.options, searched)
    scores, may_be_listed = test.screen(sums, all_rows)

    def completed(selection: Selection) -> Selection:
        selection.decide(first, tables, by_bucket)
        while read := selection.next_read(first):
            selection.decide(read, *_run(source, read, total[ROWS]))
        return selection

    numbers = np.flatnonzero(is_searched)
    chosen = completed(Selection(test, sums, may_be_listed, numbers, top))
    listed = chosen.listed
    numbers = np.array([first.tables.number(each.conditions) for each in listed], np.int64)
    ranked = numbers[highest_first(scores[numbers])]
    # Each must pass without the rows of just those above it, which only the same order has shown.
    if len(listed) > 1 and (chosen.masked or (ranked != numbers).any()):
        listed = completed(Selection(test, sums, may_be_listed, ranked, top, in_order=True)).listed
    return Findings(
        listed,
        chosen.masked,
        int(total[ROWS]),
        float(scoring.value(total)),
        searched,
        sum(gap.has_few_units for gap in chosen.turned_down),
        sum(gap.has_correlated_runs for gap in chosen.turned_down),
        chosen.was_cut_short,
        test.has_wild_rows(all_rows),
    )


def _run(source: Stream, read: SliceRead, rows: float | None = None) -> tuple[Floats, Floats]:
    """Make a read, and check that it scored so many rows, which the survey found to be finite."""
    if (result := source.run(read)) is None or not np.isfinite(result.values).all():
        raise rows_changed()
    tables, by_bucket = read.split(result.values)
    if rows not in (None, by_bucket[0, :, BY_ROW, :, ROWS].sum()):
        raise rows_changed()
    return tables, by_bucket
