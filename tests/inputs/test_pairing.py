"""Which values are scored against which: indexes, columns, dimensions, and a column with itself."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._inputs import alignment

Y, P = pd.Series([1, 2, 6], [*"abc"]), pd.Series([6, 1, 2], [*"cab"])

SKLEARNS = "neg_mean_absolute_error"


class Fixed(RegressorMixin, BaseEstimator):
    def __init__(self, y_pred):
        self.y_pred = y_pred

    def predict(self, _):
        return self.y_pred


WAYS = {
    "drop-in": fm.mean_absolute_error,
    "scorer": lambda y, p: -fm.multi_scorer([SKLEARNS])(Fixed(p), None, y)[SKLEARNS],
    "xarray": lambda y, p: fm.mean_absolute_error(*(xr.DataArray(v, dims="k") for v in (y, p))),
    "dask": lambda y, p: fm.mean_absolute_error(
        dd.from_pandas(y, 2, sort=False), dd.from_pandas(p, 1, sort=False)
    ),
    "dask, cut alike": lambda y, p: fm.mean_absolute_error(
        *(dd.from_pandas(each, 2, sort=False) for each in (y, p))
    ),
}


OURS = {
    "evaluate": lambda y, p: fm.evaluate(y, p, "mae")["mae"],
    "stream": lambda y, p: fm.Accumulator("mae").update(y, p).result()["mae"],
    "chunks": lambda y, p: fm.evaluate_chunks([(y, p)], "mae")["mae"],
    "compare": lambda y, p: fm.compare(y, {"m": p}, "mae")["m"]["mae"].value,
    "our scorer": lambda y, p: -fm.get_scorer("neg_mae")(Fixed(p), None, y),
    "own loss": lambda y, p: fm.metric(lambda y, p: abs(y - p))(y, p),
    "dask": lambda y, p: OURS["evaluate"](*(dd.from_pandas(k, 2, sort=False) for k in (y, p))),
    "dask and pandas": lambda y, p: OURS["evaluate"](dd.from_pandas(y, 2, sort=False), p),
}


@pytest.mark.parametrize("way", OURS)
def test_the_same_labels_in_another_order_are_refused(way):
    score = OURS[way]
    with pytest.raises(ValueError, match=r"their index, but in another order.*reindex.*arrays"):
        score(Y, P)
    assert score(Y, P[Y.index]) == 0
    assert score(Y[1:], Y[:-1]) == 2.5


def test_features_in_another_order_than_their_truth():
    with pytest.raises(ValueError, match="X and y have the same labels"):
        fm.score(Fixed(Y), P.to_frame(), Y, batch_size=2)


@pytest.mark.parametrize("way", WAYS)
def test_scikit_learns_names_warn_and_pair_by_position(way):
    score = WAYS[way]
    with pytest.warns(UserWarning, match="their (index|coordinate 'k'), but in another") as caught:
        assert score(Y, P) == 10 / 3
    assert [warning.filename for warning in caught] == [__file__]
    assert score(Y, P[Y.index]) == 0
    assert score(Y[1:], Y[:-1]) == 2.5


@pytest.mark.parametrize(
    ("options", "name"),
    [({"sample_weight": P}, "sample_weight"), ({"by": P}, "by"), ({"by": {"k": P}}, r"by\['k'\]")],
)
def test_weights_and_labels_in_another_order(options, name):
    with pytest.raises(ValueError, match=f"y_pred and {name} have the same labels"):
        fm.evaluate(Y.to_numpy(), Y, "mae", **options)


def test_models_and_clusters_in_another_order():
    with pytest.raises(ValueError, match="the model 'a' and the model 'b' have"):
        fm.compare([1, 2, 6], {"a": Y, "b": P}, "mae")
    with pytest.raises(ValueError, match="y_true and cluster have"):
        fm.compare(Y, {"a": Y}, "mae", cluster=P)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_in_another_order(frame):
    first, swapped = frame({"a": [1], "b": [5]}), frame({"b": [5], "a": [1]})
    with pytest.warns(UserWarning, match="y_true and y_pred have the same labels in their columns"):
        assert fm.mean_absolute_error(first, swapped) == 4
    with pytest.raises(ValueError, match="The earlier chunks and that at row 1 have"):
        fm.Accumulator("mae").update(first, first).update(swapped, swapped)
    weights = pd.Series({"b": 1, "a": 0})
    with pytest.raises(ValueError, match="y_true and multioutput have"):
        fm.evaluate(first, [[0, 0]], "mae", multioutput=weights)
    plain = np.ones((1, 2))
    saved = pickle.dumps(fm.Accumulator("mae").update(first, first).update(plain, plain))
    with pytest.raises(ValueError, match="The earlier chunks and that at row 2 have"):
        pickle.loads(saved).update(swapped, swapped)
    with pytest.raises(ValueError, match="The earlier chunks"):
        fm.evaluate_chunks([(first, first), (plain, plain), (swapped, swapped)], "medae")
    assert fm.mean_absolute_error(first, frame({"b": [1], "c": [5]})) == 0


DAY = pd.Timestamp("2026-01-01")
INDEXES = {
    "integers": pd.Index,
    "small integers": lambda v: pd.Index(v, "int8"),
    "nullable": lambda v: pd.Index([each or None for each in v], "Int64"),
    "floats": lambda v: pd.Index([each or np.nan for each in v], float),
    "text": lambda v: pd.Index(map(str, v)),
    "categories": lambda v: pd.CategoricalIndex(map(str, v)),
    "times": lambda v: DAY.tz_localize("UTC") + pd.to_timedelta(v, "h"),
    "periods": lambda v: (DAY + pd.to_timedelta(v, "D")).to_period("D"),
    "levels": lambda v: pd.MultiIndex.from_tuples([(str(each // 2), each % 2) for each in v]),
    "the same levels": lambda v: pd.MultiIndex.from_product([[*"abc"], [0, 1]])[v],
}


@pytest.mark.parametrize("kind", INDEXES)
@given(first=st.lists(st.integers(0, 4), min_size=1, max_size=7), draw=st.data())
def test_any_two_indexes(kind, first, draw):
    others = st.lists(st.integers(0, 4), min_size=len(first), max_size=len(first))
    second = draw.draw(st.permutations(first) | others)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alignment, "_BLOCK_ROWS", 3)
        found = alignment.is_reordered(INDEXES[kind](first), INDEXES[kind](second))
    assert found == (first != second and sorted(first) == sorted(second))


def test_indexes_of_unlike_types():
    counting, days = pd.RangeIndex(3), pd.date_range(DAY, periods=3)
    for other in (counting[::-1], pd.Index([2, 0, 1]), pd.Index([2.0, 0, 1])):
        assert alignment.is_reordered(counting, other)
    assert alignment.is_reordered(days.as_unit("s"), days.as_unit("ms")[::-1])
    kinds = [make([0, 1, 2]) for make in INDEXES.values()] + [counting, pd.RangeIndex(1, 4)]
    assert not any(alignment.is_reordered(first, second) for first in kinds for second in kinds)


@pytest.mark.parametrize("values", [[[1, 2], [8, 4]], [[1, 2, 9], [8, 4, 0]]])
def test_dimensions_are_paired_by_name(values):
    y = xr.DataArray(values, dims=("time", "site"))
    for way in ("drop-in", "evaluate", "stream", "chunks"):
        assert (WAYS | OURS)[way](y, (y + 1).T) == 1
    assert fm.mean_absolute_error(y, (y + 1).rename(time="step", site="place")) == 1
    with pytest.raises(ValueError, match="sample_weight lies along 'site'"):
        fm.mean_absolute_error(y[:, :2], y[:, :2], sample_weight=y[0, :2])
    y["site"] = range(y.shape[1])
    with pytest.warns(UserWarning, match="coordinate 'site'"):
        fm.mean_absolute_error(y, y[:, ::-1].T)


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("id,y\n1,10\n2,20\n3,30\n")
    Path("s.csv").write_text("id,y\n3,32\n1,12\n2,18\n")


@pytest.mark.parametrize("command", ["score t.csv s.csv --require rmse<1", "compare *.csv"])
@pytest.mark.parametrize("spelling", ["y", "Y"])
def test_a_column_against_itself_in_stacked_files(command, spelling, two_files, capsys):
    assert main([*command.split(), "--true", "y", "--pred", spelling]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert "2 files are stacked" in err
    assert "the same column, 'y'" in err


def test_a_column_against_itself_in_one_table(two_files, capsys):
    frame = pd.read_csv("t.csv")
    frame.to_parquet("t.parquet")
    lazy, stream = pl.scan_csv("t.csv"), pa.table(frame).to_reader()
    for source in ("t.csv", "t.parquet", frame, lazy, stream, dd.from_pandas(frame, 2)):
        with pytest.raises(ValueError, match="the same column, 'y'"):
            fm.evaluate_table(source, ["id", "y"], ["y", " Y"], "mae")
    with pytest.raises(ValueError, match="the same column"):
        fm.compare_table(frame, "y", ["id", "y"], "mae")
    with pytest.raises(ValueError, match="the same column, 'y', of the same file"):
        fm.evaluate_table("t.csv", "y", "y", predictions="./t.csv", on="id")
    assert fm.evaluate_table("t.csv", "y", "id", "mae", predictions="t.csv", on="id")["mae"] == 18
    assert fm.evaluate_table(frame.assign(Y=0), "y", "Y", "mae")["mae"] == 20

    np.save("y.npy", frame["y"])
    assert main(["score", "y.npy", "./y.npy", "--require", "rmse<1"]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert "the same file" in err


def test_labels_in_another_order_on_a_grid():
    frame = pd.DataFrame({"a": [1, 2], "b": [5, 3]}, index=["x", "z"])
    across, down = pd.Series({"b": 1, "a": 2}), pd.Series({"z": 1, "x": 2})
    for options in (
        {"axis": 1, "sample_weight": across},
        {"axis": -1, "by": across},
        {"axis": -2, "by": {"k": down}},
        {"axis": 1, "multioutput": down},
        {"axis": (0, 1), "sample_weight": frame[["b", "a"]]},
        {"axis": 1, "y_pred": frame[::-1]},
    ):
        with pytest.raises(ValueError, match="same labels"):
            fm.evaluate(**{"y_true": frame, "y_pred": frame, "metrics": "mae"} | options)
    with pytest.raises(ValueError, match="The earlier chunks and"):
        fm.Accumulator("mae", axis=1).update(frame, frame).update(frame[::-1], frame[::-1])
    assert fm.evaluate(frame, frame, "mae", axis=1, sample_weight=across[::-1]).n == 2


def test_accumulators_whose_columns_are_in_another_order():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 5]})
    first, second = (fm.Accumulator("mae").update(y, y) for y in (frame, frame[["b", "a"]]))
    with pytest.raises(ValueError, match="in another order"):
        first.merge(second)


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 3, 4)])
def test_coordinates_that_differ_are_refused_at_any_rank(shape):
    dims = ("time", "lat", "lon")[-len(shape) :]
    y = xr.DataArray(np.ones(shape), {"lon": [0, 90, 180, 270]}, dims)
    p = y.assign_coords(lon=[-180, -90, 0, 90])
    for way in ("evaluate", "stream", "chunks", *["compare"] * (len(shape) == 1)):
        assert OURS[way](y, y + 1) == 1
        with pytest.raises(ValueError, match="differ in the coordinate 'lon'"):
            OURS[way](y, p)
    if len(shape) == 2:
        assert fm.mean_absolute_error(y, p) == 0
        with pytest.raises(ValueError, match="differ in the coordinate 'lon'"):
            fm.Accumulator("mae").update(y, y).update(p, p)


def test_the_coordinate_of_weights_and_one_that_is_no_index():
    y = xr.DataArray([1.0, 2], {"site": [*"ab"], "height": ("site", [10, 2])}, "site")
    with pytest.raises(ValueError, match="sample_weight differ in the coordinate 'site'"):
        fm.evaluate(y, [1, 2], "mae", sample_weight=y.assign_coords(site=[*"bc"]))
    with pytest.raises(ValueError, match="coordinate 'height'"):
        fm.evaluate(y, y.assign_coords(height=("site", [2, 2])), "mae")


@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_fill_value_is_missing(attribute, lazy):
    fill = np.float32(9.96921e36)
    y = xr.DataArray(np.float32([1, fill, 5]), dims="time", attrs={attribute: fill})
    y = y.chunk(time=2) if lazy else y
    for options in ({}, {"dim": "time"}):
        report = fm.evaluate(y, [2, 2, 2], "mae", nan_policy="omit", **options)
        assert (report["mae"], report.n_omitted) == (2, 1)
    with pytest.raises(ValueError, match="missing value at row 1"):
        fm.evaluate([2, 2, 2], y, "mae")
    assert fm.compare([2, 2, 2], {"m": y}, "mae", nan_policy="omit")["m"]["mae"].value == 2
    members = fm.Ensemble(y.expand_dims("row"), axis="time")
    assert fm.evaluate([0], members, "mae", nan_policy="omit")["mae"] == 3
    assert fm.evaluate([8], [0], "mase", history=fm.History(y, season=2))["mase"] == 2
    assert attribute in y.attrs


def test_packed_values_are_unpacked():
    attrs = {"scale_factor": 0.5, "add_offset": 270.0, "_FillValue": np.int16(-32767)}
    y = xr.DataArray(np.int16([2, -32767, 8]), dims="time", attrs=attrs)
    assert fm.evaluate(y, [270, 0, 270], "mae", nan_policy="omit")["mae"] == 2.5


@pytest.mark.parametrize("way", ["evaluate", "stream", "compare"])
def test_units_that_differ_are_shown(way):
    y, p = (xr.DataArray([1.0, 2], dims="time", attrs={"units": each}) for each in ("K", "degC"))
    with pytest.warns(UserWarning, match="y_true are 'K', and those of .* are 'degC'"):
        OURS[way](y, p)
    assert OURS[way](y, y) == OURS[way](y, p.drop_attrs()) == 0


@pytest.mark.parametrize("labels", [[0.1, 0.5, 0.9], np.float32([0.1, 0.5, 0.9]), [10, 50, 90]])
def test_levels_that_contradict_their_labels(labels):
    field = xr.DataArray([[0.0, 2, 6]], {"quantile": labels}, ("row", "quantile"))
    frame = field.to_pandas()
    for values, axis in (
        (field, "quantile"),
        (field.T, 0),
        (frame, -1),
        (frame.rename(columns=str), 1),
    ):
        right = fm.Quantiles(values, [0.1, 0.5, 0.9], axis=axis)
        assert fm.evaluate([1], right, "mae")["mae"] == 1
        with pytest.raises(ValueError, match=r"levels are given as \[0.5, 0.1, 0.9\], but"):
            fm.evaluate([1], fm.Quantiles(values, [0.5, 0.1, 0.9], axis=axis), "mae")
    assert fm.evaluate([1], fm.Quantiles(pd.DataFrame([[0, 1]]), [0.5, 0.9]), "mae")["mae"] == 1


def test_a_scale_factor_that_is_an_integer():
    y = xr.DataArray(np.int8([100, -1]), attrs={"_FillValue": -1, "scale_factor": np.int8(2)})
    assert fm.evaluate(y, [199, 0], "mae", nan_policy="omit")["mae"] == 1


def test_attributes_of_floats():
    y = xr.DataArray(np.float32([1, -999.9]), attrs={"missing_value": -999.9, "scale_factor": 1})
    assert fm.evaluate(y, [2, 2], "mae", nan_policy="omit")["mae"] == 1
    with pytest.raises(ValueError, match="still has the attribute scale_factor"):
        fm.evaluate(y.assign_attrs(scale_factor=0.01), [2, 2], "mae")


def test_coordinates_that_differ_by_rounding_agree():
    y = xr.DataArray([1.0, 2], {"lat": [0.1, 0.1 + 0.2]})
    for lat in (np.float32([0.1, 0.3]), [0.1, 0.3]):
        assert OURS["evaluate"](y, y.assign_coords(lat=lat)) == 0
    close = y.assign_coords(lat=[1e9, 1e9 + 1])
    with pytest.raises(ValueError, match="differ in the coordinate"):
        OURS["evaluate"](close, y.assign_coords(lat=np.float32([1e9, 1e9])))


def test_reordered_labels_that_are_spelled_otherwise():
    for own, other in ((["a", "b"], ["B", "A"]), ([1, 2], ["2", "1"]), ([1, 2], [2.0, 1.0])):
        with pytest.raises(ValueError, match="same labels in their columns"):
            OURS["evaluate"](*(pd.DataFrame([[1, 5]], columns=each) for each in (own, other)))
    y = pd.Series(range(4), pd.MultiIndex.from_product([[*"ab"], [1, 2]], names=["id", "t"]))
    assert OURS["evaluate"](y, y.swaplevel()) == 0
    with pytest.raises(ValueError, match="same labels in their index"):
        OURS["evaluate"](y, y.swaplevel().sort_index())


def test_levels_that_contradict_the_columns_of_a_table():
    frame = pd.DataFrame({"y": [1], "0.1": 0, "0.5": 2})
    assert (
        fm.evaluate_table(frame, "y", fm.Quantiles(["0.5", "0.1"], [0.5, 0.1]), "mae")["mae"] == 1
    )
    with pytest.raises(ValueError, match="levels are given as"):
        fm.evaluate_table(frame, "y", fm.Quantiles(["0.1", "0.5"], [0.5, 0.1]), "mae")
