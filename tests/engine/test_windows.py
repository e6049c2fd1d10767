"""Rolling windows: each group's scores are those of `evaluate` on the rows of its window."""

import datetime
import io
import itertools

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from fastmetrics._distributed import cluster
from fastmetrics._engine import windows
from fastmetrics._quantiles import buffer, on_host
from tests.helpers import RAW, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:.*(NaN|not finite|not well-defined)")

QUANTILES = ["medae", "quantile_ae@0.9", "quantile_ae@0", "quantile_ae@1"]
METRICS = ["rmse", "r2", "bias", "max_error", "d2_pinball@0.3", *QUANTILES]
MOST_CHECKED = 30  # of the groups of a report
FIRST_DAY = np.datetime64("2024-02-01")


@pytest.fixture(autouse=True)
def short_windows_slide(monkeypatch):
    """Let windows of a few dozen days find their quantiles as far longer ones do."""
    monkeypatch.setattr("fastmetrics._quantiles.windows._MOST_OVERLAP", 20)


def sales(rows, days, seed=0):
    """Rows in no order, with gaps in the days, missing times and values, and many ties."""
    random = np.random.default_rng(seed)
    day = FIRST_DAY + random.choice(2 * days, days).take(random.integers(days, size=rows))
    frame = pd.DataFrame({"day": day, "shop": random.choice(["a", "b"], rows)})
    frame["y"], frame["w"] = random.normal(size=rows), random.choice([0, 0.1, 0.3, 2], rows)
    frame["p"] = frame["y"] + random.normal(size=rows).round(1)
    for column in ("day", "y"):
        frame.loc[random.random(rows) < 0.05, column] = None
    return frame


def rows_of(frame, shop, day, days):
    in_time = frame["day"].isna()
    if day is not None:
        day = pd.Timestamp(day)
        in_time = frame["day"].between(day - datetime.timedelta(days), day, inclusive="right")
    return frame[in_time & (frame["shop"] == shop)]


def check(report, frame, days, weight=None, y="y", p="p", rtol=0):
    """Hold a report by shop and day to plain calls on the rows of each window."""

    def plain(rows):
        weights = None if weight is None else rows[weight].to_numpy()
        chunk = rows[y].to_numpy(), rows[p].to_numpy(), weights
        return fm.evaluate_chunks([chunk], list(report), **RAW)

    assert len(report.groups) == len(frame[["shop", "day"]].drop_duplicates())
    some = np.random.default_rng(0).permutation(len(report.groups))[:MOST_CHECKED]
    expected = [plain(rows_of(frame, *report.groups[k], days)) for k in some] + [plain(frame)]
    assert [*report.n[some], report.overall.n] == [each.n for each in expected]
    assert [*report.n_omitted[some], report.overall.n_omitted] == [k.n_omitted for k in expected]
    for name in report:
        got = np.append(report[name][some], report.overall[name])
        bounds = {"rtol": rtol} if name in QUANTILES else {"rtol": 1e-11, "atol": 1e-12}
        np.testing.assert_allclose(
            got, np.ravel([k[name] for k in expected]), err_msg=name, **bounds
        )


def of_table(source, days, metrics=METRICS, **options):
    options |= {"by": ["shop", "day"], "window": f"{days}d", "nan_policy": "omit"}
    return fm.evaluate_table(source, "y", "p", metrics, **options)


def chunks_of(frame, parts):
    return [
        {"y_true": k["y"], "y_pred": k["p"], "by": {"shop": k["shop"], "day": k["day"]}}
        for k in (frame[part::parts] for part in range(parts))
    ]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("days", "window"), [(20, 1), (20, 7), (20, 999), (220, 300)])
def test_each_window_scores_its_rows(days, window, weight):
    frame = sales(500, days, seed=window)
    check(of_table(frame, window, sample_weight=weight), frame, window, weight)


@pytest.mark.parametrize(("days", "window"), [(15, 5), (200, 300)])
def test_several_outputs_have_their_own_gaps(days, window):
    frame = sales(500, days).assign(y2=lambda k: k["y"].to_numpy()[::-1], p2=lambda k: -k["p"])
    y, p, by = ["y", "y2"], ["p", "p2"], {key: frame[key] for key in ("shop", "day")}
    arrays = frame[y].to_numpy(), frame[p].to_numpy()
    report = fm.evaluate(*arrays, METRICS, by=by, window=f"{window}d", **RAW)
    check(report, frame, window, y=y, p=p)


