"""Back ends run statistics over a chunk, on the device that holds it: `cpu` and `cuda`."""

from collections.abc import Iterator
from typing import Protocol

from fastmetrics import _cpu as cpu
from fastmetrics._jit import guard
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._statistics.statistic import Layout, Reduced
from fastmetrics._statistics.sums import Rule
from fastmetrics._views.chunk import Chunk, Operand


class Backend(Protocol):
    def reduce(self, layout: Layout, chunk: Chunk) -> Reduced:
        """One pass over a chunk that has rows. Raises NonFiniteError if it cannot be scored."""

    def suspects(
        self, chunk: Chunk, rules: tuple[Rule, ...], if_scored: bool
    ) -> Iterator[tuple[int, list[Floats]]]:
        """Copies of rows, each run with its start, among which is the first that breaks a rule."""

    def count_rows(self, chunk: Chunk) -> tuple[int, int]:
        """The rows with any complete pair, and those with any pair that is not."""

    def read_whole(self, operand: Operand) -> Floats:
        """A small operand as (rows, outputs) on the host, with NaN for what is missing."""


def backend_of(operand: Operand) -> Backend:
    """Return the back end of the device that holds an operand."""
    if not operand.on_gpu:
        return cpu
    with guard.importing():
        from fastmetrics._cuda import backend
    return backend
