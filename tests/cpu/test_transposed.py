"""Many outputs side by side, and the gaps in them."""

import numpy as np
import pytest

import fastmetrics as fm
from tests.helpers import RAW, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:.*y_true is constant")

METRICS = ["rmse", "mae", "r2", "explained_variance", "medae", "max_error"]


def field(rows, outputs, dtype="f8"):
    """Each output has an offset of its own, and every fifth is constant."""
    random = np.random.default_rng(rows + outputs)
    y = random.normal(size=(rows, outputs)) * (np.arange(outputs) % 5 > 0)
    y += 10.0 ** (np.arange(outputs) % (10 if dtype == "f8" else 4))
    return y.astype(dtype), (y + random.normal(size=y.shape)).astype(dtype)


def check(y, p, w=None):
    """Every output against the same values in Fortran order, and the edges against the oracle."""
    report = fm.evaluate(np.ma.array(y), p, METRICS, sample_weight=w, **RAW)
    columns = (np.ma.array(np.asfortranarray(each, "f8")) for each in (y, p))
    expected = fm.evaluate(*columns, METRICS, sample_weight=w, **RAW)
    for name in METRICS:
        np.testing.assert_allclose(report[name], expected[name], rtol=1e-12, atol=1e-12)
        for k in (0, -1) if len(y) < 600 else ():
            kept = ~np.isnan(y[:, k] + p[:, k])
            own = y[kept, k].astype(float), p[kept, k].astype(float), w if w is None else w[kept]
            assert_exact(name, report[name][k], *own)
    return report


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("outputs", [8, 9, 16, 23, 128, 129, 135, 300])
@pytest.mark.parametrize("rows", [7, 8, 13, 256, 263, 2049])
def test_around_the_edges_of_squares_and_blocks(rows, outputs, dtype):
    check(*field(rows, outputs, dtype))


def test_each_operand_may_lie_its_own_way():
    y, p = field(300, 40)
    w = np.random.default_rng(0).choice([0, 0.1, 7], len(y))
    unaligned = np.frombuffer(bytearray(b"\0" + p.tobytes()), offset=1).reshape(p.shape)
    for other in (p.astype("f4"), np.asfortranarray(p), p.astype(">f8"), p.astype("i8"), unaligned):
        check(y, other, w)
        check(other.astype(other.dtype, order="K"), y)
    check(y[::-2, 3:30], p[::-2, 3:30])
    check(y[:, ::-1], np.broadcast_to(p[0], p.shape))


def test_the_same_bits_at_any_thread_count(set_threads):
    for y, p in (field(70_000, 20), field(300, 5000)):
        y[::97, ::3], reports = np.nan, []
        for threads in (1, 2, 7):
            set_threads(threads)
            reports.append(fm.evaluate(y, p, METRICS, **RAW))
        assert reports[0] == reports[1] == reports[2]


@pytest.mark.filterwarnings("ignore:.*(no rows|two samples)")
@pytest.mark.parametrize("share", [0.0001, 0.03, 0.97])
@pytest.mark.parametrize("empty_output", [False, True])
def test_rows_are_counted_across_outputs(share, empty_output):
    y, p = field(20_000, 24)
    y[np.random.default_rng(1).random(y.shape) < share] = np.nan
    y[:, 5] = np.nan if empty_output else y[:, 5]
    by, gaps = np.arange(len(y)) % 7, np.isnan(y)
    for labels in (by, np.sort(by)):
        report = fm.evaluate(y, p, "mae", by=labels, **RAW)
        assert report.n.tolist() == np.bincount(labels, ~gaps.all(axis=1)).tolist()
        assert report.n_omitted.tolist() == np.bincount(labels, gaps.any(axis=1)).tolist()
    whole = fm.evaluate(y, p, "mae", **RAW)
    assert (whole.n, whole.n_omitted) == (report.overall.n, report.overall.n_omitted)


@pytest.mark.filterwarnings("ignore:.*no rows")
def test_whole_outputs_missing():
    y, p = field(240, 400, "f4")
    y[:, 1:-1:3] = np.nan
    report = check(y, p)
    assert (report.n, report.n_omitted) == (240, 240)
    assert (np.isnan(report["rmse"]) == np.isnan(y[0])).all()