@pytest.mark.parametrize("length", [3, 100])
def test_an_outlier_or_a_huge_weight_leaves_no_trace(length):
    errors, weights = np.random.default_rng(0).random((2, 400))
    options = {"by": FIRST_DAY + np.arange(400), "window": f"{length}d"}
    names = ["rmse", "bias", "explained_variance", "medae"]
    clean = fm.evaluate(errors, errors**2, names, sample_weight=weights, **options)
    errors[10], weights[11] = 1e20, 1e40
    spoiled = fm.evaluate(errors, errors**2, names, sample_weight=weights, **options)
    assert spoiled["rmse"][10] > 1e18
    for name in names:
        np.testing.assert_allclose(spoiled[name][11 + length :], clean[name][11 + length :], 1e-13)


def test_many_groups_give_the_same_bits_on_any_threads(set_threads):
    errors, reports = np.random.default_rng(0).lognormal(size=40_000), []
    options = {"by": np.arange(40_000).astype("M8[s]"), "window": "500s"}
    for count in (1, 3):
        set_threads(count)
        reports.append(fm.evaluate(errors, 0 * errors, ["mae", "medae"], **options))
    assert reports[0] == reports[1]
    rolling = pd.Series(errors).rolling(500, min_periods=1)
    np.testing.assert_allclose(reports[0]["mae"], rolling.mean(), rtol=1e-10)
    np.testing.assert_array_equal(reports[0]["medae"], rolling.median())


@pytest.mark.parametrize(("days", "window"), [(10, 7), (150, 250)])
@pytest.mark.usefixtures("tiny_budget")
def test_quantiles_stay_exact_after_a_sketch(days, window):
    frame, reads = sales(100 * days, days), []
    frame["p"] += np.random.default_rng(1).normal(size=len(frame))

    def read():
        reads.append(None)
        return chunks_of(frame, 3)

    report = fm.evaluate_chunks(read, METRICS, window=f"{window}d", nan_policy="omit")
    assert len(reads) > 2
    check(report, frame, window)


def test_large_windows_are_bracketed(monkeypatch):
    frame = sales(6000, 8)
    monkeypatch.setattr(on_host, "_LARGE_CELL", 1000)
    check(of_table(frame, 9, sample_weight="w"), frame, 9, "w")


