"""`evaluate_table` on every kind of source gives what `evaluate` gives on the arrays."""

import datetime
import decimal
import os
import shutil
import sys
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv, feather, parquet

import fastmetrics as fm
from fastmetrics._io import arrow, files
from fastmetrics._io.csv import delimited
from tests.helpers import EVERY_NAME, assert_same

RANDOM = np.random.default_rng(0)
ROWS = 600
COLUMNS = {name: RANDOM.lognormal(size=ROWS) for name in ("y", "p", "y2", "p2", "w")}
COLUMNS["p"][[70, 400]] = np.nan
COLUMNS["shop"] = RANDOM.choice(["north", "south", "NA"], ROWS).tolist()
TABLE = pa.table({name: pa.array(each, from_pandas=True) for name, each in COLUMNS.items()})


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(arrow, "BATCH_VALUES", 500)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1000)
    monkeypatch.chdir(tmp_path)


def saved(name, write, table=TABLE, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    write(table, name, **options)
    return name


def write_stream(table, name):
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, 64)


def write_gzip(table, name):
    with pa.CompressedOutputStream(name, "gzip") as stream:
        csv.write_csv(table, stream, csv.WriteOptions(delimiter="\t"))


def hive():
    parquet.write_to_dataset(TABLE, "hive", ["shop"])
    for name in ("_SUCCESS", ".part.crc", "_temporary/0.csv"):
        saved(f"hive/{name}", lambda _, name: Path(name).touch())
    return "hive"


def parts():
    return [
        saved("a/1.parquet", parquet.write_table, TABLE[:200]),
        saved("a/2.csv", csv.write_csv, TABLE[200:500].select(TABLE.column_names[::-1])),
        saved("a/3.csv", csv.write_csv, TABLE[:0]),
        saved("a/4.arrow", feather.write_feather, TABLE[500:]),
    ]


def piped(name):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[Path(name).read_bytes()]).start()
    return "pipe"


SOURCES = {
    "pandas": TABLE.to_pandas,
    "pandas with an index": lambda: TABLE.to_pandas().set_index("shop"),
    "Polars": lambda: pl.DataFrame(TABLE),
    "lazy Polars": lambda: pl.DataFrame(TABLE).lazy(),
    "Arrow": lambda: TABLE,
    "Arrow stream": lambda: TABLE.to_reader(7),
    "DuckDB": lambda: duckdb.read_parquet(saved("t.parquet", parquet.write_table)),
    "Parquet, one row group": lambda: saved("t.parquet", parquet.write_table),
    "Parquet, many": lambda: Path(saved("t[1]", parquet.write_table, row_group_size=3)),
    "IPC file": lambda: saved("t.feather", feather.write_feather, chunksize=400),
    "IPC from Polars": lambda: saved("t.ipc", lambda t, name: pl.DataFrame(t).write_ipc(name)),
    "IPC stream": lambda: saved("t.arrows", write_stream),
    "CSV": lambda: saved("t.whatever", csv.write_csv),
    "gzipped TSV": lambda: saved("t.TSV.GZ", write_gzip),
    "list": parts,
    "glob": lambda: parts() and "**/*",
    "folder": lambda: parts() and "a",
    "hive folder": hive,
    "hive glob": lambda: f"{hive()}/*/*.parquet",
    "piped CSV": lambda: piped(saved("t.csv", csv.write_csv)),
    "piped Parquet": lambda: piped(saved("t.parquet", parquet.write_table)),
    "piped IPC stream": lambda: piped(saved("t.arrows", write_stream)),
}


@pytest.mark.usefixtures("tiny_budget")
@pytest.mark.parametrize("kind", SOURCES)
def test_every_metric_with_outputs_weights_and_groups(kind):
    options = {"nan_policy": "omit", "multioutput": "raw_values"}
    y, p = (np.c_[COLUMNS[name], COLUMNS[f"{name}2"]] for name in "yp")
    expected = fm.evaluate(
        y, p, EVERY_NAME, sample_weight=COLUMNS["w"], by=COLUMNS["shop"], **options
    )
    report = fm.evaluate_table(
        SOURCES[kind](),
        ["y", "y2"],
        ["P", "p2"],
        EVERY_NAME,
        sample_weight="w",
        by="Shop",
        **options,
    )
    assert_same(report, expected)
    assert list(report.to_dict()["groups"][0]["key"]) == ["Shop"]


