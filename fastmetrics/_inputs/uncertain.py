"""Predictions with several values for each of y_true's, as a caller hands them over."""

import copy
import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from fastmetrics._errors import invalid_parameter
from fastmetrics._statistics.columns import SAME_LEVEL, Form, described


class Uncertain:
    """One array with an axis of members; or with no `_axis`, a part for each member."""

    _parts: list[Any]
    _axis: int | str | None
    _levels: tuple[float, ...] | None = None  # as given

    def _take(self, values: Any, axis: Any) -> None:
        if isinstance(axis, bool) or not isinstance(axis, numbers.Integral | str):
            expected = "a whole number, or the name of a DataArray's dimension"
            raise invalid_parameter("axis", type(self).__name__, expected, axis)
        self._parts, self._axis = [values], axis if isinstance(axis, str) else int(axis)

    @property
    def _form(self) -> Form:
        return Form(self._levels and tuple(sorted(self._levels)))

    def _with(self, parts: Iterable[Any], axis: int | str | None) -> Self:
        other = copy.copy(self)
        other._parts, other._axis = list(parts), axis
        return other

    def __repr__(self) -> str:
        return f"<{described(self._form).removeprefix('an ')}>"


class Quantiles(Uncertain):
    """Predicted quantiles. They go where `y_pred` does.

    They add the metrics ``wql``, ``coverage``, ``width``, ``winkler`` and ``msis``.
    ``pinball`` and ``d2_pinball`` score their own level, and any other metric the level 0.5.

    Parameters
    ----------
    values : array-like, or dict from level to array-like
        An array has one axis more than y_true; in a dict, each has y_true's shape. For a
        table they are the names of columns: a dict or a list of them, or one column of lists.
    levels : list of float from 0 to 1
        One for each quantile, in any order. A dict has its own.
    axis : int or str, default -1
        The axis of the levels, or that dimension of a DataArray.

    Examples
    --------
    >>> from fastmetrics import evaluate
    >>> evaluate([10, 30], Quantiles({0.1: [8, 20], 0.9: [14, 28]}))
    wql           0.085
    coverage@0.8    0.5
    n                 2
    n_omitted         0
    """

    def __init__(self, values: Any, levels: Any = None, *, axis: int | str = -1) -> None:
        if isinstance(values, Mapping):
            if levels is not None:
                raise TypeError("The keys of a dict are its levels, so leave out `levels`.")
            self._parts, self._axis, levels = list(values.values()), None, list(values)
        else:
            self._take(values, axis)
        self._levels = checked_levels(levels)


def checked_levels(given: Any) -> tuple[float, ...]:
    plain = np.asarray(given) if hasattr(given, "__array__") else given
    listed = list(plain) if isinstance(plain, Sequence) or np.ndim(plain) == 1 else []
    if not listed or not all(isinstance(k, numbers.Real) and 0 <= float(k) <= 1 for k in listed):
        expected = "a list of numbers from 0 to 1, as [0.1, 0.5, 0.9]"
        raise invalid_parameter("levels", "Quantiles", expected, given)
    levels = tuple(float(str(k) if hasattr(k, "dtype") else k) for k in listed)  # float32's 0.1 too
    for lower, higher in itertools.pairwise(sorted(levels)):
        if higher - lower <= SAME_LEVEL:
            raise ValueError(f"The level {lower:.10g} is given twice.")
    return levels


class Ensemble(Uncertain):
    """The members of an ensemble, or samples of a prediction. They go where `y_pred` does.

    They add the metrics ``crps``, ``crps_fair`` and ``spread``. Any other scores their mean,
    but ``pinball`` is refused, as is ``d2_pinball`` of a level other than 0.5.

    Parameters
    ----------
    members : array-like
        It has one axis more than y_true. For a table: a list of the names of columns, or the
        name of one column of lists.
    axis : int or str, default -1
        The axis of the members, or that dimension of a DataArray.

    Examples
    --------
    >>> from fastmetrics import evaluate
    >>> evaluate([3], Ensemble([[0, 2, 7]]))
    crps       1.11111
    rmse             0
    spread     3.60555
    n                1
    n_omitted        0
    """

    def __init__(self, members: Any, *, axis: int | str = -1) -> None:
        self._take(members, axis)


def check_levels(y_pred: Uncertain, labels: tuple[str, Any] | None) -> None:
    """Refuse levels that contradict the labels of their axis, where those are levels too."""
    if not (labels and y_pred._levels and len(labels[1]) == len(y_pred._levels)):
        return
    try:
        own = np.array([float(label) for label in labels[1]])
    except (TypeError, ValueError):
        return
    if np.array_equal(own, np.arange(len(own))):  # mere positions
        return
    same = partial(np.allclose, rtol=0, atol=1e-6)  # the labels may be float32
    in_per_cent = same(np.sort(own) / 100, sorted(y_pred._levels))
    are_levels = in_per_cent or (((own >= 0) & (own <= 1)).all() and own.tolist() != [1])
    if are_levels and not same(own / 100 if in_per_cent else own, y_pred._levels):
        raise ValueError(
            f"The levels are given as {list(y_pred._levels)}, but the quantiles have "
            f"{own.tolist()} in their {labels[0]}. Give the levels in that order, or relabel them."
        )


def form_of(y_pred: Any) -> Form | None:
    return y_pred._form if isinstance(y_pred, Uncertain) else None


def arrays_in(given: Any) -> list[Any]:
    """Those of an argument, which may be a dict of them or uncertain."""
    if isinstance(given, Mapping):
        return [array for each in given.values() for array in arrays_in(each)]
    return given._parts if isinstance(given, Uncertain) else [given]


def each_array(change: Callable[[Any], Any], given: Any) -> Any:
    """The same argument, with a change to each of `arrays_in` it."""
    if isinstance(given, Mapping):
        return {name: each_array(change, each) for name, each in given.items()}
    if isinstance(given, Uncertain):
        return given._with(map(change, given._parts), given._axis)
    return change(given)
