"""A scorecard of two models and 30 cells with intervals, beside the two models' `evaluate`s."""

from typing import Any

import numpy as np
import xarray as xr

import fastmetrics as fm
from benchmarks.timing import MIB, Contest, at_most, row, traced

_DAYS, _LATITUDES, _VARIABLES, _LEADS = 365, 24, 3, 10


def _time(contest: Contest, work: str, y: Any, models: dict[str, Any], **options: Any) -> None:
    def ours() -> fm.Comparison:
        return fm.compare(y, models, "rmse", **options)

    def theirs() -> list[fm.Report]:
        return [fm.evaluate(y, model, "rmse", **options) for model in models.values()]

    table = ours().to_pandas().query("model == 'new' and baseline.isna()")
    np.testing.assert_allclose(table["value"], theirs()[1]["rmse"].ravel(), rtol=1e-9)
    contest.at_most(work, ours, "two evaluates", theirs, 3)
    peak, size = traced(ours)[1], models["new"].nbytes / MIB
    row("its peak MiB", f"{peak:.3g}", f"one model: {size:.3g}", at_most(peak / size, 0.25, "x"))


def report(contest: Contest, rows: int) -> None:
    values, rng = rows // 2, np.random.default_rng(0)
    longitudes = max(round(values / (_DAYS * _LATITUDES * _VARIABLES * _LEADS)), 2)
    dims = ["time", "variable", "lead", "lat", "lon"]
    shape = _DAYS, _VARIABLES, _LEADS, _LATITUDES, longitudes
    y = xr.DataArray(rng.normal(size=shape), dims=dims).isel(lead=0).copy()
    models = {
        name: xr.DataArray(y.values[:, :, None] + rng.normal(size=shape), dims=dims)
        for name in ("old", "new")
    }
    area = xr.DataArray(np.cos(np.linspace(-1.5, 1.5, _LATITUDES)), dims="lat")
    work, reduced = f"a scorecard of {models['new'].size:.2g} values", ["time", "lat", "lon"]
    _time(contest, f"{work}, weighted by latitude", y, models, dim=reduced, sample_weight=area)
    _time(contest, f"{work}, unweighted", y, models, dim=reduced)

    columns = {name: model.values.reshape(-1, 30) for name, model in models.items()}
    truth = rng.normal(size=columns["new"].shape)
    _time(contest, f"{work}, as rows by 30 columns", truth, columns, axis=0)
