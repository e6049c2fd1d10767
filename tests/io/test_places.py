"""Open files, file systems, URIs and JSON Lines. `test_s3.py` has a real object store."""

import gzip
import io
import os
import traceback
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import fs

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._errors import without_credentials
from fastmetrics._io import json_lines
from tests.helpers import assert_same

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RANDOM.integers(99, size=300) / 8, "p": np.arange(300) / 4})
FRAME = FRAME.assign(shop=RANDOM.choice(["a", "é"], 300))
EXPECTED = fm.evaluate_table(FRAME, "y", "p", by="shop")
LINES = FRAME.to_json(orient="records", lines=True, force_ascii=False)
FORMATS = {
    "parquet": FRAME.to_parquet(),
    "csv": FRAME.to_csv().encode(),
    "gzip": gzip.compress(FRAME.to_csv().encode()),
    "gzip of parquet": gzip.compress(FRAME.to_parquet()),
    "json": LINES.encode(),
    "json from Windows": ("\n" + LINES).replace("\n", "\r\n").encode("utf-16"),
    "json with carriage returns": LINES.replace("\n", "\r").encode(),
    "json with a mark, and no last break": LINES.strip().encode("utf-8-sig"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 500)


def scored(source, **options):
    return fm.evaluate_table(source, "y", "p", by="shop", **options)


class OnlyRead:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_in_each_place(form, tiny_budget):
    path, memory = Path("a file").absolute(), fsspec.filesystem("memory")
    path.write_bytes(data := FORMATS[form])
    memory.pipe(f"/{form}", data)
    later = io.BytesIO(b"skip" + data)
    later.seek(4)
    with path.open("rb") as file:
        for source in (path, file, io.BytesIO(data), later, OnlyRead(data), path.as_uri()):
            assert_same(scored(source), EXPECTED)
        assert not file.closed
    assert_same(scored(f"memory:///{form}", filesystem=memory), EXPECTED)
    within = fs.SubTreeFileSystem(os.getcwd(), fs.LocalFileSystem())
    assert_same(scored("a file", filesystem=within), EXPECTED)


@pytest.mark.parametrize(
    "pattern",
    ["run", "run/", "run/*", "run/*/*.parquet", "run/**/*.parquet", "**/*.parquet", "r[u]n/**"],
)
def test_folders_and_globs_are_as_on_disk(pattern):
    FRAME.to_parquet("run", partition_cols=["shop"])
    Path("run/_SUCCESS").touch()
    Path("run/_temporary").mkdir()
    FRAME.to_parquet("run/_temporary/0.parquet")
    for source in (pattern, f"{Path.cwd().as_uri()}/{pattern}"):
        for filesystem in (None, fs.LocalFileSystem()):
            assert_same(scored(source, filesystem=filesystem), EXPECTED)


def test_refusals_name_the_object():
    root = Path.cwd().as_uri()
    Path("delta/_delta_log").mkdir(parents=True)
    Path("delta/_delta_log/0.json").touch()
    Path("cut.parquet").write_bytes(FORMATS["parquet"][:-9])
    for name, error, message in (
        ("absent.csv", FileNotFoundError, "No such file"),
        ("*.csv", FileNotFoundError, "No file matches"),
        ("delta", ValueError, "is a Delta table"),
        ("cut.parquet", ValueError, "cut off"),
    ):
        with pytest.raises(error, match=message) as caught:
            scored(f"{root}/{name}")
        assert f"{root}/{name}" in str(caught.value)
    with pytest.raises(TypeError, match="mode 'rb'"):
        scored(io.StringIO("y,p"))
    with pytest.raises(TypeError, match="file system of pyarrow's or fsspec's"):
        scored("a.csv", filesystem="s3")


@pytest.mark.parametrize("fault", [None, ConnectionError("the line dropped"), RuntimeError("odd")])
def test_a_read_that_stops_early_gives_no_score(fault):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() and fault:
                raise fault
            return super().read(size)

    class Store(type(fsspec.filesystem("memory"))):
        def open(self, path, **_):
            return Failing(FORMATS["csv"].rpartition(b"\n200,")[0])

    fsspec.filesystem("memory").pipe("/short.csv", FORMATS["csv"])
    with pytest.raises(OSError, match=f"{fault or 'bytes, and then'}.*short.csv"):
        scored("/short.csv", filesystem=Store())


def test_no_message_has_credentials(capsys):
    uri = "nosuch://AKIDUSER:top/sec%2Bret@bucket/key.csv?sig=TOKEN"
    assert without_credentials(f"at '{uri}' now").startswith("at 'nosuch://bucket/key.csv")
    with pytest.raises(OSError, match=r"nosuch://bucket/key\.csv") as caught:
        scored(uri)
    with pytest.raises(TypeError) as mistyped:
        scored([uri, 3])
    assert main(["score", uri, "--true", "y", "--pred", "p"]) == 2
    with pytest.raises(SystemExit):
        main(["demo", uri])
    said = str([traceback.format_exception(caught.value, limit=0), mistyped, capsys.readouterr()])
    assert not [secret for secret in ("AKID", "top", "sec%", "sec+", "TOKEN") if secret in said]


@pytest.mark.parametrize(
    "path",
    [
        "a+b://u:SECRET@h/x",
        "c::no://u:SECRET@h/x",
        Path("no://u:SECRET@h/x"),
        "no://u:S?E@CRET@h/x",
        "no://SECRET@h/x",
    ],
)
def test_nor_of_a_misspelt_uri(path):
    with pytest.raises(OSError, match="h/x") as caught:
        scored(path)
    assert "CRET" not in str(caught.value)


def test_a_file_that_was_not_rewound():
    FRAME.to_parquet(file := io.BytesIO())
    with pytest.raises(ValueError, match=r"seek\(0\).* is empty"):
        scored(file)


def test_json_lines_as_people_write_them():
    Path("a.jsonl").write_text(
        '{"note": 1, "y": 1, "p": null, "shop": 7}\n\n'
        '{"p": 2.5, "y": 3, "note": {"any": ["thing"]}, "shop": 7}\n'
        '{"y": NaN, "p": 1, "shop": NaN}\n{"y": 1e1, "p": 9}\n'
    )
    Path("b.jsonl").write_text("\n")
    report = scored("*.jsonl", metrics="mae", nan_policy="omit")
    assert (report.groups, report["mae"].tolist(), report.overall.n_omitted) == (
        [7, None],
        [0.5, 1],
        2,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES[:-9], "line 300: .* cut off"),
        (LINES + '{"y": "x", "p": 1}', "line 301: 'y' is 'x', where double"),
        (LINES.replace('"p"', '"q"'), "no column 'p'"),
        (FRAME.to_json(), "one object, which may hold whole columns"),
        ('{"y": [1, 2], "p": [1, 3], "shop": ["a", "b"]}', "one object"),
        (FRAME.to_json(orient="records"), "line 1: it is not an object"),
        (FRAME.to_json(orient="records", indent=2), "line 1: .*lines=True"),
    ],
    ids=range(7),
)
def test_other_json_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        scored(io.BytesIO(text.encode()))


def test_a_column_of_lists_is_so_many_outputs():
    y, p = RANDOM.random((2, 40, 3))
    p[5], p[6, 1] = np.nan, np.nan
    lists = pa.array(
        [None if k == 5 else row for k, row in enumerate(p.tolist())], from_pandas=True
    )
    frame = pa.table({"y": y.tolist(), "p": lists}).to_pandas()
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True, double_precision=15)
    options = {"multioutput": "raw_values", "nan_policy": "omit", "metrics": "rmse"}
    for source in (frame, "a.parquet", "a.jsonl"):
        got = fm.evaluate_table(source, "y", "p", **options)["rmse"]
        assert got == pytest.approx(fm.evaluate(y, p, **options)["rmse"], rel=1e-12)
    with pytest.raises(ValueError, match="row 5, column 'p', item 0"):
        fm.evaluate_table("a.parquet", "y", "p")
