"""Quantiles and ensembles, in every mode, against their definitions."""

import itertools
import json
import math
import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import properscoring
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from utilsforecast import losses

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._cpu import derived_columns
from fastmetrics._engine import update
from fastmetrics._io import arrow
from tests.helpers import (
    EVERY_NAME,
    FIVE_LEVELS,
    OF_ENSEMBLES,
    OF_QUANTILES,
    assert_same,
    uncertain_scores,
)

NAN = math.nan
RANDOM = np.random.default_rng(0)
ROWS = 300
Y, W, SHOP = RANDOM.lognormal(size=ROWS) + 1, RANDOM.random(ROWS), RANDOM.choice([*"abc"], ROWS)
VALUES = np.sort(RANDOM.lognormal(size=(ROWS, 5)))[:, np.argsort(np.argsort(FIVE_LEVELS))]
GAPPED = np.where(RANDOM.random(VALUES.shape) < 0.03, NAN, VALUES)
GAPPED[7] = NAN
NAMES = [f"m{k}" for k in range(5)]
FRAME = pd.DataFrame(GAPPED, columns=NAMES).assign(y=Y, w=W, shop=SHOP)

KINDS = {
    "quantiles": (lambda values, **how: fm.Quantiles(values, FIVE_LEVELS, **how), OF_QUANTILES),
    "ensemble": (fm.Ensemble, OF_ENSEMBLES),
}
each_kind = pytest.mark.parametrize(("wrap", "metrics"), KINDS.values(), ids=KINDS)


def scores(*arguments, **options):
    return list(fm.evaluate(*arguments, **options).values())


def test_the_cases_that_other_libraries_get_wrong():
    assert scores([10, 30], fm.Quantiles({0.1: [8, 20], 0.9: [14, 28]}), "wql") == pytest.approx(
        [0.085]
    )
    with pytest.warns(RuntimeWarning, match="cross in 1 row:"):
        crossed = scores([5], fm.Quantiles([[6, 3]], [0.1, 0.9]), ["coverage@0.8", "winkler@0.8"])
    assert crossed == [0, 27]
    on_bounds = fm.Quantiles({0.1: [0, 1, 2, 5], 0.9: [0, 5, 8, 7]})
    assert scores([0, 5, 9, 4], on_bounds, "coverage@0.8") == [0.5]
    both = ["crps", "crps_fair"]
    assert scores([3], fm.Ensemble([[0, 2, 7]]), both) == pytest.approx([10 / 9, 1 / 3])
    gapped = fm.Ensemble([[2, NAN, 6, 7]])
    assert scores([3], gapped, both, nan_policy="omit") == pytest.approx([14 / 9, 1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.data())
def test_any_grid_against_the_definitions(data):
    of_quantiles, random = (
        data.draw(st.booleans()),
        np.random.default_rng(data.draw(st.integers(0, 99))),
    )
    wrap, metrics = KINDS["quantiles" if of_quantiles else "ensemble"]
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 9]), min_size=1, max_size=3))
    count = 5 if of_quantiles else data.draw(st.sampled_from([1, 2, 3, 9, 12]))
    reduced = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(1, 3))]
    dtype, offset = data.draw(st.sampled_from([("f8", 0), ("f4", 0), ("f8", 1e9)]))
    y, values = (
        (random.normal(size=size).round(1) + offset).astype(dtype)
        for size in (shape, (*shape, count))
    )
    for array in (y, values):
        array[random.random(array.shape) < data.draw(st.sampled_from([0, 0.1]))] = NAN
    w = random.integers(1, 4, shape) / 2

    axis = data.draw(st.integers(0, len(shape)))
    stored = np.array(np.moveaxis(values, -1, axis), order=data.draw(st.sampled_from("CF")))
    prediction = wrap(stored, axis=axis)
    if of_quantiles and data.draw(st.booleans()):
        prediction = fm.Quantiles(dict(zip(FIVE_LEVELS, np.moveaxis(stored, axis, 0), strict=True)))
    before = stored.copy()
    report = fm.evaluate(y, prediction, metrics, sample_weight=w, axis=reduced, nan_policy="omit")
    np.testing.assert_equal(stored, before)

    for cell in np.ndindex(np.shape(report["mae"])):
        kept = iter(cell)
        at = tuple(slice(None) if k in reduced else next(kept) for k in range(len(shape)))
        rows = y[at].ravel(), values[at].reshape(-1, count), w[at].ravel()
        for name, expected in uncertain_scores(*rows, of_quantiles).items():
            # The members' mean is a prediction like any other, and so is rounded to float64.
            near = 1e-15 + 2e-16 * offset * (name == "mae")
            got = np.asarray(report[name])[cell]
            assert got == pytest.approx(expected, rel=1e-12, abs=near, nan_ok=True), name


