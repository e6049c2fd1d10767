"""Running scripts as real processes, each with the cache or the install that it is to find."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastmetrics as fm

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and limits")

PACKAGE = Path(fm.__file__).parent

PREAMBLE = """
import os, sys, threading, time
import numpy as np
import fastmetrics as fm

Y = np.arange(1_000_001.0)
def check(_=None, dtype="f8"):
    report = fm.evaluate(Y.astype(dtype, copy=False), 0 * Y, ["mae", "medae"])
    assert report == {"mae": 500_000, "medae": 500_000}, report
    return fm.get_num_threads()
def small(dtype="f8"):
    assert fm.mean_absolute_error(np.arange(10, dtype=dtype), np.zeros(10, dtype)) == 4.5
"""

# Prints whether anything had to be compiled.
COMPILED = """
for dtype in sys.argv[1:] or ["f8"]:
    small(dtype)
print("numba" in sys.modules)
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(code, *arguments, **variables):
        script = tmp_path / f"script{len(started)}.py"
        script.write_text(PREAMBLE + textwrap.dedent(code))
        inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        env = {**inherited, "PYTHONPATH": PACKAGE.parent, **variables}
        process = subprocess.Popen(
            [sys.executable, script, *arguments],
            env={name: str(value) for name, value in env.items() if value is not None},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process):
    out, err = process.communicate(timeout=300)
    assert (process.returncode, err) == (0, "")
    return out.split()


@pytest.fixture
def run(start):
    return lambda *arguments, **variables: finish(start(*arguments, **variables))


@pytest.fixture
def install(tmp_path, run):
    """The variables for a copy of the package, in which only the kernels that `check` and `small`
    need for float64 are prebuilt. Each other dtype compiles one small kernel."""
    site, leave = tmp_path / "site", shutil.ignore_patterns("__pycache__", "prebuilt")
    shutil.copytree(PACKAGE, site / "fastmetrics", ignore=leave)
    code = """
    from pathlib import Path
    from fastmetrics._jit import cache
    from fastmetrics._jit import machine
    find, found = cache.find, []
    cache.find = lambda name: found.append(name) or find(name)
    check(), small()
    for name in found:
        cache.write(Path(sys.argv[1]), name, find(name))
    """
    run(code, site / "fastmetrics/_jit/prebuilt")
    return {"PYTHONPATH": site, "NUMBA_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": None}
