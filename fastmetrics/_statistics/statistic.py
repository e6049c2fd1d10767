"""What every statistic is: an identity, a way to absorb rows, and a way to merge.

A *cell* is one output of one group of rows. A statistic holds a short run of float64 *fields* for
each, with its parameters among them. What is too large to copy for each segment of rows goes in a
*store* instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from fastmetrics._jit import types
from fastmetrics._jit.intrinsics import accumulate_product
from fastmetrics._jit.kernel import Kernel, jitable, kernel
from fastmetrics._statistics.arithmetic import Floats, Numbers

# A row's contribution, from y_true, y_pred and the metric's parameter.
RowFunction: TypeAlias = Callable[[float, float, float], float]

# A cell's fields, by index. Each is `Numbers`.
Fields: TypeAlias = Any

BLOCK_ROWS = 2048  # stays in cache, yet hides the 100 ns that each block costs
SEGMENT_ROWS = 32 * BLOCK_ROWS  # the rows that one cell absorbs
BLOCK = types.Array(types.float64, readonly=True)
CELL = types.Array(types.float64)
MATRIX = types.Array(types.float64, 2)
INDEX = types.Array(types.int64)

# absorb(y, p, w, cell, store, finite) takes 1 to BLOCK_ROWS rows. Unless it is told that
# they are finite it must `watch` them, and on an alarm give False and count none.
UPDATE = types.boolean(BLOCK, BLOCK, BLOCK, CELL, CELL, types.boolean)
# absorb_across(sheet, w, cells, field, left) takes len(w) rows of `LINE` to SHEET_OUTPUTS outputs,
# into the fields from `field` on. It says in `left` which outputs it declines, as it must any that
# is not finite. One of cost 0 declines none, and passes over those.
SHEET_OUTPUTS = 1024
RowMajorBlock: TypeAlias = tuple[
    int, int, int, int
]  # the address of y and its row stride; then p's
ACROSS = types.void(
    types.UniTuple(types.int64, 4), BLOCK, MATRIX, types.int64, types.Array(types.uint8)
)
# merge(cell, other) may overwrite `other`.
MERGE = types.void(CELL, CELL)

update_kernel = kernel(UPDATE, internal=True, prefetch=True)
# For a loop whose term may be a long chain of steps, as a logarithm is.
long_update_kernel = kernel(UPDATE, internal=True, prefetch=True, interleave=4)
across_kernel = kernel(ACROSS, internal=True, interleave=1)
merge_kernel = kernel(MERGE, internal=True)


@jitable
def as_it_is(value: float, _: float, __: float) -> float:
    """The term of values that are already terms."""
    return value


@jitable
def watch(alarm: float, y: float, p: float, w: float, weighted: bool) -> float:
    """Keep `alarm` at 0 while rows are finite; one instruction in most loops.

    A difference that overflows raises a false alarm, which the back end clears.
    """
    return float(accumulate_product(alarm, (y - p) * w if weighted else y - p, 0.0))


class Storage(NamedTuple):
    """How a block is stored. See `Statistic.update_directly`."""

    read: Callable[[Floats, int], float]  # gives a row as float64
    stride: int  # which `read` takes from `late_constant`


class Reading(NamedTuple):
    """What a pass left of one statistic."""

    cells: Floats  # (outputs, fields)
    stores: Floats  # (threads, or 1 if shared; outputs; store_width)


class Statistic(ABC):
    """A mergeable account of rows. Equal statistics are computed once."""

    # The costliest runs first on each block, so that its work hides the wait for memory.
    # One of cost 0 does not watch, and so cannot be alone in a layout.
    cost: ClassVar[int] = 1
    # Whether all threads write to one store, or each to its own.
    shares_store: ClassVar[bool] = True

    @property
    def starts_alike(self) -> bool:
        """Whether every output has the same identity."""
        return type(self).start is Statistic.start

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of fields in a cell."""

    @property
    def store_width(self) -> int:
        """The number of float64 slots that each output needs outside its cell."""
        return 0

    def start(self, cells: Floats) -> None:  # noqa: B027
        """Turn cells of zeros, shaped (outputs, fields), into the identity."""

    def start_stores(self, stores: Floats) -> None:  # noqa: B027
        """Initialise stores, shaped as in `Reading`."""

    @abstractmethod
    def update(self, weighted: bool) -> Kernel:
        """The kernel that adds a block of rows to a cell."""

    def update_directly(self, weighted: bool, storage: Storage) -> Kernel | None:
        """`update` for blocks of y and p that stay as stored, which only `storage` may read.

        It is worth having for a loop so light that copying the block would cost as much.
        """
        return None

    def update_across(self, weighted: bool, word: type) -> Kernel | None:
        """`update` for outputs that lie side by side as floats of that word, a vector at once.

        It is worth having for a loop so light that transposing them would cost more.
        """
        return None

    @abstractmethod
    def merge(self) -> Kernel:
        """The kernel that adds one cell to another."""

    def reading(self, cells: Floats, stores: Floats) -> Any:
        """What a pass left, in the form that its reader wants."""
        return Reading(cells, stores)


class Summary(NamedTuple):
    """A number for each output, read from a statistic's cells after one pass."""

    statistic: Statistic
    read: Callable[[Fields], Numbers]


class Layout:
    """Distinct statistics, the costliest first, each with its own slice of a cell's fields."""

    def __init__(self, statistics: Iterable[Statistic]) -> None:
        self.fields: dict[Statistic, slice] = {}
        self.width = 0
        for statistic in sorted(dict.fromkeys(statistics), key=lambda s: -s.cost):
            self.fields[statistic] = slice(self.width, self.width + statistic.width)
            self.width += statistic.width

    def identity(self, outputs: int) -> Floats:
        """The cells of no rows, shaped (outputs, fields)."""
        cells = np.zeros((outputs, self.width))
        for statistic, fields in self.fields.items():
            statistic.start(cells[:, fields])
        return cells

    def value_of(self, summary: Summary, cells: Floats) -> Floats:
        """A summary of cells that are shaped (groups, outputs, fields)."""
        values: Floats = summary.read(cells.T[self.fields[summary.statistic]]).T
        return values


class Reduced(NamedTuple):
    """What a back end makes of a layout and a chunk."""

    layout: Layout
    cells: Floats  # (outputs, fields)
    stores: dict[Statistic, Floats]

    def reading(self, statistic: Statistic) -> Any:
        cells = self.cells[:, self.layout.fields[statistic]]
        return statistic.reading(cells, self.stores.get(statistic, _NO_STORES))


_NO_STORES = np.empty((0, 0, 0))
