"""Adding rows straight to their groups, on data that would break sums about a poor shift."""

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._cpu import group_sums, groups
from tests.helpers import assert_exact

FOUR = ["rmse", "mae", "r2", "explained_variance"]
# A line is flushed after 64 rows, then after 576, and then after each 1,024.
SIZES = [2, 63, 64, 65, 575, 576, 577, 1600, 1601, 2700]


def step_at(row):
    return lambda rows, random: 0.1 + 1e9 / 3 * (np.arange(rows) >= row) + random.random(rows) / 1e3


TRUTHS = {
    "offset": lambda rows, random: 1e12 + random.normal(size=rows),
    "first is an outlier": step_at(1),
    "step after one flush": step_at(64),
    "step after two": step_at(576),
    "trend": lambda rows, random: 1.01 ** np.arange(rows),
    "last bit": lambda rows, random: 1 + 2.0**-52 * (np.arange(rows) % 500 == 1),
    "tiny": lambda rows, random: 1e-120 * random.normal(size=rows),
}


@pytest.fixture
def tasks(monkeypatch):
    """Let any input take this route, and list the rows of each task that does."""
    taken, add = [], group_sums.add_to_groups
    monkeypatch.setattr(group_sums, "add_to_groups", lambda *a: taken.append(a[3]) or add(*a))
    monkeypatch.setattr(groups, "_row_tasks", lambda *_: 1)
    return taken


def interleaved(sizes, random):
    return random.permutation(np.repeat(np.arange(len(sizes)), sizes))


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("metrics", [[*FOUR, "concordance", "nrmse"], ["pearson"]])
def test_each_group_meets_the_oracle_around_every_flush(truth, metrics, tasks):
    random = np.random.default_rng(0)
    by = interleaved(SIZES, random)
    y, p = np.empty((2, len(by)))
    for group, rows in enumerate(SIZES):
        y[by == group] = TRUTHS[truth](rows, random)
        p[by == group] = y[by == group] * 1.5 + TRUTHS[truth](rows, random)[::-1]
    report = fm.evaluate(y, p, metrics, by=by)
    assert tasks
    assert report.n.tolist() == SIZES
    for group in range(len(SIZES)):
        for name in metrics:
            assert_exact(name, report[name][group], y[by == group], p[by == group])


@pytest.mark.filterwarnings("ignore:.*(no weight|two samples|is constant|no complete)")
def test_gaps_are_counted_in_their_groups_and_a_constant_stays_exact(tasks):
    random = np.random.default_rng(1)
    by = interleaved([900, 900, 5], random)
    y = np.where(by == 0, 0.1, random.random(len(by)))
    p = np.where((random.random(len(by)) < 0.3) | (by == 2), np.nan, y + 0.25 * by)
    report = fm.evaluate(y, p, ["mae", "r2"], by=by, nan_policy="omit")
    assert tasks
    assert report.n_omitted.tolist() == np.bincount(by, np.isnan(p)).tolist()
    assert report.n.tolist() == np.bincount(by, ~np.isnan(p)).tolist()
    np.testing.assert_allclose(report["mae"], [0, 0.25, np.nan], rtol=1e-12)
    assert report["r2"][0] == 1


@pytest.mark.parametrize("row", [0, 7, 2047, 2048, 2999])
@pytest.mark.parametrize(("bad", "policy"), [(np.nan, "raise"), (np.inf, "omit")])
def test_a_bad_value_is_named(row, bad, policy, tasks):
    y, p, by = np.ones(3000), np.zeros(3000), np.arange(3000) % 7
    p[row] = bad
    with pytest.raises(ValueError, match=rf"row {row:,}\b|row {row}\b"):
        fm.evaluate(y, p, "mae", by=by, nan_policy=policy)
    assert tasks


def test_an_overflow_stays_in_its_group(tasks):
    by = np.arange(3000) % 3
    y = np.choose(by, [1.0, 1e200, 1e308]) * (-1) ** np.arange(3000)
    with pytest.warns(RuntimeWarning, match="overflow"):
        report = fm.evaluate(y, -y, ["mse", "mae"], by=by)
    assert tasks
    assert report["mse"].tolist() == [4, np.inf, np.inf]
    np.testing.assert_allclose(report["mae"], [2, 2e200, np.inf], rtol=1e-12)


@pytest.mark.parametrize(("count", "rows", "expected"), [(4100, 65_600, 4), (4100, 65_599, 0)])
def test_many_groups_take_this_route_only_with_enough_rows(
    count, rows, expected, monkeypatch, set_threads
):
    taken, add = [], group_sums.add_to_groups
    monkeypatch.setattr(group_sums, "add_to_groups", lambda *a: taken.append(a[3]) or add(*a))
    monkeypatch.setattr(groups, "_TASK_VALUES", 9000)
    monkeypatch.setattr(groups, "_SUMMED_ROWS_PER_GROUP", 4)
    random = np.random.default_rng(2)
    by = 3 * random.permutation(np.arange(rows) % count)
    y, p = (by + random.normal(size=(2, rows))).astype(np.float32)
    set_threads(1)
    report = fm.evaluate(y, p, FOUR, by=by)
    assert len(taken) == expected
    set_threads(3)
    assert fm.evaluate(y, p, FOUR, by=by) == report
    for group in (0, 1, 2048, count - 1):
        for name in FOUR:
            assert_exact(name, report[name][group], y[by == 3 * group], p[by == 3 * group])
