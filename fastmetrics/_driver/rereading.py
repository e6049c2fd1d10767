"""Answering a stream's needs, reading it again if its errors were too many to keep.

Once kept values outgrow their budget, their low bits are cleared and equal ones pooled.
That still tells which narrow bucket holds each quantile. The next read keeps only the
values in that bucket, and just the weight on either side; if even those are too many it
clears fewer bits, and so on. Each read settles at least seven of a value's 64 bits.
"""

from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmetrics._backends import ragged, thinning
from fastmetrics._core.arithmetic import Floats, Integers
from fastmetrics._core.fingerprint import DIGEST_MASK, fingerprint
from fastmetrics._core.keys import bucket_tops
from fastmetrics._core.runs import Runs, from_pairs
from fastmetrics._core.statistic import as_it_is
from fastmetrics._driver import gpu
from fastmetrics._driver.forecast import Forecast
from fastmetrics._driver.kept import Kept
from fastmetrics._driver.passes import Need
from fastmetrics._driver.quantiles import LossOfQuantile, Search
from fastmetrics._driver.totals import SEEN, Tally, Totals, regrouped
from fastmetrics._sources.gpu import kept_source
from fastmetrics._sources.labels import Label

# With the working copies of a slab, and of pooling, this stays within 256 MiB.
BUDGET_BYTES = 160 * 2**20
FORECAST_BYTES = 64 * 2**20  # beyond that, for sources that are slow to read
_LEAST_CELL_BYTES = 2**16
_LEAST_CELL_ENTRIES = 512
_BYTES_PER_ENTRY = 384  # of the budget, since pooling copies its entries several times
_FIRST_BITS = 10  # how many bits a read first tries to settle
_MANTISSA_BITS = 52


