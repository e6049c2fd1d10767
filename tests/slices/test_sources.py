"""Slices of every kind of table and column, and the calls that are refused."""

import datetime
import io
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from tests.slices.helpers import (
    FEATURES,
    PLANTED,
    assert_same_slices,
    noise,
    planted,
    wheres,
    worsened,
)

TABLE = planted().assign(size=np.random.default_rng(1).random(30_000).round(4))
TABLE["a"] = TABLE.a.map(dict(enumerate("uvwxyz")))
TABLE = worsened(TABLE.assign(is_large=TABLE["size"] > 0.9), {"is_large": True}, 1.4)
OVER = [*FEATURES, "size"]
EXPECTED = fm.find_slices(TABLE, "y", "p", OVER)


def test_a_column_of_many_numbers_is_cut_into_deciles():
    (found,) = (each for each in EXPECTED if "size" in each.where)
    report = fm.evaluate_table(TABLE, "y", "p", "mae", by=fm.bins("size", 10))
    assert found.where == {"size": report.groups[-1]}
    assert (found.n, found.value) == pytest.approx((report.n[-1], report["mae"][-1]), rel=1e-12)
    assert f"size in {report.groups[-1]}" in repr(EXPECTED)


@pytest.mark.parametrize(("count", "searched"), [(32, 32), (33, 10)])
def test_the_limit_of_distinct_numbers_even_if_they_come_late(count, searched):
    numbers = np.arange(33_000) * count // 33_000
    for column in (numbers, numbers / 4):
        assert fm.find_slices(noise(33_000).assign(k=column), "y", "p", "k").searched == searched


def test_categories_and_codes_are_not_binned(tmp_path):
    table = noise().assign(k=np.arange(30_000) % 50)
    assert fm.find_slices(table.astype({"k": "category"}), "y", "p", "k").searched == 50
    table.assign(k=table.k.map("{:04}".format)).to_csv(tmp_path / "codes.csv")
    assert fm.find_slices(tmp_path / "codes.csv", "y", "p", "k").searched == 50


def test_ids_are_searched_as_they_are_on_request(tmp_path):
    table = worsened(noise().assign(k=np.arange(30_000) % 100), {"k": 17}, 3)
    assert wheres(fm.find_slices(table, "y", "p", "k", categorical="k")) == [{"k": 17}]
    table.assign(k=table.k.astype(str).mask(table.index == 9000, "A12")).to_csv(tmp_path / "k.csv")
    with pytest.raises(ValueError, match=r"'A12' is not a number.*`categorical`"):
        fm.find_slices(tmp_path / "k.csv", "y", "p", "k")
    assert wheres(fm.find_slices(tmp_path / "k.csv", "y", "p", "k", categorical="k")) == [
        {"k": "17"}
    ]


@pytest.mark.parametrize("row", [50, 9000])
def test_an_infinite_feature_goes_in_the_last_bin(row, tmp_path):
    table = TABLE.assign(size=TABLE["size"].mask(TABLE.index == row, np.inf))
    table.to_csv(tmp_path / "rows.csv")
    for source in (table, tmp_path / "rows.csv"):
        (found,) = fm.find_slices(source, "y", "p", "size")
        assert found.where["size"].endswith("inf)")


def test_columns_that_are_named_by_integers_keep_those_names():
    table = planted().rename(columns=dict(zip(FEATURES, range(4), strict=True)))
    assert wheres(fm.find_slices(table, "y", "p", [0, 1, 2, 3]))[:2] == [{0: 1, 2: 4}, {1: 2}]


def test_bins_of_times_and_of_the_prediction():
    table = noise().assign(day=np.datetime64("2025-01-01") + np.arange(30_000) % 90)
    table = worsened(table.assign(month=table.day.dt.month), {"month": 2}, 2)
    (found,) = fm.find_slices(table, "y", "p", [fm.bins("day", "1mo"), "a"])
    assert pd.Timestamp(found.where["day"]) == datetime.datetime(2025, 2, 1)
    found = fm.find_slices(table, "y", "p", fm.bins("p", [97, 104]))
    assert {each.where["p"] for each in found} == {"(-inf, 97]", "(104, inf)"}


def test_frames_files_and_partitions_agree(tmp_path):
    for number, start in enumerate(range(0, len(TABLE), 7000)):
        TABLE[start : start + 7000].to_parquet(tmp_path / f"{number}.parquet")
    frame, paths = pl.from_pandas(TABLE), iter(sorted(tmp_path.glob("*.parquet")))
    for source in (frame, frame.lazy(), pa.table(TABLE), tmp_path, paths, dd.from_pandas(TABLE, 5)):
        assert_same_slices(fm.find_slices(source, "y", "p", OVER), EXPECTED)


def test_two_models_with_gaps_and_clusters_on_dask():
    table = TABLE.assign(old=noise().p.where(TABLE.index % 9 > 0), store=TABLE.index % 500)
    for options in ({"cluster": "store"}, {"block": 70}):
        on_dask, here = (
            fm.find_slices(source, "y", ["old", "p"], OVER, nan_policy="omit", **options)
            for source in (dd.from_pandas(table, 4), table)
        )
        assert_same_slices(on_dask, here)


