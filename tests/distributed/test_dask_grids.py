"""Grids in Dask's blocks."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmetrics as fm
from fastmetrics import _cpu as cpu
from fastmetrics._distributed import dask_cuts
from tests.helpers import GRID_METRICS, check_grid, grids, pair

Y, P = pair(12, 6, 4)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def no_joining(monkeypatch):
    monkeypatch.setattr(dask_cuts, "_JOINED_VALUES", 1)


@settings(max_examples=100)
@given(grids(lengths=(1, 2, 4, 5), most=3), st.data())
def test_any_blocks(call, data):
    lazy = dict(call)
    for name in {"y_true", "y_pred", "sample_weight", "by"} & {*call}:
        if name == "y_true" or data.draw(st.booleans()):
            chunks = [data.draw(st.sampled_from([2, 3, 9])) for _ in call[name].shape]
            lazy[name] = da.from_array(call[name], chunks, asarray=False)
    metrics = data.draw(st.sampled_from([GRID_METRICS, ["rmse"]]))

    def stream():
        options = {k: lazy.pop(k) for k in ("axis", "nan_policy")}
        return fm.Accumulator(metrics, **options).update(**lazy).result()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dask_cuts, "_JOINED_VALUES", data.draw(st.sampled_from([1, 12, 2**23])))
        patch.setattr(dask_cuts, "_KEPT_BYTES", data.draw(st.sampled_from([200, 2**27])))
        patch.setattr(dask_cuts, "MANY_OUTPUTS", 3)
        check_grid(lambda: fm.evaluate(metrics=metrics, **lazy), **call)
        check_grid(stream, **call)


@pytest.mark.parametrize("chunks", [{"time": 2}, {"lat": 1}, {"time": 3, "lon": 2}])
@pytest.mark.parametrize("dim", [None, "time", ["lat", "lon"]])
def test_each_block_is_read_once_and_alone(chunks, dim, no_joining, monkeypatch):
    made, sizes, reduce = [], [], cpu.reduce

    def make(block):
        made.append(block.size)
        return block

    def noting(layout, chunk):
        sizes.append(chunk.rows * len(chunk.outputs))
        return reduce(layout, chunk)

    y, p = (xr.DataArray(each, dims=("time", "lat", "lon")).chunk(chunks) for each in (Y, P))
    lazy = y.copy(data=y.data.map_blocks(make, meta=np.empty(0)))
    monkeypatch.setattr(cpu, "reduce", noting)
    report = fm.evaluate(lazy, p, "mae", dim=dim)
    assert (sum(made), max(sizes)) == (Y.size, max(made))
    np.testing.assert_allclose(report["mae"], abs(y - p).mean(dim))


@pytest.mark.parametrize("chunks", [{"time": 3}, {"site": 2}])
def test_a_flat_data_array_is_not_loaded_whole(chunks, no_joining, monkeypatch):
    y, p = (xr.DataArray(each[..., 0], dims=("time", "site")).chunk(chunks) for each in (Y, P))
    expected = fm.mean_absolute_error(y.values, p.values)
    monkeypatch.setattr(da.Array, "__array__", None)
    assert fm.mean_absolute_error(y, p.T) == pytest.approx(expected)
    assert fm.Accumulator("mae").update(y, p).result()["mae"] == pytest.approx(expected)


@pytest.mark.parametrize("axis", [None, 0, (1, 2)])
@pytest.mark.parametrize("bad", [np.nan, -3])
@pytest.mark.parametrize("chunks", [(5, 4, 3), (5, 6, 4), (12, 2, 4)])
def test_a_bad_value_is_named_by_its_index_in_the_whole(chunks, bad, axis, no_joining):
    y = Y.copy()
    y[11, 5, 3] = bad
    lazy = da.from_array(y, chunks)
    with pytest.raises(ValueError, match=r"index \(11, 5, 3\)\."):
        fm.evaluate(lazy, P, "msle", axis=axis)
    with pytest.raises(ValueError, match=r"index \(23, 5, 3\)\."):
        fm.Accumulator("msle", axis=0).update(Y, P).update(lazy, P)
    with pytest.raises(ValueError, match="row 11, column 5"):
        fm.evaluate(lazy[..., 3], P[..., 3], "msle")
