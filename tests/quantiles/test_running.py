"""Exact quantiles of files whose errors do not fit the budget."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

import fastmetrics as fm
from fastmetrics._io import arrow, files
from fastmetrics._quantiles import buffer, running
from tests.helpers import by_sorting

ROWS = 3_000_000
METRICS = ["medae", "quantile_ae@0", "quantile_ae@0.999", "quantile_ae@1"]

# How the errors are made, and the reads that they take.
ERRORS = {
    "steady": (lambda random: random.lognormal(size=ROWS), 1),
    "ties": (lambda random: random.integers(5, size=ROWS), 1),
    "a tie at the median": (lambda _: np.arange(ROWS) % 2, 1),
    "zeros and 200 octaves": (
        lambda r: 2 ** r.uniform(-100, 100, ROWS) * (r.random(ROWS) > 0.3),
        1,
    ),
    "rising": (lambda random: np.sort(random.lognormal(size=ROWS)), 2),
    "falling": (lambda _: np.arange(ROWS)[::-1], 2),
    "two regimes": (lambda _: np.repeat([1.0, 9.0], ROWS // 2), 2),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.slow
def test_one_read_unless_the_errors_drift(kind, weighted, tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 2**22)
    monkeypatch.setattr(running, "BUDGET_BYTES", 2**23)
    monkeypatch.setattr(arrow, "BATCH_VALUES", 600_000)
    reads, read_files = [], files.read_files
    monkeypatch.setattr(files, "read_files", lambda *args: reads.append(1) or read_files(*args))

    make, expected_reads = ERRORS[kind]
    random = np.random.default_rng(0)
    y, p, w = make(random), np.zeros(ROWS), np.repeat(random.integers(3, size=ROWS // 2), 2) * 0.1
    feather.write_feather(pa.table({"y": y, "p": p, "w": w}), tmp_path / "t", "uncompressed")
    report = fm.evaluate_table(
        tmp_path / "t", "y", "p", METRICS, sample_weight="w" if weighted else None
    )
    assert report == fm.evaluate(y, p, METRICS, sample_weight=w if weighted else None)
    assert len(reads) == expected_reads
    if not weighted:
        assert report["medae"] == np.median(y)


@pytest.mark.slow
def test_brackets_finer_than_a_sample_could_set(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 2**24)
    monkeypatch.setattr(running, "BUDGET_BYTES", 9 * 2**20)
    monkeypatch.setattr(arrow, "BATCH_VALUES", 600_000)
    reads, read_files = [], files.read_files
    monkeypatch.setattr(files, "read_files", lambda *args: reads.append(1) or read_files(*args))
    y, deciles = np.random.default_rng(0).random(3_000_000), np.arange(1, 10) / 10
    feather.write_feather(pa.table({"y": y, "p": 0 * y}), tmp_path / "t", "uncompressed")
    report = fm.evaluate_table(tmp_path / "t", "y", "p", [f"quantile_ae@{q}" for q in deciles])
    assert list(report.values()) == by_sorting(y, 1, deciles)
    assert len(reads) == 1
