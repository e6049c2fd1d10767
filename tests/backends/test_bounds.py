"""Under `nox -s bounds`, proof that an index out of range would fail the other tests."""

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._jit.kernel import CHECKS_BOUNDS
from fastmetrics._statistics.moments import Moments


@pytest.mark.skipif(not CHECKS_BOUNDS, reason="for `nox -s bounds`")
def test_an_error_in_a_statistic_reaches_python(monkeypatch):
    monkeypatch.setattr(Moments, "width", Moments.width - 1)
    with pytest.raises(IndexError):
        fm.evaluate(np.ones(3), np.ones(3), "mse")
