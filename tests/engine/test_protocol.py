"""One test for every source. tests/cuda gives it the source that needs a GPU."""

from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastmetrics._distributed import cluster
from fastmetrics._distributed.partitions import Partitions
from fastmetrics._engine import arrays
from fastmetrics._engine.source import Source
from fastmetrics._engine.state import Plan
from fastmetrics._engine.stream import Chunks, SlowChunks
from fastmetrics._intervals.buckets import Hashed, Resampling
from fastmetrics._intervals.runs import Runs
from fastmetrics._io import arrow
from fastmetrics._io.opening import Reading
from fastmetrics._quantiles.buffer import Budget
from fastmetrics._sources import models, tables
from fastmetrics._sources.joining import Inputs
from fastmetrics._sources.opening import Arguments, Validator, open_arrays
from fastmetrics._sources.updates import Progress, Updated, Updater
from tests.helpers import check_source

RANDOM = np.random.default_rng(0)
Y, P = RANDOM.lognormal(size=(2, 900, 3))
P[RANDOM.random(P.shape) < [0, 0.1, 0.05]] = np.nan
BY = RANDOM.integers(3, size=len(Y))
CHECKS = Validator("a test", omit_missing=True)
NAMES = [["y0", "y1", "y2"], ["p0", "p1", "p2"]]
FRAME = pd.DataFrame(np.c_[Y, P], columns=[*NAMES[0], *NAMES[1]]).assign(by=BY)


def chunks(by):
    for start in range(0, len(Y), 400):
        own = slice(start, start + 400)
        yield Y[own], P[own], None, None if by is None else by[own]


def stream(plan, by, kind=Chunks, rereadable=True):
    updater = Updater(plan, CHECKS, None)
    return kind(
        lambda _: (rows for each in chunks(by) for rows in updater.check(0, *each)), rereadable
    )


def updated(plan, by):
    updater, progress = Updater(plan, CHECKS, None), Progress()
    for each in chunks(by):
        progress = updater.update(progress, *each)
    return Updated(progress, 1)


def roles(by):
    return tables.to_roles("a test", *NAMES, None, None if by is None else "by")


def table(source, by):
    reader = Inputs(Reading("a test"), source, roles(by).wanted()).reader(hold=False)
    return tables.open_table(CHECKS, reader, roles(by))


def partitions(by):
    frame = Partitions(dd.from_pandas(FRAME, 3), roles(by).wanted())
    return frame.cluster(CHECKS, roles(by), list)


SOURCES = {
    "arrays": lambda _, by: open_arrays(CHECKS, Arguments(Y, P, None, by), None)[0],
    "chunks, once": partial(stream, rereadable=False),
    "chunks": stream,
    "slow chunks": partial(stream, kind=SlowChunks),
    "updates": updated,
    "frame": lambda _, by: table(FRAME, by),
    "file": lambda _, by: table("rows.parquet", by),
    "Dask array": lambda _, by: open_arrays(
        CHECKS, Arguments(da.from_array(Y, 400), P, None, by), None
    )[0],
    "Dask frame": lambda _, by: partitions(by),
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


@pytest.mark.parametrize("clusters", [None, BY], ids=["rows", "clusters"])
def test_compare_reads_its_models_as_sources(clusters):
    data = models.of_arrays(CHECKS, Y[:, 0], dict(enumerate(P.T)), None, clusters)
    y = np.where(np.isnan(P).any(axis=1), np.nan, Y[:, 0])[:, None]
    for source in (Hashed(data, 3, Resampling(0.95, 0)), Runs(data, 3, Resampling(0.95, 0))):
        check_source(lambda _, own=source: own, y.repeat(3, axis=1), P, quantiles=False)
    check_source(lambda _: data.source(2), y, P[:, 2:])


def test_no_source_is_left_out(memory):
    def below(kind):
        return {each for child in kind.__subclasses__() for each in (child.__name__, *below(child))}

    tried = {type(make(Plan([]), None)).__name__ for make in SOURCES.values()}
    assert below(Source) - {"Stream", "Buckets", "GpuArrays"} == tried | {"Hashed", "Runs"}
