import os
import threading
import weakref

import pytest

import fastmetrics as fm
from fastmetrics import _threads as threads


@pytest.fixture
def environment(monkeypatch):
    for name in threads._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return monkeypatch.setenv


def test_the_first_variable_that_is_set_wins(environment):
    assert threads._requested_threads() is None
    for name, text, count in (("OMP", "5,2", 5), ("NUMBA", "4", 4), ("FASTMETRICS", " 3 ", 3)):
        environment(f"{name}_NUM_THREADS", text)
        assert threads._requested_threads() == count


def test_a_bad_variable_is_reported(environment):
    environment("FASTMETRICS_NUM_THREADS", "many")
    environment("OMP_NUM_THREADS", "2")
    with pytest.warns(RuntimeWarning, match="FASTMETRICS_NUM_THREADS='many' is ignored"):
        assert threads._requested_threads() == 2


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"jobs/cpu.max": "400000 100000", "jobs/mine/cpu.max": "max 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_affinity_and_container_quota(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": "0::/jobs/mine"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert threads.usable_cpus(tmp_path) == cpus


@pytest.mark.parametrize(("bad", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_setting_the_count(set_threads, bad, error):
    set_threads(3)
    with pytest.raises(error, match="number of threads"):
        set_threads(bad)
    assert fm.get_num_threads() == 3


def test_results_are_merged_in_order_whichever_ends_first(set_threads):
    set_threads(3)
    second_ended, seen = threading.Event(), []

    def task(number):
        assert number or second_ended.wait(60)
        if number == 2:
            second_ended.set()
        return number

    threads.run_and_merge(task, 20, seen.append)
    assert seen == list(range(20))


def test_a_helper_that_never_came_holds_nothing(set_threads):
    class Large:
        def task(self, _):
            pass

    set_threads(2)
    free, large = threading.Event(), Large()
    busy, held = threads._pool(1).submit(free.wait, 60), weakref.ref(large)
    threads.run_tasks(large.task, 4)
    del large
    alive = held()
    free.set()
    assert busy.result()
    assert alive is None


@pytest.mark.parametrize(
    ("count", "items", "tasks"),
    [(1, 250, 3), (2, 250, 4), (16, 1700, 32), (16, 320, 16), (16, 25, 3)],
)
def test_tasks_follow_the_thread_count(set_threads, count, items, tasks):
    set_threads(count)
    assert len(range(0, items, threads.task_size(items, fewest=10, most=100))) == tasks