class Budget(NamedTuple):
    nbytes: int  # for values as they are
    entries: int  # for them once they are pooled

    @classmethod
    def of_memory(cls) -> "Budget":
        return cls(BUDGET_BYTES, BUDGET_BYTES // _BYTES_PER_ENTRY)

    def shared(self, ways: int) -> "Budget":
        return Budget(self.nbytes // ways, self.entries // ways)


class Ask(NamedTuple):
    """What one search wants of the next read. Its table has a line for each cell."""

    table: Floats  # the limits of what to keep; or without a shift, the quantiles to sum losses of
    shift: int  # the low bits that are still unsettled


class Question(NamedTuple):
    """What a further read is for, and what the first one found that it must find too."""

    asks: dict[tuple[bool, int], Ask]  # by whether groups are pooled, and the search's number
    keys: tuple[str, ...]
    labels: list[Label]
    outputs: int
    spellings: dict[Label, Label] | None = None  # other labels that rows have for those groups


class Reply(NamedTuple):
    """What a further read made of some rows. Groups are numbered as in the question."""

    kept: dict[tuple[bool, int], Kept]
    digests: Integers  # (groups, outputs)
    rows: Integers  # (groups,)


Again: TypeAlias = Callable[[Question], Reply]

# Yields what it wants of each further read, and returns a number for each cell.
_Reads: TypeAlias = Generator[Ask, Kept, Floats]


def _within(kept: Kept, budget: Budget, cells: int, unsettled_bits: int) -> Kept:
    """The values as they are while they fit a budget, and after that ever coarser."""
    room = max(budget.nbytes, cells * _LEAST_CELL_BYTES)
    if not (kept.unsettled if kept.shift else kept.nbytes > room):
        return kept
    most = max(budget.entries, cells * _LEAST_CELL_ENTRIES)
    coarse = Kept(shift=max(kept.shift, unsettled_bits - _FIRST_BITS))
    for number, runs in enumerate(kept.batches, 1):
        coarse = coarse.plus([runs])
        if coarse.entries > most or number == len(kept.batches):
            coarse = coarse.pooled(coarse.shift)
            while coarse.entries > most:
                coarse = coarse.pooled(coarse.shift + 1)
    return coarse


def bounded(totals: Totals, budget: Budget) -> Totals:
    """The totals of a first read, with their kept values held to a budget."""
    cells = len(totals.labels) * totals.outputs
    kept = {
        term: _within(values, budget.shared(len(totals.kept)), cells, _MANTISSA_BITS)
        for term, values in totals.kept.items()
    }
    return totals._replace(kept=kept)


def foresee(
    forecasts: dict[Search, Forecast], tally: Tally, new: Totals, whole: Totals, summary: Totals
) -> None:
    """Follow each ungrouped quantile from the time that `bounded` first summarises its values."""
    for search in tally.searches:
        if search in forecasts:
            forecasts[search].take(new.kept[search.term])
        elif not new.keys and summary.kept[search.term].shift:
            budget = FORECAST_BYTES // len(tally.searches)
            forecasts[search] = Forecast(whole.kept[search.term], search.level, new.outputs, budget)


def _losses(search: LossOfQuantile, values: Kept, quantiles: Floats) -> list[Runs]:
    """Each cell's loss, as the weight of one value, so that it merges as weights do."""
    cells, losses = len(quantiles), np.zeros((len(quantiles), 2))
    ragged.add_losses(ragged.Index(values.batches), search.loss, search.level, quantiles, losses)
    return from_pairs(
        np.arange(cells, dtype=np.int64), np.ones(cells, np.int64), np.zeros(cells), *losses.T
    )


def _search(search: Search, whole: Kept, cells: int, forecast: Forecast | None) -> _Reads:
    if whole.on_gpu and not whole.batches:
        return gpu.answer(search, as_it_is, [kept_source(each) for each in whole.on_gpu])
    whole = whole.on_host()
    kept, quantiles = whole, forecast.quantiles() if forecast else None
    del forecast
    if quantiles is None:
        while shift := kept.shift:
            lower, upper = ragged.bounds(
                ragged.Index(kept.pooled(shift).batches), search.level, cells
            )
            kept = yield Ask(np.stack([lower, bucket_tops(upper, shift)], axis=1), shift)
        quantiles = kept.quantiles(search.level, cells)
    if not isinstance(search, LossOfQuantile):
        return quantiles

    del kept
    losses = (yield Ask(quantiles, 0)).batches if whole.shift else _losses(search, whole, quantiles)
    totals = np.zeros(cells)
    for runs in ragged.combine(losses):
        assert runs.weights is not None
        totals[runs.cells] += runs.weights
    return totals


def answer(
    tally: Tally, scopes: list[Totals], again: Again | None, forecasts: dict[Search, Forecast]
) -> list[dict[Need, Floats]]:
    """Meet each need, in (groups, outputs), for the groups and then for them pooled.

    `scopes` has the pooled totals last; without groups it has only those. `again` is
    called only if `bounded` had to summarise.
    """
    with np.errstate(all="ignore"):
        found: list[dict[Need, Floats]] = [
            {summary: tally.read(summary, totals.cells) for summary in tally.summaries}
            for totals in scopes
        ]
    first = scopes[0]
    running = {
        (bool(scope), number): _search(
            search,
            totals.kept[search.term],
            len(totals.labels) * totals.outputs,
            forecasts.pop(search, None),
        )
        for scope, totals in enumerate(scopes)
        for number, search in enumerate(tally.searches)
    }
    replies: dict[tuple[bool, int], Kept] = {}
    while True:
        asks = {}
        for key, reads in list(running.items()):
            try:
                asks[key] = reads.send(replies.pop(key)) if key in replies else next(reads)
            except StopIteration as finished:
                found[key[0]][tally.searches[key[1]]] = finished.value.reshape(-1, first.outputs)
                del running[key]
        if not asks:
            return found
        assert again is not None
        replies, digests, rows = again(Question(asks, first.keys, first.labels, first.outputs))
        expected = tally.read(fingerprint, first.cells).astype(np.int64)
        if (rows != first.rows[:, SEEN]).any() or ((digests - expected) & DIGEST_MASK).any():
            raise _changed()


def _changed() -> ValueError:
    return ValueError(
        "The rows differed when they were read again, which an exact quantile of so many "
        "needs. Give the same rows each time, in any order; or set quantile_rtol; or pass a "
        "source that is read only once, whose errors are kept in memory."
    )


def _nothing(question: Question) -> Reply:
    rows = np.zeros(len(question.labels), dtype=np.int64)
    digests = np.zeros((len(rows), question.outputs), dtype=np.int64)
    return Reply(dict.fromkeys(question.asks, Kept()), digests, rows)


def _take(
    own: Reply, question: Question, key: tuple[bool, int], more: Kept, budget: Budget
) -> None:
    kept, (table, shift) = own.kept[key].joined(more), question.asks[key]
    if shift:
        kept = _within(kept, budget.shared(len(question.asks)), len(table), shift)
    own.kept[key] = kept.pooled() if not shift and kept.unsettled else kept


def reply(tally: Tally, question: Question, parts: Iterable[Totals], budget: Budget) -> Reply:
    """Read some rows again."""
    own, outputs = _nothing(question), question.outputs
    place = {label: number for number, label in enumerate(question.labels)}
    place |= {other: place[label] for other, label in (question.spellings or {}).items()}
    for part in parts:
        places = np.array([place.get(label, -1) for label in part.labels], dtype=np.int64)
        if (part.keys, part.outputs) != (question.keys, outputs) or places.min() < 0:
            raise _changed()
        np.add.at(own.digests, places, tally.read(fingerprint, part.cells).astype(np.int64))
        np.add.at(own.rows, places, part.rows[:, SEEN])
        for (pooled, number), ask in question.asks.items():
            search = tally.searches[number]
            values = regrouped(part.kept[search.term], 0 * places if pooled else places, outputs)
            if isinstance(search, LossOfQuantile) and not ask.shift:
                runs = _losses(search, values, ask.table)
            else:
                runs = ragged.combine(thinning.clamp(values.batches, ask.table))
            _take(own, question, (pooled, number), Kept().plus(runs), budget)
    return own


def merged_replies(question: Question, replies: Iterable[Reply], budget: Budget) -> Reply:
    own = _nothing(question)
    for other in replies:
        own.digests[:] += other.digests
        own.rows[:] += other.rows
        for key, kept in other.kept.items():
            _take(own, question, key, kept, budget)
    return own
