"""Arrays of any rank, axes and strides."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._engine import arrays, short, update
from tests.helpers import GRID_METRICS, METRICS, assert_exact, check_grid, grids, pair

Y, P = pair(4, 5, 6)


@pytest.fixture(autouse=True, scope="module")
def general_path():
    """Make these small grids take the routes of large ones. The short path has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(short, "MOST_VALUES", -1)
        yield


def check(metrics=GRID_METRICS, **call):
    return check_grid(lambda: fm.evaluate(metrics=metrics, **call), **call)


@settings(max_examples=200)
@given(grids(), st.booleans())
def test_any_rank_axes_and_strides(call, with_quantiles):
    check(GRID_METRICS if with_quantiles else ["rmse", "r2"], **call)


@given(grids())
def test_in_small_bands_and_slabs(call):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_BUDGET_BYTES", 2**14)
        patch.setattr(update, "_SLICE_VALUES", 500)
        check(**call)


@given(grids(), st.data())
def test_streams(call, data):
    """The chunks are cut along any reduced axis, and some are empty."""
    y, axis = call["y_true"], call["axis"]
    along = data.draw(st.integers(0, len(axis) - 1))
    length = y.shape[axis[along]]
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, length), max_size=3))), length]

    def chunk(start, end):
        own = {k: call[k] for k in ("y_true", "y_pred", "sample_weight", "by") if k in call}
        for name, values in own.items():
            k = axis[along] if values.ndim == y.ndim and name != "by" else along
            if k < values.ndim and values.shape[k] == length and (name != "by" or not along):
                own[name] = values[(slice(None),) * (k % values.ndim) + (slice(start, end),)]
        return own

    chunks, options = list(map(chunk, edges, edges[1:])), {"axis": axis, "nan_policy": "omit"}
    check_grid(lambda: fm.evaluate_chunks(chunks, GRID_METRICS, **options), **call)
    total = fm.Accumulator(GRID_METRICS, **options)
    for each in chunks:
        total.merge(
            pickle.loads(pickle.dumps(fm.Accumulator(GRID_METRICS, **options).update(**each)))
        )
    check_grid(total.result, **call)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [(0,), (1,), (2,), (1, 2), (0, 2), (2, 0, 1)])
@pytest.mark.slow
def test_large_grids(axis, dtype, set_threads):
    y, p = (each.astype(dtype) for each in pair(70, 91, 190))
    w = np.cos(np.linspace(-1.5, 1.5, 91))[None, :, None]
    for call in (
        {"y_true": y, "y_pred": p},
        {"y_true": y, "y_pred": p, "sample_weight": w},
        {"y_true": y[:, :, 3:-3], "y_pred": p[:, :, 6:], "by": np.arange(y.shape[axis[0]]) % 4},
    ):
        if "by" in call:
            call["by"] = call["by"][: call["y_true"].shape[axis[0]]]
        for metrics in (["rmse", "r2"], ["rmse", "medae"]):
            set_threads(3)
            report = check(metrics, **call, axis=axis)
            set_threads(1)
            assert fm.evaluate(metrics=metrics, **call, axis=axis) == report


def test_every_metric_is_held_to_the_oracle():
    w = np.arange(1, 6)[None, :, None] / 7
    report = fm.evaluate(Y, P, METRICS, sample_weight=w, axis=(0, 1))
    for name, scores in report.items():
        for k, value in enumerate(scores):
            assert_exact(name, value, Y[..., k].ravel(), P[..., k].ravel(), np.tile(w.ravel(), 4))


def test_weights_under_a_mask():
    p = np.array([[1, np.nan, 3], [4, 8, np.nan]])
    options = {"sample_weight": [[1], [0.5]], "axis": (0, 1), "nan_policy": "omit"}
    report = fm.evaluate(np.zeros((2, 3)), p, "mae", **options)
    assert (report["mae"], report.n, report.n_omitted, report.n_pairs) == (10 / 3, 4, 2, 4)


