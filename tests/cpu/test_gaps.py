import numpy as np
import pytest

import fastmetrics as fm
from tests.helpers import pair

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
