import json
import pickle
import uuid
import zoneinfo
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from tests.helpers import METRICS

Y, ZEROS = np.array([1.0, 2, 4, 8, 16]), np.zeros(5)
DAYS = [date(2024, 2, 29), date(2023, 1, 1), None, date(2024, 2, 29), None]
TIMES = [day and datetime(day.year, day.month, day.day, 12) for day in DAYS]
TEXT, NUMBERS = ["b", "a", None, "b", None], [7, -3, None, 7, None]
MASK = [False, False, True, False, True]

# Each has the second row first, then the first and fourth, then two with no label.
LABELS = {
    "list": (TEXT, TEXT),
    "several kinds of missing": (["b", np.str_("a"), np.nan, "b", pd.NA], TEXT),
    "floats": (np.array(NUMBERS, dtype=float), NUMBERS),
    "masked": (np.ma.array([7, -3, 7, 7, 0], mask=MASK), NUMBERS),
    "dates": (np.array(DAYS, dtype="M8[D]"), DAYS),
    "times": (np.array(TIMES, dtype="M8[ns]"), TIMES),
    "pandas text": (pd.Series(TEXT, index=[4, 3, 2, 1, 0]), TEXT),
    "pandas nullable": (pd.array(NUMBERS, dtype="Int8"), NUMBERS),
    "pandas categorical": (pd.Categorical(TEXT, categories=["z", "b", "a"]), TEXT),
    "pandas times": (pd.Series(TIMES), TIMES),
    "pandas zoned": (
        pd.Series(TIMES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        [t and t.replace(tzinfo=UTC) for t in TIMES],
    ),
    "polars text": (pl.Series(TEXT), TEXT),
    "polars categorical": (pl.Series(TEXT, dtype=pl.Categorical), TEXT),
    "polars enum": (pl.Series(TEXT, dtype=pl.Enum(["z", "a", "b"])), TEXT),
    "polars integers": (pl.Series(NUMBERS), NUMBERS),
    "polars floats": (pl.Series([7, -3, np.nan, 7, None], dtype=pl.Float64), NUMBERS),
    "polars dates": (pl.Series(DAYS), DAYS),
    "arrow": (pa.chunked_array([TEXT[:2], TEXT[2:]]), TEXT),
    "arrow dictionaries": (
        pa.chunked_array(pa.array(t).dictionary_encode() for t in (TEXT[:2], TEXT[2:])),
        TEXT,
    ),
    "arrow times": (pa.array(TIMES, pa.timestamp("ns")), TIMES),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_as_users_hold_them(kind):
    by, plain = LABELS[kind]
    saved = fm.Accumulator(["mae", "medae"]).update(Y, ZEROS, by=by).to_bytes()
    for report in (
        fm.evaluate(Y, ZEROS, ["mae", "medae"], by=by),
        fm.Accumulator.from_bytes(saved).result(),
    ):
        assert report.groups == [plain[1], plain[0], None]
        assert type(report.groups[0]).__module__ in ("builtins", "datetime")
        assert report["mae"].tolist() == report["medae"].tolist() == [2, 4.5, 10]
        assert report.n.tolist() == [1, 2, 2]
        json.dumps(report.to_dict())


@pytest.mark.parametrize(
    "by",
    [
        np.int8([127, -128]),
        np.array([2**64 - 1, 2**64 - 3], dtype="u8"),
        np.array([2**63 - 1, -(2**63)]),
        np.array([2**32 + 1, 2**32 - 1], dtype=">i8"),
        np.array([True, False]),
        np.array(["7", "007"]),
        pl.Series([5, 4]),
        pl.Series([True, False]),
        range(1, -1, -1),
        [2**80, 0.5],
    ],
)
def test_labels_come_back_as_they_were(by):
    report = fm.evaluate([1, 2], [0, 0], "mae", by=by)
    assert report.groups == list(by)[::-1]
    assert report["mae"].tolist() == [2, 1]


@pytest.mark.parametrize(
    "by", [[None] * 5, pl.Series([None] * 5), pa.nulls(5), pd.Series([np.nan] * 5)]
)
def test_every_label_missing(by):
    assert fm.evaluate(Y, ZEROS, "mae", by=by).groups == [None]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("store", "'by' parameter"),
        ({}, "'by' parameter"),
        ({1: TEXT}, "'by' parameter"),
        (TEXT[:4], r"4 labels of 'group' for 5 rows\.$"),
        ([TEXT, TEXT], "2 labels of 'group' for 5 rows. Give several keys as a dict"),
        (np.ones((5, 2)), r"shape \(5, 2\)"),
        ({"shop": [1, "1", 1, 1, 1]}, "labels of 'shop' mix numbers and text"),
        ([[1]] * 5, "not a single value"),
        ([b"a"] * 5, "b'a' cannot be a label"),
        (np.full(5, np.inf), "cannot be a label"),
        (np.arange(5).astype("M8[ns]"), "whole microseconds"),
        (np.arange(5).astype("m8[ns]"), "cannot be a label"),
    ],
)
def test_bad_labels(by, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fm.evaluate(Y, ZEROS, "mae", by=by)


@pytest.fixture
def two_keys():
    return fm.evaluate(Y, ZEROS, "mae", by={"shop": ["b", "a", "b", "b", None], "day": DAYS})


def test_several_keys(two_keys):
    assert two_keys.groups == [("a", DAYS[1]), ("b", DAYS[0]), ("b", None), (None, None)]
    assert two_keys.overall == fm.evaluate(Y, ZEROS, "mae")
    assert pickle.loads(pickle.dumps(two_keys)).to_dict() == two_keys.to_dict()
    assert two_keys.to_dict()["metrics"] == {"mae": 6.2}
    assert two_keys.to_dict()["groups"][1] == {
        "key": {"shop": "b", "day": "2024-02-29"},
        "n": 2,
        "n_omitted": 0,
        "metrics": {"mae": 4.5},
    }
    assert str(two_keys).splitlines() == [
        "shop       day         n  n_omitted  mae",
        "a          2023-01-01  1          0    2",
        "b          2024-02-29  2          0  4.5",
        "b          None        1          0    4",
        "None       None        1          0   16",
        "(overall)              5          0  6.2",
    ]


def test_a_table_has_a_row_for_each_group_and_output():
    y = np.c_[Y, 2 * Y]
    report = fm.evaluate(y, 0 * y, "mae", by={"big": Y > 3}, multioutput="raw_values")
    table = {
        "big": [False, False, True, True],
        "output": [0, 1, 0, 1],
        "n": [2, 2, 3, 3],
        "n_omitted": [0] * 4,
        "mae": [1.5, 3, 28 / 3, 56 / 3],
    }
    assert list(report.to_arrow().to_pydict().items()) == list(table.items())
    assert report.to_pandas().to_dict("list") == table
    with pytest.raises(ValueError, match="key 'n' is also a column"):
        fm.evaluate(Y, ZEROS, "mae", by={"n": Y}).to_pandas()


def test_labels_stay_text():
    report = fm.evaluate([1], [0], "mae", by={"<i>": ["<b>\x1b[2J\n"]})
    assert "<b>\\x1b[2J\\n" in str(report)
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<i>" not in report._repr_html_()


@pytest.mark.parametrize("multioutput", ["uniform_average", "variance_weighted", [1, 3]])
def test_outputs_are_averaged_within_each_group(multioutput):
    y, p = np.random.default_rng(0).random((2, 60, 2))
    by = np.arange(60) % 3
    y[by == 1] = 5
    with pytest.warns(RuntimeWarning, match="y_true is constant"):
        report = fm.evaluate(y, p, "r2", by=by, multioutput=multioutput)
    each = [fm.r2_score(y[by == g], p[by == g], multioutput=multioutput) for g in range(3)]
    each[1] = np.nan
    np.testing.assert_allclose(report["r2"], each, rtol=1e-13)


def test_undefined_groups_are_nan_with_one_warning():
    y, by = [np.nan, 1, 2, -3, 4, 5, 6], ["gone", "light", "one", "neg", "neg", "ok", "ok"]
    with pytest.warns(UserWarning, match="msle is NaN.*no weight.*two samples") as caught:
        report = fm.evaluate(
            y, [0] * 7, by=by, sample_weight=[1, 0, 1, 1, 1, 1, 1], nan_policy="omit"
        )
    assert len(caught) == 1
    assert report.groups == ["gone", "light", "neg", "ok", "one"]
    np.testing.assert_equal(report["medae"], [np.nan, np.nan, 3.5, 5.5, 2])
    assert np.isnan(report["r2"]).tolist() == [True, True, False, False, True]
    assert np.isnan(report["msle"]).tolist() == [True, True, True, False, False]


def test_errors_name_the_row_as_given():
    y, by = np.ones(1_200_000), np.arange(1_200_000) % 5
    y[[1_100_004, 1_100_005]] = np.nan
    with pytest.raises(ValueError, match=r"row 1100004\."):
        fm.evaluate(y, y, "mae", by=by)


@pytest.mark.parametrize("chunks", [1, 40])
@pytest.mark.slow
def test_a_million_groups(chunks):
    random = np.random.default_rng(1)
    errors, order = random.random((1_000_000, 3)), random.permutation(3_000_000)
    parts = [
        {"y_true": errors.ravel()[rows], "y_pred": 0 * rows, "by": rows // 3}
        for rows in np.array_split(order, chunks)
    ]
    report = fm.evaluate_chunks(parts, ["mae", "medae"])
    assert report.groups == list(range(1_000_000))
    np.testing.assert_array_equal(report["medae"], np.median(errors, axis=1))
    np.testing.assert_allclose(report["mae"], errors.mean(axis=1), rtol=1e-14)
    assert report.overall["medae"] == np.median(errors)
    assert len(str(report).splitlines()) < 50


def test_the_same_bits_at_any_thread_count(set_threads):
    random = np.random.default_rng(2)
    y, p, w = random.lognormal(size=(3, 1_100_000))
    by, reports = random.integers(0, 50, len(y)), []
    for threads in (1, 2, 5):
        set_threads(threads)
        reports.append(fm.evaluate(y, p, METRICS, sample_weight=w, by=by).to_dict())
    assert reports[0] == reports[1] == reports[2]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("groups", [1, 7, 2000])
def test_bins_agree_with_scoring_each_group_alone(groups, weighted, set_threads):
    """Many rows in few groups, with no quantile, take a path of their own."""
    random, names = np.random.default_rng(4), ["mae", "r2", "msle", "max_error"]
    y, p, w = random.lognormal(size=(3, 1_700_003))
    y, by = (y + 1e6).astype("f4"), 10 + random.integers(0, groups, len(y))
    p[::1001], by[by == 13] = np.nan, 14
    options = {"sample_weight": w if weighted else None, "nan_policy": "omit"}
    report = fm.evaluate(y, p, names, by=by, **options)
    assert report.groups == np.unique(by).tolist()
    for group in range(0, len(report.groups), 1 + groups // 9):
        rows = by == report.groups[group]
        own = {**options, "sample_weight": w[rows] if weighted else None}
        alone = fm.evaluate(y[rows], p[rows], names, **own)
        assert (report.n[group], report.n_omitted[group]) == (alone.n, alone.n_omitted)
        assert {name: report[name][group] for name in names} == pytest.approx(alone, rel=1e-12)
    set_threads(3)
    assert fm.evaluate(y, p, names, by=by, **options) == report
    p[:1_200_000] = 1
    with pytest.raises(ValueError, match="y_pred contains NaN or a missing value at row 1200199"):
        fm.evaluate(y, p, names, by=by)


def test_times_that_differ_are_never_one_group():
    hour = datetime(2024, 10, 27, 2, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
    assert len(fm.evaluate([1, 2], [0, 0], "mae", by=[hour, hour.replace(fold=1)]).groups) == 2
    with pytest.raises(ValueError, match="whole microseconds"):
        fm.evaluate([1, 2], [0, 0], "mae", by=pl.Series([1, 2], dtype=pl.Datetime("ns")))


def test_bins_periods_and_uuids_are_text():
    y, ids = np.array([-5, 50, 5]), [uuid.UUID(int=k) for k in range(3)]
    months = pd.period_range("2024-11", periods=3, freq="M")
    for by, expected in (
        (pd.cut(y, [-np.inf, 2, 10, 100]), ["(-inf, 2.0]", "(2.0, 10.0]", "(10.0, 100.0]"]),
        (months, ["2024-11", "2024-12", "2025-01"]),
        (pa.array(months), ["2024-11", "2024-12", "2025-01"]),
        (pa.array([each.bytes for each in ids], pa.uuid()), list(map(str, ids))),
    ):
        assert fm.evaluate(y, y, "mae", by=by).groups == expected
    with pytest.raises(TypeError, match="not a single value"):
        fm.evaluate(y, y, "mae", by=pa.array([[1], [2], [3]]))


@pytest.mark.parametrize("labels", [[2**60, 2**60 + 1, None], [1, 2**63, 2**64 - 1]])
def test_large_labels_are_exported_exactly(labels):
    report = fm.evaluate([1, 2, 3], [0, 0, 0], "mae", by=labels)
    assert report.to_pandas()["group"].tolist() == report.to_arrow()["group"].to_pylist() == labels


def test_the_warning_counts_groups_of_one_row():
    with pytest.warns(UserWarning, match=r"two samples\. Groups with so few: 2 of 3\.$"):
        fm.evaluate([1, 2, 3, 4], [1, 3, 3, 5], "r2", by=list("abbc"))
