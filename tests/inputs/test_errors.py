"""Errors that have fields, and that learn their place in a stream."""

import pickle

import pytest

import fastmetrics as fm
from fastmetrics._errors import OMIT, InputError, place_in_stream


@pytest.mark.parametrize(
    ("item", "kind", "other_kind"),
    [("ten", ValueError, TypeError), (1j, ValueError, TypeError), ({}, TypeError, ValueError)],
)
def test_a_bad_item_has_its_row_in_the_stream_and_pickles(item, kind, other_kind):
    scores = fm.Accumulator("mae").update([[1, 2]] * 5, [[1, 2]] * 5)
    with pytest.raises(kind, match="at row 6, column 1: ") as caught:
        scores.update([[1, 2], [3, 4]], [[1, None], [3, item]])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, kind)
        assert not isinstance(error, other_kind)
        assert (error.argument, error.item, error.row, error.output) == ("y_pred", repr(item), 6, 1)
        assert error.args == (str(caught.value),)


def test_both_spellings_of_a_message_get_its_place_in_a_stream():
    error = InputError("Use ", OMIT, ".", argument="y_true")
    place_in_stream(error, 7)
    error = pickle.loads(pickle.dumps(error))
    place = "This chunk begins at row 7 of the stream."
    assert str(error) == f'Use nan_policy="omit". {place}'
    assert error.for_command() == f"Use --nan-policy omit. {place}"
    assert error.argument == "y_true"
