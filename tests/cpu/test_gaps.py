from types import SimpleNamespace

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._cpu import reduction
from fastmetrics._cpu.program import NO_CLEANER
from fastmetrics._statistics.statistic import BLOCK_ROWS, SEGMENT_ROWS
from tests.helpers import RAW, assert_exact, pair

METRICS = ["mae", "r2", "msle", "medae"]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("share", [0.001, 0.03, 0.5, 0.9])
@pytest.mark.parametrize("rows", [9, 10, 16, 17, 18, 25, 1000, 2047, 2048])
def test_in_a_block_omitting_gives_the_bits_of_deleting(rows, share, dtype):
    random = np.random.default_rng(rows)
    for gap in (0, rows // 2, rows - 1):
        y, p, w = random.lognormal(size=(3, rows)).astype(dtype)
        for each in (y, p, w):
            each[3:][random.random(rows - 3) < share / 2] = np.nan
        y[gap] = np.nan
        for weight in (None, w, y):
            kept = ~np.isnan(y + p + (0 if weight is None else weight))
            own = weight if weight is None else weight[kept]
            report = fm.evaluate(y, p, METRICS, sample_weight=weight, nan_policy="omit")
            assert report == fm.evaluate(y[kept], p[kept], METRICS, sample_weight=own)
            assert report.n == kept.sum()


def test_blocks_with_gaps_between_blocks_without():
    y, p = pair(40_000)
    y[[5, 2048, 4095]] = y[8000:15_000] = y[30_000::3] = np.nan
    kept = ~np.isnan(y)
    expected = fm.evaluate(y[kept], p[kept], METRICS)
    assert fm.evaluate(y, p, METRICS, nan_policy="omit") == pytest.approx(expected, rel=1e-13)
    p[36_001] = np.inf
    with pytest.raises(ValueError, match=r"y_pred contains infinity .* at row 36001\."):
        fm.evaluate(y, p, METRICS, nan_policy="omit")


FOUR = ["mse", "mae", "r2", "explained_variance"]
LONG = SEGMENT_ROWS + 1  # the fewest rows whose moments pass over the gaps in their own loop

GAPS = {
    "none": [],
    "the first row": [0],
    "the last row": [-1],
    "one in 31": slice(None, None, 31),
    "the first blocks": slice(2 * BLOCK_ROWS + 3),
    "a whole block later": slice(BLOCK_ROWS, 2 * BLOCK_ROWS),
    "all but a few": slice(3, -3),
}


@pytest.mark.parametrize("rows", [LONG - 1, LONG])
@pytest.mark.parametrize("gaps", GAPS)
def test_moments_of_long_columns_with_gaps(gaps, rows):
    y, p = (values + 1e9 for values in pair(rows))
    y[GAPS[gaps]] = np.nan
    if gaps == "one in 31":
        p[::47] = np.nan
    kept = ~np.isnan(y + p)
    report = fm.evaluate(y, p, FOUR, nan_policy="omit")
    assert (report.n, report.n_omitted) == (kept.sum(), rows - kept.sum())
    for metric in ("mae", "explained_variance"):
        assert_exact(metric, report[metric], y[kept], p[kept])
    assert report == pytest.approx(fm.evaluate(y[kept], p[kept], FOUR), rel=1e-13)


def test_moments_alone_do_not_close_up_a_long_column(monkeypatch):
    monkeypatch.setattr(reduction, "cleaner", lambda _: SimpleNamespace(address=NO_CLEANER))
    y, p = pair(LONG)
    y[::31] = np.nan
    assert fm.evaluate(y, p, FOUR, nan_policy="omit").n_omitted == np.isnan(y).sum()


@pytest.mark.parametrize("other", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("name", ["y_true", "y_pred"])
def test_infinity_is_refused_in_a_long_column_even_beside_a_gap(name, other):
    first, second = pair(LONG)
    first[::31] = np.nan
    first[40_000], second[40_000] = np.inf, other
    y, p = (first, second) if name == "y_true" else (second, first)
    with pytest.raises(ValueError, match=r"contains infinity .* at row 40000\."):
        fm.evaluate(y, p, FOUR, nan_policy="omit")


def test_what_lies_beside_a_gap_leaves_no_trace():
    y, p = np.full(LONG, 3.1), np.full(LONG, 3.1)
    y[::5], p[::5] = 1e308, np.nan
    y[1::5], p[1::5] = np.nan, -1e308
    assert list(fm.evaluate(y, p, FOUR, nan_policy="omit").values()) == [0, 0, 1, 1]


@pytest.mark.parametrize("order", "CF")
def test_each_long_output_omits_its_own_rows(order):
    y, p = (np.asarray(values, "f4", order=order) for values in pair(LONG, 9))
    y[::3, 1] = p[:5000, 2] = y[:, 3] = np.nan
    with pytest.warns(RuntimeWarning, match="no rows"):
        found = fm.evaluate(y, p, "mae", **RAW)["mae"]
    errors = np.ma.masked_invalid(np.abs(y.astype(float) - p))
    np.testing.assert_allclose(found, errors.mean(axis=0).filled(np.nan), rtol=1e-12)


@pytest.mark.parametrize("gaps", [0, 1, 123, 124, 125, 999, 1000])
@pytest.mark.parametrize("name", ["y_true", "y_pred", "sample_weight"])
def test_infinity_is_refused_among_any_number_of_gaps(name, gaps):
    data = dict(zip(["y_true", "y_pred", "sample_weight"], np.ones((3, 1000)), strict=True))
    data["y_pred" if name == "y_true" else "y_true"][:gaps] = np.nan
    data[name][-1] = np.inf
    with pytest.raises(ValueError, match=rf"{name} contains infinity .* at row 999\."):
        fm.evaluate(**data, metrics="msle", nan_policy="omit")