@pytest.mark.parametrize("kind", SOURCES)
def test_the_six(kind):
    report = fm.evaluate_table(SOURCES[kind](), "y2", "p2")
    assert_same(report, fm.evaluate(COLUMNS["y2"], COLUMNS["p2"]))


@pytest.mark.parametrize("kind", [kind for kind in SOURCES if "hive" not in kind])
def test_a_missing_value_is_placed(kind):
    with pytest.raises(ValueError, match=r"(row 70|line 72), column 'p'\. To leave"):
        fm.evaluate_table(SOURCES[kind](), ["y2", "y"], ["p2", "p"])


@pytest.mark.parametrize("kind", SOURCES)
def test_an_unknown_column(kind):
    with pytest.raises(ValueError, match=r"no column 'shops'\. Did you mean 'shop'\?.*'y2', 'p2'"):
        fm.evaluate_table(SOURCES[kind](), "y", "p", by="shops")


def test_a_late_row_is_counted_from_the_start():
    late = pa.table({"y": np.where(np.arange(ROWS) == 555, np.inf, 1), "p": np.ones(ROWS)})
    for source in (
        saved("t.parquet", parquet.write_table, late, row_group_size=50),
        saved("t.arrow", feather.write_feather, late),
        late.to_reader(9),
        pl.DataFrame(late).lazy(),
    ):
        with pytest.raises(ValueError, match="row 555, column 'y'"):
            fm.evaluate_table(source, "y", "p")


def test_numeric_types_may_differ_between_files():
    kinds = [pa.int8(), pa.float32(), pa.decimal128(9, 2), pa.uint64(), pa.string()]
    for k, kind in enumerate(kinds):
        column = pa.array([k + 1], pa.int8()).cast(kind)
        saved(f"set/{k}.parquet", parquet.write_table, pa.table({"y": column, "p": [0]}))
    saved("set/9.parquet", parquet.write_table, pa.table({"y": [None], "p": [0]}))
    report = fm.evaluate_table("set", "y", "p", "mae", nan_policy="omit")
    assert (report["mae"], report.n, report.n_omitted) == (3, 5, 1)


def test_decimals_are_rounded_correctly():
    values = [decimal.Decimal(k) / 1000 for k in range(1, 2000)]
    table = pa.table({"y": values, "p": [float(each) for each in values]})
    assert fm.evaluate_table(table, "y", "p", "max_error")["max_error"] == 0


def test_what_may_not_differ_between_files():
    for unit in ("s", "ms"):
        times = pa.array([1], pa.duration(unit))
        saved(f"{unit}.arrow", feather.write_feather, pa.table({"y": times, "p": times}))
    with pytest.raises(
        ValueError, match=r"duration\[ms\] in ms.arrow, and duration\[s\] in s.arrow"
    ):
        fm.evaluate_table("*.arrow", "y", "p", "mae")
    with pytest.raises(ValueError, match=r"'w' holds numbers in a/1.parquet, and text in a/2.csv"):
        fm.evaluate_table(parts(), "y", "p2", "mae", by="w")


def test_typed_labels_keep_their_types():
    day = datetime.date(2024, 2, 29)
    table = pa.table({"y": [1, 2], "p": [2, 2], "a.b": [day, None], "n": [7, 7], "b": [b"x", b"y"]})
    report = fm.evaluate_table(
        saved("t.pq", parquet.write_table, table), "y", "p", "mae", by=["a.b", "n", "b"]
    )
    assert report.groups == [(day, 7, "x"), (None, 7, "y")]


def test_partitions_stay_as_typed_and_may_be_numbers():
    for folder in ("k=007/w=1", "k=7/w=3", "k=a%2Fb/w=0.5", "k=__HIVE_DEFAULT_PARTITION__/w=0.5"):
        saved(
            f"set/{folder}/0.csv", csv.write_csv, pa.table({"y": [5 * ("w=3" in folder)], "p": [0]})
        )
    report = fm.evaluate_table("set", "y", "p", "mae", by="k", sample_weight="w")
    assert (report.groups, report.overall["mae"]) == (["007", "7", "a/b", None], 3)


