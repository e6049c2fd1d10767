"""Cutting a chunk's rows into *segments*, each of which a pass adds to cells of its own."""

from typing import NamedTuple

import numpy as np

from fastmetrics._statistics.arithmetic import Integers


class Segments(NamedTuple):
    """Some runs of consecutive rows, and which of those runs make up each segment.

    Segment g is the first of group g, and may be empty. Any further segments come after those.
    """

    runs: Integers  # (runs, 2): the first row and the end of each, from the start of the chunk
    bounds: Integers  # (segments, 2): the first run and the end of each
    further_groups: Integers  # the group of each further segment

    @classmethod
    def consecutive(cls, rows: int, segment_rows: int) -> "Segments":
        """Cut so many rows of one group into segments of one run each."""
        edges = np.arange(0, rows + segment_rows, segment_rows, dtype=np.int64)
        edges[-1] = rows
        bounds = _pairs(np.arange(len(edges), dtype=np.int64))
        return cls(_pairs(edges), bounds, np.zeros(len(bounds) - 1, np.int64))

    @classmethod
    def by_group(
        cls, edges: Integers, group_ids: Integers, groups: int, segment_rows: int
    ) -> "Segments":
        """Cut the runs between `edges` into segments of one group and about `segment_rows` rows."""
        changes = np.flatnonzero(np.diff(group_ids, prepend=-1, append=-1))
        cuts = np.union1d(edges[changes], np.arange(0, edges[-1], segment_rows, dtype=np.int64))
        ids = group_ids[edges.searchsorted(cuts[:-1], side="right") - 1]
        order = ids.argsort(kind="stable")
        runs, ids = _pairs(cuts)[order], ids[order]
        lengths = runs[:, 1] - runs[:, 0]
        rows_before = lengths.cumsum() - lengths
        ranks = (rows_before - rows_before[ids.searchsorted(ids)]) // segment_rows
        firsts = np.flatnonzero(np.diff(ids, prepend=-1) | np.diff(ranks, prepend=0))
        in_order, is_further = _pairs(np.append(firsts, len(runs))), ranks[firsts] > 0
        bounds = np.zeros((groups, 2), np.int64)
        bounds[ids[firsts[~is_further]]] = in_order[~is_further]
        return cls(runs, np.concatenate([bounds, in_order[is_further]]), ids[firsts[is_further]])


def _pairs(edges: Integers) -> Integers:
    """Return each edge beside the next, shaped (edges - 1, 2)."""
    pairs = np.empty((len(edges) - 1, 2), np.int64)
    pairs[:, 0], pairs[:, 1] = edges[:-1], edges[1:]
    return pairs
