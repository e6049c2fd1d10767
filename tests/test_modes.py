"""Every metric through every mode, against the oracle."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmetrics as fm
from tests.oracle import METRICS, assert_exact

NAMES = [*METRICS, "quantile_ae@0", "quantile_ae@1"]


def cut(data, cuts):
    edges = [0, *cuts, len(data["y_true"])]
    return [{k: v[a:b] for k, v in data.items()} for a, b in itertools.pairwise(edges)]


def updated(chunks, **options):
    accumulator = fm.Accumulator(NAMES, **options)
    for chunk in chunks:
        accumulator.update(**chunk)
    return accumulator


def merged_in_a_tree(chunks, **options):
    parts = [updated([chunk], **options) for chunk in reversed(chunks)]
    while len(parts) > 1:
        parts = [*parts[2:], parts[0].merge(parts[1])]
    return parts[0].result()


def resumed(chunks, **options):
    accumulator = fm.Accumulator(NAMES, **options)
    for chunk in chunks:
        accumulator = pickle.loads(pickle.dumps(accumulator.update(**chunk)))
    return accumulator.result()


def whole(chunks, **options):
    data = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return fm.evaluate(**data, metrics=NAMES, **options)


MODES = {
    "whole": whole,
    "updates": lambda chunks, **options: updated(chunks, **options).result(),
    "merges": merged_in_a_tree,
    "saved and resumed": resumed,
    "read once": lambda chunks, **options: fm.evaluate_chunks(iter(chunks), NAMES, **options),
    "sequence": lambda chunks, **options: fm.evaluate_chunks(chunks, NAMES, **options),
}


def check(report, data, rows, group=()):
    """Hold one group of a report of raw values to the oracle."""
    y, p = data["y_true"][rows], data["y_pred"][rows]
    w = data["sample_weight"][rows] if "sample_weight" in data else np.ones(len(y))
    complete = ~np.isnan(y + p + w[:, None])
    assert np.asarray(report.n)[group] == complete.any(axis=1).sum()
    assert np.asarray(report.n_omitted)[group] == (~complete).any(axis=1).sum()
    for metric, values in report.items():
        for output, kept in enumerate(complete.T):
            assert_exact(metric, values[group][output], y[kept, output], p[kept, output], w[kept])


def check_report(report, data):
    check(report.overall, data, slice(None))
    if "by" in data:
        assert report.groups == sorted(set(data["by"].tolist()))
        for group, label in enumerate(report.groups):
            check(report, data, data["by"] == label, group)


def example(weighted, grouped, rows=90):
    random = np.random.default_rng(0)
    y = random.lognormal(size=(rows, 2)) + np.array([0, 1e9])
    data = {"y_true": y, "y_pred": y + random.random((rows, 2)).round(1)}
    y[random.random(y.shape) < 0.1] = np.nan
    if weighted:
        data["sample_weight"] = random.choice([0, 0.1, 0.3, 1e3, np.nan], rows)
    if grouped:  # one label first appears late, and sorts first
        data["by"] = np.where(np.arange(rows) > 0.7 * rows, -4, random.integers(0, 2, rows))
    return data


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", [*MODES, "read again"])
@pytest.mark.slow
def test_every_metric_in_every_mode(mode, weighted, grouped, request):
    data = example(weighted, grouped, 600 if mode == "read again" else 90)
    chunks, reads = cut(data, [0, 1, 2, 2, 30, 31, 70]), []
    options = {"multioutput": "raw_values", "nan_policy": "omit"}
    if mode == "read again":
        request.getfixturevalue("tiny_budget")
        report = fm.evaluate_chunks(lambda: reads.append(1) or chunks, NAMES, **options)
        assert len(reads) > 2
    else:
        report = MODES[mode](chunks, **options)
    check_report(report, data)


@pytest.mark.filterwarnings("ignore:pearson is not finite")
@given(st.data())
def test_any_cutting_in_any_mode(draw):
    rows = draw.draw(st.integers(2, 12))
    value = st.floats(1e-9, 1e9) | st.integers(1, 3).map(float)
    y, p, w = np.array(draw.draw(st.lists(value, min_size=3 * rows, max_size=3 * rows))).reshape(
        3, -1
    )
    cuts = sorted(draw.draw(st.lists(st.integers(0, rows), max_size=5)))
    data = {"y_true": y[:, None], "y_pred": p[:, None], "sample_weight": w}
    mode = MODES[draw.draw(st.sampled_from(list(MODES)))]
    check_report(mode(cut(data, cuts), multioutput="raw_values"), data)
