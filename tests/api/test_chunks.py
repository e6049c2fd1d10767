"""`evaluate_chunks`, and its exact quantiles in bounded memory."""

import tracemalloc

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._quantiles import buffer
from tests.helpers import ERRORS, LEVEL_NAMES, by_sorting


class Loader:
    """Gives the same rows at each read, in a new order and cutting."""

    def __init__(self, **columns):
        self.columns = {name: values for name, values in columns.items() if values is not None}
        self.reads = 0

    def __call__(self):
        self.reads += 1
        order = np.random.default_rng(self.reads).permutation(len(self.columns["y_true"]))
        for rows in np.array_split(order, 3 + self.reads):
            yield {name: values[rows] for name, values in self.columns.items()}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ERRORS)
def test_exact_in_a_stated_number_of_reads(kind, weighted, monkeypatch):
    monkeypatch.setattr(buffer, "BUDGET_BYTES", 0)  # what 1,000 groups would each have
    random = np.random.default_rng(0)
    errors = ERRORS[kind](random)
    counts = random.integers(0, 4, len(errors)) if weighted else 1
    weights = 0.3 * counts if weighted else None
    loader = Loader(y_true=errors, y_pred=0 * errors, sample_weight=weights)
    assert list(fm.evaluate_chunks(loader, LEVEL_NAMES).values()) == by_sorting(errors, counts)
    assert 2 <= loader.reads <= 10


def test_one_read_while_the_errors_fit_and_then_two(monkeypatch):
    errors = np.random.default_rng(1).lognormal(size=1_000_000)
    for budget, options, reads in ((2**23, {}, 1), (2**22, {}, 2), (0, {"quantile_rtol": 1e-4}, 1)):
        monkeypatch.setattr(buffer, "BUDGET_BYTES", budget)
        loader = Loader(y_true=errors, y_pred=0 * errors)
        median = fm.evaluate_chunks(loader, **options)["medae"]
        assert median == pytest.approx(
            np.median(errors), rel=options.get("quantile_rtol", 0), abs=0
        )
        assert loader.reads == reads


@pytest.mark.slow
def test_memory_does_not_follow_the_stream():
    errors = np.random.default_rng(2).lognormal(size=1_000_001)
    chunks = [(errors, np.zeros_like(errors))] * 45
    fm.evaluate_chunks(chunks[:1], "medae")
    tracemalloc.start()
    median = fm.evaluate_chunks(chunks, "medae")["medae"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert median == np.median(errors)
    assert peak < 256 * 2**20 < 45 * errors.nbytes


def test_grouped_arrays_are_read_again_too(tiny_budget):
    errors, by = np.random.default_rng(3).random(5000), np.arange(5000) % 3
    report = fm.evaluate(errors, 0 * errors, "medae", by=by)
    assert report["medae"].tolist() == [np.median(errors[by == label]) for label in range(3)]


def swap_two(values):
    return np.concatenate([values[1::-1], values[2:]])


CHANGES = {
    "a row fewer": lambda c: {name: values[1:] for name, values in c.items()},
    "a row more": lambda c: {name: np.append(values, values[0]) for name, values in c.items()},
    "no rows": lambda c: {name: values[:0] for name, values in c.items()},
    "one bit": lambda c: {
        **c,
        "y_true": np.append(np.nextafter(c["y_true"][0], 9), c["y_true"][1:]),
    },
    "pairing": lambda c: {**c, "y_pred": swap_two(c["y_pred"])},
    "weights": lambda c: {**c, "sample_weight": swap_two(c["sample_weight"])},
    "labels swapped": lambda c: {**c, "by": swap_two(c["by"])},
    "a new label": lambda c: {**c, "by": c["by"] + 1},
    "no labels": lambda c: {**c, "by": None},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_source_that_changes_is_refused(change, tiny_budget):
    y, p, w = np.random.default_rng(4).random((3, 1000))
    chunk = {"y_true": y, "y_pred": p, "sample_weight": w, "by": np.arange(1000) % 2}
    reads = iter([[chunk], [CHANGES[change](chunk)]])
    with pytest.raises(ValueError, match="differed when they were read again"):
        fm.evaluate_chunks(lambda: next(reads), "medae")


def test_other_iterables_are_read_once(tiny_budget):
    errors = np.random.default_rng(5).random(1000)

    class Once:
        chunks = iter([[errors[:300], 0 * errors[:300]], (errors[300:], 0 * errors[300:], None)])

        def __iter__(self):
            return self.chunks

    assert fm.evaluate_chunks(Once(), "medae")["medae"] == np.median(errors)


@pytest.mark.parametrize("metrics", ["mae", "medae"])
def test_errors_give_the_place_in_the_stream(metrics):
    good = (np.ones(5), np.ones(5))
    with pytest.raises(ValueError, match=r"y_pred contains infinity .* row 11\."):
        fm.evaluate_chunks([good, good, ([1, 1], [1, np.inf])], metrics)
    for bad in (np.ones((2, 5)), (*good, *good), {"y": [1], "y_pred": [1]}):
        with pytest.raises(TypeError, match="Chunk 1 is a"):
            fm.evaluate_chunks([good, bad], metrics)
    with pytest.raises(TypeError, match="'chunks' parameter"):
        fm.evaluate_chunks(3, metrics)


def test_no_chunks():
    with pytest.warns(RuntimeWarning, match="no rows"):
        assert fm.evaluate_chunks([]).n == 0


def test_progress_goes_to_standard_error(capsys):
    chunks = [([1, 2], [2, 4])] * 3
    fm.evaluate_chunks(chunks)
    assert capsys.readouterr() == ("", "")
    fm.evaluate_chunks(chunks, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "3/3" in err
