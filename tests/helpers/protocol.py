"""What the driver may expect of any source."""

import numpy as np

from fastmetrics._engine.executor import measure
from fastmetrics._engine.measurement import Measurement
from fastmetrics._engine.metric import absolute_error, absolute_errors, truth
from fastmetrics._engine.state import SEEN, Plan
from fastmetrics._metrics.quantile import pinball_loss
from fastmetrics._metrics.squared import MSLE
from fastmetrics._quantiles.search import PartialResult, Quantile, Range, Search
from fastmetrics._statistics.sums import row_count

MEDIAN, BASELINE = Quantile(absolute_error, 0.5), Quantile(truth, 0.25, pinball_loss)


def check_source(make, y, p, by=None, quantiles=True):
    """`make(plan)` gives a new source of these rows, which have outputs and some gaps."""
    plan = Plan([absolute_errors, *[MEDIAN, BASELINE] * quantiles])
    outputs = 0

    def check_band(plan, band):
        nonlocal outputs
        state, partial_results = band.read(plan)
        own, outputs = slice(outputs, outputs + state.outputs), outputs + state.outputs
        assert state.cells.shape == (len(state.labels), state.outputs, state.layout.width)
        assert len(state.keys) == len(state.types)
        assert state.rows[:, SEEN].sum() == len(y)
        assert len(partial_results) == len(plan.quantiles)
        if quantiles:
            _check_further_reads(
                band, partial_results[0], _expected(y[:, own], p[:, own], by, state)
            )
        return Measurement(state.summarised(plan.summaries), state)

    make(plan).in_bands(plan, check_band)
    assert outputs == y.shape[1]

    source = make(plan)
    found, state = measure(plan, source)
    gaps = np.isnan(y + p)
    counts = [(~gaps).any(axis=1).sum(), gaps.any(axis=1).sum(), len(y)]
    assert state.rows.sum(axis=0).tolist() == counts
    expected = _expected(y, p, by, state)
    for aggregate in (row_count, absolute_errors, *plan.quantiles):
        assert found[aggregate].shape == (len(state.labels) + bool(state.keys), y.shape[1])
        np.testing.assert_allclose(
            found[aggregate][-len(expected[aggregate]) :], expected[aggregate], rtol=1e-12
        )
    assert source.explain_domain_error(MSLE.domain, lenient=False) is None


def _expected(y, p, by, state):
    """Each need, for each group that the caller knows of and then for all rows."""
    groups = [] if by is None else [by == label for label in state.labels]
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
            (partial_result,) = source.reread([search.request])
            search.take(partial_result)
        np.testing.assert_array_equal(search.values, medians)
