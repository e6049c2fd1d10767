"""A year of small Parquet files, scored by day, beside Polars."""

import datetime
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import parquet

import fastmetrics as fm
from benchmarks.peers import expression
from benchmarks.timing import Contest
from fastmetrics._cli.demo import generate

_METRICS = ["mae", "rmse"]
_FILE_ROWS = 1000


def _ours(folder: str) -> pa.Table:
    return fm.evaluate_table(folder, "y", "p", _METRICS, by="day").to_arrow()


def _polars(folder: str) -> pl.DataFrame:
    scores = (expression(name, pl.col("y"), pl.col("p")).alias(name) for name in _METRICS)
    return pl.scan_parquet(folder).group_by("day").agg(scores).sort("day").collect()


def report(contest: Contest, rows: int) -> None:
    days = max(365 * rows // 20_000_000, 3)
    truths, predictions = (values.reshape(days, -1) for values in generate(days * _FILE_ROWS))
    with tempfile.TemporaryDirectory() as folder:
        for number, (y, p) in enumerate(zip(truths, predictions, strict=True)):
            day = datetime.date(2025, 1, 1) + datetime.timedelta(number)
            table = pa.table({"day": pa.repeat(day, _FILE_ROWS), "y": y, "p": p})
            parquet.write_table(table, Path(folder, f"{day}.parquet"))
        ours, theirs = pl.DataFrame(_ours(folder)), _polars(folder)
        assert ours["day"].equals(theirs["day"])
        np.testing.assert_allclose(ours[_METRICS], theirs[_METRICS], rtol=1e-12)
        work = f"MAE and RMSE of {days} Parquet files of {_FILE_ROWS:,} rows, by day"
        contest.as_fast(work, partial(_ours, folder), "Polars", partial(_polars, folder), 0.67)
