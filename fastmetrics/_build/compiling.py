"""`python -m fastmetrics._build.compiling FOLDER` puts the common kernels there, for each level."""

import itertools
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fastmetrics._build.catalogue import common_kernels
from fastmetrics._jit import cache, machine
from fastmetrics._threads import usable_cpus

_MOST_IN_A_BATCH = 18
_MOST_WORKERS = 32  # each takes 300 MB, and more would wait for the longest batch


def _batches() -> Iterator[list[str]]:
    """Kernels of one source stay together, since they share what Numba has compiled."""
    alike: dict[object, list[str]] = {}
    for symbol, kernel in common_kernels().items():
        alike.setdefault(kernel.recipe.function.__code__, []).append(symbol)
    for symbols in alike.values():
        for start in range(0, len(symbols), _MOST_IN_A_BATCH):
            yield symbols[start : start + _MOST_IN_A_BATCH]


def _build(symbols: list[str], folder: Path) -> None:
    for symbol in symbols:
        objects = common_kernels()[symbol].compile(machine.LEVELS)
        machine.load(objects[machine.level()], symbol)  # better to fail now than in a first call
        for level, code in objects.items():
            cache.write(folder, cache.file_name(symbol, level), code)


def main(folder: Path) -> None:
    batches = sorted(_batches(), key=len, reverse=True)
    workers, spawn = min(usable_cpus(), _MOST_WORKERS), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn) as pool:
        list(pool.map(_build, batches, itertools.repeat(folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
