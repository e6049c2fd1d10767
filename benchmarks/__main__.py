"""Print the comparison table, each target beside its measured ratio, and draw the chart."""

import argparse
import itertools
import platform
import re
import time
import timeit
import tracemalloc
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import fastmetrics as fm
from benchmarks import chart
from benchmarks.cases import CASES, CONTENDERS, FLOOR, OURS, Case
from benchmarks.peers import Run

MIB = 2**20


def measure(case: Case, runs: dict[str, Run], rounds: int, turn: float) -> dict[str, float]:
    """The best time of each contender. They take turns, so that noise meets all alike."""
    ours = runs[OURS]()
    for contender, run in runs.items():
        case.check(contender, run(), ours)
    batch = 100 if case.rows else 1
    best = dict.fromkeys(runs, float("inf"))
    # The floor and fastmetrics alternate call by call: their ratio is the finest.
    turns = [
        [n for n in runs if n in (OURS, FLOOR)],
        *([n] for n in runs if n not in (OURS, FLOOR)),
    ]
    for _ in range(rounds):
        for names in turns:
            time.sleep(turn / 2)  # for the last contender's threads to stop spinning
            start = time.perf_counter()
            for calls in itertools.count(1):
                for name in names:
                    best[name] = min(best[name], timeit.timeit(runs[name], number=batch) / batch)
                # After the pause, a first call pays to get its temporary memory back.
                if calls >= 2 and time.perf_counter() - start >= turn:
                    break
    return best


def peak_bytes(run: Run) -> int:
    """NumPy reports its allocations to tracemalloc, and kernels make none."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def verdicts(case: Case, seconds: dict[str, float]) -> str:
    parts = []
    for peer, target in case.targets.items():
        if peer == FLOOR:
            ratio = seconds[OURS] / seconds[peer]
            text, met = f"{ratio:.2f}x the floor (at most {target}", ratio <= target
        else:
            ratio = seconds[peer] / seconds[OURS]
            text, met = f"{ratio:.1f}x {peer} (at least {target}", ratio >= target
        parts.append(text + (")" if met else ": **missed**)"))
    return "; ".join(parts)


def machine() -> str:
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        found = re.search(r"model name\s*: (.*)", info.read_text())
        processor = found[1] if found else processor
    return f"{fm.get_num_threads()} threads, {processor}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="a multiple of 8")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turn", type=float, default=0.4, help="seconds for each in a round")
    parser.add_argument("--only", metavar="REGEX", help="these cases alone, and no chart")
    parser.add_argument("--chart", type=Path, default=Path("docs/speed.svg"))
    options = parser.parse_args(argv)

    packages = ("numba", "numpy", "scikit-learn", "polars")
    caption = f"{options.rows:,} rows, {machine()}"
    print(f"{caption}; {', '.join(f'{name} {version(name)}' for name in packages)}\n")
    print(f"| work (ms) | {' | '.join(CONTENDERS)} | ratio (target) | extra MiB (limit) |")
    print(f"|---|{'--:|' * len(CONTENDERS)}---|--:|")
    results = {}
    for case in CASES:
        if options.only and not re.search(options.only, case.name):
            continue
        runs = case.runs(options.rows)
        seconds = results[case.name] = measure(case, runs, options.rounds, options.turn)
        times = [f"{float(f'{seconds[n] * 1e3:.3g}'):g}" if n in runs else "" for n in CONTENDERS]
        size = sum(each.nbytes for each in case.data(options.rows) if each is not None)
        extra, limit = peak_bytes(runs[OURS]) / MIB, 16 + 0.05 * size / MIB
        memory = f"{extra:.1f} ({limit:.0f}{'' if extra <= limit else ': **missed**'})"
        print(f"| {' | '.join([case.name, *times, verdicts(case, seconds), memory])} |", flush=True)
    if not options.only:
        chart.draw(results, f"{caption}. Shorter is faster.", options.chart)


if __name__ == "__main__":
    main()
