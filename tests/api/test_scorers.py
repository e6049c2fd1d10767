import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
import sklearn.metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import GammaRegressor, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmetrics as fm
from tests.helpers import FUNCTIONS

RANDOM = np.random.default_rng(0)
X = RANDOM.random((120, 3))
Y = np.exp(X @ [1, 2, -1] + RANDOM.normal(0, 0.2, 120))
W = RANDOM.random(120) ** 4
NAMES = fm.get_scorer_names()
WEIGHABLE = [name for name in NAMES if name != "neg_max_error"]


class Spy(RegressorMixin, BaseEstimator):
    def __init__(self):
        self.model, self.sizes = Ridge().fit(X, Y), []

    def predict(self, features):
        self.sizes.append(features.shape[0])
        sparse = scipy.sparse.issparse(features)
        return self.model.predict(features.toarray() if sparse else np.asarray(features))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        scipy.sparse.coo_matrix,
        pl.DataFrame,
        lambda x: pd.DataFrame(x, index=-np.arange(120.0)),
    ],
)
@pytest.mark.parametrize("metric", ["r2", "medae", "pinball@0.9"])
def test_score_in_batches(convert, metric):
    spy = Spy()
    right = fm.evaluate(Y, spy.model.predict(X), metric, sample_weight=W)[metric]
    y = pd.Series(Y, index=np.arange(120)[::-1])
    got = fm.score(spy, convert(X), y, metric=metric, sample_weight=list(W), batch_size=50)
    assert got == pytest.approx(right, rel=1e-12)
    assert spy.sizes == [50, 50, 20]


def test_score_is_r2_and_never_negates():
    model = Ridge().fit(X, Y)
    assert fm.score(model, X, Y, sample_weight=W) == pytest.approx(model.score(X, Y, W))
    assert fm.score(model, X, Y, metric="mae") == fm.mean_absolute_error(Y, model.predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "'batch_size' parameter"),
        ({"metric": ["r2"]}, "'metric' parameter"),
        ({"batch_size": 60, "sample_weight": np.ones(180)}, r"\[120, 120, 180\] \(X, y, sample_w"),
    ],
)
def test_score_refuses_before_it_predicts(options, message):
    spy = Spy()
    with pytest.raises(ValueError, match=message):
        fm.score(spy, X, Y, **options)
    assert not spy.sizes


def test_the_names_are_those_of_scikit_learn():
    theirs = sklearn.metrics.get_scorer_names()
    functions = {name: sklearn.metrics.get_scorer(name)._score_func.__name__ for name in theirs}
    assert [name for name in theirs if functions[name] in FUNCTIONS] == NAMES
    assert len(NAMES) == 13


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.slow
def test_cross_validation_of_a_pipeline(n_jobs):
    model = make_pipeline(StandardScaler(), GammaRegressor())
    theirs = cross_validate(model, X, Y, scoring=NAMES, cv=3)
    for scoring in (fm.multi_scorer(NAMES), {name: fm.get_scorer(name) for name in NAMES}):
        ours = cross_validate(
            model, X, Y, scoring=scoring, cv=3, n_jobs=n_jobs, error_score="raise"
        )
        for name in NAMES:
            np.testing.assert_allclose(ours[f"test_{name}"], theirs[f"test_{name}"], rtol=1e-9)
    ours = cross_val_score(model, X, Y, scoring=fm.get_scorer("r2"), cv=3, n_jobs=n_jobs)
    np.testing.assert_allclose(ours, theirs["test_r2"], rtol=1e-9)


def search(scoring, routing, n_jobs=None):
    model = GammaRegressor().set_fit_request(sample_weight=True) if routing else GammaRegressor()
    grid = GridSearchCV(
        model,
        {"alpha": [0.1, 1]},
        scoring=scoring,
        refit=False,
        cv=2,
        n_jobs=n_jobs,
        error_score="raise",
    )
    return grid.fit(X, Y, sample_weight=W).cv_results_


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_scorers_in_a_grid_search(routing):
    theirs = search(WEIGHABLE, False)
    with sklearn.config_context(enable_metadata_routing=routing):

        def weighing(scorer):
            return scorer.set_score_request(sample_weight=True) if routing else scorer

        each = {name: weighing(fm.get_scorer(name)) for name in WEIGHABLE}
        for scoring in (weighing(fm.multi_scorer(WEIGHABLE)), each):
            ours = search(pickle.loads(pickle.dumps(scoring)), routing, n_jobs=2)
            for key in (f"mean_test_{name}" for name in WEIGHABLE):
                np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-9)
        alone = search(each["r2"], routing)["mean_test_score"]
        np.testing.assert_allclose(alone, theirs["mean_test_r2"], rtol=1e-9)