def test_three_axes_are_pooled():
    flat = fm.evaluate(Y.ravel(), P.ravel(), by=np.repeat([*"abab"], 30))
    for y in (Y, Y.tolist(), Y.astype(object)):
        report = fm.evaluate(y, P, by=[*"abab"])
        assert dict(report.overall) == pytest.approx(dict(flat.overall))
        assert report["medae"].tolist() == flat["medae"].tolist()
        assert report.n_pairs.tolist() == flat.n_pairs.tolist() == [[60], [60]]
    stream = fm.Accumulator().update(Y[:3], P[:3]).update(Y[3].ravel(), P[3].ravel()).result()
    assert dict(stream) == pytest.approx(dict(flat.overall))


def test_the_shapes_of_results():
    errors = abs(Y - P)

    def mae(**options):
        return fm.evaluate(Y, P, "mae", **options)["mae"]

    assert type(mae(axis=(0, 1, 2))) is type(mae(axis=0, multioutput="uniform_average")) is float
    assert mae(axis=()) == pytest.approx(errors)
    assert mae(axis=0, multioutput=P[0]) == pytest.approx(np.average(errors.mean(0), weights=P[0]))
    assert fm.evaluate(Y[0], P[0]).n_pairs.tolist() == [5] * 6

    report = fm.evaluate(Y, P, "mae", axis=1)
    assert report.to_dict()["metrics"]["mae"] == report["mae"].tolist()
    assert report.to_pandas().set_index("output")["mae"][7] == report["mae"][1, 1]
    assert repr(report).splitlines()[8].startswith("(1, 1) ")
    assert report.to_xarray()["mae"].dims == ("dim_0", "dim_1")
    assert pickle.loads(pickle.dumps(report)) == report
    assert not report["mae"].flags.writeable


def test_cells_with_no_pairs_give_one_warning():
    y = np.where(np.arange(6) % 3, Y, np.nan)
    with pytest.warns(RuntimeWarning, match="no rows") as caught:
        report = fm.evaluate(y, P, axis=0, nan_policy="omit")
    assert len(caught) == 1
    assert all((np.isnan(each) == (report.n_pairs == 0)).all() for each in report.values())


def chunked(values):
    columns = {}
    for k, column in enumerate(values.T):
        whole = pa.array(column, from_pandas=True)
        columns[str(k)] = pa.chunked_array([whole[:k], whole[k:]])
    return pa.table(columns)


@pytest.mark.parametrize(
    "frame", [lambda v: pd.DataFrame(v, dtype="Float64"), pl.DataFrame, chunked]
)
@pytest.mark.parametrize("axis", [(0,), (1,), (0, 1), (1, 0)])
@pytest.mark.parametrize("weights", [(11, 4), (11, 1), (1, 4)])
def test_frames(frame, axis, weights):
    y, p = pair(11, 4)
    y[[1, 9], [2, 3]], w = np.nan, pair(*weights)[0]
    call = {"axis": axis, "by": np.arange(y.shape[axis[0]]) % 2, "nan_policy": "omit"}

    def score():
        return fm.evaluate(frame(y), p, GRID_METRICS, sample_weight=frame(w), **call)

    check_grid(score, y, p, sample_weight=w, **call)


def test_nothing_is_copied_or_expanded():
    y, p = (each.astype("f4").T for each in pair(160, 160, 160))
    w = np.ones((160, 1, 160))
    fm.evaluate(y, p, "rmse", axis=(0, 2), sample_weight=w)
    for axis in (None, (0, 2), (0, 1)):
        tracemalloc.start()
        fm.evaluate(y, p[::-1], "rmse", axis=axis, sample_weight=w)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < y.nbytes / 8


@given(grids(masks=False), st.sampled_from(["y_true", "y_pred"]), st.data())
def test_a_bad_value_is_named_by_its_index(call, argument, data):
    call = {k: np.nan_to_num(v, nan=1) if k[0] in "ys" else v for k, v in call.items()}
    values = call[argument] = call[argument].astype(float)
    index = tuple(data.draw(st.integers(0, n - 1)) for n in values.shape)
    values[index], call["nan_policy"] = data.draw(st.sampled_from([np.nan, np.inf, -2])), "raise"
    with pytest.raises(ValueError, match=argument) as caught:
        fm.evaluate(metrics="msle", **call)
    assert f"at index {index}" in str(caught.value)


