"""`Report.plot`: the scores are drawn where they belong, in the form that suits their keys."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.dates import date2num

import fastmetrics as fm

RANDOM = np.random.default_rng(0)
ROWS = 600
Y, P = RANDOM.normal(50, 10, (2, ROWS))
ROW = np.arange(ROWS)
SHOP = np.array(["north", "east", "west"])[ROW % 3]
DAY = np.datetime64("2026-01-25") + ROW // 30
SIZES = ["low", "mid", "high"]


def texts(labels):
    return [label.get_text() for label in labels]


def lines(axes):
    """Return the lines of scores, without the dashed one of the overall score."""
    return [line for line in axes.lines if line.get_marker() == "o"]


def cells(axes):
    return axes.collections[0].get_array().filled(np.nan)


def rendered(report):
    figure = report.plot()
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure


def test_labels_give_bars_sorted_by_each_metric():
    report = fm.evaluate(Y, P, ["mae", "bias"], by={"shop": SHOP})
    figure = report.plot()
    assert figure.get_suptitle() == "600 rows, by shop"
    for axes, name in zip(figure.axes, report, strict=True):
        drawn = [bar.get_width() for bar in axes.patches]
        expected = sorted(zip(report[name], report.groups, strict=True), reverse=True)
        assert list(zip(drawn, texts(axes.get_yticklabels()), strict=True)) == expected
        assert axes.get_title("left") == name
        assert axes.lines[0].get_xdata()[0] == report.overall[name]


def test_many_labels_show_both_ends():
    figure = fm.evaluate(ROW, 0 * ROW, "mae", by=[f"s{k}" for k in ROW]).plot()
    labels = texts(figure.axes[0].get_yticklabels())
    assert (labels[0], labels[-1], len(labels)) == ("s599", "s0", 25)
    assert "Of 600 scores" in figure.get_supxlabel()


@pytest.mark.parametrize("written", [None, "%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"])
def test_times_give_a_line_in_their_order(written):
    days = pd.DatetimeIndex(DAY).strftime(written) if written else DAY
    (line,) = lines(fm.evaluate(Y, P, "mae", by=days).plot().axes[0])
    assert line.get_xdata().tolist() == date2num(np.unique(DAY)).tolist()
    np.testing.assert_allclose(line.get_ydata(), abs(Y - P).reshape(-1, 30).mean(axis=1))


def test_a_window_is_named():
    days = pd.DatetimeIndex(DAY).strftime("%d/%m/%Y")
    report = fm.evaluate(Y, P, "mae", by={"day": days}, window="7d")
    figure = report.plot()
    assert figure.get_suptitle() == "600 rows, by day, in a rolling window of 7d"
    (line,) = lines(figure.axes[0])
    assert line.get_xydata().tolist() == np.c_[date2num(np.unique(DAY)), report["mae"]].tolist()


def test_times_are_labelled_in_their_own_zone():
    hours = pd.date_range("2026-01-01 09:00", periods=6, freq="h", tz="Asia/Tokyo")
    labels = rendered(fm.evaluate(Y, P, "mae", by=hours[ROW % 6])).axes[0].get_xticklabels()
    assert texts(labels)[0] == "09:00"


def test_a_line_is_broken_where_time_has_no_rows():
    days = np.where(ROW < 300, DAY, DAY + np.timedelta64(100, "D"))
    (line,) = lines(fm.evaluate(Y, P, "mae", by=days).plot().axes[0])
    assert np.flatnonzero(np.isnan(line.get_ydata())).tolist() == [10]


ORDERED = {
    "categories": (pd.Categorical.from_codes(ROW % 3, SIZES, ordered=True), SIZES),
    "bins": (pd.cut(ROW, [-1, 5, 10, 600]).astype(str), ["(-1, 5]", "(5, 10]", "(10, 600]"]),
    "numbers": (np.array([12, 1, 3])[ROW % 3], ["1", "3", "12"]),
    "numerals": (np.array(["12", "1", "3"])[ROW % 3], ["1", "3", "12"]),
    "with None": (np.array([12, None, 3])[ROW % 3], ["3", "12", "None"]),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_ordered_labels_give_a_line_in_their_order(kind):
    by, expected = ORDERED[kind]
    (axes,) = fm.evaluate(Y, P, "mae", by=by).plot().axes
    assert texts(axes.get_xticklabels()) == expected
    scores = [abs(Y - P)[[str(label) == k for label in by]].mean() for k in expected]
    heights = lines(axes)[0].get_ydata()
    np.testing.assert_allclose(heights[~np.isnan(heights)], scores)


def test_rows_with_no_time_are_counted():
    days = np.where(ROW < 7, np.datetime64("NaT", "D"), DAY)
    figure = rendered(fm.evaluate(Y, P, "mae", by={"day": days}))
    assert figure.get_supxlabel() == "Not drawn: 7 rows with no day."


def test_a_second_key_gives_a_line_for_each_label():
    figure = fm.evaluate(Y, P, "mae", by={"shop": SHOP, "day": DAY}).plot()
    labels = texts(figure.legends[0].get_texts())
    assert labels == ["east", "north", "west"]
    for shop, line in zip(labels, lines(figure.axes[0]), strict=True):
        own = shop == SHOP
        expected = fm.evaluate(Y[own], P[own], "mae", by=DAY[own])["mae"]
        np.testing.assert_allclose(line.get_ydata(), expected)


def test_only_the_largest_of_many_lines_are_named():
    shops = np.where(ROW % 2, "zulu", np.char.add("s", (ROW % 30).astype(str)))
    figure = fm.evaluate(Y, P, "mae", by={"shop": shops, "day": DAY}).plot()
    labels = texts(figure.legends[0].get_texts())
    assert (len(labels), labels[-1], len(lines(figure.axes[0]))) == (8, "zulu", 16)
    assert "Of 16 lines" in figure.get_supxlabel()


def test_all_the_deciles_of_a_second_key_are_named():
    report = fm.evaluate(Y, P, "mae", by={"p": fm.bins(P, 10), "week": fm.bins(DAY, "1w")})
    assert texts(report.plot().legends[0].get_texts()) == [*report.to_pandas()["p"].cat.categories]


def test_the_two_means_share_a_panel():
    report = fm.evaluate(Y, P, ["mean_pred", "mae", "mean_true"], by=pd.qcut(P, 5))
    means, _ = report.plot().axes
    assert texts(means.get_legend().get_texts()) == ["mean_true", "mean_pred"]
    drawn = [line.get_ydata().tolist() for line in lines(means)]
    assert drawn == [report["mean_true"].tolist(), report["mean_pred"].tolist()]
    (bars,) = fm.evaluate(Y, P, ["mean_true", "mean_pred"], by=SHOP).plot().axes
    assert len(bars.patches) == 6


def test_a_grid_gives_a_map():
    y, p = Y.reshape(10, 4, 15), P.reshape(10, 4, 15)
    report = fm.evaluate(y, p, ["mae", "bias"], axis=0)
    mae, bias = report.plot().axes[:2]
    np.testing.assert_array_equal(cells(mae), report["mae"])
    assert mae.yaxis_inverted()
    assert sum(bias.collections[0].get_clim()) == 0

    coords = {"lat": [40.0, 30, 20, 10], "lon": np.arange(15) * 2}
    y, p = (xr.DataArray(each, coords, ("time", "lat", "lon")) for each in (y, p))
    axes = fm.evaluate(y, p, "mae", dim="time").plot().axes[0]
    np.testing.assert_allclose(cells(axes), report["mae"][::-1])
    assert (axes.get_xlabel(), axes.get_xlim(), axes.yaxis_inverted()) == ("lon", (-1, 29), False)
    assert texts(axes.get_yticklabels()) == ["10.0", "20.0", "30.0", "40.0"]


def test_each_group_of_a_grid_has_a_map():
    report = fm.evaluate(Y.reshape(4, 10, 15), P.reshape(4, 10, 15), "mae", axis=0, by=[*"abab"])
    first, second = report.plot().axes[:2]
    assert (first.get_title("left"), second.get_title("left")) == ("mae: a", "mae: b")
    np.testing.assert_array_equal(cells(second), report["mae"][1])
    assert first.collections[0].get_clim() == second.collections[0].get_clim()


def test_two_long_ordered_keys_give_a_map():
    report = fm.evaluate(Y, P, "mae", by={"day": DAY, "hour": ROW % 10})
    np.testing.assert_array_equal(cells(report.plot().axes[0]), report["mae"].reshape(20, 10).T)


def test_outputs():
    y, p = Y.reshape(-1, 3), P.reshape(-1, 3)
    raw = fm.evaluate(y, p, "mae", multioutput="raw_values")
    assert [bar.get_width() for bar in raw.plot().axes[0].patches] == sorted(raw["mae"])[::-1]
    (line,) = lines(fm.evaluate(y, p, "mae", axis=0).plot().axes[0])
    np.testing.assert_allclose(line.get_ydata(), raw["mae"])
    by_day = fm.evaluate(y, p, "mae", multioutput="raw_values", by=DAY[::3])
    drawn = [line.get_ydata() for line in lines(by_day.plot().axes[0])]
    np.testing.assert_array_equal(drawn, by_day["mae"].T)


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match=r"nothing to draw.*`by`"):
        fm.evaluate(Y, P).plot()
    with pytest.raises(ValueError, match="need 15 maps"):
        fm.evaluate(Y.reshape(2, 15, 4, 5), P.reshape(2, 15, 4, 5), "mae", axis=0).plot()


@pytest.mark.filterwarnings("ignore:.*less than two samples")
def test_undefined_scores_are_counted():
    figure = rendered(fm.evaluate(Y[:5], P[:5], ["r2", "mae"], by=[*"aabbc"]))
    assert figure.get_supxlabel().endswith("not drawn: 1 of r2.")
    assert texts(figure.axes[0].texts)[-1] == "undefined  (n 1)"
    figure = rendered(fm.evaluate(Y[:2], P[:2], ["r2", "mae"], by=[1, 2]))
    assert [axes.get_title("left") for axes in figure.axes] == ["mae"]
    assert figure.get_supxlabel().endswith("all of r2.")


HOSTILE = np.array(["$\\frac{$", "_hidden\n\x1b", "long" * 500, None])[ROW % 4]
AWKWARD = {
    "bars": {"$k^$": HOSTILE},
    "legend": {"$k^$": HOSTILE, "$d_$": DAY},
    "ticks": pd.Categorical(HOSTILE, HOSTILE[:3], ordered=True),
    "map": {"$k^$": HOSTILE, "$s_$": (ROW % 9).astype(str) + "$^$"},
    "three keys": {"a": SHOP, "b": ROW % 2 == 0, "c": ROW % 7},
    "one group": ["a"] * ROWS,
    "one day": DAY[0 * ROW],
    "only None": [None] * ROWS,
    "the ends of the calendar": np.array([dt.date.min, dt.date(2026, 1, 1), dt.date.max])[ROW % 3],
    "huge integers": [10**400 + k % 20 for k in range(ROWS)],
    "close integers": 2**62 + ROW % 20,
    "durations": (ROW % 20).astype("m8[h]"),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_keys_are_drawn_in_a_figure_of_ordinary_size(kind):
    figure = rendered(fm.evaluate(Y, P, "mae", by=AWKWARD[kind]))
    assert figure.axes[0].has_data()
    assert max(figure.get_size_inches()) < 12
    if kind == "legend":
        assert "_hidden\\n\\x1b" in texts(figure.legends[0].get_texts())
