"""``--require``: tests that a score must pass."""

import contextlib
import math
import operator
import re
from typing import NamedTuple

from fastmetrics._api.report import Report
from fastmetrics._metrics.names import resolve

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_GRAMMAR = re.compile(r"([^<>=]+)([<>]=?)([^<>=]+)")


class Requirement(NamedTuple):
    metric: str
    comparison: str
    bound: float
    text: str

    def failure(self, report: Report) -> str | None:
        value = report.overall[self.metric]
        if math.isnan(value):
            return f"{self.text}: {self.metric} is undefined."
        if _COMPARISONS[self.comparison](value, self.bound):
            return None
        return f"{self.text}: {self.metric} is {value!r}."


def parse(text: str, metrics: list[str]) -> Requirement:
    """Its metric is spelled as in `metrics`, if it is among them."""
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
