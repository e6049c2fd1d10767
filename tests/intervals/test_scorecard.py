"""The picture of a comparison on a grid."""

import numpy as np
import pytest

import fastmetrics as fm

xr = pytest.importorskip("xarray")
pytest.importorskip("matplotlib")

NOISE = np.random.default_rng(0).normal(size=(60, 2, 3, 2))
LEADS = np.array([12, 24, 36], "m8[h]").astype("m8[ns]")
OLD = xr.DataArray(
    NOISE, {"time": np.arange(60), "name": ["z", "$t$"], "lead": LEADS, "level": [850, 500]}
)
NEW = OLD * xr.DataArray([0.5, 1, 2], dims="lead")


def panels(figure):
    figure.canvas.draw()
    return [axes for axes in figure.axes if axes.images]


def texts(labels):
    return [label.get_text() for label in labels]


def test_every_cell_has_the_colour_of_its_verdict_and_its_change():
    models = {"old": OLD, "new": NEW, "same": OLD}
    drawn = panels(fm.compare(0 * OLD, models, ["rmse", "mae"], dim="time").plot())
    titles = [axes.get_title("left") for axes in drawn]
    assert titles == ["new: rmse", "new: mae", "same: rmse", "same: mae"]
    assert texts(drawn[0].texts) == ["\u221250%", "0.0%", "+100%"] * 4
    assert texts(drawn[0].get_yticklabels()) == ["$t$, 500", "$t$, 850", "z, 500", "z, 850"]
    assert texts(drawn[0].get_xticklabels()) == ["12", "24", "36"]
    assert drawn[0].get_xlabel() == "lead (hours)"
    colours = np.asarray(drawn[0].images[0].get_array())
    assert np.sign(colours[..., 0] - colours[..., 2]).tolist() == [[-1, 0, 1]] * 4


def test_one_kept_dimension_has_a_row_for_each_metric():
    dim = ["time", "name", "level"]
    (axes,) = panels(fm.compare(0 * OLD, {"old": OLD, "new": NEW}, ["mse", "bias"], dim=dim).plot())
    assert texts(axes.get_yticklabels()) == ["mse", "abs(bias)"]
    assert texts(axes.texts) == ["\u221275%", "0.0%", "+300%", "\u221250%", "0.0%", "+100%"]


def test_keys_that_lack_some_combinations():
    by = {"half": np.arange(60) // 30, "step": np.arange(60) // 15}
    dim = ["time", "name", "lead", "level"]
    (axes,) = panels(fm.compare(0 * OLD, {"a": OLD, "b": 2 * OLD}, "mae", dim=dim, by=by).plot())
    assert texts(axes.texts) == ["+100%"] * 2 + ["n/a"] * 4 + ["+100%"] * 2


def test_cells_with_no_intervals_are_coloured_by_their_changes():
    old = np.ones((10, 40, 70))
    models = {"old": old, "new": old * np.linspace(0.5, 1.5, 70)}
    (axes,) = panels(fm.compare(0 * old, models, "mae", axis=0, confidence=None).plot())
    colours = np.asarray(axes.images[0].get_array())
    assert colours.shape[:2] == (40, 70)
    assert colours[0, 0, 1] > colours[0, 0, 0]
    assert colours[0, -1, 1] < colours[0, -1, 0]
    assert not axes.texts
