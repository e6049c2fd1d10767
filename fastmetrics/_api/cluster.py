"""Scoring partitions where they lie. Each pass is the one that a stream makes.

Only states travel, as pickles, so every worker must have the driver's version. An error in the
data travels as a result: the engine would retry an exception, and wrap it in its own.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import fastmetrics
from fastmetrics._api import codec
from fastmetrics._api.report import Report
from fastmetrics._api.request import Request
from fastmetrics._api.stream import Checked, Progress, Stream
from fastmetrics._backends import threads
from fastmetrics._core.arithmetic import Floats
from fastmetrics._driver import rereading
from fastmetrics._driver.passes import Need
from fastmetrics._driver.rereading import Budget, Question, Reply
from fastmetrics._driver.totals import Totals
from fastmetrics._engines import Engine, Task

# What a state may hold for quantiles: in the first pass, and in those that gather candidates.
FIRST_BUDGET = Budget(nbytes=2**20, entries=2**15)
LATER_BUDGET = Budget(nbytes=2**23, entries=2**15)

# Checks the rows of a partition, given its number and its data. It must pickle.
Reader = Callable[[Request, int, Any], Iterable[Checked]]


def versions() -> str:
    return f"fastmetrics {fastmetrics.__version__} (state version {codec.VERSION})"


class _Pass(NamedTuple):
    request: Request
    reader: Reader
    budget: Budget
    question: Question | None  # None in the first pass

    def reduce(self, number: int, data: Any) -> Totals | Reply | None:
        stream = Stream(self.request, rereadable=True, budget=self.budget)
        parts = (t for c in self.reader(self.request, number, data) for t in stream.reduce(*c))
        if self.question:
            return rereading.reply(stream.tally, self.question, parts, self.budget)
        return self._totals(stream, parts)

    def merge(self, results: Iterable[Any]) -> Totals | Reply | None:
        if self.question:
            return rereading.merged_replies(self.question, results, self.budget)
        return self._totals(Stream(self.request, rereadable=True, budget=self.budget), results)

    def _totals(self, stream: Stream, parts: Iterable[Totals]) -> Totals | None:
        progress = stream.add(Progress(), parts)
        return stream.compact(stream.merged(progress)) if progress.parts else None


def on_worker(payload: bytes, number: int | None, data: Any) -> bytes:
    """A result is a state, None for no rows, or the error of the earliest partition with one."""
    job: _Pass = pickle.loads(payload)
    errors: list[tuple[int, Exception]] = []

    def states() -> Iterable[Any]:
        for result in map(pickle.loads, data):
            if type(result) is tuple:
                errors.append(result)
            elif result is not None and not errors:
                yield result

    result = None
    try:
        with threads.alone():  # the engine runs a task on each of its cores
            result = job.merge(states()) if number is None else job.reduce(number, data)
    except (ValueError, TypeError) as error:
        errors.append((-1 if number is None else number, error))
    return pickle.dumps(min(errors, key=lambda each: each[0]) if errors else result)


def portable_task() -> Task:
    """`on_worker`, behind a check that runs where fastmetrics is absent or different."""
    expected = versions()

    def task(payload: bytes, number: int | None, data: Any) -> bytes:
        import pickle
        import socket
        import sys

        try:
            from fastmetrics._api import cluster

            found = cluster.versions()
        except ImportError as error:
            found = f"no fastmetrics that it can use ({error})"
        if found == expected:
            return cluster.on_worker(payload, number, data)
        message = (
            f"A worker on {socket.gethostname()} has {found}, and the driver has {expected}. "
            f"Install the same version for the worker's Python, {sys.executable}."
        )
        return pickle.dumps((-2, ImportError(message)))

    return task


class Cluster(NamedTuple):
    engine: Engine
    reader: Reader
    table: bool = False
    progress: bool = False

    def _run(self, job: _Pass, bar: Any) -> Any:
        data = self.engine(portable_task(), pickle.dumps(job))
        result = pickle.loads(data) if data else None
        if type(result) is tuple:
            raise result[1]
        if bar is not None:
            bar.update()
        return result

    def _finished(self, request: Request, finish: Callable[..., Any]) -> Any:
        from tqdm import tqdm

        with tqdm(unit=" passes") if self.progress else contextlib.nullcontext() as bar:
            totals = self._run(_Pass(request, self.reader, FIRST_BUDGET, None), bar)
            if totals is None:
                raise ValueError("The table has no rows to score.")

            def again(question: Question) -> Any:
                return self._run(_Pass(request, self.reader, LATER_BUDGET, question), bar)

            return finish(Stream(request, True, self.table), Progress((totals,)), again)

    def report(self, request: Request) -> Report:
        report: Report = self._finished(request, Stream.report)
        return report

    def measure(self, request: Request) -> dict[Need, Floats]:
        found: dict[Need, Floats] = self._finished(request, Stream.answer)
        return found
