"""On Windows, NumPy 1 makes 32-bit integers unless it is told otherwise. Kernels take 64."""

import sys
import types

import numpy as np
import pytest

import fastmetrics as fm

pytestmark = pytest.mark.slow


def narrowing(make):
    def made(*arguments, **options):
        array = make(*arguments, **options)
        given = (*arguments, *options.values())
        told = any(each is np.int64 or isinstance(each, np.dtype | np.ndarray) for each in given)
        return array.astype(np.int32) if array.dtype == np.int64 and not told else array

    return made


@pytest.fixture
def windows(monkeypatch):
    """The package sees such a NumPy, but for modules that a first job has not loaded."""
    numpy = types.ModuleType("numpy")
    vars(numpy).update(vars(np))
    for name in ("arange", "array", "asarray", "empty", "full", "fromiter", "ones", "zeros"):
        setattr(numpy, name, narrowing(getattr(np, name)))

    def enter():
        for name, module in list(sys.modules.items()):
            if name.startswith("fastmetrics.") and "._jit" not in name and hasattr(module, "np"):
                monkeypatch.setattr(module, "np", numpy)

    return enter


def test_every_mode(windows, tiny_budget):
    y, p, w = 1 + 99 * np.random.default_rng(0).random((3, 70_000))
    metrics, rows = ["mae", "r2", "medae", "d2_pinball@0.9"], np.arange(len(y))

    def results():
        scores = fm.Accumulator(metrics[:3], quantile_rtol=0.01).update(y, p).update(p, y)
        found = [scores.result(), fm.evaluate(y, p, metrics, sample_weight=w)]
        for names in (metrics[:2], metrics):
            found += [fm.evaluate(y, p, names, by=by) for by in (rows % 5, rows // 4)]
            found += [fm.compare(y, {"m": p}, names, cluster=k) for k in (None, rows % 50 / 2)]
            for by in (None, rows % 3):
                found.append(fm.evaluate_chunks([{"y_true": y, "y_pred": p, "by": by}] * 2, names))
        found.append(fm.compare(np.where(rows, y, 1e9), {"m": p}, "mse"))
        return [each.to_dict() for each in found]

    expected = results()  # which also loads the kernels, whose keys follow their modules' names
    windows()
    assert results() == expected