@pytest.mark.usefixtures("tiny_budget")
def test_dask(monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_BUDGET", buffer.Budget(0, 0))
    dask, dd, da = (pytest.importorskip(f"dask{k}") for k in ("", ".dataframe", ".array"))
    frame = sales(3000, 8).assign(y2=lambda k: 2 * k["y"], p2=lambda k: -k["p"])
    y, p, by = ["y", "y2"], ["p", "p2"], {key: frame[key].to_numpy() for key in ("shop", "day")}
    with dask.config.set(scheduler="synchronous"):
        check(of_table(dd.from_pandas(frame, npartitions=3), 5, sample_weight="w"), frame, 5, "w")
        for chunks in ((1000, 1), (-1, 1)):
            arrays = (da.from_array(frame[k].to_numpy(), chunks) for k in (y, p))
            check(fm.evaluate(*arrays, METRICS, by=by, window="5d", **RAW), frame, 5, y=y, p=p)


@pytest.mark.parametrize("seed", range(5))
def test_sliding_quantiles_with_ties_and_weights_of_all_sizes(seed):
    random, days = np.random.default_rng(seed), np.arange(300)
    errors = random.integers(2 + 10**seed, size=300).astype(float)
    weights = random.choice([0, 0.1, 0.1, 1e-30, *[1e-15, 1e20][: seed % 3]], 300)
    options = {"sample_weight": weights, "by": FIRST_DAY + days, "window": "100d"}
    report = fm.evaluate(errors, 0 * errors, QUANTILES, **options)
    for day, name in itertools.product(days[20::7], QUANTILES):
        rows = slice(max(day - 99, 0), day + 1)
        assert_exact(name, report[name][day], errors[rows], 0 * errors[rows], weights[rows])


def test_a_sketch_keeps_its_bound():
    frame = sales(3000, 10)
    check(of_table(frame, 7, QUANTILES, quantile_rtol=0.01), frame, 7, rtol=0.01)


def test_dates_in_files_and_in_folder_names(tmp_path):
    frame = sales(300, 25).dropna(subset="day")
    expected = of_table(frame, 7)
    frame.assign(day=frame["day"].dt.date).to_parquet(tmp_path / "drops", partition_cols=["day"])
    sources = {tmp_path / "drops": None}
    for number, layout in enumerate(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d%m%y"]):
        frame.to_csv(tmp_path / f"{number}.csv", date_format=layout)
        sources[tmp_path / f"{number}.csv"] = layout if "y" in layout else None
    for source, time_format in sources.items():
        report = of_table(source, 7, time_format=time_format)
        assert report.n.tolist() == expected.n.tolist()
        np.testing.assert_allclose(report["rmse"], expected["rmse"])


def counts(times, window, period=None):
    zeros, by = np.zeros(len(times)), fm.bins(times, period) if period else times
    return fm.evaluate(zeros, zeros, "mae", by=by, window=window).n.tolist()


def test_days_follow_the_clocks_and_hours_do_not():
    for first in ("2024-03-05", "2024-10-29"):
        days = pd.date_range(first, periods=12, tz="America/New_York")
        assert counts(days, "3d") == counts(days.astype(str), "3d") == [1, 2, *[3] * 10]
    hours = pd.date_range("2024-11-02", "2024-11-03 12:00", freq="h", tz="America/New_York")
    assert (counts(hours, "24h")[-1], counts(hours, "1d")[-1]) == (24, 25)


def test_a_window_is_a_whole_number_of_bins_when_the_clocks_change():
    for first in ("2024-03-09", "2024-11-02"):
        hours = pd.date_range(first, periods=71, freq="h", tz="America/New_York")
        for period, window, bins in (("6h", "12h", 2), ("6h", "1d", 4), ("1d", "48h", 2)):
            alone = pd.Series(counts(hours, None, period))
            assert (
                counts(hours, window, period) == alone.rolling(bins, min_periods=1).sum().tolist()
            )


def test_months_are_the_calendars():
    days = pd.date_range("2023-02-01", "2023-04-01")
    assert counts(days, "1mo")[-6:] == [28, 28, 29, 30, 31, 31]
    for months in (pd.date_range("2023", periods=14, freq=k) for k in ("MS", "ME")):
        assert counts(months, "1q") == counts(months.to_period(), "3mo") == [1, 2, *[3] * 12]


@pytest.mark.parametrize("window", ["1mo", "2mo"])
def test_a_window_of_months_may_begin_before_the_last_one_did(window):
    """A month before 31 March at 01:00 is earlier than a month before 30 March at 23:00."""
    times = pd.date_range("2023-01-25", "2023-05-02", freq="5h")
    errors = np.random.default_rng(0).random(len(times))
    report = fm.evaluate(errors, 0 * errors, ["mae", "medae"], by=times, window=window)
    starts = times - pd.DateOffset(months=int(window[0]))
    inside = [
        errors[(times > start) & (times <= t)] for start, t in zip(starts, times, strict=True)
    ]
    np.testing.assert_allclose(report["mae"], list(map(np.mean, inside)), rtol=1e-13)
    np.testing.assert_array_equal(report["medae"], list(map(np.median, inside)))


def test_two_spellings_of_a_day_have_one_window():
    assert counts(["2024-01-01", "2024-01-02", "2024/01/02"], "1d") == [1, 2, 2]


def test_scaled_errors():
    frame = sales(200, 10).dropna()
    history = fm.History([0, 2, 0, 4], by={"shop": list("aabb")})
    report = of_table(frame, 7, ["mase", "mae"], history=history)
    scales = [{"a": 2, "b": 4}[shop] for shop, _ in report.groups]
    np.testing.assert_allclose(report["mase"], report["mae"] / scales)
    by_shop = fm.evaluate_table(frame, "y", "p", "mase", by="shop", history=history)
    assert report.overall["mase"] == pytest.approx(by_shop.overall["mase"])

    by = {"cutoff": FIRST_DAY + np.array([0, 0, 1, 1])}
    history = fm.History([0, 2, 0, 4], by=by)
    with pytest.raises(ValueError, match="would mix series of different scales"):
        fm.evaluate([1] * 4, [2] * 4, "mase", by=by, window="2d", history=history)


DAYS = FIRST_DAY + np.arange(2)


@pytest.mark.parametrize(
    ("by", "window", "message"),
    [
        *((DAYS, bad, "must be a period") for bad in (28, "28", "0d", "-1d", "1.5d", "", True)),
        (None, "7d", "the rows have no key"),
        (
            {"shop": [7, 8], "day": ["2024-01-01", "soon"]},
            "7d",
            "'shop' has 7, and 'day' has 'soon'",
        ),
        ([None, None], "7d", "only missing labels"),
        (DAYS - FIRST_DAY, "7d", "needs a key of dates or times"),
        ({"a": DAYS, "b": DAYS.astype(str)}, "7d", "just one key .* 'a' and 'b' hold them"),
        (DAYS, "36h", "no whole number of the periods of 'group': those are 1d"),
        (fm.bins(DAYS, "1w"), "1mo", "no whole number of the periods of 'group': those are 1w"),
        (fm.bins(DAYS, "1mo"), "28d", "no whole number of the periods of 'group': those are 1mo"),
        (["01/02/2024", "02/02/2024"], "7d", "whose order is not certain"),
        (["2024-01-01 06:00Z", "2024-01-01 07:00"], "7d", "with a zone and times without"),
    ],
)
def test_refusals(by, window, message):
    with pytest.raises(ValueError, match=message):
        fm.evaluate(np.ones(2), np.zeros(2), "mae", by=by, window=window)


@pytest.mark.parametrize("metric", ["mae", "medae"])
def test_a_stream_with_no_times_is_refused_at_its_first_chunk(metric):
    chunks = iter([{"y_true": [1], "y_pred": [2], "by": [7]}] * 5)
    with pytest.raises(ValueError, match="needs a key of dates or times"):
        fm.evaluate_chunks(chunks, metric, window="7d")
    assert len(list(chunks)) == 4
    with pytest.raises(ValueError, match="the rows have no key"):
        fm.evaluate_table(io.BytesIO(b"y,p\n1,2\n"), "y", "p", metric, window="7d")


def test_a_further_pass_over_too_many_windows_is_refused(monkeypatch):
    monkeypatch.setattr(windows, "_MOST_VISITS", 1e6)
    y, options = np.arange(3000.0), {"by": FIRST_DAY + np.arange(3000), "window": "10y"}
    assert fm.evaluate(y, 0 * y, "medae", **options)["medae"][-1] == 1499.5
    with pytest.raises(ValueError, match=r"Each row lies in 1,500 windows .* limit is 1,000"):
        fm.evaluate(y, 0 * y, "d2_absolute_error", **options)


@pytest.mark.parametrize("minutes", [40, 45, 90, 120, 360])
@pytest.mark.parametrize(
    ("zone", "day"), [("America/New_York", "2021-03-13"), ("America/Sao_Paulo", "2017-10-14")]
)
def test_a_window_holds_whole_bins_when_the_clocks_skip_a_start(zone, day, minutes):
    times = pd.date_range(day, periods=600, freq="5min", tz=zone)
    y, step = np.arange(600), pd.Timedelta(minutes=minutes)
    key = fm.bins(times, f"{minutes}min")
    report = fm.evaluate(y, 0 * y, "medae", by=key, window=f"{2 * minutes}min")
    starts = times.tz_localize(None).floor(step)
    expected = [np.median(y[(starts <= k) & (starts > k - 2 * step)]) for k in starts.unique()]
    assert report["medae"].tolist() == expected


@pytest.mark.parametrize("time_format", [None, "%d/%m/%Y"])
def test_text_that_marks_a_missing_time_is_in_no_other_window(time_format):
    text = b"day,s,y,p\nNA,a,2,0\n,a,3,0\n31/01/2026,a,1,0\n01/02/2026,a,7,0\n01/02/2026,b,5,0\n"
    options = {"by": ["s", "day"], "time_format": time_format}
    state = fm.Accumulator("mae").update_table(io.BytesIO(text), "y", "p", **options)
    direct = fm.evaluate_table(io.BytesIO(text), "y", "p", "mae", window="2d", **options)
    for report in (direct, state.result(window="2d")):
        assert [day for _, day in report.groups[:4]] == ["31/01/2026", "01/02/2026", "NA", None]
        assert report["mae"].tolist() == [1, 4, 2, 3, 5]