def test_columns_that_are_not_numbers():
    table = pa.table({"y": [1, 2], "text": ["1", "x"], "lists": [[[1]], [[2]]]})
    with pytest.raises(ValueError, match="'text' holds 'x' at row 1"):
        fm.evaluate_table(table, "y", "text")
    saved("t.parquet", parquet.write_table, table)
    with pytest.raises(ValueError, match=r"t.parquet, row 1, column 'text': 'x' is not a number"):
        fm.evaluate_table("t.parquet", "y", "text")
    with pytest.raises(ValueError, match=r"'lists' holds list.*not lists of numbers"):
        fm.evaluate_table("t.parquet", "y", "lists")


@pytest.mark.parametrize(
    "kind", ["Parquet, one row group", "Parquet, many", "IPC file", "IPC stream"]
)
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_a_cut_off_file(kind, share):
    path = Path(SOURCES[kind]())
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ValueError, match=r"^t\S+ is (empty|cut off)"):
        fm.evaluate_table(path, "y2", "p2")


def test_sources_with_nothing_to_score():
    for source in (TABLE[:0], TABLE[:0].to_reader(), saved("t.pq", parquet.write_table, TABLE[:0])):
        with pytest.raises(ValueError, match="has no rows to score"):
            fm.evaluate_table(source, "y", "p")
    os.mkdir("empty")
    for source in ("absent.csv", "*.csv", "empty", ["t.pq", "absent.csv"]):
        with pytest.raises(FileNotFoundError):
            fm.evaluate_table(source, "y", "p")


def test_other_things_in_a_folder():
    parts()
    Path("a/README.md").write_text("Forecasts")
    os.symlink(".", "a/loop")
    with pytest.warns(UserWarning, match="Not read.*README.md"):
        assert fm.evaluate_table("a", "y2", "p2").n == ROWS
    os.mkdir("a/_delta_log")
    with pytest.raises(ValueError, match="Delta table"):
        fm.evaluate_table("a", "y2", "p2")


def test_bad_arguments():
    for source in ([], {"y": [1]}, np.ones((2, 2)), None):
        with pytest.raises(TypeError, match="'source' parameter"):
            fm.evaluate_table(source, "y", "p")
    for y_true in (COLUMNS["y"], np.arange(3), [], None):
        with pytest.raises(TypeError, match="'y_true' parameter"):
            fm.evaluate_table(TABLE, y_true, "p")
    with pytest.raises(ValueError, match="name as many of each"):
        fm.evaluate_table(TABLE, "y", ["p", "p2"])


def test_an_exact_name_wins_and_pandas_names_may_be_numbers():
    frame = pd.DataFrame({"y": [1], "Y": [5], 0: [2]})
    assert [fm.evaluate_table(frame, name, 0, "mae")["mae"] for name in "yY"] == [1, 3]


@pytest.mark.usefixtures("tiny_budget")
def test_a_file_that_changes_between_reads(monkeypatch):
    read_files = files.read_files

    def changing(*arguments):
        yield from read_files(*arguments)
        saved("t.csv", csv.write_csv, TABLE.set_column(2, "y2", TABLE["y"]))

    monkeypatch.setattr(files, "read_files", changing)
    with pytest.raises(ValueError, match="differed when they were read again"):
        fm.evaluate_table(saved("t.csv", csv.write_csv), "y2", "p2", by="shop")
    sketched = fm.evaluate_table("t.csv", "y2", "p2", quantile_rtol=0.01)["medae"]
    assert sketched == pytest.approx(np.median(abs(COLUMNS["y"] - COLUMNS["p2"])), rel=0.01)


