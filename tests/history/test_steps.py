"""A history's times advance evenly, or have a step; and they end before the scored rows begin."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._history import series

Y = np.arange(40.0) ** 2


def scale(*past, **options):
    return 1 / fm.evaluate([1], [0], "mase", history=fm.History(*past, **options))["mase"]


def dates(freq, **options):
    return pd.Series(pd.date_range("2024-03-14", periods=len(Y), freq=freq, **options))


# Times that advance evenly, and the step that says so.
EVEN = {
    "integers": (pd.Series(range(5, 205, 5)), 5),
    "rounded fractions": (pd.Series(np.round(2020 + np.arange(40) / 12, 3)), 1 / 12),
    "days": (dates("D"), "1d"),
    "dates": (dates("D").dt.date, "1d"),
    "text": (dates("D").astype(str), "1d"),
    "ordered dates": (dates("D").astype(pd.CategoricalDtype(ordered=True)), "1d"),
    "days as the clocks change": (dates("D", tz="Europe/Berlin"), "1d"),
    "text with offsets": (dates("D", tz="Europe/London").astype(str), "1d"),
    "hours as the clocks change": (dates("12h", tz="Europe/Berlin"), "12h"),
    "weeks": (dates("W"), "1w"),
    "starts of months": (dates("MS", tz="Asia/Tokyo"), "1mo"),
    "ends of months": (dates("ME"), "1mo"),
    "last weekdays of months": (dates("BME"), "1mo"),
    "quarters": (dates("QS").dt.to_period("Q"), "1q"),
    "last weekdays of quarters": (dates("BQE"), "3mo"),
    "a timedelta": (dates("2D", tz="Europe/Berlin"), pd.Timedelta("2D")),
    "years": (dates("YS"), "1y"),
    "durations": (pd.Series(pd.to_timedelta(range(0, 600, 15), "min")), "15m"),
    "weekdays": (dates("B"), None),
    "weekdays in a zone": (dates("B", tz="Asia/Tokyo"), None),
}


@pytest.mark.parametrize("kind", EVEN)
@pytest.mark.parametrize("slab", [3, 2**20])
def test_an_absent_time_is_refused_or_is_a_gap(kind, slab, monkeypatch):
    monkeypatch.setattr(series, "_SLICE_VALUES", slab)
    monkeypatch.setattr(series, "_ROWS_PER_SERIES", 1)
    time, step = EVEN[kind]
    shuffled, kept = np.random.default_rng(0).permutation(40), np.arange(40) != 18
    for order in (slice(None), shuffled):
        assert scale(Y[order], time=time[order], season=7) == pytest.approx(scale(Y, season=7))
    with pytest.raises(ValueError, match=r"do not advance evenly.*step=.*step='rows'"):
        scale(Y[kept], time=time[kept], season=7)
    assert scale(Y[kept], time=time[kept], season=7, step="rows") == scale(Y[kept], season=7)
    for order in (kept, shuffled[shuffled != 18]) if step else ():
        got = scale(Y[order], time=time[order], season=7, step=step)
        assert got == pytest.approx(scale(np.where(kept, Y, np.nan), season=7))


@pytest.mark.parametrize("wrap", [pl.from_pandas, pa.array])
def test_the_zones_of_other_libraries(wrap):
    assert scale(Y, time=wrap(dates("B", tz="Asia/Tokyo"))) == scale(Y)
    assert scale(Y, time=wrap(dates("MS", tz="Asia/Tokyo")), step="1mo") == scale(Y)


def test_two_absent_weekdays_are_no_weekend():
    days = dates("D")[:12].drop([5, 6])
    with pytest.raises(ValueError, match=r"go from 2024-03-18 to 2024-03-21, .* as 1 day\."):
        scale(Y[:10], time=days)


def test_each_series_has_its_own_interval():
    history = fm.History([1, 0, 3, 8, 5, 16], by=[*"ababab"], time=[1, 10, 2, 20, 3, 30])
    assert fm.evaluate([2, 2], [0, 0], "mase", by=[*"ab"], history=history)["mase"][1] == 0.25
    with pytest.raises(ValueError, match="in the series 'b' do not advance evenly"):
        fm.History([1, 0, 3, 8, 5, 16], by=[*"ababab"], time=[1, 10, 2, 20, 3, 40])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 0}, "'step' parameter"),
        ({"step": "daily"}, "'step' parameter"),
        ({"step": 1}, "needs the history's `time`"),
        ({"step": 1, "time": dates("D")}, 'give a period such as "1d"'),
        ({"step": "1d", "time": range(40)}, "give a number"),
        ({"step": 2, "time": range(0, 120, 3)}, "row 1 is 3, which is not a whole number of steps"),
        ({"step": "1mo", "time": dates("W")}, "row 1 is 2024-03-24, which is not a whole number"),
        ({"step": "1d", "time": dates("h")}, "not a whole number of steps"),
    ],
)
def test_a_step_that_does_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        fm.History(Y, **options)


@pytest.mark.parametrize(
    ("freq", "step"), [("MS", "1mo"), ("QS", "3mo"), ("W", "7d"), ("90s", "90s")]
)
def test_the_refusal_suggests_the_usual_interval(freq, step):
    with pytest.raises(ValueError, match=f"as in step='{step}'"):
        scale(Y[1:], time=dates(freq).drop(5))


def test_a_leak_along_an_index_with_no_name():
    past = pd.Series(Y, dates("D"))
    assert (
        fm.evaluate(past[30:], past[30:] + 29, "mase", history=fm.History(past[:30]))["mase"] == 1
    )
    with pytest.raises(ValueError, match="and the index is 2024-04-13 at row 0"):
        fm.evaluate(past[30:], past[30:] + 1, "mase", history=fm.History(past))


@pytest.mark.parametrize("index", [dates("D"), dates("D").dt.date, pd.to_timedelta(range(40), "D")])
def test_an_index_of_dates_is_the_time(index):
    past = pd.Series(Y, index)
    assert scale(past.iloc[[0, 0, 1]], step="rows") == 0.5
    assert scale(past.sample(frac=1, random_state=0)) == scale(Y)
    for gapped in (past.drop(past.index[5]), xr.DataArray(past).drop_isel(dim_0=5)):
        with pytest.raises(ValueError, match="do not advance evenly"):
            scale(gapped)
        assert scale(gapped, step="1d") == scale(np.where(Y == 25, np.nan, Y))


# The series b ends later than a, and is scored later.
TRAIN = pd.DataFrame({"id": [*"aaabbbbb"], "t": [1, 2, 3, 1, 2, 3, 4, 5], "y": Y[:8]})
TEST = pd.DataFrame({"id": [*"ab"], "t": [4, 6], "y": [4.0, 10], "p": [0.0, 0]})
LEAKY = TEST.assign(t=[4, 5])


def saved(frame):
    frame.to_csv("test.csv", index=False)
    return "test.csv"


def of_table(source, **options):
    return fm.evaluate_table(source, "y", "p", "mase", by="id", **options)


def indexed(frame):
    own = frame.set_index("t")
    return {"y_true": own["y"], "y_pred": own["p"], "by": own["id"]}


WAYS = {
    "pandas": of_table,
    "lazy": lambda frame, **options: of_table(pl.from_pandas(frame).lazy(), **options),
    "csv": lambda frame, **options: of_table(saved(frame), **options),
    "dask": lambda frame, **options: of_table(dd.from_pandas(frame, 2), **options),
    "joined": lambda frame, **options: of_table(frame, predictions=TEST, on="id", **options),
    "compare": lambda frame, **options: fm.compare_table(
        frame, "y", "p", "mase", by="id", **options
    ),
    "index": lambda frame, **options: fm.evaluate(**indexed(frame), metrics="mase", **options),
    "chunks": lambda frame, **options: fm.evaluate_chunks([indexed(frame)], "mase", **options),
    "a key": lambda frame, history: (
        fm.Accumulator("mase")
        .update(frame["y"], frame["p"], by=dict(frame[["id", "t"]]))
        .result(history=history)
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_row_that_the_history_holds_is_a_leak(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for history in (
        fm.History.from_table(TRAIN, "y", by="id", time="t"),
        fm.History(TRAIN["y"], by=TRAIN["id"], time=TRAIN["t"]),
    ):
        assert WAYS[way](TEST, history=history).groups
        with pytest.raises(ValueError, match=r"series 'b' runs to 5, and 't' is 5 at .* leak"):
            WAYS[way](LEAKY, history=history)


def test_what_is_no_leak(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = pd.concat([TRAIN, TEST], ignore_index=True)
    future_unknown = whole.assign(y=whole["y"].where(whole["p"].isna()))
    history = fm.History.from_table(future_unknown, "y", by="id", time="t")
    for source in (whole, saved(TEST.drop(columns="t"))):
        assert of_table(source, history=history, nan_policy="omit")["mase"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="are numbers in the history and times here"):
        of_table(TEST.assign(t=dates("D")), history=history)


def test_a_leak_along_a_coordinate():
    field = xr.DataArray(np.c_[Y, 2 * Y], {"time": dates("D").to_numpy()}, ("time", "site"))
    history = fm.History(field[:30], time="time")
    assert (
        fm.evaluate(field[30:], field[30:] + 29, "mase", dim="time", history=history)["mase"][0]
        == 1
    )
    with pytest.raises(ValueError, match="runs to 2024-04-12, and 'time' is 2024-04-12"):
        fm.evaluate(field[29:], field[29:] + 1, "mase", dim="time", history=history)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--by id --time t", "do not advance evenly"),
        ("--by id --time t --step 1", None),
        ("--by id --step 1", "needs --time"),
        ("--by id --time t --step daily", "--step must be"),
    ],
)
def test_the_command(flags, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAIN.drop(5).to_csv("train.csv")
    start = (
        f"score {saved(TEST)} --true y --pred p --metrics mase --history train.csv --format json"
    )
    assert main(f"{start} {flags}".split()) == (2 if said else 0)
    out, err = capsys.readouterr()
    assert said in err if said else json.loads(out)["metrics"]["mase"] == 1.5
