"""Surviving in other people's programs. Each test runs real processes."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fastmetrics as fm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and signals")

PACKAGE = Path(fm.__file__).parent

PREAMBLE = """
import os, sys, threading, time
import numpy as np
import fastmetrics as fm

Y = np.arange(1_000_001.0)
def check(*_):
    report = fm.evaluate(Y, 0 * Y, ["mae", "medae"])
    assert report == {"mae": 500_000, "medae": 500_000}, report
    return fm.get_num_threads()
def small(dtype="f8"):
    assert fm.mean_absolute_error(np.arange(10, dtype=dtype), np.zeros(10, dtype)) == 4.5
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


def test_import_is_light(run, tmp_path):
    code = """
    heavy = {"sklearn", "pandas", "pyarrow", "polars", "torch", "dask", "tqdm", "numba.cuda"}
    print(*heavy & set(sys.modules), threading.active_count(), os.path.exists("cache"))
    import multiprocessing
    check()
    print(multiprocessing.get_start_method(allow_none=True), os.path.exists("cache"))
    """
    assert run(code, NUMBA_CACHE_DIR=tmp_path / "cache") == ["1", "False", "None", "True"]


def test_eight_threads_at_once_from_a_cold_cache(run, tmp_path):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(8) as pool:
        print(len(list(pool.map(check, range(80)))))
    """
    assert run(code, NUMBA_CACHE_DIR=tmp_path, FASTMETRICS_NUM_THREADS=4) == ["80"]


@pytest.mark.parametrize("other_thread", ["none", "scoring", "compiling"])
def test_after_fork(run, tmp_path, other_thread):
    code = """
    import signal, warnings
    warnings.filterwarnings("ignore", ".*use of fork")
    done = threading.Event()
    def busy():
        while not done.is_set():
            check()
    if sys.argv[1] != "compiling":
        check()
    if sys.argv[1] != "none":
        threading.Thread(target=busy).start()
    children = []
    for _ in range(3):
        time.sleep(0.3)
        if not (pid := os.fork()):
            signal.alarm(120)
            check()
            os._exit(0 if threading.active_count() > 1 else 3)  # it has helpers of its own
        children.append(pid)
    done.set()
    print(*[os.waitpid(pid, 0)[1] for pid in children])
    """
    cache = {"NUMBA_CACHE_DIR": tmp_path} if other_thread == "compiling" else {}
    assert run(code, other_thread, FASTMETRICS_NUM_THREADS=3, **cache) == ["0"] * 3


def test_spawn_and_joblib_workers_keep_to_their_share(run):
    code = """
    import joblib, multiprocessing
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            print(*pool.map(check, range(2)))
        workers = max(joblib.cpu_count(), 2)
        print(*joblib.Parallel(workers)(joblib.delayed(check)() for _ in range(2)))
    """
    cpus = str(fm._backends.threads.usable_cpus())
    assert run(code) == [cpus, cpus, "1", "1"]


@pytest.mark.parametrize("before", ["check()", "pass"])
def test_from_atexit(run, before):
    code = f"import atexit; atexit.register(lambda: print(check())); {before}"
    assert run(code, FASTMETRICS_NUM_THREADS=3) == ["3"]


@pytest.mark.parametrize("options", ["", ", by=np.broadcast_to(1, rows)"])
def test_ctrl_c_ends_a_long_call_and_the_next_works(start, options):
    """Uninterrupted, this call would take many minutes."""
    process = start(
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def score(rows):
            y = np.broadcast_to(2.0, rows)
            fm.evaluate(y, y, [f"tweedie@{{1 + k / 99}}" for k in range(1, 6)]{options})
        score(3_000_000)
        try:
            threading.Timer(0.5, lambda: print("running", flush=True)).start()
            score(30_000_000_000)
        except KeyboardInterrupt:
            print(check())
        """,
        FASTMETRICS_NUM_THREADS=2,
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert finish(process) == ["2"]


def test_the_jit_switched_off_for_the_users_own_code(run, tmp_path):
    assert run("small(); print('ok')", NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path) == ["ok"]


