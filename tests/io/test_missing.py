"""Further values that mean missing."""

import json
import tracemalloc
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

import fastmetrics as fm
from fastmetrics._io.csv import delimited

RANDOM = np.random.default_rng(0)
CLEAN = pd.DataFrame(RANDOM.integers(1, 99, (60, 4)) / 4, columns=["y", "p", "w", "x"])
CLEAN = CLEAN.mask(RANDOM.random((60, 4)) < 0.1).assign(id=range(60), code=[-999, 1] * 30)
MARKED = CLEAN.fillna({"y": -999, "p": -999.9, "w": -999, "x": -999.9})
MISSING = [-999, -999.9]
OPTIONS = {"sample_weight": "w", "by": ["code", fm.bins("x", 3)], "nan_policy": "omit"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same(got, expected):
    pd.testing.assert_frame_equal(got.to_pandas(), expected.to_pandas(), rtol=1e-12)


def saved(write, path, **options):
    write(path, **options)
    return path


def text_file(text, path="t.csv"):
    Path(path).write_text(text)
    return path


def narrow(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes(float), "float32"))


SOURCES = {
    "pandas": lambda frame: frame,
    "float32": narrow,
    "widened": lambda frame: narrow(frame).astype(frame.dtypes),
    "nullable": lambda frame: frame.convert_dtypes(),
    "polars": lambda frame: pl.from_pandas(frame),
    "chunks": lambda frame: pl.concat(map(pl.from_pandas, (frame[:9], frame[9:])), rechunk=False),
    "lazy": lambda frame: pl.from_pandas(narrow(frame)).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(pd.concat([frame[:11], frame]))[11:],
    "parquet": lambda frame: saved(narrow(frame).to_parquet, "t.parquet"),
    "ipc": lambda frame: saved(lambda path: feather.write_feather(frame, path), "t.arrow"),
    "json": lambda frame: saved(frame.to_json, "t.jsonl", orient="records", lines=True),
    "csv": lambda frame: saved(frame.to_csv, "t.csv", float_format="%.3f"),
    "commas": lambda frame: saved(frame.to_csv, "t.csv", sep=";", decimal=","),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


def counts(source, missing, y_pred="p", **options):
    report = fm.evaluate_table(
        source, "y", y_pred, "mae", missing=missing, nan_policy="omit", **options
    )
    return report.n, report.n_omitted, report["mae"]


@pytest.mark.parametrize("source", SOURCES)
def test_any_source(source):
    marked = MARKED.mask(CLEAN.isna() & (CLEAN.id % 3 == 0).to_numpy()[:, None])  # NaN as well
    before = marked.copy()
    got = fm.evaluate_table(SOURCES[source](marked), "y", "p", "mae", missing=MISSING, **OPTIONS)
    expected = fm.evaluate_table(CLEAN, "y", "p", "mae", **OPTIONS)
    np.testing.assert_allclose(got["mae"], expected["mae"])
    assert got.n_omitted.tolist() == expected.n_omitted.tolist()
    pd.testing.assert_frame_equal(marked, before)


@pytest.mark.parametrize("by", ["code", "x"])
@pytest.mark.parametrize("source", ["pandas", "chunks", "dask"])
def test_both_sides_of_a_join(source, by):
    truth, predictions = MARKED[["id", "y", "code"]], MARKED[["id", "p", "x"]][::-1]
    options = {"by": fm.bins(by, [5]) if by == "x" else by, "nan_policy": "omit"}
    join = {"predictions": SOURCES[source](predictions), "on": "id", "missing": MISSING}
    got = fm.evaluate_table(SOURCES[source](truth), "y", "p", "mae", **join, **options)
    assert_same(got, fm.evaluate_table(CLEAN, "y", "p", "mae", **options))


def test_every_function_for_tables():
    def results(table, **options):
        history = fm.History.from_table(table, "y", **options)
        accumulator = fm.Accumulator("mase", nan_policy="omit")
        yield accumulator.update_table(table, "y", "p", **options).result(history=history)
        options |= {"nan_policy": "omit"}
        yield fm.evaluate_table(table, "y", fm.Ensemble(["p", "x"]), "crps", **options)
        yield fm.compare_table(table, "y", ["p", "x"], "mae", **options)
        yield fm.find_slices(table, "y", "p", over=["code", fm.bins("x", 2)], min_rows=5, **options)

    assert list(map(str, results(MARKED, missing=MISSING))) == list(map(str, results(CLEAN)))


@pytest.mark.parametrize("source", [pa.table, pl.DataFrame, pd.DataFrame])
def test_members_in_lists(source):
    def crps(marker, **options):
        table = source({"y": [1, 2, 3, 4], "p": [[1, 2], [marker, 5], None, [0, 7]]})
        return fm.evaluate_table(table, "y", fm.Ensemble("p"), "crps", nan_policy="omit", **options)

    assert_same(crps(-999, missing=-999), crps(None))


@pytest.mark.parametrize(
    ("values", "missing", "omitted"),
    [
        (np.array([1, -999], "int16"), [-999.0, 1e20, 10**19, 0.5], 1),
        (np.array([1, 25], "uint8"), [-999, 25.5], 0),
        (np.array([2**63 - 2, 2**63 - 1]), 2**63 - 1, 1),
        (np.array([1, -9999], "float16"), -9999, 1),
        (np.array([0, 1], "float32"), [1e-60, 1e60], 0),
        (np.array([1, 1e8]), 99_999_999, 0),
        (np.array([1, -999.9]), np.array([-999.9], "float32"), 1),
        (np.array([1, np.inf]), ["inf", np.nan], 1),
        (np.array([1, -999.9]), "-999,9", 1),
        ([Decimal(1), Decimal("-999.90")], -999.9, 1),
        (pd.Categorical([1, -999]), -999, 1),
        (["1", " m "], "M", 1),
        (np.array([1, "."], object), ".", 1),
        (["1", "-9.99e2"], -999, 1),
        ([1, -999], [], 0),
    ],
    ids=str,
)
def test_types(values, missing, omitted):
    table = pd.DataFrame({"y": values, "p": 1})
    assert counts(table, missing)[:2] == (2 - omitted, omitted)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    "text",
    [
        "-999.0;1\n2,5;1\n.;1\n1;-\n",
        '-999,00;1\n2,5;1\n . ;1\n1;"-"\n',
        "-999;1\n2.5;1\n.;1\n-;1\n",
    ],
)
def test_words_and_decimal_marks_in_text(text, rows, monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 256)
    assert counts(text_file("y;p\n" + text * rows), [-999, ".", "-"]) == (rows, 3 * rows, 1.5)