def test_other_bad_values():
    w = np.where(np.arange(5) == 3, -1, 1)[None, :, None]
    with pytest.raises(ValueError, match=r"sample_weight is -1.0 at index \(0, 3, 0\)"):
        fm.evaluate(Y, P, "medae", axis=(1, 2), sample_weight=w)
    text = Y.astype(object)
    text[1, 2, 3] = "high"
    with pytest.raises(ValueError, match=r"'high' at index \(1, 2, 3\)"):
        fm.evaluate(text, P)
    text[1, 2, 3] = None
    with pytest.raises(ValueError, match=r"index \(1, 7, 3\)\."):
        fm.Accumulator(axis=1).update(Y, P).update(text, P)
    with pytest.raises(ValueError, match=r"index \(1, 2, 3\) in the chunk that begins at row 20 "):
        fm.Accumulator(axis=(0, 1)).update(Y, P).update(text, P)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": 3}, r"axis 3 is out of bounds: y_true has shape \(4, 5, 6\)"),
        ({"axis": (0, -3)}, "repeats an axis"),
        ({"axis": 1.0}, "'axis' parameter"),
        ({"axis": True}, "'axis' parameter"),
        ({"axis": "time"}, "dim takes names"),
        ({"dim": 0}, "'dim' parameter"),
        ({"dim": "time"}, "y_true is a ndarray"),
        ({"dim": "time", "axis": 0}, "not both"),
        ({"y_pred": P.T}, r"\(4, 5, 6\) and y_pred has shape \(6, 5, 4\)"),
        ({"y_pred": P[0], "axis": 0}, r"\(4, 5, 6\) and y_pred has shape \(5, 6\)"),
        ({"y_true": Y[:0], "y_pred": P[:0]}, "nothing to score"),
        ({"y_true": Y[:0], "y_pred": P[:0], "axis": 1}, "nothing to score"),
        ({"sample_weight": np.ones(4)}, r"shape \(4,\) and y_true has shape \(4, 5, 6\)"),
        ({"sample_weight": np.ones((5, 1)), "axis": (1, 2)}, r"reduced axes, \(5, 6\)"),
        ({"sample_weight": np.zeros((1, 5, 1)), "axis": 1}, "0 in every row"),
        ({"by": range(4), "axis": (1, 0)}, "4 labels of 'group' for 5 places along axis 1"),
        ({"by": range(4), "axis": ()}, "none is reduced"),
        ({"multioutput": np.ones((6, 5)), "axis": 0}, r"\(6, 5\), .* have \(5, 6\)"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fm.evaluate(**{"y_true": Y, "y_pred": P} | options)


def test_chunks_that_do_not_fit_lose_nothing():
    scores = fm.Accumulator("mae", axis=0).update(Y, P)
    for bad in (Y.transpose(0, 2, 1), Y.reshape(4, 30)):
        with pytest.raises(ValueError, match=r"shape \(5, 6\), and here they have"):
            scores.update(bad, bad)
    with pytest.raises(ValueError, match=r"axis is \(0,\) here and \(1,\)"):
        scores.merge(fm.Accumulator("mae", axis=1))
    assert scores.result() == fm.evaluate(Y, P, "mae", axis=0)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", np.asfortranarray(Y))
    np.save("p.npy", P)

    def run(*options):
        status = main(["score", "y.npy", "p.npy", "--metrics", "mae", *options])
        return status, *capsys.readouterr()

    errors = abs(Y - P)
    for options, axis in (([], None), (["--axis", "0,2"], (0, 2)), (["--axis", "-1"], -1)):
        printed = json.loads(run("--format", "json", *options)[1])
        np.testing.assert_allclose(printed["metrics"]["mae"], errors.mean(axis))
    assert len(run("--axis", "0")[1].splitlines()) == 31
    assert run("--axis", "0", "--format", "csv")[1].splitlines()[-1].startswith("29,4,0,")

    worst = errors.mean(0).max()
    assert run("--axis", "0", "--require", f"mae<={worst * 1.01}")[0] == 0
    status, _, said = run("--axis", "0", "--require", f"mae<{worst * 0.999}")
    assert (status, str(divmod(int(errors.mean(0).argmax()), 6)) in said) == (1, True)
    assert "out of bounds" in run("--axis", "3")[2]
    assert "--plot takes one output" in run("--plot", "errors.png")[2]
    assert main(["score", "t.csv", "--true", "y", "--pred", "p", "--axis", "0"]) == 2
