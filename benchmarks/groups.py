"""Groups beside Polars, whose frame is already built; and how the time grows with their number."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.peers import expression
from benchmarks.timing import Contest, at_least, best_times, heading, milliseconds, row, traced
from fastmetrics._api import THE_SIX
from fastmetrics._cli.demo import generate

# For so many groups in 20 million rows: how many times as fast as Polars, shuffled and sorted.
_INTEGERS = {1000: (4, 8), 30_000: (4, 6), 1_000_000: (2, 3)}
_TEXT: dict[str, tuple[Callable[[Any], Any], float]] = {
    "Polars": (pl.Series, 1.5),
    "pandas": (partial(pd.Series, dtype="str"), 1.5),
    "NumPy": (np.asarray, 1),
    "categorical": (pd.Categorical, 3),
}


def _beside_polars(
    contest: Contest, work: str, metrics: Sequence[str], y: Any, p: Any, by: Any, target: float
) -> None:
    labels = pl.Series(pd.Series(by) if isinstance(by, pd.Categorical) else by)
    frame = pl.LazyFrame({"y": y, "p": p, "by": labels})
    query = frame.group_by("by").agg(
        expression(m, pl.col("y"), pl.col("p")).alias(m) for m in metrics
    )
    runs = {
        "ours": partial(fm.evaluate, y, p, metrics, by=by),
        "Polars": partial(query.collect, engine="streaming"),
    }
    report, theirs = runs["ours"](), runs["Polars"]()
    theirs = theirs.sort(pl.col("by").cast(pl.String) if labels.dtype == pl.Categorical else "by")
    for metric in metrics:
        np.testing.assert_allclose(theirs[metric], report[metric], rtol=1e-7, atol=1e-9)
    ours, peer = best_times(runs, (), min(contest.rounds, 3), contest.turn).values()
    ratio = at_least(peer / ours, target, "x as fast")
    row(work, milliseconds(ours), milliseconds(peer), ratio, f"{traced(runs['ours'])[1]:.0f}")


def _groups(rows: int, contest: Contest) -> None:
    heading("Groups", "work (ms)", "fastmetrics", "Polars", "measured", "extra MiB")
    y, p = generate(rows)
    shuffled = np.random.default_rng(2).permutation(rows)
    for groups, (in_any_order, in_order) in _INTEGERS.items():
        count = max(groups * rows // 20_000_000, 2)
        by, work = shuffled % count, f"by {count:,} groups"
        _beside_polars(contest, f"the four {work}", THE_FOUR, y, p, by, in_any_order)
        _beside_polars(contest, f"the four {work}, sorted", THE_FOUR, y, p, np.sort(by), in_order)
        if groups == 1000:
            _beside_polars(contest, f"the six {work}", THE_SIX, y, p, by, 12)

    rows, count = rows // 4, min(1000, rows // 80)
    text = np.array([f"shop_{k:04}" for k in range(count)])[shuffled[:rows] % count]
    for name, (hold, target) in _TEXT.items():
        work = f"the four of {rows:,} rows by {count:,} texts: {name}"
        _beside_polars(contest, work, THE_FOUR, y[:rows], p[:rows], hold(text), target)


def _streamed(y: Any, p: Any, by: Any, step: int) -> Any:
    scores = fm.Accumulator(THE_FOUR)
    for at in range(0, len(by), step):
        scores.update(y[at : at + step], p[at : at + step], by=by[at : at + step])
    return scores.result()


def _merged(parts: list[fm.Accumulator], into_the_new: bool) -> Any:
    total = fm.Accumulator(THE_FOUR)
    for part in parts:
        new = fm.Accumulator(THE_FOUR).merge(part)
        total = new.merge(total) if into_the_new else total.merge(new)
    return total.result()


def _named_columns(outputs: int) -> Any:
    true, predicted = ([f"{side}{k}" for k in range(outputs)] for side in "yp")
    values = np.random.default_rng(0).random((2 * outputs, 100))
    frame = pl.DataFrame(dict(zip(true + predicted, values, strict=True)))
    return partial(fm.evaluate_table, frame, true, predicted, THE_FOUR)


def _growth(rows: int, contest: Contest) -> None:
    heading("Growth", "work (ms)", "fastmetrics", "beside", "measured")
    y, p = generate(rows // 4)
    groups, step = len(y) // 5, rows // 400
    numbers = np.arange(len(y)) // 5
    for kind, by in (("integer", numbers), ("text", pl.Series(numbers).cast(pl.String))):
        large, small = (partial(_streamed, y, p, each, step) for each in (by, by[: len(y) // 10]))
        work = f"a stream of {groups:,} {kind} groups"
        contest.at_most(work, large, f"{groups // 10:,}", small, 15)

    parts = [
        fm.Accumulator(THE_FOUR).update(y[:64], p[:64], by=32 * k + np.arange(64) // 2)
        for k in range(max(rows // 20_000, 2))
    ]
    into_new, into_total = (partial(_merged, parts, each) for each in (True, False))
    work = f"`new.merge(total)`, {len(parts):,} times"
    contest.at_most(work, into_new, "`total.merge(new)`", into_total, 3)

    outputs = max(rows // 2000, 10)
    wide, narrow = _named_columns(outputs), _named_columns(outputs // 10)
    contest.at_most(f"a table of {outputs:,} outputs", wide, f"{outputs // 10:,}", narrow, 15)


def report(rows: int, rounds: int, turn: float) -> None:
    _groups(rows, Contest(rounds, turn))
    _growth(rows, Contest(rounds, turn))
