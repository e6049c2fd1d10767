"""``--require`` and ``--fail-if``: tests that a score or a comparison must pass."""

import contextlib
import math
import operator
import re
from typing import NamedTuple

import numpy as np

from fastmetrics._api.comparison import ALIKE, WORSE, Comparison, Row, regression
from fastmetrics._api.report import Report
from fastmetrics._engine.metric import Better
from fastmetrics._metrics.names import resolve

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_GRAMMAR = re.compile(r"([^<>=]+)([<>]=?)([^<>=]+)")
_TEN_TIMES_AS_BAD = 0.9  # as `regression` measures it
_MOST_UNPREDICTED = 0.01  # the share of the baseline's rows that another model may lack


class Requirement(NamedTuple):
    """A bound on one metric, as --require gives it."""

    metric: str
    comparison: str
    bound: float
    text: str

    def failure(self, report: Report) -> str | None:
        """Return how a report fails the bound, or None. On a grid, every cell must pass."""
        scores = np.asarray(report.overall[self.metric])
        failed = np.argwhere(
            ~(_COMPARISONS[self.comparison](scores, self.bound) & np.isfinite(scores))
        )
        if not len(failed):
            return None
        value = scores[index := tuple(failed[0].tolist())].item()
        where = f" at {index}; cells that fail: {len(failed):,}" if index else ""
        return (
            f"{self.text}: {self.metric} is {'undefined' if math.isnan(value) else value}{where}."
        )


def parse(text: str, metrics: list[str]) -> Requirement:
    """Read the text of --require. Its metric is spelled as in `metrics`, if it is among them."""
    bound = math.nan
    if parts := _GRAMMAR.fullmatch(text):
        with contextlib.suppress(ValueError):
            bound = float(parts[3])
    if not parts or math.isnan(bound):
        raise ValueError(
            f"--require {text!r} is not a metric, one of <= < >= >, and a number. "
            'Put it in quotes, as in --require "rmse<=12.5".'
        )
    name = parts[1].strip()
    metric = next((each for each in metrics if resolve(each) == resolve(name)), name)
    return Requirement(metric, parts[2], bound, text)


def _objection(comparison: Comparison, row: Row, fail_if: str) -> str | None:
    """Return why a difference fails the gate, or None if it passes."""
    if not row.verdict:
        return f"no verdict ({row.note}). Name in --metrics only those that can have one"
    if row.verdict == WORSE or (row.verdict == ALIKE and fail_if != WORSE):
        return f"{row.verdict}, at {row.value:+.6g}"
    better, ideal = comparison._better[row.metric]
    score, baseline = (comparison[each][row.metric].value for each in (row.model, row.baseline))
    # Resampling can leave out a few wild predictions, and so is no evidence that they do no harm.
    if (
        better is not Better.NEARER
        and regression(better, ideal, score, baseline) > _TEN_TIMES_AS_BAD
    ):
        return f"{row.verdict}, but over ten times as bad, at {row.value:+.6g}"
    return None


def unmet(comparison: Comparison, fail_if: str) -> list[str]:
    """Return the reasons why a comparison fails the gate. It passes only on a verdict."""
    reasons = [
        f"{row.model} against {row.baseline} in {row.metric}: {reason}."
        for row in comparison._rows()
        if row.baseline is not None and (reason := _objection(comparison, row, fail_if))
    ]
    for model, rows in zip(comparison, comparison._unpredicted, strict=False):
        if rows > _MOST_UNPREDICTED * (comparison.n + rows):
            reasons.append(
                f"{model} has no prediction for {rows:,} rows that the baseline has, so was judged "
                f"on only {comparison.n:,}. Predict them, or take them out of the truth."
            )
    return [f"--fail-if {fail_if}: {reason}" for reason in reasons]