@pytest.mark.parametrize("count", [*range(1, 20), 31, 32, 33, 50, 129, 1000])
def test_crps_agrees_with_properscoring(count):
    y, members = RANDOM.normal(size=211), RANDOM.normal(size=(211, count))
    expected = properscoring.crps_ensemble(y, members).mean()
    assert scores(y, fm.Ensemble(members), "crps") == pytest.approx([expected], rel=1e-12)


def test_quantiles_agree_with_utilsforecast():
    table = pd.DataFrame(VALUES, columns=NAMES).assign(y=Y, unique_id=SHOP)
    table = table.assign(**{"a-lo-80": table["m1"], "a-hi-80": table["m2"]})
    y_pred = fm.Quantiles(NAMES, FIVE_LEVELS)
    report = fm.evaluate_table(table, "y", y_pred, ["wql", "coverage@0.8"], by="unique_id")
    wql = losses.scaled_crps(table, {"a": NAMES}, np.array(FIVE_LEVELS))["a"]
    assert report["wql"] == pytest.approx(wql.to_numpy(), rel=1e-12)
    assert report["coverage@0.8"] == pytest.approx(
        losses.coverage(table, ["a"], 80)["a"].to_numpy()
    )


@each_kind
def test_every_other_metric_scores_the_point(wrap, metrics):
    point = VALUES[:, 0] if "wql" in metrics else VALUES.mean(axis=1)
    names = [name for name in EVERY_NAME if name != "pinball" or "wql" in metrics]
    options = {"metrics": names, "sample_weight": W, "by": SHOP}
    got, expected = fm.evaluate(Y, wrap(VALUES), **options), fm.evaluate(Y, point, **options)
    for name in names:
        assert got[name] == pytest.approx(expected[name], rel=1e-11), name


def test_the_default_metrics():
    assert list(fm.evaluate(Y, fm.Ensemble(VALUES))) == ["crps", "rmse", "spread"]
    five = fm.evaluate(Y, fm.Quantiles(VALUES, np.array(FIVE_LEVELS, "f4")))
    assert list(five) == ["wql", "coverage@0.5", "coverage@0.8"]
    assert list(fm.evaluate(Y, fm.Quantiles({0.3: Y, 0.5: Y}))) == ["wql"]
    assert list(fm.evaluate(Y, fm.Quantiles({0.025: Y, 0.975 + 1e-10: Y}))) == [
        "wql",
        "coverage@0.95",
    ]


def in_chunks(wrap):
    for at in np.array_split(np.arange(ROWS), [0, 1, 120]):
        yield {"y_true": Y[at], "y_pred": wrap(GAPPED[at]), "sample_weight": W[at], "by": SHOP[at]}


def merged(wrap, **options):
    total = fm.Accumulator(**options)
    for chunk in in_chunks(wrap):
        total.merge(pickle.loads(pickle.dumps(fm.Accumulator(**options).update(**chunk))))
    return fm.Accumulator.from_bytes(total.to_bytes()).result()


def table(source, y_pred, **options):
    return fm.evaluate_table(source, "y", y_pred, sample_weight="w", by="shop", **options)


def arrays(y, y_pred, **options):
    return fm.evaluate(y, y_pred, sample_weight=W, by=SHOP, **options)


def with_lists(kind):
    lists = [None if np.isnan(row).all() else row.tolist() for row in GAPPED]
    column = pa.array(lists, kind, from_pandas=True)
    whole = pa.Table.from_pandas(FRAME).append_column("all", column)
    return pa.concat_tables([whole[:5], whole[5:7], whole[7:8], whole[8:]])


def saved(write, path):
    write(path)
    return path


