"""Maps of RMSE for each season, beside xarray's group-by."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import fastmetrics as fm
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate


def report(contest: Contest, rows: int) -> None:
    shape = 40, 30, 64, max(128 * rows // 20_000_000, 2)
    dims, coords = (
        ["time", "lead", "lat", "lon"],
        {"time": pd.date_range("2020", periods=40, freq="MS")},
    )
    y, p = (
        xr.DataArray(values.astype("f4").reshape(shape), coords, dims)
        for values in generate(int(np.prod(shape)))
    )
    season, reduced = y.time.dt.season, dims[:2]

    def ours() -> Any:
        return fm.evaluate(y, p, "rmse", dim=reduced, by=season).to_xarray()["rmse"]

    def theirs() -> Any:
        errors = y - p
        errors *= errors
        return np.sqrt(errors.groupby(season).mean(reduced, skipna=False))

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-3)  # its sums are float32
    contest.as_fast(f"RMSE maps by season of float32 {shape}", ours, "xarray", theirs, 1)
