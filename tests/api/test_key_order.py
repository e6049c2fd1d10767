"""Keys that have an order keep it in every table and picture."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastmetrics as fm

ROWS = 3000
ROW = np.arange(ROWS)
NOISE = np.random.default_rng(0).normal(size=ROWS)
SIZES, BINS = ["low", "mid", "high"], ["(-1, 5]", "(5, 10]", "(10, 3000]"]

CATEGORIES = {
    "declared": (pd.Categorical.from_codes(ROW % 3, SIZES, ordered=True), SIZES),
    "declared numbers": (pd.Categorical.from_codes(ROW % 3, [3, 1, 2], ordered=True), [3, 1, 2]),
    "enum": (pl.Series(np.resize(SIZES, ROWS), dtype=pl.Enum(SIZES)), SIZES),
    "bins as text": (np.resize(BINS, ROWS), BINS),
    "with None": (np.resize([None, *BINS], ROWS), BINS),
}


@pytest.mark.parametrize("kind", CATEGORIES)
@pytest.mark.parametrize("other", [{}, {"shop": np.resize([*"aaaaabb"], ROWS)}], ids=["one", "two"])
def test_tables_sort_in_the_order_of_categories(kind, other):
    labels, order = CATEGORIES[kind]
    by = other | {"k": labels}
    report = fm.evaluate(NOISE, 0 * NOISE, "mae", by=by)
    in_groups = [label[-1] if other else label for label in report.groups]
    comparison = fm.compare(NOISE, {"m": 0 * NOISE}, "mae", by=by, confidence=None)
    for result in (report, comparison):
        column, arrow = result.to_pandas()["k"], result.to_arrow()["k"]
        assert column.sort_values().dropna().unique().tolist() == order
        assert [None if pd.isna(label) else label for label in column] == in_groups
        assert (arrow.type.ordered, arrow.chunk(0).dictionary.to_pylist()) == (True, order)
        assert arrow.to_pylist() == in_groups
    assert report.to_xarray()["k"].values[: len(order)].tolist() == order


def test_other_keys_stay_plain_columns():
    report = fm.evaluate_table(io.BytesIO(b"k,y,p\n10,1,2\n9,1,3\n"), "y", "p", "mae", by="k")
    assert report.to_pandas()["k"].tolist() == ["9", "10"]
    assert report.to_pandas()["k"].dtype != "category"
    assert report.to_arrow()["k"].type == "string"


@pytest.mark.parametrize("written", ["%d/%m/%Y", "%b %d %Y", "%Y-%m-%d"])
@pytest.mark.parametrize("days", [40, 3000])
def test_the_dates_of_a_table_are_in_time_order(written, days):
    texts = pd.date_range("2026-01-01", periods=days).strftime(written).tolist()
    frame = pd.DataFrame({"day": texts[::-1], "y": 1, "p": 2})
    for source in (frame, io.BytesIO(frame.to_csv().encode())):
        assert fm.evaluate_table(source, "y", "p", "mae", by="day").groups == texts


def compared(labels, worse=()):
    """Compare two models in groups, in the given ones of which the second is far worse."""
    group = ROW % len(labels)
    models = {"old": NOISE, "new": NOISE * np.where(np.isin(group, worse), 2 + group, 0.5)}
    return fm.compare(0 * NOISE, models, "mae", by={"k": labels[group]}, block=1)


def printed_labels(comparison):
    table = repr(comparison).partition("\nk ")[2].splitlines()
    return [line.partition("  ")[0] for line in table if "  old  " in line]


DAYS = pd.date_range("2026-01-20", periods=30)
ORDERED = {
    "categories": pd.Categorical(SIZES, SIZES, ordered=True),
    "bins": np.array(BINS),
    "numerals": np.array(["2", "10", "33"]),
    "numbers": np.array([2, 10, 33]),
    "dates": DAYS.date[:3],
    "dates as text": DAYS[10:13].strftime("%d/%m/%Y"),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_a_comparison_shows_ordered_groups_in_order(kind):
    result, expected = compared(ORDERED[kind], worse=[1]), list(map(str, ORDERED[kind]))
    assert printed_labels(result) == expected
    places = [result._repr_html_().index(f"<tr><th>{label}</th>") for label in expected]
    assert places == sorted(places)
    assert [label.get_text() for label in result.plot().axes[2].get_yticklabels()] == expected


def test_a_cut_table_has_the_worst_groups_and_the_picture_has_all():
    result = compared(DAYS.date, worse=[3, 25, 29])
    labels = printed_labels(result)
    assert (len(labels), labels) == (20, sorted(labels))
    assert {str(DAYS.date[k]) for k in (3, 25, 29)} <= set(labels)
    assert "The 20 worst of 30 groups" in repr(result)
    heights = result.plot().axes[2].collections[1].get_offsets()[:, 1]
    gaps = [result.group(day).difference("new", "old")["mae"].value for day in DAYS.date]
    assert heights.tolist() == gaps


def test_a_cut_picture_has_the_worst_groups_in_order():
    result = compared(np.arange(150), worse=[140, 7, 99])
    labels = [int(label.get_text()) for label in result.plot().axes[2].get_yticklabels()]
    assert (len(labels), labels) == (12, sorted(labels))
    assert {7, 99, 140} <= set(labels)


def test_one_model_by_group_shows_its_intervals():
    result = fm.compare(0 * NOISE, {"m": NOISE}, ["mae", "rmse"], by={"k": ROW % 3})
    header, *table = repr(result).partition("\nk ")[2].splitlines()
    assert header.count("95% interval") == 2
    drawn = [line for line in result.plot().axes[1].lines if len(line.get_xdata()) == 2]
    for group, line in enumerate(table[:3]):
        mae, words = result.group(group)["m"]["mae"], line.split()
        assert [float(words[4]), float(words[6])] == pytest.approx([mae.low, mae.high], abs=1e-3)
        assert drawn[group].get_xdata().tolist() == [mae.low, mae.high]
