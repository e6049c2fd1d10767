"""So many groups that threads share their hashing, sorting, finishing and table."""

import itertools
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from fastmetrics._cpu import tiles
from fastmetrics._groups import distinct, ordering
from fastmetrics._groups.keys import Keys
from tests.helpers import oracle

ROWS = 3 * 2**17 + 5  # which are worth three threads


def in_chunks(texts, picks, kind):
    whole = texts.take(np.append(0, picks)).cast(kind)
    return pa.chunked_array([whole[1:9], whole[9:9], whole[9 : 9 + 2**16], whole[9 + 2**16 :]])


HOLDERS = {
    "Arrow": lambda texts, picks: in_chunks(texts, picks, pa.string()),
    "large Arrow": lambda texts, picks: in_chunks(texts, picks, pa.large_string()),
    "Polars": lambda texts, picks: pl.Series(texts).gather(picks),
}


def first_appearances(values):
    """Return each value's number in order of first appearance, and the first row of each."""
    _, firsts, ranks = np.unique(values, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[ranks], np.sort(firsts)


@pytest.mark.parametrize("values", [3, 8191, 8192, 100_000, ROWS])
@pytest.mark.parametrize("order", ["in turn", "random", "late", "runs"])
def test_values_are_numbered_as_they_first_appear_on_any_route(values, order, set_threads):
    rows, random = np.arange(ROWS), np.random.default_rng(0)
    column = {
        "in turn": rows % values,
        "random": random.integers(values, size=ROWS),
        "late": random.integers(values, size=ROWS) * (rows > ROWS // 2),
        "runs": np.where(rows < 2**14, rows, rows // 50) % values,
    }[order] * 10**9
    expected = first_appearances(column)
    for threads in (1, 2, 3):
        set_threads(threads)
        np.testing.assert_equal(distinct.of_array(column), expected)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("form", ["{}", "é{:x}, whose middle is {} bytes long"])
def test_many_texts_match_the_oracle_with_the_same_bits_on_any_threads(holder, form, set_threads):
    random = np.random.default_rng(0)
    words = [*sorted(["", "a\0b", *(form.format(k, k % 9) for k in range(70_000))]), None]
    picks, (y, p) = random.permutation(ROWS) % len(words), random.random((2, ROWS))
    by, reports = HOLDERS[holder](pa.array(words), picks), []
    for threads in (1, 3):
        set_threads(threads)
        reports.append(fm.evaluate(y, p, ["mae", "r2"], by=by))
    report = reports[1]
    assert (report, report.overall) == (reports[0], reports[0].overall)
    assert report.groups == report.to_arrow()["group"].to_pylist() == words
    assert report.n.tolist() == np.bincount(picks).tolist()
    np.testing.assert_allclose(report["mae"], np.bincount(picks, abs(y - p)) / report.n, rtol=1e-13)
    for group in (0, len(words) // 2 - 1, len(words) // 2, len(words) - 1):  # at the tiles' edges
        rows = picks == group
        oracle.assert_exact("r2", report["r2"][group], y[rows], p[rows])


@pytest.mark.parametrize("intruder", ["x" * 12, "x" * 13, None])
def test_short_views_are_the_same_labels_in_blocks_with_and_without_others(intruder):
    twins = ("é" * (at // 2) + "y" * (n - at // 2 * 2) for n in range(13) for at in range(n + 1))
    labels = [*dict.fromkeys(twins)] * 100
    chunks = [labels, [*labels[:700], intruder, *labels[700:]]]
    by = pa.chunked_array([pa.array(chunk, pa.string_view()) for chunk in chunks])
    report = fm.evaluate(np.ones(len(by)), np.ones(len(by)), "mae", by=by)
    assert dict(zip(report.groups, report.n, strict=True)) == Counter(by.to_pylist())


@pytest.mark.parametrize("words", [256, 257])
@pytest.mark.parametrize("odd", ["", "a\0b", "é", "x" * 64, "x" * 65])
@pytest.mark.parametrize("dtype", ["<U70", ">U65"])
def test_numpy_text_on_either_side_of_being_packed(words, odd, dtype):
    labels = [odd, *map(str, range(words - 1))]
    by, y = np.array(labels * 9, dtype), np.arange(9.0 * words) % words
    report = fm.evaluate(y, 0 * y, "mae", by=by)
    assert report.groups == sorted(labels)
    assert report["mae"].tolist() == list(map(labels.index, report.groups))
    assert fm.evaluate(y, y, "mae", by=np.ma.array(by, mask=y == 0)).groups == [
        *sorted(labels[1:]),
        None,
    ]


@pytest.mark.filterwarnings("ignore:.*char.*:DeprecationWarning")
@pytest.mark.parametrize("words", [3, 300])
@pytest.mark.parametrize("form", ["{:03}", "é{:03}"])
def test_a_long_chararray_is_read_as_plain_text(words, form):
    labels, y = list(map(form.format, range(words))), np.arange(3000.0) % words
    report = fm.evaluate(y, 0 * y, "mae", by=np.char.array(labels * (3000 // words)))
    assert report.groups == labels
    assert report["mae"].tolist() == list(range(words))


@pytest.mark.parametrize("letters", [1, 2, 3, 200])
@pytest.mark.parametrize("width", [8, 48, 64])
def test_packed_text_is_sorted_whether_or_not_its_digits_fit_one_integer(letters, width):
    random = np.random.default_rng(0)
    stems = random.integers(1, 1 + letters, (50, width), np.uint8)
    texts = stems[random.integers(50, size=3000)]
    texts[:, -2:] = random.integers(0, 256, (3000, 2))
    packed = texts.view(f"S{width}")[:, 0]
    assert packed[ordering.order_of_packed(packed)].tolist() == sorted(packed.tolist())


@pytest.mark.parametrize("keys", [2, 4, 5])
def test_codes_are_sorted_whether_or_not_they_fit_one_integer(keys, set_threads):
    set_threads(5)
    random = np.random.default_rng(0)
    ranks = [random.permutation(2**11) for _ in range(keys)]
    codes = list(random.integers(2**11, size=(keys, 2**18)))
    expected = np.lexsort([r[c] for r, c in zip(ranks, codes, strict=True)][::-1])
    np.testing.assert_array_equal(ordering.order_of_codes(ranks, codes), expected)


@pytest.mark.parametrize("size", [2**16 - 1, 2**16, 2**16 + 1])
def test_pairs_on_either_side_of_fitting_32_bits(size):
    first = np.tile(np.arange(size), 2)
    second = np.append(first[:size], first[:size][::-1])
    report = fm.evaluate(first, second, "mae", by={"a": first, "b": second})
    assert report.groups == sorted({*zip(first.tolist(), second.tolist(), strict=True)})
    assert report["mae"].tolist() == [abs(a - b) for a, b in report.groups]


@pytest.mark.parametrize("rows", [2**15 - 1, 2**16 + 1])
def test_rows_of_any_layout_are_taken(rows):
    table, order = np.arange(6 * rows).reshape(-1, 3, 2), np.arange(rows) * 7 % rows
    views = table, table[::-1, 1], table[:, :, 0], table[:, 0, 1], table.astype(np.int32)
    for values in (*views, table[:, 0, 0].astype("S16"), table.astype(object)):
        np.testing.assert_array_equal(tiles.take(values, order), values[order], strict=True)


@pytest.mark.parametrize(
    ("groups", "order", "expected"),
    [(1000, "random", 0), (10**5, "random", 10**5), (10**6, "random", 10**6)]
    + [(groups, "in turn", 0) for groups in (8100, 16_300, 30_000)],
)
def test_groups_are_estimated_from_the_first_rows(groups, order, expected):
    by = np.random.default_rng(0).integers(groups, size=2**15)
    by = by if order == "random" else np.arange(2**15) * 7919 % groups
    estimate = Keys("test", by, len(by)).expected_groups(range(len(by)))
    assert 0.7 * expected <= estimate <= 1.3 * groups


def test_rows_with_many_labels_are_hashed_once(monkeypatch):
    spans, encode = [], Keys.encode
    monkeypatch.setattr(Keys, "encode", lambda *given: spans.append(given[1]) or encode(*given))
    rows = 2**21
    by = dict(zip("ab", np.random.default_rng(0).integers(300, size=(2, rows)), strict=True))
    assert len(fm.evaluate(np.ones(rows), np.ones(rows), "mae", by=by).n) == 90_000
    assert sum(map(len, spans)) < 1.01 * rows


@pytest.mark.parametrize("multioutput", ["raw_values", "variance_weighted"])
def test_tiles_of_groups_give_the_scores_and_the_warning_of_one(monkeypatch, multioutput):
    y, p = np.random.default_rng(0).random((2, 120, 2))
    by, weight = np.arange(120) // 3, np.ones(120)
    by[[0, 119]], weight[30:33] = (-1, 99), 0  # two groups of one row, and one with no weight
    y[60:63], weight[90:93] = 0, 1e-320
    results = []
    for values in (2**15, 4):
        monkeypatch.setattr(tiles, "_TILE_VALUES", values)
        with warnings.catch_warnings(record=True, action="always") as caught:
            metrics = ["r2", "explained_variance"]
            report = fm.evaluate(
                y, p, metrics, by=by, sample_weight=weight, multioutput=multioutput
            )
        results.append((report, [str(each.message) for each in caught]))
    assert results[0] == results[1]
    for words in ("where there are no rows", "Groups with so few: 2 of 42.", "r2 has no score"):
        assert words in results[1][1][0]


@pytest.mark.parametrize("groups", [3, 2731, 2732, 12_000])  # a stretch has 2,731 cycles of 6 rows
def test_a_comparisons_table_has_the_rows_of_each_group(groups):
    labels = [*(f"{k:05}" for k in range(groups - 1)), None]
    by, y = {"text": pa.array(labels), "number": np.arange(groups) % 2}, np.arange(groups)
    found = fm.compare(y, {"a": 2 * y, "b": 4 * y}, ["mae", "mse"], by=by, confidence=None)
    kinds = [(m, None, k) for m in "ab" for k in ("mae", "mse")]
    kinds += [("b", "a", "mae"), ("b", "a", "mse")]
    rows = itertools.product(zip(labels, by["number"], strict=True), kinds)
    names = ["text", "number", "model", "baseline", "metric"]
    expected = pd.DataFrame([(*key, *kind) for key, kind in rows], columns=names)
    expected["value"] = np.column_stack([y, y**2, 3 * y, 9 * y**2, 2 * y, 8 * y**2]).ravel() * 1.0
    for table in (found.to_pandas(), found.to_arrow().to_pandas()):
        pd.testing.assert_frame_equal(table[expected.columns], expected)


@pytest.mark.parametrize("by", [np.arange(6) // 2, np.arange(6) % 3 * -1.0])
def test_changing_a_frame_leaves_its_report_alone(by):
    report = fm.evaluate(np.arange(6), np.zeros(6), "mae", by=by)
    frame, before = report.to_pandas(), report.to_dict()
    frame.iloc[0] = 77
    assert (frame.iloc[0] == 77).all()
    assert report.to_dict() == before


def test_distinct_first_labels_do_not_lengthen_the_slices_of_a_median(monkeypatch):
    spans, encode = [], Keys.encode
    monkeypatch.setattr(Keys, "encode", lambda *given: spans.append(given[1]) or encode(*given))
    random, rows = np.random.default_rng(0), 2**21
    by = random.integers(100, size=rows)
    by[: 2**14] = random.integers(10**6, size=2**14)
    fm.evaluate(by, 0 * by, "medae", by=by)
    assert [len(span) for span in spans] == [2**20, 2**20]