@pytest.mark.parametrize("kind", ["pandas", "list", "Arrow stream"])
def test_progress(kind, capsys):
    fm.evaluate_table(SOURCES[kind](), "y2", "p2", progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "600" in err
    assert "rows" in err


def test_only_files_need_pyarrow(monkeypatch):
    frame, name = pl.DataFrame(TABLE), saved("t.csv", csv.write_csv)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert fm.evaluate_table(frame, "y2", "p2", by="shop").overall.n == ROWS
    with pytest.raises(ImportError, match=r"^Reading files needs pyarrow: pip install pyarrow$"):
        fm.evaluate_table(name, "y2", "p2")


def test_a_glob_passes_over_what_a_folder_does():
    hive()
    for pattern in ("hive/**", "hive/**/*.*"):
        assert fm.evaluate_table(pattern, "y2", "p2").n == ROWS
    assert fm.evaluate_table([*Path("hive").glob("shop*"), "hive/_SUCCESS"], "y2", "p2").n == ROWS
    assert fm.evaluate_table(saved("_a.csv", csv.write_csv) and "_*.csv", "y2", "p2").n == ROWS
    assert fm.evaluate_table(["hive", "hive/shop=NA"], "y2", "p2").n == ROWS
    os.mkdir("hive/_delta_log")
    with pytest.raises(ValueError, match="Delta table"):
        fm.evaluate_table("hive/*", "y2", "p2")


def test_a_guessed_decimal_mark_must_agree_with_the_other_files():
    Path("a.tsv").write_text("y\tp\n1.200\t1.100\n")
    Path("b.tsv").write_text("y\tp\n950\t900,5\n")
    for names in (["a.tsv", "b.tsv"], ["b.tsv", "a.tsv"]):
        with pytest.raises(ValueError, match=r"a.tsv, line 2.*b.tsv, line 2.*--decimal"):
            fm.evaluate_table(names, "y", "p")
    assert fm.evaluate_table("*.tsv", "y", "p", "mae", decimal=",")["mae"] == 74.75
    with pytest.raises(ValueError, match="decimal is for files"):
        fm.evaluate_table(TABLE, "y2", "p2", decimal=",")


def test_polars_types_that_arrow_finds_hard():
    frame = pl.DataFrame({"y": pl.Series(["1", "4"], dtype=pl.Categorical), "*": [0, 0]})
    frame.write_ipc("t.arrow")
    for source in (
        "t.arrow",
        pl.LazyFrame(frame.to_dict() | {"*": pl.Series([0, 0], dtype=pl.Int128)}),
    ):
        assert fm.evaluate_table(source, "y", "*", "mae")["mae"] == 2.5


@pytest.mark.parametrize(
    ("sign", "name"),
    [
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-5c1a.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_that_keeps_superseded_files(sign, name):
    for path in (Path("lake/t", each) for each in (sign, "data/old.csv", "data/new.csv")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("y,p\n1,2\n")
    for folder in ("lake/t", "lake"):
        with pytest.raises(ValueError, match=f"lake.t is an? {name} table.*the live rows"):
            fm.evaluate_table(folder, "y", "p")
    with pytest.raises(ValueError, match=f"{name} table"):
        fm.evaluate_table("lake/t/data", "y", "p", "mae")
    assert fm.evaluate_table("lake/t/data/new.csv", "y", "p", "mae").n == 1
    shutil.rmtree(Path("lake/t", sign).parent)
    Path("lake/t/metadata").mkdir()
    Path("lake/t/metadata/validation.metadata.json").touch()
    assert fm.evaluate_table("lake/t/data", "y", "p", "mae").n == 2


@pytest.mark.parametrize("rows", [1, 2**18])
def test_a_stream_that_writes_each_batch_over_the_last(rows):
    def stream():
        values, letter = np.zeros(rows), bytearray(1)
        text = pa.StringArray.from_buffers(1, *map(pa.py_buffer, (np.int32([0, 1]), letter)))
        shop = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), text)
        batch = pa.record_batch({"y": values, "p": np.zeros(rows), "shop": shop})

        def batches():
            for values[:], letter[0] in zip((1, 2, 9), b"abc", strict=True):
                yield batch

        return pa.RecordBatchReader.from_batches(batch.schema, batches())

    assert fm.evaluate_table(stream(), "y", "p", ["mae", "medae"]) == {"mae": 4, "medae": 2}
    report = fm.evaluate_table(stream(), "y", "p", "mae", by="shop")
    assert (report.groups, report["mae"].tolist()) == ([*"abc"], [1, 2, 9])
    assert fm.compare_table(stream(), "y", "p", "mae")["p"]["mae"].value == 4


@pytest.mark.parametrize("form", ["ipc", "parquet"])
def test_a_column_that_pyarrow_cannot_read_is_not_called_damage(form):
    frame = pl.DataFrame({"y": [1], "p": [3], "id": pl.Series([1], dtype=pl.Int128)})
    getattr(frame, f"write_{form}")("f")
    with pytest.raises(ValueError, match=r"f holds what pyarrow cannot read.*64 bits.*Polars scan"):
        fm.evaluate_table("f", "y", "p", "mae")
    assert fm.evaluate_table(getattr(pl, f"scan_{form}")("f"), "y", "p", "mae")["mae"] == 2


@pytest.mark.parametrize(
    ("name", "meant"), [("pred", "Prediction"), ("actaul", "actual"), ("price", None), ("z", None)]
)
def test_only_a_near_name_is_suggested(name, meant):
    with pytest.raises(ValueError, match="Its columns are: 'actual'") as error:
        fm.evaluate_table(
            pa.table({"actual": [1], "Prediction": [1], "prior": [1]}), "actual", name
        )
    assert (f"mean {meant!r}?" in str(error.value)) if meant else "mean" not in str(error.value)


@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv"])
def test_many_named_columns_in_any_order(kind, tmp_path):
    values = np.random.default_rng(0).random((100, 90))
    frame, path = (
        pl.DataFrame({f"C{k}": own for k, own in enumerate(values)}),
        tmp_path / f"t.{kind}",
    )
    if kind == "parquet":
        frame.write_parquet(path, row_group_size=5)
    else:
        (frame.write_ipc if kind == "arrow" else frame.write_csv)(path)
    true, predicted = range(99, 59, -1), range(1, 41)
    names = [f"C{k}" for k in true], [f"c{k}" for k in predicted]
    report = fm.evaluate_table(path, *names, "mae", multioutput="raw_values")
    expected = np.abs(values[true] - values[predicted]).mean(axis=1)
    np.testing.assert_allclose(report["mae"], expected, rtol=1e-13)


INDEXED = pa.Table.from_pandas(
    pd.DataFrame({"y": np.arange(ROWS) * 2.0}, pd.RangeIndex(10, 10 + 3 * ROWS, 3, name="id"))
)
WITH_METADATA = {
    "Arrow": lambda table: table,
    "Arrow batch": lambda table: table.to_batches()[0],
    "Arrow stream": lambda table: table.to_reader(7),
    "Parquet, one row group": lambda table: saved("t.parquet", parquet.write_table, table),
    "Parquet, many": lambda table: saved("t.pq", parquet.write_table, table, row_group_size=9),
    "IPC file": lambda table: saved("t.arrow", feather.write_feather, table, chunksize=400),
    "IPC stream": lambda table: saved("t.arrows", write_stream, table),
}


@pytest.mark.parametrize("kind", WITH_METADATA)
def test_a_range_index_that_is_only_metadata_is_a_column(kind):
    assert INDEXED.column_names == ["y"]
    make, frame = WITH_METADATA[kind], INDEXED.to_pandas()
    entry = (frame + 1).reset_index()[::-1]
    for truth, predictions in ((make(INDEXED), entry), (entry, make(INDEXED))):
        report = fm.evaluate_table(truth, "y", "y", "max_error", predictions=predictions, on="id")
        assert (report["max_error"], report.n) == (1, ROWS)
    assert_same(fm.evaluate_table(make(INDEXED), "y", "ID"), fm.evaluate_table(frame, "y", "ID"))
    report = fm.evaluate_table(make(INDEXED), "id", "y", "mae", predictions=entry, on="id")
    assert report["mae"] == pytest.approx((entry.id - entry.y).abs().mean())
    with pytest.raises(ValueError, match="Its columns are: 'y', 'id'"):
        fm.evaluate_table(make(INDEXED), "y", "p")


@pytest.mark.parametrize("kind", WITH_METADATA)
@pytest.mark.parametrize("rows", [range(5, ROWS), [*range(ROWS), 0]], ids=["fewer", "more"])
def test_a_range_index_that_no_longer_fits_its_rows(kind, rows):
    make, table = WITH_METADATA[kind], INDEXED.take(list(rows))
    table = table.append_column("p", table["y"])
    with pytest.raises(ValueError, match=r"index 'id' only as a range of 600 .*reset_index"):
        fm.evaluate_table(make(table), "y", "p", "mae", by="id")
    assert fm.evaluate_table(make(table), "y", "p", "mae")["mae"] == 0


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_binary_keys_in_a_file_need_not_be_text(write):
    truth = pa.table({"id": [b"\xff\x00", b"a"], "y": [1, 2]})
    entry = saved("p", write, pa.table({"id": [b"a", b"\xff\x00"], "p": [5, 2]}))
    source = saved("t", write, truth)
    report = fm.evaluate_table(source, "y", "p", "mae", by="id", predictions=entry, on="id")
    assert (report.groups, report["mae"].tolist()) == (["0xff00", "a"], [1, 3])
