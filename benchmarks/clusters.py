"""Dask and Spark on this machine, beside their own formulas; and what reaches the driver."""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
from pyarrow import parquet

import fastmetrics as fm
from benchmarks.timing import at_least, best_times, heading, milliseconds, row
from fastmetrics._distributed import dask as engine

THE_FOUR = ("rmse", "mae", "r2", "explained_variance")

_SQL = """
select sqrt(avg(e * e)), avg(abs(e)), percentile(abs(e), 0.5), avg(l * l),
       1 - avg(e * e) / var_pop(y), 1 - var_pop(e) / var_pop(y)
from (select y, y - p as e, ln((1 + y) / (1 + p)) as l from scores)
"""


def _arrays(rows: int, partitions: int) -> tuple[Any, Any]:
    random, chunks = da.random.default_rng(0), rows // partitions
    y = random.lognormal(size=rows, chunks=chunks)
    return y, y * random.lognormal(sigma=0.2, size=rows, chunks=chunks)


def _the_four_in_dask(y: Any, p: Any) -> list[float]:
    e = y - p
    mse, mae, spread, error_spread = dask.compute((e * e).mean(), abs(e).mean(), y.var(), e.var())
    return [mse**0.5, mae, 1 - mse / spread, 1 - error_spread / spread]


def _traffic(y: Any, p: Any, metrics: Any) -> str:
    sizes, run = [], engine._run

    def counting(*arguments: Any, **options: Any) -> bytes:
        result = run(*arguments, **options)
        sizes.append(len(result))
        return result

    with mock.patch.object(engine, "_run", counting):
        fm.evaluate(y, p, metrics)
    return " + ".join(f"{size:,}" for size in sizes)


def report_dask(rows: int, rounds: int, turn: float) -> None:
    heading("Dask", f"{5 * rows:,} rows in memory", "fastmetrics", "beside", "measured")
    with dask.config.set(scheduler="threads", num_workers=fm.get_num_threads()):
        y, p = dask.persist(*_arrays(5 * rows, 10))
        # Dask's formulas are quickest on chunks that are small enough to spare page faults.
        finer = {
            n: dask.persist(y.rechunk(len(y) // n), p.rechunk(len(y) // n)) for n in (100, 1000)
        }
        layouts = {10: (y, p), **finer}
        runs = {
            f"ours {n}": lambda a=a: [*fm.evaluate(*a, THE_FOUR).values()]
            for n, a in layouts.items()
        }
        runs |= {f"dask {n}": lambda a=a: _the_four_in_dask(*a) for n, a in layouts.items()}
        np.testing.assert_allclose(runs["ours 10"](), runs["dask 100"](), rtol=1e-9)
        seconds = best_times(runs, (), min(rounds, 2), turn)
        for n in layouts:
            ours, theirs = seconds[f"ours {n}"], seconds[f"dask {n}"]
            ratio = at_least(theirs / ours, 2, "x as fast")
            row(
                f"the four, {n:,} partitions (ms)",
                milliseconds(ours),
                f"`dask.array`: {milliseconds(theirs)}",
                ratio,
            )
        for n in (10, 1000):
            for name, metrics in (("the four", THE_FOUR), ("the six", None)):
                title = f"{name}, {n:,} partitions: bytes to the driver in each pass"
                row(title, _traffic(*layouts[n], metrics), "", "")


def start_spark(memory: str) -> Any:
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.driver.memory": memory,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.maxResultSize": "0",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
    }
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def _timed(run: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def report_spark(rows: int, patience: float) -> None:
    from pyspark.ml.evaluation import RegressionEvaluator

    heading("Spark", f"{5 * rows:,} rows in Parquet", "seconds", "measured")
    with tempfile.TemporaryDirectory() as folder, start_spark("14g") as spark:
        y, p = _arrays(5 * rows, 10)
        for k in range(10):
            columns = dask.compute(y.blocks[k], p.blocks[k])
            parquet.write_table(pa.table(columns, ["y", "p"]), Path(folder, f"{k}.parquet"))
        frame = spark.read.parquet(folder)
        frame.createOrReplaceTempView("scores")

        def evaluator(part: Any) -> list[float]:
            scorer = RegressionEvaluator(labelCol="y", predictionCol="p")
            return [scorer.evaluate(part, {scorer.metricName: m}) for m in ("rmse", "mae", "r2")]

        few = frame.limit(rows // 20)  # to start the workers and warm the JVM
        fm.evaluate_table(few, "y", "p"), evaluator(few)
        spark.sql(_SQL.replace("scores", f"(select * from scores limit {rows // 20})")).collect()

        report, ours = _timed(lambda: fm.evaluate_table(frame, "y", "p"))
        row("fastmetrics, the six", f"{ours:.3g}", "")
        some, seconds = _timed(lambda: evaluator(frame))
        np.testing.assert_allclose(some, [report[m] for m in ("rmse", "mae", "r2")], rtol=1e-8)
        row("`RegressionEvaluator`: RMSE, MAE and R², a call for each", f"{seconds:.3g}", "")

        timer = threading.Timer(patience, spark.sparkContext.cancelAllJobs)
        timer.start()
        start = time.perf_counter()
        try:
            (scores,) = spark.sql(_SQL).collect()
        except Exception:  # it was cancelled, or ran out of memory
            scores = None
        seconds = time.perf_counter() - start
        timer.cancel()
        if scores:
            np.testing.assert_allclose(scores, [*report.values()], rtol=1e-8)
            row("Spark SQL, the six", f"{seconds:.3g}", at_least(seconds / ours, 1, "x as fast"))
        else:
            ending = "stopped" if seconds >= patience else "failed"
            row(
                "Spark SQL, the six",
                f"{ending} after {seconds:.3g}",
                f"over {seconds / ours:.3g}x as fast",
            )
