"""Columns that are long enough to be told apart by their bytes."""

import ctypes
import mmap
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from fastmetrics._groups import distinct, index, levels, texts
from tests.helpers import linux_only

# Every length up to several words, and for each a twin that differs in any one byte.
WORDS = [
    *("x" * length for length in range(34)),
    *("x" * at + "y" + "x" * (n - at - 1) for n in range(1, 34) for at in range(n)),
    *("é", "e\u0301", "日本", "a\0b", "a\0c"),
]


def in_chunks(kind):
    def hold(labels):
        whole = pa.array(["unused", *labels], kind)
        return pa.chunked_array([whole[1:4], whole[4:4], whole[4:3001], whole[3001:]])

    return hold


HOLDERS = {
    "Arrow": in_chunks(pa.string()),
    "large Arrow": in_chunks(pa.large_string()),
    "Arrow views": in_chunks(pa.string_view()),
    "Arrow dictionary": lambda labels: pa.array(labels).dictionary_encode(),
    "Polars": lambda labels: pl.concat([pl.Series(["unused", *labels[:9]]), pl.Series(labels[9:])])[
        1:
    ],
    "Polars categorical": lambda labels: pl.Series(labels, dtype=pl.Categorical),
    "pandas": lambda labels: pd.Series(labels, dtype="string[pyarrow]"),
    "pandas categorical": lambda labels: pd.Categorical.from_codes(
        [-1 if each is None else WORDS.index(each) for each in labels],
        pd.Index([*WORDS, "unused"], dtype=object),
    ),
    "objects": lambda labels: np.array(labels, dtype=object),
    "NumPy": lambda labels: np.ma.array(
        [each or "" for each in labels], mask=[each is None for each in labels]
    ),
}


def check(by, labels):
    y = np.arange(len(labels))
    report, rows = fm.evaluate(y, 0 * y, "mae", by=by), {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    assert report.groups == sorted(rows, key=lambda label: (label is None, label))
    assert report["mae"].tolist() == [np.mean(rows[label]) for label in report.groups]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("run", [1, 40])
@pytest.mark.parametrize("words", [WORDS[:8], [*WORDS, None]], ids=["short", "any"])
def test_text(holder, run, words):
    picks = np.random.default_rng(0).integers(0, len(words), 8000 // run).repeat(run)
    labels = [words[pick] for pick in picks]
    check(HOLDERS[holder](labels), labels)


def test_other_bytes_may_be_the_same_label():
    other_nan = np.array([-1]).view(float)[0]
    floats = np.resize([0.0, -0.0, np.nan, other_nan, 2.5], 5000)
    check(floats, [None if each != each else each for each in floats.tolist()])
    objects = [1, 1.0, True, 2, None, np.nan] * 900
    check(objects, [each if each == each else None for each in objects])


@pytest.mark.parametrize("dtype", ["i8", "f4", ">f8", "U9", "M8[s]", "?"])
def test_fixed_widths_at_any_stride(dtype):
    values = (np.random.default_rng(0).integers(0, 3000, 12_000) * 10**5).astype(dtype)
    for view in (values, values[::-3], np.sort(values)):
        check(view, view.tolist())


def test_values_are_numbered_as_they_first_appear(set_threads):
    values = np.random.default_rng(0).integers(0, 2**62, 50_000)[np.arange(400_000) ** 2 % 49_999]
    for threads in (1, 3):
        set_threads(threads)
        codes, firsts = distinct.of_array(values)
        assert firsts.tolist() == sorted(np.unique(values, return_index=True)[1].tolist())
        assert (values[firsts][codes] == values).all()


@linux_only
def test_short_values_beside_memory_that_cannot_be_read():
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    pages[size : 2 * size] = np.random.default_rng(0).integers(97, 99, size)
    for page in (0, 2):
        address = ctypes.c_void_p(pages.ctypes.data + page * size)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), 0) == 0
    for width in range(1, 10):
        for start in (size, size + size % width):
            values = pages[start:][: size - size % width].view(f"S{width}")
            codes, firsts = distinct.of_array(values)
            assert (values[firsts][codes] == values).all()
            assert len(firsts) == len(set(values.tolist()))


def test_what_lies_under_a_mask_is_no_label():
    check(np.ma.array(["a", 1, "a"], mask=[0, 1, 0], dtype=object), ["a", None, "a"])


NUMERALS = [str(number) for number in range(-300, 300)]
MANY = {
    "words": [*WORDS, None],
    "ending in zero bytes": [*WORDS, "x\0", "x\0\0"],
    "long": [*WORDS, "z" * 65],
    "numerals": NUMERALS,
    "numerals and a word": [*NUMERALS, "none"],
    "bins": [f"({number}, {number + 1}]" for number in range(-300, 300)],
}


@pytest.mark.parametrize("kind", MANY)
def test_many_texts_score_as_pythons_strings_do_in_any_mix_of_chunks(kind):
    random = np.random.default_rng(0)
    labels = np.array(MANY[kind], object)[random.integers(len(MANY[kind]), size=12_000)].tolist()
    y, other = random.random(len(labels)), random.integers(2, size=len(labels))
    narrow = sorted(labels[:3000], key=lambda label: len(label or ""))[:2100]
    labels[: len(narrow)] = narrow  # so that the first chunk is packed in fewer bytes

    def streamed(hold, cuts):
        scores = fm.Accumulator(["mae", "medae"])
        for rows in map(slice, cuts, cuts[1:]):
            scores.update(y[rows], 0 * y[rows], by={"a": hold(labels[rows]), "b": other[rows]})
        return scores

    for cuts in ([0, 2100, 7000, 12_000], [0, 5000, 5010, 12_000]):
        got, expected = streamed(pa.array, cuts), streamed(list, cuts).result()
        assert got.result() == pickle.loads(pickle.dumps(got)).result() == expected

    table = pd.DataFrame({"y": y, "p": 0 * y, "a": pd.Series(labels, dtype=object)})
    got, expected = (
        fm.evaluate_table(k, "y", "p", "mae", by="a") for k in (pa.table(table), table)
    )
    assert (got.groups, repr(got)) == (expected.groups, repr(expected))
    history = fm.History(y, by=pa.array(labels))
    got, expected = (
        fm.evaluate(y, 0 * y, "mase", by=hold(labels[::-1]), history=history)
        for hold in (pa.array, list)
    )
    assert got == expected


def test_many_texts_become_strings_only_on_request(monkeypatch):
    unpacked, unpack = [], texts.unpack
    for module in (index, levels):
        monkeypatch.setattr(module, "unpack", lambda k: unpacked.append(len(k)) or unpack(k))
    by = pa.array([f"shop {number % 1000}" for number in range(5000)])
    report = fm.evaluate_chunks(
        [{"y_true": np.ones(5000), "y_pred": np.ones(5000), "by": by}] * 2, "mae"
    )
    assert max(unpacked) <= 2
    assert report.groups == sorted(set(by.to_pylist()))


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y"])
def test_many_dates_that_are_text_order_a_history(layout):
    order = np.random.default_rng(0).permutation(3000)
    days = pd.date_range("2000-01-01", periods=3000)[order].strftime(layout)
    table = pa.table({"day": days.tolist(), "y": 2.0 * order})
    history = fm.History.from_table(table, "y", time="day")
    assert fm.evaluate([1], [0], "mase", history=history)["mase"] == 0.5
