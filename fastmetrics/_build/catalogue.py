"""The common kernels: those of every metric in every mode on the CPU, for the usual dtypes.

A kernel at the top of a module is defined by importing it, as are `variants`. This asks for the
rest, which are made for a metric's term or for a layout.
"""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

import fastmetrics
from fastmetrics._backends.chunk import Piece
from fastmetrics._backends.cpu import digest, loaders  # noqa: F401
from fastmetrics._intervals.split import Split, squared_weights
from fastmetrics._jit.kernel import DEFINED, Kernel
from fastmetrics._metrics.names import examples
from fastmetrics._quantiles import keeping
from fastmetrics._quantiles.bracket import Bracket
from fastmetrics._quantiles.radix import Histogram
from fastmetrics._sources.dask_blocks import FLAGS
from fastmetrics._sources.state import COUNTS, Need, own_column
from fastmetrics._statistics.columns import Form
from fastmetrics._statistics.fingerprint import Fingerprint
from fastmetrics._statistics.statistic import Statistic, Summary, as_it_is
from fastmetrics._tables.csv import scanning  # noqa: F401

DTYPES = ("float64", "float32", "int64", "int32")


def _pieces() -> Iterator[Piece]:
    """Rows of each width that has kernels of its own, and of one that stands for all the wider."""
    for dtype, outputs in itertools.product(DTYPES, range(1, loaders.MOST_INTERLEAVED + 2)):
        yield Piece(np.empty((2, outputs), dtype))


def _statistics(need: Need) -> Iterator[Statistic]:
    if isinstance(need, Summary):
        yield need.statistic
        return
    yield Bracket(need.term)
    yield Bracket(as_it_is)
    yield Histogram(need.term, 0, 0)
    yield need.baseline(np.zeros(1)) if need.loss else Split(need.term, np.zeros(1))


@cache
def common_kernels() -> dict[str, Kernel]:
    """By symbol. They are all that this process has defined, so call it in a new one."""
    for name in fastmetrics.__all__:
        getattr(fastmetrics, name)
    for piece in _pieces():
        loaders.loader(piece)
    layouts = list(filter(None, map(loaders.direct_storage, _pieces())))

    metrics = [each for metric in examples() for each in (metric, metric.in_sklearn) if each]
    needs = [*COUNTS, FLAGS, squared_weights, *(need for each in metrics for need in each.needs)]
    statistics = [Fingerprint(), *(each for need in needs for each in _statistics(need))]
    for statistic, weighted in itertools.product(statistics, (False, True)):
        statistic.merge()
        statistic.absorb(weighted)
        for word in (np.float32, np.float64):
            statistic.absorb_across(weighted, word)
        for layout in layouts:
            statistic.absorb_directly(weighted, layout)
    for need, weighted in itertools.product(needs, (False, True)):
        if not isinstance(need, Summary):
            keeping.keeper(need.term, weighted)
    for column in filter(None, map(own_column, needs)):
        column.derive()
    Form((0.5,)).point.derive()
    return {kernel.symbol: kernel for kernel in DEFINED}
