"""One rule says which keys are equal: in joins, histories, weights of means, and look-ups."""

import datetime as dt
import itertools
import uuid
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._io import arrow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Csv(list):
    """Keys as a CSV file writes them."""


def csv(text):
    return Csv(text.split("|"))


def source(name, keys, rows=(0, 1), **columns):
    """Return a table whose column k has the keys at some rows."""
    if isinstance(keys, Csv):
        frame = pd.DataFrame({"k": [keys[row] for row in rows], **columns})
        frame.to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"
    if isinstance(keys, pl.Series):
        return pl.DataFrame({"k": keys.gather(list(rows)), **columns})
    return pa.table({"k": keys.take(list(rows)), **columns})


def joined(first, second, **options):
    truth, predictions = source("t", first, y=[10, 20]), source("p", second, (1, 0), y=[23, 11])
    report = fm.evaluate_table(truth, "y", "y", "mae", predictions=predictions, on="k", **options)
    return report["mae"]


def times(*texts, unit="us"):
    return pa.array(pd.to_datetime(texts, format="ISO8601").as_unit(unit))


DAYS = pa.array([dt.date(2026, 1, 30), dt.date(2026, 2, 1)])
MONTHS = pa.array([dt.date(2026, 1, 1), dt.date(2026, 9, 1)])
INSTANTS = times("2026-01-30T06:00Z", "2026-02-01T18:30Z")
IDS = [uuid.UUID(int=1), uuid.UUID("9f1c2d3e-aaaa-4bbb-8ccc-0123456789ff")]
UUIDS = pa.array([value.bytes for value in IDS], pa.binary(16)).cast(pa.uuid())
WIDE = pl.Series([2**100, 2**100 + 1], dtype=pl.Int128)
PAIRS = {
    "two zones": (
        csv("2026-01-30T11:30+05:30|2026-02-02T00:00+05:30"),
        csv("2026-01-30T06:00+00:00|2026-02-01T18:30+00:00"),
    ),
    "an offset and Z": (
        csv("2026-01-30 01:00:00-0500|2026-02-01 13:30:00-0500"),
        csv("2026-01-30T06:00:00Z|2026-02-01T18:30:00Z"),
    ),
    "a zone and timestamps": (csv("2026-01-30T11:30+05:30|2026-02-02T00:00+05:30"), INSTANTS),
    "midnights": (
        csv("2026-01-30|2026-02-01"),
        csv("2026-01-30T00:00:00.000|2026-02-01T00:00:00.000"),
    ),
    "midnights and dates": (csv("2026-01-30 00:00|2026-02-01T00:00:00.000"), DAYS),
    "dates and timestamps": (DAYS, times("2026-01-30", "2026-02-01", unit="ns")),
    "nine decimals": (
        csv("2026-01-30 06:00:00.123456000|2026-01-30 06:00:00.123457000"),
        times("2026-01-30T06:00:00.123456", "2026-01-30T06:00:00.123457"),
    ),
    "nanoseconds": (
        csv("2026-01-30 06:00:00.000000001|2026-01-30 06:00:00.000000002"),
        csv("2026/01/30 06:00:00.000000001|2026/01/30 06:00:00.000000002"),
    ),
    "R's numbers": (csv("100000|100001"), csv("1e+05|100001")),
    "R's and Java's numbers": (csv("2e+06|1.25E7"), pa.array([2_000_000, 12_500_000])),
    "small numbers": (csv("1e-04|2.5e-05"), csv("0.0001|0.000025")),
    "float32": (csv("50.1|50.2"), pa.array([50.1, 50.2], pa.float32())),
    "float32 and float64": (pa.array([-0.7, 3.3]), pa.array([-0.7, 3.3], pa.float32())),
    "float32 once widened": (
        pa.array(np.float32([0.1, 0.2]).astype(float)),
        pa.array([0.1, 0.2], pa.float32()),
    ),
    "UUIDs": (UUIDS, UUIDS),
    "UUIDs and text": (UUIDS, Csv(map(str, IDS))),
    "UUIDs and bytes": (UUIDS, pl.Series([value.bytes for value in IDS])),
    "bytes": (pa.array([b"\xff\x00", b"\xfe"]), pl.Series([b"\xff\x00", b"\xfe"])),
    "bytes and text": (pa.array([b"a", "é".encode()]), pa.array(["a", "é"])),
    "Int128": (WIDE, WIDE),
    "Int128 and text": (WIDE, Csv(map(str, WIDE))),
    "Int128 and int64": (pl.Series([-5, 7], dtype=pl.Int128), pa.array([-5, 7])),
    "slashes": (csv("2026/01/30|2026/2/1"), DAYS),
    "names of months": (csv("30 Jan 2026|1 Feb 2026"), DAYS),
    "other names of months": (csv("January 30, 2026|Feb 1, 2026"), csv("30JAN2026|01FEB2026")),
    "the day first": (csv("30/01/2026|01/02/2026"), DAYS),
    "the month first": (csv("1/30/2026|2/1/2026"), csv("2026-01-30|2026-02-01")),
    "each its own way": (csv("01/30/2026|02/01/2026"), csv("30.01.2026|01.02.2026")),
    "months": (csv("2026 Jan|2026 Sep"), MONTHS),
    "other months": (csv("Jan 2026|Sept 2026"), csv("2026-01|2026-09")),
    "UTC": (csv("2026-01-30 06:00:00 UTC|2026-02-01 18:30:00 UTC"), INSTANTS),
    "UTC and hours of the day": (csv("1/30/2026 6:00 AM UTC|2/1/2026 6:30 PM UTC"), INSTANTS),
    "durations": (
        csv("PT6H|1 days 00:00:01.5"),
        pa.array(np.array([21600000, 86401500], "m8[ms]")),
    ),
    "truth values": (csv("TRUE|FALSE"), pa.array([True, False])),
    "ambiguous dates, written alike": (csv("01/02/2026|01/03/2026"),) * 2,
}
BOTH_WAYS = pytest.mark.parametrize(
    ("first", "second"),
    [pair[::step] for pair in PAIRS.values() for step in (1, -1)],
    ids=[name + suffix for name in PAIRS for suffix in ("", ", swapped")],
)


