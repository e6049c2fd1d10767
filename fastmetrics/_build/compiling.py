"""Compiles the common kernels into a folder: `python -m fastmetrics._build.compiling FOLDER`."""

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
    """Split the symbols of the common kernels into batches for the workers.

    Kernels of one source stay together, since they share what Numba has compiled.
    """
    by_source: dict[object, list[str]] = {}
    for symbol, kernel in common_kernels().items():
        by_source.setdefault(kernel.recipe.function.__code__, []).append(symbol)
    for symbols in by_source.values():
        for start in range(0, len(symbols), _MOST_IN_A_BATCH):
            yield symbols[start : start + _MOST_IN_A_BATCH]


def _compile_batch(symbols: list[str], folder: Path) -> None:
    """Compile these kernels for every level of CPU, and write their files in `folder`."""
    for symbol in symbols:
        objects = common_kernels()[symbol].compile(machine.LEVELS)
        machine.load(objects[machine.level()], symbol)  # better to fail now than in a first call
        for level, code in objects.items():
            cache.write(folder, cache.file_name(symbol, level), code)


def main(folder: Path) -> None:
    """Compile all the common kernels into `folder`, with a process for each core."""
    batches = sorted(_batches(), key=len, reverse=True)
    workers, spawn = min(usable_cpus(), _MOST_WORKERS), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn) as pool:
        list(pool.map(_compile_batch, batches, itertools.repeat(folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
