"""Finding the value that spoiled a pass, for the error message.

Kernels report only that something is wrong. These slower searches run afterwards.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmetrics._backends import backend_of
from fastmetrics._cpu import scan
from fastmetrics._errors import InputError
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Integers
from fastmetrics._statistics.statistic import Layout
from fastmetrics._statistics.sums import Domain, Rule, Sum, allow_any

if TYPE_CHECKING:
    from fastmetrics._engine.batch import Batch

# A negative weight within this share of the largest is rounding, as cos(90°) is in float32.
_WEIGHT_ROUNDING = 1e-6


class BadValue(NamedTuple):
    """A value that breaks a rule, and a description of where it is."""

    argument: str
    place: str
    value: float

    def __str__(self) -> str:
        return f"{self.argument} is {self.value!r} at {self.place}"


@jitable
def _finite(value: Any) -> Any:
    return abs(value) < np.inf


@jitable
def _not_infinite(value: Any) -> Any:
    return abs(value) != np.inf


@jitable
def _nothing(value: Any) -> Any:
    return False


def non_finite_error(batch: "Batch") -> ValueError:
    """Return the error for a batch's first infinite value, or missing one that is not omitted."""
    rule = _not_infinite if batch.chunk.omit_missing else _finite
    if (bad := _first_bad_value(batch, (rule,) * 3, only_scored=False)) is None:
        return ValueError("The input changed while it was being scored.")
    if np.isnan(bad.value):
        missing = f"Input {bad.argument} contains NaN or a missing value at {bad.place}."
        advice = " To leave such rows out, use ", batch.omit_advice, "."
        return InputError(missing, *advice, argument=bad.argument)
    return InputError(
        f"Input {bad.argument} contains infinity or a value too large for "
        f"float64 at {bad.place}. Remove or replace it.",
        argument=bad.argument,
    )


def refuse_negative_weights(batch: "Batch") -> None:
    """Raise ValueError at the first weight that is negative by more than rounding."""
    maxima = [np.fmax.reduce(values[2], None) for _, values in scan.suspects(batch.chunk)]
    least = -_WEIGHT_ROUNDING * np.fmax.reduce([batch.largest_weight, *maxima])
    if bad := _first_bad_value(batch, (allow_any, allow_any, lambda weight: weight >= least)):
        raise ValueError(f"A median or quantile is not defined for negative weights: {bad}.")


def outside_domain(batch: "Batch", domain: Domain) -> str | None:
    """Describe the first value that is outside a metric's domain. Return None if there is none."""
    total = domain.of_pairs
    bad = _first_nan_pair(batch, total) if total else _first_bad_value(batch, domain.rules)
    return f"{domain.message} Here {bad}." if bad else None


def _first_nan_pair(batch: "Batch", total: Sum) -> str | None:
    """Describe the first pair that makes a sum NaN.

    It bisects the rows, since only the sum's kernel can compute the user's loss.
    """

    def nan_outputs(rows: "Batch") -> Integers:
        cells = backend_of(rows.chunk.truth).reduce(Layout([total]), rows.chunk).cells
        return np.flatnonzero(np.isnan(total.total.read(cells.T)))

    while (half := batch.chunk.rows // 2) > 0:
        first = batch.slice(0, half)
        batch = first if len(nan_outputs(first)) else batch.slice(half, batch.chunk.rows)
    if not len(outputs := nan_outputs(batch)):
        return None
    pair = replace(batch, chunk=batch.chunk._replace(outputs=batch.chunk.outputs[outputs[0] :][:1]))
    truth = _first_bad_value(pair, (_nothing, allow_any))
    return (
        truth and f"y_true is {truth.value!r} and {_first_bad_value(pair, (allow_any, _nothing))}"
    )


def _first_bad_value(
    batch: "Batch", rules: tuple[Rule, ...], only_scored: bool = True
) -> BadValue | None:
    """Find the first value that breaks its rule. The rules are for y_true, y_pred and the weights.

    With `only_scored`, pairs that have a missing value are passed over.
    """
    chunk = batch.chunk
    for start, values in backend_of(chunk.truth).suspects(chunk, rules, only_scored):
        checked = scan.complete(values) if only_scored else True
        breaches = [
            np.logical_not(rule(block)) & checked
            for rule, block in zip(rules, values, strict=False)
        ]
        firsts = [
            (*divmod(int(flags.argmax()), flags.shape[1]), argument)
            for argument, flags in enumerate(breaches)
            if flags.any()
        ]
        if firsts:
            row, output, argument = min(firsts)
            operand = chunk.operands[argument]
            has_outputs = operand.outputs > 1
            column = chunk.outputs[output] if has_outputs else None
            value = float(values[argument][row, output if has_outputs else 0])
            return BadValue(operand.name, batch.locate(operand.name, start + row, column), value)
    return None