def test_a_text_file_with_decimal_commas_gaps_and_two_spellings(tmp_path):
    table = TABLE.assign(size=TABLE["size"].where(TABLE.index % 50 > 0))
    spelled = table.assign(b=table.b.astype(str) + np.where(table.index % 2, "", ",0"))
    spelled.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", na_rep="NA")
    found, expected = (fm.find_slices(k, "y", "p", OVER) for k in (tmp_path / "rows.csv", table))
    assert wheres(found) == [{k: str(v) for k, v in where.items()} for where in wheres(expected)]
    np.testing.assert_allclose([k[1:] for k in found], [k[1:] for k in expected], rtol=1e-9)


def test_predictions_in_other_tables():
    table = TABLE.assign(key=TABLE.index, old=noise().p)
    sides = {
        "old": table[["key", "old"]].rename(columns={"old": "p"}),
        "p": table[["key", "p"]][::-1],
    }
    found = fm.find_slices(table.drop(columns="p"), "y", "p", OVER, predictions=sides, on="key")
    assert_same_slices(found, fm.find_slices(table, "y", ["old", "p"], OVER))


@pytest.mark.slow
def test_memory_does_not_follow_the_rows_and_a_bar_follows_each_read(tmp_path, capsys):
    table, peaks = planted(1_100_000), []
    for copies in (2, 5):
        for number in range(copies):
            table.to_parquet(tmp_path / f"{number}.parquet")
        tracemalloc.start()
        found = fm.find_slices(tmp_path, "y", "p", FEATURES, top=3, progress=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert wheres(found) == PLANTED
    assert peaks[1] < 1.2 * peaks[0]
    assert "read 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": "r2"}, "r2 is neither"),
        ({"metric": "medae"}, "medae is neither"),
        ({"metric": "bias"}, "bias is neither"),
        ({"metric": "mase"}, "mase is neither"),
        ({"metric": ["mae", "mse"]}, "one name"),
        ({"depth": 4}, "from 1 to 3"),
        ({"depth": 0}, "'depth'"),
        ({"top": 0}, "'top'"),
        ({"min_rows": 0.1}, "'min_rows'"),
        ({"confidence": None}, "'confidence'"),
        ({"over": []}, "'over'"),
        ({"over": ["a", "a"]}, "named twice"),
        ({"over": ["a", "sise"]}, "'size'"),
        ({"over": [f"k{k}" for k in range(101)]}, "5,050 combinations"),
        ({"categorical": "w"}, "'w', which is not a plain column"),
        ({"models": ["p", "w", "size"]}, "3 models"),
        ({"cluster": "a", "block": 3}, "not both"),
        ({"source": TABLE[:0]}, "no rows"),
        ({"source": TABLE.assign(p=TABLE.p.where(TABLE.index != 9000))}, "NaN .* at row 9000"),
        ({"source": TABLE.assign(p=np.nan), "nan_policy": "omit"}, "no score on all rows"),
        ({"source": TABLE.assign(y=0.0), "metric": "mape"}, "y_true is 0"),
        ({"source": TABLE.assign(p=-2.0), "metric": "msle"}, "less than or equal to -1"),
        ({"source": TABLE.assign(p=1e200), "metric": "mse"}, "no score on all rows"),
        ({"source": TABLE.assign(w=TABLE.w - 0.5), "sample_weight": "w"}, "negative weights"),
        ({"source": pa.table(TABLE).to_reader()}, "read only once"),
    ],
)
def test_refusals(changes, message):
    arguments = {"source": TABLE, "y_true": "y", "models": "p", "over": OVER} | changes
    with pytest.raises(ValueError, match=message):
        fm.find_slices(**arguments)


def test_an_open_file_is_read_from_where_it_stood():
    file = io.BytesIO()
    TABLE.to_parquet(file)
    file.seek(0)
    assert_same_slices(fm.find_slices(file, "y", "p", OVER), EXPECTED)


def test_too_many_cells_are_refused_before_the_later_rows_are_read():
    table = noise().assign(one=[f"x{k}" for k in range(30_000)])
    table = table.assign(two=table.one, p=table.p.where(table.index < 5000))
    with pytest.raises(ValueError, match=r"limit is 2,000,000.*'two', which has 4,096 or more"):
        fm.find_slices(table, "y", "p", ["one", "two"])


def test_a_files_numbers_are_never_taken_for_labels_because_of_how_they_are_written():
    table = TABLE.assign(price=TABLE["size"] * 5000, y=0.0, p=np.where(TABLE["size"] > 0.9, 5, 1))

    def search(prices):
        file = io.BytesIO(table.assign(price=prices).to_csv().encode())
        return fm.find_slices(file, "y", "p", "price")

    plain = table["price"].map("{:.2f}".format)
    assert wheres(search(table["price"].map("{:,.2f}".format))) == wheres(search(plain)) != []
    for prices in ("$" + plain, plain.mask(table.index == 5, "about 3")):
        with pytest.raises(ValueError, match="is not a number"):
            search(prices)