LISTS = with_lists(pa.list_(pa.float64()))
MODES = {
    "chunks": lambda wrap, **how: fm.evaluate_chunks(lambda: in_chunks(wrap), **how),
    "chunks once": lambda wrap, **how: fm.evaluate_chunks(in_chunks(wrap), **how),
    "merged and saved": merged,
    "masked": lambda wrap, **how: arrays(Y, wrap(np.ma.masked_invalid(GAPPED)), **how),
    "a column": lambda wrap, **how: arrays(Y[:, None], wrap(GAPPED), **how),
    "a frame": lambda wrap, **how: arrays(FRAME["y"], wrap(FRAME[NAMES].astype("Float64")), **how),
    "a frame on its side": lambda wrap, **how: arrays(
        Y, wrap(pl.DataFrame(GAPPED.T), axis=0), **how
    ),
    "a Series of lists": lambda wrap, **how: arrays(Y, wrap(pl.from_arrow(LISTS)["all"]), **how),
    "xarray": lambda wrap, **how: arrays(
        xr.DataArray(Y, dims="t"), wrap(xr.DataArray(GAPPED.T, dims=["m", "t"]), axis="m"), **how
    ),
    "dask": lambda wrap, **how: arrays(Y, wrap(da.from_array(GAPPED.T, (2, 70)), axis=0), **how),
    "dask's truth": lambda wrap, **how: arrays(da.from_array(Y, 70), wrap(GAPPED), **how),
    "pandas": lambda wrap, **how: table(FRAME, wrap(NAMES), **how),
    "lazy": lambda wrap, **how: table(pl.from_pandas(FRAME).lazy(), wrap(NAMES), **how),
    "csv": lambda wrap, **how: table(saved(FRAME.to_csv, "f.csv"), wrap(NAMES), **how),
    "partitions": lambda wrap, **how: table(
        dd.from_pandas(FRAME, npartitions=3), wrap(NAMES), **how
    ),
    "lists": lambda wrap, **how: table(LISTS, wrap("all"), **how),
    "fixed lists": lambda wrap, **how: table(
        with_lists(pa.list_(pa.float64(), 5)), wrap("all"), **how
    ),
    "pandas' lists": lambda wrap, **how: table(LISTS.to_pandas(), wrap("all"), **how),
    "parquet's lists": lambda wrap, **how: table(
        saved(lambda path: pq.write_table(LISTS, path), "f.parquet"), wrap("all"), **how
    ),
}


