"""The share of a call that would run on one thread of sixteen, measured on any machine.

The call cuts its tasks for sixteen threads, but they run in turn on this one. Each is timed, and
dealt to whichever imagined thread is free first. That gives the call's time on sixteen cores, and
Amdahl's law gives the serial share that would explain it (the metric of Karp and Flatt). So the
share counts the time outside the pool, and the time that too few or uneven tasks leave threads
idle. It does not count the limits of memory bandwidth, or the cost of waking a thread.

Tasks also wait for each other while they hold the GIL. Kernels never hold it, and NumPy sometimes
does. So an upper bound takes all that a task does outside kernels to hold it.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from time import thread_time
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.timing import Run
from fastmetrics import _threads
from fastmetrics._cli.demo import generate
from fastmetrics._jit.kernel import DEFINED

THREADS = 16
_STEPS = 300  # of each past series


class Share(NamedTuple):
    seconds: float  # on one thread
    serial: float
    upper_bound: float


class ImaginedPool:
    """Stands in for the pool, and adds up the time that sixteen threads would save."""

    def __init__(self) -> None:
        self.saved = self.saved_with_gil = self.in_kernels = 0.0

    def share_work(self, work: Callable[[int], bool], threads: int, stop: Run) -> None:
        start, saved, saved_with_gil = thread_time(), self.saved, self.saved_with_gil
        in_kernels, clocks, working = self.in_kernels, [0.0] * threads, list(range(threads))
        try:
            while working:
                thread = min(working, key=clocks.__getitem__)
                before = thread_time() - self.saved  # a task may share out work of its own
                if not work(thread):
                    working.remove(thread)
                clocks[thread] += thread_time() - self.saved - before
        finally:
            stop()
        alone = thread_time() - start
        together = max([*clocks, alone / THREADS])
        outside_kernels = alone - (self.in_kernels - in_kernels)
        self.saved = saved + alone - together
        self.saved_with_gil = saved_with_gil + alone - max(together, outside_kernels)

    def run_kernel(self, run: Callable[..., Any], *arguments: Any) -> Any:
        start = thread_time()
        result = run(*arguments)
        self.in_kernels += thread_time() - start
        return result

    def measure(self, call: Run) -> Share:
        """Time a call on this pool. Only the kernels that have run before are told from Python."""
        with contextlib.ExitStack() as patches:
            patches.callback(fm.set_num_threads, fm.get_num_threads())
            fm.set_num_threads(THREADS)
            patches.enter_context(mock.patch.object(_threads, "share_work", self.share_work))
            for kernel in (each for each in DEFINED if "run" in vars(each)):
                timed = partial(self.run_kernel, kernel.run)
                patches.enter_context(mock.patch.object(kernel, "run", timed))
            start = thread_time()
            call()
            seconds = thread_time() - start
        most = seconds * (1 - 1 / THREADS)
        return Share(seconds, 1 - self.saved / most, 1 - self.saved_with_gil / most)


def serial_share(call: Run, rounds: int) -> Share:
    """The share in the fastest of some calls, after one that compiles."""
    ImaginedPool().measure(call)
    return min(ImaginedPool().measure(call) for _ in range(rounds))


def _history(rows: int, is_shuffled: bool) -> Run:
    random, series = np.random.default_rng(0), rows // (2 * _STEPS)
    places = (random.permutation if is_shuffled else np.arange)(series * _STEPS)
    time, by = np.divmod(places, series)
    return partial(fm.History, random.lognormal(size=len(places)), by=by, time=time, season=7)


def _text_groups(rows: int) -> Run:
    names = pa.array([f"item_{k:07}" for k in range(rows // 40)])
    by = names.take(np.random.default_rng(0).permutation(rows // 4) % len(names))
    return partial(fm.evaluate, *generate(len(by)), THE_FOUR, by=by)


def _two_keys(rows: int) -> Run:
    pairs = np.random.default_rng(0).permutation(rows // 4) % (rows * 3 // 200)
    shops = pa.array([f"shop_{k:03}" for k in range(100)])
    by = {"shop": shops.take(pairs % 100), "item": pairs // 100}
    return partial(fm.evaluate, *generate(len(pairs)), THE_FOUR, by=by)


def _compare(rows: int, groups: int = 0) -> Run:
    random, (y, old) = np.random.default_rng(1), generate(rows)
    models = {"old": old, "new": y * random.lognormal(sigma=0.19, size=rows)}
    return partial(fm.compare, y, models, by=random.integers(groups, size=rows) if groups else None)


def _quantiles(rows: int) -> Run:
    y, middle = np.random.default_rng(0).lognormal(size=(2, rows // 4))
    quantiles = fm.Quantiles({k / 10: middle * (0.5 + k / 10) for k in range(1, 10)})
    return partial(fm.evaluate, y, quantiles, "wql")


# Each makes its call, at a size in proportion to so many rows. The names are for 20,000,000.
CALLS: dict[str, Callable[[int], Run]] = {
    "History of 1e7 rows, unsorted": partial(_history, is_shuffled=True),
    "History of 1e7 rows, interleaved": partial(_history, is_shuffled=False),
    "the four of 5e6 rows, by 500,000 text groups": _text_groups,
    "the four of 5e6 rows, by two keys with 300,000 pairs": _two_keys,
    "`compare` of 5e6 rows, by 200 groups": lambda rows: _compare(rows // 4, min(200, rows // 400)),
    "WQL of 5e6 rows by 9 quantiles": _quantiles,
    "`compare` of 2e7 rows": _compare,
}
