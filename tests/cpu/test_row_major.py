"""Light statistics across outputs, and the outputs that they leave to the usual route."""

import numpy as np
import pytest

import fastmetrics as fm
from tests.helpers import RAW, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:.*y_true is constant")

THE_FOUR = ["rmse", "mae", "r2", "explained_variance"]


def awkward(rows, outputs, dtype):
    """Offsets, constants, trends, steps and an outlier in a sampled row, in turn."""
    random, kind = np.random.default_rng(rows), np.arange(outputs) % 7
    y = random.normal(size=(rows, outputs)) * (kind > 0) + 0.1 + 1e9 * (kind == 1)
    y += np.arange(rows)[:, None] ** 2 * (kind == 2) + (np.arange(rows) > 2048)[:, None] * 1e6 * (
        kind == 3
    )
    y[min(rows, 2048) // 16, kind == 4] = 1e12
    return y.astype(dtype), (y + random.normal(size=y.shape)).astype(dtype)


def check(y, p, metrics, w=None):
    report = fm.evaluate(np.ma.array(y), p, metrics, sample_weight=w, **RAW)
    columns = (np.ma.array(np.asfortranarray(each)) for each in (y, p))
    for name, expected in fm.evaluate(*columns, metrics, sample_weight=w, **RAW).items():
        np.testing.assert_allclose(report[name], expected, rtol=1e-12, atol=1e-12)
        for k in range(-7, 0) if len(y) < 300 else ():
            kept = ~np.isnan(y[:, k] + p[:, k] + (0 if w is None else w))
            assert_exact(name, report[name][k], y[kept, k], p[kept, k], w if w is None else w[kept])
    return report


@pytest.mark.filterwarnings("ignore:pearson is not finite")
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("outputs", [9, 16, 23, 1024, 1031, 1040])
@pytest.mark.parametrize("rows", [2, 4, 7, 240, 4099])
def test_around_the_edges_of_vectors_and_blocks(rows, outputs, dtype):
    y, p = awkward(rows, outputs, dtype)
    for metrics in (THE_FOUR, ["pearson"], ["r2", "pearson"]):
        check(y, p, metrics)


@pytest.mark.parametrize("rows", [240, 70_000])
def test_weights(rows):
    """Rows of no weight may hold anything, and a whole block may have none."""
    y, p = awkward(rows, 21, "f8")
    w = np.random.default_rng(0).choice([0, 0, 1e-9, 0.3, 1e9], rows)
    w[: 2048 * (rows > 2048)] = 0
    y[w == 0] = 1e30
    assert np.isnan(check(y, p, THE_FOUR, w)["r2"][::7]).all()  # those of a constant
    w[-1] = np.nan
    check(y, p, THE_FOUR, w)


@pytest.mark.parametrize("share", [0.0001, 0.3])
def test_gaps(share):
    y, p = awkward(5000, 300, "f4")
    p[np.random.default_rng(0).random(p.shape) < share] = np.nan
    np.testing.assert_array_equal(check(y, p, THE_FOUR).n_pairs, (p == p).sum(axis=0))


@pytest.mark.parametrize("metric", ["rmse", "pearson"])
@pytest.mark.parametrize("argument", ["y_true", "y_pred"])
def test_infinity_is_seen_in_a_row_of_no_weight(argument, metric):
    call = dict(zip(("y_true", "y_pred"), awkward(3000, 29, "f8"), strict=True))
    call[argument][2999, 28] = np.inf
    with pytest.raises(ValueError, match=f"{argument} contains infinity .* row 2999, column 28"):
        fm.evaluate(**call, metrics=metric, sample_weight=np.arange(3000) < 2999, **RAW)


def test_the_same_bits_at_any_thread_count(set_threads):
    for y, p in (awkward(200_000, 20, "f8"), awkward(300, 5003, "f4")):
        reports = []
        for threads in (1, 2, 7):
            set_threads(threads)
            reports.append(fm.evaluate(y, p, THE_FOUR, **RAW))
        assert reports[0] == reports[1] == reports[2]
