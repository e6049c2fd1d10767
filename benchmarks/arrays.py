"""Whole arrays, beside every peer and the floor."""

from benchmarks.cases import CASES, CONTENDERS, FLOOR, OURS
from benchmarks.timing import MIB, at_least, at_most, best_times, heading, milliseconds, row, traced


def report(values: int, rounds: int, turn: float) -> dict[str, dict[str, float]]:
    heading("Arrays", "work (ms)", *CONTENDERS, "ratio", "extra MiB")
    results = {}
    for case in CASES:
        runs = case.runs(values)
        ours = runs[OURS]()
        for contender, run in runs.items():
            case.check(contender, run(), ours)
        seconds = best_times(runs, (OURS, FLOOR), rounds, turn, batch=100 if case.rows else 1)
        ratios = [
            at_most(seconds[OURS] / seconds[peer], target, "x the floor")
            if peer == FLOOR
            else at_least(seconds[peer] / seconds[OURS], target, f"x {peer}")
            for peer, target in case.targets.items()
        ]
        size = sum(each.nbytes for each in case.data(values) if each is not None)
        memory = at_most(round(traced(runs[OURS])[1], 1), 16 + 0.05 * size / MIB, "")
        times = [milliseconds(seconds[name]) if name in runs else "" for name in CONTENDERS]
        row(case.name, *times, "; ".join(ratios), memory)
        results[case.name] = seconds
    return results
