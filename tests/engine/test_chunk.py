"""A chunk is rows by outputs, however its operands are cut up or broadcast."""

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._api.options import to_query
from fastmetrics._api.scoring import finish_reports
from fastmetrics._engine import arrays
from fastmetrics._engine.arrays import source_of
from fastmetrics._engine.batch import Batch
from fastmetrics._engine.executor import execute
from fastmetrics._views.chunk import Chunk, Operand, Piece

ROWS, OUTPUTS = 5000, 6
RANDOM = np.random.default_rng(0)
Y, P = RANDOM.lognormal(size=(2, ROWS, OUTPUTS))
W = RANDOM.integers(1, 5, (ROWS, OUTPUTS)).astype(float)
WEIGHTS = {"rows": W[:, :1], "outputs": np.broadcast_to(W[0], W.shape), "pairs": W}
NAMES = ["mae", "r2", "msle", "medae", "d2_pinball@0.3"]


def in_tiles(name, values):
    rows, outputs = range(0, ROWS, 1700), range(0, values.shape[1], 4)
    pieces = [
        Piece(values[r : r + 1700, k : k + 4], row=r, output=k) for k in outputs for r in rows
    ]
    return Operand(name, values.shape, pieces)


@pytest.mark.parametrize("budget", [2**23, 64], ids=["whole", "in bands"])
@pytest.mark.parametrize("by", [None, np.arange(ROWS) % 3], ids=["ungrouped", "grouped"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_pieces_of_any_shape_and_broadcast_weights(weights, by, budget, monkeypatch):
    w = WEIGHTS[weights]
    columns = zip(Y.T, P.T, np.broadcast_to(w, Y.shape).T, strict=True)
    expected = [fm.evaluate(y, p, NAMES, sample_weight=own, by=by) for y, p, own in columns]

    monkeypatch.setattr(arrays, "_BUDGET_BYTES", budget)
    predictions = in_tiles("y_pred", 2 * P), in_tiles("y_pred", P)
    operands = in_tiles("y_true", Y), predictions, in_tiles("sample_weight", w)
    chunk = Chunk(*operands, range(ROWS), range(OUTPUTS), omit_missing=False)
    query = to_query("a test", NAMES, "raw_values")
    source = source_of(Batch(chunk, query.validator.to_keys(chunk, by)))
    _, report = finish_reports(query, execute(query, source), None, False).reports
    for name in NAMES:
        np.testing.assert_allclose(report[name].T, [each[name] for each in expected], rtol=1e-12)
