"""The benchmark of the serial share, on a clock that only the work moves."""

import pytest

from benchmarks import serial
from fastmetrics import _threads as threads


@pytest.mark.parametrize(
    ("outside", "tasks", "share"),
    [
        (0, [1] * 32, 0),
        (4, [1] * 16, 0.2),
        (0, [5], 1),
        (0, [1] * 8, 1 / 15),
        (0, [17, *[1] * 15], 0.5),
    ],
)
def test_the_share_is_that_of_amdahls_law(outside, tasks, share, monkeypatch):
    spent = []
    monkeypatch.setattr(serial, "thread_time", lambda: sum(spent))

    def call():
        spent.append(outside)
        threads.run_tasks(lambda task: spent.append(tasks[task]), len(tasks))

    assert serial.serial_share(call, 1) == pytest.approx((outside + sum(tasks), share, 1))
