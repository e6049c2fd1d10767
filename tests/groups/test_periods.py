"""`bins` of time: periods on the clock of the times' own zone."""

import datetime as dt
import io
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import fastmetrics as fm
from fastmetrics._io.csv import delimited

NEW_YORK = ZoneInfo("America/New_York")
TIMES = pd.date_range("2012-12-29", "2013-11-05", freq="97min", tz=NEW_YORK)


def listed(report):
    return list(zip(report.groups, report.n.tolist(), strict=True))


def counts(values, period):
    zeros = np.zeros(len(values))
    return listed(fm.evaluate(zeros, zeros, "mae", by=fm.bins(values, period)))


def in_table(source, period, **options):
    return listed(fm.evaluate_table(source, "y", "p", "mae", by=fm.bins("ts", period), **options))


def csv(*times):
    return io.BytesIO("\n".join(["ts,y,p", *(f"{time},1,2" for time in times)]).encode())


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kathmandu"])
@pytest.mark.parametrize("period", ["15m", "1h", "6h", "1d", "3d", "1w", "2w", "1mo", "1q", "1y"])
def test_periods_are_those_of_polars(zone, period):
    times = TIMES.tz_convert(zone)
    starts = pl.Series("ts", times).dt.truncate(period)
    starts = starts if period[-1] in "mh" else starts.dt.date()
    expected = starts.value_counts().sort("ts").rows()
    found = counts(times[::-1], period)
    assert [(str(start), n) for start, n in found] == [(str(start), n) for start, n in expected]


def around(zone, day):
    return pd.date_range(day, periods=36, freq="h", tz="UTC").tz_convert(zone)


@pytest.mark.parametrize(
    ("zone", "day", "period", "start", "hours"),
    [
        ("America/New_York", "2013-03-10", "1d", "2013-03-10", 23),
        ("America/New_York", "2013-11-03", "1d", "2013-11-03", 25),
        ("America/New_York", "2013-11-03", "1h", "2013-11-03 01:00:00-04:00", 1),
        ("America/New_York", "2013-11-03", "1h", "2013-11-03 01:00:00-05:00", 1),
        ("America/New_York", "2013-11-03", "6h", "2013-11-03 00:00:00-04:00", 7),
        ("America/New_York", "2013-03-10", "6h", "2013-03-10 00:00:00-05:00", 5),
        ("America/New_York", "2013-03-10", "2h", "2013-03-10 03:00:00-04:00", 1),  # 2:00 is skipped
        ("America/Sao_Paulo", "2017-10-15", "1d", "2017-10-15", 23),  # and here midnight
        ("America/Sao_Paulo", "2017-10-15", "12h", "2017-10-15 01:00:00-02:00", 11),
        ("America/Havana", "2023-11-05", "1d", "2023-11-05", 25),  # midnight comes twice
        ("Pacific/Apia", "2011-12-30", "1d", "2011-12-31", 24),  # the day before is skipped
    ],
)
def test_when_the_clocks_change(zone, day, period, start, hours):
    assert {str(label): n for label, n in counts(around(zone, day), period)}[start] == hours


def test_longer_periods_start_at_round_dates():
    days = [dt.date(1969, 12, 31), dt.date(2026, 9, 9)]
    assert counts(days, "2q") == [(dt.date(1969, 7, 1), 1), (dt.date(2026, 7, 1), 1)]
    assert counts(days, "10y") == [(dt.date(1960, 1, 1), 1), (dt.date(2020, 1, 1), 1)]


WITH_GAP = TIMES[::7].insert(5, pd.NaT)
ZONED = {
    "series": pd.Series,
    "seconds": lambda times: times.as_unit("s"),
    "nanoseconds": lambda times: times.as_unit("ns") + pd.Timedelta(1),
    "timestamps": lambda times: list(times.as_unit("ns") + pd.Timedelta(1)),
    "objects": lambda times: [None if t is pd.NaT else t.to_pydatetime() for t in times],
    "dateutil": lambda times: [
        None if t is pd.NaT else t.to_pydatetime().astimezone(dateutil.tz.gettz(NEW_YORK.key))
        for t in times
    ],
    "categorical": pd.Categorical,
    "polars": pl.Series,
    "arrow": lambda times: pa.chunked_array([pa.array(times[:9]), pa.array(times[9:])]),
    "dictionary": lambda times: pa.array(times).dictionary_encode(),
    "arrow in pandas": lambda times: pd.arrays.ArrowExtensionArray(pa.array(times)),
}


