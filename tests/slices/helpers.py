"""Tables with planted slices, and the checks that every list of slices must pass."""

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm

FEATURES = ["a", "b", "c", "d"]
PLANTED = [{"a": 1, "c": 4}, {"b": 2}, {"c": 0, "d": 3}]


def noise(rows=30_000, seed=0, labels=6):
    """A table whose errors have nothing to do with its features."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({name: random.integers(labels, size=rows) for name in FEATURES})
    y = 100 + random.normal(size=rows)
    return table.assign(y=y, p=y + random.normal(size=rows), w=random.integers(4, size=rows) / 2)


def rows_of(table, where):
    meets = [table[k].isna() if label is None else table[k] == label for k, label in where.items()]
    return np.logical_and.reduce(meets)


def worsened(table, where, factor, column="p"):
    """The table with the errors in a slice made larger."""
    factors = np.where(rows_of(table, where), factor, 1)
    return table.assign(**{column: table.y + (table[column] - table.y) * factors})


def planted(rows=30_000, seed=0):
    table = noise(rows, seed)
    for where, factor in zip(PLANTED, (3, 1.5, 1.7), strict=True):
        table = worsened(table, where, factor)
    return table


def wheres(found):
    return [each.where for each in found]


def assert_as_evaluated(found, table, models, metric, **options):
    """Each slice has the count and the scores that `evaluate_table` gives its rows."""

    def score(rows):
        reports = [fm.evaluate_table(table[rows], "y", k, metric, **options) for k in models]
        first, *second = (report[metric] for report in reports)
        return second[0] - first if second else first, reports[0].n

    assert found
    for each in found:
        inside = rows_of(table, each.where)
        assert (each.value, each.n) == pytest.approx(score(inside), rel=1e-12, abs=1e-13)
        assert each.rest == pytest.approx(score(~inside)[0], rel=1e-12, abs=1e-13)
        assert each.low < each.value - each.rest < each.high
        assert each.low * each.high > 0


def assert_same_slices(found, expected):
    assert expected
    assert wheres(found) == wheres(expected)
    np.testing.assert_allclose([k[1:] for k in found], [k[1:] for k in expected], rtol=1e-9)