@BOTH_WAYS
def test_joins(first, second):
    assert joined(first, second) == 2


@pytest.mark.parametrize("pair", [name for name in PAIRS if type(PAIRS[name][1]) is not Csv])
def test_joins_of_dask_frames(pair):
    def frame(keys, values):
        labels = keys.to_list() if isinstance(keys, pl.Series) else keys
        labels = labels.to_pandas() if isinstance(labels, pa.Array) else list(labels)
        return dd.from_pandas(pd.DataFrame({"k": labels, "y": values}), npartitions=2)

    with dask.config.set({"dataframe.convert-string": False}):  # which would make text of dates
        truth, predictions = map(frame, PAIRS[pair], ([10, 20], [11, 23]))
        report = fm.evaluate_table(truth, "y", "y", "mae", predictions=predictions, on="k")
    assert report["mae"] == 2


@BOTH_WAYS
def test_histories(first, second):
    history = fm.History.from_table(source("h", first, (0, 0, 1, 1), y=[0, 1, 0, 4]), "y", by="k")
    scored = source("t", second, (1, 0), y=[8, 1], p=[0, 0])
    report = fm.evaluate_table(scored, "y", "p", "mase", by="k", history=history)
    assert sorted(report["mase"]) == [1, 2]


@BOTH_WAYS
def test_means_and_groups_of_comparisons(first, second):
    labels = second.to_pylist() if isinstance(second, pa.Array) else list(second)
    table = source("t", first, y=[8, 4], p=[0, 0])
    report = fm.evaluate_table(table, "y", "p", "mae", by="k")
    assert report.mean({labels[1]: 1, labels[0]: 3}) == pytest.approx({"mae": 7})
    table = source("t", first, (0, 1) * 20, y=[8, 4] * 20, p=[0, 0] * 20)
    comparison = fm.compare_table(table, "y", ["p"], "mae", by="k")
    settled = (label for label in labels if not str(label).endswith(("/2026", ".2026", "M UTC")))
    for label in settled:  # alone, a date such as 01/02/2026 has two readings
        assert comparison.group(label)["p"]["mae"].value == [8, 4][labels.index(label)]


@pytest.mark.parametrize(
    "by",
    [
        DAYS,
        INSTANTS,
        times("2026-01-30T00:00", "2026-01-30T06:00:00.5"),
        pd.date_range("2026-10-25 02:30+02:00", periods=2, freq="h").tz_convert("Europe/Berlin"),
        np.array([-90, 86400 + 5400], "m8[s]"),
    ],
    ids=["dates", "UTC", "times", "a repeated hour", "durations"],
)
def test_the_keys_that_to_dict_wrote(by):
    report = fm.evaluate([8, 4], [0, 0], "mae", by={"k": by, "shop": [1, 2]})
    keys = [tuple(group["key"].values()) for group in report.to_dict()["groups"]]
    assert report.mean({keys[1]: 1, keys[0]: 3}) == pytest.approx({"mae": 7})