@pytest.mark.parametrize("container", ZONED)
@pytest.mark.parametrize("period", ["6h", "1d"])
def test_zoned_times_in_any_container(container, period):
    expected = counts(WITH_GAP, period)
    assert expected[-1] == (None, 1)
    assert counts(ZONED[container](WITH_GAP), period) == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.astype("M8[ns]"),
        lambda days: days.astype(">M8[s]"),
        lambda days: np.ma.masked_array(days, np.isnat(days)),
        lambda days: days.astype(str),
        np.ndarray.tolist,
        list,
        lambda days: pd.DatetimeIndex(days).to_period("D"),
        pl.Series,
        pa.array,
    ],
)
def test_dates_in_any_container(convert):
    days = np.array(["1969-12-28", "NaT", "1969-12-29", "1970-01-04"], "M8[D]")
    expected = [(dt.date(1969, 12, 22), 1), (dt.date(1969, 12, 29), 2), (None, 1)]
    assert counts(convert(days), "1w") == expected


def test_far_times():
    times = pd.DatetimeIndex(
        np.array(["0002-01-01", "2026-07-01", "9999-12-31"], "M8[s]"), tz="UTC"
    )
    found = counts(times.tz_convert(NEW_YORK), "1d")
    assert [str(day) for day, _ in found] == ["0001-12-31", "2026-06-30", "9999-12-30"]
    for ticks in (10**12, 2**62):
        with pytest.raises(ValueError, match="outside the years 1 to 9999"):
            counts(np.array([0, ticks], "M8[s]"), "1d")


def test_times_of_several_zones_are_refused():
    noon = dt.datetime(2026, 1, 1, 12, tzinfo=NEW_YORK)
    with pytest.raises(ValueError, match="several zones, such as America/New_York and UTC"):
        counts([noon, noon.replace(hour=1, tzinfo=dt.UTC)], "1d")
    with pytest.raises(ValueError, match="mix times with a zone and without"):
        counts(["2026-01-01T12:00Z", "2026-01-01T12:00"], "1d")


def test_the_time_of_a_grid():
    days = pd.date_range("2026-01-30", periods=4)
    y = xr.DataArray(np.arange(8.0).reshape(2, 4), {"time": days}, ("site", "time"))
    report = fm.evaluate(y, 0 * y, "mae", dim="time", by=fm.bins(y["time"], "1mo"))
    assert report.groups == [dt.date(2026, 1, 1), dt.date(2026, 2, 1)]
    assert report["mae"].tolist() == [[0.5, 4.5], [2.5, 6.5]]


@pytest.mark.parametrize("period", ["1h", "2h", "6h", "1d", "1mo"])
def test_tables_and_files_give_what_arrays_give(period, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 2**15)
    frame, expected = pd.DataFrame({"ts": TIMES, "y": 1, "p": 2}), counts(TIMES, period)
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet", dd.from_pandas(frame, npartitions=3)):
        assert in_table(source, period) == expected
    frame.to_csv(tmp_path / "t.csv")  # which has each time's offset, but not their zone
    assert [n for _, n in in_table(tmp_path / "t.csv", period)] == [n for _, n in expected]


def test_times_with_offsets_and_no_zone():
    winter, summer = "2026-03-29T00:30+00:00", "2026-03-29T02:30+01:00"
    assert counts([winter, summer], "6h") == [(dt.datetime(2026, 3, 29), 2)]
    assert [str(start) for start, _ in counts([winter, summer], "1h")] == [
        *("2026-03-29 00:00:00+00:00", "2026-03-29 02:00:00+01:00")
    ]
    one_instant = map(dt.datetime.fromisoformat, [winter, "2026-03-28T19:30-05:00"])
    assert [day.day for day, _ in counts(list(one_instant), "1d")] == [28, 29]
    assert counts(["2026-03-29T00:30Z"], "6h") == [(dt.datetime(2026, 3, 29, tzinfo=dt.UTC), 1)]


def test_dates_that_are_text():
    months = [(dt.date(2026, 1, 1), 1), (dt.date(2026, 2, 1), 1)]
    assert in_table(csv("01/02/2026", "NA", "30/01/2026", ""), "1mo") == [*months, (None, 2)]
    assert in_table(csv("01/02/26", "02/01/26"), "1mo", time_format="%d/%m/%y") == months
    assert in_table(csv(20260201, 20260102), "1mo", time_format="%Y%m%d") == months
    lines = [f'{{"ts": "2026-0{month}-09T10:00:00Z", "y": 1, "p": 2}}' for month in (1, 2)]
    assert in_table(io.BytesIO("\n".join(lines).encode()), "1mo") == months
    with pytest.raises(ValueError, match="A time of 'ts' is '2026-02-30'"):
        in_table(csv("2026-02-01", "2026-02-30"), "1mo")
    with pytest.raises(ValueError, match=r"whether the day or the month comes first.* time_format"):
        in_table(csv("01/02/2026", "02/01/2026"), "1mo")


def test_a_later_file_shows_the_order_of_day_and_month():
    files = [csv("01/02/2026"), csv("02/02/2026"), csv("13/02/2026"), csv("03/02/2026")]
    assert in_table(files, "1mo") == [(dt.date(2026, 2, 1), 4)]


