"""The simulator runs code that a compiler would refuse, so each kernel is also compiled."""

import math
import re
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import fastmetrics as fm
from tests.helpers import METRICS_AND_ENDS, RAW, SUMS, pair


@pytest.fixture(autouse=True)
def target(monkeypatch, simulated):
    """Numba asks the driver for this to compile a device function, even when it is told."""
    device = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


def compiled(simulated):
    """The PTX of each kernel that has run, by the name of its function."""
    found = {}
    for kernel in simulated.gpus[0].launched:
        ptx, _ = import_module("fastmetrics._cuda.device").cuda.compile_ptx(
            kernel.translated(), kernel.arguments, cc=(8, 0)
        )
        assert ".visible .entry" in ptx
        found.setdefault(kernel.function.__name__, []).append(ptx)
    return found


def test_every_kernel_and_metric(simulated):
    y, p = pair(70, 2)
    y[3, 0] = np.nan
    y, p, w = simulated(y), simulated(p), simulated(np.ones(70))
    fm.evaluate(y, p, METRICS_AND_ENDS, **RAW)
    fm.evaluate(y, p, SUMS, sample_weight=w, **RAW)
    fm.Accumulator(["medae", "d2_absolute_error"], **RAW).update(y, p).result()
    fm.Accumulator("medae", quantile_rtol=0.5).update(*map(simulated, pair(200)))
    for metric in ("mse", "msle", "poisson", "gamma"):
        with pytest.raises(ValueError, match="row 0"):
            fm.evaluate(simulated([np.nan if metric == "mse" else -2]), simulated([1.0]), metric)
    kinds = {"update_lane", "merge_lanes", "fill_histogram", "map_rows", "tabulate", "scan_rows"}
    assert set(compiled(simulated)) == kinds


@pytest.mark.parametrize("dtypes", [("f2", "f4", "?"), ("i1", "u8", "i4"), ("u2", "i8", "u1")])
def test_every_kind_of_dtype(simulated, dtypes):
    y, p, w = (simulated(np.ones(2, dtype)) for dtype in dtypes)
    if dtypes[0] == "u2":
        y.dtype = "bfloat16"
    fm.mean_squared_error(y, p, sample_weight=w)
    (ptx,) = compiled(simulated)["update_lane"]
    assert "fma.rn.f64" in ptx
    assert "fma.rn.f32" not in ptx


def test_the_main_loop_keeps_its_block_in_registers(simulated):
    y = simulated(np.arange(2, dtype="f4"))
    fm.r2_score(y, y)
    (ptx,) = compiled(simulated)["update_lane"]
    straight_runs = re.split(r"bra|\.local", ptx)
    assert (
        max(run.count("ld.global.f32") for run in straight_runs)
        == 2 * import_module("fastmetrics._cuda.lanes").LANE_ROWS
    )


def test_the_users_loss(simulated):
    rates = np.array([3.0, 1.0])

    def size(error):
        return math.sqrt(error * error)

    cost = fm.metric(
        lambda y, p: rates[int(y < p)] * size(y - p) if y < 9 else math.inf, name="cost"
    )
    rates[:] = 0
    assert cost(simulated([5.0, 2]), simulated([4.0, 3])) == 2
    with pytest.raises(ValueError, match=r"y_true is 9\.0 and y_pred is 3\.0 at row 1"):
        cost(simulated([5.0, 9, 1]), simulated([4.0, 3, 1]))
    assert set(compiled(simulated)) >= {"update_lane", "scan_rows"}


def test_a_loss_whose_integers_could_overflow_unseen(simulated):
    y, p = simulated([5.0, 2]), simulated([4.0, 4])
    with pytest.raises(ValueError, match="powers or products of integers"):
        fm.metric(lambda y, p: round(y - p) ** 4, name="cost")(y, p)
    assert fm.metric(lambda y, p: float(round(y - p)) ** 4, name="cost")(y, p) == 8.5
