"""A prediction with dimensions that the truth lacks."""

import tracemalloc

import numpy as np
import pytest

import fastmetrics as fm

xr = pytest.importorskip("xarray")

RNG = np.random.default_rng(0)
COORDS = {"lead": [6, 12, 18], "time": np.arange(20), "lat": [0.0, 30, 60, 80]}
P = xr.DataArray(RNG.normal(size=(3, 20, 4)), COORDS)
Y = xr.DataArray(RNG.normal(size=(20, 4)), {k: COORDS[k] for k in ("time", "lat")})
AREA = np.cos(np.deg2rad(Y.lat))


@pytest.mark.parametrize("dim", [["time"], ["time", "lat"], ["lead", "lat"], list(COORDS)])
def test_weighted_scores_agree_with_xarray(dim):
    found = fm.evaluate(Y, P, ["rmse", "bias"], dim=dim, sample_weight=AREA).to_xarray()
    errors = -(Y - P)
    xr.testing.assert_allclose(found["rmse"], (errors**2).weighted(AREA).mean(dim) ** 0.5)
    xr.testing.assert_allclose(found["bias"], errors.weighted(AREA).mean(dim))


def test_streams_and_dask_repeat_the_truth_too():
    expected = abs(Y - P).median("time")
    scores = fm.Accumulator("medae", dim="time")
    for steps in (slice(0, 7), slice(7, 20)):
        scores.update(Y.isel(time=steps), P.isel(time=steps))
    xr.testing.assert_allclose(scores.result().to_xarray()["medae"], expected)
    chunks = fm.evaluate_chunks([(Y, P)], "medae", dim="time")
    xr.testing.assert_allclose(chunks.to_xarray()["medae"], expected)
    pytest.importorskip("dask.array")
    lazy_y, lazy_p = Y.chunk(time=8), P.chunk(lead=1, time=5)
    for y, p in ((lazy_y, lazy_p), (Y, lazy_p), (lazy_y, P)):
        found = fm.evaluate(y, p, "medae", dim="time").to_xarray()["medae"]
        xr.testing.assert_allclose(found, expected)


def test_a_series_of_truth_that_states_its_own_lead_time():
    y, p = Y.isel(lat=0, drop=True).assign_coords(lead=0), P.isel(lat=0, drop=True)
    found = fm.evaluate(y, p, "mae", dim="time").to_xarray()["mae"]
    xr.testing.assert_allclose(found, abs(y.drop_vars("lead") - p).mean("time"))


def test_members_and_quantiles_may_have_a_lead_time():
    members = P + xr.DataArray([-1.0, 0.2, 2], dims="member")
    for forecast in (
        fm.Ensemble(members.transpose("member", ...), axis="member"),
        fm.Quantiles(members, [0.1, 0.5, 0.9], axis="member"),
        fm.Quantiles({0.1: P - 1, 0.9: P + 1}),
    ):
        found = fm.evaluate(Y, forecast, dim="time")
        assert found == fm.evaluate(Y + 0 * P, forecast, dim="time")


@pytest.mark.parametrize(
    ("y_pred", "options", "message"),
    [
        (P, {}, "name the dimensions to reduce with dim"),
        (P, {"axis": 0}, "name the dimensions to reduce with dim"),
        (P, {"dim": "time", "multioutput": "uniform_average"}, "average the scores along 'lead'"),
        (P.rename(lead="member"), {"dim": "time"}, r"Ensemble\(y_pred, axis='member'\)"),
        (P.rename(lead="quantile"), {"dim": "time"}, r"Quantiles\(y_pred, levels, axis="),
        (P.rename(lat="latitude"), {"dim": "time"}, "paired by name"),
        (fm.Ensemble(P.expand_dims(run=2).transpose(..., "lead")), {"dim": "time"}, "Say by name"),
    ],
)
def test_a_dimension_that_may_be_a_mistake_is_refused(y_pred, options, message):
    with pytest.raises(ValueError, match=message):
        fm.evaluate(Y, y_pred, "mae", **options)


def test_the_truth_is_not_copied():
    y = xr.DataArray(np.ones((50, 2000)), dims=["time", "x"])
    p = xr.DataArray(np.zeros((20, 50, 2000)), dims=["lead", "time", "x"])

    def score():
        fm.evaluate(y, p, "mae", dim=["time", "x"])
        fm.compare(y, {"a": p, "b": p}, "mae", dim=["time", "x"], confidence=None)

    score()
    tracemalloc.start()
    score()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.nbytes / 10
