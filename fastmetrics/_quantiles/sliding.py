"""The quantiles of windows that slide along an array, in time that does not follow their length.

A stretch of the array is sorted once. Its values are then the leaves of a binary tree, in which a
value has its weight while it is in the window, and each node has the weight of its leaves. A
quantile is one descent. A node is always summed afresh from its children, so a weight that has
left the window leaves no rounding behind.

The root is node 1, and the children of node n are 2n and 2n + 1. Each node of the last level, which
is the second half of the nodes, has `_LEAVES` leaves.
"""

import numpy as np

from fastmetrics import _threads as threads
from fastmetrics._jit import types
from fastmetrics._jit.kernel import jitable, kernel
from fastmetrics._quantiles.ranks import (
    Compensated,
    add_compensated,
    is_reached,
    midpoint,
    tie_tolerance,
    weight_at,
)
from fastmetrics._statistics.arithmetic import Flags, Floats, Integers, add_pair
from fastmetrics._statistics.statistic import BLOCK, CELL, INDEX, MATRIX

_LEAVES = 8
_FEWEST_VALUES = 2**12  # that a task slides over


def sliding_quantiles(
    values: Floats, weights: Floats | None, starts: Integers, ends: Integers, level: float
) -> Floats:
    """Return three rows: each window's quantile, and the two values of which it is the midpoint.

    Window i has the values from `starts[i]` to `ends[i]`, and `ends` never falls. An empty window
    gets NaN.
    """
    results = np.empty((len(starts), 3))

    def slide(first: int, end: int) -> None:
        low, high = starts[first:end].min(), ends[end - 1]
        order = values[low:high].argsort()
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        nodes = 2 << (len(order) // _LEAVES).bit_length()
        _slide.run(
            values[low:high],
            np.empty(0) if weights is None else weights[low:high],
            order,
            ranks,
            starts[first:end] - low,
            ends[first:end] - low,
            level,
            np.zeros(nodes // 2 * _LEAVES),
            np.zeros((nodes, 2)),
            np.zeros(nodes, np.uint8),
            np.empty(nodes, np.int64),
            results[first:end],
        )

    threads.run_ranges(slide, np.append(0, ends), max(int((ends - starts).max()), _FEWEST_VALUES))
    return results.T


@jitable
def _mark_stale(node: int, is_stale: Flags, queue: Integers, queued: int) -> int:
    """Queue a node to be summed again, unless it waits already. Return the queue's length."""
    if is_stale[node] or not node:
        return queued
    is_stale[node], queue[queued] = 1, node
    return queued + 1


@jitable
def _sum_stale(leaves: Floats, tree: Floats, is_stale: Flags, queue: Integers, queued: int) -> None:
    """Sum the queued nodes of the last level again, and then their ancestors, level by level."""
    last_level, done = len(tree) // 2, 0
    while done < queued:
        node, total = queue[done], (0.0, 0.0)
        if node >= last_level:
            for leaf in range(_LEAVES * (node - last_level), _LEAVES * (node - last_level + 1)):
                total = add_pair(total[0], total[1], leaves[leaf])
        else:
            total = add_compensated(weight_at(tree[2 * node], 0), weight_at(tree[2 * node + 1], 0))
        tree[node, 0], tree[node, 1], is_stale[node] = total[0], total[1], 0
        queued, done = _mark_stale(node // 2, is_stale, queue, queued), done + 1


@jitable
def _descend(
    leaves: Floats, tree: Floats, node: int, excess: Compensated, tolerance: float
) -> tuple[int, Compensated]:
    """Return the first leaf under a node that reaches a quantile, and the excess with its weight.

    If none does, that is the last leaf that has weight. The node must have some.
    """
    last_level = len(tree) // 2
    while node < last_level:
        node *= 2
        weight = weight_at(tree[node], 0)
        after = add_compensated(excess, weight)
        if tree[node + 1, 0] > 0 and not is_reached(after, weight, tolerance):
            node, excess = node + 1, after
    found = 0
    for leaf in range(_LEAVES * (node - last_level), _LEAVES * (node - last_level + 1)):
        if leaves[leaf] > 0:
            found, excess = leaf, add_compensated(excess, (leaves[leaf], 0.0))
            if is_reached(excess, (leaves[leaf], 0.0), tolerance):
                break
    return found, excess


@jitable
def _next_leaf(leaves: Floats, tree: Floats, leaf: int) -> int:
    """Return the first leaf after a given one that has weight, or -1."""
    for later in range(leaf + 1, _LEAVES * (leaf // _LEAVES + 1)):
        if leaves[later] > 0:
            return later
    node = len(tree) // 2 + leaf // _LEAVES
    while node > 1 and (node % 2 or not tree[node + 1, 0] > 0):
        node //= 2
    return _descend(leaves, tree, node + 1, (0.0, 0.0), 0.0)[0] if node > 1 else -1


@jitable
def _select(
    values: Floats, order: Integers, leaves: Floats, tree: Floats, level: float
) -> tuple[float, float]:
    """Return the two values whose midpoint is the quantile of the leaves, as `ranks` defines it."""
    total = tree[1, 0]
    if not 0 < total < np.inf:
        return np.nan, np.nan
    # Level 1 is the last value that has weight, which a tolerance that nothing meets leads to.
    tolerance = -np.inf if level == 1 else tie_tolerance(level, total)
    leaf, excess = _descend(leaves, tree, 1, (-level * total, 0.0), tolerance)
    lower = upper = values[order[leaf]]
    while upper == lower and excess[0] <= tolerance:  # a tie, unless equal values break it
        leaf = _next_leaf(leaves, tree, leaf)
        if leaf < 0:
            break
        upper, excess = values[order[leaf]], add_compensated(excess, (leaves[leaf], 0.0))
    return lower, upper


@kernel(
    types.void(
        BLOCK,
        BLOCK,
        *[INDEX] * 4,
        types.float64,
        CELL,
        MATRIX,
        types.Array(types.uint8),
        INDEX,
        MATRIX,
    )
)
def _slide(
    values: Floats,
    weights: Floats,
    order: Integers,
    ranks: Integers,
    starts: Integers,
    ends: Integers,
    level: float,
    leaves: Floats,
    tree: Floats,
    is_stale: Flags,
    queue: Integers,
    results: Floats,
) -> None:
    """Move a tree of zeros from each window to the next, and write that window's quantile.

    `order` sorts the values, and `ranks` has the leaf of each. `weights` is empty if all are 1.
    """
    old_start = old_end = 0
    for window in range(len(starts)):
        start, end, queued = starts[window], ends[window], 0
        for first, stop in ((min(start, old_start), max(start, old_start)), (old_end, end)):
            for i in range(first, stop):
                weight = weights[i] if len(weights) else 1.0
                leaves[ranks[i]] = weight if start <= i < end else 0.0
                queued = _mark_stale(len(tree) // 2 + ranks[i] // _LEAVES, is_stale, queue, queued)
        _sum_stale(leaves, tree, is_stale, queue, queued)
        lower, upper = _select(values, order, leaves, tree, level)
        results[window, 0], results[window, 1], results[window, 2] = (
            midpoint(lower, upper),
            lower,
            upper,
        )
        old_start, old_end = start, end
