"""What a stream keeps of a term for its quantiles: every value, or a sketch of them.

Both are weighted values in runs, and one selection serves both.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self

from fastmetrics._quantiles.runs import Runs, concatenate
from fastmetrics._quantiles.search import MANTISSA_BITS, Searchable
from fastmetrics._quantiles.sketch import pool_equal
from fastmetrics._statistics.arithmetic import Integers

# With the working copies of a slab, and of pooling, this stays within 256 MiB.
BUDGET_BYTES = 160 * 2**20
_LEAST_CELL_BYTES = 2**16
_LEAST_CELL_ENTRIES = 512
_BYTES_PER_ENTRY = 384  # of the budget, since pooling copies its entries several times
_FIRST_BITS = 10  # how many bits a read first tries to settle
_MOST_LOOSE = 32
_SMALL_BATCH = 2**16  # smaller ones are joined, so that their number stays low


def bytes_per_cell(rows: int, weighted: bool) -> int:
    """What a cell of so many rows may keep, however small the budget."""
    return min(rows * (16 if weighted else 8), _LEAST_CELL_BYTES)


class Budget(NamedTuple):
    nbytes: int  # for values as they are
    entries: int  # for them once they are pooled

    @classmethod
    def of_memory(cls) -> "Budget":
        return cls(BUDGET_BYTES, BUDGET_BYTES // _BYTES_PER_ENTRY)

    def shared(self, ways: int) -> "Budget":
        return Budget(self.nbytes // ways, self.entries // ways)


class DeviceValues(Protocol):
    """Exact, ungrouped values that stay in the memory of a GPU."""

    def joined(self, other: Self) -> Self:
        """Return these values followed by the other's."""

    def to_runs(self) -> Iterable[Runs]:
        """Copy the values to the host."""

    def searchable(self) -> Searchable:
        """Return the values in a form that finds their quantiles on the GPU."""


class QuantileBuffer(NamedTuple):
    batches: tuple[Runs, ...] = ()
    entries: int = 0
    nbytes: int = 0
    settled: int = 0  # the entries that were left when equal values were last pooled
    shift: int = 0  # the low bits that pooling clears from each value
    on_gpu: DeviceValues | None = None  # more values, exact and ungrouped, that are not counted
    loose: int = 0  # the last batches, which are short and wait to be joined together

    @property
    def is_coarse(self) -> bool:
        """Whether it has outgrown a budget, so that an exact search needs the rows again."""
        return self.shift > 0

    def plus(self, batches: Iterable[Runs]) -> "QuantileBuffer":
        own, entries, nbytes = list(self.batches), self.entries, self.nbytes
        for runs in batches:
            entries += len(runs.values)
            while own and len(own[-1].values) <= min(2 * len(runs.values), _SMALL_BATCH):
                if len(runs.values) > _SMALL_BATCH:
                    break
                nbytes -= own[-1].nbytes
                runs = concatenate([own.pop(), runs])
            if len(runs.values):
                own.append(runs)
                nbytes += runs.nbytes
        return self._replace(batches=tuple(own), entries=entries, nbytes=nbytes, loose=0)

    def plus_short(self, runs: Runs) -> "QuantileBuffer":
        """`plus`, for so few values that joining them each time would be most of the cost."""
        batches, entries, nbytes, settled, shift, on_gpu, loose = self
        if loose < _MOST_LOOSE:
            entries, nbytes = entries + len(runs.values), nbytes + runs.nbytes
            return QuantileBuffer(
                (*batches, runs), entries, nbytes, settled, shift, on_gpu, loose + 1
            )
        waiting = batches[-loose:]
        entries -= sum([len(each.values) for each in waiting])
        nbytes -= sum([each.nbytes for each in waiting])
        earlier = self._replace(batches=batches[:-loose], entries=entries, nbytes=nbytes)
        return earlier.plus([concatenate([*waiting, runs])])

    def joined(self, other: "QuantileBuffer") -> "QuantileBuffer":
        """Both, which are then as coarse as the coarser."""
        on_gpu = self.on_gpu or other.on_gpu
        if self.on_gpu and other.on_gpu:
            on_gpu = self.on_gpu.joined(other.on_gpu)
        return self.plus(other.batches)._replace(shift=max(self.shift, other.shift), on_gpu=on_gpu)

    def on_host(self) -> "QuantileBuffer":
        return self.plus(self.on_gpu.to_runs())._replace(on_gpu=None) if self.on_gpu else self

    def regrouped(self, places: Integers, outputs: int) -> "QuantileBuffer":
        """The same values, with each group's given to the group at its place."""
        moved = (
            runs.moved(places[runs.cells // outputs] * outputs + runs.cells % outputs)
            for runs in self.batches
        )
        return self._replace(batches=tuple(moved))

    def with_overall(self, groups: int, outputs: int) -> "QuantileBuffer":
        """With one more group, which shares the runs of all the others."""
        moved = (runs.moved(runs.cells % outputs + groups * outputs) for runs in self.batches)
        return self._replace(batches=(*self.batches, *moved))

    def pooled(self, shift: int = 0) -> "QuantileBuffer":
        kept = QuantileBuffer(shift=shift).plus(pool_equal(self.batches, shift))
        return kept._replace(settled=kept.entries)

    @property
    def unsettled(self) -> bool:
        """Whether enough has been added to repay pooling again."""
        return self.entries > 2 * self.settled + _SMALL_BATCH

    def settling(self) -> "QuantileBuffer":
        """For a sketch that the caller asked for."""
        return self.pooled() if self.unsettled else self

    def fitted(
        self, budget: Budget, n_cells: int, open_bits: int = MANTISSA_BITS
    ) -> "QuantileBuffer":
        """The values as they are while they fit a budget, and after that an ever coarser sketch.

        They are known to differ only in so many low bits.
        """
        room = max(budget.nbytes, n_cells * _LEAST_CELL_BYTES)
        overflows = self.unsettled if self.is_coarse else self.nbytes > room
        return self._sketched(budget, n_cells, open_bits) if overflows else self

    def _sketched(self, budget: Budget, n_cells: int, open_bits: int) -> "QuantileBuffer":
        most = max(budget.entries, n_cells * _LEAST_CELL_ENTRIES)
        coarse = QuantileBuffer(shift=max(self.shift, open_bits - _FIRST_BITS))
        for number, runs in enumerate(self.batches, 1):
            coarse = coarse.plus([runs])
            if coarse.entries > most or number == len(self.batches):
                coarse = coarse.pooled(coarse.shift)
                while coarse.entries > most:
                    coarse = coarse.pooled(coarse.shift + 1)
        return coarse
