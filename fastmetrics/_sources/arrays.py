"""A source that is one chunk in memory, so it can be sampled and read again."""

import contextlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from fastmetrics._backends import blocks, cpu
from fastmetrics._backends.program import NonFiniteError
from fastmetrics._core.arithmetic import GOLDEN, Floats, Integers, random_bits
from fastmetrics._core.chunk import Chunk, Operand, Piece
from fastmetrics._core.errors import place
from fastmetrics._core.plan import Plan, State
from fastmetrics._core.sums import Rule
from fastmetrics._jit.kernel import jitable

OMIT_OPTION = 'nan_policy="omit"'
OMIT_ADVICE = f"fastmetrics.evaluate with {OMIT_OPTION}"

# Where a value is, for a message: from its argument, its row, and its output if it has several.
Locate = Callable[[str, int, int | None], str]

_SCAN_VALUES = 2**17


class Culprit(NamedTuple):
    """A value that broke a rule."""

    argument: str
    place: str
    value: float

    def __str__(self) -> str:
        return f"{self.argument} is {self.value!r} at {self.place}"


def place_of(argument: str, row: int, output: int | None) -> str:
    return place(row, output)


@jitable
def _finite(value: Any) -> Any:
    return abs(value) < np.inf


@jitable
def _not_infinite(value: Any) -> Any:
    return abs(value) != np.inf


class ArraySource:
    def __init__(
        self,
        chunk: Chunk,
        first_row: int = 0,
        whole: "ArraySource | None" = None,
        locate: Locate | None = None,
    ) -> None:
        self._locate = locate  # given by callers that have a nan_policy of their own
        self._first_row = first_row  # the chunk's place in its stream, for messages
        self.chunk = chunk
        self.rows = chunk.rows
        self.outputs = len(chunk.outputs)
        self.weighted = chunk.weight is not None
        self._whole = whole  # what a band or a sample was taken from

    def reduce(self, plan: Plan) -> State:
        """Run one pass. Raises ValueError at the first value that cannot be scored."""
        with self.naming_bad_values():
            return self._reduce(plan)

    def _reduce(self, plan: Plan) -> State:
        return cpu.reduce(plan, self.chunk)

    @contextlib.contextmanager
    def naming_bad_values(self) -> Iterator[None]:
        try:
            yield
        except NonFiniteError:
            raise self._refusal() from None

    def slab(self, start: int, end: int) -> Self:
        chunk = self.chunk._replace(span=self.chunk.span[start:end])
        return type(self)(chunk, self._first_row + start, None, self._locate)

    def with_truth(self, truth: Operand) -> "ArraySource":
        return ArraySource(self.chunk._replace(truth=truth), self._first_row, None, self._locate)

    def bands(self, outputs: int) -> Iterator["ArraySource"]:
        """The same rows, at most so many outputs at a time."""
        for start in range(0, self.outputs, outputs):
            band = self.chunk.outputs[start : start + outputs]
            yield ArraySource(self.chunk._replace(outputs=band), whole=self, locate=self._locate)

    def sample(self, size: int) -> tuple["ArraySource", Floats]:
        """A scattered sample of so many rows, and the weight of each of its pairs."""
        values = blocks.read_chunk(self.chunk, _scattered(self.rows, size), 1)
        y, p, *w = (Operand("sample", each.shape, [Piece(each)]) for each in values)
        chunk = Chunk(
            y, p, w[0] if w else None, range(size), range(self.outputs), self.chunk.omit_missing
        )
        weights = np.where(_complete(values), values[2] if w else 1.0, 0.0)
        return ArraySource(chunk, whole=self), weights

    def find(self, *rules: Rule) -> Culprit | None:
        """The first scored value that breaks the rule of its argument."""
        return self._first(rules, if_scored=True)

    def count_rows(self, pairs: Floats) -> tuple[int, int]:
        """The rows with any pair scored and with any dropped, given each output's pairs."""
        fewest = int(pairs.min())
        if self.outputs == 1 or fewest == self.rows:
            return fewest, self.rows - fewest
        return self._count_incomplete()

    def _count_incomplete(self) -> tuple[int, int]:
        scored = dropped = 0
        for _, values in self._scan():
            complete = _complete(values)
            scored += int(complete.any(axis=1).sum())
            dropped += int((~complete).any(axis=1).sum())
        return scored, dropped

    def _refusal(self) -> ValueError:
        if self._whole:
            return self._whole._refusal()
        rule = _not_infinite if self.chunk.omit_missing else _finite
        culprit = self._first((rule,) * 3, if_scored=False)
        if culprit is None:
            return ValueError("The input changed while it was being scored.")
        if np.isnan(culprit.value):
            advice = OMIT_OPTION if self._locate else OMIT_ADVICE
            return ValueError(
                f"Input {culprit.argument} contains NaN or a missing value at "
                f"{culprit.place}. To leave such rows out, use {advice}."
            )
        return ValueError(
            f"Input {culprit.argument} contains infinity or a value too large for "
            f"float64 at {culprit.place}. Remove or replace it."
        )

    def _first(self, rules: tuple[Rule, ...], if_scored: bool) -> Culprit | None:
        for start, values in self._suspects(rules, if_scored):
            bound = _complete(values) if if_scored else True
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
                at = self._first_row + start + row, self.chunk.outputs[output] if several else None
                where = (self._locate or place_of)(operand.name, *at)
                value = values[argument][row, output if several else 0]
                return Culprit(operand.name, where, float(value))
        return None

    def _suspects(
        self, rules: tuple[Rule, ...], if_scored: bool
    ) -> Iterator[tuple[int, list[Floats]]]:
        """Runs of rows, each with its start, among which is the first that breaks a rule."""
        return self._scan()

    def _scan(self) -> Iterator[tuple[int, list[Floats]]]:
        step = max(1, _SCAN_VALUES // self.outputs)
        for start in range(0, self.rows, step):
            run = min(step, self.rows - start)
            yield start, blocks.read_chunk(self.chunk, np.array([start], dtype=np.int64), run)


@lru_cache(maxsize=1)
def _scattered(rows: int, size: int) -> Integers:
    """A row from each of `size` equal stretches, at random so that no period can match."""
    stretches = np.arange(size, dtype=np.int64)
    draws = random_bits(stretches, GOLDEN, np.uint64(32))  # `np.random` takes 14 ms to load
    places: Floats = (stretches + draws / 2**32) * (rows / size)
    return np.minimum(places.astype(np.int64), rows - 1)


def _complete(values: list[Floats]) -> Any:
    """Which pairs have nothing missing."""
    missing = np.isnan(values[0])
    for each in values[1:]:
        missing |= np.isnan(each)
    return ~missing
