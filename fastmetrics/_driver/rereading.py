"""Answering a stream's needs, reading it again if its errors were too many to keep.

Once kept values outgrow their budget, their low bits are cleared and equal ones pooled.
That still tells which narrow bucket holds each quantile. The next read keeps only the
values in that bucket, and just the weight on either side; if even those are too many it
clears fewer bits, and so on. Each read settles at least seven of a value's 64 bits.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias

import numpy as np

from fastmetrics._backends import ragged, thinning
from fastmetrics._core.arithmetic import Floats
from fastmetrics._core.fingerprint import DIGEST_MASK, fingerprint
from fastmetrics._core.ranks import bucket_tops
from fastmetrics._driver.forecast import Forecast
from fastmetrics._driver.kept import Kept
from fastmetrics._driver.passes import Need
from fastmetrics._driver.quantiles import LossOfQuantile, Search
from fastmetrics._driver.totals import SEEN, Tally, Totals, regrouped

# With the working copies of a slab, and of pooling, this stays within 256 MiB.
BUDGET_BYTES = 160 * 2**20
FORECAST_BYTES = 64 * 2**20  # beyond that, for sources that are slow to read
_LEAST_CELL_BYTES = 2**16
_LEAST_CELL_ENTRIES = 512
_BYTES_PER_ENTRY = 384  # of the budget, since pooling copies its entries several times
_FIRST_BITS = 10  # how many bits a read first tries to settle
_MANTISSA_BITS = 52

# Yields what takes the values of each further read, and returns a number for each cell.
_Reads: TypeAlias = Generator[Callable[[Kept], None], None, Floats]


def _within(kept: Kept, budget: int, cells: int, unsettled_bits: int) -> Kept:
    """The values as they are while they fit a budget, and after that ever coarser."""
    if not (kept.unsettled if kept.shift else kept.nbytes > max(budget, cells * _LEAST_CELL_BYTES)):
        return kept
    most = max(budget // _BYTES_PER_ENTRY, cells * _LEAST_CELL_ENTRIES)
    coarse = Kept(shift=max(kept.shift, unsettled_bits - _FIRST_BITS))
    for number, runs in enumerate(kept.batches, 1):
        coarse = coarse.plus([runs])
        if coarse.entries > most or number == len(kept.batches):
            coarse = coarse.pooled(coarse.shift)
            while coarse.entries > most:
                coarse = coarse.pooled(coarse.shift + 1)
    return coarse


def bounded(totals: Totals) -> Totals:
    """The totals of a first read, with their kept values held to the budget."""
    cells = len(totals.labels) * totals.outputs
    kept = {
        term: _within(values, BUDGET_BYTES // len(totals.kept), cells, _MANTISSA_BITS)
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


def _narrow(
    coarse: Kept, level: float, cells: int, budget: int
) -> Generator[Callable[[Kept], None], None, Kept]:
    """Read again, keeping only the buckets that hold each cell's quantile."""
    shift = coarse.shift
    lower, upper = ragged.bounds(ragged.Index(coarse.pooled(shift).batches), level, cells)
    limits = np.stack([lower, bucket_tops(upper, shift)], axis=1)
    finer = Kept()

    def take(values: Kept) -> None:
        nonlocal finer
        finer = finer.plus(ragged.combine(thinning.clamp(values.batches, limits)))
        finer = _within(finer, budget, cells, shift)

    yield take
    return finer


def _search(
    search: Search, whole: Kept, cells: int, budget: int, forecast: Forecast | None
) -> _Reads:
    kept, quantiles = whole, forecast.quantiles() if forecast else None
    del forecast
    if quantiles is None:
        while kept.shift:
            kept = yield from _narrow(kept, search.level, cells, budget)
        quantiles = kept.quantiles(search.level, cells)
    if not isinstance(search, LossOfQuantile):
        return quantiles

    del kept
    losses = np.zeros((cells, 2))

    def take(values: Kept) -> None:
        index = ragged.Index(values.batches)
        ragged.add_losses(index, search.loss, search.level, quantiles, losses)

    if whole.shift:
        yield take
    else:
        take(whole)
    return losses[:, 0]


def answer(
    tally: Tally,
    scopes: list[Totals],
    reread: Callable[[], Iterable[Totals]] | None,
    forecasts: dict[Search, Forecast],
) -> list[dict[Need, Floats]]:
    """Meet each need, in (groups, outputs), for the groups and then for them pooled.

    `scopes` has the pooled totals last; without groups it has only those. `reread` is
    called only if `bounded` had to summarise.
    """
    with np.errstate(all="ignore"):
        found: list[dict[Need, Floats]] = [
            {summary: tally.read(summary, totals.cells) for summary in tally.summaries}
            for totals in scopes
        ]
    budget = BUDGET_BYTES // max(len(scopes) * len(tally.searches), 1)
    running = {
        (scope, search): _search(
            search,
            totals.kept[search.term],
            len(totals.labels) * totals.outputs,
            budget,
            forecasts.pop(search, None),
        )
        for scope, totals in enumerate(scopes)
        for search in tally.searches
    }
    while True:
        takers = {}
        for (scope, search), reads in list(running.items()):
            try:
                takers[scope, search] = next(reads)
            except StopIteration as finished:
                found[scope][search] = finished.value.reshape(-1, scopes[0].outputs)
                del running[scope, search]
        if not takers:
            return found
        assert reread is not None
        for part in _same_rows(tally, scopes[0], reread()):
            for (scope, search), take in takers.items():
                values = part.kept[search.term]
                take(values.moved(lambda cells: cells % scopes[0].outputs) if scope else values)


def _same_rows(tally: Tally, first: Totals, parts: Iterable[Totals]) -> Iterable[Totals]:
    """The parts of a later read, with their groups numbered as in the first."""
    changed = ValueError(
        "The rows differed when they were read again, which an exact quantile of so many "
        "needs. Give the same rows each time, in any order; or set quantile_rtol; or pass a "
        "source that is read only once, whose errors are kept in memory."
    )
    place = {label: number for number, label in enumerate(first.labels)}
    digests = tally.read(fingerprint, first.cells).astype(np.int64)
    rows = first.rows[:, SEEN].copy()
    for part in parts:
        places = np.array([place.get(label, -1) for label in part.labels], dtype=np.int64)
        if (part.keys, part.outputs) != (first.keys, first.outputs) or places.min() < 0:
            raise changed
        digests[places] -= tally.read(fingerprint, part.cells).astype(np.int64)
        rows[places] -= part.rows[:, SEEN]
        if rows[places].min() < 0:
            raise changed
        kept = {term: regrouped(each, places, first.outputs) for term, each in part.kept.items()}
        yield part._replace(kept=kept)
    if rows.any() or (digests & DIGEST_MASK).any():
        raise changed
