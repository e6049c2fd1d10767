"""A user's loss gives what Python would give for each row, or is refused."""

import builtins
import math
import pickle

import numpy as np
import pytest
import scipy.constants

import fastmetrics as fm

TABLE = np.array([1.0, 2.0])


def mean_of(values):
    return np.mean(values)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: np.sqrt(np.mean((y - p) ** 2)),
        lambda y, p: np.sum(abs(y - p)) / np.sum(abs(y)),
        lambda y, p: np.max(np.abs(y - p)),
        lambda y, p: np.where(y > p, y - p, 0).mean(),
        lambda y, p: mean_of(y - p),
        lambda y, p: np.median(abs(y - p)),
    ],
)
@pytest.mark.slow
def test_a_reduction_of_one_row_is_refused(loss):
    with pytest.raises(TypeError, match=r"A loss is that of one row.*finish=math\.sqrt"):
        fm.metric(loss)


@pytest.mark.slow
def test_reductions_of_several_values_are_allowed():
    assert fm.metric(lambda y, p: np.sum(TABLE * max(y, p)) + TABLE.mean())([1], [2]) == 7.5


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: round(y - p) ** 4,
        lambda y, p: np.square(np.square(math.floor(y - p))),
        lambda y, p: int(y) * int(y) * int(y) * int(y),
        lambda y, p: 1 << int(y),
        lambda y, p: round(y**4),
        lambda y, p: 2 ** (3 - int(y) // 25_000),
        lambda y, p: max(0.0, math.sqrt(9 - y)),
        lambda y, p: max(math.log(1e5 - y), 20.0),
    ],
)
@pytest.mark.slow
def test_what_machine_code_would_get_wrong_names_its_row(loss):
    metric = fm.metric(loss)
    assert metric([3, 2], [0, 0]) == (loss(3.0, 0.0) + loss(2.0, 0.0)) / 2
    with pytest.raises(ValueError, match=r"64 bits.* y_true is 100000\.0 .* at row 1"):
        metric([3, 1e5], [0, 0])


@pytest.mark.slow
def test_the_names_of_a_helpers_parameters_are_part_of_a_loss():
    def made(helper):
        return fm.metric(lambda y, p: helper(a=y, b=p))

    assert made(lambda a, b: a - b)([5], [2]) == 3
    assert made(lambda b, a: b - a)([5], [2]) == -3


@pytest.mark.parametrize(
    ("module", "loss"),
    [
        (np, lambda y, p: np.price * y),
        (scipy.constants, lambda y, p: scipy.constants.price * y),
        (builtins, lambda y, p: price * y),  # noqa: F821
    ],
)
@pytest.mark.slow
def test_an_attribute_of_any_module_is_fixed_when_decorated(module, loss, monkeypatch):
    metrics = []
    for value in (2.0, 3.0):
        monkeypatch.setattr(module, "price", value, raising=False)
        metrics.append(fm.metric(loss))
    metrics += pickle.loads(pickle.dumps(metrics))
    assert [each([1], [0], sample_weight=[1]) for each in metrics] == [2, 3, 2, 3]


@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
@pytest.mark.parametrize("part", [slice(None), 0])
@pytest.mark.slow
def test_a_large_record_array_is_fixed_when_decorated(kind, part):
    whole = np.ones(200_000, [("rate", "f8")]).view(kind)
    rates = whole[part]
    loss = (lambda y, p: rates["rate"] * y) if part == 0 else lambda y, p: rates[int(p)]["rate"] * y
    before = fm.metric(loss)
    whole["rate"] = 5
    assert (before([1], [0]), before([1], [0], sample_weight=[1])) == (1, 1)
    assert fm.metric(loss)([1], [0]) == 5


def test_control_codes_in_a_name_are_spelled_out():
    loss = fm.metric(lambda y, p: abs(y - p), name="a\x1b[2J", finish=math.log)
    shown = [loss, fm.Accumulator([loss]), fm.get_scorer(loss), fm.multi_scorer([loss])]
    with pytest.warns(RuntimeWarning) as caught:
        loss([1], [1])
    for text in (*map(repr, shown), str(caught[0].message)):
        assert "\x1b" not in text
        assert "a\\x1b[2J" in text


@pytest.mark.slow
def test_overflow_is_looked_for_in_a_process_that_has_compiled_no_kernel(run):
    """A GPU asks this of a loss whose kernels for the CPU may all have been in the cache."""
    code = """
    from fastmetrics._jit import foreign, frozen
    for loss in (lambda y, p: round(y - p) ** 4, lambda y, p: (y - p) ** 4):
        print(foreign.may_overflow(frozen.freeze(loss)))
    """
    assert run(code) == ["True", "False"]
