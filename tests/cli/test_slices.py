"""``fastmetrics slices`` gives what `find_slices` does, in each format."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from fastmetrics._cli.main import main

RANDOM, ROWS = np.random.default_rng(0), 3000
BAD_SHOP = "<b>$c^$"
FRAME = pd.DataFrame(
    {
        "id": range(ROWS),
        "=shop": RANDOM.choice(["a", "b", BAD_SHOP], ROWS),
        "price": RANDOM.integers(100, size=ROWS),
        "w": RANDOM.integers(1, 3, ROWS),
        "y": 0.0,
    }
)
FRAME["old"] = RANDOM.normal(0, np.where(FRAME["=shop"] == BAD_SHOP, 3, 1))
FRAME["new"] = FRAME["old"] * np.where(FRAME["price"] > 80, 3, 1)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("f.csv", index=False)
    return lambda line: (main(f"slices f.csv --true y {line}".split()), *capsys.readouterr())


def test_each_format(run):
    found, line = fm.find_slices("f.csv", "y", "old", "=shop"), "--pred old --over =shop"
    assert [each.where for each in found] == [{"=shop": BAD_SHOP}]
    assert run(line) == (0, f"{found}\n", "")
    assert json.loads(run(f"{line} --format json")[1]) == found.to_dict()
    (row,) = csv.DictReader(io.StringIO(run(f"{line} --format csv")[1]))
    assert (row["slice"], float(row["value"])) == (f"'=shop = {BAD_SHOP}", found[0].value)
    assert run(f"{line} --output s.html") == (0, "", "")
    page = Path("s.html").read_text(encoding="utf-8")
    assert ("<b>" in page, "&lt;b&gt;" in page, page.count("<img")) == (False, True, 1)


def test_the_options_reach_the_search(run):
    line = "--pred old --pred new --over =shop --bins price=40,80 --metric rmse --depth 1"
    line += " --min-rows 50 --top 1 --weight w --block 5 --confidence 0.9 --format json"
    options = {"depth": 1, "min_rows": 50, "top": 1, "block": 5, "confidence": 0.9}
    over = ["=shop", fm.bins("price", [40, 80])]
    found = fm.find_slices("f.csv", "y", ["old", "new"], over, "rmse", sample_weight="w", **options)
    assert found[0].where == {"price": "(80, inf)"}
    assert json.loads(run(line)[1]) == found.to_dict()


def test_models_in_other_files(run):
    for model in ("old", "new"):
        FRAME[::-1].assign(p=FRAME[model])[["id", "p"]].to_csv(f"{model}.csv", index=False)
    line = "--bins price=80, --format json"
    joined = run(f"{line} --pred p --predictions old=old.csv --predictions new=new.csv --on id")
    assert joined == run(f"{line} --pred old --pred new")


def test_nothing_found_is_no_failure(run):
    line = "--pred old --over =shop --min-rows 2000"
    status, out, _ = run(f"{line} --plot s.svg")
    assert (status, "Nothing was found" in out) == (0, True)
    assert "No slice was found" in Path("s.svg").read_text()
    assert run(f"{line} --format csv")[1] == "slice,n,value,rest,low,high\n"
    assert "Nothing was found" in run(f"{line} --format html")[1]


def test_a_terminal_has_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert " rows" in run("--pred old --over w")[2]


def test_the_picture_has_each_slice_where_it_is():
    found = fm.find_slices(FRAME, "y", "new", ["=shop", fm.bins("price", [80])], depth=1)
    scores, gaps = found.plot().axes
    assert [label.get_text() for label in scores.get_yticklabels()] == [*found.to_pandas()["slice"]]
    values, rests = (line.get_xdata() for line in scores.lines)
    assert (values, rests) == ([k.value for k in found], [k.rest for k in found])
    bounds = [segment[:, 0].tolist() for segment in gaps.collections[0].get_segments()]
    assert (len(bounds), bounds) == (2, [[k.low, k.high] for k in found])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--pred old", "--over or --bins"),
        ("--pred old --pred new --pred w --over w", "one model, or two"),
        ("--pred old --true w --over w", "one --true"),
        ("--pred old --over shop", "Did you mean '=shop'"),
        ("--pred old --over w --metric medae", "--metric such as"),
        ("--pred old --over w --depth 4", "--depth must be"),
        ("--pred old --over w --min-rows 0", "--min-rows must be"),
        ("--pred old --over w --confidence 95", "--confidence must be"),
        ("--pred old --over w --output f.csv", "also an input"),
    ],
)
def test_refusals(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
