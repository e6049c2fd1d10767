"""DataArrays in, and a Dataset out."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastmetrics as fm
from tests.helpers import pair

COORDS = {
    "time": pd.date_range("2026-01-28", periods=8),
    "lat": ("lat", np.linspace(-60, 60, 5, dtype="f4"), {"units": "degrees_north"}),
    "lon": [0, 120, 240],
    "site": (("lat", "lon"), np.reshape([*"abcdefghijklmno"], (5, 3))),
    "level": 500,
}
Y, P = (xr.DataArray(each, COORDS, ("time", "lat", "lon")) for each in pair(8, 5, 3))
W = np.cos(np.deg2rad(Y.lat.astype(float)))
DIMS = ["time", "lon", ["lat", "lon"], ["lon", "time"], ["time", "lat", "lon"]]


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("chunks", [None, {"time": 3}, {"lat": 2, "time": 5}])
def test_beside_xarrays_own_reductions(dim, chunks):
    y = Y.where(Y > 0.2)
    given = [each.chunk(chunks) if chunks else each for each in (y, P.transpose("lon", ...))]
    error = y - P
    weighted = xr.Dataset(
        {"rmse": np.sqrt((error**2).weighted(W).mean(dim)), "bias": -error.weighted(W).mean(dim)}
    )
    report = fm.evaluate(*given, list(weighted), dim=dim, sample_weight=W, nan_policy="omit")
    xr.testing.assert_allclose(report.to_xarray(), weighted, rtol=1e-12)
    np.testing.assert_array_equal(report.n_pairs, error.count(dim))

    plain = xr.Dataset({"medae": abs(error).median(dim), "max_error": abs(error).max(dim)})
    report = fm.evaluate(*given, list(plain), dim=dim, nan_policy="omit")
    xr.testing.assert_identical(report.to_xarray(), plain)


def test_groups_along_any_reduced_dimension():
    expected = abs(Y - P).groupby("time.month").mean(["lon", "time"])
    report = fm.evaluate(Y, P, "mae", dim=["lon", "time"], by={"month": Y.time.dt.month})
    xr.testing.assert_allclose(report.to_xarray()["mae"], expected)
    keys = {"month": Y.time.dt.month, "odd": np.arange(8) % 2 > 0}
    both = fm.evaluate(Y, P, "mae", dim="time", by=keys).to_xarray()
    assert (both["mae"].dims, both["month"].values.tolist()) == (
        ("group", "lat", "lon"),
        [1, 1, 2, 2],
    )
    with pytest.raises(ValueError, match="'lat' names more than one"):
        fm.evaluate(Y, P, "mae", dim="time", by={"lat": range(8)}).to_xarray()


def test_names_are_used_without_dim_too():
    flipped, errors = P.transpose("lon", "lat", "time"), abs(Y - P)
    pooled = fm.evaluate(Y, flipped, "mae", sample_weight=W)
    assert pooled["mae"] == pytest.approx(float(errors.weighted(W).mean()))
    assert pooled.to_xarray()["mae"].shape == ()
    for y, p, options in ((Y, flipped, {"axis": 0}), (Y.values, P, {"dim": "time"})):
        xr.testing.assert_allclose(
            fm.evaluate(y, p, "mae", **options).to_xarray()["mae"], errors.mean("time")
        )
    averaged = fm.evaluate(Y, P, "mae", dim=["time", "lon"], multioutput=W).to_xarray()
    xr.testing.assert_allclose(averaged["mae"], errors.weighted(W).mean())


def test_a_coordinate_with_no_dimension_may_differ():
    report = fm.evaluate(Y, P.assign_coords(level=850, model="new"), "mae", dim="time")
    assert set(report.to_xarray().coords) == {"lat", "lon", "site", "model"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "latt"}, r"no dimension 'latt': it has \('time', 'lat', 'lon'\)\. Did you"),
        ({"y_pred": P.rename(lon="x")}, r"'lon': 3}, and y_pred has .*'x': 3}"),
        ({"y_pred": P.mean("time")}, "y_pred.broadcast_like"),
        ({"y_pred": P[1:]}, r"{'time': 8, .* has {'time': 7"),
        ({"y_pred": P[:, ::-1]}, r"coordinate 'lat': at position 0 .*-60\.0.* the other .*60\.0"),
        ({"y_pred": P[::-1], "dim": None}, "y_true and y_pred differ in the coordinate 'time'"),
        ({"y_pred": P.assign_coords(site=P.site.copy(data=P.site[::-1].values))}, "'site'"),
        ({"sample_weight": W[::-1]}, "y_true and sample_weight differ in the coordinate 'lat'"),
        ({"sample_weight": W[:1]}, "coordinate 'lat': it has the sizes"),
        ({"sample_weight": W.rename(lat="y")}, "sample_weight has {'y': 5}"),
        ({"by": Y.lat > 0}, r"by has the dimensions \('lat',\).* \('time',\)"),
        ({"by": Y.time.dt.day[::-1]}, "y_true and by differ"),
        ({"by": [1, 2]}, "2 labels of 'group' for 8 places along 'time'"),
        ({"multioutput": P[0].T.drop_vars("time")}, "multioutput has the dimensions"),
        ({"y_pred": P.where(P.lon < 200).T}, r"index \(0, 0, 2\) of \('time', 'lat', 'lon'\)"),
    ],
)
def test_what_does_not_match(options, message):
    with pytest.raises(ValueError, match=message):
        fm.evaluate(**{"y_true": Y, "y_pred": P, "dim": "time"} | options)


STACKED = [each.stack(place=["lat", "lon"]) for each in (Y, P)]
ODD = [
    each.assign_coords(
        lon=np.array([b"a", b"b\xff", b"c"]),
        lat=np.arange(5) * np.timedelta64(6, "h"),
        depth=("lon", [0.5, np.nan, 1]),
        name=("lon", np.array(["é", "", "x"], object)),
    )
    for each in (Y, P)
]


@pytest.mark.parametrize("arrays", [(Y, P), STACKED, ODD, (Y.chunk(time=2), P.chunk(lat=1))])
def test_a_stream_keeps_its_coordinates(arrays):
    y, p = arrays
    first = fm.Accumulator(["mae", "medae"], dim="time").update(y[:3], p[:3])
    opened = fm.Accumulator.from_bytes(first.to_bytes())
    rest = pickle.loads(
        pickle.dumps(fm.Accumulator(["mae", "medae"], dim="time").update(y[5:], p[5:]))
    )
    got = opened.update(y[3:5], p[3:5]).merge(rest).result().to_xarray()
    expected = fm.evaluate(y, p, ["mae", "medae"], dim="time").to_xarray()
    xr.testing.assert_allclose(got, expected)
    xr.testing.assert_identical(got.coords.to_dataset(), expected.coords.to_dataset())
    chunks = [(y[:3], p[:3]), (y[3:], p[3:])]
    xr.testing.assert_allclose(fm.evaluate_chunks(chunks, list(got), dim="time").to_xarray(), got)


def test_chunks_on_other_coordinates_are_refused():
    scores = fm.Accumulator("mae", dim="time").update(Y, P)
    with pytest.raises(ValueError, match="earlier rows and these differ in the coordinate 'lat'"):
        scores.update(Y[:, ::-1], P[:, ::-1])
    with pytest.raises(ValueError, match=r"of \('lat', 'lon'\), and here .* of \('lon', 'lat'\)"):
        scores.update(Y.T, P)
    assert scores.result().n == 8
    scores.update(Y.assign_coords(level=850), P.drop_vars("level"))
    assert "level" not in scores.update(Y, P).result().to_xarray().coords


@pytest.mark.parametrize(
    "index", [pd.interval_range(0, 3), pd.date_range("2026", periods=3, tz="CET")]
)
def test_a_coordinate_that_cannot_be_saved(index):
    y = Y.assign_coords(lon=index)
    scores = fm.Accumulator("mae", dim="time").update(y, y)
    with pytest.raises(TypeError, match="cannot hold the coordinate 'lon'"):
        scores.to_bytes()
    assert scores.result().to_xarray().indexes["lon"].equals(y.indexes["lon"])


def test_two_calendars():
    y, p = (Y.convert_calendar(name) for name in ("noleap", "all_leap"))
    with pytest.raises(ValueError, match=r"coordinate 'time'.*NoLeap.*AllLeap"):
        fm.evaluate(y, p, dim="time")


SERIES = Y.isel(lat=0, lon=0, drop=True)
DATASET = xr.Dataset(
    {"rain": SERIES.assign_attrs(units="mm"), "wind": SERIES.assign_attrs(units="m/s")}
)
PAIR_CALLS = {
    "drop-in": fm.r2_score,
    "evaluate": fm.evaluate,
    "axis": partial(fm.evaluate, axis=0),
    "dim": partial(fm.evaluate, dim="time"),
    "update": lambda y, p: fm.Accumulator("mae").update(y, p),
    "later update": lambda y, p: fm.Accumulator("mae").update(SERIES, SERIES).update(y, p),
    "chunks": lambda y, p: fm.evaluate_chunks([(y, p)], "medae"),
    "compare": lambda y, p: fm.compare(y, {"old": SERIES, "new": p}),
    "plot": lambda y, p: fm.plot(y, p),
    "score": lambda y, p: fm.score(SimpleNamespace(predict=lambda _: p), SERIES.values, y),
}


@pytest.mark.parametrize("call", PAIR_CALLS)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset_is_refused_as_truth_or_prediction(call, lazy):
    dataset, array = (DATASET.chunk(), SERIES.chunk()) if lazy else (DATASET, SERIES)
    for y, p, name in [
        (dataset, dataset, "y_true"),
        (dataset, array, "y_true"),
        (array, dataset, "y_pred"),
    ]:
        with pytest.raises(TypeError, match=rf"{name} is an xarray Dataset. Pass each .*'rain'"):
            PAIR_CALLS[call](y, p)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fm.History(DATASET),
        lambda: fm.Ensemble(DATASET, axis="member"),
        lambda: fm.Quantiles(DATASET),
        lambda: fm.Quantiles(DATASET, [0.1, 0.9], axis="quantile"),
        lambda: fm.evaluate(SERIES, fm.Quantiles({0.1: SERIES, 0.9: DATASET})),
        lambda: fm.evaluate(DATASET, fm.Quantiles({0.1: SERIES, 0.9: SERIES})),
        lambda: fm.evaluate(SERIES, SERIES, sample_weight=DATASET),
        lambda: fm.History(DATASET, time="time"),
        lambda: fm.score(None, SERIES.values, DATASET, batch_size=2),
    ],
)
def test_a_dataset_is_refused_as_any_other_array(call):
    with pytest.raises(TypeError, match=r"is an xarray Dataset\. Pass each variable"):
        call()


def test_a_dataset_serves_as_a_dict():
    filled = (SERIES + 1).where(SERIES.time > SERIES.time[0], -999).assign_attrs(_FillValue=-999)
    models = xr.Dataset({"old": SERIES + 2, "new": filled})
    comparison = fm.compare(SERIES, models, "mae", nan_policy="omit", confidence=None)
    assert [comparison[name]["mae"].value for name in models] == pytest.approx([2, 1])
    keys = xr.Dataset({"month": SERIES.time.dt.month})
    assert fm.evaluate(SERIES, SERIES + 1, "mae", by=keys).groups == [1, 2]
    assert fm.evaluate(SERIES.chunk(), SERIES + 1, "mae", by=keys.chunk()).groups == [1, 2]
    levels = fm.Quantiles(xr.Dataset({0.1: SERIES - 1, 0.9: SERIES + 1}))
    assert fm.evaluate(SERIES, levels, "width@0.8")["width@0.8"] == pytest.approx(2)