def test_dates_in_the_names_of_folders(tmp_path):
    frame = pd.DataFrame({"ts": ["2026-01-04", "2026-01-05", "2026-01-06", None], "y": 1, "p": 2})
    frame.to_parquet(tmp_path, partition_cols=["ts"])
    expected = [(dt.date(2025, 12, 29), 1), (dt.date(2026, 1, 5), 2), (None, 1)]
    assert in_table(tmp_path, "1w") == expected


def test_one_column_gives_both_the_groups_and_the_clusters():
    noise = np.random.default_rng(0).normal(size=len(TIMES))
    frame = pd.DataFrame({"ts": TIMES, "y": 0, "p": noise})
    keys = {"by": fm.bins("ts", "1y"), "cluster": fm.bins("ts", "1d")}
    plain = frame.assign(ts=[dt.date(year, 1, 1) for year in TIMES.year], day=TIMES.date)
    expected = fm.compare_table(plain, "y", "p", "mae", by="ts", cluster="day")
    found = fm.compare_table(frame, "y", "p", "mae", **keys)
    pd.testing.assert_frame_equal(found.to_pandas(), expected.to_pandas())


def test_joined_predictions_that_are_times():
    frame = pd.DataFrame({"id": range(len(TIMES)), "y": TIMES + pd.Timedelta("5h"), "ts": TIMES})
    options = {"predictions": frame[["id", "ts"]], "on": "id", "by": fm.bins("ts", "1d")}
    report = fm.evaluate_table(frame[["id", "y"]], "y", "ts", "mae", **options)
    assert listed(report) == counts(TIMES, "1d")


def test_a_period_may_start_within_the_history():
    days = pd.date_range("2026-01-01", periods=6)
    frame = pd.DataFrame({"ts": days, "y": [0, 2, 4, 6, 8, 10], "p": 4})
    history = fm.History.from_table(frame[:3], "y", time="ts")
    options = {"by": fm.bins("ts", "1mo"), "history": history}
    assert fm.evaluate_table(frame[3:], "y", "p", "mase", **options)["mase"].tolist() == [2]
    with pytest.raises(ValueError, match="would leak"):
        fm.evaluate_table(frame[2:], "y", "p", "mase", **options)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize("period", ["1h", "6h", "1d", "1w", "1mo"])
def test_a_state_refuses_a_bin_that_lies_within_the_history(period, zone):
    times = pd.date_range("2026-05-20", "2026-06-10", freq="h", tz=zone)
    frame = pd.DataFrame({"ts": times, "y": np.arange(len(times)) * 2, "p": 0})
    past = frame[frame["ts"] <= pd.Timestamp("2026-06-01", tz=zone)]  # every period starts then
    history = fm.History.from_table(past, "y", time="ts")

    def mase(rows, **options):
        state = fm.Accumulator("mase").update_table(rows, "y", "p", by=fm.bins("ts", period))
        return state.result(history=history, **options)

    future = frame[len(past) :]
    assert mase(future).overall["mase"] == pytest.approx(future["y"].mean() / 2)
    for options in ({}, {"by": []}):
        with pytest.raises(ValueError, match=r"at the latest in the group .* would leak"):
            mase(frame[len(past) - 2 :], **options)


@pytest.mark.parametrize(
    ("times", "spec"),
    [(np.arange("2026-01-01", "2026-01-06", dtype="M8[D]"), "1d"), (np.arange(5), [1.5, 2, 3])],
)
def test_the_last_day_or_step_of_a_history_leaks_into_its_own_bin(times, spec):
    table = pa.table({"t": times, "y": [0, 2, 4, 6, 10], "p": [0] * 5})
    history = fm.History.from_table(table[:3], "y", time="t")
    later, overlapping = (
        fm.Accumulator("mase").update_table(table[first:], "y", "p", by=fm.bins("t", spec))
        for first in (3, 2)
    )
    assert later.result(history=history)["mase"].tolist() == [3, 5]
    with pytest.raises(ValueError, match="would leak"):
        overlapping.result(history=history)


@pytest.mark.parametrize("unit", ["D", "h", "s", "us", "ns"])
def test_numpy_times_become_the_labels_that_each_would_alone(unit):
    for kind in "Mm":
        times = np.array([-3, 2, "NaT", 2], f"{kind}8[D]").astype(f"{kind}8[{unit}]")
        together, alone = (
            fm.evaluate([1, 2, 3, 4], [0] * 4, "mae", by=key) for key in (times, list(times))
        )
        assert listed(together) == listed(alone)
        assert together["mae"].tolist() == [1, 3, 3]


@pytest.mark.parametrize("library", [np.asarray, pd.Series, pa.array, pl.Series])
def test_nanoseconds_are_never_dropped_from_labels(library):
    times = np.array([-1000, 2000], "M8[ns]")
    report = fm.evaluate([1, 2], [0, 0], "mae", by=library(times))
    assert report.groups == times.astype("M8[us]").tolist()
    with pytest.raises(ValueError, match="whole microseconds"):
        fm.evaluate([1, 2], [0, 0], "mae", by=library(times + np.timedelta64(1, "ns")))
