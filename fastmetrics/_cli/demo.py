"""Runs ``fastmetrics demo``, which times the six default metrics beside NumPy."""

import sys
import time
from collections.abc import Callable, Mapping

import numpy as np

from fastmetrics._api.evaluate import evaluate
from fastmetrics._statistics.arithmetic import Floats
from fastmetrics._threads import get_num_threads

ROWS = 20_000_000


def generate(rows: int) -> tuple[Floats, Floats]:
    """Return lognormal true values, and predictions that are off by about 20%."""
    random = np.random.default_rng(0)
    y_true = random.lognormal(size=rows)
    return y_true, y_true * random.lognormal(sigma=0.2, size=rows)


def six_in_numpy(y_true: Floats, y_pred: Floats) -> dict[str, float]:
    """Compute the six default metrics as one would write them in NumPy to be fast."""
    rows = len(y_true)
    error = y_true - y_pred
    mse, variance = error @ error / rows, y_true.var()
    error_variance = error.var()
    np.abs(error, out=error)
    logs = np.log1p(y_true)
    logs -= np.log1p(y_pred)
    return {
        "rmse": float(np.sqrt(mse)),
        "mae": float(error.mean()),
        "medae": float(np.median(error, overwrite_input=True)),
        "msle": float(logs @ logs / rows),
        "r2": float(1 - mse / variance),
        "explained_variance": float(1 - error_variance / variance),
    }


def _best_of_three(
    score: Callable[[Floats, Floats], Mapping[str, float]], y_true: Floats, y_pred: Floats
) -> tuple[Mapping[str, float], float]:
    """Call `score` three times, and return its scores and the shortest time in seconds."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        scores = score(y_true, y_pred)
        seconds.append(time.perf_counter() - start)
    return scores, min(seconds)


def demo() -> None:
    """Score generated rows with fastmetrics and with NumPy, and print the scores and the times."""
    print(f"Scoring {ROWS:,} generated rows.", file=sys.stderr)
    data = generate(ROWS)
    ours, our_time = _best_of_three(evaluate, *data)
    theirs, their_time = _best_of_three(six_in_numpy, *data)

    print(f"{'':20}{'fastmetrics':>14}{'NumPy':>14}")
    for name, value in ours.items():
        print(f"{name:20}{value:14.9f}{theirs[name]:14.9f}")
    print(f"{'time, best of 3':20}{our_time * 1e3:11.1f} ms{their_time * 1e3:11.1f} ms")
    print(
        f"\nfastmetrics was {their_time / our_time:.1f} times as fast "
        f"(threads: {get_num_threads()})."
    )
