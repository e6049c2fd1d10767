"""How the time follows the number of rows, their order, and the number of threads."""

from functools import partial
from typing import Any

import numpy as np

import fastmetrics as fm
from benchmarks.cases import THE_FOUR
from benchmarks.peers import plain_mse, read_floor
from benchmarks.serial import CALLS, serial_share
from benchmarks.timing import Contest, at_most, best_times, heading, milliseconds, row
from fastmetrics._cli.demo import generate

_MOST_THREADS = 16


def _awkward(y: Any, p: Any) -> dict[str, tuple[Any, Any]]:
    order = np.abs(y - p).argsort()
    return {
        "sorted errors": (y[order], p[order]),
        "tied errors": (y.round(), p.round()),
        "errors of period 1,024": (np.resize(y[:1024], len(y)), np.resize(p[:1024], len(y))),
    }


def _sizes(y: Any, p: Any, rounds: int, turn: float) -> None:
    beside = Contest(rounds, turn).at_most
    heading("Sizes and orders", "work (ms)", "fastmetrics", "beside", "measured")
    for rows in (100, 10_000, 1_000_000):
        part = y[:rows].copy(), p[:rows].copy()
        ours, theirs = partial(fm.mean_squared_error, *part), partial(plain_mse, *part)
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-12)
        name = f"MSE of {len(part[0]):,} rows"
        beside(name, ours, "`np.mean((y - p) ** 2)`", theirs, 1, 1 + 100_000 // rows)

    usual = partial(fm.median_absolute_error, y, p)
    for name, (truth, guess) in _awkward(y, p).items():
        ours = partial(fm.median_absolute_error, truth, guess)
        np.testing.assert_equal(ours(), np.median(np.abs(truth - guess)))
        beside(f"MedAE of {name}", ours, "random", usual, 3)

    long = partial(fm.evaluate, *generate(10 * len(y)))
    short = f"{len(y):,} rows", partial(fm.evaluate, y, p)
    beside(f"the six of {10 * len(y):,} rows", long, *short, 11.5)


def _threads(y: Any, p: Any, rounds: int, turn: float) -> None:
    heading("Threads", "threads (ms)", "floor", "the four", "the six")
    usable = fm.get_num_threads()
    try:
        for count in (n for n in (1, 2, 4, 8, _MOST_THREADS) if n <= usable):
            fm.set_num_threads(count)
            runs = {
                "floor": read_floor(y, p, None),
                "four": partial(fm.evaluate, y, p, THE_FOUR),
                "six": partial(fm.evaluate, y, p),
            }
            row(str(count), *map(milliseconds, best_times(runs, runs, rounds, turn).values()))
    finally:
        fm.set_num_threads(usable)


def _serial_shares(rows: int, rounds: int) -> None:
    columns = "one thread (ms)", "serial share", "if only kernels release the GIL"
    heading("The share on one thread of 16", "call", *columns)
    for name, make in CALLS.items():
        seconds, serial, upper_bound = serial_share(make(rows), rounds)
        row(name, milliseconds(seconds), at_most(100 * serial, 15, "%"), f"{upper_bound:.0%}")


def report(rows: int, rounds: int, turn: float) -> None:
    y, p = generate(rows)
    _sizes(y, p, rounds, turn)
    _threads(y, p, rounds, turn)
    _serial_shares(rows, rounds)