@pytest.mark.parametrize("make", [fm.get_scorer, fm.multi_scorer])
def test_routing_never_drops_weights_unasked(make):
    with pytest.raises(RuntimeError, match="metadata routing"):
        make("r2").set_score_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=True):
        key = "mean_test_score" if make is fm.get_scorer else "mean_test_r2"
        on, off = (
            search(make("r2").set_score_request(sample_weight=b), True) for b in (True, False)
        )
        assert (on[key] != off[key]).all()
        if sklearn.get_config().get("enable_metadata_auto_requests"):  # from version 1.10
            np.testing.assert_array_equal(search(make("r2"), True)[key], on[key])
        else:
            with pytest.raises(UnsetMetadataPassedError, match="sample_weight"):
                search(make("r2"), True)


def test_our_own_names():
    spy, names = Spy(), ["neg_wape", "NEG_pinball@0.9", "pearson", "neg_bias", "neg_max_error"]
    w = np.where(Y > 5, 0, W)
    got = fm.multi_scorer(names)(spy, X, Y, sample_weight=w)
    assert spy.sizes == [120]
    plain = fm.evaluate(
        Y, spy.predict(X), [n.lower().removeprefix("neg_") for n in names], sample_weight=w
    )
    wape, pinball, pearson, bias, largest = plain.values()
    assert got == dict(zip(names, [-wape, -pinball, pearson, -abs(bias), -largest], strict=True))


@pytest.mark.parametrize(
    ("name", "message"),
    [("mae", "use 'neg_mae'"), ("neg_r2", "use 'r2'"), ("neg_mea", "Did you mean")],
)
def test_a_name_must_say_which_way_is_better(name, message):
    for make in (fm.get_scorer, fm.multi_scorer):
        with pytest.raises(ValueError, match=message):
            make(name)


def test_a_domain_error_spoils_only_its_own_metric():
    with pytest.warns(RuntimeWarning, match="poisson is NaN"):
        got = fm.multi_scorer(["r2", "neg_poisson"])(Spy(), X, -Y)
    assert np.isfinite(list(got.values())).tolist() == [True, False]
    with pytest.raises(ValueError, match="non-negative y"):
        fm.get_scorer("neg_poisson")(Spy(), X, -Y)


class Constant(RegressorMixin):
    def predict(self, features):
        return np.array([0.2, 0.1, 0.1])


def three_ways():
    """R² of a constant target, on which the two libraries differ."""
    y, scorer = [0.1] * 3, sklearn.metrics.get_scorer("r2")._score_func
    p = Constant().predict(None)
    return [sklearn.metrics.r2_score(y, p), scorer(y, p), Constant().score(None, y)]


def snapshot():
    return dict(vars(sklearn.metrics)), dict(sklearn.metrics._scorer._SCORERS)


def test_patching_reaches_all_three_and_is_undone():
    before, model = snapshot(), GammaRegressor()
    theirs = cross_validate(model, X, Y, scoring=NAMES, cv=2)
    with fm.patch_sklearn():
        with fm.patch_sklearn():
            pass
        assert three_ways() == [0, 0, 0]
        assert all(getattr(sklearn.metrics, name) is getattr(fm, name) for name in FUNCTIONS)
        ours = cross_validate(model, X, Y, scoring=NAMES, cv=2, n_jobs=2)
    assert snapshot() == before
    assert max(three_ways()) < -1e30
    for name in NAMES:
        np.testing.assert_allclose(ours[f"test_{name}"], theirs[f"test_{name}"], rtol=1e-9)

    fm.patch_sklearn()
    assert three_ways() == [0, 0, 0]
    fm.unpatch_sklearn()
    fm.unpatch_sklearn()
    assert snapshot() == before


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [
        (sklearn, "__version__", "1.4.2"),
        (sklearn.metrics, "max_error", lambda y_true, y_pred, *, sample_weight=None: 0),
        (sklearn.metrics._scorer, "_SCORERS", {}),
        (RegressorMixin, "score", lambda self, X, y, sample_weight=None: 0),
    ],
)
def test_an_unknown_scikit_learn_is_left_alone(monkeypatch, target, name, value):
    monkeypatch.setattr(target, name, value)
    before = snapshot()
    with pytest.raises(RuntimeError, match="is not patched"):
        fm.patch_sklearn()
    assert snapshot() == before


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_candidate_that_cannot_predict_does_not_end_the_search():
    options = {"scoring": fm.multi_scorer(["r2", "neg_mae"]), "refit": "r2"}
    grid = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [3, 500]}, **options)
    with pytest.warns(UserWarning, match="Scoring failed"):
        assert grid.fit(X, Y).best_params_ == {"n_neighbors": 3}
    with pytest.raises(ValueError, match="n_neighbors"):
        grid.set_params(error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="'scoring' parameter"):
        fm.multi_scorer({"r2": "neg_mae"})
