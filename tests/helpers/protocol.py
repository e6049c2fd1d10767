"""What the executor may expect of any source."""

import numpy as np

from fastmetrics._engine.executor import measure
from fastmetrics._engine.metric import absolute_error, absolute_errors, truth
from fastmetrics._engine.state import SEEN, Plan
from fastmetrics._metrics.quantile import pinball_loss
from fastmetrics._metrics.squared import MSLE
from fastmetrics._quantiles.search import PartialResult, Quantile, Range, Search
from fastmetrics._statistics.sums import row_count

MEDIAN, BASELINE = Quantile(absolute_error, 0.5), Quantile(truth, 0.25, pinball_loss)


def check_source(make, y, p, by=None):
    """`make(plan)` gives a new source of these rows, which have outputs and some gaps."""
    plan = Plan([absolute_errors, MEDIAN, BASELINE])
    source, outputs = make(plan), 0
    split = source.split(plan)
    for part in [each.content for each in split.parts] if split else [source]:
        state, partial_results = part.read(plan)
        own, outputs = slice(outputs, outputs + state.outputs), outputs + state.outputs
        assert state.cells.shape == (len(state.index or [0]), 1, state.outputs, state.layout.width)
        assert state.row_counts[:, SEEN].sum() == len(y)
        assert len(partial_results) == len(plan.quantiles)
        _check_further_reads(part, partial_results[0], _expected(y[:, own], p[:, own], by, state))
    assert outputs == y.shape[1]

    source = make(plan)
    values, state, _ = measure(plan, source)
    gaps = np.isnan(y + p)
    counts = [(~gaps).any(axis=1).sum(), gaps.any(axis=1).sum(), len(y)]
    assert state.row_counts.sum(axis=0).tolist() == counts
    expected = _expected(y, p, by, state)
    for aggregate in (row_count, absolute_errors, *plan.quantiles):
        assert values[aggregate].shape == (len(expected[aggregate]), 1, y.shape[1])
        np.testing.assert_allclose(values[aggregate][:, 0], expected[aggregate], rtol=1e-12)
    assert source.explain_nan(MSLE.domain, 0, is_lenient=False) is None


def _expected(y, p, by, state):
    """Each aggregate, for each group that the caller knows of and then for all rows."""
    groups = [] if by is None else [by == label for label in state.index.labels()]
    lines = []
    for rows in [*groups, slice(None)]:
        truths = np.where(np.isnan(p[rows]), np.nan, y[rows])
        errors = abs(truths - p[rows])
        gaps = truths - np.nanquantile(truths, 0.25, axis=0, method="averaged_inverted_cdf")
        losses = np.nansum(np.maximum(0.25 * gaps, -0.75 * gaps), axis=0)
        sums = (errors >= 0).sum(axis=0), np.nansum(errors, axis=0)
        lines.append([*sums, np.nanmedian(errors, axis=0), losses])
    aggregates = row_count, absolute_errors, MEDIAN, BASELINE
    return dict(zip(aggregates, np.swapaxes(lines, 0, 1), strict=True))


def _check_further_reads(source, first, expected):
    """A search comes to the quantile from any range, whether that holds it or not."""
    medians = expected[MEDIAN].ravel()
    assert len(first.values) == len(medians)
    cells = np.arange(len(medians))
    for low, high in ((0.9, 1.1), (1, 1), (2, 3), (-1, 0.5), (-np.inf, np.inf)):
        rest = Range(cells, low * medians, high * medians)
        search = Search(MEDIAN, PartialResult(np.zeros(len(cells)), rest))
        while search.request:
            (partial_result,) = source.refine([search.request])
            search.update(partial_result)
        np.testing.assert_array_equal(search.values, medians)