DISTINCT = {
    "leading zeros": (csv("007|008"), pa.array([7, 8])),
    "codes": (csv("1E5|2e5"), csv("100000|200000")),
    "versions": (csv("1.10|1.20"), csv("1.1|1.2")),
    "thousands": (csv("7.000|8.000"), pa.array([7, 8])),
    "stored text": (pa.array(["7.0", "2026-01-30"]), pa.array(["7", "2026/01/30"])),
    "a zone and none": (csv("2026-01-30T06:00Z|2026-01-31T06:00Z"), csv("2026-01-30T06:00|x")),
    "other floats": (csv("50.1000001|50.2000001"), pa.array([50.1, 50.2], pa.float32())),
}


@pytest.mark.parametrize("pair", DISTINCT)
def test_keys_that_differ(pair):
    first, second = DISTINCT[pair]
    for policy in ("raise", "omit"):
        with pytest.raises(ValueError, match=r"No key of the truth.*as k=.*such as k="):
            joined(first, second, nan_policy=policy)
    report = fm.evaluate_table(source("t", second, y=[8, 4], p=[0, 0]), "y", "p", "mae", by="k")
    with pytest.raises(ValueError, match="no label"):
        report.mean(dict.fromkeys(first if type(first) is Csv else first.to_pylist(), 1))


def test_no_key_of_two_dask_frames_matches():
    truth, predictions = (
        dd.from_pandas(pd.DataFrame({"k": [key], "y": [1]}), npartitions=1) for key in "ab"
    )
    with pytest.raises(ValueError, match="such as k='a', and the predictions such as k='b'"):
        fm.evaluate_table(truth, "y", "y", predictions=predictions, on="k", nan_policy="omit")


@pytest.mark.parametrize("keys", [UUIDS, pa.array([b"\xff\x00", b"\xfe"])], ids=["UUID", "binary"])
def test_keys_of_bytes_in_parquet(keys):
    parquet.write_table(source("t", keys, y=[10, 20]), "t.parquet")
    parquet.write_table(source("p", keys, (1, 0), y=[23, 11]), "p.parquet")
    report = fm.evaluate_table("t.parquet", "y", "y", "mae", predictions="p.parquet", on="k")
    assert report["mae"] == 2


@pytest.mark.parametrize(
    "keys", [[b"\xff\x00", b"\xfe"], IDS, [2**100, 2**100 + 1]], ids=["bytes", "UUIDs", "wide"]
)
def test_keys_that_pandas_holds_as_objects(keys):
    past = pd.DataFrame({"k": [keys[0]] * 2 + [keys[1]] * 2, "y": [0, 1, 0, 4]})
    history = fm.History.from_table(past, "y", by="k")
    truth = pd.DataFrame({"k": keys, "y": [1, 8]})
    options = {"predictions": truth.assign(y=0)[::-1], "on": "k", "by": "k", "history": history}
    assert sorted(fm.evaluate_table(truth, "y", "y", "mase", **options)["mase"]) == [1, 2]


@pytest.mark.slow
def test_keys_match_without_pyarrow(run):
    code = """
    import datetime, sys
    sys.modules["pyarrow"] = None
    history = fm.History([0, 2], by=[7, 7], time=["30 Jan 2026", "31 Jan 2026"])
    by = {"group": ["7"], "day": [datetime.date(2026, 2, 1)]}
    report = fm.evaluate([4], [0], "mase", by=by, history=history)
    print(report.mean({(7, "2026/02/01"): 1})["mase"])
    """
    assert run(code) == ["2.0"]


AMBIGUOUS = csv("01/02/2026|01/03/2026")
FIRSTS = pa.array([dt.date(2026, 2, 1), dt.date(2026, 3, 1)])


@pytest.mark.parametrize("other", [FIRSTS, csv("2026-02-01|2026-03-01")], ids=["dates", "text"])
def test_a_date_with_two_readings_needs_a_format(other, capsys):
    with pytest.raises(ValueError, match=r"'k' of the truth.*'01/02/2026', whose.*time_format"):
        joined(AMBIGUOUS, other)
    assert joined(AMBIGUOUS, other, time_format="%d/%m/%Y") == 2
    assert joined(other, csv("02/01/26|03/01/26"), time_format="%m/%d/%y") == 2
    with pytest.raises(ValueError, match="does not fit time_format '%Y%m%d'"):
        joined(AMBIGUOUS, other, time_format="%Y%m%d")
    if type(other) is Csv:
        command = "score t.csv --true y --pred y --predictions p.csv --on k"
        assert main(command.split()) == 2
        assert "--time-format" in capsys.readouterr().err
        assert main([*command.split(), "--time-format", "%d/%m/%Y"]) == 0


