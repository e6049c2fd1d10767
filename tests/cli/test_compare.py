import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from fastmetrics._cli.main import main

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": range(60), "shop": np.arange(60) % 3, "y": RANDOM.normal(9, 1, 60)})
for name, noise in (("old", 2), ("new", 1)):
    middle = FRAME["y"] + RANDOM.normal(0, noise, 60)
    FRAME[[f"{name}_lo", name, f"{name}_hi"]] = np.add.outer(middle.to_numpy(), [-1, 0, 1])

QUANTILES = {k: fm.Quantiles({0.1: f"{k}_lo", 0.9: f"{k}_hi"}) for k in ("old", "new")}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("f.csv", index=False)

    def run(flags, command="compare"):
        try:
            status = main([command, "f.csv", "--true", "y", *shlex.split(flags)])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return run


def test_the_leaderboard_follows_the_comparison_or_stands_alone(run):
    flags = "--pred old --pred new --metrics mae,rmse --by shop"
    result = fm.compare_table("f.csv", "y", ["old", "new"], ["mae", "rmse"], by="shop")
    board = result.leaderboard()
    assert run(flags) == (0, f"{result}\n\n{board}\n", "")
    expected = result.to_dict() | {"leaderboard": board.to_dict()}
    assert json.loads(run(f"{flags} --format json")[1]) == expected
    assert run(f"{flags} --format csv")[1].startswith("shop,model,baseline,")

    assert run(f"{flags} --leaderboard") == (0, f"{board}\n", "")
    assert json.loads(run(f"{flags} --leaderboard --format json")[1]) == board.to_dict()
    assert run(f"{flags} --leaderboard --output b.csv --plot b.png")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), board.to_pandas())
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
    assert run("--pred new --pred old --metrics mae --leaderboard --fail-if worse")[0] == 1


def test_a_page_opens_with_the_leaderboard(run):
    page = run("--pred old --pred new --metrics mae --format html")[1]
    assert page.index("Ranked by mae") < page.index("minus old")
    assert page.index("picture of the leaderboard") < page.index("picture of the intervals")


@pytest.mark.parametrize("flags", ["--pred old", "--pred old --pred new --metrics mean_pred"])
def test_with_nothing_to_rank_there_is_no_leaderboard(run, flags):
    assert "leaderboard" not in json.loads(run(f"{flags} --format json")[1])


@pytest.mark.parametrize(
    ("flags", "models"),
    [
        (
            "--quantile old:0.1=old_lo --quantile new:0.1=new_lo "
            "--quantile old:0.9=old_hi --quantile new:0.9=new_hi",
            QUANTILES,
        ),
        ("--pred old --pred new --quantile 0.1={model}_lo --quantile 0.9={model}_hi", QUANTILES),
        ("--quantile 0.1=old_lo --quantile 0.9=old_hi", {"quantiles": QUANTILES["old"]}),
        (
            "--member both=old --pred new --member both=new",
            {"both": fm.Ensemble(["old", "new"]), "new": "new"},
        ),
    ],
)
def test_uncertain_models(run, flags, models):
    found = json.loads(run(f"{flags} --format json")[1])
    assert found["rows"] == fm.compare_table("f.csv", "y", models).to_dict()["rows"]


def test_the_same_quantiles_from_each_file(run):
    for name in QUANTILES:
        columns = {"id": "row", f"{name}_lo": "lo", f"{name}_hi": "hi"}
        FRAME[list(columns)].rename(columns=columns)[::-1].to_csv(f"{name}.csv", index=False)
    files = "--predictions old=old.csv --predictions new=new.csv --on id=row"
    found = json.loads(run(f"{files} --quantile 0.1=lo --quantile 0.9=hi --format json")[1])
    expected = fm.compare_table("f.csv", "y", QUANTILES).to_dict()["rows"]
    assert found["rows"] == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("command", ["score", "compare", "slices"])
