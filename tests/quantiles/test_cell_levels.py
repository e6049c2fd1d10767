"""Every route to a quantile honours a level that differs from cell to cell."""

import numpy as np
import pytest

from fastmetrics import _cpu as cpu
from fastmetrics._quantiles import on_host, running
from fastmetrics._quantiles.arrays import SampleBudget
from fastmetrics._quantiles.buffer import Budget, QuantileBuffer
from fastmetrics._quantiles.on_host import HostSearchable, RangeFilter
from fastmetrics._quantiles.runs import Runs
from fastmetrics._quantiles.search import CellQuantiles, Search
from fastmetrics._statistics.statistic import Layout, first_argument
from fastmetrics._views.chunk import Chunk

# These are exact in binary, so that NumPy agrees about where a tie is.
LEVELS = np.array([0.25, 1, 0.5, 0, 0.875, 0.125])
QUANTILES = CellQuantiles(first_argument, 0.5, by_cell=LEVELS)


def make_cells(sizes, weighted):
    """Return the values and the whole weights of each cell."""
    random = np.random.default_rng(0)
    return [
        (random.normal(cell, size=size), random.integers(1, 4 if weighted else 2, size))
        for cell, size in enumerate(sizes)
    ]


def by_numpy(cells):
    return [
        np.quantile(values.repeat(weights), level, method="averaged_inverted_cdf")
        if len(values)
        else np.nan
        for (values, weights), level in zip(cells, LEVELS, strict=True)
    ]


def buffered(cells, rows=slice(None)):
    buffer = QuantileBuffer()
    for cell, (values, weights) in enumerate(cells):
        values, weights = values[rows], weights[rows].astype(float)
        weights = None if (weights == 1).all() else weights
        buffer = buffer.append([Runs(np.array([cell]), np.array([len(values)]), values, weights)])
    return HostSearchable(buffer, len(cells))


def check_search(cells, first, answer):
    """Finish a search, compare it with NumPy, and return the ranges that it asked for."""
    search, ranges = Search(QUANTILES, first), []
    while search.request:
        ranges.append(search.request.target)
        search.update(answer(search.request))
    np.testing.assert_allclose(search.values, by_numpy(cells), rtol=1e-14)
    return ranges


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def weighted(request):
    return request.param


def test_small_cells(weighted):
    cells = make_cells([40, 7, 0, 300, 1000, 1], weighted)
    values = buffered(cells)
    assert not check_search(cells, values.start(QUANTILES), values.refine)


@pytest.mark.parametrize("misses", [False, True])
def test_large_cells_among_small_ones(weighted, misses, monkeypatch):
    monkeypatch.setattr(on_host, "_LARGE_CELL", 3000)
    if misses:  # but for the last cell
        monkeypatch.setattr(on_host, "_sample_bounds", lambda *_: (3.5, 4.2))
    cells = make_cells([40, 5000, 300, 4000, 8000, 6000], weighted)
    values = buffered(cells)
    ranges = check_search(cells, values.start(QUANTILES), values.refine)
    assert [list(asked.cells) for asked in ranges] == [[1, 3, 4, 5], [1, 3, 4]][: 1 + misses]


def test_a_sketch_and_further_reads(weighted, tiny_budget):
    cells = make_cells([0, 5000, 3000, 4000, 8000, 6000], weighted)
    values, budget = buffered(cells), Budget(0, 0)
    sketch = HostSearchable(values.buffer.fit_to_budget(budget, len(cells)), len(cells))

    def answer(request):
        return request.partial_result(RangeFilter(request.target, budget, True).update(values))

    assert len(check_search(cells, sketch.start(QUANTILES), answer)) > 1


def test_the_running_bracket(weighted, monkeypatch):
    monkeypatch.setattr(running, "BUDGET_BYTES", 2**18)
    cells = make_cells([40_000] * 6, weighted)
    bracket = running.RunningBracket(buffered(cells, slice(4000)), QUANTILES.levels(), 1)
    for start in range(4000, 40_000, 4000):
        bracket.update(buffered(cells, slice(start, start + 4000)))
    assert not check_search(cells, bracket.partial_result(), None)


@pytest.mark.parametrize("capacity", [20_000, 50], ids=["bracket", "radix select"])
def test_the_outputs_of_arrays(capacity):
    cells = make_cells([40_000] * 6, weighted=False)
    columns = np.column_stack([values for values, _ in cells])
    chunk, budget = Chunk.of_arrays([columns, columns], False), SampleBudget(2048, capacity, 0)

    def read(statistic):
        return cpu.reduce(Layout([statistic]), chunk).reading(statistic)

    def answer(request):
        return request.partial_result(read(budget.refine(request, chunk)))

    first = QUANTILES.partial_result(read(*budget.start([QUANTILES], chunk)))
    assert bool(check_search(cells, first, answer)) == (capacity == 50)


def test_identity_and_the_quantile_of_one_model():
    assert len({QUANTILES, QUANTILES, CellQuantiles(first_argument, 0.5, by_cell=LEVELS)}) == 2
    assert QUANTILES.for_model(1, 2).levels().tolist() == QUANTILES.levels()[1::2].tolist()
