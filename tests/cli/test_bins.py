"""--bins and --window give what `fm.bins` and `window=` do."""

import json

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from fastmetrics._cli.main import main

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": (pd.Timestamp("2026-01-20") + pd.to_timedelta(np.arange(300) // 6, "D")).date,
        "shop": np.resize(["a", "b"], 300),
        "price": RANDOM.integers(-20, 20, 300),
        "a=b": RANDOM.integers(9, size=300),
        "y": RANDOM.integers(50, size=300),
        "p": RANDOM.integers(50, size=300),
    }
)
COLUMNS = ["f.csv", "--true", "y", "--pred", "p", "--metrics", "mae", "--format", "json"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("f.csv", index=False)
    return lambda command, line: (main([command, *COLUMNS, *line.split()]), *capsys.readouterr())


KEYS = {
    "--bins price=4": lambda: [fm.bins("price", 4)],
    "--bins price=4,": lambda: [fm.bins("price", [4])],
    "--bins price=4.0": lambda: [fm.bins("price", [4])],
    "--bins price=-5,0,2.5,1e1": lambda: [fm.bins("price", [-5, 0, 2.5, 10])],
    "--bins a=b=3": lambda: [fm.bins("a=b", 3)],
    "--by day --by shop --bins day=1w": lambda: [fm.bins("day", "1w"), "shop"],
    "--bins day=1mo --by shop": lambda: ["shop", fm.bins("day", "1mo")],
    "--by Price --bins price=4": lambda: [fm.bins("price", 4)],
}


@pytest.mark.parametrize("line", KEYS)
def test_score_by_bins(run, line):
    status, out, _ = run("score", line)
    expected = fm.evaluate_table(FRAME, "y", "p", "mae", by=KEYS[line]())
    assert (status, json.loads(out)) == (0, expected.to_dict())


def test_compare_by_bins(run):
    expected = fm.compare_table("f.csv", "y", "p", "mae", by=fm.bins("price", [0]))
    assert json.loads(run("compare", "--bins price=0,")[1]) == expected.to_dict()


def test_a_window(run):
    groups = json.loads(run("score", "--by day --by shop --bins day=1d --window 1w")[1])["groups"]
    assert len(groups) == 100
    for group in groups:
        age = pd.Timestamp(group["key"]["day"]) - pd.to_datetime(FRAME["day"])
        rows = FRAME[age.dt.days.between(0, 6) & (FRAME["shop"] == group["key"]["shop"])]
        assert group["metrics"]["mae"] == pytest.approx(abs(rows["y"] - rows["p"]).mean())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--bins price", "is not a column and its bins"),
        ("--bins price=", "is not a column and its bins"),
        ("--bins price=0", "add a comma: price=0,"),
        ("--bins price=-5", "add a comma: price=-5,"),
        ("--bins price=5000", "add a comma: price=5000,"),
        ("--bins price=1,000", "Commas separate the edges"),
        ("--bins price=1,,2", "The edge '' is not a number"),
        ("--bins price=3,1", "Cannot cut 'price'"),
        ("--bins price=often", "a period such as"),
        ("--bins price=2 --bins price=3", "twice"),
        ("--bins prise=2", "Did you mean 'price'"),
        ("--bins shop=2", "shop"),
        ("--by shop --window 7d", "--window"),
        ("--by day --window soon", "--window must be a period"),
    ],
)
def test_refusals(run, line, message):
    status, out, err = run("score", line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