def test_other_times_that_are_refused():
    for first, second, message in (
        (csv("30/01/2026|01/30/2026"), DAYS, "'30/01/2026' has the day first, and '01/30/2026'"),
        (csv("2026-01-30|2026-02-30"), DAYS, r"t.csv, line 3 is '2026-02-30'.*time_format"),
        (csv("2026-01-30 06:00|2026-02-01 18:30"), INSTANTS, "other table's times with a zone"),
        (csv("2026-01-30 00:00:00.000000001|2026-02-01"), DAYS, "cannot be matched"),
        (csv("2026-01-30|2026/01/30"), csv("30 Jan 2026|31 Jan 2026"), "is repeated in the truth"),
    ):
        with pytest.raises(ValueError, match=message):
            joined(first, second)


def test_a_label_that_could_be_two_groups():
    table = source("t", csv("2026-01-30|2026/01/30"), y=[8, 4], p=[0, 0])
    report = fm.evaluate_table(table, "y", "p", "mae", by="k")
    assert report.mean({"2026/01/30": 1, "2026-01-30": 3, "2026-02-01": 1}) == pytest.approx(
        {"mae": 7}
    )
    with pytest.raises(ValueError, match="means the same"):
        fm.compare_table(table, "y", ["p"], "mae", by="k").group(dt.date(2026, 1, 30))


def in_batches(**columns):
    return pa.table(columns).to_reader(3)


YEAR = pd.date_range("2026-01-01", periods=40)


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y"])
def test_early_batches_wait_for_the_order_of_day_and_month(layout, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_VALUES", 6)
    texts, values = YEAR.strftime(layout).tolist(), np.arange(40.0)
    for order in (slice(None), slice(None, None, -1)):
        predictions = pa.table({"k": YEAR[order], "y": values[order]})
        truth = in_batches(k=texts, y=values)
        assert (
            fm.evaluate_table(truth, "y", "y", "mae", predictions=predictions, on="k")["mae"] == 0
        )
    history = fm.History.from_table(in_batches(t=texts, y=values), "y", time="t")
    assert fm.evaluate([3], [0], "mase", history=history)["mase"] == 3


def test_batches_that_are_written_in_two_ways_are_refused(monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_VALUES", 6)
    texts = [*YEAR[:20].strftime("%d/%m/%Y"), *YEAR[20:].strftime("%m/%d/%Y")]
    with pytest.raises(ValueError, match=r"has the day first.*time_format"):
        fm.History.from_table(in_batches(t=texts, y=range(40)), "y", time="t")
    with pytest.raises(ValueError, match=r"has the day first.*time_format"):
        fm.evaluate_table(
            in_batches(k=texts, y=range(40)),
            "y",
            "y",
            predictions=pa.table({"k": YEAR, "y": range(40)}),
            on="k",
        )


def test_files_that_begin_alike_and_mean_other_dates():
    parts = {"t1": "01/02/2026", "t2": "30/01/2026", "p1": "01/02/2026", "p2": "01/30/2026"}
    for name, date in parts.items():
        rows = "".join(f"{date},{shop},1\n" for shop in range(2**17))
        Path(f"{name}.csv").write_text(f"k,shop,y\n{rows}")
    truth, predictions = ["t1.csv", "t2.csv"], ["p1.csv", "p2.csv"]
    with pytest.raises(ValueError, match=r"begin alike|is not in the predictions"):
        fm.evaluate_table(truth, "y", "y", predictions=predictions, on=["k", "shop"])


@pytest.mark.parametrize(
    ("layout", "step"),
    [
        *itertools.product(["%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d/%m/%Y", "%m-%d-%Y"], ["D"]),
        *itertools.product(["%Y %b", "%b-%Y"], ["MS"]),
        *itertools.product(["%Y-%m-%d %H:%M:%S UTC", "%d.%m.%Y %I:%M %p"], ["11h"]),
    ],
)
def test_the_times_of_a_history(layout, step):
    order = np.random.default_rng(0).permutation(40)
    texts = pd.date_range("2026-01-01", periods=40, freq=step).strftime(layout)
    history = fm.History(order, time=texts[order].tolist())
    assert fm.evaluate([3], [0], "mase", history=history)["mase"] == 3


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%y%m%d", "%Y-%d-%m"])
def test_a_history_with_a_format(layout):
    months = pd.date_range("2026-01-01", periods=12, freq="MS").strftime(layout)
    table = source("h", Csv(months), range(12), y=range(12))
    history = fm.History.from_table(table, "y", time="k", time_format=layout, step="1mo")
    assert fm.evaluate([3], [0], "mase", history=history)["mase"] == 3
    if layout == "%d/%m/%Y":
        with pytest.raises(ValueError, match=r"h.csv, line 2 is '01/01/2026', whose.*time_format"):
            fm.History.from_table(table, "y", time="k")