# Prints whether anything had to be compiled.
COMPILED = """
for dtype in sys.argv[1:] or ["f4"]:
    small(dtype)
print("numba" in sys.modules)
"""


def test_processes_that_compile_into_one_empty_cache(start, run, tmp_path):
    dtypes, cache = ["f4", "i4", "i8", "f2"], tmp_path / "cache"
    for process in [start(COMPILED, dtype, NUMBA_CACHE_DIR=cache) for dtype in dtypes]:
        assert finish(process) == ["True"]
    assert run(COMPILED, *dtypes, NUMBA_CACHE_DIR=cache) == ["False"]


def test_damaged_cache_files_are_replaced(run, tmp_path):
    cache = tmp_path / "cache"
    assert run(COMPILED, NUMBA_CACHE_DIR=cache) == ["True"]
    files = sorted((cache / "fastmetrics").iterdir())
    contents = [path.read_bytes() for path in files]
    for number, (path, content) in enumerate(zip(files, contents, strict=True)):
        middle = len(content) // 3
        flipped = (
            content[:middle]
            + bytes(b ^ 1 for b in content[middle : middle + 64])
            + content[middle + 64 :]
        )
        path.write_bytes([b"", content[:middle], flipped, contents[number - 1]][number % 4])
    assert len(files) >= 4
    assert run(COMPILED, NUMBA_CACHE_DIR=cache) == ["True"]
    assert run(COMPILED, NUMBA_CACHE_DIR=cache) == ["False"]


def test_a_full_disk(run, tmp_path):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + COMPILED
    assert run(code, NUMBA_CACHE_DIR=tmp_path / "cache") == ["True"]
    assert not list((tmp_path / "cache/fastmetrics").iterdir())


@pytest.fixture
def install(tmp_path):
    shutil.copytree(
        PACKAGE, tmp_path / "site/fastmetrics", ignore=shutil.ignore_patterns("__pycache__")
    )
    return {"PYTHONPATH": tmp_path / "site", "NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": None}


def test_an_install_that_cannot_be_written(run, install, tmp_path):
    """A file stands where each folder would go, since permissions do not stop root."""
    (tmp_path / "site/fastmetrics/__pycache__").touch()
    (tmp_path / "no home").touch()
    assert run(COMPILED, **install, HOME=tmp_path / "no home") == ["True"]
    assert run(COMPILED, **install, HOME=tmp_path) == ["True"]
    assert run(COMPILED, **install, HOME=tmp_path) == ["False"]


def test_a_change_to_an_inlined_function_is_noticed(run, install, tmp_path):
    code = "print(fm.mean_absolute_error([5], [1]))"
    assert run(code, **install) == ["4.0"]
    source = tmp_path / "site/fastmetrics/_metrics/metric.py"
    source.write_text(source.read_text().replace("return y - p", "return 2 * y - p"))
    assert run(code, **install) == ["9.0"]


def test_unpatching_reaches_modules_imported_meanwhile(run):
    code = """
    with fm.patch_sklearn():
        from sklearn.ensemble import _forest
        print(_forest.r2_score is fm.r2_score)
    print(_forest.r2_score.__module__)
    """
    assert run(code) == ["True", "sklearn.metrics._regression"]


def test_the_command_when_it_cannot_write(tmp_path):
    np.save(tmp_path / "y.npy", [1.0, 2.0])
    command = [sys.executable, "-m", "fastmetrics", "score", *[tmp_path / "y.npy"] * 2]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, cwd=PACKAGE.parent)
    assert done.returncode == 2
    assert done.stderr == b"fastmetrics: error: Cannot write the result: No space left on device.\n"


def test_a_first_import_at_exit():
    code = (
        "import sys; sys.modules['scipy'] = None; "  # a recent one cannot load at exit
        "import atexit, logging; atexit.register(lambda: print(__import__('fastmetrics')"
        ".mean_absolute_error([1] * 10**6, [3] * 10**6)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=PACKAGE.parent, capture_output=True, check=True
    )
    assert (done.stdout, done.stderr) == (b"2.0\n", b"")
