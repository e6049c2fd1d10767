"""Measuring time and memory, and judging a ratio against its target."""

import itertools
import subprocess
import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

Run = Callable[[], Any]

MIB = 2**20


def best_times(
    runs: Mapping[str, Run], paired: Collection[str], rounds: int, turn: float, batch: int = 1
) -> dict[str, float]:
    """The best time of each run. They take turns, so that noise meets all alike.

    Those that are `paired` alternate call by call, since their ratio is the finest.
    """
    best = dict.fromkeys(runs, float("inf"))
    turns = [[n for n in runs if n in paired], *([n] for n in runs if n not in paired)]
    for names in filter(None, turns * rounds):
        time.sleep(turn / 2)  # for the last contender's threads to stop spinning
        start = time.perf_counter()
        for calls in itertools.count(1):
            for name in names:
                best[name] = min(best[name], timeit.timeit(runs[name], number=batch) / batch)
            # After the pause, a first call pays to get its temporary memory back.
            if calls >= 2 and time.perf_counter() - start >= turn:
                break
    return best


class Contest(NamedTuple):
    rounds: int
    turn: float

    def at_most(
        self, work: str, ours: Run, other: str, theirs: Run, target: float, batch: int = 1
    ) -> None:
        """Print a row for work that may take so many times as long as some other."""
        runs = {"ours": ours, "theirs": theirs}
        ours()  # compile
        own, peer = best_times(runs, runs, self.rounds, self.turn, batch).values()
        ratio = at_most(own / peer, target, "x the time")
        row(work, milliseconds(own), f"{other}: {milliseconds(peer)}", ratio)

    def as_fast(self, work: str, ours: Run, other: str, theirs: Run, target: float) -> None:
        """Print a row for work that must be so many times as fast as a multithreaded peer."""
        ours()  # compile
        own, peer = best_times(
            {"ours": ours, "theirs": theirs}, (), self.rounds, self.turn
        ).values()
        ratio = at_least(peer / own, target, "x as fast")
        row(work, milliseconds(own), f"{other}: {milliseconds(peer)}", ratio)


def traced(run: Run) -> tuple[Any, float]:
    """A result and its peak MiB. NumPy reports its allocations, and kernels make none."""
    tracemalloc.start()
    result = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / MIB


_MEASURE = """
import re, sys, time
import fastmetrics as fm
{imports}

def resident(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

fm.evaluate([1, 2], [2, 2])
path, before, start = sys.argv[1], resident("VmRSS"), time.perf_counter()
{work}
print(time.perf_counter() - start, resident("VmHWM") - before)
"""


def in_new_process(imports: str, work: str, path: object) -> tuple[float, float]:
    """The seconds that some code takes on a `path`, and the MiB by which its process grows."""
    script = _MEASURE.format(imports=imports, work=work)
    seconds, growth = subprocess.check_output([sys.executable, "-c", script, str(path)]).split()
    return float(seconds), float(growth)


def milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def at_most(value: float, target: float, unit: str) -> str:
    return _judged(f"{value:.3g}{unit} (at most {target:.3g}", value <= target)


def at_least(value: float, target: float, unit: str) -> str:
    return _judged(f"{value:.3g}{unit} (at least {target:.3g}", value >= target)


def between(least: float, most: float, low: float, high: float) -> str:
    return _judged(
        f"{least:.1f} to {most:.1f} (within {low} to {high}", low <= least <= most <= high
    )


def _judged(text: str, met: bool) -> str:
    return text + (")" if met else ": **missed**)")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")