@each_kind
@pytest.mark.parametrize("mode", MODES)
def test_every_mode(mode, wrap, metrics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = arrays(Y, wrap(GAPPED), metrics=metrics, nan_policy="omit")
    monkeypatch.setattr(update, "_SLICE_VALUES", 128)
    monkeypatch.setattr(derived_columns, "_FEWEST_VALUES", 1)
    monkeypatch.setattr(derived_columns, "_MOST_VALUES", 1)
    monkeypatch.setattr(arrow, "BATCH_VALUES", 900)
    assert_same(MODES[mode](wrap, metrics=metrics, nan_policy="omit"), expected)
    for place, shop in enumerate("abc"):
        own = uncertain_scores(*(each[shop == SHOP] for each in (Y, GAPPED, W)), "wql" in metrics)
        assert {name: expected[name][place] for name in own} == pytest.approx(own, rel=1e-12)


@each_kind
def test_a_median_that_must_be_read_again(wrap, metrics, tiny_budget):
    expected = merged(wrap, metrics=metrics, nan_policy="omit")
    assert_same(MODES["chunks"](wrap, metrics=metrics, nan_policy="omit"), expected)


@each_kind
@pytest.mark.parametrize("dim", ["time", ["lat", "time"], "lon"])
@pytest.mark.parametrize("chunks", [None, {"time": 4}, {"lat": 2, "lon": 3, "m": 2}])
def test_a_field_by_the_names_of_its_dimensions(wrap, metrics, dim, chunks):
    y = xr.DataArray(Y.reshape(10, 5, 6), {"lat": np.arange(5.0)}, ["time", "lat", "lon"])
    field = xr.DataArray(GAPPED.reshape(10, 5, 6, 5), y.coords, [*y.dims, "m"])
    options = {"metrics": metrics, "nan_policy": "omit"}
    expected = fm.evaluate(y.data, wrap(field.data), axis=y.get_axis_num(dim), **options)
    field = field.transpose("lon", "m", "time", "lat")
    y_pred = wrap(field.chunk(chunks) if chunks else field, axis="m")
    assert_same(fm.evaluate(y, y_pred, dim=dim, **options), expected)
    assert_same(fm.Accumulator(dim=dim, **options).update(y, y_pred).result(), expected)
    with pytest.raises(ValueError, match="differ in the coordinate 'lat'"):
        fm.evaluate(y.assign_coords(lat=y.lat + 1), y_pred, dim=dim, **options)
    with pytest.raises(ValueError, match=r"along 'lat', which y_true has too.*axis='m'"):
        fm.evaluate(y, wrap(field), dim=dim, **options)


def test_several_outputs_of_a_table():
    y_pred = fm.Quantiles({0.5: ["m0", "m1"], 0.9: ["m2", "m4"]})
    options = {"multioutput": "raw_values", "nan_policy": "omit"}
    expected = fm.Quantiles(GAPPED[:, [[0, 2], [1, 4]]], [0.5, 0.9])
    got = fm.evaluate_table(FRAME, ["y", "w"], y_pred, **options)
    assert got == fm.evaluate(np.column_stack([Y, W]), expected, **options)


def test_crossed_rows_are_counted_once_in_every_mode():
    values = VALUES.copy()
    values[[3, 200, 201]] *= -1
    wrap, chunks = KINDS["quantiles"][0], np.array_split(np.arange(ROWS), 3)
    half = fm.Accumulator().update(Y[:150], wrap(values[:150]))
    for run in (
        lambda: fm.evaluate(Y, wrap(values), ["wql", "medae"], by=SHOP),
        lambda: fm.evaluate(Y, wrap(da.from_array(values, 100))),
        lambda: fm.evaluate(
            Y.reshape(-1, 6), wrap(da.from_array(values.reshape(-1, 6, 5), (50, 2, 5))), axis=0
        ),
        lambda: fm.evaluate_chunks([(Y[at], wrap(values[at])) for at in chunks]),
        lambda: pickle.loads(pickle.dumps(half)).update(Y[150:], wrap(values[150:])).result(),
        lambda: fm.compare(Y, {"a": wrap(values)}, ["wql", "medae"]),
    ):
        with pytest.warns(RuntimeWarning, match="cross in 3 rows") as caught:
            run()
        assert len(caught) == 1


def test_one_member():
    with pytest.warns(RuntimeWarning, match="crps_fair is not finite: it needs two members"):
        got = scores([1, 2], fm.Ensemble([[2], [5]]), ["crps", "crps_fair", "spread"])
    np.testing.assert_equal(got, [2, NAN, NAN])


def test_times():
    y, members = np.array([10], "m8[s]"), np.array([[9000, 13000]], "m8[ms]")
    assert scores(y, fm.Ensemble(members), ["crps", "mae"]) == [1000, 1000]


def test_results_do_not_depend_on_threads_or_on_other_metrics(set_threads):
    y, y_pred = RANDOM.normal(size=60_000), fm.Ensemble(RANDOM.normal(size=(60_000, 20)))
    found = set()
    for threads, others in itertools.product([1, 3], [[], ["crps"]]):
        set_threads(threads)
        found.add(tuple(scores(y, y_pred, ["spread", "mae", *others])[:2]))
    assert len(found) == 1


def test_memory_follows_neither_rows_nor_members():
    y, y_pred = np.ones(2**22), fm.Ensemble(np.broadcast_to(np.arange(8.0), (2**22, 8)))
    fm.evaluate(y[:2], fm.Ensemble([[1, 2]] * 2), "crps")
    tracemalloc.start()
    fm.evaluate(y, y_pred, "crps")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2


LOW_HIGH = fm.Quantiles({0.9: [3, 4], 0.1: [1, 2]})
REFUSALS = {
    "rmse needs the level 0.5, .* levels 0.1, 0.9": lambda: scores([1, 2], LOW_HIGH, "rmse"),
    "needs the level 0.025": lambda: scores([1, 2], LOW_HIGH, "coverage@0.95"),
    "needs the level 0.8": lambda: scores([1, 2], LOW_HIGH, "pinball@0.8"),
    "crps needs fastmetrics.Ensemble": lambda: scores([1, 2], LOW_HIGH, "crps"),
    "wql needs fastmetrics.Quantiles .* a plain": lambda: scores(Y, Y, "wql"),
    "needs its coverage after an '@'": lambda: scores([1, 2], LOW_HIGH, "coverage@80"),
    "numbers from 0 to 1": lambda: fm.Quantiles(VALUES, [10, 50, 90]),
    "'levels' parameter .* Got None": lambda: fm.Quantiles(VALUES),
    "0.5 is given twice": lambda: fm.Quantiles(VALUES, [0.5, 0.1, 0.5]),
    "leave out `levels`": lambda: fm.Quantiles({0.5: Y}, [0.5]),
    "5 quantiles to each true value, for 2": lambda: scores(Y, fm.Quantiles(VALUES, [0.1, 0.9])),
    r"\(300,\), and the members .* \(5, 300\)": lambda: scores(Y, fm.Ensemble(VALUES.T)),
    r"\(3,\), and the quantiles .* \(2,\)": lambda: scores([1, 2, 3], LOW_HIGH),
    "They need one axis more": lambda: scores(Y, fm.Ensemble(Y)),
    "has 0 members": lambda: scores(Y, fm.Ensemble(VALUES[:, :0])),
    "axis 2 is out of bounds": lambda: scores(Y, fm.Ensemble(VALUES, axis=2)),
    "no dimension 'm': give a number": lambda: scores(Y, fm.Ensemble(VALUES, axis="m")),
    "evaluate_table and compare_table take": lambda: scores(Y, fm.Ensemble(NAMES)),
    "fastmetrics.evaluate takes this": lambda: fm.r2_score(Y, fm.Ensemble(VALUES)),
    "at least one non-zero": lambda: scores([1, 2], LOW_HIGH, sample_weight=[0, 0]),
    r"y_pred contains NaN .* row 1 \(member 2\)": lambda: scores(
        [1, 2], fm.Ensemble([[1, 2, 3], [1, 2, NAN]])
    ),
    r"y_true contains NaN .* row 0\.": lambda: scores([NAN, 2], LOW_HIGH),
    r"infinity .* row 1 \(level 0.1\)": lambda: scores(
        [1, NAN], fm.Quantiles({0.9: [3, NAN], 0.1: [1, -math.inf]}), nan_policy="omit"
    ),
    r"too large for float64 at row 0 \(from its members": lambda: scores(
        [0], fm.Ensemble([[-1e200, 1e200]]), "spread"
    ),
    r"y_pred is -3.0 at row 1 \(from its members": lambda: scores(
        [1, 1], fm.Ensemble([[1, 2], [-2, -4]]), "msle"
    ),
    r"index \(1, 0, 1\) \(member 1\)": lambda: scores(
        np.ones((2, 1, 2)), fm.Ensemble([[[[1, 1], [1, 1]]], [[[1, 1], [1, NAN]]]]), axis=0
    ),
    r"row 7, column 'm0' \(member 0\)": lambda: table(
        FRAME.fillna(FRAME[:7].fillna(1)), fm.Ensemble(NAMES)
    ),
    "first has 2 values, and that at row 2 has 1": lambda: fm.evaluate_table(
        pa.table({"y": [1, 2, 3], "m": [[1, 2], None, [1]]}), "y", fm.Ensemble("m")
    ),
    "same levels": lambda: fm.compare(
        [1, 2], {"a": LOW_HIGH, "b": fm.Quantiles({0.5: [1, 2]})}, "wql"
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()


def test_an_accumulator_holds_one_form():
    total = fm.Accumulator()
    with pytest.raises(ValueError, match="NaN"):
        total.update([NAN], fm.Ensemble([[1, 2]]))
    before = total.update([1, 2], LOW_HIGH).to_bytes()
    for other in (np.ones(2), fm.Ensemble([[1], [2]]), fm.Quantiles({0.1: [1, 2], 0.8: [3, 4]})):
        with pytest.raises(ValueError, match=r"earlier rows have Quantiles at the levels 0.1, 0.9"):
            total.update(np.ones(2), other)
        with pytest.raises(ValueError, match="earlier rows have Quantiles"):
            total.merge(fm.Accumulator().update([1, 2], other))
    assert total.merge(fm.Accumulator()).to_bytes() == before
    total.reset()
    assert total.update([1, 2], [1, 3]).result() == fm.evaluate([1, 2], [1, 3])


def test_comparing_models_of_any_form():
    wrap = KINDS["quantiles"][0]
    models = {"point": VALUES[:, 2], "quantiles": wrap(GAPPED), "ensemble": fm.Ensemble(GAPPED)}
    metrics, shared = ["mae", "medae"], np.where(np.isnan(GAPPED).any(axis=1), NAN, Y)
    for cluster in (None, np.arange(ROWS) % 40):
        result = fm.compare(Y, models, metrics, cluster=cluster, nan_policy="omit")
        for name, y_pred in models.items():
            expected = scores(shared, y_pred, metrics, nan_policy="omit")
            assert [own.value for own in result[name].values()] == pytest.approx(expected)
            assert all(own.low < own.value < own.high for own in result[name].values())
    columns = {"few": fm.Ensemble(NAMES[:3]), "all": fm.Ensemble("all")}
    expected = fm.compare(
        Y, {"few": fm.Ensemble(GAPPED[:, :3]), "all": models["ensemble"]}, "crps", nan_policy="omit"
    )
    assert fm.compare_table(LISTS, "y", columns, "crps", nan_policy="omit") == expected


def test_coverage_is_better_nearer_its_nominal():
    y, ones = RANDOM.normal(size=4000), np.ones(4000)
    reaches = {"narrow": 1.0, "right": 1.28, "wide": 4.0}
    models = {k: fm.Quantiles({0.1: -v * ones, 0.9: v * ones}) for k, v in reaches.items()}
    rows = fm.compare(y, models, "coverage@0.8").to_dict()["rows"]
    assert [row["verdict"] for row in rows[3:]] == ["better", "worse"]


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("f.csv")
    start = ["score", "f.csv", "--true", "y", "--format", "json", "--nan-policy", "omit"]
    for flags, y_pred in (
        ("--quantile 0.1=m1 --quantile .9=m2", fm.Quantiles({0.1: "m1", 0.9: "m2"})),
        (" ".join(f"--member {name}" for name in NAMES), fm.Ensemble(NAMES)),
    ):
        assert main([*start, *flags.split(), "--plot", "f.png"]) == 0
        expected = fm.evaluate_table("f.csv", "y", y_pred, nan_policy="omit")
        assert json.loads(capsys.readouterr().out) == expected.to_dict()
    for flags, message in (
        ("--pred m0 --member m1", "Give one of"),
        ("--quantile 0.5=m0 --quantile .50=m1", "0.5 is given twice"),
        ("--pred m0 --metrics crps", "crps needs --member"),
    ):
        assert main([*start, *flags.split()]) == 2
        assert message in capsys.readouterr().err


def test_the_picture_of_quantiles():
    figure = fm.plot(Y, KINDS["quantiles"][0](GAPPED), sample_weight=W, nan_policy="omit")
    intervals, levels = (axes.lines[1].get_xydata() for axes in figure.axes)
    w, at = W * ~np.isnan(GAPPED).any(axis=1), dict(zip(FIVE_LEVELS, VALUES.T, strict=True))
    shares = {level: np.average(at[level] >= Y, weights=w) for level in sorted(at)}
    np.testing.assert_allclose(levels, list(shares.items()))
    expected = [(0.5, shares[0.75] - shares[0.25]), (0.8, shares[0.9] - shares[0.1])]
    np.testing.assert_allclose(intervals, expected)


@pytest.mark.filterwarnings("ignore:spread is not finite")
def test_the_rank_histogram_shares_ties_and_missing_members():
    members = [[1, 2, 3], [1, 2, 3], [0, 0, 0], [1, NAN, NAN]]
    (axes,) = fm.plot([0, 2, 0, 5], fm.Ensemble(members), nan_policy="omit").axes[:1]
    rows = [[1, 0, 0, 0], [0, 0.5, 0.5, 0], [0.25] * 4, [0, 0, 0.5, 0.5]]
    assert [bar.get_height() for bar in axes.patches] == pytest.approx(np.mean(rows, axis=0))


def test_members_whose_index_is_in_another_order():
    y, members = pd.Series(Y), pd.DataFrame(VALUES)[::-1]
    for y_pred in (
        fm.Ensemble(members),
        fm.Ensemble(members.T, axis=0),
        fm.Ensemble([members[0]] * 2, axis=0),
    ):
        with pytest.raises(ValueError, match="in another order"):
            fm.evaluate(y, y_pred)


def test_the_limit_on_members(monkeypatch):
    members = np.arange(100_001.0)[None]
    assert fm.evaluate([0], fm.Ensemble(members[:, :-1]), "mae")["mae"] == 49_999.5
    monkeypatch.delattr(derived_columns, "_derive_tile")  # so the refusal must come before any work
    table = pa.table({"y": [0.0], "all": members.tolist()})
    for call in (
        lambda: fm.evaluate([0], fm.Ensemble(members)),
        lambda: fm.compare([0], {"many": fm.Ensemble(members)}),
        lambda: fm.Accumulator().update([0], fm.Ensemble(members)),
        lambda: fm.evaluate_table(table, "y", fm.Ensemble("all")),
    ):
        with pytest.raises(ValueError, match=r"100,001 members .* the limit is 100,000"):
            call()
