"""One test for every source. tests/cuda gives it the source that needs a GPU."""

from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastmetrics._api.options import to_query
from fastmetrics._distributed import cluster
from fastmetrics._engine import arrays
from fastmetrics._engine.executor import Source, measure
from fastmetrics._engine.metric import absolute_errors
from fastmetrics._engine.state import Plan, merge_lazily
from fastmetrics._engine.stream import BatchStream, StateSource
from fastmetrics._engine.update import states_of
from fastmetrics._engine.validation import Arguments
from fastmetrics._inputs.axes import Axes
from fastmetrics._intervals.grids import GridSource, Models
from fastmetrics._io import arrow
from fastmetrics._io.opening import Inputs, ReadOptions
from fastmetrics._quantiles.buffer import Budget
from fastmetrics._sources.arrays import open_arrays
from fastmetrics._sources.chunks import ChunkReader
from fastmetrics._sources.grid_models import GridModels
from fastmetrics._sources.models import open_models
from fastmetrics._sources.roles import to_roles
from fastmetrics._sources.tables import open_table
from tests.helpers import check_source
from tests.helpers.protocol import BASELINE, MEDIAN

RANDOM = np.random.default_rng(0)
Y, P = RANDOM.lognormal(size=(2, 900, 3))
P[RANDOM.random(P.shape) < [0, 0.1, 0.05]] = np.nan
BY = RANDOM.integers(3, size=len(Y))
QUERY = to_query("a test", "mae", nan_policy="omit")
VALIDATOR = QUERY.validator
NAMES = [["y0", "y1", "y2"], ["p0", "p1", "p2"]]
FRAME = pd.DataFrame(np.c_[Y, P], columns=[*NAMES[0], *NAMES[1]]).assign(by=BY)


def batches(by):
    for start in range(0, len(Y), 400):
        rows = slice(start, start + 400)
        given = Arguments(Y[rows], P[rows], None, None if by is None else by[rows])
        yield from ChunkReader(QUERY).batches(start, given)


def stream(plan, by, **options):
    return BatchStream(partial(batches, by), **options)


def updated(plan, by):
    states = ()
    for batch in batches(by):
        states = merge_lazily(plan, states, tuple(states_of(plan, batch)))
    return StateSource(states, 1)


def table(source, plan, by):
    roles = to_roles("a test", *NAMES, None, None if by is None else "by")
    with open_table(
        VALIDATOR, Inputs(ReadOptions("a test"), source, roles.wanted()), roles
    ) as opened:
        return opened


def of_arrays(y, plan, by):
    return open_arrays(VALIDATOR, Arguments(y, P, None, by), None)[0]


SOURCES = {
    "arrays": partial(of_arrays, Y),
    "chunks, once": partial(stream, rereadable=False),
    "chunks": stream,
    "slow chunks": partial(stream, is_slow=True),
    "updates": updated,
    "frame": partial(table, FRAME),
    "file": partial(table, "rows.parquet"),
    "Dask array": partial(of_arrays, da.from_array(Y, 400)),
    "Dask frame": partial(table, dd.from_pandas(FRAME, 3)),
}


@pytest.fixture(params=["roomy", "cramped"])
def memory(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table(FRAME), "rows.parquet", row_group_size=300)
    if request.param == "cramped":
        request.getfixturevalue("tiny_budget")
        monkeypatch.setattr(arrays, "_BUDGET_BYTES", 64)
        monkeypatch.setattr(arrow, "BATCH_VALUES", 2000)
        monkeypatch.setattr(cluster, "FIRST_BUDGET", Budget(0, 0))
        monkeypatch.setattr(cluster, "LATER_BUDGET", Budget(0, 0))


@pytest.mark.parametrize("by", [None, BY], ids=["ungrouped", "grouped"])
@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_keeps_to_the_protocol(kind, by, memory):
    check_source(lambda plan: SOURCES[kind](plan, by), Y, P, by)


@pytest.mark.parametrize("by", [None, BY], ids=["ungrouped", "grouped"])
def test_each_model_is_measured_as_it_is_alone_on_the_shared_rows(by, memory):
    plan = Plan([absolute_errors, MEDIAN, BASELINE])
    together = measure(plan, open_models(VALIDATOR, Y[:, 0], dict(enumerate(P.T)), None, by=by))
    y = np.where(np.isnan(P).any(axis=1), np.nan, Y[:, 0])
    for model, p in enumerate(P.T):
        alone = measure(plan, open_models(VALIDATOR, y, {model: p}, None, by=by))
        for aggregate in plan.aggregates:
            got, expected = together.values[aggregate][:, model], alone.values[aggregate][:, 0]
            np.testing.assert_allclose(got, expected, rtol=1e-12)


def of_grid(models):
    validator = to_query("a test", "mae", nan_policy="omit", axes=Axes((0,))).validator
    given = GridModels(validator, Y, models, None, None, None)
    return GridSource(Models(given.grid, given.keeping, given.by, given.clusters), None)


def test_the_cells_of_a_grid_are_measured_as_outputs_are(memory):
    plan = Plan([absolute_errors, MEDIAN, BASELINE])
    by_cell, by_output = (measure(plan, k) for k in (of_grid({"p": P}), of_arrays(Y, plan, None)))
    for aggregate in plan.aggregates:
        got, expected = by_cell.by_group[aggregate][:, 0, 0], by_output.overall[aggregate][0]
        np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_regrouping_a_state_gives_the_scores_of_the_coarser_groups():
    plan, other = Plan([absolute_errors, MEDIAN]), np.arange(len(Y)) % 7
    fine, _ = of_arrays(Y, plan, {"other": other, "by": BY}).read(plan)
    index, new_ids = fine.index.select([1])
    got = measure(plan, StateSource([fine.regroup(new_ids, index)], 1))
    expected = measure(plan, of_arrays(Y, plan, {"by": BY})).in_order_of(got.state)
    assert got.state.row_counts.tolist() == expected.state.row_counts.tolist()
    for aggregate in plan.aggregates:
        np.testing.assert_allclose(got.values[aggregate], expected.values[aggregate], rtol=1e-12)


def test_no_source_is_left_out(memory):
    def below(kind):
        return {each for child in kind.__subclasses__() for each in (child.__name__, *below(child))}

    tried = {type(make(Plan([]), None)).__name__ for make in SOURCES.values()}
    tried.add(type(of_grid({"p": P})).__name__)
    assert below(Source) - {"Stream", "LocalSource", "BucketSource", "GpuSource"} == tried