def test_further_missing_values(run, command):
    flags = "--pred old --nan-policy omit --format json" + " --over shop" * (command == "slices")
    FRAME.assign(y=FRAME["y"].mask(FRAME["id"] < 2)).to_csv("f.csv")
    expected = run(flags, command)
    FRAME.assign(y=[-999, "none given", *FRAME["y"][2:]]).to_csv("f.csv")
    assert run(f"{flags} --missing -999 --missing 'none given'", command) == expected
    assert json.loads(expected[1])["n_omitted"] == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "Name the models' columns"),
        ("--quantile 0.1=old_lo --quantile 0.1=new_lo", "Give each model its own name"),
        ("--pred old --quantile old:0.1=old_lo", "--quantile old:0.5=COL"),
        ("--pred old --quantile 0.1=old_lo", "as in --quantile NAME:0.1=old_lo"),
        ("--quantile 0.1={model}_lo", "Give those with --pred"),
        ("--quantile old:90=old_hi", "new:0.9=p90"),
        ("--pred old --metrics wql", "wql needs --quantile"),
        ("--pred old --predictions f.csv --on id=", "lacks a name"),
        ("--pred old --missing=-999,-99", "Repeat the flag"),
        ("--pred old --series shop", "--series is for --history"),
        ("--pred old --metrics mean_pred --leaderboard", "cannot rank"),
    ],
)
def test_refusals(run, flags, said):
    status, printed, complaint = run(flags)
    assert (status, printed) == (2, "")
    assert said in complaint


PAST = pd.MultiIndex.from_product(
    [list("abcdefghij"), pd.date_range("2026-01-01", periods=20)], names=["item", "day"]
).to_frame(index=False)
PAST["sold"] = RANDOM.integers(1, 50, len(PAST))
BACKTEST = pd.concat(
    PAST.assign(origin=origin, lead=(PAST["day"] - origin).dt.days).query("0 < lead < 4")
    for origin in pd.to_datetime(["2026-01-11", "2026-01-15"])
).rename(columns={"sold": "y"})
BACKTEST["p"] = RANDOM.integers(1, 50, len(BACKTEST))
HISTORY = "--pred p --metrics mase --history past.csv --time day --format json"
NAMES = "--history-true sold --cutoff origin"


def plain_mase(past):
    def scale(row):
        known = past[(past["item"] == row["item"]) & (past["day"] <= row["origin"])]
        return known.set_index("day")["sold"].asfreq("D").diff().abs().mean()

    return (abs(BACKTEST["y"] - BACKTEST["p"]) / BACKTEST.apply(scale, axis=1)).mean()


@pytest.mark.parametrize("command", ["score", "compare"])
@pytest.mark.parametrize(
    "grouping", ["--series item", "--series item --by lead", "--by origin --by lead --by item"]
)
def test_a_backtest_in_any_grouping(run, command, grouping):
    PAST.to_csv("past.csv")
    BACKTEST.to_csv("f.csv")
    found = json.loads(run(f"{HISTORY} {NAMES} {grouping}", command)[1])
    score = found["metrics"]["mase"] if command == "score" else found["rows"][0]["value"]
    assert score == pytest.approx(plain_mase(PAST), rel=1e-12)
    keys = list(found["groups"][0]["key"]) if "groups" in found else []
    assert keys == re.findall(r"--by (\w+)", grouping)


def test_a_history_with_gaps_markers_and_dates_of_its_own_form(run):
    past = PAST.drop(3)
    marked = past.assign(sold=past["sold"].mask(past.index == 25, -999))
    marked.to_csv("past.csv", date_format="%d/%m/%Y")
    BACKTEST.to_csv("f.csv", date_format="%d/%m/%Y")
    flags = f"{HISTORY} {NAMES} --series item --time-format %d/%m/%Y --missing -999"
    assert "--step" in run(flags, "score")[2]
    found = json.loads(run(f"{flags} --step 1d", "score")[1])
    assert found["metrics"]["mase"] == pytest.approx(plain_mase(past.drop(25)), rel=1e-12)


def test_the_cutoffs_may_be_with_the_predictions(run):
    PAST.to_csv("past.csv")
    BACKTEST[["item", "day", "y"]].to_csv("f.csv", index=False)
    BACKTEST.drop(columns="y").rename(columns={"day": "target"}).to_csv("p.csv", index=False)
    join = "--predictions p.csv --on item --on day=target"
    found = json.loads(run(f"{HISTORY} {NAMES} --series item {join}", "score")[1])
    assert found["metrics"]["mase"] == pytest.approx(plain_mase(PAST), rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--cutoff origin --series item", "give that as --history-true"),
        (f"{NAMES} --by lead", "is repeated"),
        (f"{NAMES} --series lead", "no column 'lead'"),
        ("--history-true sold --series item --cutoff start", "no column 'start'"),
    ],
)
def test_refusals_of_a_history(run, flags, said):
    PAST.to_csv("past.csv")
    BACKTEST.to_csv("f.csv")
    status, _, complaint = run(f"{HISTORY} {flags}")
    assert status == 2
    assert said in complaint
