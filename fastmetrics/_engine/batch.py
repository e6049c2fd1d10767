"""A checked chunk with its labels, which knows its place well enough to name a bad value."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmetrics._backends import Backend, backend_of
from fastmetrics._cpu import scan
from fastmetrics._cpu.program import NonFiniteError
from fastmetrics._engine.state import Plan, State
from fastmetrics._errors import OMIT, InputError, Option, place
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Layout, Reduced, Summary
from fastmetrics._statistics.sums import Domain, Rule, Sum, anything, negative_weights, row_count
from fastmetrics._views.chunk import Chunk

if TYPE_CHECKING:  # a call without groups does not wait for this to load
    from fastmetrics._groups.keys import Keys

OMIT_IN_EVALUATE = OMIT._replace(python=f"fastmetrics.evaluate with {OMIT.python}")


class Place(NamedTuple):
    """Where a value is."""

    argument: str
    row: int
    output: int | None  # if the argument has several
    prediction: int
    member: int | None = None  # of an uncertain prediction, in the order given

    def __str__(self) -> str:
        return place(self.row, self.output)


Locate = Callable[[Place], str]  # words a place for a message


class BadValue(NamedTuple):
    """A value that broke a rule."""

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


@dataclass
class Batch:
    chunk: Chunk
    keys: "Keys | None" = None
    first_row: int = 0  # the chunk's place in its stream
    locate: Locate = str
    advice: Option = OMIT  # how to leave out missing values
    is_all: bool = False  # whether a grouped source has no other rows
    _incomplete: tuple[int, int] | None = field(default=None, init=False)

    @property
    def backend(self) -> Backend:
        return backend_of(self.chunk.truth)

    def slab(self, start: int, end: int) -> "Batch":
        chunk = self.chunk._replace(span=self.chunk.span[start:end])
        is_all = self.is_all and chunk.rows == self.chunk.rows
        return Batch(chunk, self.keys, self.first_row + start, self.locate, self.advice, is_all)

    def of_prediction(self, number: int, grouped: bool = False) -> "Batch":
        chunk, keys = self.chunk._replace(chosen=number), self.keys if grouped else None
        return Batch(chunk, keys, self.first_row, self.locate, self.advice)

    def state(self, reduced: Reduced) -> State:
        """From a pass over these rows. If it took only some outputs, it may show none dropped."""
        layout, cells, chunk = reduced.layout, reduced.cells[None], self.chunk
        counts = chunk.rows, 0
        if chunk.omit_missing:
            pairs = layout.value_of(row_count, cells)
            least, most = int(pairs.min()), int(pairs.max())
            # One output tells, as do two of which one has every pair and the other none.
            if len(chunk.outputs) == 1 or most - least == chunk.rows or least == chunk.rows:
                counts = most, chunk.rows - least
            else:
                counts = self._incomplete = self._incomplete or self.backend.count_rows(chunk)
        rows = np.array([[*counts, chunk.rows]], np.int64)
        return State(layout, cells, rows, unit=chunk.unit, kept_axes=chunk.kept_axes)

    @contextlib.contextmanager
    def naming_bad_values(self) -> Iterator[None]:
        """Around a pass: raise ValueError at the first value that cannot be scored."""
        try:
            yield
        except NonFiniteError:
            raise self.refusal() from None

    def check_weights(self, plan: Plan, state: State) -> None:
        if plan.quantiles and self.chunk.weight and state.value_of(negative_weights).any():
            bad_value = self._find((anything, anything, lambda weight: weight >= 0), if_scored=True)
            raise ValueError(
                f"A median or quantile is not defined for negative weights: {bad_value}."
            )

    def check_domains(self, plan: Plan, value_of: Callable[[Summary], Floats]) -> None:
        """Raise if these rows' sums show that they left a domain that they must stay in."""
        for total, domain in plan.domains:
            if np.isnan(value_of(total)).any():
                self.explain_domain_error(domain, lenient=False)

    def explain_domain_error(self, domain: Domain, lenient: bool) -> str | None:
        """Search for a value outside a domain: raise, or if `lenient` say what it is."""
        total = domain.of_pairs
        if not (bad_value := self._first_nan(total) if total else self._find(domain.rules, True)):
            return None
        complaint = f"{domain.complaint} Here {bad_value}."
        if lenient:
            return complaint
        raise ValueError(complaint)

    def _first_nan(self, total: Sum) -> str | None:
        """The first pair whose term is NaN, by halving: only the sum's kernel can compute it."""

        def nans(rows: Batch) -> Any:
            cells = self.backend.reduce(Layout([total]), rows.chunk).cells
            return np.flatnonzero(np.isnan(total.total.read(cells.T)))

        rows = self
        while (half := rows.chunk.rows // 2) > 0:
            first = rows.slab(0, half)
            rows = first if len(nans(first)) else rows.slab(half, rows.chunk.rows)
        if not len(outputs := nans(rows)):
            return None
        rows = replace(
            rows, chunk=rows.chunk._replace(outputs=rows.chunk.outputs[outputs[0] :][:1])
        )
        y, p = (rows._find(rules, True) for rules in ((_nothing, anything), (anything, _nothing)))
        return y and f"y_true is {y.value!r} and {p}"

    def refusal(self) -> ValueError:
        rule = _not_infinite if self.chunk.omit_missing else _finite
        bad_value = self._find((rule,) * 3, if_scored=False)
        if bad_value is None:
            return ValueError("The input changed while it was being scored.")
        if np.isnan(bad_value.value):
            return InputError(
                f"Input {bad_value.argument} contains NaN or a missing value at "
                f"{bad_value.place}. To leave such rows out, use ",
                self.advice,
                ".",
                argument=bad_value.argument,
            )
        return ValueError(
            f"Input {bad_value.argument} contains infinity or a value too large for "
            f"float64 at {bad_value.place}. Remove or replace it."
        )

    def _find(self, rules: tuple[Rule, ...], if_scored: bool) -> BadValue | None:
        """The first value that breaks its argument's rule; if `if_scored`, in a complete pair."""
        for start, values in self.backend.suspects(self.chunk, rules, if_scored):
            bound = scan.complete(values) if if_scored else True
            offences = [np.logical_not(r(v)) & bound for r, v in zip(rules, values, strict=False)]
            found = [
                (*divmod(int(flags.argmax()), flags.shape[1]), argument)
                for argument, flags in enumerate(offences)
                if flags.any()
            ]
            if found:
                row, output, argument = min(found)
                operand = self.chunk.operands[argument]
                several = operand.outputs > 1
                column = self.chunk.outputs[output] if several else None
                value = values[argument][row, output if several else 0]
                return BadValue(
                    operand.name, self.where(operand.name, start + row, column), float(value)
                )
        return None

    def where(self, argument: str, row: int, output: int | None, member: int | None = None) -> str:
        if grid := self.chunk.grid:
            return grid.place(self.chunk.span[row], output or 0)
        return self.locate(Place(argument, self.first_row + row, output, self.chunk.chosen, member))
