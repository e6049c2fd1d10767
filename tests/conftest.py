import pytest
from hypothesis import HealthCheck, settings

import fastmetrics as fm
from fastmetrics import _cpu as cpu
from fastmetrics._metrics import absolute, names
from fastmetrics._quantiles import buffer, running
from tests.helpers import install, manual, run, start  # noqa: F401 - fixtures

# The first example of a test may compile kernels.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def set_threads():
    before = fm.get_num_threads()
    yield fm.set_num_threads
    fm.set_num_threads(before)


@pytest.fixture
def passes(monkeypatch):
    """A list that gains the rows of each chunk that the back end reads."""
    rows, reduce = [], cpu.reduce

    def counting(layout, chunk):
        rows.append(chunk.rows)
        return reduce(layout, chunk)

    monkeypatch.setattr(cpu, "reduce", counting)
    return rows


@pytest.fixture
def tiny_budget(monkeypatch):
    """Make streams of a few hundred rows as hard to hold as those of billions."""
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 0)
    monkeypatch.setattr(running, "BUDGET_BYTES", 1024)
    monkeypatch.setattr(buffer, "_LEAST_CELL_BYTES", 256)
    monkeypatch.setattr(buffer, "_LEAST_CELL_ENTRIES", 32)
    monkeypatch.setattr(buffer, "_SMALL_BATCH", 16)


@pytest.fixture
def undershoot(monkeypatch):
    """Make the edit that docs/contributing.md shows, and give NumPy's form of that loss."""
    (edit,) = manual.blocks("docs/contributing.md", "python")
    monkeypatch.setattr(names, "_ENTRIES", dict(names._ENTRIES))
    exec(edit, scope := dict(vars(absolute)))
    monkeypatch.setattr(absolute, "_undershoot", scope["_undershoot"], raising=False)
    return lambda errors: errors.clip(0)
