"""Scoring chunk by chunk: what `Accumulator`, `evaluate_chunks` and groups share."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmetrics._api.report import Groups, Report
from fastmetrics._api.request import Request
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.fingerprint import fingerprint
from fastmetrics._core.statistic import Summary
from fastmetrics._driver import rereading
from fastmetrics._driver.forecast import Forecast
from fastmetrics._driver.kept import Kept
from fastmetrics._driver.passes import Need
from fastmetrics._driver.quantiles import Search
from fastmetrics._driver.rereading import Again, Budget
from fastmetrics._driver.shortcut import absorb_short
from fastmetrics._driver.totals import DROPPED, SCORED, SEEN, Tally, Totals
from fastmetrics._engines.dask import computed
from fastmetrics._metrics.metric import EVERYWHERE
from fastmetrics._metrics.scoring import check_domain, finish, needs_of, warn
from fastmetrics._sources.alignment import aligned, check_order, column_labels
from fastmetrics._sources.arrays import ArraySource
from fastmetrics._sources.factors import Keys
from fastmetrics._sources.gpu import GpuSource
from fastmetrics._sources.gpu_arrays import refused_on_gpu
from fastmetrics._sources.label_order import sorted_order
from fastmetrics._sources.labels import other_spellings


class Progress(NamedTuple):
    """All that a stream has seen. It is replaced, never changed."""

    parts: tuple[Totals, ...] = ()
    rows: int = 0


Checked = tuple[ArraySource, Keys | None]
Read = Callable[[int], Iterable[Checked]]  # it is told which read this is, from 1


class Stream:
    """With `rereadable`, memory is bounded, and `report` may need to read again.

    A `table` is slow to read, which repays a forecast of its quantiles; and if its text
    labels are all numbers, they sort as numbers.
    """

    def __init__(
        self,
        request: Request,
        rereadable: bool = False,
        table: bool = False,
        budget: Budget | None = None,
    ) -> None:
        self._budget = budget or Budget.of_memory()
        self.request = request
        self._table = table
        self._columns: tuple[str, Any] | None = None  # the labels of the last chunk's
        self._forecasts: dict[Search, Forecast] = {}
        needs = needs_of(request.metrics)
        searching = not all(isinstance(need, Summary) for need in needs)
        self._bounded = rereadable and searching and not request.sketch_bits
        self.tally = Tally([*needs, *[fingerprint] * self._bounded], request.sketch_bits)
        self._strict = [
            metric
            for name, metric in request.metrics.items()
            if metric.domain is not EVERYWHERE and name not in request.lenient
        ]

    def check(
        self, first_row: int, y_true: Any, y_pred: Any, sample_weight: Any = None, by: Any = None
    ) -> Checked:
        y_true, y_pred, sample_weight, by = computed(y_true, y_pred, sample_weight, by)
        (y_pred,) = aligned(
            y_true, {"y_pred": y_pred}, sample_weight, self.request.multioutput, by=by
        )
        source = self.request.source(y_true, y_pred, sample_weight, first_row)
        if source.outputs > 1:
            earlier, self._columns = self._columns if first_row else None, column_labels(y_true)
            check_order({"The last chunk": earlier, f"that at row {first_row}": self._columns})
        return source, self.request.keys(source, by)

    def reduce(self, source: ArraySource, keys: Keys | None) -> Iterator[Totals]:
        if self._bounded and isinstance(source, GpuSource):
            raise refused_on_gpu(
                "Exact quantiles of chunks that are read again are",
                "Score the rows in one piece, or with an Accumulator, which keeps the errors there",
            )
        for slab, totals in self.tally.reduce(source, keys):
            self.check_domains(slab, totals.cells)
            yield totals

    def check_domains(self, slab: ArraySource, cells: Floats) -> None:
        """Raise if a slab's cells show that it left the domain of a metric that was asked for."""
        for metric in self._strict:
            total = metric.needs[0]
            if isinstance(total, Summary) and np.isnan(self.tally.read(total, cells)).any():
                check_domain(metric, slab)

    def add(self, progress: Progress, totals: Iterable[Totals]) -> Progress:
        parts, rows = progress
        del progress  # so that values are freed as they are summarised
        for new in totals:
            parts = self.tally.add(parts, new)
            rows += int(new.rows[:, SEEN].sum())
            if self._bounded:
                summary = rereading.bounded(parts[-1], self._budget)
                if self._table:
                    rereading.foresee(self._forecasts, self.tally, new, parts[-1], summary)
                parts = (*parts[:-1], summary)
        return Progress(parts, rows)

    def update(
        self,
        progress: Progress,
        y_true: Any,
        y_pred: Any,
        sample_weight: Any = None,
        by: Any = None,
    ) -> Progress:
        if by is None and progress.parts and not self.tally.terms:
            old = progress.parts[0]
            if not (old.keys or old.unit) and old.cells.shape[1] == 1:
                cells = old.cells.copy()
                if absorb_short(self.tally.plan, cells[0, 0], y_true, y_pred, sample_weight):
                    rows = old.rows + len(y_true) * _ALL_SCORED
                    new = Totals((), (), old.labels, cells, rows, old.kept)
                    return Progress((new,), progress.rows + len(y_true))
        checked = self.check(progress.rows, y_true, y_pred, sample_weight, by)
        return self.add(progress, self.reduce(*checked))

    def _read(self, read: Read) -> tuple[Progress, Again]:
        reads = itertools.count(1)

        def totals() -> Iterator[Totals]:
            for checked in read(next(reads)):
                yield from self.reduce(*checked)

        return self.add(Progress(), totals()), lambda question: rereading.reply(
            self.tally, question, totals(), self._budget
        )

    def score(self, read: Read) -> Report:
        return self.report(*self._read(read))

    def measure(self, read: Read) -> dict[Need, Floats]:
        return self.answer(*self._read(read))

    def answer(self, progress: Progress, again: Again) -> dict[Need, Floats]:
        """Meet the needs of rows that have no groups: a number for each output."""
        (found,) = rereading.answer(self.tally, [self.merged(progress)], again, self._forecasts)
        return {need: values[0] for need, values in found.items()}

    def compact(self, totals: Totals) -> Totals:
        """The same totals, as small as they can be made for a journey."""
        totals = rereading.bounded(totals, self._budget) if self._bounded else totals
        kept = {
            term: each.pooled(each.shift) if each.shift or self.tally.bits else each
            for term, each in totals.kept.items()
        }
        return totals._replace(kept=kept)

    def merged(self, progress: Progress) -> Totals:
        if progress.parts:
            return self.tally.merge(progress.parts)
        averaging = self.request.averaging
        cells = self.tally.plan.identity(1 if isinstance(averaging, str) else len(averaging))
        kept = dict.fromkeys(self.tally.terms, Kept())
        return Totals((), (), [()], cells[None], np.zeros((1, 3), dtype=np.int64), kept)

    def _in_one_spelling(self, totals: Totals, again: Again | None) -> tuple[Totals, Again | None]:
        if not (spellings := other_spellings(totals.labels, totals.types)):
            return totals, again
        totals = self.tally.relabelled(totals, [spellings.get(k, k) for k in totals.labels])
        return totals, again and (lambda question: again(question._replace(spellings=spellings)))

    def report(self, progress: Progress, again: Again | None = None) -> Report:
        metrics = self.request.metrics
        totals, again = self._in_one_spelling(self.merged(progress), again)
        pooled = self.tally.pool(totals)
        *by_group, overall = rereading.answer(
            self.tally, [totals, pooled] if totals.keys else [pooled], again, self._forecasts
        )

        found = {need: values[0] for need, values in overall.items()}
        scores = finish(metrics, found, self.request.averaging, self.request.excuse)
        report = Report(scores.values, int(pooled.rows[0, SCORED]), int(pooled.rows[0, DROPPED]))
        caveats = scores.caveats
        if by_group:
            scores = finish(metrics, by_group[0], self.request.averaging, self.request.excuse)
            caveats += scores.caveats
            order = sorted_order(totals.labels, totals.types, self._table)
            labels = [totals.labels[group] for group in order.tolist()]
            report = Report(
                {name: np.take(values, order, axis=0) for name, values in scores.values.items()},
                totals.rows[order, SCORED],
                totals.rows[order, DROPPED],
                Groups(totals.keys, totals.types, labels, report),
            )
        warn(caveats)
        return report


_ALL_SCORED = np.zeros((1, 3), dtype=np.int64)
_ALL_SCORED[0, [SCORED, SEEN]] = 1