def test_a_thousand_is_no_marker():
    assert counts(text_file("y;p\n9.999;9998,5\n9,999;1\n"), 9.999) == (1, 1, 0.5)


@pytest.mark.parametrize("values", [[3, "M", -999], ["M", "M", 3], ["3", "M", "-999"]], ids=str)
def test_words_in_json(values):
    lines = "\n".join(json.dumps({"y": value, "p": 1}) for value in values)
    assert counts(text_file(lines, "t.jsonl"), ["M", -999]) == (1, 2, 2)


@pytest.mark.parametrize("source", ["polars", "arrow", "parquet", "dask"])
def test_words_in_columns_of_text(source):
    table = pd.DataFrame({"y": ["3", ".", "-999", None], "p": 1})
    table = pa.table(table) if source == "arrow" else SOURCES[source](table)
    assert counts(table, [".", -999]) == (1, 3, 2)


def test_refusals():
    with pytest.raises(ValueError, match=r"t.csv, line 3, column 'p'"):
        fm.evaluate_table(text_file("y,p\n1,2\n3,-999\n"), "y", "p", missing=-999)
    with pytest.raises(ValueError, match=r"row 1, column 'y'"):
        fm.evaluate_table(pd.DataFrame({"y": [1, -999], "p": 1}), "y", "p", missing=-999)
    with pytest.raises(ValueError, match=r"If it means missing, use missing='M' \(--missing"):
        fm.evaluate_table(text_file("y,p\n1,2\n3,M\n"), "y", "p")
    with pytest.raises(ValueError, match="'x'"):
        counts(pd.DataFrame({"y": [".", "x"], "p": 1}), ".")
    for missing in (True, [None], {"y": -999}, [[-999]]):
        with pytest.raises(ValueError, match="'missing' parameter"):
            counts(MARKED, missing)


def test_the_numbers_are_not_copied():
    table = pd.DataFrame({"y": np.resize([1.0, -999], 2**20), "p": 0.0})
    counts(table, -999)
    tracemalloc.start()
    assert counts(table, -999) == (2**19, 2**19, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.y.nbytes * 0.75
