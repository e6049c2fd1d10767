"""Every metric through every mode, against the oracle."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmetrics as fm
from tests.helpers import METRICS_AND_ENDS, check_report, cut, example


def updated(chunks, **options):
    accumulator = fm.Accumulator(METRICS_AND_ENDS, **options)
    for chunk in chunks:
        accumulator.update(**chunk)
    return accumulator


def merged_in_a_tree(chunks, **options):
    parts = [updated([chunk], **options) for chunk in reversed(chunks)]
    while len(parts) > 1:
        parts = [*parts[2:], parts[0].merge(parts[1])]
    return parts[0].result()


def resumed(chunks, **options):
    accumulator = fm.Accumulator(METRICS_AND_ENDS, **options)
    for chunk in chunks:
        accumulator = pickle.loads(pickle.dumps(accumulator.update(**chunk)))
    return accumulator.result()


def whole(chunks, **options):
    data = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return fm.evaluate(**data, metrics=METRICS_AND_ENDS, **options)


MODES = {
    "whole": whole,
    "updates": lambda chunks, **options: updated(chunks, **options).result(),
    "merges": merged_in_a_tree,
    "saved and resumed": resumed,
    "read once": lambda chunks, **options: fm.evaluate_chunks(
        iter(chunks), METRICS_AND_ENDS, **options
    ),
    "sequence": lambda chunks, **options: fm.evaluate_chunks(chunks, METRICS_AND_ENDS, **options),
}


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
        report = fm.evaluate_chunks(lambda: reads.append(1) or chunks, METRICS_AND_ENDS, **options)
        assert len(reads) > 2
    else:
        report = MODES[mode](chunks, **options)
    check_report(report, data)


@pytest.mark.filterwarnings("ignore:.* is not finite.*constant")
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
