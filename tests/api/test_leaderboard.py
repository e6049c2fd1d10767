import itertools
import json
import math
import pickle

import numpy as np
import pytest

import fastmetrics as fm

RANDOM = np.random.default_rng(0)
Y, GROUPS = RANDOM.integers(0, 20, 120).astype(float), np.arange(120) // 4
MODELS = {name: Y + RANDOM.integers(-2, top, 120) for name, top in (("a", 4), ("b", 3), ("c", 6))}
FIELDS = ["model", "value", "low", "high", "relative", "win_rate"]

# Each metric, as a plain loss that orders the models as it does.
LOSSES = {
    "mae": lambda errors: abs(errors).mean(),
    "bias": lambda errors: abs(errors.mean()),
    "within@1": lambda errors: -(abs(errors) <= 1).mean(),
}


def plain_win_rate(model, loss):
    points = []
    for rival, group in itertools.product(set(MODELS) - {model}, set(GROUPS)):
        own, other = (loss((MODELS[name] - Y)[group == GROUPS]) for name in (model, rival))
        points.append(0.5 if own == other else own < other)
    return np.mean(points)


@pytest.mark.parametrize("metric", LOSSES)
def test_the_order_and_the_win_rates(metric):
    result = fm.compare(Y, MODELS, list(LOSSES), by=GROUPS, confidence=None)
    board, loss = result.leaderboard(metric), LOSSES[metric]
    assert list(board) == sorted(MODELS, key=lambda name: loss(MODELS[name] - Y))
    for name, row in board.items():
        assert row.value == result[name][metric].value
        assert row.win_rate == pytest.approx(plain_win_rate(name, loss), rel=1e-14)


def test_intervals_the_baseline_and_conversions():
    result = fm.compare(Y, MODELS, ["mean_pred", "mae"])
    board = result.leaderboard(baseline="c")
    assert (board.metric, board.baseline, result.leaderboard().baseline) == ("mae", "c", "a")
    score = result["b"]["mae"]
    relative = score.value / result["c"]["mae"].value
    assert board["b"][:5] == ("b", score.value, score.low, score.high, relative)
    rows = json.loads(json.dumps(board.to_dict(), allow_nan=False))["rows"]
    assert rows[0] == dict(zip(FIELDS, [*board["b"][:5], None], strict=True))  # without groups
    assert list(board.to_pandas()) == board.to_arrow().column_names == FIELDS
    assert board.to_pandas()["model"].tolist() == board.to_arrow()["model"].to_pylist() == [*board]
    assert "win_rate" not in repr(board)
    assert pickle.loads(pickle.dumps(board)) == board != result.leaderboard()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_loses_where_it_alone_has_no_score():
    y, by = [1, 2, 1, 2, 5, 5], [0, 0, 1, 1, 2, 2]
    models = {"flat": [3] * 6, "gaps": [1, 2, 7, 7, 1, 2], "always": [1, 2, 2, 1, 1, 2]}
    board = fm.compare(y, models, "pearson", by=by, confidence=None).leaderboard()
    assert list(board)[-1] == "flat"
    assert {k: row.win_rate for k, row in board.items()} == {
        "flat": 0.5 / 4,
        "gaps": 2 / 4,
        "always": 3.5 / 4,
    }
    assert board.to_dict()["n_groups"] == 2
    assert "In 2 of them a model has no score" in repr(board)


@pytest.mark.parametrize(
    ("metric", "baseline", "other", "expected"),
    [
        ("mae", 0, 1, math.nan),
        ("mae", 2, 0, 0),
        ("bias", -4, -1, 0.25),
        ("bias", -4, 1, math.nan),
        ("r2", 20, 40, math.nan),
        ("r2", 0, 40, math.nan),
    ],
)
def test_a_ratio_that_would_mislead_is_nan(metric, baseline, other, expected):
    result = fm.compare(Y, {"old": Y + baseline, "new": Y + other}, metric, confidence=None)
    assert result.leaderboard()["new"].relative == pytest.approx(expected, nan_ok=True)
    assert ("No ratio" in repr(result.leaderboard())) == math.isnan(expected)


def test_coverages_on_either_side_of_the_nominal_one_tie():
    def covering(rows):
        return fm.Quantiles({0.1: np.full(10, -1), 0.9: np.full(10, rows - 0.5)})

    models = {"low": covering(7), "high": covering(9)}
    result = fm.compare(np.arange(10), models, "coverage@0.8", by=[0] * 10, confidence=None)
    assert [(k, row.win_rate) for k, row in result.leaderboard().items()] == [
        ("low", 0.5),
        ("high", 0.5),
    ]


def test_one_model_has_no_win_rate():
    row = fm.compare(Y, {0: MODELS["a"]}, "mae", by=GROUPS, confidence=None).leaderboard()[0]
    assert (row.relative, math.isnan(row.win_rate)) == (1, True)


def test_refusals():
    result = fm.compare(Y, MODELS, "mean_pred", confidence=None)
    with pytest.raises(ValueError, match="mean_pred cannot rank"):
        result.leaderboard()
    with pytest.raises(KeyError, match="not among the comparison's metrics"):
        result.leaderboard("mae")
    with pytest.raises(KeyError, match="no model 'd'"):
        fm.compare(Y, MODELS, "mae", confidence=None).leaderboard(baseline="d")


def test_names_stay_text():
    models = {"<b>$\\x$\x1b": MODELS["a"], 2: MODELS["b"]}
    board = fm.compare(Y, models, "mae", by=GROUPS, confidence=None).leaderboard()
    assert "<b>" not in board._repr_html_()
    assert "\x1b" not in repr(board)
    assert board.to_arrow()["model"][0].as_py() == "2"
    assert board.plot()._repr_png_().startswith(b"\x89PNG")


def test_the_picture_has_the_best_models_in_order():
    models = {f"m{k}": Y + k for k in range(45, 0, -1)}
    figure = fm.compare(Y, models, "mae", by=GROUPS, confidence=None).leaderboard().plot()
    scores, wins = figure.axes
    assert [k.get_text() for k in scores.get_yticklabels()] == [f"m{k}" for k in range(1, 41)]
    assert [bar.get_width() for bar in wins.patches] == pytest.approx(1 - np.arange(40) / 44)
    assert figure.get_suptitle() == "The best 40 of 45 models"


@pytest.mark.parametrize("names", ["a", "abc"])
def test_groups_that_are_too_many_for_intervals_have_scores_in_every_form(names):
    y, by = np.tile(Y, 36), np.arange(4320) // 2
    models = {name: np.tile(MODELS[name], 36) for name in names}
    result = fm.compare(y, models, ["mae", "bias"], by=by, block=1)
    assert result.leaderboard()["a"].low < result["a"]["mae"].value
    assert repr(result).count("too many") == 1
    alone = result.group(7).to_dict()
    expected = {"key": {"group": 7}, "n": 2, "n_omitted": 0, "rows": alone["rows"]}
    assert result.to_dict()["groups"][7] == expected
    table = result.to_pandas().query("group == 7")
    for field in ("value", "note"):
        assert table[field].tolist() == [row[field] for row in alone["rows"]]
    assert "the worst groups" in result.plot().axes[-1].get_title("left")
