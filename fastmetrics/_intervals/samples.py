"""The buckets of several groups side by side, so that each step of the bootstrap serves them all.

Most aggregates are plain sums, so a bucket's own value is all that resampling needs. The others,
such as a variance, keep their cells, which are merged.

No result for a group depends on which others are beside it, down to the last bit.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._engine.metric import absolute_errors, squared_errors, squared_errors_for_root
from fastmetrics._engine.state import Plan
from fastmetrics._intervals import resampling
from fastmetrics._intervals.quantiles import WeightBelow
from fastmetrics._intervals.variances import resampled_cells
from fastmetrics._statistics.arithmetic import Floats, Integers
from fastmetrics._statistics.statistic import Layout, Summary
from fastmetrics._statistics.sums import Count, Sum, total_weight

_CELLS_PER_TASK = 2**13  # they stay in cache while each summary is read from them


def _as_plain_sum(summary: Summary) -> Summary | None:
    """Return the summary that adds up over buckets to this one, or None if cells must be merged."""
    if summary == squared_errors_for_root:  # only the whole need be safe from underflow
        return squared_errors
    is_sum = isinstance(summary.statistic, Count | Sum | WeightBelow)
    return summary if is_sum or summary in (absolute_errors, squared_errors) else None


def group_totals(plan: Plan, cells: Floats, edges: Integers) -> dict[Summary, Floats]:
    """Return each summary over all of each group's buckets, shaped (groups, models)."""
    totals = {
        summary: np.full((len(edges) - 1, cells.shape[1]), np.nan) for summary in plan.summaries
    }

    def add_up(first: int, end: int) -> None:
        own, starts = cells[edges[first] : edges[end]], edges[first:end] - edges[first]
        parts = {summary: values[first:end] for summary, values in totals.items()}
        with np.errstate(all="ignore"):
            for summary in filter(_as_plain_sum, parts):
                parts[summary][:] = np.add.reduceat(plan.value_of(summary, own), starts)
            # Merged cells give the other summaries, and judge a sum that has left float64's range.
            if unknown := [k for k, values in parts.items() if not np.isfinite(values).all()]:
                merged = resampling.merged_ranges(plan, own, starts)
                for k in unknown:
                    np.copyto(parts[k], plan.value_of(k, merged), where=~np.isfinite(parts[k]))

    threads.run_ranges(add_up, edges * cells.shape[1], _CELLS_PER_TASK)
    return totals


class Samples(NamedTuple):
    """The buckets that have weight in each of some groups. Each group has at least one."""

    edges: Integers  # where each group's buckets begin, and then where the last group's end
    sums: dict[Summary, Floats]  # each shaped (models, buckets); the weight has one row for all
    layout: Layout  # of the statistics that have other summaries
    cells: Floats  # (buckets, models, fields)

    @classmethod
    def of_cells(
        cls, layout: Layout, summaries: Collection[Summary], cells: Floats, edges: Integers
    ) -> "Samples":
        """Take what some summaries need from the cells of buckets."""
        sums = {total_weight: np.ascontiguousarray(layout.value_of(total_weight, cells[:, :1]).T)}
        for summary in summaries:
            if summary not in sums and (plain := _as_plain_sum(summary)):
                sums[summary] = np.ascontiguousarray(layout.value_of(plain, cells).T)
        kept = Layout(summary.statistic for summary in summaries if summary not in sums)
        kept_cells = np.empty((*cells.shape[:2], kept.width))
        for statistic, fields in kept.fields.items():
            kept_cells[..., fields] = cells[..., layout.fields[statistic]]
        return cls(edges, sums, kept, kept_cells)

    @property
    def weights(self) -> Floats:
        return np.asarray(self.sums[total_weight][0])

    def in_blocks(self, groups: Integers, count: int) -> "Samples":
        """Keep some groups, and merge the neighbouring buckets of each into so many blocks."""
        sizes = np.diff(self.edges)[groups]
        if len(groups) == len(self.edges) - 1 and (sizes == count).all():
            return self
        offsets = sizes.cumsum() - sizes
        kept = (self.edges[groups] - offsets).repeat(sizes) + np.arange(sizes.sum())
        starts = (offsets[:, None] + resampling.block_starts(sizes[:, None], count)).ravel()
        sums = {k: np.add.reduceat(v.take(kept, 1), starts, axis=1) for k, v in self.sums.items()}
        cells = resampling.merged_ranges(self.layout, self.cells, starts, kept)
        return Samples(count * np.arange(len(groups) + 1, dtype=np.int64), sums, self.layout, cells)

    def leave_one_out(self, summaries: Collection[Summary]) -> dict[Summary, Floats]:
        """Return each summary of each group without each bucket, shaped (models, buckets)."""
        values, sizes = {}, np.diff(self.edges)
        if merged := [summary for summary in summaries if summary not in self.sums]:
            others = resampling.all_but_one(self.layout, self.cells, self.edges)
            values = {summary: self.layout.value_of(summary, others).T for summary in merged}
        for summary in (each for each in summaries if each in self.sums):
            totals = np.add.reduceat(self.sums[summary], self.edges[:-1], axis=1)
            values[summary] = totals.repeat(sizes, axis=1) - self.sums[summary]
        return values

    def draw(
        self, totals: Mapping[Summary, Floats], seed: int, resamples: int
    ) -> dict[Summary, Floats]:
        """Return some summaries in each resample, shaped (models, groups, resamples).

        `totals` has their values as (models, groups), and NaN for any that is not wanted, which
        then sways no other. The groups must have equally many buckets.
        """
        shape, shares = (-1, len(self.edges) - 1, self.edges[1]), {}
        without = self.leave_one_out([summary for summary in totals if summary not in self.sums])
        for summary, total in totals.items():
            if summary in without:
                raw = total[..., None] - np.ascontiguousarray(without[summary]).reshape(shape)
            else:
                raw = self.sums[summary].reshape(shape)
            shares[summary] = resampling.adding_up(raw, total[: len(raw)])
        table = resampling.resampled_sums(np.concatenate([*shares.values()]), seed, resamples)
        ends = np.cumsum([len(each) for each in shares.values()])
        draws = dict(zip(shares, np.split(table, ends[:-1]), strict=True))

        def draw_in_full(model: int, group: int) -> None:
            cells = self.cells[slice(*self.edges[group : group + 2]), model]
            for statistic, fields in self.layout.fields.items():
                if summaries := [each for each in without if each.statistic == statistic]:
                    with np.errstate(all="ignore"):
                        full = resampled_cells(statistic, cells[:, fields], seed, resamples)
                        for summary in summaries:
                            draws[summary][model, group] = summary.read(full.T)

        if without:
            lopsided = np.broadcast_arrays(*map(resampling.is_lopsided, shares.values()))
            cases = np.argwhere(np.any(lopsided, axis=0)).tolist()
            threads.run_tasks(lambda task: draw_in_full(*cases[task]), len(cases))
        return draws
